"""Custom terms in the certificate: their minorant, or a proximal step where no bound is known."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import EPS, Array, Matrix
from convexreg._utils.threads import suppress_warnings
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.feasibility import get_coef_scales
from convexreg.certificate.minorant import ZERO_MINORANT, Minorant, build_minorant
from convexreg.conic.equilibration import Equilibration
from convexreg.conic.multipliers import repair_multipliers
from convexreg.linalg.factorizations import compute_r_factor
from convexreg.operators.base import DesignOperator
from convexreg.problem.custom import build_custom_program
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution

STEP_LENGTH = 50  # in multiples of the step that the loss's own curvature allows
NEGLIGIBLE_EXCESS = 1e-6  # over the loss's lower bound, relative to the objective's scale
STEP_TOLERANCES = 1e-11, 1e-8  # that Clarabel tries in turn


def find_minorant(problem: Problem, solution: Solution, primal: float, allowance: float) -> Minorant | None:
    """Return the affine function that replaces the Custom terms in the bound.

    None if the solution has no usable multipliers, or if their rounding could hide a gap of `allowance`.
    """
    if solution.conic_multipliers is None or (form := problem.custom_form) is None:
        return None
    if primal - problem.loss_lower_bound <= allowance and form.lower_bound == 0:
        return ZERO_MINORANT
    directions = _find_invariant_directions(problem, form.shared_count)
    if (multipliers := repair_multipliers(form, solution.conic_multipliers, directions)) is None:
        return None
    minorant = build_minorant(form, multipliers, get_coef_scales(problem), problem.data.score_scale)
    return minorant if minorant and minorant.rounding_error <= allowance else None


def _find_invariant_directions(problem: Problem, shared_count: int) -> Matrix | None:
    """Return the directions of the weights and the intercept along which only the Custom terms vary.

    A loss with a zero-sum dual ignores a shift of all outputs, so the minorant must have no slope there.
    """
    if not problem.loss.has_zero_sum_dual:
        return None
    (output_count,), penalty = problem.output_shape, problem.penalty
    is_invariant = np.ones(shared_count // output_count, dtype=bool)
    is_unpenalized = (penalty.l1 == 0) & (penalty.l2 == 0) & np.isinf(penalty.lower) & np.isinf(penalty.upper)
    is_invariant[: problem.data.coef_count] = False if penalty.has_ball or penalty.general else is_unpenalized
    shifts = sparse.kron(sparse.eye_array(len(is_invariant)), np.ones((output_count, 1)), format="csc")
    return shifts[:, is_invariant] if is_invariant.any() else None


def compute_prox_residual(
    problem: Problem, solution: Solution, candidate_dual: Array, penalty_value: float, scale: float
) -> float:
    """Return the duality gap, over `scale`, of the problem plus the proximal term Σ ρᵢ/2·(z′ᵢ − zᵢ)².

    It is zero exactly where the solution is optimal, and bounds the gain of any step of moderate length.
    `penalty_value` is the value of all penalties at the solution.
    """
    data, scale = problem.data, scale or 1.0
    z = data.compute_scores(solution.coef, solution.intercept)
    loss, terms = problem.compute_loss(z), problem.penalty
    excess = abs(loss + penalty_value - problem.loss_lower_bound)
    is_nonnegative = not (
        terms.general or problem.intercept_cost or any(term.penalty for term in terms.custom)
    )
    if is_nonnegative and excess <= NEGLIGIBLE_EXCESS * scale:
        return excess / scale

    domain = DualDomain(problem, problem.intercept_cost)
    moves_intercept = data.has_free_intercept and problem.model.reads_data
    theta = domain.project(candidate_dual) if moves_intercept else domain.repair(candidate_dual)
    if not (moves_intercept or domain.has_required_sum(theta)):
        return math.inf
    row_gap = abs(loss - problem.compute_dual_value(theta) + np.vdot(theta, z))
    row_gap += EPS * (abs(loss) + abs(penalty_value))
    step_value = _solve_proximal_step(problem, solution, theta, scale, moves_intercept)
    return float((row_gap + abs(penalty_value - step_value)) / scale)


def _solve_proximal_step(
    problem: Problem, solution: Solution, theta: Array, scale: float, moves_intercept: bool
) -> float:
    """Return the minimum of the penalties − θᵀ(z′ − z) + the proximal term. It is inf if that is unknown."""
    data, X = problem.data, problem.data.design.to_host()
    w = cp.Variable(solution.coef.shape)
    coef_scales = np.minimum(get_coef_scales(problem), np.abs(solution.coef).max() or math.inf)
    magnitudes: dict[Any, Any] = {w: coef_scales.reshape(w.shape)}
    step = cp.reshape(w - solution.coef, (data.coef_count, -1), order="C")
    intercept: Any = solution.intercept
    cost: Any = 0.0
    if moves_intercept:
        intercept = cp.Variable(problem.output_shape)
        magnitudes[intercept], intercept_step = data.score_scale, intercept - solution.intercept
        X, step = X.append_ones(), cp.vstack([step, cp.reshape(intercept_step, (1, -1), order="C")])
        cost = problem.intercept_cost * cp.sum(intercept_step)
    # A row resists in proportion to |θᵢ|, so one where the loss is flat cannot hold the step back.
    row_scales = np.sqrt(np.abs(theta) * np.abs(theta).sum() / (4 * STEP_LENGTH)) / scale
    for output, (dual, scales) in enumerate(
        zip(np.atleast_2d(theta.T), np.atleast_2d(row_scales.T), strict=True)
    ):
        metric = _compress_rows(X.scale_rows(scales))
        cost += scale * cp.sum_squares(metric @ step[:, output]) - (dual @ X) @ step[:, output]

    custom = build_custom_program(problem.penalty, data, w, intercept)
    others = [term for term in problem.model.regularizers if not term.is_opaque]
    parts = [term.build_cvxpy_term(w, data.layout) for term in others]
    objective = cp.Minimize(cost + custom.expression + sum(part.expression for part in parts))
    constraints = [each for _, each in custom.constraints]
    constraints += [each for part in parts for each in part.constraints.values()]
    named = {str(index): each for index, each in enumerate(constraints)}
    program = Equilibration.from_program(objective, named, magnitudes, scale).problem
    for tolerance in STEP_TOLERANCES:
        try:
            with suppress_warnings():
                program.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
        except cp.SolverError:
            continue
        if program.status == cp.OPTIMAL:
            return scale * program.solution.opt_val
    return math.inf


def _compress_rows(M: DesignOperator) -> Any:
    """Return a matrix with the same Gram matrix as M, and fewer rows if M is dense and tall."""
    return M.matrix if M.is_sparse or M.shape[0] <= M.shape[1] else compute_r_factor(M.to_dense())
