"""Infer from the first rows where a table starts: which rows are titles, and whether there is a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, dropwhile
from typing import NamedTuple

import numpy as np

from convexreg.errors import InputError
from convexreg.tabular.cells import DATE, MISSING_MARKERS, compute_label_key, compute_name_key, is_word
from convexreg.tabular.identifiers import may_be_row_number
from convexreg.tabular.limits import require_size
from convexreg.tabular.table import ReadOptions, format_names

HEAD_ROWS = 100
MAX_INSPECTED_COLUMNS = 200
MIN_PATTERN_ROWS = 10  # fewer rows may show a pattern by chance
FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+\s*")
INTEGER = re.compile(r"\s*[-+]?\d+\s*")

Rows = list[list[str]]


class Layout(NamedTuple):
    """The header, the first row of data and the number of columns of a table."""

    header: list[str] | None
    start: int  # the index of the first row of data
    width: int
    notes: list[str]


def list_nonempty_cells(row: list[str]) -> list[str]:
    """Return the cells of `row` that are not blank."""
    return [cell for cell in row if cell.strip()]


def find_common_width(rows: Rows) -> tuple[int, float]:
    """Return the most common row length, ignoring titles and empty rows, and its fraction of the rows."""
    lengths = [len(row) for row in rows if list_nonempty_cells(row)]
    untitled = list(dropwhile(lambda length: length == 1, lengths))
    widths = Counter(untitled if len(untitled) > 2 else lengths)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def find_layout(head: Rows, read_options: ReadOptions, is_quoted: Sequence[bool] = ()) -> Layout:
    """Return the layout of the rows `head`. `is_quoted` says for each whether its first cell is quoted."""
    nonempty_rows = [
        index for index in range(read_options.skip, len(head)) if list_nonempty_cells(head[index])
    ]
    if not nonempty_rows:
        raise InputError("There are no rows of data.")
    width, _ = find_common_width(head[read_options.skip :])
    require_size(1, width)
    used_column_count = len(
        {j for index in nonempty_rows for j, cell in enumerate(head[index][:width]) if cell.strip()}
    )

    def is_title(row: list[str]) -> bool:
        cells = list_nonempty_cells(row)
        is_single_word = len(cells) == 1 < used_column_count and cells[0] == row[0] and is_word(cells[0])
        return is_single_word or (
            len(row) < width - 1 and len(cells) < used_column_count and any(map(is_word, cells))
        )

    first = next((index for index in nonempty_rows if not is_title(head[index])), nonempty_rows[0])
    first_full = next(
        (index for index in nonempty_rows if len(list_nonempty_cells(head[index])) >= used_column_count),
        first,
    )
    headers = chain(
        (
            index
            for index in nonempty_rows
            if not is_title(head[index]) and _has_expected_names(head, index, read_options)
        ),
        (
            index
            for index in [first_full]
            if all(map(is_word, list_nonempty_cells(head[index]))) and _is_header(head, index, width)
        ),
        (index for index in [first] if read_options.header or _is_header(head, index, width)),
    )
    header_index = None if read_options.header is False else next(headers, None)
    if (
        header_index is None and read_options.expected_names
    ):  # a row to predict may have nothing but its first cell
        first = next((index for index in nonempty_rows if len(head[index]) == width), first)
    title_count = nonempty_rows.index(first if header_index is None else header_index)
    notes = [f"Rows above the table left out: {title_count}."] if title_count else []
    if header_index is None:
        if read_options.header is None:
            _require_data_row(head[first], [row for row in head[first + 1 :] if len(row) == width], first)
        while read_options.expected_names and first > read_options.skip and head[first - 1] == [""] * width:
            first -= 1  # an empty row to predict
        return Layout(None, first, width, notes)
    below = [index for index in nonempty_rows if index > header_index and len(head[index]) == width]
    all_quoted = bool(is_quoted) and all(is_quoted[index] for index in [header_index, *below])
    rows = [head[index] for index in below]
    has_row_names = read_options.row_names or _has_row_names(head[header_index][0], rows, all_quoted)
    return Layout(
        _align_header(head[header_index], rows, width, header_index, has_row_names),
        header_index + 1,
        width,
        notes,
    )


def _has_row_names(first_name: str, rows: Rows, all_quoted: bool) -> bool:
    """Return whether the first cells are distinct and quoted as R quotes them, or count the rows.

    A `first_name` such as id may be that of the first cells, unless the second ones are codes such as A17.
    """
    if not all_quoted and first_name.strip() and may_be_row_number(first_name, 0):
        seconds = [cell for row in rows for cell in row[1:2]]
        if len(set(seconds)) < len(rows) or not all(
            is_word(cell) and re.search(r"\d", cell) for cell in seconds
        ):
            return False
    cells = [row[0].strip() for row in rows]
    counts_rows = any(cells == [str(start + index) for index in range(len(cells))] for start in (0, 1))
    return (all_quoted and len(set(cells)) == len(cells)) or (counts_rows and len(cells) >= MIN_PATTERN_ROWS)


def _align_header(names: list[str], rows: Rows, width: int, index: int, has_row_names: bool) -> list[str]:
    """Return a name for each column. numpy starts a header with #, and R leaves its row names unnamed."""
    names = names[1:] if names[0] == "#" and len(names) > width else [names[0].removeprefix("# "), *names[1:]]
    lacks_one_name = len(names) == width - 1
    if lacks_one_name and not any(row[-1].strip() for row in rows):
        return [*names, ""]
    if lacks_one_name and has_row_names:
        return ["", *names]
    if len(names) < width or list_nonempty_cells(names[width:]):
        message = f"The header in row {index + 1} has {len(names)} names for {width} columns."
        if lacks_one_name:
            message += (
                " If each row starts with its name, pass --row-names; otherwise quote the cells that hold "
                "the delimiter, or name the extra column."
            )
        raise InputError(message)
    return names[:width]


def _require_data_row(row: list[str], below: Rows, index: int) -> None:
    """Raise if the numbers in the first row of a table without a header may be names, such as years."""
    if not below or len(row) != len(below[0]):
        return
    cells = np.array([line[:MAX_INSPECTED_COLUMNS] for line in (row, *below)], dtype=object)
    values = np.vectorize(_parse_float, otypes=[float])(cells)
    is_numeric = ~np.isnan(values[0]) & ~np.isnan(values[1:]).all(axis=0)
    cells, values = cells[:, is_numeric], values[:, is_numeric]
    first, others = values[0], values[1:]
    if not first.size or len(set(first)) < first.size:
        return
    steps = np.diff(values, axis=1)
    is_progression = np.isclose(steps, steps[:, :1]).all(axis=1)
    holds_years = ((values % 1 == 0) & (values >= 1800) & (values <= 2200)).all(axis=1)
    may_be_names = first.size > 1 and holds_years[0] and not holds_years[1:].any()
    is_year_sequence = holds_years & is_progression
    may_be_names |= first.size > 2 and is_year_sequence[0] and not is_year_sequence[1:].any()
    if len(others) >= MIN_PATTERN_ROWS:
        low, high = np.nanmin(others, axis=0), np.nanmax(others, axis=0)
        is_outlier = np.abs(first - (low + high) / 2) > 1.5 * (high - low)
        decimals = np.vectorize(_count_decimals, otypes=[int])(cells)
        is_missing = np.isnan(others)
        typical_decimals = np.where(is_missing, 0, decimals[1:]).max(axis=0)
        is_atypical = is_outlier & (high > low)
        is_atypical |= (decimals[0] == 0) & ((decimals[1:] > 0) | is_missing).all(axis=0)
        is_atypical |= (decimals[0] != typical_decimals) & (
            (decimals[1:] == typical_decimals) | is_missing
        ).all(axis=0)
        may_be_names |= 2 * is_atypical.sum() > first.size
        may_be_names |= first.size > 3 and is_progression[0] and not is_progression[1:].any()
    if may_be_names:
        raise InputError(
            f"Row {index + 1} ({format_names(row, 4)}) is unlike the rows below it, and may be a header. "
            "Pass --header or --no-header."
        )


def _count_decimals(cell: str) -> int:
    return len(re.split("[.,]", cell.strip())[-1]) if FRACTION.fullmatch(cell) else 0


def _parse_float(cell: str) -> float:
    return float(cell.replace(",", ".")) if FRACTION.fullmatch(cell) or INTEGER.fullmatch(cell) else np.nan


def _has_expected_names(head: Rows, index: int, read_options: ReadOptions) -> bool:
    """Return whether the row has most of the expected column names, and no later row has them."""
    expected = read_options.expected_keys
    if not expected or (index and not all(map(is_word, list_nonempty_cells(head[index])))):
        return False
    matches = [(j, cell) for j, cell in enumerate(head[index]) if compute_name_key(cell) in expected]
    if 2 * len(matches) <= len(expected):
        return False
    below = [row for row in head[index + 1 :] if row != head[index]]
    return not any(row[j : j + 1] == [cell] for row in below for j, cell in matches[:MAX_INSPECTED_COLUMNS])


def _is_header(head: Rows, index: int, width: int) -> bool:
    row, below = head[index], head[index + 1 :]
    if row in ([str(j) for j in range(width)], ["", *map(str, range(width - 1))]) and width > 2:
        return True  # as pandas names the columns of an array
    dates = [j for j, cell in enumerate(row[:MAX_INSPECTED_COLUMNS]) if re.match(DATE, cell.strip())]
    rows = [other for other in below if len(other) == len(row)]
    if any(rows and all(not np.isnan(_parse_float(other[j])) for other in rows) for j in dates):
        return True  # a date above numbers
    words = [j for j, cell in enumerate(row) if is_word(cell)]
    if not words or any(map(FRACTION.fullmatch, row)):
        return False
    if len(row) != width:
        return True
    recurs = False
    for j in words[:MAX_INSPECTED_COLUMNS]:
        cells = [
            other[j]
            for other in below
            if len(other) == width and compute_label_key(other[j]) not in MISSING_MARKERS
        ]
        if 2 * sum(map(is_word, cells)) < len(cells):
            return True  # a word above numbers
        recurs |= row[j] in cells
    return len(words) == len(list_nonempty_cells(row)) and not recurs
