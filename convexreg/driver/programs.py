"""The solve loop for a general conic program."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from convexreg._utils.arrays import Array
from convexreg.certificate.conic_program import certify_program, is_descent_ray, is_infeasibility_ray
from convexreg.certificate.result import Certificate
from convexreg.conic.program import ConicProgram
from convexreg.conic.unpacking import get_objective_sign
from convexreg.driver.planner import SolverChoice, is_automatic, is_solver_function, resolve_solver
from convexreg.errors import NoSolutionError, NotCertifiedError, UnsupportedError
from convexreg.results.outcome import SolverAttempt
from convexreg.results.program import ProgramFit
from convexreg.solvers.base import IterationMonitor, SolverOptions
from convexreg.solvers.conic import ConicSolver, get_installed_solver_names
from convexreg.solvers.conic.backends import FINEST_ACCURACY
from convexreg.solvers.conic.programs import check_program_support, iterate_points

PROGRAM_SOLVER_NAMES = "clarabel", "ecos", "osqp", "scs"  # in the order of solver="auto"


class ProgramResult(NamedTuple):
    """A primal point, the multipliers of the program's rows, and their Fit."""

    x: Array
    z: Array
    fit: ProgramFit


class _GradedPoint(NamedTuple):
    x: Array
    z: Array
    certificate: Certificate
    solver: str


class ProgramStatusError(NoSolutionError):
    """The program is infeasible or unbounded. `status` is cvxpy's name for that."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


def solve_program(
    program: ConicProgram, solver: SolverChoice, options: SolverOptions, reason: str
) -> ProgramResult:
    """Return the first certified result of the cvxpy solvers that `solver` stands for, or else the best one.

    `reason` is why the program states no model.

    Raises
    ------
    ProgramStatusError
        If a ray shows that the program has no solution.
    UnsupportedError
        If none of the solvers supports it.
    NotCertifiedError
        If none of them gives a point.
    """
    solver_names = _resolve_names(solver, reason)
    results: list[_GradedPoint] = []
    log: list[SolverAttempt] = []
    for name in solver_names:
        if unsupported_reason := check_program_support(name, program):
            log.append(SolverAttempt(name, "unsupported", unsupported_reason))
            continue
        monitor = IterationMonitor()
        result = _run_solver(program, name, replace(options, monitor=monitor))
        choice_reason = "the previous solver failed" if log else "it supports general conic programs"
        outcome, gap = (
            (result.certificate.verdict, result.certificate.gap) if result else ("no solution", math.nan)
        )
        log.append(SolverAttempt(name, outcome, choice_reason, gap, monitor.count))
        if result:
            results.append(result)
        if options.is_expired or (result and result.certificate.ok):
            break
        if sum(attempt.outcome != "unsupported" for attempt in log) == 1:
            _check_solution_exists(program, options)
    if all(attempt.outcome == "unsupported" for attempt in log):
        listed = "; ".join(f"{attempt.solver}: {attempt.reason}" for attempt in log)
        raise UnsupportedError(f"This solver cannot take the cvxpy problem. {listed}.")
    if best := min(results, key=_get_ranking_key, default=None):
        fit = ProgramFit(
            best.certificate, best.solver, tuple(log), get_objective_sign(program.source), reason
        )
        return ProgramResult(best.x, best.z, fit)
    raise NotCertifiedError(f"No solver gave a solution of the cvxpy problem: {'; '.join(map(str, log))}.")


def _resolve_names(solver: Any, reason: str) -> list[str]:
    if is_automatic(solver):
        return [name for name in PROGRAM_SOLVER_NAMES if name in get_installed_solver_names()]
    if is_solver_function(solver) or not isinstance(resolved := resolve_solver(solver), ConicSolver):
        raise UnsupportedError(f"solver={solver!r} needs a recognized problem, but {reason}.")
    return [resolved.name]


def _run_solver(program: ConicProgram, name: str, options: SolverOptions) -> _GradedPoint | None:
    results = []
    for x, z in iterate_points(name, program, options):
        results.append(_GradedPoint(x, z, certify_program(program, x, z, options.tol), name))
        if results[-1].certificate.ok:
            break
    return min(results, key=_get_ranking_key, default=None)


def _check_solution_exists(program: ConicProgram, options: SolverOptions) -> None:
    """Raise ProgramStatusError if a ray shows that there is none.

    A solver's own ray may be false on badly scaled data, so each is sought by a program that has a solution.
    """
    options = replace(options, tol=FINEST_ACCURACY)
    constraints = program.build_feasibility_program()
    violations = constraints.build_violation_program()
    if any(is_infeasibility_ray(constraints, z) for _, z in iterate_points("clarabel", violations, options)):
        message = "The cvxpy problem is infeasible: its constraints contradict each other."
        raise ProgramStatusError(message, "infeasible")
    recession = program.build_recession_program()
    if any(is_descent_ray(program, x) for x, _ in iterate_points("clarabel", recession, options)):
        message = "The cvxpy problem is unbounded: its objective improves without limit."
        raise ProgramStatusError(message, "unbounded")


def _get_ranking_key(result: _GradedPoint) -> tuple[bool, float]:
    certificate = result.certificate
    return not certificate.ok, max(certificate.gap, certificate.max_violation)
