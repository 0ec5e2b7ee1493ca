"""The solves from which `grid` derives its range."""

from convexreg._utils.arrays import Array
from convexreg.driver.loop import solve_problem
from convexreg.problem.data import Data
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.results.outcome import SolveResult
from convexreg.solvers.base import SolverOptions

NULL_MODEL_TOL = 1e-9


class GridSource:
    """Solves problems on `data`. A subclass serves rows of which `data` is only a summary."""

    has_cheap_solves = True  # whether refining the range may take a dozen more solves

    def __init__(self, data: Data) -> None:
        self.data = data

    def solve_problem(self, problem: Problem) -> SolveResult:
        """Solve a problem on `data` or on one of its two-class parts."""
        return solve_problem(problem, "auto", SolverOptions())

    def solve_null_problem(self, problem: Problem) -> tuple[Array, Array]:
        """Return `coef` and Xᵀθ at the optimum of a problem whose penalized weights are fixed."""
        solution = solve_problem(problem, "auto", SolverOptions(NULL_MODEL_TOL)).solution
        return solution.coef, compute_correlations(problem, solution)


def compute_correlations(problem: Problem, solution: Solution) -> Array:
    """Return Xᵀθ, the negative gradient of the loss in the weights, with the shape of `coef`."""
    data, dual = problem.data, solution.dual
    if dual is None:
        dual = problem.compute_negative_gradient(data.compute_scores(solution.coef, solution.intercept))
    return data.design.rmatmat(dual)
