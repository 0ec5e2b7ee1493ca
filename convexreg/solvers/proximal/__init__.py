"""Any smooth loss, with one or several outputs, under any sum of terms that have proximal operators."""

from __future__ import annotations

from collections.abc import Iterator

from convexreg._utils.progress import Progress
from convexreg.penalties.combined import Component
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions, get_target_gap

ACCURACY_FACTORS = 1e-1, 1e-4, 1e-7, 1e-13  # of the target gap, for successive solutions


class ProximalSolver(Solver):
    """The augmented Lagrangian method, with a semismooth Newton method for its subproblems.

    Each nonsmooth term is replaced by its Moreau envelope around a multiplier. The multipliers converge to
    the terms' subgradients, which the certificate uses. Products cover a growing working set of columns.

    References
    ----------
    X. Li, D. Sun and K.-C. Toh, "A highly efficient semismooth Newton augmented Lagrangian method for
    solving lasso problems", SIAM Journal on Optimization 28(1), 2018.

    N. K. Dhingra, S. Z. Khong and M. R. Jovanović, "The proximal augmented Lagrangian method for nonsmooth
    composite optimization", IEEE Transactions on Automatic Control 64(7), 2019.
    """

    name = "proximal"
    supported_components = ~(Component.SPARSITY | Component.CUSTOM)
    supports_offset = supports_multiple_outputs = requires_positive_budget = True

    def check_support(self, problem: Problem) -> str | None:
        return super().check_support(problem) if problem.loss.is_smooth else "it requires a smooth loss"

    def estimate_cost(self, problem: Problem) -> Cost:
        if problem.penalty.general or problem.output_shape:
            return Cost()
        return Cost(CostLevel.HIGH, "it does not use the structure of the built-in penalties")

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.solvers.proximal.lagrangian import AugmentedLagrangian

        method, target_gap = (
            AugmentedLagrangian(problem, options),
            get_target_gap(len(problem.data.y), options),
        )
        for factor in ACCURACY_FACTORS:
            with Progress("Solving") as progress:
                has_converged = method.solve(factor * target_gap, progress)
            yield method.build_solution()
            if not has_converged:
                return
