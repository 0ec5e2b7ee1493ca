"""A sheet of a spreadsheet."""

import io
import zipfile
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from convexreg.errors import InputError
from convexreg.tabular.cells import MISSING_MARKERS
from convexreg.tabular.layout import HEAD_ROWS, Rows, find_layout
from convexreg.tabular.limits import require_bytes, require_size
from convexreg.tabular.table import ReadOptions, Table, format_names


def read_workbook(data: bytes, read_options: ReadOptions) -> Table:
    """Return the table on one sheet of an xlsx, xls or ods file."""
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            require_bytes(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        sheet = _select_sheet(CalamineWorkbook.from_filelike(io.BytesIO(data)), read_options)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"The workbook cannot be read: {error}") from error
    require_size(sheet.total_height, sheet.total_width)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    layout = find_layout(_format_rows(rows[: HEAD_ROWS + read_options.skip]), read_options)
    if layout.start == len(rows):
        raise InputError("There are no rows of data.")
    with suppress(MergedCellsNotSupported):  # by ODS
        _repeat_merged_cells(rows, sheet.merged_cell_ranges, layout.start)
    missing_markers = {*MISSING_MARKERS, *map(str.lower, read_options.missing_markers)}
    columns = [_convert_column(cells, missing_markers) for cells in zip(*rows[layout.start :], strict=True)]
    return Table(layout.header, columns, np.arange(layout.start, len(rows)) + 1, read_options, layout.notes)


def _repeat_merged_cells(rows: list[list[Any]], ranges: list[Any], first_data_row: int) -> None:
    """Copy the value of each merged range down its first column. The file stores it in one cell only."""
    for (top, left), (bottom, _) in ranges:
        if top >= first_data_row and left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _select_sheet(book: CalamineWorkbook, read_options: ReadOptions) -> Any:
    """Return the requested sheet, or the only one with data or with an expected column."""
    load = partial(book.get_sheet_by_name, load_merged_cells=True)
    if read_options.sheet is not None:
        if read_options.sheet not in book.sheet_names:
            raise InputError(
                f"There is no sheet {read_options.sheet!r}, only {format_names(book.sheet_names)}."
            )
        return load(read_options.sheet)
    names = [item.name for item in book.sheets_metadata if item.visible == SheetVisibleEnum.Visible]
    sheets = [sheet for sheet in map(load, names) if sheet.height]
    if not sheets:
        raise InputError("There are no rows of data.")
    sheets = [
        sheet
        for sheet in sheets
        if any(map(read_options.has_expected_name, _format_rows(sheet.to_python(nrows=HEAD_ROWS))))
    ] or sheets
    if len(sheets) > 1:
        names = [sheet.name for sheet in sheets]
        raise InputError(f"The sheets {format_names(names)} all have data. Name one with --sheet.")
    return sheets[0]


def _format_cell(value: Any) -> str:
    if type(value) is CellError:
        return value.value
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _format_rows(rows: list[list[Any]]) -> Rows:
    return [[_format_cell(value) for value in row] for row in rows]


def _convert_column(values: tuple[Any, ...], missing_markers: set[str]) -> pa.ChunkedArray:
    """Return a typed column. An error cell becomes its text, such as #DIV/0!, as in a CSV file."""
    if CellError in map(type, values):
        values = tuple(
            "" if type(item) is CellError and item.value.lower() in missing_markers else item
            for item in values
        )
    if all(type(value) in (float, int) or value == "" for value in values):
        return pa.chunked_array([[None if value == "" else value for value in values]], pa.float64())
    if all(type(value) is timedelta or value == "" for value in values):
        return pa.chunked_array([[None if value == "" else value for value in values]], pa.duration("us"))
    return pa.chunked_array([[_format_cell(value) or None for value in values]], pa.string())
