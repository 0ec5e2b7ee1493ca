"""Plain cvxpy problems: recognize the model that one states, solve it, and store the solution in it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from convexreg._utils.parameters import require_boolean
from convexreg.api.solving import solve
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import SolverChoice
from convexreg.errors import InputError, NoSolutionError, NotCertifiedError, UnsupportedError
from convexreg.formulations.recognized import RecognizedProblem
from convexreg.problem.problem import Problem
from convexreg.results.fit import Fit
from convexreg.solvers.base import SolverOptions

if TYPE_CHECKING:
    import cvxpy as cp
    import pandas as pd

    from convexreg.formulations.recognition.match import Match


def is_cvxpy_problem(value: object) -> bool:
    """Return whether `value` is a cvxpy Problem, without importing cvxpy."""
    return isinstance(value, getattr(sys.modules.get("cvxpy"), "Problem", ()))


def from_cvxpy(problem: cp.Problem) -> RecognizedProblem:
    """Return the model and the data that a cvxpy problem states.

    The problem's objective is a multiple of the model's, up to a constant, so both have the same minimizers.

    Parameters
    ----------
    problem : cvxpy.Problem
        Its Parameters are read at their current values. It is not changed.

    Returns
    -------
    RecognizedProblem
        A named tuple of `model`, `X`, `y` and `sample_weight`.

    Raises
    ------
    UnsupportedError
        If the problem is convex but not recognized. The message gives the reason.
    InputError
        If it is not convex, or a Parameter has no value.
    """
    from convexreg.conic.program import check_convexity

    match = _try_matching(problem)
    if isinstance(match, str):
        check_convexity(problem)
        raise UnsupportedError(f"The cvxpy problem was not recognized: {match}. solve_cvxpy still solves it.")
    return match.recognized


def solve_cvxpy(
    problem: cp.Problem,
    *,
    solver: SolverChoice = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    strict: bool = True,
    form: str | None = None,
    device: str = "cpu",
    callback: Callable[[Any], object] | None = None,
) -> Fit:
    """Solve a cvxpy problem, and set its value, status, variables and dual values as `problem.solve()` does.

    A problem that `from_cvxpy` recognizes is solved as that model, and certified. Any other convex problem
    goes to a cvxpy solver, and is graded by its KKT residuals and its gap.

    Parameters
    ----------
    problem : cvxpy.Problem
    solver, tol, time_limit, strict
        As in `solve`. The status of an uncertified solution is "optimal_inaccurate".
    form, device, callback
        As in `solve`. They need a recognized problem.

    Returns
    -------
    Fit
        That of the recognized model, whose `objective` and `lam` are in the model's convention. If the
        problem was not recognized, `model` is None, `objective` is the problem's value, and the best verdict
        is "kkt".

    Raises
    ------
    InputError
        If the problem is not convex, or a Parameter has no value.
    NoSolutionError
        If it is infeasible or unbounded, or its infimum is not attained.
    NotCertifiedError
        If `strict` and no solution is certified.
    """
    from convexreg.conic.unpacking import store_failure

    require_boolean(strict, "strict")
    options, match = build_solver_options(tol, time_limit), _try_matching(problem)
    if isinstance(match, str):
        if form is not None or device != "cpu" or callback is not None:
            raise UnsupportedError(f"form, device and callback need a recognized problem, but {match}.")
        fit = _solve_unrecognized(problem, match, solver, options)
        if strict and not fit.certificate.ok:
            raise NotCertifiedError(
                f"No solution was certified. The best, by {fit.solver}, {fit.certificate.summary()}. Rescale "
                "the data, or pass a larger tol. solve_cvxpy returns it under strict=False.",
                fit,
            )
        return fit
    model, X, y, sample_weight = match.recognized
    try:
        fit = solve(
            model,
            X,
            y,
            sample_weight=sample_weight,
            solver=solver,
            form=form,
            tol=tol,
            time_limit=time_limit,
            strict=strict,
            device=device,
            callback=callback,
        )
    except NotCertifiedError as error:
        _store_fit(problem, _recover_solution(match, error.fit), error.fit, options)
        raise
    except NoSolutionError as error:
        if match.failure_status is None:
            raise
        store_failure(problem, match.failure_status)
        raise NoSolutionError(f"The cvxpy problem is {match.failure_status}. {error}") from error
    _store_fit(problem, _recover_solution(match, fit), fit, options)
    return fit


def compare_cvxpy(
    problem: cp.Problem,
    solvers: SolverChoice | Iterable[SolverChoice] | None = None,
    *,
    tol: float = 1e-6,
    time_limit: float | None = 60.0,
) -> pd.DataFrame:
    """Return the table of `compare` for a cvxpy problem, with objectives in the problem's own units."""
    from convexreg.conic.program import ConicProgram
    from convexreg.driver.comparison import compare_solvers
    from convexreg.driver.program_comparison import compare_on_program

    match = _try_matching(problem)
    if isinstance(match, str):
        return compare_on_program(ConicProgram.from_problem(problem), solvers, tol, time_limit, match)
    table = compare_solvers(Problem.from_data(*match.recognized), solvers, tol, time_limit)
    table["objective"] = (
        table["objective"].astype(float).map(match.convert_objective) + match.objective_constant
    )
    return table


def _try_matching(problem: cp.Problem) -> Match | str:
    """Return the problem's match, or the reason that it has none."""
    from convexreg.formulations.recognition.recognizer import match_problem

    if not is_cvxpy_problem(problem):
        raise InputError(f"problem must be a cvxpy.Problem; got {type(problem).__name__}.")
    if not problem.variables():
        raise InputError("The cvxpy problem has no variables.")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise InputError(f"The Parameter {parameter.name()} of the cvxpy problem has no value.")
    try:
        return match_problem(problem)
    except UnsupportedError as reason:
        return str(reason)


def _solve_unrecognized(
    problem: cp.Problem, reason: str, solver: SolverChoice, options: SolverOptions
) -> Fit:
    from convexreg.conic.program import ConicProgram
    from convexreg.conic.unpacking import store_failure
    from convexreg.driver.programs import ProgramStatusError, solve_program

    program = ConicProgram.from_problem(problem)
    try:
        x, z, fit = solve_program(program, solver, options, reason)
    except ProgramStatusError as error:
        store_failure(problem, error.status)
        raise
    _store_fit(problem, program.invert(x, z), fit, options)
    return fit


def _recover_solution(match: Match, fit: Fit) -> cp.reductions.Solution:
    from convexreg.formulations.recognition.match import ModelSolution

    return match.recover_solution(
        ModelSolution(fit.coef, fit.intercept, fit.dual, fit.certificate.multipliers, fit.objective)
    )


def _store_fit(
    problem: cp.Problem, solution: cp.reductions.Solution, fit: Fit, options: SolverOptions
) -> None:
    from convexreg.conic.unpacking import store_solution

    solution.status = "optimal" if fit.certificate.ok else "optimal_inaccurate"
    store_solution(problem, solution, fit.solver, time.monotonic() - options.start_time, fit.iteration_count)
