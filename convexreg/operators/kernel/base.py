"""The contract of a set of rows whose kernel values can be obtained."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from convexreg._utils.arrays import Array


class KernelOperator(ABC):
    """The kernel values K(xᵢ, xⱼ) of an immutable set of rows. Results are numpy arrays on the host.

    An `other` argument must derive from the same operator as `self`, by `take_rows`, `to_float32` or
    `transform_rows`, and have the same `dtype`.

    Attributes
    ----------
    is_cached : bool
        The values are looked up in memory instead of being computed.
    is_on_device : bool
        The values are computed on a GPU: each call has a high latency, and there is no compiled form.
    """

    is_cached: ClassVar[bool] = False
    is_on_device: ClassVar[bool] = False

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    # Costs and rounding

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The precision of the values."""

    @property
    @abstractmethod
    def rounding_error_factor(self) -> float:
        """The rounding error of Kᵢⱼ, in units of the precision of `dtype` times √(Kᵢᵢ·Kⱼⱼ)."""

    @property
    @abstractmethod
    def entry_cost(self) -> float:
        """The approximate cost of one value of a large block, in multiply-adds at the speed of BLAS."""

    @property
    @abstractmethod
    def single_row_cost(self) -> float:
        """The input entries that compiled code reads for one row of K: 0 if cached, inf if it cannot."""

    # Derived operators

    @abstractmethod
    def take_rows(self, rows: Array | slice) -> Self:
        """Return the operator of a subset of the rows."""

    def to_float32(self) -> Self:
        """Return the operator in float32 if that is faster and accurate enough, and otherwise itself."""
        return self

    # Values

    @abstractmethod
    def compute_diagonal(self) -> Array:
        """Return K(xᵢ, xᵢ), shape (len(self),)."""

    @abstractmethod
    def compute_block(self, other: Self, dtype: Any = None) -> Array:
        """Return a new array K(self, other) of `dtype` (default: the operator's)."""

    @abstractmethod
    def multiply_block(self, other: Self, coef: Array) -> Array:
        """Return K(self, other) @ coef in float64, for `coef` of shape (len(other),) or (len(other), k)."""

    def multiply_columns(self, indices: Array, coef: Array) -> Array:
        """Return K(self, self)[:, indices] @ coef for distinct `indices` and a vector `coef`."""
        return self.multiply_block(self.take_rows(indices), coef)

    @abstractmethod
    def get_compiled_form(self) -> tuple[Any, ...]:
        """Return the source from which `_numba.read_row` obtains rows, if `single_row_cost` is finite."""
