"""Coordinate descent with Anderson extrapolation, on a weighted least-squares model in CSC format."""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit

ANDERSON_DEPTH = 5  # the sweeps between extrapolations


@jit
def _compute_anderson_weights(W: Array) -> Array:
    """Return the weights, with sum 1, that minimize the combination of the differences of W's rows."""
    A, x = np.empty((ANDERSON_DEPTH, ANDERSON_DEPTH)), np.ones(ANDERSON_DEPTH)
    for a in range(ANDERSON_DEPTH):
        for b in range(a + 1):
            total = 0.0
            for j in range(W.shape[1]):
                total += (W[a + 1, j] - W[a, j]) * (W[b + 1, j] - W[b, j])
            A[a, b] = A[b, a] = total
        A[a, a] *= 1 + 1e-10
    for a in range(ANDERSON_DEPTH):  # Gauss-Jordan elimination
        for b in range(ANDERSON_DEPTH):
            if b != a:
                factor = A[b, a] / A[a, a]
                x[b] -= factor * x[a]
                for k in range(ANDERSON_DEPTH):
                    A[b, k] -= factor * A[a, k]
    total = 0.0
    for a in range(ANDERSON_DEPTH):
        x[a] /= A[a, a]
        total += x[a]
    for a in range(ANDERSON_DEPTH):
        x[a] /= total
    return x


@jit
def _extrapolate(history: Any, hessian: Array, terms: Any, w: Array, theta: Array, shift: float) -> float:
    """Move w and θ to the extrapolated point if it is feasible and better. Return the new `shift`."""
    (W, thetas, shifts), (l1, l2, lower, upper) = history, terms
    weights, decrease, is_feasible = _compute_anderson_weights(W), 0.0, True
    dw, dtheta, new_shift = W[0], thetas[0], 0.0  # the oldest iterate is no longer needed
    dw[:], dtheta[:] = 0.0, 0.0
    for a in range(ANDERSON_DEPTH):
        new_shift += weights[a] * shifts[a + 1]
        for k in range(len(w)):
            dw[k] += weights[a] * (W[a + 1, k] - w[k])
        for i in range(len(theta)):
            dtheta[i] += weights[a] * (thetas[a + 1, i] - theta[i])
    for k in range(len(w)):
        new = w[k] + dw[k]
        decrease -= l1[k] * (abs(new) - abs(w[k])) + l2[k] * dw[k] * (new + w[k])
        is_feasible &= lower[k] <= new <= upper[k]
    for i in range(len(theta)):
        change = dtheta[i] + (new_shift - shift) * hessian[i]
        decrease -= change * (theta[i] + shift * hessian[i] + change / 2) / hessian[i]
    if not (is_feasible and decrease > 0):
        return shift
    for k in range(len(w)):
        w[k] += dw[k]
    for i in range(len(theta)):
        theta[i] += dtheta[i]
    return new_shift


@jit
def run_sweeps(
    X: Any,
    columns: Array,
    hessian: Array,
    has_free_intercept: bool,
    terms: Any,
    w: Array,
    theta: Array,
    tolerance: float,
    max_sweeps: int,
) -> tuple[float, int]:
    """Sweep over `columns` until a sweep's decrease is at most `tolerance` times that of the first.

    Parameters
    ----------
    X : tuple of ndarray
        The indptr, indices and data of a CSC matrix.
    columns : ndarray of shape (working set,)
    hessian : ndarray of shape (rows,)
    has_free_intercept : bool
    terms : tuple of ndarray of shape (working set,)
        The penalty's l1, l2, lower and upper.
    w : ndarray of shape (working set,)
        Updated in place.
    theta : ndarray of shape (rows,)
        The model's negative gradient in the scores, with sum 0 under a free intercept. It is overwritten.
    tolerance : float
    max_sweeps : int

    Returns
    -------
    intercept_change : float
    sweep_count : int
    """
    (indptr, rows, values), (l1, l2, lower, upper) = X, terms
    m, n, hessian_sum = len(columns), len(theta), 0.0
    for i in range(n):
        hessian_sum += hessian[i]
    sums, squares = np.zeros(m), np.zeros(m)
    for k in range(m):
        column_sum = 0.0
        for entry in range(np.uint64(indptr[columns[k]]), np.uint64(indptr[columns[k] + 1])):
            weighted = hessian[np.uint64(rows[entry])] * values[entry]
            column_sum += weighted
            squares[k] += weighted * values[entry]
        sums[k] = column_sum if has_free_intercept else 0.0
        squares[k] = max(squares[k] - sums[k] ** 2 / hessian_sum, 1e-12 * squares[k])
    # The negative gradient is θ + shift·hessian, so that centering a column does not touch its zeros.
    slot_count = ANDERSON_DEPTH + 1
    W, thetas, shifts = np.empty((slot_count, m)), np.empty((slot_count, n)), np.zeros(slot_count)
    shift, first_decrease = 0.0, 0.0
    for sweep in range(max_sweeps):
        decrease = 0.0
        for k in range(m):
            start, stop = np.uint64(indptr[columns[k]]), np.uint64(indptr[columns[k] + 1])
            correlation = shift * sums[k] + squares[k] * w[k]
            for entry in range(start, stop):
                correlation += values[entry] * theta[np.uint64(rows[entry])]
            correlation -= min(max(correlation, -l1[k]), l1[k])
            new = min(max(correlation / max(squares[k] + 2 * l2[k], 1e-300), lower[k]), upper[k])
            change = new - w[k]
            if change != 0:
                for entry in range(start, stop):
                    row = np.uint64(rows[entry])
                    theta[row] -= change * hessian[row] * values[entry]
                w[k] = new
                shift += change * sums[k] / hessian_sum
                decrease += change * change * squares[k]
        first_decrease = first_decrease or decrease
        if decrease <= tolerance * first_decrease:
            break
        slot = sweep % slot_count
        shifts[slot] = shift
        for k in range(m):
            W[slot, k] = w[k]
        for i in range(n):
            thetas[slot, i] = theta[i]
        if slot == ANDERSON_DEPTH and sweep + 1 < max_sweeps:  # only a sweep leaves exact zeros
            shift = _extrapolate((W, thetas, shifts), hessian, terms, w, theta, shift)
    return -shift, sweep + 1
