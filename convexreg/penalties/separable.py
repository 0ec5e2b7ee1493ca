"""The base of the terms that are a sum over the weights, and Bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.parameters import validate_column_parameter
from convexreg.errors import InputError
from convexreg.penalties.base import CvxpyTerm, StructuredPenalty, TermInputs
from convexreg.penalties.combined import CombinedPenalty, check_bounds_overlap
from convexreg.penalties.layout import CoefLayout

if TYPE_CHECKING:
    import cvxpy as cp


class SeparablePenalty(StructuredPenalty):
    """A term that adds to the separable part of a CombinedPenalty, which has its formulas."""

    def compute_value(self, w: Array) -> float:
        return float(np.sum(self._combine(len(w)).compute_value(w.T)))

    def compute_prox(self, x: Array, step: float) -> Array:
        return self._combine(len(x)).compute_prox(x.T, step).T

    def compute_conjugate(self, v: Array) -> float:
        combined = self._combine(len(v))
        return float(np.sum(combined.compute_conjugate(np.clip(v.T, *combined.get_conjugate_domain()))))

    def compute_dual_scale(self, v: Array) -> float:
        lower, upper = self._combine(len(v)).get_conjugate_domain()
        with np.errstate(divide="ignore", invalid="ignore"):
            scales = np.abs(v.T / np.where(v.T > 0, upper, lower))
        return float(scales.max(initial=0.0, where=v.T != 0))

    def _combine(self, weight_count: int) -> CombinedPenalty:
        self.add_to(combined := CombinedPenalty(), CoefLayout(weight_count))
        return combined.build_lagrangian({})[0]


@dataclass(frozen=True)
class Bounds(SeparablePenalty):
    """lower ≤ w ≤ upper. Equal bounds hold a weight fixed. A penalized intercept has no bounds.

    Parameters
    ----------
    lower, upper : float or array-like of shape (features,), optional
    """

    lower: Any = -math.inf
    upper: Any = math.inf
    may_exclude_zero = True

    def __post_init__(self) -> None:
        lower = validate_column_parameter(-math.inf if self.lower is None else self.lower, "The lower bound")
        upper = validate_column_parameter(math.inf if self.upper is None else self.upper, "The upper bound")
        if isinstance(lower, tuple) and isinstance(upper, tuple) and len(lower) != len(upper):
            raise InputError(f"Bounds has {len(lower)} lower bounds and {len(upper)} upper ones.")
        check_bounds_overlap(np.array(lower), np.array(upper))
        self._set_fields(lower=lower, upper=upper)

    @property
    def ignores_empty_columns(self) -> bool:
        is_uniform = not (isinstance(self.lower, tuple) or isinstance(self.upper, tuple))
        return is_uniform and self.lower <= 0 <= self.upper

    def format_formula(self) -> tuple[str, str]:
        lower = "lower" if isinstance(self.lower, tuple) else f"{self.lower:g}"
        upper = "upper" if isinstance(self.upper, tuple) else f"{self.upper:g}"
        return "", f"{lower} ≤ w ≤ {upper}".removeprefix("-inf ≤ ").removesuffix(" ≤ inf")

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        combined.add_bounds(*self._broadcast(layout))

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        return CvxpyTerm(0.0, build_bound_constraints(w, *self._broadcast(layout)))

    def _broadcast(self, layout: CoefLayout) -> tuple[FloatOrArray, FloatOrArray]:
        lower = layout.broadcast_parameter(self.lower, "Bounds", -math.inf)
        return lower, layout.broadcast_parameter(self.upper, "Bounds", math.inf)


def broadcast_rows(values: FloatOrArray, shape: tuple[int, ...]) -> Array:
    """Return a float or per-weight `values` in `shape`, which is (weights,) or (weights, outputs)."""
    return np.broadcast_to(values, shape[::-1]).T


def build_bound_constraints(
    w: cp.Expression, lower: FloatOrArray, upper: FloatOrArray
) -> dict[str, cp.Constraint]:
    """Return by name the constraints that the finite entries of `lower` and `upper` put on `w`."""
    lower, upper = broadcast_rows(lower, w.shape), broadcast_rows(upper, w.shape)
    is_held = lower == upper
    has_lower, has_upper = np.isfinite(lower) & ~is_held, np.isfinite(upper) & ~is_held

    def select_entries(limits: Array, mask: Array) -> tuple[cp.Expression, FloatOrArray]:
        entries, values = (w, limits) if mask.all() else (w[mask], limits[mask])
        return entries, float(values.flat[0]) if (values == values.flat[0]).all() else values

    constraints = {}
    if is_held.any():
        entries, values = select_entries(lower, is_held)
        constraints["held weights"] = entries == values
    if has_lower.any():
        entries, values = select_entries(lower, has_lower)
        constraints["lower bounds"] = entries >= values
    if has_upper.any():
        entries, values = select_entries(upper, has_upper)
        constraints["upper bounds"] = entries <= values
    return constraints
