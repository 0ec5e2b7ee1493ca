"""The Poisson, Gamma and Tweedie losses, against scikit-learn and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import convexreg as cr
from convexreg.testing import check_loss

LOSSES = {1.0: cr.Poisson(), 1.01: cr.Tweedie(1.01), 1.5: cr.Tweedie(1.5), 2.0: cr.Gamma()}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 5))
EXPOSURE, SAMPLE_WEIGHT = RNG.uniform(0.5, 20, 150), RNG.integers(1, 4, 150)
COUNTS = RNG.poisson(np.exp(X @ [0.6, -0.4, 0, 0, 0.2]) * EXPOSURE / 5).astype(float)

for_each_power = pytest.mark.parametrize("power", LOSSES)


def get_targets(power):
    return COUNTS + 0.5 if power == 2 else COUNTS


@for_each_power
def test_loss_satisfies_the_contract(power):
    check_loss(LOSSES[power], y=get_targets(power))


@for_each_power
def test_compute_value_is_half_the_deviance(power):
    y, z = get_targets(power), X[:, 0]
    expected = mean_tweedie_deviance(y, np.exp(z), power=power) / 2
    assert LOSSES[power].compute_value(y, z).mean() == pytest.approx(expected, rel=1e-11)


def test_compute_value_keeps_its_digits_at_large_counts():
    y = np.array([1e12])
    assert cr.Poisson().compute_value(y, np.log(y) + 1e-6) == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("power", [1.001, 1.3, 1.999])
@pytest.mark.parametrize(("y", "a"), [(0.0, -2.0), (3.0, -50.0), (3.0, 1e-9), (3.0, 2.9), (1e6, -0.3)])
def test_compute_dual_value_is_the_minimum_over_scores(power, y, a):
    loss, y = cr.Tweedie(power), np.array([y])
    result = minimize_scalar(lambda z: loss.compute_value(y, np.array([z]))[0] + a * z, tol=1e-12)
    assert loss.compute_dual_value(y, np.array([a]))[0] == pytest.approx(result.fun, rel=1e-10, abs=1e-14)


@for_each_power
@pytest.mark.parametrize("to_storage", [np.asarray, sparse.csr_array])
def test_solve_matches_scikit_learn(power, to_storage):
    y = get_targets(power)
    fit = cr.solve(cr.Model(LOSSES[power], cr.L2(3.0)), to_storage(X), y, sample_weight=SAMPLE_WEIGHT)
    alpha = 6 / SAMPLE_WEIGHT.sum()
    expected = TweedieRegressor(power=power, alpha=alpha, link="log", solver="newton-cholesky", tol=1e-12)
    expected.fit(X, y, SAMPLE_WEIGHT)
    assert fit.certificate.verdict == "optimal"
    assert fit.predict(X) == pytest.approx(expected.predict(X), rel=1e-5)


@for_each_power
def test_solve_with_an_offset_matches_statsmodels(power):
    y, offset = get_targets(power), np.log(EXPOSURE)
    fit = cr.solve(cr.Model(LOSSES[power]), X, y, offset=offset)
    family = sm.families.Poisson() if power == 1 else sm.families.Tweedie(var_power=power)
    expected = sm.GLM(y, sm.add_constant(X), family, offset=offset).fit(tol=1e-12)
    assert [fit.intercept, *fit.coef] == pytest.approx(expected.params, abs=1e-5)
    assert fit.predict(X, offset=offset) == pytest.approx(expected.fittedvalues, rel=1e-4)
    with pytest.raises(cr.InputError, match="offset"):
        fit.predict(X)


@for_each_power
def test_compare_agrees_under_an_l1_penalty(power):
    model, solvers = cr.Model(LOSSES[power], cr.L1(8.0)), ["lasso", "coordinate", "proximal", "clarabel"]
    table = cr.compare(model, X, get_targets(power), solvers, offset=np.log(EXPOSURE))
    assert list(table["agreement"]) == ["agree"] * 4


def test_select_with_an_offset_matches_a_refitted_fold():
    model, offset = cr.Model(cr.Poisson(), cr.L1(1.0)), np.log(EXPOSURE)
    models = cr.grid(model, X, COUNTS, 20, offset=offset)
    first, second, *_ = cr.path(models, X, COUNTS, offset=offset)
    assert np.abs(first.coef).max() < 1e-9 < np.abs(second.coef).max()
    selection = cr.select(models, X, COUNTS, offset=offset, cv=cr.HoldOut(1 / 3, shuffle=False))
    fit = cr.solve(selection.model, X[:100], COUNTS[:100], offset=offset[:100])
    expected = mean_tweedie_deviance(COUNTS[100:], fit.predict(X[100:], offset=offset[100:]), power=1)
    assert selection.metric == "deviance" and selection.error == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [(cr.Poisson(), -1, "y ≥ 0"), (cr.Tweedie(1.5), -1, "y ≥ 0"), (cr.Gamma(), 0, "y > 0")],
)
def test_solve_rejects_targets_outside_the_range(loss, value, message):
    with pytest.raises(cr.InputError, match=message):
        cr.solve(cr.Model(loss, cr.L2(1.0)), X, np.r_[COUNTS[1:] + 1, value])


@pytest.mark.parametrize("power", [0.5, 2.5, "1.5", np.nan])
def test_tweedie_rejects_an_invalid_power(power):
    with pytest.raises(cr.InputError, match="power"):
        cr.Tweedie(power)


def test_solve_reports_targets_that_are_all_zero():
    with pytest.raises(cr.NoSolutionError):
        cr.solve(cr.Model(cr.Poisson(), cr.L2(1.0)), X, 0 * COUNTS)


def test_solve_reports_a_column_whose_rows_have_no_counts():
    with pytest.raises(cr.NoSolutionError, match="x5"):
        cr.solve(cr.Model(cr.Poisson()), np.c_[X, (COUNTS == 0) & (X[:, 2] > 0)], COUNTS)
