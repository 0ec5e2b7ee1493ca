"""Splits, metrics, rules and grids."""

import math

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics, model_selection
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import convexreg as cr
from tests.bank import MODELS, make_classification, make_data, make_regression, make_separable

X, y = make_regression(100, noise=3)
_, labels = make_classification(100, noise=2)
LAMS = [0.1, 10, 30, 100, 1000]
RIDGES = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in LAMS]
LOGISTIC = [cr.Model(cr.Logistic(), cr.L2(0.5))]
GROUPS = np.arange(100) // 7


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.KFold(4),
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(3, random_state=0),
        model_selection.LeaveOneOut(),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_select_errors_match_cross_val_score(cv):
    selection = cr.select(RIDGES, X, y, cv=cv)
    folds = -np.array(
        [
            model_selection.cross_val_score(Ridge(lam), X, y, cv=cv, scoring="neg_mean_squared_error")
            for lam in LAMS
        ]
    )
    assert list(selection.table.error) == pytest.approx(folds.mean(axis=1))
    assert list(selection.table.std_error) == pytest.approx(
        folds.std(axis=1, ddof=1) / math.sqrt(folds.shape[1])
    )
    assert selection.model == RIDGES[folds.mean(axis=1).argmin()]
    assert selection.fit.coef == pytest.approx(Ridge(selection.fit.lam).fit(X, y).coef_)


def test_select_predictions_with_groups_and_sample_weight():
    cv, sample_weight = model_selection.GroupKFold(4), 1 + np.arange(100) % 3
    selection = cr.select(RIDGES, X, y, cv=cv, groups=GROUPS, sample_weight=sample_weight)
    expected = model_selection.cross_val_predict(
        Ridge(selection.fit.lam), X, y, cv=cv, groups=GROUPS, params={"sample_weight": sample_weight}
    )
    assert list(selection.validation_rows) == list(range(100)) and selection.predictions == pytest.approx(
        expected
    )
    assert selection.error == pytest.approx(np.average((y - expected) ** 2, weights=sample_weight))


@pytest.mark.parametrize(
    ("metric", "scoring", "convert"),
    [
        (None, "neg_log_loss", np.negative),
        ("zero_one", "accuracy", lambda score: 1 - score),
        ("auc", "roc_auc", lambda score: 1 - score),
        (lambda y, predicted: y != predicted, "accuracy", lambda score: 1 - score),
        (lambda y, predicted: -metrics.f1_score(y, predicted), "f1", np.negative),
    ],
)
def test_select_classification_metrics_match_sklearn(metric, scoring, convert):
    cv = model_selection.StratifiedKFold(5)
    expected = model_selection.cross_val_score(
        LogisticRegression(tol=1e-10), X, labels, cv=cv, scoring=scoring
    )
    assert cr.select(LOGISTIC, X, labels, cv=cv, metric=metric).error == pytest.approx(
        convert(expected.mean()), abs=1e-6
    )


def test_select_pools_a_metric_undefined_on_one_row():
    selection = cr.select(RIDGES, X, y, cv=cr.LeaveOneOut(), metric=lambda *pair: -metrics.r2_score(*pair))
    assert (
        selection.error == pytest.approx(-metrics.r2_score(y, selection.predictions))
        and selection.std_errors[0] > 0
    )


@pytest.mark.parametrize(
    ("name", "metric"), [("lasso", "mse"), ("huber", "mae"), ("quantile L2", "pinball"), ("svm", "zero_one")]
)
def test_select_default_metric_depends_on_loss(name, metric):
    assert cr.select([MODELS[name]], *make_data(MODELS[name]), cv=3).metric == metric


def test_select_result_is_independent_of_n_jobs():
    X, y = make_classification(600)
    models = [MODELS[name] for name in ("svm", "svm, RBF", "logistic L1", "ridge", "Legendre ball", "lasso")]
    one, two = (cr.select(models, X, y, cv=cr.VFold(3), n_jobs=workers) for workers in (1, 2))
    assert one.metric == "zero_one" and one.table.equals(two.table)
    assert list(one.errors[:3]) == [
        cr.select([model], X, y, cv=cr.VFold(3), metric="zero_one").error for model in models[:3]
    ]


@pytest.mark.parametrize("shuffle", [True, False])
def test_make_folds_is_balanced_and_stratified(shuffle):
    classes = np.repeat([0, 1, 2], [50, 43, 10])
    folds = cr.VFold(5, shuffle).make_folds(103, classes)
    assert sorted(folds.validation_rows) == list(range(103)) and np.ptp(folds.sizes) == 1
    assert np.ptp([np.bincount(classes[rows]) for rows in folds.validation], axis=0).max() <= 1
    assert list(np.bincount(classes[cr.HoldOut().make_folds(103, classes).validation_rows])) == [10, 9, 2]


@pytest.mark.parametrize("name", ["ridge", "L2 ball", "lasso", "L1 ball", "svm", "svr"])
@pytest.mark.parametrize("order", [1, -1])
def test_select_ties_and_one_se_rule_prefer_regularization(name, order):
    X, y = make_data(MODELS[name])
    models = cr.grid(MODELS[name], X, y, n=15)  # the most regularized first
    assert cr.select(models[::order], X, y, cv=3, metric=lambda y, _: 0.0 * y).model == models[0]
    best, one_se = (cr.select(models[::order], X, y, cv=5, rule=rule) for rule in ("min", "1se"))
    within = best.errors[::order] <= best.error + best.std_errors[best.index] + 1e-12
    assert one_se.model == models[within.argmax()]


def test_select_notes_a_winner_at_the_edge():
    assert "lam = 1000 is the smallest" in str(
        cr.select([RIDGES[0].with_strength(lam) for lam in (1e3, 1e4, 1e5)], X, y)
    )
    assert not cr.select([RIDGES[0].with_strength(lam) for lam in (1e-3, 10, 1e5)], X, y).notes


def test_bound_equals_hoeffding_formula():
    selection = cr.select([cr.svm(0.1), cr.svm(1)], X, labels, cv=cr.HoldOut(0.4))
    assert selection.bound(0.1) == pytest.approx(selection.error + math.sqrt(math.log(2 / 0.1) / (2 * 40)))
    with pytest.raises(cr.InputError, match="one hold-out set"):
        cr.select(RIDGES, X, y).bound()


def test_select_nested_matches_grid_search():
    cv = model_selection.KFold(4)
    search = model_selection.GridSearchCV(Ridge(), {"alpha": LAMS}, cv=cv, scoring="neg_mean_squared_error")
    expected = -model_selection.cross_val_score(search, X[:96], y[:96], cv=cv)
    assert cr.select(RIDGES, X[:96], y[:96], cv=cv, nested=True).nested.error == pytest.approx(
        expected.mean()
    )


@pytest.mark.parametrize("cv", [cr.VFold(3), cr.LeaveOneOut()], ids=repr)
def test_select_marks_a_candidate_without_minimizer(cv):
    models = [cr.Model(cr.Logistic(), cr.L2(lam)) for lam in (0, 1, 100)]
    selection = cr.select(models, *make_separable(), cv=cv)
    assert list(selection.table.certified) == [False, True, True] and selection.index == 1
    assert "separable" in selection.table.note[0] and selection.errors[0] == math.inf


def test_select_marks_an_uncertified_candidate(monkeypatch):
    monkeypatch.setattr("convexreg.reductions.explicit_features.MAX_FEATURES", 0)
    selection = cr.select([cr.svm(1, cr.Polynomial(3)), cr.svm(1e-9)], X * [1, 1, 1, 1e3, 1e5], labels, cv=2)
    assert selection.index == 1 and "gap" in selection.table.note[0]


INVALID_CALLS = {
    "more folds": lambda: cr.select(RIDGES, X[:5], y[:5]),
    "no training row of class 1": lambda: cr.select([cr.svm()], X, 1 * (np.arange(100) == 3), cv=5),
    "also trains on": lambda: cr.select(RIDGES, X, y, cv=[(range(50), range(40, 60))]),
    "does not split": lambda: cr.select(RIDGES, X, y, cv=[([0, 1], [200])]),
    "not finite": lambda: cr.select(RIDGES, X, y, metric=lambda *_: math.nan),
    "needs a classifier": lambda: cr.select(RIDGES, X, y, metric="zero_one"),
    "needs the probabilities": lambda: cr.select([cr.svm()], X, labels, metric="log_loss"),
    "metric must be one of": lambda: cr.select(RIDGES, X, y, metric="r2"),
    "rule must be": lambda: cr.select(RIDGES, X, y, rule="best"),
    "empty": lambda: cr.select([], X, y),
    "needs a scikit-learn splitter": lambda: cr.select(RIDGES, X, y, groups=GROUPS),
    "zero on every row": lambda: cr.select([cr.svm()], X, labels, sample_weight=0 * y),
    "no lam, budget, C or k": lambda: cr.grid(cr.Model(cr.Squared()), X, y),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_select_rejects_invalid_input(message):
    with pytest.raises(cr.InputError, match=message):
        INVALID_CALLS[message]()


@pytest.mark.parametrize("name", ["lasso", "lasso with factors", "elastic net", "logistic L1", "huber L1"])
def test_grid_starts_where_the_first_weight_enters(name):
    X, y = make_data(MODELS[name])
    first = cr.grid(MODELS[name], X, y)[0]
    penalized = np.array(first.strength.term.factors or [1] * 5) > 0
    assert cr.solve(first, X, y).coef[penalized] == pytest.approx(0, abs=1e-7)
    assert cr.solve(first.with_strength(0.999 * first.strength.value), X, y).coef[penalized].any()


@pytest.mark.parametrize(
    "name", ["ridge", "L2 ball", "lasso", "L1 ball", "kernel ridge", "logistic L2", "logistic L1 ball"]
)
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_grid_spans_null_to_full_fit_in_any_units(name, unit):
    model = MODELS[name]
    X, y = make_data(model)
    X = X if model.kernel else X * unit
    deviations = [fit.decision_function(X).std() for fit in cr.path(cr.grid(model, X, y, n=9), X, y)]
    assert deviations[0] < 0.1 * deviations[-1] and deviations[-1] > 0.9 * y.std()
    assert len(cr.grid(model, X, y if model.loss.is_classification else 0 * y, n=9)) == 9


def test_select_nested_keeps_unshuffled_order():
    walk, cv = np.random.default_rng(0).normal(size=200).cumsum(), cr.HoldOut(shuffle=False)
    models = [cr.Model(cr.Squared(), cr.L2(lam), kernel=cr.RBF(1e-2)) for lam in (1, 0.1)]
    implicit, explicit = (
        cr.select(models, np.arange(200), walk, cv=cv, nested=outer).nested for outer in (True, cv)
    )
    assert implicit.error == explicit.error


@pytest.mark.parametrize("kernel", [None, cr.Polynomial(2)])
@pytest.mark.parametrize("loss", [cr.Hinge(1), cr.Logistic()])
def test_grid_reaches_columns_in_small_units(loss, kernel):
    X = np.random.default_rng(0).normal(size=(120, 6)) * [100 if kernel else 10_000, 1, 1, 1, 1, 1]
    y = X[:, 1] > 0
    weakest = cr.grid(cr.Model(loss, cr.L2(0.5), kernel=kernel), X, y, n=3)[-1]
    assert np.mean(cr.solve(weakest, X, y).predict(X) == y) > 0.9


def test_grid_of_l2_scales_with_factors():
    X, y = np.random.default_rng(0).normal(size=(2, 40, 3))
    plain, scaled = (cr.grid(cr.Model(cr.Squared(), cr.L2(1, f)), X, y[:, 0], n=3) for f in (None, [1e4] * 3))
    assert [1e4 * m.strength.value for m in scaled] == pytest.approx([m.strength.value for m in plain])


@pytest.mark.parametrize("terms", [(cr.Squared(), cr.L1(1)), (cr.EpsilonInsensitive(0.1), cr.L2(0.5))])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_grid_reaches_a_minority_of_small_columns(terms, storage):
    X = np.random.default_rng(0).normal(size=(100, 5))
    X[abs(X) < 0.8] = 0
    y, X = X.sum(axis=1), storage(X * [1e6, 1e6, 1e6, 1, 1])
    assert np.std(cr.solve(cr.grid(cr.Model(*terms), X, y, n=3)[-1], X, y).predict(X) - y) < 0.2


@pytest.mark.parametrize("ball", [cr.L1Ball(1), cr.L2Ball(1)])
@pytest.mark.parametrize("other", [cr.Bounds(0.1, 3), cr.Custom(constraints=lambda w: [sum(w) == 1])])
def test_grid_budgets_are_feasible(ball, other):
    X = np.random.default_rng(0).normal(size=(50, 4))
    y = X @ [2, -2, 1, 0.5]
    fits = cr.path(cr.grid(cr.Model(cr.Squared(), ball, other), X, y, n=4), X, y)
    assert fits[0].objective > 2 * fits[-1].objective


def test_grid_ignores_a_column_of_rounding_errors():
    X = np.random.default_rng(0).normal(size=(100, 8))
    noisy, y = np.c_[X, (X[:, 0] + 0.1 + 0.2) - X[:, 0] - 0.3], X[:, 0] > 0
    last, other = (cr.grid(cr.svm(), each, y, n=2)[-1].strength.value for each in (X, noisy))
    assert other == pytest.approx(last)


def compute_auc_error(y, y_score):
    return 1 - metrics.roc_auc_score(y, y_score)


def compute_precision_error(y, y_proba):
    return 1 - metrics.average_precision_score(y, y_proba)


@pytest.mark.parametrize("metric", ["auc", compute_auc_error, compute_precision_error])
def test_select_ranks_rows_only_within_a_fold(metric):
    rare = (np.argsort(np.argsort(X[:, 0])) >= 96).astype(int)  # four positive rows for eight folds
    model, cv = cr.Model(cr.Logistic(), cr.L2(1e4)), cr.VFold(8)
    function = compute_auc_error if metric == "auc" else metric
    expected = [
        function(rare[test], cr.solve(model, X[train], rare[train]).decision_function(X[test]))
        for train, test in cv.make_folds(100, rare)
        if rare[test].any()
    ]
    selection = cr.select([model], X, rare, cv=cv, metric=metric)
    assert (
        len(expected) == 4 and selection.error == pytest.approx(np.mean(expected)) and selection.error < 0.4
    )
    with pytest.raises(cr.InputError, match=r"AUC .* within a fold"):
        cr.select([model], X, rare, cv=cr.LeaveOneOut(), metric=metric)


def test_select_pools_other_metrics_if_a_fold_lacks_a_class():
    rare, cv = (np.argsort(np.argsort(X[:, 0])) >= 94).astype(int), cr.VFold(10)
    by_name, by_function = (cr.select(LOGISTIC, X, rare, cv=cv, metric=m) for m in (None, metrics.log_loss))
    assert by_function.error == pytest.approx(by_name.error)
    selection = cr.select(LOGISTIC, X, rare, cv=cv, metric=lambda *pair: 1 - metrics.f1_score(*pair))
    assert selection.error == pytest.approx(1 - metrics.f1_score(rare, selection.predictions))


@pytest.mark.parametrize("class_count", [3, 4])
def test_select_gives_a_metric_one_svm_score_per_class(class_count):
    classes = np.argsort(np.argsort(y)) * class_count // 100
    cv = model_selection.StratifiedKFold(4)
    scorer = metrics.make_scorer(metrics.hinge_loss, response_method="decision_function")
    expected = model_selection.cross_val_score(
        SVC(kernel="linear", tol=1e-8), X, classes, cv=cv, scoring=scorer
    )
    selection = cr.select([cr.svm()], X, classes, cv=cv, metric=metrics.hinge_loss, tol=1e-10)
    assert selection.error == pytest.approx(expected.mean(), abs=1e-3)


@pytest.mark.parametrize("metric", ["log_loss", "auc", lambda *pair: -metrics.f1_score(*pair)])
@pytest.mark.parametrize(
    "cv",
    [
        model_selection.KFold(5),
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(1, test_size=0.4, random_state=0),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_std_error_ignores_repeats_of_the_same_folds(cv, metric):
    once, repeated = (cr.select(LOGISTIC, X, labels, cv=[*cv.split(X)] * k, metric=metric) for k in (1, 6))
    assert repeated.errors == pytest.approx(once.errors)
    assert repeated.std_errors == pytest.approx(once.std_errors) and once.std_errors[0] > 1e-3


@pytest.mark.parametrize("test_size", [0.1, 0.5])
def test_std_error_of_many_random_splits_is_that_of_the_rows(test_size):
    cv = model_selection.ShuffleSplit(200, test_size=test_size, random_state=0)
    expected = cr.select(RIDGES[-1:], X, y, cv=cr.LeaveOneOut()).std_errors
    assert cr.select(RIDGES[-1:], X, y, cv=cv).std_errors == pytest.approx(expected, rel=0.2)


UNRANKED = {
    "custom": lambda size: cr.Model(cr.Squared(), cr.L2(1), cr.Custom(lambda w: size * cp.norm1(w))),
    "bounds": lambda size: cr.Model(cr.Squared(), cr.Bounds(-9 / size, 9 / size)),
    "factors": lambda size: cr.Model(cr.Squared(), cr.L2(1, [size] * 5)),
    "step": lambda size: cr.Model(cr.Squared(), cr.L2(1), features=MinMaxScaler((0, 9 / size))),
}


@pytest.mark.parametrize("name", UNRANKED)
def test_one_se_rule_rejects_models_that_it_cannot_rank(name):
    with pytest.raises(cr.InputError, match="rule='1se' cannot tell"):
        cr.select([UNRANKED[name](size) for size in (1, 2, 3)], X, y, cv=4, rule="1se")


@pytest.mark.parametrize("name", ["custom", "step"])
def test_one_se_rule_ranks_by_lam_beside_equivalent_opaque_parts(name):
    models = [UNRANKED[name](1).with_strength(lam) for lam in np.geomspace(0.1, 300, 8)]
    selection = cr.select(models, X, y, cv=4, rule="1se")
    best = selection.errors.argmin()
    is_close = selection.errors <= selection.errors[best] + selection.std_errors[best]
    assert selection.index == np.flatnonzero(is_close)[-1] > best


@pytest.mark.parametrize("name", ["custom", "factors", "step"])
def test_one_se_rule_varies_only_the_lam_of_the_best_model(name):
    bases = [UNRANKED[name](size) for size in (1, 2, 3)]
    models = [base.with_strength(lam) for base in bases for lam in (0.1, 3, 20)]
    best = cr.select(models, X, y, cv=4).model
    forward, backward = (cr.select(models[::step], X, y, cv=4, rule="1se").model for step in (1, -1))
    assert forward == backward and forward.path_key == best.path_key


def test_select_breaks_ties_between_unlike_models_in_any_order():
    models = [MODELS["ridge"], MODELS["lasso"]]
    forward, backward = (cr.select(models[::step], X, y, metric=lambda y, _: 0 * y) for step in (1, -1))
    assert forward.model == backward.model


@pytest.mark.parametrize("name", ["ridge", "svm, RBF"])
@pytest.mark.parametrize("size", [100, 70])
def test_select_trains_on_repeated_rows(name, size):
    model, targets = MODELS[name], labels if MODELS[name].loss.is_classification else y
    train = np.random.default_rng(0).integers(0, 100, size)
    test = np.setdiff1d(np.arange(100), train)
    expected = cr.solve(model, X[train], targets[train]).predict(X[test])
    assert cr.select([model], X, targets, cv=[(train, test)]).predictions == pytest.approx(expected)


def test_select_rejects_a_splitter_that_ignores_groups():
    with pytest.warns(UserWarning), pytest.raises(cr.InputError, match="KFold ignores `groups`"):
        cr.select(RIDGES, X, y, cv=model_selection.KFold(3), groups=GROUPS)


def test_select_rejects_the_pinball_errors_of_different_quantiles():
    with pytest.raises(cr.InputError, match="different quantiles"):
        cr.select([cr.Model(cr.Quantile(level)) for level in (0.5, 0.99)], X, y, metric="pinball")


def test_select_leave_one_out_with_an_infeasible_candidate():
    models = [cr.Model(cr.Squared(), cr.L2Ball(budget), cr.Bounds(1, 2)) for budget in (1, 50)]
    selection = cr.select(models, X[:20], y[:20], cv=cr.LeaveOneOut())
    assert selection.index == 1 and "contradict" in selection.failures[0]
