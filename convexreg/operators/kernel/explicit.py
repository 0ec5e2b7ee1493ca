"""Explicit features of a kernel, for when its values cancel more digits than float64 has."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.operators.kernel.functions import RBF, Polynomial

MAX_DEGREE = 90
MAX_SCALED_DISTANCE = 1e3  # from the center; there an RBF feature is zero, and no power overflows


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Φ(x)ᵀΦ(x′) is a polynomial kernel, or the Taylor series of an RBF kernel about `center`.

    The features are the products of `degree` entries of (u, 1), in lexical order, where u is x − center
    scaled. They are orthonormal in the kernel's space, so the norm of their weights is the kernel's.
    """

    kernel: RBF | Polynomial
    degree: int
    center: Array

    @classmethod
    def from_kernel(
        cls, kernel: RBF | Polynomial, X: Matrix | DesignOperator, max_truncation_error: float
    ) -> FeatureMap | None:
        """Return the map of least degree within `max_truncation_error` of K(x, x) on the rows X, or None."""
        if isinstance(kernel, Polynomial):
            return cls(kernel, kernel.degree, np.zeros(X.shape[1]))
        from scipy.special import gammainc

        rows = as_operator(X).to_dense()
        center = (rows.min(axis=0) + rows.max(axis=0)) / 2
        max_squared_distance = as_operator(rows - center).compute_row_squares().max()
        errors = gammainc(np.arange(2, MAX_DEGREE + 2), 2 * kernel.gamma * max_squared_distance)
        if not errors[-1] <= max_truncation_error:
            return None
        return cls(kernel, 1 + int(np.argmax(errors <= max_truncation_error)), center)

    @property
    def feature_count(self) -> int:
        return math.comb(len(self.center) + self.degree, self.degree)

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        """The indices in (u, 1) of each feature's factors, shape (degree, features), and its multiplier."""
        constant_index = len(self.center)
        factor_indices = np.array(
            list(combinations_with_replacement(range(constant_index + 1), self.degree))
        ).T
        run_length, squared_factors = np.ones(self.feature_count), np.ones(self.feature_count)
        for k, indices in enumerate(factor_indices):  # runs of equal indices make the factorials
            run_length = np.where(indices == factor_indices[k - 1], run_length + 1, 1.0) if k else run_length
            if isinstance(self.kernel, RBF):
                squared_factors /= np.where(indices == constant_index, 1.0, run_length)
            else:
                squared_factors *= (
                    (k + 1) / run_length * np.where(indices == constant_index, self.kernel.coef0, 1.0)
                )
        return factor_indices, np.sqrt(squared_factors)

    def __call__(self, X: Matrix | DesignOperator) -> Array:
        """Return Φ(X), shape (rows, feature_count)."""
        factor_indices, multipliers = self._terms
        U = as_operator(X).to_dense() - self.center
        if isinstance(self.kernel, RBF):
            U = np.clip(U * math.sqrt(2 * self.kernel.gamma), -MAX_SCALED_DISTANCE, MAX_SCALED_DISTANCE)
            features = np.outer(np.exp(-as_operator(U).compute_row_squares() / 2), multipliers)
        else:
            U *= math.sqrt(self.kernel.gamma)
            features = np.tile(multipliers, (len(U), 1))
        U = np.column_stack([U, np.ones(len(U))])
        for indices in factor_indices:
            features *= U[:, indices]
        return features
