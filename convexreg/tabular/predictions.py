"""A file of predictions, in the format that the extension denotes."""

import csv
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle, infer_compression

from convexreg._utils.atomic import open_atomically
from convexreg._utils.text import escape_unprintable
from convexreg.errors import InputError
from convexreg.tabular.reading import (
    COMPRESSION_SUFFIXES,
    PARQUET_SUFFIXES,
    READ_ERRORS,
    get_format_suffix,
    open_decompressed,
)

type Columns = dict[str, np.ma.MaskedArray]

COLUMN_NAME, PROBABILITY_PREFIX = "prediction", "probability_"
MAX_HEADER_BYTES = 100_000
TEXT_SUFFIXES = {"", ".csv", ".tsv", ".txt", ".dat", ".out"}
MEMBER_NAME_OPTIONS = {".zip": "archive_name", ".gz": "filename"}  # for the name inside the archive
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")


def require_output_format(path: Path) -> None:
    """Raise InputError unless the extension of `path` is that of text or Parquet."""
    if get_format_suffix(path) not in TEXT_SUFFIXES and path.suffix.lower() not in PARQUET_SUFFIXES:
        raise InputError(
            f"{path} cannot be written as {get_format_suffix(path)}. Predictions are CSV, which may be "
            "compressed, or Parquet: use the extension .csv, .csv.gz or .parquet."
        )


def is_predictions_file(path: Path, kept_names: Collection[str] = ()) -> bool:
    """Return whether `path` has the predictions, and no other columns but probabilities and `kept_names`."""
    from pyarrow.parquet import read_schema

    with suppress(OSError, csv.Error, *READ_ERRORS):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            names = read_schema(path).names
        else:
            with open_decompressed(path) as stream:
                header = [line.decode() for line in stream.read(MAX_HEADER_BYTES).splitlines()[:1]]
            names = next(csv.reader(header, delimiter=_get_delimiter(path)), [])
        others = [
            name for name in names if name not in kept_names and not name.startswith(PROBABILITY_PREFIX)
        ]
        return others == [COLUMN_NAME]
    return False


def _get_delimiter(path: Path) -> str:
    return "\t" if get_format_suffix(path) == ".tsv" else ","


def write_predictions(columns: Columns, path: Path) -> None:
    """Write `columns` atomically. A masked value is an empty cell, or a null."""
    suffix = path.suffix.lower()
    with open_atomically(path) as stream:
        if suffix in PARQUET_SUFFIXES:
            from pyarrow.parquet import write_table

            write_table(pa.table({name: values.tolist() for name, values in columns.items()}), stream)
        elif suffix == ".zst":
            stream.write(pa.compress(format_csv(columns, _get_delimiter(path)).encode(), "zstd"))
        elif suffix in COMPRESSION_SUFFIXES:
            compression = {"method": infer_compression(path, "infer")}
            if suffix in MEMBER_NAME_OPTIONS:
                compression[MEMBER_NAME_OPTIONS[suffix]] = path.stem
            with get_handle(stream, "wb", compression=compression, is_text=False) as handles:
                handles.handle.write(format_csv(columns, _get_delimiter(path)).encode())
        else:
            stream.write(format_csv(columns, _get_delimiter(path)).encode())


def format_csv(columns: Columns, delimiter: str = ",") -> str:
    """Return the text of a delimited file with a header."""
    cells = {_escape_formula(name): _format_cells(values) for name, values in columns.items()}
    return pd.DataFrame(cells, dtype=object).to_csv(sep=delimiter, index=False, lineterminator="\n")


def _format_cells(column: np.ma.MaskedArray) -> np.ndarray:
    cells, values = np.full(len(column), None), column.compressed()
    if values.dtype.kind in "OU":
        labels, indices = np.unique(values, return_inverse=True)
        values = np.array([_escape_formula(label) for label in labels], dtype=object)[indices]
    cells[~np.ma.getmaskarray(column)] = values
    return cells


def _escape_formula(label: object) -> object:
    """Prefix an apostrophe to a label that a spreadsheet would run as a formula."""
    if not isinstance(label, str):
        return label
    return escape_unprintable(f"'{label}" if label.lstrip(" ").startswith(FORMULA_STARTS) else label)
