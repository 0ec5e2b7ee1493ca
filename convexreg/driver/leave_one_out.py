"""Score the members of a batch on their left-out rows, without one fit for each row."""

import threading
from dataclasses import replace
from functools import cached_property

import numpy as np

from convexreg.certificate.verdict import CertificateBatch
from convexreg.driver.batch import solve_batch
from convexreg.driver.planner import SolverChoice
from convexreg.driver.tasks import run_batch_tasks
from convexreg.problem.batch import BatchIndex, LeftOutEstimates, ProblemBatch, SolutionBatch
from convexreg.problem.solution import Solution
from convexreg.results.batch import BatchResult
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import get_free_mask


class LeftOutSolve:
    """Solve the members of a batch with left-out rows that need no refit, and keep only their scores.

    Parameters
    ----------
    batch : ProblemBatch
    solver : str, Solver or callable
    options : SolverOptions

    Attributes
    ----------
    scores : ndarray of shape (strength_count, subset_count, target_count)
        Each certified member's score on its left-out row, without an offset.
    is_certified : ndarray of shape `batch.shape`
    max_gaps : ndarray of shape (target_count, strength_count)
        The largest gap of a certified member.
    """

    def __init__(self, batch: ProblemBatch, solver: SolverChoice, options: SolverOptions) -> None:
        self._batch, self._solver, self._options, self._lock = batch, solver, options, threading.Lock()
        target_count, strength_count, subset_count = batch.shape
        self.scores = np.zeros((strength_count, subset_count, target_count))
        self.is_certified, self.max_gaps = np.zeros(batch.shape, dtype=bool), np.zeros(batch.shape[:2])
        self._origins = np.reshape(batch.stacked_targets.y_origin, (-1, 1, 1))
        if batch.targets is None and batch.models[0].has_support_vectors:
            for strength in range(len(batch.models)):
                self._solve_svm(strength)
        else:
            run_batch_tasks(batch, solver, options, self._record_chunk)

    @cached_property
    def full_result(self) -> BatchResult:
        """The result on all rows."""
        return solve_batch(replace(self._batch, left_out_rows=None), self._solver, self._options)

    def get_warm_start(self, strength: int, row: int) -> Solution | None:
        """Return the solution on all rows without its entries for `row`, if it is certified."""
        if self._batch.targets is not None or not self.full_result.is_certified[0, strength]:
            return None
        solution = self.full_result.get_result(strength).solution
        coef = np.delete(solution.coef, row, axis=0) if self._batch.data.kernel else solution.coef
        dual = None if solution.dual is None else np.delete(solution.dual, row, axis=0)
        return replace(solution, coef=coef, dual=dual)

    def _solve_svm(self, strength: int) -> None:
        """Reuse the full solution for rows that are not support vectors, and start from it for the rest."""
        batch, rows, full = self._batch, self._batch.left_out_rows, self.full_result.get_result(strength)
        solution = full.solution
        if rows is None or not full.certificate.ok or solution.dual is None or full.explicit is not None:
            return
        # Without a free support vector the intercept is the midpoint of an interval, which any row may move.
        if get_free_mask(batch.problems[strength], solution.dual).any() or not batch.data.has_free_intercept:
            scores = batch.data.compute_scores(solution.coef, solution.intercept + batch.data.y_origin)
            self.scores[strength, :, 0] = scores[rows]
            self.is_certified[0, strength] = solution.dual[rows] == 0
            self.max_gaps[0, strength] = full.certificate.gap
        remaining = np.flatnonzero(~self.is_certified[0, strength])

        def record_chunk(chunk: SolutionBatch, certificates: CertificateBatch | None, solver: str) -> None:
            index = BatchIndex(0, strength, remaining[chunk.index.subsets])
            self._record_chunk(replace(chunk, index=index), certificates, solver)

        part = replace(batch.take_strengths([strength]), left_out_rows=rows[remaining])
        run_batch_tasks(part, self._solver, replace(self._options, warm_start=solution), record_chunk)

    def _record_chunk(
        self, chunk: SolutionBatch | LeftOutEstimates, certificates: CertificateBatch | None, solver: str
    ) -> None:
        if certificates is None:
            return
        index, ok = chunk.index, certificates.ok
        self.scores.transpose(2, 0, 1)[index] = chunk.left_out_scores + self._origins[index.targets]
        self.is_certified[index] = ok
        gaps = certificates.gap if ok.all() else np.where(ok, certificates.gap, 0.0)
        with self._lock:
            self.max_gaps[index[:2]] = np.maximum(self.max_gaps[index[:2]], gaps.max(axis=-1))
