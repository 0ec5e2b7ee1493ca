"""The normal equations: the primal (XᵀX + λI)·w = Xᵀy, or the dual (K + λI)·c = y with w = Xᵀc."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg._utils.threads import limit_blas_threads
from convexreg.problem.data import Data

MAX_CHOLESKY_SOLVES = 8  # for more, one eigendecomposition is faster
MAX_CACHED_KERNEL_ROWS = 3000
MAX_SERIAL_ORDER = 32  # up to it, LAPACK's Cholesky uses one thread in any case
MIN_THREADED_ORDER = 1500
# Condition numbers:
MAX_CONDITION = 1e10  # above it, iterative refinement does not recover the solution
MAX_DUAL_CONDITION = 1e8  # the same for the dual equations, which are not refined
MAX_SPECTRAL_CONDITION = 1e7  # above it, Cholesky is used if the columns' scales may be the cause
SECOND_REFINEMENT_CONDITION = 1e7


class RidgeSolution(NamedTuple):
    """The solution of a ridge system at one penalty.

    Attributes
    ----------
    x : ndarray of shape (order,)
    l2 : float or ndarray of shape (order,)
    condition : float
        The condition number of the solve.
    compute_norm_and_slope : callable
        Returns ‖w‖², and wᵀ(XᵀX + λI)⁻¹w, which is −½ times its derivative in λ.
    """

    x: Array
    l2: FloatOrArray
    condition: float
    compute_norm_and_slope: Callable[[], tuple[float, float]]


class NormalEquations:
    """The centered and weighted system (A + λI)·x = b. It squares the condition number of X.

    Parameters
    ----------
    data : Data
    solve_count : int
        The expected number of calls of `solve`.
    is_dual : bool
        Whether A holds the products of the rows, and not those of the columns.
    shares_row_gram : bool
        Whether to take those from `data.row_gram`, which keeps a second matrix in memory.

    Attributes
    ----------
    A : ndarray of shape (order, order)
    b : ndarray of shape (order,)
    diagonal_scale : ndarray of shape (order,)
        The magnitude of A's diagonal before centering, to which its rounding errors are relative.
    """

    max_solves = 100  # in the search for a ball's multiplier

    def __init__(self, data: Data, solve_count: int, is_dual: bool, shares_row_gram: bool = False) -> None:
        self.data, self.uses_spectrum, self.is_dual = data, solve_count > MAX_CHOLESKY_SOLVES, is_dual
        if not is_dual:
            self.A, self.b, self.diagonal_scale = data.moments.xx, data.moments.xy, data.column_norms**2
            return
        weights, centering = data.sample_weight, data.centering_weights
        self.sqrt_weights = np.sqrt(weights)
        if data.kernel and len(data.y) <= MAX_CACHED_KERNEL_ROWS and data.device == "cpu":
            data.kernel_matrix.try_cache()  # it computes one triangle, and the certificate reuses the values
        if data.kernel:
            K = data.kernel_matrix.to_dense()
        else:
            K = data.row_gram.copy() if shares_row_gram else data.design.compute_row_gram()
        self.diagonal_scale = (K.diagonal() + centering @ K.diagonal()) * weights
        # Centering makes K singular along the weights, where y has no component. Add a constant there.
        means = centering @ K
        constant = self.diagonal_scale.mean() * centering.max() / weights.max()
        K -= means
        K -= (means - means @ centering - constant)[:, None]
        if (weights != 1).any():
            K *= np.outer(self.sqrt_weights, self.sqrt_weights)
        self.A, self.b = K, data.compute_centered_y()

    def recover_row_coef(self, x: Array) -> Array:
        """Return the c of w = Xᵀc for solutions x of the dual equations, of shape (..., rows)."""
        c = x * self.sqrt_weights
        c -= c.sum(axis=-1, keepdims=True) * self.data.centering_weights
        return c

    def deflate(self, N: Array) -> None:
        """Penalize the null space that the orthonormal columns of N span, for the weights of least norm."""
        scale = self.diagonal_scale
        self.A = self.A + N * np.maximum(scale @ N**2, scale[scale > 0].min()) @ N.T
        self.diagonal_scale, self.uses_spectrum = np.maximum(scale, self.A.diagonal()), False

    @cached_property
    def spectrum(self) -> tuple[Array, Array, Array]:
        """The eigenvalues and eigenvectors of A, and the coordinates of b in that basis."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.A)
        return np.maximum(eigenvalues, 0), eigenvectors, self.b @ eigenvectors

    def solve(self, l2: FloatOrArray) -> RidgeSolution:
        """Solve at the penalty `l2`, by the spectrum or by Cholesky, which is invariant to column scales."""
        if self.uses_spectrum and not isinstance(l2, np.ndarray):
            result, scale = self._solve_by_spectrum(l2), self.diagonal_scale
            if result.condition < MAX_SPECTRAL_CONDITION or self.is_dual:
                return result
            if result.condition * scale.min() > MAX_SPECTRAL_CONDITION * scale.max():
                return result  # no scaling of the columns would make it well-conditioned
        apply_inverse, condition = self.factorize(l2)
        x = apply_inverse(self.b)

        def compute_norm_and_slope() -> tuple[float, float]:
            Ax = self.A @ x if self.is_dual else x
            return x @ Ax, Ax @ apply_inverse(x)

        return RidgeSolution(x, l2, condition, compute_norm_and_slope)

    def _solve_by_spectrum(self, l2: float) -> RidgeSolution:
        eigenvalues, eigenvectors, coordinates = self.spectrum
        max_eigenvalue = max(eigenvalues[-1], self.diagonal_scale.max()) or 1.0
        inverse = 1 / np.maximum(eigenvalues + l2, EPS * max_eigenvalue)
        x = coordinates * inverse

        def compute_norm_and_slope() -> tuple[float, float]:
            squares = x * x * eigenvalues if self.is_dual else x * x
            return float(squares.sum()), float(squares @ inverse)

        return RidgeSolution(eigenvectors @ x, l2, (max_eigenvalue + l2) * inverse[0], compute_norm_and_slope)

    def factorize(self, l2: FloatOrArray) -> tuple[Callable[[Array], Array], float]:
        """Compute the Cholesky factor of A + diag(l2), scaled to a unit diagonal.

        Returns
        -------
        apply_inverse : callable
            Solves for right-hand sides of shape (order,) or (count, order).
        condition : float
            The condition number of the scaled matrix. It is inf if the factorization needed jitter.
        """
        diagonal = self.diagonal_scale + l2
        is_positive = diagonal > 0
        scale = 1 / np.sqrt(np.where(is_positive, diagonal, 1.0))
        shift = np.where(is_positive, l2 * scale**2, 1.0)
        for jitter in 0.0, 1e-14, 1e-11, 1e-7, 1e-3:
            M = self.A * scale
            M *= scale[:, None]
            M.flat[:: len(M) + 1] += shift + jitter
            with limit_blas_threads(enabled=MAX_SERIAL_ORDER < len(M) < MIN_THREADED_ORDER):
                factor, status = lapack.dpotrf(M.T, overwrite_a=True, clean=False)
            if status == 0:
                break
        reciprocal = 1.0 if self.data.kernel else lapack.dpocon(factor, 1.0)[0]
        condition = 1 / reciprocal if reciprocal > 0 and not jitter else math.inf

        def apply_inverse(b: Array) -> Array:
            # scipy's BLAS has its own threads, which would spin during numpy's next product.
            with limit_blas_threads(enabled=b.ndim > 1 and len(factor) < MIN_THREADED_ORDER):
                return scale * lapack.dpotrs(factor, (scale * b).T)[0].T

        return apply_inverse, condition

    def compute_refined_coef(
        self, results: Sequence[RidgeSolution], min_condition: float
    ) -> tuple[Array, Array]:
        """Return the `coef` of each result, refined on the rows if its condition is above `min_condition`.

        Returns
        -------
        coef : ndarray of shape (results, features)
        conditions : ndarray of shape (results,)
            Above MAX_CONDITION where `coef` is unreliable.
        """
        data, conditions = self.data, np.array([result.condition for result in results])
        W = np.array([result.x for result in results])
        if self.is_dual:
            W = self.recover_row_coef(W) if data.kernel else self.recover_row_coef(W) @ data.design
            return W, np.where(conditions > MAX_DUAL_CONDITION, np.inf, conditions)
        if indices := [
            k for k, each in enumerate(results) if min_condition < each.condition <= MAX_CONDITION
        ]:
            inverses = [self.factorize(results[k].l2)[0] for k in indices]
            for _ in range(2 if conditions[indices].max() > SECOND_REFINEMENT_CONDITION else 1):
                intercepts = data.compute_optimal_intercept(W[indices])[:, None]
                R = data.sample_weight * (data.y - W[indices] @ data.design.T - intercepts)
                V = R @ data.design - np.outer(R.sum(axis=1), data.moments.means[:-1])
                for k, v, apply_inverse in zip(indices, V, inverses, strict=True):
                    W[k] += apply_inverse(v - results[k].l2 * W[k])
        return W, conditions
