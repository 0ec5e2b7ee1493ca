"""QR and Cholesky factorizations. scipy.linalg is slow to import, so each function imports it when called."""

from collections.abc import Callable

import numpy as np

from convexreg._utils.arrays import EPS, Array

DAMPING_FACTORS = 1e-13, 1e-10, 1e-7, 1e-4, 1.0, 1e4  # of the diagonal, tried in order


def compute_r_factor(A: Array) -> Array:
    """Return R in A = QR."""
    return np.asarray(np.linalg.qr(A, mode="r"))


def compute_pivoted_cholesky(K: Array, tol: float = 4 * EPS) -> tuple[Array, Array]:
    """Factorize a positive semidefinite K, stopping at pivots below `tol` times the largest.

    Returns
    -------
    Z : ndarray of shape (len(K), max(rank, 1))
        ZZᵀ = K.
    pivots : ndarray of shape (rank,)
        The rows on which Z is lower triangular.
    """
    from scipy.linalg import lapack

    factor, order, rank, _ = lapack.dpstrf(K, tol=tol * K.diagonal().max(), lower=True)
    Z = np.zeros((len(K), max(rank, 1)))
    Z[order - 1, :rank] = np.tril(factor[:, :rank])
    return Z, order[:rank] - 1


def build_pivoted_solver(A: Array, norms: Array, tol: float) -> tuple[Callable[[Array], Array], Array]:
    """Factorize the Gram matrix A of columns whose `norms` are positive.

    Returns
    -------
    solve : callable
        Maps b to A⁻¹b on the pivots and 0 elsewhere.
    pivots : ndarray
        The columns whose squared sine to the span of the earlier pivots exceeds `tol`.
    """
    from scipy.linalg import lapack

    scaled = A / norms
    scaled /= norms[:, None]
    factor, order, rank, _ = lapack.dpstrf(scaled.T, tol=tol * scaled.diagonal().max(), overwrite_a=True)
    factor, pivots = np.asfortranarray(factor[:rank, :rank]), order[:rank] - 1

    def solve(b: Array) -> Array:
        x = np.zeros_like(b)
        x[pivots] = lapack.dpotrs(factor, (b.T / norms).T[pivots])[0] if rank else 0.0
        return (x.T / norms).T

    return solve, pivots


def solve_positive_definite(A: Array, diagonal: Array, b: Array) -> Array:
    """Return (A + diag(diagonal))⁻¹·b from the lower triangle of A, damped until Cholesky succeeds."""
    from scipy.linalg import lapack

    damping_scale = np.abs(A.diagonal())
    total_diagonal = damping_scale + diagonal
    if np.count_nonzero(total_diagonal) < len(A):
        damping_scale = np.where(total_diagonal > 0, damping_scale, damping_scale.mean() or 1.0)
    for damping in DAMPING_FACTORS:
        M = A.copy()
        M.ravel()[:: len(M) + 1] = total_diagonal + damping * damping_scale
        _, x, status = lapack.dposv(M.T, b, overwrite_a=True)
        if status == 0:
            break
    return x
