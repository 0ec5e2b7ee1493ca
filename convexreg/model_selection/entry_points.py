"""The values of lam at which weights leave zero, from the optimality conditions of the null model."""

import math

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.model_selection.grid_source import GridSource, compute_correlations
from convexreg.model_selection.strength_search import StrengthSearch
from convexreg.model_selection.strengths import get_strength, list_fixed_penalties, replace_strength_term
from convexreg.penalties.base import Penalty
from convexreg.penalties.combined import CombinedPenalty
from convexreg.penalties.norms import L1
from convexreg.penalties.separable import Bounds
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem

MIN_ENTRY_RATIO = 1e-12  # to the first entry point; smaller ones are rounding error
MAX_PLATEAUS = 6
PLATEAU_STEP = 30  # after a plateau the grid ends this factor below the next entry point


def combine_unit_penalty(model: Model, data: Data) -> CombinedPenalty:
    """Return the term that holds the model's lam, alone and at lam = 1."""
    return _combine_alone(get_strength(model).term.with_strength(1.0), data)


def _combine_alone(term: Penalty, data: Data) -> CombinedPenalty:
    combined = CombinedPenalty()
    term.add_to(combined, data.layout)
    return combined


def _is_elementwise_or_ball(term: Penalty, data: Data) -> bool:
    combined = _combine_alone(term, data)
    return not (combined.custom or combined.general)


def _get_l1_factors(model: Model, data: Data) -> Array:
    return np.broadcast_to(combine_unit_penalty(model, data).l1, data.layout.weight_count)


def find_entry_points(model: Model, data: Data, source: GridSource) -> Array:
    """Return the least lam that holds each weight at its value for an infinite lam, where that is positive.

    That value is zero, or the bound nearest to zero. The model's lam must scale an L1 norm.
    """
    kept = [term for term in model.regularizers if _is_elementwise_or_ball(term, data)]
    reduced, column_count = model.replace(regularizers=kept), data.layout.column_count
    nearest = _compute_nearest_coef(reduced.with_strength(1.0), data)[:column_count]
    is_penalized = _get_l1_factors(reduced, data)[:column_count] > 0
    is_forced = is_penalized & (nearest != 0)  # holding these at zero would contradict their bounds
    fixing_terms = [_fix_at_zero(is_penalized & ~is_forced)]
    if is_forced.any():
        fixing_terms.append(
            Bounds(np.where(is_forced, nearest, -np.inf), np.where(is_forced, nearest, np.inf))
        )
    coef, correlations = source.solve_null_problem(
        Problem(replace_strength_term(reduced, *fixing_terms), data)
    )
    entries = _compute_entry_points(reduced, data, coef, correlations)
    entries = entries[entries > MIN_ENTRY_RATIO * entries.max()] if entries.any() else np.ones(1)
    if len(kept) < len(model.regularizers):  # the omitted terms may delay the first entry
        return np.minimum(entries, StrengthSearch(model, data, source, entries.max()).find_first_change())
    return entries


def find_max_strength(model: Model, data: Data, source: GridSource) -> float | None:
    """Return the least lam of a general penalty at which its weights are all zero; None if it is unknown."""
    general = combine_unit_penalty(model, data).general
    others = list_fixed_penalties(model)
    if len(general) != 1 or any(term.may_exclude_zero or term.is_opaque for term in others):
        return None
    (term,) = general
    is_unpenalized = term.get_unpenalized_mask()
    is_penalized = ~np.broadcast_to(False if is_unpenalized is None else is_unpenalized, data.layout.shape)
    by_column = is_penalized.reshape(len(is_penalized), -1).any(axis=1)[: data.layout.column_count]
    others = [other for other in others if _is_elementwise_or_ball(other, data)]
    null_model = model.replace(regularizers=[_fix_at_zero(by_column), *others])
    _, correlations = source.solve_null_problem(Problem(null_model, data))
    max_strength = term.compute_max_strength(correlations)
    return float(max_strength) if max_strength and math.isfinite(max_strength) else None


def skip_plateaus(model: Model, data: Data, source: GridSource, lam: float, columns: Array) -> float:
    """Lower a grid's last `lam` while none of the masked `columns` is about to enter in its last decade.

    Once a column in large units is fitted, the error can stay flat for several decades before the others
    enter. A grid that ends there has no winning edge for `select` to extend.
    """
    for _ in range(MAX_PLATEAUS):
        problem = Problem(model.with_strength(10 * lam), data)
        solution = source.solve_problem(problem).solution
        entries = _compute_entry_points(model, data, solution.coef, compute_correlations(problem, solution))
        is_zero = ~solution.coef.reshape(len(entries), -1).any(axis=1)
        next_entry = entries[columns & is_zero].max(initial=0.0)
        lowered = next_entry / PLATEAU_STEP
        if not 0 < lowered < lam / 10:
            break
        if not source.solve_problem(Problem(model.with_strength(lowered), data)).certificate.ok:
            break
        lam = lowered
    return lam


def _fix_at_zero(columns: Array) -> Penalty:
    """Return a term that holds the masked columns' weights, and a penalized intercept, at zero."""
    return L1(math.inf, None if columns.all() else columns.astype(float))


def _compute_nearest_coef(model: Model, data: Data) -> Array:
    """Return for each column the weight nearest to zero within its bounds."""
    return model.combine_penalties(data.layout).compute_prox(np.zeros(data.layout.weight_count), 0.0)


def _compute_entry_points(model: Model, data: Data, coef: Array, correlations: Array) -> Array:
    """Return each column's steepest feasible descent slope over its L1 factor; 0 if it is not penalized."""
    without_term = model.with_strength(0.0)
    penalty, factors = without_term.combine_penalties(data.layout), _get_l1_factors(model, data)
    nearest = _compute_nearest_coef(without_term, data)
    slopes = np.atleast_2d(correlations.T - 2 * penalty.l2 * coef.T)  # (outputs, columns)
    is_feasible = np.where(slopes > 0, penalty.upper > nearest, penalty.lower < nearest)
    excesses = np.where(is_feasible, np.maximum(np.abs(slopes) - penalty.l1, 0.0), 0.0)  # over any other L1
    return excesses.max(axis=0) / np.where(factors > 0, factors, np.inf)
