"""The equivalence of balls and penalties."""

import math

import pytest

import convexreg as cr
from tests.bank import MODELS, make_data, make_regression

losses = pytest.mark.parametrize("loss", [cr.Squared(), cr.Logistic()], ids=repr)
norms = pytest.mark.parametrize(("penalty", "ball"), [(cr.L2, cr.L2Ball), (cr.L1, cr.L1Ball)])


@losses
@norms
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_as_constrained_and_as_penalized_round_trip(loss, penalty, ball, intercept, solver):
    model = cr.Model(loss, penalty(3.0), intercept=intercept)
    X, y = make_data(model)
    fit = cr.solve(model, X, y, solver=solver)
    constrained = cr.solve(cr.as_constrained(fit), X, y, solver=solver)
    assert isinstance(constrained.model.regularizers[0], ball)
    assert constrained.coef == pytest.approx(fit.coef, abs=1e-3)
    assert (fit.lam, constrained.lam) == (3.0, pytest.approx(3.0, rel=2e-3))
    assert cr.as_penalized(constrained) == model.with_strength(constrained.lam)


@losses
@norms
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_as_penalized_inactive_ball_gives_zero_lam(loss, penalty, ball, solver):
    model = cr.Model(loss, ball(500))
    X, y = make_data(model)
    fit = cr.solve(model, X, y, solver=solver)
    assert fit.lam == 0.0
    assert cr.solve(cr.as_penalized(fit), X, y).coef == pytest.approx(fit.coef, abs=1e-3)


@losses
@norms
def test_as_penalized_zero_budget(loss, penalty, ball):
    model = cr.Model(loss, ball(0))
    X, y = make_data(model)
    fit = cr.solve(model, X, y)
    assert not fit.coef.any()
    penalized = cr.solve(cr.as_penalized(fit), X, y)
    assert penalized.coef == pytest.approx(0, abs=1e-6) and penalized.intercept == pytest.approx(
        fit.intercept, abs=1e-4
    )
    if penalty is cr.L2:
        assert fit.lam == math.inf
    else:
        assert cr.solve(cr.Model(loss, cr.L1(0.99 * fit.lam)), X, y).coef.any()


def test_as_constrained_kernel_model():
    X, y = make_regression()
    fit = cr.solve(MODELS["kernel ridge"], X, y)
    constrained = cr.solve(cr.as_constrained(fit), X, y)
    assert constrained.lam == pytest.approx(0.5)
    assert constrained.predict(X) == pytest.approx(fit.predict(X))


@pytest.mark.parametrize(
    "loss", [cr.Quantile(0.4), cr.Hinge(1), cr.EpsilonInsensitive(), cr.Huber(1e-3)], ids=repr
)
@pytest.mark.parametrize("as_path", [False, True])
def test_as_penalized_gives_same_weights_or_raises(loss, as_path):
    models = [cr.Model(loss, cr.L1Ball(budget)) for budget in (0.0, 0.4, 0.9, 1.3, 1.7)]
    X, y = make_data(models[0])
    error_count = 0
    for fit in cr.path(models, X, y) if as_path else [cr.solve(model, X, y) for model in models]:
        try:
            model = cr.as_penalized(fit)
        except cr.InputError as error:
            assert "piecewise linear" in str(error)
            error_count += 1
        else:
            assert cr.solve(model, X, y, tol=1e-9).coef == pytest.approx(fit.coef, abs=1e-3)
    assert 0 < error_count < len(models)


@pytest.mark.parametrize("terms", [(cr.Quantile(0.4), cr.L2(3)), (cr.Huber(1),)], ids=repr)
def test_as_penalized_accepts_l1_ball_under_strictly_convex_objective(terms):
    X, y = make_regression()
    fit = cr.solve(cr.Model(*terms, cr.L1Ball(1.3)), X, y)
    assert cr.solve(cr.as_penalized(fit), X, y).coef == pytest.approx(fit.coef, abs=1e-3)
