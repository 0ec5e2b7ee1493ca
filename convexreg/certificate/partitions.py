"""The statistics of one solution from sums over partitions of the rows, which are never in one place."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg.certificate.bound import certify_batch
from convexreg.certificate.conditions import Residuals
from convexreg.certificate.kkt import DualSummary
from convexreg.certificate.merging import merge_clipped_certificate
from convexreg.certificate.result import Certificate
from convexreg.certificate.rounding import get_unconditional_floor
from convexreg.certificate.statistics import DualPoint, LossStatistics, PenaltyStatistics
from convexreg.losses.base import Loss
from convexreg.losses.magnitudes import compute_magnitudes, compute_minima
from convexreg.operators.base import DesignOperator
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.clipping import get_outlier_tails, iterate_clipped_problems
from convexreg.problem.outliers import clip_residuals
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution


class LossSums(NamedTuple):
    """The loss's terms in the primal and the dual objective."""

    value: FloatOrArray
    size: FloatOrArray  # the magnitude of `value` without its constants
    lower_bound: FloatOrArray
    gains: Array  # the dual value at θ less `lower_bound`, for the rows with θ > 0 and those with θ < 0

    @classmethod
    def from_rows(cls, loss: Loss, y: Array, z: Array, a: Array, weights: Array, sign_weights: Array) -> Self:
        values, minima = loss.compute_value(y, z), compute_minima(loss, y)
        gains = np.where(minima > -np.inf, loss.compute_dual_value(y, a) - minima, 0.0)
        size = weights @ compute_magnitudes(loss, y, z, values)
        return cls(weights @ values, size, (weights * minima).sum(), sign_weights @ gains)


class RowSums(NamedTuple):
    """Sums over a set of rows. Disjoint sets combine by adding each field."""

    whole: LossSums
    clipped: LossSums  # with the residuals clipped, which removes the outliers' constant
    slackness: FloatOrArray  # the rows' Fenchel-Young gaps, which are zero where θ is a negative subgradient
    correlations: Array  # [X, 1]ᵀθ, for the rows with θ > 0 and those with θ < 0

    @classmethod
    def from_rows(
        cls,
        loss: Loss,
        X: DesignOperator | Matrix,
        y: Array,
        sample_weight: Array,
        w: Array,
        candidate_dual: Array,
        radius: float = math.inf,
    ) -> Self:
        """Sum over one partition.

        Parameters
        ----------
        loss : Loss
        X : DesignOperator or matrix of shape (rows, features)
        y, sample_weight : ndarray of shape (rows,)
        w : ndarray of shape (features + 1,)
            The weights, and then the intercept.
        candidate_dual : ndarray of shape (rows,)
            θ is `sample_weight` times this, moved into the loss's dual domain.
        radius : float
            Where residuals are clipped. It is finite only if y has outliers.
        """
        z, a = X @ w[:-1] + w[-1], np.clip(candidate_dual, *loss.get_dual_bounds(y))
        sign_weights = np.where([a > 0, a < 0], sample_weight, 0.0)
        theta = sign_weights * a
        whole = clipped = LossSums.from_rows(loss, y, z, a, sample_weight, sign_weights)
        if radius < math.inf:
            y = clip_residuals(y, z, radius)
            clipped = LossSums.from_rows(loss, y, z, a, sample_weight, sign_weights)
        slackness = sample_weight @ (loss.compute_value(y, z) - loss.compute_dual_value(y, a) + a * z)
        return cls(whole, clipped, slackness, np.column_stack([theta @ X, theta.sum(axis=1)]))


def certify_row_sums(problem: Problem, solution: Solution, sums: RowSums, tol: float) -> Certificate:
    """Return the certificate of `solution`, whose `sums` cover all the rows that `problem` stands for."""
    terms = problem.penalty
    if terms.custom or terms.general or problem.output_shape or problem.intercept_cost:
        raise ValueError(f"certify_row_sums does not support {problem.model!r}.")
    certificate = _certify(problem, solution, sums, sums.whole, tol)
    if get_outlier_tails(problem):  # the outliers must not raise the floor of the clipped objective either
        clipped = _certify(next(iterate_clipped_problems(problem)), solution, sums, sums.clipped, tol)
        certificate = merge_clipped_certificate(certificate, clipped)
    return replace(certificate, evidence=certificate.conditions)


def _certify(problem: Problem, solution: Solution, sums: RowSums, loss: LossSums, tol: float) -> Certificate:
    data = problem.data
    totals, by_sign = sums.correlations[:, -1], sums.correlations[:, : data.coef_count]
    magnitudes, factors = np.abs(totals), np.ones(2)
    if data.has_free_intercept:  # shrink the rows of one sign until Σθ = 0
        factors = magnitudes.min() / np.where(magnitudes > 0, magnitudes, 1.0)
    v = factors @ by_sign

    def iterate_dual_points(_: CombinedPenalty) -> Iterator[DualPoint]:
        # By concavity, shrinking θ by t ≤ 1 keeps at least t times its gain over θ = 0.
        yield DualPoint(v, lambda t: loss.lower_bound + t * factors @ loss.gains)

    penalty = PenaltyStatistics.from_coef(problem, problem.penalty, solution.coef, solution.intercept)
    residuals = {}
    if not problem.loss.is_smooth:
        scale = max(float(loss.size + penalty.size), get_unconditional_floor(problem)) or 1.0
        residuals["complementary slackness (sum over rows)"] = Residuals(abs(sums.slackness) / scale, False)
    summary = DualSummary.from_problem(problem, by_sign.sum(axis=0), abs(totals.sum()), magnitudes.sum())
    statistics = LossStatistics(
        loss.value,
        loss.size,
        get_unconditional_floor(problem),
        loss.lower_bound,
        v,
        iterate_dual_points,
        summary,
        residuals,
    )
    return certify_batch(statistics, penalty, tol).to_certificate()
