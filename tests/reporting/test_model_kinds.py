"""Each kind of fit is reported, displayed, plotted or clearly refused, and saved."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeRegressor

import convexreg as cr
from convexreg import plot

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"])
OFFSET = RNG.normal(scale=0.3, size=40)
AMOUNTS = RNG.gamma(5, np.exp(0.5 * X["a"] + OFFSET) / 5)
BALL = cr.L2Ball(0.05)
CASES = {
    "poisson": (cr.Model(cr.Poisson(), BALL), AMOUNTS.round(), OFFSET),
    "gamma": (cr.Model(cr.Gamma(), cr.L2(1.0), features=cr.Standardize()), AMOUNTS, OFFSET),
    "tweedie": (cr.Model(cr.Tweedie(1.5), cr.L2(1.0)), AMOUNTS, OFFSET),
    "logistic with offset": (cr.Model(cr.Logistic(), cr.L2(1.0)), AMOUNTS > 1, OFFSET),
    "svm with offset": (cr.svm(), AMOUNTS > 1, OFFSET),
    "multinomial": (cr.Model(cr.Multinomial(), cr.L2(1.0)), np.digitize(AMOUNTS, [0.7, 1.3]), None),
    "binary multinomial": (cr.Model(cr.Multinomial(), cr.L2(1.0)), AMOUNTS > 1, None),
    "two outputs": (
        cr.Model(cr.Squared(), cr.L2(1.0), features=cr.Standardize()),
        np.c_[AMOUNTS, OFFSET],
        None,
    ),
    "group": (cr.Model(cr.Squared(), cr.GroupL1(1.0, [0, 0])), AMOUNTS, None),
    "l1l2": (cr.Model(cr.Squared(), cr.L1L2(1.0, 0.5)), AMOUNTS, None),
    "one class": (cr.one_class_svm(0.3, cr.RBF(0.5)), None, None),
    "custom loss": (cr.Model(cr.CustomLoss(lambda y, z: cp.abs(y - z)), BALL), AMOUNTS, None),
    "tabular": (cr.Model(cr.Squared(), BALL, features=[cr.Tabular(), cr.Standardize()]), AMOUNTS, None),
}


def draw_or_refuse(function, *arguments):
    with suppress(cr.UnsupportedError):
        function(*arguments, ax=Figure().add_subplot())


@pytest.mark.parametrize(("model", "y", "offset"), CASES.values(), ids=CASES)
def test_fit_is_reported_and_saved(model, y, offset, tmp_path):
    fit = cr.solve(model, X, y, offset=offset)
    cr.save(fit, tmp_path / "fit.model")
    loaded = cr.load(tmp_path / "fit.model")
    assert np.array_equal(loaded.predict(X, offset), fit.predict(X, offset))
    assert "verdict" in loaded._repr_html_()
    page = cr.report(fit, tmp_path / "fit.html", X=X, y=y).read_text(encoding="utf-8")
    assert f"verdict {fit.certificate.verdict}" in page and ">nan<" not in page
    draw_or_refuse(plot.boundary, loaded, X, y)


@pytest.mark.parametrize("name", [name for name in CASES if name != "one class"])
def test_path_and_selection_are_reported(name, tmp_path):
    model, y, offset = CASES[name]
    models = [model.with_strength(strength) for strength in (0.1, 1.0)]
    results = [cr.select(models, X, y, cv=2, offset=offset), cr.path(models, X, y, offset=offset)]
    page = cr.report(results, tmp_path / "path.html").read_text(encoding="utf-8")
    assert ">nan<" not in page and all("verdict" in result._repr_html_() for result in results)


def test_selection_of_estimator_is_reported_and_not_saved(tmp_path):
    y = np.where(X["a"] > 0, 1.0, 0.0)
    best = cr.select([CASES["l1l2"][0], DecisionTreeRegressor(max_depth=1)], X, y, cv=2)
    assert "Not certified" in cr.report(best, tmp_path / "tree.html").read_text(encoding="utf-8")
    with pytest.raises(cr.InputError, match=r"DecisionTreeRegressor.*scikit-learn"):
        cr.save(best, tmp_path / "tree.model")
