"""Run several solvers on one problem, and compare each one's own solution with the best."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numba  # not numba.core.event, which could run while another thread has numba half imported
import numpy as np
import pandas as pd

from convexreg._utils.arrays import Array
from convexreg.driver.external import get_function_name
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import AUTO, SolverChoice, is_automatic, is_solver_function, resolve_solver
from convexreg.errors import SolverError, UnsupportedError
from convexreg.problem.clipping import clip_targets_around
from convexreg.problem.problem import Problem
from convexreg.results.building import build_fit
from convexreg.results.outcome import SolveResult
from convexreg.solvers.base import CostLevel
from convexreg.solvers.registry import CONIC_SOLVER_NAMES, NATIVE_SOLVER_NAMES

COMPARISON_COLUMNS = [
    "solver",
    "form",
    "objective",
    "gap",
    "verdict",
    "agreement",
    "score_difference",
    "seconds",
    "note",
    "fit",
]
OBJECTIVE_TOL_FACTOR = 4  # two objectives that differ by more than this many tol disagree
SOLUTION_TOL_FACTOR = 10  # of √tol, by about which a gap of tol leaves a unique solution undetermined


def compare_solvers(
    problem: Problem,
    solvers: SolverChoice | Iterable[SolverChoice] | None,
    tol: float,
    time_limit: float | None,
) -> pd.DataFrame:
    """Return the table of `compare`. If `solvers` is None, built-in solvers of high cost are skipped."""
    build_solver_options(tol, time_limit)  # validate them even if every solver is skipped
    if solvers is None:
        choices: list[SolverChoice] = [*NATIVE_SOLVER_NAMES, *CONIC_SOLVER_NAMES]
    else:
        choices = (
            list(solvers) if isinstance(solvers, Iterable) and not isinstance(solvers, str) else [solvers]
        )
    runs = [(choice, *run) for choice in choices for run in _list_runs(problem, choice, solvers is None)]
    rows, certified = [], []
    for choice, name, form, skip_reason in runs:
        row: dict[str, Any] = {"solver": name, "form": form or "primal", "agreement": "", "fit": None}
        rows.append(row)
        if skip_reason:
            row |= {"verdict": "skipped", "note": skip_reason}
            continue
        try:
            result, seconds = _solve_timed(problem, choice, form, tol, time_limit)
        except (SolverError, UnsupportedError) as error:
            row |= {"verdict": "failed" if isinstance(error, SolverError) else "skipped", "note": str(error)}
            continue
        certificate = result.certificate
        row |= {"objective": certificate.primal, "gap": certificate.gap, "verdict": certificate.verdict}
        row |= {"seconds": seconds, "note": "" if certificate.ok else certificate.summary()}
        row["fit"] = build_fit(problem, result)
        if certificate.ok:
            certified.append((row, result))
    if certified:
        results = (result for _, result in certified)
        best = min(results, key=lambda result: (result.certificate.gap, result.certificate.primal))
        for row, result in certified:
            row |= _compare_with_best(problem, result, best)
    table = pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
    table.attrs["formula"] = str(problem.model)
    return table


def _list_runs(
    problem: Problem, choice: SolverChoice, skips_slow: bool
) -> Iterator[tuple[str, str | None, str | None]]:
    """Yield the solver's name, the form and any reason to skip it, for each of the solver's rows."""
    if is_automatic(choice):
        yield AUTO, None, None
        return
    if is_solver_function(choice):
        yield get_function_name(choice), None, None
        return
    solver = resolve_solver(choice)
    for form in solver.list_forms(problem):
        reason = solver.select_form(form).check_support(problem)
        if not reason and skips_slow and (cost := solver.estimate_cost(problem)).level is CostLevel.HIGH:
            reason = cost.reason
        yield solver.name, form, reason


def _solve_timed(
    problem: Problem, choice: SolverChoice, form: str | None, tol: float, time_limit: float | None
) -> tuple[SolveResult, float]:
    """Return the result, and the seconds that it took without numba's compilation."""
    compile_seconds: list[float] = []
    start = time.perf_counter()
    with numba.core.event.install_timer("numba:compiler_lock", compile_seconds.append):
        result = solve_problem(problem, choice, build_solver_options(tol, time_limit), form)
    return result, time.perf_counter() - start - sum(compile_seconds)


def _compare_with_best(problem: Problem, result: SolveResult, best: SolveResult) -> dict[str, Any]:
    data, tol = problem.data, result.certificate.tol
    solution, best_solution = result.solution, best.solution
    best_scores = data.compute_scores(best_solution.coef, best_solution.intercept)
    if clipped := clip_targets_around(problem, best_scores):  # an outlier in y must not set the scales
        data = clipped.data
    scores = data.compute_scores(solution.coef, solution.intercept)
    differences = {"scores": _compute_relative_distance(scores, best_scores, data.score_scale)}
    row = {"score_difference": differences["scores"], "agreement": "agree"}

    objective, best_objective = result.certificate.primal, best.certificate.primal
    scale = max(abs(objective), abs(best_objective), best.certificate.scale)
    if abs(objective - best_objective) > OBJECTIVE_TOL_FACTOR * tol * scale:
        return row | {"agreement": "disagree", "note": f"its objective is not that of {best.solver}"}

    if not data.kernel:
        coef, best_coef = solution.coef.T / data.coef_scales, best_solution.coef.T / data.coef_scales
        differences["weights"] = _compute_relative_distance(coef, best_coef, 1.0)
    if solution.dual is not None and best_solution.dual is not None and problem.model.has_support_vectors:
        differences["α"] = _compute_relative_distance(solution.dual, best_solution.dual, math.ulp(0))
    limit = SOLUTION_TOL_FACTOR * math.sqrt(tol)
    if differing := [name for name, difference in differences.items() if difference > limit]:
        note = f"not unique: the same objective as {best.solver} from other {' and '.join(differing)}"
        return row | {"agreement": "not unique", "note": note}
    return row


def _compute_relative_distance(values: Array, reference: Array, min_scale: float) -> float:
    return float(np.abs(values - reference).max() / max(np.abs(reference).max(), min_scale))
