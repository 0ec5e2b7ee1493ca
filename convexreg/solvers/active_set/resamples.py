"""Proximal Newton steps for many resamples at once, from the solution on all rows.

The Hessians of all resamples are one matrix product: their weights times the rows' outer products. The steps
are not damped, and a resample on which they do not converge is left to the single-problem solvers.
"""

from functools import partial
from typing import Any

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.jit import jit
from convexreg.penalties.combined import SEPARABLE_FIELDS
from convexreg.problem.batch import BatchIndex, BatchTask, ProblemBatch, SolutionBatch
from convexreg.solvers.active_set.quadratic import NO_FACTOR, minimize_quadratic
from convexreg.solvers.base import SolverOptions

MAX_COLUMNS = 150  # with more, the working set of a single fit is cheaper than the full Hessian
MAX_DENSE_ENTRIES = 2e7  # of X, which is copied
MAX_TASK_SCORES = 1_000_000
MIN_TASK_RESAMPLES, MAX_TASK_RESAMPLES = 16, 100
BLOCK_PRODUCTS = 200_000  # the outer products' entries that are held at once
MAX_STEPS = 12
STEPS_PER_HESSIAN = 2
DECREMENT_FRACTION = 1e-5  # of tol; under L1 the gap is of first order in the error of the gradient


def plan_resamples(batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
    """Return a task for each group of resamples. `options.warm_start` is the solution on all rows."""
    data, problem, (resample_count, strength_count, _) = batch.data, batch.problems[0], batch.shape
    if options.warm_start is None or strength_count > 1 or problem.penalty.has_l2_ball:
        return []
    if data.coef_count > MAX_COLUMNS or data.coef_count * len(data.y) > MAX_DENSE_ENTRIES:
        return []
    X = np.column_stack([data.design.to_dense(), np.ones(len(data.y))])
    step = min(max(MAX_TASK_SCORES // len(X), MIN_TASK_RESAMPLES), MAX_TASK_RESAMPLES)
    groups = np.array_split(np.arange(resample_count), -(-resample_count // step))
    return [partial(_solve_resamples, batch, X, group, options) for group in groups]


@np.errstate(all="ignore")  # a step that diverges is discarded
def _solve_resamples(
    batch: ProblemBatch, X: Array, indices: Array, options: SolverOptions
) -> list[SolutionBatch]:
    """The last column of X is ones, and the last column of W is the intercept."""
    assert batch.targets is not None and options.warm_start is not None
    data, problem, start = batch.data, batch.problems[0], options.warm_start
    loss, penalty, weights = problem.loss, problem.penalty, batch.targets.stack(indices).sample_weight
    l1, l2, lower, upper = (
        np.full(data.coef_count, getattr(penalty, name), float) for name in SEPARABLE_FIELDS
    )
    terms = l1, 2 * l2, lower, upper, float(penalty.l1_budget)
    W = np.tile(np.append(start.coef, start.intercept), (len(indices), 1))
    z = problem.add_offset(X @ W[0])
    scale = float(np.abs(loss.compute_value(data.y, z)) @ data.sample_weight)
    tolerance = 64 * EPS * np.sqrt(max(scale, problem.null_objective))
    step_counts, active = np.zeros(len(indices), dtype=int), np.arange(len(indices))
    for step in range(MAX_STEPS):
        if step % STEPS_PER_HESSIAN == 0:
            hessians = _compute_hessians(X, weights * loss.compute_hessian_diagonal(data.y, z))
        gradients = (weights * loss.compute_negative_gradient(data.y, z)) @ X
        decrements = _take_steps(hessians, gradients, W, active, terms, tolerance, data.has_free_intercept)
        is_converged = loss.is_least_squares | (decrements <= DECREMENT_FRACTION * options.tol * scale)
        step_counts[active[is_converged]] = step + 1
        if not (is_active := ~is_converged & np.isfinite(decrements)).all():
            active, weights, hessians = active[is_active], weights[is_active], hessians[is_active]
        if not active.size:
            break
        z = problem.add_offset(W[active] @ X.T)
    solved = np.flatnonzero(step_counts)
    index = BatchIndex(indices[solved])
    return [SolutionBatch(index, W[solved, :-1], W[solved, -1], iteration_count=step_counts[solved])]


def _compute_hessians(X: Array, weights: Array) -> Array:
    """Return the lower triangle of Xᵀ·diag(s)·X, packed by rows, for each row s of `weights`."""
    size = X.shape[1] * (X.shape[1] + 1) // 2
    step = min(max(BLOCK_PRODUCTS // size, 128), len(X))
    hessians, products = np.zeros((len(weights), size)), np.empty((step, size))
    for start in range(0, len(X), step):
        block = X[start : start + step]
        _fill_outer_products(block, products)
        hessians += weights[:, start : start + step] @ products[: len(block)]
    return hessians


@jit
def _fill_outer_products(X: Array, products: Array) -> None:
    for i in range(len(X)):
        x = X[i]
        for j in range(len(x)):
            out, factor = products[i, j * (j + 1) // 2 :], x[j]
            for k in range(j + 1):
                out[k] = factor * x[k]


@jit
def _take_steps(
    hessians: Array,
    gradients: Array,
    W: Array,
    active: Array,
    terms: Any,
    tolerance: float,
    has_free_intercept: bool,
) -> Array:
    """Move the rows `active` of W to the minimizers of their quadratic models. Return the decrements."""
    m = W.shape[1] - 1
    G, c, means, w, decrements = (
        np.empty((m, m)),
        np.empty(m),
        np.zeros(m),
        np.empty(m),
        np.empty(len(active)),
    )
    L, free, no_trace = np.empty((m + 1, m + 1)), np.empty(m + 1, dtype=np.int64), np.empty((0, m))
    count: Any = np.int64(NO_FACTOR)
    for member in range(len(active)):
        H, g, old = hessians[member], gradients[member], W[active[member]]
        sums, total = H[-m - 1 : -1], H[-1]
        for j in range(m):  # eliminate the intercept, which centers the columns
            means[j] = sums[j] / total if has_free_intercept else 0.0
            for k in range(j + 1):
                G[j, k] = G[k, j] = H[j * (j + 1) // 2 + k] - means[j] * sums[k]
        for j in range(m):
            w[j], c[j] = old[j], g[j] - means[j] * g[m]
            for k in range(m):
                c[j] += G[j, k] * old[k]
        minimize_quadratic(G, c, terms, tolerance, w, L, free, count, 200 + 20 * m, no_trace)
        intercept_step = g[m] / total if has_free_intercept else 0.0
        decrement = intercept_step * g[m]
        for j in range(m):
            intercept_step -= means[j] * (w[j] - old[j])
            for k in range(m):
                decrement += (w[j] - old[j]) * G[j, k] * (w[k] - old[k])
        for j in range(m):
            old[j] = w[j]
        old[m] += intercept_step
        decrements[member] = decrement
    return decrements
