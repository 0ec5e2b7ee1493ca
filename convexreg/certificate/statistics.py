"""What the bound needs of the loss and of the penalties. Arrays have a leading batch axis, or none.

Weights and correlations are flattened to shape (..., columns · outputs).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.certificate.conditions import Residuals
from convexreg.certificate.feasibility import compute_constraint_residuals, compute_intercept_residuals
from convexreg.certificate.kkt import DualSummary
from convexreg.certificate.minorant import ZERO_MINORANT, Minorant
from convexreg.certificate.subgradients import Subgradients
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem

ALL_COLUMNS = slice(None)


class DualPoint(NamedTuple):
    """A θ in the loss's dual domain that satisfies the intercept's constraint."""

    correlations: Array  # Xᵀθ less the other terms' slopes, enlarged by any bound on its rounding error
    compute_value: Callable[[FloatOrArray], FloatOrArray]  # t in [0, 1] ↦ the loss's dual value at t·θ


@dataclass(eq=False)
class LossStatistics:
    """The loss's terms in the primal and the dual objective.

    Attributes
    ----------
    value : float or ndarray of shape (batch,)
        The loss at the solution.
    size : float or ndarray of shape (batch,)
        Its magnitude without its constants.
    floor : float
        The magnitude below which an objective is rounding error.
    lower_bound : float
        The dual value at θ = 0, or −inf if that point may not be used.
    correlations : ndarray of shape (batch, weights)
        Xᵀθ less the other terms' slopes, from which the balls' multipliers are estimated.
    iterate_dual_points : callable
        Given the penalty with its balls replaced by their multipliers, yields one or more `DualPoint`s,
        the cheapest first.
    summary : DualSummary
    residuals : dict of str to Residuals
        The conditions on the scores and on θ.
    rounding_error : float or ndarray of shape (batch,)
        A bound on the rounding error of `value` and of the dual values, which is subtracted from the bound.
    """

    value: FloatOrArray
    size: FloatOrArray
    floor: FloatOrArray
    lower_bound: FloatOrArray
    correlations: Array
    iterate_dual_points: Callable[[CombinedPenalty], Iterator[DualPoint]]
    summary: DualSummary
    residuals: dict[str, Residuals] = field(default_factory=dict)
    rounding_error: FloatOrArray = 0.0


@dataclass(eq=False)
class PenaltyStatistics:
    """The penalties' terms in the primal objective, and what replaces them in the dual objective.

    Attributes
    ----------
    penalty : CombinedPenalty
        Stacked if it differs between the entries.
    coef : ndarray of shape (batch, weights)
        With a kernel, two coordinates in its feature space.
    value, size : float or ndarray of shape (batch,)
        The penalties at `coef`, and their magnitude without their constants.
    residuals : dict of str to Residuals
        The violations of the constraints.
    active_columns : ndarray or slice
        `coef` is zero on all other columns.
    kernel_norm : float or ndarray of shape (batch,)
        wᵀw if there is a kernel.
    multipliers : dict of str to float or ndarray of shape (batch,)
        Multipliers that are used as given. Those of the other balls are estimated.
    minorant : Minorant or None
        An affine function below the Custom terms. None if none is known.
    subgradients : Subgradients or None
        The dual variables of the general penalties, if there are any.
    """

    penalty: CombinedPenalty
    coef: Array
    value: FloatOrArray
    size: FloatOrArray
    residuals: dict[str, Residuals]
    active_columns: Array | slice = field(default_factory=lambda: ALL_COLUMNS)
    kernel_norm: FloatOrArray = 0.0
    multipliers: dict[str, FloatOrArray] = field(default_factory=dict)
    minorant: Minorant | None = ZERO_MINORANT
    subgradients: Subgradients | None = None

    @classmethod
    def from_coef(
        cls,
        problem: Problem,
        penalty: CombinedPenalty,
        coef: Array,
        intercept: FloatOrArray,
        active_columns: Array | slice = ALL_COLUMNS,
    ) -> Self:
        """Evaluate the separable terms and the built-in constraints. `intercept` has the batch's shape."""
        active_penalty = penalty if active_columns is ALL_COLUMNS else penalty.take_columns(active_columns)
        w = coef[..., active_columns]
        value = (
            active_penalty.compute_value(w) if penalty.has_l1 else sum_weighted_squares(w, active_penalty.l2)
        )
        residuals = compute_intercept_residuals(problem, intercept)
        residuals |= compute_constraint_residuals(problem, penalty, coef, active_columns)
        kernel_norm = np.vecdot(coef, coef) if problem.data.kernel else 0.0
        return cls(penalty, coef, value, value, residuals, active_columns, kernel_norm)


def sum_weighted_squares(x: Array, weights: FloatOrArray) -> FloatOrArray:
    """Return Σ weightsⱼ·xⱼ² along the last axis. For a single weight it needs no temporary array."""
    if isinstance(weights, float) and weights:
        return weights * np.vecdot(x, x)
    return np.vecdot(weights * x, x)
