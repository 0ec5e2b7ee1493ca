"""Equilibration keeps a program's solution, and the reductions to a design matrix keep its scores."""

import cvxpy as cp
import numpy as np
import pytest

import convexreg as cr
from convexreg.conic.equilibration import Equilibration
from convexreg.problem.problem import Problem
from convexreg.reductions.design import KernelFactorization, RowCompression, select_design_reduction
from tests.bank import make_regression
from tests.formulations.support import create_inputs, read_state, solve_with_clarabel

TERMS = {
    "squares": lambda r, w: (cp.sum_squares(r) / 3, [cp.sum_squares(w) <= 0.5]),
    "huber": lambda r, w: (cp.sum(cp.huber(r, 0.7)) + cp.norm(w), [cp.norm1(w) <= 1]),
    "powers": lambda r, w: (cp.sum(r**2) + cp.sum(cp.inv_pos(w + 3)), [w >= -0.1, cp.sum(w) == 1]),
    "maxima": lambda r, w: (cp.sum(cp.maximum(r, 0.5) ** 2) + cp.norm_inf(w) + cp.sum_squares(w), []),
    "cone": lambda r, w: (cp.sum(cp.logistic(r)), [cp.SOC(1 + w[0], 100 * w[1:])]),
}


@pytest.mark.parametrize("name", TERMS)
def test_equilibration_inverts_values_and_dual_values(name):
    v = create_inputs()
    cost, constraints = TERMS[name](v.y - v.X @ v.w, v.w)
    problem = cp.Problem(cp.Minimize(cost), constraints)
    magnitudes = {v.w: np.array([30, 0.03, 1, 20, 0.05])}
    scaled = Equilibration.from_program(problem.objective, dict(enumerate(constraints)), magnitudes, 7.0)
    value = solve_with_clarabel(scaled.problem)[0]
    scaled.invert()
    _, values, duals = read_state(problem)
    expected_value, expected_values, expected_duals = solve_with_clarabel(problem)
    assert value * scaled.objective_unit == pytest.approx(expected_value)
    for actual, expected in zip(values + duals, expected_values + expected_duals, strict=True):
        assert actual.ravel() == pytest.approx(expected.ravel(), rel=1e-3, abs=1e-4)


def test_row_compression_keeps_squared_loss():
    X, y = make_regression()
    problem = Problem.from_data(cr.Model(cr.Squared()), X, y, np.linspace(1, 2, len(y)))
    reduction, w = select_design_reduction(problem), np.arange(X.shape[1])
    design = reduction.apply()
    assert type(reduction) is RowCompression and len(design.y) == X.shape[1] + 2
    expected = problem.compute_loss(problem.data.compute_scores(w, 3.0))
    assert ((design.y - design.Z @ w - 3 * design.ones) ** 2).sum() == pytest.approx(expected)


def test_kernel_factorization_keeps_scores():
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(1), kernel=cr.Polynomial(2)), *make_regression())
    reduction = select_design_reduction(problem)
    Z = reduction.apply().Z
    w = np.linspace(-1, 1, Z.shape[1])
    assert type(reduction) is KernelFactorization
    assert problem.data.compute_scores(reduction.invert(cr.Solution(w)).coef) == pytest.approx(Z @ w)
