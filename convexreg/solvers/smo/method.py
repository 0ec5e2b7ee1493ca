"""Run SMO on a problem with an L2 penalty, in the variables c = θ/(2·lam)."""

from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array, clip
from convexreg._utils.progress import Progress
from convexreg._utils.threads import limit_blas_threads
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions, get_target_gap
from convexreg.solvers.box import DualBox, enforce_sum, get_linear_term, rescale_to_feasible_margins
from convexreg.solvers.polishing import center_intercept
from convexreg.solvers.smo.decomposition import Decomposition
from convexreg.solvers.smo.small import solve_small_problem
from convexreg.solvers.violations import compute_kkt_violations

MAX_PASSES = 200
MAX_STALLED_PASSES = 4  # that improve neither the gap nor the objective
MIN_TARGET_GAP = 1e-17
MAX_FLOAT32_STALL_GAP = 1e-3  # a stall below it is attributed to float32
MAX_DUAL_MAGNITUDE = 1e15  # the cᵢ·Kᵢᵢ/|y| at which float64 resolves no score. It replaces an infinite bound


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy."""
    data, ridge, dual_box = problem.data, 2 * problem.penalty.l2, DualBox.from_problem(problem)
    monitor = options.monitor
    with limit_blas_threads():
        K = data.kernel_matrix
    box = dual_box.divide_by_ridge(ridge)
    c = _get_initial_variables(problem, options, box)
    # Under a fixed Σc, a constant in y changes only the intercept. This one gives y the scores' magnitude.
    y_shift = float(c @ (K @ c) / c.sum()) if problem.intercept_cost else 0.0
    y, target_gap = get_linear_term(problem) + y_shift, 0.8 * get_target_gap(len(c), options)
    max_c = MAX_DUAL_MAGNITUDE * max(data.score_scale, y_shift) / (K.diagonal.max() or 1.0)
    box = box._replace(lower=np.maximum(box.lower, -max_c), upper=np.minimum(box.upper, max_c))
    c = clip(c, box.lower, box.upper)

    def convert_variables(c: Array) -> tuple[Array, Array]:
        return c.copy() if data.kernel else c @ data.design, dual_box.convert_to_dual(c, ridge)

    def build_solution(c: Array, intercept: float) -> Solution:
        coef, dual = convert_variables(c)
        return center_intercept(
            problem, rescale_to_feasible_margins(problem, Solution(coef, intercept - y_shift, dual))
        )

    def record_step(c: Array, pair: tuple[int, int] | None) -> None:
        coef, dual = convert_variables(c)
        r = y - data.compute_scores(coef) - box.quadratic_coefficients * c
        _, _, intercept, _ = compute_kkt_violations(r, c, box, data.has_free_intercept, 1.0)
        monitor.record(coef, intercept - y_shift, dual, pair)

    if data.has_free_intercept and not problem.loss.is_smooth and monitor.callback is None:
        intercept, step_count = solve_small_problem(K.operator, y, box, c, target_gap / 2)
        monitor.count += step_count
        if intercept is not None:
            yield build_solution(c, intercept)
            target_gap /= 10

    with limit_blas_threads():
        method = Decomposition(K, y, box, data.has_free_intercept, c, options, record_step)
    best_gap, stalled_passes = 1.0, 0
    for pass_count in range(1, MAX_PASSES + 1):
        previous_objective = method.objective
        if method.violations.gap > target_gap:
            with limit_blas_threads(), Progress("Solving") as progress:
                method.run_pass(target_gap / 2, progress)
        gap = method.violations.gap
        if best_gap / 2 < gap < MAX_FLOAT32_STALL_GAP:
            method.max_float32_c = 0
        has_improved = gap < best_gap / 2 or method.objective > previous_objective * (1 + 1e-3 * gap)
        best_gap, stalled_passes = min(best_gap, gap), 0 if has_improved else stalled_passes + 1
        is_final = (
            stalled_passes >= MAX_STALLED_PASSES
            or pass_count == MAX_PASSES
            or method.is_expired
            or np.abs(method.c).max() > max_c / 100
        )
        if gap <= target_gap or is_final or (stalled_passes and gap <= options.tol):
            yield build_solution(method.c, method.violations.intercept)
            target_gap = min(target_gap, gap) / 10
        if is_final or target_gap < MIN_TARGET_GAP:
            return


def _get_initial_variables(problem: Problem, options: SolverOptions, box: DualBox) -> Array:
    """Return a c in the box, whose sum under a free intercept is `problem.intercept_cost` / (2·lam)."""
    ridge = 2 * problem.penalty.l2
    if options.warm_start is None or options.warm_start.dual is None:
        c = np.zeros(len(box.lower))
    else:
        c = np.clip(options.warm_start.dual / ridge, box.lower, box.upper)
    if problem.intercept_cost:
        return _fill_to_sum(c, problem.intercept_cost / ridge, box)
    return enforce_sum(c, 0.0, box) if problem.data.has_free_intercept and c.any() else c


def _fill_to_sum(c: Array, total: float, box: DualBox) -> Array:
    """Move variables to a bound until Σc = `total`. Their order is random, because rows may be sorted."""
    deficit, order = total - c.sum(), np.random.default_rng(0).permutation(len(c))
    bounds = (box.upper if deficit > 0 else box.lower)[order]
    distances = np.abs(bounds - c[order])
    capacities = np.minimum(distances, abs(deficit))  # a bound may be infinite
    changes = np.clip(abs(deficit) - (capacities.cumsum() - capacities), 0.0, capacities)
    c[order] = np.where(changes == distances, bounds, c[order] + np.sign(deficit) * changes)
    return c
