"""A Fit and a Path as blocks of HTML. They import this module, so their instances are typed as Any."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from convexreg._utils.arrays import select_largest_indices
from convexreg.certificate.display import describe_conditions, describe_path_verdict, describe_verdict
from convexreg.display.blocks import (
    MAX_TABLE_ROWS,
    Block,
    Table,
    Text,
    describe_selected_rows,
    select_table_rows,
)
from convexreg.display.text import get_symbol, round_numbers
from convexreg.errors import InputError
from convexreg.results.duality import get_equivalent_model
from convexreg.results.labels import get_part_names

MAX_TABLE_OUTPUTS = 6
COEFFICIENT_COLUMNS = {  # of `Fit.to_frame`, each with its heading and format
    "coef": ("coefficient", ".6g"),
    "std_error": ("standard error", ".3g"),
    "odds_ratio": ("odds ratio", ".4g"),
    "rate_ratio": ("rate ratio", ".4g"),
}


def describe_fit(fit: Any) -> Iterator[Block]:
    """Yield the model, the verdict, the coefficients and the KKT conditions of `fit`."""
    yield from summarize_fit(fit)
    yield from describe_coefficients(fit, MAX_TABLE_ROWS)
    yield from describe_solution(fit)


def summarize_fit(fit: Any) -> Iterator[Block]:
    """Yield the model and the verdict of `fit`, under a heading."""
    yield Text("heading", "Fit")
    yield Text.from_formula(fit.model or "a general convex problem")
    yield describe_verdict(fit.certificate)


def describe_solution(fit: Any) -> Iterator[Block]:
    """Yield how `fit` was solved, and its KKT conditions."""
    yield Text("note", " ".join(_iterate_facts(fit)))
    yield from describe_conditions(fit.certificate)


def _iterate_facts(fit: Any) -> Iterator[str]:
    yield f"Solved by {fit.solver}."
    if fit.model is None:  # a cvxpy problem that was not recognized
        return
    if hasattr(fit, "parts"):
        yield (
            f"The {len(fit.classes)} classes make {len(fit.parts)} two-class problems: objectives and bounds "
            "are their sums, and the gap and residuals are their worst."
        )
    elif fit.classes is not None and fit.predictor.coef.ndim == 1:
        yield f"A positive score predicts class “{fit.classes[1]}”, and a negative one “{fit.classes[0]}”."
    if fit.dual is not None and fit.model.has_support_vectors:
        yield f"{len(fit.support):,} of {np.shape(fit.dual)[-1]:,} rows are support vectors."
    with suppress(InputError):
        if equivalent := get_equivalent_model(fit):
            terms = round_numbers(", ".join(map(repr, equivalent.regularizers)))
            yield f"On this data the same weights come from {terms}."


def describe_coefficients(fit: Any, max_row_count: int) -> Iterator[Table]:
    """Yield the table of `fit.to_frame()`, unless `fit` has no weight per column.

    Beyond `max_row_count` features it omits the zeros, and if that is not enough, all but the largest.
    """
    if fit.model is None or fit.model.kernel:
        return
    frame, magnitudes = fit.to_frame(), np.abs(np.atleast_2d(fit.predictor.coef.T)).max(axis=0)
    indices, nonzero_count = np.arange(len(magnitudes)), int(np.count_nonzero(magnitudes))
    caption = f"Coefficients in the input's units: {nonzero_count:,} of {len(indices):,} are not zero"
    if nonzero_count > max_row_count:
        indices = select_largest_indices(magnitudes, MAX_TABLE_ROWS)
        caption += f"; these are the {MAX_TABLE_ROWS} largest as the penalty sees them"
    elif len(indices) > max_row_count:
        indices = np.flatnonzero(magnitudes)
    if fit.model.intercept != "none":
        indices = np.append(len(magnitudes), indices)
    if fit.predictor.coef.ndim == 1:
        columns = {name: column for name, column in COEFFICIENT_COLUMNS.items() if name in frame}
        frame, formats = frame[list(columns)], dict(columns.values())
    else:
        names = _list_output_names(fit)
        frame = frame["coef"].iloc[:, :MAX_TABLE_OUTPUTS]
        formats = dict.fromkeys(names[:MAX_TABLE_OUTPUTS], ".6g")
        if len(names) > MAX_TABLE_OUTPUTS:
            kind = "two-class parts" if hasattr(fit, "parts") else "outputs"
            caption += f". The first {MAX_TABLE_OUTPUTS} of {len(names)} {kind} are shown"
    yield Table.from_values(caption, {"feature": ""} | formats, frame.iloc[indices].itertuples(name=None))


def _list_output_names(fit: Any) -> list[str]:
    if hasattr(fit, "parts"):
        return get_part_names(fit.model, fit.classes)
    if fit.classes is None:
        return [f"output {index}" for index in range(fit.predictor.coef.shape[1])]
    return [f"class {label}" for label in fit.classes]


def describe_path(path: Any) -> Iterator[Block]:
    """Yield the first model of `path`, one verdict for all its fits, and their table."""
    yield Text("heading", "Path")
    if not path:
        return
    yield Text.from_formula(path[0].model)
    yield Text("note", "That is the first of its models.")
    yield describe_path_verdict([fit.certificate for fit in path])
    yield _build_path_table(path)


def _build_path_table(path: Any) -> Table:
    indices = select_table_rows(len(path))
    frame = path.take(indices).to_frame()
    is_one_path, strength = len({fit.model.path_key for fit in path}) == 1, path[0].model.strength
    strength_name = get_symbol(strength.name) if strength and is_one_path else "strength"
    equivalent_name = {"λ": "equivalent budget", "budget": "equivalent λ"}.get(strength_name, "equivalent")
    columns = {
        "strength": (strength_name, ".4g"),
        "equivalent": (equivalent_name, ".4g"),
        "E_in": ("E_in", ".6g"),
        "nonzeros": ("nonzeros", ","),
        "effective_dimension": ("effective dimension", ".4g"),
        "gap": ("gap", ".1e"),
    }
    rows = (
        (
            index,
            "" if is_one_path else round_numbers(repr(path[index].model)),
            *values,
            path[index].certificate.verdict,
        )
        for index, values in zip(indices, frame[list(columns)].itertuples(index=False), strict=True)
    )
    formats = {"fit": "d", "model": "", **dict(columns.values()), "verdict": ""}
    return Table.from_values("Fits" + describe_selected_rows(len(indices), len(path)), formats, rows)
