"""The arrays of a Path, and the bootstrap."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convexreg as cr
from convexreg.api.resampling import bootstrap
from convexreg.driver import batch
from convexreg.problem.preparation import prepare_data, read_dataset
from convexreg.problem.resamples import draw_counts
from tests.bank import MODELS, make_data

LASSO = MODELS["lasso"]
POISSON = cr.Model(cr.Poisson(), cr.L1(2.0))
MULTINOMIAL = cr.Model(cr.Multinomial(), cr.L2(1.0))


def draw_data(model, class_count=2):
    X, z = make_data(LASSO, 80)
    if model.loss.is_classification:
        noisy = z + z.std() * np.random.default_rng(0).normal(size=len(z))
        return X, np.array(list("abc"))[noisy.argsort().argsort() * class_count // len(z)]
    return X, np.round(np.exp(z / z.std())) if model is POISSON else z


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    "model", [LASSO, POISSON, MODELS["logistic L1"], MODELS["svm"], MODELS["svm, RBF"]], ids=repr
)
def test_path_predict_equals_each_fit(model, has_offset):
    (X, y), offset = draw_data(model), np.linspace(-1, 1, 80) if has_offset else None
    models = [model.with_strength(2.0), model.replace(features=cr.Standardize()), model.with_strength(0.5)]
    fits = cr.path(models, X, y, offset=offset)
    assert_allclose(fits.decision_function(X, offset), [fit.decision_function(X, offset) for fit in fits])
    for actual, fit in zip(fits.predict(X, offset), fits, strict=True):
        assert list(actual) == pytest.approx(list(fit.predict(X, offset)))
    if has_offset:
        with pytest.raises(cr.InputError, match="offset"):
            fits.predict(X)


@pytest.mark.parametrize("model", [MODELS["logistic L1"], MULTINOMIAL], ids=repr)
def test_path_coef_several_classes(model):
    X, y = draw_data(model, 3)
    fits = cr.path([model, model.with_strength(0.5)], X, y)
    assert_array_equal(fits.coef, [fit.coef for fit in fits])
    assert fits.intercept.shape == (2, 3) and fits.predict(X).shape == (2, 80)


def test_path_coef_without_common_features():
    X, y = draw_data(LASSO)
    with pytest.raises(cr.InputError, match="shapes"):
        _ = cr.path([LASSO, LASSO.replace(features=cr.Monomials(2))], X, y).coef
    with pytest.raises(cr.InputError, match="kernel"):
        _ = cr.path([MODELS["kernel ridge"]], X, y).coef


def test_path_slice_is_path():
    X, y = draw_data(LASSO)
    fits = cr.path(cr.grid(LASSO, X, y, n=6), X, y)
    part = pickle.loads(pickle.dumps(fits[::-2]))
    assert isinstance(fits, list) and isinstance(part, cr.Path)
    assert_array_equal(part.coef, fits.coef[::-2])
    pd.testing.assert_frame_equal(part.to_frame(), fits.to_frame()[::-2].reset_index(drop=True))


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        *(
            (MODELS[name], 2)
            for name in ("ridge", "lasso", "L1 ball", "L2 ball", "nonnegative", "huber L1", "svm")
        ),
        (POISSON, 2),
        (MODELS["logistic L1"], 2),
        (MODELS["logistic L2"], 3),
        (MODELS["svm"], 3),
        (MULTINOMIAL, 3),
    ],
    ids=repr,
)
def test_bootstrap_equals_single_fits(model, class_count, intercept):
    (X, y), weights = draw_data(model, class_count), np.resize([1.0, 2, 0, 1, 1], 80)
    model = model.replace(intercept=intercept)
    result = bootstrap(model, X, y, 4, seed=1, sample_weight=weights, tol=1e-8)
    assert result.gaps.max() <= 1e-8
    counts = draw_counts(prepare_data(model, read_dataset([model], X, y, weights)), 4, 1)
    rows = weights > 0
    for coef, intercept, count in zip(result.coef, result.intercept, counts, strict=True):
        expected = cr.solve(model, X[rows], y[rows], sample_weight=weights[rows] * count, tol=1e-8)
        assert_allclose(X @ coef + intercept, expected.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("model", [MODELS["ridge"], LASSO, POISSON, MODELS["logistic L1"]], ids=repr)
def test_bootstrap_solves_resamples_in_one_batch(model, monkeypatch):
    problems, solve_problem = [], batch.solve_problem
    monkeypatch.setattr(batch, "solve_problem", lambda *args: problems.append(args) or solve_problem(*args))
    bootstrap(model, *draw_data(model), n=50)
    assert len(problems) <= 3


def test_bootstrap_to_frame_in_input_units():
    X, y = draw_data(LASSO)
    frame = pd.DataFrame(X * [1, 100, 1, 1, 1] + 1e3, columns=list("abcde"))
    model = LASSO.replace(features=cr.Standardize()).with_strength(30)
    result, unscaled = bootstrap(model, frame, y, 50), bootstrap(model, X, y, 50)
    assert_allclose(result.coef * [1, 100, 1, 1, 1], unscaled.coef, atol=1e-8)
    assert_allclose(result.coef @ frame.iloc[0] + result.intercept, unscaled.coef @ X[0] + unscaled.intercept)
    table = result.to_frame(0.9)
    assert list(table) == ["coef", "selection_frequency", "5%", "50%", "95%"] and list(table.index) == list(
        "abcde"
    )
    assert_allclose(table["coef"], result.fit.to_frame()["coef"].iloc[:-1])
    assert_allclose(table["selection_frequency"], np.count_nonzero(result.coef, axis=0) / 50)
    assert_allclose(table["95%"], np.quantile(result.coef, 0.95, axis=0))


def test_bootstrap_to_frame_several_classes():
    table = bootstrap(MULTINOMIAL, *draw_data(MULTINOMIAL, 3), n=3).to_frame()
    assert table["selection_frequency"].shape == table["97.5%"].shape == (5, 3)


def test_bootstrap_percentiles_cover_true_weights():
    rng, w, is_covered = np.random.default_rng(0), np.array([1.0, -2, 0, 0.5, 0]), []
    for seed in range(80):
        X = rng.normal(size=(200, 5))
        y = X @ w + rng.normal(size=200) * (0.5 + np.abs(X[:, 0]))
        lower, upper = np.percentile(
            bootstrap(MODELS["ridge"].with_strength(1e-3), X, y, seed=seed).coef, [5, 95], axis=0
        )
        is_covered.append((lower <= w) & (w <= upper))
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.045)  # three standard errors


def test_draw_counts_keeps_class_sizes():
    model, y = MODELS["logistic L2"], np.arange(40) % 10 == 0
    counts = draw_counts(prepare_data(model, read_dataset([model], np.eye(40), y, None)), 500, 0)
    assert (counts[:, y].sum(axis=1) == 4).all() and (counts[:, ~y].sum(axis=1) == 36).all()
    assert_allclose(counts.mean(axis=0), 1, atol=0.2)


def test_bootstrap_separable_resample():
    X, y = np.arange(12.0)[:, None], np.array([0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1])
    with pytest.raises(cr.NoSolutionError, match=r"bootstrap resample.*separable"):
        bootstrap(cr.Model(cr.Logistic()), X, y, 20)


def test_bootstrap_invalid_arguments():
    X, y = draw_data(LASSO)
    with pytest.raises(cr.UnsupportedError, match="weight per column"):
        bootstrap(MODELS["kernel ridge"], X, y)
    for arguments in {"n": 0}, {"n": 2.5}, {"seed": -1}:
        with pytest.raises(cr.InputError):
            bootstrap(LASSO, X, y, **arguments)
    with pytest.raises(cr.InputError, match="level"):
        bootstrap(LASSO, X, y, 3).to_frame(1.0)
