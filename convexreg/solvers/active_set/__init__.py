"""`solver="lasso"`: an active-set method for L1, the L1 ball and bounds, under any smooth loss."""

from collections.abc import Iterator

from convexreg.problem.batch import BatchTask, ProblemBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions

MAX_SPARSE_ORDER = 1000  # with more rows and more columns, coordinate descent is faster on sparse data


class ActiveSetSolver(Solver):
    """Solve the quadratic problem on a growing working set of columns exactly, by updating a Cholesky factor.

    Under the squared loss one iteration is one change of the active set. Any other loss is minimized by
    proximal Newton steps around that method, and one iteration is one such step.

    References
    ----------
    Osborne, Presnell and Turlach (2000), A new approach to variable selection in least squares problems.
    Lee, Sun and Saunders (2014), Proximal Newton-type methods for minimizing composite functions.
    """

    name = "lasso"
    supports_offset = supports_device = requires_positive_budget = True

    def check_support(self, problem: Problem) -> str | None:
        if not problem.loss.is_smooth:
            return "it supports smooth losses only"
        return super().check_support(problem)

    def estimate_cost(self, problem: Problem) -> Cost:
        data = problem.data
        if not problem.penalty.has_active_set:
            return Cost(CostLevel.HIGH, "it is slow without L1, L1Ball or Bounds")
        is_large = min(len(data.y), data.coef_count) > MAX_SPARSE_ORDER
        if is_large and not data.prefers_gram_matrix and data.design.is_sparse:
            return Cost(
                CostLevel.HIGH, f"it is slow on sparse data with over {MAX_SPARSE_ORDER:,} rows and columns"
            )
        return Cost()

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.active_set.method import iterate_solutions

        return iterate_solutions(problem, options)

    def plan_batch(self, batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
        from convexreg.solvers.active_set.leave_one_out import plan_leave_one_out
        from convexreg.solvers.active_set.method import solve_path
        from convexreg.solvers.active_set.resamples import plan_resamples

        if batch.is_path:
            return [lambda: [solve_path(batch.problems, options)]]
        return plan_resamples(batch, options) if batch.is_resampled else plan_leave_one_out(batch, options)
