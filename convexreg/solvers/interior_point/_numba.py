"""The compiled loops over a Program's terms, in the notation of `step`.

The arrays of the bounds have the shape (2, terms). A missing bound has a slack of 1 and a multiplier of 0.
Row indices are cast to unsigned integers, which spares the test for a negative index.
"""

import math

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.jit import jit

Arrays = tuple[Array, ...]  # the fields of Terms or an Iterate: numba is slower to dispatch on a named tuple


@jit
def linearize_terms(
    terms: Arrays,
    entropy_count: int,
    theta: Array,
    slack: Array,
    multiplier: Array,
    t: Array,
    magnitudes: Array,
    regularization: float,
    relative_scales: Array,
) -> tuple[Array, Array]:
    """Return each term's residual and inverse curvature, given t = A·x and `magnitudes` = |A|·|x|.

    An equality constraint, which has no curvature, gets regularization·relative_scales².
    """
    row, y, _, _, q = terms
    residuals, curvature = np.empty(len(y)), np.empty(len(y))
    for k in range(len(y)):
        residuals[k] = y[k] - t[np.uintp(row[k])]
    for k in range(len(y)):
        residuals[k] += multiplier[0, k] - multiplier[1, k] - q[k] * theta[k]
        curvature[k] = q[k] + multiplier[0, k] / slack[0, k] + multiplier[1, k] / slack[1, k]
    for k in range(entropy_count):
        residuals[k] += np.log(slack[1, k] / slack[0, k])
        curvature[k] += 1 / slack[0, k] + 1 / slack[1, k]
    for k in range(len(y)):
        # Residuals within the rounding error of t are ignored, or they would dominate the steps at a small μ.
        rounding = EPS * (magnitudes[np.uintp(row[k])] + abs(y[k]))
        residuals[k] -= min(max(residuals[k], -rounding), rounding)
        if curvature[k] == 0:
            curvature[k] = regularization * relative_scales[k] ** 2
    return residuals, 1 / curvature


@jit
def sum_by_row(values: Array, row: Array, row_count: int) -> Array:
    """Return the sum of the terms' `values` on each row."""
    sums = np.zeros(row_count)
    for k in range(len(row)):
        sums[np.uintp(row[k])] += values[k]
    return sums


@jit
def build_right_side(
    residuals: Array,
    bound_change: Array,
    slack: Array,
    inverse_curvature: Array,
    row: Array,
    sqrt_weights: Array,
) -> tuple[Array, Array]:
    """Return the right side b of the scaled rows, and the part of dθ that does not depend on η.

    With ρ the residuals after eliminating the bounds, b is sqrt_weights times each row's weighted mean of ρ.
    """
    rho = np.empty(len(row))
    for k in range(len(row)):
        rho[k] = residuals[k] + bound_change[0, k] / slack[0, k] - bound_change[1, k] / slack[1, k]
    b, means = np.zeros(len(sqrt_weights)), np.empty(len(sqrt_weights))
    for k in range(len(row)):
        b[np.uintp(row[k])] += inverse_curvature[k] * rho[k]
    for i in range(len(b)):
        b[i] /= sqrt_weights[i]
        means[i] = b[i] / sqrt_weights[i]
    for k in range(len(row)):
        rho[k] = inverse_curvature[k] * (rho[k] - means[np.uintp(row[k])])
    return b, rho


@jit
def distribute_rows(
    dtheta: Array, eta: Array, inverse_curvature: Array, row: Array, sqrt_weights: Array
) -> None:
    """Add to each term's `dtheta` its share of its row's η."""
    ratios = eta[: len(sqrt_weights)] / sqrt_weights
    for k in range(len(row)):
        dtheta[k] += inverse_curvature[k] * ratios[np.uintp(row[k])]


@jit
def compute_bound_step(
    dtheta: Array, bound_change: Array, slack: Array, multiplier: Array, has_bound: Array
) -> tuple[Array, Array, float, float]:
    """Return the steps of the slacks and of the multipliers, and the inverse of each one's longest length."""
    dslack, dmultiplier, rates = np.empty_like(slack), np.empty_like(slack), np.empty((2, len(dtheta)))
    slack_rate = multiplier_rate = 0.0
    for side in range(2):
        sign = 1.0 - 2.0 * side
        for k in range(len(dtheta)):
            change = sign * dtheta[k] if has_bound[side, k] else 0.0
            dslack[side, k] = change
            dmultiplier[side, k] = (bound_change[side, k] - multiplier[side, k] * change) / slack[side, k]
        for k in range(len(dtheta)):
            rates[0, k] = -dslack[side, k] / slack[side, k]
            rates[1, k] = -dmultiplier[side, k] / multiplier[side, k]
        for k in range(len(dtheta)):  # a missing bound's multiplier has the rate NaN, which compares false
            if rates[0, k] > slack_rate:
                slack_rate = rates[0, k]
            if rates[1, k] > multiplier_rate:
                multiplier_rate = rates[1, k]
    return dslack, dmultiplier, slack_rate, multiplier_rate


@jit
def _add_multiple(value: Array, change: Array, length: float) -> Array:
    total = np.empty_like(value)
    out, values, changes = total.ravel(), value.ravel(), change.ravel()
    for k in range(len(out)):
        out[k] = values[k] + length * changes[k]
    return total


@jit
def add_step(point: Arrays, step: Arrays, primal: float, dual: float) -> Arrays:
    """Return the fields of the Iterate `point` after `step`, which has the lengths `primal` and `dual`."""
    return (
        _add_multiple(point[0], step[0], primal),
        _add_multiple(point[1], step[1], dual),
        _add_multiple(point[2], step[2], dual),
        _add_multiple(point[3], step[3], primal),
        _add_multiple(point[4], step[4], primal),
        _add_multiple(point[5], step[5], dual),
    )


@jit
def _sum_products(u: Array, du: Array, u_length: float, v: Array, dv: Array, v_length: float) -> float:
    total = 0.0
    for k in range(len(u)):
        total += (u[k] + u_length * du[k]) * (v[k] + v_length * dv[k])
    return total


@jit
def predict_gap(point: Arrays, step: Arrays, primal: float, dual: float) -> float:
    """Return the gap of `add_step`'s result, without building it."""
    gap = _sum_products(point[2].ravel(), step[2].ravel(), dual, point[3].ravel(), step[3].ravel(), primal)
    return gap + _sum_products(point[4], step[4], primal, point[5], step[5], dual)


@jit
def subtract_product(out: Array, weight: float, left: Array, right: Array) -> None:
    """Subtract weight·left·right from the matrix `out`."""
    for side in range(len(out)):
        for k in range(out.shape[1]):
            out[side, k] -= weight * left[side, k] * right[side, k]


@jit
def add_where(out: Array, value: float, mask: Array) -> None:
    """Add `value` to the entries of the matrix `out` at which `mask` is true."""
    for side in range(len(out)):
        for k in range(out.shape[1]):
            out[side, k] += value if mask[side, k] else 0.0


@jit
def estimate_residual_error(theta: Array, dtheta: Array, residuals: Array) -> float:
    """Return the possible effect of the terms' `residuals` on the objective."""
    total = 0.0
    for k in range(len(theta)):
        total += (abs(theta[k]) + abs(dtheta[k])) * abs(residuals[k])
    return total


@jit
def _count_bounded(values: Array, limit: float) -> int:
    count = 0
    for k in range(len(values)):
        count += abs(values[k]) < limit
    return count


@jit
def is_bounded(point: Arrays, limit: float) -> bool:
    """Return whether all entries of the Iterate `point` are below `limit` in magnitude, which NaN is not."""
    for values in point[0], point[1], point[2].ravel(), point[3].ravel(), point[4], point[5]:
        if _count_bounded(values, limit) < len(values):
            return False
    return True


@jit
def sum_term_values(terms: Arrays, entropy_count: int, theta: Array, t: Array) -> float:
    """Return the sum of the terms' nonnegative values, estimated at `theta`."""
    row, y, lower, upper, q = terms
    total = 0.0
    for k in range(entropy_count):
        signed_weight = lower[k] + upper[k]  # the sample weight times the label
        total += abs(signed_weight) * np.logaddexp(0.0, (y[k] - t[k]) * math.copysign(1.0, signed_weight))
    for k in range(entropy_count, len(y)):
        total += max(theta[k] * (y[k] - t[np.uintp(row[k])] - q[k] * theta[k] / 2), 0.0)
    return total
