"""The rules that decide what a table's rows and cells mean, and what the commands write, from end to end."""

import gzip
import json
import re
import zipfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import convexreg as cr
from convexreg.cli import app

ROW_COUNT = 90
RANDOM = np.random.default_rng(7)
SIZE = RANDOM.uniform(10, 90, ROW_COUNT).round(2)
DRIFT = RANDOM.normal(size=ROW_COUNT).round(3)
AMOUNTS = RANDOM.permutation(np.arange(300, 9300, 100)) + RANDOM.integers(0, 99, ROW_COUNT)
GROUPS = np.arange(ROW_COUNT) % 3
SALES = pd.DataFrame({"size": SIZE, "drift": DRIFT, "y": (3 * SIZE - DRIFT).round(3)})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_json(command, status=0):
    result = CliRunner().invoke(app, [*command.split(), "--json"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)["error"] if status else json.loads(result.stdout)


def write_table(table, name, delimiter=","):
    text = table if isinstance(table, str) else pd.DataFrame(table).to_csv(index=False, sep=delimiter)
    Path(name).write_bytes(text.encode())


def fit_table(table, options="", status=0, delimiter=",", target="y"):
    write_table(table, "train.csv", delimiter)
    return run_json(f"fit train.csv --target {target} --lam 1e-9 --save model {options}", status)


def predict_table(table, options="", status=0):
    write_table(table, "new.csv")
    result = run_json(f"predict model new.csv {options}", status)
    return result if status else result.get("predictions")


def approx(expected):
    return pytest.approx(expected, abs=1e-4)


def with_groups(labels):
    return {"size": SIZE, "group": np.array(labels)[GROUPS], "y": SIZE + 50 * GROUPS}


# Totals


def with_total(total, index=ROW_COUNT, label="Yhteensä"):
    rows = SALES.assign(shop=[f"shop {row}" for row in range(ROW_COUNT)])
    extra = pd.DataFrame([{**total, "shop": label}])
    return pd.concat([rows[:index], extra, rows[index:]])[["shop", *SALES]]


@pytest.mark.parametrize("index", [0, 40, ROW_COUNT])
@pytest.mark.parametrize(
    "total",
    [SALES.sum(), SALES.sum().round(), SALES[["size", "y"]].sum(), {**SALES.sum(), "drift": DRIFT.mean()}],
    ids=["exact", "rounded", "one cell empty", "one mean"],
)
def test_fit_omits_row_of_sums(total, index):
    result = fit_table(with_total(total, index))
    assert result["rows"] == ROW_COUNT and result["coefficients"] == approx({"size": 3, "drift": -1})
    assert f"Row {index + 2} holds totals and is left out." in result["notes"]


def test_fit_omits_total_whose_label_is_in_column_of_numbers():
    table = with_total(SALES.sum(), label="合計").assign(shop=[*(2000 + GROUPS), "合計"])
    assert fit_table(table)["coefficients"] == approx({"shop": 0, "size": 3, "drift": -1})


@pytest.mark.parametrize("label", ["Total", "Yhteensä"])
@pytest.mark.parametrize(("row_count", "columns"), [(5, ["size", "drift", "y"]), (ROW_COUNT, ["y"])])
def test_fit_omits_labelled_total_of_few_rows_or_one_column(label, row_count, columns):
    rows = SALES[:row_count][columns].assign(shop=np.array(["a", "b", "c"])[GROUPS[:row_count]])
    result = fit_table(pd.concat([rows, pd.DataFrame([{**rows[columns].sum(), "shop": label}])]))
    assert result["rows"] == row_count
    assert f"Row {row_count + 2} holds totals and is left out." in result["notes"]


def test_fit_rejects_one_sum_among_many_means():
    rows = SALES.assign(**{f"rate{index}": np.roll(SIZE, index) for index in range(1, 12)})
    table = pd.concat([rows, pd.DataFrame([{**rows.mean(), "y": rows["y"].sum()}])])
    assert "Row 92 may be a total" in fit_table(table, status=2)


def test_fit_rejects_unclear_totals_unless_they_are_kept():
    parts = [part for start in range(0, 90, 5) for part in (SALES[start:][:5], SALES[start:][:5].sum())]
    subtotals = pd.concat([part if part.ndim == 2 else part.to_frame().T for part in parts])
    sum_row, mean_row = SALES.sum().to_frame().T, SALES.mean().to_frame().T
    for table, row in [
        (subtotals, 7),
        (pd.concat([SALES, sum_row, mean_row]), 92),
        (pd.concat([sum_row, SALES, sum_row]), 2),
        (with_total({"y": SALES["y"].sum()}, label=None), 92),
        (pd.concat([SALES, mean_row, sum_row]), 93),
        (with_total(1.3 * SALES.sum()), 92),
        (with_total({"y": 1.3 * SALES["y"].sum()}), 92),
        (with_total(1.3 * SALES.sum(), label="Total"), 92),
        (with_total(0.8 * SALES.sum(), index=0), 2),
    ]:
        assert f"Row {row} may be a total" in fit_table(table.round(6), status=2)
        assert fit_table(table, "--keep-totals")["rows"] == len(table)


@pytest.mark.parametrize(
    "table",
    [
        {"x": 2 ** np.arange(20), "y": 3 * 2 ** np.arange(20)},
        {"x": [1, 2, 3, 6], "y": [2, 4, 6, 12]},
        {"x": [1, -1] * 30 + [1, 1], "y": [1, -1] * 30 + [1, 1]},
        {"x": np.r_[[1] * 10, np.zeros(79), 10], "y": SIZE},
        with_total(SALES.iloc[3], label="Total"),
        with_total(1.5 * SALES.abs().max(), label="Total"),
    ],
    ids=["doubling", "short", "signs", "sparse counts", "a name", "a name on the largest row"],
)
def test_fit_keeps_rows_that_are_no_totals(table):
    assert fit_table(table)["rows"] == len(table["y"])


# Kinds of columns


@pytest.mark.parametrize("notation", ["zł {}", "{}km", "kr{}", "{}/12", "₺{}.50", "2:{}"])
def test_fit_rejects_quantities_in_unknown_notation(notation):
    cells = [notation.format(amount) for amount in AMOUNTS]
    table = SALES.assign(cost=cells)
    assert f"Row 2, column 'cost': {cells[0]!r}" in fit_table(table, status=2)
    assert fit_table(table, "--drop cost")["features"] == 2


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("case", [f"Case {row + 1}" for row in range(ROW_COUNT)]),
        ("order", [f"PO-2031-{amount:05}" for amount in AMOUNTS]),
        ("customer", [f"C{5001 + row}" for row in range(ROW_COUNT)]),
        ("invoice", [f"INV-{10_000 + amount}" for amount in AMOUNTS]),
        ("hash", [RANDOM.bytes(8).hex() for _ in AMOUNTS]),
        ("order_id", [f"{amount}-B" for amount in AMOUNTS]),
        ("id", [f"{amount:06}" for amount in AMOUNTS]),
        ("index", np.arange(ROW_COUNT)[::-1]),
    ],
)
def test_fit_omits_identifiers(name, cells):
    assert list(fit_table(SALES.assign(**{name: cells}))["coefficients"]) == ["size", "drift"]


@pytest.mark.parametrize("notation", ["USD{}", "PT{}S"])
def test_fit_rejects_amounts_of_one_width(notation):
    table = SALES.assign(cost=[notation.format(10_000 + amount) for amount in AMOUNTS])
    assert "column 'cost'" in fit_table(table, status=2)


def test_fit_keeps_categories_that_most_rows_share():
    shops = np.r_[np.arange(60), np.arange(30)]
    result = fit_table({"shop": [f"shop {shop}" for shop in shops], "y": shops % 7})
    assert result["features"] == 60 and result["training"]["error"] < 1e-9


def test_fit_rejects_index_that_may_be_quantity():
    table = {"size": SIZE, "index": AMOUNTS, "y": 2 * AMOUNTS}
    assert "--numeric index" in fit_table(table, status=2)
    assert fit_table(table, "--numeric index")["coefficients"] == approx({"size": 0, "index": 2})


@pytest.mark.parametrize(("notation", "zero"), [("{}", "–"), ("${:,}.00", " $ -  "), ("{}", "nil")])
def test_fit_reads_common_placeholder_only_with_option(notation, zero):
    fees = AMOUNTS * (GROUPS == 0)
    table = {"size": SIZE, "fee": [notation.format(fee) if fee else zero for fee in fees], "y": 2 * fees}
    assert "Row 3, column 'fee'" in fit_table(table, status=2)
    assert fit_table(table, f"--zero {zero.strip(' $')}")["coefficients"] == approx({"size": 0, "fee": 2})
    assert predict_table({"size": [1, 1], "fee": [zero, notation.format(7)]}) == approx([0, 14])


@pytest.mark.parametrize(
    "labels",
    [
        ["1 Poor", "2 Fair", "3 Good"],
        ["1. Low", "2. Mid", "3. High"],
        ["Mg", "Na", "Fe"],
        ["LATAM", "NA", "EMEA"],
        ["yes", "N/A", "no"],
        ["wild", "null", "mutant"],
        ["07", "007", "7"],
        ["00501", "60601", "01234"],
    ],
    ids=str,
)
def test_fit_gives_each_label_its_own_category(labels):
    fit_table(with_groups(labels))
    assert predict_table({"size": 0, "group": labels}) == approx([0, 50, 100])


def test_loaded_model_predicts_label_that_pandas_reads_as_null():
    fit_table(table := with_groups(["LATAM", "NA", "EMEA"]))
    assert_allclose(cr.load("model").predict(pd.read_csv("train.csv")), table["y"], atol=1e-5)


def test_fit_rejects_class_that_may_be_missing():
    table = {"size": SIZE, "y": np.array(["EU", "NA", "AS"])[GROUPS]}
    assert "Row 3, column 'y': 'NA' may be a class" in fit_table(table, status=2)
    assert fit_table(table, "--categorical y")["classes"] == ["AS", "EU", "NA"]
    assert fit_table(table, "--missing NA")["rows"] == 60


def test_zero_padded_cells_are_codes_unless_numeric():
    fit_table(with_groups(["00501", "60601", "01234"]))
    assert predict_table("size,group\n0,1234\n0,060601\n") == [approx(100), None]
    table = {"amount": [f"{amount:07}" for amount in AMOUNTS], "y": 2 * AMOUNTS}
    assert "--numeric" in fit_table(table, status=2)
    assert fit_table(table, "--numeric amount")["coefficients"] == approx({"amount": 2})
    assert "--model" in fit_table(table, status=2, target="amount")
    assert fit_table(table, "--model ridge", target="amount")["coefficients"] == approx({"y": 0.5})
    assert fit_table(with_groups(["03", "10", "02"]), "--drop y", target="group")["classes"] == [
        "02",
        "03",
        "10",
    ]


@pytest.mark.parametrize("labels", [[5, 1, 9], ["5", "1", "9"]], ids=["integers", "digits"])
def test_fit_parquet_column_of_numeric_categories_gets_indicators(labels):
    pd.DataFrame(with_groups(labels)).astype({"group": "category"}).to_parquet("train.parquet")
    assert run_json("fit train.parquet --target group --lam 1")["classes"] == [1, 5, 9]
    assert run_json("fit train.parquet --target y --lam 1 --numeric group")["features"] == 2
    run_json("fit train.parquet --target y --lam 1e-9 --save model")
    assert predict_table({"size": 0, "group": [5, 1, 9, 4]}) == [*map(approx, [0, 50, 100]), None]


def test_fit_parquet_directory_rejects_feature_of_integer_categories():
    Path("rows").mkdir()
    Path("rows/README.txt").write_text("Sales")
    pd.DataFrame(with_groups([5, 1, 9])).astype({"group": "category"}).to_parquet("rows/0.parquet")
    assert "not categories. Encode 'group'" in run_json("fit rows --target y --lam 1", status=2)
    assert run_json("fit rows --target y --lam 1 --numeric group")["features"] == 2
    assert run_json("fit rows --target group --lam 1")["classes"] == [1, 5, 9]


def test_fit_reads_one_number_and_empty_cells_as_checkbox():
    table = {"size": SIZE, "bonus": np.where(GROUPS, np.nan, 25), "y": 50 * (GROUPS == 0)}
    assert fit_table(table)["coefficients"] == approx({"size": 0, "bonus": 2})
    assert predict_table("size,bonus\n1,\n2,\n") == approx([0, 0])


@pytest.mark.parametrize("delimiter", ",\t|")
def test_fit_rejects_points_that_may_separate_thousands(delimiter):
    table = {"size": SIZE, "sales": [f"{amount:_}".replace("_", ".") for amount in AMOUNTS], "y": AMOUNTS}
    assert "--decimal" in fit_table(table, status=2, delimiter=delimiter)
    assert fit_table(table, "--drop size --decimal ,", delimiter=delimiter)["coefficients"] == approx(
        {"sales": 1}
    )
    decimals = {"sales": AMOUNTS / 1000, "y": AMOUNTS}
    assert fit_table(decimals, delimiter=delimiter)["coefficients"] == approx({"sales": 1000})
    assert predict_table("sales,other\n2.125,1\n") == approx([2125])


def test_fit_rejects_point_before_last_zero_beside_small_integers():
    sales = np.where(GROUPS, 1000 + AMOUNTS.round(-1), 50)
    table = {"size": SIZE, "sales": [f"{amount:_}".replace("_", ".") for amount in sales], "y": sales}
    assert "--decimal" in fit_table(table, status=2)


def test_predict_rejects_point_where_training_had_integers():
    fit_table({"size": SIZE, "sales": AMOUNTS, "y": AMOUNTS})
    assert "--decimal" in predict_table("size,sales\n1,4.250\n", status=2)
    assert predict_table("size,sales\n1,4.25\n") == approx([4.25])


def test_durations_are_seconds_in_every_unit_and_format():
    waits = pd.to_timedelta(AMOUNTS, "s")
    pd.DataFrame({"wait": waits.as_unit("ms"), "y": 2 * AMOUNTS}).to_parquet("train.parquet")
    result = run_json("fit train.parquet --target y --lam 1e-9 --save model")
    assert result["coefficients"] == approx({"wait (seconds)": 2})
    new = pd.DataFrame({"wait": pd.to_timedelta([90, 90_000], "s").as_unit("ns")})
    workbook = openpyxl.Workbook()
    for cell in "wait", timedelta(seconds=90), timedelta(seconds=90_000):
        workbook.active.append([cell])
    workbook.save("new.xlsx")
    expected = pytest.approx([180, 180_000])
    assert run_json("predict model new.xlsx")["predictions"] == expected
    assert predict_table(new) == expected
    assert cr.load("model").predict(new) == expected
    assert cr.load("model").pipeline.transformers[0].transform(pa.table(new)).tolist() == [[90], [90_000]]
    assert "is not a duration" in predict_table("wait\n90\n", status=2)
    fit_table({"wait": AMOUNTS, "y": AMOUNTS})
    assert "holds durations" in run_json("predict model new.xlsx", status=2)


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#VALUE!"])
def test_fit_replaces_error_cell_only_with_option(error):
    workbook = openpyxl.Workbook()
    workbook.active.append(["size", "y"])
    for size in SIZE:
        workbook.active.append([size, 2 * size])
    workbook.active.append([error, 0])
    workbook.save("train.xlsx")
    command = "fit train.xlsx --target y --lam 1e-9 --save model"
    assert f"Row 92, column 'size': {error!r}" in run_json(command, status=2)
    assert run_json(f"{command} --zero {error}")["coefficients"] == approx({"size": 2})
    notes = [f"Missing values in 'size': 1, filled with {SIZE.mean():.6g}."]
    assert run_json(f"{command} --missing {error}")["notes"] == notes
    assert run_json("predict model train.xlsx")["notes"] == notes
    workbook.active["A92"] = "#N/A"
    workbook.save("train.xlsx")
    assert run_json(command)["notes"] == notes


def test_fit_repeats_merged_cell_in_each_of_its_rows():
    table = pd.DataFrame(with_groups(["a", "b", "c"])).sort_values("group")
    table.set_index(["group", "size"]).to_excel("train.xlsx", merge_cells=True)
    assert run_json("fit train.xlsx --target y --lam 1e-9")["training"]["error"] < 1e-9


# Headers and formats


def test_quotes_around_every_cell_do_not_mark_row_names():
    fit_table(SALES)
    assert "--row-names" in predict_table('"size","drift"\n"10","1","5"\n"20","2","6"\n', status=2)
    assert predict_table('"size","drift"\n"a",1,5\n"b",2,6\n') == approx([-2, 0])


@pytest.mark.parametrize(
    ("header", "offset", "notation"),
    [("0.5,1.0,4.0", 0, "%.2f"), ("0.5,1.5,4.5", 0, "%.0f"), ("2019,2020,2021", 1980, "%.0f")],
)
def test_fit_rejects_names_within_range_of_their_columns(header, offset, notation):
    values = pd.DataFrame(offset + np.c_[SIZE, SIZE[::-1], np.roll(SIZE, 1)])
    body = values.to_csv(index=False, header=False, float_format=notation)
    assert "--header or --no-header" in fit_table(f"{header}\n{body}", status=2, target="last")
    assert fit_table(body, target="last")["rows"] == ROW_COUNT


@pytest.mark.parametrize("header", ["1990,2000,2010", "450.5,500.5,700.5", "30,6,90"])
def test_fit_rejects_first_row_of_numbers_that_may_be_names(header):
    body = SALES.to_csv(index=False, header=False)
    assert "--header or --no-header" in fit_table(f"{header}\n{body}", status=2, target="last")
    assert fit_table(f"{header}\n{body}", "--header", target="last")["rows"] == ROW_COUNT
    assert fit_table(f"{header}\n{body}", "--no-header", target="last")["rows"] == ROW_COUNT + 1
    assert fit_table(body, target="last")["rows"] == ROW_COUNT


def test_fit_recognizes_years_beside_name_and_dates_above_numbers():
    body = pd.DataFrame({"a": "x", "b": AMOUNTS, "c": AMOUNTS[::-1]}).to_csv(index=False, header=False)
    assert "--header" in fit_table(f"land,2023,2024\n{body}", status=2, target="last")
    assert fit_table(f"land,2023-01,2023-02\n{body}", target="last")["target"] == "2023-02"


def test_predict_takes_extra_cell_for_row_name_only_on_evidence():
    fit_table(SALES)
    assert "--row-names" in predict_table("size,drift\n1,250,0\n2,500,1\n3,100,0\n", status=2)
    numbered = "".join(f"{row},2,1,0\n" for row in range(12))
    assert "--row-names" in predict_table(f"id,size,drift\n{numbered}", status=2)
    assert predict_table(f"size,drift,other\n{numbered}") == approx([5] * 12)
    assert predict_table("size,drift\na,2,1\nb,3,0\n", "--row-names") == approx([5, 9])
    assert predict_table('"size","drift"\n"7",2,1\n"9",3,0\n') == approx([5, 9])


def test_libsvm_is_detected_after_rows_without_features_and_in_long_rows():
    entries = " ".join(f"{index}:0.123456" for index in range(2, 12_000))
    write_table("4\n" * 150 + f"6 1:1 {entries}\n", "train.svm")
    assert run_json("fit train.svm --lam 1e-9 --no-standardize --save model")["features"] == 11_999
    assert predict_table("0\n\n-1 # no features\n") == [approx(4), None, approx(4)]


def test_libsvm_validation_ignores_unused_indices():
    results = []
    for index in 2, 3000:
        write_table(
            "".join(f"{y} 1:{size} {index}:{drift}\n" for size, drift, y in SALES.values), "train.svm"
        )
        results.append(run_json("fit train.svm --lam 2 --cv 5"))
    assert results[1]["features"] == 3000
    assert results[1]["validation"]["error"] == pytest.approx(results[0]["validation"]["error"])
    assert results[1]["coefficients"]["3000"] == pytest.approx(results[0]["coefficients"]["2"])


def test_fit_reads_zstandard():
    content = pa.compress(SALES.to_csv(index=False).encode(), "zstd", asbytes=True)
    Path("train.csv.zst").write_bytes(content)
    assert run_json("fit train.csv.zst --target y --lam 1e-9")["coefficients"] == approx(
        {"size": 3, "drift": -1}
    )
    Path("train.csv.zst").write_bytes(content[:-20])
    assert "cannot be read" in run_json("fit train.csv.zst --target y", status=2)


# Predictions


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("header", ["size,drift\n", ""])
def test_predict_writes_row_for_each_input_row(header, line_end):
    fit_table(SALES)
    text = f"{header},\n1,0\n\n# a comment\n2,1\n,\n\n\n".replace("\n", line_end)
    assert predict_table(text) == [None, approx(3), None, None, approx(5), None]


def test_predict_leaves_total_empty_and_unscored():
    fit_table(SALES)
    write_table(with_total(SALES.sum()), "new.csv")
    result = run_json("predict model new.csv")
    assert result["predictions"] == [*map(approx, SALES["y"]), None]
    assert result["test"]["baseline"] == pytest.approx(SALES["y"].var(ddof=0))
    fit_table(with_groups(["Part", "Rest", "Total"]))
    assert predict_table("group,size\nPart,1\nRest,1\nTotal,9\n") == approx([1, 51, 109])
    fit_table(SALES)
    assert predict_table("name,size,drift\na,1000,2000\nb,2000,4000\nc,3000,6000\n") == approx(
        [1e3, 2e3, 3e3]
    )


def test_predict_substitutes_for_unseen_category_only_on_request():
    fit_table(with_groups(["red", "red", "blue"]) | {"y": 10 * (GROUPS == 2)})
    new = "size,group,y\n1,teal,99\n1,blue,10\n"
    assert predict_table(new) == [None, approx(10)]
    assert run_json("predict model new.csv")["test"]["error"] == approx(0)
    assert predict_table(new, "--substitute") == approx([0, 10])
    assert predict_table("size,group\n1,teal\n") == [None]
    fit_table(with_groups(["X", "", ""]) | {"y": 10 * (GROUPS == 0)})
    assert predict_table("size,group\n1,x\n1,\n1,yes\n") == [approx(10), approx(0), None]


def test_predict_rejects_column_that_lost_all_its_values():
    fit_table(SALES)
    empty = "size,drift\n1,\n2,\n"
    assert "'drift' has no value" in predict_table(empty, status=2)
    with pytest.raises(cr.InputError, match="'drift' has no value"):
        cr.load("model").predict(SALES.assign(drift=None))
    assert predict_table(empty, "--substitute") == approx([3 - DRIFT.mean(), 6 - DRIFT.mean()])
    assert predict_table("size,drift\n1,\n") == approx([3 - DRIFT.mean()])
    fit_table(SALES.assign(drift=np.where(GROUPS, np.nan, DRIFT), y=3 * SIZE))
    assert predict_table(empty) == approx([3, 6])


@pytest.mark.parametrize(
    "name", ["p.csv", "p.tsv", "p.csv.gz", "p.csv.xz", "p.csv.zip", "p.csv.zst", "p.parquet"]
)
def test_predict_writes_format_of_extension(name):
    fit_table({"size": SIZE, "y": np.where(SIZE > 50, 7, 3)}, "--model logistic")
    for _ in "create", "replace":
        predict_table("size,other\n80,1\n,\n20,1\n", f"--output {name}")
    if name.endswith("parquet"):
        assert pd.read_parquet(name)["prediction"].fillna(0).tolist() == [7, 0, 3]
    else:
        source = pa.input_stream(name) if name.endswith("zst") else name
        assert pd.read_csv(source, dtype=str)["prediction"].fillna("").tolist() == ["7", "", "3"]
    if name.endswith("zip"):
        assert zipfile.ZipFile(name).namelist() == ["p.csv"]


@pytest.mark.parametrize("name", ["p.ods", "p.json", "p.feather", "p.parquet.gz"])
def test_predict_rejects_extension_that_it_cannot_write(name):
    fit_table(SALES)
    assert "cannot be written as" in predict_table(SALES, f"--output {name}", status=2)
    assert not Path(name).exists()


@pytest.mark.parametrize(
    "command",
    [
        "fit train.csv --target y --save",
        "fit train.csv --target y --report",
        "predict model train.csv --output",
    ],
)
def test_output_does_not_replace_file_of_another_kind(command):
    fit_table(SALES)
    Path("held_out.csv.gz").write_bytes(content := gzip.compress(b"size,y\n1,2\n"))
    assert "held_out.csv.gz exists and is not" in run_json(f"{command} held_out.csv.gz", status=2)
    assert Path("held_out.csv.gz").read_bytes() == content


def test_report_shows_coefficients_in_units_of_file():
    for _ in "create", "replace":
        fit_table(SALES, "--report page.html")
    table = (
        Path("page.html")
        .read_text("utf-8")
        .partition("Coefficients in the input")[2]
        .partition("</table>")[0]
    )
    assert re.findall(r"<td[^>]*>([^<]*)", table)[2:] == ["size", "3", "drift", "-1"]


def test_fit_says_that_saved_kernel_model_holds_training_rows():
    write_table(SALES, "train.csv")
    result = run_json("fit train.csv --target y --model svr --kernel rbf --C 1 --save model")
    assert f"holds {result['support_vectors']} training rows" in result["notes"][-1]
    text = CliRunner().invoke(
        app, ["fit", "train.csv", "--target=y", "--kernel=rbf", "--lam=1", "--save=model"]
    )
    assert "holds 90 training rows" in text.stdout
    assert fit_table(SALES)["notes"] == []


def test_run_validates_single_model():
    Path("problem.py").write_text(
        "import convexreg as cr\nX, y = [1, 2, 3, 4], [1, 2, 4, 9]\n"
        "model, cv = cr.Model(cr.Squared(), cr.L2(1e12)), cr.LeaveOneOut()\n"
    )
    # Each row is predicted by the mean of the others: (16 + 64/9 + 0 + 400/9) / 4.
    assert "validation mse: 16.8889" in CliRunner().invoke(app, ["run", "problem.py"]).stdout
