"""The working sets and sweep limits of coordinate descent."""

import math
from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.coordinate_descent._numba import run_sweeps
from convexreg.solvers.proximal_newton import run_proximal_newton

MIN_WORKING_SET_SIZE = 100
# The limit on the sweeps of one Newton step, between these two, reads about MAX_ENTRIES_PER_STEP entries.
MIN_SWEEP_LIMIT, MAX_SWEEP_LIMIT = 12, 300
MAX_ENTRIES_PER_STEP = 2e8


class EntryBudgetExceededError(Exception):
    """The sweeps have read their `max_entries` without converging."""


def iterate_solutions(
    problem: Problem, options: SolverOptions, max_entries: float = math.inf
) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy.

    Raises
    ------
    EntryBudgetExceededError
        Once the sweeps have read `max_entries` entries of X.
    """
    data, X = problem.data, problem.data.design.to_csc()
    Xt, norms = X.T, np.where(data.column_norms > 0, data.column_norms, 1.0)
    sweep_limit = min(MIN_SWEEP_LIMIT + int(MAX_ENTRIES_PER_STEP / (X.nnz + 1)), MAX_SWEEP_LIMIT)
    remaining_entries = max_entries

    def minimize_model(
        penalty: CombinedPenalty, w: Array, theta: Array, z: Array, _: bool
    ) -> tuple[Array, float]:
        nonlocal remaining_entries
        if remaining_entries <= 0:
            raise EntryBudgetExceededError
        hessian = problem.compute_hessian_diagonal(z)
        db = theta.sum() / hessian.sum() if data.has_free_intercept else 0.0
        theta = theta - db * hessian
        violations = np.where(w != 0, np.inf, penalty.compute_zero_violations(Xt @ theta) / norms)
        columns, max_columns = np.flatnonzero(violations > 0), 2 * np.count_nonzero(w) + MIN_WORKING_SET_SIZE
        if is_truncated := len(columns) > max_columns:
            columns = np.sort(columns[np.argpartition(-violations[columns], max_columns)[:max_columns]])
        restricted, coef = penalty.take_columns(columns), w[columns]
        terms = restricted.l1, restricted.l2, restricted.lower, restricted.upper
        sweep_entries = (X.indptr[columns + 1] - X.indptr[columns]).sum() + len(z)
        intercept_change, sweep_count = run_sweeps(
            (X.indptr, X.indices, X.data),
            columns,
            hessian,
            data.has_free_intercept,
            tuple(np.full(len(columns), term) for term in terms),
            coef,
            theta,
            1e-2 if is_truncated else 1e-3,
            1 + int(min(sweep_limit - 1, remaining_entries / sweep_entries)),
        )
        entries_read = sweep_count * sweep_entries + 2 * X.nnz
        remaining_entries -= entries_read
        options.monitor.add_operations(entries_read=entries_read)
        target = w.copy()
        target[columns] = coef
        return target, db + intercept_change

    return run_proximal_newton(problem, options, minimize_model)
