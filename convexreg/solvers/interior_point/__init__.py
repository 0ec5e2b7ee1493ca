"""`solver="interior"`: a primal-dual interior-point method, for any mix of convex penalties."""

from collections.abc import Iterator

from convexreg.losses.base import BoxLoss
from convexreg.penalties.combined import Component
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions

MAX_VARIABLES = 10_000  # several dense matrices of this order are in memory at once
# Its dense factorizations are slow above MAX_FAST_VARIABLES, and on wide data above MAX_WIDE_VARIABLES.
MAX_FAST_VARIABLES = 4500
MAX_WIDE_VARIABLES = 600
MAX_VARIABLES_PER_ROW = 3
MAX_SMALL_BALL_OPERATIONS = 2e7  # rows·features², up to which one solve beats a search for the multiplier


class InteriorPointSolver(Solver):
    """Mehrotra's predictor-corrector method, with Nesterov-Todd scaling of the second-order cones.

    It has no absolute tolerance and its steps are invariant to the columns' scales, so it also converges
    where the faster solvers lose precision. One iteration is one step.

    References
    ----------
    Mehrotra (1992), On the implementation of a primal-dual interior point method.
    Nesterov and Todd (1997), Self-scaled barriers and interior-point methods for convex programming.
    """

    name = "interior"
    supported_components = ~(Component.SPARSITY | Component.GENERAL)
    supports_kernel = supports_offset = supports_intercept_cost = True
    requires_positive_budget = needs_polishing = is_preferred_fallback = True

    def check_support(self, problem: Problem) -> str | None:
        from convexreg.reductions.design import check_matrix_size

        if not (isinstance(problem.loss, BoxLoss) or problem.loss.has_entropy_dual):
            return "it supports only a BoxLoss or the logistic loss"
        if reason := super().check_support(problem):
            return reason
        if problem.data.kernel and (reason := check_matrix_size(problem)):
            return reason
        if problem.penalty.custom and not (problem.custom_form and problem.custom_form.is_second_order):
            return "it supports a Custom term only if linear and second-order cones express that exactly"
        if (variable_count := _count_variables(problem)) > MAX_VARIABLES:
            return (
                f"it factorizes at most {MAX_VARIABLES:,} variables, and this problem has {variable_count:,}"
            )
        return None

    def estimate_cost(self, problem: Problem) -> Cost:
        data, loss = problem.data, problem.loss
        max_variables = min(max(MAX_WIDE_VARIABLES, MAX_VARIABLES_PER_ROW * len(data.y)), MAX_FAST_VARIABLES)
        if _count_variables(problem) > max_variables:
            return Cost(
                CostLevel.HIGH, f"it is slow on {len(data.y):,} rows with over {max_variables:,} variables"
            )
        is_small_ball = (
            problem.penalty.has_l2_ball and len(data.y) * data.coef_count**2 <= MAX_SMALL_BALL_OPERATIONS
        )
        if is_small_ball and (not loss.is_smooth or (data.kernel and not loss.is_least_squares)):
            return Cost(CostLevel.LOW, "it needs no search for the multiplier of a small problem's L2Ball")
        return Cost()

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.interior_point.solutions import iterate_solutions

        return iterate_solutions(problem, options)


def _count_variables(problem: Problem) -> int:
    """Count the weights, and the helper variables of an L1 ball and of Custom terms."""
    count = problem.data.coef_count * (2 if problem.penalty.has_l1_ball else 1)
    if problem.penalty.custom and (form := problem.custom_form):
        count += form.A.shape[1] - form.shared_count
    return count
