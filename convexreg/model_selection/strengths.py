"""Helpers for the term that a grid varies."""

from collections.abc import Sequence

from convexreg._utils.terms import Strength
from convexreg.errors import InputError
from convexreg.penalties.base import Penalty
from convexreg.problem.model import Model
from convexreg.results.fit import Fit


def get_strength(model: Model) -> Strength:
    if model.strength is None:
        raise InputError(f"{model!r} has no lam, budget, C or k to vary.")
    return model.strength


def list_fixed_penalties(model: Model) -> list[Penalty]:
    """Return the regularizers other than the one that holds the model's strength."""
    varied = get_strength(model).term
    return [term for term in model.regularizers if term is not varied]


def replace_strength_term(model: Model, *terms: Penalty) -> Model:
    """Return the model with `terms` instead of the regularizer that holds its strength."""
    return model.replace(regularizers=[*terms, *list_fixed_penalties(model)])


def list_parts(fit: Fit) -> Sequence[Fit]:
    """Return the two-class fits of a multiclass decomposition, or else the fit itself."""
    return getattr(fit, "parts", [fit])


def compute_max_norm(fit: Fit, power: int) -> float:
    """Return the least budget for ‖w‖₁ (power 1) or wᵀw (power 2) that every part of the fit satisfies."""
    return max(part.weight_norm(power) for part in list_parts(fit))
