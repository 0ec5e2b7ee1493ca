"""Threads for tiled work, and the process-wide settings that threads must share with care.

BLAS is held to one thread during tiled work, so that the cores are not oversubscribed.
"""

import os
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_PARALLEL_WORK = 1.5e7  # multiply-adds; less work than this is not worth waking a thread
MAX_SINGLE_CHUNK_WORK = 2e8  # with more, each thread gets two chunks, which balances the load
MAX_CHUNK_WORK = 4e9  # of all threads together; it bounds the delay of a cancellation

_register_at_fork = getattr(os, "register_at_fork", lambda **_: None)


def create_fork_safe_lock() -> AbstractContextManager[Any]:
    """Return a reentrant lock that a fork acquires, so that no child inherits half-changed state."""
    lock = threading.RLock()
    _register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_lock = create_fork_safe_lock()
_thread = threading.local()


class _Limit(NamedTuple):
    """A limit of one BLAS thread that `limit_blas_threads` has set."""

    libraries: list[Any]
    original_counts: list[int]
    thread: int

    def restore(self) -> None:
        for library, count in zip(self.libraries, self.original_counts, strict=True):
            library.set_num_threads(count)


_limits: dict[int | None, _Limit] = {}  # by scope: a thread's identifier, or None for the whole process


@cache
def _find_blas() -> dict[bool, list[Any]]:
    """Return controllers of the loaded BLAS libraries, by whether their thread limit is per thread."""
    import scipy.linalg  # noqa: F401  (loads scipy's own BLAS, so that it is found too)
    from threadpoolctl import ThreadpoolController

    libraries = defaultdict(list)
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        name, layer = library.internal_api, getattr(library, "threading_layer", None)
        libraries[name == "mkl" or (name, layer) == ("openblas", "openmp")].append(library)
    return dict(libraries)


def _get_scopes() -> list[tuple[int | None, list[Any]]]:
    """Return the controllers, grouped by the scope that their limit has when the current thread sets it."""
    return [
        (threading.get_ident() if per_thread else None, blas) for per_thread, blas in _find_blas().items()
    ]


def _get_blas_counts(blas: list[Any]) -> list[int]:
    return [library.get_num_threads() or 1 for library in blas]


def get_thread_count() -> int:
    """Return the thread limit of BLAS, so that OMP_NUM_THREADS and joblib's limits apply here too."""
    if task_groups := getattr(_thread, "task_groups", ()):
        return task_groups[-1].thread_count
    scopes = _get_scopes()
    with _lock:
        counts = [
            max(_limits[scope].original_counts if scope in _limits else _get_blas_counts(blas))
            for scope, blas in scopes
        ]
    return max(counts, default=os.cpu_count() or 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, get_thread_count()), thread_name_prefix="convexreg")


@contextmanager
def limit_blas_threads(enabled: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread if `enabled`. Short calls gain nothing from more, and idle threads spin.

    The thread that lowers the count restores it, even if others are inside: threadpoolctl requires it.
    """
    scopes = [(scope, blas) for scope, blas in _get_scopes() if scope not in _limits] if enabled else []
    if not scopes:
        yield
        return
    limited_scopes = []
    try:
        with _lock:
            for scope, blas in scopes:
                if scope not in _limits and max(original_counts := _get_blas_counts(blas)) > 1:
                    limited_scopes.append(scope)
                    _limits[scope] = _Limit(blas, original_counts, threading.get_ident())
                    for library in blas:
                        library.set_num_threads(1)
                    if max(_get_blas_counts(blas)) > 1:  # another thread's limit overrides this one
                        _remove_limit(limited_scopes.pop())
        yield
    finally:
        with _lock:
            for scope in limited_scopes:
                _remove_limit(scope)


def _remove_limit(scope: int | None) -> None:
    if limit := _limits.pop(scope, None):
        limit.restore()


def _reset_after_fork() -> None:
    """Drop the other threads' pool and process-wide limits, which a child inherits without the threads."""
    _pool.cache_clear()
    for scope, limit in list(_limits.items()):
        if limit.thread != threading.get_ident():
            if scope is None:
                limit.restore()
            del _limits[scope]


_register_at_fork(after_in_child=_reset_after_fork)


@contextmanager
def suppress_warnings(pattern: str = "") -> Iterator[None]:
    """Ignore the warnings that match `pattern`, in this thread only. `catch_warnings` is not thread-safe."""
    threads, filters = {threading.get_ident()}, warnings.filters
    matcher = SimpleNamespace(match=lambda text: threading.get_ident() in threads and re.match(pattern, text))
    warning_filter = "ignore", matcher, Warning, None, 0
    try:
        filters.insert(0, warning_filter)  # type: ignore[attr-defined]
        yield
    finally:
        threads.clear()  # another thread may have copied the list
        with suppress(ValueError):
            filters.remove(warning_filter)  # type: ignore[attr-defined]


@contextmanager
def mark_as_worker() -> Iterator[None]:
    """Mark this thread as one of several that share the cores: `parallel_map` then runs serially."""
    previous, _thread.is_worker = is_worker(), True
    try:
        yield
    finally:
        _thread.is_worker = previous


def is_worker() -> bool:
    """Return whether this thread is inside `mark_as_worker`."""
    return getattr(_thread, "is_worker", False)


class TaskGroup:
    """The tasks that other threads run for a `with` block. None outlives it, even on Ctrl-C or an error.

    They inherit the creating thread's `thread_count` and its serial BLAS, which may be set per thread.
    """

    def __init__(self) -> None:
        self.is_cancelled = False
        self.thread_count = get_thread_count()
        self._is_serial = any(
            scope is not None and max(_get_blas_counts(blas)) == 1 for scope, blas in _get_scopes()
        )
        self._ancestry = (*getattr(_thread, "task_groups", ()), self)
        self._running_threads: set[int] = set()
        self._condition = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_cancelled = True
        with self._condition:
            self._condition.wait_for(lambda: self._running_threads <= {threading.get_ident()})

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return function(*arguments), run in the calling thread as a task of this group."""
        previous = getattr(_thread, "task_groups", ())
        try:
            with self._condition:
                self._running_threads.add(threading.get_ident())
            _thread.task_groups = self._ancestry
            raise_if_cancelled()
            with limit_blas_threads(enabled=self._is_serial):
                return function(*arguments)
        finally:
            _thread.task_groups = previous
            with self._condition:
                self._running_threads.discard(threading.get_ident())
                self._condition.notify_all()


def raise_if_cancelled() -> None:
    """Raise CancelledError if this thread's task group has exited. Long loops call it, to stop on Ctrl-C."""
    for group in getattr(_thread, "task_groups", ()):
        if group.is_cancelled:
            raise CancelledError


def split_range(length: int, cost: float, chunk_count: int | None = None) -> list[slice]:
    """Split range(length) into chunks for `parallel_map`, given the `cost` of an item in multiply-adds."""
    work = length * cost
    if work < MIN_PARALLEL_WORK:
        chunk_count = 1
    elif chunk_count is None:
        chunks_per_thread = (2 if work > MAX_SINGLE_CHUNK_WORK else 1) + int(work / MAX_CHUNK_WORK)
        chunk_count = get_thread_count() * chunks_per_thread
    step = -(-length // chunk_count) or 1
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return [function(item) for item in items], computed on all cores. An error cancels the rest."""
    raise_if_cancelled()
    if len(items) < 2 or is_worker():
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending = list(enumerate(items))[::-1]

    def process_pending() -> None:
        with mark_as_worker():
            try:
                while task := _pop_or_none(pending):
                    raise_if_cancelled()
                    results[task[0]] = function(task[1])
            finally:
                pending.clear()

    with limit_blas_threads(), TaskGroup() as group:
        futures = [
            _pool().submit(group.run, process_pending) for _ in range(min(group.thread_count, len(items)) - 1)
        ]
        process_pending()
        for future in wait([future for future in futures if not future.cancel()]).done:
            future.result()
    return results


def _pop_or_none(pending: list[Item]) -> Item | None:
    try:
        return pending.pop()
    except IndexError:
        return None
