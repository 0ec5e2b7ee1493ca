"""The least-norm step of `projection`. Its result is verified there, so an inexact one is harmless."""

import math
from itertools import combinations

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array
from convexreg.certificate.dual_repair import DualDomain, compute_row_fractions
from convexreg.certificate.rounding import estimate_product_rounding
from convexreg.linalg.factorizations import build_pivoted_solver
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.problem.data import Data

MAX_SVD_WORK = 2e9  # multiply-adds; beyond it, a sparse system is solved by LSQR
MAX_COUPLED_ORDER = 6000  # of the Hessian over all outputs
GRAM_PIVOT_TOLERANCE, COUPLED_PIVOT_TOLERANCE = 1e-7, 1e-13


def compute_least_change(
    domain: DualDomain,
    theta: Array,
    row_weights: Array,
    mask: Array,
    errors: Array,
    target_weights: Array,
    uses_gram: bool,
) -> tuple[Array, Array]:
    """Return the least Δθ and slack with Xᵀ·Δθ + slack = `errors` on `mask`, and the required Σ(θ + Δθ).

    Parameters
    ----------
    domain : DualDomain
    theta, row_weights : ndarray of shape (rows,) or (rows, outputs)
        Each entry of θ changes in proportion to its weight.
    mask, errors, target_weights : ndarray of shape (columns · outputs,)
        Each entry of the slack is in proportion to its target weight.
    uses_gram : bool
        Solve by cross-products, which is faster and omits nearly dependent columns.

    Returns
    -------
    change : ndarray shaped like `theta`
    slack : ndarray shaped like `errors`
    """
    data, sum_errors = domain.problem.data, np.atleast_1d(domain.required_sum - theta.sum(axis=0))
    arrays = [each.reshape(-1, len(sum_errors)) for each in (row_weights, mask, errors, target_weights)]
    if domain.problem.loss.has_zero_sum_dual:
        change, slack = _solve_coupled_outputs(data, *arrays, sum_errors=sum_errors)
    else:
        results = [
            _solve_one_output(
                data, *(each[:, output] for each in arrays), sum_error=error, uses_gram=uses_gram
            )
            for output, error in enumerate(sum_errors)
        ]
        change, slack = (np.column_stack(each) for each in zip(*results, strict=True))
    return change.reshape(theta.shape), slack.ravel()


def _solve_one_output(
    data: Data,
    row_weights: Array,
    mask: Array,
    errors: Array,
    target_weights: Array,
    *,
    sum_error: float,
    uses_gram: bool,
) -> tuple[Array, Array]:
    rows, columns = np.flatnonzero(row_weights > 0), np.flatnonzero(mask)
    change, slack = np.zeros_like(row_weights), np.zeros_like(errors)
    X, right_hand_side = data.design.take_columns(columns).take_rows(rows).to_host(), errors[columns]
    # Each column's rounding error, relative to its norm.
    rounding = (data.column_rounding_errors / np.where(data.column_norms > 0, data.column_norms, 1.0))[
        columns
    ]
    if data.has_free_intercept:
        X, right_hand_side = X.append_ones(), np.append(right_hand_side, sum_error)
        rounding = np.append(rounding, 0.0)
    if 0 in X.shape:
        return change, slack

    row_scales, target_scales = np.sqrt(row_weights[rows]), np.sqrt(target_weights[columns])
    M, relaxed = X.scale_rows(row_scales), np.flatnonzero(target_scales)
    if relaxed.size:
        entries = target_scales[relaxed], (np.arange(relaxed.size), relaxed)
        regularization_rows = sparse.csr_array(entries, (relaxed.size, M.shape[1]))
        M = as_operator(sparse.vstack([M.to_csr(), regularization_rows], "csr"))
    units = np.sqrt(M.compute_column_squares()) * np.maximum(rounding, estimate_product_rounding(data))
    units[units == 0] = 1.0
    solve = _solve_by_gram if uses_gram else _solve_by_svd
    solution = solve(M.scale_columns(1 / units), right_hand_side / units)
    change[rows] = row_scales * solution[: rows.size]
    slack[columns[relaxed]] = target_scales[relaxed] * solution[rows.size :]
    return change, slack


def _solve_by_gram(M: DesignOperator, b: Array) -> Array:
    """Return the least x with Mᵀx = b on the columns that are far from dependent."""
    gram = M.compute_gram()
    solve, _ = build_pivoted_solver(gram, np.sqrt(np.maximum(gram.diagonal(), 1.0)), GRAM_PIVOT_TOLERANCE)
    return M @ solve(b)


def _solve_by_svd(M: DesignOperator, b: Array) -> Array:
    """Return the least x with Mᵀx = b, without the directions whose singular value is below 1."""
    if M.is_sparse and math.prod(M.shape) * min(M.shape) > MAX_SVD_WORK:
        from scipy.sparse.linalg import lsqr

        return lsqr(M.T, b, atol=1e-12, btol=1e-12, conlim=0, iter_lim=1000)[0]
    U, sigma, Vt = np.linalg.svd(M.to_dense(), full_matrices=False)
    is_kept = sigma > 1
    return U[:, is_kept] @ (Vt[is_kept] @ b / sigma[is_kept])


def _solve_coupled_outputs(
    data: Data, row_weights: Array, mask: Array, errors: Array, target_weights: Array, *, sum_errors: Array
) -> tuple[Array, Array]:
    """Keep each row's sum at zero, by the metric diag(r) − r·rᵀ/Σr for the row's weights r."""
    columns, output_count = np.flatnonzero(mask.any(axis=1)), mask.shape[1]
    change, slack = np.zeros_like(row_weights), np.zeros_like(errors)
    # The unknowns have a row for each output, and a column for each of `columns` and for the intercept.
    is_unknown = np.column_stack([mask[columns].T, np.full(output_count, data.has_free_intercept)])
    if not is_unknown.any() or is_unknown.size > MAX_COUPLED_ORDER:
        return change, slack

    X, weights = data.design.take_columns(columns), np.maximum(row_weights, 0.0)
    fractions, hessian = compute_row_fractions(weights), np.zeros(is_unknown.shape * 2)
    for first, second in combinations(range(output_count), 2):
        gram = X.compute_augmented_gram(weights[:, first] * fractions[:, second])
        hessian[first, :, second] = hessian[second, :, first] = -gram
        hessian[first, :, first] += gram
        hessian[second, :, second] += gram
    hessian = hessian[is_unknown][:, is_unknown]
    hessian[np.diag_indices_from(hessian)] += np.pad(target_weights[columns].T, ((0, 0), (0, 1)))[is_unknown]
    if not np.isfinite(hessian).all():
        return change, slack

    norms = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    solve, _ = build_pivoted_solver(hessian, norms, COUPLED_PIVOT_TOLERANCE)
    step = np.zeros(is_unknown.shape)
    step[is_unknown] = solve(np.column_stack([errors[columns].T, sum_errors])[is_unknown])
    scores = X @ np.ascontiguousarray(step[:, :-1].T) + step[:, -1]
    slack[columns] = target_weights[columns] * step[:, :-1].T
    return weights * (scores - np.vecdot(fractions, scores)[:, None]), slack
