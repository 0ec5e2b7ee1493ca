"""Ridge regression by QR and the SVD, for data too ill-conditioned for the normal equations."""

import numpy as np
from scipy.linalg import solve_triangular

from convexreg._utils.arrays import EPS, MAX_DENSE_ENTRIES, Array, FloatOrArray
from convexreg.linalg.factorizations import compute_r_factor
from convexreg.problem.data import Data
from convexreg.problem.moments import compute_augmented_r_factor
from convexreg.solvers.least_squares.normal import RidgeSolution

MAX_QR_COLUMNS = 2000
MAX_SEARCH_OPERATIONS = 2e10  # for a ball's multiplier, whose search may not converge under rounding


class OrthogonalFactorization:
    """A rank-revealing solver. Columns that are dependent to within rounding get the weights of least norm.

    Parameters
    ----------
    data : Data
    max_qr_columns : int
        Wide data with more columns are first projected on their row space, which is faster but uses one
        rounding threshold for all columns.
    """

    @staticmethod
    def fits_in_memory(data: Data) -> bool:
        """Return whether the factors of `data` and their working copies are within MAX_DENSE_ENTRIES."""
        return 10 * data.coef_count * min(len(data.y), data.coef_count) <= MAX_DENSE_ENTRIES

    def __init__(self, data: Data, max_qr_columns: int = MAX_QR_COLUMNS) -> None:
        self.basis: Array | None = None
        if data.coef_count <= max(len(data.y), max_qr_columns):
            R = compute_augmented_r_factor(data.design, data.y, data.sample_weight)
            R = R[1:, 1:] if data.has_free_intercept else R[:, 1:]
            self.X, self.y, self.rounding_errors = R[:, :-1], R[:, -1], data.column_rounding_errors
            return
        order = np.argsort(-data.column_norms)  # with the largest first, the small ones keep their precision
        V, singular_values, Ut = np.linalg.svd(data.compute_centered_X()[:, order].T, full_matrices=False)
        self.basis, self.X, self.y = (
            V[order.argsort()],
            np.diag(singular_values),
            Ut @ data.compute_centered_y(),
        )
        rank = len(singular_values)
        svd_error = 4 * EPS * np.sqrt(rank) * singular_values[0]
        data_error = data.column_rounding_errors.max() / np.sqrt(data.coef_count / rank)
        self.rounding_errors = np.full(rank, max(svd_error, data_error))

    @property
    def max_solves(self) -> int:
        """The limit in the search for a ball's multiplier. Each solve takes an SVD."""
        return min(max(int(MAX_SEARCH_OPERATIONS / self.X.shape[1] ** 3), 8), 100)

    def solve(self, l2: FloatOrArray) -> RidgeSolution:
        """Solve at the penalty `l2`. The result's `x` is `coef`, and its condition number is 1."""
        order = self.X.shape[1]
        sqrt_l2 = np.sqrt(np.broadcast_to(l2, order))
        errors = np.hypot(self.rounding_errors, 4 * EPS * np.sqrt(order) * sqrt_l2)
        errors[errors == 0] = 1.0
        R = compute_r_factor(np.block([[self.X, self.y[:, None]], [np.diag(sqrt_l2), np.zeros((order, 1))]]))
        U, singular_values, Vt = np.linalg.svd(R[:order, :order] / errors)
        if (is_null := singular_values <= 1).any():
            # Replace the equations of those directions by ones that make w orthogonal to the null space.
            constraints = np.where(np.abs(Vt) > 1e-11, Vt, 0.0) / errors**2
            constraints *= max(singular_values[0], 1.0) / np.abs(constraints).max(axis=1, keepdims=True)
            M = np.where(is_null[:, None], constraints, singular_values[:, None] * Vt) * errors
            R = compute_r_factor(np.c_[M, np.where(is_null, 0.0, R[:order, -1] @ U)])
        T = R[:order, :order]
        w = solve_triangular(T, R[:order, -1])
        w[~self.X.any(axis=0)] = 0.0  # rounding in the null space would give a zero column a weight

        def compute_norm_and_slope() -> tuple[float, float]:
            u = solve_triangular(T, w, trans="T")
            return w @ w, u @ u

        return RidgeSolution(w if self.basis is None else self.basis @ w, l2, 1.0, compute_norm_and_slope)
