"""The attributes and predictions of a Fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import convexreg as cr
from tests.bank import MODELS, make_classification, make_data, make_regression

X, Y = make_regression()
OFFSET = np.linspace(-1, 1, 60)
COUNTS = np.random.default_rng(0).poisson(np.exp(0.3 * X[:, 0] + OFFSET))


def test_fit_e_in_and_e_aug_follow_the_textbook():
    weights = np.resize([0.0, 1, 3], 60)
    fit = cr.solve(MODELS["ridge"], X, Y, sample_weight=weights)
    assert fit.e_in == pytest.approx(np.average((Y - fit.predict(X)) ** 2, weights=weights))
    assert fit.e_aug == pytest.approx(fit.e_in + 8 / weights.sum() * fit.coef @ fit.coef)


def test_fit_e_in_of_svm_excludes_c():
    X, y = make_classification()
    fit = cr.solve(cr.svm(7), X, y)
    assert fit.e_in == pytest.approx(np.maximum(0, 1 - y * fit.decision_function(X)).mean())
    assert fit.e_aug == pytest.approx(fit.objective / 60)


@pytest.mark.parametrize("model", [MODELS["huber"], cr.svm(1, cr.Polynomial(2))], ids=repr)
def test_fit_e_in_counts_outliers_and_kernels(model):
    X, y = make_data(model)
    y[0] *= 1 if model.kernel else 1e9
    fit = cr.solve(model, X, y)
    assert fit.e_in == pytest.approx(model.loss.compute_value(y, fit.decision_function(X)).mean())


def test_predict_applies_inverse_link_and_offset():
    fit = cr.solve(cr.Model(cr.Poisson(), cr.L2(1)), X, COUNTS, offset=OFFSET)
    assert fit.predict(X, OFFSET) == pytest.approx(np.exp(X @ fit.coef + fit.intercept + OFFSET))
    assert fit.predict(X, OFFSET).sum() == pytest.approx(COUNTS.sum())


def test_predict_proba_applies_offset():
    fit = cr.solve(MODELS["logistic L2"], X, Y.mean() < Y, offset=OFFSET)
    expected = expit(X @ fit.coef + fit.intercept + OFFSET)
    assert fit.predict_proba(X, OFFSET)[:, 1] == pytest.approx(expected)
    assert fit.predict(X, offset=OFFSET + 100).all()


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_predictions_require_offset_of_fit(method):
    fit = cr.solve(MODELS["logistic L2"], X, Y.mean() < Y, offset=OFFSET)
    with pytest.raises(cr.InputError, match="fitted with an offset"):
        getattr(fit, method)(X)
    with pytest.raises(cr.InputError, match="offset"):
        getattr(fit, method)(X, OFFSET[:5])


def test_predict_requires_offset_that_was_subtracted_from_y():
    fit = cr.solve(MODELS["ridge"], X, Y, offset=OFFSET)
    assert fit.predict(X, OFFSET) == pytest.approx(
        cr.solve(MODELS["ridge"], X, Y - OFFSET).predict(X) + OFFSET
    )
    with pytest.raises(cr.InputError, match="fitted with an offset"):
        fit.predict(X)


def test_predict_rejects_misaligned_offset():
    fit = cr.solve(MODELS["ridge"], X, Y, offset=OFFSET)
    with pytest.raises(cr.InputError, match="index"):
        fit.predict(pd.DataFrame(X), pd.Series(OFFSET)[::-1])


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
def test_fit_multinomial_has_column_per_class(class_count, intercept):
    labels = np.array(list("abc"))[np.argsort(np.argsort(Y)) * class_count // 60]
    fit = cr.solve(
        cr.Model(cr.Multinomial(), cr.L2(1), intercept=intercept), X + 20 * (intercept == "free"), labels
    )
    assert fit.coef.shape == (5, class_count) and fit.intercept.shape == (class_count,)
    scores = X @ fit.coef + fit.intercept
    assert fit.predict_proba(X) == pytest.approx(softmax(scores, axis=1))
    assert list(fit.predict(X)) == list(fit.classes[scores.argmax(axis=1)])


def test_fit_with_several_targets_has_column_per_output():
    targets = np.c_[Y, 100 - 2 * Y]
    fit = cr.solve(cr.Model(cr.Squared(), cr.GroupL1(60)), X, targets)
    assert fit.predict(X) == pytest.approx(X @ fit.coef + fit.intercept)
    assert list(fit.support) == list(np.flatnonzero(fit.coef.any(axis=1))) and len(fit.support) < 5
