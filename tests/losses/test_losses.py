"""The built-in losses' intercepts, and SquaredHinge against LIBLINEAR."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn.svm import LinearSVC

import convexreg as cr
from tests.bank import make_classification, make_data

LOSSES = cr.Squared(), cr.Huber(0.4), cr.Quantile(0.3), cr.Hinge(2), cr.SquaredHinge(2), cr.Logistic()


@pytest.mark.parametrize("score_scale", [0, 1])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_compute_intercept_minimizes_loss(loss, score_scale):
    X, y = make_data(cr.Model(loss))
    scores, weights = score_scale * X[:, 0], np.resize([1, 2, 0.5], len(y))

    def compute_loss(intercept):
        return weights @ loss.compute_value(y, scores + intercept)

    optimum = minimize_scalar(compute_loss).fun
    assert compute_loss(loss.compute_intercept(y, weights, scores)) <= optimum * (1 + 1e-12)


@pytest.mark.parametrize("solver", ["auto", "interior", "clarabel"])
@pytest.mark.parametrize("C", [0.03, 7])
def test_squared_hinge_matches_liblinear(C, solver):
    X, y = make_classification()
    expected = LinearSVC(C=C, dual=False, tol=1e-12).fit(X, y)
    model = cr.Model(cr.SquaredHinge(C), cr.L2(0.5), intercept="penalized")
    fit = cr.solve(model, X, y, solver=solver, tol=1e-9)
    assert_allclose([*fit.coef, fit.intercept], [*expected.coef_[0], *expected.intercept_], atol=2e-4)
