"""The statistics of many problems that each lack one row of the same data."""

from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.bound import certify_batch
from convexreg.certificate.kkt import DualSummary, KktInputs
from convexreg.certificate.linear import supports_linear_batch
from convexreg.certificate.moments import ResidualProducts
from convexreg.certificate.statistics import DualPoint, LossStatistics, PenaltyStatistics
from convexreg.certificate.subsets import certify_row_subsets
from convexreg.certificate.verdict import CertificateBatch
from convexreg.penalties.combined import L1_BALL_KEY, CombinedPenalty
from convexreg.problem.problem import Problem

MIN_EIGENVALUE = 1e-9  # of the unpenalized columns' correlation matrix
MIN_LEVERAGE_COMPLEMENT = 1e-30
MAX_DOWNDATED_FRACTION = 0.999  # of a column's sum of squares; subtracting more leaves too few digits


@np.errstate(over="ignore", invalid="ignore")  # a result that is not finite fails
def certify_downdates(
    problem: Problem, coef: Array, rows: Array, targets: Array, tol: float
) -> CertificateBatch:
    """Certify least-squares solutions to rank-one downdates of the problem's centered cross-products.

    Parameters
    ----------
    problem : Problem
    coef : ndarray of shape (batch, features)
        Each entry's weights. Its intercept is taken to be the optimal one for them.
    rows : ndarray of shape (batch, features)
    targets : ndarray of shape (batch,)
        Entry i lacks rowsᵢ·rowsᵢᵀ from XᵀSX, and rowsᵢ·targetsᵢ from XᵀSy.
    tol : float
    """
    if not (problem.loss.is_least_squares and problem.data.offset is None and supports_linear_batch(problem)):
        raise ValueError(f"certify_downdates does not support {problem.model!r} on this data.")
    data, moments, terms = problem.data, problem.data.moments, problem.penalty
    errors = targets - np.vecdot(coef, rows)
    xr = moments.xy - coef @ moments.xx - rows * errors[:, None]
    yr = moments.yy - coef @ moments.xy - targets * errors
    products = ResidualProducts.from_products(data, coef, xr, yr, moments.sums[-1, -1], 0.0)
    v = products.bound_correlations(data)

    penalty = PenaltyStatistics.from_coef(problem, terms, coef, 0.0)
    if terms.has_l1_ball:  # the least multiplier that keeps the conjugate finite and small
        is_interior = (terms.lower < coef) & (coef < terms.upper)
        excess = np.abs(v - 2 * terms.l2 * coef) - terms.l1
        penalty.multipliers[L1_BALL_KEY] = np.max(excess, axis=1, where=is_interior, initial=0.0)

    def iterate_dual_points(_: CombinedPenalty) -> Iterator[DualPoint]:
        is_unpenalized = np.broadcast_to((terms.l1 == 0) & (terms.l2 == 0), data.coef_count)
        if terms.has_l1_ball or not is_unpenalized.any():
            yield DualPoint(v, products.compute_dual_value)
        else:
            yield _bound_refitted_point(problem, products, v, coef, rows, np.flatnonzero(is_unpenalized))

    absolute_sum = 2 * np.sqrt(np.maximum(products.rr, 0) * data.total_weight)
    summary = DualSummary.from_problem(problem, 2 * xr, None, absolute_sum)
    summary.forget_sample_weight()
    value, floor = products.rr, problem.objective_floor
    is_resolved = (rows**2 <= MAX_DOWNDATED_FRACTION * moments.xx.diagonal()).all(axis=1)
    error = np.where(is_resolved, products.objective_error, np.inf)
    loss = LossStatistics(value, value, floor, 0.0, v, iterate_dual_points, summary, {}, error)
    return certify_batch(loss, penalty, tol)


def _bound_refitted_point(
    problem: Problem, products: ResidualProducts, v: Array, coef: Array, rows: Array, columns: Array
) -> DualPoint:
    """Bound the dual point after a refit of the unpenalized `columns`, without computing that refit.

    No scaling makes Xᵀθ zero on them. The refit lowers the loss by at most `gain`, and moves r by √gain.
    """
    data = problem.data
    norms = np.maximum(data.column_norms[columns], 1e-300)
    eigenvalues, vectors = np.linalg.eigh(data.moments.xx[np.ix_(columns, columns)] / norms / norms[:, None])
    if eigenvalues[0] < MIN_EIGENVALUE:
        return DualPoint(v, lambda _: -np.inf)
    leverages = (rows[:, columns] / norms @ vectors) ** 2 @ (1 / eigenvalues)
    min_eigenvalues = eigenvalues[0] * np.maximum(1 - leverages, MIN_LEVERAGE_COMPLEMENT)
    is_free = ~problem.penalty.is_nondifferentiable(coef)[:, columns]
    gain = np.sum((v[:, columns] / norms) ** 2, axis=1, where=is_free) / (4 * min_eigenvalues)
    v = v + np.copysign(np.outer(2 * np.sqrt(gain), data.column_norms), v)
    v[:, columns] = np.where(is_free, 0.0, v[:, columns])
    return DualPoint(v, lambda t: products.compute_dual_value(t) - 4 * np.sqrt(gain) * products.magnitude)


def certify_kernel_folds(
    problem: Problem, coef: Array, intercept: Array, rows: Array, tol: float
) -> tuple[Array, CertificateBatch]:
    """Certify solutions to a kernel SVM without each of `rows`. Also return the scores of those rows.

    Parameters
    ----------
    problem : Problem
    coef : ndarray of shape (batch, rows of the data)
        The dual point is 2·lam·coef.
    intercept, rows : ndarray of shape (batch,)
    tol : float
    """
    data, entries = problem.data, np.arange(len(rows))
    sample_weight = np.tile(data.sample_weight, (len(rows), 1))
    sample_weight[entries, rows] = 0
    y, dual = np.broadcast_to(data.y, coef.shape), 2 * problem.penalty.l2 * coef
    certificates = certify_row_subsets(problem, None, y, sample_weight, coef, intercept, dual, tol)
    assert isinstance(certificates.evidence, KktInputs) and certificates.evidence.dual.rows is not None
    return certificates.evidence.dual.rows.scores[entries, rows], certificates
