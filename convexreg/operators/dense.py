"""A design matrix stored as a numpy array."""

from functools import cached_property
from typing import Self

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.operators.base import Selector
from convexreg.operators.host import HostOperator

BLOCK_ROWS = 1024  # of the scaled copies from which outer products are summed
MAX_SINGLE_BLOCK_ENTRIES = 50_000
MAX_UNSYMMETRIC_WORK = 200_000  # multiply-adds; below, one general product beats a symmetric one per sign
MIN_UNIFORM_CHECK_ENTRIES = 100_000  # below, testing the weights for equality costs more than it saves


class DenseOperator(HostOperator):
    """A design matrix stored as a 2-D array, in C or Fortran order."""

    uses_host_blas = True

    def compute_gram(self) -> Array:
        return self.T @ self.matrix

    def compute_augmented_gram(self, weights: Array | None) -> Array:
        if weights is None or self.matrix.size > MAX_SINGLE_BLOCK_ENTRIES:
            return self._sum_all_outer_products(weights)
        from convexreg.operators import _numba

        Z = _numba.gather_scaled_rows(self.compiled_form, np.arange(len(weights)), np.sqrt(weights))
        return Z.T @ Z

    @property
    def _outer_product_cost(self) -> float:
        return (self.shape[1] + 1) ** 2 / 2

    @staticmethod
    def _accumulate_outer_products(form: Array, rows: Array, factors: Array, out: Array) -> None:
        from convexreg.operators import _numba

        if len(rows) * out.size <= MAX_UNSYMMETRIC_WORK:
            Z = _numba.gather_scaled_rows(form, rows, np.ones(len(rows)))
            out += (Z.T * factors) @ Z
            return
        for sign in (1, -1) if factors.min(initial=0) < 0 else (1,):
            selected = np.flatnonzero(sign * factors > 0)
            for start in range(0, selected.size, BLOCK_ROWS):
                block = selected[start : start + BLOCK_ROWS]
                Z = _numba.gather_scaled_rows(form, rows[block], np.sqrt(sign * factors[block]))
                out += sign * (Z.T @ Z)

    def compute_column_squares(self, weights: Array | None = None) -> Array:
        X = self.matrix
        if weights is None:
            return np.einsum("ij,ij->j", X, X)
        if X.size > MIN_UNIFORM_CHECK_ENTRIES and weights.min() == weights.max():
            return weights[0] * self.compute_column_squares()
        return np.einsum("i,ij,ij->j", weights, X, X)

    def compute_row_squares(self) -> Array:
        return np.einsum("ij,ij->i", self.matrix, self.matrix)

    def compute_column_ranges(self) -> Array:
        return np.ptp(self.matrix, axis=0)

    def find_filled_columns(self) -> Array:
        return np.ones(self.shape[1], dtype=bool)

    def take_columns(self, columns: Selector) -> Self:
        if isinstance(columns, np.ndarray) and columns.dtype != bool and self.matrix.flags.c_contiguous:
            return type(self)(self.matrix.take(columns, axis=1))  # faster than indexing, and C-ordered
        return super().take_columns(columns)

    def append_ones(self) -> Self:
        return type(self)(np.c_[self.matrix, np.ones(self.shape[0])])

    def fill_columns(self, mask: Array, values: Array) -> Self:
        return type(self)(np.where(mask, values, self.matrix)) if mask.any() else self

    @cached_property
    def compiled_form(self) -> Array:
        return np.ascontiguousarray(self.matrix)

    def to_dense(self) -> Array:
        return self.matrix
