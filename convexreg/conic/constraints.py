"""Membership of a product of cones as cvxpy constraints, whose dual values are read back row by row."""

import math

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.conic.cones import Cones


class ConeConstraints:
    """The constraints that b − A·x lies in `cones`, for any cvxpy solver.

    Parameters
    ----------
    A : sparse array of shape (cones.size, x.size)
    b : ndarray of shape (cones.size,)
    x : cvxpy.Expression
    cones : Cones

    Attributes
    ----------
    constraints : list of cvxpy.Constraint
    """

    def __init__(self, A: Matrix, b: Array, x: cp.Expression, cones: Cones) -> None:
        self.constraints: list[cp.Constraint] = []
        self._A, self._b, self._x = sparse.csr_array(A), b, x
        # For each constraint and each of its dual variables: the rows, and the map from its value to theirs.
        self._readers: list[list[tuple[Array, Matrix | float]]] = []
        sizes = [cones.zero_count, cones.nonnegative_count, sum(cones.soc_sizes)]
        sizes += [sum(order * (order + 1) // 2 for order in cones.psd_orders), 3 * cones.exp_count]
        zeros, nonnegatives, soc, psd, exp, power = np.split(np.arange(len(b)), np.cumsum(sizes))
        nonnegatives = nonnegatives[b[nonnegatives] < math.inf]
        if zeros.size:
            self._add(self._take(zeros) == 0, (zeros, -1.0))
        if nonnegatives.size:
            self._add(self._take(nonnegatives) >= 0, (nonnegatives, 1.0))
        self._add_second_order(soc, np.array(cones.soc_sizes, int))
        self._add_semidefinite(psd, cones.psd_orders)
        if exp.size:
            triples = exp.reshape(-1, 3).T
            self._add(cp.ExpCone(*map(self._take, triples)), *((rows, 1.0) for rows in triples))
        if power.size:
            triples, exponents = power.reshape(-1, 3).T, np.array(cones.power_exponents)
            self._add(cp.PowCone3D(*map(self._take, triples), exponents), *((rows, 1.0) for rows in triples))

    def read_multipliers(self) -> Array | None:
        """Return the rows' multipliers, which lie in the dual cones. None if the solver left none."""
        multipliers = np.zeros(len(self._b))
        for constraint, readers in zip(self.constraints, self._readers, strict=True):
            for variable, (rows, factor) in zip(constraint.dual_variables, readers, strict=True):
                if variable.value is None:
                    return None
                value = np.ravel(variable.value, order="F")
                multipliers[rows] = factor @ value if sparse.issparse(factor) else factor * value
        return multipliers

    def _take(self, rows: Array) -> cp.Expression:
        return self._b[rows] - self._A[rows] @ self._x

    def _add(self, constraint: cp.Constraint, *readers: tuple[Array, Matrix | float]) -> None:
        self.constraints.append(constraint)
        self._readers.append(list(readers))

    def _add_second_order(self, rows: Array, sizes: Array) -> None:
        """Add one constraint for all cones of each size."""
        starts = np.cumsum(sizes) - sizes
        for size in np.unique(sizes):
            heads = rows[starts[sizes == size]]
            if size == 1:
                self._add(self._take(heads) >= 0, (heads, 1.0))
                continue
            tails = (heads[:, None] + np.arange(1, size)).ravel()
            columns = cp.reshape(self._take(tails), (size - 1, len(heads)), order="F")
            self._add(cp.SOC(self._take(heads), columns, axis=0), (heads, 1.0), (tails, 1.0))

    def _add_semidefinite(self, rows: Array, orders: tuple[int, ...]) -> None:
        for order in orders:
            unpacking = _build_triangle_unpacking(order)
            own_rows, rows = np.split(rows, [unpacking.shape[1]])
            matrix = cp.reshape(unpacking @ self._take(own_rows), (order, order), order="F")
            self._add(cp.PSD(matrix), (own_rows, unpacking.T))


def _build_triangle_unpacking(order: int) -> Matrix:
    """Return the map to a flattened matrix from its upper triangle by columns, times √2 off the diagonal."""
    columns, rows = np.tril_indices(order)
    entries, factors = np.arange(len(rows)), np.where(rows == columns, 0.5, math.sqrt(0.5))
    positions = np.r_[rows + order * columns, columns + order * rows]
    return sparse.csr_array(
        (np.tile(factors, 2), (positions, np.tile(entries, 2))), shape=(order**2, len(rows))
    )
