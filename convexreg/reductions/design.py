"""Reductions to an explicit design matrix, for the methods that factorize it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.linalg.factorizations import compute_pivoted_cholesky
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.problem.moments import compute_augmented_r_factor
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.base import Reduction

MAX_MATRIX_ENTRIES = 20_000_000  # cvxpy and a conic solver need about 250 bytes for each


@dataclass(frozen=True, eq=False)
class Design:
    """Rows with the scores Z·w + ones·b + offset, on which the problem's loss and penalties apply unchanged.

    Attributes
    ----------
    Z : DesignOperator of shape (rows, features)
    ones : ndarray of shape (rows,)
        The intercept's column.
    y : ndarray of shape (rows,) or (rows, outputs)
    sample_weight : ndarray of shape (rows,)
    offset : ndarray like the scores, or None
    """

    Z: DesignOperator
    ones: Array
    y: Array
    sample_weight: Array
    offset: Array | None = None


class DesignReduction(Reduction[Design, Solution]):
    """The problem's own rows, for a problem without a kernel."""

    def accepts(self) -> bool:
        return not self.problem.data.kernel

    def count_entries(self) -> int:
        """Return the number of entries that `apply` stores, without computing them."""
        return self.problem.data.design.stored_entry_count

    def apply(self) -> Design:
        return self._build_design(self.problem.data.design.to_host())

    def invert(self, solution: Solution) -> Solution:
        return solution

    def _build_design(self, Z: DesignOperator) -> Design:
        data = self.problem.data
        return Design(Z, np.ones(len(data.y)), data.y, data.sample_weight, data.offset)


class KernelFactorization(DesignReduction):
    """A kernel problem as the linear one on the rows of Z, where K = ZZᵀ by pivoted Cholesky."""

    def accepts(self) -> bool:
        return bool(self.problem.data.kernel)

    def count_entries(self) -> int:
        return self.problem.data.coef_count**2

    def apply(self) -> Design:
        return self._build_design(as_operator(self._factorization[0]))

    def invert(self, solution: Solution) -> Solution:
        """Return the solution with the weights c of the rows' kernel functions, for which K·c = Z·w."""
        from scipy.linalg import solve_triangular

        Z, pivots = self._factorization
        coef = np.zeros(self.problem.data.coef_shape)
        if pivots.size:
            coef[pivots] = solve_triangular(Z[pivots], solution.coef[: len(pivots)], trans="T", lower=True)
        return replace(solution, coef=coef)

    @cached_property
    def _factorization(self) -> tuple[Array, Array]:
        """Z, and the rows on which it is triangular."""
        K = self.problem.data.kernel_matrix
        return compute_pivoted_cholesky(K.to_dense(), 4 * EPS * K.operator.rounding_error_factor)


class RowCompression(DesignReduction):
    """Least squares on the triangular factor of [1, X, y]: a rotation leaves ‖y − X·w − b‖ unchanged."""

    def accepts(self) -> bool:
        problem = self.problem
        if problem.data.kernel or not problem.loss.is_least_squares or problem.output_shape:
            return False
        X = problem.data.design
        order = X.shape[1] + 2
        is_smaller = not X.is_sparse or X.stored_entry_count > 2 * order**2
        return problem.data.offset is None and X.shape[0] > order and is_smaller

    def count_entries(self) -> int:
        return self.problem.data.coef_count**2

    def apply(self) -> Design:
        data = self.problem.data
        R = compute_augmented_r_factor(data.design, data.y, data.sample_weight)
        return Design(as_operator(R[:, 1:-1]), R[:, 0], R[:, -1], np.ones(len(R)))

    def invert(self, solution: Solution) -> Solution:
        """Return the solution without `dual`, which belongs to the compressed rows."""
        return replace(solution, dual=None)


def select_design_reduction(problem: Problem) -> DesignReduction:
    """Return the reduction that gives `problem` its smallest explicit design matrix."""
    reductions = KernelFactorization(problem), RowCompression(problem), DesignReduction(problem)
    return next(reduction for reduction in reductions if reduction.accepts())


def check_matrix_size(problem: Problem) -> str | None:
    """Return why the problem's explicit design matrix is too large, or None if it is not."""
    entry_count = select_design_reduction(problem).count_entries()
    if entry_count <= MAX_MATRIX_ENTRIES:
        return None
    return (
        f"its matrix of {entry_count:,} entries is too large for memory; the limit is {MAX_MATRIX_ENTRIES:,}"
    )
