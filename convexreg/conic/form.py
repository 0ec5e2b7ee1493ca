"""A convex term in conic form: a linear cost and rows in cones, over shared and helper variables."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.conic.cones import Cones


@dataclass(frozen=True, eq=False)
class ConicForm:
    """The minimum over the helpers of costᵀx + constant + ½·‖s[:square_count]‖², where s = b − A·x.

    x is the weights in C order, then the intercept if `reads_intercept`, then the helper variables. The rows
    of s after the squares are constrained to `cones`.

    For multipliers ν whose rows after the squares are in the dual cones, the term is at least
    (cost + Aᵀν)ᵀx − bᵀν + constant − ½·‖ν[:square_count]‖². At the optimum ν = −s on the squares.

    Attributes
    ----------
    shared_count : int
        The number of entries of x before the helper variables.
    lower_bound : float
        No x gives a lower value.
    read_dual_values : callable, optional
        Maps ν to the dual values of the user's constraints, by the name of their term.
    """

    A: Matrix
    b: Array
    cost: Array
    cones: Cones
    shared_count: int
    constant: float = 0.0
    square_count: int = 0
    lower_bound: float = 0.0
    reads_intercept: bool = False
    read_dual_values: Callable[[Array], dict[str, list[Any]]] | None = None

    @classmethod
    def from_l1_ball(cls, budget: float, weight_count: int) -> ConicForm:
        """Return the form of −m ≤ w ≤ m and Σ m ≤ budget."""
        identity, ones = sparse.eye_array(weight_count), np.ones((1, weight_count))
        A = sparse.block_array([[identity, -identity], [-identity, -identity], [None, ones]], format="csr")
        b = np.r_[np.zeros(2 * weight_count), budget]
        return cls(A, b, np.zeros(2 * weight_count), Cones(nonnegative_count=len(b)), weight_count)

    @classmethod
    def from_l2_ball(cls, budget: float, weight_count: int) -> ConicForm:
        """Return the form of ‖w‖ ≤ √budget."""
        A = sparse.eye_array(weight_count + 1, weight_count, k=-1, format="csr")
        b = np.r_[math.sqrt(budget), np.zeros(weight_count)]
        return cls(A, b, np.zeros(weight_count), Cones(soc_sizes=np.array([len(b)])), weight_count)

    @property
    def zero_count(self) -> int:
        return self.cones.zero_count

    @property
    def soc_sizes(self) -> Array:
        return self.cones.soc_sizes

    @property
    def soc_start(self) -> int:
        """The number of squared and linear rows, which precede the other cones."""
        return self.square_count + self.cones.zero_count + self.cones.nonnegative_count

    @property
    def is_second_order(self) -> bool:
        return self.cones.is_second_order

    def project_dual(self, multipliers: Array) -> Array:
        """Return the nearest multipliers that are in the dual cones."""
        squares, conic = np.split(multipliers, [self.square_count])
        return np.r_[squares, self.cones.project_dual(conic)]

    def compute_multiplier_sizes(self, multipliers: Array) -> Array:
        """Return the magnitude that each multiplier's rounding is relative to: the largest in its cone."""
        squares, conic = np.split(multipliers, [self.square_count])
        return np.r_[np.abs(squares), self.cones.compute_block_maxima(conic)]

    def get_constraint_multipliers(self, multipliers: Array) -> dict[str, list[Any]]:
        """Return by term name the dual value of each of the user's constraints, as cvxpy defines it."""
        return self.read_dual_values(multipliers) if self.read_dual_values else {}
