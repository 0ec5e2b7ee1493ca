"""Grade a chunk of a batch from the statistics that suit the axis along which its members vary."""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.leave_one_out import certify_downdates, certify_kernel_folds
from convexreg.certificate.linear import certify_linear_batch, supports_linear_batch
from convexreg.certificate.row_gram import certify_row_combinations
from convexreg.certificate.subsets import certify_row_subsets
from convexreg.certificate.verdict import CertificateBatch, ObjectiveBounds
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.batch import LeftOutEstimates, ProblemBatch, SolutionBatch


def certify_solutions(
    batch: ProblemBatch, chunk: SolutionBatch | LeftOutEstimates, tol: float
) -> CertificateBatch | None:
    """Return the certificates of the members `chunk.index`, or None if only `compute_certificate` applies."""
    if isinstance(chunk, LeftOutEstimates):
        return _certify_estimates(chunk, batch.objective_floor, tol)
    problems = [batch.problems[strength] for strength in np.atleast_1d(chunk.index.strengths).tolist()]
    problem, coef, intercept = problems[0], chunk.coef, chunk.intercept
    if batch.left_out_rows is not None:
        if batch.data.kernel:
            rows = batch.left_out_rows[chunk.index.subsets]
            return certify_kernel_folds(problem, coef, intercept, rows, tol)[1]
        U, t = batch.compute_downdates(chunk.index.subsets)
        return certify_downdates(problem, coef, U, t, tol)
    if batch.targets is None:
        if not all(each.loss == problem.loss and supports_linear_batch(each) for each in problems):
            return None
        penalty = CombinedPenalty.stack([each.penalty for each in problems])
        return certify_linear_batch(problem, penalty, coef, intercept, tol)
    if batch.data.is_multiclass and problem.loss.has_support_vectors and chunk.dual is not None:
        y, sample_weight, _, row_indices = batch.targets.stack(chunk.index.targets)
        return certify_row_subsets(problem, row_indices, y, sample_weight, coef, intercept, chunk.dual, tol)
    if batch.data.is_multiclass or not supports_linear_batch(problem, has_targets=True):
        return None
    y, sample_weight, *_ = batch.targets.stack(chunk.index.targets)
    if batch.is_resampled:
        return certify_linear_batch(
            problem, problem.penalty, coef, intercept, tol, sample_weight=sample_weight
        )
    if chunk.row_coef is not None and problem.penalty.is_ridge:
        return certify_row_combinations(problem, chunk.row_coef, coef, intercept, y, tol)
    products = batch.target_products[chunk.index.targets] if batch.data.prefers_gram_matrix else None
    return certify_linear_batch(problem, problem.penalty, coef, intercept, tol, y, target_products=products)


def _certify_estimates(chunk: LeftOutEstimates, floor: float, tol: float) -> CertificateBatch:
    """First try one bound for all rows of each target and strength, with a last axis of length 1."""

    def certify(objective: Array, suboptimality: Array) -> CertificateBatch:
        return CertificateBatch.from_bounds(
            ObjectiveBounds(objective, objective - suboptimality, objective, floor), tol
        )

    worst = certify(
        chunk.objective.min(axis=-1, keepdims=True), chunk.suboptimality.max(axis=-1, keepdims=True)
    )
    return worst if worst.ok.all() else certify(chunk.objective, chunk.suboptimality)
