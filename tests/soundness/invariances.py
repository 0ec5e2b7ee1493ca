"""Restatements of a case that have the same optimum. Each returns None where it does not apply."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cvxpy import SolverError

import convexreg as cr
from tests.soundness.cases import Case

MAX_REPEATED_ROWS = 1000


def _certify(case: Case) -> cr.Certificate:
    return cr.solve(**case.get_arguments(), strict=False).certificate


def _take_rows(case: Case, rows: np.ndarray | slice) -> Case:
    offset = None if case.offset is None else case.offset[rows]
    return replace(
        case, X=case.X[rows], y=case.y[rows], sample_weight=case.sample_weight[rows], offset=offset
    )


def reverse_rows(case: Case, fit: cr.Fit) -> cr.Certificate | None:
    return _certify(_take_rows(case, slice(None, None, -1)))


def shift_columns(case: Case, fit: cr.Fit) -> cr.Certificate | None:
    """Subtract the first row, if that subtraction is exact."""
    shifted, model = case.X - case.X[0], case.model
    is_exact = np.array_equal(shifted, case.X.astype(np.longdouble) - case.X[0])
    is_invariant = isinstance(model.kernel, cr.RBF) or (model.intercept == "free" and not model.kernel)
    return _certify(replace(case, X=shifted, container="array")) if is_exact and is_invariant else None


def repeat_rows(case: Case, fit: cr.Fit) -> cr.Certificate | None:
    if (case.sample_weight == 1).all() or case.sample_weight.sum() > MAX_REPEATED_ROWS:
        return None
    rows = np.repeat(np.arange(len(case.y)), case.sample_weight.astype(int))
    return _certify(replace(_take_rows(case, rows), sample_weight=np.ones(len(rows))))


def switch_storage(case: Case, fit: cr.Fit) -> cr.Certificate | None:
    # Without the patch, small cases would never stay sparse.
    with patch("convexreg.problem.preparation.MIN_SPARSE_ENTRIES", 0):
        return _certify(replace(case, container="array" if case.container in ("CSR", "CSC") else "CSR"))


def penalize_balls(case: Case, fit: cr.Fit) -> cr.Certificate | None:
    """Return the penalized optimum, less the multipliers times the budgets."""
    multipliers = fit.certificate.multipliers
    if not multipliers or not all(0 < lam < np.inf for lam in multipliers.values()):
        return None
    terms = case.model.regularizers
    constant = sum(multipliers.get(type(term).__name__, 0) * getattr(term, "budget", 0) for term in terms)
    penalized = _certify(replace(case, model=cr.as_penalized(fit)))
    # Only the lower bound carries over for any multipliers. The ball's own gap says that it is close.
    primal = penalized.primal - constant + 2e-6 * penalized.primal
    return replace(penalized, primal=primal, dual=penalized.dual - constant)


def solve_dual_form(case: Case, fit: cr.Fit) -> cr.Certificate | None:
    is_ridge = [type(term) for term in case.model.regularizers] == [cr.L2]
    if not (case.model.has_support_vectors and is_ridge):
        return None
    formulation = cr.formulate(**case.get_arguments(), form="dual", scaled=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            formulation.problem.solve("CLARABEL")
        return formulation.certify()
    except SolverError, cr.InputError:
        return None


INVARIANCES: dict[str, Callable[[Case, cr.Fit], cr.Certificate | None]] = {
    "reversed rows": reverse_rows,
    "shifted columns": shift_columns,
    "repeated rows": repeat_rows,
    "other storage": switch_storage,
    "ball as penalty": penalize_balls,
    "dual form": solve_dual_form,
}
