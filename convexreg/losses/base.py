"""The contract of a loss ℓ(y, z) of a target y and a score z.

A loss is known by its dual form,

    ℓ(y, z) = max over a of D(y, a) − a·z,    where D(y, a) = −ℓ*(−a) = min over z of ℓ(y, z) + a·z.

The maximizing a is −ℓ′(z). The solvers use ℓ and its derivatives. The certificate uses D, so its bound is
true only if D describes the same function as ℓ, which `convexreg.testing.check_loss` verifies.
"""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray, clip, soft_threshold
from convexreg._utils.terms import PathParameter, Priority, Role, Term
from convexreg.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    import cvxpy as cp

# The members that determine the function, and the declarations that hold only for that function.
DEFINING_MEMBERS = (
    "compute_value",
    "compute_negative_gradient",
    "compute_dual_value",
    "get_dual_bounds",
    "quadratic_coefficient",
)
DECLARATIONS = (
    "lower_bound",
    "has_zero_minimum",
    "is_translation_invariant",
    "supports_device",
    "dispersion",
    "ratio_name",
)
SECANT_FRACTION = 1e-4  # of the secant's slope, which replaces a second derivative of 0
INTERCEPT_RESOLUTION = 2.0**-64  # relative to a typical residual


class LinearTails(NamedTuple):
    """Describes a loss of y − z that is linear wherever |y − z| exceeds `threshold`."""

    threshold: float
    quantile_level: float  # the quantile of y at which the two slopes balance


class Loss(Term, ABC):
    """The base class of losses that are convex in the score and summed over the rows.

    A subclass defines `compute_value`, `compute_negative_gradient`, `compute_dual_value` and `to_cvxpy`,
    and `compute_hessian_diagonal` if it is smooth. In those methods `y` has shape (rows,), and `z` and `a`
    have shape (..., rows). With several outputs, `z` and `a` have a further last axis, and a value may
    be given for each row or for each entry.

    Each attribute's default assumes nothing. A subclass that changes the function of a concrete loss
    inherits none of its attributes in `DECLARATIONS`.

    Attributes
    ----------
    is_classification : bool
        y holds classes. Two classes are coded −1 and +1.
    is_unsupervised : bool
        It reads no targets. The user's y is ignored, and the methods get y = 0.
    is_smooth : bool
        ℓ is differentiable in z, so the scores determine the dual point.
    lower_bound : float
        ℓ(y, z) is at least this for all y and z.
    has_zero_minimum : bool
        Each row's infimum is 0, and all of its value counts toward the scale of the duality gap.
    is_translation_invariant : bool
        ℓ depends on y − z alone, so y may be centred.
    is_piecewise_quadratic : bool
        `to_cvxpy` gives a quadratic program.
    is_least_squares : bool
        ℓ is (y − z)², so the cross-products of X and y replace the rows.
    has_entropy_dual : bool
        D is the binary entropy of the position of a within its bounds.
    has_zero_sum_dual : bool
        With several outputs, the entries of a sum to 0 in each row.
    has_support_vectors : bool
        It is an `SvmLoss`: its dual is the SVM's box-constrained program.
    has_probabilities : bool
        It defines `compute_log_probabilities`.
    supports_2d_targets : bool
        y may have a column for each of several outputs.
    supports_device : bool
        The methods also take CuPy arrays.
    dispersion : {"fixed", "estimated"} or None
        ℓ is the negative log-likelihood of an exponential dispersion family, whose dispersion is 1 or is
        estimated from the residuals. If None, standard errors use the sandwich estimator.
    ratio_name : str or None
        What exp(coef) is under the link.
    epsilon : float
        The half-width of the interval of residuals on which ℓ is 0.
    """

    is_classification: ClassVar[bool] = False
    is_unsupervised: ClassVar[bool] = False
    is_smooth: ClassVar[bool] = False
    lower_bound: ClassVar[float] = -math.inf
    has_zero_minimum: ClassVar[bool] = False
    is_translation_invariant: ClassVar[bool] = False
    is_piecewise_quadratic: ClassVar[bool] = False
    is_least_squares: ClassVar[bool] = False
    has_entropy_dual: ClassVar[bool] = False
    has_zero_sum_dual: ClassVar[bool] = False
    has_support_vectors: ClassVar[bool] = False
    has_probabilities: ClassVar[bool] = False
    supports_2d_targets: ClassVar[bool] = False
    supports_device: ClassVar[bool] = False
    dispersion: ClassVar[Literal["fixed", "estimated"] | None] = None
    ratio_name: ClassVar[str | None] = None
    epsilon: float = 0.0
    _redefined_base: ClassVar[type[Loss] | None] = None  # whose formula the solvers hard-code

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        bases = (base for base in cls.__mro__[1:] if issubclass(base, Loss) and not inspect.isabstract(base))
        base = next(bases, None)
        if not base or all(getattr(cls, name, 0) == getattr(base, name, 0) for name in DEFINING_MEMBERS):
            return
        for name in DECLARATIONS:
            if name not in vars(cls):
                setattr(cls, name, getattr(Loss, name))
        if base.is_least_squares or base.has_entropy_dual or base.has_support_vectors:
            cls._redefined_base = base

    # The function

    @abstractmethod
    def compute_value(self, y: Array, z: Array) -> Array:
        """Return ℓ(y, z) for each row."""

    @abstractmethod
    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        """Return −ℓ′(z) for each row. At a kink, any subgradient will do."""

    def compute_hessian_diagonal(self, y: Array, z: Array) -> Array:
        """Return ℓ″(z) for each row, or a small positive number where it is 0. Required if `is_smooth`."""
        raise UnsupportedError(f"{self!r} does not define compute_hessian_diagonal.")

    def compute_hessian_factor(self, y: Array, z: Array) -> Array | None:
        """Return f such that a row's Hessian in its several outputs is diag(compute_hessian_diagonal) − f·fᵀ.

        f has the shape of `z` and is nonnegative. None means that the Hessian is diagonal.
        """
        return None

    @abstractmethod
    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        """Return Σ sample_weightᵢ·ℓ(yᵢ, zᵢ) as a scalar cvxpy expression."""

    def format_formula(self) -> str:
        """Return the sum over the rows, as a Model prints it."""
        return f"Σ {self!r}(yᵢ, zᵢ)"

    # The dual

    @abstractmethod
    def compute_dual_value(self, y: Array, a: Array) -> Array:
        """Return D(y, a) = min over z of ℓ(y, z) + a·z for each row, for `a` in the dual domain."""

    def get_dual_bounds(self, y: Array) -> tuple[FloatOrArray, FloatOrArray]:
        """Return the bounds of the a at which D(y, a) is finite, as floats or for each row."""
        return -math.inf, math.inf

    def repair_dual(self, y: Array, a: Array) -> Array:
        """Return a point of the dual domain near `a`. Override it if the domain is not a box."""
        return np.clip(a, *self.get_dual_bounds(y))

    def compute_extended_dual_value(self, y: Array, a: Array) -> Array:
        """Return D(y, a) for an `a` that was in the dual domain before it was scaled toward zero.

        A loss without a lower bound may exclude zero from its domain. Outside it the result is −inf.
        """
        if self.lower_bound > -math.inf:
            return self.compute_dual_value(y, a)
        inside = np.clip(a, *self.get_dual_bounds(y))
        with np.errstate(all="ignore"):
            values = self.compute_dual_value(y, inside)
        is_inside = np.abs(a - inside) <= 4 * EPS * np.abs(a)
        if is_inside.ndim > np.ndim(values):
            is_inside = is_inside.all(axis=-1)
        return np.where(is_inside & (values < math.inf), values, -math.inf)

    # Targets and predictions

    def validate_targets(self, y: Array) -> None:
        """Raise InputError if the finite numbers `y` are outside the range of the loss."""

    def get_output_shape(self, y: Array, class_count: int) -> tuple[int, ...]:
        """Return the shape of one row's score: () or (outputs,). `class_count` is 0 for a regression."""
        return y.shape[1:]

    def compute_mean(self, z: Array) -> Array:
        """Return the inverse link of the scores `z`, which is what a regression predicts."""
        return z

    @property
    def has_identity_link(self) -> bool:
        return type(self).compute_mean is Loss.compute_mean

    def compute_log_probabilities(self, z: Array, class_count: int) -> Array:
        """Return the log-probabilities, shape (..., rows, class_count). Required if `has_probabilities`."""
        raise UnsupportedError(f"{self!r} gives no probabilities. Use decision_function for scores.")

    @property
    def default_metric(self) -> str:
        """The name of the error that `select` minimizes unless it is given a `metric`."""
        if self.has_probabilities:
            return "log_loss"
        return "zero_one" if self.is_classification else "loss"

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> FloatOrArray:
        """Return the b that minimizes Σ sample_weightᵢ·ℓ(yᵢ, scoresᵢ + b).

        Scores of 0 give the intercept-only fit. The default bisects on the derivative, for one output.
        """
        distances = np.abs(y - scores)
        high = float(distances.max() + 100 * (np.abs(y).max() + 1) + self.epsilon)
        low = -high
        resolution = INTERCEPT_RESOLUTION * distances.min(initial=1.0, where=distances > 0)
        with np.errstate(all="ignore"):
            while high - low > resolution and low < (middle := (low + high) / 2) < high:
                is_too_low = sample_weight @ self.compute_negative_gradient(y, scores + middle) > 0
                low, high = (middle, high) if is_too_low else (low, middle)
        return high

    # Structure

    @property
    def intercept_cost(self) -> float:
        """The objective has this times the intercept for each unit of sample weight, besides ℓ."""
        return 0.0

    @property
    def has_margin(self) -> bool:
        """Whether it is a multiple of max(0, 1 − y·z)."""
        return self.has_support_vectors and self.is_classification

    @property
    def has_hard_margin(self) -> bool:
        """Whether it is the constraint y·z ≥ 1."""
        return False

    def get_linear_tails(self) -> LinearTails | None:
        """Return where the loss is linear in y − z, if it is. Outliers of y are then clipped exactly."""
        return None

    def get_recession_directions(self, y: Array) -> Array | None:
        """Return the sign, for each row, of the change in z that lowers ℓ without ever attaining its infimum.

        It is 0 for a row that has a minimum, and None if all rows always do.
        """
        return None

    def validate_definition(self) -> None:
        """Raise InputError if the class changes a formula that the solvers hard-code."""
        if self._redefined_base:
            raise InputError(
                f"{type(self).__name__} redefines the function of {self._redefined_base.__name__}, whose "
                "formula the solvers hard-code. Subclass Loss or BoxLoss instead."
            )


class BoxLoss(Loss):
    """A loss whose dual value is a·y − epsilon·|a| − quadratic_coefficient·a²/2 on an interval.

    A subclass gives those two numbers, `get_dual_bounds` and `to_cvxpy`. The dual solvers need nothing else.
    Where the interval is unbounded and `quadratic_coefficient` is 0 the loss is a constraint, which
    `compute_value` omits and `compute_violation` measures.
    """

    is_piecewise_quadratic = True
    quadratic_coefficient: float = 0.0

    def compute_value(self, y: Array, z: Array) -> Array:
        a = self.compute_negative_gradient(y, z)
        return a * (self._compute_excess(y, z) - self.quadratic_coefficient / 2 * a)

    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        lower, upper = self.get_dual_bounds(y)
        excess = self._compute_excess(y, z)
        if self.quadratic_coefficient:
            return clip(excess / self.quadratic_coefficient, lower, upper)
        a = np.where(excess > 0, upper, np.where(excess < 0, lower, 0.0))
        return np.where(np.isinf(a), 0.0, a)

    def compute_hessian_diagonal(self, y: Array, z: Array) -> Array:
        """Return ℓ″(z). Where it is 0, return a fraction of the secant slope, to bound a Newton step."""
        excess, a = self._compute_excess(y, z), self.compute_negative_gradient(y, z)
        lower, upper = self.get_dual_bounds(y)
        is_linear = (excess < lower * self.quadratic_coefficient) | (
            excess > upper * self.quadratic_coefficient
        )
        secant_slopes = a / np.where(is_linear, excess, 1.0)
        return np.where(is_linear, SECANT_FRACTION * secant_slopes, 1 / self.quadratic_coefficient)

    def compute_dual_value(self, y: Array, a: Array) -> Array:
        return a * (y - self.quadratic_coefficient / 2 * a) - self.epsilon * np.abs(a)

    def compute_violation(self, y: Array, z: Array) -> Array:
        """Return each row's distance from z to the scores at which the loss is finite."""
        excess = self._compute_excess(y, z)
        if self.quadratic_coefficient:
            return np.zeros_like(excess)
        lower, upper = self.get_dual_bounds(y)
        return np.where(np.isinf(np.where(excess > 0, upper, lower)), np.abs(excess), 0.0)

    def get_linear_tails(self) -> LinearTails | None:
        """Return None unless the dual domain is one bounded interval around zero for all rows."""
        if self.is_classification:
            return None
        lower, upper = self.get_dual_bounds(np.ones(1))
        if np.ndim(lower) or np.ndim(upper) or not -math.inf < lower < 0 < upper < math.inf:
            return None
        threshold = self.epsilon + self.quadratic_coefficient * max(upper, -lower)
        return LinearTails(threshold, upper / (upper - lower))

    def _compute_excess(self, y: Array, z: Array) -> Array:
        return soft_threshold(y - z, self.epsilon) if self.epsilon else y - z


class SvmLoss(BoxLoss):
    """A piecewise linear loss whose dual variables are at most C in magnitude, and mostly 0."""

    has_support_vectors = has_zero_minimum = supports_device = True
    lower_bound = 0.0
    path_parameter = PathParameter("C", Role.LOSS_WEIGHT, Priority.LOSS_WEIGHT)
    C: float

    def compute_violation(self, y: Array, z: Array) -> Array:
        return super().compute_violation(y, z) if math.inf == self.C else np.zeros_like(y - z)


def sum_rows(values: cp.Expression, sample_weight: Array) -> cp.Expression:
    """Return the weighted sum of a cvxpy vector, without the weights if all are 1."""
    import cvxpy as cp

    return cp.sum(values) if (sample_weight == 1).all() else sample_weight @ values
