"""A problem restricted to a working set of columns."""

import math
from abc import ABC, abstractmethod

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.solvers.active_set.quadratic import NO_FACTOR, minimize_quadratic
from convexreg.solvers.base import SolverOptions

MAX_OPERATIONS_PER_CALL = 1e8  # of the compiled loop, which cannot be interrupted


class Subproblem(ABC):
    """The state of the active-set method, which persists as columns are added and the penalty changes.

    Attributes
    ----------
    columns, w : ndarray of shape (working set,)
        The working set, and its weights after the last `solve`.
    intercept, l1_multiplier : float
        The intercept and the L1 ball's multiplier after the last `solve`.
    chunk_size : int
        The problems of a path that are solved between two checks of the other columns.
    min_growth : int
        The columns to add at a time, beyond half the number of nonzero weights.
    uses_moments : bool
        Whether the working set must be all columns.
    benefits_from_removal : bool
        Whether `keep_columns` saves work.
    """

    chunk_size: int
    min_growth: int
    uses_moments = False
    benefits_from_removal = False

    def __init__(self, problem: Problem, options: SolverOptions) -> None:
        self.problem, self.data, self.options = problem, problem.data, options
        self.columns, self.w = np.zeros(0, dtype=int), np.zeros(0)
        self.intercept = self.l1_multiplier = 0.0
        # The Cholesky factor of `minimize_quadratic`, and the ridge penalty that it includes.
        self.L, self.free, self.free_count = np.empty((1, 1)), np.empty(1, dtype=int), NO_FACTOR
        self.factor_l2: FloatOrArray = None

    @abstractmethod
    def solve(self, problem: Problem, penalty: CombinedPenalty) -> None:
        """Minimize from the current weights, under a `penalty` on the working set."""

    @abstractmethod
    def compute_duals(self, W: Array) -> Array:
        """Return θ, of shape (solves, rows), for the weights W of the last calls of `solve`."""

    @abstractmethod
    def refine(self, v: Array) -> None:
        """Make the next `solve` more accurate, given v = Xᵀθ at the current weights, from the rows."""

    def add_columns(self, columns: Array, w: Array) -> None:
        """Append `columns` to the working set, with the weights w."""
        self.columns, self.w = np.concatenate([self.columns, columns]), np.concatenate([self.w, w])
        self.column_terms = np.empty((4, len(self.w)))
        self.terms = *self.column_terms, math.inf
        if len(self.w) >= len(self.L):
            capacity, used = self._get_capacity(), max(self.free_count, 0)
            self.L = enlarge_matrix(self.L, (capacity, capacity), (used, used))
            self.free = np.concatenate([self.free[:used], np.empty(capacity - used, dtype=int)])

    def keep_columns(self, mask: Array) -> None:
        """Remove the columns outside `mask`, whose weights are zero. `add_columns` must follow."""
        self.columns, self.w, self.free_count = self.columns[mask], self.w[mask], NO_FACTOR

    def restart(self, w: Array, intercept: float) -> None:
        """Continue from an earlier solution."""
        self.w, self.intercept, self.free_count = w.copy(), intercept, NO_FACTOR

    def _get_capacity(self) -> int:
        return min(2 * len(self.w) + 300, self.data.coef_count) + 1

    def _set_penalty(self, penalty: CombinedPenalty, scale: float) -> None:
        """Store `scale` times the penalty for `_minimize`. The factor is kept unless l2 has changed."""
        l2, are_floats = penalty.l2, isinstance(penalty.l2, float) and isinstance(self.factor_l2, float)
        if not (self.factor_l2 == l2 if are_floats else np.array_equal(self.factor_l2, l2)):
            self.factor_l2, self.free_count = l2, NO_FACTOR
        terms = self.column_terms
        terms[0], terms[1], terms[2], terms[3] = (
            scale * penalty.l1,
            2 * scale * l2,
            penalty.lower,
            penalty.upper,
        )
        self.terms, self.penalty_scale = (*self.terms[:4], penalty.l1_budget), scale

    def _minimize(
        self, G: Array, c: Array, tolerance: float, w: Array, trace: list[Array] | None = None
    ) -> int:
        """Minimize ½·wᵀGw − cᵀw plus the stored penalty, in place, and return the number of rounds.

        The weights after each round are appended to `trace`, if given.
        """
        max_rounds, total_rounds = 200 + 20 * len(w), 0
        rounds_per_call = min(5 + int(MAX_OPERATIONS_PER_CALL / len(w) ** 2), max_rounds)
        for _ in range(1 + max_rounds // rounds_per_call):
            iterates = np.empty((0 if trace is None else rounds_per_call, len(w)))
            previous_w = w.copy()
            self.free_count, multiplier, is_optimal, round_count = minimize_quadratic(
                G, c, self.terms, tolerance, w, self.L, self.free, self.free_count, rounds_per_call, iterates
            )
            total_rounds += round_count
            self.options.monitor.add_operations(entries_read=round_count * len(w) * self.free_count)
            if not np.isfinite(w).all():  # rounding made a singular G indefinite, and the steps diverged
                w[:], self.free_count, multiplier = previous_w, NO_FACTOR, 0.0
                break
            if trace is not None:
                trace.extend(iterates[:round_count])
            if is_optimal or self.options.is_expired:
                break
        self.l1_multiplier = multiplier / self.penalty_scale
        return total_rounds

    def _record_iteration(self, w: Array, intercept: float) -> None:
        monitor = self.options.monitor
        if monitor.callback is None:
            monitor.count += 1
            return
        coef = np.zeros(self.data.coef_count)
        coef[self.columns] = w
        monitor.record(coef, intercept)


def enlarge_matrix(A: Array, shape: tuple[int, int], used_shape: tuple[int, int]) -> Array:
    """Return an uninitialized array of `shape` that holds the leading `used_shape` block of A."""
    row_count, column_count = used_shape
    enlarged = np.empty(shape)
    enlarged[:row_count, :column_count] = A[:row_count, :column_count]
    return enlarged
