"""`device="cuda"` through the public interfaces."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.model_selection import KFold
from sklearn.preprocessing import MinMaxScaler
from typer.testing import CliRunner

import convexreg as cr
from convexreg._utils.cuda import upload
from convexreg.cli import app
from convexreg.estimators import SVC, SVCCV, SVR
from convexreg.operators.design import to_device
from convexreg.operators.kernel.building import build_kernel_operator
from tests import fake_cupy
from tests.device_support import HAS_GPU


def create_data(row_count, column_count=8, seed=0):
    """Return X, two classes, and a regression target."""
    X, labels = make_classification(row_count, column_count, n_informative=5, flip_y=0.05, random_state=seed)
    return X, labels, np.sin(X[:, 0]) + X[:, 1] / 2


X, LABELS, Y = create_data(900)
RBF = cr.RBF(0.1)
SVM = cr.svm(1.0, RBF)
KERNEL_MODELS = {
    "svm": SVM,
    "polynomial": cr.svm(0.05, cr.Polynomial(2, 0.1), intercept="penalized"),
    "svr": cr.Model(cr.EpsilonInsensitive(0.1), cr.L2(0.5), kernel=RBF),
    "ridge": cr.Model(cr.Squared(), cr.L2(1.0), kernel=RBF),
    "huber": cr.Model(cr.Huber(0.3), cr.L2(1.0), kernel=RBF, intercept="none"),
    "logistic": cr.Model(cr.Logistic(), cr.L2(0.5), kernel=RBF),
    "standardized": cr.svm(1.0, RBF, features=cr.Standardize()),
    "ball": cr.Model(cr.Squared(), cr.L2Ball(10), kernel=RBF),
}


@pytest.mark.parametrize("name", [*KERNEL_MODELS, "three classes"])
def test_solve_and_predict_compute_kernels_on_the_device(forbid_host_kernels, name):
    model = KERNEL_MODELS.get(name, SVM)
    y = LABELS if model.loss.is_classification else Y
    if name == "three classes":
        y = np.digitize(Y, [-0.5, 0.5])
    expected = cr.solve(model, X, y)
    scores, predictions = expected.decision_function(X), expected.predict(X)
    forbid_host_kernels()
    fit = cr.solve(model, X, y, device="cuda")
    assert fit.certificate.verdict == "optimal"
    assert fit.objective == pytest.approx(expected.objective, rel=1e-6)
    assert_allclose(expected.on("cuda").decision_function(X), scores, atol=1e-10)
    assert_allclose(expected.on("cuda").predict(X), predictions, atol=1e-10)
    assert_allclose(fit.decision_function(X), scores, atol=1e-2)


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        (RBF, X),
        (RBF, sparse.csr_array(X * (X > 2))),
        (RBF, X + 1e4 * (np.arange(len(X)) % 2)[:, None]),
        (cr.Polynomial(3, 0.1, 0.5), X),
        (None, X),
    ],
    ids=["rbf", "sparse", "far apart", "polynomial", "linear"],
)
def test_device_kernel_operator_matches_host(cupy, kernel, rows):
    host, device = build_kernel_operator(kernel, rows), build_kernel_operator(kernel, to_device(rows))
    K, used = host.compute_block(host), np.arange(5, 900, 3)
    coef = np.random.default_rng(0).normal(size=(len(used), 2))
    assert_allclose(device.take_rows(used).compute_block(device), K[used], rtol=1e-11, atol=1e-13)
    assert_allclose(device.multiply_columns(used, coef[:, 0]), K[:, used] @ coef[:, 0], atol=1e-9)
    assert_allclose(
        device.transform_rows(rows[:7]).multiply_block(device.take_rows(used), coef),
        K[:7, used] @ coef,
        atol=1e-9,
    )
    assert_allclose(device.take_rows(used).compute_diagonal(), K.diagonal()[used])
    single = device.to_float32()
    assert single.compute_block(single).dtype == host.to_float32().dtype
    assert_allclose(single.compute_block(single), K, rtol=1e-4, atol=1e-5)


def test_solve_with_working_sets_is_certified_on_host(cupy, monkeypatch):
    monkeypatch.setattr("convexreg.solvers.smo.decomposition.REGION_SIZE", 1500)
    rows, labels, _ = create_data(5000, 10, seed=1)
    fit = cr.solve(SVM, rows, labels, device="cuda")
    graded = cr.certify(SVM, rows, labels, dual=fit.dual, intercept=fit.intercept)
    assert graded.verdict == "optimal" and graded.primal == pytest.approx(fit.objective, rel=1e-10)


def test_path_select_and_estimators_compute_kernels_on_device(forbid_host_kernels):
    models = [cr.svm(C, RBF, features=steps) for C in (0.01, 3) for steps in (None, cr.Standardize())]
    expected = cr.select(models, X, LABELS, cv=3)
    objectives = [fit.objective for fit in cr.path(models, X, LABELS)]
    forbid_host_kernels()
    result = cr.select(models, X, LABELS, cv=3, device="cuda")
    assert result.index == expected.index
    assert_allclose(result.errors, expected.errors, atol=1.5 / len(X))
    assert_allclose(
        [fit.objective for fit in cr.path(models, X, LABELS, device="cuda")], objectives, rtol=1e-6
    )
    assert SVC(device="cuda").fit(X, LABELS).score(X, LABELS) > 0.85
    assert SVCCV(Cs=[1.0], cv=2, device="cuda").fit(X, LABELS).score(X, LABELS) > 0.85
    assert SVR(device="cuda").fit(X, Y).score(X, Y) > 0.85


@pytest.fixture(params=["cupy", "torch"] if HAS_GPU else ["cupy"])
def to_gpu(request, cupy):
    if request.param == "cupy":
        return upload
    torch = pytest.importorskip("torch")
    return lambda values: torch.tensor(values, device="cuda", requires_grad=values.dtype.kind == "f")


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_gpu_arrays_are_not_copied_to_the_host(to_gpu, forbid_matrix_download, monkeypatch, dtype):
    monkeypatch.setattr("convexreg.problem.pipeline.SHIFT_SAMPLE_SIZES", (8, 50))
    rows, weights = (10 * X + 1000).astype(dtype), 1.0 + np.arange(len(X)) % 3
    model = cr.svm(1.0, RBF, features=cr.Standardize())
    expected = cr.solve(model, rows, LABELS, sample_weight=weights)
    scores = expected.decision_function(rows)
    forbid_matrix_download(len(X))
    fit = cr.solve(model, to_gpu(rows), to_gpu(LABELS), sample_weight=to_gpu(weights))
    assert fit.objective == pytest.approx(expected.objective, rel=1e-6) and fit.predictor.device == "cuda"
    assert_allclose(expected.decision_function(to_gpu(rows)), scores, atol=1e-9)
    assert_array_equal(expected.predict(to_gpu(rows)), scores > 0)
    assert cr.select([model], to_gpu(rows), to_gpu(LABELS), cv=KFold(2)).error < 0.3
    assert SVC().fit(to_gpu(rows), to_gpu(LABELS)).score(to_gpu(rows), LABELS) > 0.85


@pytest.mark.parametrize(
    "step", [cr.Legendre(2), [cr.Monomials(2), cr.Standardize()], MinMaxScaler()], ids=repr
)
def test_gpu_arrays_pass_through_host_feature_steps(to_gpu, step):
    model = cr.Model(cr.Squared(), cr.L2(1.0), features=step)
    assert_allclose(
        cr.solve(model, to_gpu(X), Y).predict(to_gpu(X)), cr.solve(model, X, Y).predict(X), atol=1e-8
    )


def test_invalid_gpu_array_error_names_cause(to_gpu):
    rows = X.copy()
    rows[7, 2] = np.nan
    for invalid, message in (
        (rows, "NaN at row 7, column 2"),
        (X.astype(complex), "real numbers"),
        (X[None], "rows and columns"),
        (X[:-1], "rows but y has"),
    ):
        with pytest.raises(cr.InputError, match=message):
            cr.solve(SVM, to_gpu(invalid), LABELS)


def test_fit_on_device_loads_without_gpu(cupy, monkeypatch, tmp_path):
    fit = cr.solve(SVM, upload(X), LABELS)
    predictions, pickled = fit.predict(X), pickle.dumps(fit.on("cpu"))
    cr.save(fit, tmp_path / "svm.model")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_array_equal(cr.load(tmp_path / "svm.model").predict(X), predictions)
    assert_array_equal(pickle.loads(pickled).predict(X), predictions)


def test_command_line_computes_kernels_on_device(forbid_host_kernels, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).add_prefix("x").assign(label=LABELS).to_csv("rows.csv", index=False)
    forbid_host_kernels()
    fitting = "fit rows.csv --target label --model svm --kernel rbf --gamma 0.1 --cv 2 --save m"
    fitted, predicted = (
        json.loads(CliRunner().invoke(app, f"{words} --device cuda --json").stdout)
        for words in (fitting, "predict m rows.csv")
    )
    assert "error" not in fitted, fitted
    assert fitted["certificate"]["ok"] and predicted["test"]["error"] == fitted["training"]["error"]


def test_solve_needs_no_cvxpy(cupy):
    code = (
        "import sys; sys.modules['cvxpy'] = None; from tests.operators.test_device import *;"
        "HAS_GPU or sys.modules.update(cupy=fake_cupy.create_module());"
        "fits = (cr.solve(SVM, X[:200], LABELS[:200], device='cuda', tol=tol, strict=False)"
        " for tol in (1e-6, 1e-19));"
        "print(*(fit.certificate.verdict for fit in fits))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert result.stdout.strip() == "optimal failed", result.stderr


def test_out_of_memory_raises_device_memory_error(cupy, monkeypatch):
    def allocate(*_):
        raise fake_cupy.OutOfMemoryError("Out of memory allocating 512 bytes.")

    fit, rows = cr.solve(SVM, X, LABELS).on("cuda"), np.tile(X, (200, 1))
    if HAS_GPU:
        pool = cupy.cuda.MemoryPool()
        pool.set_limit(size=100_000)
        cupy.cuda.set_allocator(pool.malloc)
    else:
        monkeypatch.setattr(cupy, "empty", allocate)
    try:
        for call in (
            lambda: cr.solve(SVM, X, LABELS, device="cuda"),
            lambda: cr.path([SVM], X, LABELS, device="cuda"),
            lambda: cr.select([SVM], X, LABELS, device="cuda"),
            lambda: fit.predict(rows),
        ):
            with pytest.raises(cr.DeviceMemoryError, match=r"too little free memory.*bytes.*device='cpu'"):
                call()
    finally:
        if HAS_GPU:
            cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)


def test_unsupported_calls_raise(cupy, monkeypatch):
    with pytest.raises(cr.InputError, match="'cpu' or 'cuda'"):
        cr.solve(SVM, X, LABELS, device="gpu")
    with pytest.raises(cr.UnsupportedError, match="precomputed"):
        cr.solve(cr.svm(1.0, cr.Precomputed()), X @ X.T, LABELS, device="cuda")
    with pytest.raises(cr.UnsupportedError, match="sparse X only with a kernel"):
        cr.solve(cr.svm(), sparse.eye_array(len(X)), LABELS, device="cuda")

    def raise_driver_error():
        raise RuntimeError("the driver is too old")

    for probe, message in (
        (lambda: False, "finds none"),
        (raise_driver_error, "finds none .the driver is too"),
    ):
        monkeypatch.setitem(sys.modules, "cupy", module := fake_cupy.create_module())
        module.is_available = probe
        with pytest.raises(cr.UnsupportedError, match=message):
            cr.select([SVM], X, LABELS, device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(cr.UnsupportedError, match="needs CuPy"):
        SVC(device="cuda").fit(X, LABELS)
