"""`Tabular`: the encoder of table files as a feature step for data frames."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.problem.pipeline import TableStep
from convexreg.tabular.schema import EmptyColumnError, Schema
from convexreg.tabular.table import ReadOptions, convert_pandas_frame, format_names
from convexreg.tabular.training import encode_features, resolve_kinds


@dataclass(frozen=True)
class FrameSchema(Schema):
    """What `Tabular` learns. It fills unseen categories, since a validation fold may contain them.

    Attributes
    ----------
    decimal : str or None
        The decimal mark of the training rows' text, if they showed one.
    notes : tuple of str
        How each column that is not plain numbers was encoded, or why it was left out.
    """

    decimal: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def input_indices(self) -> list[int]:
        """The indices of the training columns that are encoded."""
        return [field.column_index for field in self.fields]

    def transform(self, X: Any) -> Matrix:
        """Return the features of X, which has either all training columns or the encoded ones, in order."""
        frame = _to_frame(X)
        frame = frame.iloc[:, self.input_indices] if frame.shape[1] == self.column_count else frame
        read_options = self.build_read_options(ReadOptions(decimal=self.decimal))
        table = convert_pandas_frame(frame, [field.name for field in self.fields], read_options)
        schema = replace(self, has_header=True)
        with _explain_options():
            try:
                features, unseen = schema.encode(table)
            except EmptyColumnError as error:
                message = f"Column {error.field.name!r} has no value in any of the {len(table):,} rows"
                warnings.warn(f"{message}. It is filled with {error.field.fill_text}.", stacklevel=2)
                features, unseen = schema.encode(table, substitute=True)
        for field, (_, labels) in unseen.items():
            message = f"Unseen categories in {field.name!r}: {format_names(labels, 5)}"
            warnings.warn(f"{message}. They are read as {field.fill_text}.", stacklevel=2)
        return features


@dataclass(frozen=True, repr=False)
class Tabular(TableStep):
    """Encode a table of numbers, categories, text, dates and missing values, as the command line does.

    It must be the first feature step. Text and categorical dtypes become indicators, dates days since 1970,
    and durations seconds. A missing value becomes the weighted mean or the most common category of the
    training rows, and so does an unseen category, with a warning. Identifiers and empty columns are left out.

    Parameters
    ----------
    categorical, numeric, drop : str or sequence of str
        The columns to read as categories, to read as numbers, and to leave out. An array's are x0, x1, ...
    missing, zero : str, number or a sequence of them
        Further markers of a missing value, such as -999, and of zero, such as "-".
    decimal : {".", ","}, optional
        The decimal mark of numbers in text. This and the next two are inferred by default.
    day_first : bool, optional
        Whether the text 01/02/2024 is in February.
    match_case : bool, optional
        Whether "a" and "A" are two categories.
    """

    categorical: Any = ()
    numeric: Any = ()
    drop: Any = ()
    missing: Any = ()
    zero: Any = ()
    decimal: str | None = None
    day_first: bool | None = None
    match_case: bool | None = None

    def __post_init__(self) -> None:
        for name in "categorical", "numeric", "drop", "missing", "zero":
            value = () if getattr(self, name) is None else getattr(self, name)
            items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            self._set_fields(**{name: tuple(map(str, items))})
        if self.decimal not in (None, ".", ","):
            raise InputError(f"Tabular's decimal must be '.', ',' or None; got decimal={self.decimal!r}.")
        for name in "day_first", "match_case":
            if not isinstance(value := getattr(self, name), bool | None):
                raise InputError(f"Tabular's {name} must be True, False or None; got {name}={value!r}.")

    def fit_transformer(self, X: Any, sample_weight: Array) -> FrameSchema:
        return self.fit_transform(X, sample_weight)[0]

    def fit_transform(self, X: Any, sample_weight: Array) -> tuple[FrameSchema, Matrix]:
        frame, has_header = _to_frame(X), isinstance(X, pd.DataFrame)
        names = [str(name) if has_header else f"x{name}" for name in frame.columns]
        if absent := [name for name in (*self.categorical, *self.numeric, *self.drop) if name not in names]:
            raise InputError(f"Tabular names {format_names(absent)}, but X has only {format_names(names)}.")
        read_options = ReadOptions(
            decimal=self.decimal,
            day_first=self.day_first,
            match_case=self.match_case,
            missing_markers=self.missing,
            zero_markers=self.zero,
        )
        table = convert_pandas_frame(frame, names, read_options)
        declared = [
            name
            for name, dtype in zip(names, frame.dtypes, strict=True)
            if isinstance(dtype, pd.CategoricalDtype) and name not in self.numeric
        ]
        with _explain_options():
            kinds = resolve_kinds(table, [*self.categorical, *declared], self.numeric)
            encoded = encode_features(table, set(map(names.index, self.drop)), kinds, sample_weight)
        schema = FrameSchema(
            encoded.fields,
            None,
            len(names),
            has_header,
            missing_markers=self.missing,
            decimal_comma=table.decimal == ",",
            zero_markers=self.zero,
            decimal=table.decimal,
            notes=tuple(table.notes),
        )
        return schema, encoded.X


def _to_frame(X: Any) -> pd.DataFrame:
    if sparse.issparse(X) or np.ndim(X) not in (1, 2):
        raise InputError(
            f"Tabular takes a data frame or a dense array; got a {type(X).__name__} of shape {np.shape(X)}."
        )
    frame = pd.DataFrame(X if isinstance(X, pd.DataFrame) else np.asanyarray(X))
    if frame.empty:
        raise InputError(f"X has no {'columns' if len(frame) else 'rows'}.")
    return frame


@contextmanager
def _explain_options() -> Iterator[None]:
    """Extend an error whose remedy is an option of the command line."""
    try:
        yield
    except InputError as error:
        if " --" not in str(error):
            raise
        raise InputError(
            f"{error} In Python these are parameters of Tabular: categorical, numeric, drop, missing, zero, "
            "decimal, day_first and match_case."
        ) from None
