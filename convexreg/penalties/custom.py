"""Penalties and constraints that the user writes in cvxpy."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float
from convexreg._utils.terms import PathParameter, Priority, Role
from convexreg.conic.captured import FunctionTerm
from convexreg.errors import InputError, UnsupportedError
from convexreg.penalties.base import CvxpyTerm, StructuredPenalty, TermInputs
from convexreg.penalties.combined import CombinedPenalty
from convexreg.penalties.layout import CoefLayout

if TYPE_CHECKING:
    import cvxpy as cp

CUSTOM_LAM = PathParameter("lam", Role.PENALTY_WEIGHT, Priority.CUSTOM_WEIGHT)
DEFAULT_NAME = "custom"
CVXPY_ONLY = "A Custom term is known only as a cvxpy expression, so it has no numerical methods."


@dataclass(frozen=True)
class Custom(StructuredPenalty, FunctionTerm):
    """lam·penalty(w, ...) subject to constraints(w, ...), for functions that return cvxpy objects.

    A function's first parameter is w, with an entry for each feature and none for the intercept. It may
    also name `b`, the scores `z`, `X`, `y` and `sample_weight`: those of the rows being fitted, after the
    feature steps. Any other cvxpy variable is a helper, over which the term is minimized.

    A cvxpy Parameter is read at each solve. In `path` and `select`, models that were declared at different
    values of one Parameter each keep their own.

    Parameters
    ----------
    penalty : callable, optional
        Returns a convex scalar expression, or a pair of that and a list of constraints.
    constraints : callable, optional
        Returns a list of convex constraints.
    lam : float, default 1
        The strength of the penalty, which `grid`, `path` and `select` vary.
    name : str, optional
        What formulas, certificates and `Fit.constraint_multipliers` call the term.
    """

    penalty: Callable[..., Any] | None = None
    constraints: Callable[..., Any] | None = None
    lam: float = 1.0
    name: str | None = None
    lower_bound = -math.inf
    may_exclude_zero = True

    def __post_init__(self) -> None:
        given = [function for function in (self.penalty, self.constraints) if function is not None]
        if not given or not all(map(callable, given)):
            raise InputError(
                "Custom takes a penalty or constraints as functions of w, such as "
                "Custom(constraints=lambda w: [w >= 0])."
            )
        self._set_fields(lam=validate_float(self.lam, "Custom's lam"))
        if self.penalty is None and self.lam != 1:
            raise InputError(f"Custom's lam multiplies its penalty; got lam={self.lam:g} and penalty=None.")
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise InputError(f"Custom's name must be a nonempty string, not {self.name!r}.")
        for first, *_ in filter(None, map(_list_parameters, given)):
            if first.name in TermInputs._fields:
                message = (
                    f"The first parameter of a Custom function is always w, but it is named {first.name}."
                )
                warnings.warn(
                    f"{message} To read {first.name}, write lambda w, {first.name}: ...", stacklevel=3
                )
        super().__post_init__()

    @property
    def label(self) -> str:
        return self.name or DEFAULT_NAME

    @property
    def path_parameter(self) -> PathParameter | None:
        return CUSTOM_LAM if self.penalty else None

    @property
    def reads_data(self) -> bool:
        return any(map(_list_input_names, self.functions.values()))

    def format_formula(self) -> tuple[str, str]:
        multiplier = "" if self.lam == 1 else f"{self.lam:g}·"
        penalty = f"{multiplier}{self.label}(w)" if self.penalty else ""
        return penalty, f"{self.label} constraints" if self.constraints else ""

    def add_to(self, combined: CombinedPenalty, layout: CoefLayout) -> None:
        combined.custom += (self,)

    def build_cvxpy_term(
        self, w: cp.Expression, layout: CoefLayout, inputs: TermInputs | None = None
    ) -> CvxpyTerm:
        import cvxpy as cp

        from convexreg.conic.expressions import check_convex_term

        w = w[: layout.column_count] if layout.has_penalized_intercept else w
        try:
            result = _call(self.penalty, w, inputs) if self.penalty else cp.Constant(0.0)
            is_pair = isinstance(result, list | tuple) and len(result) == 2
            expression, constraints = (result[0], _to_list(result[1])) if is_pair else (result, [])
            constraints += _to_list(_call(self.constraints, w, inputs)) if self.constraints else []
        except Exception as error:
            message = f"A Custom term failed on {layout.column_count} weights: {error}"
            if "required positional argument" in message:
                message += f". After w, its parameters may be {', '.join(TermInputs._fields)}."
            raise InputError(message) from error
        check_convex_term(expression, constraints)
        expression = cp.sum(expression) if expression.shape else expression
        named = {f"{self.label} {index}": constraint for index, constraint in enumerate(constraints)}
        return CvxpyTerm(expression if self.lam == 1 else self.lam * expression, named)

    def compute_value(self, w: Array) -> float:
        raise UnsupportedError(CVXPY_ONLY)

    def compute_prox(self, x: Array, step: float) -> Array:
        raise UnsupportedError(CVXPY_ONLY)

    def compute_conjugate(self, v: Array) -> float:
        raise UnsupportedError(CVXPY_ONLY)


def _list_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in function may have no signature
        return []


def _list_input_names(function: Callable[..., Any]) -> list[str]:
    """Return the fields of TermInputs that `function` names. A default value other than None is kept."""
    parameters = _list_parameters(function)[1:]
    unbound = (each for each in parameters if each.default is None or each.default is each.empty)
    return [each.name for each in unbound if each.name in TermInputs._fields]


def _call(function: Callable[..., Any], w: cp.Expression, inputs: TermInputs | None) -> Any:
    return function(w, **{name: getattr(inputs, name) for name in _list_input_names(function)})


def _to_list(constraints: Any) -> list[Any]:
    return list(constraints) if isinstance(constraints, list | tuple | Iterator) else [constraints]
