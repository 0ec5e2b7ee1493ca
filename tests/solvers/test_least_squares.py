"""The direct solver of least squares: least-norm weights, ill-conditioned data and its fast paths."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convexreg as cr
from convexreg.solvers.least_squares import method
from tests.bank import make_regression, make_word_counts
from tests.solvers.support import SQUARED, draw_normal, fail_if_called


@pytest.mark.parametrize("terms", [[], [cr.L2(0)], [cr.L2Ball(1e6)]], ids=repr)
@pytest.mark.parametrize("rows", [4, 60])
def test_solve_dependent_columns_least_norm(terms, rows):
    X, y = make_regression(rows)
    X = np.c_[X, 3 * X[:, 0], X[:, 1] + 273.15, np.full(rows, 0.1)]
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y
    fit = cr.solve(cr.Model(SQUARED, *terms), X, y)
    assert fit.solver == "ridge" and fit.coef == pytest.approx(expected, abs=1e-9)


def test_solve_scaled_or_nearly_duplicate_columns():
    X, y = make_regression()
    expected, scales = cr.solve(cr.Model(SQUARED), X, y).coef, np.array([1e-9, 1, 1e12, 1e-3, 1e6])
    assert cr.solve(cr.Model(SQUARED), X * scales, y).coef * scales == pytest.approx(expected, rel=1e-10)
    close = np.c_[X[:, 0], X[:, 0] + 1e-8 * X[:, 1], X[:, 2:]]
    assert 1e-8 * cr.solve(cr.Model(SQUARED), close, y).coef[1] == pytest.approx(expected[1], rel=1e-6)


def test_solve_full_indicators_on_many_rows_least_norm():
    X, y = make_regression(40_000)
    X = np.c_[X, np.eye(3)[np.arange(40_000) % 7 % 3], X[:, 0]]
    fit = cr.solve(cr.Model(SQUARED), X, y)
    assert fit.coef == pytest.approx(np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y, abs=1e-9)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_solve_full_indicators_least_norm_without_qr(monkeypatch, storage):
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(20)[rng.integers(19, size=400)], 50 * np.eye(9)[rng.integers(9, size=400)]]
    y = X @ rng.normal(size=29) + rng.normal(size=400)
    monkeypatch.setattr("convexreg.solvers.least_squares.orthogonal.OrthogonalFactorization.__init__", None)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    assert cr.solve(cr.Model(SQUARED), storage(X), y).coef == pytest.approx(expected, abs=1e-10)


def test_solve_nearly_duplicate_column_is_independent():
    X, y = make_regression(400, 25)
    X[:, 1] = X[:, 0] + 1e-9 * y
    assert cr.solve(cr.Model(SQUARED), X, y + X[:, 2] ** 2).objective < 1.01 * np.var(X[:, 2] ** 2) * 400


@pytest.mark.parametrize("intercept", ["free", "none"])
@pytest.mark.parametrize("lam", [0, 0.5])
def test_conjugate_gradients_precision_and_least_norm(lam, intercept, monkeypatch):
    X, y = make_word_counts(4000, 700)
    X, s = sparse.hstack([X, 3 * X[:, [5]]], format="csr"), np.random.default_rng(0).integers(1, 4, 4000)
    monkeypatch.setattr("convexreg.problem.moments.Moments.from_rows", None)
    fit = cr.solve(cr.Model(SQUARED, cr.L2(lam), intercept=intercept), X, y, sample_weight=s)
    Z = X.toarray() - (s @ X / s.sum() if intercept == "free" else 0)
    inverse = np.linalg.pinv(Z.T * s @ Z + lam * np.eye(701), rcond=1e-12, hermitian=True)
    assert fit.coef == pytest.approx(inverse @ (s * y @ Z), abs=1e-9)


def test_conjugate_gradients_nearly_duplicate_column_is_independent():
    X, y = make_word_counts(4000, 700)
    X = sparse.hstack([X, sparse.csr_array(X[:, [5]].toarray() * (1 + 1e-8 * y[:, None]))], format="csr")
    fit, exact = (cr.solve(cr.Model(SQUARED), rows, y) for rows in (X, X.toarray()))
    assert fit.objective == pytest.approx(exact.objective, rel=1e-6)
    assert fit.objective < 0.99 * cr.solve(cr.Model(SQUARED), X[:, :-1], y).objective


def test_solve_wide_data_any_column_order():
    X, y = draw_normal(20, 300), draw_normal(20)
    X[:, 100:103] *= 1e11
    model, order = cr.Model(cr.Squared(), cr.L2(1)), np.roll(np.arange(300), -100)
    assert_allclose(cr.solve(model, X, y).coef[order], cr.solve(model, X[:, order], y).coef, rtol=1e-7)


@pytest.mark.parametrize("shape", [(10, 9), (10, 10), (30, 29)])
def test_solve_duplicate_rows_least_norm(shape):
    for seed in range(40):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=shape)[[0, 0, 2, 2, *range(4, shape[0])]], random.normal(size=shape[0])
        expected = np.linalg.lstsq(X - X.mean(axis=0), y, rcond=1e-10)[0]
        assert_allclose(cr.solve(cr.Model(cr.Squared()), X, y).coef, expected, atol=1e-7)


def test_path_short_and_sparse_without_factorization(monkeypatch):
    X, y = sparse.random_array((1500, 900), density=0.005, rng=0, format="csr"), draw_normal(1500)
    models = [cr.Model(cr.Squared(), cr.L2(lam)) for lam in (10, 1)]
    expected = cr.solve(models[1], X.toarray(), y).coef
    monkeypatch.setattr(method, "solve_by_factorization", fail_if_called)
    assert_allclose(cr.path(models, X, y)[1].coef, expected, atol=1e-9)


QR_DIGITS = {"Norris": 12.5, "Pontius": 13.9, "NoInt1": 14.7, "NoInt2": 15, "Filip": 8.1, "Longley": 10.9}
QR_DIGITS |= {f"Wampler{k}": digits for k, digits in enumerate([9.2, 13.7, 9.2, 7.8, 5.9], start=1)}


@pytest.mark.parametrize("name", QR_DIGITS)
def test_solve_nist_certified_values(public_data, name):
    path = public_data / f"nist/{name}.dat"
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", path.read_text(), re.MULTILINE), dtype=float)
    table, has_intercept = np.loadtxt(path, skiprows=60), "NoInt" not in name
    features = cr.Monomials(len(certified) - has_intercept) if table.shape[1] == 2 else None
    fit = cr.solve(
        cr.Model(SQUARED, features=features, intercept="free" if has_intercept else "none"),
        table[:, 1:],
        table[:, 0],
    )
    assert ([fit.intercept, *fit.coef] if has_intercept else [*fit.coef]) == pytest.approx(
        certified, rel=10 ** -min(QR_DIGITS[name] - 1, 11), abs=0
    )
