"""Kernels whose values cancel, solved on their own features."""

import math

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import convexreg as cr
from convexreg.estimators.svm import SVC
from convexreg.operators.kernel.explicit import FeatureMap
from tests.bank import make_classification, make_regression

SCALES, SQUARE = np.array([1, 30, 2000.0]), cr.Polynomial(2, 0.5)


def compute_square_features(X):
    """Return the explicit features of SQUARE."""
    products = [X[:, i] * X[:, j] * (0.5 if i == j else 0.5**0.5) for i in range(3) for j in range(i + 1)]
    return np.column_stack([X, *products, np.ones(len(X))])


@pytest.mark.parametrize("kernel", [cr.Polynomial(3, 0.3, 2), cr.Polynomial(2, 1, 0), cr.RBF(0.05)], ids=repr)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_feature_map_reproduces_kernel(kernel, convert):
    X, _ = make_regression(30, 2)
    Z = FeatureMap.from_kernel(kernel, convert(X), 1e-20)(convert(X))
    is_rbf = isinstance(kernel, cr.RBF)
    K = (
        np.exp(-0.05 * cdist(X, X, "sqeuclidean"))
        if is_rbf
        else (kernel.gamma * X @ X.T + kernel.coef0) ** kernel.degree
    )
    np.testing.assert_allclose(Z @ Z.T, K, rtol=1e-12, atol=1e-13)


def test_feature_map_series_meets_remainder_and_vanishes_far_away():
    X, _ = make_regression(30, 1)
    for remainder in 1e-4, 1e-9:
        features = FeatureMap.from_kernel(cr.RBF(0.5), X, remainder)
        assert remainder / 100 < (1 - (features(X) ** 2).sum(axis=1)).max() <= remainder
    assert not features(np.array([[1e100]])).any()
    assert FeatureMap.from_kernel(cr.RBF(100), X, 1e-9) is None


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize("term", [cr.L2(0.01), cr.L2Ball(3)], ids=repr)
@pytest.mark.parametrize("loss", [cr.Squared(), cr.Logistic(), cr.Hinge(10), cr.Quantile(0.3)], ids=repr)
def test_solve_polynomial_on_raw_columns_equals_linear_model(loss, term, intercept):
    X, y = (make_classification if loss.is_classification else make_regression)(150, 3, noise=2)
    X, s, new_X = X * SCALES, np.resize([1, 2, 0, 1.0], 150), make_regression(9, 3, seed=1)[0] * SCALES
    fit = cr.solve(cr.Model(loss, term, kernel=SQUARE, intercept=intercept), X, y, sample_weight=s)
    linear = cr.solve(
        cr.Model(loss, term, intercept=intercept), compute_square_features(X), y, sample_weight=s
    )
    assert fit.predictor.is_explicit and fit.coef is None and not fit.dual[s == 0].any()
    assert fit.objective == pytest.approx(linear.objective, rel=2e-6)
    assert fit.weight_norm(2) == pytest.approx(linear.weight_norm(2), rel=1e-2)
    assert fit.lam == pytest.approx(linear.lam, rel=1e-2)
    assert fit.decision_function(new_X) == pytest.approx(
        linear.decision_function(compute_square_features(new_X)), abs=2e-2
    )


def test_solve_flat_rbf_kernel_under_large_ball():
    X, y = make_regression(200, 1)
    y, model = y + np.sin(3 * X[:, 0]), cr.Model(cr.Squared(), cr.L2Ball(1e12), kernel=cr.RBF(0.02))
    fit = cr.solve(model, X, y)
    assert fit.predictor.is_explicit and fit.weight_norm(2) == pytest.approx(1e12)
    assert fit.objective == pytest.approx(np.sum((y - fit.predict(X)) ** 2), rel=1e-7)
    assert fit.objective < cr.solve(model.with_strength(1e6), X, y).objective


def test_explicit_fit_supports_classes_files_and_estimators(tmp_path):
    X, y = make_regression(160, 3)[0], np.arange(160) % 4
    X[y >= 2] *= SCALES  # so one pair of classes needs no features
    fit, linear = cr.solve(cr.svm(10, SQUARE), X, y), cr.solve(cr.svm(10), compute_square_features(X), y)
    assert fit.predictor.is_explicit
    assert {"explicit features" in part.solver_log[-1].reason for part in fit.parts} == {True, False}
    assert list(fit.predict(X)) == list(linear.predict(compute_square_features(X)))
    cr.save(fit, tmp_path / "model")
    assert (cr.load(tmp_path / "model").decision_function(X) == fit.decision_function(X)).all()
    assert list(SVC(C=10, kernel="poly", degree=2, gamma=0.5, coef0=1).fit(X, y).predict(X)) == list(
        fit.predict(X)
    )


@pytest.mark.parametrize("cv", [3, cr.LeaveOneOut()], ids=repr)
@pytest.mark.parametrize("loss", [cr.Squared(), cr.EpsilonInsensitive(0.5)], ids=repr)
def test_select_and_path_on_raw_columns(loss, cv, tmp_path):
    X, y = make_regression(24, 3, noise=2)
    X, models = X * SCALES, [cr.Model(loss, cr.L2(lam), kernel=SQUARE) for lam in (0.1, 0.01)]
    linear = cr.select([model.replace(kernel=None) for model in models], compute_square_features(X), y, cv=cv)
    assert cr.select(models, X, y, cv=cv).errors == pytest.approx(linear.errors, rel=1e-3)
    path = cr.path(models, X, y)
    assert path[1].predictor.is_explicit and math.isfinite(path.to_frame()["E_in"].sum())
