"""The KKT violations of a box dual, in compiled loops.

The dual maximizes yᵀc − cᵀKc/2 − epsilon·‖c‖₁ − Σ qᵢ·cᵢ²/2 over a box, and r = y − Kc − q·c.
"""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit_finite

BOUND_PENALTY = 1e30  # subtracted from the slope of a variable at its bound, in place of a branch


def compute_kkt_violations(
    r: Array, c: Array, box: Any, has_free_intercept: bool, max_step: float
) -> tuple[Array, Array, float, float]:
    """Return the dual objective's one-sided slopes, the intercept, and an estimate of the duality gap.

    Parameters
    ----------
    r, c : ndarray of shape (rows,)
        The residuals without the intercept, and the dual variables.
    box : DualBox
    has_free_intercept : bool
        If False, the intercept is 0.
    max_step : float
        The limit on how far one variable is assumed to move, which keeps the gap finite under a large C.

    Returns
    -------
    up, down : ndarray of shape (rows,)
        The gain per unit by which each variable increases or decreases. Positive entries are violations.
    intercept : float
        The multiplier of the constraint on Σc, which is included in `up` and `down`.
    gap : float
        The absolute gap.
    """
    up, down = np.empty(len(r)), np.empty(len(r))
    intercept, gap = fill_kkt_violations(r, c, box, has_free_intercept, max_step, up, down)
    return up, down, intercept, gap


@jit_finite
def fill_kkt_violations(
    r: Array, c: Array, box: Any, has_free_intercept: bool, max_step: float, up: Array, down: Array
) -> tuple[float, float]:
    """Write the slopes of `compute_kkt_violations` to `up` and `down`, and return its intercept and gap."""
    lower, upper, quadratic, epsilon = box
    free_sum, free_count = 0.0, 0
    for k in range(len(r)):
        up_shift, down_shift = get_slope_shifts(c[k], lower[k], upper[k], epsilon)
        up[k], down[k] = r[k] + up_shift, -(r[k] + down_shift)
        free_sum += r[k] + up_shift if up_shift == down_shift else 0.0
        free_count += up_shift == down_shift
    intercept = 0.0
    if has_free_intercept:
        intercept = free_sum / free_count if free_count else _compute_midpoint_intercept(up, down)
    gap = 0.0
    for k in range(len(r)):
        up[k], down[k] = up[k] - intercept, down[k] + intercept
        low, high, increases = lower[k], upper[k], up[k] > down[k]
        slope, value, bound = (up[k], c[k], high) if increases else (down[k], -c[k], -low)
        crosses_zero = (epsilon > 0) & (value < 0)  # the breakpoint at zero comes before the bound
        limit = slope / (2 * quadratic[k]) if quadratic[k] > 0 else max_step
        step = min(-value if crosses_zero else bound - value, limit)
        gap += slope * step if slope > 0 else 0.0
        gap += (slope - 2 * epsilon) * min(bound, max_step) if crosses_zero & (slope > 2 * epsilon) else 0.0
    return intercept, gap


@jit_finite
def get_slope_shifts(c: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """Return what epsilon and the bounds add to the derivative in c, to its right and to its left."""
    right, left = epsilon if c < 0 else -epsilon, -epsilon if c > 0 else epsilon
    return right if c < upper else -BOUND_PENALTY, left if c > lower else BOUND_PENALTY


@jit_finite
def _compute_midpoint_intercept(up: Array, down: Array) -> float:
    """Return the midpoint of the intercepts without a violation, or the end of a half-infinite interval."""
    low, high = -BOUND_PENALTY, BOUND_PENALTY
    for k in range(len(up)):
        low, high = max(low, up[k]), min(high, -down[k])
    if max(-low, high) < BOUND_PENALTY / 2:
        return (low + high) / 2
    return low if low > -BOUND_PENALTY / 2 else high
