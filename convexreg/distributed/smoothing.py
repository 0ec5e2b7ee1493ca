"""A piecewise linear loss, smoothed for Newton's method.

Such a loss is a sum of ramps max(0, u). Each becomes (u + r)/2 with r = √(u² + width²), whose slope p solves

    (2p − 1)·r = u.

Newton's method on that equation, with an estimate q of p as a separate unknown, takes far longer steps than
it does on the smoothed loss alone (Chan, Golub and Mulet's primal-dual method). No row stores its q between
passes: it is recomputed from the last few iterates, on which it almost entirely depends.
"""

from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.distributed._numba import compute_ramp_derivatives, compute_smoothed_ramp
from convexreg.losses.base import BoxLoss, Loss


class RowDerivatives(NamedTuple):
    """The smoothed loss and its derivatives in the score. Each field has shape (rows,)."""

    value: Array
    negative_gradient: Array
    hessian_diagonal: Array
    width_sensitivity: Array  # the derivative of `negative_gradient` in −log(width)
    smoothing_gap: Array  # what the smoothing adds to the duality gap
    candidate_dual: Array  # the estimate of the optimal dual variable, for the certificate


def compute_row_values(loss: Loss, y: Array, Z: Array, widths: Array) -> Array:
    """Return the smoothed loss at the scores Z, of shape (points, rows). Zero widths mean no smoothing."""
    if not widths.any():
        return loss.compute_value(y, Z)
    ramps = _list_ramps(loss, y, Z)
    return np.asarray(sum(height * compute_smoothed_ramp(U, widths[:, None]) for _, height, U in ramps))


def compute_row_derivatives(loss: Loss, y: Array, Z: Array, widths: Array) -> RowDerivatives:
    """Return the derivatives at the last of the Newton iterates whose scores are the rows of Z."""
    if not widths.any():
        z, zeros = Z[-1], np.zeros_like(y)
        dual, curvature = loss.compute_negative_gradient(y, z), loss.compute_hessian_diagonal(y, z)
        return RowDerivatives(loss.compute_value(y, z), dual, curvature, zeros, zeros, dual)
    total: Any = 0.0
    for sign, height, U in _list_ramps(loss, y, Z):
        value, p, curvature, sensitivity, gap, q = compute_ramp_derivatives(U, widths)
        total = total + height * np.array([value, sign * p, curvature, sign * sensitivity, gap, sign * q])
    return RowDerivatives(*total)


def _list_ramps(loss: Loss, y: Array, Z: Array) -> list[tuple[FloatOrArray, FloatOrArray, Array]]:
    """Return each sign, height and u of Σ height·max(0, u), where u = sign·(y − z) − epsilon.

    That sum is the loss, or the limit of a smooth loss far into its linear tails.
    """
    assert isinstance(loss, BoxLoss)
    lower, upper = loss.get_dual_bounds(y)
    sides = [(y, upper - lower)] if loss.is_classification else [(1.0, upper), (-1.0, -lower)]
    return [(sign, height, sign * (y - Z) - loss.epsilon) for sign, height in sides]
