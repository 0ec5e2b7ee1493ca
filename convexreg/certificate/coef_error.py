"""Bounds on each weight's distance from the optimum, from the bound Δ on the objective's excess.

If the objective is a convex function plus wᵀHw, a feasible w at distance d from an optimum has dᵀHd ≤ Δ, so
|dⱼ| ≤ √(Δ·(H⁻¹)ⱼⱼ). Zeros are proven by safe screening, as in Ndiaye, Fercoq, Gramfort and Salmon (2017),
Gap safe screening rules for sparsity enforcing penalties.
"""

import math

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.kkt import KktInputs
from convexreg.losses.base import BoxLoss, Loss

MAX_VIOLATION = 1e-12  # a solution that is infeasible by more than rounding has no bound
ROUNDING_FACTOR = 16  # on the estimated rounding errors, which the gap does not include
ENTROPY_CURVATURE = 0.25


def bound_coef_errors(inputs: KktInputs, excess: float, violation: float) -> Array:
    """Return the bound for each flattened weight, which is inf where none is proven.

    Parameters
    ----------
    inputs : KktInputs
        Of one solution to a convex problem without a kernel.
    excess : float
        A bound on its objective less the optimum.
    violation : float
        Its largest relative violation of a constraint.
    """
    w, dual, penalty = inputs.coef, inputs.dual, inputs.penalty
    errors = np.full(len(w), math.inf)
    if not (violation <= MAX_VIOLATION and excess < math.inf):
        return errors
    precision = ROUNDING_FACTOR * EPS * (8 + math.sqrt(dual.row_count))
    column_rms = np.repeat(dual.column_rms, dual.output_count)
    score_error = precision * (dual.score_scale + np.abs(w) @ column_rms)
    ball_terms = sum(inputs.multipliers[ball.key] * ball.budget for ball in penalty.balls if ball.budget)
    excess += (violation + precision) * (2 * inputs.scale + ball_terms) + score_error * dual.magnitude
    correlation_errors = precision * dual.magnitude * column_rms

    is_zero = _screen_weights(inputs, excess, column_rms, correlation_errors)
    errors[is_zero] = np.abs(w[is_zero])
    is_varying = ~(is_zero & (w == 0))
    inverse_diagonal = _bound_inverse_diagonal(inputs, is_varying, precision)
    # The bound takes entries of Xᵀθ within their rounding as exact, which may move the optimum.
    is_bounded = inverse_diagonal < math.inf
    shift = correlation_errors[is_varying][is_bounded] @ np.sqrt(inverse_diagonal[is_bounded])
    with np.errstate(invalid="ignore"):
        distances = (math.sqrt(excess) + shift) * np.sqrt(inverse_diagonal)
    errors[is_varying] = np.fmin(errors[is_varying], distances)
    return errors


def _screen_weights(inputs: KktInputs, excess: float, column_rms: Array, correlation_errors: Array) -> Array:
    """Return a mask of the weights that are zero at every optimum.

    If ℓ″ ≤ L, the dual point θ = −∇F is within √(2·L·Δ) of the optimal one, in the norm √(Σ θᵢ²/sᵢ).
    """
    dual, penalty = inputs.dual, inputs.penalty
    curvature = _get_max_curvature(dual.loss)
    if (
        dual.correlations is None
        or penalty.custom
        or penalty.general
        or math.inf in (curvature, dual.shrinkage)
    ):
        return np.zeros(len(inputs.coef), dtype=bool)
    radius = math.sqrt(2 * curvature) * (math.sqrt(excess) + dual.shrinkage * math.sqrt(inputs.scale))
    largest = np.abs(dual.correlations) + radius * math.sqrt(dual.total_weight) * column_rms
    return (largest + correlation_errors < penalty.l1) & (penalty.lower <= 0) & (penalty.upper >= 0)


def _get_max_curvature(loss: Loss) -> float:
    if not loss.has_zero_minimum:  # the objective's scale must bound Σ θᵢ²/(2·L·sᵢ)
        return math.inf
    if isinstance(loss, BoxLoss) and loss.quadratic_coefficient:
        return 1 / loss.quadratic_coefficient
    return ENTROPY_CURVATURE if loss.has_entropy_dual else math.inf


def _bound_inverse_diagonal(inputs: KktInputs, mask: Array, precision: float) -> Array:
    """Return an upper bound on (H⁻¹)ⱼⱼ for H on `mask`: the L2 penalty, plus XᵀSX under least squares."""
    l2, moments = np.broadcast_to(inputs.penalty.l2, mask.shape)[mask], inputs.dual.moments
    bounds = np.divide(1, l2, out=np.full(len(l2), math.inf), where=l2 > 0)
    if moments is None or not mask.any():
        return bounds
    squares = moments.sums.diagonal()[1:-1][mask]
    scales = np.sqrt(np.where(squares + l2 > 0, squares + l2, 1.0))
    eigenvalues, vectors = np.linalg.eigh(
        (moments.xx[mask][:, mask] + np.diag(l2)) / np.outer(scales, scales)
    )
    eigenvalues -= precision * len(l2)
    if eigenvalues[0] <= 0:
        return bounds
    return np.minimum(bounds, vectors**2 @ (1 / eigenvalues) / scales**2)
