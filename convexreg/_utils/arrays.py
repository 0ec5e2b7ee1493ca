"""Array types, size limits and small vector operations."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convexreg._utils.threads import limit_blas_threads
from convexreg.errors import InputError

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D float64 ndarray, a scipy csr_array or a DeviceMatrix
FloatOrArray: TypeAlias = Any  # a float, or an array that broadcasts like one

EPS = float(np.finfo(float).eps)
MAX_DENSE_ENTRIES = 500_000_000  # 4 GB
MAX_SERIAL_DOT_LENGTH = 4096  # BLAS uses one thread for so few
MIN_BLAS_DOT_LENGTH = 200_000  # from here, BLAS repays the cost of limiting its threads


def check_dense_size(row_count: int, column_count: int, description: str) -> None:
    """Raise InputError, starting with `description`, if a dense matrix of that shape is too large."""
    if row_count * column_count > MAX_DENSE_ENTRIES:
        raise InputError(
            f"{description} needs a dense {row_count:,} × {column_count:,} matrix, above the limit of "
            f"{MAX_DENSE_ENTRIES:,} entries."
        )


def is_dask_collection(*values: Any) -> bool:
    """Return whether any of `values` is a Dask collection, without importing Dask."""
    return "dask" in sys.modules and any(type(value).__module__.startswith("dask") for value in values)


def sum_squares(values: Array) -> float:
    """Return ‖values‖² of a vector, without overflow warnings, and without waking BLAS's threads."""
    if len(values) <= MAX_SERIAL_DOT_LENGTH:
        return float(np.vdot(values, values))
    with np.errstate(over="ignore", invalid="ignore"):
        if len(values) < MIN_BLAS_DOT_LENGTH:
            return float(np.einsum("i,i->", values, values))
        with limit_blas_threads():
            return float(values @ values)


def select_largest_indices(values: Array, max_count: int) -> Array:
    """Return all indices in order, or if there are over `max_count`, those of the largest nonzero values."""
    if len(values) <= max_count:
        return np.arange(len(values))
    return np.argsort(-np.abs(values), kind="stable")[: min(max_count, np.count_nonzero(values))]


def clip(x: Array, lower: FloatOrArray, upper: FloatOrArray) -> Array:
    """Return `np.clip(x, lower, upper)`, whose dispatch takes longer than the arithmetic on a small x."""
    return np.minimum(np.maximum(x, lower), upper)


def soft_threshold(x: Array, threshold: FloatOrArray) -> Array:
    """Return sign(x)·max(|x| − threshold, 0)."""
    return x - np.minimum(np.maximum(x, -threshold), threshold)
