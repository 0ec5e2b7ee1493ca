"""Extend a default grid beyond the edge that has the least validation error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.terms import Role
from convexreg.model_selection.ranking import TIE_TOLERANCE, choose_index
from convexreg.model_selection.strengths import (
    compute_max_norm,
    get_strength,
    list_parts,
    replace_strength_term,
)
from convexreg.model_selection.validator import CandidateResult, Validator, unpack_results
from convexreg.problem.grouping import group_by_path
from convexreg.problem.model import Model

MAX_ROUNDS = 10  # each adds a factor of ten
MAX_FLAT_ROUNDS = 2  # for a grid whose errors are all equal, as when every C predicts the majority class
MIN_GAIN = 0.01  # in standard errors; a smaller decrease over a factor of ten is a plateau
MAX_ADDED_BUDGETS = 10  # in a round; an L1 ball that is nearly inactive is slow to certify
LINEAR_GRID_DECADES = 3  # of lam, that a default grid of evenly spaced budgets corresponds to
MAX_LINEAR_DECADE_LENGTH = 33


class Grid(list[Model]):
    """Models whose range of strengths `grid` chose, so that `select` may extend it.

    The sum of two Grids is a Grid. A slice, `list(grid)` or a Grid that was edited is never extended.
    """

    def __init__(self, models: Iterable[Model] = ()) -> None:
        super().__init__(models)
        self._original = list(self)

    def __add__(self, other: Any) -> Any:
        models = super().__add__(other)
        return Grid(models) if is_extensible(self) and is_extensible(other) else models

    def __iadd__(self, other: Any) -> Any:
        if is_extensible(other):
            self._original = self._original + other
        return super().__iadd__(other)


def is_extensible(models: Any) -> bool:
    return isinstance(models, Grid) and models == models._original


def map_models(function: Callable[[Model], Model], models: list[Model]) -> list[Model]:
    """Apply `function` to each model. The result is extensible if `models` is."""
    mapped = map(function, models)
    return Grid(mapped) if is_extensible(models) else list(mapped)


def extend_grid(results: list[CandidateResult], validator: Validator) -> tuple[list[CandidateResult], bool]:
    """Append validated strengths beyond the best model's grid while its edge has the least error.

    Also returns whether the error has stopped decreasing.
    """
    previous_gain = 0.0
    decade_lengths: dict[int, int] = {}  # the number of models in each round, by the index of its last
    for round_index in range(MAX_ROUNDS):
        models, errors, std_errors = unpack_results(results)
        errors = np.where(np.isfinite(errors), errors, np.inf)
        best = choose_index(models, errors, std_errors, "min")
        path = next(indices for indices in group_by_path(models) if best in indices)
        path = list({get_strength(models[index]).value: index for index in path}.values())
        if 0 < errors[best] <= EPS * errors[path[0]]:  # an exact fit, to float64 precision
            return results, True
        tolerance = TIE_TOLERANCE * abs(errors[best])
        is_flat = round_index < MAX_FLAT_ROUNDS and errors[path].max() - errors[best] < tolerance
        for indices in path, path[::-1]:  # the edge is last: the weakest, then the strongest
            if errors[indices[-1]] > errors[best] + tolerance:
                continue
            strengths = np.array([get_strength(models[index]).value for index in indices])
            count = decade_lengths.get(indices[-1]) or _count_last_decade(models[best], strengths)
            count = min(count, len(indices) - 1)  # added strengths may coincide
            gain = errors[indices[-1 - count]] - errors[indices[-1]]
            if is_flat or gain > max(tolerance, np.fmin(previous_gain, MIN_GAIN * std_errors[best])):
                break
        else:
            return results, True
        edge = models[indices[-1]]
        added = [*map(edge.with_strength, _continue_strengths(edge, strengths, count, validator))]
        results = results + validator.validate_candidates(added)
        decade_lengths[len(results) - 1] = len(added)
        previous_gain = gain
    return results, False


def _has_linear_budget(model: Model) -> bool:
    strength = get_strength(model)
    return strength.role is Role.BUDGET and strength.is_linear


def _count_last_decade(model: Model, strengths: Array) -> int:
    """Return the number of steps over which the last strengths change tenfold, or their multiplier does."""
    if _has_linear_budget(model):
        count = min(math.ceil(len(strengths) / LINEAR_GRID_DECADES), MAX_LINEAR_DECADE_LENGTH)
    else:
        count = int(np.count_nonzero(np.abs(np.log10(strengths / strengths[-1])) < 1 - 1e-9))
    return min(count, len(strengths) - 1)


def _continue_strengths(edge: Model, strengths: Array, count: int, validator: Validator) -> list[float]:
    """Return up to `count` strengths beyond `edge`, which has the last of `strengths`."""
    if _has_linear_budget(edge):
        count = min(count, MAX_ADDED_BUDGETS)
    factors = np.geomspace(1, 10, count + 1)[1:]
    if strengths[-1] < strengths[0]:
        return (strengths[-1] / factors).tolist()
    budgets = _find_larger_budgets(edge, factors, validator) if _has_linear_budget(edge) else []
    return budgets or (strengths[-1] * factors).tolist()


def _find_larger_budgets(edge: Model, factors: Array, validator: Validator) -> list[float]:
    """Return the weights' norms under penalties that are weaker than the ball's multiplier by `factors`.

    Beside one dominant weight, all the others enter within a narrow interval of budgets that a fixed
    step would skip.
    """
    strength = get_strength(edge)
    ball = strength.term
    (fit,) = validator.solve_models([edge])
    multiplier = max(part.lam or 0.0 for part in list_parts(fit))
    if not multiplier:
        return []
    penalized = [replace_strength_term(edge, ball.to_penalized(multiplier / factor)) for factor in factors]
    fits = validator.solve_models(penalized)
    norms = {compute_max_norm(fit, ball.norm_power) for fit in fits if fit.certificate.ok}
    return sorted(norm for norm in norms if norm > strength.value)
