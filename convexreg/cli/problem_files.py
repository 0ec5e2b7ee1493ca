"""`convexreg run`: solve problem files with every solver, and print the comparison."""

import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from convexreg.api.comparison import compare
from convexreg.api.cvxpy_problems import compare_cvxpy, from_cvxpy, is_cvxpy_problem, solve_cvxpy
from convexreg.api.selection import select
from convexreg.api.solving import solve
from convexreg.cli.comparing import has_disagreement, print_comparison
from convexreg.cli.outputs import REPORT, require_writable
from convexreg.cli.reports import build_error_chapter, build_problem_chapter
from convexreg.cli.terminal import SUCCESS, UNCERTIFIED, get_exit_status, print_message, print_table
from convexreg.errors import ConvexregError, InputError
from convexreg.model_selection.result import Selection
from convexreg.problem.model import Model
from convexreg.results.duality import get_equivalent_model
from convexreg.results.fit import Fit

MAX_PRINTED_CANDIDATES = 12


class FileResult(NamedTuple):
    """What a problem file produced: its fit or selection, the comparison, and the rows of that fit."""

    result: Fit | Selection
    comparison: pd.DataFrame
    X: Any = None
    y: Any = None
    sample_weight: Any = None


def run_files(files: Sequence[Path], report: Path | None = None) -> int:
    """Run each file, even if an earlier one fails. Return the highest exit status."""
    require_writable(report, REPORT, *files)
    status, chapters = SUCCESS, []
    for file in files:
        print_message(f"\n── {file} ──", bold=True)
        try:
            namespace = _load_file(file)
            print_message((namespace["__doc__"] or "").strip())
            problem = _find_cvxpy_problem(namespace)
            result, comparison, *rows = _run_model(namespace) if problem is None else _run_problem(problem)
        except ConvexregError as error:
            print_message(f"{file}: {error}", to_stderr=True)
            status = max(status, get_exit_status(error))
            if report:
                chapters.append(build_error_chapter(file, error))
            continue
        if has_disagreement(comparison):
            print_message("Certified answers disagree.", bold=True)
            status = max(status, UNCERTIFIED)
        if report:
            chapters.append(build_problem_chapter(file, namespace["__doc__"], [result, comparison], *rows))
    if report:
        from convexreg.reporting.pages import write_page

        print_message(f"\nReport: {write_page(chapters, report).absolute()}")
    return status


def _load_file(file: Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(file))
    except (Exception, SystemExit) as error:
        raise InputError(f"The file could not be run. {type(error).__name__}: {error}") from error


def _find_cvxpy_problem(namespace: dict[str, Any]) -> Any:
    """Return the cvxpy problem that a file without a model defines: `problem`, or else its only one."""
    if isinstance(namespace.get("model"), Model) or "models" in namespace:
        return None
    problems = {name: value for name, value in namespace.items() if is_cvxpy_problem(value)}
    if "problem" in problems or not problems:
        return problems.get("problem")
    first, *others = problems.values()
    if any(other is not first for other in others):
        raise InputError(
            f"The file defines the cvxpy problems {', '.join(problems)}. Name one of them `problem`."
        )
    return first


def _run_problem(problem: Any) -> FileResult:
    comparison = compare_cvxpy(problem)
    print_message(f"\n{comparison.attrs['formula']}", bold=True)
    print_comparison(comparison)
    fit = solve_cvxpy(problem)
    print_message(f"Value of the cvxpy problem: {problem.value:.10g}")
    _print_fit(fit)
    if fit.model is None:
        return FileResult(fit, comparison)
    _, X, y, sample_weight = from_cvxpy(problem)
    return FileResult(fit, comparison, X, y, sample_weight)


def _run_model(namespace: dict[str, Any]) -> FileResult:
    missing = [name for name in ("X", "y") if name not in namespace]
    if {"model", "models"}.isdisjoint(namespace):
        missing.append("model (or models, or a cvxpy problem)")
    if missing:
        raise InputError(f"The file does not define {' or '.join(missing)}.")
    X, y, sample_weight = namespace["X"], namespace["y"], namespace.get("sample_weight")
    row_values = {name: namespace[name] for name in ("sample_weight", "offset") if name in namespace}
    selection = None
    if not {"models", "cv", "metric"}.isdisjoint(namespace):
        models = namespace["models"] if "models" in namespace else [namespace["model"]]
        options = {name: namespace[name] for name in ("cv", "metric", "rule", "groups") if name in namespace}
        selection = select(models, X, y, **row_values, **options)
        _print_selection(selection)
    model = namespace["model"] if selection is None else selection.model
    print_message(f"\n{model}", bold=True)
    comparison = compare(model, X, y, **row_values)
    print_comparison(comparison)
    fit = solve(model, X, y, **row_values)
    _print_fit(fit)
    return FileResult(fit if selection is None else selection, comparison, X, y, sample_weight)


def _print_selection(selection: Selection) -> None:
    indices = np.linspace(0, len(selection.models) - 1, MAX_PRINTED_CANDIDATES).round().astype(int)
    rows = (
        (
            "→" if row.Index == selection.index else "",
            row.model,
            f"{row.error:.6g}",
            f"{row.std_error:.2g}",
            f"{row.gap:.0e}",
        )
        for row in selection.table.iloc[np.union1d(indices, selection.index)].itertuples()
    )
    print_table(["", "model", selection.metric, "std error", "worst gap"], rows)
    print_message(str(selection))


def _print_fit(fit: Fit) -> None:
    print_message(f"Certificate of {fit.solver}: {fit.certificate}")
    if fit.model is None:  # a cvxpy problem that was not recognized
        return
    for line in _iterate_remarks(fit):
        print_message(line)


def _iterate_remarks(fit: Fit) -> Iterator[str]:
    if fit.model.loss.has_margin and fit.predictor.coef.ndim == 1:
        counts = fit.certificate.table()["position"].value_counts()
        positions = (f"{counts.get(position, 0)} {position}" for position in ("outside", "on", "inside"))
        yield f"Rows: {', '.join(positions)} the margin"
    try:
        if equivalent := get_equivalent_model(fit):
            yield f"Equivalent {'penalty' if fit.certificate.multipliers else 'budget'}: {equivalent!r}"
    except InputError as reason:
        yield f"No equivalent form. {reason}"
