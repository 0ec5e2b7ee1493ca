"""Estimates of the rounding error in sums over the rows and in products with a kernel matrix."""

import math

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.losses.base import BoxLoss
from convexreg.problem.data import Data
from convexreg.problem.problem import Problem

SCORE_ROUNDING = 8 * EPS  # relative to the magnitudes of a score's terms and of its target
PROBE_STEP = 1e-12  # in typical scores
FLOOR_FACTOR = 1e8  # so that the default tol allows 100 rounding errors
MAX_TERM_MAGNITUDE = 1e4  # in typical scores; larger terms that cancel allow no more rounding


def estimate_product_rounding(data: Data) -> float:
    """Return the error of a sum over the rows, relative to the sum of its terms' magnitudes."""
    return EPS * (8 + math.sqrt(len(data.y)))


def estimate_kernel_rounding(problem: Problem, coef: Array, theta: Array) -> Array:
    """Return the rounding error of θᵀ·K·coef along the last axis. It matters where large values cancel."""
    kernel_matrix = problem.data.kernel_matrix
    return (np.abs(theta) @ kernel_matrix.feature_norms) * kernel_matrix.bound_product_error(coef)


def estimate_offset_rounding(theta: Array, offset: Array) -> Array:
    """Return the rounding error that a large offset adds to the two objectives, along the last axis."""
    return SCORE_ROUNDING * (np.abs(theta) * np.abs(offset)).sum(axis=-1)


def get_unconditional_floor(problem: Problem) -> float:
    """Return the objective's floor if it holds at any scores, and otherwise 0.

    It comes from the loss at z = 0, which says nothing of rounding if the loss can grow faster than z².
    """
    has_bounded_growth = problem.loss.is_piecewise_quadratic or not problem.data.has_identity_link
    return problem.objective_floor if has_bounded_growth else 0.0


@np.errstate(all="ignore")
def compute_local_floor(problem: Problem, linear_scores: Array) -> float:
    """Return the objective's floor, limited to a multiple of the loss's rounding error at these scores.

    That error is measured by second differences over a short step. They hold the noise of terms that cancel,
    and a curvature term that for the squared loss makes the limit about EPS times its value at z = 0.
    """
    if get_unconditional_floor(problem) or not problem.objective_floor:
        return problem.objective_floor
    data, z, step = problem.data, problem.add_offset(linear_scores), PROBE_STEP * problem.data.score_scale
    below, at, above = (problem.loss.compute_value(data.y, z + each) for each in (-step, 0.0, step))
    error = float(np.sum(data.sample_weight @ np.abs(below + above - 2 * at)))
    if problem.loss_lower_bound > -math.inf:
        error += EPS * abs(problem.loss_lower_bound)
    return min(problem.objective_floor, FLOOR_FACTOR * error) if math.isfinite(error) else 0.0


def compute_rounded_loss(problem: Problem, coef: Array, linear_scores: Array) -> float:
    """Return the loss, or 0 if moving each score by its rounding error makes it zero."""
    data, loss, value = problem.data, problem.loss, problem.compute_loss(linear_scores)
    is_minimal_at_zero = isinstance(loss, BoxLoss) or (not loss.is_smooth and problem.loss_lower_bound == 0)
    if not (value and is_minimal_at_zero):
        return value
    max_rounding = SCORE_ROUNDING * MAX_TERM_MAGNITUDE * data.score_scale
    origin_rounding = 2 * EPS * abs(data.y_origin)
    max_error = max_rounding + (np.max(origin_rounding) if problem.output_shape else origin_rounding)
    if loss.is_smooth:
        max_slope = max_error * data.total_weight
    else:
        lower, upper = problem.dual_bounds
        max_slope = (upper - lower).sum()
    if value > max_error * max_slope:
        return value

    if data.kernel:
        feature_norms = data.kernel_matrix.feature_norms
        terms = feature_norms * (feature_norms @ np.abs(coef))
    else:
        terms = abs(data.design) @ np.abs(coef)
    target_sizes = data.score_scale if loss.is_translation_invariant else np.abs(data.y)
    rounding = origin_rounding + np.minimum(
        SCORE_ROUNDING * (target_sizes + terms), max_rounding * target_sizes / data.score_scale
    )
    z = problem.add_offset(linear_scores)
    return value if loss.compute_value(data.y, z + np.clip(data.y - z, -rounding, rounding)).any() else 0.0
