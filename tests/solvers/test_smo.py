"""SMO on large input, its kernel cache, warm starts and interruption."""

import _thread
import io
import math
import threading
import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_info

import convexreg as cr
from convexreg._utils import progress
from convexreg.driver.loop import solve_problem
from convexreg.problem.problem import Problem
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import DualBox
from convexreg.solvers.smo.blocks import solve_block_by_smo
from tests.bank import make_classification, make_regression
from tests.solvers.support import compute_kernel_matrix


def assert_agrees_with_libsvm(fit, reference, X):
    assert fit.solver == "smo"
    scores = reference.decision_function(X) if hasattr(reference, "classes_") else reference.predict(X)
    assert fit.decision_function(X) == pytest.approx(scores, abs=2e-3)


@pytest.mark.parametrize(("columns", "cache"), [(5, "1000"), (150, "1000"), (150, "8"), (150, "0")])
def test_solve_many_working_sets_any_cache_size(columns, cache, monkeypatch):
    monkeypatch.setenv("CONVEXREG_CACHE_MB", cache)
    X, y = make_classification(2500, columns)
    weights = np.random.default_rng(0).choice([0.5, 1, 2], len(y))
    fit = cr.solve(cr.svm(3, cr.RBF(1 / columns)), X, y, sample_weight=weights)
    assert_agrees_with_libsvm(fit, SVC(C=3, gamma=1 / columns, tol=1e-6).fit(X, y, weights), X[:200])


def test_solve_svr_matches_libsvm():
    X, y = make_regression(2500)
    fit = cr.solve(cr.Model(cr.EpsilonInsensitive(0.3, C=2), cr.L2(0.5), kernel=cr.RBF(0.2)), X, y)
    assert_agrees_with_libsvm(fit, SVR(C=2, gamma=0.2, epsilon=0.3, tol=1e-6).fit(X, y), X[:200])


def test_solve_memory_within_cache_limit(monkeypatch):
    monkeypatch.setenv("CONVEXREG_CACHE_MB", "20")
    X, y = make_classification(5000, 120)
    cr.solve(cr.svm(1, cr.RBF(0.01)), X[:700], y[:700])
    tracemalloc.start()
    cr.solve(cr.svm(1, cr.RBF(0.01)), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 5000**2


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_solve_precomputed_kernel(dtype):
    X, y = make_classification(500)
    K, weights = compute_kernel_matrix(cr.RBF(0.2), X, X).astype(dtype), np.arange(500) % 3
    fit = cr.solve(cr.svm(1, cr.Precomputed()), K, y, sample_weight=weights)
    direct = cr.solve(cr.svm(1, cr.RBF(0.2)), X, y, sample_weight=weights)
    assert fit.decision_function(K[:9]) == pytest.approx(direct.decision_function(X[:9]), abs=1e-4)
    for cv in cr.VFold(3), cr.LeaveOneOut():
        assert cr.select([fit.model], K, y, cv=cv).error == cr.select([direct.model], X, y, cv=cv).error


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.05)], ids=repr)
def test_solve_multiclass_matches_libsvm(kernel):
    X, digits = load_digits(n_class=6, return_X_y=True)
    X, y = X / 16, np.array(list("fedcba"))[digits]
    fit = cr.solve(cr.svm(0.3, kernel), X[::2], y[::2])
    reference = SVC(
        C=0.3, kernel="rbf" if kernel else "linear", gamma=0.05, tol=1e-7, decision_function_shape="ovo"
    )
    reference.fit(X[::2], y[::2])
    assert len(fit.parts) == 15 and all(
        part.certificate.gap <= fit.certificate.gap <= 1e-6 for part in fit.parts
    )
    assert fit.decision_function(X) == pytest.approx(-reference.decision_function(X), abs=1e-3)
    assert list(fit.predict(X)) == list(reference.predict(X))


def test_predict_near_boundary_matches_float64_sign():
    X, y = make_classification(1500, noise=3)
    fit = cr.solve(cr.svm(100, cr.RBF(0.3)), X, y)
    low, high = X[fit.predict(X) < 0][:300], X[fit.predict(X) > 0][:300]
    for _ in range(30):  # bisect to within 1e-9 of the boundary
        middle = (low + high) / 2
        above = fit.decision_function(middle)[:, None] > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    assert list(fit.predict(np.r_[low, high])) == [-1] * 300 + [1] * 300


def test_solve_problem_warm_start_takes_fewer_steps():
    X, y = make_classification(3000)
    start = solve_problem(
        Problem.from_data(cr.svm(1, cr.RBF(0.2)), X, y), "smo", SolverOptions(1e-6)
    ).solution
    cold, warm = (
        solve_problem(
            Problem.from_data(cr.svm(1.1, cr.RBF(0.2)), X, y), "smo", SolverOptions(1e-3, warm_start=each)
        )
        for each in (None, start)
    )
    assert cold.certificate.ok and warm.certificate.ok
    assert warm.iteration_count < 0.8 * cold.iteration_count


def test_solve_interrupt_restores_blas_threads():
    X, y = make_classification(30_000, noise=3)
    cr.solve(cr.svm(1, cr.RBF(1)), X[:700], y[:700])
    before = threadpool_info()
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        cr.solve(cr.svm(1e4, cr.RBF(1)), X, y)
    assert threadpool_info() == before


@pytest.mark.parametrize("is_terminal", [True, False])
def test_solve_shows_gap_on_terminal_only(is_terminal, monkeypatch):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    for name in "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", -math.inf)
    cr.solve(cr.svm(1, cr.RBF(0.2)), *make_classification(2000))
    assert "gap" in stderr.getvalue() if is_terminal else not stderr.getvalue()


def test_solve_many_free_vectors_is_not_stalled():
    """No working set holds more than a tenth of them, so no single round gains much."""
    rng = np.random.default_rng(0)
    X = rng.standard_t(5, (7000, 40))
    fit = cr.solve(cr.svm(1000, cr.RBF(1 / 40)), X, X[:, :20].sum(axis=1) + 3 * rng.normal(size=7000) > 0)
    assert fit.solver == "smo" and len(fit.support) > 4096


def test_solve_svr_without_intercept():
    X, y = make_regression(2500)
    model = cr.Model(cr.EpsilonInsensitive(1.0, C=0.6), cr.L2(14), kernel=cr.RBF(0.2), intercept="none")
    assert cr.solve(model, X, y + 20, solver="smo").certificate.ok
    box = DualBox(np.array([-5.0]), np.array([5.0]), np.zeros(1), 1.0)  # maximize 1.5·c − |c| − c²/2
    assert solve_block_by_smo(np.eye(1), np.array([1.5]), np.zeros(1), box, False, 0.5, 1e-9)[
        0
    ] == pytest.approx([0.5])


@pytest.mark.parametrize("rows", [100, 1200])
def test_solve_small_problem_without_decomposition(rows, monkeypatch):
    X, z = make_regression(rows, 4)
    monkeypatch.setattr("convexreg.solvers.smo.decomposition.Decomposition.__init__", None)
    for loss, y in (
        (cr.Hinge(3), z > 3),
        (cr.Hinge(3), np.digitize(z, [1, 4])),
        (cr.EpsilonInsensitive(0.2), z),
    ):
        assert cr.solve(cr.Model(loss, cr.L2(0.5), kernel=cr.RBF(0.3)), X, y).solver == "smo"
