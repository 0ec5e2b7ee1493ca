"""The allowance for the rounding of a kernel's explicit features.

A certificate on the features takes them as the data. Far from the origin, a column's powers agree to within
their rounding, and then the kernel's true optimum can lie in a direction that float64 has lost.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.projection import compute_projection_weights
from convexreg.certificate.result import Certificate
from convexreg.certificate.verdict import weaken_certificate
from convexreg.linalg.factorizations import compute_r_factor
from convexreg.penalties.combined import L2_BALL_KEY
from convexreg.problem.problem import Problem

RANDOM_SIGN_DRAWS = 8
ROUNDING_TOLERANCE_FACTOR = 30  # the bound lets an entry of Xᵀθ miss its target by this times its rounding
SLACK_BALL_FRACTION = 0.1  # of the tolerance
NEGLIGIBLE_FRACTION = 0.01  # of the tolerance


def add_feature_rounding(
    certificate: Certificate, problem: Problem, coef: Array, dual: Array, degree: int
) -> Certificate:
    """Convert a certificate on a kernel's explicit features into one for the kernel. It may then fail.

    To first order, the features' errors move the objective through the scores. To second order, an error
    e in Xᵀθ changes it by eᵀH⁻¹e/2, where H is the objective's Hessian.

    Parameters
    ----------
    certificate : Certificate
    problem : Problem
        The linear problem on the features.
    coef : ndarray of shape (features,)
    dual : ndarray of shape (rows,)
        A θ within the loss's dual domain.
    degree : int
        The number of factors in each feature.
    """
    data, penalty = problem.data, problem.penalty
    scale = certificate.scale
    allowance = certificate.tol * scale
    magnitudes = np.abs(data.design.to_dense()) + data.column_shifts
    errors = EPS * np.sqrt(degree + 2) * np.abs(dual)[:, None] * magnitudes
    first_order = np.linalg.norm(errors @ np.abs(coef))

    e = ROUNDING_TOLERANCE_FACTOR * np.linalg.norm(errors, axis=0)
    # A slack ball restrains the weights as much as a multiplier that costs a fraction of the tolerance.
    min_multiplier = SLACK_BALL_FRACTION * allowance / penalty.l2_budget
    lam = penalty.l2 + max(certificate.multipliers.get(L2_BALL_KEY, 0.0), min_multiplier)
    second_order = min(
        e @ e / (4 * lam) if lam else 0.0, max(certificate.dual - problem.loss_lower_bound, 0.0)
    )
    if second_order > NEGLIGIBLE_FRACTION * allowance:
        second_order = min(second_order, _estimate_second_order_error(problem, dual, lam, e))

    evidence = certificate.evidence
    if inputs := certificate.kkt_inputs:  # the features are not the user's columns
        evidence = replace(inputs, dual=replace(inputs.dual, pipeline=None))
    weakened = weaken_certificate(certificate, first_order + second_order, scale or 1.0)
    return replace(weakened, evidence=evidence, kernel_norm=float(coef @ coef))


def _estimate_second_order_error(problem: Problem, theta: Array, lam: float, e: Array) -> float:
    """Return eᵀH⁻¹e/2 averaged over random signs of e, for H = MᵀM + 2·lam·I."""
    data, X = problem.data, problem.data.design.to_dense()
    (n, p), curvatures = X.shape, compute_projection_weights(problem, theta)
    if not problem.loss.is_smooth:
        curvatures = curvatures / data.score_scale
    if data.has_free_intercept:
        X = X - curvatures @ X / (curvatures.sum() or 1.0)
    M, root = np.sqrt(curvatures)[:, None] * X, np.sqrt(2 * lam)
    E = e[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (p, RANDOM_SIGN_DRAWS))
    if p <= n:
        whitened = solve_triangular(compute_r_factor(np.vstack([M, root * np.eye(p)])), E, trans="T")
    else:  # minimize ‖u‖² + ‖e − Mᵀu‖²/(2·lam), with the largest rows first so that each keeps its digits
        order, padding = np.argsort(-np.abs(M).max(axis=0)), np.zeros((n, RANDOM_SIGN_DRAWS))
        R = compute_r_factor(np.block([[M.T[order], E[order]], [root * np.eye(n), padding]]))
        whitened = R[n:, n:] / root
    return float(np.vdot(whitened, whitened) / (2 * RANDOM_SIGN_DRAWS))
