"""A design matrix stored as a compressed sparse array."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix, check_dense_size
from convexreg.operators.base import Selector
from convexreg.operators.host import HostOperator

MIN_FILLED_FRACTION = 0.9  # of a column's rows, from which centering it adds few entries
SCATTER_COST = 10  # of one scattered multiply-add, in those of BLAS


def to_canonical_csr(matrix: Matrix) -> sparse.csr_array:
    """Return a csr_array with sorted indices and no duplicate entries, without changing `matrix`."""
    result = matrix if isinstance(matrix, sparse.csr_array) else sparse.csr_array(matrix)
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    return result


class SparseOperator(HostOperator):
    """A design matrix stored by compressed rows or columns. The other layout is built on first use."""

    is_sparse = True

    @cached_property
    def _csr(self) -> sparse.csr_array:
        return self.matrix.tocsr()

    @cached_property
    def _csc(self) -> sparse.csc_array:
        return self.matrix.tocsc()

    def _replace_values(self, values: Array) -> Self:
        return type(self)(sparse.csr_array((values, self._csr.indices, self._csr.indptr), shape=self.shape))

    def __rmatmul__(self, V: Array) -> Array:
        return (self.T @ V.T).T  # scipy would build the transpose on every call

    def compute_row_gram(self) -> Array:
        return type(self)(super().compute_row_gram()).to_dense()

    def compute_augmented_gram(self, weights: Array | None) -> Array:
        from convexreg.operators import _numba

        gram = self._sum_all_outer_products(weights)
        _numba.symmetrize(gram)
        return gram

    @property
    def _outer_product_cost(self) -> float:
        return SCATTER_COST * (self.stored_entry_count / (self.shape[0] + 1)) ** 2

    @staticmethod
    def _accumulate_outer_products(form: Any, rows: Array, factors: Array, out: Array) -> None:
        from convexreg.operators import _numba

        _numba.add_outer_products(form, rows, factors, out)

    def compute_column_squares(self, weights: Array | None = None) -> Array:
        weights = np.ones(self.shape[0]) if weights is None else weights
        return weights @ self._replace_values(self._csr.data**2)

    def compute_row_squares(self) -> Array:
        return self._replace_values(self._csr.data**2) @ np.ones(self.shape[1])

    def compute_column_ranges(self) -> Array:
        return (self._csc.max(axis=0) - self._csc.min(axis=0)).toarray()

    def find_filled_columns(self) -> Array:
        return np.bincount(self._csr.indices, minlength=self.shape[1]) > MIN_FILLED_FRACTION * self.shape[0]

    def take_rows(self, rows: Selector) -> Self:
        return type(self)(self._csr[rows])

    def take_columns(self, columns: Selector) -> Self:
        if isinstance(columns, slice) and columns == slice(None):
            return self
        return type(self)(self._csc[:, columns])

    def scale_rows(self, factors: Array) -> Self:
        return self._replace_values(self._csr.data * np.repeat(factors, np.diff(self._csr.indptr)))

    def scale_columns(self, factors: Array) -> Self:
        return self._replace_values(self._csr.data * factors[self._csr.indices])

    def subtract(self, center: Array) -> Self:
        if not center.any():
            return self
        ones = sparse.csr_array(np.ones((self.shape[0], 1)))
        return type(self)((self._csr - ones @ sparse.csr_array(center[None])).sorted_indices())

    def append_ones(self) -> Self:
        ones = sparse.csr_array(np.ones((self.shape[0], 1)))
        return type(self)(sparse.hstack([self._csr, ones], format="csr"))

    def fill_columns(self, mask: Array, values: Array) -> Self:
        if not mask.any():
            return self
        columns = self._csr.indices
        return self._replace_values(np.where(mask[columns], values[columns], self._csr.data))

    @property
    def compiled_form(self) -> tuple[Array, Array, Array]:
        return self._csr.indptr, self._csr.indices, self._csr.data

    def to_dense(self) -> Array:
        check_dense_size(*self.shape, "This step on sparse input")
        return self.matrix.toarray()

    def to_csr(self) -> sparse.csr_array:
        return self._csr

    def to_csc(self) -> sparse.csc_array:
        return self._csc
