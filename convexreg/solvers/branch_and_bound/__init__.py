"""`solver="subset"`: exact best subset selection for the squared loss, with or without a ridge penalty."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from convexreg.penalties.combined import Component
from convexreg.problem.batch import BatchTask, ProblemBatch, SolutionBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import IterationMonitor, Solver, SolverOptions

MAX_FACTOR_ENTRIES = 1_000_000  # above it one node, which cannot be interrupted, would outlast the time limit
MAX_STACK_ENTRIES = 250_000_000  # of the k factors that the search holds at once: 2 GB


class BranchAndBoundSolver(Solver):
    """Search the subsets depth first on a QR factor, with lower bounds from the costs of deleting columns.

    One search serves all sizes of a path. One iteration is one slice of the search, of about 5e7 operations.

    References
    ----------
    Furnival and Wilson (1974), Regressions by leaps and bounds.
    Gatu and Kontoghiorghes (2006), Branch-and-bound algorithms for computing the best-subset regression
    models.
    """

    name = "subset"
    supported_components = Component.SPARSITY | Component.L2 | Component.FACTORS
    default_time_limit = 60.0  # the problem is NP-hard

    def check_support(self, problem: Problem) -> str | None:
        k, column_count = problem.penalty.max_nonzeros, problem.data.coef_count
        if k is None:
            return "it supports only models with Sparsity"
        if not problem.loss.is_least_squares:
            return "it supports the squared loss only"
        if reason := super().check_support(problem):
            return reason
        row_count = column_count if problem.penalty.has_l2 else min(len(problem.data.y), column_count)
        entry_count, shape = row_count * column_count, f"{row_count:,} × {column_count:,}"
        if entry_count > MAX_FACTOR_ENTRIES:
            return f"it searches a factor of at most {MAX_FACTOR_ENTRIES:,} entries, not {shape}"
        if min(k, row_count) * entry_count > MAX_STACK_ENTRIES:
            return f"it supports k up to {MAX_STACK_ENTRIES // entry_count:,} on a factor of {shape}"
        if (row := problem.data.dominant_row_index) is not None:
            return (
                f"it does not support this X, as the norm of row {row} is over 1e8 times the median row norm "
                "(check that row for sentinel values)"
            )
        return None

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.branch_and_bound.search import solve_path

        yield from solve_path([problem], self._apply_default_time_limit(options))

    def plan_batch(self, batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
        from convexreg.solvers.branch_and_bound.search import solve_path

        def solve_batch() -> list[SolutionBatch]:
            path_options = replace(self._apply_default_time_limit(options), monitor=IterationMonitor())
            solutions = solve_path(batch.problems, path_options)
            return [SolutionBatch.from_path(solutions, path_options.monitor.count)]

        return [solve_batch] if batch.is_path else []

    def _apply_default_time_limit(self, options: SolverOptions) -> SolverOptions:
        if options.deadline < math.inf:
            return options
        start_time = time.monotonic()
        return replace(options, start_time=start_time, deadline=start_time + self.default_time_limit)
