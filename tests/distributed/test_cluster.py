"""Rows, candidates and the command line on a real cluster of two processes, on the loopback interface."""

import json
import os
import signal
from functools import partial
from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import convexreg as cr
from convexreg.cli import app

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4)) + np.array([0, 1e6, 0, 0])
Y = X[:, 0] - 2 * X[:, 2] + RANDOM.normal(size=len(X))
LABELS = np.where(Y > 0, "up", "down")
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(y=Y, label=LABELS)
LOGISTIC = cr.Model(cr.Logistic(), cr.L2(1.0))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rows")
    for index, rows in enumerate([slice(0, 250), slice(0, 0), slice(250, 251), slice(251, None)]):
        FRAME[rows].to_parquet(directory / f"part{index}.parquet", index=False)
    return directory


def run_command(arguments, status=0):
    result = CliRunner().invoke(app, [*arguments.split(), "--json"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def assert_on_worker(pid, block):
    assert os.getpid() != pid, "rows were read on the client"
    return block


def test_solve_and_select_read_rows_only_on_workers(client):
    rows = da.from_array(X, ((200, 0, 399, 1), 4)).map_blocks(
        partial(assert_on_worker, os.getpid()), meta=X[:0]
    )
    for model in LOGISTIC, cr.svm(0.1):
        fit, expected = cr.solve(model, rows, LABELS), cr.solve(model, X, LABELS)
        assert fit.certificate.ok and fit.objective == pytest.approx(expected.objective, rel=1e-6)
    assert_array_equal(fit.predict(rows).compute(), fit.predict(X))
    models = cr.grid(cr.Model(cr.Squared(), cr.L1(1.0)), rows, Y, 10)
    assert_allclose(cr.select(models, rows.persist(), Y).errors, cr.select(models, X, Y).errors, rtol=1e-9)
    with pytest.raises(cr.InputError, match=r"partition \d: X holds NaN"):
        cr.solve(LOGISTIC, rows * np.nan, LABELS)


@pytest.mark.parametrize(
    ("models", "y", "cv"),
    [
        ([cr.Model(cr.Squared(), kind(lam)) for kind in (cr.L1, cr.L2) for lam in (1, 99)], Y, cr.VFold(5)),
        ([cr.Model(cr.Squared(), cr.L2(lam)) for lam in (1, 99)], Y, cr.LeaveOneOut()),
        ([cr.svm(C, cr.RBF(0.2)) for C in (0.1, 1)], LABELS, cr.VFold(3)),
    ],
    ids=["folds", "leave one out", "kernel"],
)
def test_select_on_cluster_matches_local_and_scatters_once(client, monkeypatch, models, y, cv):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda data, **options: sent.append(data) or scatter(data, **options)
    )
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    actual, expected = cr.select(models, X, y, cv=cv, client=client), cr.select(models, X, y, cv=cv)
    assert len(sent) == 1 and len(sent[0]) == 1
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before
    assert actual.index == expected.index
    assert_allclose(actual.fold_errors, expected.fold_errors, rtol=1e-10)
    assert_array_equal(actual.validation_rows, expected.validation_rows)


def test_select_rejects_an_invalid_client():
    with pytest.raises(cr.InputError, match=r"distributed\.Client"):
        cr.select([LOGISTIC], X, LABELS, client="a cluster")


@pytest.mark.parametrize(
    "options",
    ["--target y --drop label --model lasso --cv 4", "--target label --drop y --lam 2"],
)
def test_fit_directory_matches_single_file(client, directory, tmp_path, options):
    FRAME.to_parquet(file := tmp_path / "rows.parquet")
    expected, on = run_command(f"fit {file} {options}"), f"--scheduler {client.scheduler.address}"
    actual = run_command(f"fit {directory} {options} {on} --save {tmp_path}/m")
    for each in actual, run_command(f"fit {file} {options} {on}"):
        assert each["rows"] == len(X) and each["certificate"]["ok"]
        for name in "error", "baseline":
            assert each["training"][name] == pytest.approx(expected["training"][name], rel=1e-6)
        for name in "strength", "coefficients":
            assert each[name] == pytest.approx(expected[name], rel=1e-6)
    assert run_command(f"predict {tmp_path}/m {directory} {on} --output {tmp_path}/out")["rows"] == len(X)
    written = dd.read_parquet(tmp_path / "out").compute()["prediction"]
    assert written.tolist() == pytest.approx(run_command(f"predict {tmp_path}/m {file}")["predictions"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Name the column to predict"),
        ("--target y", "--drop 'label'"),
        ("--target label --model ridge", "holds text"),
        ("--target label --class up", "do not apply"),
        ("--target label --skip 1", "do not apply"),
        ("--target label --report page.html", "does not apply"),
        ("--target label --model svm --kernel rbf", "rows in memory"),
        ("--target label --scheduler nonsense://", "No Dask scheduler"),
    ],
)
def test_fit_directory_rejects_unsupported_options(directory, options, message):
    assert message in run_command(f"fit {directory} {options}", status=2)["error"]


def test_fit_wide_directory_with_partition_keys(tmp_path, recwarn):
    wide = pd.DataFrame(RANDOM.normal(size=(len(X), 120))).add_prefix("x").assign(y=Y)
    wide.assign(label=np.sort(LABELS)).to_parquet(tmp_path / "rows", partition_cols=["label"])
    wide.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "rows" / "_SUCCESS").touch()
    actual = run_command(f"fit {tmp_path}/rows --target y --drop label --lam 1")
    assert not recwarn.list
    expected = run_command(f"fit {tmp_path}/rows.parquet --target y --lam 1")
    assert actual["coefficients"] == pytest.approx(expected["coefficients"], rel=1e-6)


def test_fit_requests_no_key_twice_in_succession(client, directory, monkeypatch):
    """The scheduler may still be releasing the key, and then warns that it couldn't gather it."""
    requested, gather = [], client.gather
    monkeypatch.setattr(
        client,
        "gather",
        lambda futures, **options: requested.append(get_keys(futures)) or gather(futures, **options),
    )
    result = CliRunner().invoke(app, f"fit {directory} --target y --drop label --cv 3".split())
    assert result.exit_code == 0 and len(requested) > 3
    assert not any(first & second for first, second in pairwise(requested))


def get_keys(futures):
    return {future.key for future in futures_of(futures)}


def test_fit_rejects_an_empty_directory(tmp_path):
    assert "Parquet files" in run_command(f"fit {tmp_path} --target y", status=2)["error"]


def kill_worker_on_third_read(pid, marker_directory, block):
    """The worker that reads this block for the third time is killed."""
    if len(block) == 99:
        count = len(list(marker_directory.iterdir()))
        (marker_directory / str(count)).write_text(str(os.getpid()))
        if count == 2 and os.getpid() != pid:
            os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
    return block


@pytest.mark.parametrize("model", [LOGISTIC, cr.svm(1.0)], ids=repr)
def test_solve_recovers_from_a_killed_worker(client, tmp_path, model):
    client.wait_for_workers(2)
    rows = da.from_array(X, ((200, 99, 301), 4))
    expected = cr.solve(model, rows, LABELS)
    fit = cr.solve(
        model, rows.map_blocks(partial(kill_worker_on_third_read, os.getpid(), tmp_path), meta=X[:0]), LABELS
    )
    assert (tmp_path / "2").read_text() != (tmp_path / "3").read_text()
    assert_array_equal(fit.coef, expected.coef)
    in_memory = cr.solve(model, X, LABELS)
    assert fit.objective == pytest.approx(in_memory.objective, rel=1e-6)
    if model.loss.is_smooth:
        assert_allclose(fit.coef, in_memory.coef, atol=1e-6)


def test_fit_and_predict_directory_follow_file_rules(tmp_path):
    rng, rows = np.random.default_rng(0), tmp_path / "rows"
    frame = pd.DataFrame({"id": np.arange(120), "x": rng.normal(size=120), "y": np.arange(120) >= 60})
    rows.mkdir()
    for part in range(12):
        frame[10 * part : 10 * part + 10].to_parquet(rows / f"{part:03}.parquet", index=False)
    actual = run_command(f"fit {rows} --target y --lam 1 --save {tmp_path}/m")
    assert (
        actual["model"] == "logistic"
        and list(actual["coefficients"]) == ["x"]
        and "'id'" in actual["notes"][0]
    )
    run_command(f"predict {tmp_path}/m {rows} --output {tmp_path}/out")
    assert list(pd.read_parquet(tmp_path / "out")["prediction"]) == list(
        cr.load(tmp_path / "m").predict(frame)
    )
    assert (
        "destroy"
        in run_command(f"fit {rows} --target y --lam 1 --save {rows}/000.parquet", status=2)["error"]
    )
    cr.save(
        cr.solve(cr.Model(cr.Squared()), frame[["x"]].set_axis(["2"], axis=1), frame["id"]), tmp_path / "n"
    )
    assert (
        "needs the columns"
        in run_command(f"predict {tmp_path}/n {rows} --output {tmp_path}/o", status=2)["error"]
    )


def test_predict_directory_keeps_file_names(tmp_path):
    (rows := tmp_path / "rows").mkdir()
    table = pd.DataFrame({"a": np.arange(120.0), "y": 2 * np.arange(120.0)}, np.arange(120) ** 2)
    for part in range(40):
        table[3 * part : 3 * part + 3].to_parquet(rows / f"part-{part}.parquet")
    run_command(f"fit {rows} --target y --lam 1e-9 --save {tmp_path}/m")
    assert run_command(f"predict {tmp_path}/m {rows} --output {tmp_path}/out")["rows"] == 120
    for read in pd.read_parquet, lambda directory: dd.read_parquet(directory).compute():
        pd.testing.assert_series_equal(
            read(tmp_path / "out")["prediction"], read(rows)["y"], check_names=False, atol=1e-6
        )
    table[["y"]].to_parquet(rows / "part-7.parquet")
    assert "part-7.parquet has the column 'a'" in run_command(f"fit {rows} --target y", status=2)["error"]


def test_predict_directory_with_differing_column_types(tmp_path):
    (rows := tmp_path / "rows").mkdir()
    columns = {"0": [True, False], "a": [3, 8], "b": [2.5, 0.5]}
    for name, values in columns.items():
        pd.DataFrame({"x": values, "y": [0, 1]}).rename_axis("id").to_parquet(rows / f"{name}.parquet")
    cr.save(cr.solve(cr.Model(cr.Squared()), pd.DataFrame({"x": [0, 1]}), [0, 2]), tmp_path / "m")
    run_command(f"predict {tmp_path}/m {rows} --output {tmp_path}/out")
    for name, values in columns.items():
        actual = pd.read_parquet(tmp_path / "out" / f"{name}.parquet")["prediction"]
        assert_allclose(actual, 2 * np.array(values), atol=1e-12)
    assert run_command(f"fit {rows} --target y --lam 1")["rows"] == 6
    pd.DataFrame({"x": [1, np.nan], "y": 0}).to_parquet(rows / "b.parquet")
    assert (
        "b.parquet" in run_command(f"predict {tmp_path}/m {rows} --output {tmp_path}/new", status=2)["error"]
    )
    (rows / "b.parquet").rename(rows / "_b.parquet")
    assert "_b.parquet is hidden" in run_command(f"fit {rows} --target y", status=2)["error"]


def test_fit_reads_numeric_partition_keys_as_features(tmp_path):
    for month, dose in ("01", "0.5"), ("02", "2"), ("11", "1.5"):
        (directory := tmp_path / "rows" / f"month={month}" / f"dose={dose}").mkdir(parents=True)
        rows = FRAME[["a"]].assign(y=FRAME["a"] + 2 * int(month) - float(dose))
        rows.to_parquet(directory / "000000_0", index=False)
    result = run_command(f"fit {tmp_path}/rows --target y --lam 1e-9 --save {tmp_path}/m")
    assert result["coefficients"] == pytest.approx({"a": 1, "month": 2, "dose": -1})
    run_command(f"predict {tmp_path}/m {tmp_path}/rows --output {tmp_path}/out")
    predicted = pd.read_parquet(tmp_path / "out" / "month=11" / "dose=1.5" / "000000_0")
    assert_allclose(predicted["prediction"], rows["y"], atol=1e-6)


@pytest.mark.parametrize("names", [["a"], ["a", "c"], ["a", None], [None]], ids=str)
def test_fit_reads_index_levels_in_file_and_directory(tmp_path, names):
    index = FRAME[["a", "c"][: len(names)]]
    FRAME[["d", "y"]].set_index([index[name] for name in index]).rename_axis(names).to_parquet(
        tmp_path / "0.pq"
    )
    expected, result = (
        run_command(f"fit {path} --target y --lam 1") for path in (tmp_path / "0.pq", tmp_path)
    )
    assert list(result["coefficients"]) == ["d", *filter(None, names)]
    assert result["coefficients"] == pytest.approx(expected["coefficients"])


def test_fit_reads_files_that_the_metadata_omits_in_their_own_types(tmp_path, monkeypatch):
    monkeypatch.setattr("convexreg.distributed.parquet.PARTITION_BYTES", 1)
    first = pd.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]})
    dd.from_pandas(first, npartitions=1).to_parquet(tmp_path, write_metadata_file=True)
    pd.DataFrame({"y": [1.0, 5, 9], "x": [0.5, 2.5, 4.5]}).to_parquet(
        tmp_path / "z.parquet", row_group_size=2
    )
    result = run_command(f"fit {tmp_path} --target y --lam 1e-9")
    assert result["rows"] == 6 and result["coefficients"] == pytest.approx({"x": 2})
