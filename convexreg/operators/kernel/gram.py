"""The kernel matrix of the training rows, which solvers and the certificate both multiply by."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray, check_dense_size, sum_squares
from convexreg.operators.kernel.base import KernelOperator
from convexreg.operators.kernel.cached import CachedKernelOperator, get_cache_bytes

MAX_ERROR_GROWTH = 1.25  # of an updated product's rounding error, over that of a product from scratch


class _Product(NamedTuple):
    """`values` is the operator times `coef`. `variance` sums the squared error norms of all its terms."""

    coef: Array
    values: Array
    variance: float


class KernelMatrix:
    """The float64 matrix K + constant.

    Parameters
    ----------
    operator : KernelOperator
        The values of K. `try_cache` replaces it by a cached one.
    constant : float
        Added to every entry: 1 for a penalized intercept.
    """

    def __init__(self, operator: KernelOperator, constant: float = 0.0) -> None:
        self.operator = operator
        self.constant = constant
        self.diagonal = operator.compute_diagonal() + constant
        self._last_product: _Product | None = None
        self._workspace = np.empty(0, np.uint8)

    @cached_property
    def feature_norms(self) -> Array:
        """‖Φ(xᵢ)‖ = √|Kᵢᵢ| for each row."""
        return np.sqrt(np.abs(self.diagonal))

    @property
    def is_cached(self) -> bool:
        """Whether all values are in memory."""
        return self.operator.is_cached

    def try_cache(self, row_order: Array | None = None) -> bool:
        """Compute and cache all values if they fit in CONVEXREG_CACHE_MB. Return `is_cached`.

        `row_order` is the order in which the rows are stored, which affects only the speed of reading them.
        """
        if not self.is_cached and 8 * len(self.operator) ** 2 <= get_cache_bytes():
            if row_order is None:
                self.operator = CachedKernelOperator.from_operator(self.operator)
            else:
                stored = CachedKernelOperator.from_operator(self.operator.take_rows(row_order))
                self.operator = stored.take_rows(row_order.argsort())
        return self.is_cached

    def take_rows(self, rows: Array) -> KernelMatrix:
        """Return the matrix of a subset of the rows. It shares cached values."""
        return KernelMatrix(self.operator.take_rows(rows), self.constant)

    def get_workspace(self, row_count: int, column_count: int, dtype: Any) -> Array:
        """Return an uninitialized array in a reused buffer: page faults cost more than the values do."""
        size = row_count * column_count * np.dtype(dtype).itemsize
        if size > len(self._workspace):
            self._workspace = np.empty(size, np.uint8)
        return self._workspace[:size].view(dtype).reshape(row_count, column_count)

    def to_dense(self, rows: Array | slice = slice(None)) -> Array:
        """Return a new array of the values among `rows`."""
        operator = self.operator.take_rows(rows)
        check_dense_size(len(operator), len(operator), "The kernel matrix")
        K = operator.compute_block(operator)
        K += self.constant
        return K

    def __matmul__(self, coef: Array) -> Array:
        """Return K @ coef for a vector, within `bound_product_error(coef)`.

        The previous product is updated by the columns in which `coef` differs, if those are fewer and the
        rounding error accumulated over the updates stays within that bound. Otherwise it is discarded.
        """
        variance = self._compute_variance(coef)
        product = self._update_product(coef, MAX_ERROR_GROWTH**2 * variance)
        self._last_product = product = product or _Product(coef.copy(), self._multiply(coef), variance)
        return product.values + self.constant * coef.sum()

    def bound_product_error(self, coef: Array) -> FloatOrArray:
        """Return e with |error of (K @ coef)ᵢ| ≲ e·feature_norms[i], whatever was multiplied before.

        The errors of the terms Kᵢⱼ·coefⱼ are taken as independent. `coef` may have leading batch axes.
        """
        precision = EPS * math.sqrt(self.operator.rounding_error_factor)
        return MAX_ERROR_GROWTH * precision * np.sqrt(np.square(coef * self.feature_norms).sum(axis=-1))

    def _compute_variance(self, coef: Array) -> float:
        terms = coef * self.feature_norms
        return sum_squares(terms)

    def _update_product(self, coef: Array, max_variance: float) -> _Product | None:
        if (last := self._last_product) is None:
            return None
        change = coef - last.coef
        if not (change_count := np.count_nonzero(change)):
            return last
        # The addition rounds each previous value once more, by about EPS/4.
        addition = (
            np.max(np.abs(last.values) / np.where(self.feature_norms > 0, self.feature_norms, np.inf)) / 4
        )
        variance = last.variance + self._compute_variance(change) + float(addition) ** 2
        if change_count >= np.count_nonzero(coef) or not variance <= max_variance:
            return None
        return _Product(coef.copy(), last.values + self._multiply(change), variance)

    def _multiply(self, coef: Array) -> Array:
        indices = coef.nonzero()[0]
        return self.operator.multiply_columns(indices, coef[indices]) if indices.size else np.zeros(len(coef))
