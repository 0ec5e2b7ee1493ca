"""`compare`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from convexreg.api.cvxpy_problems import compare_cvxpy, is_cvxpy_problem
from convexreg.driver.comparison import compare_solvers
from convexreg.driver.planner import SolverChoice
from convexreg.errors import InputError
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem

if TYPE_CHECKING:
    import cvxpy as cp


def compare(
    model: Model | cp.Problem,
    X: Any = None,
    y: Any = None,
    solvers: SolverChoice | Iterable[SolverChoice] | None = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    tol: float = 1e-6,
    time_limit: float | None = 60.0,
) -> pd.DataFrame:
    """Solve one problem with several solvers, and grade and compare each one's own solution.

    Parameters
    ----------
    model : Model or cvxpy.Problem
        A cvxpy problem holds its own data, so `solvers` may then be the second argument.
    X, y, sample_weight, offset, tol
        As for `solve`, with at most two classes unless the loss is multinomial.
    solvers : iterable, optional
        Any values of `solve`'s `solver`. The default is every built-in solver, of which those that would be
        slow on this problem are skipped.
    time_limit : float or None, default=60
        The seconds for each row.

    Returns
    -------
    DataFrame
        A row for each solver and form. `verdict` is the certificate's, or "skipped" with the reason in
        `note`. `agreement` compares a certified solution with the best one: "agree", "not unique" (the same
        objective from other weights, intercept or α) or "disagree" (another objective). `score_difference`
        is the largest, relative to the scores' magnitude. `seconds` excludes numba's compilation. `fit` is
        the row's Fit, or None.
    """
    if is_cvxpy_problem(model):
        if any(value is not None for value in (y, sample_weight, offset)) or hasattr(X, "shape"):
            raise InputError("A cvxpy problem holds its own data: call compare(problem, solvers).")
        return compare_cvxpy(model, X if solvers is None else solvers, tol=tol, time_limit=time_limit)
    if X is None or (y is None and not (isinstance(model, Model) and model.loss.is_unsupervised)):
        raise InputError("compare() requires X and y, unless its first argument is a cvxpy.Problem.")
    return compare_solvers(Problem.from_data(model, X, y, sample_weight, offset), solvers, tol, time_limit)
