"""Degenerate and badly scaled data, which the native solvers must certify."""

import math

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from tests.bank import CONIC_SOLVER_NAMES, make_classification, make_regression, parametrize_draws
from tests.solvers.support import LOGISTIC, SQUARED

TERMS = [
    [cr.L2(2)],
    [cr.L2Ball(1)],
    [cr.L1(3)],
    [cr.L1(0.05)],
    [cr.L1(3), cr.L2(1)],
    [cr.L1Ball(1.5)],
    [cr.L1(1), cr.Bounds(-0.2, 0.7)],
    [cr.L2Ball(1), cr.Bounds(0, math.inf)],
]


@parametrize_draws(
    200,
    terms=TERMS,
    loss=[SQUARED, LOGISTIC, cr.Huber(0.5)],
    shape=[(40, 6), (30, 20), (12, 200)],
    defect=["scales", "offset", "copies", "nearly copies", "constant", "ties", "float32"],
    storage=[np.asarray, sparse.csr_array],
    seed=range(1000),
)
def test_solve_degenerate_columns_natively(terms, loss, shape, defect, storage, seed):
    X, y = (make_classification if loss.is_classification else make_regression)(*shape, seed)
    original = X.copy()
    if defect == "scales":
        X *= np.geomspace(1e-3, 1e3, shape[1])
    elif defect == "offset":
        X += 1e7
    elif defect in ("copies", "nearly copies"):
        X[:, 3:6] = X[:, :3] + (0 if defect == "copies" else 1e-7) * X[:, 3:6]
    elif defect == "constant":
        X[:, 1:3] = 0.1, 0
    else:
        X = np.sign(X) if defect == "ties" else X.astype(np.float32)
    fit = cr.solve(cr.Model(loss, *terms), storage(X), y)
    assert fit.solver not in CONIC_SOLVER_NAMES
    if defect in ("offset", "float32"):
        assert fit.objective == pytest.approx(cr.solve(fit.model, original, y).objective, rel=1e-4, abs=1e-9)
    if defect == "constant":
        assert fit.coef[1:3] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("terms", TERMS, ids=repr)
@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC], ids=repr)
def test_solve_large_sparse_data_stays_sparse(loss, terms, monkeypatch):
    monkeypatch.setattr("convexreg._utils.arrays.MAX_DENSE_ENTRIES", 1_000_000)
    X = sparse.random_array((2500, 6000), density=0.002, rng=0, format="csr")
    z = X @ np.random.default_rng(0).normal(size=6000)
    fit = cr.solve(cr.Model(loss, *terms), X, z > 0 if loss.is_classification else z)
    assert fit.solver in ("newton", "coordinate")


@pytest.mark.parametrize("loss", [SQUARED, cr.Huber(0.5), cr.Quantile(0.31)], ids=repr)
def test_solve_categories_with_one_row(loss):
    X, y = make_regression(30)
    fit = cr.solve(cr.Model(loss), np.c_[X, np.eye(30)[:, :12]], y)
    assert fit.solver not in CONIC_SOLVER_NAMES
    assert fit.coef[:5] == pytest.approx(cr.solve(fit.model, X[12:], y[12:]).coef)


def make_degenerate_data(kind):
    X, y = make_classification(300, 4)
    if kind == "unscaled":
        X *= [1, 10, 1e3, 1e4]
    elif kind == "offset":
        X += 1e8
    elif kind in ("repeated rows", "contradicting rows"):
        X, y = np.r_[X, X[:100]], np.r_[y, y[:100] * (1 if kind == "repeated rows" else -1)]
    elif kind == "one positive":
        y = np.where(np.arange(300) == 7, 1, -1)
    elif kind == "one point":
        X = 0 * X
    elif kind == "64-bit indices":
        X = sparse.csr_array(np.c_[X * (np.abs(X) > 1.5), np.zeros((300, 9))])
        X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X, y


KINDS = ["plain", "unscaled", "offset", "repeated rows", "contradicting rows", "one positive", "one point"]


@pytest.mark.parametrize(("kernel", "solver"), [(None, "auto"), (None, "newton"), (cr.RBF(0.25), "auto")])
@pytest.mark.parametrize("C", [1e-8, 1, 1e6])
@pytest.mark.parametrize("kind", [*KINDS, "64-bit indices"])
def test_solve_degenerate_svm_natively(kind, C, kernel, solver):
    X, y = make_degenerate_data(kind)
    fit = cr.solve(cr.svm(C, kernel), X, y, solver=solver)
    assert fit.solver in ("smo", "newton")
    hinge = C * np.maximum(1 - y * fit.decision_function(X), 0).sum()
    assert fit.objective == pytest.approx(hinge + fit.weight_norm(2) / 2, rel=1e-6)


def test_solve_unscaled_polynomial_kernel_suggests_standardize():
    X, y = make_degenerate_data("unscaled")
    X = np.tile(X, 30)
    with pytest.raises(cr.NotCertifiedError, match=r"Standardize\(\)"):
        cr.solve(cr.svm(1, cr.Polynomial(3)), X, y)
    assert cr.solve(cr.svm(1, cr.Polynomial(3), cr.Standardize()), X, y).certificate.ok
