"""The statistics of least squares from the cross-products of tall data, with a bound on their rounding.

For weights u, the residual r = y − X·u is centered if the intercept is free, and θ = 2·S·r.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.certificate.kkt import DualSummary, compute_score_scales
from convexreg.certificate.rounding import estimate_product_rounding
from convexreg.certificate.statistics import DualPoint, LossStatistics
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.data import Data
from convexreg.problem.moments import Moments
from convexreg.problem.problem import Problem

MIN_RECIPROCAL_CONDITION = 1e-7  # of the unpenalized columns' correlation matrix, for a refit to be trusted


class TargetMoments(NamedTuple):
    """The cross-products that involve y, for one target or with a leading batch axis."""

    xy: Array  # XᵀSy, centered like `Moments.xy`
    yy: FloatOrArray
    total: FloatOrArray  # Σ sᵢ·yᵢ
    square_sum: FloatOrArray  # Σ sᵢ·yᵢ²

    @classmethod
    def from_moments(cls, moments: Moments) -> Self:
        return cls(moments.xy, moments.yy, moments.sums[0, -1], moments.sums[-1, -1])

    @classmethod
    def from_targets(cls, data: Data, targets: Array, products: Array | None) -> Self:
        weights = data.sample_weight
        weighted = targets if (weights == 1).all() else targets * weights
        xy = weighted @ data.design if products is None else products
        total, square_sum = targets @ weights, np.einsum("ij,ij->i", weighted, targets)
        if not data.has_free_intercept:
            return cls(xy, square_sum, total, square_sum)
        means = total / data.total_weight
        return cls(
            xy - np.outer(means, data.moments.sums[0, 1:-1]), square_sum - means * total, total, square_sum
        )


class ResidualProducts(NamedTuple):
    """The products of r, for each entry of a batch."""

    xr: Array  # XᵀSr
    yr: FloatOrArray  # yᵀSr
    rr: FloatOrArray  # rᵀSr
    magnitude: FloatOrArray  # the sum of the norms of the terms of r
    rounding: FloatOrArray  # the error of `xr`, per unit of a column's norm

    @classmethod
    def from_products(
        cls,
        data: Data,
        U: Array,
        xr: Array,
        yr: FloatOrArray,
        square_sum: FloatOrArray,
        intercept: FloatOrArray,
    ) -> Self:
        """`square_sum` is Σ sᵢ·yᵢ²."""
        magnitude = np.sqrt(square_sum) + np.abs(U) @ data.column_norms
        magnitude += np.abs(intercept) * math.sqrt(data.total_weight)
        return cls(xr, yr, yr - np.vecdot(U, xr), magnitude, estimate_product_rounding(data) * magnitude)

    @property
    def objective_error(self) -> FloatOrArray:
        """A bound on the rounding errors of the loss and of its dual value together."""
        return 4 * self.rounding * self.magnitude

    def bound_correlations(self, data: Data) -> Array:
        """Return Xᵀθ, moved away from zero by its rounding error."""
        return 2 * (self.xr + np.copysign(np.multiply.outer(self.rounding, data.column_norms), self.xr))

    def compute_dual_value(self, t: FloatOrArray) -> FloatOrArray:
        """Return the dual value at t·θ, without the allowance for rounding."""
        return 2 * t * self.yr - t**2 * self.rr


def compute_moment_statistics(
    problem: Problem, W: Array, intercept: FloatOrArray, targets: Array | None, target_products: Array | None
) -> LossStatistics:
    """Return the statistics of the weights W, shape (..., features). See `linear.certify_linear_batch`."""
    data, moments = problem.data, problem.data.moments
    if targets is None:
        y = TargetMoments.from_moments(moments)
    else:
        y = TargetMoments.from_targets(data, targets, target_products)

    def compute_products(U: Array, xr: Array) -> ResidualProducts:
        return ResidualProducts.from_products(data, U, xr, y.yy - np.vecdot(U, y.xy), y.square_sum, intercept)

    def iterate_dual_points(h: CombinedPenalty) -> Iterator[DualPoint]:
        is_unpenalized = (h.l1 == 0) & (h.l2 == 0)
        if not np.any(is_unpenalized):
            yield DualPoint(products.bound_correlations(data), products.compute_dual_value)
            return
        U, xr, is_refitted = _refit_columns(
            moments, W, products.xr, is_unpenalized & ~h.is_nondifferentiable(W)
        )
        refitted = compute_products(U, xr)
        extra_error = np.maximum(refitted.objective_error - products.objective_error, 0.0)
        v = np.where(is_refitted, 0.0, refitted.bound_correlations(data))
        yield DualPoint(v, lambda t: refitted.compute_dual_value(t) - extra_error)

    products = compute_products(W, y.xy - W @ moments.xx)
    mean_residual = (y.total - W @ moments.sums[0, 1:-1]) / data.total_weight
    if data.has_free_intercept:
        value = products.rr + data.total_weight * (mean_residual - intercept) ** 2
    else:
        value = products.rr + data.total_weight * intercept * (intercept - 2 * mean_residual)
    correlations = 2 * products.xr
    summary = DualSummary.from_problem(
        problem,
        correlations,
        2 * data.total_weight * np.abs(mean_residual - intercept),
        2 * np.sqrt(np.maximum(value, 0) * data.total_weight),  # at least Σ|θ|
        None if targets is None else (compute_score_scales(problem, y.square_sum), y.square_sum),
    )
    floor = problem.objective_floor if targets is None else 0.0
    return LossStatistics(
        value, value, floor, 0.0, correlations, iterate_dual_points, summary, {}, products.objective_error
    )


def _refit_columns(moments: Moments, W: Array, xr: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Refit the weights on `mask`, which makes XᵀSr zero there, if those columns are well conditioned.

    Return the new weights, their XᵀSr, and the mask of the weights that were refitted.
    """
    from scipy.linalg import lapack

    norms = np.sqrt(moments.sums.diagonal()[1:-1])
    U, xr, is_refitted = np.array(W, ndmin=2), np.array(xr, ndmin=2), np.array(mask & (norms > 0), ndmin=2)
    groups: dict[bytes, list[int]] = {}  # entries with the same mask share a factorization
    for index, entry_mask in enumerate(is_refitted):
        groups.setdefault(entry_mask.tobytes(), []).append(index)
    for entries in groups.values():
        if not (columns := np.flatnonzero(is_refitted[entries[0]])).size:
            continue
        block, scales = np.ix_(entries, columns), norms[columns]
        factor, status = lapack.dpotrf(moments.xx[columns][:, columns] / np.outer(scales, scales))
        if status == 0 and lapack.dpocon(factor, 1.0)[0] > MIN_RECIPROCAL_CONDITION:
            step = lapack.dpotrs(factor, (xr[block] / scales).T)[0].T / scales
            U[block] += step
            xr[entries] -= step @ moments.xx[columns]
            xr[block] = 0.0
        else:
            is_refitted[entries] = False
    return U.reshape(W.shape), xr.reshape(W.shape), is_refitted.reshape(W.shape)
