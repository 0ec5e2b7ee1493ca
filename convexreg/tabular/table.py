"""The cells of a file once it is read, and the options for reading it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.tabular.cells import (
    NUMERAL,
    Cells,
    cast_to_text,
    clean_cells,
    compute_name_key,
    infer_decimal_mark,
    match_pattern,
    normalize_text,
)

SAMPLED_CELLS = 50_000  # from which the decimal mark is inferred


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. An option that is None is inferred from the file."""

    header: bool | None = None
    skip: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    match_case: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing_markers: tuple[str, ...] = ()
    zero_markers: tuple[str, ...] = ()
    zero_based: bool = False
    row_names: bool = False
    keep_totals: bool = False
    expects_decimal_comma: bool = False  # the training file had decimal commas
    expects_libsvm: bool = False  # so that a file of labels alone is read as LIBSVM
    expected_names: tuple[str, ...] = ()  # column names that the caller will ask for

    @cached_property
    def expected_keys(self) -> set[str]:
        return set(map(compute_name_key, self.expected_names))

    def has_expected_name(self, cells: Sequence[str]) -> bool:
        """Return whether any of `cells` is one of `expected_names`."""
        return not self.expected_keys.isdisjoint(map(compute_name_key, cells))


def parse_column_number(name_or_number: str) -> int | None:
    """Return the column number, from 1 or from −1 at the end, or None if the text is not one."""
    number = {"first": "1", "last": "-1"}.get(name_or_number, name_or_number)
    return int(number) if number.removeprefix("-").isdecimal() else None


@dataclass(eq=False)
class Table:
    """Columns of text or numbers. `rows` holds each row's number in the file, as a spreadsheet shows it."""

    header: list[str] | None
    columns: list[Cells]
    rows: Array
    read_options: ReadOptions
    notes: list[str] = field(default_factory=list)
    features: Matrix | None = None  # of a LIBSVM file, whose only column is the label
    row_span: range = range(0)  # the numbers of all rows of data, with those that `filter_rows` left out
    categorical_names: frozenset[str] = frozenset()  # of the columns that the file declares as categories
    # The caches of `Column`, by column index.
    number_cache: dict[int, Array | None] = field(default_factory=dict)
    kinds: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.row_span and len(self.rows):
            self.row_span = range(self.rows[0], self.rows[-1] + 1)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        """The normalized header, with a generated name for each unnamed column."""
        header = self.header or [""] * len(self.columns)
        return [normalize_text(name) or f"column{number}" for number, name in enumerate(header, start=1)]

    @cached_property
    def indices_by_key(self) -> dict[str, list[int]]:
        """The column indices for each name, ignoring its letter case and punctuation."""
        indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices_by_key.setdefault(compute_name_key(name), []).append(index)
        return indices_by_key

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, or None if no number in the file shows it."""
        if self.read_options.decimal:
            return self.read_options.decimal
        row_count = min(1 + SAMPLED_CELLS // len(self.columns), len(self))
        texts = [cells[:row_count] for cells in self.columns if cells.type == pa.string()]
        sample = clean_cells(
            pa.chunked_array([chunk for item in texts for chunk in item.chunks], pa.string()), ()
        )
        # Only columns of numbers count: "1,2" among words is a list.
        is_valid = sample.is_valid().to_numpy(zero_copy_only=False).reshape(len(texts), row_count)
        is_numeric = 2 * match_pattern(sample, NUMERAL).reshape(is_valid.shape).sum(axis=1) > is_valid.sum(
            axis=1
        )
        return infer_decimal_mark(sample.filter(pa.array(is_numeric.repeat(row_count))))

    @property
    def is_point_ambiguous(self) -> bool:
        """Whether 1.234 may have a thousands mark, in a column where no number shows the decimal one."""
        if self.read_options.decimal or self.decimal == ".":
            return False
        if self.decimal == ",":  # a file with commas between its cells seldom has them in its numbers
            return self.read_options.delimiter == ","
        return self.read_options.delimiter == ";" or self.read_options.expects_decimal_comma

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or None. Raise InputError if several have that name."""
        candidates = self.indices_by_key.get(compute_name_key(name), [])
        matches = [index for index in candidates if self.names[index] == name] or candidates
        if len(matches) > 1:
            raise InputError(f"Columns {matches[0] + 1} and {matches[1] + 1} are both named {name!r}.")
        return matches[0] if matches else None

    def resolve_column(self, name_or_number: str) -> int:
        """Return the index of the column with that name, or else that number. Raise InputError if none."""
        if (index := self.find_column(name_or_number)) is not None:
            return index
        if (number := parse_column_number(name_or_number)) and abs(number) <= len(self.columns):
            return number - 1 if number > 0 else len(self.columns) + number
        raise InputError(f"There is no column {name_or_number!r}. {self.describe_columns()}")

    def describe_columns(self) -> str:
        """Return a sentence that tells the user how to refer to the columns."""
        if self.header is None:
            return f"The file has no header, so its columns go by number, from 1 to {len(self.columns)}."
        return f"The columns, which count from 1, are {format_names(self.names)}."

    def filter_rows(self, mask: Array) -> Table:
        """Return the table of the rows in `mask`."""
        if mask.all():
            return self
        return replace(
            self,
            columns=[cells.filter(mask) for cells in self.columns],
            rows=self.rows[mask],
            features=None if self.features is None else self.features[mask],
            kinds={},
            number_cache={j: values[mask] for j, values in self.number_cache.items() if values is not None},
        )

    def drop_empty(self) -> Table:
        """Return the table without its empty rows and its unnamed empty columns."""
        is_empty = np.ones(len(self), dtype=bool)
        for cells in self.columns:
            is_empty = is_empty & _find_blank_cells(cells) if is_empty.any() else is_empty
        if is_empty.all():
            raise InputError("There are no rows of data.")
        if self.header is None:
            return self.filter_rows(~is_empty)
        used = [
            j
            for j, name in enumerate(self.header)
            if name.strip() or not _find_blank_cells(self.columns[j]).all()
        ]
        header, columns = [self.header[j] for j in used], [self.columns[j] for j in used]
        return replace(self, header=header, columns=columns).filter_rows(~is_empty)


def _find_blank_cells(cells: Cells) -> Array:
    is_blank = cells.is_null()
    if cells.type == pa.string():
        is_blank = pc.or_kleene(is_blank, pc.utf8_is_space(cells))
    return is_blank.to_numpy(zero_copy_only=False)


def get_categorical_names(schema: pa.Schema) -> frozenset[str]:
    """Return the columns of categories. Parquet stores integer ones as integers, with a note by pandas."""
    descriptions = (schema.pandas_metadata or {}).get("columns", [])
    names = {
        column.get("field_name") for column in descriptions if column.get("pandas_type") == "categorical"
    }
    return frozenset(item.name for item in schema if item.name in names or pa.types.is_dictionary(item.type))


def convert_arrow_table(columns: pa.Table, read_options: ReadOptions) -> Table:
    """Return a Table in which numbers and durations keep their type, and other columns are text."""
    names, converted, notes = [], [], []
    for name, cells in zip(columns.column_names, columns.columns, strict=True):
        is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        try:
            if pa.types.is_decimal(cells.type):
                cells, is_numeric = cells.cast(pa.float64()), True
            converted.append(cells if is_numeric or pa.types.is_duration(cells.type) else cast_to_text(cells))
            names.append(name)
        except pa.ArrowException:
            notes.append(f"Column {name!r} is left out: it holds {cells.type}, not numbers, dates or text.")
    return Table(names, converted, np.arange(1, len(columns) + 1), read_options, notes)


def convert_pandas_frame(frame: pd.DataFrame, names: list[str], read_options: ReadOptions) -> Table:
    """Return the Table of `frame` under the column `names`. Messages identify a row by its index label."""
    columns = pa.table([_convert_series(values) for _, values in frame.items()], names)
    return replace(convert_arrow_table(columns, read_options), rows=frame.index.to_numpy())


def _convert_series(values: pd.Series) -> pa.Array:
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    values = values.infer_objects()
    return pa.array(values if values.dtype.kind in "iufmM" else values.astype("string"))


def format_names(names: Sequence[str], max_count: int = 30) -> str:
    """Return up to `max_count` quoted names, and the number of the others."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + remainder
