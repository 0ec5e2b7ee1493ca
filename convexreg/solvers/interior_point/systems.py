"""Factorizations of the interior-point method's Newton system: find d and η = b − M·d with Mᵀη = −g.

M has two blocks of rows: an operator on top, and a matrix below that is sparse for the sparse factorization.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import qr
from scipy.linalg.lapack import dgesv, dpotrf, dpotrs, dtrtrs
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from convexreg._utils.arrays import Array, Matrix
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.solvers.interior_point.cones import SecondOrderCones

SystemSolver = Callable[[Array, Array], tuple[Array, Array]]  # (b, g) → (d, η)
Factorization = Callable[[DesignOperator, Matrix], SystemSolver]

MIN_SPARSE_COLUMNS = 300
DENSE_FRACTION = 0.1  # a row or column with more entries than this times the column count is dense
MAX_DENSE_LINES = 20  # rows and columns
SPARSE_COST = 100  # of a multiply-add in a sparse factorization, in those of a dense one
IDENTITY_SCALE = 1e-4  # below the columns' unit norm, so that pivoting does not form the normal equations


def factorize_cholesky(top: DesignOperator, bottom: Array) -> SystemSolver:
    """Factorize the normal equations, which is fast but squares the condition number."""
    H, split = top.compute_gram(), top.shape[0]
    if len(bottom):
        H += bottom.T @ bottom
    for damping in 1e-15, 1e-12, 1e-9, 1e-3:
        damped = H.copy()
        damped.ravel()[:: len(H) + 1] *= 1 + damping
        factor, status = dpotrf(damped.T, overwrite_a=True, clean=False)
        if status == 0:
            break

    def solve(b: Array, g: Array) -> tuple[Array, Array]:
        if not len(bottom):
            d, _ = dpotrs(factor, b @ top + g)
            return d, b - top @ d
        d, _ = dpotrs(factor, b[:split] @ top + b[split:] @ bottom + g)
        return d, b - np.concatenate([top @ d, bottom @ d])

    return solve


def factorize_qr(top: DesignOperator, bottom: Array) -> SystemSolver:
    """Factorize M with sorted rows and pivoted columns, which is backward stable for each row."""
    M = np.vstack([top.to_dense(), bottom])
    M /= (norms := np.linalg.norm(M, axis=0))
    rows = np.argsort(-np.abs(M).max(axis=1))
    Q, R, columns = qr(M[rows], mode="economic", pivoting=True, check_finite=False)
    Q, inverse_permutation = Q[rows.argsort()], columns.argsort()

    def solve(b: Array, g: Array) -> tuple[Array, Array]:
        c = b @ Q + dtrtrs(R, (g / norms)[columns], trans=1)[0]
        return dtrtrs(R, c)[0][inverse_permutation] / norms, b - Q @ c

    return solve


def factorize_sparse_lu(top: DesignOperator, bottom: Matrix) -> SystemSolver:
    """Factorize the sparse augmented matrix [[I, M], [Mᵀ, 0]], which does not square the condition number.

    Pivoting on a dense row or column would fill the factors, so those go into a dense Schur complement.
    """
    stacked = as_operator(sparse.vstack([top.to_csr(), bottom], format="csr"))
    (row_count, column_count), norms = stacked.shape, np.sqrt(stacked.compute_column_squares())
    M = stacked.scale_columns(1 / norms).to_csr()
    K = sparse.block_array([[IDENTITY_SCALE * sparse.eye_array(row_count), M], [M.T, None]], format="csr")
    is_dense = np.diff(K.indptr) > DENSE_FRACTION * column_count
    border = K[is_dense].toarray()
    try:
        factor = splu(sparse.csc_array(K[~is_dense][:, ~is_dense]))
    except RuntimeError:  # it is singular, so the method ends and the next factorization takes over
        return lambda b, g: (g * np.nan, b * np.nan)
    coupling = factor.solve(border[:, ~is_dense].T)
    complement = border[:, is_dense] - border[:, ~is_dense] @ coupling

    def solve(b: Array, g: Array) -> tuple[Array, Array]:
        x = np.concatenate([b, -g / norms / IDENTITY_SCALE])
        inner = factor.solve(x[~is_dense])
        if is_dense.any():
            x[is_dense] = dgesv(complement, x[is_dense] - border[:, ~is_dense] @ inner)[2]
        x[~is_dense] = inner - coupling @ x[is_dense]
        return x[row_count:] / norms, IDENTITY_SCALE * x[:row_count]

    return solve


def has_sparse_factor(A: DesignOperator, cone_sizes: Array) -> bool:
    """Return whether `factorize_sparse_lu` beats a dense factorization on A, whose last rows are in cones.

    The estimate is the work on the envelope of AᵀA, without A's dense rows and columns, in a banded order.
    """
    row_count, column_count = A.shape
    if not A.is_sparse or column_count < MIN_SPARSE_COLUMNS:
        return False
    groups = np.r_[np.ones(row_count - cone_sizes.sum(), int), cone_sizes]  # a cone's scaling mixes its rows
    pattern = SecondOrderCones(groups).to_matrix(np.ones(row_count)) @ abs(A.to_csr())
    is_dense = np.diff(pattern.indptr) > DENSE_FRACTION * column_count
    pattern = pattern[~is_dense]
    is_dense_column = np.bincount(pattern.indices, minlength=column_count) > DENSE_FRACTION * column_count
    if groups[is_dense].sum() + is_dense_column.sum() > MAX_DENSE_LINES:
        return False
    pattern.data[is_dense_column[pattern.indices]] = 0.0
    pattern.eliminate_zeros()
    graph = sparse.csr_array(pattern.T @ pattern + sparse.eye_array(column_count))
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    graph = graph[order][:, order]
    widths = np.arange(column_count, dtype=float) - np.minimum.reduceat(graph.indices, graph.indptr[:-1])
    return bool(SPARSE_COST * (widths @ widths) < column_count**3 / 3)
