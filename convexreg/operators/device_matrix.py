"""The storage of a dense matrix on the GPU, with the arithmetic and indexing of a numpy array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexreg._utils.cuda import DeviceArray, get_cupy, upload


class DeviceMatrix:
    """A 2-D float64 array on the GPU whose other operands may be on the host or on the GPU.

    Indexing and elementwise operations return a DeviceMatrix. Matrix products and reductions return numpy
    arrays. `numpy.asarray` copies the matrix to the host.
    """

    ndim, dtype = 2, np.dtype(float)
    __array_ufunc__ = None  # the operators of numpy and CuPy defer to those below

    def __init__(self, values: Any) -> None:
        self.values: DeviceArray = upload(values, float)
        self.shape: tuple[int, int] = self.values.shape
        self.size: int = self.values.size
        get_cupy().cuda.get_current_stream().synchronize()  # other threads read it on other streams

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> DeviceMatrix:
        return DeviceMatrix(self.values.T)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.values.get(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceMatrix, (np.asarray(self),)

    def __matmul__(self, other: Any) -> NDArray[Any]:
        return (self.values @ _to_operand(other)).get()

    def __rmatmul__(self, other: Any) -> NDArray[Any]:
        return (_to_operand(other) @ self.values).get()

    def __sub__(self, other: Any) -> DeviceMatrix:
        return DeviceMatrix(self.values - _to_operand(other))

    def __mul__(self, other: Any) -> DeviceMatrix:
        return DeviceMatrix(self.values * _to_operand(other))

    def __abs__(self) -> DeviceMatrix:
        return DeviceMatrix(abs(self.values))

    def __getitem__(self, index: Any) -> Any:
        result = self.values[tuple(map(_to_operand, index)) if type(index) is tuple else _to_operand(index)]
        return DeviceMatrix(result) if result.ndim == 2 else result.get()

    def mean(self, axis: int) -> NDArray[Any]:
        """Return the means along `axis`. A matrix product is faster than CuPy's strided reduction."""
        return np.full(self.shape[axis], 1 / self.shape[axis]) @ (self.T if axis else self)


def _to_operand(value: Any) -> Any:
    if isinstance(value, DeviceMatrix):
        return value.values
    return upload(value) if isinstance(value, np.ndarray | list) else value
