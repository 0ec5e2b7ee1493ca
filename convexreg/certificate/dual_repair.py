"""Move a candidate dual point θ into the loss's dual domain, and onto the intercept's constraint Σθ = c."""

import math
from dataclasses import dataclass

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.certificate.rounding import estimate_product_rounding
from convexreg.linalg.factorizations import build_pivoted_solver
from convexreg.problem.problem import Problem

SUM_ROUNDING = 4 * EPS  # a sum within this of its target, relative to Σ|θ|, is not corrected
MAX_BALANCING_STEPS = 12
BALANCING_PIVOT_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class DualDomain:
    """The feasible dual points of one problem. θ has shape (rows,) or (rows, outputs).

    Attributes
    ----------
    problem : Problem
    required_sum : float or ndarray of shape (outputs,)
        The value of Σθ over the rows, if the intercept is free.
    """

    problem: Problem
    required_sum: FloatOrArray = 0.0

    def project(self, theta: Array) -> Array:
        """Return θ moved into the loss's dual domain. It is the same object if θ is already there."""
        problem, data = self.problem, self.problem.data
        lower, upper = problem.dual_bounds
        clipped = np.minimum(np.maximum(theta, lower), upper)
        is_in_box = not np.count_nonzero(clipped != theta)
        if not problem.loss.has_zero_sum_dual:
            return theta if is_in_box else clipped
        if is_in_box and (np.abs(theta.sum(axis=1)) <= SUM_ROUNDING * np.abs(theta).sum(axis=1)).all():
            return theta
        weights = data.sample_weight[:, None]
        return _cancel_row_sums(weights * problem.loss.repair_dual(data.y, theta / weights))

    def repair(self, theta: Array) -> Array:
        """Return a θ in the domain with the required sum, if one is found: see `has_required_sum`.

        It is the same object if θ is feasible.
        """
        return self.enforce_sum(self.project(theta))

    def enforce_sum(self, theta: Array) -> Array:
        """Return the second step of `repair`, for a θ in the loss's dual domain."""
        if not self.problem.data.has_free_intercept:
            return theta
        if self.problem.loss.has_zero_sum_dual:
            return self._balance_outputs(theta)
        if not self._can_shrink:
            return self._shift_toward_bounds(theta)
        return enforce_zero_sum(theta.T).T if theta.ndim > 1 else enforce_zero_sum(theta)

    def has_required_sum(self, theta: Array) -> bool:
        """Return whether the result of `repair` satisfies the intercept's constraint to within rounding."""
        problem = self.problem
        if not problem.data.has_free_intercept or (self._can_shrink and not problem.loss.has_zero_sum_dual):
            return True
        return self.compute_relative_imbalance(theta) <= estimate_product_rounding(problem.data)

    def compute_relative_imbalance(self, theta: Array) -> float:
        """Return the largest |Σθ − c| over the outputs, relative to the magnitudes of its terms."""
        # With zero-sum rows, an output's sum carries the rounding of all the others.
        axis = None if self.problem.loss.has_zero_sum_dual else 0
        magnitude = np.abs(theta).sum(axis=axis) + np.abs(self.required_sum)
        imbalance = np.abs(theta.sum(axis=0) - self.required_sum)
        return float(np.max(imbalance / np.where(magnitude > 0, magnitude, 1.0)))

    def compute_slack(self, theta: Array) -> Array:
        """Return the distance from each entry of θ to its nearer bound."""
        lower, upper = self.problem.dual_bounds
        return np.minimum(theta - lower, upper - theta)

    @property
    def _can_shrink(self) -> bool:
        """Whether θ = 0 is feasible. The dual domain of a loss contains 0 if the loss is bounded below."""
        return not np.count_nonzero(self.required_sum) and self.problem.loss_lower_bound > -math.inf

    def _shift_toward_bounds(self, theta: Array) -> Array:
        """Remove the excess of Σθ in proportion to each entry's distance from the bound on that side."""
        (lower, upper), excess = self.problem.dual_bounds, theta.sum(axis=0) - self.required_sum
        slack = np.minimum(np.where(excess > 0, theta - lower, upper - theta), np.abs(excess))
        total_slack = slack.sum(axis=0)
        return np.clip(theta - excess / np.where(total_slack > 0, total_slack, 1.0) * slack, lower, upper)

    def _balance_outputs(self, theta: Array) -> Array:
        """Take damped Newton steps on Σθ = c that keep θ in its box and each row's sum at zero."""
        for _ in range(MAX_BALANCING_STEPS):
            if not self.compute_relative_imbalance(theta) > SUM_ROUNDING:
                break
            slack = np.maximum(self.compute_slack(theta), 0.0)
            fractions = compute_row_fractions(slack)
            couplings = slack.T @ fractions
            np.fill_diagonal(couplings, 0.0)
            degrees = couplings.sum(axis=1)
            norms = np.sqrt(np.where(degrees > 0, degrees, 1.0))
            solve, _ = build_pivoted_solver(np.diag(degrees) - couplings, norms, BALANCING_PIVOT_TOLERANCE)
            potentials = solve(self.required_sum - theta.sum(axis=0))
            relative_change = potentials - (fractions @ potentials)[:, None]
            damping = max(np.max(np.abs(relative_change), where=slack > 0, initial=0.0), 1.0)
            theta = _cancel_row_sums(theta + slack * relative_change / damping)
        return theta


def enforce_zero_sum(theta: Array) -> Array:
    """Shrink the entries of one sign until Σθ = 0 along the last axis. θ stays in any box that contains 0."""
    total, absolute_sum = theta.sum(axis=-1, keepdims=True), np.abs(theta).sum(axis=-1, keepdims=True)
    if not np.count_nonzero(np.abs(total) > SUM_ROUNDING * absolute_sum):
        return theta
    factor = (absolute_sum - abs(total)) / np.maximum(absolute_sum + abs(total), 1e-300)
    return np.where(theta * np.sign(total) > 0, theta * factor, theta)


def compute_row_fractions(weights: Array) -> Array:
    """Return nonnegative `weights` of shape (rows, outputs) divided by their row sums, or 0 if that is 0."""
    sums = weights.sum(axis=1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1.0)


def _cancel_row_sums(theta: Array) -> Array:
    """Remove the rounding error of each row's sum from the row's largest entry, in place."""
    theta[np.arange(len(theta)), np.abs(theta).argmax(axis=1)] -= theta.sum(axis=1)
    return theta
