"""The bounds on the weights' errors hold against rational arithmetic."""

import math
import pickle

import numpy as np
import pytest

import convexreg as cr
from tests.bank import make_classification, make_regression
from tests.soundness import exact
from tests.soundness.cases import Case
from tests.soundness.textbook import Textbook

MODELS = [
    cr.Model(cr.Squared()),
    cr.Model(cr.Squared(), cr.L2(3, factors=[0, 1, 2]), intercept="penalized"),
    cr.Model(cr.Squared(), cr.L1(9)),
    cr.Model(cr.Squared(), cr.L1(5), cr.L2(1), intercept="none"),
    cr.Model(cr.Squared(), cr.L1(2), cr.Bounds([0.5, -0.5, -9], 9)),
]


def solve_exactly(model, X, y, weights):
    """Return the optimal weights as fractions."""
    _, coef = exact.minimize_over_faces(Textbook(Case(0, model, X, y, weights, "array", ())))
    return coef[: X.shape[1]]


def assert_bounded(certificate, coef, expected):
    assert (abs(exact.to_fractions(coef) - expected) <= certificate.coef_error).all()


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("collinearity", [0, 30, 1e4])
@pytest.mark.parametrize("seed", range(2))
def test_coef_error_bounds_distance_from_exact_optimum(model, collinearity, seed):
    (X, y), rng = make_regression(12, 3, seed), np.random.default_rng(seed)
    X[:, 1] += collinearity * X[:, 0]
    weights = rng.integers(1, 4, 12).astype(float)
    fit, expected = cr.solve(model, X, y, sample_weight=weights), solve_exactly(model, X, y, weights)
    assert_bounded(fit.certificate, fit.coef, expected)
    assert fit.certificate.coef_error.max() < (1e-4 if collinearity == 0 else math.inf)
    for size in np.repeat([1e-6, 1e-3, 0.3], 3):
        coef = fit.coef * (1 - size * rng.random(3))
        certificate = cr.certify(model, X, y, sample_weight=weights, coef=coef, intercept=fit.intercept)
        assert_bounded(certificate, coef, expected)


def test_coef_error_is_tight_for_orthogonal_columns():
    X, y = np.tile(np.eye(2), (3, 1)), np.arange(6.0)
    model = cr.Model(cr.Squared(), cr.L2(1, factors=[0, 1]), intercept="none")
    certificate = cr.certify(model, X, y, coef=[2.1, 2.25])
    assert certificate.coef_error == pytest.approx([0.1, 0.1 * math.sqrt(3 / 4)], rel=1e-6)


def test_coef_error_svm():
    X, y = make_classification(4, 2)
    fit = cr.solve(cr.svm(1), X, y)
    expected = solve_exactly(fit.model, X, y, np.ones(4))
    for coef in fit.coef, 0.9 * fit.coef:
        certificate = cr.certify(fit.model, X, y, coef=coef)
        assert_bounded(certificate, coef, expected)
        assert certificate.coef_error.max() < 1


@pytest.mark.parametrize("loss", [cr.Squared(), cr.Logistic(), cr.Huber(0.5)], ids=repr)
def test_coef_error_proves_zeros_of_wide_path(loss):
    X, y = make_classification(30, 80)
    models = [cr.Model(loss, cr.L1(lam)) for lam in (4, 3, 2)]
    for fit, reference in zip(cr.path(models, X, y), cr.path(models, X, y, tol=1e-12), strict=True):
        errors = pickle.loads(pickle.dumps(fit)).certificate.coef_error
        assert np.count_nonzero(errors == 0) > 50 and not reference.coef[errors == 0].any()
        assert np.isinf(errors[fit.coef != 0]).all()


def test_coef_error_proves_no_zero_within_gap():
    """At w = 0 the second column is below the threshold, but it enters once the first one has."""
    X, y = np.array([[1.0, 1], [0, 1], [0, 0], [0, 0]]), np.array([9.0, -9, 0, 0])
    model = cr.Model(cr.Squared(), cr.L1(1), intercept="none")
    assert_bounded(cr.certify(model, X, y, coef=[0, 0]), np.zeros(2), solve_exactly(model, X, y, np.ones(4)))


def test_coef_error_unproven_cases():
    X, y = make_regression()
    for model, columns in [
        (cr.Model(cr.Squared()), X[:, [0, 0]]),
        (cr.Model(cr.Quantile(0.5)), X),
        (cr.Model(cr.Squared(), cr.Sparsity(2), cr.L2(1)), X),
    ]:
        assert np.isinf(cr.solve(model, columns, y).certificate.coef_error).all()
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2Ball(1)), X, y)
    assert fit.certificate.coef_error.max() < 1e-4
    assert np.isinf(cr.certify(fit.model, X, y, coef=(1 + 1e-7) * fit.coef).coef_error).all()


def test_coef_error_shape():
    X, y = make_regression()
    fit = cr.solve(cr.Model(cr.Multinomial(), cr.L2(1), intercept="penalized"), X, np.digitize(y, [2, 4]))
    assert fit.certificate.coef_error.shape == fit.coef.shape and fit.certificate.coef_error.max() < 0.1
    assert cr.solve(cr.Model(cr.Squared(), cr.L2(1), kernel=cr.RBF(1)), X, y).certificate.coef_error is None


def test_coef_error_includes_rounding():
    certificate = cr.certify(
        cr.Model(cr.Squared(), cr.L2(1), intercept="none"), np.eye(2), [2, 4], coef=[1, 2]
    )
    assert certificate.gap == 0 and certificate.coef_error.min() > 1e-7


def test_coef_error_ridge_without_gram_matrix():
    """The second column is zero, so the penalty is all the curvature that it has."""
    model = cr.Model(cr.Squared(), cr.L2(1), intercept="none")
    assert cr.certify(model, [[1, 0]], [2], coef=[1, 0.1]).coef_error[1] == pytest.approx(0.1)


def test_coef_error_screened_weights():
    X, y = np.eye(2), [0.1, 0.1]
    model = cr.Model(cr.Squared(), cr.L1(9), intercept="none")
    assert cr.certify(model, X, y, coef=[0, 1e-3]).coef_error.tolist() == [0, 1e-3]
    bounded = cr.Model(cr.Squared(), cr.L1(9), cr.Bounds(0.5, 9), intercept="none")
    assert cr.certify(bounded, X, y, coef=[0.5, 0.5]).coef_error.tolist() == [math.inf] * 2
