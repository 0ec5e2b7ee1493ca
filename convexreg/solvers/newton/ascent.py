"""Dual coordinate ascent with momentum, for a nonsmooth box loss under one ridge penalty.

Each sweep visits the rows in a new random order, from a point extrapolated along the last sweep's step. That
takes far fewer sweeps than plain ascent but has no proof of convergence, so Newton's method may follow.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit
from convexreg.operators._numba import add_row, dot_row, prefetch, prefetch_row
from convexreg.operators.base import DesignOperator
from convexreg.problem.problem import Problem
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import DualBox, get_linear_term
from convexreg.solvers.newton._numba import soft_threshold
from convexreg.solvers.newton.lagrangian import MAX_DUAL_MAGNITUDE, Iterate
from convexreg.solvers.newton.system import MAX_DIRECT_ORDER
from convexreg.solvers.violations import compute_kkt_violations

MAX_STALLED_ROUNDS = 8
# On data up to either of these sizes, Newton's method is always cheap.
MAX_NEWTON_ONLY_COLUMNS = 200
MAX_NEWTON_ONLY_ENTRIES = 10_000
MAX_ENTRIES_PER_ROUND = 2e8  # of the compiled loop, which cannot be interrupted
PREFETCH_DISTANCE = 6  # rows


def prefers_ascent(problem: Problem, row_squares: Array) -> bool:
    """Return whether the ascent should cost less than Newton's method.

    Its sweep count grows with the square root of C, unless the rows are nearly independent.
    """
    data, X = problem.data, problem.data.design
    (n, p), entry_count = X.shape, X.stored_entry_count
    is_small = p <= MAX_NEWTON_ONLY_COLUMNS or entry_count <= MAX_NEWTON_ONLY_ENTRIES
    if is_small or X.is_on_device or not problem.penalty.is_ridge:
        return False
    lower, upper = problem.dual_bounds
    scaled_bound = (upper - lower).mean() * row_squares.mean() / (2 * problem.penalty.l2 * data.score_scale)
    sweep_count = 20 * math.sqrt(scaled_bound)
    return p > min(n / 2, MAX_DIRECT_ORDER) or sweep_count * (entry_count + 10 * n) < _estimate_newton_cost(X)


def _estimate_newton_cost(X: DesignOperator) -> float:
    """Return the cost of its factorizations and passes, as the entries that sweeps read in the same time."""
    order = min(*X.shape, MAX_DIRECT_ORDER)
    pass_count = 460 if order == MAX_DIRECT_ORDER else 60
    return 0.6 * order**3 + pass_count * X.stored_entry_count + 2 * order * X.shape[0]


def iterate_ascent(
    problem: Problem, theta: Array, intercept: float, row_squares: Array, options: SolverOptions
) -> Iterator[Iterate]:
    """Yield the start and each round of sweeps, until they stall or have cost what Newton's method would.

    The intercept is the multiplier of Σθ = 0 in an augmented Lagrangian, and is updated after each round.
    """
    data, ridge, dual_box = problem.data, 2 * problem.penalty.l2, DualBox.from_problem(problem)
    X, y, score_scale = data.design, get_linear_term(problem), np.abs(data.y).mean()
    box, c, all_row_indices = dual_box.divide_by_ridge(ridge), theta / ridge, np.arange(len(y))
    sum_penalty = 0.1 * row_squares.mean() if data.has_free_intercept else 0.0
    w, step_sizes = np.append(c @ X, intercept), 1 / np.maximum(row_squares + sum_penalty, 1e-100)
    row_terms, entries_per_row = (
        np.column_stack([y, box.lower, box.upper, step_sizes]),
        X.stored_entry_count / len(y),
    )
    remaining_entries, min_sweeps, best_gap, stalled_rounds = _estimate_newton_cost(X), 3.0, math.inf, 0
    random_state = np.array([88172645463325252], np.uint64)
    while True:
        r, l1_norm = y - X.compute_row_scores(all_row_indices, w), np.abs(c).sum()
        imbalance = c.sum() if data.has_free_intercept else 0.0
        up, down, _, gap = compute_kkt_violations(r, c, box, False, l1_norm or score_scale)
        primal = gap + c @ r - box.epsilon * l1_norm + w[:-1] @ w[:-1] / 2
        gap = (gap + abs(imbalance) * score_scale) / (max(primal, problem.objective_floor / ridge) or 1.0)
        yield Iterate(w.copy(), dual_box.convert_to_dual(c, ridge), gap, is_growing=True)
        best_gap, stalled_rounds = (gap, 0) if gap < best_gap else (best_gap, stalled_rounds + 1)
        has_failed = stalled_rounds > MAX_STALLED_ROUNDS or not l1_norm < MAX_DUAL_MAGNITUDE
        if has_failed or remaining_entries <= 0 or options.is_expired:
            return

        rows = _select_active_rows(up, down, sum_penalty * imbalance)
        active_c, sweep_cost = c[rows], (entries_per_row + 10) * len(rows) + len(w) / 4
        max_sweeps = max(min_sweeps, (2 * entries_per_row * len(y) + 1e5) / sweep_cost)
        max_sweeps = 1 + int(min(max_sweeps, MAX_ENTRIES_PER_ROUND / sweep_cost))
        terms = row_terms.take(rows, axis=0)
        sweep_count = _run_sweeps(
            X.compiled_form, rows, terms, box.epsilon, sum_penalty, active_c, w, max_sweeps, random_state
        )
        entries_read = sweep_count * sweep_cost + entries_per_row * len(y) + 5e4
        options.monitor.add_operations(entries_read=entries_read)
        c[rows], min_sweeps, remaining_entries = active_c, 1.5 * min_sweeps, remaining_entries - entries_read
        w[-1] += sum_penalty * c.sum()


@jit
def _select_active_rows(up: Array, down: Array, imbalance: float) -> Array:
    """Return all rows but those whose multiplier at a bound exceeds the root mean square violation."""
    square_sum, violator_count = imbalance**2, 1
    for k in range(len(up)):
        violation = max(up[k], down[k], 0.0)
        square_sum, violator_count = square_sum + violation**2, violator_count + (violation > 0)
    rows, threshold, count = np.empty(len(up), np.int64), -math.sqrt(square_sum / violator_count), 0
    for k in range(len(up)):
        rows[count] = k
        count += max(up[k], down[k]) >= threshold  # without a branch, which would be unpredictable
    return rows[:count]


@jit
def _run_sweeps(
    X: Any,
    rows: Array,
    terms: Array,
    epsilon: float,
    sum_penalty: float,
    c: Array,
    w: Array,
    max_sweeps: int,
    random_state: Array,
) -> int:
    """Update the `rows`' c, and w, in place until a sweep moves 1% as far as the first. Return the count.

    `terms` has the columns y, lower, upper and step size. The momentum restarts after a step that descends.
    """
    order, previous_c, previous_w, start = np.arange(len(c)).astype(np.uint32), c.copy(), w.copy(), c.copy()
    seed, sweeps_since_restart, first_movement, min_movement = random_state[0], 0, 0.0, np.inf
    for sweep in range(max_sweeps):
        momentum = sweeps_since_restart / (sweeps_since_restart + 3)
        for k in range(len(c)):
            start[k] = c[k] + momentum * (c[k] - previous_c[k])
            previous_c[k], c[k] = c[k], start[k]
        for j in range(len(w)):
            w[j], previous_w[j] = w[j] + momentum * (w[j] - previous_w[j]), w[j]
        for k in range(len(c)):  # a Fisher-Yates shuffle, with a linear congruential generator
            seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = k + np.int64(((seed >> np.uint64(32)) * np.uint64(len(c) - k)) >> np.uint64(32))
            order[k], order[other] = order[other], order[k]
        intercept = w[-1]
        for k in range(len(c)):
            i, upcoming = order[k], order[min(k + PREFETCH_DISTANCE, len(c) - 1)]
            prefetch_row(X, rows[upcoming])
            prefetch(terms, 4 * upcoming)
            prefetch(c, upcoming)
            y, lower, upper, step = terms[i, 0], terms[i, 1], terms[i, 2], terms[i, 3]
            new = soft_threshold(c[i] + step * (y - dot_row(X, rows[i], w) - intercept), step * epsilon)
            new = min(max(new, lower), upper)
            if new != c[i]:
                add_row(X, rows[i], new - c[i], w)
                intercept, c[i] = intercept + sum_penalty * (new - c[i]), new
        w[-1], random_state[0], alignment, movement = intercept, seed, 0.0, 0.0
        for k in range(len(c)):
            slope = (c[k] - start[k]) / terms[k, 3]
            alignment, movement = alignment + slope * (c[k] - previous_c[k]), movement + abs(slope)
        first_movement, min_movement = first_movement or movement, min(min_movement, movement)
        sweeps_since_restart = (
            sweeps_since_restart + 1 if alignment >= 0 and movement <= 4 * min_movement else 0
        )
        if movement <= first_movement / 100:
            return sweep + 1
    return max_sweeps
