"""Dask, which is an extra, and the scheduler that --scheduler names."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from convexreg.errors import InputError, UnsupportedError

CONNECT_TIMEOUT_SECONDS = 10


def import_dask_module(module: str, feature: str) -> Any:
    """Import `module`, or raise UnsupportedError that says that `feature` needs Dask."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnsupportedError(f"{feature} needs Dask, which the extra 'dask' installs: {error}") from error


@contextmanager
def connect_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a client of the scheduler, on which Dask collections then run. None without an address."""
    if address is None:
        yield None
        return
    distributed = import_dask_module("distributed", "--scheduler")
    try:
        # A default client that fails to connect would leave Dask's configuration changed.
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client, import_dask_module("dask", "--scheduler").config.set(scheduler=client):
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no workers.")
        yield client
