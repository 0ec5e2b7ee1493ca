"""Grow a working set of columns until no other column violates the optimality conditions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.threads import limit_blas_threads
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.active_set.least_squares import LeastSquaresSubproblem
from convexreg.solvers.active_set.newton import ProximalNewtonSubproblem
from convexreg.solvers.active_set.subproblem import Subproblem
from convexreg.solvers.balls import solve_norm_constrained
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.proximal_newton import get_starting_point

MAX_WORKING_SET_SIZE = 5000
MAX_UNSCREENED_COLUMNS = 150  # up to so many, the working set is all columns
MIN_THREADED_ENTRIES = 1e6  # of X, for BLAS threads under the squared loss
FULL_CHECK_INTERVAL = 4  # every fourth solution of a path is checked on all columns
NEAR_VIOLATION_FRACTION = 0.1  # of the L1 threshold; a column this close to violating is a candidate


class WorkingSetSearch:
    """Solves on a working set, adds the columns that violate the solution's optimality, and repeats.

    Parameters
    ----------
    problem : Problem
        The first problem to solve.
    options : SolverOptions
    is_path : bool
        Whether many problems will follow, which justifies the Gram matrix of all columns.
    """

    def __init__(self, problem: Problem, options: SolverOptions, is_path: bool = False) -> None:
        self.data, self.options = problem.data, options
        self.subproblem: Subproblem
        if problem.loss.is_least_squares and problem.data.offset is None:
            self.subproblem = LeastSquaresSubproblem(problem, options, is_path)
        else:
            self.subproblem = ProximalNewtonSubproblem(problem, options)
        w, self.subproblem.intercept = get_starting_point(problem, options)
        self.has_all_columns = self.subproblem.uses_moments or self.data.coef_count <= MAX_UNSCREENED_COLUMNS
        self.violating_columns = np.zeros(0, dtype=int)  # the worst of each solution that was not optimal
        if self.has_all_columns:
            self.subproblem.add_columns(np.arange(self.data.coef_count), w)
            return
        z = self.data.compute_scores(w, self.subproblem.intercept)
        self.correlations = problem.compute_negative_gradient(z) @ self.data.design
        self.tolerance = 1e-12 * np.abs(self.correlations).max()
        self.subproblem.add_columns(np.flatnonzero(w), w[w != 0])

    def solve_path(self, problems: Sequence[Problem]) -> tuple[list[Solution], list[int]]:
        """Return the solutions in order, and the iterations that each took.

        The lists stop short if `options.is_expired`, or if the working set reaches MAX_WORKING_SET_SIZE.
        """
        is_large = len(self.data.y) * self.data.coef_count > MIN_THREADED_ENTRIES
        with limit_blas_threads(enabled=not (is_large and problems[0].loss.is_least_squares)):
            if not problems[0].penalty.has_l2_ball:
                return self._solve_penalized(problems, [problem.penalty for problem in problems])
            solutions, iteration_counts = [], []
            for problem in problems:
                start, first_iteration = get_starting_point(problem, self.options), self.options.monitor.count
                ball, solve = problem.penalty.balls[-1], partial(self._solve_one, problem)
                solutions.append(solve_norm_constrained(problem, ball, solve, start, self.options))
                iteration_counts.append(self.options.monitor.count - first_iteration)
            return solutions, iteration_counts

    def _solve_one(self, problem: Problem, penalty: CombinedPenalty) -> Solution:
        solutions, _ = self._solve_penalized([problem], [penalty])
        return solutions[0] if solutions else problem.get_initial_solution()

    def _solve_penalized(
        self, problems: Sequence[Problem], penalties: list[CombinedPenalty]
    ) -> tuple[list[Solution], list[int]]:
        subproblem, monitor = self.subproblem, self.options.monitor
        W, iteration_counts = np.zeros((len(problems), self.data.coef_count)), [0] * len(problems)
        solutions: list[Solution] = []
        while len(solutions) < len(problems):
            chunk = slice(len(solutions), min(len(solutions) + subproblem.chunk_size, len(problems)))
            if not self.has_all_columns and not self._expand_working_set(penalties[chunk.stop - 1]):
                break
            results = []
            for k in range(chunk.start, chunk.stop):
                first_iteration = monitor.count
                subproblem.solve(problems[k], penalties[k].take_columns(subproblem.columns))
                iteration_counts[k] += monitor.count - first_iteration
                results.append((subproblem.w.copy(), subproblem.intercept, subproblem.l1_multiplier))
            coefs, intercepts, multipliers = map(np.array, zip(*results, strict=True))
            is_expired, optimal_count = self.options.is_expired, len(results)
            if not (self.has_all_columns or is_expired):
                optimal_count = self._count_optimal(penalties[chunk], coefs, multipliers)
            if optimal_count + 1 < len(results):
                subproblem.restart(coefs[optimal_count], intercepts[optimal_count])
            W[chunk][:optimal_count, subproblem.columns] = coefs[:optimal_count]
            solutions += map(Solution, W[chunk][:optimal_count], intercepts.tolist())
            if is_expired:
                break
        return solutions, iteration_counts[: len(solutions)]

    def _count_optimal(self, penalties: list[CombinedPenalty], coefs: Array, multipliers: Array) -> int:
        """Return how many leading solutions no column outside the working set would improve.

        A sample is checked on all columns, and the others on the columns that nearly violate in the sample.
        The certificate rejects a solution that this passes wrongly.
        """
        X, stacked = self.data.design, CombinedPenalty.stack(penalties)
        thetas, sample = self.subproblem.compute_duals(coefs), slice(-1, None, -FULL_CHECK_INTERVAL)
        sampled = thetas[sample].copy()
        V = (
            sampled @ X if len(sampled) > 2 else np.array([theta @ X for theta in sampled])
        )  # gemm would pack X
        self.options.monitor.add_operations(entries_read=len(sampled) * X.stored_entry_count)
        self.correlations, l1_thresholds = V[0], np.mean(stacked.l1, axis=1) + multipliers
        thresholds = multipliers + self.tolerance - NEAR_VIOLATION_FRACTION * l1_thresholds
        is_near = (
            CombinedPenalty.stack(penalties[sample]).compute_zero_violations(V) > thresholds[sample, None]
        )
        is_near[:, self.subproblem.columns] = False
        candidates = np.flatnonzero(is_near.any(axis=0))
        self.violating_columns = candidates[:0]
        if not candidates.size:
            return len(coefs)
        V = V[:, candidates] if len(thetas) == 1 else thetas @ X.take_columns(candidates)
        violations = stacked.take_columns(candidates).compute_zero_violations(V)
        is_violated = violations.max(axis=1) > multipliers + self.tolerance
        self.violating_columns = candidates[violations[is_violated].argmax(axis=1)]
        return int(is_violated.argmax()) if is_violated.any() else len(coefs)

    def _expand_working_set(self, penalty: CombinedPenalty) -> bool:
        """Add the columns most likely to be nonzero under `penalty`. Return False if the set is full."""
        subproblem, nonzero_count = self.subproblem, int(np.count_nonzero(self.subproblem.w))
        violations = penalty.compute_zero_violations(self.correlations) - subproblem.l1_multiplier
        violations[self.violating_columns] = violations[subproblem.columns[subproblem.w != 0]] = np.inf
        # The multiplier of an L1 ball falls along the path, by an unknown amount.
        threshold = (
            self.tolerance - NEAR_VIOLATION_FRACTION * np.mean(penalty.l1) - 0.7 * subproblem.l1_multiplier
        )
        if subproblem.benefits_from_removal and not self.violating_columns.size:
            largest = violations[_select_largest(violations, threshold, 2 * nonzero_count + 10)]
            subproblem.keep_columns(violations[subproblem.columns] >= largest.min(initial=np.inf))
        violations[subproblem.columns] = -np.inf
        capacity = MAX_WORKING_SET_SIZE - len(subproblem.w)
        columns = _select_largest(
            violations, threshold, min(subproblem.min_growth + nonzero_count // 2, capacity)
        )
        if not len(columns) and not len(subproblem.w):
            columns = np.array([violations.argmax()])
        subproblem.add_columns(columns, np.zeros(len(columns)))
        return capacity > 0


def _select_largest(values: Array, threshold: float, max_count: int) -> Array:
    """Return the sorted indices of up to `max_count` of the largest `values` above `threshold`."""
    indices = np.flatnonzero(values > threshold)
    if len(indices) <= max_count:
        return indices
    return np.sort(indices[np.argpartition(-values[indices], max_count)[:max_count]])
