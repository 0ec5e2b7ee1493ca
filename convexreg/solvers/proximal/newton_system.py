"""The Newton system in the weights of a working set and the intercept, for one or several outputs.

The unknowns have shape (columns + 1, outputs), with the intercept in the last row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, count

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.threads import limit_blas_threads, raise_if_cancelled
from convexreg.linalg.factorizations import solve_positive_definite
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.solvers.base import MEMORY_READ_COST, STEP_OVERHEAD, IterationMonitor

MAX_DIRECT_SIZE = 3000
TYPICAL_CG_ITERATIONS, MAX_CG_ITERATIONS = 30, 500
CG_TOLERANCE = 3e-2
MIN_CURVATURE = 1e-14  # of a row, relative to the largest


class LossHessian:
    """Row i's Hessian in its scores is diag(diagonal[i]) − factor[i]·factor[i]ᵀ.

    Parameters
    ----------
    diagonal : ndarray of shape (rows, outputs)
    factor : nonnegative ndarray of the same shape, or None
    is_shift_invariant : bool
        Whether a constant added to all of a row's scores changes nothing. Then the difference above, which
        cancels at a probability near 1, is never formed for a row's largest factor.

    Attributes
    ----------
    main_diagonal : ndarray of shape (rows, outputs)
        The Hessians' diagonals.
    mean_diagonal : ndarray of shape (rows,)
        Their positive means.
    """

    def __init__(self, diagonal: Array, factor: Array | None, is_shift_invariant: bool) -> None:
        self.diagonal, self.factor, self.main_diagonal, self._pivots = diagonal, factor, diagonal, None
        if factor is not None:
            self.main_diagonal = np.maximum(diagonal - factor**2, 0.0)
        if factor is not None and is_shift_invariant:
            self._pivots = np.arange(len(factor)), factor.argmax(axis=1)
            others = factor.copy()
            others[self._pivots] = 0.0
            self.main_diagonal[self._pivots] = factor[self._pivots] * others.sum(axis=1)
        means = self.main_diagonal.mean(axis=1)
        self.mean_diagonal = np.maximum(means, MIN_CURVATURE * (means.max() or 1.0))

    def multiply(self, dZ: Array) -> Array:
        if self.factor is None:
            return self.diagonal * dZ
        if self._pivots is not None:
            dZ = dZ - dZ[self._pivots][:, None]
        return self.diagonal * dZ - self.factor * np.einsum("ik,ik->i", self.factor, dZ)[:, None]


@dataclass(frozen=True)
class NewtonSystem:
    """The Hessian of the objective in the weights of the columns `X` and the intercept.

    Attributes
    ----------
    X : DesignOperator of shape (rows, columns)
    loss_hessian : LossHessian
    penalty_hessian : dense or sparse matrix of shape (columns·outputs, columns·outputs)
    damping : float
        The multiple of the loss's curvature that is added to the diagonal.
    has_intercept : bool
        If False, the last row of each direction is 0.
    """

    X: DesignOperator
    loss_hessian: LossHessian
    penalty_hessian: Matrix
    damping: float
    has_intercept: bool

    def solve(self, gradient: Array, monitor: IterationMonitor) -> Array:
        """Return the Newton direction, by a factorization or by conjugate gradients, whichever costs less."""
        X, (order, output_count) = self.X, gradient.shape
        gram_cost = X.stored_entry_count**2 / X.shape[0] * (MEMORY_READ_COST if X.is_sparse else 0.5)
        gram_cost += MEMORY_READ_COST * X.stored_entry_count + STEP_OVERHEAD / 4
        product_cost = 2 * X.stored_entry_count * (MEMORY_READ_COST + output_count) + STEP_OVERHEAD
        is_coupled = self.loss_hessian.factor is not None
        gram_count = output_count * (output_count + 1) / 2 if is_coupled else output_count
        direct_cost = gram_count * gram_cost + gradient.size**3 / 6
        if gradient.size <= MAX_DIRECT_SIZE and direct_cost <= TYPICAL_CG_ITERATIONS * product_cost:
            monitor.add_operations(direct_cost)
            return self._solve_directly(-gradient)
        block_cost = output_count * (gram_cost + order**3 / 2)
        uses_blocks = order * gradient.size <= MAX_DIRECT_SIZE**2 and output_count > 1
        if uses_blocks and block_cost <= 2 * TYPICAL_CG_ITERATIONS * product_cost:
            monitor.add_operations(block_cost)
            precondition = self._build_block_preconditioner()
        else:
            precondition = self._build_diagonal_preconditioner()
        direction, product_count = self._solve_iteratively(-gradient, precondition)
        monitor.add_operations(product_count * product_cost)
        return direction

    @cached_property
    def _curvatures(self) -> Array:
        """The loss's positive curvature along each column and the intercept, averaged over the outputs."""
        weights = self.loss_hessian.mean_diagonal
        squares = self.X.compute_column_squares(weights)
        return np.append(np.where(squares > 0, squares, weights.sum()), weights.sum())

    @cached_property
    def _added_diagonal(self) -> Array:
        """The damping plus the diagonal of the penalty's Hessian, shape (columns + 1, outputs)."""
        diagonal = np.maximum(self.penalty_hessian.diagonal(), 0.0).reshape(self.X.shape[1], -1)
        return np.pad(diagonal, ((0, 1), (0, 0))) + self.damping * self._curvatures[:, None]

    def _compute_block(self, first: int, second: int) -> Array:
        """Return the loss's Hessian between two outputs, shape (columns + 1, columns + 1)."""
        if first == second:
            return self.X.compute_augmented_gram(self.loss_hessian.main_diagonal[:, first])
        if (factor := self.loss_hessian.factor) is None:
            return np.zeros(1)
        return -self.X.compute_augmented_gram(factor[:, first] * factor[:, second])

    def _solve_directly(self, right_hand_side: Array) -> Array:
        (order, output_count), solution = right_hand_side.shape, np.zeros(right_hand_side.size)
        blocks = np.empty((order, output_count, order, output_count))
        for first, second in combinations_with_replacement(range(output_count), 2):
            blocks[:, first, :, second] = blocks[:, second, :, first] = self._compute_block(first, second)
        hessian = blocks.reshape(solution.size, -1)
        hessian[:-output_count, :-output_count] += as_operator(self.penalty_hessian).to_dense()
        free = slice(None if self.has_intercept else -output_count)
        damping = np.repeat(self.damping * self._curvatures, output_count)
        with limit_blas_threads():
            solution[free] = solve_positive_definite(
                hessian[free, free], damping[free], right_hand_side.ravel()[free]
            )
        return solution.reshape(right_hand_side.shape)

    def _build_block_preconditioner(self) -> Callable[[Array], Array]:
        """Return the inverse of the system without its terms between different outputs."""
        free, order = slice(None if self.has_intercept else -1), len(self._curvatures)
        inverses = np.zeros((self._added_diagonal.shape[1], order, order))
        for output, diagonal in enumerate(self._added_diagonal.T):
            block = self._compute_block(output, output)[free, free]
            inverses[output, free, free] = solve_positive_definite(block, diagonal[free], np.eye(len(block)))
        return lambda R: np.matvec(inverses, R.T).T

    def _build_diagonal_preconditioner(self) -> Callable[[Array], Array]:
        """Return the inverse of the diagonal that the system has in centred columns."""
        squares, total = self._curvatures[:-1], self._curvatures[-1]
        means = self.loss_hessian.mean_diagonal @ self.X / total if self.has_intercept else 0 * squares
        diagonal = np.maximum(squares - total * means**2, 0.0)[:, None] + self._added_diagonal[:-1]

        def precondition(R: Array) -> Array:
            dW = (R[:-1] - np.outer(means, R[-1])) / diagonal
            return np.vstack([dW, R[-1] / total - means @ dW])

        return precondition

    def _multiply(self, D: Array) -> Array:
        image = self.loss_hessian.multiply(self.X @ D[:-1] + D[-1])
        penalty_image = (self.penalty_hessian @ D[:-1].ravel()).reshape(D[:-1].shape)
        product = np.vstack([self.X.rmatmat(image) + penalty_image, image.sum(axis=0)])
        return product + self.damping * self._curvatures[:, None] * D

    def _solve_iteratively(
        self, right_hand_side: Array, precondition: Callable[[Array], Array]
    ) -> tuple[Array, int]:
        """Return the solution by conjugate gradients, and the number of their iterations."""
        # scipy measures the residual in the Euclidean norm, so the system is scaled to a diagonal of about 1.
        roots = np.sqrt(self._curvatures[:, None] + self._added_diagonal)
        scales, iterations = 1 / roots, count()
        scales[-1] = scales[-1] if self.has_intercept else 0.0

        def build_operator(function: Callable[[Array], Array], factors: Array) -> LinearOperator:
            def apply(vector: Array) -> Array:
                return (factors * function(factors * vector.reshape(factors.shape))).ravel()

            return LinearOperator((factors.size, factors.size), apply, dtype=float)

        def count_iteration(_: Array) -> None:
            raise_if_cancelled()
            next(iterations)

        solution, _ = cg(
            build_operator(self._multiply, scales),
            (scales * right_hand_side).ravel(),
            rtol=CG_TOLERANCE,
            maxiter=MAX_CG_ITERATIONS,
            M=build_operator(precondition, roots),
            callback=count_iteration,
        )
        return scales * solution.reshape(scales.shape), next(iterations)
