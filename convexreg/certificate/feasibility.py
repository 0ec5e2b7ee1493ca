"""Residuals of the primal and the dual constraints, each free of units."""

import math

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.certificate.conditions import Residuals
from convexreg.losses.base import BoxLoss, Loss
from convexreg.losses.magnitudes import compute_spread, select_quantile
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem


def has_score_constraints(problem: Problem) -> bool:
    """Return whether the loss is infinite at some scores, as a hard margin is. Its value omits that."""
    loss = problem.loss
    if not isinstance(loss, BoxLoss) or loss.quadratic_coefficient:
        return False
    return any(np.isinf(bound).any() for bound in problem.dual_bounds)


def get_coef_scales(problem: Problem) -> Array:
    """Return the typical magnitude of each entry of the flattened weights."""
    scales = problem.data.coef_scales
    return np.repeat(scales, math.prod(problem.output_shape)) if problem.output_shape else scales


def compute_score_residuals(problem: Problem, y: Array, z: Array, row_indices: Array) -> dict[str, Residuals]:
    """Return the violation of a loss that is a constraint, at scores z that include the offset.

    A soft margin has none, since its slack is defined as ξ = max(0, 1 − yz).
    """
    loss = problem.loss
    if not (isinstance(loss, BoxLoss) and (loss.has_margin or has_score_constraints(problem))):
        return {}
    violations = loss.compute_violation(y, z)
    if loss.has_margin:
        return {"primal feasibility (margin)": Residuals.from_rows(violations, row_indices)}
    if problem.output_shape:
        violations = violations.max(axis=-1)
    y = y.ravel()
    scale = min(compute_spread(y, select_quantile(y, 0.5)) or math.inf, problem.data.score_scale)
    return {"primal feasibility (scores)": Residuals.from_rows(violations / scale, row_indices)}


def compute_intercept_residuals(problem: Problem, intercept: FloatOrArray) -> dict[str, Residuals]:
    """Return the magnitude of an intercept that the model does not have."""
    if problem.data.has_free_intercept or not np.count_nonzero(intercept):
        return {}
    magnitude = np.max(np.abs(intercept)) if problem.output_shape else np.abs(intercept)
    return {"primal feasibility (intercept)": Residuals(magnitude / problem.data.score_scale)}


def compute_constraint_residuals(
    problem: Problem, penalty: CombinedPenalty, w: Array, active_columns: Array | slice
) -> dict[str, Residuals]:
    """Return the violations of the balls, the bounds and the count of nonzeros. w is (..., weights)."""
    residuals = {}
    for ball in penalty.balls:
        if w.ndim == 1 and ball.budget == 0:
            excess = np.max(np.abs(w) / get_coef_scales(problem), axis=-1)
        else:
            excess = np.maximum(ball.compute_norm(w[..., active_columns]) / ball.budget - 1, 0.0)
        residuals[ball.key] = Residuals(excess)
    if penalty.has_bounds:
        nearest = np.clip(w, penalty.lower, penalty.upper)
        scales = np.minimum(np.where(nearest == 0, np.inf, np.abs(nearest)), get_coef_scales(problem))
        violations = np.abs(w - nearest) / scales
        residuals["bounds"] = Residuals.from_columns(violations, math.prod(problem.output_shape))
    if penalty.max_nonzeros is not None:
        residuals["nonzeros"] = Residuals(np.maximum(np.count_nonzero(w, axis=-1) - penalty.max_nonzeros, 0))
    return {f"primal feasibility ({name})": each for name, each in residuals.items()}


def compute_dual_residuals(
    loss: Loss, y: Array, theta: Array, projected: Array, row_indices: Array
) -> dict[str, Residuals]:
    """Return the distance from θ to its projection onto the dual domain, both of shape (..., rows).

    For the hinge these are α ≥ 0, and α + μ = C for some μ ≥ 0.
    """
    largest = np.abs(theta).max(axis=-1, keepdims=True)
    excess = (theta - projected) / np.where(largest > 0, largest, 1.0)
    if not loss.has_margin:
        return {"dual feasibility": Residuals.from_rows(np.abs(excess), row_indices)}
    excess *= y
    return {
        "stationarity (slack)": Residuals.from_rows(np.maximum(excess, 0), row_indices),
        "dual feasibility": Residuals.from_rows(np.maximum(-excess, 0), row_indices),
    }
