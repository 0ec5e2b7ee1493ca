"""Each example runs, and its results support its text."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch):
    figures = []
    monkeypatch.setattr(pyplot, "show", lambda: figures.append(pyplot.gcf()))
    yield lambda name: runpy.run_path(str(EXAMPLES / name))
    pyplot.close("all")
    (figure,) = figures
    figure.draw_without_rendering()


def test_overfitting(run_example):
    variables = run_example("1_overfitting.py")
    (_, cubic, subset, ball, penalty, monomials), (unregularized, *regularized) = (
        variables["fits"].values(),
        variables["distances"].values(),
    )
    assert max(regularized) < unregularized / 5
    assert list(cubic.support) == [0, 1, 2] and len(subset.support) == 2
    assert ball.lam > 0 and ball.coef == pytest.approx(penalty.coef, abs=1e-6)
    assert np.abs(monomials.predict(variables["x"]) - penalty.predict(variables["x"])).max() > 0.1


def test_noise(run_example):
    stochastic, deterministic = run_example("2_noise.py")["best"].values()
    for lams, dimensions in np.transpose(stochastic), np.transpose(deterministic):
        assert (np.diff(lams) > 0).all() and (np.diff(dimensions) < 0).all()


def test_validation(run_example):
    variables = run_example("3_validation.py")
    held_out, refitted, spread = (
        variables["held"].mean(0),
        variables["refitted"].mean(0),
        variables["e_val"].std(0),
    )
    assert (np.diff(held_out) > 0).all() and (refitted < held_out).all() and (np.diff(spread[:4]) < 0).all()
    difference = variables["e_loo"] - variables["one_fewer"]
    assert abs(difference.mean()) < 3 * difference.std() / np.sqrt(len(difference))


def test_svm_duality(run_example):
    variables = run_example("4_svm_duality.py")
    assert list(variables["optima"].values()) == pytest.approx([variables["fit"].objective] * 2)
    *_, before, large, hard = variables["widths"]
    assert (np.diff(variables["widths"][:-1]) < 0).all() and before > large == pytest.approx(hard, rel=1e-5)


def test_grading(run_example):
    grades = run_example("5_grading.py")["grades"]
    assert [name for name, grade in grades.items() if grade.ok] == ["correct", "SVC(tol=1e-09)"]
    assert grades["clips α at 2C"].kkt["stationarity (slack)"] > 0.1


def test_custom_constraint(run_example):
    variables = run_example("6_custom_constraint.py")
    fit, errors = variables["best"].fit, variables["on_new_rows"]
    assert (
        fit.certificate.verdict == "optimal" and fit.coef.min() > -1e-8 and fit.coef.sum() == pytest.approx(1)
    )
    assert min(errors, key=errors.get) == "validated simplex"
