"""The user's own solvers: functions and subclasses of Solver."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from convexreg.testing.solvers import check_solver
from tests.bank import MODELS, make_classification, make_data, make_regression

RIDGE = MODELS["ridge"]


def solve_ridge(problem, lam_factor=1.0):
    model, X, y, weights = problem.model, problem.X, problem.y, problem.sample_weight
    if model != cr.Model(cr.Squared(), cr.L2(model.strength.value if model.strength else 1)):
        raise NotImplementedError("It solves ridge regression.")
    Z = np.c_[X.toarray() if sparse.issparse(X) else X, np.ones(len(y))]
    penalty = lam_factor * model.strength.value * np.diag(np.r_[np.ones(X.shape[1]), 0])
    w = np.linalg.solve(Z.T @ (weights[:, None] * Z) + penalty, Z.T @ (weights * y))
    return cr.Solution(coef=w[:-1], intercept=w[-1])


def solve_by_library(problem):
    fit = cr.solve(
        problem.model,
        problem.X,
        problem.y,
        sample_weight=problem.sample_weight,
        offset=problem.offset,
        tol=1e-8,
    )
    return cr.Solution(coef=fit.coef, intercept=fit.intercept, dual=fit.dual)


class LeastSquaresSolver(cr.Solver):
    def check_support(self, problem):
        if not (
            problem.loss.is_least_squares and problem.penalty.is_empty and problem.data.has_free_intercept
        ):
            return "it supports only ordinary least squares"
        return super().check_support(problem)

    def iterate_solutions(self, problem, options):
        data = problem.data
        yield problem.get_initial_solution()
        coef = np.linalg.lstsq(data.compute_centered_X(), data.compute_centered_y())[0]
        intercept = problem.compute_best_intercept(data.compute_scores(coef))
        options.monitor.record(coef, intercept)
        yield cr.Solution(coef, intercept)


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
def test_solver_function_receives_user_units(intercept):
    (X, y), received = make_regression(), []
    X, y = X + 1e3 * np.eye(5)[1], y + 100
    weights, offset = np.resize([0.0, 1, 2], 60), np.linspace(0, 1, 60)

    def record(problem):
        received.append(problem)
        return solve_by_library(problem)

    fit = cr.solve(
        RIDGE.replace(intercept=intercept), X, y, sample_weight=weights, offset=offset, solver=record
    )
    (problem,), rows = received, weights > 0
    assert fit.solver == "record" and problem.model == fit.model
    for actual, expected in (
        (problem.X, X),
        (problem.y, y),
        (problem.sample_weight, weights),
        (problem.offset, offset),
    ):
        np.testing.assert_allclose(actual, expected[rows], rtol=1e-12)


def test_solver_function_receives_transformed_features_and_may_modify_them():
    X, y = make_regression()

    def solve_and_overwrite(problem):
        assert not problem.model.features and problem.X.std(axis=0) == pytest.approx(1)
        solution = solve_ridge(problem)
        problem.X[:], problem.y[:], problem.sample_weight[:] = 0, 0, 0
        return solution

    model = RIDGE.replace(features=cr.Standardize())
    assert cr.solve(model, X, y, solver=solve_and_overwrite).coef == pytest.approx(cr.solve(model, X, y).coef)


def test_solver_function_with_precomputed_kernel():
    X, y = make_classification()
    model, weights = cr.svm(1, cr.Precomputed()), np.resize([0.0, 1, 2], 60)
    assert cr.solve(model, X @ X.T, y, sample_weight=weights, solver=solve_by_library).certificate.ok


def test_solver_function_is_graded_without_polishing():
    X, y = make_regression()
    with pytest.raises(cr.NotCertifiedError) as caught:
        cr.solve(RIDGE, X, y, solver=partial(solve_ridge, lam_factor=2))
    fit = caught.value.fit
    assert [attempt.solver for attempt in fit.solver_log] == ["solve_ridge"]
    assert fit.coef == pytest.approx(cr.solve(RIDGE.with_strength(16), X, y).coef)


@pytest.mark.parametrize("fields", [("coef", "intercept"), ("coef",), ("dual",), ("coef", "dual")])
def test_solver_function_may_return_part_of_svm_solution(fields):
    X, y = make_classification()
    expected = cr.solve(cr.svm(1), X, y, tol=1e-9)
    values = {
        name: getattr(expected, name) if name in fields else None for name in ("coef", "intercept", "dual")
    }
    fit = cr.solve(cr.svm(1), X, y, solver=lambda problem: cr.Solution(**values))
    assert list(fit.support) == list(expected.support)


def test_solver_function_works_in_path_select_and_multiclass():
    X, y = make_regression()
    models = [RIDGE.with_strength(lam) for lam in (10, 1)]
    assert [fit.solver for fit in cr.path(models, X, y, solver=solve_ridge)] == ["solve_ridge"] * 2
    for cv in 3, cr.LeaveOneOut():
        selection = cr.select(models, X, y, cv=cv, solver=solve_ridge)
        assert selection.errors == pytest.approx(cr.select(models, X, y, cv=cv).errors)
        assert selection.fit.solver == "solve_ridge"
    assert cr.solve(cr.svm(1), X, np.arange(60) % 3, solver=solve_by_library).solver == "solve_by_library"


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros(5), "Expected Solution.*got ndarray"),
        (None, "got NoneType"),
        (cr.Solution(np.zeros(6)), r"coef has 6 values.*\(5,\)"),
        (cr.Solution(np.full(5, np.nan)), "coef"),
        (cr.Solution(np.zeros(5), np.ones(2)), "intercept has 2 values"),
        (cr.Solution(np.zeros(5), 0.0, np.zeros(7)), "dual has 7 values"),
        (cr.Solution(None), "coef"),
    ],
)
@pytest.mark.parametrize("is_class", [False, True])
def test_solve_rejects_malformed_solution(result, message, is_class):
    class Constant(cr.Solver):
        def iterate_solutions(self, problem, options):
            yield result

    with pytest.raises(cr.SolverError, match=f"returned an invalid solution.*{message}"):
        cr.solve(RIDGE, *make_regression(), solver=Constant() if is_class else lambda problem: result)


def test_solve_reports_exception_of_solver_function():
    def divide(problem):
        return 1 / 0

    with pytest.raises(cr.SolverError, match="solver=divide raised ZeroDivisionError") as caught:
        cr.solve(RIDGE, *make_regression(), solver=divide)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(("solver", "message"), [(LeastSquaresSolver, "an instance"), (3, "must be one of")])
def test_solve_rejects_invalid_solver(solver, message):
    with pytest.raises(cr.InputError, match=message):
        cr.solve(RIDGE, *make_regression(), solver=solver)


def test_solver_subclass_is_resumed_until_certified():
    model = MODELS["least squares"]
    fit = cr.solve(model, *make_data(model), solver=LeastSquaresSolver())
    assert (fit.solver, fit.iteration_count) == ("LeastSquaresSolver", 1)
    with pytest.raises(cr.UnsupportedError, match="only ordinary least squares"):
        cr.solve(RIDGE, *make_regression(), solver=LeastSquaresSolver())


@pytest.mark.parametrize("solver", [solve_ridge, LeastSquaresSolver(), solve_by_library, "auto"])
def test_check_solver_accepts_correct_solver(solver):
    assert len(check_solver(solver)) >= 4


def test_check_solver_lists_failures():
    def ignore_weights(problem):
        problem.sample_weight[:] = 1
        return solve_ridge(problem)

    with pytest.raises(AssertionError, match=r"failed on 1 of 5.*\n.*on weighted rows: failed: gap"):
        check_solver(ignore_weights)


def test_check_solver_requires_a_supported_problem():
    with pytest.raises(AssertionError, match="supports none"):
        check_solver(solve_ridge, [cr.svm(1)])


def test_solver_function_cannot_use_intercept_that_model_lacks():
    X, y = make_regression()
    free = cr.solve(RIDGE, X, y)
    with pytest.raises(cr.NotCertifiedError):
        cr.solve(
            RIDGE.replace(intercept="none"), X, y, solver=lambda _: cr.Solution(free.coef, free.intercept)
        )


def test_solver_function_rejects_dask_rows_form_and_callback():
    X, y = make_regression()
    for options in {"form": "primal"}, {"callback": print}:
        with pytest.raises(cr.UnsupportedError, match="is a function"):
            cr.solve(RIDGE, X, y, solver=solve_ridge, **options)
    da = pytest.importorskip("dask.array")
    with pytest.raises(cr.UnsupportedError, match="Dask"):
        cr.solve(RIDGE, da.from_array(X, (30, 5)), da.from_array(y, 30), solver=solve_ridge)
