"""`strict` and `nested` do not take a string for True."""

import numpy as np
import pytest

import convexreg as cr

MODEL = cr.Model(cr.Squared(), cr.L2(1))
X, Y = np.random.default_rng(0).normal(size=(2, 30))


@pytest.mark.parametrize("function", [cr.solve, cr.path])
@pytest.mark.parametrize("value", ["no", "", 0, None])
def test_solve_and_path_require_boolean_strict(function, value):
    with pytest.raises(cr.InputError, match="strict must be True or False"):
        function(MODEL, X, Y, strict=value)


@pytest.mark.parametrize("value", ["no", "", 1.0])
def test_select_requires_boolean_or_splitter_nested(value):
    with pytest.raises(cr.InputError, match="nested must be True, False"):
        cr.select([MODEL], X, Y, nested=value)


def test_select_accepts_numpy_boolean_nested():
    actual, expected = (cr.select([MODEL], X, Y, nested=value).nested for value in (np.True_, True))
    assert actual.error == expected.error
