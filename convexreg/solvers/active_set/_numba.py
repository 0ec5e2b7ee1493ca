"""The compiled parts of a proximal Newton step, of which a path takes hundreds.

Throughout, v = [X, 1]ᵀθ, and `terms` is that of `minimize_quadratic`.
"""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit
from convexreg.operators._numba import add_row, dot_row
from convexreg.solvers.active_set.quadratic import minimize_quadratic
from convexreg.solvers.proximal_newton import estimate_remaining_decrease

CONVERGED, NEEDS_HESSIAN, FAILED = range(3)
MAX_ROUNDS_PER_STEP = 20  # of the active-set method, which cannot be interrupted here
BLOCK_ROWS = 32  # they stay in the cache between the two products, and their exponentials are vectorized

_estimate_remaining_decrease = jit(estimate_remaining_decrease)


@jit
def _compute_logistic_correlations(rows: Any, w: Array, intercept: float) -> Array:
    """Return v under the logistic loss in one pass over X, and write z and θ to `rows`."""
    X, y, sample_weight, z, theta = rows
    v = np.zeros(len(w) + 1)
    for start in range(0, len(y), BLOCK_ROWS):
        block = range(start, min(start + BLOCK_ROWS, len(y)))
        for i in block:
            z[i] = dot_row(X, i, w) + intercept
        for i in block:
            theta[i] = sample_weight[i] * y[i] / (1 + np.exp(min(y[i] * z[i], 700.0)))
        for i in block:
            add_row(X, i, theta[i], v)
            v[-1] += theta[i]
    return v


@jit
def compute_linear_term(G: Array, means: Array, v: Array, w: Array) -> Array:
    """Return the c of the quadratic model ½·wᵀGw − cᵀw on centered columns, given v at w."""
    c = np.empty(len(w))
    for j in range(len(w)):
        c[j] = v[j] - v[-1] * means[j] + dot_row(G, j, w)
    return c


@jit
def evaluate_step(
    v: Array, w: Array, target: Array, means: Array, inverse_intercept_hessian: float, terms: Any
) -> tuple[float, float]:
    """Return the intercept's step and the predicted decrease, for the step from w to `target`."""
    l1, l2, decrease, db = terms[0], terms[1], 0.0, v[-1] * inverse_intercept_hessian
    for j in range(len(w)):
        change = target[j] - w[j]
        db -= means[j] * change
        decrease += change * (v[j] - l2[j] * (target[j] + w[j]) / 2) - l1[j] * (abs(target[j]) - abs(w[j]))
    return db, decrease + v[-1] * db


@jit
def run_full_steps(
    rows: Any,
    model: Any,
    terms: Any,
    factor: Any,
    w: Array,
    b: float,
    previous_decrease: float,
    accuracy: float,
) -> tuple[int, float, float, int, float, int]:
    """Take logistic Newton steps on w in place, with a fixed Hessian, while each is 1% of the one before.

    Returns the status, the intercept, the last predicted decrease, the number of free weights, the L1 ball's
    multiplier, and the number of steps.
    """
    (_, y, _, _, theta), (G, means, inverse_intercept_hessian, tolerance) = rows, model
    (L, free, free_count), no_trace, step_count = factor, np.empty((0, len(w))), 0
    while True:
        v, target, scale = _compute_logistic_correlations(rows, w, b), w.copy(), 0.0
        for i in range(len(y)):
            scale += theta[i] * y[i]
        for j in range(len(w)):
            scale += abs(w[j]) * (terms[0][j] + terms[1][j] * abs(w[j]) / 2)
        c = compute_linear_term(G, means, v, w)
        free_count, multiplier, is_optimal, _ = minimize_quadratic(
            G, c, terms, tolerance, target, L, free, free_count, np.int64(MAX_ROUNDS_PER_STEP), no_trace
        )
        db, decrease = evaluate_step(v, w, target, means, inverse_intercept_hessian, terms)
        if not (is_optimal and decrease <= min(previous_decrease / 2, 1e-2 * scale)):
            return FAILED, b, decrease, free_count, multiplier, step_count
        for j in range(len(w)):
            w[j] = target[j]
        b, step_count = b + db, step_count + 1
        if _estimate_remaining_decrease(decrease, previous_decrease, scale) <= accuracy * scale:
            return CONVERGED, b, decrease, free_count, multiplier, step_count
        if decrease > previous_decrease / 100:
            return NEEDS_HESSIAN, b, decrease, free_count, multiplier, step_count
        previous_decrease = decrease


@jit
def extrapolate_coef(w0: Array, w1: Array, t: float, column_terms: Array, l1_budget: float) -> Array:
    """Return w1 + t·(w1 − w0) where that keeps the sign and the bounds, and w1 elsewhere.

    The result is empty if it leaves the L1 ball.
    """
    w, norm, lower, upper = np.empty(len(w1)), 0.0, column_terms[2], column_terms[3]
    for j in range(len(w)):
        extrapolated = w1[j] + t * (w1[j] - w0[j])
        w[j] = extrapolated if extrapolated * w1[j] > 0 and lower[j] < extrapolated < upper[j] else w1[j]
        norm += abs(w[j])
    return w if norm <= l1_budget else w[:0]
