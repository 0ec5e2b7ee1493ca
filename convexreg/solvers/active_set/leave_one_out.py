"""Leave-one-out for least squares under L1, the L1 ball and bounds, by rank-one downdates of the Gram matrix.

The active-set method starts from the solution on all rows, and usually needs one step.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.penalties.combined import SEPARABLE_FIELDS, CombinedPenalty
from convexreg.problem.batch import BatchIndex, BatchTask, ProblemBatch, SolutionBatch
from convexreg.solvers.active_set.method import solve_path
from convexreg.solvers.active_set.quadratic import solve_leave_one_out
from convexreg.solvers.base import SolverOptions

MAX_TASK_ENTRIES = 2_000_000  # of the coefficients of all strengths
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 8, 1024


def plan_leave_one_out(batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
    """Return a task for each block of left-out rows, which yields their solutions for each strength."""
    data, left_out_rows, first = batch.data, batch.left_out_rows, batch.problems[0]
    if left_out_rows is None or batch.targets is not None or data.offset is not None:
        return []
    if not (first.loss.is_least_squares and data.prefers_gram_matrix) or first.penalty.has_l2_ball:
        return []
    if not len(full_solutions := solve_path([first], options)):
        return []
    penalty, moments = CombinedPenalty.stack([problem.penalty for problem in batch.problems]), data.moments
    shape = len(batch.models), data.coef_count
    l1, l2, lower, upper = (
        np.broadcast_to(getattr(penalty, name), shape).copy() for name in SEPARABLE_FIELDS
    )
    terms = l1 / 2, l2, lower, upper, np.broadcast_to(penalty.l1_budget, len(l1)).copy()
    tolerance = 64 * EPS * np.sqrt(moments.sums[-1, -1])

    def solve_block(subsets: Array) -> Iterator[SolutionBatch]:
        rows = left_out_rows[subsets]
        U, t = batch.compute_downdates(subsets)
        coefs = solve_leave_one_out(
            moments.xx, moments.xy.copy(), U, t, terms, tolerance, full_solutions.coef[0]
        )
        # Each fold's centered residual is eᵢ = tᵢ − uᵢᵀw, from which its intercept and score follow.
        fractions = data.centering_weights[rows]
        residuals = (t - np.einsum("sij,ij->si", coefs, U)) / np.sqrt(
            data.sample_weight[rows] * (1 - fractions)
        )
        intercepts = moments.compute_optimal_intercept(coefs) - fractions * residuals
        for strength, (coef, intercept, scores) in enumerate(
            zip(coefs, intercepts, data.y[rows] - residuals, strict=True)
        ):
            yield SolutionBatch(BatchIndex(0, strength, subsets), coef, intercept, left_out_scores=scores)

    # At least two blocks, for two threads.
    max_rows = min(MAX_TASK_ENTRIES // l1.size, MAX_BLOCK_ROWS, len(left_out_rows) // 2 + MIN_BLOCK_ROWS)
    step, subsets = max(max_rows, MIN_BLOCK_ROWS), np.arange(len(left_out_rows))
    return [partial(solve_block, subsets[start : start + step]) for start in range(0, len(subsets), step)]
