"""The statistics of many solutions under a smooth loss on linear features: a path, or several targets."""

from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.cuda import download, to_device_of
from convexreg._utils.threads import limit_blas_threads, parallel_map
from convexreg.certificate.bound import certify_batch
from convexreg.certificate.conditions import take_entries
from convexreg.certificate.dual_repair import enforce_zero_sum
from convexreg.certificate.kkt import MIN_DUAL_SCALE, DualSummary, compute_score_scales, count_quadratic_rows
from convexreg.certificate.moments import compute_moment_statistics
from convexreg.certificate.rounding import estimate_offset_rounding, get_unconditional_floor
from convexreg.certificate.statistics import ALL_COLUMNS, DualPoint, LossStatistics, PenaltyStatistics
from convexreg.certificate.verdict import CertificateBatch
from convexreg.losses.magnitudes import compute_magnitudes
from convexreg.operators.base import DesignOperator
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.clipping import get_outlier_tails
from convexreg.problem.problem import Problem

CHUNK_SCORES = 200_000  # scores that are processed at once, so that they stay in the cache
MIN_COMPACTED_COLUMNS = 150  # fewer columns are not worth searching for zeros
MAX_ACTIVE_FRACTION = 0.25
MAX_SERIAL_ENTRIES = 1e6  # of X; for fewer, BLAS threads cost more than they save


def supports_linear_batch(problem: Problem, has_targets: bool = False) -> bool:
    """Return whether `certify_linear_batch` takes this problem.

    `has_targets` says that each entry has its own targets or sample weights.
    """
    penalty, data = problem.penalty, problem.data
    if not problem.loss.is_smooth or data.kernel or problem.output_shape or problem.intercept_cost:
        return False
    if penalty.custom or penalty.general or penalty.has_max_nonzeros or get_outlier_tails(problem):
        return False
    if data.original_row_count and not problem.loss.is_least_squares:
        return False
    if has_targets:  # each may have outliers of its own
        return problem.loss.has_zero_minimum and data.offset is None and not problem.loss.get_linear_tails()
    return True


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # a result that is not finite fails
def certify_linear_batch(
    problem: Problem,
    penalty: CombinedPenalty,
    coef: Array,
    intercept: FloatOrArray,
    tol: float,
    targets: Array | None = None,
    sample_weight: Array | None = None,
    target_products: Array | None = None,
) -> CertificateBatch:
    """Certify solutions to problems that share X and the loss.

    Only the cheap bounds are tried, so `compute_certificate` may still pass an entry that fails here.

    Parameters
    ----------
    problem : Problem
        Any of the problems. It must satisfy `supports_linear_batch`.
    penalty : CombinedPenalty
        Stacked, or the one that all entries share.
    coef : ndarray of shape (batch, features)
        The result refers to it, so it must not be modified afterwards.
    intercept : ndarray of shape (batch,)
    tol : float
    targets : ndarray of shape (batch, rows), optional
        Each entry's y, in place of `problem.data.y`.
    sample_weight : ndarray of shape (batch, rows), optional
        Each entry's weights, which may be 0, in place of `problem.data.sample_weight`.
    target_products : ndarray of shape (batch, features), optional
        (targets · sample weights) @ X, if it has been computed from the data already.

    Returns
    -------
    CertificateBatch
    """
    if not supports_linear_batch(problem, targets is not None or sample_weight is not None):
        raise ValueError(f"certify_linear_batch does not support {problem.model!r} on this data.")
    data = problem.data
    if (
        problem.loss.is_least_squares
        and data.prefers_gram_matrix
        and data.offset is None
        and sample_weight is None
    ):
        columns: Array | slice = ALL_COLUMNS
        loss = compute_moment_statistics(problem, coef, intercept, targets, target_products)
    else:
        columns = _find_active_columns(penalty, coef)
        X = data.design if columns is ALL_COLUMNS else data.design.take_columns(columns)
        loss = _compute_row_statistics(
            problem, X, coef[:, columns], np.asarray(intercept), targets, sample_weight
        )
    return certify_batch(loss, PenaltyStatistics.from_coef(problem, penalty, coef, intercept, columns), tol)


def _find_active_columns(penalty: CombinedPenalty, coef: Array) -> Array | slice:
    column_count = coef.shape[1]
    if column_count <= MIN_COMPACTED_COLUMNS or not penalty.has_active_set:
        return ALL_COLUMNS
    columns = np.flatnonzero(coef.any(axis=0))
    return columns if 0 < len(columns) < MAX_ACTIVE_FRACTION * column_count else ALL_COLUMNS


class _RowChunk:
    """The sums over the rows for some entries of the batch. Values per row stay on the scores' device."""

    def __init__(self, problem: Problem, scores: Array, targets: Array | None, weights: Array | None) -> None:
        self.problem, self.has_own_rows = problem, targets is not None or weights is not None
        loss, data, z = problem.loss, problem.data, problem.add_offset(scores)
        y, shared_weights = data.get_targets_for(scores)
        self.y = y if targets is None else to_device_of(scores, targets)
        self.weights = shared_weights if weights is None else to_device_of(scores, weights)
        values = loss.compute_value(self.y, z)
        gradient = self.weights * loss.compute_negative_gradient(self.y, z)
        self.theta = enforce_zero_sum(gradient) if data.has_free_intercept else gradient
        self.value = self.size = self._sum_rows(values)
        if not loss.has_zero_minimum:
            self.size = self._sum_rows(compute_magnitudes(loss, self.y, z, values))
        self.imbalance = np.abs(download(gradient.sum(axis=1)))
        self.absolute_sum = download(np.abs(gradient).sum(axis=1))
        self.correlations, self.offset_error = self.theta @ data.design, None
        if data.offset is not None:
            self.offset_error = download(
                estimate_offset_rounding(self.theta, to_device_of(scores, data.offset))
            )
        self.quadratic_row_count = count_quadratic_rows(problem, self.y, scores)

    def compute_dual_value(self, t: Array) -> Array:
        theta = self.theta if (t == 1).all() else self.theta * to_device_of(self.theta, t)[:, None]
        if not self.has_own_rows:
            return download(self.problem.compute_dual_value(theta))
        a = theta / np.where(self.weights > 0, self.weights, 1.0)
        return self._sum_rows(self.problem.loss.compute_extended_dual_value(self.y, a))

    def _sum_rows(self, values: Array) -> Array:
        return download(
            values @ self.weights if self.weights.ndim == 1 else (values * self.weights).sum(axis=1)
        )


def _compute_row_statistics(
    problem: Problem,
    X: DesignOperator,
    W: Array,
    intercept: Array,
    targets: Array | None,
    weights: Array | None,
) -> LossStatistics:
    """X and W hold the active columns."""
    data, step = problem.data, max(1, CHUNK_SCORES // len(problem.data.y))
    slices = [slice(start, start + step) for start in range(0, len(W), step)]

    @np.errstate(over="ignore", invalid="ignore")
    def compute_chunk(entries: slice) -> _RowChunk:
        scores = problem.compute_scores(X, W[entries], intercept[entries, None])
        return _RowChunk(problem, scores, take_entries(targets, entries), take_entries(weights, entries))

    with limit_blas_threads(enabled=len(data.y) * data.coef_count <= MAX_SERIAL_ENTRIES):
        chunks = parallel_map(compute_chunk, slices)

    def concatenate(name: str) -> Array:
        parts = [getattr(chunk, name) for chunk in chunks]
        return parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)

    def compute_dual_value(t: FloatOrArray) -> Array:
        factors = np.broadcast_to(t, len(W))
        pairs = list(zip(chunks, slices, strict=True))
        return np.concatenate(parallel_map(lambda pair: pair[0].compute_dual_value(factors[pair[1]]), pairs))

    def iterate_dual_points(_: CombinedPenalty) -> Iterator[DualPoint]:
        yield DualPoint(correlations, compute_dual_value)

    correlations, target_scales = concatenate("correlations"), None
    if targets is not None:
        null_objectives = problem.loss.compute_value(targets, np.zeros_like(targets)) @ data.sample_weight
        target_scales = compute_score_scales(problem, targets**2 @ data.sample_weight), null_objectives
    imbalance, absolute_sum = concatenate("imbalance"), concatenate("absolute_sum")
    summary = DualSummary.from_problem(problem, correlations, imbalance, absolute_sum, target_scales)
    summary.quadratic_row_count = concatenate("quadratic_row_count")
    if data.has_free_intercept:
        summary.shrinkage = 2 * imbalance / np.maximum(absolute_sum, MIN_DUAL_SCALE)
    if weights is not None:
        summary.forget_sample_weight()
    floor = 0.0 if chunks[0].has_own_rows else get_unconditional_floor(problem)
    return LossStatistics(
        concatenate("value"),
        concatenate("size"),
        floor,
        problem.loss_lower_bound,
        correlations,
        iterate_dual_points,
        summary,
        rounding_error=0.0 if data.offset is None else concatenate("offset_error"),
    )
