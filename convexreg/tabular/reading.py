"""Read a table file in any supported format, compressed or not."""

import codecs
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa
from bs4 import UnicodeDammit
from pandas.io.common import get_handle

from convexreg._utils.text import is_unnamed_index
from convexreg.errors import InputError
from convexreg.tabular.delimited import read_delimited
from convexreg.tabular.libsvm import is_libsvm, read_libsvm
from convexreg.tabular.limits import MAX_BYTES, require_bytes, require_size
from convexreg.tabular.table import ReadOptions, Table, convert_arrow_table, get_categorical_names

# Tried in order, after a byte-order mark. Statistical detection misreads tables, which have few words.
ENCODINGS = ["utf-8", "windows-1252", "iso-8859-1"]
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".zip", ".zst"}
READ_ERRORS = (
    EOFError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_table(path: Path, read_options: ReadOptions) -> Table:
    """Return the table in the file `path`. The extension selects Parquet, a workbook or text."""
    data, suffix = _read_bytes(path), get_format_suffix(path)
    if not data:
        raise InputError("The file is empty.")
    if suffix in PARQUET_SUFFIXES:
        return _read_parquet(data, read_options)
    if suffix in WORKBOOK_SUFFIXES:
        from convexreg.tabular.workbooks import read_workbook

        return read_workbook(data, read_options).drop_empty()
    text, notes = _convert_to_utf8(data, read_options)
    del data
    if read_options.delimiter is None and is_libsvm(text, read_options):
        return read_libsvm(text, read_options)
    table = read_delimited(text, read_options).drop_empty()
    table.notes[:0] = notes
    return table


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary stream of the content of `path`, decompressed as its extension says."""
    if path.suffix.lower() == ".zst":  # pandas needs another package for it
        with path.open("rb") as file, pa.input_stream(file, "zstd") as stream:
            yield stream
    else:
        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as handles:
            yield handles.handle


def get_format_suffix(path: Path) -> str:
    """Return the extension in lower case, or the one before it if it denotes a compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path).suffix.lower()


def _read_bytes(path: Path) -> bytes:
    try:
        require_bytes(path.stat().st_size)
        with open_decompressed(path) as stream:
            data = stream.read(MAX_BYTES + 1)
    except InputError:
        raise
    except (OSError, *READ_ERRORS) as error:
        raise InputError(f"The file cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    require_bytes(len(data))
    return data


def _convert_to_utf8(data: bytes, read_options: ReadOptions) -> tuple[bytes, list[str]]:
    """Return the text as UTF-8, and a note if its encoding was guessed."""
    requested = [read_options.encoding.lower()] if read_options.encoding else []
    decoded = UnicodeDammit(data, requested, user_encodings=ENCODINGS)
    text, encoding = (decoded.unicode_markup or "").removeprefix("\ufeff"), decoded.original_encoding or ""
    if requested and decoded.tried_encodings[1:]:
        raise InputError(f"The file is not text in {read_options.encoding}.")
    if len(re.findall(r"[\0-\x08\x0e-\x1a]", text[:1000])) > 20:
        raise InputError(
            "The file is not text. A workbook, Parquet or compressed file needs its usual extension, "
            "and text in a rare encoding needs --encoding."
        )
    utf8 = data.removeprefix(codecs.BOM_UTF8) if encoding == "utf-8" else text.encode()
    if requested or encoding.startswith("utf"):
        return utf8, []
    return utf8, [f"The text is read as {encoding}; --encoding names another."]


def _read_parquet(data: bytes, read_options: ReadOptions) -> Table:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(data))
        require_size(file.metadata.num_rows, file.metadata.num_columns)
        columns = file.read([name for name in file.schema_arrow.names if not is_unnamed_index(name)])
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"The file is not valid Parquet: {error}") from error
    if not len(columns):
        raise InputError("There are no rows of data.")
    return replace(
        convert_arrow_table(columns, read_options), categorical_names=get_categorical_names(file.schema_arrow)
    )
