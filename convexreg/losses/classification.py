"""Losses of the margin y·z, for classes coded −1 and +1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, clip
from convexreg._utils.parameters import validate_float
from convexreg.losses.base import BoxLoss, Loss, SvmLoss, sum_rows

if TYPE_CHECKING:
    import cvxpy as cp

MAX_EXPONENT = 700  # exp overflows float64 a little above this
MAX_HESSIAN_SCORE = 200  # limits how small the second derivative gets
SECANT_FRACTION = 1e-3  # of the secant's slope, the least second derivative of a misclassified row


@dataclass(frozen=True)
class Hinge(SvmLoss):
    """C·max(0, 1 − y·z), the loss of the support vector machine.

    Parameters
    ----------
    C : float, default 1
        The positive weight of the loss. inf gives the hard margin, y·z ≥ 1.
    """

    C: float = 1.0
    is_classification = True

    def __post_init__(self) -> None:
        self._set_fields(C=validate_float(self.C, "C", positive=True, allow_infinity=True))

    @property
    def has_hard_margin(self) -> bool:
        return math.inf == self.C

    def format_formula(self) -> str:
        return f"{self.C:g}·Σ max(0, 1 − yᵢzᵢ)"

    def compute_value(self, y: Array, z: Array) -> Array:
        if self.has_hard_margin:
            return super().compute_value(y, z)
        return self.C * np.maximum(y * (y - z), 0.0)

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        is_positive = y > 0
        return np.where(is_positive, 0.0, -self.C), np.where(is_positive, self.C, 0.0)

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> FloatOrArray:
        if self.has_hard_margin:  # equalize the two classes' least margins
            return -float(scores[y > 0].min() + scores[y < 0].max()) / 2
        return super().compute_intercept(y, sample_weight, scores)

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return self.C * sum_rows(cp.pos(1 - cp.multiply(y, z)), sample_weight)


@dataclass(frozen=True)
class SquaredHinge(BoxLoss):
    """C·max(0, 1 − y·z)², the default loss of LIBLINEAR.

    Parameters
    ----------
    C : float, default 1
        The positive weight of the loss.
    """

    C: float = 1.0
    is_classification = is_smooth = has_zero_minimum = supports_device = True
    lower_bound = 0.0
    path_parameter = SvmLoss.path_parameter

    def __post_init__(self) -> None:
        self._set_fields(C=validate_float(self.C, "C", positive=True))

    @property
    def quadratic_coefficient(self) -> float:  # type: ignore[override]
        return 0.5 / self.C

    def format_formula(self) -> str:
        return f"{self.C:g}·Σ max(0, 1 − yᵢzᵢ)²"

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return np.where(y > 0, 0.0, -math.inf), np.where(y > 0, math.inf, 0.0)

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> FloatOrArray:
        if scores.any():
            return super().compute_intercept(y, sample_weight, scores)
        return float(sample_weight @ y / sample_weight.sum())

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return self.C * sum_rows(cp.square(cp.pos(1 - cp.multiply(y, z))), sample_weight)


@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(−y·z)), the negative log-likelihood of logistic regression."""

    # The formulas use ufuncs of numpy alone, which dispatch to CuPy. scipy.special is slow to import.
    is_classification = is_smooth = has_zero_minimum = supports_device = True
    has_entropy_dual = has_probabilities = True
    dispersion = "fixed"
    ratio_name = "odds_ratio"
    lower_bound = 0.0

    def format_formula(self) -> str:
        return "Σ log(1 + exp(−yᵢzᵢ))"

    def compute_value(self, y: Array, z: Array) -> Array:
        return np.log1p(np.exp(-np.abs(z))) - np.minimum(y * z, 0)

    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        return y / (1 + np.exp(np.minimum(y * z, MAX_EXPONENT)))

    def compute_hessian_diagonal(self, y: Array, z: Array) -> Array:
        """Return ℓ″(z). At very negative margins, where it vanishes, a fraction of the secant's slope."""
        magnitudes = np.abs(z)
        odds = np.exp(-np.minimum(magnitudes, MAX_HESSIAN_SCORE))
        floor = np.where(y * z < 0, SECANT_FRACTION / (1 + magnitudes), 0.0)
        return np.maximum(odds / (1 + odds) ** 2, floor)

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def compute_dual_value(self, y: Array, a: Array) -> Array:
        p = clip(y * a, 1e-300, 1 - 2**-53)  # the entropy of p tends to 0 at both ends
        return -p * np.log(p) - (1 - p) * np.log1p(-p)

    def compute_log_probabilities(self, z: Array, class_count: int) -> Array:
        """More than two classes have a score each, one against the rest, and are normalized to sum to 1."""
        from scipy.special import log_expit, log_softmax

        if class_count == 2:
            return log_expit(np.stack([-z, z], axis=-1))
        return log_softmax(log_expit(z), axis=-1)

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> FloatOrArray:
        positive, negative = sample_weight @ (y > 0), sample_weight @ (y < 0)
        if np.count_nonzero(scores) or not (positive and negative):
            return super().compute_intercept(y, sample_weight, scores)
        return math.log(positive) - math.log(negative)

    def get_recession_directions(self, y: Array) -> Array:
        return y

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return sum_rows(cp.logistic(-cp.multiply(y, z)), sample_weight)
