"""The L1 and L2 norms of the weights, each as a penalty and as a ball."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, soft_threshold
from convexreg._utils.parameters import validate_column_parameter, validate_float
from convexreg._utils.terms import PathParameter, Priority, Role
from convexreg.errors import InputError
from convexreg.penalties.base import CvxpyTerm, Penalty, StructuredPenalty, TermInputs
from convexreg.penalties.combined import L1_BALL_KEY, L2_BALL_KEY, CombinedPenalty
from convexreg.penalties.layout import CoefLayout
from convexreg.penalties.separable import SeparablePenalty, broadcast_rows, build_bound_constraints

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class ElementwisePenalty(SeparablePenalty):
    """lam·Σ fⱼ|wⱼ|ᵖ, where p is `norm_power`."""

    lam: float
    factors: Any = None
    norm_power: ClassVar[int]

    def __post_init__(self) -> None:
        name = type(self).__name__
        self._set_fields(lam=validate_float(self.lam, f"{name}'s lam", allow_infinity=True))
        if self.factors is not None:
            self._set_fields(factors=validate_column_parameter(self.factors, f"{name}'s factors"))
            validate_float(np.min(self.factors, initial=0), f"Each of {name}'s factors", allow_infinity=True)

    @property
    def has_factors(self) -> bool:
        return self.factors is not None

    @property
    def ignores_empty_columns(self) -> bool:
        return not isinstance(self.factors, tuple)

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        if self.lam == math.inf and self.factors is None:
            combined.l2_budget = 0.0
            return
        lams, limits = self._split_excluded(layout)
        if self.norm_power == 1:
            combined.l1 = combined.l1 + lams
        else:
            combined.l2 = combined.l2 + lams
        if limits is not None:
            combined.add_bounds(-limits, limits)

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        lams, limits = self._split_excluded(layout)
        constraints = {} if limits is None else build_bound_constraints(w, -limits, limits)
        if not 0 < self.lam < math.inf:
            return CvxpyTerm(0.0, constraints)
        if np.ndim(lams):
            import cvxpy as cp

            scales = broadcast_rows(lams ** (1 / self.norm_power), w.shape)
            return CvxpyTerm(norm_to_cvxpy(cp.multiply(scales, w), self.norm_power), constraints)
        return CvxpyTerm(lams * norm_to_cvxpy(w, self.norm_power), constraints)

    def to_constrained(self, compute_norm: Callable[[int], float]) -> Penalty:
        if self.has_factors:
            raise InputError(
                "A penalty with factors has no equivalent ball: the balls weigh all columns alike."
            )
        return self._build_ball(compute_norm(self.norm_power))

    @abstractmethod
    def _build_ball(self, budget: float) -> Penalty: ...

    def _split_excluded(self, layout: CoefLayout) -> tuple[FloatOrArray, FloatOrArray | None]:
        """Return the finite lams and, if lam or a factor is infinite, limits on |w| that are 0 there."""
        factors = 1.0 if self.factors is None else layout.broadcast_parameter(self.factors, "factors", 1.0)
        if self.lam < math.inf and (self.factors is None or np.isfinite(factors).all()):
            return self.lam * factors, None
        is_excluded = factors > 0 if self.lam == math.inf else np.isinf(factors)
        limits = np.where(is_excluded, 0.0, math.inf)[()]
        if self.lam == math.inf:
            return 0.0, limits
        # An excluded weight keeps a positive lam, so that solvers do not take it for an unpenalized one.
        finite = np.where(is_excluded, np.max(factors, where=np.isfinite(factors), initial=1.0), factors)
        return self.lam * (finite if finite.ndim else float(finite)), limits


class L2(ElementwisePenalty):
    """lam·Σ fⱼwⱼ², the ridge penalty.

    Parameters
    ----------
    lam : float
        The strength, at least 0.
    factors : float or array-like of shape (features,), optional
        The fⱼ, which default to 1. An infinite one holds its weight at 0.
    """

    norm_power = 2
    path_parameter = PathParameter("lam", Role.PENALTY_WEIGHT, Priority.L2_WEIGHT)

    @property
    def strong_convexity(self) -> float:
        min_factor = 1.0 if self.factors is None else float(np.min(self.factors))
        return 2 * self.lam * min_factor if self.lam and min_factor else 0.0

    @property
    def is_rotation_invariant(self) -> bool:
        return self.factors is None

    def format_formula(self) -> tuple[str, str]:
        return f"{self.lam:g}·{'wᵀw' if self.factors is None else 'Σ fⱼwⱼ²'}", ""

    def _build_ball(self, budget: float) -> Penalty:
        return L2Ball(budget)


class L1(ElementwisePenalty):
    """lam·Σ fⱼ|wⱼ|, the lasso penalty.

    Parameters
    ----------
    lam : float
        The strength, at least 0.
    factors : float or array-like of shape (features,), optional
        The fⱼ, which default to 1. An infinite one holds its weight at 0.
    """

    norm_power = 1
    path_parameter = PathParameter("lam", Role.PENALTY_WEIGHT, Priority.L1_WEIGHT)

    def format_formula(self) -> tuple[str, str]:
        return f"{self.lam:g}·{'‖w‖₁' if self.factors is None else 'Σ fⱼ|wⱼ|'}", ""

    def _build_ball(self, budget: float) -> Penalty:
        return L1Ball(budget)


@dataclass(frozen=True)
class L1L2(SeparablePenalty):
    """lam·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·wᵀw/2), the elastic net with one strength.

    Parameters
    ----------
    lam : float
        The strength, at least 0.
    l1_ratio : float
        The fraction of it that is on the L1 norm, from 0 to 1.
    """

    lam: float
    l1_ratio: float
    ignores_empty_columns = True
    path_parameter = L1.path_parameter

    def __post_init__(self) -> None:
        lam = validate_float(self.lam, "L1L2's lam", allow_infinity=True)
        self._set_fields(lam=lam, l1_ratio=validate_float(self.l1_ratio, "L1L2's l1_ratio"))
        if self.l1_ratio > 1:
            raise InputError(f"L1L2's l1_ratio must lie between 0 and 1, not {self.l1_ratio:g}.")

    @property
    def strong_convexity(self) -> float:
        return sum(part.strong_convexity for part in self._split())

    def format_formula(self) -> tuple[str, str]:
        return f"{self.lam:g}·({self.l1_ratio:g}·‖w‖₁ + {1 - self.l1_ratio:g}·wᵀw/2)", ""

    def compute_max_strength(self, v: Array) -> float | None:
        return float(np.abs(v).max()) / self.l1_ratio if self.l1_ratio else None

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        for part in self._split():
            part.add_to(combined, layout)

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        terms = [part.build_cvxpy_term(w, layout) for part in self._split()]
        return CvxpyTerm(sum(term.expression for term in terms), terms[0].constraints)

    def _split(self) -> list[Penalty]:
        fractions = (L1, self.l1_ratio), (L2, (1 - self.l1_ratio) / 2)
        return [penalty(self.lam * fraction) for penalty, fraction in fractions if fraction]


@dataclass(frozen=True)
class Ball(StructuredPenalty):
    """Σ |wⱼ|ᵖ ≤ budget, where p is `norm_power`. Its proximal operator is the projection."""

    budget: float
    norm_power: ClassVar[int]
    multiplier_key: ClassVar[str]
    ignores_empty_columns = True

    def __post_init__(self) -> None:
        name = f"{type(self).__name__}'s budget"
        self._set_fields(budget=validate_float(self.budget, name, allow_infinity=True))

    def compute_value(self, w: Array) -> float:
        return 0.0

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        if self.budget == math.inf:
            return CvxpyTerm(0.0, {})
        constraint = norm_to_cvxpy(w, self.norm_power) <= self.budget if self.budget else w == 0
        return CvxpyTerm(0.0, {self.multiplier_key: constraint})


class L2Ball(Ball):
    """wᵀw ≤ budget.

    Parameters
    ----------
    budget : float
        The square of the radius, at least 0.
    """

    norm_power = 2
    multiplier_key = L2_BALL_KEY
    is_rotation_invariant = True
    path_parameter = PathParameter("budget", Role.BUDGET, Priority.L2_BUDGET)

    def format_formula(self) -> tuple[str, str]:
        return "", f"wᵀw ≤ {self.budget:g}"

    def compute_prox(self, x: Array, step: float) -> Array:
        square = float(np.vdot(x, x))
        return x if square <= self.budget else x * math.sqrt(self.budget / square)

    def compute_conjugate(self, v: Array) -> float:
        return math.sqrt(self.budget * np.vdot(v, v)) if v.any() else 0.0

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        combined.l2_budget = min(combined.l2_budget, self.budget)

    def to_penalized(self, multiplier: float) -> Penalty:
        return L2(multiplier)


class L1Ball(Ball):
    """‖w‖₁ ≤ budget.

    Parameters
    ----------
    budget : float
        The radius, at least 0.
    """

    norm_power = 1
    multiplier_key = L1_BALL_KEY
    path_parameter = PathParameter("budget", Role.BUDGET, Priority.L1_BUDGET, is_linear=True)

    def format_formula(self) -> tuple[str, str]:
        return "", f"‖w‖₁ ≤ {self.budget:g}"

    def compute_prox(self, x: Array, step: float) -> Array:
        """Project by soft thresholding, at the threshold that sorting the magnitudes gives."""
        sums = np.sort(np.abs(x), axis=None)[::-1].cumsum()
        thresholds = (sums - self.budget) / np.arange(1, x.size + 1)
        return soft_threshold(x, thresholds.max(initial=0.0))

    def compute_conjugate(self, v: Array) -> float:
        return self.budget * float(np.abs(v).max()) if v.any() else 0.0

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        combined.l1_budget = min(combined.l1_budget, self.budget)

    def to_penalized(self, multiplier: float) -> Penalty:
        return L1(multiplier)


def norm_to_cvxpy(w: cp.Expression, power: int) -> cp.Expression:
    """Return Σ |w|^power over all entries of `w`, for a `power` of 1 or 2."""
    import cvxpy as cp

    return cp.norm1(w) if power == 1 else cp.sum_squares(w)
