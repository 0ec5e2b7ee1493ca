"""Run the compiled search in short slices, between which the time limit and Ctrl-C take effect."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.progress import Progress
from convexreg._utils.threads import limit_blas_threads
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.branch_and_bound import _numba
from convexreg.solvers.branch_and_bound.factor import Factor, factorize

SLICE_OPERATIONS = 50_000_000
# The search for all sizes runs alone for so many operations per second of the time limit: about 10% of it.
JOINT_OPERATIONS_PER_SECOND = 2e9


def solve_path(problems: Sequence[Problem], options: SolverOptions) -> list[Solution]:
    """Solve problems that differ only in k by one search. `options.deadline` must be finite."""
    with limit_blas_threads():
        factor = factorize(problems[0], options)
        if factor is None:
            return [replace(problem.get_initial_solution(), search_lower_bound=0.0) for problem in problems]
        return _search_subsets(factor, [problem.penalty.max_nonzeros or 0 for problem in problems], options)


def _search_subsets(factor: Factor, sizes: Sequence[int], options: SolverOptions) -> list[Solution]:
    R, monitor, time_limit = (
        factor.compute_search_factor(),
        options.monitor,
        options.deadline - options.start_time,
    )
    sizes = [min(k, len(R), R.shape[1] - 1) for k in sizes]
    search, proven = SubsetSearch(R, sizes, options), {}
    single_searches = _search_each_size(R, search.sizes[:-1], options)
    joint_slices = round(JOINT_OPERATIONS_PER_SECOND * time_limit / SLICE_OPERATIONS)
    with Progress("Searching subsets") as progress:
        while True:
            has_nodes, joint_slices = search.advance(), joint_slices - 1
            if monitor.callback is None:
                monitor.count += 1
            else:
                best = factor.build_solution(*search.get_result(search.sizes[-1]))
                monitor.record(best.coef, best.intercept)
            if not has_nodes or options.is_expired:
                break
            progress.update(1 - options.remaining_seconds / time_limit, f"gap {search.compute_gap():.1e}")
            # If the joint search times out it proves no size, so the small ones get every second slice.
            if joint_slices < 0 and (finished := next(single_searches, None)):
                (k,) = finished.sizes
                proven[k], search.cutoffs[k] = finished.get_result(k), -np.inf
    return [factor.build_solution(*(proven.get(k) or search.get_result(k))) for k in sizes]


def _search_each_size(
    R: Array, sizes: Sequence[int], options: SolverOptions
) -> Iterator["SubsetSearch | None"]:
    """Search for each size in turn. After each slice, yield the search if it has ended, and else None."""
    for k in sizes:
        search = SubsetSearch(R, [k], options)
        while search.advance():
            yield None
        yield search


class SubsetSearch:
    """The best subsets so far, and the stack of open nodes. `_numba` describes the arrays.

    Parameters
    ----------
    R : ndarray of shape (rank, columns + 1)
        The triangular factor of the columns and y, scaled to norms of at most 1.
    sizes : sequence of int
        The values of k to search for.
    options : SolverOptions
    """

    def __init__(self, R: Array, sizes: Sequence[int], options: SolverOptions) -> None:
        self.sizes = sorted(set(sizes))
        stack_size, width = self.sizes[-1] + 1, R.shape[1]
        self.factors = np.empty((stack_size, *R.shape))
        self.orders = np.empty((stack_size, width), dtype=np.int64)
        self.ends = np.empty(stack_size, dtype=np.int64)
        self.bounds = np.zeros((stack_size, stack_size))
        self.depth = 0
        self.factors[0], self.orders[0], self.ends[0] = R, np.arange(width), width - 1

        self.subsets = np.full((stack_size, stack_size), -1, dtype=np.int64)
        self.cutoffs = np.full(stack_size, -np.inf)
        self.cutoffs[self.sizes] = np.inf
        # Subsets within these relative and absolute differences are tied. Each bound is lowered by as much.
        self.tie_tolerances = min(1e-12, options.tol / 4), EPS * min(1e-9, options.tol / 4)
        self.workspace = np.empty((len(R) + _numba.VECTOR_COUNT, width))
        self._run_forward_selection(R.copy(), options)

    def _run_forward_selection(self, R: Array, options: SolverOptions) -> None:
        """Find the first subsets, with swaps at each of `sizes` until `options.is_expired`."""
        order, best = self.orders[0].copy(), (self.subsets, self.cutoffs, self.tie_tolerances)
        _numba.record_subset(order, 0, float(R[:, -1] @ R[:, -1]), *best)
        for size in range(1, len(self.cutoffs)):
            tries_swaps = size in self.sizes and not options.is_expired
            max_swaps = min(5 * size, SLICE_OPERATIONS // R.size) if tries_swaps else 0
            if not _numba.add_best_column(R, order, size, max_swaps, *best, self.workspace):
                break

    def advance(self) -> bool:
        """Search for one slice. Return whether any node remains."""
        stack, best = (
            (self.factors, self.orders, self.ends, self.bounds),
            (self.subsets, self.cutoffs, self.tie_tolerances),
        )
        self.depth = _numba.search_nodes(self.depth, SLICE_OPERATIONS, *stack, *best, self.workspace)
        return self.depth >= 0

    def get_result(self, k: int) -> tuple[Array, float]:
        """Return the best subset of at most k columns so far, and a lower bound on the RSS of all."""
        return np.sort(self.subsets[k][self.subsets[k] >= 0]), self.get_lower_bound(k)

    def get_lower_bound(self, k: int) -> float:
        """Return a lower bound on the RSS of every subset of at most k columns."""
        open_bounds = self.bounds[: min(self.depth + 1, k), k]
        return max(float(open_bounds.min(initial=self.cutoffs[k])), 0.0)

    def compute_gap(self) -> float:
        """Return the largest relative gap over the sizes."""
        return max(
            (1 - self.get_lower_bound(k) / self.cutoffs[k] for k in self.sizes if self.cutoffs[k] > 0),
            default=0,
        )
