"""Table input: a file as people save it gives the clean file's matrix, or a message that names the cause."""

import bz2
import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from convexreg import InputError
from convexreg.tabular.reading import read_table
from convexreg.tabular.table import ReadOptions, parse_column_number
from convexreg.tabular.totals import drop_totals
from convexreg.tabular.training import encode_training_table

HOUSES = pd.read_csv(Path(__file__).parents[1] / "fixtures" / "houses.csv").replace("York", "Zürich")
CLEAN = HOUSES.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = np.c_[
    (pd.to_datetime(HOUSES["sold"]) - pd.Timestamp(0)).dt.days,
    pd.get_dummies(HOUSES["city"]),
    HOUSES[["area_m", "rooms", "slope", "share_pct"]],
    HOUSES["garden"] == "yes",
].astype(float)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**options))

    return read


@pytest.fixture
def train(read):
    def train(content, target="price", name="table.csv", is_classification=False, categorical=(), **options):
        table = read(
            content, name, expected_names=() if parse_column_number(target) else (target,), **options
        )
        return encode_training_table(
            table, table.resolve_column(target), is_classification, categorical=categorical
        )

    return train


@pytest.fixture
def encode(read):
    def encode(training, content, **options):
        table = read(content, **vars(training.schema.build_read_options(ReadOptions(**options))))
        return training.schema.encode(drop_totals(table)).features, table.notes

    return encode


def format_csv(table=HOUSES, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def format_dates(style):
    return format_csv(HOUSES.assign(sold=pd.to_datetime(HOUSES["sold"]).dt.strftime(style)))


def format_prices(style, marks=",.", **options):
    prices = [style.format(price).translate(str.maketrans(",.", marks)) for price in HOUSES["price"]]
    return format_csv(HOUSES.assign(price=prices), **options)


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "thousands points": format_prices("{:,.2f}", ".,", sep=";", decimal=","),
    "thousands spaces": format_prices("{:,.2f}", "\u00a0,", sep=";", decimal=","),
    "dollars": format_prices("${:,.2f}"),
    "tabs": format_csv(sep="\t"),
    "bars": format_csv(sep="|"),
    "aligned with spaces": HOUSES.to_string(index=False),
    "spaces after commas": format_csv(quoting=2).replace(",", ", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": format_csv(sep="\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "title": "House sales, 2023\n\n" + CLEAN,
    "padded title": "Sales,,,,,,,,\nExported,2024-01-31,,,,,,,\n,,,,,,,,\n" + CLEAN,
    "title as wide as the table": "These are the nine words of the title line\n"
    + HOUSES.to_string(index=False),
    "separator hint": "sep=;\n" + format_csv(sep=";"),
    "empty rows": f"{HEADER}\n\n  \n,,,,,,,,\n{BODY},,,,,,,,\n\n",
    "comments": f"# made up\n{CLEAN}# end\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,,{},{},,,,{}\n".format(*HOUSES[["area_m", "rooms", "price"]].sum()),
    "letter case": HEADER.upper() + "\n" + BODY.replace("Leeds", "LEEDS ", 1).replace("yes", "Yes.", 1),
    "separate accent": CLEAN.replace("ü", "u\u0308", 1),
    "row numbers": HOUSES.to_csv(),
    "row names from R": HOUSES.to_csv(index_label=False),
    "day first": format_dates("%d.%m.%Y"),
    "month first": format_dates("%m/%d/%y"),
    "month by name": format_dates("%d %b %Y"),
    "time zone": format_dates("%Y-%m-%dT02:00+02:00"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_read_table_gives_same_matrix_for_each_variant(train, encode, variant):
    training = train(EQUIVALENT_FILES[variant])
    np.testing.assert_array_equal(training.X, EXPECTED)
    np.testing.assert_array_equal(training.y, HOUSES["price"])
    assert "Zürich" in training.schema.fields[1].levels
    np.testing.assert_array_equal(encode(train(CLEAN), EQUIVALENT_FILES[variant])[0], EXPECTED)


def test_read_table_of_compressed_parquet_and_workbook(train, tmp_path):
    typed = HOUSES.assign(sold=pd.to_datetime(HOUSES["sold"]), city=HOUSES["city"].astype("category"))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Made-up sales"]}).to_excel(book, sheet_name="Notes")
        typed.to_excel(book, sheet_name="Sales", index=False, startrow=2, startcol=1)
        book.sheets["Sales"]["A1"] = "House sales"
    HOUSES.to_csv(tmp_path / "table.zip", index=False)
    files = {
        "a.csv.gz": gzip.compress(CLEAN.encode()),
        "a.CSV.BZ2": bz2.compress(CLEAN.encode()),
        "a.zip": (tmp_path / "table.zip").read_bytes(),
        "a.parquet": typed.assign(tags=[["a"]] * 40).set_axis(np.arange(40.0)).to_parquet(),
        "a.xlsx": (tmp_path / "book.xlsx").read_bytes(),
    }
    for name, content in files.items():
        np.testing.assert_array_equal(train(content, name=name).X, EXPECTED, name)
        with pytest.raises(InputError, match=r"cannot be read|not valid"):
            train(content[: len(content) // 2], name=name)
    with pytest.raises(InputError, match="'Notes', 'Sales' all have data"):
        train(files["a.xlsx"], "last", "a.xlsx")
    assert train(files["a.xlsx"], "last", "a.xlsx", sheet="Sales").schema.target.name == "price"


INVALID_FILES = {
    "Row 5, column 'x': 'about 3' is not a number": "Title\nx,price\n1,2\n\nabout 3,4\n5,6\n",
    "Row 2, column 'x': 'one' is not a number": "x,price\none,2\n3,4\n5,6\n",
    "Row 3, column 'price': 'tbd' is not a number": "x,price\n1,2\n3,tbd\n5,6\n",
    "Row 2, column 'x': '1 kg' is not a number": "x,price\n1 kg,2\n3 kg,4\n5 kg,6\n",
    "Row 3, column 'x': 'inf' is infinite": "x,price\n1,2\ninf,4\n5,6\n",
    "Row 3, column 'x': '2023-02-30' is not a date": "x,price\n2023-01-30,2\n2023-02-30,4\n",
    "'01/02/2024' may start with the day or the month": "x,price\n01/02/2024,2\n03/04/2024,4\n",
    "'01/14/2024' does not start with the day": "x,price\n13/02/2024,2\n01/14/2024,4\n",
    "'1,234' may have a decimal mark or a thousands mark": "x\tprice\n1,234\t2\n5,678\t4\n",
    "'1.234' may have a decimal mark or a thousands mark": "x;price\n1.234;2\n5.678;4\n",
    "Row 4 has the wrong number of cells, 3 in place of 2": "x,price\n1,2\n3,4\n5,6,7\n",
    "A quote in row 3 is never closed": 'price,x\n1,a\n3,"b\n5,a\n',
    "Columns 1 and 2 are both named 'x'": "x,x,price\n1,2,3\n4,5,6\n",
    "There is no column 'price'. The columns, which count from 1, are 'x', 'y'": "x,y\n1,2\n",
    "header in row 1 has 2 names for 3 columns": "x,price\n1.5,2,3\n2.5,3,4\n3.5,4,4\n",
    "'price' has only one value": "x,price\n1,2\n3,2\n",
    "Row 4, column 'price': 'price' is not": "x,price\n1,2\n3,4\nx,price\n5,6\n7,8\n",
    "no rows of data": "x,price\n",
    "is empty": "",
    "is not text": bytes(range(256)),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_read_table_error_names_cause(train, message):
    with pytest.raises(InputError, match=re.escape(message)):
        train(INVALID_FILES[message])


def test_read_options_resolve_ambiguity(train):
    numbers, dates = "x\tprice\n1,234\t2\n5,678\t4\n", "x,price\n01/02/1970,2\n01/03/1970,4\n"
    assert train(numbers, decimal=",").X.ravel().tolist() == [1.234, 5.678]
    assert train(numbers, decimal=".").X.ravel().tolist() == [1234, 5678]
    assert train(dates, day_first=True).X.ravel().tolist() == [31, 59]
    assert train(dates, day_first=False).X.ravel().tolist() == [1, 2]
    assert train("x,price\n1,2\n-99,4\n5,6\n", missing_markers=("-99",)).X.ravel().tolist() == [1, 3, 5]
    russian = "цена,x\n1,2\n3,4\n".encode("cp1251")
    assert train(russian, "цена", encoding="cp1251").y.tolist() == [1, 3]
    with pytest.raises(InputError, match="not text in utf-8"):
        train(russian, encoding="utf-8")
    assert train("x,price\n0,2\n3+,4\n0,6\n", categorical=["x"]).schema.fields[0].levels == ("0", "3+")


def test_read_table_without_header_keeps_first_row(train):
    assert train("1,a,5\n2,b,6\n3,a,7\n", "last").y.tolist() == [5, 6, 7]
    assert train("?,,5\n2,3,6\n3,4,7\n", "-1").y.tolist() == [5, 6, 7]
    assert train("# x y\n1 2\n3 4\n", "y").y.tolist() == [2, 4]
    assert train("0,1,2\n1.5,2,3\n2,1,4\n", "2").y.tolist() == [3, 4]
    with pytest.raises(InputError, match="Row 1, column 'column2': 'oops'"):
        train("1.5,oops,5\n2,3,6\n3,4,7\n", "last")


def test_encode_imputes_from_training_rows_and_counts(train, read):
    training = train("x,zone,price\n1,EU,1\nNA,NA,2\n5,,3\n100,AS,\n3,EU,4\n3,AS,5\n")
    assert training.schema.get_feature_names_out() == ["x", "zone=AS", "zone=EU", "zone=NA"]
    assert training.X[1:3].tolist() == [[3, 0, 0, 1], [5, 0, 1, 0]]
    assert {"Rows with no target: 1, left out.", "Missing values in 'x': 1, filled with 3."} < set(
        training.notes
    )
    X, unseen = training.schema.encode(read("Zone,extra,X\nna,0,?\nMars,0,7\n"))
    assert X.tolist() == [[3, 0, 0, 1], [7, 0, 1, 0]]
    ((field, (rows, labels)),) = unseen.items()
    assert (field.name, rows.tolist(), labels) == ("zone", [False, True], ["Mars"])


def test_encode_matches_columns_of_new_file(train, encode):
    training = train("a,price,b\n1,2,3.5\n4,5,6\n")
    for content in "b,a\n8,7\n", "7,8\n", "7,0,8\n", "a,price,b\n7,,8\n":
        assert encode(training, content)[0].tolist() == [[7, 8]]
    assert encode(training, "a,b\n7,8\n,\nNA,NA\n")[0].tolist() == [[7, 8], [2.5, 4.75]]
    with pytest.raises(InputError, match="needs the columns 'b'"):
        encode(training, "a,c\n7,8\n")
    assert encode(train("a,price\n1,2\n4,5\n"), "a\n1,5\n2,5\n")[0].tolist() == [[1.5], [2.5]]
    assert encode(train("a,price\n13/01/1970,2\n14/01/1970,5\n"), "a\n01/02/1970\n")[0].tolist() == [[31]]


def test_encode_matches_numeric_column_names_by_name(train, encode):
    training = train("400.5,410.5,price\n1,2,3\n4,5,7\n")
    assert encode(training, "410.5,400.5\n8,7\n")[0].tolist() == [[7, 8]]


def test_is_libsvm_false_for_times(train):
    assert train("t,price\n1970-01-02 12:00,1\n1970-01-03 06:00,2\n").X.ravel().tolist() == [1.5, 2.25]


def test_encode_keeps_many_categories_sparse(train):
    rows = "".join(f"z{i % 2000},{i},{i % 7}\n" for i in range(6000))
    X = train("zone,x,price\n" + rows).X
    assert sparse.issparse(X) and X.shape == (6000, 2001) and X[5999].sum() == 6000


def test_read_libsvm_does_not_infer_index_base(train, encode):
    training = train("+1 2:1 3:2\n\n-1 3:4 # note\n", "label", is_classification=True)
    assert training.X.toarray().tolist() == [[0, 1, 2], [0, 0, 4]] and training.y.tolist() == [1, -1]
    assert encode(training, "1 2:5\n")[0].toarray().tolist() == [[0, 5, 0]]
    X, notes = encode(training, "1 1:5 9:1\n")
    assert X.toarray().tolist() == [[5, 0, 0]] and "did not have: 1" in notes[0]
    from_zero = "1 1:1\n2 0:3 1:2\n"
    with pytest.raises(InputError, match=r"Row 2 .* --zero-based"):
        train(from_zero, "label")
    assert encode(train(from_zero, "label", zero_based=True), "1 1:5\n")[0].toarray().tolist() == [[0, 5]]


def test_read_libsvm_matches_scikit_learn(train, tmp_path):
    text = "# title\n+1 qid:3 2:+1.5 7:-2e-3\r\n-1\n2.5\t1:.5  3:4. # caf\u00e9\n\n  0 qid:4 7:0\n"
    (tmp_path / "peer").write_bytes(text.encode())
    (X, y), training = load_svmlight_file(tmp_path / "peer", zero_based=False), train(text, "label")
    assert training.X.toarray().tolist() == X.toarray().tolist() and training.y.tolist() == y.tolist()


@pytest.mark.parametrize(
    "line",
    ["1 2:1 2:3", "1 3:1 2:1", "1 2", "1 2:3:4", "1 2:", "1 1.5:2", "1 -2:1", "a 1:2", "1 9999999999:1"],
)
def test_read_libsvm_error_names_row(train, line):
    with pytest.raises(InputError, match="Row 6 is not valid LIBSVM"):
        train(f"1 1:1\n\n2 2:1\n3 1:2\n4 1:3\n{line}\n5 1:1\n", "label")


def test_read_table_enforces_size_limits(train, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2_000_000_001)
    with pytest.raises(InputError, match="larger than the limit"):
        read_table(tmp_path / "huge.csv", ReadOptions())
    with pytest.raises(InputError, match="50,001 columns, above the limit"):
        train("1," * 50_000 + "1\n")
    with pytest.raises(InputError, match="101 classes, above the limit"):
        train("x,price\n" + "".join(f"{i},{i}\n" for i in range(101)), is_classification=True)
    with pytest.raises(InputError, match="features, above the limit"):
        train("1 900000000:1\n", "label")


def format_codes(labels):
    return format_csv(pd.DataFrame({"code": labels * 10, "price": np.arange(10 * len(labels))}))


@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["AABB", "AaBb", "aabb"]])
def test_read_labels_distinguishes_codes_by_case(train, encode, labels):
    training = train(format_codes(labels))
    assert training.schema.fields[0].levels == tuple(labels)
    assert encode(training, f"code\n{labels[2]}\n{labels[1]}\n")[0].tolist() == [[0, 0, 1], [0, 1, 0]]
    assert train(format_codes(labels), target="code", is_classification=True).y.tolist() == labels * 10


def test_read_labels_rejects_ambiguous_case(train):
    def levels(labels, **options):
        return train(format_codes(labels), **options).schema.fields[0].levels

    with pytest.raises(InputError, match=r"Row 4, column 'code': 'a' .* --match-case or --ignore-case"):
        levels(["A", "A", "a", "B"])
    assert levels(["A", "A", "a", "B"], match_case=True) == ("A", "B", "a")
    assert levels(["A", "A", "a", "B"], match_case=False) == levels(["A", "B"] * 10 + ["a"]) == ("A", "B")
    assert levels(["Y", "Y", "y", "N"]) == ("N", "Y")
    assert levels(["Yes", "No", "No", "NO"]) == ("No", "Yes")


@pytest.mark.parametrize("marks", [["X", "X", ""], ["X", "x", ""], ["1", "1.0", "NA"], ["$1", "$1", ""]])
def test_encode_reads_checkbox_as_indicator(train, encode, marks):
    training = train(format_codes(marks))
    assert training.X.ravel().tolist() == [1, 1, 0] * 10
    X, _ = encode(training, f"code,other\n,1\n{marks[1]},1\n{'$' * ('$' in marks[0])}0,1\nNA,1\n")
    assert X.ravel().tolist() == [0, 1, 0, 0]


def test_encode_does_not_match_one_column_twice(train, encode):
    training = train("T,t,price\n1,2,3\n4,6,5\n")
    with pytest.raises(InputError, match="needs the columns 'T'"):
        encode(training, "t,price\n2,3\n")
    assert encode(training, "t,T\n2,3\n")[0].tolist() == [[3, 2]]


@pytest.mark.parametrize(
    ("fitted", "given", "value"),
    [
        ("0.45 0.2", "45%", None),
        ("45% 20%", "0.45", None),
        ("€45 €20", "$45", None),
        ("45% 20%", "45", 45),
        ("45 20", "45%", 45),
        ("0.5% 0.2%", "0.004", None),
        ("30% 150%", "1.05", None),
        ("0.005 0.002", "0.5%", None),
        ("€45 €20", "0.5", 0.5),
    ],
)
def test_encode_rejects_change_of_unit(train, encode, fitted, given, value):
    training, content = train(format_codes(fitted.split())), f"code,x\n{given},1\n"
    if value is None:
        with pytest.raises(InputError, match="another unit"):
            encode(training, content)
    else:
        assert encode(training, content)[0].tolist() == [[value]]
