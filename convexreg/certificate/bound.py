"""Lower bounds by weak duality, and the certificates that they give.

For every θ in the loss's dual domain, with Σθ = c if the intercept is free, and all multipliers λ ≥ 0,

    optimum ≥ Σ sᵢ·dual_value(yᵢ, θᵢ/sᵢ) − θᵀoffset − h*(Xᵀθ − Σ uₖ) − Σ gₖ*(uₖ) − Σ λ·budget.

h is the separable penalty with each ball replaced by λ times its norm, and the uₖ are any vectors in the
domains of the other terms' conjugates gₖ*. So a poor θ, λ or uₖ makes the bound weak, never false.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.certificate.conditions import compute_max_violation
from convexreg.certificate.kkt import KktInputs
from convexreg.certificate.multipliers import estimate_ball_multipliers, optimize_ball_multipliers
from convexreg.certificate.statistics import (
    ALL_COLUMNS,
    DualPoint,
    LossStatistics,
    PenaltyStatistics,
    sum_weighted_squares,
)
from convexreg.certificate.verdict import CertificateBatch, ObjectiveBounds
from convexreg.penalties.combined import CombinedPenalty

ACTIVE_BALL_TOLERANCE = 1e-6  # the relative slack up to which a ball reports an optimized multiplier

type Multipliers = dict[str, FloatOrArray]


class ExternalBound(NamedTuple):
    """A lower bound that does not come from a dual point."""

    value: float
    basis: str


NO_BOUND = ExternalBound(-math.inf, "none")


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # a result that is not finite fails
def certify_batch(
    loss: LossStatistics, penalty: PenaltyStatistics, tol: float, external_bound: ExternalBound | None = None
) -> CertificateBatch:
    """Turn the statistics of a batch of solutions, or of one, into gaps and verdicts.

    Parameters
    ----------
    loss : LossStatistics
    penalty : PenaltyStatistics
    tol : float
    external_bound : ExternalBound, optional
        Replaces the bound by duality. It is required if `penalty.minorant` is None.

    Returns
    -------
    CertificateBatch
    """
    primal, size = loss.value + penalty.value, loss.size + penalty.size
    scale = np.maximum(size, loss.floor)
    multipliers = _estimate_multipliers(loss, penalty, scale)
    if external_bound is None:
        required = primal - tol * scale + loss.rounding_error
        bound, multipliers = _find_lower_bound(loss, penalty, multipliers, required)
        dual, basis = bound - loss.rounding_error, "duality"
    else:
        dual, basis = external_bound
    residuals = loss.residuals | penalty.residuals
    return CertificateBatch.from_bounds(
        ObjectiveBounds(primal, dual, size, loss.floor),
        tol,
        compute_max_violation(residuals.values()),
        basis,
        evidence=KktInputs(
            penalty.coef, penalty.penalty, multipliers, loss.summary, scale, residuals, penalty.subgradients
        ),
        multipliers=multipliers,
        kernel_norm=penalty.kernel_norm,
        loss_value=loss.value,
    )


def _estimate_multipliers(
    loss: LossStatistics, penalty: PenaltyStatistics, scale: FloatOrArray
) -> Multipliers:
    if penalty.minorant is None or not penalty.penalty.has_ball:
        return {}
    columns, terms = penalty.active_columns, penalty.penalty
    terms = terms if columns is ALL_COLUMNS else terms.take_columns(columns)
    w, v = penalty.coef[..., columns], loss.correlations[..., columns]
    return estimate_ball_multipliers(terms, w, v, scale) | penalty.multipliers


def _find_lower_bound(
    loss: LossStatistics, penalty: PenaltyStatistics, multipliers: Multipliers, required: FloatOrArray
) -> tuple[FloatOrArray, Multipliers]:
    """Return the highest bound found until all entries reach `required`, and the multipliers to report."""
    highest: FloatOrArray = -math.inf
    for bound, reported in _iterate_lower_bounds(loss, penalty, multipliers):
        highest = np.fmax(highest, bound)
        if (highest >= required).all():
            return highest, reported
    return highest, multipliers


def _iterate_lower_bounds(
    loss: LossStatistics, penalty: PenaltyStatistics, multipliers: Multipliers
) -> Iterator[tuple[FloatOrArray, Multipliers]]:
    """Yield lower bounds, the cheapest first, each with the multipliers to report if it is sufficient."""
    terms = penalty.penalty
    h, constant = terms.build_lagrangian(multipliers)
    points = loss.iterate_dual_points(h)
    first = next(points)
    yield _compute_dual_objective(first, h, penalty) - constant, multipliers
    yield loss.lower_bound + _compute_penalty_minimum(penalty), multipliers
    is_single = first.correlations.ndim == 1  # the bisection is not vectorized
    if multipliers and is_single and not (penalty.multipliers or terms.has_zero_budget):
        optimized = optimize_ball_multipliers(terms, first.correlations)
        optimized_h, optimized_constant = terms.build_lagrangian(optimized)
        reported = multipliers | {
            ball.key: optimized[ball.key]
            for ball in terms.balls
            if ball.compute_norm(penalty.coef) >= (1 - ACTIVE_BALL_TOLERANCE) * ball.budget
        }
        yield _compute_dual_objective(first, optimized_h, penalty) - optimized_constant, reported
    for point in points:
        yield _compute_dual_objective(point, h, penalty) - constant, multipliers


def _compute_dual_objective(point: DualPoint, h: CombinedPenalty, penalty: PenaltyStatistics) -> FloatOrArray:
    """Return the dual objective at t times the dual variables, for the largest t ≤ 1 that keeps it finite."""
    assert penalty.minorant is not None
    v, subgradients = point.correlations, penalty.subgradients
    if subgradients is None:
        t, conjugate = _scale_into_domain(v, h)
    else:
        subgradients, v = subgradients.absorb_excess(v, h)
        max_scale = subgradients.compute_max_scale()
        t, conjugate = _scale_into_domain(max_scale * v, h)
        t = t * max_scale
        conjugate = conjugate + subgradients.compute_conjugate(float(t))
    return point.compute_value(t) - conjugate + penalty.minorant.compute_level(t)


def _compute_penalty_minimum(penalty: PenaltyStatistics) -> FloatOrArray:
    """Return the penalties' part of the dual objective at θ = 0."""
    assert penalty.minorant is not None
    h, constant = penalty.penalty.build_lagrangian(penalty.multipliers)
    minimum = penalty.minorant.lower_bound - constant
    if h.has_bounds:
        minimum -= h.compute_conjugate(np.zeros(penalty.coef.shape[-1]))
    if penalty.subgradients is not None:
        minimum -= penalty.subgradients.compute_conjugate(0.0)
    return minimum


def _scale_into_domain(v: Array, h: CombinedPenalty) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the largest t ≤ 1 at which h*(t·v) is finite, and h*(t·v)."""
    if not h.has_bounds:  # closed forms for ridge, the elastic net and the lasso
        if not h.has_l2:
            if v.ndim > 1 and np.shape(h.l1)[-1:] in ((), (1,)):  # only each entry's largest |vⱼ| matters
                v = np.stack([v.max(axis=1), v.min(axis=1)], axis=1)
            magnitudes = np.abs(v)
            ratios = np.divide(h.l1, magnitudes, out=np.ones(v.shape), where=~(magnitudes <= h.l1))
            return ratios.min(axis=-1), 0.0
        if isinstance(h.l2, float) or h.l2.all():
            excess = np.maximum(np.abs(v) - h.l1, 0.0) if h.has_l1 else v
            return 1.0, sum_weighted_squares(excess, 0.25 / h.l2)
    if v.ndim > 1 and np.all(h.lower <= 0) and np.all(h.upper >= 0):  # then |vⱼ| ≤ l1 contributes nothing
        columns = np.flatnonzero(~(np.abs(v) <= h.l1).all(axis=0))
        v, h = v[:, columns], h.take_columns(columns)
    lower, upper = h.get_conjugate_domain()
    clipped = np.clip(v, lower, upper)
    t = np.divide(clipped, v, out=np.ones_like(v), where=clipped != v).min(axis=-1, initial=1.0)
    return t, h.compute_conjugate(np.clip(t[..., None] * v, lower, upper))
