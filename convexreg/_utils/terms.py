"""What losses and penalties have in common: value semantics, and the parameter that a path varies."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from enum import Enum, IntEnum, auto
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import FrozenParameters, validate_float, validate_integer
from convexreg.errors import InputError


class Role(Enum):
    """What a path parameter does. Only a larger PENALTY_WEIGHT means more regularization."""

    PENALTY_WEIGHT = auto()
    LOSS_WEIGHT = auto()
    BUDGET = auto()
    COUNT = auto()


class Priority(IntEnum):
    """The strength of a model is the path parameter of its term with the lowest of these."""

    COUNT = auto()
    L1_BUDGET = auto()
    L2_BUDGET = auto()
    L1_WEIGHT = auto()
    GENERAL_WEIGHT = auto()
    LOSS_WEIGHT = auto()
    L2_WEIGHT = auto()
    CUSTOM_WEIGHT = auto()


class PathParameter(NamedTuple):
    """The attribute of a term that `grid`, `path` and `select` vary."""

    name: str
    role: Role
    priority: Priority
    is_linear: bool = False  # a grid is evenly spaced and may reach 0; otherwise it is geometric


class Strength(NamedTuple):
    """A path parameter with its value and the term that holds it."""

    name: str
    value: float
    term: Any
    parameter: PathParameter

    @property
    def role(self) -> Role:
        return self.parameter.role

    @property
    def is_linear(self) -> bool:
        return self.parameter.is_linear

    @property
    def regularization_rank(self) -> float:
        """The value, signed so that it grows with the amount of regularization."""
        return self.value if self.role is Role.PENALTY_WEIGHT else -self.value

    def validate_endpoint(self, value: Any, name: str) -> float:
        """Return `value` if a grid can end there, or raise InputError that calls it `name`."""
        if self.role is Role.COUNT:
            return validate_integer(value, name, 0)
        return validate_float(value, name, positive=not self.is_linear)

    def build_values(self, endpoints: Array, count: int) -> list[float]:
        """Return up to `count` values that span `endpoints`, the most regularizing first."""
        first, last = np.min(endpoints), np.max(endpoints)
        if self.role is Role.PENALTY_WEIGHT:
            first, last = last, first
        values = np.linspace(first, last, count) if self.is_linear else np.geomspace(first, last, count)
        if self.role is Role.COUNT:
            values = np.unique(values.round().astype(int))
        return values.tolist()


class Term(FrozenParameters):
    """An immutable term of a model, whose equality, hash and repr come from its instance attributes.

    A subclass may be a dataclass or a plain class, and its attributes may be arrays. It stores each argument
    of its constructor as an attribute of the same name.
    """

    is_opaque: ClassVar[bool] = False  # it holds functions, so unequal terms may be equivalent

    def __init_subclass__(cls) -> None:
        if vars(cls).get("__slots__"):
            raise TypeError(
                f"{cls.__name__} must not define __slots__: terms are compared by their __dict__."
            )
        # `dataclass` keeps the methods that it finds in the class itself. Its own fail on arrays.
        for name in "__eq__", "__hash__", "__repr__":
            setattr(cls, name, getattr(cls, name))

    def get_parameters(self) -> dict[str, Any]:
        """Return the instance attributes that define the term, by name."""
        cls: type = type(self)
        cached_names = _list_cached_names(cls)
        return {name: value for name, value in vars(self).items() if name not in cached_names}

    @property
    def path_parameter(self) -> PathParameter | None:
        return None

    @property
    def strength(self) -> Strength | None:
        if (parameter := self.path_parameter) is None:
            return None
        return Strength(parameter.name, getattr(self, parameter.name), self, parameter)

    @property
    def path_key(self) -> Hashable:
        """A key that is equal for terms that differ in strength alone."""
        parameters = self.get_parameters()
        if self.path_parameter:
            del parameters[self.path_parameter.name]
        return type(self), *map(self._build_path_key, parameters.values())

    def _build_path_key(self, value: Any) -> Hashable:
        return _make_hashable(value)

    def with_strength(self, value: float) -> Self:
        """Return a copy whose path parameter is `value`."""
        if self.path_parameter is None:
            raise InputError(f"{self!r} has no lam, budget, C or k to vary.")
        return self.with_parameters(**{self.path_parameter.name: value})

    def with_parameters(self, **changes: Any) -> Self:
        """Return the term that the constructor gives for the same arguments, but for `changes`."""
        cls: type = type(self)
        parameters, names = vars(self) | changes, _list_argument_names(cls)
        if missing := [name for name in (*names, *changes) if name not in parameters or name not in names]:
            raise InputError(
                f"{cls.__name__} cannot be copied: {missing[0]!r} must be both an argument of its "
                "constructor and an attribute."
            )
        return cls(**{name: parameters[name] for name in names})

    def _build_key(self) -> tuple[Hashable, ...]:
        return type(self), *map(_make_hashable, self.get_parameters().values())

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._build_key() == other._build_key())

    def __hash__(self) -> int:
        return hash(self._build_key())

    def __repr__(self) -> str:
        fields = getattr(self, "__dataclass_fields__", {})
        arguments = (
            f"{name}={'…' if callable(value) else repr(value)}"
            for name, value in self.get_parameters().items()
            if name not in fields or _make_hashable(value) != _make_hashable(fields[name].default)
        )
        return f"{type(self).__name__}({', '.join(arguments)})"


@cache
def _list_argument_names(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


@cache
def _list_cached_names(cls: type) -> frozenset[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return frozenset(name for name, member in members if isinstance(member, cached_property))


def _make_hashable(value: Any) -> Hashable:
    """Return a key that compares `value` by content where that is possible, and else by identity."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, value.tobytes()
    if isinstance(value, list):
        return tuple(map(_make_hashable, value))
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value
