"""The statistics of ridge regression on wide data from K = X·Xᵀ, with a bound on their rounding.

For weights w = Xᵀc, the scores are K·c, and the dual point θ = 2·lam·c has Xᵀθ = 2·lam·w, so no
product with X is needed.
"""

import math
from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.bound import certify_batch
from convexreg.certificate.conditions import Residuals
from convexreg.certificate.dual_repair import enforce_zero_sum
from convexreg.certificate.feasibility import compute_intercept_residuals
from convexreg.certificate.kkt import MIN_DUAL_SCALE, DualSummary, compute_score_scales
from convexreg.certificate.statistics import DualPoint, LossStatistics, PenaltyStatistics
from convexreg.certificate.verdict import CertificateBatch
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem


@np.errstate(over="ignore", invalid="ignore")  # a result that is not finite fails
def certify_row_combinations(
    problem: Problem, row_coef: Array, coef: Array, intercept: Array, targets: Array, tol: float
) -> CertificateBatch:
    """Certify least-squares solutions for several targets under one uniform L2 penalty.

    Parameters
    ----------
    problem : Problem
        Its `data.y` is not read.
    row_coef : ndarray of shape (batch, rows)
    coef : ndarray of shape (batch, features)
        The float64 product `row_coef` @ X. The caller computes it, and does not take it from a solver.
    intercept : ndarray of shape (batch,)
    targets : ndarray of shape (batch, rows)
    tol : float
    """
    data, weights, lam = problem.data, problem.data.sample_weight, problem.penalty.l2
    if not (problem.loss.is_least_squares and problem.penalty.is_ridge) or data.offset is not None:
        raise ValueError(f"certify_row_combinations requires ridge regression, not {problem.model!r}.")
    # The errors of K, of the product with K and of `coef`, relative to products of the rows' norms.
    precision = EPS * (8 + math.sqrt(data.coef_count)) + 2 * data.design.relative_product_error
    K = data.row_gram
    row_norms = np.sqrt(K.diagonal())
    residuals, magnitudes = targets - row_coef @ K - intercept[:, None], np.abs(row_coef) @ row_norms
    value, squared_norms = residuals**2 @ weights, np.vecdot(coef, coef)
    residual_error = precision * magnitudes * math.sqrt(weights @ K.diagonal())
    value_error = residual_error * (2 * np.sqrt(value) + residual_error)

    # The penalty's conjugate depends on ‖Xᵀθ‖ alone, which the triangle inequality bounds by way of w.
    gradient, candidate = 2 * weights * residuals, 2 * lam * row_coef
    theta = enforce_zero_sum(candidate) if data.has_free_intercept else candidate
    norm_bound = (
        2 * lam * (np.sqrt(squared_norms) + precision * magnitudes) + np.abs(theta - candidate) @ row_norms
    )
    correlations = norm_bound[:, None]
    linear, quadratic = np.vecdot(theta, targets), theta**2 @ (0.25 / weights)

    def iterate_dual_points(_: CombinedPenalty) -> Iterator[DualPoint]:
        yield DualPoint(correlations, lambda t: t * linear - t**2 * quadratic)

    square_sums = targets**2 @ weights
    target_scales = compute_score_scales(problem, square_sums), square_sums
    imbalance, absolute_sum = np.abs(gradient.sum(axis=1)), np.abs(gradient).sum(axis=1)
    summary = DualSummary.from_problem(problem, None, imbalance, absolute_sum, target_scales)
    # By Cauchy-Schwarz, this bounds |Xᵀθ − 2·lam·w| in each column, relative to its root mean square.
    stationarity = np.sqrt((gradient - candidate) ** 2 @ (data.total_weight / weights))
    conditions = {
        "stationarity (weights)": Residuals(
            stationarity / np.maximum(summary.magnitude, MIN_DUAL_SCALE), False
        )
    }
    loss = LossStatistics(
        value, value, 0.0, 0.0, correlations, iterate_dual_points, summary, conditions, value_error
    )
    penalty_value, feasibility = lam * squared_norms, compute_intercept_residuals(problem, intercept)
    return certify_batch(
        loss, PenaltyStatistics(problem.penalty, coef, penalty_value, penalty_value, feasibility), tol
    )
