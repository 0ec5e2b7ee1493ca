"""Move a dual point so that Xᵀθ takes given values on some columns.

An unpenalized column needs (Xᵀθ)ⱼ = 0 exactly, and a barely penalized one magnifies any error in it. No
scaling of θ repairs that. Arrays over the weights are flattened to shape (columns · outputs,).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.feasibility import get_coef_scales
from convexreg.certificate.least_change import compute_least_change
from convexreg.certificate.rounding import estimate_product_rounding
from convexreg.losses.base import BoxLoss
from convexreg.operators.base import DesignOperator
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem

UNPENALIZED_STEPS, PENALIZED_STEPS = 4, 2
MIN_COLUMN_LIMIT = 500  # up to this many free columns, or twice the rows, are projected
NEGLIGIBLE_DUAL = 16 * EPS  # relative to the largest entry of θ
INPUT_ROUNDING = 8 * EPS  # of an entry of X, relative to its magnitude before centering


@dataclass(frozen=True, eq=False)
class DualProjector:
    """Projects the dual points of one solution.

    Attributes
    ----------
    domain : DualDomain
    scores : ndarray of shape (rows,) or (rows, outputs)
        The solution's linear scores.
    slope, slope_magnitudes : float or ndarray of shape (weights,)
        What the Custom and general terms subtract from Xᵀθ, and what its rounding is relative to.
    is_absorbed : bool or ndarray of shape (weights,)
        Whether a general term penalizes the weight, and so absorbs any error in its entry of Xᵀθ.
    """

    domain: DualDomain
    scores: Array
    slope: FloatOrArray = 0.0
    slope_magnitudes: FloatOrArray = 0.0
    is_absorbed: Array | np.bool = np.False_

    def iterate_points(
        self, w: Array, theta: Array, v: Array, h: CombinedPenalty
    ) -> Iterator[tuple[Array, Array]]:
        """Yield feasible points near θ, each with its v = Xᵀθ − slope, for the weights w under h."""
        problem = self.domain.problem
        step = get_coef_scales(problem) ** 2 / max(np.abs(theta).sum() * problem.data.score_scale, 1e-100)
        stepped = h.compute_prox(w + step * v, step)
        is_free = ~h.is_nondifferentiable(stepped) & ~(self.is_absorbed & (w == 0))
        is_unpenalized = np.broadcast_to((h.l1 == 0) & (h.l2 == 0) & ~self.is_absorbed, w.shape)
        if is_unpenalized.any():
            yield self._project(theta, is_free & is_unpenalized, np.zeros_like(w), h, UNPENALIZED_STEPS)
        max_columns = max(2 * theta.size, MIN_COLUMN_LIMIT)
        if (is_free & ~is_unpenalized).any() and np.count_nonzero(is_free) <= max_columns:
            yield self._project(theta, is_free, h.l1 * np.sign(stepped) + 2 * h.l2 * w, h, PENALIZED_STEPS)

    def _project(
        self, theta: Array, mask: Array, target: Array, h: CombinedPenalty, step_count: int
    ) -> tuple[Array, Array]:
        """Take Newton steps on θ toward v = `target` on `mask`. Return the feasible θ and its v."""
        problem, (lower, upper) = self.domain.problem, h.get_conjugate_domain()
        if problem.data.design.is_sparse:
            theta = self.domain.repair(_zero_negligible(theta))
        v = self._compute_rounded_correlations(theta, mask, target)
        for uses_gram, is_refinement in _list_steps(problem, step_count):
            # No scaling of θ brings these into the conjugate's domain.
            mask = mask | ((np.clip(v, lower, upper) == 0) & (v != 0) & ~self.is_absorbed)
            if np.array_equal(v[mask], target[mask]) or not np.isfinite(target - v).all():
                break
            row_weights = compute_projection_weights(problem, theta, self.scores)
            target_weights = np.broadcast_to(2 * h.l2, v.shape)
            change, slack = compute_least_change(
                self.domain, theta, row_weights, mask, target - v, target_weights, uses_gram
            )
            theta = self.domain.repair(_zero_negligible(theta + change) if is_refinement else theta + change)
            target = target - slack
            v = self._compute_rounded_correlations(theta, mask, target)
        return theta, v

    def _compute_rounded_correlations(self, theta: Array, mask: Array, target: Array) -> Array:
        """Return v = Xᵀθ − slope, set to `target` on `mask` where only rounding separates the two."""
        problem, data, absolute = self.domain.problem, self.domain.problem.data, np.abs(theta)
        if problem.loss.has_zero_sum_dual:  # each entry of a row carries the rounding of the row's sum
            absolute = np.broadcast_to(absolute.max(axis=1, keepdims=True), theta.shape).copy()
        v = data.design.rmatmat(theta).ravel() - self.slope
        # Entry by entry: a bound by norms would let one huge cell, in a row with θ = 0, excuse its column.
        magnitudes = self._absolute_design.rmatmat(absolute).ravel() + self.slope_magnitudes
        shifted = np.multiply.outer(data.column_shifts, absolute.sum(axis=0)).ravel()
        rounding = estimate_product_rounding(data) * magnitudes + INPUT_ROUNDING * (magnitudes + shifted)
        return np.where(mask & (np.abs(v - target) <= rounding), target, v)

    @cached_property
    def _absolute_design(self) -> DesignOperator:
        return abs(self.domain.problem.data.design)


def compute_projection_weights(problem: Problem, theta: Array, scores: Array | None = None) -> Array:
    """Return how freely each entry of θ can move: the loss's curvature, or its slack in the dual domain.

    Where that domain is unbounded, the curvature is taken at the linear `scores` if they are given.
    """
    loss, slack = problem.loss, DualDomain(problem).compute_slack(theta)
    weights = problem.data.sample_weight[:, None] if problem.output_shape else problem.data.sample_weight
    if isinstance(loss, BoxLoss) and loss.quadratic_coefficient:
        return np.where(slack > 0, weights / loss.quadratic_coefficient, 0.0)
    if isinstance(loss, BoxLoss) and loss.epsilon:
        return np.minimum(slack, np.abs(theta))
    is_bounded = slack < math.inf
    if scores is not None and loss.is_smooth and not is_bounded.all():
        curvatures = problem.compute_hessian_diagonal(scores)
        weights = curvatures if np.isfinite(curvatures).all() else weights
    return np.where(is_bounded, slack, weights)


def _list_steps(problem: Problem, step_count: int) -> list[tuple[bool, bool]]:
    """Return, for each step, whether it solves by the Gram matrix, and whether it refines such a solve."""
    gram_steps = [(True, False), (True, True)] if problem.data.prefers_gram_matrix else []
    return gram_steps + [(False, index > 0) for index in range(step_count)]


def _zero_negligible(theta: Array) -> Array:
    """A column that only exactly fitted rows touch needs their θ to be zero, not just small."""
    return np.where(np.abs(theta) < NEGLIGIBLE_DUAL * np.abs(theta).max(axis=0), 0.0, theta)
