"""Lists of models whose cvxpy terms share a Parameter or a Python variable, which has one value at a time."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from convexreg.conic.captured import ParameterValues, find_parameters
from convexreg.errors import InputError
from convexreg.problem.model import Model


def separate_candidates(models: list[Model]) -> list[Model]:
    """Return the models, each with its own value of any Parameter that was changed while they were declared.

    Raises InputError if shared state still makes two of them the same problem.
    """
    indices = [k for k, model in enumerate(models) if isinstance(model, Model) and model.function_terms]
    if len(indices) < 2:
        return models
    # A Parameter may have been set before each Model was declared, or only before each term.
    by_model = _find_varying_parameters([models[k].parameter_values for k in indices])
    snapshots = [term.parameter_values for k in indices for term in models[k].function_terms]
    by_term = _find_varying_parameters(snapshots) - by_model
    separated, first_with_key = models.copy(), dict[Hashable, int]()
    for k in indices:
        model, keys = models[k], list[Hashable]()
        terms: list[Any] = [model.loss, *model.regularizers]
        for index, term in enumerate(terms):
            keys.append((term.path_key, term.strength and term.strength.value))
            if not term.is_opaque:
                continue
            values = {key: value for key, value in model.parameter_values.items() if key in by_model}
            values |= {key: value for key, value in term.parameter_values.items() if key in by_term}
            if values:
                keys.append(tuple((key, value.tobytes()) for key, value in values.items()))
                terms[index] = term.bind_parameters(values)
        key = *keys, model.kernel, model.features, model.intercept
        if (first := first_with_key.setdefault(key, k)) != k:
            _check_no_shared_state(models, first, k)
        if by_model or by_term:
            separated[k] = model.replace(loss=terms[0], regularizers=terms[1:])
    return separated


def _find_varying_parameters(snapshots: list[ParameterValues]) -> set[int]:
    """Return the ids of the Parameters whose value is not the same in all the snapshots that have one."""
    last = {key: value for snapshot in snapshots for key, value in snapshot.items()}
    return {key for each in snapshots for key, value in each.items() if not np.array_equal(value, last[key])}


def _check_no_shared_state(models: list[Model], first: int, second: int) -> None:
    """Raise InputError for two models that are the same problem, unless one was simply listed twice."""
    if models[first] != models[second] or find_parameters(models[first].custom_functions):
        raise InputError(
            f"Models {first} and {second} are the same problem: their Custom terms read the same cvxpy "
            "Parameter or variable, which has only its last value. Give each its own, as in "
            "Custom(lambda w, lam=lam: lam * cp.norm1(w)), or vary Custom's lam."
        )
