"""The sampling covariance of an unpenalized fit's weights.

The conventions are those of statsmodels' WLS and of its GLM with `var_weights`: the expected information,
and Pearson's estimate of the dispersion. A loss that is no likelihood gets White's sandwich estimator.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.data import Data
from convexreg.problem.moments import Moments
from convexreg.problem.problem import Problem
from convexreg.results.outcome import SolveResult

MAX_FEATURES = 500  # beyond this the information matrix could cost more than the fit
MIN_RELATIVE_EIGENVALUE = 1e-13  # of the information with a unit diagonal; smaller ones are rounding errors
MAX_NULL_COMPONENT = 1e-6  # of a linear combination of the weights that counts as identified


@dataclass(frozen=True, eq=False)
class Information:
    """The statistics that the covariance of (intercept, coef) is computed from. They contain no rows.

    Attributes
    ----------
    hessian : ndarray of shape (features + 1, features + 1)
        The Hessian of the loss, or its expectation under a likelihood. The intercept comes first.
    has_intercept : bool
    row_count : int
    pearson_statistic : float or None
        Pearson's χ², if the dispersion is estimated.
    gradient_products : ndarray like `hessian`, or None
        The sum of the outer products of the rows' gradients, if the loss is no likelihood.
    """

    hessian: Array
    has_intercept: bool
    row_count: int
    pearson_statistic: float | None = None
    gradient_products: Array | None = None

    def compute_standard_errors(self, contrasts: Array) -> tuple[Array, Array, float]:
        """Return the standard errors of linear combinations of (intercept, coef).

        Parameters
        ----------
        contrasts : ndarray of shape (count, features + 1)

        Returns
        -------
        standard_errors : ndarray of shape (count,)
            NaN where a combination is not identified, or no degrees of freedom remain.
        is_identified : ndarray of shape (count,)
        degrees_of_freedom : float
            Of Student's t distribution. Infinite unless the dispersion is estimated.
        """
        used = slice(0 if self.has_intercept else 1, None)
        hessian = self.hessian[used, used]
        scales = 1 / np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
        eigenvalues, eigenvectors = np.linalg.eigh(hessian * np.outer(scales, scales))
        in_range = eigenvalues > MIN_RELATIVE_EIGENVALUE * len(scales) * eigenvalues.max()
        components = (contrasts[:, used] * scales) @ eigenvectors
        null_norms = np.linalg.norm(components[:, ~in_range], axis=1)
        is_identified = null_norms <= MAX_NULL_COMPONENT * np.linalg.norm(components, axis=1)

        solved = components[:, in_range] / eigenvalues[in_range]
        residual_count, degrees_of_freedom = self.row_count - int(in_range.sum()), np.inf
        if self.gradient_products is None:
            variances = (solved * components[:, in_range]).sum(axis=1)
        else:
            influences = solved @ eigenvectors[:, in_range].T * scales
            variances = (influences @ self.gradient_products[used, used] * influences).sum(axis=1)
        if self.pearson_statistic is not None and residual_count > 0:
            variances, degrees_of_freedom = (
                variances * self.pearson_statistic / residual_count,
                residual_count,
            )
        is_valid = is_identified & (residual_count > 0)
        return np.sqrt(np.where(is_valid, variances, np.nan)), is_identified, float(degrees_of_freedom)


def compute_information(problem: Problem, result: SolveResult) -> Information | None:
    """Return the information at a certified solution, or None where standard errors would be invalid."""
    data, loss = problem.data, problem.loss
    if not (problem.penalty.is_empty and loss.is_smooth and result.certificate.ok):
        return None
    if data.output_shape or data.coef_count > MAX_FEATURES:
        return None
    has_intercept = data.intercept != "none"
    if loss.is_least_squares:  # the loss is Σ s·r², with the Hessian 2·XᵀSX
        hessian = 2 * _drop_target_and_ones(data, data.moments)
        return Information(hessian, has_intercept, data.row_count, 2 * result.certificate.loss_value)
    if data.original_row_count:  # surrogate rows do not give the Hessian
        return None

    linear_scores = data.compute_scores(result.solution.coef, result.solution.intercept)
    z, weights = problem.add_offset(linear_scores), data.sample_weight
    # Under a likelihood the Hessian is linear in y, so its expectation is its value at the mean of y.
    y = loss.compute_mean(z) if loss.dispersion == "estimated" else data.y
    curvatures, gradients = loss.compute_hessian_diagonal(y, z), loss.compute_negative_gradient(data.y, z)
    return Information(
        _compute_cross_products(data, weights * curvatures),
        has_intercept,
        data.row_count,
        float(weights @ (gradients**2 / curvatures)) if loss.dispersion == "estimated" else None,
        None if loss.dispersion else _compute_cross_products(data, (weights * gradients) ** 2),
    )


def _compute_cross_products(data: Data, weights: Array) -> Array:
    return _drop_target_and_ones(data, Moments.from_rows(data.design, data.y, weights, is_centered=False))


def _drop_target_and_ones(data: Data, moments: Moments) -> Array:
    """Return [1, X]ᵀ·S·[1, X] without the column that stands for a penalized intercept."""
    size = 1 + data.layout.column_count
    return moments.sums[:size, :size]
