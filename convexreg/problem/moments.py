"""Sufficient statistics of tall data for the squared loss: cross-products, or a triangular factor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.linalg.factorizations import compute_r_factor
from convexreg.operators.base import DesignOperator

MIN_BLOCK_ROWS = 4096
MAX_COPIED_ENTRIES = 5000  # with so few, one product of a copy is faster than three without one
MAX_GRAM_COLUMNS = 4000
MAX_SMALL_GRAM_COLUMNS = 300  # so few are preferred however sparse X is
MAX_GRAM_SIZE_RATIO = 20  # of the Gram matrix's entries to those stored in X


def prefers_gram_matrix(X: DesignOperator) -> bool:
    """Return whether XᵀX is a smaller description than X."""
    row_count, column_count = X.shape
    if row_count < 2 * column_count or column_count > MAX_GRAM_COLUMNS:
        return False
    return (
        column_count <= MAX_SMALL_GRAM_COLUMNS or column_count**2 < MAX_GRAM_SIZE_RATIO * X.stored_entry_count
    )


def _iterate_weighted_blocks(X: DesignOperator, y: Array, sample_weight: Array) -> Iterator[Array]:
    step = max(MIN_BLOCK_ROWS, 4 * X.shape[1])
    for rows in (slice(start, start + step) for start in range(0, len(y), step)):
        block = np.empty((len(y[rows]), X.shape[1] + 2))
        block[:, 0], block[:, 1:-1], block[:, -1] = 1.0, X.take_rows(rows).to_dense(), y[rows]
        block *= np.sqrt(sample_weight[rows, None])
        yield block


def compute_augmented_r_factor(X: DesignOperator, y: Array, sample_weight: Array) -> Array:
    """Return R in the QR factorization of the weighted [1, X, y]. It keeps the digits that XᵀX loses."""
    R = np.zeros((0, X.shape[1] + 2))
    for block in _iterate_weighted_blocks(X, y, sample_weight):
        R = compute_r_factor(np.r_[R, block])
    return R


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted cross-products of a set of rows. Disjoint sets combine by adding their `sums`.

    Attributes
    ----------
    sums : ndarray of shape (features + 2, features + 2)
        [1, X, y]ᵀ·diag(sample_weight)·[1, X, y].
    is_centered : bool
        The intercept is free, so `xx`, `xy` and `yy` are taken about the means.
    """

    sums: Array
    is_centered: bool

    @classmethod
    def from_rows(cls, X: DesignOperator, y: Array, sample_weight: Array, is_centered: bool) -> Moments:
        """Compute the cross-products. Dense rows need no compiled loop, so numba is not imported."""
        is_small = X.stored_entry_count <= MAX_COPIED_ENTRIES
        if X.uses_host_blas and (is_small or (sample_weight != 1).any()):
            sums = np.zeros((X.shape[1] + 2,) * 2)
            for block in _iterate_weighted_blocks(X, y, sample_weight):
                sums += block.T @ block
            return cls(sums, is_centered)
        sums, outer_columns = np.empty((X.shape[1] + 2,) * 2), np.array([sample_weight, sample_weight * y])
        if X.uses_host_blas:
            sums[1:-1, 1:-1] = X.compute_gram()
        else:
            sums[1:, 1:] = X.compute_augmented_gram(sample_weight)
        sums[[0, -1]] = np.column_stack([outer_columns.sum(axis=1), outer_columns @ X, outer_columns @ y])
        sums[:, [0, -1]] = sums[[0, -1]].T
        return cls(sums, is_centered)

    @cached_property
    def means(self) -> Array:
        """The means of the columns of X and then of y; zeros unless `is_centered`."""
        return self.sums[0, 1:] / self.sums[0, 0] if self.is_centered else np.zeros(len(self.sums) - 1)

    @cached_property
    def xx(self) -> Array:
        products = self.means[:-1, None] * self.sums[0, 1:-1]
        return np.subtract(self.sums[1:-1, 1:-1], products, out=products)

    @cached_property
    def xy(self) -> Array:
        return self.sums[-1, 1:-1] - self.means[-1] * self.sums[0, 1:-1]

    @cached_property
    def yy(self) -> float:
        return float(self.sums[-1, -1] - self.means[-1] * self.sums[0, -1])

    def compute_optimal_intercept(self, W: Array) -> Array:
        """Return the least-squares intercept for a vector of weights, or for each row of W."""
        return self.means[-1] - W @ self.means[:-1]
