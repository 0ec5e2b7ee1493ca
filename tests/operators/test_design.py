"""Every design operator agrees with numpy on the whole contract."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from convexreg.operators.design import as_operator, to_device

RNG = np.random.default_rng(0)
A = RNG.normal(size=(30, 6)) * (RNG.random((30, 6)) < 0.4)
A[:, 2] = 5 + RNG.random(30)
AUGMENTED = np.c_[A, np.ones(30)]
WEIGHTS, FACTORS = RNG.random(30), RNG.normal(size=6)
ROWS = np.array([3, 29, 0, 11])
STORAGES = {
    "dense": lambda: as_operator(A.copy()),
    "fortran": lambda: as_operator(np.asfortranarray(A)),
    "csr": lambda: as_operator(sparse.csr_array(A)),
    "csc": lambda: as_operator(sparse.csc_array(A)),
    "coo_matrix": lambda: as_operator(sparse.coo_matrix(A)),
    "device": lambda: to_device(A),
}


@pytest.fixture(params=STORAGES)
def X(request):
    if request.param == "device":
        request.getfixturevalue("cupy")
    operator = STORAGES[request.param]()
    yield operator
    assert_array_equal(operator.to_dense(), A)


def assert_close(actual, expected):
    assert type(actual) is np.ndarray
    assert_allclose(actual, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("shape", [(), (3,)], ids=["vector", "matrix"])
def test_products_match_numpy(X, shape):
    W, V = RNG.normal(size=(6, *shape)), RNG.normal(size=(30, *shape))
    assert_close(X @ W, A @ W)
    assert_close(X.matmat(W), A @ W)
    assert_close(X.rmatmat(V), A.T @ V)
    assert_close(V.T @ X, V.T @ A)
    assert_close(W.T @ X.T, W.T @ A.T)


def test_gram_matrices_match_numpy(X):
    assert_close(X.compute_gram(), A.T @ A)
    assert_close(X.compute_row_gram(), A @ A.T)
    assert_close(X.compute_augmented_gram(WEIGHTS), AUGMENTED.T * WEIGHTS @ AUGMENTED)
    assert_close(X.compute_augmented_gram(None), AUGMENTED.T @ AUGMENTED)


def test_row_products_match_numpy(X):
    w, factors, rows = RNG.normal(size=7), np.array([1.5, -2, 0, 0.5]), AUGMENTED[ROWS]
    assert_close(X.compute_row_scores(ROWS, w), rows @ w)
    X.add_rows(ROWS, factors, total := w.copy())
    assert_close(total, w + factors @ rows)
    X.add_outer_products(ROWS, factors, products := np.eye(7))
    assert_close(np.tril(products), np.tril(np.eye(7) + rows.T * factors @ rows))


def test_reductions_match_numpy(X):
    assert_close(X.compute_column_squares(), (A**2).sum(axis=0))
    assert_close(X.compute_column_squares(WEIGHTS), WEIGHTS @ A**2)
    assert_close(X.compute_row_squares(), (A**2).sum(axis=1))
    assert_close(X.compute_column_ranges(), np.ptp(A, axis=0))
    assert X.find_filled_columns().sum() == (1 if X.is_sparse else 6)
    assert X.stored_entry_count == (np.count_nonzero(A) if X.is_sparse else A.size)


@pytest.mark.parametrize("selector", [np.array([4, 1]), slice(1, 4), slice(None)], ids=str)
def test_take_rows_and_columns_match_numpy(X, selector):
    assert_close(X.take_rows(selector).to_dense(), A[selector])
    assert_close(X.take_columns(selector).take_rows(ROWS).to_dense(), A[:, selector][ROWS])


def test_transformations_match_numpy(X):
    mask = np.arange(6) == 2
    for actual, expected in [
        (X.take_rows(WEIGHTS > 0.5), A[WEIGHTS > 0.5]),
        (X.take_columns(FACTORS > 0), A[:, FACTORS > 0]),
        (X.scale_rows(WEIGHTS), WEIGHTS[:, None] * A),
        (X.scale_columns(FACTORS), A * FACTORS),
        (X.subtract(FACTORS), A - FACTORS),
        (abs(X), abs(A)),
        (X.append_ones(), AUGMENTED),
        (X.fill_columns(mask, FACTORS), np.where(mask, FACTORS, A)),
    ]:
        assert type(actual) is type(X)
        assert_close(actual.to_dense(), expected)


def test_conversions_keep_values(X):
    assert (X.to_csr().format, X.to_csc().format, X.to_host().is_on_device) == ("csr", "csc", False)
    for converted in X.to_csr(), X.to_csc(), X.to_host(), pickle.loads(pickle.dumps(X)):
        assert_array_equal(as_operator(converted).to_dense(), A)


def test_as_operator_rejects_other_types():
    with pytest.raises(TypeError, match="not list"):
        as_operator([[1.0]])
