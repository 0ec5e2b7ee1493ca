"""`solver="newton"`: Newton's method for a smooth or box loss under a ridge penalty or an L2 ball."""

from collections.abc import Iterator

from convexreg.losses.base import BoxLoss
from convexreg.penalties.combined import Component
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.balls import check_interpolation_support, interpolate_penalized_solutions
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions


class NewtonSolver(Solver):
    """Newton's method, with conjugate gradients for the steps while they cost less than the Hessian.

    Under a smooth loss one iteration is one Newton step. A box loss that is not smooth is minimized by an
    augmented Lagrangian with semismooth Newton steps, and on many columns first by dual coordinate ascent.
    One iteration is then one update of the multipliers, or one round of sweeps.

    References
    ----------
    Nocedal and Wright (2006), Numerical Optimization, 2nd edition, chapters 7 and 17.
    Yan and Li (2020), An efficient augmented Lagrangian method for support vector machine.
    Hsieh et al. (2008), A dual coordinate descent method for large-scale linear SVM.
    """

    name = "newton"
    supported_components = Component.L2 | Component.FACTORS | Component.L2_BALL
    supports_kernel = supports_offset = supports_device = requires_positive_budget = True

    def check_support(self, problem: Problem) -> str | None:
        if problem.loss.is_smooth:
            return super().check_support(problem)
        if not isinstance(problem.loss, BoxLoss):
            return "it supports a nonsmooth loss only if that is a BoxLoss"
        if problem.data.kernel:
            return "it supports a kernel only with a smooth loss"
        return super().check_support(problem) or check_interpolation_support(problem)

    def estimate_cost(self, problem: Problem) -> Cost:
        if problem.data.kernel and problem.loss.is_smooth and isinstance(problem.loss, BoxLoss):
            return Cost(CostLevel.HIGH, "it is slow on a BoxLoss with a kernel")
        return Cost()

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        if problem.penalty.has_l2_ball and (problem.data.kernel or not problem.loss.is_smooth):
            return interpolate_penalized_solutions(problem, self.iterate_solutions, options)
        if problem.data.kernel:
            from convexreg.solvers.newton.kernel import iterate_solutions
        elif problem.loss.is_smooth:
            from convexreg.solvers.newton.smooth import iterate_solutions
        else:
            from convexreg.solvers.newton.nonsmooth import iterate_solutions
        return iterate_solutions(problem, options)
