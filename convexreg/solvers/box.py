"""The dual constraints of a box loss, which SMO and the augmented Lagrangian share."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.losses.base import BoxLoss
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution

BOUND_TOLERANCE = 1e-8  # relative to the largest |θ|
MIN_RESCALED_MARGIN = 0.5


class DualBox(NamedTuple):
    """Row i's loss is the maximum of θ·(yᵢ − zᵢ) − epsilon·|θ| − qᵢ·θ²/2 over lowerᵢ ≤ θ ≤ upperᵢ.

    Attributes
    ----------
    lower, upper : ndarray of shape (rows,)
    quadratic_coefficients : ndarray of shape (rows,)
        The qᵢ, which are all positive for a smooth loss and all zero otherwise.
    epsilon : float
    """

    lower: Array
    upper: Array
    quadratic_coefficients: Array
    epsilon: float

    @classmethod
    def from_problem(cls, problem: Problem) -> DualBox:
        """Return the box of a problem whose loss is a BoxLoss, with the sample weights applied."""
        loss = problem.loss
        assert isinstance(loss, BoxLoss)
        return cls(
            *problem.dual_bounds, loss.quadratic_coefficient / problem.data.sample_weight, loss.epsilon
        )

    def round_to_bounds(self, theta: Array) -> Array:
        """Return θ with the entries within BOUND_TOLERANCE of a bound or of zero set to that value."""
        tolerance = BOUND_TOLERANCE * np.abs(theta).max()
        for breakpoints in self.lower, self.upper, 0.0:
            theta = np.where(np.abs(theta - breakpoints) <= tolerance, breakpoints, theta)
        return theta

    def divide_by_ridge(self, ridge: float) -> DualBox:
        """Return the box of c = θ/ridge, the coefficients of the rows in w = Σ cᵢ·xᵢ."""
        return DualBox(
            self.lower / ridge, self.upper / ridge, self.quadratic_coefficients * ridge, self.epsilon
        )

    def convert_to_dual(self, c: Array, ridge: float) -> Array:
        """Return θ = ridge·c, exactly at a bound where c is."""
        theta = np.where(c == self.lower / ridge, self.lower, c * ridge)
        return np.where(c == self.upper / ridge, self.upper, theta)

    def take_rows(self, rows: Array | slice) -> DualBox:
        """Return the box of `rows`."""
        return DualBox(self.lower[rows], self.upper[rows], self.quadratic_coefficients[rows], self.epsilon)


def get_linear_term(problem: Problem) -> Array:
    """Return the coefficient of θ in a box loss's dual objective: y, minus the offset if there is one."""
    data = problem.data
    return data.y if data.offset is None else data.y - data.offset


def get_free_mask(problem: Problem, theta: Array) -> Array:
    """Return the mask of the rows whose θ is at no bound or breakpoint, which fixes their scores."""
    lower, upper = problem.dual_bounds
    is_free = (lower < theta) & (theta < upper)
    return is_free & (theta != 0) if problem.loss.epsilon else is_free


def enforce_sum(theta: Array, total: float, box: DualBox) -> Array:
    """Return θ with Σθ = `total`. The free variables change if that suffices, and else the nonzero ones."""
    deficit = total - theta.sum()
    if abs(deficit) <= 2 * EPS * np.abs(theta).sum():
        return theta
    slack = np.minimum(np.abs((box.upper if deficit > 0 else box.lower) - theta), np.abs(theta))
    capacity = np.where((box.lower < theta) & (theta < box.upper), slack, 0.0)
    if capacity.sum() <= abs(deficit):
        capacity = np.where(theta * deficit < 0, np.abs(theta), 0.0)
    return np.clip(theta + deficit * capacity / (capacity.sum() or 1.0), box.lower, box.upper)


def rescale_to_feasible_margins(problem: Problem, solution: Solution) -> Solution:
    """Scale `solution` up until every margin is at least 1, if no θ can be at its bound C.

    A large C would otherwise magnify the last violation of a margin. Scaling does not apply to an offset.
    """
    data = problem.data
    if not problem.loss.is_classification or solution.dual is None or data.offset is not None:
        return solution
    lower, upper = problem.dual_bounds
    if np.abs(solution.dual).sum() > (upper - lower).min():
        return solution
    min_margin = (data.y * data.compute_scores(solution.coef, solution.intercept)).min()
    if not MIN_RESCALED_MARGIN < min_margin < 1:
        return solution
    factor = (1 + 1e-3 * (1 - min_margin) + 1e-15) / min_margin
    return replace(
        solution,
        coef=solution.coef * factor,
        intercept=solution.intercept * factor,
        dual=solution.dual * factor,
    )
