"""The first seeds of the soundness checks, and proof that those checks can fail."""

from dataclasses import replace

import numpy as np
import pytest

import convexreg as cr
from tests.bank import DRAW_MULTIPLIER, make_regression
from tests.soundness import exact, trial
from tests.soundness.cases import Case
from tests.soundness.textbook import Textbook

# Regression tests: seeds of the core family that once were not certified, or failed a check.
UNCERTIFIED = [131, 205, 231, 365, 566, 633, 691, 823, 913, 941, 1067, 1068, 1311, 1700, 2448, 2653, 18960]
FAILED = [1385, 7651, 8099, 8166, 11473, 13487, 15355, 18755, 200301]


@pytest.mark.parametrize("seed", sorted({*range(120 * DRAW_MULTIPLIER), *UNCERTIFIED, *FAILED}))
def test_run_trial_core_family(seed):
    outcome = trial.run_trial(seed)
    assert not outcome.errors
    assert outcome.verdict != "uncertified" or not outcome.is_resolved, outcome.note


@pytest.mark.parametrize("seed", range(80))
def test_run_trial_extended_family(seed):
    outcome = trial.run_trial(seed, "extended")
    assert not outcome.errors
    assert outcome.verdict != "uncertified" or outcome.is_extreme, outcome.note


def collect_errors(monkeypatch, model, fake_solve, y=None):
    """Return the errors of a trial in which `fake_solve` replaces the first call to `cr.solve`."""
    X, targets = make_regression(8, 2)
    case = Case(0, model, X, targets if y is None else y, np.ones(8), "array", ())
    monkeypatch.setattr(trial, "draw_case", lambda seed, family: case)
    solve, fakes = cr.solve, iter([fake_solve])
    monkeypatch.setattr(cr, "solve", lambda **arguments: next(fakes, solve)(**arguments))
    return " ".join(trial.run_trial(0).errors)


def build_fake_solve(other_model, claimed_objective=None):
    """Return a function that solves `other_model`, and claims that this is optimal for the given one."""
    solve = cr.solve

    def fake_solve(model, **arguments):
        fit = solve(other_model, **arguments)
        certificate = cr.certify(model, **arguments, coef=fit.coef, intercept=fit.intercept)
        primal = claimed_objective or certificate.primal
        return replace(fit, model=model, certificate=replace(certificate, primal=primal, dual=primal))

    return fake_solve


def test_run_trial_suboptimal_solution(monkeypatch):
    model = cr.Model(cr.Squared(), cr.L1(1))
    errors = collect_errors(monkeypatch, model, build_fake_solve(model.with_strength(1.1)))
    assert all(name in errors for name in ("exact arithmetic", "a conic solver", "cvxpy", "scikit-learn"))


@pytest.mark.parametrize("loss", [cr.Poisson(), cr.Gamma(), cr.Tweedie(1.5), cr.Multinomial()], ids=repr)
def test_run_trial_suboptimal_solution_of_extended_model(monkeypatch, loss):
    model, y = cr.Model(loss, cr.GroupL1(0.1)), np.array([0, 1, 2, 2, 1, 0, 0, 2])
    y = y if loss.is_classification else y + 1.0
    assert "a conic solver" in collect_errors(
        monkeypatch, model, build_fake_solve(model.with_strength(0.15)), y
    )


def test_run_trial_misstated_objective(monkeypatch):
    model = cr.Model(cr.Squared(), cr.L2(1))
    assert "but the weights give" in collect_errors(monkeypatch, model, build_fake_solve(model, 0.1))


def test_run_trial_infeasible_weights(monkeypatch):
    model = cr.Model(cr.Squared(), cr.L2Ball(1))
    assert "infeasible" in collect_errors(monkeypatch, model, build_fake_solve(model.with_strength(1.0001)))


def test_run_trial_crash(monkeypatch):
    assert "crash" in collect_errors(monkeypatch, cr.Model(cr.Squared()), lambda **_: np.log(0))


def test_compute_optimum_two_point_svm():
    """Two points a distance 2 apart: w = 1 and ½·wᵀw = ½."""
    case = Case(0, cr.svm(10), np.array([[0.0], [2.0]]), np.array([-1.0, 1.0]), np.ones(2), "array", ())
    assert exact.compute_optimum(Textbook(case)) == 0.5
