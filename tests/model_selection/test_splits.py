"""The splitters, and the other forms of `cv`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit

import convexreg as cr
from tests.bank import make_regression


@pytest.mark.parametrize("value", ["no", "False", 0, 42, None])
@pytest.mark.parametrize(
    ("splitter", "name"), [(cr.VFold, "shuffle"), (cr.VFold, "stratify"), (cr.HoldOut, "shuffle")]
)
def test_splitter_rejects_a_flag_that_is_no_boolean(splitter, name, value):
    with pytest.raises(cr.InputError, match=f"{splitter.__name__}'s {name} must be True or False"):
        splitter(**{name: value})


def test_splitter_accepts_a_numpy_boolean():
    assert cr.VFold(2, shuffle=np.False_).make_folds(4, None).validation_rows.tolist() == [0, 1, 2, 3]


RIDGES = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (0.1, 30)]
X, Y = make_regression(40)


@pytest.mark.parametrize("cv", [cr.HoldOut(7), cr.HoldOut(count=7), cr.HoldOut(np.int64(7), shuffle=False)])
def test_hold_out_takes_a_count(cv):
    assert "count=7" in repr(cv) and len(cr.select(RIDGES, X, Y, cv=cv).validation_rows) == 7


@pytest.mark.parametrize(
    "arguments",
    [{"fraction": 0}, {"fraction": 1.0}, {"count": 2.5}, {"fraction": 0.3, "count": 5}, {"count": 40}],
)
def test_hold_out_rejects_an_invalid_size(arguments):
    with pytest.raises(cr.InputError, match=r"HoldOut|none to train on"):
        cr.select(RIDGES, X, Y, cv=cr.HoldOut(**arguments))


@pytest.mark.parametrize("convert", [np.array, list, pd.Series, lambda values: values.astype(float)])
@pytest.mark.parametrize(
    "numbers", [np.arange(40) % 3 * 5 + 1, np.arange(40) % 4 - 1, np.arange(40) // 30 - 1]
)
def test_select_with_fold_numbers_matches_predefined_split(numbers, convert):
    actual, expected = (cr.select(RIDGES, X, Y, cv=cv) for cv in (convert(numbers), PredefinedSplit(numbers)))
    np.testing.assert_allclose(actual.fold_errors, expected.fold_errors)
    np.testing.assert_array_equal(actual.validation_rows, np.flatnonzero(numbers >= 0))


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ([0, 1], "40 rows but cv has 2"),
        (np.arange(40) / 2, "0.5 at row 1"),
        (np.arange(40) - 2, "-2 at row 0"),
        (np.ones(40), "on every row"),
        (np.r_[np.nan, np.arange(39) % 2], "NaN at row 0"),
    ],
)
def test_select_rejects_invalid_fold_numbers(numbers, message):
    with pytest.raises(cr.InputError, match=message):
        cr.select(RIDGES, X, Y, cv=numbers)


def test_select_rejects_fold_numbers_with_another_index():
    with pytest.raises(cr.InputError, match="index of cv"):
        cr.select(RIDGES, pd.DataFrame(X), Y, cv=pd.Series(np.arange(40) % 3)[::-1])


def test_select_nested_takes_fold_numbers_as_outer_folds_only():
    numbers = np.arange(40) % 3
    assert len(cr.select(RIDGES, X, Y, cv=2, nested=numbers).nested.by_fold) == 3
    with pytest.raises(cr.InputError, match="needs a splitter"):
        cr.select(RIDGES, X, Y, cv=numbers, nested=True)
