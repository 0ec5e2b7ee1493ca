"""Small data sets on which other tools fail, with solutions computed in exact arithmetic."""

import json

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from tests.bank import CONIC_SOLVER_NAMES

SVM_CASES = ["svm_unscaled", "svm_large_C", "svm_offset", "svm_no_free_vectors"]
OTHER_CASES = [
    "ridge_ball_dollars",
    "ridge_loo_sparse_offset",
    "lasso_correlated",
    "lasso_unpenalized_column",
    "logistic_timestamp",
]


def load_case(directory, name):
    case = json.loads((directory / "answers.json").read_text())[name]
    table = np.loadtxt(directory / f"{name}.csv", delimiter=",", skiprows=1)
    return eval(case["model"], {"cr": cr}), table[:, :-1], table[:, -1], case["right"]


def assert_matches(fit, expected, digits):
    assert fit.objective == pytest.approx(expected["objective"], rel=1e-6)
    assert fit.coef == pytest.approx(expected["coef"], rel=10.0**-digits, abs=0)
    assert fit.intercept == pytest.approx(
        np.mean(expected.get("intercept", expected.get("intercept_interval"))), rel=10.0**-digits
    )
    if "support" in expected:
        assert list(fit.support) == expected["support"]
    if "lam" in expected:
        assert fit.lam == pytest.approx(expected["lam"], rel=10.0**-digits)
    if "dual" in expected:
        assert fit.dual == pytest.approx(expected["dual"])


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", SVM_CASES + OTHER_CASES)
def test_solve_auto(hard_cases, name, storage):
    model, X, y, expected = load_case(hard_cases, name)
    fit = cr.solve(model, storage(X), y)
    assert fit.solver not in CONIC_SOLVER_NAMES
    assert_matches(fit, expected, digits=7)


@pytest.mark.parametrize("solver", ["smo", "clarabel"])
@pytest.mark.parametrize("name", SVM_CASES)
def test_solve_svm_named_solver(hard_cases, name, solver):
    model, X, y, expected = load_case(hard_cases, name)
    assert_matches(cr.solve(model, X, y, solver=solver), expected, digits=4)


@pytest.mark.parametrize("solver", [name for name in CONIC_SOLVER_NAMES if name != "osqp"])
def test_solve_large_units_conic_solver(hard_cases, solver):
    model, X, y, expected = load_case(hard_cases, "ridge_ball_dollars")
    assert_matches(cr.solve(model, X, y, solver=solver), expected, digits=4)


def test_select_leave_one_out_shifted_column(hard_cases):
    model, X, y, expected = load_case(hard_cases, "ridge_loo_sparse_offset")
    for matrix in X, sparse.csr_array(X):
        assert cr.select([model], matrix, y, cv=cr.LeaveOneOut()).error == pytest.approx(
            expected["loo_mse"], rel=1e-9
        )


def test_solve_separable_logistic_raises(hard_cases):
    model, X, y, _ = load_case(hard_cases, "logistic_separable")
    with pytest.raises(cr.NoSolutionError, match="separable"):
        cr.solve(model, X, y)
