"""Leave-one-out for a kernel SVM or SVR: SMO continues from the full solution with one row's bounds set to 0.

This is the alpha seeding of DeCoste and Wagstaff (2000), Alpha seeding for support vector machines.
"""

from functools import partial

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.batch import BatchIndex, BatchTask, ProblemBatch, SolutionBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions, get_target_gap
from convexreg.solvers.box import DualBox, enforce_sum
from convexreg.solvers.smo._numba import MAX_BLOCK_SIZE
from convexreg.solvers.smo.blocks import solve_block_by_smo
from convexreg.solvers.violations import compute_kkt_violations

FOLDS_PER_TASK = 48  # their residuals are updated by one matrix product
MAX_ROUNDS = 12
MIN_BOUNDED_VARIABLES = 50  # in a working set, beside twice the free ones
TARGET_GAP_FRACTION = 0.25


def plan_leave_one_out(batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
    """Return a task for each block of left-out rows. `options.warm_start` is the solution on all rows."""
    data, left_out_rows, problem = batch.data, batch.left_out_rows, batch.problems[0]
    if left_out_rows is None or options.warm_start is None or batch.shape[:2] != (1, 1):
        return []
    if not (problem.loss.has_support_vectors and problem.penalty.is_ridge and data.has_free_intercept):
        return []
    if not data.kernel or problem.loss.has_hard_margin or data.offset is not None or not len(left_out_rows):
        return []
    method, subsets = _SeededSmo(problem, options.warm_start, options), np.arange(len(left_out_rows))
    blocks = np.split(subsets, range(FOLDS_PER_TASK, len(subsets), FOLDS_PER_TASK))
    return [partial(method.solve_folds, block, left_out_rows[block]) for block in blocks]


class _SeededSmo:
    """The full solution, sorted by distance from the margin so that every working set is a prefix."""

    def __init__(self, problem: Problem, solution: Solution, options: SolverOptions) -> None:
        data, ridge, c = problem.data, 2 * problem.penalty.l2, solution.coef
        box, scores = DualBox.from_problem(problem).divide_by_ridge(ridge), data.kernel_matrix @ c
        objective = problem.compute_loss(scores + solution.intercept) + problem.penalty.l2 * (c @ scores)
        self.target_gap = TARGET_GAP_FRACTION * get_target_gap(len(c), options) * objective / ridge
        up, down, *_ = compute_kkt_violations(data.y - scores, c, box, True, np.inf)
        order = np.argsort(-np.maximum(up, down), kind="stable")
        self.min_size = min(2 * int(np.count_nonzero(up == -down)) + MIN_BOUNDED_VARIABLES, MAX_BLOCK_SIZE)
        self.y, self.ranks, self.operator = (
            data.y,
            order.argsort(),
            data.kernel_matrix.operator.take_rows(order),
        )
        self.box, self.residuals, self.c = box.take_rows(order), (data.y - scores)[order], c[order]
        leading = self.operator.take_rows(slice(MAX_BLOCK_SIZE))
        self.K = leading.compute_block(leading, np.float32)

    def solve_folds(self, subsets: Array, rows: Array) -> list[SolutionBatch]:
        """Solve the members `subsets`, which lack `rows`."""
        count, ranks = len(rows), self.ranks[rows]
        C, R, intercept = np.tile(self.c, (count, 1)), np.tile(self.residuals, (count, 1)), np.zeros(count)
        boxes = [self.box._replace(lower=self.box.lower.copy(), upper=self.box.upper.copy()) for _ in rows]
        pending = {}
        for fold, box in enumerate(boxes):
            box.lower[ranks[fold]] = box.upper[ranks[fold]] = 0.0
            pending[fold] = enforce_sum(np.clip(self.c, box.lower, box.upper), 0.0, box)
        for _ in range(MAX_ROUNDS):
            folds, updated = list(pending), np.array(list(pending.values()))
            change = updated - C[folds]
            changed = np.flatnonzero(change.any(axis=0))
            R[folds] -= self.operator.multiply_block(self.operator.take_rows(changed), change[:, changed].T).T
            C[folds], pending = updated, {}
            for fold in folds:
                improved, intercept[fold] = self._run_round(C[fold], R[fold], boxes[fold])
                if improved is not None:
                    pending[fold] = improved
            if not pending:
                break
        scores = self.y[rows] - R[np.arange(count), ranks] + intercept
        return [
            SolutionBatch(BatchIndex(subsets=subsets), C[:, self.ranks], intercept, left_out_scores=scores)
        ]

    def _run_round(self, c: Array, residuals: Array, box: DualBox) -> tuple[Array | None, float]:
        """Return c after SMO on one working set, or None if it has converged; and the intercept of `c`."""
        up, down, intercept, gap = compute_kkt_violations(
            residuals, box.round_to_bounds(c), box, True, np.inf
        )
        if gap <= self.target_gap:
            return None, intercept
        violation, last_violator = (
            max(up.max(), 0) + max(down.max(), 0),
            np.flatnonzero(np.maximum(up, down) > 0)[-1],
        )
        block = slice(min(max(int(last_violator) + 1, self.min_size), len(self.K)))
        # A large working set stops early, because the next one will be smaller.
        fraction = 0.1 if block.stop > 2 * self.min_size else min(max(self.target_gap / gap / 4, 1e-3), 0.3)
        improved = c.copy()
        improved[block], _ = solve_block_by_smo(
            self.K, residuals[block] - intercept, c[block], box.take_rows(block), True, violation, fraction
        )
        return improved, intercept
