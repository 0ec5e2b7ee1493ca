"""Kernel values computed on a GPU. The rows stay there; indices and vectors are transferred."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexreg._utils.arrays import Array, Matrix, check_dense_size
from convexreg._utils.cuda import DeviceArray, get_cupy, upload
from convexreg._utils.threads import raise_if_cancelled
from convexreg.errors import UnsupportedError
from convexreg.operators.design import to_device
from convexreg.operators.device import DeviceOperator
from convexreg.operators.device_matrix import DeviceMatrix
from convexreg.operators.kernel.computed import FORMULA_COST, ComputedKernelOperator, compute_row_scale
from convexreg.operators.kernel.functions import RBF, Polynomial

TILE_ENTRIES = 2**25  # 268 MB in float64: enough work to hide the cost of launching it
TILE_WIDTH = 4096
MAX_PINNED_ENTRIES = 2**23
SPEEDUP = 50  # over two cores; it only weighs kernel values against SMO's steps


@dataclass(frozen=True, eq=False)
class DeviceKernelOperator(ComputedKernelOperator):
    """A computed operator whose `X` is a CuPy array. Each row is followed by its −‖x‖²/2 and a 1."""

    is_on_device = True
    single_row_cost = math.inf

    @classmethod
    def from_rows(
        cls, kernel: RBF | Polynomial, center: Array | None, uses_differences: bool, X: Matrix
    ) -> Self:
        rows = get_cupy().ones((X.shape[0], X.shape[1] + 2))
        scaled = rows[:, :-2]
        scaled[...] = to_device(X).matrix.values
        if center is not None:
            scaled -= upload(center)
        scaled *= compute_row_scale(kernel)
        if uses_differences:
            norm_terms = np.zeros(len(rows))
        else:
            norm_terms = DeviceOperator(DeviceMatrix(scaled)).compute_row_squares() / -2
        rows[:, -2] = upload(norm_terms)
        return cls(kernel, center, uses_differences, rows, norm_terms)

    def transform_rows(self, X: Matrix) -> Self:
        return self.from_rows(self.kernel, self.center, self.uses_differences, X)

    @property
    def entry_cost(self) -> float:
        return (FORMULA_COST + self.X.shape[1]) / SPEEDUP

    def take_rows(self, rows: Array | slice) -> Self:
        X = self.X[rows if isinstance(rows, slice) else upload(rows)]
        return replace(self, X=X, norm_terms=self.norm_terms[rows])

    def compute_block(self, other: Self, dtype: Any = None) -> Array:
        check_dense_size(len(self), len(other), "The kernel matrix")
        K = self._compute_tile(self.X, other._to_columns())
        return _download(K).astype(dtype or self.dtype, copy=False)

    def multiply_block(self, other: Self, coef: Array) -> Array:
        A, B, weights = self.X, other._to_columns(), upload(coef.astype(self.dtype))
        out = get_cupy().zeros((len(self), *coef.shape[1:]), np.float64)
        height = TILE_ENTRIES // min(max(len(other), 1), TILE_WIDTH)
        for rows in (slice(top, top + height) for top in range(0, len(self), height)):
            raise_if_cancelled()
            for columns in (slice(left, left + TILE_WIDTH) for left in range(0, len(other), TILE_WIDTH)):
                out[rows] += self._compute_tile(A[rows], B[columns]) @ weights[columns]
        return _download(out)

    def multiply_columns(self, indices: Array, coef: Array) -> Array:
        return self.multiply_block(self.take_rows(indices), coef)

    def get_compiled_form(self) -> tuple[Any, ...]:
        raise UnsupportedError("Compiled loops cannot read kernel values on a GPU.")

    def _to_columns(self) -> DeviceArray:
        """Return X with the last two entries set so that one product gives the exponent or the base."""
        B, kernel = self.X.copy(), self.kernel
        B[:, -1] = kernel.coef0 if isinstance(kernel, Polynomial) else B[:, -2]
        B[:, -2] = float(isinstance(kernel, RBF))
        return B

    def _compute_tile(self, A: DeviceArray, B: DeviceArray) -> DeviceArray:
        cupy, kernel = get_cupy(), self.kernel
        if self.uses_differences:
            K = cupy.zeros((len(A), len(B)), self.dtype)
            for j in range(A.shape[1] - 2):
                K -= (A[:, j, None] - B[:, j]) ** 2 / 2
        else:
            K = A @ B.T
        return cupy.power(K, kernel.degree, out=K) if isinstance(kernel, Polynomial) else cupy.exp2(K, out=K)


def _download(values: DeviceArray) -> Array:
    """Copy through CuPy's pool of pinned memory, which is faster, unless the array is too large for it."""
    cupy, size = get_cupy(), math.prod(values.shape)
    if not 0 < size <= MAX_PINNED_ENTRIES:
        return values.get()
    memory = cupy.cuda.alloc_pinned_memory(size * values.dtype.itemsize)
    return values.get(out=np.frombuffer(memory, values.dtype, size).reshape(values.shape))
