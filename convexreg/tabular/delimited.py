"""Text files whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from convexreg.errors import InputError
from convexreg.tabular.layout import (
    HEAD_ROWS,
    Layout,
    Rows,
    find_common_width,
    find_layout,
    list_nonempty_cells,
)
from convexreg.tabular.limits import MAX_CELLS, require_size
from convexreg.tabular.table import ReadOptions, Table

BLOCK_BYTES = 1 << 22  # no row may be longer
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def read_delimited(text: bytes, read_options: ReadOptions) -> Table:
    """Return the table in `text`, which is UTF-8."""
    delimiter = DELIMITER_NAMES.get(read_options.delimiter or "", read_options.delimiter) or _infer_delimiter(
        text, read_options
    )
    if len(delimiter.encode()) != 1:
        raise InputError(f"The delimiter must be one ASCII character, tab or space, not {delimiter!r}.")
    if delimiter == " ":
        text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    head, starts = _read_head(text, delimiter, read_options)
    is_quoted = [text.startswith(b'"', start) for start in starts[:-1]]
    if text.count(b'"', 0, starts[-1]) >= 2 * sum(map(len, head)):  # quotes on every cell mark no row names
        is_quoted = []
    layout = find_layout(head, read_options, is_quoted)
    end = len(text)
    while text.endswith((b"\r", b"\n"), 0, end):  # blank lines at the end of the file are no rows
        end -= 1
    body = pa.py_buffer(text)[starts[layout.start] : max(end + 1, starts[layout.start])]
    if not body.size:
        raise InputError("There are no rows of data.")
    if len(text) > MAX_CELLS:  # a cell takes at least a byte
        require_size(text.count(b"\n"), layout.width)
    parsed, skipped = _parse_body(body, delimiter, layout)
    rows = layout.start + 1 + np.delete(np.arange(len(parsed) + len(skipped)), skipped)
    last_cell = str(parsed.columns[-1][-1]) if len(rows) else ""
    if re.search(r"[\r\n]", last_cell) and not text.rstrip().endswith(b'"'):
        raise InputError(f"A quote in row {rows[-1]} is never closed.")
    if not len(rows):
        raise InputError("There are no rows of data.")
    read_options, row_span = replace(read_options, delimiter=delimiter), range(layout.start + 1, rows[-1] + 1)
    return Table(layout.header, parsed.columns, rows, read_options, layout.notes, row_span=row_span)


def _parse_body(body: pa.Buffer, delimiter: str, layout: Layout) -> tuple[pa.Table, list[int]]:
    """Return the cells as text, and the indices of the blank lines and comments that were skipped."""
    names = [str(index) for index in range(layout.width)]
    skipped: list[int] = []
    errors: list[str] = []

    def handle_invalid_row(row: pa.csv.InvalidRow) -> str:
        if re.fullmatch(r"[\s,;|\x1a]*", row.text):
            skipped.append(row.number - 1)
            return "skip"
        errors.append(
            f"Row {layout.start + row.number} has the wrong number of cells, {row.actual_columns} in place "
            f"of {layout.width}: {row.text[:80]!r}. The delimiter was taken to be {delimiter!r}."
        )
        if row.text.startswith("#"):
            skipped.append(row.number - 1)
            return "skip"
        return "error"

    def parse(handler: Callable[..., str] | None) -> pa.Table:
        return pa.csv.read_csv(
            pa.BufferReader(body),
            pa.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=handler is None),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    with suppress(pa.ArrowInvalid):  # threads are faster, but cannot say which row is invalid
        return parse(None), []
    try:
        parsed = parse(handle_invalid_row)
    except pa.ArrowInvalid as error:
        raise InputError(errors[-1] if errors else f"The table cannot be read: {error}") from error
    if (
        errors and pc.any(pc.starts_with(parsed.columns[0], "#")).as_py()
    ):  # then # starts no comment in this file
        raise InputError(errors[0])
    return parsed, skipped


def _read_head(text: bytes, delimiter: str, read_options: ReadOptions) -> tuple[Rows, list[int]]:
    """Return the first rows, and the byte offsets at which each starts and the last one ends."""
    lines = text[:BLOCK_BYTES].splitlines(keepends=True)[: -1 if len(text) > BLOCK_BYTES else None]
    ends = np.cumsum([0, *map(len, lines[: 100 * (HEAD_ROWS + read_options.skip)])])
    reader = csv.reader((line.decode() for line in lines[: len(ends) - 1]), delimiter=delimiter)
    rows, starts = [], [0]
    try:
        for row in islice(reader, HEAD_ROWS + read_options.skip):
            rows.append(row)
            starts.append(int(ends[reader.line_num]))
    except csv.Error:  # an unterminated cell: the delimiter is wrong, or the full parse will report it
        pass
    return rows, starts


def _infer_delimiter(text: bytes, read_options: ReadOptions) -> str:
    """Return the delimiter that gives the most rows one width. `csv.Sniffer` fails under a title."""
    fractions: dict[str, float] = {}
    for delimiter in "\t;|,":  # a tie goes to the first, since a comma may be a decimal mark
        rows = [
            row
            for row in _read_head(text, delimiter, read_options)[0][read_options.skip :]
            if list_nonempty_cells(row)
        ]
        width, fraction = find_common_width(rows)
        if width > 1 and fraction >= 0.5:
            fractions[delimiter] = fraction
    if (
        rows
        and len(rows[0]) == 1 == len(read_options.expected_names)
        and read_options.has_expected_name(rows[0])
        and list(fractions) in ([], [","])
    ):
        return "\t"  # one column under its name, in which commas and spaces are not delimiters
    return max(fractions, key=fractions.__getitem__, default=" ")
