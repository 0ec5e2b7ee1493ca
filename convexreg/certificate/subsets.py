"""The statistics of many support vector machines, each on a subset of the rows of the same data."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.certificate.bound import certify_batch
from convexreg.certificate.dual_repair import enforce_zero_sum
from convexreg.certificate.feasibility import compute_dual_residuals, compute_score_residuals
from convexreg.certificate.kernel import compute_kernel_coef, estimate_indefiniteness_error
from convexreg.certificate.kkt import DualSummary, RowValues
from convexreg.certificate.rounding import estimate_offset_rounding
from convexreg.certificate.statistics import DualPoint, LossStatistics, PenaltyStatistics
from convexreg.certificate.verdict import CertificateBatch
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.clipping import get_outlier_tails
from convexreg.problem.problem import Problem


class _Products(NamedTuple):
    w: Array
    scores: Array  # without the intercept and the offset
    correlations: Array
    rounding_error: FloatOrArray = 0.0


@np.errstate(over="ignore", invalid="ignore")  # a result that is not finite fails
def certify_row_subsets(
    problem: Problem,
    row_indices: Array | None,
    y: Array,
    sample_weight: Array,
    coef: Array,
    intercept: Array,
    dual: Array,
    tol: float,
) -> CertificateBatch:
    """Certify solutions to problems with the loss and the ridge penalty of `problem`, on their own rows.

    Only the cheap bounds are tried, so `compute_certificate` may still pass an entry that fails here.

    Parameters
    ----------
    problem : Problem
        Its loss has support vectors, and its penalty is a multiple of wᵀw.
    row_indices : ndarray of shape (batch, width) or None
        Each entry's rows of `problem.data`, whose kernel must then be cached. None for all rows.
    y, sample_weight, dual : ndarray of shape (batch, width)
        Entries with fewer rows are padded with a weight and a dual variable of 0, and any valid index.
    coef : ndarray of shape (batch, features), or (batch, width) with a kernel
    intercept : ndarray of shape (batch,)
    tol : float

    Returns
    -------
    CertificateBatch
    """
    data, loss = problem.data, problem.loss
    if not (loss.has_support_vectors and problem.penalty.is_ridge) or problem.intercept_cost:
        raise ValueError(f"certify_row_subsets requires an SVM with one L2 penalty, not {problem.model!r}.")
    if get_outlier_tails(problem):
        raise ValueError("certify_row_subsets does not support a y with outliers.")
    rows = slice(None) if row_indices is None else row_indices
    input_rows = np.broadcast_to(data.row_indices[rows], y.shape)
    lower, upper = loss.get_dual_bounds(y)
    projected = np.clip(dual, sample_weight * lower, sample_weight * upper)
    theta = enforce_zero_sum(projected) if data.has_free_intercept else projected

    multiply = _multiply_kernel if data.kernel else _multiply_design
    products = multiply(problem, row_indices, coef, theta)
    z, offset_term = products.scores + intercept[:, None], 0.0
    if data.offset is not None:
        z, offset_term = z + data.offset[rows], np.vecdot(theta, data.offset[rows])
    value = np.vecdot(loss.compute_value(y, z), sample_weight)
    penalty = PenaltyStatistics.from_coef(problem, problem.penalty, products.w, intercept)

    def compute_dual_value(t: FloatOrArray) -> Array:
        a = np.asarray(t)[..., None] * theta / np.where(sample_weight > 0, sample_weight, 1.0)
        return np.vecdot(loss.compute_dual_value(y, a), sample_weight) - t * offset_term

    def iterate_dual_points(_: CombinedPenalty) -> Iterator[DualPoint]:
        yield DualPoint(products.correlations, compute_dual_value)

    imbalance, absolute_sum = np.abs(dual.sum(axis=1)), np.abs(dual).sum(axis=1)
    summary = DualSummary.from_problem(problem, products.correlations, imbalance, absolute_sum)
    summary.rows = RowValues(loss, y, sample_weight, z, dual, input_rows)
    residuals = compute_score_residuals(problem, y, z, input_rows)
    residuals |= compute_dual_residuals(loss, y, dual, projected, input_rows)
    error = products.rounding_error
    if data.offset is not None:
        error = error + estimate_offset_rounding(theta, data.offset[rows])
    if data.kernel:
        error = error + estimate_indefiniteness_error(problem, coef, theta, value + penalty.value)
    statistics = LossStatistics(
        value, value, 0.0, 0.0, products.correlations, iterate_dual_points, summary, residuals, error
    )
    return certify_batch(statistics, penalty, tol)


def _multiply_design(problem: Problem, row_indices: Array | None, coef: Array, theta: Array) -> _Products:
    X = problem.data.design
    if row_indices is None:
        return _Products(coef, coef @ X.T, theta @ X)
    from convexreg.certificate._numba import multiply_row_subsets

    return _Products(coef, *multiply_row_subsets(X.compiled_form, row_indices, coef, theta))


def _multiply_kernel(problem: Problem, row_indices: Array | None, coef: Array, theta: Array) -> _Products:
    """Compute K·coef from the kernel's values. θ is nearly 2·lam·coef, so K·θ is bounded, not computed."""
    kernel_matrix, ridge = problem.data.kernel_matrix, 2 * problem.penalty.l2
    operator, feature_norms = kernel_matrix.operator, kernel_matrix.feature_norms
    if row_indices is None:
        support = np.flatnonzero(coef.any(axis=0))
        scores = operator.multiply_block(operator.take_rows(support), coef[:, support].T).T
    else:
        from convexreg.certificate._numba import multiply_kernel_subsets

        K, indices = operator.get_compiled_form()
        scores, feature_norms = (
            multiply_kernel_subsets(K, indices[row_indices], coef),
            feature_norms[row_indices],
        )
    scores += kernel_matrix.constant * coef.sum(axis=1, keepdims=True)

    w = compute_kernel_coef(coef, scores)
    correlations = ridge * w
    correlations[:, 0] += np.vecdot(np.abs(theta - ridge * coef), feature_norms)  # the triangle inequality
    precision = EPS * math.sqrt(operator.rounding_error_factor)
    product_errors = precision * np.linalg.norm(coef * feature_norms, axis=1)
    return _Products(w, scores, correlations, np.vecdot(np.abs(theta), feature_norms) * product_errors)
