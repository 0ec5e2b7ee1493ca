"""`solver="coordinate"`: coordinate descent, for L1 problems with too many nonzeros to factorize."""

from collections.abc import Iterator

from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions


class CoordinateDescentSolver(Solver):
    """Minimize each proximal Newton model by cyclic coordinate descent on a working set of columns.

    The sweeps are accelerated by Anderson extrapolation. One iteration is one Newton step.

    References
    ----------
    Friedman, Hastie and Tibshirani (2010), Regularization paths for generalized linear models via
    coordinate descent.
    Bertrand and Massias (2021), Anderson acceleration of coordinate descent.
    """

    name = "coordinate"
    supports_offset = requires_positive_budget = True

    def check_support(self, problem: Problem) -> str | None:
        if not problem.loss.is_smooth:
            return "it supports smooth losses only"
        if problem.penalty.has_l1_ball and problem.penalty.has_l2_ball:
            return "it supports one ball at most"
        return super().check_support(problem)

    def estimate_cost(self, problem: Problem) -> Cost:
        if not problem.penalty.has_active_set:
            return Cost(CostLevel.HIGH, "it is slow without L1, L1Ball or Bounds")
        return Cost()

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.coordinate_descent.method import iterate_solutions

        return iterate_solutions(problem, options)
