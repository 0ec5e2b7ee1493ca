"""Columns that are constant but for rounding, under the feature steps that rescale them."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from tests.bank import make_regression

X, Y = make_regression(90, 3)
PRECISIONS = [(np.float64, 0.3), (np.float64, 3e14), (np.float32, 0.3), (np.float32, 100.1)]


def append_column(value, dtype=None):
    """Return X with a column of `value`. With a `dtype`, every third entry is its neighbour in that type."""
    column = np.full(len(X), value, dtype)
    if dtype:
        column[::3] = np.nextafter(column[0], dtype(np.inf))
    return np.c_[X, column]


def to_dask(rows):
    return da.from_array(rows, (40, -1)), da.from_array(Y, 40)


@pytest.mark.parametrize(("dtype", "value"), PRECISIONS)
@pytest.mark.parametrize("features", [[cr.Standardize()], [cr.Monomials(2), cr.Standardize()]], ids=repr)
def test_standardize_on_dask_treats_rounding_errors_as_constant(features, dtype, value):
    model, shifted = cr.Model(cr.Squared(), cr.L2(1), features=features), append_column(1.001 * value)
    expected = cr.solve(model, append_column(2.0 ** np.round(np.log2(value))), Y)
    predictions = cr.solve(model, *to_dask(append_column(value, dtype))).predict(shifted)
    assert_allclose(predictions, expected.predict(append_column(2.0 ** np.round(np.log2(value)))), atol=0.02)


def test_standardize_on_dask_keeps_small_variation():
    model, rows = cr.Model(cr.Squared(), cr.L2(1), features=cr.Standardize()), np.round(X)
    assert_allclose(cr.solve(model, *to_dask(rows + 2.0**23)).coef, cr.solve(model, rows, Y).coef, rtol=1e-6)


def test_standardize_on_dask_supports_underflowing_squares():
    model = cr.Model(cr.Squared(), cr.L2(1), features=cr.Standardize())
    fit = cr.solve(model, *to_dask(X * [1, 1, 1e-200]))
    assert_allclose(fit.coef, cr.solve(model, X, Y).coef, rtol=1e-6)


@pytest.mark.parametrize("value", [1.7e9, 3e14])
def test_standardize_zeroes_constant_column_among_dependent_columns(value):
    model = cr.Model(cr.Squared(), features=[cr.Monomials(2), cr.Standardize()])
    assert not cr.solve(model, append_column(value), Y).coef[[3, -1]].any()


@pytest.mark.parametrize(("dtype", "value"), PRECISIONS)
def test_legendre_does_not_magnify_rounding_errors(dtype, value):
    model = cr.Model(cr.Squared(), cr.L2(1), features=cr.Legendre(1))
    fit = cr.solve(model, append_column(value, dtype), Y)
    assert_allclose(fit.predict(append_column(1.001 * value)), cr.solve(model, X, Y).predict(X), atol=1e-4)


@pytest.mark.parametrize(("dtype", "value"), PRECISIONS)
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize(
    "features", [[cr.Legendre(1)], [cr.Legendre(2)], [cr.Monomials(2), cr.Standardize()]], ids=repr
)
def test_polynomial_expansion_ignores_rounding_errors(features, intercept, dtype, value):
    model, constant = cr.Model(cr.Squared(), features=features, intercept=intercept), append_column(value)
    predictions = cr.solve(model, append_column(value, dtype), Y).predict(append_column(1.0001 * value))
    expected = cr.solve(model, constant, Y).predict(append_column(1.0001 * value))
    assert_allclose(predictions, expected, atol=0.01)
