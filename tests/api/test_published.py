"""Published results on public data: two courses and LIBSVM."""

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MinMaxScaler

import convexreg as cr
from tests.bank import CONIC_SOLVER_NAMES

RIDGE_SOLVERS = ["auto", *CONIC_SOLVER_NAMES]


def build_ridge(lam):
    return cr.Model(cr.Squared(), cr.L2(lam), intercept="penalized")


def compute_sign_error(fit, X, y):
    return np.mean(np.sign(fit.predict(X)) != y)


def load_nonlinear_features(file):
    x1, x2, y = np.loadtxt(file).T
    return np.c_[x1, x2, x1**2, x2**2, x1 * x2, abs(x1 - x2), abs(x1 + x2)], y


@pytest.mark.parametrize("solver", RIDGE_SOLVERS)
def test_solve_weight_decay_matches_course(public_data, solver):
    train, test = (
        load_nonlinear_features(public_data / "course/in.dta"),
        load_nonlinear_features(public_data / "course/out.dta"),
    )
    errors = [0.084, 0.080, 0.084, 0.056, 0.092, 0.124, 0.228, 0.436]
    budgets = [33.773829, 33.404370, 30.386481, 15.366404, 2.5213356, 0.50044953, 0.029163362, 0.00047881962]
    for lam, error, budget in zip([0, 1e-3, 1e-2, 0.1, 1, 10, 100, 1000], errors, budgets, strict=True):
        fit = cr.solve(build_ridge(lam), *train, solver=solver)
        assert compute_sign_error(fit, *test) == pytest.approx(error)
        assert fit.weight_norm(2) == pytest.approx(budget, rel=1e-7 if solver == "auto" else 1e-3)
        if solver != "osqp" and lam:
            ball = cr.solve(
                cr.Model(cr.Squared(), cr.L2Ball(budget), intercept="penalized"), *train, solver=solver
            )
            assert compute_sign_error(ball, *test) == pytest.approx(error)
            assert ball.lam == pytest.approx(lam, rel=1e-4 if solver == "auto" else 1e-2)


@pytest.mark.parametrize("solver", RIDGE_SOLVERS)
def test_select_nested_models_matches_course(public_data, solver):
    limits = [np.where(np.arange(7) < k, np.inf, 0) for k in range(3, 8)]
    models = [cr.Model(cr.Squared(), cr.Bounds(-each, each)) for each in limits]
    cv = cr.HoldOut(10 / 35, shuffle=False)
    selection = cr.select(
        models,
        *load_nonlinear_features(public_data / "course/in.dta"),
        cv=cv,
        metric="zero_one",
        solver=solver,
    )
    assert list(selection.table.error) == pytest.approx([0.3, 0.5, 0.2, 0.0, 0.1])
    assert selection.index == 3


@pytest.mark.parametrize("solver", RIDGE_SOLVERS)
def test_select_lam_matches_course(public_data, solver):
    train, test = (
        (a[:, :2], a[:, 2]) for a in map(np.loadtxt, sorted(public_data.glob("course/hw4_*"))[::-1])
    )
    models = [build_ridge(10.0**k) for k in range(2, -11, -1)]
    fit = cr.solve(build_ridge(10), *train, solver=solver)
    assert (compute_sign_error(fit, *train), compute_sign_error(fit, *test)) == (0.05, 0.045)

    hold_out = cr.select(models, *train, cv=[(range(120), range(120, 200))], metric="zero_one", solver=solver)
    assert (
        hold_out.fit.lam,
        compute_sign_error(hold_out.fit, *train),
        compute_sign_error(hold_out.fit, *test),
    ) == (1, 0.035, 0.02)
    if solver == "auto":  # at lam = 1e-8 a gap of 1e-6 no longer fixes the signs
        v_fold = cr.select(models, *train, cv=cr.VFold(5, shuffle=False), metric="zero_one")
        assert list(200 * v_fold.table.error) == pytest.approx([58, 12, 7, 7, 7, 7, 7, 7, 7, 7, 6, 10, 10])
        assert (
            v_fold.fit.lam,
            compute_sign_error(v_fold.fit, *train),
            compute_sign_error(v_fold.fit, *test),
        ) == (
            1e-8,
            0.015,
            0.02,
        )


@pytest.mark.parametrize(
    ("kernel", "C", "errors"),
    [
        *zip(
            [cr.Polynomial(2)] * 5,
            [1e-4, 1e-3, 0.01, 0.1, 1],
            [(14, 7), (7, 7), (7, 8), (7, 8), (5, 8)],
            strict=True,
        ),
        *zip(
            [cr.RBF(1)] * 5,
            [0.01, 1, 100, 1e4, 1e6],
            [(6, 10), (7, 9), (5, 8), (4, 10), (1, 10)],
            strict=True,
        ),
    ],
)
def test_solve_digits_matches_course(public_data, kernel, C, errors):
    tables = [np.loadtxt(public_data / f"course/features.{part}") for part in ("train", "test")]
    train, test = (table[np.isin(table[:, 0], (1, 5))] for table in tables)
    fit = cr.solve(cr.svm(C, kernel), train[:, 1:], train[:, 0])
    assert fit.solver == "smo"
    assert tuple((fit.predict(table[:, 1:]) != table[:, 0]).sum() for table in (train, test)) == errors


@pytest.mark.parametrize("solver", ["auto", "smo", *CONIC_SOLVER_NAMES])
def test_solve_heart_scale_matches_libsvm(public_data, solver):
    X, y = load_svmlight_file(str(public_data / "libsvm/heart_scale"))
    fit = cr.solve(cr.svm(1, cr.RBF(1 / 13)), X, y, solver=solver)
    assert fit.objective == pytest.approx(100.87729, rel=1e-6)
    assert (fit.predict(X) == y).sum() == 234


@pytest.mark.parametrize(
    ("is_scaled", "C", "gamma", "objective", "correct_count"),
    [(False, 1, 0.25, 1061.529, 2677), (True, 1, 0.25, 507.307, 3845), (True, 2, 2, 595.596, 3875)],
)
def test_solve_svmguide1_matches_libsvm(public_data, is_scaled, C, gamma, objective, correct_count):
    """LIBSVM publishes 3846 for the second: one row lies 2e-4 from the boundary, inside its tolerance."""
    (X, y), (test_X, test_y) = (
        load_svmlight_file(str(public_data / f"libsvm/svmguide1{suffix}")) for suffix in ("", ".t")
    )
    fit = cr.solve(cr.svm(C, cr.RBF(gamma), MinMaxScaler((-1, 1)) if is_scaled else None), X.toarray(), y)
    assert fit.objective == pytest.approx(objective, rel=2e-6)
    assert (fit.predict(test_X.toarray()) == test_y).sum() == correct_count
