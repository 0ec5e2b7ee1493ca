"""Kernel values computed on the host, a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix, check_dense_size
from convexreg._utils.threads import get_thread_count, parallel_map, split_range
from convexreg.operators.design import as_operator
from convexreg.operators.kernel import _numba
from convexreg.operators.kernel.base import KernelOperator
from convexreg.operators.kernel.functions import RBF, Polynomial
from convexreg.operators.sparse import to_canonical_csr

MAX_DENSE_TILE_COLUMNS = 2000  # with more, a dense copy of a tile's sparse rows would leave the cache
MAX_CACHED_SPARSE_COLUMNS = 400  # with more, a tile's columns leave the cache
MAX_FLOAT32_MAGNITUDE = 1e3
MAX_TILED_BLOCK_WIDTH = 2000
MAX_FEW_ROWS, MIN_MANY_ROWS = 8, 256
STRIPS_PER_PASS = 16  # of columns, prepared together for one parallel pass over the rows
FORMULA_COST = 24  # of the exponential or the power, in multiply-adds

_get_formula: Callable[..., _numba.Formula] = cache(_numba.build_formula)


def compute_row_scale(kernel: RBF | Polynomial) -> float:
    """Return the factor on the rows after which their products need none.

    exp(−γ‖x − x′‖²) = 2^(uᵀu′ − ‖u‖²/2 − ‖u′‖²/2) for u = x·√(2γ/ln 2).
    """
    return math.sqrt(kernel.gamma * (2 / math.log(2) if isinstance(kernel, RBF) else 1))


@dataclass(frozen=True, eq=False)
class ComputedKernelOperator(KernelOperator):
    """Rows from which RBF or polynomial kernel values are computed on demand.

    Attributes
    ----------
    center : ndarray of shape (column_count,) or None
        What was subtracted from the rows. Only the RBF kernel is invariant to that.
    uses_differences : bool
        RBF exponents come from ‖x − x′‖², because ‖x‖² − 2xᵀx′ + ‖x′‖² would cancel too many digits.
    X : ndarray or csr_array of shape (row_count, column_count)
        The rows, centered and multiplied by `compute_row_scale`.
    norm_terms : ndarray of shape (row_count,)
        −‖x‖²/2 for each row of `X`, or 0 if `uses_differences`.
    """

    kernel: RBF | Polynomial
    center: Array | None
    uses_differences: bool
    X: Matrix
    norm_terms: Array

    @classmethod
    def from_rows(
        cls, kernel: RBF | Polynomial, center: Array | None, uses_differences: bool, X: Matrix
    ) -> Self:
        """Center and scale a copy of X."""
        factor = compute_row_scale(kernel)
        if sparse.issparse(X):
            X = X * factor
        else:
            X = np.subtract(X, 0.0 if center is None else center, order="C")
            X *= factor
        norm_terms = np.zeros(X.shape[0]) if uses_differences else as_operator(X).compute_row_squares() / -2
        return cls(kernel, center, uses_differences, X, norm_terms)

    def transform_rows(self, X: Matrix) -> Self:
        """Return the operator of new rows X, which can be paired with this one's."""
        X = to_canonical_csr(X) if self._is_sparse else as_operator(X).to_dense()
        return self.from_rows(self.kernel, self.center, self.uses_differences, X)

    def __len__(self) -> int:
        return len(self.norm_terms)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.norm_terms.dtype

    @property
    def rounding_error_factor(self) -> float:
        if isinstance(self.kernel, RBF):
            return 1 - float(self.norm_terms.min(initial=0))
        return self.kernel.degree

    @property
    def entry_cost(self) -> float:
        if self._is_sparse:
            slowdown = 2 if self.X.shape[1] <= MAX_CACHED_SPARSE_COLUMNS else 4
        else:
            slowdown = 4 if self.uses_differences else 1
        return FORMULA_COST + slowdown * self.X.size / max(len(self), 1)

    @property
    def single_row_cost(self) -> float:
        return math.inf if self._is_sparse else self.X.size

    @property
    def is_float32_safe(self) -> bool:
        """Whether float32 resolves the kernel values to about four digits."""
        if self.uses_differences:
            return False
        if isinstance(self.kernel, RBF):
            return self.rounding_error_factor <= MAX_FLOAT32_MAGNITUDE
        return self.compute_diagonal().max(initial=0) <= MAX_FLOAT32_MAGNITUDE

    def compute_float32_errors(self) -> Array:
        """Return, for each row, a bound on the error of its float32 RBF values in units of float32's eps."""
        return 8 - 4 * self.norm_terms

    def take_rows(self, rows: Array | slice) -> Self:
        return type(self)(
            self.kernel, self.center, self.uses_differences, self.X[rows], self.norm_terms[rows]
        )

    def to_float32(self) -> Self:
        if not self.is_float32_safe:
            return self
        return replace(self, X=self.X.astype(np.float32), norm_terms=self.norm_terms.astype(np.float32))

    def compute_diagonal(self) -> Array:
        if isinstance(self.kernel, RBF):
            return np.ones(len(self))
        return (self.kernel.coef0 - 2 * self.norm_terms) ** self.kernel.degree

    def compute_block(self, other: Self, dtype: Any = None) -> Array:
        check_dense_size(len(self), len(other), "The kernel matrix")
        K = np.empty((len(self), len(other)), self.dtype)
        A, B, formula = self._compiled_rows, other._to_columns(), self._formula
        height = self._tile_shape[0] if len(other) < MAX_TILED_BLOCK_WIDTH else len(self)

        def fill_rows(rows: slice) -> None:
            for start in range(rows.start, rows.stop, height):
                tile = K[start : min(start + height, rows.stop)]
                _numba.fill_tile(A, self.norm_terms, start, B, other.norm_terms, formula, tile)

        parallel_map(fill_rows, split_range(len(self), len(other) * self.entry_cost))
        return K.astype(dtype or K.dtype, copy=False)

    def multiply_block(self, other: Self, coef: Array) -> Array:
        if len(self) <= MAX_FEW_ROWS and len(other) > MIN_MANY_ROWS:  # avoids transposing `other`
            return other.compute_block(self).T @ coef
        weights = np.atleast_2d(coef.T).astype(self.dtype)
        out, width = np.zeros((len(weights), len(self))), self._tile_shape[1]
        for first in range(0, len(other), STRIPS_PER_PASS * width):
            stop, strips = min(first + STRIPS_PER_PASS * width, len(other)), []
            for start in range(first, stop, width):
                strip_coef = weights[:, start : start + width]
                outputs = np.flatnonzero(strip_coef.any(axis=1)) if coef.ndim > 1 else slice(1)
                columns = other if len(other) <= width else other.take_rows(slice(start, start + width))
                strip_coef = np.ascontiguousarray(strip_coef[outputs])
                strips.append((columns._to_columns(), columns.norm_terms, strip_coef, outputs))

            def accumulate_rows(rows: slice, strips: list[Any] = strips) -> None:
                for B, terms, strip_coef, outputs in strips:
                    out[outputs, rows] += self._multiply_strip(
                        rows, B, terms, strip_coef, terms[:0], np.zeros(0)
                    )

            parallel_map(accumulate_rows, split_range(len(self), (stop - first) * self.entry_cost))
        return out[0] if coef.ndim == 1 else out.T

    def multiply_columns(self, indices: Array, coef: Array) -> Array:
        """Among the rows at `indices`, symmetry saves half of the kernel values."""
        width = self._tile_shape[1]
        if len(indices) < 4 * width or len(indices) < len(self) / 8:
            return super().multiply_columns(indices, coef)
        order = np.r_[indices, np.delete(np.arange(len(self)), indices)]
        ordered, out = self.take_rows(order), np.zeros(len(self))

        def multiply_lower_strip(start: int) -> Array:
            """Return what a strip of the lower triangle and its transpose add to the rows from `start`."""
            stop = min(start + width, len(indices))
            columns = ordered.take_rows(slice(start, stop))
            row_coef, column_sums = np.r_[np.zeros(stop - start), coef[stop:]], np.zeros(stop - start)
            strip = columns._to_columns(), columns.norm_terms, coef[None, start:stop]
            (sums,) = ordered._multiply_strip(slice(start, len(self)), *strip, row_coef, column_sums)
            sums[: stop - start] += column_sums
            return sums

        starts, batch_size = range(0, len(indices), width), 8 * get_thread_count()
        for first in range(0, len(starts), batch_size):
            for sums in parallel_map(multiply_lower_strip, starts[first : first + batch_size]):
                out[order[len(self) - len(sums) :]] += sums
        return out

    def get_compiled_form(self) -> tuple[Any, ...]:
        return self._compiled_rows, self.norm_terms, self._contiguous_columns, self._formula

    def _multiply_strip(
        self, rows: slice, B: Any, b_terms: Array, coef: Array, row_coef: Array, column_sums: Array
    ) -> Array:
        A, bounds = self._compiled_rows, (rows.start, rows.stop, self._tile_shape[0])
        return _numba.multiply_strip(
            A, self.norm_terms, bounds, B, b_terms, self._formula, coef, row_coef, column_sums
        )

    @property
    def _is_sparse(self) -> bool:
        return isinstance(self.X, sparse.csr_array)

    @cached_property
    def _compiled_rows(self) -> Any:
        return as_operator(self.X).compiled_form

    @cached_property
    def _contiguous_columns(self) -> Any:
        return as_operator(self.X.T).compiled_form

    def _to_columns(self) -> Any:
        """Return Xᵀ as the right-hand operand of a tile."""
        if not self._is_sparse:
            return self.X.T
        if self.X.shape[1] > MAX_DENSE_TILE_COLUMNS:
            return as_operator(self.X.T).compiled_form
        return self.X.toarray(order="F").T

    @property
    def _formula(self) -> _numba.Formula:
        if isinstance(self.kernel, RBF):
            return _get_formula(self.dtype.type, 0, 0.0, self.uses_differences)
        return _get_formula(self.dtype.type, self.kernel.degree, self.kernel.coef0, False)

    @property
    def _tile_shape(self) -> tuple[int, int]:
        """The largest tile that stays in the L2 cache, or a larger one where the product dominates."""
        column_count, item_size = self.X.shape[1], self.dtype.itemsize
        if self._is_sparse:
            return (16, 4096) if column_count > MAX_DENSE_TILE_COLUMNS else (32, 2048 // item_size)
        return (512 // item_size, 2048 // item_size) if column_count < 100 else (512, 512)
