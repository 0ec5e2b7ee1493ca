"""`Tabular`, the feature step."""

import runpy
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from typer.testing import CliRunner

import convexreg as cr
from convexreg.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples"
RIDGE = cr.Model(cr.Squared(), cr.L2(1.0), features=[cr.Tabular(), cr.Standardize()])


def make_table(row_count=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "area": rng.uniform(20, 90, row_count),
            "city": rng.choice(["Bath", "Leeds", "York"], row_count),
            "zone": pd.Categorical(rng.choice([10, 20, 70], row_count)),
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, row_count), "D"),
            "lift": rng.random(row_count) < 0.5,
        }
    )
    y = 3 * X["area"] + 40 * (X["city"] == "York") + rng.normal(size=row_count)
    X.loc[::7, "area"], X.loc[::9, "city"], X.loc[::11, "sold"] = np.nan, None, pd.NaT
    return X, y.to_numpy()


def test_to_frame_names_coefficients_in_input_units():
    X, y = make_table()
    fit = cr.solve(RIDGE, X, y)
    days = (X["sold"] - pd.Timestamp(0)).dt.days
    expected = pd.concat(
        [
            X["area"].fillna(X["area"].mean()),
            pd.get_dummies(X[["city", "zone"]].fillna({"city": X["city"].mode()[0]}), prefix_sep="="),
            days.fillna(days.mean()).rename("sold (days)"),
            X["lift"].rename("lift=True"),
        ],
        axis=1,
    ).assign(**{"(intercept)": 1.0})
    coef = fit.to_frame()["coef"]
    assert list(coef.index) == list(expected.columns)
    assert fit.predict(X) == pytest.approx(expected.to_numpy(float) @ coef.to_numpy())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_solve_with_other_frame_library_matches_pandas(convert):
    X, y = make_table()
    X["zone"] = X["zone"].cat.rename_categories(str)
    assert cr.solve(RIDGE, convert(X), y).predict(convert(X)) == pytest.approx(
        cr.solve(RIDGE, X, y).predict(X)
    )


def test_predict_matches_columns_by_name_and_categories_by_label():
    X, y = make_table()
    fit = cr.solve(RIDGE, X, y)
    changed = X.assign(zone=X["zone"].cat.reorder_categories([70, 10, 20]), extra=1).iloc[:, :0:-1]
    assert fit.predict(changed) == pytest.approx(fit.predict(X))
    assert fit.predict(X.assign(zone=X["zone"].astype(float))[:1]) == pytest.approx(fit.predict(X)[:1])
    with pytest.raises(cr.InputError, match=r"lacks the columns \['city'\]"):
        fit.predict(X.drop(columns="city"))
    with pytest.raises(cr.InputError, match="'area': 'large' is not a number"):
        fit.predict(X.assign(area="large"))


@pytest.mark.parametrize(
    ("convert", "name"),
    [
        (lambda x: x.astype("Int64"), "c"),
        (lambda x: x.astype("int64[pyarrow]"), "c"),
        (lambda x: x.astype("Sparse[float]"), "c"),
        (lambda x: x.map(lambda value: Decimal(value) / 8, na_action="ignore"), "c"),
        (lambda x: x.map("{:.0f},5 €".format, na_action="ignore"), "c"),
        (lambda x: pd.to_timedelta(x, "h"), "c (seconds)"),
        (lambda x: pd.to_datetime(x, unit="h", utc=True).dt.tz_convert("Asia/Tokyo"), "c (days)"),
        (lambda x: pd.to_datetime(x, unit="D").dt.date, "c (days)"),
    ],
)
def test_column_of_other_dtype_equals_its_numbers(convert, name):
    x = pd.Series([1, 2, np.nan, 30, 5, 9], index=list("uvwxyz"))
    X, y = convert(x).to_frame("c"), np.arange(6.0)
    fit, expected = cr.solve(RIDGE, X, y), cr.solve(RIDGE, x.to_frame(), y).predict(x.to_frame())
    assert fit.feature_names == [name]
    assert [fit.predict(X[row : row + 1])[0] for row in range(6)] == pytest.approx(expected)


def test_binned_column_has_indicator_for_each_interval():
    x = np.arange(90.0)
    fit = cr.solve(RIDGE, pd.DataFrame({"age": pd.cut(x, 30)}), x)
    assert len(fit.feature_names) == 30


def test_bootstrap_and_leave_one_out_take_table():
    X, y = make_table(24)
    assert "city=York" in cr.bootstrap(RIDGE, X, y, n=5).to_frame().index
    expected = cr.solve(RIDGE, X[1:], y[1:]).predict(X[:1])
    assert cr.select([RIDGE], X, y, cv=cr.LeaveOneOut()).predictions[:1] == pytest.approx(expected)


def test_predict_warns_of_unseen_category_and_empty_column():
    X, y = make_table()
    fit = cr.solve(RIDGE, X, y)
    with pytest.warns(UserWarning, match="Unseen categories in 'city': 'Hull'"):
        unseen = fit.predict(X.assign(city="Hull"))
    with pytest.warns(UserWarning, match="'city' has no value"):
        assert fit.predict(X.assign(city=None)) == pytest.approx(unseen)
    assert unseen == pytest.approx(fit.predict(X.assign(city=X["city"].mode()[0])))


@pytest.mark.filterwarnings("ignore:Unseen categories|Column .* has no value")
def test_select_learns_encoding_in_each_fold():
    X, y = make_table()
    folds = np.arange(len(y)) % 3
    X["rare"] = np.where(folds == 0, y, np.nan)  # empty in the training rows of fold 0
    X.loc[1, "city"] = "Hull"
    expected = np.zeros(len(y))
    for is_held_out in (folds == fold for fold in range(3)):
        expected[is_held_out] = cr.solve(RIDGE, X[~is_held_out], y[~is_held_out]).predict(X[is_held_out])
    assert cr.select([RIDGE], X, y, cv=folds).predictions == pytest.approx(expected)


def test_sample_weight_equals_repeated_rows():
    X, y = make_table()
    X, counts = X.drop(columns="id"), np.where(X["city"] == "Bath", 4, 1)
    rows = np.repeat(np.arange(len(y)), counts)
    weighted = cr.solve(RIDGE, X, y, sample_weight=counts)
    assert weighted.predict(X) == pytest.approx(cr.solve(RIDGE, X.iloc[rows], y[rows]).predict(X))


def test_saved_model_predicts_in_python_and_on_command_line(tmp_path):
    X, y = make_table()
    fit = cr.solve(RIDGE.replace(features=[cr.Tabular(drop="lift", missing=-999)]), X, y)
    cr.save(fit, tmp_path / "m.model")
    loaded = cr.load(tmp_path / "m.model")
    assert loaded.model == fit.model and loaded.predict(X) == pytest.approx(fit.predict(X))
    X.to_csv(tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "m.model"), str(tmp_path / "rows.csv")])
    assert np.array(result.stdout.split()[1:], float) == pytest.approx(fit.predict(X))


def test_solve_with_array_imputes_and_omits_empty_column():
    X = np.array([[1.0, np.nan, 2], [np.nan, np.nan, 1], [3, np.nan, 5], [5, np.nan, 0]])
    fit = cr.solve(RIDGE, X, np.arange(4.0))
    assert fit.feature_names == ["x0", "x2"]
    assert fit.predict(X) == pytest.approx(fit.predict(np.nan_to_num(X, nan=3.0)))


def test_invalid_input_raises_with_remedy():
    X, y = make_table()
    with pytest.raises(cr.InputError, match=r"'city'.*Tabular\(\)"):
        cr.solve(RIDGE.replace(features=cr.Standardize()), X, y)
    with pytest.raises(cr.InputError, match="Tabular names 'town'"):
        cr.solve(RIDGE.replace(features=cr.Tabular(drop="town")), X, y)
    with pytest.raises(cr.InputError, match=r"day or the month.*parameters of Tabular"):
        cr.solve(RIDGE, X.assign(sold="01/02/2024"), y)
    with pytest.raises(cr.InputError, match="dense array"):
        cr.solve(RIDGE, sparse.eye_array(len(y)), y)
    with pytest.raises(cr.InputError, match="decimal"):
        cr.Tabular(decimal=";")


def test_example_saves_model_and_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = runpy.run_path(str(EXAMPLES / "7_messy_table.py"))
    X, best = variables["X"], variables["best"]
    assert best.fit.to_frame().loc["area_m2", "coef"] == pytest.approx(12, rel=0.1)
    assert cr.load("rentals.model").predict(X) == pytest.approx(best.predict(X))
    assert "district=Harbour" in Path("rentals.html").read_text(encoding="utf-8")
