"""The LIBSVM format: a label, then index:value for each nonzero feature."""

import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.tabular.table import ReadOptions, Table

MAX_INDEX = 5_000_000
LABEL = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
ROW = re.compile(rb"%b(?:,\d+)*(\s+(qid|\d+):[^\s:,;]+)+\s*" % LABEL)
# Blank lines, comments and rows of a label alone, none of which shows the format; then the next line.
NEXT_LINE = re.compile(rb"(?:\s++|#[^\r\n]*+|%b[ \t]*+(?![^\r\n#]))*+([^\r\n#]*)" % LABEL)
SAMPLED_LINES = 100
SAMPLED_ENTRIES = 100  # of each line


def is_libsvm(text: bytes, read_options: ReadOptions) -> bool:
    """Return whether most rows that have more than a label are LIBSVM. If none has, the options decide."""
    lines = [match[1] for match in islice(NEXT_LINE.finditer(text), SAMPLED_LINES) if match[1]]
    if not lines:
        return read_options.expects_libsvm
    starts = (b" ".join(line.split(maxsplit=SAMPLED_ENTRIES)[:SAMPLED_ENTRIES]) for line in lines)
    prefixes_with_entries = [start for start in starts if b" " in start]
    return 2 * sum(bool(ROW.fullmatch(start)) for start in prefixes_with_entries) > len(prefixes_with_entries)


def read_libsvm(text: bytes, read_options: ReadOptions) -> Table:
    """Return a table whose only column is the label, with the features as a sparse matrix."""
    lines = [line.partition(b"#")[0].strip() for line in text.splitlines()]
    rows, lines = 1 + np.flatnonzero([*map(bool, lines)]), [*filter(None, lines)]
    if not lines:
        raise InputError("There are no rows of data.")
    try:
        X, y = _parse_lines(lines, read_options)
    except ValueError as error:
        index, reason = _find_first_error(lines, read_options, error)
        hint = " If its indices count from 0, pass --zero-based." if b" 0:" in lines[index] else ""
        raise InputError(
            f"Row {rows[index]} is not valid LIBSVM: {str(reason).rstrip('.')}.{hint}"
        ) from error
    if X.shape[1] > MAX_INDEX:
        raise InputError(f"The file has {X.shape[1]:,} features, above the limit of {MAX_INDEX:,}.")
    if not np.isfinite(X.data).all():
        row = rows[np.searchsorted(X.indptr, np.isfinite(X.data).argmin(), "right") - 1]
        raise InputError(f"Row {row} holds a value that is not finite.")
    return Table(["label"], [pa.chunked_array([y])], rows, read_options, features=X)


def _find_first_error(
    lines: list[bytes], read_options: ReadOptions, error: ValueError
) -> tuple[int, ValueError]:
    """Return the index and the error of the first invalid line, by bisection: Arrow gives no index."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _parse_lines(lines[low:middle], read_options)
            low = middle
        except ValueError:
            high = middle
    try:
        _parse_lines(lines[low:high], read_options)
    except ValueError as line_error:
        return low, line_error
    return low, error


def _parse_lines(lines: list[bytes], read_options: ReadOptions) -> tuple[sparse.csr_array, Array]:
    """Return X and y. scikit-learn's reader takes longer to import than most files take to parse."""
    words = pc.ascii_split_whitespace(pa.array(lines, pa.large_string()))
    y, entries = _cast_numbers(pc.list_element(words, 0), pa.float64()), pc.list_slice(words, 1)
    is_feature = pc.invert(pc.starts_with(entries.flatten(), "qid:"))
    pairs = pc.split_pattern(entries.flatten().filter(is_feature), ":")
    if (pairs.value_lengths().to_numpy() != 2).any():
        raise ValueError("a feature is not written as index:value")
    row = pc.list_parent_indices(entries).filter(is_feature).to_numpy()
    first_index = 0 if read_options.zero_based else 1
    column = _cast_numbers(pc.list_element(pairs, 0), pa.int32()) - first_index
    if (column < 0).any():
        raise ValueError(f"an index is below {first_index}")
    if ((np.diff(column) <= 0) & (np.diff(row) == 0)).any():
        raise ValueError("the indices must rise along a row")
    starts = np.searchsorted(row, np.arange(len(y) + 1)).astype(np.int32)
    shape = len(y), int(column.max(initial=0)) + 1
    return sparse.csr_array(
        (_cast_numbers(pc.list_element(pairs, 1), pa.float64()), column, starts), shape
    ), y


def _cast_numbers(words: pa.Array, data_type: pa.DataType) -> Array:
    return words.cast(data_type).to_numpy(zero_copy_only=False, writable=True)
