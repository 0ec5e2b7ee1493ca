"""`grid` and `select` on losses and penalties that they know only by their contracts."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import convexreg as cr
from convexreg._utils.cuda import upload

RANDOM = np.random.default_rng(4)
X = RANDOM.normal(size=(90, 6))
Z = X[:, 0] - 0.5 * X[:, 1]
Y, OFFSET = Z + RANDOM.normal(size=90), RANDOM.normal(size=90)
COUNTS, AMOUNTS = RANDOM.poisson(50 * np.exp(Z / 2 + OFFSET)), RANDOM.gamma(3, 1e4 * np.exp(Z / 2))
CLASSES = (X[:, :3] + RANDOM.normal(size=(90, 3))).argmax(axis=1)
GROUPS, FOLDS = [0, 0, 1, 1, 2, 2], np.arange(90) % 3


@dataclass(frozen=True)
class Quartic(cr.Penalty):
    """lam·Σ wⱼ⁴, which no finite lam makes sparse."""

    lam: float
    lower_bound = 0.0

    def compute_value(self, w):
        return self.lam * np.sum(w**4)

    def compute_prox(self, x, step):
        scale = np.sqrt(12 * step * self.lam)  # the root of w + 4·step·lam·w³ = x
        return 2 / scale * np.sinh(np.arcsinh(1.5 * scale * x) / 3)

    def compute_conjugate(self, v):
        return 0.75 * np.sum(np.abs(v) ** (4 / 3)) / (4 * self.lam) ** (1 / 3)

    def to_cvxpy(self, w):
        return self.lam * cp.sum(cp.power(w, 4))


@pytest.mark.parametrize(
    ("terms", "y", "offset"),
    [
        ((cr.Poisson(), cr.L1(1)), COUNTS, OFFSET),
        ((cr.Poisson(), cr.GroupL1(1, GROUPS)), COUNTS, OFFSET),
        ((cr.Gamma(), cr.L1L2(1, 0.3)), AMOUNTS, None),
        ((cr.Tweedie(1.5), cr.L1(1)), COUNTS, None),
        ((cr.Logistic(), cr.L1(1)), Y > 0, OFFSET),
        ((cr.Multinomial(), cr.L1(1)), CLASSES, None),
        ((cr.Multinomial(), cr.GroupL1(1)), CLASSES, None),
        ((cr.Squared(), cr.GroupL1(1)), np.c_[Y, X[:, 2]], None),
        ((cr.Squared(), cr.GroupL1(1, GROUPS, [0, 1, 2]), cr.L2(3)), Y, OFFSET),
    ],
    ids=lambda value: repr(value) if isinstance(value, tuple) else "",
)
def test_grid_starts_at_the_first_nonzero_weight(terms, y, offset):
    first = cr.grid(cr.Model(*terms), X, y, offset=offset)[0]
    above, below = (
        cr.solve(first.with_strength(factor * first.strength.value), X, y, offset=offset, tol=1e-10).coef
        for factor in (1.01, 0.99)
    )
    assert np.count_nonzero(np.abs(above) > 1e-7) < np.count_nonzero(np.abs(below) > 1e-7)
    assert np.abs(above[2:]).max() < 1e-7


@pytest.mark.parametrize(
    ("terms", "y"),
    [
        ((cr.Poisson(), cr.L2(1)), COUNTS),
        ((cr.Gamma(), cr.L2(1)), AMOUNTS),
        ((cr.Poisson(), cr.L1Ball(1)), COUNTS),
        ((cr.Multinomial(), cr.L2(1)), CLASSES),
        ((cr.Squared(), cr.L1L2(1, 0)), Y),
        ((cr.Squared(), cr.L2(1)), np.c_[Y, X[:, 2]]),
        ((cr.Squared(), Quartic(1)), Y),
        ((cr.Squared(), cr.Custom(lambda w: 1e5 * cp.norm_inf(w))), Y),
        ((cr.Squared(), cr.Custom(lambda w: 1e-5 * cp.sum_squares(w))), Y),
    ],
    ids=lambda value: repr(value) if isinstance(value, tuple) else "",
)
def test_grid_spans_null_to_full_fit(terms, y):
    first, *_, last = (np.linalg.norm(fit.coef) for fit in cr.path(cr.grid(cr.Model(*terms), X, y, 4), X, y))
    unpenalized = np.linalg.norm(cr.solve(cr.Model(terms[0]), X, y).coef)
    assert first < 0.1 * unpenalized and last > 0.95 * unpenalized


def test_one_se_rule_ranks_by_custom_lam():
    models = cr.grid(cr.Model(cr.Squared(), cr.Custom(lambda w: cp.norm1(w))), X, Y, 16)
    assert models[0].strength.value == pytest.approx(
        cr.grid(cr.Model(cr.Squared(), cr.L1(1)), X, Y)[0].strength.value, rel=0.03
    )
    lassos = [cr.Model(cr.Squared(), cr.L1(model.strength.value)) for model in models]
    actual, expected = (cr.select(each, X, Y, cv=cr.HoldOut(30), rule="1se") for each in (models[:], lassos))
    assert actual.index == expected.index < actual.errors.argmin()


@pytest.mark.parametrize(("loss", "power"), [(cr.Poisson(), 1), (cr.Tweedie(1.5), 1.5), (cr.Squared(), 0)])
def test_select_deviance_with_offset_matches_refits(loss, power):
    model, predictions = cr.Model(loss, cr.L2(1)), np.empty(90)
    selection = cr.select([model], X, COUNTS, cv=FOLDS, offset=OFFSET, metric=None if power else "deviance")
    for rows in np.arange(3)[:, None] == FOLDS:
        fit = cr.solve(model, X[~rows], COUNTS[~rows], offset=OFFSET[~rows])
        predictions[rows] = fit.predict(X[rows], offset=OFFSET[rows])
    assert selection.metric == "deviance"
    assert_allclose(selection.predictions, predictions, rtol=1e-4)
    assert selection.error == pytest.approx(
        metrics.mean_tweedie_deviance(COUNTS, predictions, power=power), 1e-4
    )
    assert_allclose(selection.predict_interval(X, offset=OFFSET).mean(axis=1), selection.predict(X, OFFSET))


def test_select_nested_applies_the_offset():
    models = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (1, 30)]
    actual = cr.select(models, X, Y + OFFSET, cv=3, offset=OFFSET, nested=3).nested
    assert actual.error == pytest.approx(cr.select(models, X, Y, cv=3, nested=3).nested.error)


def test_select_compares_different_likelihoods_on_their_means():
    models = [cr.Model(loss, cr.L2(1)) for loss in (cr.Poisson(), cr.Gamma())]
    selection = cr.select(models, X, AMOUNTS, cv=FOLDS)
    assert selection.metric == "mae"
    assert selection.error == pytest.approx(np.abs(AMOUNTS - selection.predictions).mean())
    with pytest.raises(cr.InputError, match="different losses"):
        cr.select(models, X, AMOUNTS, metric="deviance")


def test_select_scores_a_custom_loss_by_itself():
    model = cr.Model(cr.CustomLoss(lambda y, z: cp.abs(y - z)), cr.L2(1))
    selection = cr.select([model], X, Y, cv=FOLDS)
    assert selection.metric == "loss"
    assert selection.error == pytest.approx(np.abs(Y - selection.predictions).mean())


@pytest.mark.parametrize("loss", [cr.Multinomial(), cr.Logistic()], ids=repr)
def test_select_multiclass_metrics_match_sklearn(loss):
    models = [cr.Model(loss, cr.L2(1))]
    auc, log_loss, deviance = (
        cr.select(models, X, CLASSES, cv=FOLDS, metric=m) for m in ("auc", None, "deviance")
    )
    expected = [
        metrics.roc_auc_score(CLASSES[rows], auc.probabilities[rows], multi_class="ovr")
        for rows in np.arange(3)[:, None] == FOLDS
    ]
    assert auc.error == pytest.approx(1 - np.mean(expected))
    assert log_loss.error == pytest.approx(metrics.log_loss(CLASSES, auc.probabilities))
    assert deviance.error == pytest.approx(2 * log_loss.error)


def test_select_auc_of_a_multiclass_svm():
    assert 0.05 < cr.select([cr.svm()], X, CLASSES, cv=FOLDS, metric="auc").error < 0.3


@pytest.mark.parametrize("penalty", [cr.L1(1), cr.GroupL1(1)], ids=repr)
def test_select_on_a_multinomial_grid_has_an_interior_winner(penalty):
    selection = cr.select(cr.grid(cr.Model(cr.Multinomial(), penalty), X, CLASSES, 6), X, CLASSES, cv=FOLDS)
    assert 0 < selection.index < 5 and selection.table.certified.all() and selection.fit.coef.shape == (6, 3)


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize(
    ("terms", "y", "offset"),
    [
        ((cr.Squared(), cr.L1(1)), Y, OFFSET),
        ((cr.Logistic(), cr.L2(1)), Y > 0, OFFSET),
        ((cr.Poisson(), cr.L1(1)), COUNTS, OFFSET),
        ((cr.Multinomial(), cr.L2(1)), CLASSES, None),
        ((cr.Squared(), cr.GroupL1(1, GROUPS)), Y, None),
    ],
    ids=lambda value: repr(value) if isinstance(value, tuple) else "",
)
def test_select_on_a_device_matches_the_host(terms, y, offset):
    actual, expected = (
        cr.select(cr.grid(cr.Model(*terms), rows, y, 3, offset=offset)[:], rows, y, cv=2, offset=offset)
        for rows in (upload(X), X)
    )
    assert_allclose(actual.errors, expected.errors, rtol=1e-3)
