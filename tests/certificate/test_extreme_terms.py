"""Wrong solutions whose errors a fast-growing term, a far row or a helper variable could hide."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

import convexreg as cr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
NOISE = RNG.normal(size=40)
Y = X @ [6.0, 5.0, -4.0] + NOISE
LINEX = cr.CustomLoss(lambda y, z: cp.exp(y - z) - (y - z) - 1)


@pytest.mark.parametrize(("scale", "mean"), [(20, 0), (1, 60)])
def test_certify_rejects_wrong_weights_under_an_exponential_loss(scale, mean):
    coef = scale * np.array([1.0, -1.0, 0.0])
    model, y = cr.Model(LINEX, cr.L2(0.001)), X @ coef + 0.3 * NOISE + mean
    assert not cr.certify(model, X, y, coef=coef + 0.3, intercept=mean).ok


@pytest.mark.parametrize("value", [0.1, 0.01, 0.007, 1e-3])
def test_compute_dual_value_is_a_lower_bound_on_a_constant_y(value):
    y, a = np.full(30, value), np.linspace(-0.5, 0.5, 30)
    excess = LINEX.compute_dual_value(y, a) - (a * y + a - (1 + a) * np.log1p(a))
    assert excess.min() > -1e-9 and excess.max() < 1e-14


@pytest.mark.parametrize("cells", [(0, 0), (slice(None), 0)], ids=["row", "column"])
def test_certify_rejects_zero_weights_of_a_one_class_svm_with_far_cells(cells):
    rows = X + 4
    rows[cells] = 1e9 * X[cells]
    assert not cr.certify(cr.one_class_svm(0.2), rows, coef=np.zeros(3)).ok


@pytest.mark.parametrize("constraint", [lambda w: cp.exp(w) <= 5, lambda w: w[0] ** 4 <= 1])
def test_certify_measures_a_nonlinear_constraint_at_the_solution(constraint):
    model, y = cr.Model(cr.Squared(), cr.Custom(constraints=constraint)), X @ [3.0, 1.0, -400.0] + NOISE
    certificate = cr.certify(model, X, y, coef=[3.0, 1.0, -400.0])
    assert certificate.kkt["primal feasibility (custom 0)"] > 1e-4


def test_certify_keeps_the_bounds_of_a_helper_variable():
    model = cr.Model(cr.Squared(), cr.Custom(constraints=lambda w: [w == cp.Variable(3, bounds=[-1, 1])]))
    fit = cr.solve(model, X, Y)
    second = brentq(lambda t: 40 * np.var(Y - X @ [3, t, -1]) - fit.objective, -20, 3)
    assert np.abs(fit.coef).max() < 1 + 1e-6 and not cr.certify(model, X, Y, coef=[3, second, -1]).ok


def test_certify_rejects_a_negative_value_outside_an_atoms_domain():
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: cp.inv_pos(w[0]), lam=1e-3))
    optimum, coef = cr.solve(model, X, Y).objective, np.array([0.0, 1.0, 1.0])
    for _ in range(4):
        coef[0] = -1e-3 / (40 * np.var(Y - X @ coef) - optimum)
    assert not cr.certify(model, X, Y, coef=coef).ok


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_solve_clips_outliers_beside_a_term_that_reads_y(solver):
    y = np.r_[1e10, Y[1:]]
    mean_limit = cr.Custom(constraints=lambda w, b, y: [b >= 2e-10 * y[0]])  # b ≥ 2 only for the true y
    model = cr.Model(cr.Huber(1.0), cr.L2(1.0), mean_limit)
    fit = cr.solve(model, X, y, solver=solver)
    expected = cr.solve(cr.Model(cr.Huber(1.0), cr.L2(1.0), intercept="none"), X, y - 2)
    assert [fit.intercept, *fit.coef] == pytest.approx([2, *expected.coef], abs=1e-4)
    assert not cr.certify(model, X, y, coef=np.zeros(3), intercept=2).ok
    offset = np.r_[0, 1e4 * NOISE[1:]]
    assert cr.solve(model, X, y + offset, solver=solver, offset=offset).coef == pytest.approx(
        fit.coef, abs=1e-4
    )
    assert not cr.certify(model, X, y + offset, coef=np.zeros(3), intercept=2, offset=offset).ok
