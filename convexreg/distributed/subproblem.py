"""The client's part of a Newton step: minimize the loss's quadratic model under the regularizers.

Vectors hold the weights and then the intercept, which is zero if the model has none.
"""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.multipliers import estimate_ball_multipliers
from convexreg.distributed.derivatives import LossDerivatives
from convexreg.distributed.summaries import build_surrogate_rows
from convexreg.driver.loop import solve_problem
from convexreg.driver.planner import plan_solvers
from convexreg.linalg.factorizations import compute_r_factor, solve_positive_definite
from convexreg.losses.regression import Squared
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.dataset import Dataset
from convexreg.problem.preparation import prepare_data
from convexreg.problem.problem import Problem
from convexreg.results.building import build_fit
from convexreg.solvers.base import SolverOptions

MIN_EIGENVALUE_RATIO = 1e-13  # of the scaled Hessian, so that the quadratic model is strictly convex
MIN_SUBPROBLEM_TOL = 1e-6


def minimize_quadratic_model(
    problem: Problem, hessian: Array, negative_gradient: Array, w: Array, options: SolverOptions
) -> Array:
    """Return the minimizer, under the problem's regularizers, of the loss's expansion about `w`."""
    if problem.penalty.is_quadratic:
        return w + _compute_free_step(problem, problem.penalty, hessian, negative_gradient, w)
    subproblem = _build_least_squares_problem(problem, hessian, negative_gradient, w)
    # A step need not be certified, so the slower solvers that "auto" falls back on are not tried.
    solver = next(iter(plan_solvers(subproblem, "auto")))
    options = SolverOptions(max(options.tol, MIN_SUBPROBLEM_TOL), options.deadline)
    fit = build_fit(subproblem, solve_problem(subproblem, solver, options))
    return np.append(fit.predictor.coef, fit.intercept)


def compute_dual_correction(problem: Problem, derivatives: LossDerivatives, w: Array, scale: float) -> Array:
    """Return the step along which the dual estimates become stationary for `w`.

    On large columns the gap magnifies their error so much that the step may be below the resolution of `w`.
    """
    coef, correlations = w[: problem.data.coef_count], derivatives.row_sums.correlations.sum(axis=0)
    multipliers = estimate_ball_multipliers(problem.penalty, coef, correlations[: len(coef)], scale)
    lagrangian, _ = problem.penalty.build_lagrangian(multipliers)
    return _compute_free_step(problem, lagrangian, derivatives.hessian, correlations, w)


def _compute_free_step(
    problem: Problem, penalty: CombinedPenalty, hessian: Array, negative_gradient: Array, w: Array
) -> Array:
    """Return Newton's step on the weights at which `penalty` is differentiable."""
    data, step = problem.data, np.zeros_like(w)
    coef = w[: data.coef_count]
    padding = 0, len(w) - len(coef)  # for an intercept that is not among the penalized weights
    is_free = np.pad(~penalty.is_nondifferentiable(coef), padding, constant_values=data.has_free_intercept)
    diagonal = np.pad(np.full_like(coef, 2 * penalty.l2), padding)
    residual = negative_gradient - np.pad(penalty.compute_gradient(coef), padding)
    if is_free.any():
        free_hessian = hessian[np.ix_(is_free, is_free)]
        step[is_free] = solve_positive_definite(free_hessian, diagonal[is_free], residual[is_free])
    return step


def _build_least_squares_problem(
    problem: Problem, hessian: Array, negative_gradient: Array, w: Array
) -> Problem:
    """Return the problem whose loss ‖A·x − targets‖² is the quadratic model, up to a constant."""
    data = problem.data
    column_rms = np.asarray(data.column_rms)[: len(w) - 1]
    scales = np.append(np.where(column_rms > 0, column_rms, 1.0), 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    reference = max(eigenvalues[-1], problem.null_objective / data.score_scale**2, 1e-100)
    roots = np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE_RATIO * reference) / 2)
    A = roots[:, None] * eigenvectors.T * scales
    targets = A @ w + (negative_gradient / scales) @ eigenvectors / (2 * roots)
    square = np.pad(np.c_[A[:, -1], A[:, :-1], targets], ((0, 1), (0, 0)))
    Z, sample_weight = build_surrogate_rows(compute_r_factor(square))
    model = problem.model.replace(loss=Squared(), features=())
    return Problem(model, prepare_data(model, Dataset.from_arrays(Z[:, :-1], Z[:, -1], sample_weight)))
