"""numba's decorators, with a cache on disk whose failures can cost time but never correctness.

Under NUMBA_DISABLE_JIT=1, everything that they decorate runs in the interpreter.
"""

import inspect
import os
import pkgutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import numpy as np
from numba import config, njit, typeof
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import intrinsic, overload

PACKAGE = os.path.dirname(os.path.dirname(__file__))


class _LabeledCacheFile(IndexDataCacheFile):
    """Labels each data file with its source and signature, as numba's index may point to the wrong one.

    That happens when two processes take the same file number, or one stops between the index and the file.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        label, data = super().load(key) or (None, None)
        return data if label == (self._version, self._source_stamp, key) else None

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle may raise anything
            return {}


@cache
def _compute_checksum(file: str) -> int:
    """Return the CRC-32 of one of the package's source files, which may be in a zip archive."""
    return zlib.crc32(pkgutil.get_data("convexreg", os.path.relpath(file, PACKAGE)) or b"")


class _OptionalCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba would keep old code after a change to a callee in another file.
        callees = (inspect.unwrap(value) for value in function.__globals__.values() if callable(value))
        codes = (getattr(value, "__code__", None) for value in callees)
        files = sorted({code.co_filename for code in codes if code and code.co_filename.startswith(PACKAGE)})
        stamp = self._impl.locator.get_source_stamp(), *map(_compute_checksum, files)
        self._cache_file = _LabeledCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):  # such as a full disk
            super().save_overload(*arguments)


def _build_decorator(fastmath: bool | set[str]) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        if config.DISABLE_JIT:
            return np.errstate(all="ignore")(function)  # compiled code emits no floating-point warnings
        dispatcher = njit(nogil=True, fastmath=fastmath, error_model="numpy")(function)
        with suppress(Exception):  # no writable directory, or no source: each process compiles for itself
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return decorate


jit = _build_decorator({"contract", "reassoc", "nsz"})
jit_finite = _build_decorator(True)  # may also assume that no value is NaN or infinite


def jit_overload(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for a function that selects an implementation by its arguments' numba types."""

    def decorate(select_implementation: Callable[..., Any]) -> Any:
        @wraps(select_implementation)
        def function(*arguments: Any) -> Any:
            return select_implementation(*map(typeof, arguments))(*arguments)

        overload(function, jit_options=jit_options, strict=False)(select_implementation)
        return function

    return decorate


def jit_intrinsic(interpreted: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return numba's `intrinsic`, with `interpreted` as the substitute under NUMBA_DISABLE_JIT=1."""
    return lambda definition: interpreted if config.DISABLE_JIT else intrinsic(definition)
