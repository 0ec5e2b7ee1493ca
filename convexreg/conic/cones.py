"""A product of cones, in the row order and conventions of Clarabel."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.conic import projections


@dataclass(frozen=True, eq=False)
class Cones:
    """The cones of consecutive rows, in the order of these attributes.

    Attributes
    ----------
    zero_count, nonnegative_count : int
        The numbers of rows that are 0, and at least 0.
    soc_sizes : ndarray of int
        The number of rows of each second-order cone.
    psd_orders : tuple of int
        The order of each semidefinite matrix, whose rows are its scaled upper triangle.
    exp_count : int
        The number of exponential cones, of three rows each.
    power_exponents : tuple of float
        The exponent of each power cone of three rows.
    """

    zero_count: int = 0
    nonnegative_count: int = 0
    soc_sizes: Array = field(default_factory=lambda: np.zeros(0, int))
    psd_orders: tuple[int, ...] = ()
    exp_count: int = 0
    power_exponents: tuple[float, ...] = ()

    @classmethod
    def from_dims(cls, dims: Any) -> Cones | None:
        """Return the cones of cvxpy's ConeDims, or None if it has a power cone of more than three rows."""
        if dims.pnd:
            return None
        return cls(
            dims.zero, dims.nonneg, np.array(dims.soc, int), tuple(dims.psd), dims.exp, tuple(dims.p3d)
        )

    @property
    def is_second_order(self) -> bool:
        """Whether there is no semidefinite, exponential or power cone."""
        return not (self.psd_orders or self.exp_count or self.power_exponents)

    @cached_property
    def block_sizes(self) -> Array:
        """The number of rows of each cone. A linear row is a cone of its own."""
        linear = np.ones(self.zero_count + self.nonnegative_count, int)
        triangles = [order * (order + 1) // 2 for order in self.psd_orders]
        triples = np.full(self.exp_count + len(self.power_exponents), 3)
        return np.concatenate([linear, self.soc_sizes, np.array(triangles, int), triples])

    @property
    def size(self) -> int:
        return int(self.block_sizes.sum())

    def compute_block_maxima(self, values: Array) -> Array:
        """Return for each row the largest magnitude of `values` in its cone."""
        sizes = self.block_sizes
        return np.repeat(np.maximum.reduceat(np.abs(values), sizes.cumsum() - sizes), sizes)

    def project(self, values: Array) -> Array:
        """Return the Euclidean projection of `values`, shape (size,), onto the cones."""
        return self._project(values, is_dual=False)

    def project_dual(self, values: Array) -> Array:
        """Return the Euclidean projection of `values`, shape (size,), onto the dual cones."""
        return self._project(values, is_dual=True)

    def _project(self, values: Array, is_dual: bool) -> Array:
        result = np.array(values, dtype=float)
        triangles = [order * (order + 1) // 2 for order in self.psd_orders]
        counts = [
            self.zero_count,
            self.nonnegative_count,
            self.soc_sizes.sum(),
            *triangles,
            3 * self.exp_count,
        ]
        zero, nonnegative, soc, *matrices, exponential, power = np.split(result, np.cumsum(counts))
        if not is_dual:
            zero[:] = 0.0
        np.maximum(nonnegative, 0.0, out=nonnegative)
        if soc.size:
            soc[:] = projections.project_second_order(soc, self.soc_sizes)
        for matrix, order in zip(matrices, self.psd_orders, strict=True):
            matrix[:] = projections.project_semidefinite(matrix, order)
        if exponential.size:
            project = projections.project_dual_exponential if is_dual else projections.project_exponential
            exponential[:] = project(exponential.reshape(-1, 3)).ravel()
        if power.size:
            project_power = projections.project_dual_power if is_dual else projections.project_power
            power[:] = project_power(power.reshape(-1, 3), np.array(self.power_exponents)).ravel()
        return result
