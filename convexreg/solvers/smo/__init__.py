"""`solver="smo"`: sequential minimal optimization on the dual of the SVM, SVR and the other box losses."""

from collections.abc import Iterator

from convexreg.losses.base import BoxLoss
from convexreg.penalties.combined import Component
from convexreg.problem.batch import BatchTask, ProblemBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.balls import check_interpolation_support, interpolate_penalized_solutions
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions

# Within these limits, SMO solves a linear SVM or SVR in less time than Newton's method needs to start.
MAX_FAST_ROWS = 600
MAX_FAST_SCALED_BOUND = 4000  # C·‖X‖² / (2·lam·score_scale)


class SmoSolver(Solver):
    """Update pairs of dual variables, chosen by second-order information, within shrinking working sets.

    Where pair steps converge slowly, a working set is solved by Newton's method. One iteration is one pair
    step, or one such solve.

    References
    ----------
    Platt (1998), Sequential minimal optimization: a fast algorithm for training support vector machines.
    Fan, Chen and Lin (2005), Working set selection using second order information for training support
    vector machines.
    """

    name = "smo"
    form = "dual"
    supported_components = Component.L2 | Component.L2_BALL
    supports_kernel = supports_offset = supports_intercept_cost = True
    supports_device = requires_positive_budget = True

    def check_support(self, problem: Problem) -> str | None:
        if not isinstance(problem.loss, BoxLoss):
            return "it supports only a BoxLoss, whose dual is a quadratic program"
        if reason := super().check_support(problem):
            return reason
        if problem.penalty.has_l2_ball:
            return check_interpolation_support(problem)
        return None if problem.penalty.has_l2 else "it needs an L2 penalty"

    def estimate_cost(self, problem: Problem) -> Cost:
        data = problem.data
        if data.kernel:
            return Cost()
        if problem.loss.is_smooth:
            return Cost(CostLevel.HIGH, "it is slow on a smooth loss without a kernel")
        if len(data.y) <= MAX_FAST_ROWS and problem.model.has_support_vectors and problem.penalty.is_ridge:
            lower, upper = problem.dual_bounds
            scaled_bound = (upper - lower).max() * (data.design.compute_row_squares().sum() or 1.0)
            if scaled_bound / (2 * problem.penalty.l2 * data.score_scale) <= MAX_FAST_SCALED_BOUND:
                return Cost(CostLevel.LOW, "it is the fastest on few rows with a small C")
        return Cost()

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.smo.method import iterate_solutions

        if problem.penalty.has_l2_ball:
            return interpolate_penalized_solutions(problem, iterate_solutions, options)
        return iterate_solutions(problem, options)

    def plan_batch(self, batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
        if batch.is_path or not batch.models[0].has_support_vectors:
            return []
        from convexreg.solvers.smo.leave_one_out import plan_leave_one_out
        from convexreg.solvers.smo.pairs import plan_pairs

        return (
            plan_pairs(batch, options) if batch.left_out_rows is None else plan_leave_one_out(batch, options)
        )
