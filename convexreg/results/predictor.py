"""The map from transformed rows to scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.threads import parallel_map, split_range
from convexreg.operators.design import as_operator, to_device
from convexreg.operators.kernel.explicit import FeatureMap
from convexreg.operators.kernel.functions import RBF, Kernel, Precomputed

if TYPE_CHECKING:
    from convexreg.operators.kernel.computed import ComputedKernelOperator

FEATURE_BLOCK_ENTRIES = 2_000_000  # the explicit features that are held at once
MIN_ROW_COST = 2e4  # so that a block of kernel values has a bounded number of rows
MIN_FLOAT32_KERNEL_VALUES = 200_000  # on fewer, the conversion costs more than float32 saves


@dataclass(frozen=True, eq=False)
class Predictor:
    """Computes z = X @ coef + intercept, or K(X, rows) @ coef + intercept, for transformed rows X.

    Attributes
    ----------
    coef : ndarray of shape (terms,) or (terms, outputs)
        The weight of each feature, or of each support vector.
    intercept : float or ndarray of shape (outputs,)
    kernel : Kernel, FeatureMap or None
        With a FeatureMap, `coef` weighs its features, and there are no `rows`.
    rows : ndarray, sparse array or None
        The transformed support vectors. For a precomputed kernel, their indices among the training rows.
    """

    coef: Array
    intercept: Any
    kernel: Kernel | FeatureMap | None = None
    rows: Matrix = None
    device = "cpu"  # not a field, because a model file does not store it

    @property
    def is_explicit(self) -> bool:
        """Whether it predicts from a kernel's explicit features."""
        return isinstance(self.kernel, FeatureMap)

    def to_device(self, device: str) -> Predictor:
        """Return the predictor that computes kernel values on `device`."""
        if device == self.device:
            return self
        moved = replace(self)
        moved.__dict__["device"] = device
        return moved

    def __call__(self, X: Matrix) -> Array:
        """Return the scores of the rows X, shape (rows,) or (rows, outputs)."""
        if self.kernel is None:
            return X @ self.coef + self.intercept
        if isinstance(self.kernel, FeatureMap):
            return self._multiply_features(self.kernel, X) + self.intercept
        if not len(self.coef):
            return np.zeros((X.shape[0], *self.coef.shape[1:])) + self.intercept
        if isinstance(self.kernel, Precomputed):
            return X[:, self.rows] @ self.coef + self.intercept
        if self._needs_device(X):
            return self.to_device("cuda")(X)
        return self._map_blocks(
            X, lambda rows: rows.multiply_block(self._operator, self.coef) + self.intercept
        )

    def prefers_float32(self, row_count: int) -> bool:
        """Return whether `compute_scores_float32` applies to that many rows, and is faster."""
        return isinstance(self.kernel, RBF) and row_count * len(self.coef) > MIN_FLOAT32_KERNEL_VALUES

    def compute_scores_float32(self, X: Matrix) -> tuple[Array, Array]:
        """Return an RBF kernel's scores from float32 values, and a bound on the error of each."""
        if self._needs_device(X):
            return self.to_device("cuda").compute_scores_float32(X)
        support = self._operator
        support_float32 = support.to_float32()
        unit_error = np.finfo(np.float32).eps * np.abs(self.coef).sum(axis=0)

        def compute_block(rows: ComputedKernelOperator) -> Array:
            rows_float32 = rows if support_float32 is support else rows.to_float32()
            if rows_float32 is rows:  # float32 is unsafe for the support vectors or for these rows
                scores = rows.multiply_block(support, self.coef)
                error_bound = np.zeros_like(scores)
            else:
                scores = rows_float32.multiply_block(support_float32, self.coef)
                error_bound = np.multiply.outer(rows.compute_float32_errors(), unit_error)
            return np.stack([scores + self.intercept, error_bound], axis=1)

        stacked = self._map_blocks(X, compute_block)
        return stacked[:, 0], stacked[:, 1]

    @cached_property
    def _operator(self) -> ComputedKernelOperator:
        from convexreg.operators.kernel.building import build_kernel_operator  # it imports numba

        assert not isinstance(self.kernel, FeatureMap)
        rows = as_operator(self.rows)
        return build_kernel_operator(self.kernel, rows if self.device == "cpu" else to_device(rows))

    def _needs_device(self, X: Matrix) -> bool:
        return self.device == "cpu" and as_operator(X).is_on_device

    def _multiply_features(self, feature_map: FeatureMap, X: Matrix) -> Array:
        design, block_size = as_operator(X), 1 + FEATURE_BLOCK_ENTRIES // feature_map.feature_count
        starts = range(0, design.shape[0], block_size)
        blocks = (design.take_rows(slice(start, start + block_size)).to_host() for start in starts)
        return np.concatenate([feature_map(block.matrix) @ self.coef for block in blocks])

    def _map_blocks(self, X: Matrix, function: Callable[[ComputedKernelOperator], Array]) -> Array:
        """Apply `function` to the kernel operator of each block of rows, on threads."""
        support = self._operator
        blocks = split_range(X.shape[0], max(len(support) * support.entry_cost, MIN_ROW_COST))
        return np.concatenate(parallel_map(lambda rows: function(support.transform_rows(X[rows])), blocks))
