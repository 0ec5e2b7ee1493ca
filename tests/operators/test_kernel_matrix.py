"""Products with the kernel matrix stay within their error bound, whatever was multiplied before."""

import numpy as np
import pytest

import convexreg as cr
from convexreg.operators.kernel.building import build_kernel_operator
from convexreg.operators.kernel.cached import CachedKernelOperator
from convexreg.operators.kernel.gram import KernelMatrix

ROW_COUNT = 300
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))


@pytest.fixture(params=[cr.RBF(0.5), cr.Polynomial(3)], ids=repr)
def K(request):
    return KernelMatrix(CachedKernelOperator.from_operator(build_kernel_operator(request.param, X)))


def compute_error_ratio(K, coef):
    errors = K @ coef - K.to_dense().astype(np.longdouble) @ coef
    return float(np.max(np.abs(errors) / K.feature_norms) / K.bound_product_error(coef))


def test_matmul_forgets_product_with_much_larger_coefficients(K):
    coef = np.random.default_rng(1).normal(size=ROW_COUNT)
    for magnitude in 10.0 ** np.arange(12, -1, -0.25):  # each step is small beside the coefficients
        K @ np.r_[magnitude, coef[1:]]
    assert compute_error_ratio(K, coef) < 4


def test_matmul_error_does_not_accumulate_over_updates(K):
    rng = np.random.default_rng(2)
    coef = rng.normal(size=ROW_COUNT)
    for _ in range(2000):
        coef[rng.integers(ROW_COUNT, size=30)] = rng.normal(size=30)
        K @ coef
    assert compute_error_ratio(K, coef) < 4


def test_matmul_multiplies_only_changed_columns(K, monkeypatch):
    coef, column_counts = np.random.default_rng(3).normal(size=ROW_COUNT), []
    multiply = K.operator.multiply_columns

    def count_columns(indices, values):
        column_counts.append(len(indices))
        return multiply(indices, values)

    monkeypatch.setattr(K.operator, "multiply_columns", count_columns)
    (K @ coef).fill(np.nan)
    coef[:5] += 0.1
    for _ in range(2):
        np.testing.assert_allclose(K @ coef, K.to_dense() @ coef, rtol=1e-9)
    assert column_counts == [ROW_COUNT, 5]


def test_try_cache_in_another_order_keeps_values():
    K, coef = KernelMatrix(build_kernel_operator(cr.RBF(0.5), X)), X[:, 0]
    expected = K.to_dense()
    assert K.try_cache(np.random.default_rng(4).permutation(ROW_COUNT))
    np.testing.assert_allclose(K.to_dense(), expected, atol=1e-13)
    np.testing.assert_allclose(K @ coef, expected @ coef, atol=1e-11)
