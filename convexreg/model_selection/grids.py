"""A model at a range of strengths that suits the data."""

from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.terms import Role
from convexreg.errors import InputError
from convexreg.model_selection.column_scales import (
    NOISE_RATIO,
    compute_feature_squares,
    compute_relative_ranges,
    compute_smallest_scale,
    has_mixed_scales,
)
from convexreg.model_selection.entry_points import (
    combine_unit_penalty,
    find_entry_points,
    find_max_strength,
    skip_plateaus,
)
from convexreg.model_selection.extension import Grid
from convexreg.model_selection.grid_source import GridSource
from convexreg.model_selection.strength_search import StrengthSearch
from convexreg.model_selection.strengths import get_strength, list_fixed_penalties, replace_strength_term
from convexreg.problem.clipping import clip_targets_around
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.reductions.classes import decompose_classes
from convexreg.results.building import build_fit

# The last lam of a sparsity-inducing penalty, as a fraction of the first, by the rows per weight.
WIDE_LAM_RATIO, TALL_LAM_RATIO, VERY_TALL_LAM_RATIO = 1e-2, 1e-3, 1e-4
VERY_TALL_ROWS_PER_WEIGHT = 50
MEDIAN_ENTRY_RATIO = 1e-2  # the last lam is at most this fraction of the median entry point

# The ends of a quadratic penalty's lam, as multiples of the loss's curvature along all columns and along one.
MAX_CURVATURE_RATIO, MIN_CURVATURE_RATIO = 10, 1e-4

# The ends of C, as multiples of the value at which the loss and the penalty balance.
MIN_C_RATIO, MAX_C_RATIO, MAX_TYPICAL_C_RATIO = 1e-2, 1e3, 1e2

# The first budget, as a fraction of the last.
BUDGET_RATIO, CONSTRAINED_SQUARED_BUDGET_RATIO = 1e-2, 1e-6


class StrengthRange(NamedTuple):
    """The most and the least regularizing value of a strength."""

    strongest: float
    weakest: float


FALLBACK_LAM_RANGE = StrengthRange(1e2, 1e-3)  # for a ball beside C, which takes priority over L2's lam


def build_explicit_grid(model: Model, strength_range: Any, count: int) -> list[Model]:
    """Return `model` at `count` strengths that span the user's `strength_range`."""
    strength = get_strength(model)
    if not isinstance(strength_range, tuple | list | np.ndarray) or len(strength_range) != 2:
        raise InputError(f"strength_range must be a pair of numbers, not {strength_range!r}.")
    endpoints = [strength.validate_endpoint(end, "Each end of strength_range") for end in strength_range]
    return [*map(model.with_strength, strength.build_values(np.array(endpoints), count))]


def build_default_grid(model: Model, source: GridSource, count: int) -> list[Model]:
    """Return `model` at `count` strengths, from nearly the null model to nearly the unregularized one."""
    strength, data = get_strength(model), source.data
    if strength.role is Role.COUNT:
        max_count = max(min(data.coef_count, data.row_count - 1, count), 1)
        return [model.with_strength(k) for k in range(1, max_count + 1)]
    parts = [data]
    if data.is_multiclass:  # every class occurs in the first parts, which are enough to set the range
        assert data.classes is not None
        parts = [*map(decompose_classes(Problem(model, data)).get_data, range(len(data.classes)))]
    endpoints = np.array([_find_range(model, part, source) for part in parts])
    models = [*map(model.with_strength, strength.build_values(endpoints, count))]
    return Grid(models) if models[0] != models[-1] else models


def clip_outliers(model: Model, data: Data) -> Data:
    """Clip y's outliers. Their magnitude changes no fit, so it must not set the range."""
    if not data.outliers:
        return data
    clipped = clip_targets_around(Problem(model, data), np.full(len(data.y), data.outliers.center))
    return clipped.data if clipped else data


def _find_range(model: Model, data: Data, source: GridSource) -> StrengthRange:
    role = get_strength(model).role
    if role is Role.BUDGET:
        return _find_budget_range(model, data, source)
    if role is Role.LOSS_WEIGHT:
        return _compute_loss_weight_range(model, data)
    penalty = combine_unit_penalty(model, data)
    if penalty.general or penalty.custom:
        return _find_general_range(model, data, source)
    if penalty.has_l1:
        return _find_l1_range(model, data, source)
    return _compute_l2_range(model, data, penalty.l2)


def _compute_weakest_lam(entries: Array, data: Data) -> float:
    if data.row_count <= data.coef_count:
        return WIDE_LAM_RATIO * entries.max()
    is_very_tall = data.row_count > VERY_TALL_ROWS_PER_WEIGHT * data.coef_count
    ratio = VERY_TALL_LAM_RATIO if is_very_tall else TALL_LAM_RATIO
    # Columns of a small scale enter late.
    return min(ratio * entries.max(), MEDIAN_ENTRY_RATIO * np.median(entries) * compute_smallest_scale(data))


def _find_l1_range(model: Model, data: Data, source: GridSource) -> StrengthRange:
    entries = find_entry_points(model, data, source)
    weakest = _compute_weakest_lam(entries, data)
    if source.has_cheap_solves and has_mixed_scales(data):
        weakest = skip_plateaus(model, data, source, weakest, compute_relative_ranges(data) > NOISE_RATIO)
    return StrengthRange(entries.max(), weakest)


def _find_general_range(model: Model, data: Data, source: GridSource) -> StrengthRange:
    if max_strength := find_max_strength(model, data, source):
        return StrengthRange(max_strength, _compute_weakest_lam(np.array([max_strength]), data))
    # This lam balances the loss against a penalty that is of order 1 at weights of typical size.
    initial_lam = Problem(model.replace(regularizers=[]), data).null_objective or 1.0
    return StrengthRange(*StrengthSearch(model, data, source, initial_lam).find_range())


def _compute_l2_range(model: Model, data: Data, factors: FloatOrArray) -> StrengthRange:
    """A weight is halved where lam equals half the loss's second derivative along its column."""
    squares = compute_feature_squares(data, factors)
    curvature = _estimate_curvature(Problem(model.with_strength(1.0), data)) or 1.0
    return StrengthRange(
        MAX_CURVATURE_RATIO * curvature * squares.total, MIN_CURVATURE_RATIO * curvature * squares.smallest
    )


def _estimate_curvature(problem: Problem) -> float:
    """Return the coefficient of z² in a quadratic approximation of the mean loss."""
    data, loss = problem.data, problem.loss
    has_scores_like_y = not data.output_shape if loss.is_classification else data.has_identity_link
    if has_scores_like_y or not loss.is_smooth:
        return problem.null_objective / data.total_weight / data.score_scale**2
    scores = np.zeros(data.score_shape)
    if data.has_free_intercept and not data.output_shape:
        scores += problem.compute_best_intercept(scores)
    return float(problem.compute_hessian_diagonal(scores).sum(axis=0).mean()) / (2 * data.total_weight)


def _compute_loss_weight_range(model: Model, data: Data) -> StrengthRange:
    squares = compute_feature_squares(data, 1.0)
    lam = np.mean(model.combine_penalties(data.layout).l2) or 0.5
    balance = 2 * lam * data.score_scale * data.row_count
    weakest = max(MAX_C_RATIO * balance / squares.total, MAX_TYPICAL_C_RATIO * balance / squares.typical)
    return StrengthRange(MIN_C_RATIO * balance / squares.total, weakest)


def _find_budget_range(model: Model, data: Data, source: GridSource) -> StrengthRange:
    """Return the norms of the weights at the two ends of the range of the ball's Lagrangian penalty."""
    ball = get_strength(model).term
    constraints = [term for term in list_fixed_penalties(model) if term.may_exclude_zero]
    penalized = model.replace(regularizers=[ball.to_penalized(1.0), *constraints])
    has_lam = get_strength(penalized).role is Role.PENALTY_WEIGHT
    lams = _find_range(penalized, data, source) if has_lam else FALLBACK_LAM_RANGE

    def compute_norm(lam: float) -> float:
        problem = Problem(replace_strength_term(model, ball.to_penalized(lam)), data)
        return build_fit(problem, source.solve_problem(problem)).weight_norm(ball.norm_power)

    largest = compute_norm(lams.weakest) or 1.0
    is_linear = get_strength(model).is_linear
    if constraints:  # a smaller ball may be infeasible
        ratio = BUDGET_RATIO if is_linear else CONSTRAINED_SQUARED_BUDGET_RATIO
        return StrengthRange(max(compute_norm(lams.strongest), ratio * largest), largest)
    if is_linear:
        return StrengthRange(BUDGET_RATIO * largest, largest)
    return StrengthRange(min(compute_norm(lams.strongest) or 1.0, BUDGET_RATIO * largest), largest)
