"""`save` and `load`."""

import inspect
import io
import json
import pickle
import zipfile
from dataclasses import fields
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import convexreg as cr
from convexreg.operators.kernel.functions import Kernel
from convexreg.preprocessing.base import FeatureStep
from convexreg.serialization.records import RECORDS, STORED_NAMES

FIXTURES = Path(__file__).parents[1] / "fixtures"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4)) + np.array([0, 0, 0, 500])
Y = X[:, 0] - X[:, 1] ** 2 + RANDOM.normal(size=60)
THREE_CLASSES = np.array(["low", "mid", "high"], dtype=object)[np.digitize(Y, [-1.5, 0])]
SPARSE = sparse.random_array((60, 30), density=0.1, rng=0, format="csr")
RIDGE = cr.Model(cr.Squared(), cr.L2(1.0))

CASES = {
    "table": (RIDGE.replace(features=cr.Standardize()), pd.DataFrame(X, columns=list("abcd")), Y),
    "ball": (cr.Model(cr.Squared(), cr.L2Ball(0.5), features=cr.Legendre(2), intercept="penalized"), X, Y),
    "bounds": (
        cr.Model(cr.Huber(1), cr.L1(1, [1, 2, 1, 0]), cr.Bounds(upper=0.5), features=cr.Monomials(1)),
        X,
        Y,
    ),
    "rbf": (cr.svm(kernel=cr.RBF(0.5), features=cr.Standardize()), X, Y > 0),
    "sparse kernel": (cr.svm(kernel=cr.Polynomial(2)), SPARSE, Y > 0),
    "precomputed": (cr.svm(kernel=cr.Precomputed()), X[:, :3] @ X[:, :3].T, Y > 0),
    "one against one": (cr.svm(kernel=cr.RBF(0.5)), X, THREE_CLASSES),
    "one against the rest": (cr.Model(cr.Logistic(), cr.L2(1.0)), X, THREE_CLASSES.astype(str)),
    "multinomial": (cr.Model(cr.Multinomial(), cr.GroupL1(1.0)), X, THREE_CLASSES),
    "two outputs": (cr.Model(cr.Squared(), cr.L1L2(1.0, 0.5)), X, np.c_[Y, X[:, 2]]),
    "tweedie": (cr.Model(cr.Tweedie(1.5), cr.GroupL1(1.0, list("aabb"), [1, 2])), X, np.exp(Y / 4)),
    "no support vector": (cr.Model(cr.EpsilonInsensitive(100), cr.L2(0.5), kernel=cr.RBF(1)), X, Y),
}


@pytest.fixture
def file(tmp_path):
    cr.save(cr.solve(RIDGE, X, Y), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("case", CASES)
def test_load_returns_saved_fit(case, tmp_path):
    model, rows, y = CASES[case]
    fit = cr.solve(model, rows, y)
    cr.save(fit, str(tmp_path / "model"))
    loaded = cr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(rows), fit.decision_function(rows), strict=True)
    np.testing.assert_array_equal(loaded.predict(rows), fit.predict(rows), strict=True)
    for name in "coef", "intercept", "dual", "support", "lam", "feature_names", "e_in", "e_aug":
        np.testing.assert_array_equal(getattr(loaded, name), getattr(fit, name))
    assert (loaded.model, str(loaded.certificate)) == (model, str(fit.certificate))
    np.testing.assert_equal(loaded.solver_log, fit.solver_log)
    for part, original in zip(getattr(loaded, "parts", []), getattr(fit, "parts", []), strict=True):
        np.testing.assert_allclose(part.decision_function(rows), original.decision_function(rows), atol=1e-9)


def test_save_of_selection_writes_its_fit(tmp_path):
    selection = cr.select(cr.grid(RIDGE, X, Y, 3), X, Y)
    cr.save(selection, tmp_path / "model")
    assert cr.load(tmp_path / "model").model == selection.model


def test_loaded_custom_term_predicts_but_cannot_be_solved(tmp_path):
    fit = cr.solve(cr.Model(cr.Squared(), cr.Custom(constraints=lambda w: [w >= 0])), X, Y)
    cr.save(fit, tmp_path / "model")
    loaded = cr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), fit.predict(X))
    with pytest.raises(cr.InputError, match="does not hold its functions"):
        cr.solve(loaded.model, X, Y)


def test_load_keeps_custom_loss_and_constraint_multipliers(tmp_path):
    term = cr.Custom(lambda w: cp.sum_squares(w), lambda w: [w <= 0.1], lam=2, name="cap")
    fit = cr.solve(cr.Model(cr.CustomLoss(lambda y, z: cp.abs(y - z)), term), X, Y)
    cr.save(fit, tmp_path / "model")
    loaded = cr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), fit.predict(X))
    np.testing.assert_equal(loaded.constraint_multipliers, fit.constraint_multipliers)
    assert str(loaded.model) == str(fit.model) and loaded.constraint_multipliers["cap"][0].any()


def test_load_keeps_offset_requirement(tmp_path):
    fit = cr.solve(cr.Model(cr.Poisson()), X, np.exp(Y / 4), offset=X[:, 0])
    cr.save(fit, tmp_path / "model")
    loaded = cr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X, offset=Y), fit.predict(X, offset=Y))
    with pytest.raises(cr.InputError, match="fitted with an offset"):
        loaded.predict(X)


def test_records_cover_every_public_term_and_field():
    bases = cr.Loss, cr.Penalty, Kernel, FeatureStep
    exported = (getattr(cr, name) for name in cr.__all__)
    terms = {cls for cls in exported if isinstance(cls, type) and issubclass(cls, bases)}
    assert {cls for cls in terms if not inspect.isabstract(cls)} - {*STORED_NAMES} == {
        cr.Custom,
        cr.CustomLoss,
    }
    for cls, attributes in RECORDS.values():
        assert set(attributes.values()) == {field.name for field in fields(cls)}


def test_save_failure_keeps_old_file(file, monkeypatch):
    before = file.read_bytes()
    with pytest.raises(cr.InputError, match="cannot hold a StandardScaler"):
        cr.save(cr.solve(RIDGE.replace(features=StandardScaler()), X, Y), file)

    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        cr.save(cr.solve(RIDGE, X, -Y), file)
    assert file.read_bytes() == before and list(file.parent.iterdir()) == [file]


def test_load_of_damaged_file_raises_or_is_exact(file):
    content, expected = file.read_bytes(), cr.load(file).predict(X)
    for length in range(50, len(content), 97):
        file.write_bytes(content[:length])
        with pytest.raises(cr.InputError, match="truncated"):
            cr.load(file)
    for position in range(0, len(content), 7):
        file.write_bytes(content[:position] + bytes([content[position] ^ 0x10]) + content[position + 1 :])
        try:
            np.testing.assert_array_equal(cr.load(file).predict(X), expected)
        except cr.InputError as error:
            assert "damaged" in str(error) or "not a convexreg" in str(error)


def test_load_rejects_foreign_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", X=X)
    (tmp_path / "pickle").write_bytes(pickle.dumps({"coef": 1}))
    (tmp_path / "empty").touch()
    for file in tmp_path.iterdir():
        with pytest.raises(cr.InputError, match="not a convexreg model file"):
            cr.load(file)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "format 2, from a newer convexreg"), ({"fit": {"model": {"Popen": {}}}}, "damaged")],
)
def test_load_rejects_newer_format_and_unknown_class(file, change, message):
    with zipfile.ZipFile(file) as archive:
        document = json.loads(archive.read("convexreg.json"))
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("convexreg.json", json.dumps(document | change))
    with pytest.raises(cr.InputError, match=message):
        cr.load(file)


@pytest.mark.parametrize("name", ["ridge", "svm"])
def test_load_reads_format_1(name):
    """These files are never written again: they stand for those that users have."""
    fit, table = cr.load(FIXTURES / f"format1-{name}.model"), pd.read_csv(FIXTURES / "houses.csv")
    expected = json.loads((FIXTURES / "format1-scores.json").read_text())[name]
    np.testing.assert_allclose(fit.decision_function(table[:3]), expected, rtol=1e-10)
    assert fit.certificate.verdict == "optimal"


def test_load_of_format_1_keeps_legacy_column_rules():
    """It was fitted with NA as missing, 012 as 12 and durations as integers. It is never written again."""
    fit, table = (
        cr.load(FIXTURES / "format1-columns.model"),
        pd.read_parquet(FIXTURES / "format1-columns.parquet"),
    )
    expected = pd.read_csv(FIXTURES / "format1-columns.csv")["prediction"]
    np.testing.assert_allclose(fit.predict(table), expected, rtol=1e-10)


@pytest.mark.parametrize("case", CASES)
def test_load_rejects_arrays_that_change_predictions(case, tmp_path):
    model, rows, y = CASES[case]
    cr.save(fit := cr.solve(model, rows, y), file := tmp_path / "model")
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    refusal_count = 0
    for name in set(members) - {"convexreg.json"}:
        array = np.load(io.BytesIO(members[name]))
        infinite = [np.full_like(array, np.inf)] if array.dtype.kind == "f" else []
        for damaged in array[:-1], array[None], np.concatenate([array, array]), *infinite:
            np.save(buffer := io.BytesIO(), damaged)
            with zipfile.ZipFile(file, "w") as archive:
                for member, content in (members | {name: buffer.getvalue()}).items():
                    archive.writestr(member, content)
            try:
                loaded = cr.load(file)
            except cr.InputError as error:
                assert "damaged" in str(error)
                refusal_count += 1
            else:
                np.testing.assert_array_equal(loaded.predict(rows), fit.predict(rows))
    assert refusal_count
