import os
import signal
from pathlib import Path

import pytest

pytest_plugins = ["tests.device_support"]


@pytest.fixture(scope="session")
def public_data():
    """The directory of public data sets, which the project does not ship."""
    directory = Path(os.environ.get("CONVEXREG_DATA", "unset"))
    if not (directory / "course").is_dir():
        pytest.skip("set CONVEXREG_DATA to the directory of public data")
    return directory


@pytest.fixture(scope="session")
def hard_cases(public_data):
    if not (public_data.parent / "cases").is_dir():
        pytest.skip("no directory of hard cases beside CONVEXREG_DATA")
    return public_data.parent / "cases"


@pytest.fixture(autouse=True)
def keep_small_input_sparse(request, monkeypatch):
    """Small sparse input is made dense, which would leave the sparse code untested."""
    if not request.module.__name__.startswith("tests.soundness."):
        monkeypatch.setattr("convexreg.problem.preparation.MIN_SPARSE_ENTRIES", 0)


@pytest.fixture(autouse=True)
def enable_sigint():
    """A process that was started in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
