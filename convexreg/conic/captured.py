"""Terms made of the user's cvxpy functions, and the cvxpy Parameters that those functions refer to."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array
from convexreg._utils.terms import Term
from convexreg._utils.threads import create_fork_safe_lock

MAX_DEPTH = 6  # of the references that are followed from a function
MAX_REFERENCES = 1000  # that are followed from one container

ParameterValues = dict[int, Array]  # by the Parameter's id

_assignment_lock = create_fork_safe_lock()


class FunctionTerm(Term):
    """A loss or penalty whose callable attributes build cvxpy expressions."""

    is_opaque = True
    parameter_values: ParameterValues  # of the functions' Parameters, when the term was declared

    def __post_init__(self) -> None:
        self._set_fields(parameter_values=read_parameters(self.functions.values()))

    def get_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "parameter_values"}

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {name: value for name, value in vars(self).items() if callable(value)}

    def bind_parameters(self, values: ParameterValues) -> Self:
        """Return a copy whose functions see constants of these `values` in place of those Parameters."""
        bound = {name: BoundFunction(function, values) for name, function in self.functions.items()}
        return self.with_parameters(**bound)

    def _build_path_key(self, value: Any) -> Hashable:
        """Functions have equal keys if they have the same code and now refer to the same objects."""
        if isinstance(value, FunctionType):
            return id(value.__code__), *map(id, list_references(value))
        return id(value) if callable(value) else value


def find_parameters(functions: Iterable[Any]) -> dict[int, Any]:
    """Return by id the Parameters that the functions reach through closures, defaults and globals."""
    if (cp := sys.modules.get("cvxpy")) is None:
        return {}
    parameters, seen, level = dict[int, Any](), set[int](), list(functions)
    for _ in range(MAX_DEPTH):
        level = list({id(each): each for each in level if id(each) not in seen}.values())
        seen.update(map(id, level))
        next_level: list[Any] = []
        for each in level:
            if isinstance(each, cp.Expression | cp.Constraint):
                parameters |= {parameter.id: parameter for parameter in each.parameters()}
            else:
                next_level += list_references(each)[:MAX_REFERENCES]
        level = next_level
    return parameters


def read_parameters(functions: Iterable[Any]) -> ParameterValues:
    """Return a copy of the value of each of the functions' Parameters that has one."""
    parameters = find_parameters(functions).items()
    return {key: _to_array(each.value) for key, each in parameters if each.value is not None}


def _to_array(value: Any) -> Array:
    return value.toarray() if sparse.issparse(value) else np.array(value)


def list_references(value: Any) -> list[Any]:
    """Return the objects that a function, a container or an instance refers to."""
    match value:
        case FunctionType():
            names = _list_names(value.__code__)
            references = [value.__globals__[name] for name in names if name in value.__globals__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # the cell is empty
                    references.append(cell.cell_contents)
            return [*references, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case dict():
            return list(value.values())
        case list() | tuple():
            return list(value)
        case ModuleType() | type() | BoundFunction():
            return []
    return list(getattr(value, "__dict__", {}).values())


def _list_names(code: CodeType) -> list[str]:
    nested = (_list_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for names in nested for name in names)]


@dataclass(frozen=True, eq=False)
class BoundFunction:
    """A term's `function`, with constants of these `values` in place of those Parameters."""

    function: Callable[..., Any]
    values: ParameterValues

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """What `inspect.signature` describes."""
        return self.function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        import cvxpy as cp

        parameters = [each for key, each in find_parameters([self.function]).items() if key in self.values]
        with _assignment_lock:  # the function may read a Parameter's value itself
            previous = [each.value for each in parameters]
            try:
                for each in parameters:
                    each.value = self.values[each.id]
                result = _map_leaves(lambda leaf: leaf, self.function(*arguments, **keywords))
            finally:
                for each, value in zip(parameters, previous, strict=True):
                    each.value = value
        constants = {id(each): cp.Constant(self.values[each.id]) for each in parameters}

        def substitute(part: Any) -> Any:
            return part.tree_copy(constants) if isinstance(part, cp.Expression | cp.Constraint) else part

        return _map_leaves(substitute, result)


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return `function` of each leaf of nested lists, tuples and iterators, as nested lists."""
    if isinstance(tree, list | tuple | Iterator):
        return [_map_leaves(function, branch) for branch in tree]
    return function(tree)
