"""Select the kernel operator for a kernel and a matrix of rows."""

import math

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator, to_device
from convexreg.operators.kernel.base import KernelOperator
from convexreg.operators.kernel.cached import CachedKernelOperator
from convexreg.operators.kernel.computed import ComputedKernelOperator
from convexreg.operators.kernel.device import DeviceKernelOperator
from convexreg.operators.kernel.functions import RBF, Kernel, Polynomial, Precomputed

LINEAR = Polynomial(1, coef0=0)
MAX_SPARSE_DENSITY = 0.25  # the fraction of nonzeros below which skipping zeros beats BLAS
DENSITY_SAMPLE_ROWS = 64
MAX_ALWAYS_DENSE_SHAPE = 200, 100
# Beyond these ‖x‖², ‖x‖² − 2xᵀx′ + ‖x′‖² cancels too many digits. Differences need dense rows.
MAX_DENSE_SQUARED_NORM, MAX_SPARSE_SQUARED_NORM = 1e4, 1e7
MAX_LOG10_VALUE = 150  # of a kernel value, whose square must be finite
MAX_ALWAYS_CACHED_ROWS = 400


def build_kernel_operator(kernel: Kernel | None, X: Matrix | DesignOperator) -> ComputedKernelOperator:
    """Return the operator of the rows X in their fastest storage. Rows on a GPU stay there.

    `kernel` is RBF, Polynomial, or None for the linear kernel.
    """
    kernel, design = kernel or LINEAR, as_operator(X)
    assert isinstance(kernel, RBF | Polynomial)
    design = design if design.is_on_device else _select_storage(design)
    build = DeviceKernelOperator.from_rows if design.is_on_device else ComputedKernelOperator.from_rows
    center = design.matrix.mean(axis=0) if isinstance(kernel, RBF) and not design.is_sparse else None
    operator = build(kernel, center, False, design.matrix)
    max_squared_norm = -2 * operator.norm_terms.min(initial=0)
    if isinstance(kernel, Polynomial):
        if kernel.degree * math.log10(max_squared_norm + kernel.coef0 + 1) > MAX_LOG10_VALUE:
            raise InputError(
                f"{kernel!r} overflows on these columns. Add features=Standardize() to the model."
            )
    elif max_squared_norm > (MAX_SPARSE_SQUARED_NORM if design.is_sparse else MAX_DENSE_SQUARED_NORM):
        return build(kernel, center, True, design.to_dense() if design.is_sparse else design.matrix)
    return operator


def build_training_operator(
    kernel: Kernel | None, design: DesignOperator, row_indices: Array, device: str
) -> KernelOperator:
    """Return the operator of the training rows, cached if they are few.

    `row_indices` select from a precomputed kernel. Any other `design` holds only the training rows.
    """
    if isinstance(kernel, Precomputed):
        K = design.to_dense()
        return CachedKernelOperator(K.T if K.flags.f_contiguous else K, row_indices, K.diagonal().copy())
    operator = build_kernel_operator(kernel, design if device == "cpu" else to_device(design))
    if len(row_indices) <= MAX_ALWAYS_CACHED_ROWS:
        return CachedKernelOperator.from_operator(operator)
    return operator


def _select_storage(design: DesignOperator) -> DesignOperator:
    row_count, column_count = design.shape
    if design.is_sparse:
        is_sparse = design.stored_entry_count < MAX_SPARSE_DENSITY * row_count * column_count
    elif row_count <= MAX_ALWAYS_DENSE_SHAPE[0] and column_count <= MAX_ALWAYS_DENSE_SHAPE[1]:
        is_sparse = False
    else:
        sample = design.matrix[:: max(1, row_count // DENSITY_SAMPLE_ROWS)]
        is_sparse = np.count_nonzero(sample) < MAX_SPARSE_DENSITY * sample.size
    return as_operator(sparse.csr_array(design.matrix) if is_sparse else design.to_dense())
