"""From cvxpy expressions to a ConicForm, by cvxpy's own reductions."""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.conic.cones import Cones
from convexreg.conic.expressions import compute_constraint_scale, is_approximated, scale_constraint
from convexreg.conic.form import ConicForm
from convexreg.errors import InputError
from convexreg.linalg.factorizations import compute_pivoted_cholesky

FACTOR_TOLERANCE = 1e-10  # of RᵀR − P, for a P of unit diagonal
INDEFINITENESS_TOLERANCE = 1e-6  # of a negative eigenvalue, relative to the largest entry


def canonicalize(
    expression: Any, constraints: dict[str, list[cp.Constraint]], w: cp.Variable, b: cp.Variable | None
) -> ConicForm | None:
    """Return the conic form of a convex term, or None if cvxpy's rewriting of it is inexact.

    Parameters
    ----------
    expression : cvxpy expression
        The scalar cost.
    constraints : dict
        Lists of constraints, by the name of their term.
    w, b : cvxpy Variable
        The flattened weights and the intercept, if the term reads it. Any other variable is a helper.
    """
    shared, expression = [w] if b is None else [w, b], cp.Constant(0.0) + expression
    originals = [(name, each) for name, group in constraints.items() for each in group]
    if is_approximated([expression, *(each for _, each in originals)]):
        return None
    scales = [compute_constraint_scale(each) for _, each in originals]
    scaled = [scale_constraint(each, scale) for (_, each), scale in zip(originals, scales, strict=True)]
    problem = cp.Problem(cp.Minimize(expression + sum(0 * cp.sum(each) for each in shared)), scaled)
    data, chain, inverse_data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True, solver_opts={})
    variable_count, row_count = len(data["c"]), len(data["b"])
    cones = Cones.from_dims(data["dims"])
    factor = _compute_square_root(data.get("P", sparse.csr_array((variable_count, variable_count))))
    if cones is None or factor is None:
        return None

    inequality_rows = cones.zero_count + np.arange(cones.nonnegative_count)
    vacuous_rows = inequality_rows[data["b"][inequality_rows] == math.inf]
    rows = np.delete(np.arange(row_count), vacuous_rows)
    offsets = data["param_prob"].var_id_to_col
    shared_columns = np.concatenate([offsets[each.id] + np.arange(each.size) for each in shared])
    columns = np.r_[shared_columns, np.delete(np.arange(variable_count), shared_columns)]
    square_count = factor.shape[0]

    def read_dual_values(multipliers: Array) -> dict[str, list[Any]]:
        z = np.zeros(row_count)
        z[rows] = multipliers[square_count:]
        result = SimpleNamespace(
            x=np.zeros(variable_count), z=z, status="Solved", obj_val=0.0, solve_time=0.0, iterations=0
        )
        duals = chain.invert(result, inverse_data).dual_vars
        values: dict[str, list[Any]] = {}
        for (name, _), constraint, scale in zip(originals, scaled, scales, strict=True):
            values.setdefault(name, []).append(_format_dual_value(constraint, duals[constraint.id], scale))
        return values

    return ConicForm(
        A=sparse.vstack([factor, sparse.csr_array(data["A"])[rows]], format="csr")[:, columns],
        b=np.r_[np.zeros(square_count), data["b"][rows]],
        cost=data["c"][columns],
        cones=replace(cones, nonnegative_count=cones.nonnegative_count - len(vacuous_rows)),
        shared_count=len(shared_columns),
        constant=float(inverse_data[-1][cp.settings.OFFSET]),
        square_count=square_count,
        lower_bound=0.0 if expression.is_nonneg() else -math.inf,
        reads_intercept=b is not None,
        read_dual_values=read_dual_values,
    )


def _format_dual_value(constraint: cp.Constraint, dual: Array, scale: Any) -> Any:
    """Return the `dual_value` of the constraint before it was divided by `scale`."""
    constraint = constraint.copy()  # the form may be shared between threads
    constraint.save_dual_value(dual / scale)
    return constraint.dual_value


def _compute_square_root(P: Matrix) -> Matrix | None:
    """Return R with RᵀR = P, or None if P is indefinite by as little as cvxpy's test of convexity allows."""
    P = sparse.csr_array(P)
    used, identity = np.flatnonzero(P.diagonal() > 0), sparse.eye_array(P.shape[0], format="csr")
    norms = np.sqrt(P.diagonal()[used])
    if P.count_nonzero() == used.size:
        return sparse.diags_array(norms) @ identity[used]
    correlations = P[used][:, used].toarray() / np.outer(norms, norms)
    Z = compute_pivoted_cholesky(correlations)[0] if used.size else correlations
    is_complete = np.count_nonzero(correlations) == P.count_nonzero()
    if is_complete and np.abs(Z @ Z.T - correlations).max() <= FACTOR_TOLERANCE:
        return sparse.csr_array(Z.T * norms) @ identity[used]
    if np.linalg.eigvalsh(P.toarray())[0] < -INDEFINITENESS_TOLERANCE * abs(P).max():
        raise InputError("A Custom term's quadratic form is indefinite, so the problem is not convex.")
    return None
