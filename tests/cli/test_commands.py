"""`convexreg fit`, `predict` and `compare`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import convexreg as cr
from convexreg.cli import app, comparing
from convexreg.cli.terminal import announce_compilation

FILE = Path(__file__).parents[1] / "fixtures" / "houses.csv"
HOUSES = pd.read_csv(FILE)
NUMERIC = ["area_m", "rooms", "slope", "share_pct"]
ONLY_NUMERIC = "--drop sold --drop city --drop garden"


def run(*parts, status=0):
    words = [word for part in parts for word in (part.split() if isinstance(part, str) else [str(part)])]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == status, result.output
    return result


def run_json(*parts, status=0):
    return json.loads(run(*parts, "--json", status=status).stdout)


def test_help_and_version_import_no_numerical_library():
    assert run("--version").stdout == f"convexreg {cr.__version__}\n"
    script = (
        "import sys, convexreg.cli as c; c.app(['fit', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    words = subprocess.check_output([sys.executable, "-c", script]).decode("ascii").split()
    assert "--target" in words and not {"numpy", "pandas", "pyarrow", "numba"} & set(words)


def test_fit_prints_model_errors_coefficients_and_certificate():
    text = run("fit", FILE, "--target price").stdout
    for part in "the best of 50", "Validation mean squared error", "baseline", "city=Bath", "optimal: gap":
        assert part in text
    assert "'id' is left out: it looks like an identifier" in text


@pytest.mark.parametrize("dense_entries", [10**7, 0], ids=["dense", "sparse"])
@pytest.mark.parametrize(("cv", "splitter"), [("5", cr.VFold(5)), ("loo", cr.VFold(30))])
def test_fit_imputes_inside_each_fold(tmp_path, monkeypatch, dense_entries, cv, splitter):
    monkeypatch.setattr("convexreg.tabular.schema.MAX_DENSE_INDICATOR_ENTRIES", dense_entries)
    rng, file = np.random.default_rng(0), tmp_path / "gaps.csv"
    table = pd.DataFrame(
        {"x": rng.exponential(size=30), "two": [*"ab"] * 15, "many": [*"cdefghijklmnopq"] * 2}
    )
    table["y"] = table["x"] + (table["two"] == "a") + rng.normal(size=30)
    for name, rows in ("x", [0, 7, 8, 20]), ("two", [3, 4, 11]), ("many", [1, 12, 25]):
        table.loc[rows, name] = np.nan
    table.to_csv(file, index=False)

    errors = []
    for train, test in splitter.make_folds(30, None):
        training_rows = table.iloc[train]
        filled = table.fillna(
            {"x": training_rows["x"].mean()} | training_rows[["two", "many"]].mode().iloc[0].to_dict()
        )
        X = pd.get_dummies(filled, dtype=float).drop(columns=["y", "two_a"]).to_numpy()
        reference = make_pipeline(StandardScaler(), Ridge(3)).fit(X[train], training_rows["y"])
        errors += list(reference.predict(X[test]) - table["y"].iloc[test])
    result = run_json("fit", file, "--target y --lam 3 --cv", cv, "--save", tmp_path / "model")
    assert result["validation"]["error"] == pytest.approx(np.mean(np.square(errors)))

    plain = run_json("fit", file, "--target y --lam 3")
    assert result["declaration"] == plain["declaration"]
    assert result["coefficients"] == pytest.approx(plain["coefficients"])
    loaded = cr.load(tmp_path / "model").predict(table)
    assert np.mean((loaded - table["y"]) ** 2) == pytest.approx(plain["training"]["error"])


def test_fit_standardizes_inside_each_fold():
    result = run_json("fit", FILE, "--target price --lam 3 --cv 5 --shuffle", ONLY_NUMERIC)["validation"]
    folds, y = list(cr.VFold(5).make_folds(len(HOUSES), None)), HOUSES["price"]
    for name, reference in (
        ("error", make_pipeline(StandardScaler(), Ridge(3))),
        ("baseline", DummyRegressor()),
    ):
        assert result[name] == pytest.approx(
            np.mean((cross_val_predict(reference, HOUSES[NUMERIC], y, cv=folds) - y) ** 2)
        )


@pytest.mark.parametrize("options", ["--lam 2", "--budget 5 --no-standardize", "--model svr --C 100"])
def test_fit_coefficients_in_file_units_reproduce_predictions(tmp_path, options):
    result = run_json("fit", FILE, "--target price --save", tmp_path / "m", options)
    features = pd.get_dummies(HOUSES, columns=["city", "garden"], prefix_sep="=")
    features["sold (days)"] = (pd.to_datetime(HOUSES["sold"]) - pd.Timestamp(0)).dt.days
    expected = result["intercept"] + sum(features[name] * w for name, w in result["coefficients"].items())
    header, *lines = run("predict", tmp_path / "m", FILE).stdout.splitlines()
    predictions = list(map(float, lines))
    assert header == "prediction"
    np.testing.assert_allclose(predictions, expected, rtol=1e-9)
    np.testing.assert_array_equal(cr.load(tmp_path / "m").predict(HOUSES.iloc[:, ::-1]), predictions)


@pytest.mark.parametrize(
    ("options", "declared"),
    [
        ("--target price --model lasso --cv holdout", "L1(lam="),
        ("--target price --model lasso --budget 7", "L1Ball(budget=7.0)"),
        ("--target price --model elastic-net --lam 2 --cv 3", "L1(lam=2.0), L2("),
        ("--target price --model subset --cv 3", "Sparsity(k="),
        ("--target price --model svr --kernel poly --degree 2 --cv 3", "Polynomial(degree=2"),
        ("--target price --kernel rbf --lam 1 --cv loo", "L2(lam=1.0), kernel=RBF"),
        ("--target garden --C 2", "Logistic(), L2(lam=0.25)"),
        ("--target city --model logistic --penalty l1 --cv 3", "Logistic(), L1("),
        ("--target city --model svm --kernel rbf --cv 0.3", "kernel=RBF"),
        ("--target city --model svm --C 1 --class bath --class york", "Hinge()"),
    ],
)
def test_fit_and_predict_for_every_model(tmp_path, options, declared):
    result = run_json("fit", FILE, options, "--save", tmp_path / "m")
    assert declared in result["declaration"] and result["certificate"]["verdict"] == "optimal"
    assert (result["validation"] is not None) == ("--cv" in options)
    assert "Certificate of" in run("fit", FILE, options).stdout
    predicted = run_json("predict", tmp_path / "m", FILE)
    assert len(predicted["predictions"]) == len(HOUSES)
    assert "--class" in options or predicted["test"] == pytest.approx(result["training"])


def test_predict_with_model_saved_from_python(tmp_path):
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1.0)), HOUSES[NUMERIC[::-1]], HOUSES["price"])
    cr.save(fit, tmp_path / "m")
    run("predict", tmp_path / "m", FILE, "--output", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["prediction"], fit.predict(HOUSES))
    HOUSES.assign(rooms=None).to_csv(tmp_path / "gaps.csv")
    assert "no value to fill in" in run("predict", tmp_path / "m", tmp_path / "gaps.csv", status=2).stderr


def test_fit_and_predict_escape_user_text(tmp_path):
    table = tmp_path / "[red]table.csv"
    table.write_text(
        "[bold]x\x1b[2J,y\n" + "".join(f"{x},{'=1+1' if x < 5 else '@SUM(A1)'}\n" for x in range(9))
    )
    text = run("fit", table, "--target y --model svm --C 10 --save", tmp_path / "m").stdout
    assert "[red]table" in text and "[bold]x" in text and "\x1b" not in text
    assert set(run("predict", tmp_path / "m", table).stdout.split()) == {"prediction", "'=1+1", "'@SUM(A1)"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Name the column to predict with --target"),
        ("--target city --model ridge", "holds text"),
        ("--target price --model svm --lam 1", "--lam does not apply"),
        ("--target price --gamma 1", "--gamma does not apply"),
        ("--target price --lam 1 --budget 1", "both set the strength"),
        ("--target price --lam -1", "lam must be zero or positive"),
        ("--target price --cv many", "--cv takes"),
        ("--target price --cv 41", "more folds"),
        ("--target price --save no/such/directory/m", "there is no directory"),
        ("--target city --class Paris", "no class 'Paris'"),
    ],
)
def test_fit_with_invalid_input_exits_with_2(options, message):
    assert message in run_json("fit", FILE, options, status=2)["error"]


def test_fit_rejects_missing_file_and_overwriting_input(tmp_path):
    assert "No such file" in run("fit", tmp_path / "none.csv", status=2).stderr
    assert "not a convexreg model file" in run("predict", FILE, FILE, status=2).stderr
    table = Path(shutil.copy(FILE, tmp_path))
    assert "would destroy it" in run("fit", table, "--target price --save", table, status=2).stderr
    assert table.read_bytes() == FILE.read_bytes()


def test_fit_uncertified_exits_with_1_and_saves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("convexreg.certificate.bound._iterate_lower_bounds", lambda *_: [(np.float64(0), {})])
    result = run_json("fit", FILE, "--target garden --model svm --C 1 --save", tmp_path / "m", status=1)
    assert result["certificate"]["verdict"] == "failed" and not (tmp_path / "m").exists()


def test_internal_error_exits_with_3_without_traceback(monkeypatch):
    monkeypatch.delenv("CONVEXREG_TRACEBACK", raising=False)
    monkeypatch.setattr("convexreg.cli.fitting.solve", lambda *_, **__: 1 / 0)
    assert "ZeroDivisionError" in run("fit", FILE, "--target price --lam 1", status=3).stderr


def test_compare_reports_agreement_and_disagreement(monkeypatch):
    command = "compare", FILE, "--target garden --model svm --C 1"
    solved = [row for row in run_json(*command)["solvers"] if row["verdict"] == "optimal"]
    assert {"smo", "clarabel"} <= {row["solver"] for row in solved}
    assert [row["objective"] for row in solved] == pytest.approx([solved[0]["objective"]] * len(solved))
    assert "--class" in run("compare", FILE, "--target city", status=2).stderr
    monkeypatch.setattr(
        comparing, "compare", lambda *a, **k: cr.compare(*a, **k).assign(agreement="disagree")
    )
    assert "Certified answers disagree" in run(*command, "--solver smo", status=1).stderr


def test_announce_compilation_prints_once(capsys):
    from numba import njit

    double = njit(lambda x: 2 * x)
    for announcements in 1, 0:
        with announce_compilation():
            assert (double(1), double(1.5)) == (2, 3)
        assert capsys.readouterr().err.count("Compiling") == announcements


@pytest.mark.parametrize(
    ("file", "options", "rows", "features"),
    [
        ("tables/Auto.csv", "--target mpg", 397, 7),
        ("tables/Default.xlsx", "--target default", 10_000, 3),
        ("tables/bank.csv", "--target y", 4521, 48),
        ("tables/penguins.csv", "--target species", 344, 8),
        ("tables/winequality-red.csv", "--target quality", 1599, 11),
        ("tables/california_housing.csv.gz", "--target median_house_value", 20_640, 13),
        ("tables/diamonds.csv.gz", "--target price", 53_940, 26),
        ("textbook/Hitters.csv", "--target Salary", 263, 19),
        ("textbook/prostate.data", "--target lpsa --drop train", 97, 8),
        ("course/in.dta", "--target last", 35, 2),
        ("course/hw4_train.dat", "--target 3 --model logistic", 200, 2),
    ],
)
def test_fit_reads_public_tables_without_options(public_data, file, options, rows, features):
    result = run_json("fit", public_data / file, options, "--lam 1")
    assert (result["rows"], result["features"]) == (rows, features)
    assert result["training"]["error"] < result["training"]["baseline"]


@pytest.mark.parametrize(
    ("training", "test", "options", "rows", "error"),
    [
        ("tables/adult.data.gz", "tables/adult.test.gz", "--target last --lam 1", 16_281, 0.155),
        ("bench/a9a.gz", "bench/a9a.t.gz", "--model logistic --lam 1", 16_281, 0.155),
    ],
)
def test_predict_on_public_test_files(public_data, tmp_path, training, test, options, rows, error):
    run("fit", public_data / training, options, "--save", tmp_path / "m")
    result = run_json("predict", tmp_path / "m", public_data / test)
    assert len(result["predictions"]) == rows and result["test"]["error"] < error


def test_fit_reproduces_published_results(public_data, tmp_path):
    options = "--model svm --kernel rbf --C 1 --no-standardize"
    heart = run_json("fit", public_data / "libsvm/heart_scale", options)
    assert heart["certificate"]["primal"] == pytest.approx(100.87729, rel=2e-6)
    run("fit", public_data / "libsvm/svmguide1", options, "--save", tmp_path / "m")
    result = run_json("predict", tmp_path / "m", public_data / "libsvm/svmguide1.t")
    assert result["test"]["error"] == pytest.approx(1 - 2677 / 4000)
    subset = run_json("fit", public_data / "textbook/Hitters.csv", "--target Salary --model subset --k 7")
    assert subset["certificate"]["primal"] == pytest.approx(25906548, abs=1)


def write_table(directory, name, text):
    (directory / name).write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
    return directory / name


def test_predict_rejects_point_after_training_on_decimal_commas(tmp_path):
    rows = "area;rooms;price / 1.200;2,5;120 / 1.500;3,5;150 / 2.100;1,5;210 / 3.000;4,5;300"
    run(
        "fit",
        write_table(tmp_path, "a.tsv", rows.replace(";", "\t")),
        "--target price --lam 1e-6 --save",
        tmp_path / "m",
    )
    new = write_table(tmp_path, "b.tsv", "area\trooms / 1.500\t3")
    assert "--decimal" in run_json("predict", tmp_path / "m", new, status=2)["error"]
    assert run_json("predict", tmp_path / "m", new, "--decimal ,")["predictions"] == pytest.approx(
        [150], rel=1e-4
    )


def test_fit_ignores_lists_when_inferring_decimal_mark(tmp_path):
    picks = ['"1,2"', "3", '"2,3"', "none", "none", "other", "other"]
    rows = " / ".join(f"{pick},{1.25 * k:.3f},{2.5 * k}0" for k, pick in enumerate(picks, start=1))
    file = write_table(
        tmp_path, "a.csv", "pick,km,y / " + rows.replace("50 /", "500 /").replace(".00 ", ".000 ")
    )
    assert run_json("fit", file, "--target y --drop pick --lam 1e-9")["coefficients"]["km"] == pytest.approx(
        2
    )


def test_fit_matches_missing_marker_by_value(tmp_path):
    file = write_table(tmp_path, "a.csv", "x,y / 1.0,1 / 2.0,2 / -999.0,3 / 4.0,4 / 5.0,5")
    assert run_json("fit", file, "--target y --lam 1e-9 --missing -999")["training"]["error"] < 1e-12


def test_notes_count_merged_and_skipped_rows(tmp_path):
    file = write_table(tmp_path, "a.csv", "a,b,y / 1,2,cat / 2,1,cat / 3,5,Cat / 4,3,dog / 5,1,dog")
    assert "merged" in " ".join(run_json("fit", file, "--target y --lam 1 --save", tmp_path / "m")["notes"])
    result = run_json("predict", tmp_path / "m", write_table(tmp_path, "b.csv", "a,b / , / 1,2 / 4,3 / ,"))
    assert [label is None for label in result["predictions"]] == [True, False, False, True]
    assert result["rows"] == 4 and result["notes"] == ["Rows with an empty prediction: 2."]


def test_fit_reads_two_digit_year_in_fixed_century_or_rejects_it(tmp_path):
    dates = "15/03/70", "15/03/99", "15 Mar 01", "15/03/29 10:00"
    rows = "born,y / " + " / ".join(
        f"{date},{year}" for date, year in zip(dates, (70, 99, 101, 129), strict=True)
    )
    result = run_json("fit", write_table(tmp_path, "a.csv", rows), "--target y --lam 1e-9")
    assert result["coefficients"]["born (days)"] == pytest.approx(1 / 365.25, rel=1e-3)
    ambiguous = write_table(tmp_path, "b.csv", rows.replace("/70", "/65"))
    assert "four digits" in run_json("fit", ambiguous, "--target y", status=2)["error"]


def test_fit_rejects_invalid_row_that_starts_like_data_with_hash(tmp_path):
    file = write_table(tmp_path, "a.xlsx.csv", "tag,x,y / #1,1,1 / #2,4,1,200 / #3,2,5 / #4,3,3 / #5,7,2")
    assert "Row 3 has the wrong number" in run_json("fit", file, "--target y", status=2)["error"]


def test_fit_keeps_order_of_rows_sorted_by_date(tmp_path):
    walk = np.random.default_rng(0).normal(size=200).cumsum()
    pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200), "y": walk}).to_csv(
        tmp_path / "a.csv", index=False
    )
    command = "fit", tmp_path / "a.csv", "--target y --kernel rbf --gamma 100 --lam 0.1 --cv 10"
    ordered, shuffled = (run_json(*command, option)["validation"] for option in ("", "--shuffle"))
    assert "shuffle=False" in ordered["cv"] and ordered["error"] > 3 * shuffled["error"]


def test_predict_reads_booleans_as_numbers(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 4, 3], "flag": [True, False, True, False]})
    cr.save(fit := cr.solve(cr.Model(cr.Squared()), frame, [1, 2, 5, 3]), tmp_path / "m")
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert run_json("predict", tmp_path / "m", tmp_path / "a.csv")["predictions"] == pytest.approx(
        fit.predict(frame)
    )


def test_loaded_model_rejects_unseen_category(tmp_path):
    run("fit", FILE, "--target price --lam 1 --save", tmp_path / "m")
    with pytest.raises(cr.InputError, match="Unseen categories in 'city'"):
        cr.load(tmp_path / "m").predict(HOUSES.assign(city="Atlantis"))


def test_run_reports_system_exit_as_error(tmp_path):
    assert "SystemExit" in run("run", write_table(tmp_path, "p.py", "raise SystemExit(0)"), status=2).output


def test_predict_distinguishes_classes_by_case(tmp_path):
    table = pd.DataFrame({"x": np.arange(30), "type": np.repeat(["AA", "Aa", "aa"], 10)})
    table.to_csv(tmp_path / "train.csv", index=False)
    table.assign(type="aa").to_csv(tmp_path / "test.csv", index=False)
    run("fit", tmp_path / "train.csv", "--target type --model svm --C 100 --save", tmp_path / "model")
    result = run_json("predict", tmp_path / "model", tmp_path / "test.csv")
    assert result["predictions"] == table["type"].tolist()
    assert result["test"]["error"] == pytest.approx(2 / 3)


def test_ball_plot_of_saved_model_takes_file_columns(tmp_path):
    table = HOUSES[["area_m", "garden", "price"]]
    table.to_csv(tmp_path / "two.csv", index=False)
    run("fit", tmp_path / "two.csv", "--target price --lam 5 --save", tmp_path / "model")
    fit, encoded = cr.load(tmp_path / "model"), table.assign(garden=table["garden"] == "yes").iloc[:, :2]
    equivalent_fit = cr.solve(fit.model, encoded, table["price"])
    drawn = [
        cr.plot.ball(candidate, X, table["price"])
        for candidate, X in ((fit, table), (equivalent_fit, encoded))
    ]
    assert drawn[0].get_legend_handles_labels()[1] == drawn[1].get_legend_handles_labels()[1]
    assert drawn[0].get_xlim() == pytest.approx(drawn[1].get_xlim())
    assert cr.report(fit, tmp_path / "page.html", X=table, y=table["price"]).exists()


def test_fit_keeps_order_of_dropped_date_column(tmp_path):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30), "x": np.arange(30) % 7})
    table.assign(y=np.where(table["x"] > 3, "up", "down")).to_csv(tmp_path / "days.csv", index=False)
    result = run_json("fit", tmp_path / "days.csv", "--target y --drop day --lam 1 --cv 3")
    assert result["validation"]["cv"] == "VFold(v=3, shuffle=False, stratify=False)"
    table.assign(y=np.where(table.index < 4, "up", "down")).to_csv(tmp_path / "days.csv", index=False)
    text = run("fit", tmp_path / "days.csv", "--target y --drop day --lam 1 --cv 3").stdout
    assert "3 folds of consecutive rows of each class" in text


def test_predict_does_not_score_target_in_another_unit(tmp_path):
    file = write_table(tmp_path, "a.csv", "x,y / 1,10% / 2,20% / 3,35%")
    run("fit", file, "--target y --lam 1 --save", tmp_path / "m")
    result = run_json("predict", tmp_path / "m", write_table(tmp_path, "b.csv", "x,y / 1,0.1 / 2,0.2"))
    assert result["test"] is None and "another unit" in result["notes"][0]
