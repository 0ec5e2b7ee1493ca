"""The sum of a model's penalties and constraints, as the record that solvers and the certificate read."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, clip, soft_threshold
from convexreg.errors import NoSolutionError

SEPARABLE_FIELDS = "l1", "l2", "lower", "upper"
L1_BALL_KEY, L2_BALL_KEY = "L1Ball", "L2Ball"  # in `Certificate.multipliers`


class Component(Flag):
    """The parts of a CombinedPenalty that a solver may or may not support."""

    L1 = auto()
    L2 = auto()
    FACTORS = auto()
    BOUNDS = auto()
    L1_BALL = auto()
    L2_BALL = auto()
    SPARSITY = auto()
    CUSTOM = auto()
    GENERAL = auto()


COMPONENT_NAMES = {
    Component.L1: "L1",
    Component.L2: "L2",
    Component.FACTORS: "factors",
    Component.BOUNDS: "Bounds",
    Component.L1_BALL: L1_BALL_KEY,
    Component.L2_BALL: L2_BALL_KEY,
    Component.SPARSITY: "Sparsity",
    Component.CUSTOM: "Custom",
}


class NormBall(NamedTuple):
    """The constraint Σ |wⱼ|^power ≤ budget, for a power of 1 or 2."""

    key: str
    power: int
    budget: Any  # a float, or an array of shape (batch,)

    def compute_norm(self, w: Array) -> Any:
        """Return Σ |wⱼ|^power along the last axis."""
        return np.abs(w).sum(axis=-1) if self.power == 1 else np.vecdot(w, w)

    def compute_gradient(self, w: Array) -> Array:
        return np.sign(w) if self.power == 1 else 2 * w


@dataclass
class CombinedPenalty:
    """g(w) = Σ l1ⱼ·|wⱼ| + l2ⱼ·wⱼ² on lower ≤ w ≤ upper, and the terms that are not separable by column.

    The `compute_` methods cover the separable part alone. They work along the last axis, so leading axes
    are a batch. The balls enter that part through `build_lagrangian`. Only `Penalty.add_to` modifies the
    record, while `Model.combine_penalties` builds it, and it must not read the cached properties.

    Attributes
    ----------
    l1, l2, lower, upper : float or ndarray of shape (..., weights)
    l1_budget, l2_budget : float
        The limits on ‖w‖₁ and wᵀw. After `stack`, a finite one has shape (batch,).
    max_nonzeros : int or None
    custom : tuple of Custom
        The terms that are known only as cvxpy expressions.
    general : tuple of Penalty
        The terms that are known only by the contract of `Penalty`, bound to the layout of the weights.
    """

    l1: FloatOrArray = 0.0
    l2: FloatOrArray = 0.0
    lower: FloatOrArray = -math.inf
    upper: FloatOrArray = math.inf
    l1_budget: Any = math.inf
    l2_budget: Any = math.inf
    max_nonzeros: int | None = None
    custom: tuple[Any, ...] = ()
    general: tuple[Any, ...] = ()

    # Construction

    @classmethod
    def stack(cls, penalties: Sequence[CombinedPenalty]) -> CombinedPenalty:
        """Return the separable parts and the budgets of `penalties`, with a leading batch axis."""
        parts = [(each.l1, each.l2, each.lower, each.upper) for each in penalties]
        if all(each.is_uniform for each in penalties):
            l1, l2, lower, upper = np.array(parts).T[..., None]
        else:
            rows = [np.broadcast_arrays(*map(np.atleast_1d, part)) for part in zip(*parts, strict=True)]
            l1, l2, lower, upper = map(np.array, rows)
        l1_budget = _stack_budgets([each.l1_budget for each in penalties])
        return cls(l1, l2, lower, upper, l1_budget, _stack_budgets([each.l2_budget for each in penalties]))

    def add_bounds(self, lower: FloatOrArray, upper: FloatOrArray) -> None:
        """Intersect the bounds, in place, with `lower` ≤ w ≤ `upper`."""
        self.lower, self.upper = np.maximum(self.lower, lower), np.minimum(self.upper, upper)
        check_bounds_overlap(self.lower, self.upper)

    def add_norm(self, power: int, multiplier: float) -> CombinedPenalty:
        """Return a copy with multiplier·Σ |wⱼ|^power added."""
        if power == 1:
            return replace(self, l1=self.l1 + multiplier)
        return replace(self, l2=self.l2 + multiplier)

    def take_columns(self, columns: Array | slice) -> CombinedPenalty:
        """Return the penalty on the weights of `columns`."""
        if self.is_uniform:
            return self
        parts = self.l1, self.l2, self.lower, self.upper
        l1, l2, lower, upper = (
            part if np.shape(part)[-1:] in ((), (1,)) else part[..., columns] for part in parts
        )
        return replace(self, l1=l1, l2=l2, lower=lower, upper=upper)

    def repeat_for_outputs(self, output_count: int) -> CombinedPenalty:
        """Return the penalty on weights of shape (weights, `output_count`), flattened in C order."""
        parts = self.l1, self.l2, self.lower, self.upper
        l1, l2, lower, upper = (
            np.repeat(part, output_count, axis=-1) if np.ndim(part) else part for part in parts
        )
        return replace(self, l1=l1, l2=l2, lower=lower, upper=upper)

    def take_entries(self, index: int | Array) -> CombinedPenalty:
        """Return one entry of a stack, or the stack of the entries at an array of indices."""
        parts = [np.asarray(part)[index] for part in (self.l1, self.l2, self.lower, self.upper)]
        l1, l2, lower, upper = (part.item() if part.shape == (1,) else part for part in parts)
        budgets = [part[index] if np.ndim(part) else part for part in (self.l1_budget, self.l2_budget)]
        return CombinedPenalty(l1, l2, lower, upper, *budgets)

    def build_lagrangian(self, multipliers: Mapping[str, Any]) -> tuple[CombinedPenalty, Any]:
        """Return h without balls and a constant c, with h(w) − c ≤ g(w) on the balls for `multipliers` ≥ 0.

        For a stack, the multipliers and c have shape (batch,).
        """
        l1, l1_constant = _add_multiplier(self.l1, multipliers.get(L1_BALL_KEY, 0.0), self.l1_budget)
        l2, l2_constant = _add_multiplier(self.l2, multipliers.get(L2_BALL_KEY, 0.0), self.l2_budget)
        separable, constant = [l1, l2, self.lower, self.upper], l1_constant + l2_constant
        if self.has_zero_budget:  # w = 0, whatever the multipliers
            is_zero = (self.l1_budget == 0) | (self.l2_budget == 0)
            if np.ndim(is_zero):
                separable = [np.where(is_zero[:, None], 0.0, part) for part in separable]
                constant = np.where(is_zero, 0.0, constant)
            else:
                separable, constant = [0.0] * 4, 0.0
        l1, l2, lower, upper = separable
        return CombinedPenalty(l1, l2, lower, upper, custom=self.custom, general=self.general), constant

    # Structure

    @property
    def has_l1(self) -> bool:
        return _any(self.l1 != 0)

    @property
    def has_l2(self) -> bool:
        return _any(self.l2 != 0)

    @property
    def has_factors(self) -> bool:
        return isinstance(self.l1, np.ndarray) or isinstance(self.l2, np.ndarray)

    @cached_property
    def has_bounds(self) -> bool:
        return _any((self.lower > -math.inf) | (self.upper < math.inf))

    @property
    def has_l1_ball(self) -> bool:
        return _any(self.l1_budget < math.inf)

    @property
    def has_l2_ball(self) -> bool:
        return _any(self.l2_budget < math.inf)

    @cached_property
    def has_ball(self) -> bool:
        return self.has_l1_ball or self.has_l2_ball

    @property
    def has_zero_budget(self) -> bool:
        return _any(self.l1_budget == 0) or _any(self.l2_budget == 0)

    @property
    def has_max_nonzeros(self) -> bool:
        return self.max_nonzeros is not None

    @cached_property
    def has_active_set(self) -> bool:
        """Whether weights can rest at 0 or at a bound, under an L1 penalty, an L1 ball or bounds."""
        return self.has_l1 or self.has_l1_ball or self.has_bounds

    @property
    def is_uniform(self) -> bool:
        """Whether the separable part treats all columns alike."""
        return np.ndarray not in (type(self.l1), type(self.l2), type(self.lower), type(self.upper))

    @property
    def is_separable(self) -> bool:
        """Whether the separable part is all that there is."""
        return not (self.custom or self.general or self.has_max_nonzeros or self.has_ball)

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether g(w) is Σ l2ⱼ·wⱼ², which may be 0."""
        return not self.has_l1 and not self.has_bounds and self.is_separable

    @property
    def is_ridge(self) -> bool:
        """Whether g(w) is l2·wᵀw for one positive l2."""
        return not self.has_factors and self.has_l2 and self.is_quadratic

    @property
    def is_empty(self) -> bool:
        return not (self.has_l1 or self.has_l2 or self.has_factors) and self.is_quadratic

    @property
    def is_rotation_invariant(self) -> bool:
        """Whether g(w) depends on wᵀw alone."""
        return not (
            self.has_active_set or self.has_factors or self.has_max_nonzeros or self.custom or self.general
        )

    @property
    def balls(self) -> list[NormBall]:
        if not self.has_ball:
            return []
        candidates = NormBall(L1_BALL_KEY, 1, self.l1_budget), NormBall(L2_BALL_KEY, 2, self.l2_budget)
        return [ball for ball in candidates if _any(ball.budget < math.inf)]

    @cached_property
    def components(self) -> Component:
        return _to_components(
            *(self.has_l1, self.has_l2, self.has_factors, self.has_bounds),
            *(
                self.has_l1_ball,
                self.has_l2_ball,
                self.has_max_nonzeros,
                bool(self.custom),
                bool(self.general),
            ),
        )

    def list_unsupported(self, supported: Component) -> list[str]:
        """Return the sorted names, as users write them, of the terms outside `supported`."""
        names, has_general = _list_unsupported_names(self.components, supported)
        return sorted({*names, *(type(term).__name__ for term in self.general)}) if has_general else [*names]

    # The separable part

    def compute_value(self, w: Array) -> FloatOrArray:
        return (self.l1 * np.abs(w) + self.l2 * w * w).sum(axis=-1)

    def compute_difference(self, w: Array, new: Array) -> float:
        """Return g(new) − g(w), without the cancellation of subtracting the two."""
        difference = self.l1 * (np.abs(new) - np.abs(w))
        if self.has_l2:
            difference = difference + self.l2 * (new - w) * (new + w)
        return float(difference.sum())

    def compute_zero_violations(self, v: Array) -> Array:
        """Return how far each vⱼ is outside the subdifferential at wⱼ = 0. It is negative inside."""
        if _any(self.lower >= 0) or _any(self.upper <= 0):
            upward, downward = np.where(self.upper > 0, v, -math.inf), np.where(self.lower < 0, -v, -math.inf)
            return np.maximum(upward, downward) - self.l1
        violations = np.abs(v)
        violations -= self.l1
        return violations

    def compute_gradient(self, w: Array) -> Array:
        """Return the gradient, which is valid outside `is_nondifferentiable(w)`."""
        return self.l1 * np.sign(w) + 2 * self.l2 * w

    def is_nondifferentiable(self, w: Array) -> Array:
        return ((w == 0) & (self.l1 > 0)) | (w <= self.lower) | (w >= self.upper)

    def compute_prox(self, x: Array, step: FloatOrArray) -> Array:
        """Return the w that minimizes g(w) + ‖w − x‖²/(2·step)."""
        return clip(soft_threshold(x, step * self.l1) / (1 + 2 * step * self.l2), self.lower, self.upper)

    def get_conjugate_domain(self) -> tuple[FloatOrArray, FloatOrArray]:
        """Return the interval of each vⱼ on which the conjugate is finite."""
        is_linear = self.l2 == 0
        return (
            np.where(is_linear & (self.lower == -math.inf), -self.l1, -math.inf),
            np.where(is_linear & (self.upper == math.inf), self.l1, math.inf),
        )

    def compute_conjugate_maximizer(self, v: Array) -> Array:
        """Return the w that maximizes vᵀw − g(w). It is infinite outside `get_conjugate_domain`."""
        excess = soft_threshold(v, self.l1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.clip(np.where(excess == 0, 0.0, excess / (2 * self.l2)), self.lower, self.upper)

    def compute_conjugate(self, v: Array) -> FloatOrArray:
        """Return g*(v) = max over w of vᵀw − g(w)."""
        w = self.compute_conjugate_maximizer(v)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(np.isinf(w), math.inf, w * (v - self.l1 * np.sign(w) - self.l2 * w)).sum(axis=-1)


def check_bounds_overlap(lower: FloatOrArray, upper: FloatOrArray) -> None:
    """Raise NoSolutionError unless each interval [lower, upper] holds a finite number."""
    empty = np.flatnonzero((lower > upper) | (lower == math.inf) | (upper == -math.inf))
    if empty.size:
        raise NoSolutionError(
            f"The bounds contradict each other: no weight lies between the lower and the upper bound "
            f"of column {empty[0]}."
        )


@cache
def _to_components(*is_present: bool) -> Component:
    """Return the union of the members of Component that are present, given in the order of definition."""
    return Component(sum(1 << bit for bit, flag in enumerate(is_present) if flag))


@cache
def _list_unsupported_names(components: Component, supported: Component) -> tuple[tuple[str, ...], bool]:
    """Return the names of the unsupported components but GENERAL, and whether that is unsupported too."""
    unsupported = components & ~supported
    names = sorted(name for component, name in COMPONENT_NAMES.items() if component in unsupported)
    return tuple(names), Component.GENERAL in unsupported


def _add_multiplier(lam: FloatOrArray, multiplier: Any, budget: Any) -> tuple[FloatOrArray, Any]:
    """Return lam + multiplier, and multiplier·budget, which is 0 if either factor is."""
    if not isinstance(multiplier, np.ndarray) and not isinstance(budget, np.ndarray):
        return lam + multiplier, multiplier * budget if multiplier and budget else 0.0
    with np.errstate(invalid="ignore"):
        constant = np.where((multiplier == 0) | (budget == 0), 0.0, multiplier * budget)
    return lam + np.asarray(multiplier)[..., None], constant


def _stack_budgets(budgets: list[float]) -> FloatOrArray:
    return np.array(budgets) if min(budgets) < math.inf else math.inf


def _any(flags: FloatOrArray) -> bool:
    return flags if type(flags) is bool else bool(np.count_nonzero(flags))
