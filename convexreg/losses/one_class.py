"""The loss of the one-class support vector machine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.parameters import validate_float
from convexreg.errors import InputError
from convexreg.losses.base import BoxLoss, sum_rows

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class OneClass(BoxLoss):
    """max(0, −z) + nu·b for each row, where b is the intercept. It reads no targets: y is 0.

    Parameters
    ----------
    nu : float
        In (0, 1]. It bounds the fraction of outliers from above, and that of support vectors from below.

    References
    ----------
    Schölkopf et al. (2001), Estimating the support of a high-dimensional distribution.
    """

    nu: float
    is_unsupervised = has_zero_minimum = supports_device = True
    lower_bound = 0.0

    def __post_init__(self) -> None:
        self._set_fields(nu=validate_float(self.nu, "nu", positive=True))
        if self.nu > 1:
            raise InputError(f"nu is a fraction of the rows and must be at most 1; got nu={self.nu:g}.")

    @property
    def intercept_cost(self) -> float:
        return self.nu

    def format_formula(self) -> str:
        return f"Σ (max(0, −zᵢ) + {self.nu:g}·b)"

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 1.0

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> FloatOrArray:
        return -float(np.quantile(scores, self.nu, weights=sample_weight, method="inverted_cdf"))

    def compute_mean(self, z: Array) -> Array:
        """Return the prediction: +1 for an inlier, whose score is positive, and −1 for an outlier."""
        return np.where(z > 0, 1, -1)

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return sum_rows(cp.pos(-z), sample_weight)
