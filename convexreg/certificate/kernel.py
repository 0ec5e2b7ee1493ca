"""Statistics of a kernel problem.

The weights are w = Σ cᵢ·Φ(xᵢ), and the correlations are v = Σ θᵢ·Φ(xᵢ). The penalty is the same in every
direction, so both are represented by their two coordinates in the plane that they span.
"""

import math

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.certificate.rounding import estimate_kernel_rounding
from convexreg.operators.kernel.functions import Precomputed
from convexreg.problem.problem import Problem

PARALLEL_TOLERANCE = 16 * EPS  # of each entry of θ, within which it counts as a multiple of c
MAX_EXTENDED_PRECISION_ROWS = 3000
MAX_INDEFINITENESS_ERROR = 1e-3  # relative to the objective


def compute_kernel_coef(coef: Array, products: Array) -> Array:
    """Return the coordinates of w, shape (..., 2), from c and `products` = K·c along the last axis."""
    coordinates = np.zeros((*coef.shape[:-1], 2))
    coordinates[..., 0] = np.sqrt(np.maximum(np.vecdot(coef, products), 0.0))
    return coordinates


def compute_kernel_correlations(problem: Problem, coef: Array, products: Array, theta: Array) -> Array:
    """Return the coordinates of v, along w and across it. `products` is K·coef."""
    norm = math.sqrt(max(float(coef @ products), 0.0))
    ratio = theta @ coef / (coef @ coef) if norm else 0.0
    remainder = theta - ratio * coef
    if (np.abs(remainder) <= PARALLEL_TOLERANCE * np.abs(theta)).all():
        return np.array([ratio * norm, 0.0])
    along = remainder @ products / norm if norm else 0.0
    across = math.sqrt(max(remainder @ (problem.data.kernel_matrix @ remainder) - along**2, 0.0))
    return np.array([ratio * norm + along, across])


def pool_duplicate_rows(problem: Problem, theta: Array) -> Array:
    """Under a ball, add up the θ of equal rows: the ball would magnify the rounding of their cancellation."""
    if not problem.penalty.has_l2_ball:
        return theta
    return np.bincount(problem.data.first_duplicate_indices, theta, len(theta))


def bound_kernel_correlations(problem: Problem, v: Array, theta: Array) -> Array:
    """Return v lengthened by the rounding error of its square θᵀKθ, however small the weights are.

    A ball takes the root of that error. If the values of K are the data, extended precision reduces it.
    """
    data, error = problem.data, estimate_kernel_rounding(problem, theta, theta)
    is_exact = isinstance(data.kernel, Precomputed)
    if is_exact and problem.penalty.has_l2_ball and len(theta) <= MAX_EXTENDED_PRECISION_ROWS:
        extended = theta.astype(np.longdouble)
        square = extended @ (data.kernel_matrix.to_dense() @ extended)
        square += error * np.finfo(extended.dtype).eps / EPS
        return np.array([v[0], math.sqrt(max(square - v[0] ** 2, 0.0))])
    return np.array([v[0], math.sqrt(v[1] ** 2 + error)])


def estimate_indefiniteness_error(
    problem: Problem, coef: Array, theta: Array, scale: FloatOrArray
) -> FloatOrArray:
    """Return how far the negative eigenvalues of a precomputed kernel may move the objective.

    Such a matrix may be indefinite by its own rounding. Up to a fraction of `scale`, that counts as 0.
    """
    if not problem.data.indefiniteness:
        return 0.0
    error = problem.data.indefiniteness * np.vecdot(np.abs(coef), np.abs(theta)) / 2
    return np.where(error > MAX_INDEFINITENESS_ERROR * scale, error, 0.0)
