"""From a table to X and y: infer each column's kind, and fit its encoding."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.results.labels import MAX_CLASS_COUNT
from convexreg.tabular.cells import MISSING_WORDS, compute_label_key, match_labels
from convexreg.tabular.columns import DATES, DURATIONS, NUMBERS, TEXT, Column, Labels
from convexreg.tabular.identifiers import MAX_UNCHECKED_LEVELS, explain_identifier, is_row_number
from convexreg.tabular.schema import Field, Schema, find_missing, stack_blocks
from convexreg.tabular.table import Table, format_names
from convexreg.tabular.totals import drop_totals


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """The encoded training rows, with their schema and the notes for the user."""

    X: Matrix
    y: Array
    schema: Schema
    notes: list[str]
    missing_masks: dict[Field, Array]  # for each field with missing values, whether each row's was filled
    ordered_by: str | None = None  # a column of dates that the rows are sorted by
    sample_weight: Array | None = None
    offset: Array | None = None
    groups: Array | None = None  # each row's group, numbered in order of first appearance


class EncodedFeatures(NamedTuple):
    """The features of the training rows and their fields. The other attributes are TrainingTable's."""

    X: Matrix
    fields: tuple[Field, ...]
    missing_masks: dict[Field, Array]
    ordered_by: str | None


def read_target(column: Column, field: Field) -> tuple[Array, Array]:
    """Return each row's number or label, and a mask of the rows that have one."""
    values = field.read(column)
    if not isinstance(values, Labels):
        return values, ~np.isnan(values)
    _note_spellings(column.name, values, column.table.notes)
    return np.array([*values.names, ""])[values.codes], values.codes >= 0


def holds_classes(column: Column) -> bool:
    """Return whether the default model for this target is a classifier."""
    if column.is_zero_padded and len(column.text.unique()) > MAX_UNCHECKED_LEVELS:
        raise InputError(
            f"The target {column.name!r} has leading zeros, so it may hold codes or amounts. Pass --model."
        )
    return column.kind not in (NUMBERS, DURATIONS) or column.holds_codes


def encode_training_table(
    table: Table,
    target_index: int,
    is_classification: bool,
    *,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    classes: Sequence[str] = (),
    weights: str | None = None,
    offset: str | None = None,
    groups: str | None = None,
) -> TrainingTable:
    """Fit a schema to `table`, and encode its rows.

    Parameters
    ----------
    table : Table
    target_index : int
    is_classification : bool
    drop, categorical, numeric : sequence of str
        The names or numbers of the columns to omit, to read as categories, and to read as numbers.
    classes : sequence of str
        If not empty, only the rows with these labels are kept.
    weights, offset, groups : str, optional
        The columns of the rows' weights, offsets and groups. They are no features.
    """
    roles = [table.resolve_column(name) for name in (weights, offset, groups) if name]
    if target_index in roles:
        raise InputError(
            f"The target {table.names[target_index]!r} cannot be --weights, --offset or --groups."
        )
    dropped, kinds = set(map(table.resolve_column, drop)), resolve_kinds(table, categorical, numeric)
    table, y, target_field = _read_training_target(
        drop_totals(table), target_index, is_classification, kinds.get(target_index), classes
    )
    read_options, notes = table.read_options, table.notes
    if table.features is not None:
        schema = Schema((), target_field, table.features.shape[1], True, zero_based=read_options.zero_based)
        return TrainingTable(table.features, y, schema, notes, {})
    dropped_columns = (Column(table, index) for index in sorted(dropped))
    ordered_by = next(filter(None, map(_get_name_if_sorted_dates, dropped_columns)), None)
    sample_weight = _read_weights(table, weights) if weights else None
    encoded = encode_features(table, {*dropped, *roles, target_index}, kinds, sample_weight)
    schema = Schema(
        encoded.fields,
        target_field,
        len(table.columns),
        has_header=bool(table.header),
        missing_markers=read_options.missing_markers,
        decimal_comma=table.decimal == ",",
        zero_markers=read_options.zero_markers,
    )
    return TrainingTable(
        encoded.X,
        y,
        schema,
        notes,
        encoded.missing_masks,
        encoded.ordered_by or ordered_by,
        sample_weight,
        read_complete_numbers(table, offset) if offset else None,
        _read_groups(table, groups) if groups else None,
    )


def read_complete_numbers(table: Table, name: str) -> Array:
    """Return the numbers of the column `name`. Raise InputError if one is missing."""
    column = Column(table, table.resolve_column(name))
    if column.kind == DURATIONS:
        raise InputError(f"Column {column.name!r} holds durations, but a weight or an offset is a number.")
    values = column.read_numbers()
    if (is_missing := np.isnan(values)).any():
        raise column.build_error(is_missing, "is missing, but every row needs its weight or offset.")
    return values


def _read_weights(table: Table, name: str) -> Array:
    values, column = read_complete_numbers(table, name), Column(table, table.resolve_column(name))
    if (is_negative := values < 0).any():
        raise column.build_error(is_negative, "is negative, so it cannot be a weight.")
    if not values.any():
        raise InputError(f"The weights in {column.name!r} are all zero.")
    return values


def _read_groups(table: Table, name: str) -> Array:
    column = Column(table, table.resolve_column(name))
    codes = column.read_labels().codes
    if (is_missing := codes < 0).any():
        raise column.build_error(is_missing, "is missing, but every row needs its group.")
    return pd.factorize(codes)[0]


def resolve_kinds(table: Table, categorical: Sequence[str], numeric: Sequence[str]) -> dict[int, str]:
    """Return by column index the kinds that the user requested."""
    textual, numerical = (set(map(table.resolve_column, names)) for names in (categorical, numeric))
    if both := textual & numerical:
        raise InputError(f"Column {table.names[min(both)]!r} is in both --categorical and --numeric.")
    return dict.fromkeys(textual, TEXT) | dict.fromkeys(numerical, NUMBERS)


def encode_features(
    table: Table, omitted: set[int], kinds: dict[int, str], sample_weight: Array | None = None
) -> EncodedFeatures:
    """Fit a field to each column whose index is not in `omitted`, and add the notes to the table's."""
    fields, blocks, missing_masks = [], [], {}
    notes, ordered_by = table.notes, None
    for index in sorted(set(range(len(table.columns))) - omitted):
        column = Column(table, index)
        table.find_column(column.name)  # raises for a repeated name, which prediction could not match
        field, values = _read_feature(column, kinds.get(index), notes)
        if field.kind != DATES and _is_checkbox(values):
            field, block = _encode_checkbox(field, values, notes)
        elif reason := _explain_exclusion(column, values, index in kinds):
            notes.append(f"Column {column.name!r} is left out: {reason}.")
            continue
        else:
            field = _fit_field(field, values, notes, sample_weight)
            block = field.encode(values, notes)
            if field.kind == DATES and isinstance(values, np.ndarray) and _is_sorted(values):
                ordered_by = column.name
            if (is_missing := find_missing(values)).any():
                missing_masks[field] = is_missing
        fields.append(field)
        blocks.append(block)
    if not fields:
        raise InputError(" ".join(["No column is left to predict the target from.", *notes]))
    return EncodedFeatures(stack_blocks(blocks), tuple(fields), missing_masks, ordered_by)


def _read_feature(
    column: Column, requested_kind: str | None, notes: list[str]
) -> tuple[Field, Array | Labels]:
    kind = requested_kind or (TEXT if column.holds_codes else column.kind)
    day_first = column.infer_day_first() if kind == DATES else None
    field = Field(column.name, column.index, kind, None, day_first=day_first)
    values = field.read(column)
    if kind != NUMBERS:
        return field, values
    if column.symbol:
        notes.append(f"Column {column.name!r} is read without its {column.symbol}.")
    return replace(field, symbol=column.symbol, is_integer=_is_integer(values)), values


def _encode_checkbox(field: Field, values: Array | Labels, notes: list[str]) -> tuple[Field, Matrix]:
    levels, is_missing = ("", *values.names) if isinstance(values, Labels) else (), find_missing(values)
    field = replace(field, fill=0, levels=levels, missing_fraction=float(is_missing.mean()))
    notes.append(f"Column {field.name!r} is read as a checkbox, with 0 for an empty cell.")
    return field, np.where(is_missing, 0.0, 1.0) if levels else field.encode(values, notes)


def _is_integer(values: Array | Labels) -> bool:
    return isinstance(values, np.ndarray) and not any(
        (part > np.floor(part)).any() for part in (values[:100], values)
    )


def _is_checkbox(values: Array | Labels) -> bool:
    """Return whether the column has one value and empty cells. Filling those would make it constant."""
    if isinstance(values, Labels):
        return len(values.names) == 1 and values.codes.min() < 0
    is_missing = np.isnan(values)
    present = values[~is_missing] if is_missing.any() else values[:0]
    return bool(present.size and present[0] != 0 and (present == present[0]).all())


def _get_name_if_sorted_dates(column: Column) -> str | None:
    """Return the name of a dropped column if the rows are sorted by its dates."""
    with suppress(InputError):
        if column.kind == DATES and _is_sorted(column.read_days(column.infer_day_first(default=True))):
            return column.name
    return None


def _is_sorted(values: Array) -> bool:
    """Return whether the values ascend or descend, in too many steps for chance."""
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    return bool(abs(steps.sum()) == np.count_nonzero(steps) >= 10)


def _read_training_target(
    table: Table,
    target_index: int,
    is_classification: bool,
    requested_kind: str | None,
    classes: Sequence[str],
) -> tuple[Table, Array, Field]:
    """Return the rows that have a target, and one of `classes` if any are given; their y; its field."""
    column = Column(table, target_index)
    kind = requested_kind or (TEXT if is_classification and column.is_zero_padded else column.kind)
    field = Field(column.name, target_index, TEXT if kind == DATES else kind, None)
    y, is_kept = read_target(column, field)
    if not is_kept.any():
        raise InputError(f"The target {column.name!r} has no values.")
    if field.kind == TEXT and not is_classification:
        raise InputError(
            f"The target {column.name!r} holds {kind}. Classify it with --model logistic or svm."
        )
    if field.kind == TEXT and not (requested_kind or classes):
        for label in map(str, np.unique(y)):
            if compute_label_key(label) in MISSING_WORDS:
                raise column.build_error(
                    y == label,
                    "may be a class or a missing value. "
                    f"Pass --categorical {column.name!r} or --missing {label}.",
                )
    if kind == DURATIONS:
        table.notes.append(f"The target {column.name!r} holds durations, read as seconds.")
    if not is_kept.all():
        table.notes.append(f"Rows with no target: {np.count_nonzero(~is_kept):,}, left out.")
    if is_classification:
        if kind == NUMBERS and (y[is_kept] % 1 == 0).all() and np.abs(y[is_kept]).max() < 2**53:
            y = np.where(is_kept, y, 0).astype(np.int64)
        labels = np.unique(y[is_kept])
        if classes:
            indices = match_labels(classes, list(map(str, labels)))
            if indices.min() < 0:
                absent = classes[int(indices.argmin())]
                raise InputError(
                    f"There is no class {absent!r}, only {format_names(list(map(str, labels)))}."
                )
            labels = labels[indices]
            is_other = is_kept & ~np.isin(y, labels)
            table.notes.append(f"Rows of other classes: {is_other.sum():,}, left out.")
            is_kept &= ~is_other
        if len(labels) > MAX_CLASS_COUNT:
            raise InputError(
                f"The target {column.name!r} has {len(labels):,} classes, above the limit of "
                f"{MAX_CLASS_COUNT}."
            )
    if (y[is_kept] == y[is_kept][0]).all():
        raise InputError(f"The target {column.name!r} has only one value, so there is nothing to learn.")
    if not is_classification:  # so that the unit of a test file's target can be checked
        field = replace(field, fill=float(y[is_kept].mean()), symbol=column.symbol, is_integer=_is_integer(y))
        field = replace(field, missing_fraction=0.0)
    return table.filter_rows(is_kept), y[is_kept], field


def _explain_exclusion(column: Column, values: Array | Labels, is_requested: bool) -> str | None:
    if find_missing(values).all():
        return "it is empty"
    if isinstance(values, Labels) and len(values.names) == 1:
        return "it has one value"
    if is_requested:
        return None
    if isinstance(values, Labels):
        return explain_identifier(column, values)
    header = column.table.header
    is_counter = (
        header and column.kind == NUMBERS and is_row_number(header[column.index], column.index, values)
    )
    return "it numbers the rows" if is_counter else None


def _fit_field(field: Field, values: Array | Labels, notes: list[str], sample_weight: Array | None) -> Field:
    is_missing = find_missing(values)
    weights = (
        sample_weight[~is_missing] if sample_weight is not None and sample_weight @ ~is_missing else None
    )
    field = replace(field, missing_fraction=float(is_missing.mean()))
    if not isinstance(values, Labels):
        if unit := {DATES: "days since 1970", DURATIONS: "seconds"}.get(field.kind):
            notes.append(f"Column {field.name!r} holds {field.kind}, read as {unit}.")
        present = values[~is_missing] if is_missing.any() else values
        return replace(field, fill=float(np.average(present, weights=weights)))
    fill = int(np.bincount(values.codes[~is_missing], weights).argmax())
    notes.append(f"Column {field.name!r} holds text: {len(values.names):,} categories, read as indicators.")
    for code, name in enumerate(values.names):
        if compute_label_key(name) in MISSING_WORDS:
            notes.append(
                f"{name!r} is one of the categories of {field.name!r}. --missing {name} would fill it."
            )
            if (
                not is_missing.any()
            ):  # pandas turns this label into a null, which must get the same prediction
                fill, field = code, replace(field, missing_fraction=float(np.mean(values.codes == code)))
    _note_spellings(field.name, values, notes)
    return replace(field, fill=fill, levels=tuple(values.names))


def _note_spellings(name: str, labels: Labels, notes: list[str]) -> None:
    if labels.respelled_count:
        notes.append(f"Values in {name!r} merged with a more common spelling: {labels.respelled_count:,}.")
