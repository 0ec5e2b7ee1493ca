"""Validation leaves out the empty columns of a sparse X, wherever that changes no score."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convexreg as cr

RANDOM = np.random.default_rng(3)
VALUES = RANDOM.normal(size=(40, 3))
Y = VALUES @ [2, -1, 0.5] + RANDOM.normal(size=40)


def make_sparse_rows(column_count):
    rows, columns = np.indices(VALUES.shape).reshape(2, -1)
    indices = np.array([1, 4, column_count - 1])[columns]
    return sparse.csr_array((VALUES.ravel(), (rows, indices)), shape=(len(VALUES), column_count))


@pytest.mark.parametrize("cv", [cr.VFold(3), cr.LeaveOneOut()], ids=repr)
@pytest.mark.parametrize(
    "model",
    [
        cr.Model(cr.Squared(), cr.L2(3), features=cr.Standardize()),
        cr.Model(cr.Squared(), cr.L1Ball(2), cr.Bounds(0, 1.5), intercept="penalized"),
        cr.Model(cr.Squared(), cr.L2(1), kernel=cr.RBF(0.3)),
        cr.Model(cr.Squared(), cr.Sparsity(5)),
        cr.Model(cr.Squared(), cr.L1Ball(2), cr.Bounds(0.1, 9)),
        cr.Model(cr.Squared(), cr.L1(3, factors=np.arange(1, 11))),
        cr.Model(cr.Squared(), cr.L2(1), cr.Bounds(upper=np.arange(10) / 4)),
        cr.Model(cr.Squared(), cr.Custom(constraints=lambda w: [w[1] == w[9]])),
    ],
    ids=repr,
)
def test_select_ignores_empty_columns(model, cv):
    X = make_sparse_rows(10)
    actual, expected = (cr.select([model], each, Y, cv=cv) for each in (X, X.toarray()))
    assert_allclose(actual.predictions, expected.predictions, atol=1e-5)
    assert_allclose(actual.fit.predict(X), expected.fit.predict(X), atol=1e-5)


def test_select_memory_is_independent_of_empty_columns():
    X = make_sparse_rows(200_000)
    models = cr.grid(cr.Model(cr.Squared(), cr.L2(1)), X, Y)
    tracemalloc.start()
    try:
        selection = cr.select(models, X, Y, cv=3)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert selection.fit.coef.shape == (200_000,)
    assert peak_bytes < 8 * X.shape[1] * len(models) / 2
