"""`solve` and its options."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convexreg as cr
from tests.bank import CONIC_SOLVER_NAMES, MODELS, make_classification, make_data, make_regression


def test_solve_ridge_matches_closed_form():
    X, y = make_regression()
    Z = np.c_[X, np.ones(len(y))]
    fit = cr.solve(MODELS["ridge, penalized intercept"], X, y)
    assert np.r_[fit.coef, fit.intercept] == pytest.approx(np.linalg.solve(Z.T @ Z + 8 * np.eye(6), Z.T @ y))


@pytest.mark.parametrize("solver", CONIC_SOLVER_NAMES)
def test_solve_conic_solver_gives_exact_zeros(solver):
    fit = cr.solve(MODELS["lasso"], *make_regression(), solver=solver)
    assert fit.solver == solver and list(fit.support) == [0, 1, 3]


@pytest.mark.parametrize("solver", ["scs", "SCS", "highs", "Clarabel", "SMO", "AUTO"])
def test_solve_accepts_solver_name_in_either_case(solver):
    X, y = make_classification()
    fit = cr.solve(cr.svm(1), X, y, solver=solver)
    assert fit.solver == solver.lower() or solver == "AUTO"
    assert fit.objective == pytest.approx(cr.solve(cr.svm(1), X, y).objective)


@pytest.mark.parametrize("form", ["primal", "slack", "dual"])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_solve_uses_form(form, solver):
    X, y = make_classification()
    fit = cr.solve(cr.svm(1), X, y, solver=solver, form=form)
    assert fit.objective == pytest.approx(cr.solve(cr.svm(1), X, y).objective)
    if solver == "auto":
        assert fit.solver == {"primal": "newton", "slack": "clarabel", "dual": "smo"}[form]


@pytest.mark.parametrize(("name", "solver", "form"), [("lasso", "auto", "dual"), ("svm", "smo", "primal")])
def test_solve_rejects_unsupported_form(name, solver, form):
    with pytest.raises(cr.UnsupportedError, match=f"no {form} form"):
        cr.solve(MODELS[name], *make_data(MODELS[name]), solver=solver, form=form)


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize("solver", ["newton", "gradient"])
def test_solve_callback_receives_user_units(intercept, solver):
    (X, y), states = make_regression(), []
    X += 10 * (solver == "newton")
    model = cr.Model(cr.Huber(1), cr.L2(3), intercept=intercept)
    fit = cr.solve(model, X, y, solver=solver, callback=states.append)
    assert [state.iteration for state in states] == list(range(1, fit.iteration_count + 1))
    assert states[-1].coef == pytest.approx(fit.coef, abs=1e-3)
    assert states[-1].intercept == pytest.approx(fit.intercept, abs=1e-3)
    first = states[0]
    expected = cr.certify(model, X, y, coef=first.coef, intercept=first.intercept).primal
    assert first.objective == pytest.approx(expected)


def test_solve_callback_receives_smo_pairs_as_input_rows():
    (X, y), states = make_classification(), []
    sample_weight = np.resize([0.0, 1.0, 1.0], 60)
    cr.solve(cr.svm(1, cr.RBF(0.2)), X, y, sample_weight=sample_weight, solver="smo", callback=states.append)
    alpha = np.zeros(60)
    for state in states[:10]:
        assert set(np.flatnonzero(~np.isclose(state.dual, alpha))) == set(state.pair)
        assert state.coef is None and state.dual @ y == pytest.approx(0, abs=1e-9)
        alpha = state.dual


def test_solve_callback_covers_each_pair_of_classes():
    X, pairs = make_regression()[0], set()
    cr.solve(cr.svm(1), X, np.arange(60) % 3, callback=lambda state: pairs.add(tuple(state.classes)))
    assert pairs == {(0, 1), (0, 2), (1, 2)}


def test_solve_rejects_callback_that_is_not_callable():
    with pytest.raises(cr.InputError, match="callback must be a function"):
        cr.solve(MODELS["ridge"], *make_regression(), callback=[])


def test_stub_declares_the_lazily_loaded_names():
    stub = ast.parse(Path(cr.__file__).with_suffix(".pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports for alias in node.names}
    assert sorted(modules) == cr.__all__ == sorted(ast.literal_eval(stub.body[-1].value))
    for name, module in modules.items():
        assert not module or getattr(cr, name).__module__ == f"convexreg.{module}"


def test_solve_ridge_imports_no_heavy_library():
    script = """
import sys, convexreg as cr
cr.solve(cr.Model(cr.Squared(), cr.L2(1)), [0, 1, 2], [0, 1, 4])
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"cvxpy", "dask", "jinja2", "matplotlib", "numba", "pandas", "sklearn"}
