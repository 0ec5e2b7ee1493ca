"""Losses of the residual r = y − z."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.parameters import validate_float
from convexreg.errors import InputError
from convexreg.losses.base import BoxLoss, SvmLoss, sum_rows

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class Squared(BoxLoss):
    """(y − z)², the loss of least squares. With a 2-D y it is summed over the columns."""

    is_least_squares = is_smooth = is_translation_invariant = has_zero_minimum = supports_device = True
    lower_bound = 0.0
    quadratic_coefficient = 0.5
    supports_2d_targets = True
    dispersion = "estimated"
    default_metric = "mse"

    def format_formula(self) -> str:
        return "Σ (yᵢ − zᵢ)²"

    def compute_value(self, y: Array, z: Array) -> Array:
        return np.square(y - z)

    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        return 2.0 * (y - z)

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return -math.inf, math.inf

    def get_linear_tails(self) -> None:
        return None

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> FloatOrArray:
        return np.average(y - scores, axis=0, weights=sample_weight)

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        if (sample_weight == 1).all():
            return cp.sum_squares(y - z)
        scales = np.broadcast_to(np.sqrt(sample_weight), y.shape[::-1]).T
        return cp.sum_squares(cp.multiply(scales, y - z))


@dataclass(frozen=True)
class Huber(BoxLoss):
    """r² for |r| ≤ delta and 2·delta·|r| − delta² beyond, where r = y − z.

    Parameters
    ----------
    delta : float
        The positive residual at which the loss turns linear, in the units of y.
    """

    delta: float
    is_smooth = is_translation_invariant = has_zero_minimum = supports_device = True
    lower_bound = 0.0
    quadratic_coefficient = 0.5
    default_metric = "mae"

    def __post_init__(self) -> None:
        self._set_fields(delta=validate_float(self.delta, "Huber's delta", positive=True))

    def format_formula(self) -> str:
        return f"Σ huber(yᵢ − zᵢ, {self.delta:g})"

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return -2 * self.delta, 2 * self.delta

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return sum_rows(cp.huber(y - z, self.delta), sample_weight)


@dataclass(frozen=True)
class Quantile(BoxLoss):
    """max(tau·r, (tau − 1)·r), where r = y − z: the pinball loss.

    Parameters
    ----------
    tau : float
        The quantile to estimate, strictly between 0 and 1.
    """

    tau: float
    is_translation_invariant = has_zero_minimum = supports_device = True
    lower_bound = 0.0
    default_metric = "pinball"

    def __post_init__(self) -> None:
        self._set_fields(tau=validate_float(self.tau, "Quantile's tau", positive=True))
        if self.tau >= 1:
            raise InputError(f"Quantile's tau must lie between 0 and 1, not {self.tau:g}.")

    def format_formula(self) -> str:
        return f"Σ max({self.tau:g}·(yᵢ − zᵢ), {1 - self.tau:g}·(zᵢ − yᵢ))"

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return self.tau - 1, self.tau

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return sum_rows(cp.maximum(self.tau * (y - z), (self.tau - 1) * (y - z)), sample_weight)


@dataclass(frozen=True)
class EpsilonInsensitive(SvmLoss):
    """C·max(0, |y − z| − epsilon), the loss of support vector regression.

    Parameters
    ----------
    epsilon : float, default 0.1
        Residuals up to this magnitude cost nothing.
    C : float, default 1
        The positive weight of the loss.
    """

    epsilon: float = 0.1
    C: float = 1.0
    is_translation_invariant = True
    default_metric = "mae"

    def __post_init__(self) -> None:
        epsilon = validate_float(self.epsilon, "epsilon")
        self._set_fields(epsilon=epsilon, C=validate_float(self.C, "C", positive=True))

    def format_formula(self) -> str:
        return f"{self.C:g}·Σ max(0, |yᵢ − zᵢ| − {self.epsilon:g})"

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        return -self.C, self.C

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        return self.C * sum_rows(cp.pos(cp.abs(y - z) - self.epsilon), sample_weight)
