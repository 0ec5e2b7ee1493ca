"""Linear programs that decide whether the classes, or the rows with a zero count, can be separated."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.result import Certificate
from convexreg.conic.form import ConicForm
from convexreg.losses.magnitudes import compute_minima
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution

MAX_LP_ENTRY_READS = 1e10  # each simplex iteration reads about the whole matrix; this takes about 30 s
MIN_LP_ITERATIONS = 1000
LP_TOLERANCE = 1e-7  # the relative error of a row that a ray may have
MIN_RELATIVE_EFFECT = 1e-6  # of a column that counts as part of a ray
OBJECTIVE_ROUNDING = 1e3 * EPS
LP_INFEASIBLE = 2  # the status of scipy's linprog


def find_unpenalized_directions(problem: Problem) -> tuple[Array, Array]:
    """Return masks, like `coef`, of the weights that can increase and that can decrease at no cost.

    Custom terms are not considered.
    """
    penalty, shape = problem.penalty, problem.data.coef_shape
    is_free = np.full(shape[::-1], not (penalty.has_ball or problem.data.kernel))
    is_free &= (penalty.l1 == 0) & (penalty.l2 == 0)
    for term in penalty.general:
        mask = term.get_unpenalized_mask()
        is_free &= False if mask is None else np.broadcast_to(mask, shape).T
    return (is_free & (penalty.upper == math.inf)).T, (is_free & (penalty.lower == -math.inf)).T


def find_diverging_columns(
    problem: Problem, solution: Solution, certificate: Certificate, directions: Array
) -> Array:
    """Return the columns of a ray along which the objective decreases forever, by decreasing effect.

    The ray moves some scores in their `directions`, which are the loss's recession directions, and no score
    otherwise. The result is empty if there is none. `solution` rules out most rays without a linear program.
    """
    no_columns, penalty = np.arange(0), problem.penalty
    if not penalty.has_factors and (penalty.has_l1 or penalty.has_l2):
        return no_columns
    can_increase, can_decrease = (mask.ravel() for mask in find_unpenalized_directions(problem))
    is_free = can_increase | can_decrease
    if not is_free.any() or (problem.penalty.custom and problem.custom_form is None):
        return no_columns
    is_movable = (directions != 0) & _find_vanishing_scores(problem, solution, certificate)
    if not is_movable.any():
        return no_columns

    # The variables are the free weights, the intercept, and the helper variables of the Custom terms.
    data, weights = problem.data, np.flatnonzero(is_free)
    output_count = math.prod(data.output_shape)
    intercept_count = output_count if data.has_free_intercept else 0
    coef_scales = np.repeat(data.coef_scales / data.score_scale, output_count)[weights]
    margins = _build_margin_matrix(problem, directions, weights, coef_scales)
    zero = np.zeros(margins.shape[0])
    constraints = [(margins, zero, np.where(is_movable.ravel(), 1.0, 0.0))]
    if (form := problem.custom_form) is not None:
        terms, lower = _build_recession_cone(form, is_free, coef_scales, intercept_count)
        margins.resize(margins.shape[0], terms.shape[1])
        constraints.append((terms, lower, np.zeros(len(lower))))
    bounds = np.tile([-math.inf, math.inf], (margins.shape[1], 1))
    bounds[: weights.size] = np.where(np.c_[can_decrease, can_increase][weights], bounds[: weights.size], 0.0)
    result = _solve_linear_program(-margins.sum(axis=0), constraints, bounds)
    if result.x is None or result.fun > -0.5:  # a ray can be scaled until one of its margins is 1
        return no_columns
    # The LP solver treats tiny entries as zeros, so verify its ray on the matrices themselves.
    ray = result.x
    is_valid = (margins @ ray >= -LP_TOLERANCE * (abs(margins) @ abs(ray))).all()
    is_fixed = np.broadcast_to(directions == 0, data.score_shape).ravel()
    for rows in (margins[is_fixed], *((terms, -terms[lower == 0]) if form is not None else ())):
        is_valid &= (rows @ ray <= LP_TOLERANCE * (abs(rows) @ abs(ray))).all()
    if not is_valid:
        return no_columns
    effects = np.bincount(weights // output_count, np.abs(ray[: weights.size]))
    return np.argsort(-effects, kind="stable")[
        : np.count_nonzero(effects > MIN_RELATIVE_EFFECT * effects.max())
    ]


def is_inseparable(problem: Problem) -> bool:
    """Return whether a linear program finds that no weights give every row a margin of 1."""
    data = problem.data
    margins = _build_margin_matrix(problem, data.y, np.arange(data.coef_count), data.coef_scales)
    lower = 1 - data.y * problem.add_offset(np.zeros(len(data.y)))
    constraint = margins, lower, np.full(len(lower), math.inf)
    result = _solve_linear_program(np.zeros(margins.shape[1]), [constraint], (None, None))
    return bool(result.status == LP_INFEASIBLE)


def _find_vanishing_scores(problem: Problem, solution: Solution, certificate: Certificate) -> Array:
    """Return a mask of the scores whose remaining loss is within the gap.

    A ray removes that loss at no cost, so it can move no other score.
    """
    data, loss = problem.data, problem.loss
    scores = data.compute_scores(solution.coef, solution.intercept)
    if data.output_shape:  # a row's loss does not split by output, but the gradient bounds each output's part
        remaining = np.abs(problem.compute_negative_gradient(scores))
    else:
        values = loss.compute_value(data.y, problem.add_offset(scores))
        remaining = data.sample_weight * (values - compute_minima(loss, data.y))
    scale = max(certificate.scale, abs(certificate.primal), problem.objective_floor)
    return remaining <= scale * (min(certificate.gap, 1.0) + OBJECTIVE_ROUNDING)


def _build_margin_matrix(
    problem: Problem, directions: Array, weights: Array, scales: Array
) -> sparse.csr_array:
    """Return the map from steps in `weights` and a free intercept to each score's move in its direction.

    `weights` indexes the flattened `coef`, whose steps are in units of `scales`. A score without a direction
    is given the positive one.
    """
    data, output_count = problem.data, math.prod(problem.data.output_shape)
    columns, positions = np.unique(weights // output_count, return_inverse=True)
    X = data.design.take_columns(columns).to_host()
    variables = positions * output_count + weights % output_count
    if data.has_free_intercept:
        X = X.append_ones()
        variables = np.r_[variables, columns.size * output_count + np.arange(output_count)]
        scales = np.r_[scales, np.ones(output_count)]
    moves = sparse.kron(X.to_csr(), sparse.eye_array(output_count), format="csr")[:, variables]
    if problem.loss.has_zero_sum_dual:  # only the differences from the row's own class count
        own_scores = np.arange(len(directions)) * output_count + directions.argmax(axis=1)
        moves = moves - moves[own_scores.repeat(output_count)]
    signs = np.where(directions < 0, -1.0, 1.0).ravel()
    return sparse.csr_array(sparse.diags_array(signs) @ moves @ sparse.diags_array(scales))


def _build_recession_cone(
    form: ConicForm, is_free: Array, coef_scales: Array, intercept_count: int
) -> tuple[sparse.csr_array, Array]:
    """Return A and lower, such that a step x with lower ≤ A·x ≤ 0 is free under the Custom terms.

    Only polyhedral directions are covered: those that leave the rows of every other cone unchanged.
    """
    rows = sparse.vstack([form.A, sparse.csr_array(form.cost[None])], format="csr")
    intercept = rows[:, is_free.size : form.shared_count]
    if not intercept.shape[1] or not intercept_count:
        intercept = sparse.csr_array((rows.shape[0], intercept_count))
    blocks = [
        rows[:, np.flatnonzero(is_free)] @ sparse.diags_array(coef_scales),
        intercept,
        rows[:, form.shared_count :] * np.median(coef_scales),
    ]
    rows = sparse.hstack(blocks, format="csr")
    row_scales = 1 / np.maximum(abs(rows).max(axis=1).toarray(), 1e-300)
    lower = np.zeros(rows.shape[0])
    lower[form.square_count + form.zero_count : form.soc_start] = lower[-1] = -math.inf
    return sparse.csr_array(sparse.diags_array(row_scales) @ rows), lower


def _solve_linear_program(
    cost: Array, constraints: list[tuple[sparse.csr_array, Array, Array]], bounds: Any
) -> Any:
    """Minimize costᵀx subject to lower ≤ A·x ≤ upper for each constraint, within a limit on the work."""
    from scipy.optimize import linprog

    A = sparse.vstack([matrix for matrix, _, _ in constraints], format="csr")
    lower = np.concatenate([lower for _, lower, _ in constraints])
    upper = np.concatenate([upper for _, _, upper in constraints])
    is_equality = lower == upper
    has_lower, has_upper = np.isfinite(lower) & ~is_equality, np.isfinite(upper) & ~is_equality
    max_iterations = max(int(MAX_LP_ENTRY_READS / max(A.nnz, 10)), MIN_LP_ITERATIONS)
    return linprog(
        cost,
        A_ub=sparse.vstack([-A[has_lower], A[has_upper]]),
        b_ub=np.r_[-lower[has_lower], upper[has_upper]],
        A_eq=A[is_equality],
        b_eq=lower[is_equality],
        bounds=bounds,
        options={"maxiter": max_iterations},
    )
