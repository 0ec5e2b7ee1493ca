"""Run several cvxpy solvers on a general conic program, and compare their objectives."""

import time
from collections.abc import Iterable
from typing import Any

import pandas as pd

from convexreg.conic.program import ConicProgram
from convexreg.driver.comparison import COMPARISON_COLUMNS, OBJECTIVE_TOL_FACTOR
from convexreg.driver.external import get_function_name
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import AUTO, SolverChoice, is_automatic, is_solver_function, resolve_solver
from convexreg.driver.programs import solve_program
from convexreg.errors import NotCertifiedError, UnsupportedError
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.registry import CONIC_SOLVER_NAMES


def compare_on_program(
    program: ConicProgram,
    solvers: SolverChoice | Iterable[SolverChoice] | None,
    tol: float,
    time_limit: float | None,
    reason: str,
) -> pd.DataFrame:
    """Return the table of `compare`. `reason` is why the program states no model."""
    if solvers is None:
        solvers = CONIC_SOLVER_NAMES
    choices: list[Any] = (
        list(solvers) if isinstance(solvers, Iterable) and not isinstance(solvers, str) else [solvers]
    )
    rows = [_build_row(program, choice, build_solver_options(tol, time_limit), reason) for choice in choices]
    certified = [row for row in rows if row["fit"] and row["fit"].certificate.ok]
    for row in certified:
        best = min(certified, key=lambda each: each["gap"])["fit"]
        scale = max(row["fit"].certificate.scale, best.certificate.scale)
        if abs(row["objective"] - best.objective) <= OBJECTIVE_TOL_FACTOR * tol * scale:
            row["agreement"] = "agree"
        else:
            row |= {"agreement": "disagree", "note": f"its objective is not that of {best.solver}"}
    table = pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
    table.attrs["formula"] = f"a general convex problem ({reason})"
    return table


def _build_row(
    program: ConicProgram, solver: SolverChoice, options: SolverOptions, reason: str
) -> dict[str, Any]:
    row: dict[str, Any] = {"solver": _get_solver_name(solver), "form": "primal", "agreement": "", "fit": None}
    try:
        fit = solve_program(program, solver, options, reason).fit
    except UnsupportedError as error:
        return row | {"verdict": "skipped", "note": str(error)}
    except NotCertifiedError as error:
        return row | {"verdict": "failed", "note": str(error)}
    certificate = fit.certificate
    row |= {"objective": fit.objective, "gap": certificate.gap, "verdict": certificate.verdict, "fit": fit}
    return row | {
        "seconds": time.monotonic() - options.start_time,
        "note": "" if certificate.ok else certificate.summary(),
    }


def _get_solver_name(solver: Any) -> str:
    if is_solver_function(solver):
        return get_function_name(solver)
    return AUTO if is_automatic(solver) else resolve_solver(solver).name
