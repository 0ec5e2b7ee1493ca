"""Store a result in a cvxpy problem, as `problem.solve()` does."""

import math
from types import SimpleNamespace

import cvxpy as cp
from cvxpy.reductions.solution import Solution

from convexreg._utils.threads import suppress_warnings


def get_objective_sign(problem: cp.Problem) -> float:
    """Return the factor that makes the problem's objective one to minimize."""
    return -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0


def store_solution(
    problem: cp.Problem, solution: Solution, solver_name: str, seconds: float, iteration_count: int
) -> None:
    """Set the problem's status, value, variables, dual values and `solver_stats`."""
    solution.attr = {cp.settings.SOLVE_TIME: seconds, cp.settings.NUM_ITERS: iteration_count}
    # Only `unpack_results` sets `solver_stats`. It takes a solving chain, which here has nothing to invert.
    chain = SimpleNamespace(invert=lambda *_: solution, solver=SimpleNamespace(name=solver_name.upper))
    with suppress_warnings():  # cvxpy warns of an inaccurate status
        problem.unpack_results(solution, chain, None)
    solution.opt_val = problem.value


def store_failure(problem: cp.Problem, status: str) -> None:
    """Set the status "infeasible" or "unbounded" with its infinite value, and clear the variables."""
    value = get_objective_sign(problem) * (math.inf if status == cp.INFEASIBLE else -math.inf)
    problem.unpack(Solution(status, value, {}, {}, {}))
