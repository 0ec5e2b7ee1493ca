"""Half deviances of the Tweedie family with a log link: the mean of y is exp(z).

For a positive y, each is y^α·u(d) with d = z − log y, α = 2 − power, β = power − 1 and

    u(d) = (exp(α·d) − 1)/α + (exp(−β·d) − 1)/β.

Working in d avoids the cancellation between the likelihood and its constant when y is large.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg._utils.parameters import validate_float
from convexreg.errors import InputError, NoSolutionError
from convexreg.losses.base import Loss, sum_rows

if TYPE_CHECKING:
    import cvxpy as cp

MAX_EXPONENT = 300  # where the derivatives are capped, so that their squares are finite
MAX_ROOT_STEPS = 100
TINY = 1e-300


class LogLinkLoss(Loss):
    """The half deviance of a distribution whose variance is proportional to mean^power, 1 ≤ power ≤ 2."""

    is_smooth = has_zero_minimum = True
    lower_bound = 0.0
    dispersion: ClassVar[Literal["fixed", "estimated"]] = "estimated"
    ratio_name = "rate_ratio"

    @abstractmethod
    def get_power(self) -> float: ...

    @property
    def default_metric(self) -> str:
        return "deviance"

    def validate_targets(self, y: Array) -> None:
        allows_zero = self.get_power() < 2
        if (is_invalid := y < 0 if allows_zero else y <= 0).any():
            requirement = "y ≥ 0" if allows_zero else "y > 0"
            raise InputError(f"{self!r} requires {requirement}, but y holds {y[is_invalid.argmax()]:g}.")

    def compute_mean(self, z: Array) -> Array:
        return np.exp(z)

    @np.errstate(over="ignore", invalid="ignore")
    def compute_value(self, y: Array, z: Array) -> Array:
        alpha, beta = self._get_exponents()
        log_y = _log_positive(y)
        values = np.exp(alpha * log_y) * _compute_unit_deviance(z - log_y, alpha, beta)
        return values if y.all() else np.where(y > 0, values, np.exp(alpha * z) / alpha)

    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        falling, rising = self._compute_derivative_terms(y, z)
        return falling - rising

    def compute_hessian_diagonal(self, y: Array, z: Array) -> Array:
        """Return ℓ″(z), or where the loss is nearly linear, a fraction of its slope."""
        (alpha, beta), (falling, rising) = self._get_exponents(), self._compute_derivative_terms(y, z)
        return np.maximum(alpha * rising + beta * falling, 1e-3 * (falling + rising))

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        alpha, beta = self._get_exponents()
        return -math.inf if alpha else -1.0, np.where(y > 0, math.inf, 0.0) if beta else y

    @np.errstate(over="ignore", invalid="ignore")
    def compute_dual_value(self, y: Array, a: Array) -> Array:
        alpha, beta = self._get_exponents()
        log_y = _log_positive(y)
        scales = np.exp(alpha * log_y)
        values = a * log_y - scales * _compute_unit_conjugate(np.where(y > 0, -a / scales, 0.0), alpha, beta)
        return values if y.all() else np.where(y > 0, values, a * (np.log(np.maximum(-a, TINY)) - 1) / alpha)

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> float:
        if not y.any():
            raise NoSolutionError(f"y is 0 on every row, so {self!r} has no finite intercept.")
        center = float(scores.max())
        falling, rising = self._compute_derivative_terms(y, scores - center)
        return math.log((sample_weight @ falling) / (sample_weight @ rising)) - center

    def get_recession_directions(self, y: Array) -> Array | None:
        return None if y.all() else np.where(y > 0, 0.0, -1.0)

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        (alpha, beta), log_y = self._get_exponents(), _log_positive(y)
        max_log_target = 12  # beyond it, conic solvers need each exponent centered on its row's log y
        if np.abs(log_y).max() <= max_log_target:
            rising = cp.exp(alpha * z) / alpha if alpha else z
            falling = cp.multiply(y, cp.exp(-beta * z) / beta) if beta else -cp.multiply(y, z)
            values = rising + falling if alpha else falling + rising
            at_zero = (1 / alpha if alpha else 0.0) + (y / beta if beta else 0.0)
            constant = sample_weight @ (self.compute_value(y, np.zeros(len(y))) - at_zero)
            return sum_rows(values, sample_weight) + float(constant)
        d, weights = z - log_y, sample_weight * np.exp(alpha * log_y)
        is_positive = (y > 0).astype(float)
        rising = (cp.exp(alpha * d) - is_positive) / alpha if alpha else d
        falling = (cp.exp(cp.multiply(-beta * is_positive, d)) - 1) / beta if beta else -d
        return sum_rows(rising + cp.multiply(is_positive, falling), weights)

    def _get_exponents(self) -> tuple[float, float]:
        return 2 - self.get_power(), self.get_power() - 1

    def _compute_derivative_terms(self, y: Array, z: Array) -> tuple[Array, Array]:
        """Return y·exp(−β·z) and exp(α·z), whose difference is −ℓ′(z)."""
        alpha, beta = self._get_exponents()
        falling = y * np.exp(np.minimum(-beta * z, MAX_EXPONENT))
        return falling, np.exp(np.clip(alpha * z, -MAX_EXPONENT, MAX_EXPONENT))


@dataclass(frozen=True)
class Poisson(LogLinkLoss):
    """exp(z) − y·z + y·log y − y, for counts or rates y ≥ 0. `predict` returns the mean, exp(z)."""

    dispersion = "fixed"

    def get_power(self) -> float:
        return 1.0

    def format_formula(self) -> str:
        return "Σ (exp(zᵢ) − yᵢzᵢ + yᵢ·log yᵢ − yᵢ)"


@dataclass(frozen=True)
class Gamma(LogLinkLoss):
    """y·exp(−z) + z − log y − 1, for amounts y > 0. `predict` returns the mean, exp(z)."""

    def get_power(self) -> float:
        return 2.0

    def format_formula(self) -> str:
        return "Σ (yᵢ·exp(−zᵢ) + zᵢ − log yᵢ − 1)"


@dataclass(frozen=True)
class Tweedie(LogLinkLoss):
    """Half the Tweedie deviance of the mean exp(z), for amounts y ≥ 0 that may be exactly 0.

    Parameters
    ----------
    power : float
        The variance is proportional to mean^power. 1 is `Poisson`, and 2 is `Gamma`, which requires y > 0.
    """

    power: float

    def __post_init__(self) -> None:
        self._set_fields(power=validate_float(self.power, "Tweedie's power"))
        if not 1 <= self.power <= 2:
            raise InputError(f"Tweedie's power must be between 1 and 2, not {self.power:g}.")

    def get_power(self) -> float:
        return self.power

    def format_formula(self) -> str:
        return f"Σ deviance(yᵢ, exp(zᵢ), power {self.power:g})/2"


def _log_positive(y: Array) -> Array:
    """Return log y, and 0 where y is 0."""
    return np.log(np.where(y > 0, y, 1.0))


def _compute_unit_deviance(d: Array, alpha: float, beta: float) -> Array:
    rising = np.expm1(alpha * d) / alpha if alpha else d
    falling = np.expm1(-beta * d) / beta if beta else -d
    return np.maximum(rising + falling, 0.0)


def _compute_unit_conjugate(slopes: Array, alpha: float, beta: float) -> Array:
    """Return u*(s) = max over d of s·d − u(d), for each s in `slopes`."""
    if not (alpha and beta):
        excess = np.maximum(slopes if alpha else -slopes, -1 + EPS / 2)
        return (1 + excess) * np.log1p(excess) - excess
    # u′(d) = s is log(exp(x) − 1) − rate·x = log |s| for x = |d|. That is concave and increasing in x, so
    # Newton's method converges monotonically from the lower bound log(1 + |s|).
    magnitudes = np.maximum(np.abs(slopes), TINY)
    rates, log_magnitudes, x = np.where(slopes > 0, alpha, beta), np.log(magnitudes), np.log1p(magnitudes)
    for _ in range(MAX_ROOT_STEPS):
        fractions = -np.expm1(-x)
        steps = (log_magnitudes - np.log(fractions) - rates * x) / (np.exp(-x) / fractions + rates)
        x = x + steps
        if not (steps > 1e-10 * x).any():
            break
    d = np.copysign(x, slopes)
    return slopes * d - _compute_unit_deviance(d, alpha, beta)
