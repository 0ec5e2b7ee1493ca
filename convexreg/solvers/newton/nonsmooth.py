"""A nonsmooth box loss without a kernel: optional dual coordinate ascent, then an augmented Lagrangian."""

import math
from collections.abc import Iterator

import numpy as np

from convexreg._utils.progress import Progress
from convexreg._utils.threads import limit_blas_threads
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions, get_target_gap
from convexreg.solvers.box import DualBox, get_linear_term, rescale_to_feasible_margins
from convexreg.solvers.newton.ascent import iterate_ascent, prefers_ascent
from convexreg.solvers.newton.lagrangian import (
    MAX_NARROW_COLUMNS,
    AugmentedLagrangian,
    Iterate,
    advance_to_gap,
)
from convexreg.solvers.polishing import center_intercept

MAX_STALLED_ITERATES = 8
MIN_TARGET_GAP = 1e-15
MAX_WARM_START_GAP = 0.1  # an ascent that ends above it is no better a start than zero


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy."""

    def record(iterate: Iterate) -> Iterate:
        options.monitor.record(iterate.w[:-1], iterate.w[-1], iterate.theta)
        return iterate

    iterates, target_gap = (
        map(record, _iterate(problem, options)),
        get_target_gap(len(problem.data.y), options) / 3,
    )
    while target_gap > MIN_TARGET_GAP:
        with limit_blas_threads(), Progress("Solving") as progress:
            best = advance_to_gap(iterates, target_gap, MAX_STALLED_ITERATES, progress)
        if best is None:
            return
        solution = Solution(best.w[:-1], float(best.w[-1]), best.theta)
        yield center_intercept(problem, rescale_to_feasible_margins(problem, solution))
        if not best.gap <= target_gap:
            return
        target_gap = best.gap / 10


def _iterate(problem: Problem, options: SolverOptions) -> Iterator[Iterate]:
    data, box, start = problem.data, DualBox.from_problem(problem), options.warm_start
    ridge, row_squares = (
        np.broadcast_to(2 * problem.penalty.l2, data.coef_count),
        data.design.compute_row_squares(),
    )
    w, theta, radius = np.zeros(data.coef_count + 1), np.zeros(len(data.y)), math.inf
    # At this σ the smoothed part of the loss is as wide as a typical score, or as the penalty allows.
    sigma = min(
        (box.upper - box.lower).mean() / data.score_scale,
        100 * (ridge.mean() or math.inf) / (row_squares.mean() or 1.0),
    )
    sigma = sigma if sigma < math.inf else 1.0
    if start is not None and start.dual is not None:
        w, theta = np.append(start.coef, start.intercept), np.clip(start.dual, box.lower, box.upper)
        sigma, radius = 3 * sigma, 0.3 * data.score_scale
    elif data.coef_count <= MAX_NARROW_COLUMNS:  # the first rounds pass over all rows, so skip one
        sigma *= 3
    if prefers_ascent(problem, row_squares):
        for iterate in iterate_ascent(problem, theta, w[-1], row_squares, options):
            yield iterate
        if iterate.gap < MAX_WARM_START_GAP:
            w, theta, sigma, radius = iterate.w, iterate.theta, 10 * sigma, 0.1 * data.score_scale
    method = AugmentedLagrangian(
        data.design,
        get_linear_term(problem),
        box,
        ridge,
        data.has_free_intercept,
        options,
        problem.objective_floor,
    )
    yield from method.iterate(w, theta, sigma, radius)
