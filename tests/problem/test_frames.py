"""Frames of every library give one result, and rows with different indexes are never paired."""

import datetime
import decimal
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold

import convexreg as cr
from convexreg.problem.dataset import read_matrix

RANDOM = np.random.default_rng(4)
FRAME = pd.DataFrame(RANDOM.normal(size=(40, 3)), columns=["u", "v", "w"])
Y = FRAME @ [3.0, 0.0, -1.0] + RANDOM.normal(size=40)
WEIGHTS = pd.Series(RANDOM.integers(1, 4, 40))
RIDGE = cr.Model(cr.Squared(), cr.L2(2.0))
LIBRARIES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "Table": lambda table: table,
    "RecordBatch": lambda table: table.to_batches()[0],
    "Dask": lambda table: dd.from_pandas(table.to_pandas(), 2),
}


def solve_table(library, **columns):
    with dask.config.set({"dataframe.convert-string": False}):  # or Dask converts decimals to text
        X = LIBRARIES[library](pa.table({"u": FRAME["u"], **columns}))
    return cr.solve(RIDGE, X, dd.from_pandas(Y, 2) if library == "Dask" else Y)


@pytest.mark.parametrize("library", LIBRARIES)
def test_solve_reads_every_numeric_dtype(library):
    counts = RANDOM.integers(0, 9, 40)
    amounts = [decimal.Decimal(int(count)) ** 2 / 4 for count in counts]
    fit = solve_table(library, count=pa.array(counts, pa.uint8()), flag=counts > 4, amount=amounts)
    expected = cr.solve(RIDGE, np.c_[FRAME["u"], counts, counts > 4, counts**2 / 4], Y)
    assert fit.feature_names == ["u", "count", "flag", "amount"]
    assert_allclose(fit.coef, expected.coef)


INVALID_COLUMNS = {
    "date": pa.array([datetime.date(2001, 2, 3)] * 40),
    "timestamp": pa.array(range(40), pa.timestamp("ms", "UTC")),
    "duration": pa.array(range(40), pa.duration("ms")),
    "time": pa.array([datetime.time(4, 5)] * 40),
    "text category": pa.array(["1", "7"] * 20).dictionary_encode(),
    "digits": pa.array(["01234", "98765"] * 20),
    "null number": pa.array([None, *range(39)]),
    "null boolean": pa.array([None, *[True] * 39]),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", INVALID_COLUMNS)
def test_solve_names_a_column_that_holds_no_numbers(library, kind):
    with pytest.raises(cr.InputError, match="olumn 'code'"):
        solve_table(library, code=INVALID_COLUMNS[kind])


@pytest.mark.parametrize("library", [name for name in LIBRARIES if name != "polars"])
@pytest.mark.parametrize("categories", [[3, 8], [0.5, 2.5], [True, False]])
def test_solve_rejects_numeric_categories(library, categories):
    with pytest.raises(cr.InputError, match="Column 'code'"):
        solve_table(library, code=pa.array(categories * 20).dictionary_encode())


def test_read_matrix_of_wide_integers_and_mixed_objects():
    assert_array_equal(read_matrix(pl.DataFrame({"a": pl.Series([2**70], dtype=pl.Int128)})), [[2.0**70]])
    assert_array_equal(read_matrix(pd.DataFrame({"a": [1, 2.5, True]}, dtype=object)), [[1], [2.5], [1]])


def test_solve_keeps_arrow_columns_but_not_an_unnamed_pandas_index():
    shuffled = FRAME.sample(frac=1, random_state=0)
    assert cr.solve(RIDGE, pa.Table.from_pandas(shuffled), Y).feature_names == ["u", "v", "w"]
    assert cr.solve(RIDGE, pa.Table.from_pandas(FRAME.set_index("u")), Y).feature_names == ["v", "w", "u"]


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: pa.chunked_array([array]), pl.Series])
def test_solve_finds_a_null_among_encoded_labels(wrap):
    labels = pa.array(["a", "b", None, "a"] * 10).dictionary_encode()
    with pytest.raises(cr.InputError, match=r"missing value .* at row 2"):
        cr.solve(cr.svm(), FRAME, wrap(labels))


def test_solve_rejects_a_lazy_polars_frame():
    with pytest.raises(cr.InputError, match="collect"):
        cr.solve(RIDGE, pl.from_pandas(FRAME).lazy(), Y)


def test_read_matrix_keeps_sparse_columns_sparse():
    frame = pd.get_dummies(FRAME[["u"]].assign(shop=np.arange(40) % 7), columns=["shop"], sparse=True)
    frame["ones"] = pd.arrays.SparseArray(np.where(np.arange(40) < 3, 5, 1), fill_value=1)
    matrix = read_matrix(frame)
    assert sparse.issparse(matrix)
    assert_array_equal(matrix.toarray(), frame.to_numpy(float))
    frame["gaps"] = pd.arrays.SparseArray([1.0, np.nan] * 20)
    with pytest.raises(cr.InputError, match="NaN at row 1, column 'gaps'"):
        read_matrix(frame)


ENTRY_POINTS = {
    "solve": lambda *data, **options: cr.solve(RIDGE, *data, **options),
    "path": lambda *data, **options: cr.path([RIDGE], *data, **options),
    "grid": lambda *data, **options: cr.grid(RIDGE, *data, **options),
    "select": lambda *data, **options: cr.select([RIDGE], *data, **options),
    "compare": lambda *data, **options: cr.compare(RIDGE, *data, **options),
    "formulate": lambda *data, **options: cr.formulate(RIDGE, *data, **options),
    "certify": lambda *data, **options: cr.certify(RIDGE, *data, coef=[0, 0, 0], **options),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_point_rejects_different_indexes(name):
    with pytest.raises(cr.InputError, match="index of y differs from the index of X: row 0 has the label 39"):
        ENTRY_POINTS[name](FRAME, Y[::-1])
    with pytest.raises(cr.InputError, match="index of sample_weight differs from the index of y"):
        ENTRY_POINTS[name](FRAME.to_numpy(), Y, sample_weight=WEIGHTS.set_axis(range(1, 41)))


def test_select_rejects_groups_with_a_different_index():
    with pytest.raises(cr.InputError, match="index of groups"):
        cr.select([RIDGE], FRAME, Y, cv=GroupKFold(3), groups=WEIGHTS.sort_values())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.RangeIndex(40), pd.Index(range(40), dtype="Int16", name="id")),
        (pd.Index([1.0, np.nan] * 20), pd.Index([1, np.nan] * 20, dtype=object)),
        (pd.MultiIndex.from_product([range(20), ["a", "b"]]),) * 2,
    ],
)
def test_solve_accepts_equal_labels(first, second):
    fit = cr.solve(RIDGE, FRAME.set_axis(first), Y.set_axis(second))
    assert_allclose(fit.coef, cr.solve(RIDGE, FRAME.to_numpy(), Y.to_numpy()).coef)


@pytest.mark.parametrize("name", ["solve", "path", "grid", "select"])
def test_entry_point_rejects_different_indexes_on_dask(name):
    X, y, weights = (dd.from_pandas(values, 2) for values in (FRAME, Y, WEIGHTS))
    with pytest.raises(cr.InputError, match="index of y differs"):
        ENTRY_POINTS[name](X, y.map_partitions(pd.Series.sort_values))
    with pytest.raises(cr.InputError, match="index of sample_weight differs"):
        ENTRY_POINTS[name](X, y, sample_weight=weights.reset_index(drop=True))
    with pytest.raises(cr.InputError, match="index of sample_weight differs"):
        ENTRY_POINTS[name](da.from_array(FRAME.to_numpy(), (20, 3)), y, sample_weight=WEIGHTS[::-1])


def test_solve_on_arrays_imports_no_frame_library():
    code = (
        "import sys, numpy as np, convexreg as cr;"
        "cr.solve(cr.Model(cr.Squared(), cr.L2(1)), np.eye(4), [1, 2, 3, 4]).predict(np.eye(4));"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"narwhals", "pandas", "polars", "pyarrow"} & set(modules)
