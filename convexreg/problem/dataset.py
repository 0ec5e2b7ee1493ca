"""Validate the user's X, y, sample weights and offset. Nothing here or later writes to those arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix, is_dask_collection, sum_squares
from convexreg._utils.cuda import download, is_device_array, upload
from convexreg.errors import InputError, UnsupportedError
from convexreg.operators.device import DeviceOperator
from convexreg.operators.device_matrix import DeviceMatrix
from convexreg.operators.sparse import to_canonical_csr
from convexreg.problem.frames import convert_frame, is_pandas, read_numbers, require_same_index

MAX_SUM_OF_SQUARES = 1e300
MAX_MAGNITUDE = 1e140  # of one value, so that sums of its square stay finite


@dataclass(frozen=True, eq=False)
class Dataset:
    """The validated input rows, before any model-specific preparation.

    Attributes
    ----------
    X : ndarray, csr_array, DeviceMatrix or DataFrame of shape (rows, columns)
    y : ndarray of shape (rows,) or (rows, columns of y)
        Targets or labels.
    sample_weight : ndarray of shape (rows,)
    column_names : list of str or None
    is_raw_table : bool
        X is an unvalidated array or pandas frame, for a first feature step that may read text or NaN.
    indefiniteness : float
        How far below zero the eigenvalues of a precomputed kernel may reach.
    device : {"cpu", "cuda"}
        Where kernel values and products with X are computed.
    offset : ndarray of shape (rows,) or (rows, outputs), or None
        A known term of each row's scores.
    """

    X: Any
    y: Array
    sample_weight: Array
    column_names: list[str] | None
    is_raw_table: bool
    indefiniteness: float = 0.0
    device: str = "cpu"
    offset: Array | None = None

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        keep_table: bool = False,
        *,
        offset: Any = None,
        allow_2d_y: bool = False,
    ) -> Dataset:
        """Validate the user's arrays. `keep_table` leaves an array or a frame X as it is."""
        require_in_memory(X, "X")
        require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset)
        X = convert_frame(X)
        names = get_column_names(X)
        is_raw_table = keep_table and (is_pandas(X) or isinstance(X, np.ndarray))
        X = X if is_raw_table else validate_matrix(X)
        if not (row_count := X.shape[0]):
            raise InputError("X has no rows.")
        y = _read_targets(y, row_count, allow_2d_y)
        sample_weight = _read_sample_weight(sample_weight, row_count)
        return cls(X, y, sample_weight, names, is_raw_table, offset=read_offset(offset, row_count))

    def __len__(self) -> int:
        return len(self.y)

    def take_rows(self, rows: Array, columns: Array | None = None) -> Dataset:
        """Return the dataset of `rows`, and of `columns` of X if they are given."""
        X = self.X.iloc[rows] if is_pandas(self.X) else self.X[rows]
        X = X if columns is None else X[:, columns]
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, X=X, y=self.y[rows], sample_weight=self.sample_weight[rows], offset=offset)

    def encode_classes(self) -> tuple[Array, Array]:
        """Return the sorted labels, and each row's index among them."""
        try:
            classes, codes = _find_two_classes(self.y) or np.unique(self.y, return_inverse=True)
        except TypeError as error:
            raise InputError(f"The labels in y are of mixed types and cannot be ordered: {error}") from error
        if len(classes) < 2:
            raise InputError(f"y has only one class ({classes.tolist()[0]!r}); a classifier needs two.")
        if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
            raise InputError("y holds continuous values, not class labels. Use a regression loss.")
        return classes, codes


def _find_two_classes(y: Array) -> tuple[Array, Array] | None:
    """Return the classes and codes of numeric labels without sorting them, or None unless there are two."""
    if y.dtype.kind not in "biuf" or y.ndim != 1:
        return None
    classes = y[[y.argmin(), y.argmax()]]
    is_second = y != classes[0]
    if np.count_nonzero(is_second) != np.count_nonzero(y == classes[1]):
        return None
    return classes, is_second.astype(np.intp)


def _read_targets(values: Any, row_count: int, allow_2d: bool) -> Array:
    y = read_row_values(values, "y", row_count, allow_2d)
    if y.dtype.kind == "f":
        require_finite(y.astype(float, copy=False), "y")
    elif y.dtype.kind == "O":
        from pandas import isna

        if (is_missing := isna(y)).any():
            raise InputError(f"y has a missing value (NaN) at row {is_missing.nonzero()[0][0]}.")
    return y


def _read_sample_weight(values: Any, row_count: int) -> Array:
    if values is None:
        return np.ones(row_count)
    sample_weight = read_finite_row_values(values, "sample_weight", row_count)
    if sample_weight.min() < 0:
        raise InputError(f"sample_weight is negative at row {np.argmax(sample_weight < 0)}.")
    if not sample_weight.any():
        raise InputError("sample_weight is zero on every row.")
    return sample_weight


def read_offset(offset: Any, row_count: int) -> Array | None:
    """Return `offset` as a finite float64 array of shape (row_count,) or (row_count, outputs), or None."""
    return None if offset is None else read_finite_row_values(offset, "offset", row_count, allow_2d=True)


def get_column_names(X: Any) -> list[str] | None:
    """Return the names of a pandas or Dask frame's columns. Other frames need `convert_frame` first."""
    return [str(name) for name in X.columns] if hasattr(X, "columns") else None


def require_column_order(given: list[str], names: list[str] | None, description: str) -> None:
    """Raise InputError if `given` is another order of the column `names`: values are matched by position."""
    if names and given != names and sorted(given) == sorted(names):
        raise InputError(
            f"{description} names the columns of X in another order. Pass its reindex(X.columns)."
        )


def require_in_memory(values: Any, name: str) -> None:
    """Raise UnsupportedError for a Dask collection, whose conversion would silently load all its rows."""
    if is_dask_collection(values):
        raise UnsupportedError(
            f"{name} is a Dask collection, which only solve, path, grid, select and a Fit's predictions "
            "take. If it fits in memory, pass its compute()."
        )


def read_floats(values: Any, name: str) -> Array:
    """Return an array-like or a frame of any library as a float64 array, with NaN for missing values."""
    return _to_floats(convert_frame(values, name), name)


def _to_floats(values: Any, name: str) -> Array:
    require_in_memory(values, name)
    if is_pandas(values):
        return read_numbers(values, name)
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    return np.where(values.mask, np.nan, array) if isinstance(values, np.ma.MaskedArray) else array


def read_matrix(X: Any, name: str = "X", sum_duplicates: bool = True) -> Matrix:
    """Return `validate_matrix` of an array-like or of a frame of any library."""
    return validate_matrix(convert_frame(X, name), name, sum_duplicates)


def validate_matrix(X: Any, name: str = "X", sum_duplicates: bool = True) -> Matrix:
    """Return an array-like or a pandas frame as a finite float64 ndarray, csr_array or DeviceMatrix.

    A vector is one column. Without `sum_duplicates` a sparse X may repeat an entry, which a product allows.
    """
    names, is_on_device = get_column_names(X), isinstance(X, DeviceMatrix) or is_device_array(X)
    if is_on_device:
        X = upload(X.values if isinstance(X, DeviceMatrix) else X)
        if X.dtype.kind == "c":
            raise InputError(f"{name} must be an array of real numbers: its type is {X.dtype}")
    elif is_pandas(X):
        X = read_numbers(X, name, keep_sparse=True)
    elif not sparse.issparse(X):
        X = _to_floats(X, name)
    X = X.reshape(-1, 1) if X.ndim == 1 else X
    if X.ndim != 2:
        raise InputError(f"{name} must have rows and columns, but its shape is {X.shape}.")
    if 0 in X.shape:
        raise InputError(f"{name} has no {'columns' if X.shape[0] else 'rows'}.")
    if is_on_device:
        X = DeviceMatrix(X)
    elif sparse.issparse(X):
        X = X.tocsr()
        X = sparse.csr_array((_to_floats(X.data, name), X.indices, X.indptr), shape=X.shape)
        X = to_canonical_csr(X) if sum_duplicates else X
    elif not (X.flags.c_contiguous or X.flags.f_contiguous):
        X = np.ascontiguousarray(X)
    require_finite(X, name, names)
    return X


def require_finite(X: Matrix, name: str, names: list[str] | None = None) -> None:
    """Raise InputError, with its position, for the first NaN, infinity or value whose square overflows."""
    if isinstance(X, DeviceMatrix):
        if DeviceOperator(X).compute_column_squares().sum() < MAX_SUM_OF_SQUARES:
            return
        X = np.asarray(X)
    if sum_squares(X.ravel(order="K") if isinstance(X, np.ndarray) else X.data) < MAX_SUM_OF_SQUARES:
        return
    entries = sparse.coo_array(X.reshape(X.shape[0], -1))
    first = np.argmax(~(np.abs(entries.data) < MAX_MAGNITUDE))
    position, column = f"row {entries.row[first]}", entries.col[first]
    if X.ndim == 2:
        position += f", column {repr(names[column]) if names else column}"
    raise InputError(f"{name} holds {_describe_invalid_value(entries.data[first])} at {position}.")


def _describe_invalid_value(value: float) -> str:
    if np.isnan(value):
        return "NaN"
    return "infinity" if np.isinf(value) else f"{value:g}, too large to square,"


def read_row_values(values: Any, name: str, row_count: int, allow_2d: bool = False) -> Array:
    """Return an array of any dtype with one value per row, or under `allow_2d` several.

    A single column becomes a vector.
    """
    require_in_memory(values, name)
    if values is None or sparse.issparse(values):
        raise InputError(f"{name} must be a dense array with one value for each row of X.")
    values = convert_frame(values, name)
    try:
        array = np.asarray(download(values))
    except ValueError as error:
        raise InputError(f"{name} must hold one value for each row of X: {error}") from error
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim != 1 and not (allow_2d and array.ndim == 2 and array.shape[1]):
        raise InputError(f"{name} must hold one value for each row of X, but its shape is {array.shape}.")
    if len(array) != row_count:
        raise InputError(f"X has {row_count} rows but {name} has {len(array)} values.")
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise InputError(f"{name} has a masked value at row {np.nonzero(values.mask)[0][0]}.")
    return array


def read_finite_row_values(values: Any, name: str, row_count: int, allow_2d: bool = False) -> Array:
    """Return `read_row_values` as finite float64."""
    array = _to_floats(read_row_values(values, name, row_count, allow_2d), name)
    require_finite(array, name)
    return array
