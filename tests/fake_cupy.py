"""A substitute for CuPy on numpy.

Like CuPy's, its arrays raise an error if they are mixed with numpy's or converted implicitly. Uninitialized
memory holds NaN or a large index.
"""

from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


def unwrap(value):
    if isinstance(value, tuple | list):
        return type(value)(map(unwrap, value))
    if isinstance(value, dict):
        return {name: unwrap(each) for name, each in value.items()}
    if isinstance(value, np.ndarray):
        raise TypeError("a numpy array was combined with an array on the device")
    return value.values if isinstance(value, FakeArray) else value


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return FakeArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def wrap_function(function):
    return lambda *arguments, **options: wrap(function(*unwrap(arguments), **unwrap(options)))


class FakeArray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        if name.startswith("__") or name == "values":
            raise AttributeError(name)
        value = getattr(self.values, name)
        return wrap_function(value) if callable(value) else wrap(value)

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a numpy array")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return wrap_function(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        return wrap_function(function)(*arguments, **options)

    def __getitem__(self, index):
        return wrap(self.values[unwrap(index)])

    def __setitem__(self, index, value):
        self.values[unwrap(index)] = unwrap(value)

    def __len__(self):
        return len(self.values)

    def __bool__(self):
        return bool(self.values)

    def __float__(self):
        return float(self.values)

    def __int__(self):
        return int(self.values)

    def __dlpack_device__(self):
        return 2, 0

    @property
    def __cuda_array_interface__(self):
        return self.values.__array_interface__

    device = SimpleNamespace(id=0)

    def get(self, stream=None, out=None):
        out = np.empty(self.values.shape, self.values.dtype) if out is None else out
        np.copyto(out, self.values, casting="no")
        return out

    def set(self, values):
        assert values.shape == self.values.shape
        np.copyto(self.values, values, casting="no")


class OutOfMemoryError(MemoryError):
    pass


def allocate(shape, dtype=float, order="C"):
    kind = np.dtype(dtype).kind
    return FakeArray(
        np.full(shape, np.nan if kind == "f" else np.iinfo(dtype).max if kind == "i" else 1, dtype, order)
    )


def create_module():
    def create_stream(**_):
        return SimpleNamespace(synchronize=lambda: None)

    module = module_from_spec(ModuleSpec("cupy", None))
    module.__getattr__ = lambda name: wrap_function(getattr(np, name))
    module.__path__, module.__file__ = [], __file__
    module.is_available, module.ndarray, module.empty = lambda: True, FakeArray, allocate
    module.cuda = SimpleNamespace(
        Device=lambda: SimpleNamespace(id=0),
        alloc_pinned_memory=bytearray,
        get_current_stream=create_stream,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    )
    return module
