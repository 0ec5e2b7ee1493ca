"""A Selection as blocks of HTML. That class imports this module, so its instances are typed as Any."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.terms import Term
from convexreg.certificate.display import describe_verdict
from convexreg.display.blocks import (
    MAX_TABLE_ROWS,
    Block,
    Table,
    Text,
    Verdict,
    describe_selected_rows,
    select_table_rows,
)
from convexreg.display.text import format_error, get_symbol, round_numbers, shorten_text
from convexreg.model_selection.baseline import compute_baseline_error
from convexreg.problem.model import Model
from convexreg.results.display import describe_coefficients, describe_solution
from convexreg.results.fit import Fit

METRIC_LABELS = {
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "pinball": "pinball loss",
    "zero_one": "error rate",
    "log_loss": "log loss",
    "auc": "1 − AUC",
}


def describe_selection(selection: Any) -> Iterator[Block]:
    """Yield the summary of `selection`, its winner's coefficients and its candidates."""
    yield from summarize_selection(selection)
    if isinstance(selection.fit, Fit):
        yield from describe_coefficients(selection.fit, MAX_TABLE_ROWS)
        yield from describe_solution(selection.fit)
    yield build_candidate_table(selection)


def summarize_selection(selection: Any, baseline: float | None = None) -> Iterator[Block]:
    """Yield the winner, its validation error beside the baseline's, its verdict and the notes.

    `baseline` defaults to the error of the best constant on the validation rows.
    """
    candidate_count, fold_count = selection.fold_errors.shape
    split = f"{fold_count:,} folds" if fold_count > 1 else "one hold-out set"
    std_error = selection.std_errors[selection.index]
    error = format_error(selection.error) + (
        f" ± {format_error(std_error, 2)}" if np.isfinite(std_error) else ""
    )
    text = f"The {get_error_name(selection)} of the selected model is {error}, on {split}."
    baseline = compute_baseline_error(selection) if baseline is None else baseline
    if baseline is not None:
        text += f" The baseline, which uses no feature, has {format_error(baseline)}."
    yield Text("heading", "Selection")
    yield Text.from_formula(selection.model)
    yield Text("note", text)
    if baseline is not None and selection.error + np.nan_to_num(std_error, posinf=0) >= baseline:
        text = "The validation error is not below the baseline's by more than its standard error."
        yield Verdict("warning", "No better than the baseline", text)
    if isinstance(selection.fit, Fit):
        yield describe_verdict(selection.fit.certificate)
    else:
        yield Verdict("failed", "Not certified", "A scikit-learn estimator has no certificate.")
    notes = ["The selected model is refitted on all rows."]
    if candidate_count > 1:
        rule = "the least error" if selection.rule == "min" else "the one-standard-error rule"
        notes.append(
            f"Its validation error is optimistic: the same rows chose it among {candidate_count:,} models, "
            f"by {rule}."
        )
    if nested := selection.nested:
        estimate = f"{format_error(nested.error)} ± {format_error(nested.std_error, 2)}"
        notes.append(f"On rows that took no part in the choice: {estimate}.")
    for note in " ".join(notes), *selection.notes:
        yield Text("note", note)


def build_candidate_table(selection: Any) -> Table:
    """Return the table of evenly spaced candidates, with the winner highlighted."""
    indices = np.union1d(select_table_rows(len(selection.models)), selection.index)
    varied = list_varied_parameters(selection.models)
    parameters = dict(varied) if len(dict(varied)) == len(varied) else {}  # equal names would be ambiguous
    formats = {"candidate": "d", "model": "", **dict.fromkeys(parameters, ".4g")}
    formats |= {get_error_name(selection): ".5g", "standard error": ".2g", "worst gap": ".1e", "note": ""}
    notes = list(selection.candidate_notes)
    notes[selection.index] = "; ".join(filter(None, ["selected", notes[selection.index]]))
    rows = (
        (
            index,
            "" if parameters else round_numbers(repr(selection.models[index])),
            *(values[index] for values in parameters.values()),
            selection.errors[index],
            selection.std_errors[index],
            selection.gaps[index],
            notes[index],
        )
        for index in indices
    )
    caption = "Candidates" + describe_selected_rows(len(indices), len(selection.models))
    return Table.from_values(caption, formats, rows, int(indices.searchsorted(selection.index)))


def get_error_name(selection: Any) -> str:
    """Return the label of `selection.errors`."""
    return "validation " + METRIC_LABELS.get(selection.metric, shorten_text(selection.metric))


def list_varied_parameters(models: Sequence[Any]) -> list[tuple[str, Array]]:
    """Return the symbol and the values of each numeric parameter that varies, the strength first.

    The list is empty unless all candidates are Models with terms of the same types.
    """
    if not all(isinstance(model, Model) for model in models):
        return []
    components = [(model.loss, *model.regularizers, model.kernel, *model.features) for model in models]
    structures = {(model.intercept, *map(type, own)) for model, own in zip(models, components, strict=True)}
    if len(structures) > 1:
        return []
    varied: list[tuple[str, Array]] = []
    strength = models[0].strength
    for terms in zip(*components, strict=True):
        for name in _list_parameter_names(terms[0]):
            values = [getattr(term, name) for term in terms]
            if all(isinstance(value, int | float) for value in values) and len(set(values)) > 1:
                is_strength = strength and terms[0] is strength.term and name == strength.name
                varied.insert(0 if is_strength else len(varied), (get_symbol(name), np.array(values, float)))
    return varied


def _list_parameter_names(component: Any) -> list[str]:
    if isinstance(component, Term):
        return list(component.get_parameters())
    return [field.name for field in fields(component)] if is_dataclass(component) else []
