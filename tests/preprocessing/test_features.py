"""Feature steps against the textbook, and penalty factors that exclude a column."""

import math

import dask.array as da
import numpy as np
import pytest
from numpy.polynomial.legendre import legvander
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.kernel_approximation import RBFSampler

import convexreg as cr
from tests.bank import make_classification, make_regression

X, Y = make_regression(90, 3)


def sum_fractions(dtype=np.float64, total=1.0):
    """Return a column that is `total` but for rounding."""
    fractions = np.random.default_rng(2).dirichlet(np.ones(6), len(Y)).astype(dtype) * dtype(total)
    column = sum(fractions.T)
    assert np.ptp(column) > 0
    return column.astype(float)


def transform_rows(step, training, rows):
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1), features=step, intercept="none"), training, Y)
    return fit.pipeline.transform(rows)


def test_legendre_scales_only_the_columns_outside_the_unit_interval():
    training, rows = np.c_[np.linspace(0.1, 0.6, 90), np.linspace(0, 4, 90)], np.array([[-1.0, 1], [0.3, 4]])
    assert_allclose(transform_rows(cr.Legendre(1), training, rows), [[-1, -0.5], [0.3, 1]])
    assert_allclose(
        transform_rows(cr.Legendre(4), training[:, 0], rows[:, 0]), legvander(rows[:, 0], 4)[:, 1:]
    )


@pytest.mark.parametrize("training", [np.linspace(0.1, 0.6, 90), np.linspace(-5, 30, 90)])
def test_legendre_maps_the_given_domain(training):
    features = transform_rows(cr.Legendre(3, domain=[0, 10]), training, np.array([0, 2.5, 10]))
    assert_allclose(features, legvander([-1, -0.5, 1], 3)[:, 1:])


def test_legendre_does_not_amplify_rounding_errors():
    assert np.abs(transform_rows(cr.Legendre(1), sum_fractions(total=100), np.array([100.01]))).max() < 0.02


@pytest.mark.parametrize("domain", [(1, 1), (2, 1), (0, math.inf), (0, math.nan), 3, "ab", [(0, 1), (2, 3)]])
def test_legendre_rejects_an_invalid_domain(domain):
    with pytest.raises(cr.InputError, match="domain must be two finite numbers"):
        cr.Legendre(2, domain)


def test_legendre_domain_is_saved(tmp_path):
    fit = cr.solve(cr.Model(cr.Squared(), features=cr.Legendre(2, (-9, 9))), X, Y)
    cr.save(fit, tmp_path / "fit.model")
    loaded = cr.load(tmp_path / "fit.model")
    assert loaded.model == fit.model and np.array_equal(loaded.predict(X), fit.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        cr.Model(cr.Squared(), cr.L2(1)),
        cr.Model(cr.Squared(), intercept="penalized"),
        cr.Model(cr.Logistic()),
        cr.Model(cr.Quantile(0.5)),
        cr.svm(1, cr.RBF(0.3)),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("dtype", "total"), [(np.float64, 1), (np.float64, -3e17), (np.float32, 100)])
def test_standardize_treats_rounding_errors_as_constant(model, dtype, total):
    model = model.replace(features=cr.Standardize())
    y = make_classification(90, 3, noise=3)[1] if model.loss.is_classification else Y
    fit = cr.solve(model, np.c_[X, sum_fractions(dtype, total)], y)
    scores = fit.decision_function(np.c_[X, np.full(90, 1.001 * total)])
    assert_allclose(scores, cr.solve(model, X, y).decision_function(X), atol=1e-3)


@pytest.mark.parametrize("convert", [sparse.csr_array, lambda rows: da.from_array(rows, (40, -1))])
def test_standardize_treats_rounding_errors_as_constant_in_any_container(convert):
    model, rows = (
        cr.Model(cr.Squared(), cr.L2(1), features=cr.Standardize()),
        convert(np.c_[X, sum_fractions()]),
    )
    fit = cr.solve(model, rows, Y if sparse.issparse(rows) else da.from_array(Y, 40))
    assert_allclose(fit.predict(np.c_[X, np.full(90, 0.9)]), cr.solve(model, X, Y).predict(X), atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1, 1e12), (1, 2.0**23)])
def test_standardize_keeps_a_small_but_real_variation(scale, offset):
    model, rows = cr.Model(cr.Squared(), cr.L2(1), features=cr.Standardize()), np.round(X)
    assert_allclose(cr.solve(model, scale * rows + offset, Y).coef, cr.solve(model, rows, Y).coef, rtol=1e-4)


@pytest.mark.parametrize("use_dask", [False, True])
def test_standardize_only_scales_without_an_intercept(use_dask):
    rows = np.c_[X + 500, np.full(90, 2.0)]
    scales = np.r_[X.std(axis=0), 1]
    model = cr.Model(cr.Squared(), cr.L2(0.1), intercept="none")
    arguments = (da.from_array(rows, (40, -1)), da.from_array(Y, 40)) if use_dask else (rows, Y)
    fit = cr.solve(model.replace(features=cr.Standardize()), *arguments)
    assert_allclose(fit.coef, cr.solve(model, rows / scales, Y).coef, rtol=1e-5)
    assert fit.predict(np.zeros((1, 4))) == 0


def test_certify_rejects_random_features():
    unseeded, seeded = (
        cr.Model(cr.Squared(), cr.L2(1), features=RBFSampler(random_state=s)) for s in (None, 0)
    )
    with pytest.raises(cr.InputError, match="random_state"):
        cr.certify(unseeded, X, Y, coef=cr.solve(unseeded, X, Y).coef)
    assert not cr.certify(seeded, X, Y, coef=np.zeros(100)).ok


@pytest.mark.parametrize("penalty", [cr.L1, cr.L2])
@pytest.mark.parametrize("loss", [cr.Squared(), cr.Quantile(0.4)], ids=repr)
@pytest.mark.parametrize("lam", [0, 4, math.inf])
@pytest.mark.parametrize(("solver", "intercept"), [("auto", "free"), ("clarabel", "penalized")])
def test_solve_excludes_column_with_infinite_factor(penalty, loss, lam, solver, intercept):
    fit = cr.solve(cr.Model(loss, penalty(lam, [math.inf, 0, 2]), intercept=intercept), X, Y, solver=solver)
    expected = cr.solve(cr.Model(loss, penalty(lam, [0, 2]), intercept=intercept), X[:, 1:], Y)
    assert fit.coef[0] == 0 and fit.objective == pytest.approx(expected.objective, rel=2e-6)


@pytest.mark.parametrize(
    ("column", "intercept"),
    [
        (sum_fractions(), "free"),
        (sum_fractions(np.float32, 100), "free"),
        (1e-200 * (Y + X[::-1, 0]), "free"),
        (Y + X[::-1, 0] + 9, "none"),
    ],
    ids=["float64 rounding", "float32 rounding", "underflow", "no intercept"],
)
def test_select_standardizes_each_fold_as_solve_does(column, intercept):
    model = cr.Model(cr.Squared(), cr.L2(1), features=cr.Standardize(), intercept=intercept)
    rows, folds = np.c_[X, column], np.arange(90) // 30
    errors = [
        cr.solve(model, rows[folds != k], Y[folds != k]).predict(rows[folds == k]) - Y[folds == k]
        for k in range(3)
    ]
    result = cr.select([model], rows, Y, cv=cr.VFold(3, shuffle=False))
    assert result.error == pytest.approx(np.mean(np.square(errors)))
