"""The multinomial loss, against scikit-learn and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import convexreg as cr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 4))
CLASSES = (X @ RNG.normal(size=(4, 4)) + RNG.gumbel(size=(160, 4))).argmax(axis=1)
LABELS = np.array(["a", "b", "c", "d"])[CLASSES]
SAMPLE_WEIGHT = RNG.integers(1, 4, 160)
RIDGE = cr.Model(cr.Multinomial(), cr.L2(0.5))


@pytest.mark.parametrize("to_storage", [np.asarray, sparse.csr_array])
def test_solve_matches_scikit_learn(to_storage):
    fit = cr.solve(RIDGE, to_storage(X), LABELS, sample_weight=SAMPLE_WEIGHT)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, LABELS, SAMPLE_WEIGHT)
    assert fit.certificate.verdict == "optimal"
    assert fit.coef == pytest.approx(expected.coef_.T, abs=1e-5)
    assert fit.decision_function(X) == pytest.approx(X @ fit.coef + fit.intercept)
    assert fit.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-5)
    assert list(fit.predict(X)) == list(expected.predict(X))


def test_solve_without_a_penalty_matches_statsmodels():
    fit = cr.solve(cr.Model(cr.Multinomial()), X, CLASSES)
    expected = sm.MNLogit(CLASSES, sm.add_constant(X)).fit(disp=False)
    assert fit.objective == pytest.approx(-expected.llf)
    assert (fit.coef - fit.coef[:, :1])[:, 1:] == pytest.approx(expected.params[1:], abs=1e-5)
    assert np.abs(fit.coef.sum(axis=1)).max() < 1e-9


def test_solve_on_two_classes_equals_the_logistic_loss():
    fit = cr.solve(RIDGE, X, CLASSES == 0)
    expected = cr.solve(cr.Model(cr.Logistic(), cr.L2(0.25)), X, CLASSES == 0)
    assert fit.objective == pytest.approx(expected.objective)
    assert fit.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-5)


def test_solve_reports_separable_classes():
    with pytest.raises(cr.NoSolutionError, match="separable"):
        cr.solve(cr.Model(cr.Multinomial()), *load_iris(return_X_y=True))


@pytest.mark.parametrize("penalty", [cr.L2(0.5), cr.L1(2.0), cr.GroupL1(3.0), cr.L2Ball(2.0), cr.L1Ball(0.0)])
def test_compare_agrees_with_clarabel(penalty):
    table = cr.compare(cr.Model(cr.Multinomial(), penalty), X, LABELS, ["proximal", "clarabel"])
    assert list(table["verdict"]) == ["optimal"] * 2 and "disagree" not in list(table["agreement"])


def test_certify_rejects_perturbed_weights():
    coef = cr.solve(RIDGE, X, LABELS).coef
    assert cr.certify(RIDGE, X, LABELS, coef=coef).ok
    assert not cr.certify(RIDGE, X, LABELS, coef=coef + 0.01 * np.eye(4)).ok


def test_compute_intercept_balances_the_classes():
    loss, scores = cr.Multinomial(), 30 * X
    intercept = loss.compute_intercept(CLASSES, SAMPLE_WEIGHT, scores)
    assert np.abs(SAMPLE_WEIGHT @ loss.compute_negative_gradient(CLASSES, scores + intercept)).max() < 1e-7


def test_compute_value_keeps_its_digits_at_large_margins():
    value = cr.Multinomial().compute_value(np.array([0]), np.array([[60.0, 0.0, 0.0]]))
    assert value == pytest.approx(2 * np.exp(-60), rel=1e-12, abs=0)


def test_select_matches_refitted_folds():
    models = cr.grid(cr.Model(cr.Multinomial(), cr.GroupL1(1.0)), X, LABELS, 6)
    train, test = np.arange(100), np.arange(100, 160)
    selection = cr.select(models, X, LABELS, cv=[(train, test)])
    probabilities = cr.solve(selection.model, X[train], LABELS[train]).predict_proba(X[test])
    assert selection.error == pytest.approx(-np.log(probabilities[np.arange(60), CLASSES[test]]).mean(), 1e-4)


def test_load_restores_the_fit(tmp_path):
    fit = cr.solve(cr.Model(cr.Multinomial(), cr.GroupL1(2.0, list("uuvv"))), X, LABELS)
    cr.save(fit, tmp_path / "model")
    loaded = cr.load(tmp_path / "model")
    assert loaded.model == fit.model and np.array_equal(loaded.predict_proba(X), fit.predict_proba(X))
