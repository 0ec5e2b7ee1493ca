"""Kernel values and products in every storage format, against their formulas."""

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from convexreg.operators.kernel.building import build_kernel_operator
from convexreg.operators.kernel.cached import CachedKernelOperator
from tests.solvers.support import compute_kernel_matrix


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.05), cr.Polynomial(3, 0.1, 0.5)], ids=repr)
@pytest.mark.parametrize(
    ("columns", "density", "scale"), [(7, 1, 1), (60, 0.1, 1), (2100, 0.003, 1), (3, 1, 1e4)]
)
def test_build_kernel_operator_every_storage(kernel, columns, density, scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, columns)) * (rng.random((1200, columns)) < density) * scale
    X[1] = X[0] + rng.normal(size=columns) * (X[0] != 0)
    coef, K = rng.normal(size=(1200, 2)), compute_kernel_matrix(kernel, X, X)
    operator = build_kernel_operator(kernel, X)
    tolerances = {"rtol": 0, "atol": 1e-11 * np.abs(K).max()}
    np.testing.assert_allclose(CachedKernelOperator.from_operator(operator).K, K, **tolerances)
    np.testing.assert_allclose(
        operator.transform_rows(sparse.csr_array(X)).multiply_block(operator, coef), K @ coef, **tolerances
    )
    used = np.flatnonzero(coef[:, 1] < 1.5)
    np.testing.assert_allclose(
        operator.multiply_columns(used, coef[used, 0]), K[:, used] @ coef[used, 0], **tolerances
    )
