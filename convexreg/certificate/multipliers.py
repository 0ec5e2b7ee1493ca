"""Lagrange multipliers of the balls. Any that are nonnegative give a true bound."""

import math
from collections.abc import Sequence

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.penalties.combined import L1_BALL_KEY, L2_BALL_KEY, CombinedPenalty, NormBall

MAX_RELATIVE_SLACK = 1e-3  # a ball with more slack than this has the multiplier 0
SLACK_ROUNDING = 1e3 * EPS
MIN_SQUARED_SINE = 1e-14  # between the two norms' gradients; below it they count as parallel
BISECTION_STEPS = 45
MAX_WEIGHT = 1e140  # keeps the square of an infinite maximizer finite


@np.errstate(invalid="ignore", divide="ignore")
def estimate_ball_multipliers(
    penalty: CombinedPenalty, w: Array, v: Array, scale: FloatOrArray
) -> dict[str, FloatOrArray]:
    """Return the λ ≥ 0 that best fit stationarity, v = ∇g(w) + Σ λ·∇norm(w). A slack ball's is exactly 0.

    Parameters
    ----------
    penalty : CombinedPenalty
    w, v : ndarray of shape (..., weights)
        The weights, and Xᵀθ.
    scale : float or ndarray of shape (...)
        The magnitude of the objective.
    """
    balls = penalty.balls
    if not balls:
        return {}
    if penalty.has_zero_budget and w.ndim == 1:
        return {ball.key: 0.0 for ball in balls} | compute_zero_budget_multiplier(penalty, v)

    slacks = [1 - ball.compute_norm(w) / ball.budget for ball in balls]
    row_scale = ~penalty.is_nondifferentiable(w)
    if balls[0].power == 1:  # discount the weights that are nonzero only by a solver's tolerance
        row_scale = row_scale * np.where(slacks[0] <= MAX_RELATIVE_SLACK, np.sqrt(np.abs(w)).T, 1.0).T
    gradients = [ball.compute_gradient(w) * row_scale for ball in balls]
    if len(balls) > 1:  # a slack ball must not explain any of v
        gradients = [
            np.where(slack <= MAX_RELATIVE_SLACK, gradient.T, 0.0).T
            for gradient, slack in zip(gradients, slacks, strict=True)
        ]
    estimates = _solve_nonnegative_least_squares(gradients, (v - penalty.compute_gradient(w)) * row_scale)
    multipliers = {}
    for ball, slack, estimate in zip(balls, slacks, estimates, strict=True):
        # Of the relative slack and the relative multiplier, the smaller one is taken to be zero.
        is_active = (slack <= SLACK_ROUNDING) | (slack * scale <= estimate * ball.budget)
        multipliers[ball.key] = np.where(is_active & (slack <= MAX_RELATIVE_SLACK), estimate, 0.0)[()]
    return multipliers


def compute_zero_budget_multiplier(penalty: CombinedPenalty, v: Array) -> dict[str, FloatOrArray]:
    """Return the least multiplier that keeps w at zero, for the ball whose budget is zero."""
    if penalty.l1_budget != 0:
        return {L2_BALL_KEY: math.inf}
    can_move = np.where(v > 0, penalty.upper > 0, penalty.lower < 0)
    return {L1_BALL_KEY: np.max(np.abs(v) - penalty.l1, axis=-1, where=can_move, initial=0.0)}


def _solve_nonnegative_least_squares(columns: Sequence[Array], b: Array) -> list[Array]:
    """Minimize ‖Σ xₖ·columnsₖ − b‖ over x ≥ 0 along the last axis, for one or two columns."""
    if len(columns) == 1:  # fmax turns the 0/0 of a zero column into 0
        return [np.fmax(np.vecdot(columns[0], b) / np.vecdot(columns[0], columns[0]), 0.0)]
    norms = [np.sqrt(np.vecdot(column, column)) for column in columns]
    norms = [np.where(norm > 0, norm, 1.0) for norm in norms]
    products = [np.vecdot(column, b) / norm for column, norm in zip(columns, norms, strict=True)]
    cosine = np.vecdot(*columns) / norms[0] / norms[1]
    unconstrained = (np.array(products) - cosine * np.array(products[::-1])) / (1 - cosine**2)
    is_interior = (1 - cosine**2 > MIN_SQUARED_SINE) & (unconstrained >= 0).all(axis=0)
    prefers_first = np.asarray(products[0] >= products[1])
    on_axis = np.where([prefers_first, ~prefers_first], np.maximum(products, 0.0), 0.0)
    return list(np.where(is_interior, unconstrained, on_axis) / norms)


def optimize_ball_multipliers(penalty: CombinedPenalty, v: Array) -> dict[str, FloatOrArray]:
    """Return the λ that maximize the bound for one v: the least that keep h*'s maximizer in the balls."""
    return _bisect_multipliers(penalty, v, penalty.balls)


def _bisect_multipliers(
    penalty: CombinedPenalty, v: Array, balls: Sequence[NormBall]
) -> dict[str, FloatOrArray]:
    if not balls:
        return {}
    ball, *inner_balls = balls

    def try_multiplier(multiplier: float) -> dict[str, FloatOrArray] | None:
        """Return all multipliers if this one is large enough."""
        h = penalty.add_norm(ball.power, multiplier)
        inner = _bisect_multipliers(h, v, inner_balls)
        w = np.minimum(np.abs(h.build_lagrangian(inner)[0].compute_conjugate_maximizer(v)), MAX_WEIGHT)
        return {ball.key: multiplier} | inner if ball.compute_norm(w) <= ball.budget else None

    low, high = 0.0, float(np.abs(v).max() if ball.power == 1 else 8 * math.sqrt(v @ v / ball.budget))
    best = try_multiplier(low)
    if best:
        return best
    for _ in range(BISECTION_STEPS):
        middle = math.sqrt(low * high) if low else high / 1e3
        if multipliers := try_multiplier(middle):
            high, best = middle, multipliers
        else:
            low = middle
    return best or {ball.key: high} | _bisect_multipliers(penalty, v, inner_balls)
