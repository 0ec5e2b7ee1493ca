"""The blocks and plots that a report has for each kind of result."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from convexreg import plot
from convexreg.api.cvxpy_problems import compare_cvxpy, from_cvxpy, is_cvxpy_problem, solve_cvxpy
from convexreg.certificate.display import describe_certificate
from convexreg.certificate.result import Certificate
from convexreg.display.blocks import Block, Picture, Text
from convexreg.driver.comparison import COMPARISON_COLUMNS
from convexreg.errors import InputError
from convexreg.model_selection.display import (
    build_candidate_table,
    summarize_selection,
)
from convexreg.model_selection.result import Selection
from convexreg.problem.model import Model
from convexreg.reporting.comparison import describe_comparison
from convexreg.results.display import describe_coefficients, describe_path, describe_solution, summarize_fit
from convexreg.results.fit import Fit
from convexreg.results.path import Path
from convexreg.tabular.step import FrameSchema

MAX_COEFFICIENT_ROWS = 500
MAX_CONTOUR_ROWS = 10_000  # the contours of E_in cost thousands of passes over the rows


class TrainingRows(NamedTuple):
    """The rows that a fit was made on. A Fit keeps none, and two of its plots need them."""

    X: Any = None
    y: Any = None
    sample_weight: Any = None
    baseline: float | None = None  # a selection's baseline error, if the caller has computed it


def describe_result(result: Any, rows: TrainingRows) -> Iterator[Block | Picture]:
    """Yield the contents of the report of `result`. Raise InputError if it is not a result."""
    if isinstance(result, Fit):
        yield from _describe_fit(result, rows)
    elif isinstance(result, Path) and result:
        yield from _describe_path(result)
    elif isinstance(result, Selection):
        yield from _describe_selection(result, rows)
    elif isinstance(result, Certificate):
        yield from describe_certificate(result)
        yield _plot_slackness(result)
    elif isinstance(result, pd.DataFrame) and set(COMPARISON_COLUMNS) <= set(result.columns):
        yield from describe_comparison(result)
        yield Picture(
            partial(plot.solvers, result), "One certificate grades every solver from the same data."
        )
    elif is_cvxpy_problem(result):
        yield from _describe_cvxpy_problem(result)
    elif isinstance(result, Model):
        yield Text.from_formula(result)
    elif isinstance(result, list | tuple) and result:
        for item in result:
            yield from describe_result(item, rows)
    else:
        qualifier = "an empty " if isinstance(result, list | tuple) else ""
        raise InputError(
            "Expected a result of solve, path, select, compare or certify, a cvxpy problem, or a list of "
            f"them, not {qualifier}{type(result).__name__}."
        )


def _describe_cvxpy_problem(problem: Any) -> Iterator[Block | Picture]:
    comparison, fit = compare_cvxpy(problem), solve_cvxpy(problem, strict=False)
    rows = TrainingRows() if fit.model is None else TrainingRows(*from_cvxpy(problem)[1:])
    yield Text("note", f"The value of the cvxpy problem is {problem.value:.10g}.")
    yield from describe_result([fit, comparison], rows)


def _describe_fit(fit: Fit, rows: TrainingRows) -> Iterator[Block | Picture]:
    yield from summarize_fit(fit)
    yield from _describe_weights(fit)
    yield from _describe_optimality(fit, rows)
    yield from _describe_encoding(fit)


def _describe_weights(fit: Fit) -> Iterator[Block | Picture]:
    yield from describe_coefficients(fit, MAX_COEFFICIENT_ROWS)
    if fit.model is not None and not fit.model.kernel:
        yield Picture(partial(plot.weights, fit), "The weights, as the regularizers see them.")


def _describe_optimality(fit: Fit, rows: TrainingRows) -> Iterator[Block | Picture]:
    yield Text("heading", "Optimality")
    yield from describe_solution(fit)
    if fit.model is None:  # a cvxpy problem that was not recognized
        return
    yield _plot_slackness(fit.certificate)
    if rows.X is not None and rows.y is not None:
        caption = "Only the rows on or inside the margins have α > 0, and they alone fix the boundary."
        yield Picture(partial(plot.boundary, fit, rows.X, rows.y), caption)
        if len(rows.y) <= MAX_CONTOUR_ROWS:
            caption = "The answer is the point of the ball with the least E_in."
            yield Picture(partial(plot.ball, fit, rows.X, rows.y, sample_weight=rows.sample_weight), caption)


def _describe_encoding(fit: Fit) -> Iterator[Block]:
    for transformer in fit.pipeline.transformers[:1] if fit.model else ():
        if isinstance(transformer, FrameSchema):
            yield from describe_table_notes(transformer.notes)


def describe_table_notes(notes: Sequence[str]) -> Iterator[Block]:
    """Yield the notes of a table's encoder under a heading, if there are any."""
    if notes:
        yield Text("heading", "How the table was read")
        yield from (Text("note", note) for note in notes)


def _plot_slackness(certificate: Certificate) -> Picture:
    caption = "At the optimum α = 0 outside the margin, α = C inside it, and α is free only on it."
    return Picture(partial(plot.slackness, certificate), caption)


def _describe_path(path: Path) -> Iterator[Block | Picture]:
    yield from describe_path(path)
    yield Picture(partial(plot.coefficients, path), "How each weight responds to the regularizer.")
    yield Picture(partial(plot.budget, path), "The relation between budget and λ holds for this data only.")
    yield Picture(partial(plot.tradeoff, path), "The slope comes from the multiplier, not from the curve.")


def _describe_selection(selection: Selection, rows: TrainingRows) -> Iterator[Block | Picture]:
    yield from summarize_selection(selection, rows.baseline)
    if is_fit := isinstance(selection.fit, Fit):
        yield from _describe_weights(selection.fit)
    yield Text("heading", "Candidates")
    caption = "Each candidate's error on rows that it was not trained on."
    yield Picture(partial(_plot_validation_errors, selection), caption)
    yield build_candidate_table(selection)
    if is_fit:
        yield from _describe_optimality(selection.fit, rows)
        yield from _describe_encoding(selection.fit)


def _plot_validation_errors(selection: Selection, ax: Any) -> None:
    try:
        plot.heat_map(selection, ax=ax)
    except InputError:
        plot.validation(selection, ax=ax)
