"""A limit on the number of nonzero weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_integer
from convexreg._utils.terms import PathParameter, Priority, Role
from convexreg.errors import InputError, UnsupportedError
from convexreg.penalties.base import CvxpyTerm, Penalty, StructuredPenalty, TermInputs
from convexreg.penalties.combined import CombinedPenalty
from convexreg.penalties.layout import CoefLayout

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class Sparsity(StructuredPenalty):
    """At most k nonzero weights: best subset selection. The intercept counts only if it is penalized.

    Parameters
    ----------
    k : int
        The limit, at least 0.
    """

    k: int
    is_convex = False
    ignores_empty_columns = True
    path_parameter = PathParameter("k", Role.COUNT, Priority.COUNT, is_linear=True)

    def __post_init__(self) -> None:
        self._set_fields(k=validate_integer(self.k, "Sparsity's k", 0))

    def format_formula(self) -> tuple[str, str]:
        return "", f"‖w‖₀ ≤ {self.k}"

    def compute_value(self, w: Array) -> float:
        return 0.0

    def compute_prox(self, x: Array, step: float) -> Array:
        w = x.copy()
        w.flat[np.argsort(-np.abs(x), axis=None)[self.k :]] = 0.0
        return w

    def compute_conjugate(self, v: Array) -> float:
        return 0.0

    def compute_dual_scale(self, v: Array) -> float:
        return math.inf if self.k and v.any() else 0.0

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        combined.max_nonzeros = (
            self.k if combined.max_nonzeros is None else min(combined.max_nonzeros, self.k)
        )

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        raise UnsupportedError("Sparsity is not convex, so it has no cvxpy form.")

    def to_constrained(self, compute_norm: Callable[[int], float]) -> Penalty:
        raise InputError("Sparsity is not convex, so its penalty has no equivalent ball.")
