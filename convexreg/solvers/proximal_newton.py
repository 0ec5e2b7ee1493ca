"""The proximal Newton loop for smooth losses (Lee, Sun and Saunders, 2014).

The solvers that use it differ only in how they minimize its quadratic model.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.progress import Progress
from convexreg._utils.threads import limit_blas_threads
from convexreg.operators.base import DesignOperator
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.balls import solve_norm_constrained
from convexreg.solvers.base import SolverOptions, get_target_gap

# (penalty, w, θ, z, whether to recompute a stored Hessian) → the model's minimizer, and the intercept's step
ModelMinimizer = Callable[[CombinedPenalty, Array, Array, Array, bool], tuple[Array, float]]

MAX_NEWTON_STEPS = 500
MIN_STEP_LENGTH = 1e-12
# Predicted decreases, relative to the objective:
LARGE_DECREASE = 1e-3  # above it, every step gets a line search
NEGLIGIBLE_DECREASE = 1e-12  # below it, a line search would compare rounding errors
STALE_HESSIAN_DECREASE = 0.02  # above it, the Hessian is recomputed


def estimate_remaining_decrease(decrease: float, previous_decrease: float, scale: float) -> float:
    """Return the decrease that is left after a step, if small decreases keep shrinking at their rate."""
    if decrease < min(previous_decrease, 1e-8 * scale) and previous_decrease < math.inf:
        return decrease * decrease / previous_decrease
    return decrease


def run_newton_steps(
    problem: Problem,
    X: DesignOperator,
    penalty: CombinedPenalty,
    start: tuple[Array, float],
    minimize_model: ModelMinimizer,
    accuracy: float,
    options: SolverOptions,
    record_iteration: Callable[[Array, float], None],
    progress: Progress | None = None,
) -> tuple[Array, float, Array]:
    """Take damped Newton steps until the remaining decrease is below `accuracy` times the objective.

    Parameters
    ----------
    problem : Problem
        Supplies the loss.
    X : DesignOperator of shape (rows, columns)
        All or some of the problem's columns.
    penalty : CombinedPenalty
        The penalty on those columns.
    start : tuple of ndarray of shape (columns,) and float
    minimize_model : callable
    accuracy : float
    options : SolverOptions
    record_iteration : callable
        Called with the weights and the intercept after each step.
    progress : Progress, optional

    Returns
    -------
    w : ndarray of shape (columns,)
    b : float
    theta : ndarray of shape (rows,)
        The negative gradient in the scores, on the device where `problem.compute_scores` puts them.
    """
    w, b = start
    z = problem.compute_scores(X, w, b)
    theta, previous_decrease, needs_hessian = problem.compute_negative_gradient(z), math.inf, False
    # For a classifier Σ|θ| approximates the loss, and needs no logarithms.
    loss = float(np.abs(theta).sum()) if problem.loss.is_classification else problem.compute_loss(z)
    scale = max(problem.compute_loss_size(z, loss) + penalty.compute_value(w), problem.objective_floor)
    known_loss = None if problem.loss.is_classification else loss  # at z, if it has been computed
    for _ in range(MAX_NEWTON_STEPS):
        target, db = minimize_model(penalty, w, theta, z, needs_hessian)
        options.monitor.add_operations(entries_read=2 * X.stored_entry_count)
        dz, penalty_change = problem.compute_scores(X, target - w, db), penalty.compute_difference(w, target)
        decrease, t = float(theta @ dz) - penalty_change, 1.0
        if not decrease > -1e3 * EPS * scale:
            break
        with np.errstate(all="ignore"):  # the full step may overflow, or leave the loss's domain
            new_theta = problem.compute_negative_gradient(new_z := z + dz)
            final_slope = penalty_change - float(new_theta @ dz)
        # A small step that ends with a small slope needs no values of the loss, which cost more.
        is_safe = final_slope <= decrease / 2 or (
            decrease <= NEGLIGIBLE_DECREASE * scale and final_slope < math.inf
        )
        if decrease > LARGE_DECREASE * scale or not is_safe:
            t, known_loss = backtrack(problem, z, dz, decrease, penalty_change, initial_loss=known_loss)
            if not t:
                break
            z = new_z if t == 1 else z + t * dz
            scale = problem.compute_loss_size(z, known_loss) + penalty.compute_value(w)
            scale = max(scale + t * penalty_change, problem.objective_floor)
        else:
            z, known_loss = new_z, None
        b = b + t * db
        if t == 1:
            w, theta = target, new_theta
            remaining_decrease = estimate_remaining_decrease(decrease, previous_decrease, scale)
        else:
            w, theta, remaining_decrease = (
                w + t * (target - w),
                problem.compute_negative_gradient(z),
                decrease,
            )
        record_iteration(w, b)
        is_stalled = needs_hessian and previous_decrease <= decrease <= NEGLIGIBLE_DECREASE * scale
        if remaining_decrease <= accuracy * scale or is_stalled or options.is_expired:
            break
        needs_hessian = t < 1 or decrease > min(previous_decrease / 100, STALE_HESSIAN_DECREASE * scale)
        previous_decrease = decrease
        if progress:
            progress.show_gap(decrease / scale, accuracy)
    return w, b, theta


@np.errstate(all="ignore")  # a long step may overflow, or leave the loss's domain
def backtrack(
    problem: Problem,
    z: Array,
    dz: Array,
    predicted_decrease: float,
    penalty_slope: float,
    penalty_curvature: float = 0.0,
    initial_loss: float | None = None,
) -> tuple[float, float]:
    """Halve a step's length t until it satisfies the Armijo condition.

    Parameters
    ----------
    problem : Problem
    z, dz : ndarray of shape (rows,)
        The scores, and their change in the full step.
    predicted_decrease : float
        The first-order decrease of the objective in the full step.
    penalty_slope, penalty_curvature : float
        The penalty increases by at most t·penalty_slope + t²·penalty_curvature.
    initial_loss : float, optional
        The loss at z, if the caller has it.

    Returns
    -------
    t : float
        It is 0 if no step decreases the objective.
    loss : float
        The loss at z + t·dz.
    """
    initial_loss = problem.compute_loss(z) if initial_loss is None else initial_loss
    t = min_length = 1.0
    while t >= min_length > 0:
        loss, penalty_change = problem.compute_loss(z + t * dz), t * (penalty_slope + t * penalty_curvature)
        if loss + penalty_change <= initial_loss - t * predicted_decrease / 10:  # false for NaN
            return t, loss
        if t == 1:  # far below the optimum of an exponential loss, that is too long by orders of magnitude
            min_length = MIN_STEP_LENGTH / max(float(np.abs(dz).max()) / problem.data.score_scale, 1.0)
        t /= 2
    return 0.0, initial_loss


def get_starting_point(problem: Problem, options: SolverOptions) -> tuple[Array, float]:
    """Return the weights and intercept of a feasible warm start, or else of the intercept-only fit."""
    data, penalty = problem.data, problem.penalty
    if options.warm_start is not None:
        w = np.clip(options.warm_start.coef, penalty.lower, penalty.upper)
        if np.abs(w).sum() <= penalty.l1_budget:
            return w, options.warm_start.intercept
    w = problem.get_initial_solution().coef
    if not data.has_free_intercept or problem.loss.is_translation_invariant:  # the latter's y is centered
        return w, 0.0
    z = data.compute_scores(w) if penalty.has_bounds else np.zeros(len(data.y))
    return w, problem.compute_best_intercept(z)


def run_proximal_newton(
    problem: Problem, options: SolverOptions, minimize_model: ModelMinimizer
) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy from Newton steps on all columns, under at most one ball."""
    start = point = get_starting_point(problem, options)

    def solve_penalized(penalty: CombinedPenalty) -> Solution:
        nonlocal point
        X, record = problem.data.design, options.monitor.record
        with limit_blas_threads(), Progress("Solving") as progress:
            w, b, _ = run_newton_steps(
                problem, X, penalty, point, minimize_model, accuracy, options, record, progress
            )
        point = w, b
        return Solution(w, b)

    # Under L1 or a ball the gap is of first order in the error, and the predicted decrease of second order.
    balls = problem.penalty.balls
    first_accuracy = get_target_gap(len(problem.data.y), options)
    first_accuracy *= 1e-10 if balls or problem.penalty.has_l1 else 1e-5
    for accuracy in first_accuracy, 1e-3 * first_accuracy, 1e-26:  # noqa: B007 (solve_penalized reads it)
        if balls:
            yield solve_norm_constrained(problem, balls[0], solve_penalized, start, options)
        else:
            yield solve_penalized(problem.penalty)
