"""Data frames. narwhals converts every library's frame to pandas, so one set of rules applies to all."""

from __future__ import annotations

import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Matrix, is_dask_collection
from convexreg.errors import InputError

PLAIN_TYPES = np.ndarray | list | tuple | None
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # the column in which Arrow stores a pandas index


def is_pandas(values: Any) -> bool:
    """Return whether `values` is a pandas frame or series, without importing pandas."""
    return hasattr(values, "iloc") and not is_dask_collection(values)


def convert_frame(values: Any, name: str = "X") -> Any:
    """Return a frame or series of any library as its pandas equivalent, and any other value unchanged."""
    if isinstance(values, PLAIN_TYPES) or sparse.issparse(values):
        return values
    if is_pandas(values) or is_dask_collection(values):
        return values
    import narwhals as nw

    try:
        frame = nw.from_native(values, allow_series=True, pass_through=True)
        if isinstance(frame, nw.Series):
            return convert_frame(frame.to_frame().to_native(), name).iloc[:, 0]
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("it is lazy, so collect it first")
        if not isinstance(frame, nw.DataFrame):
            if not (hasattr(values, "__arrow_c_stream__") and hasattr(values, "schema")):
                return values
            frame = nw.from_arrow(values, backend="pyarrow")
        # Arrow has no 128-bit integer, and pandas has no dtype for dates.
        casts = {nw.Int128: nw.Float64(), nw.UInt128: nw.Float64(), nw.Date: nw.Datetime("us")}
        converted = [
            frame[column].cast(casts[type(dtype)])
            for column, dtype in frame.schema.items()
            if type(dtype) in casts
        ]
        table = (frame.with_columns(converted) if converted else frame).to_arrow()
        table = table.drop_columns([*filter(UNNAMED_INDEX.fullmatch, table.column_names)])
        return table.to_pandas(ignore_metadata=True)  # the metadata would turn columns into an index
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a data frame: {error}") from error


def require_same_index(**arguments: Any) -> None:
    """Raise InputError unless all pandas objects of equal length among `arguments` have equal indexes.

    Aligning by label is no safer than pairing by position: after `reset_index` on one argument only, the
    labels match and the rows do not. Unequal lengths are left to the check of shapes.
    """
    indexes = [(name, values.index) for name, values in arguments.items() if is_pandas(values)]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        if len(index) != len(first_index) or index.equals(first_index):
            continue
        from pandas import factorize

        expected, actual = first_index.to_numpy(dtype=object), index.to_numpy(dtype=object)
        codes = factorize(np.concatenate([expected, actual]))[0].reshape(2, -1)  # equal NaNs, any dtype
        if (rows := np.flatnonzero(codes[0] != codes[1])).size:
            row = rows[0]
            raise InputError(
                f"The index of {name} differs from the index of {first_name}: row {row} has the label "
                f"{actual[row]!r} in {name} and {expected[row]!r} in {first_name}. To align the rows by "
                f"label, pass {name}.loc[{first_name}.index]; to pair them by position, {name}.to_numpy()."
            )


def read_numbers(frame: Any, name: str, keep_sparse: bool = False) -> Matrix:
    """Return a pandas frame or series as float64, with NaN for missing values."""
    dtypes = frame.dtypes.tolist() if frame.ndim == 2 else [frame.dtype]
    _require_numeric_columns(frame, dtypes, name)
    if keep_sparse and frame.ndim == 2 and _is_mostly_sparse(dtypes):
        return _convert_to_sparse(frame)
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _require_numeric_columns(frame: Any, dtypes: list[Any], name: str) -> None:
    """Raise InputError for a pandas column of categories, text or times, even if it converts to numbers."""
    for index, dtype in enumerate(dtypes):
        if dtype.kind in "biuf":
            continue
        from pandas.api.types import infer_dtype

        column = frame.iloc[:, index] if frame.ndim == 2 else frame
        if infer_dtype(column) in ("boolean", "decimal", "empty", "floating", "integer"):
            continue
        if dtype.name == "object":  # numbers of several types
            invalid = (value for value in column.dropna() if not isinstance(value, Real | Decimal | np.bool_))
            if (value := next(invalid, None)) is None:
                continue
            reason = f"it holds {value!r}"
        else:
            reason = f"its dtype is {dtype}"
        subject = name if column.name is None else f"Column {column.name!r} of {name}"
        raise InputError(
            f"{subject} must hold real numbers, but {reason}. Encode it with a first feature step, such as "
            "Tabular() or a ColumnTransformer, or convert it to a numeric dtype."
        )


def _is_sparse_dtype(dtype: Any) -> bool:
    """Whether the entries that a column of this dtype omits are zeros."""
    return (
        hasattr(dtype, "fill_value")
        and isinstance(dtype.fill_value, Real | np.bool_)
        and not dtype.fill_value
    )


def is_sparse_frame(frame: Any) -> bool:
    """Whether at least half of the columns of a pandas DataFrame are sparse."""
    return frame.ndim == 2 and _is_mostly_sparse(frame.dtypes.tolist())


def _is_mostly_sparse(dtypes: list[Any]) -> bool:
    return 2 * sum(map(_is_sparse_dtype, dtypes)) >= len(dtypes) > 0


def _convert_to_sparse(frame: Any) -> Matrix:
    """Return the numeric columns of a pandas DataFrame, sparse or dense, as a csc_array."""
    rows, values = [], []
    for _, column in frame.items():
        if _is_sparse_dtype(column.dtype):
            rows.append(column.array.sp_index.to_int_index().indices)
            values.append(column.array.sp_values.astype(float, copy=False))
        else:
            entries = column.to_numpy(dtype=float, na_value=np.nan)
            rows.append(np.flatnonzero(entries))
            values.append(entries[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), shape=frame.shape)
