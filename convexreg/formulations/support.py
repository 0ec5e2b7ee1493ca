"""Which forms a problem has. This module does not import cvxpy."""

import numpy as np

from convexreg.errors import InputError
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.reductions.design import check_matrix_size

FORM_NAMES = "primal", "slack", "dual"


def get_form_names(model: Model) -> list[str]:
    """Return the forms that the model's loss has."""
    if model.loss.has_margin and not model.has_hard_margin:
        return ["primal", "slack", "dual"]
    return ["primal", "dual"] if model.has_support_vectors else ["primal"]


def validate_form_name(form: str) -> str:
    """Return `form`, or raise InputError if no form has that name."""
    if form not in FORM_NAMES:
        raise InputError(f"form must be one of {list(FORM_NAMES)}, not {form!r}.")
    return form


def check_form_support(problem: Problem, form: str) -> str | None:
    """Return why `problem` cannot be written in `form`, or None if it can."""
    if validate_form_name(form) not in get_form_names(problem.model):
        return f"{problem.loss!r} has only the forms {get_form_names(problem.model)}"
    for term in problem.model.regularizers:
        if not term.is_convex:
            return f"{type(term).__name__} is not convex"
    if form == "dual" and not (problem.penalty.is_quadratic and np.all(problem.penalty.l2 > 0)):
        return "the box dual needs an L2 penalty on every weight, and no other regularizer"
    return check_matrix_size(problem)
