"""The contract of a design matrix, whatever its storage."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

from scipy import sparse

from convexreg._utils.arrays import EPS, Array, FloatOrArray, Matrix

type Selector = Array | slice  # indices, a boolean mask or a slice


class DesignOperator(ABC):
    """An immutable float64 matrix X with a row per observation and a column per feature.

    Products and reductions return numpy arrays, and transformations return operators. `X @ W`, `V @ X`,
    `W @ X.T` and `abs(X)` work as for an array. Build one with `as_operator`.

    Parameters
    ----------
    matrix : ndarray, sparse array or DeviceMatrix of shape (row_count, column_count)
        The stored values. They are not copied, and are never written to.

    Attributes
    ----------
    shape : tuple of int
    is_sparse : bool
        A product skips zeros, so it costs `stored_entry_count` while a factorization fills in.
    is_on_device : bool
        Products run on a GPU: each call has a high latency, and there is no `compiled_form`.
    uses_host_blas : bool
        Products run in the host's BLAS, so a Gram matrix costs far less per multiply-add than a pass.
    """

    is_sparse: ClassVar[bool] = False
    is_on_device: ClassVar[bool] = False
    uses_host_blas: ClassVar[bool] = False
    __array_ufunc__ = None  # makes `array @ operator` call `__rmatmul__`

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.shape: tuple[int, int] = matrix.shape

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.matrix,)

    # Costs and rounding

    @property
    def stored_entry_count(self) -> int:
        """The number of multiply-adds in one product with a vector."""
        return self.matrix.size

    @property
    def relative_product_error(self) -> float:
        """The rounding error of `theta @ X`, relative to `abs(theta) @ abs(X)`."""
        return EPS * (8 + math.sqrt(self.shape[0]))

    # Products

    def matmat(self, W: Array) -> Array:
        """Return X·W for W of shape (column_count,) or (column_count, k)."""
        return self.matrix @ W

    def rmatmat(self, V: Array) -> Array:
        """Return Xᵀ·V for V of shape (row_count,) or (row_count, k)."""
        return (V.T @ self).T

    __matmul__ = matmat

    def __rmatmul__(self, V: Array) -> Array:
        return V @ self.matrix

    @cached_property
    def T(self) -> Matrix:
        """The transpose, as an operand of `@`."""
        return self.matrix.T

    def compute_resident_scores(self, W: Array, intercept: FloatOrArray) -> Array:
        """Return W·Xᵀ + intercept for a vector or the rows of W, in the memory that holds X."""
        return (self @ W if W.ndim == 1 else W @ self.T) + intercept

    def compute_gram(self) -> Array:
        """Return XᵀX, shape (column_count, column_count)."""
        return self.compute_augmented_gram(None)[:-1, :-1]

    def compute_row_gram(self) -> Array:
        """Return XXᵀ, shape (row_count, row_count)."""
        return self.matrix @ self.T

    # Products with [X, 1], whose last column belongs to the intercept

    @abstractmethod
    def compute_augmented_gram(self, weights: Array | None) -> Array:
        """Return [X, 1]ᵀ·diag(weights)·[X, 1] for nonnegative `weights` (None: ones)."""

    @abstractmethod
    def compute_row_scores(self, rows: Array, w: Array) -> Array:
        """Return [X, 1][rows] @ w."""

    @abstractmethod
    def add_rows(self, rows: Array, factors: Array, out: Array) -> None:
        """Add factors @ [X, 1][rows] to `out`."""

    @abstractmethod
    def add_outer_products(self, rows: Array, factors: Array, out: Array) -> None:
        """Add Σₖ factorsₖ·xₖxₖᵀ over the `rows` xₖ of [X, 1] to `out`. Only its lower triangle is valid."""

    # Reductions

    @abstractmethod
    def compute_column_squares(self, weights: Array | None = None) -> Array:
        """Return Σᵢ weightsᵢ·xᵢⱼ² for each column j. `weights` defaults to ones."""

    @abstractmethod
    def compute_row_squares(self) -> Array:
        """Return ‖xᵢ‖² for each row i."""

    @abstractmethod
    def compute_column_ranges(self) -> Array:
        """Return each column's maximum minus its minimum."""

    @abstractmethod
    def find_filled_columns(self) -> Array:
        """Return a mask of the columns that can be centered without fill-in. The others have |mean| ≲ std."""

    # Transformations

    def take_rows(self, rows: Selector) -> Self:
        """Return X[rows]."""
        return type(self)(self.matrix[rows])

    def take_columns(self, columns: Selector) -> Self:
        """Return X[:, columns]."""
        return type(self)(self.matrix[:, columns])

    def scale_rows(self, factors: Array) -> Self:
        """Return diag(factors)·X."""
        return type(self)(self.matrix * factors[:, None])

    def scale_columns(self, factors: Array) -> Self:
        """Return X·diag(factors)."""
        return type(self)(self.matrix * factors)

    def subtract(self, center: Array) -> Self:
        """Return X with `center`, shape (column_count,), subtracted from each row."""
        return type(self)(self.matrix - center) if center.any() else self

    def __abs__(self) -> Self:
        return type(self)(abs(self.matrix))

    @abstractmethod
    def append_ones(self) -> Self:
        """Return [X, 1]."""

    @abstractmethod
    def fill_columns(self, mask: Array, values: Array) -> Self:
        """Return X with each column in `mask`, which must hold no zero, set to its entry of `values`."""

    # Conversions

    @property
    @abstractmethod
    def compiled_form(self) -> Any:
        """X as the loops of `operators._numba` take it: C-ordered, or CSR as (indptr, indices, data)."""

    @abstractmethod
    def to_dense(self) -> Array:
        """Return X as an array on the host, which may be the stored one. Raise InputError if too large."""

    def to_csr(self) -> sparse.csr_array:
        """Return X in compressed sparse rows."""
        return sparse.csr_array(self.to_dense())

    def to_csc(self) -> sparse.csc_array:
        """Return X in compressed sparse columns."""
        return sparse.csc_array(self.to_dense())

    def to_host(self) -> DesignOperator:
        """Return an operator whose values are in the host's memory."""
        return self
