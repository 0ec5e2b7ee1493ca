"""Ridge regression for several targets on the same rows, from one system of normal equations."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convexreg.problem.batch import BatchIndex, BatchTask, ProblemBatch, SolutionBatch
from convexreg.solvers.least_squares.normal import NormalEquations

MAX_UNREFINED_CONDITION = 1e7  # above it, each target needs the refinement of a single fit


def plan_targets(batch: ProblemBatch) -> list[BatchTask]:
    """Return one task that yields the solutions of all targets for each strength in turn."""
    if batch.is_resampled or not all(problem.penalty.is_quadratic for problem in batch.problems):
        return []
    return [partial(_iterate_strengths, batch)]


def _iterate_strengths(batch: ProblemBatch) -> Iterator[SolutionBatch]:
    data, Y, centering = batch.data, batch.stacked_targets.y, batch.data.centering_weights
    is_wide = data.coef_count > len(data.y) and not batch.problems[0].penalty.has_factors
    system = NormalEquations(data, 1, bool(data.kernel) or is_wide, shares_row_gram=True)
    means = Y @ centering
    if system.is_dual:
        B = (Y - means[:, None]) * system.sqrt_weights
        mean_features = (data.kernel_matrix if data.kernel else data.row_gram) @ centering
    else:
        B = batch.target_products - np.outer(means, data.moments.sums[0, 1:-1])
        mean_features = data.moments.means[:-1]
    for strength, problem in enumerate(batch.problems):
        apply_inverse, condition = system.factorize(problem.penalty.l2)
        if condition <= MAX_UNREFINED_CONDITION:
            coef = system.recover_row_coef(apply_inverse(B)) if system.is_dual else apply_inverse(B)
            index, intercept = BatchIndex(np.arange(len(Y)), strength), means - coef @ mean_features
            yield SolutionBatch(index, coef, intercept, iteration_count=1, row_coef=coef if is_wide else None)
