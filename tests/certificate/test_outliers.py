"""Targets of extreme magnitude: outliers under a robust loss, and a y whose squares underflow."""

from dataclasses import dataclass

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.linear import supports_linear_batch
from convexreg.certificate.partitions import RowSums, certify_row_sums
from convexreg.losses.base import BoxLoss
from convexreg.problem.clipping import clip_targets_around
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import make_regression

X, Y = make_regression(300, 5, seed=3)
MODERATE_OUTLIER = 200.0  # beyond every fitted value, and small enough that no target is clipped


@dataclass(frozen=True)
class UndeclaredAbsolute(BoxLoss):
    def format_formula(self):
        return "Σ |yᵢ − zᵢ|"

    def get_dual_bounds(self, y):
        return -1.0, 1.0

    def to_cvxpy(self, y, z, s):
        return s @ cp.abs(y - z)


MODELS = [
    cr.Model(cr.Quantile(0.3)),
    cr.Model(cr.Quantile(0.7), cr.L1(5), intercept="none"),
    cr.Model(cr.Quantile(0.5), cr.L2Ball(2)),
    cr.Model(cr.Quantile(0.5), cr.Custom(lambda w: 5 * cp.norm1(cp.diff(w)))),
    cr.Model(cr.Huber(0.5)),
    cr.Model(cr.Huber(0.5), cr.L1Ball(2), intercept="penalized"),
    cr.Model(cr.Huber(0.5), cr.L2(1), kernel=cr.RBF(0.1)),
    cr.Model(cr.EpsilonInsensitive(0.2, 3), cr.L2(0.5), features=cr.Standardize()),
    cr.Model(cr.EpsilonInsensitive(0.2, 3), cr.L2(0.5), kernel=cr.RBF(0.1)),
    cr.Model(UndeclaredAbsolute(), cr.L2(1)),
]


def build_outliers(magnitude, count=3, signs=(1, -1, 1)):
    return np.r_[magnitude * np.resize(signs, count), Y[count:]]


def to_dask(X, y):
    return da.from_array(X, (70, X.shape[1])), da.from_array(y, 70)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("magnitude", "count"), [(1e7, 1), (1e18, 45), (3.4e38, 3)])
def test_solve_independent_of_outlier_magnitude(model, magnitude, count):
    expected, y = (
        cr.solve(model, X, build_outliers(MODERATE_OUTLIER, count), tol=1e-9),
        build_outliers(magnitude, count),
    )
    fit = cr.solve(model, X, y)
    assert_allclose(fit.predict(X), expected.predict(X), atol=0.02)
    losses = model.loss.compute_value(y, fit.predict(X)).sum()
    assert fit.objective == pytest.approx(losses, rel=1e-3) and fit.certificate.dual <= fit.objective


@pytest.mark.parametrize("solver", ["newton", "smo", "interior", "clarabel"])
def test_solvers_independent_of_outlier_magnitude(solver):
    model = cr.Model(cr.EpsilonInsensitive(0.2, 1), cr.L2(2))
    expected = cr.solve(model, X, build_outliers(MODERATE_OUTLIER))
    assert_allclose(cr.solve(model, X, build_outliers(1e20), solver=solver).coef, expected.coef, atol=5e-3)


def test_solve_majority_of_outliers_beyond_low_quantile():
    model = cr.Model(cr.Quantile(0.1), cr.L2(1))
    expected, fit = (cr.solve(model, X, build_outliers(size, 170, [1])) for size in (MODERATE_OUTLIER, 1e20))
    assert_allclose(fit.predict(X), expected.predict(X), atol=0.02)


@pytest.mark.parametrize("uses_dask", [False, True])
def test_solve_huge_target_explained_by_column(uses_dask):
    leverage = np.r_[X[:1] * 1e5, X[1:]]
    y, model = leverage @ np.arange(5.0) + Y - Y.mean(), cr.Model(cr.Huber(1), cr.L2(0.1))
    w, b = cp.Variable(5), cp.Variable()
    objective = cp.sum(cp.huber(y - leverage @ w - b, 1)) + 0.1 * cp.sum_squares(w)
    fit = cr.solve(model, *(to_dask(leverage, y) if uses_dask else (leverage, y)))
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), rel=1e-5)


@pytest.mark.parametrize("model", MODELS[:6], ids=repr)
def test_certify_wrong_coef_with_outlier(model):
    best, y = cr.solve(model, X, build_outliers(MODERATE_OUTLIER), tol=1e-9), build_outliers(1e16)
    intercept = None if model.intercept == "free" else best.intercept
    certificate = cr.certify(model, X, y, coef=best.coef, intercept=intercept)
    assert certificate.ok and certificate.primal == pytest.approx(
        model.loss.compute_value(y, best.predict(X)).sum()
    )
    for fraction in 0, 0.97:
        assert not cr.certify(model, X, y, coef=fraction * best.coef, intercept=intercept).ok


def test_all_routes_zero_coef_with_outlier():
    problem = Problem.from_data(
        cr.Model(cr.Huber(0.5), cr.L2(1e3), intercept="none"), X, build_outliers(1e16)
    )
    data, zero = problem.data, Solution(np.zeros(5))
    sums = RowSums.from_rows(
        problem.loss,
        data.design,
        data.y,
        data.sample_weight,
        np.zeros(6),
        problem.compute_negative_gradient(0 * Y),
        50.0,
    )
    assert (
        not compute_certificate(problem, zero, 1e-6).ok and not certify_row_sums(problem, zero, sums, 1e-6).ok
    )
    assert not supports_linear_batch(problem)


def test_certify_small_slope_hidden_by_clipping():
    """The first row alone determines the weight, and by its tiny sample weight gains only far away."""
    x, y, weights = np.eye(300)[:, :1], build_outliers(1e16, 1), np.r_[1e-9, np.ones(299)]
    problem = Problem.from_data(cr.Model(cr.Quantile(0.5), intercept="none"), x, y, weights)
    solution = Solution(np.zeros(1), dual=np.r_[0, problem.compute_negative_gradient(0 * y)[1:]])
    assert (
        compute_certificate(clip_targets_around(problem, 0 * y), solution, 1e-6).ok
        and not compute_certificate(problem, solution, 1e-6).ok
    )


def test_path_independent_of_outlier_magnitude():
    models = [cr.Model(cr.Huber(0.5), cr.L1(lam)) for lam in (300, 30, 3)]
    expected, fits = (cr.path(models, X, build_outliers(size)) for size in (MODERATE_OUTLIER, 1e16))
    assert_allclose([fit.coef for fit in fits], [fit.coef for fit in expected], atol=2e-3)


@pytest.mark.parametrize("cv", [cr.VFold(3), cr.LeaveOneOut()], ids=repr)
def test_select_independent_of_outlier_magnitude(cv):
    def compute_median_error(y_true, y_pred):
        return np.median(np.abs(y_true - y_pred)) if len(y_true) > 1 else min(abs(y_true - y_pred)[0], 9)

    model = cr.Model(cr.EpsilonInsensitive(0.2, 3), cr.L2(0.5), kernel=cr.RBF(0.1))
    expected, result = (
        cr.select([model], X[:40], build_outliers(size)[:40], cv=cv, metric=compute_median_error)
        for size in (MODERATE_OUTLIER, 1e16)
    )
    assert result.error == pytest.approx(expected.error, abs=5e-3)


@pytest.mark.parametrize("loss", [cr.Huber(0.5), cr.Quantile(0.3), cr.EpsilonInsensitive(0.2, 1)], ids=repr)
@pytest.mark.parametrize("magnitude", [1e9, 1e25])
def test_solve_dask_independent_of_outlier_magnitude(loss, magnitude):
    model = cr.Model(loss, cr.L2(2))
    expected, y = cr.solve(model, X, build_outliers(MODERATE_OUTLIER) + 1e4), build_outliers(magnitude) + 1e4
    fit = cr.solve(model, *to_dask(X, y))
    assert_allclose(fit.predict(X), expected.predict(X), atol=0.02)
    assert fit.objective == pytest.approx(loss.compute_value(y, fit.predict(X)).sum(), rel=1e-6)


@pytest.mark.parametrize("loss", [cr.Squared(), cr.Huber(1), cr.Quantile(0.5)], ids=repr)
@pytest.mark.parametrize("uses_dask", [False, True])
@pytest.mark.parametrize("unit", [1e-150, 1e-170, 1e-310])
def test_solve_targets_whose_squares_underflow(loss, uses_dask, unit):
    rows = X, unit * np.r_[0, Y[1:]]
    with pytest.raises(cr.InputError, match="y varies by only"):
        cr.solve(cr.Model(loss, cr.L2(1)), *(to_dask(*rows) if uses_dask else rows))


def test_solve_smallest_accepted_targets():
    expected = cr.solve(cr.Model(cr.Squared(), cr.L1(9)), X, Y).coef
    assert_allclose(cr.solve(cr.Model(cr.Squared(), cr.L1(9e-139)), X, 1e-139 * Y).coef / 1e-139, expected)


@pytest.mark.parametrize("loss", [cr.Squared(), cr.Logistic()], ids=repr)
def test_solve_sample_weights_that_underflow(loss):
    with pytest.raises(cr.InputError, match="sample_weight is at most"):
        cr.solve(cr.Model(loss), X, 1.0 * (Y > 3), sample_weight=np.full(300, 1e-320))


@pytest.mark.parametrize("term", [cr.L2(1), cr.L1(1), cr.L2Ball(1)], ids=repr)
def test_grid_independent_of_outlier_magnitude(term):
    clean, large, huge = (
        np.array([model.strength.value for model in cr.grid(cr.Model(cr.Huber(0.5), term), X, y, n=3)])
        for y in (Y, build_outliers(1e7), build_outliers(1e16))
    )
    assert_allclose(huge, large)
    assert np.abs(np.log10(huge / clean)).max() < 1


@pytest.mark.parametrize("loss", [cr.Huber(0.5), cr.Quantile(0.3)], ids=repr)
@pytest.mark.parametrize("uses_dask", [False, True])
def test_solve_majority_of_outliers_with_little_weight(loss, uses_dask):
    tall, weights = np.tile(X, (3, 1)), np.tile(np.where(np.arange(300) < 250, 1e-3, 1.0), 3)
    model, (near, y) = (
        cr.Model(loss, cr.L2(1)),
        (np.tile(build_outliers(m, 250, [1]), 3) for m in (MODERATE_OUTLIER, 1e20)),
    )
    expected = cr.solve(model, tall, near, sample_weight=weights, tol=1e-9)
    rows, dask_weights = to_dask(tall, y), da.from_array(weights, 70)
    fit = cr.solve(
        model, *(rows if uses_dask else (tall, y)), sample_weight=dask_weights if uses_dask else weights
    )
    assert_allclose(fit.predict(X), expected.predict(X), atol=0.02)
    assert not cr.certify(model, tall, y, coef=0.9 * expected.coef, sample_weight=weights).ok


def test_solve_outlier_with_most_weight():
    model, weights = cr.Model(cr.Quantile(0.5), cr.L2(1), intercept="none"), np.r_[1e4, np.ones(299)]
    X_small = np.r_[1e-3 * X[:1], X[1:]]
    expected, fit = (
        cr.solve(model, X_small, build_outliers(m, 1), sample_weight=weights) for m in (30, 1e20)
    )
    assert_allclose(fit.coef, expected.coef, atol=0.02)


def test_solve_outlier_under_flat_kernel():
    model = cr.Model(cr.Huber(1), cr.L2(1e-11), kernel=cr.RBF(1e-4))
    expected, fit = (cr.solve(model, X[:60, :2], build_outliers(size, 1)[:60]) for size in (1e3, 1e60))
    assert fit.predictor.is_explicit
    assert_allclose(fit.predict(X[:60, :2]), expected.predict(X[:60, :2]), atol=0.01)


def test_compare_differences_exclude_outliers():
    model = cr.Model(cr.Quantile(0.5), cr.L2(1))
    large, huge = (
        cr.compare(model, X, build_outliers(size), ["interior", "clarabel"]) for size in (1e7, 1e16)
    )
    assert huge["score_difference"].max() == pytest.approx(large["score_difference"].max(), rel=0.01, abs=0)


def test_certify_fitted_huge_target_with_other_outlier():
    rows, model = np.c_[X, np.arange(300) == 0], cr.Model(cr.Huber(0.5), intercept="none")
    best, y = (
        cr.solve(model, rows, build_outliers(MODERATE_OUTLIER, 2, [1]), tol=1e-9),
        build_outliers(1e13, 2, [1]),
    )
    for fraction in 1, 0.97:
        coef = fraction * best.coef[:5]
        assert cr.certify(model, rows, y, coef=np.r_[coef, y[0] - X[0] @ coef]).ok == (fraction == 1)


def test_certify_row_sums_outlier_does_not_raise_floor():
    problem = Problem.from_data(
        cr.Model(cr.Huber(0.5), cr.L2(1e3), intercept="none"), X, build_outliers(1e40)
    )
    data, zero = problem.data, Solution(np.zeros(5))
    dual = problem.compute_negative_gradient(0 * Y)
    sums = RowSums.from_rows(problem.loss, data.design, data.y, data.sample_weight, np.zeros(6), dual, 50.0)
    assert not certify_row_sums(problem, zero, sums, 1e-6).ok
