"""Data for plain cvxpy problems, and the comparison of `solve_cvxpy` with Clarabel."""

import warnings
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import convexreg as cr


def create_inputs(row_count=40, column_count=5, seed=0):
    """Return data and variables: real targets y, labels t in ±1 and u in 0/1, and row weights s."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, column_count))
    y = X @ generator.normal(size=column_count) + 1 + 1.5 * generator.normal(size=row_count)
    t = np.where(y > np.median(y), 1.0, -1.0)
    t[:4] *= -1
    return SimpleNamespace(
        n=row_count,
        d=column_count,
        X=X,
        y=y,
        t=t,
        u=(t + 1) / 2,
        separable=np.where(X[:, 0] + X[:, 1] > 0.3, 1.0, -1.0),
        s=generator.uniform(0.5, 2, row_count),
        f=generator.uniform(0.5, 2, column_count),
        w=cp.Variable(column_count),
        b=cp.Variable(),
        xi=cp.Variable(row_count),
        alpha=cp.Variable(row_count),
    )


def read_state(problem):
    """Return copies of the problem's value, its variables' values and its dual values."""
    values = [np.array(variable.value) for variable in problem.variables()]
    return (
        problem.value,
        values,
        [np.array(dual.value) for each in problem.constraints for dual in each.dual_variables],
    )


def solve_with_clarabel(problem):
    with warnings.catch_warnings(action="ignore"):
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11, accept_unknown=True)
    return read_state(problem)


def check_against_clarabel(problem, is_unique=True, **options):
    """Solve `problem` both ways, compare everything that `problem.solve` sets, and return the Fit."""
    fit = cr.solve_cvxpy(problem, **{"tol": 1e-9} | options)
    value, values, duals = read_state(problem)
    assert fit.certificate.ok and problem.status == cp.OPTIMAL
    assert problem.solver_stats.solver_name == fit.solver.upper()
    assert all(np.max(each.violation()) < 1e-6 for each in problem.constraints)
    expected_value, expected_values, expected_duals = solve_with_clarabel(problem)
    assert value == pytest.approx(expected_value, rel=1e-7, abs=1e-8)
    for actual, expected in zip(values + duals, expected_values + expected_duals, strict=True):
        assert actual.shape == expected.shape
        if is_unique:
            assert actual.ravel() == pytest.approx(
                expected.ravel(), abs=2e-4 * max(1, np.abs(expected).max())
            )
    return fit
