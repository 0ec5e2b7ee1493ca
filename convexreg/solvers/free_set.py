"""The linear KKT system of the variables that are at no bound, which polishing and SMO both solve."""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.linalg.factorizations import solve_positive_definite

MAX_RELATIVE_RESIDUAL = 1e-2
EQUILIBRATION_PASSES = 6


def solve_free_set(
    K: Array, quadratic_coefficients: Array, residuals: Array, sum_change: float | None
) -> tuple[Array, float]:
    """Solve the KKT system (K + diag(q))·dc + db = `residuals`, Σdc = `sum_change` of the free variables.

    It uses Cholesky, and the least-squares solution if K is so singular that this leaves a residual.

    Parameters
    ----------
    K : ndarray of shape (free, free)
    quadratic_coefficients, residuals : ndarray of shape (free,)
    sum_change : float or None
        None if there is no free intercept. Then db = 0, and Σdc is unconstrained.

    Returns
    -------
    dc : ndarray of shape (free,)
    db : float
    """
    ones = np.ones(len(residuals))
    dc, intercept_response = solve_positive_definite(K, quadratic_coefficients, np.c_[residuals, ones]).T
    db = 0.0 if sum_change is None else float((dc.sum() - sum_change) / intercept_response.sum())
    dc = dc - db * intercept_response
    errors = K @ dc + quadratic_coefficients * dc + db - residuals
    if np.abs(errors).max() <= MAX_RELATIVE_RESIDUAL * np.abs(residuals).max():
        return dc, db
    A = K + np.diag(quadratic_coefficients)
    if sum_change is None:
        return solve_equilibrated(A, residuals), 0.0
    step = solve_equilibrated(np.block([[A, ones[:, None]], [ones, 0.0]]), np.r_[residuals, sum_change])
    return step[:-1], float(step[-1])


def solve_equilibrated(A: Array, b: Array) -> Array:
    """Return the least-norm solution of a symmetric system, after Ruiz equilibration."""
    from scipy.linalg import lstsq

    scale = np.ones(len(b))
    for _ in range(EQUILIBRATION_PASSES):
        row_maxima = np.abs(A).max(axis=1)
        factor = 1 / np.sqrt(np.where(row_maxima > 0, row_maxima, 1.0))
        A, scale = A * np.outer(factor, factor), scale * factor
    return scale * lstsq(A, scale * b, cond=1e-14, lapack_driver="gelsy", check_finite=False)[0]
