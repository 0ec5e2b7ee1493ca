"""`compare`."""

import numpy as np
import pytest

import convexreg as cr
from tests.bank import MODELS, make_classification, make_regression


def test_compare_distinguishes_not_unique_from_disagree():
    X, y = make_regression()
    table = cr.compare(MODELS["least squares"], X, y).query("verdict != 'skipped'")
    assert set(table.agreement) == {"agree"}
    X, y = make_classification()
    table = cr.compare(cr.svm(1), np.r_[X, X], np.r_[y, y]).query("verdict != 'skipped'")
    assert set(table.agreement) == {"agree", "not unique"}
    assert table.score_difference.max() < 1e-4


def test_compare_explains_unsupported_solver():
    notes = cr.compare(MODELS["L2 ball"], *make_regression()).set_index("solver").note
    assert "quadratic programs only" in notes["osqp"] and notes["clarabel"] == ""


def test_compare_returns_each_rows_fit():
    table = cr.compare(cr.svm(1), *make_classification(), ["smo", "CLARABEL", "ridge"])
    solved = table[table.verdict != "skipped"]
    assert list(solved.form) == ["dual", "primal", "slack", "dual"]
    assert [fit.solver for fit in solved.fit] == list(solved.solver) == ["smo", *["clarabel"] * 3]
    assert [fit.objective for fit in solved.fit] == list(solved.objective)
    assert table.fit.iloc[-1] is None


def test_compare_runs_slow_solver_only_if_named():
    X, y = make_regression()
    assert cr.compare(MODELS["lasso"], X, y).set_index("solver").verdict["gradient"] == "skipped"
    assert list(cr.compare(MODELS["lasso"], X, y, "gradient").verdict) == ["optimal"]


def test_compare_reports_failing_function_in_its_row():
    def divide(problem):
        return 1 / 0

    def return_zeros(problem):
        return cr.Solution(coef=np.zeros(5))

    table = cr.compare(MODELS["ridge"], *make_regression(), [divide, return_zeros, "scs", "auto"])
    assert list(table.solver) == ["divide", "return_zeros", "scs", "auto"]
    assert list(table.verdict) == ["failed", "failed", "optimal", "optimal"]
    assert "ZeroDivisionError" in table.note[0] and "gap" in table.note[1]


def test_compare_uses_offset():
    (X, y), offset = make_classification(), np.linspace(-1, 1, 60)
    table = cr.compare(MODELS["logistic L2"], X, y, ["auto", "clarabel"], offset=offset)
    expected = cr.solve(MODELS["logistic L2"], X, y, offset=offset).objective
    assert list(table.objective) == pytest.approx([expected] * 2)


def test_compare_rejects_unknown_name_before_solving():
    with pytest.raises(cr.InputError, match="solver must be one of"):
        cr.compare(MODELS["ridge"], *make_regression(), [pytest.fail, "magic"])


def test_compare_requires_data_for_a_model():
    with pytest.raises(cr.InputError, match="requires X and y"):
        cr.compare(MODELS["ridge"], ["ridge"])
