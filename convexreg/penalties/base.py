"""The contract of a penalty or constraint g(w) on the weights.

The proximal solver uses the value and the proximal operator of g. The certificate uses the conjugate,

    g*(v) = max over w of vᵀw − g(w),

so its bound is true only if that describes the same function. `convexreg.testing.check_penalty` tests it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, Matrix, check_dense_size
from convexreg._utils.parameters import validate_float
from convexreg._utils.terms import PathParameter, Priority, Role, Term
from convexreg.errors import InputError
from convexreg.penalties.combined import CombinedPenalty
from convexreg.penalties.layout import CoefLayout

if TYPE_CHECKING:
    import cvxpy as cp

GENERAL_LAM = PathParameter("lam", Role.PENALTY_WEIGHT, Priority.GENERAL_WEIGHT)
DIFFERENCE_STEP = 1e-5  # relative to the entry that changes
DIFFERENCE_STEP_AT_ZERO = 1e-9  # relative to the largest entry


class CvxpyTerm(NamedTuple):
    """What a term adds to a cvxpy problem."""

    expression: cp.Expression | float
    constraints: dict[str, cp.Constraint]


class TermInputs(NamedTuple):
    """What a Custom term may read besides w: the rows being fitted, in the user's units."""

    b: cp.Expression
    z: cp.Expression
    X: Matrix
    y: Array
    sample_weight: Array


class Penalty(Term, ABC):
    """The base class of penalties and constraints on the weights.

    A subclass defines `compute_value`, `compute_prox`, `compute_conjugate` and `to_cvxpy`, and also
    `compute_dual_scale` unless the conjugate is finite everywhere. For a norm, subclass `NormPenalty`.
    In those methods `w`, `x` and `v` have shape (weights,) or (weights, outputs). A penalized intercept is
    the last weight. An instance attribute `lam` is the strength that `grid`, `path` and `select` vary.

    Each attribute's default assumes nothing.

    Attributes
    ----------
    lower_bound : float
        g(w) is at least this for all w.
    strong_convexity : float
        g(w) − strong_convexity·wᵀw/2 is convex.
    is_convex : bool
        False only for a limit on the number of nonzero weights.
    is_rotation_invariant : bool
        g depends on wᵀw alone, so it applies in a kernel's feature space.
    ignores_empty_columns : bool
        All columns are treated alike, and a weight of 0 is feasible and free.
    may_exclude_zero : bool
        w = 0 may be infeasible.
    reads_data : bool
        g depends on the intercept or on the rows being fitted.
    norm_power : int or None
        1 or 2 if g is a multiple of Σ fⱼ|wⱼ|ᵖ or a limit on it. `has_factors` says whether some fⱼ ≠ 1.
    multiplier_key : str or None
        The key of a ball's multiplier in `Certificate.multipliers`.
    """

    lower_bound: ClassVar[float] = -math.inf
    is_convex: ClassVar[bool] = True
    may_exclude_zero: ClassVar[bool] = False
    norm_power: ClassVar[int | None] = None
    multiplier_key: ClassVar[str | None] = None

    # The function

    @abstractmethod
    def compute_value(self, w: Array) -> float:
        """Return g(w)."""

    @abstractmethod
    def compute_prox(self, x: Array, step: float) -> Array:
        """Return the w that minimizes g(w) + ‖w − x‖²/(2·step)."""

    def compute_prox_jacobian(self, x: Array, step: float) -> Matrix:
        """Return the Jacobian of `compute_prox` in the C-flattened `x`, shape (x.size, x.size).

        The default takes central differences, at the cost of 2·x.size proximal steps.
        """
        check_dense_size(x.size, x.size, f"The Jacobian of {type(self).__name__}'s proximal operator")
        magnitudes = np.abs(x).ravel()
        at_zero = DIFFERENCE_STEP_AT_ZERO * (magnitudes.max() or 1.0)
        jacobian = np.empty((x.size, x.size))
        for index, length in enumerate(np.where(magnitudes > 0, DIFFERENCE_STEP * magnitudes, at_zero)):
            change = np.zeros(x.shape)
            change.flat[index] = length
            difference = self.compute_prox(x + change, step) - self.compute_prox(x - change, step)
            jacobian[index] = difference.ravel() / (2 * length)
        return (jacobian + jacobian.T) / 2

    @abstractmethod
    def to_cvxpy(self, w: cp.Expression) -> cp.Expression:
        """Return g(w) as a scalar cvxpy expression."""

    def format_formula(self) -> tuple[str, str]:
        """Return the term of the objective and the constraint, as a Model prints them, or "" for none."""
        return f"{self!r}(w)", ""

    # The dual

    @abstractmethod
    def compute_conjugate(self, v: Array) -> float:
        """Return g*(v), for a `v` in its domain."""

    def compute_dual_scale(self, v: Array) -> float:
        """Return the least s ≥ 0 for which g*(v/s) is finite, ignoring the unpenalized entries of `v`."""
        return 0.0

    def get_unpenalized_mask(self) -> Array | None:
        """Return a mask, broadcastable to w, of the weights that g ignores. g* needs v = 0 on those."""
        return None

    def compute_max_strength(self, v: Array) -> float | None:
        """Return the least `lam` at which `v` is a subgradient at w = 0, or None if that is unknown."""
        return None

    # Use in a model

    def bind(self, layout: CoefLayout) -> Penalty:
        """Return the term for weights of `layout`. Override it to resolve per-column parameters."""
        return self

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        """Add the term to `combined`. One that its other fields can express need not be a general term."""
        term = self.bind(layout)
        try:
            term.compute_value(np.zeros(layout.shape))
        except (ValueError, IndexError) as error:
            raise InputError(f"{self!r} failed on weights of shape {layout.shape}: {error}") from error
        combined.general += (term,)

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        """Return the term as in the textbook. `inputs` is required if it `reads_data`."""
        return CvxpyTerm(self.bind(layout).to_cvxpy(w), {})

    def to_penalized(self, multiplier: float) -> Penalty:
        """Return a ball's Lagrangian penalty at `multiplier`. Any other term returns itself."""
        return self

    def to_constrained(self, compute_norm: Callable[[int], float]) -> Penalty:
        """Return the ball whose budget is `compute_norm(norm_power)`. A term without one returns itself."""
        return self

    # Structure

    @property
    def path_parameter(self) -> PathParameter | None:
        return GENERAL_LAM if "lam" in vars(self) else None

    @property
    def strong_convexity(self) -> float:
        return 0.0

    @property
    def is_rotation_invariant(self) -> bool:
        return False

    @property
    def ignores_empty_columns(self) -> bool:
        return False

    @property
    def reads_data(self) -> bool:
        return False

    @property
    def has_factors(self) -> bool:
        return False


@dataclass(frozen=True)
class NormPenalty(Penalty):
    """lam·‖w‖ for a norm, or for one that ignores the weights in `get_unpenalized_mask`.

    A subclass defines `compute_norm`, `compute_dual_norm`, `compute_norm_prox` and `norm_to_cvxpy`.

    Parameters
    ----------
    lam : float
        The strength, at least 0. inf holds the penalized weights at 0.
    """

    lam: float
    lower_bound = 0.0

    def __post_init__(self) -> None:
        self._set_fields(lam=validate_float(self.lam, f"{type(self).__name__}'s lam", allow_infinity=True))

    @abstractmethod
    def compute_norm(self, w: Array) -> float:
        """Return ‖w‖."""

    @abstractmethod
    def compute_dual_norm(self, v: Array) -> float:
        """Return the maximum of vᵀw over ‖w‖ ≤ 1, ignoring the unpenalized entries of `v`."""

    @abstractmethod
    def compute_norm_prox(self, x: Array, threshold: float) -> Array:
        """Return the w that minimizes threshold·‖w‖ + ‖w − x‖₂²/2."""

    @abstractmethod
    def norm_to_cvxpy(self, w: cp.Expression) -> cp.Expression:
        """Return ‖w‖ as a cvxpy expression."""

    def compute_value(self, w: Array) -> float:
        return self.lam * float(self.compute_norm(w))

    def compute_prox(self, x: Array, step: float) -> Array:
        return self.compute_norm_prox(x, step * self.lam)

    def to_cvxpy(self, w: cp.Expression) -> cp.Expression:
        return self.lam * self.norm_to_cvxpy(w)

    def compute_conjugate(self, v: Array) -> float:
        return 0.0

    def compute_dual_scale(self, v: Array) -> float:
        return float(self.compute_dual_norm(v)) / self.lam

    def compute_max_strength(self, v: Array) -> float:
        return float(self.compute_dual_norm(v))

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        if self.lam == math.inf:
            limits = np.where(self._find_penalized_weights(layout), 0.0, math.inf)
            combined.add_bounds(-limits, limits)
        elif self.lam:
            super().add_to(combined, layout)

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        if self.lam == math.inf:
            return CvxpyTerm(
                0.0, {"held weights": w[np.flatnonzero(self._find_penalized_weights(layout))] == 0}
            )
        return super().build_cvxpy_term(w, layout) if self.lam else CvxpyTerm(0.0, {})

    def _find_penalized_weights(self, layout: CoefLayout) -> Array:
        mask = self.bind(layout).get_unpenalized_mask()
        is_unpenalized = np.broadcast_to(False if mask is None else mask, layout.shape)
        return ~is_unpenalized.reshape(layout.weight_count, -1).all(axis=1)


class StructuredPenalty(Penalty):
    """A term that the fields of a CombinedPenalty express, so that the specialized solvers take it.

    It may have constraints, which `compute_value` omits.
    """

    lower_bound = 0.0

    @abstractmethod
    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None: ...

    @abstractmethod
    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm: ...

    def to_cvxpy(self, w: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        expression, constraints = self.build_cvxpy_term(w, CoefLayout(w.shape[0], False, w.shape[1:]))
        return expression + (
            cp.transforms.indicator([*constraints.values()]) if constraints else cp.Constant(0)
        )
