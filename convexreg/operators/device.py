"""A design matrix stored densely on a GPU."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.cuda import get_cupy, upload
from convexreg.errors import UnsupportedError
from convexreg.operators.base import DesignOperator
from convexreg.operators.dense import DenseOperator
from convexreg.operators.device_matrix import DeviceMatrix

BLOCK_ENTRIES = 2**26  # 537 MB, the size of a temporary copy of rows


class DeviceOperator(DesignOperator):
    """A design matrix stored as a DeviceMatrix. Operands may be on the host or on the GPU."""

    is_on_device = True
    matrix: DeviceMatrix

    def compute_resident_scores(self, W: Array, intercept: FloatOrArray) -> Array:
        X, W = self.matrix.values, upload(W)
        return (X @ W if W.ndim == 1 else W @ X.T) + (
            intercept if np.isscalar(intercept) else upload(intercept)
        )

    def compute_augmented_gram(self, weights: Array | None) -> Array:
        return self._sum_outer_products(np.ones(self.shape[0]) if weights is None else weights, None)

    def compute_row_scores(self, rows: Array, w: Array) -> Array:
        return (self @ w[:-1])[rows] + w[-1]

    def add_rows(self, rows: Array, factors: Array, out: Array) -> None:
        out += np.append(np.bincount(rows, factors, self.shape[0]) @ self, factors.sum())

    def add_outer_products(self, rows: Array, factors: Array, out: Array) -> None:
        out += self._sum_outer_products(factors, None if len(rows) == self.shape[0] else rows)

    def _sum_outer_products(self, weights: Any, indices: Array | None) -> Array:
        """Return Σ weightsₖ·xxᵀ over the rows x of [X, 1] at `indices` (None: all rows)."""
        cupy, weights = get_cupy(), upload(weights)
        products = cupy.zeros((self.shape[1] + 1,) * 2)
        for rows in self._split_rows(len(weights)):
            block = self.matrix.values[rows if indices is None else upload(indices[rows])]
            products[:-1, :-1] += (block * weights[rows, None]).T @ block
            products[-1, :-1] += weights[rows] @ block
        products[-1, -1] = weights.sum()
        lower = np.tril(products.get())
        return lower + np.tril(lower, -1).T

    def compute_column_squares(self, weights: Array | None = None) -> Array:
        X = self.matrix.values
        factors = get_cupy().ones(self.shape[0]) if weights is None else upload(weights)
        return np.sum([(factors[rows] @ X[rows] ** 2).get() for rows in self._split_rows(self.shape[0])], 0)

    def compute_row_squares(self) -> Array:
        X, ones = self.matrix.values, get_cupy().ones(self.shape[1])
        return np.concatenate([(X[rows] ** 2 @ ones).get() for rows in self._split_rows(self.shape[0])])

    def _split_rows(self, row_count: int) -> Iterator[slice]:
        step = max(BLOCK_ENTRIES // max(self.shape[1], 1), 1)
        return (slice(start, start + step) for start in range(0, row_count or 1, step))

    def compute_column_ranges(self) -> Array:
        return self.to_host().compute_column_ranges()

    def find_filled_columns(self) -> Array:
        return np.ones(self.shape[1], dtype=bool)

    def append_ones(self) -> Self:
        cupy = get_cupy()
        ones = cupy.ones((self.shape[0], 1))
        return type(self)(DeviceMatrix(cupy.concatenate([self.matrix.values, ones], axis=1)))

    def fill_columns(self, mask: Array, values: Array) -> Self:
        if not mask.any():
            return self
        return self.scale_columns(np.where(mask, 0.0, 1.0)).subtract(np.where(mask, -values, 0.0))

    @property
    def compiled_form(self) -> Any:
        raise UnsupportedError("Compiled loops cannot read a matrix on a GPU. Call to_host() first.")

    def to_dense(self) -> Array:
        return np.asarray(self.matrix)

    def to_host(self) -> DenseOperator:
        return DenseOperator(self.to_dense())
