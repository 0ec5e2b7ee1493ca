"""Validation of the parameters that declare a model."""

import math
import numbers
from dataclasses import fields
from typing import Any

import numpy as np

from convexreg.errors import InputError


def validate_float(value: Any, name: str, *, positive: bool = False, allow_infinity: bool = False) -> float:
    """Return `value` as a nonnegative float, or raise InputError that calls it `name`."""
    if not isinstance(value, float | numbers.Real) or math.isnan(value):
        raise InputError(f"{name} must be a number, not {value!r}.")
    if value < 0 or (positive and value == 0):
        raise InputError(f"{name} must be {'positive' if positive else 'zero or positive'}, not {value:g}.")
    if math.isinf(value) and not allow_infinity:
        raise InputError(f"{name} must be finite.")
    return float(value)


def validate_integer(value: Any, name: str, minimum: int) -> int:
    """Return `value` as an int of at least `minimum`, or raise InputError that calls it `name`."""
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(float(value))


def require_boolean(value: Any, name: str) -> None:
    """Raise InputError that calls `value` by `name`, unless it is a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")


class NamedValues(tuple[float, ...]):
    """Per-column values with their `names`, from the index of a pandas Series."""

    names: list[str]


def validate_column_parameter(values: Any, name: str) -> float | tuple[float, ...]:
    """Return one float for all columns, or a tuple with one for each. Raise InputError for NaN."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.ndim > 1 or np.isnan(array).any():
        raise InputError(f"{name} must be a number or one number per column, without NaN.")
    if isinstance(values, NamedValues):
        return values
    if hasattr(values, "iloc"):
        named = NamedValues(array.tolist())
        named.names = [*map(str, values.index)]
        return named
    return tuple(array.tolist()) if array.ndim else float(array)


class FrozenParameters:
    """The base class of the frozen dataclasses that make up a model. Its repr omits default values."""

    def _set_fields(self, **values: Any) -> None:
        """Store validated values during `__post_init__`, which a frozen dataclass otherwise forbids."""
        vars(self).update(values)

    def __repr__(self) -> str:
        values = ((field, getattr(self, field.name)) for field in fields(self))  # type: ignore[arg-type]
        arguments = (f"{field.name}={value!r}" for field, value in values if value != field.default)
        return f"{type(self).__name__}({', '.join(arguments)})"
