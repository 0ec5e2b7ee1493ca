"""CustomLoss: its numerical dual against closed forms, and its fits against cvxpy and the built-in losses."""

import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from convexreg.testing import check_loss
from tests.bank import make_regression

X, Y = make_regression()
POSITIVE_Y = np.exp(Y / 4)
EQUIVALENTS = {
    cr.Squared(): lambda y, z: cp.square(y - z),
    cr.Huber(0.4): lambda y, z: cp.huber(y - z, 0.4),
    cr.Quantile(0.3): lambda y, z: cp.maximum(0.3 * (y - z), 0.7 * (z - y)),
    cr.EpsilonInsensitive(0.5, 2): lambda y, z: 2 * cp.pos(cp.abs(y - z) - 0.5),
}
FUNCTIONS = {
    "relative": lambda y, z: cp.multiply(1 / y, cp.abs(y - z)),
    "log link": lambda y, z: cp.exp(z) - cp.multiply(y, z),
    "logarithm": lambda y, z: z - cp.multiply(y, cp.log(z)),
    "reciprocal": lambda y, z: cp.multiply(y, cp.inv_pos(z)) + z,
    "censored": lambda y, z: cp.pos(y - z) ** 2 + cp.multiply(y < 2, cp.pos(z - y) ** 2),
}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e8])
@pytest.mark.parametrize("loss", EQUIVALENTS, ids=repr)
def test_compute_dual_value_is_tight_lower_bound(loss, scale):
    custom, y = cr.CustomLoss(EQUIVALENTS[loss]), scale * Y
    a = custom.repair_dual(y, np.random.default_rng(0).normal(size=(2, len(y))) * [[1], [0]])
    expected, values = loss.compute_dual_value(y, a), custom.compute_dual_value(y, a)
    assert (values <= expected + 1e-14 * np.abs(expected)).all()
    assert_allclose(values, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("loss", EQUIVALENTS, ids=repr)
def test_get_dual_bounds_matches_built_in(loss):
    bounds = cr.CustomLoss(EQUIVALENTS[loss]).get_dual_bounds(Y)
    assert_allclose(np.transpose(bounds), [loss.get_dual_bounds(Y)] * len(Y), rtol=1e-9)


def test_compute_dual_value_is_infinite_outside_domain():
    loss = cr.CustomLoss(lambda y, z: cp.abs(y - z))
    assert (loss.compute_dual_value(Y[:2], np.array([1.001, -1.001])) == -math.inf).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_check_loss_accepts_custom_loss(name):
    check_loss(cr.CustomLoss(FUNCTIONS[name]), POSITIVE_Y[:10])


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.1)], ids=repr)
@pytest.mark.parametrize("loss", EQUIVALENTS, ids=repr)
def test_solve_matches_built_in(loss, kernel):
    weights = np.resize([1, 2, 0], len(Y))
    expected = cr.solve(cr.Model(loss, cr.L2(1), kernel=kernel), X, Y, sample_weight=weights)
    fit = cr.solve(expected.model.replace(loss=cr.CustomLoss(EQUIVALENTS[loss])), X, Y, sample_weight=weights)
    assert fit.certificate.verdict == "optimal" and fit.objective == pytest.approx(
        expected.objective, rel=2e-6
    )


@pytest.mark.parametrize("lam", [0, 1])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_solve_matches_cvxpy(name, lam):
    w, b, model = cp.Variable(5), cp.Variable(), cr.Model(cr.CustomLoss(FUNCTIONS[name]), cr.L1(lam))
    objective = cp.sum(FUNCTIONS[name](POSITIVE_Y, X @ w + b)) + lam * cp.norm1(w)
    optimum, fit = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), cr.solve(model, X, POSITIVE_Y)
    assert fit.certificate.verdict == "optimal" and fit.objective == pytest.approx(optimum, rel=1e-6)
    wrong = cr.certify(model, X, POSITIVE_Y, coef=0.9 * fit.coef, intercept=fit.intercept)
    assert not wrong.ok and wrong.dual <= optimum + 1e-7 * abs(optimum)


def test_select_over_grid_matches_built_in():
    loss = cr.Huber(0.4)
    models = cr.grid(cr.Model(cr.CustomLoss(EQUIVALENTS[loss]), cr.L1(1)), X, Y, n=3)
    expected = cr.grid(cr.Model(loss, cr.L1(1)), X, Y, n=3)
    assert models[0].strength.value == pytest.approx(expected[0].strength.value, rel=1e-3)
    errors = [cr.select([*each], X, Y, cv=cr.VFold(3), metric="mse").error for each in (models, expected)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-2)


def test_path_keeps_each_value_of_shared_parameter():
    tau = cp.Parameter(nonneg=True)
    loss = cr.CustomLoss(lambda y, z: cp.pos(z - y) + tau * (y - z))
    fits = cr.path([cr.Model(loss) for tau.value in (0.2, 0.8)], X, Y)
    expected = [cr.solve(cr.Model(cr.Quantile(each)), X, Y).objective for each in (0.2, 0.8)]
    assert_allclose([fit.objective for fit in fits], expected, rtol=2e-6)


MISTAKES = {
    "an entry per row": lambda y, z: cp.sum_squares(y - z),
    "not convex": lambda y, z: cp.sqrt(z),
    "other rows": lambda y, z: cp.abs(y - z + z[7]),
    "no cvxpy variable but z": lambda y, z: cp.abs(y - z - cp.Variable()),
    "failed on 60 rows": lambda y, z: cp.abs(y[:5] - z),
    "NaN": lambda y, z: cp.abs(np.log(y - 3) - z),
    "has no value": lambda y, z: cp.abs(y - z - cp.Parameter()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_solve_names_mistake(message):
    with pytest.raises(cr.InputError, match=message):
        cr.solve(cr.Model(cr.CustomLoss(MISTAKES[message])), X, Y)


def test_custom_loss_requires_function():
    with pytest.raises(cr.InputError, match="takes a function"):
        cr.CustomLoss(3)
