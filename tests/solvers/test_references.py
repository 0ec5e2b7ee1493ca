"""Solutions against scikit-learn, SciPy and published values."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn import datasets, kernel_ridge, linear_model, multiclass

import convexreg as cr
from tests.bank import make_classification, make_regression
from tests.solvers.support import LOGISTIC, SQUARED

N = 80


CONVERSIONS = {
    "Ridge": (cr.Model(SQUARED, cr.L2(3)), linear_model.Ridge(alpha=3)),
    "Lasso": (cr.Model(SQUARED, cr.L1(30)), linear_model.Lasso(alpha=30 / (2 * N), tol=1e-12)),
    "ElasticNet": (
        cr.Model(SQUARED, cr.L1(2 * N * 0.2 * 0.7), cr.L2(N * 0.2 * 0.3)),
        linear_model.ElasticNet(alpha=0.2, l1_ratio=0.7, tol=1e-12),
    ),
    "logistic L2": (cr.Model(LOGISTIC, cr.L2(2)), linear_model.LogisticRegression(C=1 / (2 * 2), tol=1e-10)),
    "logistic L1": (
        cr.Model(LOGISTIC, cr.L1(2)),
        linear_model.LogisticRegression(C=1 / 2, l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**5),
    ),
    "QuantileRegressor": (
        cr.Model(cr.Quantile(0.31), cr.L1(4)),
        linear_model.QuantileRegressor(quantile=0.31, alpha=4 / N),
    ),
}


@pytest.mark.parametrize(("model", "reference"), CONVERSIONS.values(), ids=CONVERSIONS)
def test_solve_matches_scikit_learn(model, reference):
    X, y = (make_classification if model.loss.is_classification else make_regression)(N)
    fit, reference = cr.solve(model, X, y), reference.fit(X, y)
    assert fit.coef == pytest.approx(np.ravel(reference.coef_), abs=1e-5)
    assert list(fit.coef == 0) == list(np.ravel(reference.coef_) == 0)
    assert fit.intercept == pytest.approx(reference.intercept_, abs=1e-5)


def test_solve_matches_kernel_ridge_and_nnls():
    X, y = make_regression()
    fit = cr.solve(cr.Model(SQUARED, cr.L2(0.3), kernel=cr.RBF(0.1), intercept="none"), X, y)
    assert fit.dual == pytest.approx(
        kernel_ridge.KernelRidge(0.3, kernel="rbf", gamma=0.1).fit(X, y).dual_coef_
    )
    fit = cr.solve(cr.Model(SQUARED, cr.Bounds(0, math.inf), intercept="none"), X, y)
    assert fit.coef == pytest.approx(optimize.nnls(X, y)[0], rel=1e-10, abs=0)


def test_solve_matches_one_vs_rest():
    X, y = datasets.load_iris(return_X_y=True)
    fit = cr.solve(cr.Model(LOGISTIC, cr.L2(0.5)), X, y)
    reference = multiclass.OneVsRestClassifier(
        linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    ).fit(X, y)
    assert fit.predict_proba(X) == pytest.approx(reference.predict_proba(X), abs=1e-7)
    assert list(fit.predict(X)) == list(reference.predict(X)) and fit.coef.shape == (3, 4)


def test_path_to_frame_matches_formulas():
    X, y = make_regression()
    centered = X - X.mean(axis=0)
    d = np.linalg.eigvalsh(centered.T @ centered)
    models = [cr.Model(SQUARED, term) for term in (cr.L2(30), cr.L2Ball(2), cr.L1(40), cr.Sparsity(2))]
    fits = cr.path(models, X, y)
    table, (ridge, ball, lasso, _) = fits.to_frame(), fits
    assert list(table.strength) == [30, 2, 40, 2]
    assert list(table.equivalent[:3]) == pytest.approx(
        [ridge.coef @ ridge.coef, ball.lam, abs(lasso.coef).sum()]
    )
    assert list(table.E_in) == pytest.approx([np.mean((y - fit.predict(X)) ** 2) for fit in fits])
    assert list(table.nonzeros) == [5, 5, 3, 2]
    assert list(table.effective_dimension) == pytest.approx(
        [sum(d / (d + 30)), sum(d / (d + ball.lam)), 3, 2]
    )
    assert table.gap.max() <= 1e-6


def test_solve_prostate_published_coef(public_data):
    table = pd.read_csv(public_data / "textbook/prostate.data", sep=r"\s+")
    X, y, train = table.loc[:, "lcavol":"pgg45"], table.lpsa, table.train == "T"
    X = (X - X.mean()) / X.std()
    fit = cr.solve(cr.Model(SQUARED), X[train], y[train])
    assert [fit.intercept, *fit.coef] == pytest.approx(
        [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267], abs=5e-4
    )
    assert np.mean((y[~train] - fit.predict(X[~train])) ** 2) == pytest.approx(0.521, abs=5e-4)
