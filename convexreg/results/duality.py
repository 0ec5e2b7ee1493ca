"""Convert between a ball and the penalty with the same solution. The conversion depends on the data.

A Fit's display calls this module, so each `fit` is typed as Any.
"""

import math
from typing import Any

import numpy as np

from convexreg.errors import InputError
from convexreg.penalties.base import Penalty
from convexreg.penalties.combined import L2_BALL_KEY
from convexreg.problem.model import Model


def replace_balls(fit: Any) -> Model:
    """Return the model of `as_penalized`."""
    _check_single_certified(fit)
    multipliers = dict(fit.certificate.multipliers)

    def convert_term(term: Penalty) -> Penalty:
        if not term.multiplier_key:
            return term
        if fit.certificate.basis == "none":
            raise InputError("This fit has no duality bound, so its ball's multiplier is not known.")
        multiplier = multipliers.pop(term.multiplier_key, 0.0)  # a second ball of the kind gets none
        if not (term.norm_power == 1 and multiplier and _is_piecewise_linear(fit)):
            return term.to_penalized(multiplier)
        if term.strength and not term.strength.value:
            return term.to_penalized(math.inf)
        raise InputError(
            f"No penalty is known to have this fit's weights: with {fit.model.loss!r} the objective is "
            f"piecewise linear, so L1({multiplier:.6g}) is also minimized by weights inside and outside "
            "the ball. An L2 term in the model makes them unique."
        )

    return fit.model.replace(regularizers=map(convert_term, fit.model.regularizers))


def replace_penalties(fit: Any) -> Model:
    """Return the model of `as_constrained`."""
    _check_single_certified(fit)
    terms = [term.to_constrained(fit.weight_norm) for term in fit.model.regularizers]
    return fit.model.replace(regularizers=terms)


def get_equivalent_model(fit: Any) -> Model | None:
    """Return the model with its balls as penalties, or else its penalties as balls. None without either."""
    terms = fit.model.regularizers
    if any(term.multiplier_key for term in terms):
        return replace_balls(fit)
    return replace_penalties(fit) if any(term.norm_power for term in terms) else None


def _is_piecewise_linear(fit: Any) -> bool:
    """Return whether the Lagrangian is linear along some direction of the nonzero weights."""
    model = fit.model
    if fit.certificate.multipliers.get(L2_BALL_KEY) or any(
        term.strong_convexity for term in model.regularizers
    ):
        return False
    if not model.loss.is_smooth:
        return True
    inputs = fit.certificate.kkt_inputs
    if inputs is None or inputs.quadratic_row_count is None:
        return False
    unknown_count = max(int(np.count_nonzero(inputs.coef)), 1) + int(model.intercept == "free")
    return bool(inputs.quadratic_row_count < unknown_count)


def _check_single_certified(fit: Any) -> None:
    if hasattr(fit, "parts"):
        raise InputError("With more than two classes each of `fit.parts` has its own equivalent model.")
    if not fit.certificate.ok:
        raise InputError("This fit is not certified, so no model is known to be equivalent to it.")
