"""`fit` with weights, groups, offsets, a metric and a rule, and the further columns of `predict`."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import convexreg as cr
from tests.cli.test_commands import run, run_json


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(48, 3)), columns=["a", "b", "known"])
    table["y"] = 2 * table["a"] + table["known"] + rng.normal(size=48)
    return table.assign(count=rng.integers(0, 4, 48), site=list("pqrs") * 12)


@pytest.fixture
def write_csv(tmp_path):
    def write(frame, name="rows.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def test_fit_with_weights_equals_repeated_rows(table, write_csv):
    table.loc[::5, "a"] = np.nan
    repeated = write_csv(table.loc[table.index.repeat(table["count"])], "repeated.csv")
    expected = run_json("fit", repeated, "--target y --lam 3 --drop count")
    actual = run_json("fit", write_csv(table), "--target y --lam 3 --weights count --cv 3")
    assert actual["coefficients"] == pytest.approx(expected["coefficients"])
    assert actual["training"] == pytest.approx(expected["training"])


def test_fit_with_groups_weights_and_offset_matches_scikit_learn(table, write_csv):
    options = "--target y --lam 3 --no-standardize --weights count --groups site --offset known"
    record = run_json("fit", write_csv(table), options)["validation"]
    X, y, weights = table[["a", "b"]], table["y"] - table["known"], table["count"]
    for key, estimator in ("error", Ridge(3)), ("baseline", DummyRegressor()):
        predicted = cross_val_predict(
            estimator, X, y, groups=table["site"], cv=LeaveOneGroupOut(), params={"sample_weight": weights}
        )
        assert record[key] == pytest.approx(np.average((predicted - y) ** 2, weights=weights))


def test_fit_with_rule_and_metric(table, write_csv):
    best, simplest = (
        run_json("fit", write_csv(table), "--target y --cv 3 --metric mae --rule", rule)
        for rule in ("min", "1se")
    )
    assert simplest["strength"]["lam"] > best["strength"]["lam"]
    assert best["validation"]["baseline"] == pytest.approx((table["y"] - table["y"].median()).abs().mean())
    assert "cannot score" in run("fit", write_csv(table), "--target y --metric log_loss", status=2).output


def test_fit_with_invalid_row_column_names_cell(table, write_csv):
    table.loc[3, "site"] = None
    for options, message in [
        ("--weights a", "is negative"),
        ("--groups site", "Row 5, column 'site'"),
        ("--offset y", "cannot be"),
        ("--groups count --cv 5", "at least 5 groups"),
    ]:
        assert message in run("fit", write_csv(table), "--target y", options, status=2).output


def test_predict_with_offset(table, write_csv, tmp_path):
    file, model = write_csv(table), tmp_path / "m.model"
    training = run_json("fit", file, "--target y --lam 1 --offset known --save", model)["training"]
    assert run_json("predict", model, file, "--offset known")["test"] == pytest.approx(training)
    assert "--offset" in run("predict", model, file, status=2).output
    assert "needs a model" in run("predict", model, file, "--offset known --probabilities", status=2).output


def test_predict_writes_keys_and_probabilities(table, write_csv, tmp_path):
    table = table.assign(y=np.where(table["y"] > 0, "up", "down"), id=[f"{row:03}" for row in range(48)])
    model, output = tmp_path / "m.model", tmp_path / "out.parquet"
    run("fit", write_csv(table), "--target y --lam 1 --metric auc --cv 2 --save", model)
    expected = cr.load(model).predict_proba(table)
    table.loc[1, "site"], table.loc[2, "id"], expected[1] = "unseen", None, np.nan
    command = "predict", model, write_csv(table), "--keep id --probabilities"
    run(*command, "-o", output)
    run(*command, "-o", output)  # it replaces its own output
    for result in pd.read_csv(io.StringIO(run(*command).stdout), dtype={"id": str}), pd.read_parquet(output):
        assert list(result) == ["id", "prediction", "probability_down", "probability_up"]
        assert result["id"].equals(table["id"])
        assert result.iloc[:, 2:].to_numpy() == pytest.approx(expected, nan_ok=True)
    assert run_json(*command)["columns"]["id"][:3] == ["000", "001", None]
    assert "not a file of predictions" in run(*command, "-o", write_csv(table, "data.csv"), status=2).output
