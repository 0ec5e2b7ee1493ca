"""The active-set method, and the coordinate descent that precedes it on sparse data."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import datasets

import convexreg as cr
from convexreg.driver.loop import solve_problem
from convexreg.problem.moments import Moments
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.coordinate_descent import method as coordinate_descent
from tests.bank import make_classification
from tests.solvers.support import LOGISTIC, SQUARED, draw_normal, fail_if_called


def test_path_diabetes_entry_order():
    X, y = datasets.load_diabetes(return_X_y=True)
    used = np.array(
        [
            fit.coef != 0
            for fit in cr.path([cr.Model(SQUARED, cr.L1(lam)) for lam in np.geomspace(2000, 0.1, 600)], X, y)
        ]
    )
    assert list(used.argmax(axis=0).argsort() + 1) == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert list(np.abs(np.diff(used.astype(int), axis=0)).sum(axis=0)) == [1, 1, 1, 1, 1, 1, 3, 1, 1, 1]


def test_solve_problem_misclassifying_warm_start():
    X, y = make_classification(200)
    problem = Problem.from_data(cr.Model(LOGISTIC, cr.L1(1)), np.c_[X, np.arange(200) < 20], y)
    start = Solution(np.array([0, 0, 0, 0, 0, 80.0]))
    assert solve_problem(problem, "lasso", SolverOptions(1e-6, warm_start=start)).certificate.ok


def test_solve_slow_coordinate_descent_yields_to_active_set(monkeypatch):
    rng, run_sweeps, counts = np.random.default_rng(0), coordinate_descent.run_sweeps, []

    def count_sweeps(*arguments):
        result = run_sweeps(*arguments)
        counts.append(result[1])
        return result

    X = sparse.hstack([sparse.eye_array(60, format="csr")[rng.integers(60, size=4000)] for _ in range(10)])
    monkeypatch.setattr(coordinate_descent, "run_sweeps", count_sweeps)
    fit = cr.solve(cr.Model(SQUARED, cr.L1(1e-4)), X, X @ rng.normal(size=600) + rng.normal(size=4000))
    assert fit.solver == "lasso" and 0 < sum(counts) < 200


def test_solve_sparse_matrix_without_entries():
    fit = cr.solve(cr.Model(SQUARED, cr.L1(1), intercept="none"), sparse.csr_array((2, 3)), [1, 2])
    assert fit.objective == 5


def test_solve_many_tall_columns_without_moments(monkeypatch):
    X = draw_normal(1700, 810)
    y, model = X[:, :5].sum(axis=1) + draw_normal(1700), cr.Model(cr.Squared(), cr.L1(300))
    expected = cr.path([model, model.with_strength(400)], X, y)[0].coef
    monkeypatch.setattr(Moments, "from_rows", fail_if_called)
    assert_allclose(cr.solve(model, X, y).coef, expected, atol=1e-9)
