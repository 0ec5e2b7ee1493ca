"""Choose among conjugate gradients, the normal equations and orthogonal factorizations."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.problem.batch import SolutionBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.least_squares.iterative import solve_leading_problems
from convexreg.solvers.least_squares.normal import MAX_CONDITION, NormalEquations, RidgeSolution
from convexreg.solvers.least_squares.orthogonal import OrthogonalFactorization

SOLVES_PER_BALL = 6  # the typical length of the search for a multiplier
MIN_DEFLATED_COLUMNS = 21  # on fewer, QR costs less than finding the null space
MAX_WIDE_QR_COLUMNS = 200  # under a ridge penalty; above it, wide data go to the SVD
# Solutions above these condition numbers are refined. A single fit keeps every digit that QR would give,
# and a path gives up a few to save passes over the rows.
SINGLE_REFINEMENT_CONDITION = 1e4
PATH_REFINEMENT_CONDITION = 1e7


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield the solution by each method that applies, the cheapest first."""
    yield from solve_leading_problems([problem])
    yield from solve_by_factorization([problem], options)
    if not problem.data.kernel and OrthogonalFactorization.fits_in_memory(problem.data):
        result = _solve_in_ball(OrthogonalFactorization(problem.data), problem, options)
        yield from _build_solutions([problem], result.x[None])


def solve_path(problems: Sequence[Problem], options: SolverOptions) -> SolutionBatch:
    """Solve problems that differ in strength alone, the most regularized first."""
    solutions = solve_leading_problems(problems)
    if remaining := problems[len(solutions) :]:
        solutions += solve_by_factorization(remaining, options)
    return SolutionBatch.from_path(solutions, 1)


def solve_by_factorization(problems: Sequence[Problem], options: SolverOptions) -> list[Solution]:
    """Solve by the normal equations, and by orthogonal factorizations where those are ill-conditioned."""
    data, penalty = problems[0].data, problems[0].penalty
    row_count, solve_count = len(data.y), len(problems) * (SOLVES_PER_BALL if penalty.has_l2_ball else 1)
    is_wide = data.coef_count > row_count and not any(each.penalty.has_factors for each in problems)
    equations = NormalEquations(data, solve_count, is_dual=bool(data.kernel) or is_wide)
    order = len(equations.A)
    options.monitor.add_operations(order**2 * (max(row_count, data.coef_count) + order) / 2)
    results = [_solve_in_ball(equations, problem, options) for problem in problems]

    singular_indices = [k for k, result in enumerate(results) if result.condition > MAX_CONDITION]
    can_deflate = not (equations.is_dual or penalty.has_factors) and MIN_DEFLATED_COLUMNS <= order < row_count
    if singular_indices and can_deflate and data.null_space is not None:
        equations.deflate(data.null_space)
        for k in singular_indices:
            results[k] = _solve_in_ball(equations, problems[k], options)

    min_condition = SINGLE_REFINEMENT_CONDITION if len(problems) == 1 else PATH_REFINEMENT_CONDITION
    W, conditions = equations.compute_refined_coef(results, min_condition)
    singular_indices = np.flatnonzero(conditions > MAX_CONDITION).tolist()
    if singular_indices and not data.kernel and OrthogonalFactorization.fits_in_memory(data):
        if is_wide and penalty.is_ridge:
            factorization = OrthogonalFactorization(data, MAX_WIDE_QR_COLUMNS)
        else:
            factorization = OrthogonalFactorization(data)
        W[singular_indices] = [
            _solve_in_ball(factorization, problems[k], options).x for k in singular_indices
        ]
    return _build_solutions(problems, W)


def _build_solutions(problems: Sequence[Problem], W: Array) -> list[Solution]:
    """Scale each row of W into its problem's ball, and add the optimal intercept."""
    data = problems[0].data
    if data.kernel:
        return [Solution(c, float(data.centering_weights @ (data.y - data.compute_scores(c)))) for c in W]
    for w, problem in zip(W, problems, strict=True):
        if problem.penalty.has_l2_ball and w @ w > problem.penalty.l2_budget:
            w *= math.sqrt(problem.penalty.l2_budget / (w @ w))
    return [Solution(w, b) for w, b in zip(W, data.compute_optimal_intercept(W).tolist(), strict=True)]


def _solve_in_ball(
    system: NormalEquations | OrthogonalFactorization, problem: Problem, options: SolverOptions
) -> RidgeSolution:
    """Solve at the problem's lam, and raise that until the solution is inside the ball, if there is one.

    Newton's method on 1/‖w(λ)‖ − 1/√budget, which is concave, approaches the root from below.
    """
    budget, result = problem.penalty.l2_budget, system.solve(problem.penalty.l2)
    if budget == math.inf:
        return result
    for _ in range(system.max_solves):
        norm, slope = result.compute_norm_and_slope()
        if norm <= budget * (1 + 8 * EPS) or not slope > 0 or options.is_expired:
            break
        l2 = result.l2 + norm / slope * (math.sqrt(norm / budget) - 1)
        if np.all(l2 <= result.l2 * (1 + 8 * EPS)):
            break
        result = system.solve(l2)
    return result
