"""Run the working-set search for one problem or for a path."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexreg._utils.threads import parallel_map
from convexreg.problem.batch import SolutionBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.active_set.search import WorkingSetSearch
from convexreg.solvers.base import IterationMonitor, SolverOptions
from convexreg.solvers.coordinate_descent import method as coordinate_descent

MAX_ATTEMPTS = 3  # each but the first follows a refinement
MAX_NEWTON_ONLY_COLUMNS = 200  # on up to so many, Hessians are cheap, and no coordinate descent is tried
# A path of Newton steps is split between two threads if its first part and the data are this large.
MIN_SPLIT_PROBLEMS = 10
MIN_SPLIT_ROWS = 2000


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy."""
    if max_entries := _get_coordinate_descent_budget(problem):
        with suppress(coordinate_descent.EntryBudgetExceededError):
            yield next(coordinate_descent.iterate_solutions(problem, options, max_entries))
    search, data = WorkingSetSearch(problem, options), problem.data
    for _ in range(MAX_ATTEMPTS):
        solutions, _ = search.solve_path([problem])
        if not solutions:
            return
        yield solutions[0]
        z = data.compute_scores(solutions[0].coef, solutions[0].intercept)
        search.subproblem.refine(problem.compute_negative_gradient(z) @ data.design)


def _get_coordinate_descent_budget(problem: Problem) -> float:
    """Return the entries that coordinate descent may read first: about the cost of the active-set method.

    On sparse data it often converges before the Gram matrix would be computed.
    """
    data, p, is_least_squares = problem.data, problem.data.coef_count, problem.loss.is_least_squares
    if (is_least_squares and data.has_moments) or not data.design.is_sparse or problem.penalty.has_ball:
        return 0.0
    entry_count = data.design.stored_entry_count
    if is_least_squares:
        return p**3 / 100 + 5 * p**2 if p**2 > 4 * entry_count else 0.0
    return p**3 / 100 + 150 * entry_count if p > MAX_NEWTON_ONLY_COLUMNS else 0.0


def solve_path(problems: Sequence[Problem], options: SolverOptions) -> SolutionBatch:
    """Solve problems that differ in strength alone, the most regularized first. The result may stop short."""

    def solve_part(part: Sequence[Problem]) -> tuple[list[Solution], list[int]]:
        part_options = replace(options, monitor=IterationMonitor())
        return WorkingSetSearch(part[0], part_options, is_path=True).solve_path(part)

    split, row_count = len(problems) * 3 // 5, len(problems[0].data.y)  # the later problems cost more
    if problems[0].loss.is_least_squares or split < MIN_SPLIT_PROBLEMS or row_count < MIN_SPLIT_ROWS:
        solutions, counts = solve_part(problems)
    else:
        first, second = parallel_map(solve_part, [problems[:split], problems[split:]])
        solutions, counts = (first[0] + second[0], first[1] + second[1]) if len(first[0]) == split else first
    return SolutionBatch.from_path(solutions, np.array(counts, dtype=int))
