"""scikit-learn's transformers and metrics, and pandas' labels, given to convexreg."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, linear_model, metrics
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_approximation import RBFSampler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import convexreg as cr
from convexreg.estimators import SVC, RidgeCV

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "c"])
y = X["a"] + X["b"] + rng.normal(size=120)
WEIGHTS = rng.integers(1, 9, 120)
RIDGE, LOGISTIC = cr.Model(cr.Squared(), cr.L2(1)), cr.Model(cr.Logistic(), cr.L2(1))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_solve_target_encoder_does_not_leak_target():
    codes, noise = np.arange(600)[:, None] % 300, np.random.default_rng(1).normal(size=600)
    step = TargetEncoder(random_state=0)
    assert abs(cr.solve(RIDGE.replace(features=step), codes, noise).coef[0]) < 0.3  # a leak gives 1


@pytest.mark.parametrize("routing", [False, True])
def test_solve_passes_sample_weight_to_pipeline_steps(routing):
    steps = cr.Standardize(), make_pipeline("passthrough", StandardScaler())
    with config_context(enable_metadata_routing=routing):
        actual, expected = (
            cr.solve(RIDGE.replace(features=each), X, y, sample_weight=WEIGHTS) for each in steps
        )
    assert expected.coef == pytest.approx(actual.coef)


@pytest.mark.parametrize(
    ("function", "name", "labels"),
    [
        (metrics.log_loss, "log_loss", y > 0),
        (metrics.log_loss, "log_loss", np.digitize(y, [-1, 1])),
        (lambda y, y_score: 1 - metrics.roc_auc_score(y, y_score), "auc", y > 0),
        (metrics.zero_one_loss, "zero_one", y > 0),
    ],
)
def test_select_metric_receives_what_its_parameter_names(function, name, labels):
    actual, expected = (
        cr.select([LOGISTIC], X, labels, cv=4, metric=each).error for each in (name, function)
    )
    assert expected == pytest.approx(actual)


@pytest.mark.parametrize("metric", [metrics.r2_score, metrics.get_scorer("r2"), metrics.log_loss])
def test_select_rejects_misleading_metric(metric):
    with pytest.raises(cr.InputError, match=r"greater for a better|takes probabilities"):
        cr.select([RIDGE], X, y, metric=metric)


@pytest.mark.filterwarnings("ignore:The scoring")
def test_ridge_cv_scorer_without_sample_weight():
    options = {"alphas": [1, 30, 1000], "cv": 3, "scoring": "neg_max_error"}
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        actual = RidgeCV(**options).fit(X, y, sample_weight=WEIGHTS)
    expected = linear_model.RidgeCV(**options).fit(X, y, sample_weight=WEIGHTS)
    assert (actual.alpha_, actual.best_score_) == pytest.approx((expected.alpha_, expected.best_score_))


def test_solve_rejects_series_in_another_column_order(tmp_path):
    values = pd.Series({"c": 9.0, "a": 0.0, "b": 9.0})
    for term in cr.Bounds(upper=values), cr.L1(1, factors=values):
        model = pickle.loads(pickle.dumps(cr.Model(cr.Squared(), cr.L2(1), term).with_strength(2)))
        with pytest.raises(cr.InputError, match="another order"):
            cr.solve(model, X, y)
    with pytest.raises(cr.InputError, match="another order"):
        cr.certify(RIDGE, X, y, coef=values)
    cr.save(
        cr.solve(cr.Model(cr.Squared(), cr.Bounds(upper=values.reindex(X.columns))), X, y), tmp_path / "m"
    )
    assert cr.load(tmp_path / "m").coef[0] == 0


def test_solve_step_that_also_transforms_y():
    features = PLSRegression(2).fit(X, y).transform(X)
    fit = cr.solve(RIDGE.replace(features=PLSRegression(2)), X, y)
    assert fit.coef == pytest.approx(cr.solve(RIDGE, features, y).coef)


def test_path_step_does_not_modify_input():
    rows = 3 * X.to_numpy()
    scaled, plain = cr.path([RIDGE.replace(features=StandardScaler(copy=False)), RIDGE], rows, y)
    scaled.predict(rows)
    assert (rows == 3 * X.to_numpy()).all()
    assert plain.coef == pytest.approx(cr.solve(RIDGE, rows, y).coef)


def test_path_to_frame_uses_fitted_random_features():
    step = RBFSampler(gamma=0.1, n_components=10)
    path = cr.path([RIDGE.replace(features=step)], X, y)
    assert path.to_frame()["E_in"][0] == pytest.approx(np.mean((path[0].predict(X) - y) ** 2))


def test_fit_coef_is_a_copy():
    fit = cr.solve(RIDGE, X, y)
    before, fit.coef[0] = fit.predict(X), 0.0
    assert (fit.predict(X) == before).all()


def test_select_failing_metric_raises_input_error():
    with pytest.raises(cr.InputError, match="The metric failed: ZeroDivisionError"):
        cr.select([RIDGE], X, y, cv=np.int64(3), metric=lambda y, predictions: 1 / 0)


def test_svc_gamma_scale_sums_duplicate_entries():
    matrix = sparse.csr_array(X.to_numpy())
    duplicated = sparse.csr_array((matrix.data.repeat(2) / 2, matrix.indices.repeat(2), 2 * matrix.indptr))
    assert SVC().fit(duplicated, y > 0).fit_.model.kernel.gamma == pytest.approx(1 / (3 * X.to_numpy().var()))
