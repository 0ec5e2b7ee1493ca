"""Access to CuPy, transfers between the host and the GPU, and errors of the GPU."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexreg.errors import DeviceMemoryError, InputError, UnsupportedError

type DeviceArray = Any  # a cupy.ndarray

DLPACK_CUDA_DEVICES = 2, 13  # kDLCUDA and kDLCUDAManaged


def get_cupy() -> Any:
    """Return the `cupy` module. Raise UnsupportedError if it is not installed or finds no GPU."""
    try:
        import cupy
    except ImportError as error:
        raise UnsupportedError(
            f"device='cuda' needs CuPy, which the extra 'cuda' installs. Importing it failed: {error}"
        ) from error
    return _require_gpu(cupy)


@cache
def _require_gpu(cupy: Any) -> Any:
    try:
        is_available, reason = cupy.is_available(), ""
    except RuntimeError as error:  # a missing or outdated driver
        is_available, reason = False, f" ({error})"
    if not is_available:
        raise UnsupportedError(f"device='cuda' needs an NVIDIA GPU, and CuPy finds none{reason}.")
    return cupy


def is_device_array(values: Any) -> bool:
    """Return whether `values` is a dense array in the memory of a GPU, such as CuPy's or torch's."""
    if isinstance(values, np.ndarray) or not hasattr(type(values), "__dlpack_device__"):
        return False
    is_gpu_type = hasattr(type(values), "__cuda_array_interface__")  # Arrow's method raises for some types
    return is_gpu_type and values.__dlpack_device__()[0] in DLPACK_CUDA_DEVICES


def upload(values: Any, dtype: Any = None) -> DeviceArray:
    """Return `values` as a CuPy array of `dtype`. One on the GPU is copied only if `dtype` differs."""
    cupy = get_cupy()
    if isinstance(values, cupy.ndarray):
        array = values
    elif is_device_array(values):
        array = _import_array(values)
    else:
        # `cupy.asarray` would allocate and retain a pinned buffer of the size of `values`.
        values = np.asarray(values)
        array = cupy.empty(values.shape, values.dtype, "F" if np.isfortran(values) else "C")
        array.set(values)
        cupy.cuda.get_current_stream().synchronize()  # `set` is asynchronous, and other streams read `array`
    if array.device.id != cupy.cuda.Device().id:
        raise InputError(
            f"An array is on GPU {array.device.id}, but GPU {cupy.cuda.Device().id} is in use. "
            "Choose the GPU with the environment variable CUDA_VISIBLE_DEVICES."
        )
    return array if dtype is None else array.astype(dtype, copy=False)


def _import_array(values: Any) -> DeviceArray:
    try:
        return get_cupy().from_dlpack(values.detach() if hasattr(values, "detach") else values)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(
            f"CuPy cannot read this {type(values).__name__} of {values.dtype}: {error}"
        ) from error


def download(values: Any) -> NDArray[Any]:
    """Return a host copy of an array on the GPU. Any other value is returned unchanged."""
    return upload(values).get() if is_device_array(values) else values


def to_device_of(reference: Any, values: Any) -> Any:
    """Return `values` on the GPU if the array `reference` is there, and else unchanged."""
    return upload(values) if is_device_array(reference) else values


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Replace CuPy's OutOfMemoryError by DeviceMemoryError. Also usable as a decorator."""
    try:
        yield
    except MemoryError as error:
        cupy = sys.modules.get("cupy")
        if cupy is None or not isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            raise
        raise DeviceMemoryError(
            f"The GPU has too little free memory for this data. {error} "
            "Free memory on the GPU, pass fewer rows, or pass arrays on the host with device='cpu'."
        ) from None
