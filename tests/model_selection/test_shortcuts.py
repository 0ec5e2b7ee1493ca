"""Folds that share statistics, targets or class parts give the scores of independent fits."""

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from convexreg.model_selection.tasks import ValidationTask
from convexreg.problem.data import DeferredRows
from convexreg.results.fit import Fit
from tests.bank import MODELS, make_data, parametrize_draws
from tests.model_selection.refits import (
    assert_equals_refits,
    build_path,
    compute_refit_scores,
    draw_weights,
    get_tolerance,
    validate,
)

EXCLUDED = "monotone lasso", "fused", "logistic", "quantile", "hinge L1"
THREE_FOLDS = np.arange(60).reshape(-1, 3).T
SINGLE_ROWS = np.arange(60)[:, None]


@pytest.mark.parametrize("features", [None, cr.Standardize()], ids=["raw", "standardized"])
@pytest.mark.parametrize("name", [name for name in MODELS if name not in EXCLUDED])
def test_validate_models_equals_refits(name, features):
    model = MODELS[name].replace(features=features)
    X, y = make_data(model)
    assert_equals_refits(build_path(model), X, y, draw_weights(60, 1), THREE_FOLDS, get_tolerance(model))


@parametrize_draws(
    30,
    name=["ridge", "L2 ball", "slack L2 ball", "least squares", "lasso", "L1 ball", "svm, RBF", "svr, RBF"],
    column_count=[1, 4, 12, 19, 20, 40],
    intercept=["free", "penalized", "none"],
    features=[None, None, cr.Standardize()],
    variant=["none", "sparse", "shifted", "scaled", "duplicate rows", "constant", "single entry"],
    fold_size=[1, 1, 5],
    seed=range(100),
)
def test_validate_models_degenerate_data(name, column_count, intercept, features, variant, fold_size, seed):
    model = MODELS[name].replace(intercept=intercept, features=features)
    if name == "L1 ball" and column_count > 12:  # a ball that contains one exact fit contains many
        model = model.with_strength(1e-3)
    X, y = make_data(model, 20, column_count, seed)
    if variant == "shifted" and intercept == "free":
        X += 1e6
    elif variant == "scaled":
        X *= np.geomspace(1, 1e4, column_count)
    elif variant == "duplicate rows":
        X[10:15] = X[:5]
    elif variant == "constant":
        X = np.c_[X, np.full(20, 0.1)]
    elif variant == "single entry":
        X = np.c_[X, np.eye(20)[3]]
    elif variant == "sparse":
        X = sparse.csr_array(np.where(np.abs(X) > 1, X, 0.0))
    folds = np.arange(20).reshape(-1, fold_size)
    assert_equals_refits(build_path(model), X, y, draw_weights(20, seed), folds, 1e-4)


@pytest.mark.parametrize("name", ["ridge", "L2 ball", "lasso", "L1 ball"])
def test_select_tall_folds_gather_no_rows(name, monkeypatch):
    monkeypatch.delattr(DeferredRows, "gather")
    monkeypatch.delattr(ValidationTask, "build_fold")
    model = MODELS[name].replace(features=cr.Standardize())
    assert cr.select(build_path(model), *make_data(model)).table.certified.all()


@pytest.mark.parametrize("folds", [THREE_FOLDS, SINGLE_ROWS], ids=["folds", "leave-one-out"])
@pytest.mark.parametrize("name", ["ridge", "lasso", "logistic L1", "svm, RBF"])
def test_validate_models_builds_no_fit(name, folds, monkeypatch):
    monkeypatch.setattr(Fit, "__init__", None)
    results = validate(build_path(MODELS[name]), *make_data(MODELS[name]), None, folds)
    assert not any(results.failures)


@pytest.mark.parametrize("folds", [THREE_FOLDS, SINGLE_ROWS], ids=["folds", "leave-one-out"])
@pytest.mark.parametrize("features", [None, cr.Standardize()], ids=["raw", "standardized"])
@pytest.mark.parametrize(
    ("name", "column_count"), [("ridge", 5), ("ridge", 90), ("L2 ball", 5), ("lasso", 5)]
)
def test_validate_models_several_targets(name, column_count, features, folds):
    models, weights = build_path(MODELS[name].replace(features=features))[:2], draw_weights(60, 2)
    X, y = make_data(models[0], 60, column_count)
    Y = np.c_[y, 100 - 3 * y[::-1]]
    results = validate(models, X, y, weights, folds, targets=Y)
    assert not any(results.failures) and results.gaps.max() <= 1e-6
    for model, scores in zip(models, results.scores, strict=True):
        expected = np.transpose([compute_refit_scores(model, X, column, weights, folds) for column in Y.T])
        assert scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["svm", "svm, RBF", "logistic L1", "kernel logistic", "multinomial"])
def test_validate_models_several_classes(name):
    model = cr.Model(cr.Multinomial(), cr.L2(1.0)) if name == "multinomial" else MODELS[name]
    X, z = make_data(MODELS["ridge"])
    y = np.digitize(z, np.quantile(z, [0.25, 0.5, 0.75]))
    assert_equals_refits(build_path(model), X, y, np.resize([1.0, 2, 0, 1, 1], 60), THREE_FOLDS, 2e-3)


@pytest.mark.parametrize("fold_size", [1, 10])
@pytest.mark.parametrize("name", ["ridge", "lasso", "logistic L2", "svm, RBF", "svr, RBF"])
def test_validate_models_offset(name, fold_size):
    model, offset = MODELS[name], np.random.default_rng(0).normal(size=30) / 3
    folds = np.arange(30).reshape(-1, fold_size)
    X, y = make_data(model, 30)
    assert_equals_refits(build_path(model)[:2], X, y, draw_weights(30, 0), folds, 1e-4, offset)
