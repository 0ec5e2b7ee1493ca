"""The compiled loops of the augmented Lagrangian. `box` is a DualBox, and r holds the residuals y − z."""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit

MAX_LINE_SEARCH_STEPS = 60
MAX_STEP_LENGTH = 1e12


@jit
def soft_threshold(x: float, threshold: float) -> float:
    """Return x moved toward zero by up to `threshold`."""
    return x - min(max(x, -threshold), threshold)


@jit
def compute_dual_step(r: Array, center: Array, sigma: float, box: Any) -> Array:
    """Return the θ that maximizes the dual with the proximal term, and dθ/dr, as the two rows of an array."""
    lower, upper, quadratic, epsilon = box
    result = np.empty((2, r.size))
    theta, slopes = result[0], result[1]
    for i in range(r.size):
        damping = 1 / (1 + sigma * quadratic[i])
        x = soft_threshold(center[i] + sigma * r[i], sigma * epsilon) * damping
        theta[i] = min(max(x, lower[i]), upper[i])
        is_free = (lower[i] < x) & (x < upper[i]) & ((x != 0) | (epsilon == 0))
        slopes[i] = sigma * damping if is_free else 0.0
    return result


@jit
def mark_near_rows(r: Array, center: Array, sigma: float, box: Any, radius: float, is_near: Array) -> None:
    """Set `is_near` for the rows whose θ would change if their residual moved by up to `radius`."""
    lower, upper, quadratic, epsilon = box
    for i in range(r.size):
        damping, x, width = (
            1 / (1 + sigma * quadratic[i]),
            center[i] + sigma * r[i],
            min(sigma * radius, 1e300),
        )
        below, above = soft_threshold(x - width, sigma * epsilon), soft_threshold(x + width, sigma * epsilon)
        is_near[i] |= max(below * damping, lower[i]) < min(above * damping, upper[i])


@jit
def _bisect_geometrically(low: float, high: float) -> float:
    if high == np.inf:
        return 8 * low
    return np.sqrt(low * high) if low else high / 16


@jit
def _search_line(
    r: Array,
    dz: Array,
    theta: Array,
    center: Array,
    sigma: float,
    box: Any,
    initial_derivative: float,
    penalty_curvature: float,
    max_length: float,
) -> float:
    """Return the t ≤ `max_length` at which the derivative along the step reaches zero.

    It is initial_derivative + penalty_curvature·t − (θ(r − t·dz) − θ)ᵀdz, increasing and piecewise linear, so
    a bracketed Newton iteration finds the right piece. Stopping just below zero ensures a descent.
    """
    lower, upper, quadratic, epsilon = box
    low, high, t = 0.0, np.inf, min(1.0, max_length)
    for _ in range(MAX_LINE_SEARCH_STEPS):
        derivative, curvature = initial_derivative + penalty_curvature * t, penalty_curvature
        for i in range(r.size):
            damping = 1 / (1 + sigma * quadratic[i])
            x = soft_threshold(center[i] + sigma * (r[i] - t * dz[i]), sigma * epsilon) * damping
            clipped = min(max(x, lower[i]), upper[i])
            derivative -= (clipped - theta[i]) * dz[i]
            curvature += sigma * damping * dz[i] * dz[i] if (clipped == x) & (x != 0) else 0.0
        if derivative <= -1e-10 * initial_derivative and (
            derivative >= 1e-2 * initial_derivative or t >= max_length
        ):
            return t
        low, high = (t, high) if derivative < 0 else (low, t)
        t = t - (derivative - 1e-7 * initial_derivative) / curvature if curvature > 0 else np.inf
        if not low < t < high:
            t = _bisect_geometrically(low, high)
        t = min(t, max_length)
    return low


@jit
def take_step(
    r: Array,
    theta: Array,
    slopes: Array,
    dz: Array,
    center: Array,
    sigma: float,
    box: Any,
    initial_derivative: float,
    penalty_curvature: float,
    max_change: float,
) -> tuple[float, bool, Array, float, bool]:
    """Minimize along a direction that changes the scores by dz, and update r, θ and `slopes` in place.

    Returns
    -------
    t : float
        The step length.
    is_truncated : bool
        Whether the step ended where the root mean square of t·dz reaches `max_change`.
    theta_change : ndarray of shape (rows,)
    squared_movement : float
        ‖θ − center‖² after the step.
    has_same_slopes : bool
    """
    squared_norm = squared_movement = 0.0
    for i in range(r.size):
        squared_norm += dz[i] * dz[i]
    max_length = min(max_change / (np.sqrt(squared_norm / r.size) or 1.0), MAX_STEP_LENGTH)
    t = _search_line(r, dz, theta, center, sigma, box, initial_derivative, penalty_curvature, max_length)
    for i in range(r.size):
        r[i] -= t * dz[i]
    result = compute_dual_step(r, center, sigma, box)
    new_theta, new_slopes, theta_change, changed_count = result[0], result[1], np.empty(r.size), 0
    for i in range(r.size):
        theta_change[i] = new_theta[i] - theta[i]
        squared_movement += (new_theta[i] - center[i]) ** 2
        changed_count += new_slopes[i] != slopes[i]
        theta[i], slopes[i] = new_theta[i], new_slopes[i]
    return t, t >= max_length, theta_change, squared_movement, changed_count == 0


@jit
def select_active_rows(rows: Array, slopes: Array) -> tuple[Array, Array]:
    """Return the entries of `rows` and of `slopes` at which the slope is not zero."""
    active_rows, active_slopes, count = np.empty_like(rows), np.empty_like(slopes), 0
    for k in range(rows.size):
        active_rows[count], active_slopes[count] = rows[k], slopes[k]
        count += slopes[k] != 0
    return active_rows[:count], active_slopes[:count]


@jit
def replace_weights(stored: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """Set `stored` to `weights` on `rows` and to 0 elsewhere. Return the changed rows and their changes."""
    new = np.zeros(stored.size)
    for k in range(rows.size):
        new[rows[k]] = weights[k]
    changed_rows, changes, count = np.empty(stored.size, np.int64), np.empty(stored.size), 0
    for i in range(stored.size):
        if new[i] != stored[i]:
            changed_rows[count], changes[count], stored[i] = i, new[i] - stored[i], new[i]
            count += 1
    return changed_rows[:count], changes[:count]


@jit
def sum_row_gaps(r: Array, theta: Array, box: Any, max_dual: float) -> tuple[float, float]:
    """Return the loss and the sum of the rows' Fenchel-Young gaps, with a linear loss's slopes capped."""
    lower, upper, quadratic, epsilon = box
    loss = gap = 0.0
    for i in range(r.size):
        excess = soft_threshold(r[i], epsilon)
        maximizer = excess / quadratic[i] if quadratic[0] else np.copysign(max_dual, excess)
        maximizer = min(max(maximizer, lower[i]), upper[i])
        value = maximizer * (excess - quadratic[i] / 2 * maximizer)
        loss += value
        gap += value - theta[i] * (r[i] - quadratic[i] / 2 * theta[i]) + epsilon * abs(theta[i])
    return loss, gap
