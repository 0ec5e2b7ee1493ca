"""Conditions on dual variables that are graded as they were supplied, without repair."""

import math
from collections.abc import Mapping

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.conditions import Residuals
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.feasibility import compute_dual_residuals
from convexreg.certificate.multipliers import compute_zero_budget_multiplier
from convexreg.certificate.statistics import PenaltyStatistics
from convexreg.problem.problem import Problem


def compute_domain_residuals(problem: Problem, theta: Array, projected: Array) -> dict[str, Residuals]:
    """Return the distance from θ to its projection onto the loss's dual domain."""
    rows = problem.data.row_indices
    if problem.output_shape:
        theta, projected, rows = theta.ravel(), projected.ravel(), np.repeat(rows, theta.size // len(rows))
    return compute_dual_residuals(problem.loss, problem.data.y, theta, projected, rows)


def compute_supplied_dual_residuals(
    domain: DualDomain, theta: Array, penalty: PenaltyStatistics
) -> dict[str, Residuals]:
    """Return all the dual problem's constraints on θ, each relative to the magnitudes of its terms."""
    problem, terms = domain.problem, penalty.penalty
    residuals = compute_domain_residuals(problem, theta, domain.project(theta))
    if problem.data.has_free_intercept and not (penalty.minorant is None and problem.model.reads_data):
        residuals["dual feasibility (intercept)"] = Residuals(domain.compute_relative_imbalance(theta))
    if problem.data.kernel or terms.has_ball or terms.has_max_nonzeros or terms.custom:
        return residuals

    X = problem.data.design
    v, magnitudes = X.rmatmat(theta).ravel(), abs(X).rmatmat(np.abs(theta)).ravel()
    if penalty.subgradients is not None:
        subgradients, v = penalty.subgradients.absorb_excess(v - penalty.subgradients.slope, terms)
        residuals["dual feasibility (penalty)"] = Residuals(1 - subgradients.compute_max_scale())
    excess = np.abs(v - np.clip(v, *terms.get_conjugate_domain())) / np.where(magnitudes > 0, magnitudes, 1.0)
    residuals["dual feasibility (weights)"] = Residuals.from_columns(excess, math.prod(problem.output_shape))
    return residuals


def apply_supplied_multipliers(
    penalty: PenaltyStatistics, multipliers: Mapping[str, float], v: Array
) -> None:
    """Make `penalty` use `multipliers`, and add their dual feasibility to its residuals. `v` is Xᵀθ.

    A multiplier must be nonnegative. Under a budget of zero it must be large enough to keep w at zero.
    """
    terms = penalty.penalty
    minima = compute_zero_budget_multiplier(terms, v) if terms.has_zero_budget else {}
    for key in (ball.key for ball in terms.balls if ball.key in multipliers):
        multiplier, minimum = multipliers[key], minima.get(key, 0.0)
        if multiplier >= minimum:
            residual = 0.0
        elif multiplier >= 0:
            residual = 1 - multiplier / minimum
        else:
            residual = 1.0
        penalty.multipliers[key] = max(multiplier, 0.0)
        penalty.residuals[f"dual feasibility ({key})"] = Residuals(residual)
