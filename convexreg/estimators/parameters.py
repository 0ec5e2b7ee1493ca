"""Validation of the estimators' parameters, and their translation into penalties."""

from collections.abc import Callable
from functools import cache, partial
from inspect import signature
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import require_boolean, validate_float, validate_integer
from convexreg.errors import InputError
from convexreg.penalties.base import Penalty
from convexreg.penalties.group import GroupL1
from convexreg.penalties.norms import L1, L2


def is_deprecated(value: Any) -> bool:
    """Return whether `value` is the default that scikit-learn gives a deprecated parameter."""
    return isinstance(value, str) and value == "deprecated"


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(f"{name} must be one of {choices}, not {value!r}.")


def _check_boolean_or_auto(value: Any, name: str) -> None:
    if not (isinstance(value, str) and value == "auto"):
        require_boolean(value, name)


def _check_precompute(value: Any, name: str) -> None:
    if np.ndim(value) != 2:  # a Gram matrix
        _check_boolean_or_auto(value, name)


def _check_max_iter(value: Any, name: str) -> None:
    if value is not None and value != np.inf:
        validate_integer(value, name, -1)


# Options that steer scikit-learn's algorithms and do not change the problem. They are validated only.
ALGORITHM_OPTIONS: dict[str, Callable[[Any, str], object]] = {
    "cache_size": partial(validate_float, positive=True),
    "dual": _check_boolean_or_auto,
    "gcv_mode": partial(check_choice, choices=(None, "auto", "svd", "eigen")),
    "max_iter": _check_max_iter,
    "precompute": _check_precompute,
    "selection": partial(check_choice, choices=("cyclic", "random")),
    "verbose": lambda value, name: isinstance(value, np.bool_) or validate_integer(value, name, 0),
}


@cache
def _list_checks(estimator_class: type) -> list[tuple[str, Callable[[Any, str], object]]]:
    parameters = signature(estimator_class).parameters.values()
    return [
        (parameter.name, ALGORITHM_OPTIONS.get(parameter.name, require_boolean))
        for parameter in parameters
        if parameter.name in ALGORITHM_OPTIONS or isinstance(parameter.default, bool)
    ]


def check_options(estimator: Any) -> None:
    """Raise InputError for an invalid algorithm option, or a boolean parameter of another type."""
    for name, check in _list_checks(estimator.__class__):
        if not is_deprecated(value := getattr(estimator, name)):
            check(value, name)


def read_alphas(alphas: Any, name: str = "alphas") -> Array:
    if not (values := np.ravel(alphas).tolist()):
        raise InputError(f"{name} must hold at least one value.")
    return np.array(
        [validate_float(alpha, name if len(values) == 1 else f"Each of {name}") for alpha in values]
    )


def validate_l1_ratio(l1_ratio: Any) -> float:
    if validate_float(l1_ratio, "l1_ratio") > 1:
        raise InputError(f"l1_ratio must lie between 0 and 1, not {l1_ratio:g}.")
    return float(l1_ratio)


def build_elastic_net(lam: float, l1_ratio: Any, intercept_scaling: float = 1.0) -> list[Penalty]:
    """Return lam·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·wᵀw/2), without a term whose weight is zero.

    A penalized intercept b counts as the weight b / `intercept_scaling`, as in LIBLINEAR.
    """
    l1_ratio, scale = validate_l1_ratio(l1_ratio), intercept_scaling
    terms: list[Penalty] = []
    if l1_ratio > 0:
        terms.append(L1(lam * l1_ratio / scale, None if scale == 1 else scale))
    if l1_ratio < 1:
        terms.append(L2(lam * (1 - l1_ratio) / (2 * scale**2), None if scale == 1 else scale**2))
    return terms


def build_multi_task_net(lam: float, l1_ratio: Any) -> list[Penalty]:
    """Return the elastic net whose L1 norm is over the Euclidean norms of each feature's weights."""
    l1_ratio = validate_l1_ratio(l1_ratio)
    weights = (GroupL1, l1_ratio), (L2, (1 - l1_ratio) / 2)
    return [penalty(lam * weight) for penalty, weight in weights if weight]
