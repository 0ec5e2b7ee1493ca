"""Each estimator solves the objective of the scikit-learn class that it replaces."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, linear_model, svm
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import laplacian_kernel

import convexreg as cr
from convexreg import estimators
from convexreg.results import stack

RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(60, 5)) + 0.5
TARGETS = X[:, :3] @ RANDOM.normal(size=(3, 3)) + RANDOM.normal(size=(60, 3))
Y, LABELS = TARGETS[:, 0], np.array(["b", "a", "c"])[TARGETS.argmax(axis=1)]
COUNTS, AMOUNTS = RANDOM.poisson(np.exp(X[:, 0] / 2)), RANDOM.gamma(2, np.exp(X[:, 1] / 2))
SAMPLE_WEIGHT = RANDOM.uniform(0.3, 2, 60)
ALPHAS = [0.1, 5, 30, 300]

CASES = [
    ("LinearRegression", {}, TARGETS),
    ("LinearRegression", {"positive": True, "fit_intercept": False}, Y),
    ("Ridge", {"alpha": np.array([3, 0.1, 3]), "solver": "svd"}, TARGETS),
    ("RidgeCV", {"alphas": ALPHAS, "store_cv_results": True, "gcv_mode": "svd"}, TARGETS),
    ("RidgeClassifier", {"alpha": 3.0}, LABELS),
    ("RidgeClassifier", {"class_weight": {True: 3}}, LABELS == "a"),
    ("RidgeClassifierCV", {"alphas": ALPHAS, "store_cv_results": True}, LABELS),
    ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3}, LABELS),
    ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "scoring": "roc_auc"}, LABELS == "a"),
    ("Lasso", {"alpha": 0.1, "precompute": True, "selection": "random", "warm_start": True}, TARGETS),
    ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "alphas": 6, "cv": 3}, Y),
    ("ElasticNetCV", {"alphas": [0.01, 1, 0.1], "cv": 3}, Y),
    ("MultiTaskLasso", {"alpha": 0.3}, TARGETS),
    ("MultiTaskElasticNet", {"alpha": 0.3}, TARGETS[:, :1]),
    ("MultiTaskLassoCV", {"alphas": 4, "cv": 3}, TARGETS),
    ("MultiTaskElasticNetCV", {"l1_ratio": [0.5, 1], "alphas": 3, "cv": 2}, TARGETS),
    ("QuantileRegressor", {"quantile": 0.7, "alpha": 0.02}, Y),
    ("PoissonRegressor", {"alpha": 0.1, "solver": "newton-cholesky"}, COUNTS),
    ("PoissonRegressor", {"alpha": 0.1, "l1_ratio": 0.5}, COUNTS),
    ("GammaRegressor", {"alpha": 0.1, "fit_intercept": False}, AMOUNTS),
    ("TweedieRegressor", {"power": 1.5, "alpha": 0.1}, COUNTS),
    ("TweedieRegressor", {}, Y),
    ("LogisticRegression", {"alpha": 2.0}, LABELS),
    ("LogisticRegression", {"l1_ratio": 0.5, "solver": "saga", "class_weight": {"a": 2}}, LABELS),
    ("LogisticRegressionCV", {"alphas": ALPHAS, "cv": 3, "scoring": "neg_log_loss"}, LABELS),
    (
        "LogisticRegressionCV",
        {"alphas": [20, 2], "l1_ratios": [0, 0.5], "scoring": "neg_brier_score", "solver": "saga"},
        Y > 0,
    ),
    ("LogisticRegressionCV", {"alphas": 3, "scoring": "accuracy", "solver": "newton-cholesky"}, Y > 0),
    ("LinearSVC", {"C": 0.5, "class_weight": {"a": 3}}, LABELS),
    ("LinearSVC", {"loss": "hinge", "intercept_scaling": 3.0}, LABELS),
    ("LinearSVC", {"penalty": "l1", "intercept_scaling": 0.5}, LABELS == "a"),
    ("LinearSVR", {"epsilon": 0.2}, Y),
    ("KernelRidge", {}, Y),
    ("KernelRidge", {"kernel": "rbf", "alpha": np.array([1, 0.1, 1])}, TARGETS),
    ("KernelRidge", {"kernel": "poly", "degree": 2}, Y),
    ("KernelRidge", {"kernel": "laplacian", "gamma": 0.3}, TARGETS),
    ("SVC", {"kernel": laplacian_kernel, "shrinking": False, "cache_size": 1000}, LABELS),
    ("SVR", {"kernel": laplacian_kernel}, Y),
]
ATTRIBUTES = "coef_", "intercept_", "dual_coef_", "alphas_", "best_score_", "mse_path_", "cv_results_"
ATTRIBUTES += "alpha_", "l1_ratio_", "scores_", "coefs_paths_"


def make_reference(name, options):
    """Return scikit-learn's estimator, set to run to convergence."""
    module = next(module for module in (linear_model, svm, kernel_ridge) if hasattr(module, name))
    estimator = getattr(module, name)(**options)
    limits = {"tol": 1e-9, "max_iter": 1_000_000, "random_state": 0}
    return estimator.set_params(**{key: limits[key] for key in limits.keys() & estimator.get_params()})


@pytest.mark.parametrize("sample_weight", [None, SAMPLE_WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize(("name", "options", "y"), CASES, ids=[case[0] for case in CASES])
def test_fit_matches_sklearn(name, options, y, sample_weight):
    expected = make_reference(name, options).fit(X, y, sample_weight=sample_weight)
    actual = getattr(estimators, name)(tol=1e-10, **options).fit(X, y, sample_weight=sample_weight)
    assert actual.certificate_.ok
    for attribute in filter(lambda attribute: hasattr(expected, attribute), ATTRIBUTES):
        values = getattr(actual, attribute), getattr(expected, attribute)
        assert np.size(values[0]) == np.size(values[1]), attribute
        assert_allclose(*map(np.squeeze, values), atol=2e-4, err_msg=attribute)
    for method in "decision_function", "predict_proba":
        if hasattr(expected, method):
            assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-3, strict=True)
    assert actual.predict(X).shape == expected.predict(X).shape
    assert actual.score(X, y) == pytest.approx(expected.score(X, y), abs=1e-4)


@pytest.mark.parametrize("name", sorted({case[0] for case in CASES}))
def test_fit_accepts_sklearn_params(name):
    params = type(make_reference(name, {}))().get_params()
    params |= {"alphas": 3} if params.get("alphas") in (10, 100) else {}
    y = next(case[2] for case in CASES if case[0] == name)
    assert getattr(estimators, name)(**params).fit(X, y).certificate_.ok


def test_fit_is_certified_despite_a_small_max_iter_or_zero_tol():
    estimator = estimators.Lasso(0.1, max_iter=1, tol=0).fit(X, Y)
    assert estimator.certificate_.ok
    assert_array_equal(estimator.coef_, estimators.Lasso(0.1).fit(X, Y).coef_)


def test_fit_prints_the_result_if_verbose(capsys):
    estimators.SVR(verbose=2).fit(X, Y)
    assert "optimal" in capsys.readouterr().out


def test_logistic_regression_is_multinomial_on_iris():
    rows, species = load_iris(return_X_y=True)
    actual = estimators.LogisticRegression().fit(rows, species)
    expected = make_reference("LogisticRegression", {"solver": "newton-cholesky"}).fit(rows, species)
    assert actual.fit_.model.loss == cr.Multinomial() and actual.n_iter_.shape == (1,)
    assert_allclose(actual.predict_proba(rows), expected.predict_proba(rows), atol=1e-3)
    assert_array_equal(actual.sparsify().predict(rows), actual.densify().predict(rows))
    with pytest.raises(cr.UnsupportedError, match="multinomial"):
        estimators.LogisticRegression(solver="liblinear").fit(rows, species)


def test_n_iter_is_the_iteration_count_of_each_fit():
    logistic = estimators.LogisticRegression().fit(X, LABELS == "a")
    assert logistic.n_iter_.tolist() == [logistic.fit_.iteration_count] and logistic.n_iter_[0] > 1
    machine = estimators.SVC().fit(X, LABELS)
    assert machine.n_iter_.tolist() == [part.iteration_count for part in machine.fit_.parts]
    assert machine.n_iter_.min() > 1


def test_fit_builds_no_fit_for_each_target_or_pair(monkeypatch):
    built, build_fit = [], stack.FitStack._build_fit
    monkeypatch.setattr(stack.FitStack, "_build_fit", lambda *given: built.append(1) or build_fit(*given))
    targets = RANDOM.normal(size=(60, 30))
    estimators.Ridge().fit(X, targets)
    estimators.RidgeCV(alpha_per_target=True).fit(X, targets)
    estimators.SVC().fit(X, np.arange(60) % 10)
    assert len(built) <= 3


def test_ridge_fits_are_in_the_order_of_the_targets():
    ridge = pickle.loads(pickle.dumps(estimators.Ridge(np.array([3, 0.1, 3])).fit(X, TARGETS)))
    assert [fit.lam for fit in ridge.fit_] == [3, 0.1, 3] and ridge.fit_[-1] is ridge.fit_[1:][1]
    assert_array_equal([fit.coef for fit in ridge.fit_], ridge.coef_)
    assert ridge.certificate_.gap == max(fit.certificate.gap for fit in ridge.fit_)


@pytest.mark.parametrize("y", [Y, TARGETS], ids=["vector", "matrix"])
@pytest.mark.parametrize("name", ["lasso_path", "enet_path"])
def test_path_function_matches_sklearn(name, y):
    actual, expected = (
        getattr(module, name)(X, y, alphas=5, tol=1e-10) for module in (estimators, linear_model)
    )
    for values, expected_values in zip(actual, expected, strict=True):
        assert_allclose(values, expected_values, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("name", "y"),
    [("LogisticRegression", Y > 0), ("LogisticRegression", LABELS), ("PoissonRegressor", COUNTS)],
)
def test_fit_with_warm_start_takes_fewer_iterations(name, y):
    estimator = getattr(estimators, name)(warm_start=True).fit(X, y)
    cold_count, coef = estimator.fit_.iteration_count, estimator.coef_
    assert estimator.fit(X, y).fit_.iteration_count < cold_count
    assert_allclose(estimator.coef_, coef, atol=1e-4)
    assert estimator.fit(X[:, :2], y).certificate_.ok


@pytest.mark.parametrize("change", [{"budget": 0.1}, {"positive": True}, {"fit_intercept": False}], ids=str)
def test_fit_with_an_infeasible_warm_start(change):
    warm = estimators.Lasso(budget=9.0, warm_start=True).fit(X, Y).set_params(**change).fit(X, Y)
    assert_allclose(warm.coef_, estimators.Lasso(**{"budget": 9.0} | change).fit(X, Y).coef_, atol=1e-4)
