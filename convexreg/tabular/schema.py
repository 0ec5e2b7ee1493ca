"""The map from a table's columns to a matrix: learned from the training file, and stored with the model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.problem.dataset import read_matrix
from convexreg.problem.frames import convert_frame
from convexreg.tabular.cells import match_labels, strip_leading_zeros
from convexreg.tabular.columns import DATES, DURATIONS, NUMBERS, TEXT, Column, Labels
from convexreg.tabular.table import ReadOptions, Table, convert_pandas_frame, format_names

if TYPE_CHECKING:
    from convexreg.results.fit import Fit

MIN_EMPTY_COLUMN_PROBABILITY = 1e-3  # a column that is less likely to be empty by chance has been lost
MAX_MEAN_FRACTION = 3  # numbers that are larger on average can only be percentages, not fractions
MAX_DENSE_INDICATOR_ENTRIES = 10_000_000  # beyond this, a matrix that is mostly indicators is sparse


class EmptyColumnError(InputError):
    """A column to predict from has no value, although its `field` seldom lacked one in training."""

    field: Field


@dataclass(frozen=True)
class Field:
    """How one column is encoded.

    Attributes
    ----------
    name : str
    column_index : int
        In the training file. It identifies the column in a file without a header.
    kind : {NUMBERS, DATES, DURATIONS, TEXT}
    fill : float, int or None
        What replaces a missing value: the mean, or the index of the most common level. None forbids one.
    levels : tuple of str
        The labels of a text column.
    day_first : bool or None
        The order of day and month in a column of dates.
    symbol : str or None
        The currency or percent sign of a column of numbers. None if unknown.
    is_integer : bool or None
        Whether a column of numbers held only integers. None if unknown.
    missing_fraction : float or None
        Of the training rows. None in a model file that predates this attribute.
    """

    name: str
    column_index: int
    kind: str
    fill: float | None
    levels: tuple[str, ...] = ()
    day_first: bool | None = None
    symbol: str | None = None
    is_integer: bool | None = None
    missing_fraction: float | None = None

    @property
    def is_legacy(self) -> bool:
        """Whether training read NA as missing, 012 as 12 and a duration as an integer. So must `read`."""
        return self.fill is not None and self.missing_fraction is None

    @property
    def indicator_levels(self) -> tuple[str, ...]:
        """The levels that get an indicator: all, except the first of two."""
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    def get_feature_names(self) -> list[str]:
        """Return the names of the features that the column becomes."""
        if self.kind != TEXT:
            return [self.name + {DATES: " (days)", DURATIONS: " (seconds)"}.get(self.kind, "")]
        return [f"{self.name}={level}" for level in self.indicator_levels]

    def read(self, column: Column) -> Array | Labels:
        """Return the column's values. A field that is being learned has no `symbol` yet."""
        if self.kind == TEXT:
            return column.read_labels(self.levels, words_are_missing=self.is_legacy)
        if self.kind == DATES:
            return column.read_days(column.infer_day_first(self.day_first))
        if self.kind == DURATIONS:
            return column.read_seconds()
        if pa.types.is_duration(column.raw.type) and not self.is_legacy:
            raise InputError(f"Column {column.name!r} holds durations, but the model takes numbers.")
        values = column.read_numbers(None if self.symbol is None else bool(self.is_integer))
        self.require_same_unit(column, values)
        return values

    def require_same_unit(self, column: Column, values: Array) -> None:
        """Raise if the symbol differs from training's in a way that may be a unit: 45% may be 0.45."""
        if self.symbol is None or self.symbol == column.symbol or not (is_present := ~np.isnan(values)).any():
            return
        magnitude_without_symbol = abs(self.fill or 0) if column.symbol else np.abs(values[is_present]).mean()
        may_be_fractions = (
            "%" in (self.symbol, column.symbol) and magnitude_without_symbol <= MAX_MEAN_FRACTION
        )
        if may_be_fractions or (self.symbol and column.symbol):
            sign = self.symbol or "no sign"
            raise column.build_error(
                is_present, f"may be in another unit. Write it as in training, with {sign}."
            )

    @property
    def fill_text(self) -> str:
        """The fill value, for messages."""
        text = self.levels[int(self.fill or 0)] if self.kind == TEXT else f"{self.fill or 0:.6g}"
        return text or "an empty cell"

    @property
    def is_checkbox(self) -> bool:
        """Whether an empty cell is a value. The mean of a column of numbers is stored as a float."""
        return self.levels[:1] == ("",) if self.kind == TEXT else type(self.fill) is int

    def require_values(self, column: Column, is_missing: Array, substitute: bool) -> None:
        """Raise if a missing value cannot be filled, or if the whole column is improbably empty."""
        if self.fill is None and is_missing.any():
            raise column.build_error(is_missing, "is missing, and this model has no value to fill in.")
        is_unlikely = (self.missing_fraction or 0.0) ** len(is_missing) < MIN_EMPTY_COLUMN_PROBABILITY
        if len(is_missing) > 1 and is_missing.all() and is_unlikely and not (substitute or self.is_checkbox):
            error = EmptyColumnError(
                f"Column {column.name!r} has no value in any of the {len(is_missing):,} rows. Supply them, "
                f"or fill it with {self.fill_text}, as `convexreg predict --substitute` does."
            )
            error.field = self
            raise error

    def encode(self, values: Array | Labels, notes: list[str]) -> Matrix:
        """Return a vector of numbers, or sparse indicators. `fill` also replaces an unseen label."""
        is_missing = find_missing(values)
        if is_missing.any() and not self.is_checkbox:
            notes.append(
                f"Missing values in {self.name!r}: {is_missing.sum():,}, filled with {self.fill_text}."
            )
        if not isinstance(values, Labels):
            return np.where(is_missing, self.fill or 0.0, values) if is_missing.any() else values
        codes = self.find_level_indices(values)
        codes[codes < 0] = self.fill
        row_count = len(codes)
        indicators = sparse.csr_array(
            (np.ones(row_count), codes, np.arange(row_count + 1)), (row_count, len(self.levels))
        )
        return indicators[:, 1:] if len(self.levels) == 2 else indicators

    def find_level_indices(self, labels: Labels) -> Array:
        """Return each row's index among the levels, or −1."""
        names = list(map(strip_leading_zeros, labels.names)) if self.is_legacy else labels.names
        return np.append(match_labels(names, self.levels), -1)[labels.codes]


class EncodedTable(NamedTuple):
    """The features of a table, and for each field with unseen categories, their rows and labels."""

    features: Matrix
    unseen: dict[Field, tuple[Array, list[str]]]


@dataclass(frozen=True)
class Schema:
    """The encoding of a table. It is the first transformer of a fit made from a file.

    Attributes
    ----------
    fields : tuple of Field
        Empty for a LIBSVM file.
    target : Field or None
    column_count : int
        Of the training file, target included. For a LIBSVM file, the number of features.
    has_header, missing_markers, zero_based, decimal_comma, zero_markers
        How the training file was read.
    """

    fields: tuple[Field, ...]
    target: Field | None
    column_count: int
    has_header: bool
    missing_markers: tuple[str, ...] = ()
    zero_based: bool = False
    decimal_comma: bool = False
    zero_markers: tuple[str, ...] = ()

    def build_read_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` for a file to predict, extended by what the training file needed."""
        return replace(
            options,
            missing_markers=(*self.missing_markers, *options.missing_markers),
            zero_based=self.zero_based or options.zero_based,
            expects_decimal_comma=self.decimal_comma,
            zero_markers=(*self.zero_markers, *options.zero_markers),
            expects_libsvm=not self.fields
            or (self.target is None and not self.has_header and self.column_count > 1),
            expected_names=tuple(field.name for field in self.fields),
        )

    def encode(self, table: Table, substitute: bool = False) -> EncodedTable:
        """Return the features, and note the filled values. `substitute` also fills an empty column."""
        if table.features is not None:
            return EncodedTable(self._resize_features(table.features, table.notes), {})
        if not self.fields:
            raise InputError("The model was fitted on a LIBSVM file, and this is not one.")
        blocks, unseen = [], {}
        for field, column_index in zip(self.fields, self.find_column_indices(table), strict=True):
            column = Column(table, column_index)
            values = field.read(column)
            field.require_values(column, find_missing(values), substitute)
            blocks.append(field.encode(values, table.notes))
            if isinstance(values, Labels):
                is_unseen = (field.find_level_indices(values) < 0) & (values.codes >= 0)
                if is_unseen.any():
                    unseen[field] = (
                        is_unseen,
                        [values.names[code] for code in np.unique(values.codes[is_unseen])],
                    )
        return EncodedTable(stack_blocks(blocks), unseen)

    def _resize_features(self, X: Matrix, notes: list[str]) -> Matrix:
        if self.fields and self.target:
            raise InputError("This is a LIBSVM file, but the model was fitted on a table.")
        if unseen := np.count_nonzero(X.indices >= self.column_count):
            notes.append(f"Values of features that the training file did not have: {unseen:,}, left out.")
        X = X.copy()
        X.resize(X.shape[0], self.column_count)
        return X

    def matches_by_name(self, table: Table) -> bool:
        """Return whether columns are matched by name, and not by position."""
        return self.has_header and table.header is not None

    @cached_property
    def _names(self) -> set[str]:
        return {field.name for field in (*self.fields, self.target) if field}

    def _find_column(self, table: Table, name: str) -> int | None:
        """Match the name loosely, except that t does not match T if the training file had both."""
        column_index = table.find_column(name)
        return (
            None
            if column_index is not None and name != table.names[column_index] in self._names
            else column_index
        )

    def find_column_indices(self, table: Table) -> list[int]:
        """Return the index in `table` of each field. Raise InputError if one is absent."""
        if self.matches_by_name(table):
            indices = {field.name: self._find_column(table, field.name) for field in self.fields}
            if missing_names := [name for name, column_index in indices.items() if column_index is None]:
                raise InputError(
                    f"The model needs the columns {format_names(missing_names)}. {table.describe_columns()}"
                )
            return [column_index for column_index in indices.values() if column_index is not None]
        table.notes.append("Columns are matched by position, because there is no header.")
        if len(table.columns) == self.column_count:
            return [field.column_index for field in self.fields]
        if self.target and len(table.columns) == self.column_count - 1:
            return [
                field.column_index - 1
                if field.column_index > self.target.column_index
                else field.column_index
                for field in self.fields
            ]
        raise InputError(
            f"The file has {len(table.columns)} columns, and no header to match them with the "
            f"{self.column_count} that the model was fitted on."
        )

    def find_target_column(self, table: Table) -> Column | None:
        """Return the target column, or None if the table lacks it."""
        if self.target is None:
            return None
        if self.matches_by_name(table):
            column_index = self._find_column(table, self.target.name)
        else:
            column_index = self.target.column_index if len(table.columns) == self.column_count else None
        return None if column_index is None else Column(table, column_index)

    def transform(self, X: Any) -> Matrix:
        """Return the features of a DataFrame or an array of the fields' columns, in their order."""
        if not self.fields:
            return read_matrix(X)
        names, read_options = [field.name for field in self.fields], self.build_read_options(ReadOptions())
        table = convert_pandas_frame(pd.DataFrame(convert_frame(X)), names, read_options)
        features, unseen = replace(self, has_header=True).encode(table)
        for field, (rows, labels) in unseen.items():
            raise InputError(
                f"Unseen categories in {field.name!r}: {format_names(labels, 5)}, first at row "
                f"{rows.argmax()}. Leave those rows out, or replace the values: a missing one is read as "
                f"{field.fill_text}."
            )
        return features

    def get_feature_names_out(self, _: Any = None) -> list[str]:
        """Return the names of the features."""
        if not self.fields:
            first_index = 0 if self.zero_based else 1
            return [str(first_index + index) for index in range(self.column_count)]
        return [name for field in self.fields for name in field.get_feature_names()]


def find_missing(values: Array | Labels) -> Array:
    """Return a mask of the missing values."""
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)


def stack_blocks(blocks: list[Matrix]) -> Matrix:
    """Join vectors and sparse indicators as columns: sparse if large and mostly indicators."""
    row_count, widths = blocks[0].shape[0], [block.shape[1] if block.ndim == 2 else 1 for block in blocks]
    if row_count * sum(widths) > MAX_DENSE_INDICATOR_ENTRIES and sum(widths) > 4 * len(blocks):
        return sparse.hstack(
            [sparse.csr_array(block.reshape(row_count, -1)) for block in blocks], format="csr"
        )
    return np.vstack([block.T.toarray() if block.ndim == 2 else block for block in blocks]).T


def attach_schema(fit: Fit, schema: Schema) -> Fit:
    """Return a fit that predicts from the table's own columns, given one on the encoded matrix."""
    names = [field.name for field in schema.fields] or None
    transformers = (schema, *fit.pipeline.transformers)
    return replace(
        fit,
        pipeline=replace(
            fit.pipeline,
            input_names=names,
            input_column_count=len(names or ()) or schema.column_count,
            transformers=transformers,
        ),
    )


def detach_schema(fit: Fit) -> tuple[Fit, Schema]:
    """Invert `attach_schema`. A fit made in Python gets a schema of numeric columns."""
    pipeline, transformers = fit.pipeline, fit.pipeline.transformers
    if transformers and isinstance(transformers[0], Schema):
        schema, *others = transformers
        transformers = tuple(others)
    else:
        names = pipeline.input_names or [
            f"column{column_index + 1}" for column_index in range(pipeline.input_column_count)
        ]
        fields = tuple(Field(name, column_index, NUMBERS, None) for column_index, name in enumerate(names))
        schema = Schema(fields, None, pipeline.input_column_count, pipeline.input_names is not None)
    column_count = len(schema.get_feature_names_out())
    return replace(
        fit,
        pipeline=replace(
            pipeline, input_names=None, input_column_count=column_count, transformers=transformers
        ),
    ), schema
