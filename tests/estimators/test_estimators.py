"""The estimators against scikit-learn's checks, and against its own estimators of the same names."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import kernel_ridge, linear_model, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

import convexreg as cr
from convexreg import estimators
from convexreg.estimators import (
    SVC,
    SVCCV,
    SVR,
    Classifier,
    ElasticNet,
    Lasso,
    LassoCV,
    LogisticRegression,
    Regressor,
    Ridge,
    RidgeCV,
)
from tests.bank import make_classification

X, Y = load_diabetes(return_X_y=True)
WINE, CULTIVAR = scale(load_wine().data), load_wine().target
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, len(Y))
RIDGES = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (1.0, 0.01)]


def make_sklearn_estimator(estimator, **options):
    name = type(estimator).__name__
    sklearn_class = next(
        getattr(module, name) for module in (linear_model, svm, kernel_ridge) if hasattr(module, name)
    )
    changed = {k: v for k, v in estimator.get_params().items() if v is not type(estimator)().get_params()[k]}
    changed.pop("tol", None)
    return sklearn_class(**changed | options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(),
        Ridge(budget=2.0),
        Lasso(),
        ElasticNet(),
        LogisticRegression(),
        LogisticRegression(multi_class="ovr"),
        SVC(),
        SVR(),
        RidgeCV(),
        LassoCV(alphas=5, cv=3),
        SVCCV(Cs=(1.0, 10.0), gammas=("scale",), cv=3),
        Regressor(RIDGES, cv=3),
        Classifier(cr.svm()),
        estimators.LinearRegression(),
        estimators.RidgeClassifier(),
        estimators.RidgeClassifierCV(),
        estimators.ElasticNetCV(alphas=3, cv=2),
        estimators.MultiTaskLasso(),
        estimators.MultiTaskElasticNet(),
        estimators.MultiTaskLassoCV(alphas=[0.1], cv=2),
        estimators.MultiTaskElasticNetCV(alphas=[0.1], cv=2),
        estimators.QuantileRegressor(),
        estimators.KernelRidge(),
        estimators.PoissonRegressor(),
        estimators.GammaRegressor(),
        estimators.TweedieRegressor(),
        estimators.LinearSVC(),
        estimators.LogisticRegressionCV(alphas=[1.0], cv=2),
        estimators.LinearSVR(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator_passes(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert not [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"]
    passed = {each["check_name"] for each in results if each["status"] == "passed"}
    assert "check_sample_weight_equivalence_on_dense_data" in passed


@pytest.mark.parametrize(
    "name",
    sorted({name for name in estimators.__all__ if name[0].isupper()} - {"SVCCV", "Regressor", "Classifier"}),
)
def test_get_params_matches_sklearn(name):
    actual = getattr(estimators, name)()
    expected = make_sklearn_estimator(actual).get_params()
    differing = {key for key, value in expected.items() if actual.get_params().get(key, "absent") != value}
    assert differing <= {"tol"} | {key for key, value in expected.items() if value == "deprecated"}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(0.3),
        Ridge(0.3, fit_intercept=False),
        Lasso(0.2, tol=1e-12),
        Lasso(0.2, positive=True, tol=1e-12),
        ElasticNet(0.01, l1_ratio=0.7, tol=1e-12),
    ],
    ids=repr,
)
def test_regressor_fit_matches_sklearn(estimator, weights):
    expected = make_sklearn_estimator(estimator, tol=1e-13, max_iter=100_000).fit(X, Y, weights)
    for rows in X, sparse.csc_matrix(X):
        estimator.fit(rows, Y, weights)
        assert estimator.certificate_.verdict == "optimal"
        np.testing.assert_allclose(estimator.coef_, expected.coef_, atol=1e-3)
        np.testing.assert_allclose(estimator.predict(rows), expected.predict(X), atol=1e-3)


def test_ridge_with_an_alpha_per_target():
    targets = np.c_[Y, np.sqrt(Y)]
    actual, expected = (
        estimator_class(np.array([0.1, 2.0])).fit(X, targets)
        for estimator_class in (Ridge, linear_model.Ridge)
    )
    np.testing.assert_allclose(actual.coef_, expected.coef_)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_)


@pytest.mark.parametrize(("estimator_class", "power", "budget"), [(Ridge, 2, 1e5), (Lasso, 1, 1e3)])
def test_fit_with_budget_implies_an_alpha(estimator_class, power, budget):
    ball = estimator_class(budget=budget, tol=1e-10).fit(X, Y)
    assert np.sum(np.abs(ball.coef_) ** power) == pytest.approx(budget)
    np.testing.assert_allclose(estimator_class(ball.alpha_, tol=1e-10).fit(X, Y).coef_, ball.coef_, atol=1e-2)
    with pytest.warns(UserWarning, match="alpha has no effect"):
        estimator_class(2.0, budget=budget).fit(X, Y)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 3.0},
        {"alpha": 3.0, "solver": "newton-cholesky"},
        {"class_weight": "balanced"},
        {"class_weight": {True: 5}, "fit_intercept": False},
        {"alpha": 3.0, "l1_ratio": 0.5, "solver": "saga"},
        pytest.param(
            {"C": 0.3, "l1_ratio": 1.0, "solver": "liblinear"},
            marks=pytest.mark.filterwarnings("ignore:.*deprecated in version 1.10:FutureWarning"),
        ),
    ],
    ids=str,
)
def test_logistic_regression_matches_sklearn(options):
    y, weights = CULTIVAR == 1, WEIGHTS[: len(WINE)]
    actual = LogisticRegression(tol=1e-12, **options).fit(WINE, y, weights)
    expected = linear_model.LogisticRegression(tol=1e-9, max_iter=100_000, random_state=0, **options)
    expected.fit(WINE, y, weights)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-4)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)
    np.testing.assert_allclose(actual.predict_proba(WINE), expected.predict_proba(WINE), atol=1e-4)


def test_logistic_regression_ovr_matches_sklearn():
    actual = LogisticRegression(multi_class="ovr").fit(WINE, CULTIVAR)
    expected = OneVsRestClassifier(linear_model.LogisticRegression(tol=1e-9)).fit(WINE, CULTIVAR)
    np.testing.assert_allclose(actual.predict_proba(WINE), expected.predict_proba(WINE), atol=1e-4)


@pytest.mark.parametrize("y", [CULTIVAR == 1, np.array(["c", "a", "b"])[CULTIVAR]], ids=["two", "three"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "linear", "C": 0.05},
        {"kernel": "poly", "gamma": "auto", "class_weight": "balanced", "decision_function_shape": "ovo"},
    ],
    ids=["rbf", "linear", "poly"],
)
def test_svc_attributes_match_sklearn(options, y):
    actual, expected = (
        estimator_class(tol=1e-9, **options).fit(WINE, y) for estimator_class in (SVC, svm.SVC)
    )
    for name in "classes_", "support_", "n_support_", "support_vectors_", "shape_fit_":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    for name in ["dual_coef_", "intercept_", "class_weight_"] + ["coef_"] * hasattr(expected, "coef_"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4)
    assert hasattr(actual, "coef_") == hasattr(expected, "coef_")
    np.testing.assert_allclose(actual.decision_function(WINE), expected.decision_function(WINE), atol=1e-4)


def test_svr_attributes_match_sklearn():
    actual, expected = (
        estimator_class(C=3, tol=1e-9).fit(WINE[:, 1:], WINE[:, 0]) for estimator_class in (SVR, svm.SVR)
    )
    np.testing.assert_array_equal(actual.support_, expected.support_)
    np.testing.assert_allclose(actual.dual_coef_, expected.dual_coef_, atol=1e-4)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)


def test_svc_precomputed_in_grid_search():
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.01, 1]}, cv=3).fit(WINE @ WINE.T, CULTIVAR)
    linear = GridSearchCV(SVC(kernel="linear"), {"C": [0.01, 1]}, cv=3).fit(WINE, CULTIVAR)
    np.testing.assert_array_equal(
        search.cv_results_["mean_test_score"], linear.cv_results_["mean_test_score"]
    )


@pytest.mark.parametrize(
    ("options", "weights"), [({}, None), ({"cv": 3, "positive": True, "alphas": 20}, WEIGHTS)]
)
def test_lasso_cv_alpha_matches_sklearn(options, weights):
    actual = LassoCV(**options).fit(X, Y, sample_weight=weights)
    expected = linear_model.LassoCV(tol=1e-10, max_iter=100_000, **options).fit(X, Y, sample_weight=weights)
    assert actual.alpha_ == pytest.approx(expected.alpha_, rel=1e-12)
    np.testing.assert_allclose(actual.mse_path_, expected.mse_path_, rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"cv": 4}, {"scoring": "neg_mean_absolute_error"}, {"alpha_per_target": True}],
    ids=str,
)
def test_ridge_cv_alpha_matches_sklearn(options):
    targets = np.c_[Y, X @ np.arange(10.0) * 50][:90] if "alpha_per_target" in options else Y[:90]
    actual, expected = (
        estimator_class(np.geomspace(1e-3, 10, 6), **options).fit(X[:90], targets)
        for estimator_class in (RidgeCV, linear_model.RidgeCV)
    )
    np.testing.assert_array_equal(actual.alpha_, expected.alpha_)
    np.testing.assert_allclose(actual.best_score_, expected.best_score_)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-7)


def test_svc_cv_matches_grid_search():
    folds, Cs, gammas = KFold(2, shuffle=True, random_state=0), [0.1, 1, 10], [0.01, 1.0]
    actual = SVCCV(Cs=Cs, gammas=gammas, cv=folds).fit(WINE, CULTIVAR)
    expected = GridSearchCV(svm.SVC(tol=1e-8), {"C": Cs, "gamma": gammas}, cv=folds).fit(WINE, CULTIVAR)
    assert {"C": actual.C_, "gamma": actual.gamma_} == expected.best_params_
    assert actual.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(probability=True),
        SVC(kernel="sigmoid"),
        SVC(shrinking="no"),
        SVC(max_iter=-5),
        SVC(cache_size=0),
        Lasso(precompute="always"),
        ElasticNet(selection="greedy"),
        Ridge(solver="unknown"),
        RidgeCV(gcv_mode="qr"),
        LogisticRegression(multi_class="multinomial"),
        estimators.LinearSVC(multi_class="crammer_singer"),
        estimators.LinearSVR(loss="squared_epsilon_insensitive"),
        estimators.TweedieRegressor(link="log"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fit_names_an_invalid_or_unsupported_option(estimator):
    option = repr(estimator).partition("(")[2].partition("=")[0]
    with pytest.raises(cr.InputError, match=option):
        estimator.fit(WINE, CULTIVAR % 2)


def test_svc_in_meta_estimators_and_pickle():
    flowers, species = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), SVC())
    search = GridSearchCV(pipeline, {"svc__C": [0.001, 1]}, cv=3).fit(flowers, species)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert search.best_params_ == {"svc__C": 1} and best[-1].certificate_.ok
    assert list(best[-1].feature_names_in_) == best[-1].fit_.feature_names == list(flowers)
    np.testing.assert_array_equal(best.predict(flowers), search.predict(flowers))
    calibrated = CalibratedClassifierCV(SVC(), cv=3).fit(flowers, species)
    assert np.mean(calibrated.predict_proba(flowers).argmax(axis=1) == species) > 0.9


def test_wrappers_match_solve_and_select():
    table = pd.DataFrame(X).add_prefix("x")
    regressor, selection = Regressor(RIDGES).fit(table, Y), cr.select(RIDGES, table, Y)
    assert regressor.model_ == selection.model
    np.testing.assert_array_equal(regressor.coef_, selection.fit.coef)
    logistic = cr.Model(cr.Logistic(), cr.L2(1.0))
    np.testing.assert_array_equal(
        Classifier(logistic).fit(WINE, CULTIVAR).predict_proba(WINE),
        cr.solve(logistic, WINE, CULTIVAR).predict_proba(WINE),
    )
    assert not hasattr(Classifier(cr.svm()), "predict_proba")
    with pytest.raises(cr.InputError, match="regression loss"):
        Regressor(logistic).fit(WINE, CULTIVAR)


def test_logistic_regression_takes_alpha_for_one_over_c():
    X, y = make_classification()
    by_alpha, by_c = (estimators.LogisticRegression(**each).fit(X, y) for each in ({"alpha": 4}, {"C": 0.25}))
    assert by_alpha.coef_ == pytest.approx(by_c.coef_)
    with pytest.raises(cr.UnsupportedError, match="only one"):
        estimators.LogisticRegression(alpha=4, C=2).fit(X, y)


def test_predict_matches_unnamed_columns_by_position():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)))
    fitted, swapped = estimators.SVR().fit(frame, frame[0]), frame[[2, 1, 0]]
    assert (fitted.predict(swapped) == fitted.predict(swapped.to_numpy())).all()
