"""The Newton system (diag(ridge) + Σ hᵢ·xᵢxᵢᵀ)·d = −gradient, over the active rows xᵢ of [X, 1]."""

from functools import cached_property

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.linalg.factorizations import solve_positive_definite
from convexreg.operators.base import DesignOperator
from convexreg.solvers.base import IterationMonitor
from convexreg.solvers.conjugate_gradient import solve_by_conjugate_gradients
from convexreg.solvers.newton import _numba

MAX_DIRECT_ORDER = 2000  # of a matrix that is factorized
MAX_SPARSE_DIRECT_ORDER = 600  # the same for sparse data whose rows are all active
MAX_PRIMAL_ONLY_COLUMNS = 200  # up to so many, the system is never written in the rows
MIN_CG_COLUMNS = 128  # from so many dense columns, conjugate gradients are tried before the Hessian
MAX_CG_ITERATIONS = 300
CG_TOLERANCE = 3e-2
RELATIVE_DAMPING = 1e-9
# The stored Hessian is recomputed if this fraction of the active rows has changed, or after this many
# updates per active row, whose rounding errors accumulate.
MAX_CHANGED_FRACTION = 0.8
MAX_UPDATES_PER_ROW = 20


class NewtonSystem:
    """Solves in the columns or in the active rows, whichever are fewer, or by conjugate gradients.

    Parameters
    ----------
    X : DesignOperator of shape (rows, features)
    ridge : ndarray of shape (features + 1,)
        Its last entry, for the intercept, is 0. The caller may change it between solves.
    has_free_intercept : bool
    monitor : IterationMonitor

    Attributes
    ----------
    is_exact : bool
        Whether the last solve was by a factorization.
    damping : ndarray of shape (features + 1,)
        Times σ, it is added to the diagonal for the unpenalized columns, which may have no curvature.
    """

    def __init__(
        self, X: DesignOperator, ridge: Array, has_free_intercept: bool, monitor: IterationMonitor
    ) -> None:
        self.X, self.ridge, self.has_free_intercept, self.monitor = X, ridge, has_free_intercept, monitor
        row_count, column_count = X.shape
        self.hessian: Array | None = None  # Σ hessian_weightsᵢ·xᵢxᵢᵀ, updated by the rows that change
        self.hessian_weights, self.updated_row_count = np.zeros(row_count), 0
        # So many iterations of conjugate gradients cost about one Hessian.
        self.max_cg_iterations = (
            column_count // 16 if X.uses_host_blas and column_count >= MIN_CG_COLUMNS else 0
        )
        self.is_exact = True
        self.damping = np.zeros(column_count + 1)
        self.damping[-1] = RELATIVE_DAMPING
        if np.count_nonzero(ridge) < column_count:
            squares = X.compute_column_squares(np.full(row_count, 1 / row_count))
            self.damping[:-1] = np.where(
                ridge[:-1] > 0, 0.0, RELATIVE_DAMPING * np.where(squares > 0, squares, 1.0)
            )

    @property
    def stores_hessian(self) -> bool:
        """Whether unchanged weights make the next solve cheap."""
        return self.hessian is not None

    def solve(self, gradient: Array, rows: Array, weights: Array, sigma: float) -> Array:
        """Return the Newton direction, of shape (features + 1,).

        Parameters
        ----------
        gradient : ndarray of shape (features + 1,)
        rows, weights : ndarray of shape (active rows,)
            The indices of the rows with curvature, and their hᵢ.
        sigma : float
            The scale of the weights. The stored Hessian is relative to it.
        """
        (row_count, column_count), self.is_exact = self.X.shape, True
        is_penalized = np.count_nonzero(self.ridge) == column_count
        max_dual_order = (
            column_count if row_count <= MAX_DIRECT_ORDER else min(column_count / 2, MAX_DIRECT_ORDER)
        )
        if rows.size < max_dual_order and column_count > MAX_PRIMAL_ONLY_COLUMNS and is_penalized:
            return self._solve_dual(gradient, rows, weights, sigma)
        # If all rows are active the spectrum is often clustered, and conjugate gradients win sooner.
        favors_cg = rows.size == row_count and is_penalized
        if column_count > (MAX_SPARSE_DIRECT_ORDER if favors_cg and self.X.is_sparse else MAX_DIRECT_ORDER):
            self.is_exact = False
            return self._solve_iteratively(gradient, rows, weights, sigma, MAX_CG_ITERATIONS)[0]
        if favors_cg and self.max_cg_iterations:
            d, has_converged = self._solve_iteratively(gradient, rows, weights, sigma, self.max_cg_iterations)
            if has_converged:
                self.is_exact = False
                return d
            self.max_cg_iterations = 0
        return self._solve_primal(gradient, rows, weights, sigma)

    def _solve_primal(self, gradient: Array, rows: Array, weights: Array, sigma: float) -> Array:
        weights = weights / sigma
        changed_rows, changes = _numba.replace_weights(self.hessian_weights, rows, weights)
        self.updated_row_count += changed_rows.size
        if (
            self.hessian is None
            or changed_rows.size > MAX_CHANGED_FRACTION * rows.size
            or self.updated_row_count > MAX_UPDATES_PER_ROW * rows.size
        ):
            self.hessian, self.updated_row_count = np.zeros((len(gradient), len(gradient))), rows.size
            self.X.add_outer_products(rows, weights, self.hessian)
        elif changed_rows.size:
            self.X.add_outer_products(changed_rows, changes, self.hessian)
        order = len(gradient) if self.has_free_intercept else len(gradient) - 1
        entries_per_row = self.X.stored_entry_count / len(self.hessian_weights)
        self.monitor.add_operations(changed_rows.size * entries_per_row**2 / 2 + order**3 / 3)
        d, diagonal = np.zeros(len(gradient)), self.ridge / sigma + self.damping
        d[:order] = solve_positive_definite(
            self.hessian[:order, :order], diagonal[:order], gradient[:order] / -sigma
        )
        return d

    def _solve_dual(self, gradient: Array, rows: Array, weights: Array, sigma: float) -> Array:
        """Use the Woodbury identity: first solve for weights·(X·dw + db), the decrease of those rows' θ."""
        ridge = self.ridge[:-1]
        if self.X.shape[0] <= MAX_DIRECT_ORDER:
            gram = self._full_row_gram[np.ix_(rows, rows)]
        else:
            gram = self._compute_row_gram(self.X.take_rows(rows))
        self.monitor.add_operations(rows.size**3 / 3)
        scores = self.X.compute_row_scores(rows, np.append(gradient[:-1] / ridge, 0))
        right_hand_sides = np.column_stack([scores, np.ones(rows.size)])
        u, intercept_response = (
            solve_positive_definite(gram, 1 / weights, right_hand_sides) if rows.size else right_hand_sides
        ).T
        db = (
            (u.sum() - gradient[-1]) / (intercept_response.sum() or sigma) if self.has_free_intercept else 0.0
        )
        residual = gradient.copy()
        self.X.add_rows(rows, db * intercept_response - u, residual)
        return np.append(-residual[:-1] / ridge, db)

    def _compute_row_gram(self, X: DesignOperator) -> Array:
        self.monitor.add_operations(X.shape[0] * X.stored_entry_count / 2)
        return X.scale_columns(1 / np.sqrt(self.ridge[:-1])).compute_row_gram()

    @cached_property
    def _full_row_gram(self) -> Array:
        return self._compute_row_gram(self.X)

    @cached_property
    def _column_squares(self) -> Array:
        return self.X.compute_column_squares()

    def _solve_iteratively(
        self, gradient: Array, rows: Array, weights: Array, sigma: float, max_iterations: int
    ) -> tuple[Array, bool]:
        """Return an approximate direction, and whether it reached CG_TOLERANCE."""
        X = self.X if rows.size == self.X.shape[0] else self.X.take_rows(rows)
        damping = self.ridge + sigma * self.damping
        if X is self.X and not X.is_sparse:  # the exact diagonal would cost a pass for each Newton step
            diagonal = self._column_squares * weights.mean()
        else:
            diagonal = X.compute_column_squares(weights)
        # Sparse rows are nearly orthogonal, which clusters the spectrum. Full Jacobi scaling would spread it.
        preconditioner = damping[:-1] + 0.1 * diagonal
        d, remaining_iterations = solve_by_conjugate_gradients(
            X,
            weights,
            damping,
            -gradient,
            self.has_free_intercept,
            preconditioner,
            CG_TOLERANCE,
            max_iterations,
        )
        self.monitor.add_operations(
            entries_read=(max_iterations - remaining_iterations) * X.stored_entry_count
        )
        return d, remaining_iterations > 0
