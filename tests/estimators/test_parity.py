"""The estimators give scikit-learn's results with scorers, routed metadata, zero weights and edits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import config_context, linear_model, svm
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import convexreg as cr
from convexreg import estimators
from convexreg.estimators import SVC, SVCCV, SVR, Classifier, LassoCV, LogisticRegression, Regressor, RidgeCV
from tests.bank import make_classification, make_regression

X, Y = make_regression(54, 12, noise=3)
TARGETS = np.c_[Y, 20 * X[:, 2] + np.cos(np.arange(54)), np.sin(np.arange(54))]
LABELS = make_classification(54, 12)[1]
WEIGHTS, GROUPS = np.resize([1.0, 0.2, 3.0, 2.0], 54), np.arange(54) % 9
ALPHAS = np.geomspace(0.01, 1000, 11)
RIDGES = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (0.1, 30.0)]
LOGISTICS = [cr.Model(cr.Logistic(), cr.L2(lam)) for lam in (0.1, 30.0)]


def assert_same_ridge_cv(options, X, y, **params):
    actual, reference = (
        estimator_class(ALPHAS, **options).fit(X, y, **params)
        for estimator_class in (RidgeCV, linear_model.RidgeCV)
    )
    np.testing.assert_array_equal(actual.alpha_, reference.alpha_)
    np.testing.assert_allclose(actual.best_score_, reference.best_score_, rtol=1e-7)
    np.testing.assert_allclose(actual.predict(X), reference.predict(X), atol=1e-7)


def compute_worst_target_error(y, predictions, sample_weight=None):
    return mean_absolute_error(y, predictions, sample_weight=sample_weight, multioutput="raw_values").max()


def score_with_kwargs(estimator, X, y, **params):
    return -compute_worst_target_error(y, estimator.predict(X), **params)


@pytest.mark.filterwarnings("ignore:.*sample_weight:UserWarning")
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("y", [Y, Y[:, None], TARGETS], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize("cv", [None, ShuffleSplit(3, test_size=0.3, random_state=0)], ids=["loo", "folds"])
@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "neg_root_mean_squared_error",
        make_scorer(compute_worst_target_error, greater_is_better=False),
        score_with_kwargs,
    ],
    ids=["default", "name", "make_scorer", "function"],
)
def test_ridge_cv_scorers(scoring, cv, y, weights):
    assert_same_ridge_cv({"scoring": scoring, "cv": cv}, X, y, sample_weight=weights)


def test_ridge_cv_callable_scorer_per_target():
    options = {"scoring": score_with_kwargs, "alpha_per_target": True}
    assert_same_ridge_cv(options, X, TARGETS, sample_weight=WEIGHTS)
    together = RidgeCV(ALPHAS, cv=3, **options).fit(X, TARGETS)
    alone = [linear_model.RidgeCV(ALPHAS, cv=3, scoring=score_with_kwargs).fit(X, y) for y in TARGETS.T]
    np.testing.assert_allclose(together.best_score_, [each.best_score_ for each in alone])


def test_ridge_cv_scorer_receives_the_fitted_estimator_and_the_given_frames():
    def score(estimator, frame, series):
        assert frame.index.equals(series.index) and list(estimator.feature_names_in_) == list(frame)
        is_positive = frame["x3"] > frame["x3"].median()
        complexity = np.abs(estimator.coef_).sum() + 1e-3 * estimator.alpha
        return estimator.score(frame[is_positive], series[is_positive]) - 0.05 * complexity

    frame = pd.DataFrame(X, index=np.arange(54)[::-1] + 100).add_prefix("x")
    assert_same_ridge_cv({"scoring": score, "cv": 4}, frame, pd.Series(Y, frame.index))


def test_ridge_cv_never_picks_a_nan_score():
    def score(estimator, X, y):
        return np.nan if estimator.alpha < 1 else -estimator.alpha

    assert RidgeCV([0.1, 5, 2], cv=3, scoring=score).fit(X, Y).alpha_ == 2
    with pytest.raises(cr.InputError, match="every alpha"):
        RidgeCV([0.1], cv=3, scoring=score).fit(X, Y)


@pytest.mark.parametrize("cv", [None, 3])
@config_context(enable_metadata_routing=True)
def test_ridge_cv_routes_metadata_to_the_scorer(cv):
    scorer = make_scorer(compute_worst_target_error, greater_is_better=False)
    assert_same_ridge_cv({"cv": cv}, X, Y, sample_weight=WEIGHTS)
    assert_same_ridge_cv({"scoring": scorer, "cv": cv}, X, Y, sample_weight=WEIGHTS)
    for request in True, False:
        options = {"scoring": scorer.set_score_request(sample_weight=request), "cv": cv}
        assert_same_ridge_cv(options, X, Y, sample_weight=WEIGHTS)
    options = {"scoring": scorer.set_score_request(sample_weight="cost"), "cv": cv}
    assert_same_ridge_cv(options, X, Y, cost=WEIGHTS[::-1])


@pytest.mark.parametrize("is_routing", [True, False])
@pytest.mark.parametrize(
    ("make_estimator", "y", "get_errors"),
    [
        (lambda cv: RidgeCV(cv=cv), Y, lambda fitted: fitted.best_score_),
        (lambda cv: LassoCV(cv=cv, alphas=4), Y, lambda fitted: fitted.mse_path_),
        (lambda cv: SVCCV(cv=cv, Cs=[1]), LABELS, lambda fitted: fitted.selection_.fold_errors),
        (lambda cv: Regressor(RIDGES, cv=cv), Y, lambda fitted: fitted.selection_.fold_errors),
        (lambda cv: Classifier(LOGISTICS, cv=cv), LABELS, lambda fitted: fitted.selection_.fold_errors),
    ],
    ids=["RidgeCV", "LassoCV", "SVCCV", "Regressor", "Classifier"],
)
def test_fit_passes_groups_to_the_splitter(make_estimator, y, get_errors, is_routing):
    expected = make_estimator(list(GroupKFold(3).split(X, y, GROUPS))).fit(X, y, WEIGHTS)
    with config_context(enable_metadata_routing=is_routing):
        actual = make_estimator(GroupKFold(3)).fit(X, y, WEIGHTS, groups=GROUPS)
        for params in {"groups": GROUPS}, {"group": GROUPS}:
            with pytest.raises((cr.InputError, TypeError), match="group"):
                make_estimator(3).fit(X, y, **params)
    np.testing.assert_allclose(get_errors(actual), get_errors(expected))


@config_context(enable_metadata_routing=True)
def test_pipeline_routes_groups():
    actual, reference = (
        make_pipeline(StandardScaler(), estimator_class(cv=LeaveOneGroupOut(), alphas=8, tol=1e-10)).fit(
            X, Y, groups=GROUPS
        )[-1]
        for estimator_class in (LassoCV, linear_model.LassoCV)
    )
    np.testing.assert_allclose(actual.mse_path_, reference.mse_path_, rtol=1e-4)


@pytest.mark.parametrize("label", [-1.0, 1.0])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"alpha": 1e-3}, {"alpha": 0.0}, {"l1_ratio": 1.0, "solver": "saga"}],
    ids=str,
)
def test_logistic_regression_with_a_class_of_zero_weight(options, label):
    rows, weights = X[:, 4:6] - X[:, 4:6].mean(axis=0), WEIGHTS * (label != LABELS)
    actual = LogisticRegression(tol=1e-9, **options).fit(rows, LABELS, weights)
    assert actual.classes_.tolist() == [-1, 1] and actual.certificate_.ok
    expected = np.tile(actual.classes_ != label, (len(rows), 1))
    if not actual.fit_intercept:
        reference = linear_model.LogisticRegression(tol=1e-10, **options).fit(rows, LABELS, weights)
        expected = reference.predict_proba(rows)
    np.testing.assert_allclose(actual.predict_proba(rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(multi_class="ovr", class_weight={"b": 0}),
        Classifier(LOGISTICS[0], class_weight={"b": 0}),
    ],
    ids=["LogisticRegression", "Classifier"],
)
def test_predict_proba_keeps_a_class_of_zero_weight(estimator):
    y = np.array(["a", "b", "c"])[np.digitize(Y, np.quantile(Y, [0.3, 0.6]))]
    probabilities = estimator.fit(X, y).predict_proba(X)
    expected = estimator.set_params(class_weight=None).fit(X[y != "b"], y[y != "b"]).predict_proba(X)
    np.testing.assert_allclose(probabilities, np.insert(expected, 1, 0, axis=1), atol=1e-3)


def test_bagging_with_one_positive_row():
    y = np.arange(len(Y)) == Y.argmax()
    actual, reference = (
        BaggingClassifier(estimator_class(), n_estimators=12, random_state=1).fit(X, y).predict_proba(X)
        for estimator_class in (LogisticRegression, linear_model.LogisticRegression)
    )
    np.testing.assert_allclose(actual, reference, atol=0.01)


BOOLEAN_PARAMETERS = [
    (name, parameter)
    for name in sorted(set(estimators.__all__) - {"Regressor", "Classifier", "enet_path", "lasso_path"})
    for parameter, default in getattr(estimators, name)().get_params().items()
    if isinstance(default, bool) and parameter != "verbose"
]


@pytest.mark.parametrize(("name", "parameter"), BOOLEAN_PARAMETERS)
@pytest.mark.parametrize("value", ["off", None, 2])
def test_boolean_parameters_reject_other_types(name, parameter, value):
    with pytest.raises(cr.InputError, match=parameter):
        getattr(estimators, name)(**{parameter: value}).fit(X, LABELS)


def test_boolean_parameters_accept_numpy_booleans():
    assert estimators.Ridge(fit_intercept=np.False_).fit(X, Y).intercept_ == 0


def test_logistic_regression_accepts_sklearn_params():
    actual = LogisticRegression(**linear_model.LogisticRegression(alpha=2.0).get_params()).fit(X, LABELS)
    assert actual.fit_.model == cr.Model(cr.Logistic(), cr.L2(1.0))


@pytest.mark.parametrize("class_count", [2, 3])
def test_logistic_regression_predicts_from_edited_attributes(class_count):
    estimator = LogisticRegression(multi_class="ovr").fit(X, np.arange(len(X)) % class_count)
    estimator.coef_[:, :6] = 0
    estimator.intercept_[0] += 0.4
    scores = (X @ estimator.coef_.T + estimator.intercept_).squeeze()
    odds = expit(np.c_[-scores, scores] if class_count == 2 else scores)
    np.testing.assert_allclose(estimator.decision_function(sparse.csr_array(X)), scores)
    np.testing.assert_allclose(estimator.predict_proba(X), odds / odds.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(estimator.predict(X), odds.argmax(axis=1))


def test_logistic_regression_predicts_from_assigned_attributes():
    estimator = LogisticRegression()
    estimator.coef_, estimator.intercept_ = np.array([[2.0, -1.0]]), np.array([0.5])
    estimator.classes_ = np.array(["no", "yes"])
    assert estimator.predict([[0, 1], [1, 0]]).tolist() == ["no", "yes"]


@pytest.mark.parametrize("estimator", [SVC(kernel="linear"), Regressor(RIDGES[0]), Classifier(LOGISTICS[0])])
def test_derived_coef_is_read_only(estimator):
    estimator.fit(X, LABELS)
    with pytest.raises(ValueError, match="read-only"):
        estimator.coef_[0] = 0


@pytest.mark.parametrize("weights", [None, np.resize([1, 3, 0, 2], 54)], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "values",
    [(X + 3e4).astype(np.float32), X + 1e9, (X + 7) * (X > 0), (100 * X).astype(np.int16)],
    ids=["float32", "offset", "zeros", "int16"],
)
def test_gamma_scale_on_sparse_input(values, weights):
    repeated = values if weights is None else values.repeat(weights, axis=0)
    fitted = SVR().fit(sparse.csr_matrix(values), Y, weights)
    assert fitted.fit_.model.kernel.gamma == pytest.approx(1 / (12 * repeated.astype(float).var()), rel=1e-7)


def test_svc_decision_function_at_a_pairwise_score_of_zero():
    actual, reference = (
        estimator_class(kernel="linear").fit([[-3.0], [-1.0], [1.0]], [0, 1, 2])
        for estimator_class in (SVC, svm.SVC)
    )
    assert actual.fit_.decision_function([[0.0]])[0, 2] == 0
    np.testing.assert_allclose(
        actual.decision_function([[0.0]]), reference.decision_function([[0.0]]), atol=1e-6
    )


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
@pytest.mark.parametrize("rows", [[[2.0], [6.0]], [[6.0], [2.0]], [[2.0], [6.0], [14.0]]])
def test_svm_label_at_a_score_of_zero(rows, kernel):
    labels, middle = ["a", "b", "c"][: len(rows)], np.array([[4.0]])
    if kernel == "precomputed":
        rows, middle = np.inner(rows, rows), np.inner(middle, rows)
    actual, reference = (
        estimator_class(kernel=kernel).fit(rows, labels) for estimator_class in (SVC, svm.SVC)
    )
    assert actual.fit_.decision_function(middle).flat[0] == 0
    assert actual.predict(middle).tolist() == actual.fit_.predict(middle).tolist() == ["b"]
    assert reference.predict(middle).tolist() == ["b"]
