"""Improve an approximate solution from its active set."""

import math
from dataclasses import replace

import numpy as np

from convexreg._utils.arrays import Array, soft_threshold
from convexreg.losses.base import BoxLoss
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.box import (
    BOUND_TOLERANCE,
    DualBox,
    get_free_mask,
    get_linear_term,
    rescale_to_feasible_margins,
)
from convexreg.solvers.free_set import solve_equilibrated, solve_free_set

MAX_POLISHED_VARIABLES = 1500
MAX_SPURIOUS_FREE_VARIABLES = 10  # with more free dual variables, some are free beyond rounding
ACTIVE_BALL_TOLERANCE = 1e-6


def round_to_active_set(problem: Problem, solution: Solution) -> Solution:
    """Set to zero or to their bounds the variables that a solver left within its tolerance of them.

    Of a variable's distance from a breakpoint and the multiplier there, the smaller is taken as rounding.
    """
    data, loss, penalty = problem.data, problem.loss, problem.penalty
    coef, theta = solution.coef, solution.dual
    z = data.compute_scores(coef, solution.intercept)
    if theta is not None and isinstance(loss, BoxLoss) and not loss.is_smooth:
        step = np.abs(theta).max() / data.score_scale
        projected = soft_threshold(theta + step * (get_linear_term(problem) - z), step * loss.epsilon)
        projected = np.clip(projected, *problem.dual_bounds)
        theta = np.where(get_free_mask(problem, projected), theta, projected)
    if problem.has_zero_norm_bound:
        coef = np.zeros_like(coef)
    elif data.kernel:
        if theta is not None and penalty.is_ridge:
            coef = theta / (2 * penalty.l2)
    elif penalty.custom or penalty.general or problem.output_shape:
        coef = _zero_negligible_coef(problem, coef)
    else:
        coef = _round_coef(problem, coef, problem.compute_negative_gradient(z) if theta is None else theta)
    rounded = replace(solution, coef=coef, dual=theta)
    return enforce_hard_margin(problem, center_intercept(problem, rounded))


def _zero_negligible_coef(problem: Problem, coef: Array) -> Array:
    """Round without multipliers: only weights that are negligible for the scores become zero."""
    penalty, w = problem.penalty, coef.T
    effects = np.abs(w) / problem.data.coef_scales
    is_negligible = (effects.max() < 1e-7) | ((effects < 1e-9) & (np.abs(w) < 1e-8 * np.abs(w).max()))
    return np.clip(np.where(is_negligible, 0.0, w), penalty.lower, penalty.upper).T


def _round_coef(problem: Problem, w: Array, theta: Array) -> Array:
    """Move the weights that a proximal gradient step would put on a breakpoint."""
    data, penalty = problem.data, problem.penalty
    v, l1_multiplier = theta @ data.design, 0.0
    if np.abs(w).sum() > (1 - ACTIVE_BALL_TOLERANCE) * penalty.l1_budget:
        l1_multiplier = max((v - penalty.compute_gradient(w)) @ w / penalty.l1_budget, 0.0)
    lagrangian = penalty.add_norm(1, l1_multiplier)
    scales = np.minimum(data.coef_scales, min(penalty.l1_budget, math.sqrt(penalty.l2_budget)))
    step = scales / np.maximum(np.abs(theta).sum() * data.score_scale / data.coef_scales, 1e-100)
    projected = lagrangian.compute_prox(w + step * v, step)
    return enforce_constraints(penalty, np.where(lagrangian.is_nondifferentiable(projected), projected, w))


def enforce_constraints(penalty: CombinedPenalty, w: Array) -> Array:
    """Return w clipped to the bounds and scaled into the balls, which it violates by a tolerance at most."""
    w = np.clip(w, penalty.lower, penalty.upper)
    excess = max(np.abs(w).sum() / penalty.l1_budget, math.sqrt(w @ w / penalty.l2_budget), 1.0)
    return np.clip(w / excess, penalty.lower, penalty.upper)


def enforce_hard_margin(problem: Problem, solution: Solution) -> Solution:
    """Scale a solution that violates a hard margin by a solver's tolerance until it is feasible."""
    return rescale_to_feasible_margins(problem, solution) if problem.model.has_hard_margin else solution


def center_intercept(problem: Problem, solution: Solution) -> Solution:
    """If no dual variable is free, the optimal intercepts form an interval: choose its midpoint."""
    data, loss, theta = problem.data, problem.loss, solution.dual
    if theta is None or loss.is_smooth or not (data.has_free_intercept and isinstance(loss, BoxLoss)):
        return solution
    if np.count_nonzero(get_free_mask(problem, theta)) > MAX_SPURIOUS_FREE_VARIABLES:
        return solution
    (lower, upper), magnitudes = problem.dual_bounds, np.abs(theta)
    distances = np.minimum(np.minimum(theta - lower, upper - theta), magnitudes)
    if distances.max() > BOUND_TOLERANCE * magnitudes.max():  # a variable is free beyond rounding
        return solution
    box = DualBox.from_problem(problem)
    theta = box.round_to_bounds(theta)
    if get_free_mask(problem, theta).any():
        return solution
    from convexreg.solvers.violations import compute_kkt_violations

    residuals = get_linear_term(problem) - data.compute_scores(solution.coef)
    _, _, intercept, _ = compute_kkt_violations(residuals, theta, box, True, 1.0)
    return replace(solution, intercept=intercept, dual=theta)


def polish_solution(problem: Problem, solution: Solution) -> Solution | None:
    """Take one Newton step on the KKT system of a box loss, which is exact if the active set is right.

    The free rows satisfy yᵢ − zᵢ = epsilon·sign(θᵢ) + qᵢ·θᵢ, the free weights Xᵀθ = ∇g(w), and a free
    intercept Σθ = `problem.intercept_cost`.

    Returns
    -------
    Solution or None
        None unless the penalty is separable and 1 to MAX_POLISHED_VARIABLES variables are free.
    """
    if not isinstance(problem.loss, BoxLoss) or not problem.penalty.is_separable or problem.output_shape:
        return None
    theta = solution.dual
    if theta is None:
        theta = problem.compute_negative_gradient(
            problem.data.compute_scores(solution.coef, solution.intercept)
        )
    rows = np.flatnonzero(get_free_mask(problem, theta))
    if problem.data.kernel:
        return _polish_kernel_solution(problem, solution.intercept, theta.copy(), rows)
    return _polish_linear_solution(problem, solution.coef.copy(), solution.intercept, theta.copy(), rows)


def _compute_residuals(problem: Problem, box: DualBox, coef: Array, intercept: float, theta: Array) -> Array:
    """Return each row's residual in the KKT condition of a free dual variable."""
    r = get_linear_term(problem) - problem.data.compute_scores(coef, intercept)
    return r - box.epsilon * np.sign(theta) - box.quadratic_coefficients * theta


def _polish_kernel_solution(problem: Problem, intercept: float, theta: Array, rows: Array) -> Solution | None:
    if not 0 < rows.size <= MAX_POLISHED_VARIABLES:
        return None
    data, box, ridge = problem.data, DualBox.from_problem(problem), 2 * problem.penalty.l2
    step, intercept_step = solve_free_set(
        data.kernel_matrix.to_dense(rows) / ridge,
        box.quadratic_coefficients[rows],
        _compute_residuals(problem, box, theta / ridge, intercept, theta)[rows],
        problem.intercept_cost - theta.sum() if data.has_free_intercept else None,
    )
    theta[rows] += step
    theta = np.clip(theta, box.lower, box.upper)
    return Solution(theta / ridge, intercept + intercept_step, theta)


def _polish_linear_solution(
    problem: Problem, coef: Array, intercept: float, theta: Array, rows: Array
) -> Solution | None:
    data, penalty, box = problem.data, problem.penalty, DualBox.from_problem(problem)
    columns = np.flatnonzero(~penalty.is_nondifferentiable(coef))
    if not 0 < rows.size + columns.size <= MAX_POLISHED_VARIABLES:
        return None
    Z = data.design.take_rows(rows).take_columns(columns).to_dense()
    hessian = 2 * np.broadcast_to(penalty.l2, coef.shape)[columns]
    gradient = (penalty.compute_gradient(coef) - theta @ data.design)[columns]
    if data.has_free_intercept:
        Z, hessian = np.c_[Z, np.ones(rows.size)], np.r_[hessian, 0]
        gradient = np.r_[gradient, problem.intercept_cost - theta.sum()]
    step = solve_equilibrated(
        np.block([[np.diag(box.quadratic_coefficients[rows]), Z], [Z.T, -np.diag(hessian)]]),
        np.r_[_compute_residuals(problem, box, coef, intercept, theta)[rows], gradient],
    )
    theta[rows] += step[: rows.size]
    coef[columns] += step[rows.size : rows.size + columns.size]
    if data.has_free_intercept:
        intercept += float(step[-1])
    return Solution(
        np.clip(coef, penalty.lower, penalty.upper), intercept, np.clip(theta, box.lower, box.upper)
    )
