"""Models without a kernel on `device="cuda"`."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from convexreg import estimators
from convexreg._utils.cuda import upload
from convexreg.losses.base import BoxLoss

SQUARED, LOGISTIC = cr.Squared(), cr.Logistic()
DEVICE_MODELS = {
    "ridge": cr.Model(SQUARED, cr.L2(8), intercept="penalized"),
    "L2 ball": cr.Model(SQUARED, cr.L2Ball(2)),
    "elastic net": cr.Model(SQUARED, cr.L1(20), cr.L2(5), features=cr.Standardize()),
    "logistic L2": cr.Model(LOGISTIC, cr.L2(0.5)),
    "logistic L1": cr.Model(LOGISTIC, cr.L1(2)),
    "logistic L1 ball": cr.Model(LOGISTIC, cr.L1Ball(1.5), intercept="none"),
    "huber L1": cr.Model(cr.Huber(0.4), cr.L1(3)),
    "svm": cr.svm(1),
    "svr": cr.Model(cr.EpsilonInsensitive(0.3), cr.L2(0.5)),
}


def create_data(model, row_count, column_count):
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, column_count)) + 0.5 * random.normal(size=(row_count, 1))
    z = X[:, :4] @ [2.0, -1.0, 0.0, 0.5] + 0.5 + random.normal(size=row_count)
    return X, z > 0 if model.loss.is_classification else z


@pytest.mark.parametrize("shape", [(4000, 20), (1200, 210), (100, 2100)], ids=str)
@pytest.mark.parametrize("name", DEVICE_MODELS)
def test_solve_keeps_rows_on_the_device(forbid_matrix_download, monkeypatch, name, shape):
    monkeypatch.setattr("convexreg.operators.device.BLOCK_ENTRIES", 50_000)
    model = DEVICE_MODELS[name]
    (X, y), weights = create_data(model, *shape), 1.0 + np.arange(shape[0]) % 3
    expected = cr.solve(model, X, y, sample_weight=weights)
    if shape[0] > shape[1]:  # on wide data the active set takes its columns to the host
        forbid_matrix_download(shape[0])
    fit = cr.solve(model, upload(X), y, sample_weight=weights)
    assert fit.objective == pytest.approx(expected.objective, rel=1e-6)
    assert_allclose(fit.decision_function(upload(X)), expected.decision_function(X), atol=2e-2)


def test_solve_takes_every_model_of_the_bank(cupy):
    pytest.importorskip("cvxpy")
    from tests.bank import MODELS, make_data

    for name, model in MODELS.items():
        X, y = make_data(model)
        fit = cr.solve(model, X, y, device="cuda")
        assert fit.objective == pytest.approx(cr.solve(model, X, y).objective, rel=1e-6), name


@pytest.mark.parametrize("solver", ["coordinate", "interior", "auto"])
def test_host_solvers_get_a_copy(cupy, solver):
    model = cr.Model(SQUARED, cr.Sparsity(2) if solver == "auto" else cr.L1(5))
    X, y = create_data(model, 80, 6)
    assert_allclose(cr.solve(model, upload(X), y, solver=solver).coef, cr.solve(model, X, y).coef, atol=1e-5)


@pytest.mark.parametrize("column_count", [10, 200])
@pytest.mark.parametrize("name", ["logistic L1", "elastic net", "ridge", "svm"])
def test_path_and_select_match_the_host(forbid_matrix_download, name, column_count):
    X, y = create_data(DEVICE_MODELS[name], 2500, column_count)
    models = cr.grid(DEVICE_MODELS[name], X, y, 4 if name == "svm" else 20)
    forbid_matrix_download(len(X) * 4 // 5)
    device_models = cr.grid(DEVICE_MODELS[name], upload(X), y, len(models))
    assert_allclose(
        *([model.strength.value for model in result] for result in (device_models, models)), rtol=1e-8
    )
    paths = cr.path(models, X, y, device="cuda"), cr.path(models, X, y)
    assert_allclose(*([fit.objective for fit in result] for result in paths), rtol=1e-6)
    selections = [cr.select(list(models), X, y, cv=5, device=device) for device in ("cuda", "cpu")]
    assert_allclose(*(result.errors for result in selections), rtol=1e-3, atol=2 / len(X))


@pytest.mark.parametrize("name", ["ridge", "elastic net", "logistic L2"])
def test_leave_one_out_and_summaries_match_the_host(cupy, name):
    model = DEVICE_MODELS[name]
    X, y = create_data(model, 40, 5)
    errors = [cr.select([model], rows, y, cv=cr.LeaveOneOut()).error for rows in (upload(X), X)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-6)
    frames = [cr.path([model], rows, y).to_frame().select_dtypes(float) for rows in (upload(X), X)]
    assert_allclose(*(frame.drop(columns="gap") for frame in frames), rtol=1e-6)
    fit = cr.solve(model, X, y)
    assert cr.certify(model, upload(X), y, coef=fit.coef, intercept=fit.intercept).ok


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet", "RidgeCV", "LassoCV", "LogisticRegression"])
def test_estimators_take_gpu_arrays(cupy, name):
    estimator = getattr(estimators, name)
    X, y = create_data(DEVICE_MODELS["svm" if name == "LogisticRegression" else "ridge"], 200, 5)
    y = np.column_stack([y, X[:, 4] - y]) if name == "Ridge" else y
    fitted, expected = estimator().fit(upload(X), upload(y)), estimator().fit(X, y)
    assert_allclose(fitted.coef_, expected.coef_, atol=1e-6)
    assert_allclose(fitted.predict(upload(X)), expected.predict(X), atol=1e-5)


@dataclass(frozen=True, repr=False)
class HostOnlyLoss(BoxLoss):
    """The squared loss, by code that takes only numpy arrays."""

    is_smooth, quadratic_coefficient = True, 0.5

    def format_formula(self):
        return "Σ (yᵢ − zᵢ)²"

    def get_dual_bounds(self, y):
        return np.full(np.asarray(y).shape, -math.inf), math.inf

    def to_cvxpy(self, y, z, sample_weight):
        return sample_weight @ (y - z) ** 2


def test_user_losses_get_numpy_arrays(cupy):
    X, y = create_data(DEVICE_MODELS["ridge"], 200, 5)
    fits, expected = (
        cr.path([cr.Model(loss, cr.L1(lam)) for lam in (20, 5)], rows, y)
        for loss, rows in ((HostOnlyLoss(), upload(X)), (SQUARED, X))
    )
    assert_allclose(*([fit.coef for fit in result] for result in (fits, expected)), atol=1e-6)


def test_separable_classes_raise(cupy):
    X, y = create_data(DEVICE_MODELS["svm"], 60, 5)
    with pytest.raises(cr.NoSolutionError, match="separable"):
        cr.solve(cr.Model(LOGISTIC), upload(X), X[:, 0] > 0)
    with pytest.raises(cr.NoSolutionError, match="not separable"):
        cr.solve(cr.svm(math.inf), upload(X), y)
