"""`solver="ridge"`: least squares under a ridge penalty or an L2 ball, by a matrix factorization."""

import math
from collections.abc import Iterator

from convexreg._utils.arrays import MAX_DENSE_ENTRIES
from convexreg.penalties.combined import Component
from convexreg.problem.batch import BatchTask, ProblemBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions

MAX_ORDER = math.isqrt(MAX_DENSE_ENTRIES // 2)  # the matrix and its factor are both in memory
# Above these orders of the normal equations, an iterative solver is faster.
MAX_DENSE_ORDER = 15_000
MAX_SPARSE_ORDER = 2000
MAX_KERNEL_ORDER = 8000


class LeastSquaresSolver(Solver):
    """Solve the normal equations on the smaller side, by Cholesky or by one eigendecomposition for a path.

    Ill-conditioned data go to QR and the SVD, and sparse data to conjugate gradients while those cost less.
    A ball's multiplier is the root of the secular equation. One iteration is one solution.

    References
    ----------
    Golub and Van Loan (2013), Matrix Computations, 4th edition, chapters 5 and 6.
    Moré and Sorensen (1983), Computing a trust region step.
    """

    name = "ridge"
    supported_components = Component.L2 | Component.FACTORS | Component.L2_BALL
    supports_kernel = supports_device = requires_positive_budget = True

    def check_support(self, problem: Problem) -> str | None:
        if not problem.loss.is_least_squares:
            return "it supports the squared loss only"
        if reason := super().check_support(problem):
            return reason
        if (order := _get_order(problem)) > MAX_ORDER:
            return f"it factorizes a matrix of order at most {MAX_ORDER:,}, and this one has order {order:,}"
        return None

    def estimate_cost(self, problem: Problem) -> Cost:
        data = problem.data
        if (
            not problem.loss.is_least_squares
            or _get_order(problem) <= MAX_SPARSE_ORDER
            or data.prefers_gram_matrix
        ):
            return Cost()
        if data.kernel:
            max_order = MAX_KERNEL_ORDER
        elif data.design.is_sparse or (data.coef_count > len(data.y) and problem.penalty.has_factors):
            max_order = MAX_SPARSE_ORDER
        else:
            max_order = MAX_DENSE_ORDER
        if _get_order(problem) > max_order:
            return Cost(CostLevel.HIGH, f"it is slow on such data above order {max_order:,}")
        return Cost()

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.least_squares.method import iterate_solutions

        for solution in iterate_solutions(problem, options):
            options.monitor.record(solution.coef, solution.intercept, solution.dual)
            yield solution

    def plan_batch(self, batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
        if batch.left_out_rows is not None:
            from convexreg.solvers.least_squares.leave_one_out import plan_leave_one_out

            return plan_leave_one_out(batch, options)
        from convexreg.solvers.least_squares.method import solve_path
        from convexreg.solvers.least_squares.targets import plan_targets

        return [lambda: [solve_path(batch.problems, options)]] if batch.is_path else plan_targets(batch)


def _get_order(problem: Problem) -> int:
    """Return the order of the normal equations. With factors they must be those of the columns."""
    data = problem.data
    return data.coef_count if problem.penalty.has_factors else min(len(data.y), data.coef_count)
