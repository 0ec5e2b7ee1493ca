"""Newton's method: smooth losses, the augmented Lagrangian, dual coordinate ascent and kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import convexreg as cr
from convexreg.solvers.newton.system import NewtonSystem
from tests.bank import make_classification, make_word_counts
from tests.solvers.support import draw_normal, fail_if_called


@pytest.mark.parametrize("rows", [3000, 10_000])  # the second on threads
def test_solve_independent_columns_without_hessian(rows, monkeypatch):
    X = draw_normal(rows, 200)
    y, model = X[:, 0] + draw_normal(rows) > 0, cr.Model(cr.Logistic(), cr.L2(1))
    expected = cr.solve(model, sparse.csr_array(X), y, tol=1e-12).coef
    monkeypatch.setattr(NewtonSystem, "_solve_primal", fail_if_called)
    assert_allclose(cr.solve(model, X, y).coef, expected, atol=1e-5)


def test_solve_unscaled_svmguide1(public_data):
    X, y = load_svmlight_file(str(public_data / "libsvm/svmguide1"))
    fit, other = cr.solve(cr.svm(1), X, y), cr.solve(cr.svm(1), X, y, solver="smo")
    assert fit.solver == "newton" and fit.coef == pytest.approx(other.coef, rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "columns", "density"), [(3000, 20, 0.2), (600, 5000, 0.004), (2600, 2600, 0.004)]
)
@pytest.mark.parametrize("loss", [cr.Hinge(10), cr.EpsilonInsensitive(0.1)], ids=repr)
def test_solve_sparse_data_nonsmooth_loss(rows, columns, density, loss):
    X = sparse.random_array((rows, columns), density=density, rng=0, format="csr")
    z = X @ np.random.default_rng(0).normal(size=columns) + 0.3
    fit = cr.solve(cr.Model(loss, cr.L2(0.5)), X, z > 0 if loss.is_classification else z, solver="newton")
    assert fit.certificate.kkt["stationarity (intercept)"] < 1e-6


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize("lam", [1e-4, 1, 1e4])
def test_solve_kernel_logistic_regression(lam, intercept):
    X, y = make_classification(500)
    model = cr.Model(cr.Logistic(), cr.L2(lam), kernel=cr.RBF(0.2), intercept=intercept)
    fit = cr.solve(model, X, y)
    assert fit.solver == "newton"
    assert fit.objective == pytest.approx(cr.solve(model, X, y, solver="interior").objective, rel=2e-6)


@pytest.mark.parametrize("intercept", ["free", "none"])
@pytest.mark.parametrize("loss", [cr.Hinge(10), cr.EpsilonInsensitive(0.1)], ids=repr)
def test_solve_text_by_ascent_alone(loss, intercept, monkeypatch):
    X, y = make_word_counts(3000, 800)
    monkeypatch.setattr("convexreg.solvers.newton.lagrangian.AugmentedLagrangian.iterate", None)
    fit = cr.solve(cr.Model(loss, cr.L2(0.5), intercept=intercept), X, y > 0 if loss.is_classification else y)
    assert fit.solver == "newton" and fit.certificate.gap <= 1e-6


def test_solve_text_by_conjugate_gradients(monkeypatch):
    X, y = make_word_counts(2500, 2500)
    monkeypatch.setattr("convexreg.solvers.newton.nonsmooth.prefers_ascent", lambda *_: False)
    monkeypatch.setattr("convexreg.solvers.newton.system.MAX_DIRECT_ORDER", 100)
    assert cr.solve(cr.svm(1), X, y > 0, solver="newton").certificate.gap <= 1e-6


def test_solve_large_inactive_ball():
    X, y = make_classification(5000, 100, noise=5)
    fit, unconstrained = (cr.solve(cr.Model(cr.Hinge(), *terms), X, y) for terms in ([cr.L2Ball(1e4)], []))
    assert (
        fit.solver == "newton"
        and fit.lam == 0
        and fit.objective == pytest.approx(unconstrained.objective, rel=2e-6)
    )
