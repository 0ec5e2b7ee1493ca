"""What a Selection predicts, and what it keeps of the validation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import RepeatedKFold

import convexreg as cr
from tests.bank import make_classification, make_regression

X, Y = make_regression(60)
RIDGES = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (0.1, 10)]


def test_training_fit_omits_the_held_out_rows():
    selection = cr.select(RIDGES, X, Y, cv=cr.HoldOut(15))
    training = np.setdiff1d(np.arange(60), selection.validation_rows)
    assert_allclose(selection.training_fit.coef, cr.solve(selection.model, X[training], Y[training]).coef)
    assert_allclose(selection.training_fit.predict(X[selection.validation_rows]), selection.predictions)
    with pytest.raises(cr.InputError, match="one hold-out set"):
        _ = cr.select(RIDGES, X, Y, cv=3).training_fit


def test_pickle_keeps_training_fit_and_no_training_row():
    selection = cr.select(RIDGES, X, Y, cv=cr.HoldOut())
    pickled = pickle.dumps(selection)
    assert X[0, 0].tobytes() not in pickled
    assert_array_equal(pickle.loads(pickled).training_fit.coef, selection.training_fit.coef)


@pytest.mark.parametrize("loss", [cr.Logistic(), cr.Multinomial()], ids=repr)
@pytest.mark.parametrize("class_count", [2, 3])
def test_scores_and_probabilities_are_out_of_fold(loss, class_count):
    labels, numbers = Y.argsort().argsort() * class_count // 60, np.arange(60) % 3
    model = cr.Model(loss, cr.L2(1))
    selection = cr.select([model], X, labels, cv=numbers, tol=1e-10)
    fit, rows = cr.solve(model, X[numbers != 1], labels[numbers != 1], tol=1e-10), numbers == 1
    assert_allclose(selection.scores[rows], fit.decision_function(X[rows]), atol=1e-4)
    assert_allclose(selection.probabilities[rows], fit.predict_proba(X[rows]), atol=1e-4)
    assert_array_equal(selection.predictions[rows], fit.predict(X[rows]))
    assert_array_equal(selection.predict(X), selection.fit.predict(X))


def test_probabilities_require_a_probabilistic_loss():
    with pytest.raises(cr.InputError, match="no probabilities"):
        _ = cr.select([cr.svm()], *make_classification(), cv=2).probabilities


@pytest.mark.parametrize(("level", "rank"), [(0.9, 18), (0.95, 19), (0.5, 10), (0.51, 11)])
def test_predict_interval_uses_the_conformal_rank(level, rank):
    selection = cr.select(RIDGES, X, Y, cv=cr.HoldOut(19))
    radius = np.sort(np.abs(Y[selection.validation_rows] - selection.predictions))[rank - 1]
    assert_allclose(selection.predict_interval(X, level), selection.predict(X)[:, None] + [-radius, radius])


def test_predict_interval_ignores_repeats_zero_weights_and_weight_scale():
    pairs, model = (
        list(RepeatedKFold(n_splits=3, n_repeats=1, random_state=0).split(X)),
        cr.Model(cr.Squared()),
    )
    expected = cr.select([model], X, Y, cv=pairs).predict_interval(X)
    assert_allclose(cr.select([model], X, Y, cv=pairs * 3).predict_interval(X), expected)
    rows, y, sample_weight = np.r_[X, X], np.r_[Y, Y + 99], np.repeat([7.0, 0.0], 60)
    doubled = [(np.r_[train, train + 60], np.r_[test, test + 60]) for train, test in pairs]
    assert_allclose(
        cr.select([model], rows, y, cv=doubled, sample_weight=sample_weight).predict_interval(X), expected
    )


@pytest.mark.parametrize("cv", [cr.VFold(10), cr.HoldOut(0.4), cr.LeaveOneOut()], ids=repr)
def test_predict_interval_covers_skewed_heteroscedastic_noise(cv):
    """One run's coverage has a standard deviation of at most 0.06, so the mean of 60 has 0.008."""
    random, coverages = np.random.default_rng(0), []
    for _ in range(60):
        rows = random.normal(size=(600, 3))
        y = rows[:, 0] + (1 + np.abs(rows[:, 1])) * random.lognormal(size=600)
        lower, upper = cr.select(RIDGES, rows[:100], y[:100], cv=cv).predict_interval(rows[100:]).T
        coverages.append(np.mean((lower <= y[100:]) & (y[100:] <= upper)))
    assert 0.88 < np.mean(coverages) < 0.93


def test_predict_interval_for_several_targets():
    selection = cr.select(RIDGES[:1], X, np.c_[Y, 10 * Y], cv=3)
    intervals = selection.predict_interval(X)
    assert_allclose(intervals[:, 0], cr.select(RIDGES[:1], X, Y, cv=3).predict_interval(X), atol=1e-2)
    assert_allclose(intervals[:, 1], 10 * intervals[:, 0], atol=1e-1)


@pytest.mark.parametrize(
    ("level", "message"),
    [(0.99, "at least 99 validation rows"), (90, "between 0 and 1"), ("high", "between")],
)
def test_predict_interval_rejects_an_invalid_level(level, message):
    with pytest.raises(cr.InputError, match=message):
        cr.select(RIDGES, X, Y, cv=3).predict_interval(X, level)


def test_predict_interval_rejects_a_classifier():
    rows, labels = make_classification()
    with pytest.raises(cr.InputError, match="needs a regression"):
        cr.select([cr.svm()], rows, labels, cv=2).predict_interval(rows)
