"""Kernel values that are looked up: precomputed by the user, or computed once and cached."""

from __future__ import annotations

import os
from typing import Any, Self

import numpy as np

from convexreg._utils.arrays import Array, check_dense_size
from convexreg._utils.threads import parallel_map, split_range
from convexreg.errors import InputError
from convexreg.operators.kernel import _numba
from convexreg.operators.kernel.base import KernelOperator

LOOKUP_COST = 8.0  # of reading one value, in the units of `entry_cost`
STRIP_WIDTH = 384
MIN_BLOCK_ROWS, BLOCK_ENTRIES = 128, 2**18  # of the blocks gathered for a product
MAX_GATHERED_FRACTION = 1 / 16  # of a row of K; for more, reading the whole row is faster
MAX_GATHERED_ENTRIES = 1e7


def get_cache_bytes() -> float:
    """Return the memory that one fit may spend on kernel values."""
    megabytes = os.environ.get("CONVEXREG_CACHE_MB", "1000")
    if not megabytes.isdecimal():
        raise InputError(f"CONVEXREG_CACHE_MB must be a whole number of megabytes, not {megabytes!r}.")
    return int(megabytes) * 1e6


def gather_block(K: Array, rows: Array, columns: Array, dtype: Any = None) -> Array:
    """Return K[rows][:, columns] as a new array of `dtype`."""
    out = np.empty((len(rows), len(columns)), dtype or K.dtype)
    parallel_map(
        lambda chunk: _numba.gather(K, rows[chunk], columns, out[chunk]),
        split_range(len(rows), 3 * LOOKUP_COST * len(columns)),
    )
    return out


def sum_weighted_rows(K: Array, rows: Array, factors: Array) -> Array:
    """Return factors @ K[rows]. The number of chunks is fixed, so the rounding is reproducible."""
    chunks = split_range(len(rows), LOOKUP_COST * K.shape[1], chunk_count=2)
    if len(chunks) == 1:
        return _numba.combine_rows(K, rows, factors)
    sums = parallel_map(lambda chunk: _numba.combine_rows(K, rows[chunk], factors[chunk]), chunks)
    return sum(sums, np.zeros(K.shape[1]))


class CachedKernelOperator(KernelOperator):
    """The rows and columns `indices` of a kernel matrix in memory.

    Parameters
    ----------
    K : ndarray of shape (n, n)
        Symmetric, float64 and C-ordered.
    indices : ndarray of shape (row_count,)
    diagonal : ndarray of shape (n,)
        A contiguous copy of the diagonal of K.
    rounding_error_factor : float
        That of the operator that computed K.
    """

    is_cached = True
    dtype = np.dtype(float)
    entry_cost = LOOKUP_COST
    single_row_cost = 0.0

    def __init__(self, K: Array, indices: Array, diagonal: Array, rounding_error_factor: float = 1.0) -> None:
        self.K, self.indices = K, indices
        self._diagonal, self._rounding_error_factor = diagonal, rounding_error_factor

    @classmethod
    def from_operator(cls, operator: KernelOperator) -> Self:
        """Compute and cache all values of `operator`, evaluating only one triangle."""
        row_count = len(operator)
        check_dense_size(row_count, row_count, "The kernel matrix")

        def fill_strip(start: int) -> None:
            rows, columns = slice(start, None), slice(start, start + STRIP_WIDTH)
            strip = operator.take_rows(rows).compute_block(operator.take_rows(columns))
            _numba.store_symmetric_strip(strip, start, K)

        if row_count <= STRIP_WIDTH:
            K = operator.compute_block(operator)
        else:
            K = np.empty((row_count, row_count))
            parallel_map(fill_strip, range(0, row_count, STRIP_WIDTH))
        diagonal = operator.compute_diagonal()  # free of the rounding of ‖x‖² − 2xᵀx + ‖x‖²
        K.flat[:: row_count + 1] = diagonal
        return cls(K, np.arange(row_count), diagonal, operator.rounding_error_factor)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def rounding_error_factor(self) -> float:
        return self._rounding_error_factor

    def take_rows(self, rows: Array | slice) -> Self:
        return type(self)(self.K, self.indices[rows], self._diagonal, self._rounding_error_factor)

    def compute_diagonal(self) -> Array:
        return self._diagonal[self.indices]

    def compute_block(self, other: Self, dtype: Any = None) -> Array:
        return gather_block(self.K, self.indices, other.indices, dtype)

    def multiply_block(self, other: Self, coef: Array) -> Array:
        is_small = (
            len(self) < MAX_GATHERED_FRACTION * len(self.K) and len(self) * len(other) < MAX_GATHERED_ENTRIES
        )
        if coef.ndim == 1 and not is_small:
            return sum_weighted_rows(self.K, other.indices, coef)[self.indices]
        total, step = (
            np.zeros((*coef.shape[1:], len(self))),
            max(MIN_BLOCK_ROWS, BLOCK_ENTRIES // (len(self) + 1)),
        )
        for start in range(0, len(other), step):
            rows = slice(start, start + step)
            total += coef[rows].T @ gather_block(self.K, other.indices[rows], self.indices)
        return total.T

    def get_compiled_form(self) -> tuple[Any, ...]:
        return self.K, self.indices
