"""`certify`: grade a solution that comes from elsewhere."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float
from convexreg.certificate.result import Certificate
from convexreg.driver.external import read_array, read_user_solution
from convexreg.driver.grading import grade_solution
from convexreg.driver.options import build_solver_options
from convexreg.errors import InputError
from convexreg.preprocessing.base import FeatureStep
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem

FEATURE_TOLERANCE = 1e-9  # the relative difference between two fits of feature steps that are not random


def certify(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    coef: Any = None,
    intercept: Any = None,
    dual: Any = None,
    lam: float | Mapping[str, float] | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    tol: float = 1e-6,
) -> Certificate:
    """Grade a solution from any source. `coef`, `intercept`, `dual` and `lam` mean what they do on a Fit.

    Parameters
    ----------
    model, X, y, sample_weight, offset, tol
        As for `solve`, with at most two classes unless the loss is multinomial.
    coef : array-like of shape (features,) or (features, outputs), optional
        With a kernel, the weight of each row's kernel function. Under a plain L2 penalty `dual` determines
        it, and otherwise it is required.
    intercept : float or array-like of shape (outputs,), optional
        The default is the best one for these weights.
    dual : array-like of shape (rows,), optional
        Graded as it stands: it must be feasible, and its own objective must be within the gap. Without it
        the optimal dual point is found, so that the gap measures only the error of the weights.
    lam : float or dict, optional
        The Lagrange multiplier of the model's ball, graded as it stands. A model with both balls takes a
        dict with the keys "L1Ball" and "L2Ball".

    Returns
    -------
    Certificate
    """
    options = build_solver_options(tol)
    if coef is None and dual is None:
        raise InputError("certify() requires `coef` or `dual`; got coef=None and dual=None.")
    problem = Problem.from_data(model, X, y, sample_weight, offset)
    if coef is not None and model.kernel:
        coef = _read_row_values(coef, "With a kernel, coef (a weight per row)", problem.data)
    if dual is not None:
        dual = _read_row_values(dual, "dual", problem.data)
    solution = read_user_solution(problem, coef, intercept, dual)
    certificate = grade_solution(problem, solution, options, _read_multipliers(lam, model)).certificate
    if not certificate.ok and not all(isinstance(step, FeatureStep) for step in model.features):
        _check_same_features(problem.data, Problem.from_data(model, X, y, sample_weight, offset).data)
    return certificate


def _read_row_values(values: Any, name: str, data: Data) -> Array:
    """Return the entries of `values` for the rows of positive weight."""
    all_values = read_array(values, name, (data.input_row_count, *data.output_shape))
    if np.count_nonzero(all_values) > np.count_nonzero(all_values[data.row_indices]):
        raise InputError(f"{name} must be zero on the rows whose sample_weight is zero.")
    return all_values[data.row_indices]


def _read_multipliers(lam: float | Mapping[str, float] | None, model: Model) -> dict[str, float] | None:
    if lam is None:
        return None
    keys = sorted({term.multiplier_key for term in model.regularizers if term.multiplier_key})
    if not keys:
        raise InputError(f"lam is the multiplier of an L1Ball or an L2Ball, but {model!r} has neither.")
    multipliers = lam if isinstance(lam, Mapping) else {keys[0]: lam}
    if set(multipliers) != set(keys):
        raise InputError(f"lam must be a dict with the keys {keys}; got lam={lam!r}.")
    return {key: validate_float(value, "lam") for key, value in multipliers.items()}


def _check_same_features(first: Data, second: Data) -> None:
    """A solution for one draw of random features says nothing about another draw."""
    A, B = first.design.to_host().matrix, second.design.to_host().matrix
    if A.shape != B.shape or abs(A - B).max() > FEATURE_TOLERANCE * abs(A).max():
        raise InputError(
            "The model's feature steps give other features each time they are fitted, so no solution can be "
            "graded. Set their random_state to an integer."
        )
