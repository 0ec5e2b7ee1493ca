"""The fixtures of the tests of `device="cuda"`. They use a GPU if there is one, and else `fake_cupy`."""

import sys

import pytest

import convexreg as cr
from convexreg._utils.cuda import get_cupy
from tests import fake_cupy


def detect_gpu():
    try:
        return bool(get_cupy())
    except cr.UnsupportedError:
        return False


HAS_GPU = detect_gpu()


@pytest.fixture
def cupy(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setitem(sys.modules, "cupy", fake_cupy.create_module())
    monkeypatch.setattr("convexreg.operators.kernel.device.TILE_ENTRIES", 2**16)
    monkeypatch.setattr("convexreg.operators.kernel.device.TILE_WIDTH", 128)
    return get_cupy()


@pytest.fixture
def forbid_host_kernels(cupy, monkeypatch):
    """Return a function after whose call no kernel value can be computed on the host."""
    from convexreg.operators.kernel.computed import ComputedKernelOperator

    return lambda: [
        monkeypatch.setattr(ComputedKernelOperator, name, None)
        for name in ("compute_block", "multiply_block", "multiply_columns")
    ]


@pytest.fixture
def forbid_matrix_download(cupy, monkeypatch):
    """Return a function after whose call no matrix of at least `row_count` rows can be copied to the host."""
    from convexreg.operators.device_matrix import DeviceMatrix

    def forbid(row_count):
        def download(matrix, *arguments, **options):
            assert max(matrix.shape) < row_count, f"a matrix of shape {matrix.shape} was copied to the host"
            return original(matrix, *arguments, **options)

        original = DeviceMatrix.__array__
        monkeypatch.setattr(DeviceMatrix, "__array__", download)

    return forbid
