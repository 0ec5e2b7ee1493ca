"""scikit-learn estimators as candidates of `select`, and the user's own solver."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Perceptron, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

import convexreg as cr
from tests.bank import make_classification, make_regression

X, Y = make_regression(60)
ROWS, LABELS = make_classification(60, noise=2)
CV = KFold(3)


def test_select_scores_an_estimator_and_marks_it_uncertified(tmp_path):
    perceptron = Perceptron(random_state=0)
    selection = cr.select([perceptron, cr.svm()], ROWS, LABELS, cv=CV)
    assert selection.errors[0] == pytest.approx(1 - cross_val_score(perceptron, ROWS, LABELS, cv=CV).mean())
    assert selection.table.certified.tolist() == [False, True] and "uncertified" in selection.table.note[0]
    assert "uncertified" in repr(selection).lower() and not hasattr(perceptron, "coef_")
    cr.report(selection, tmp_path / "report.html")
    assert "uncertified" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_select_refits_a_winning_estimator(tmp_path):
    selection = cr.select([cr.Model(cr.Squared(), cr.L2(1e6)), Ridge()], X, Y, cv=cr.HoldOut(20))
    assert (
        selection.index == 1 and "uncertified" in repr(selection) and "uncertified" in selection._repr_html_()
    )
    assert_allclose(selection.predict(X), Ridge().fit(X, Y).predict(X))
    assert_allclose(selection.training_fit.predict(X[selection.validation_rows]), selection.predictions)
    assert selection.predict_interval(X).shape == (60, 2)
    cr.report(selection, tmp_path / "report.html")
    assert "Certified optimal" not in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("metric", ["log_loss", "auc", "zero_one", "deviance"])
def test_select_scores_an_estimator_like_the_equivalent_model(metric):
    candidates = [LogisticRegression(tol=1e-10), cr.Model(cr.Logistic(), cr.L2(0.5))]
    sample_weight = np.arange(60) % 3
    errors = cr.select(candidates, ROWS, LABELS, cv=CV, metric=metric, sample_weight=sample_weight).errors
    assert errors[0] == pytest.approx(errors[1], abs=1e-5)


def test_select_prefers_a_model_to_a_tied_estimator():
    model = cr.Model(cr.Squared(), cr.L2(1))
    assert cr.select([DummyRegressor(), model], X, Y, cv=CV, metric=lambda y, _: 0 * y).model == model


def test_select_passes_a_raw_frame_to_a_pipeline():
    frame = pd.DataFrame({"colour": np.resize(["red", "blue"], 60)})
    selection = cr.select(make_pipeline(OneHotEncoder(), Ridge(1e-9)), frame, np.arange(60) % 2, cv=CV)
    assert selection.error < 1e-6


def test_select_takes_one_ensemble():
    assert len(cr.select(RandomForestRegressor(2), X, Y, cv=CV).models) == 1


def test_select_splits_the_columns_of_a_pairwise_estimator():
    actual = cr.select([SVC(kernel="precomputed")], ROWS @ ROWS.T, LABELS, cv=CV)
    assert_array_equal(actual.predictions, cr.select([SVC(kernel="linear")], ROWS, LABELS, cv=CV).predictions)


def test_select_nested_with_estimators_matches_grid_search():
    search = GridSearchCV(
        KNeighborsRegressor(), {"n_neighbors": [1, 9]}, cv=KFold(2), scoring="neg_mean_squared_error"
    )
    selection = cr.select([KNeighborsRegressor(k) for k in (1, 9)], X, Y, cv=KFold(2), nested=CV)
    assert selection.nested.error == pytest.approx(-cross_val_score(search, X, Y, cv=CV).mean())


def test_select_records_an_estimator_that_fails():
    selection = cr.select([KNeighborsClassifier(50), cr.svm()], ROWS, LABELS, cv=CV)
    assert selection.index == 1 and "failed in fold 0" in selection.table.note[0]


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        (Perceptron(), {"metric": "log_loss"}, "needs the probabilities"),
        (KNeighborsClassifier(), {"sample_weight": np.arange(60)}, "does not take it"),
        (Ridge(), {"offset": np.ones(60)}, "takes no offset"),
        (Perceptron, {}, "Expected a Model"),
    ],
)
def test_select_rejects_what_an_estimator_cannot_do(candidate, options, message):
    with pytest.raises(cr.InputError, match=message):
        cr.select([candidate], ROWS, LABELS, cv=CV, **options)


@pytest.mark.parametrize(("cv", "fold_count"), [(CV, 3), (cr.LeaveOneOut(), 60)])
def test_select_passes_a_solver_function_every_fold(cv, fold_count):
    row_counts = []

    def solve_ridge(problem):
        row_counts.append(len(problem.y))
        ridge = Ridge(problem.model.strength.value).fit(problem.X, problem.y)
        return cr.Solution(coef=ridge.coef_, intercept=ridge.intercept_)

    models = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (1, 10)]
    selection = cr.select(models, X, Y, cv=cv, solver=solve_ridge)
    assert selection.fit.solver == "solve_ridge" and sum(count < 60 for count in row_counts) == 2 * fold_count
    assert_allclose(selection.errors, cr.select(models, X, Y, cv=cv).errors)


def test_select_rejects_the_results_of_a_wrong_solver():
    with pytest.raises(cr.NotCertifiedError, match="No candidate was certified"):
        cr.select([cr.Model(cr.Squared())], X, Y, cv=CV, solver=lambda problem: cr.Solution(coef=np.ones(5)))


def test_select_passes_a_2d_y_to_an_estimator():
    errors = cr.select([Ridge(), cr.Model(cr.Squared(), cr.L2(1))], X, np.c_[Y, X[:, 0]], cv=CV).errors
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)
