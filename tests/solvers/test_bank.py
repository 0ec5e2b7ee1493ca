"""Every solver on every problem of the bank, and the invariances of a correct solution."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import convexreg as cr
from tests.bank import MODELS, make_classification, make_data, make_regression

parametrize_models = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@parametrize_models
def test_compare_all_solvers_agree(model):
    X, y = make_data(model)
    weights = np.random.default_rng(1).uniform(0.2, 2, len(y))
    table = cr.compare(model, X, y, sample_weight=weights)
    ran, skipped = table[table.verdict != "skipped"], table[table.verdict == "skipped"]
    assert len(ran) >= 1 and (skipped.note != "").all()
    assert (ran.verdict != "failed").all(), ran.to_string()
    assert (ran.agreement != "disagree").all()
    assert ran.objective.to_numpy() == pytest.approx(ran.objective.min(), rel=2e-6)

    fit = cr.solve(model, X, y, sample_weight=weights)
    assert fit.objective == pytest.approx(ran.objective.min(), rel=2e-6)
    assert fit.certificate.dual <= ran.objective.min() * (1 + 1e-8)
    assert max(fit.certificate.kkt.values()) < 1e-3


@parametrize_models
def test_solve_invariant_to_storage(model):
    X, y = make_data(model)
    X[np.abs(X) < 1.2] = 0
    if model.has_hard_margin:
        X[:, 0] += y
    frame = pd.DataFrame(X, columns=list("abcde"))
    expected = cr.solve(model, X, y, tol=1e-8)
    for matrix, column in (sparse.csc_matrix(X), y), (frame, y[:, None]):
        fit = cr.solve(model, matrix, column, tol=1e-8)
        assert fit.objective == pytest.approx(expected.objective, rel=1e-7)
        assert fit.intercept == pytest.approx(expected.intercept, abs=2e-3)
        assert fit.decision_function(matrix) == pytest.approx(expected.decision_function(X), abs=2e-3)


@parametrize_models
def test_solve_sample_weight_equals_repeated_rows(model):
    X, y = make_data(model)
    counts = np.random.default_rng(2).integers(0, 4, len(y))
    weighted = cr.solve(model, X, y, sample_weight=counts)
    repeated = cr.solve(model, X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.objective == pytest.approx(repeated.objective, rel=2e-6)
    assert weighted.dual is None or not weighted.dual[counts == 0].any()


@parametrize_models
def test_solve_neither_modifies_nor_keeps_input(model):
    X, y = make_data(model)
    weights, probe = np.ones(len(y)), X.copy()
    for array in X, y, weights:
        array.flags.writeable = False
    fit = cr.solve(model, X, y, sample_weight=weights)
    scores = fit.decision_function(probe)
    for array in X, y, weights:
        array.flags.writeable = True
        array[:] = 7
    assert np.array_equal(fit.decision_function(probe), scores)
    assert max(fit.certificate.kkt.values()) < 1e-3


@pytest.mark.parametrize("name", ["ridge", "lasso", "logistic L1", "svm", "svr", "huber", "quantile L2"])
def test_solve_objective_matches_formula(name):
    model = MODELS[name]
    X, y = make_data(model)
    fit = cr.solve(model, X, y)
    w, z = fit.coef, X @ fit.coef + fit.intercept
    r = np.abs(y - z)
    expected = {
        "ridge": (r**2).sum() + 8 * w @ w,
        "lasso": (r**2).sum() + 20 * np.abs(w).sum(),
        "logistic L1": np.logaddexp(0, -y * z).sum() + 2 * np.abs(w).sum(),
        "svm": np.maximum(1 - y * z, 0).sum() + w @ w / 2,
        "svr": 2 * np.maximum(r - 0.3, 0).sum() + w @ w / 2,
        "huber": np.where(r <= 0.4, r**2, 0.8 * r - 0.16).sum() + w @ w,
        "quantile L2": np.where(y > z, 0.31 * r, 0.69 * r).sum() + w @ w,
    }
    assert fit.objective == pytest.approx(expected[name], rel=1e-10)


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.2)], ids=repr)
@pytest.mark.parametrize("loss", [cr.Hinge(), cr.EpsilonInsensitive(), cr.Logistic(), cr.Huber(1)], ids=repr)
def test_solve_large_ball_by_interpolation(loss, kernel, monkeypatch):
    X, y = (make_classification if loss.is_classification else make_regression)(1200, 5 if kernel else 200)
    monkeypatch.setattr("convexreg.solvers.interior_point.InteriorPointSolver.iterate_solutions", None)
    penalized = cr.solve(cr.Model(loss, cr.L2(2), kernel=kernel), X, y)
    fit = cr.solve(cr.as_constrained(penalized), X, y)
    assert fit.lam == pytest.approx(2, rel=0.02) and fit.weight_norm(2) <= penalized.weight_norm(2) * (
        1 + 1e-9
    )
    assert fit.objective + 2 * fit.weight_norm(2) == pytest.approx(penalized.objective, rel=3e-6)
