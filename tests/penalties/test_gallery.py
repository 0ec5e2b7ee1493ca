"""Each script of problems/gallery against the same problem in plain cvxpy, or against scikit-learn."""

import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.isotonic import IsotonicRegression
from sklearn.preprocessing import KBinsDiscretizer, scale

import convexreg as cr

GALLERY = Path(__file__).parents[2] / "problems" / "gallery"


def solve_script(name, index):
    script = runpy.run_path(str(GALLERY / f"{name}.py"))
    fit = cr.solve(script["models"][index], script["X"], script["y"])
    assert fit.certificate.verdict == "optimal"
    return fit, script["X"], np.asarray(script["y"], dtype=float)


def build_scores(X):
    w = cp.Variable(X.shape[1])
    return w, X @ w + cp.Variable()


def minimize(objective, *constraints):
    return pytest.approx(cp.Problem(cp.Minimize(objective), list(constraints)).solve(cp.CLARABEL), rel=2e-6)


@pytest.mark.parametrize("script", sorted(GALLERY.glob("*.py")), ids=lambda path: path.stem)
def test_select_certifies_every_fold(script):
    declared = runpy.run_path(str(script))
    selection = cr.select(declared["models"], declared["X"], declared["y"], cv=declared["cv"])
    assert (selection.table["gap"] <= 1e-6).all() and selection.fit.certificate.verdict == "optimal"


def test_isotonic_matches_scikit_learn():
    fit, X, y = solve_script("isotonic", 2)
    bins = KBinsDiscretizer(30, encode="ordinal").fit_transform(X).ravel()
    assert_allclose(fit.predict(X), IsotonicRegression().fit_transform(bins, y), atol=0.05)


def test_censored_matches_cvxpy():
    fit, X, y = solve_script("censored", 1)
    (w, z), is_censored = build_scores(scale(X)), y == 200
    loss = cp.sum_squares((y / 100 - z)[~is_censored]) + cp.sum_squares(cp.pos(2 - z[is_censored]))
    assert fit.objective / 1e4 == minimize(loss + 10 * cp.norm1(w))


def test_fairness_matches_cvxpy():
    fit, X, y = solve_script("fairness", 1)
    (w, z), sex = build_scores(scale(X)), scale(X["sex"])
    parity = cp.abs(sex @ z) / len(y) <= 0.01
    assert fit.objective == minimize(
        cp.sum(cp.logistic(-cp.multiply(2 * y - 1, z))) + 3 * cp.sum_squares(w), parity
    )
    assert fit.constraint_multipliers["parity"][0] == pytest.approx(parity.dual_value, rel=1e-2)
    assert parity.dual_value > 1


def test_robust_svm_matches_cvxpy():
    fit, X, y = solve_script("robust_svm", 1)
    w, z = build_scores(scale(X))
    shortfall = 1 - cp.multiply(2 * y - 1, z)
    loss = cp.sum(cp.pos(shortfall) + cp.pos(shortfall + 0.3 * cp.norm2(w)))
    assert fit.objective == minimize(loss + cp.sum_squares(w))


def test_nuclear_norm_matches_cvxpy():
    fit, X, y = solve_script("nuclear_norm", 1)
    w, z = build_scores(X)
    loss = cp.sum(cp.logistic(-cp.multiply(np.where(y == 8, 1, -1), z)))
    assert fit.objective == minimize(loss + 3 * cp.normNuc(w.reshape((8, 8), "C")))
    assert np.linalg.matrix_rank(fit.coef.reshape(8, 8), tol=1e-3) <= 4
