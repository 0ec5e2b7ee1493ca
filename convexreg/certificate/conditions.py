"""Residuals of the optimality conditions, for one solution and for a batch."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.problem.pipeline import FeaturePipeline

type EntryIndex = int | Array

# Model files store a condition's name without its flag. These prefixes are part of that format.
STORED_DECISIVE_PREFIXES = (
    "primal feasibility",
    "dual feasibility",
    "stationarity (slack)",
    "stationarity (prox residual)",
    "excess over a better answer",
)


class Condition(NamedTuple):
    """One optimality condition of one solution.

    Attributes
    ----------
    residual : float
        The violation, free of units.
    location : str
        Where it is largest, such as "at row 3" or "at column 'age'".
    """

    residual: float
    location: str = ""

    @property
    def is_decisive(self) -> bool:
        """Whether a residual above `tol` fails the solution. The other conditions only explain a gap."""
        return isinstance(self, DecisiveCondition)


class DecisiveCondition(Condition):
    """A condition that fails the solution if its residual exceeds `tol`."""

    __slots__ = ()


def build_condition(residual: float, location: str, is_decisive: bool) -> Condition:
    return (DecisiveCondition if is_decisive else Condition)(residual, location)


def restore_condition(name: str, residual: float, location: str) -> Condition:
    """Return the condition that a model file stores under `name`."""
    return build_condition(residual, location, name.startswith(STORED_DECISIVE_PREFIXES))


def take_entries(values: Any, index: EntryIndex | slice) -> Any:
    """Index the batch axis of `values`. A scalar or None applies to all entries, and is returned as it is."""
    return values[index] if isinstance(values, np.ndarray) and values.ndim else values


class Residuals(NamedTuple):
    """One condition of each entry of a batch. The arrays have shape (batch,), or () for one solution."""

    values: FloatOrArray
    is_decisive: bool = True
    row: Array | None = None  # the input row at which the residual is largest
    column: Array | None = None  # likewise, the column
    location: str = ""  # any other location

    @classmethod
    def from_rows(cls, values: Array, row_indices: Array, is_decisive: bool = True) -> Self:
        """Reduce `values` of shape (..., rows). `row_indices` has that shape or (rows,)."""
        index = values.argmax(axis=-1)
        row = row_indices[index] if row_indices.ndim == 1 else row_indices[np.arange(len(index)), index]
        return cls(values.max(axis=-1), is_decisive, row=row)

    @classmethod
    def from_columns(cls, values: Array, output_count: int, is_decisive: bool = True) -> Self:
        """Reduce `values` of shape (..., columns · output_count)."""
        return cls(values.max(axis=-1), is_decisive, column=values.argmax(axis=-1) // output_count)

    def take(self, index: EntryIndex) -> Self:
        return type(self)(*(take_entries(field, index) for field in self))

    def to_condition(self, pipeline: FeaturePipeline | None) -> Condition:
        """Convert a scalar residual. `pipeline` names the columns, and is None in a kernel's space."""
        location = self._format_location(pipeline) if self.values else ""
        return build_condition(abs(float(self.values)), location, self.is_decisive)

    def _format_location(self, pipeline: FeaturePipeline | None) -> str:
        if self.row is not None:
            return f"at row {self.row}"
        if self.column is None or pipeline is None:
            return self.location
        if self.column == len(pipeline.origin):
            return "at the intercept"
        if pipeline.input_names:
            return f"at column {pipeline.get_feature_names()[self.column]!r}"
        return f"at column {self.column}"


def compute_max_violation(residuals: Iterable[Residuals]) -> FloatOrArray:
    """Return the largest decisive residual of each entry. It is NaN if any of them is."""
    return reduce(np.maximum, (each.values for each in residuals if each.is_decisive), 0.0)
