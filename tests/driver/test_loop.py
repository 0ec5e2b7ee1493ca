"""The planner and the solve loop."""

import itertools
import math
import time

import numpy as np
import pytest

import convexreg as cr
from convexreg.driver import attempts
from convexreg.driver.planner import plan_solvers
from convexreg.problem.problem import Problem
from convexreg.solvers.base import Cost, CostLevel
from convexreg.solvers.registry import get_solver
from tests.bank import MODELS, make_classification, make_data, make_regression


def replace_solutions(monkeypatch, name, iterate_solutions):
    monkeypatch.setattr(type(get_solver(name)), "iterate_solutions", iterate_solutions)


def yield_initial_solution(self, problem, options):
    yield problem.get_initial_solution()


def list_outcomes(fit):
    return [
        (attempt.solver, attempt.outcome) for attempt in fit.solver_log if attempt.outcome != "unsupported"
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ridge", "ridge"),
        ("lasso", "lasso"),
        ("logistic L2", "newton"),
        ("svm", "smo"),
        ("hinge ball", "interior"),
    ],
)
def test_plan_solvers_starts_with_cheapest_supported_solver(name, expected):
    problem = Problem.from_data(MODELS[name], *make_data(MODELS[name]))
    assert next(iter(plan_solvers(problem, "auto"))).name == expected


def test_plan_solvers_defers_slow_solver_unless_named(monkeypatch):
    monkeypatch.setattr(
        type(get_solver("ridge")), "estimate_cost", lambda *_: Cost(CostLevel.HIGH, "it is slow")
    )
    assert cr.solve(MODELS["ridge"], *make_regression()).solver == "newton"
    assert cr.solve(MODELS["ridge"], *make_regression(), solver="ridge").solver == "ridge"


def test_solver_log_explains_each_solver():
    fit = cr.solve(MODELS["lasso"], *make_regression())
    *earlier, last = fit.solver_log
    assert {attempt.outcome for attempt in earlier} == {"unsupported"} and earlier[0].solver == "ridge"
    assert all(attempt.reason.startswith("it ") for attempt in fit.solver_log)
    assert (last.solver, last.outcome, last.gap) == ("lasso", "optimal", fit.certificate.gap)
    assert fit.iteration_count == last.iteration_count > 0
    assert str(last).startswith("lasso: optimal, gap")


def test_solver_log_of_path_member_names_its_solver():
    fits = cr.path([MODELS["lasso"].with_strength(lam) for lam in (20, 10)], *make_regression())
    assert [list_outcomes(fit) for fit in fits] == [[("lasso", "optimal")]] * 2


def test_solve_falls_back_on_preferred_solver(monkeypatch):
    replace_solutions(monkeypatch, "lasso", yield_initial_solution)
    assert list_outcomes(cr.solve(MODELS["lasso"], *make_regression())) == [
        ("lasso", "failed"),
        ("interior", "optimal"),
    ]


def test_solve_never_replaces_named_solver(monkeypatch):
    replace_solutions(monkeypatch, "lasso", yield_initial_solution)
    with pytest.raises(cr.NotCertifiedError) as caught:
        cr.solve(MODELS["lasso"], *make_regression(), solver="lasso")
    assert list_outcomes(caught.value.fit) == [("lasso", "failed")]


def test_solve_logs_solver_without_solution(monkeypatch):
    replace_solutions(monkeypatch, "lasso", lambda *_: iter(()))
    fit = cr.solve(MODELS["lasso"], *make_regression())
    assert list_outcomes(fit) == [("lasso", "no solution"), ("coordinate", "optimal")]


def test_solve_prefers_first_solver_if_later_dual_certifies_it(monkeypatch):
    X, y = make_regression()
    expected = cr.solve(MODELS["lasso"], X, y)

    def yield_wrong_dual(self, problem, options):
        intercept = problem.compute_best_intercept(problem.data.compute_scores(expected.coef))
        yield cr.Solution(expected.coef, intercept, np.zeros(len(y)))

    def reject_zero_dual(problem, solution, tol):
        is_zero = solution.dual is not None and not solution.dual.any()
        return compute_certificate(problem, problem.get_initial_solution() if is_zero else solution, tol)

    compute_certificate = attempts.compute_certificate
    monkeypatch.setattr(attempts, "compute_certificate", reject_zero_dual)
    replace_solutions(monkeypatch, "lasso", yield_wrong_dual)
    fit = cr.solve(MODELS["lasso"], X, y)
    assert list_outcomes(fit) == [("lasso", "failed"), ("interior", "optimal")]
    assert fit.solver == "lasso" and fit.certificate.ok and (fit.coef == expected.coef).all()


@pytest.mark.parametrize("first_operations", [0.0, 1e12])
def test_solve_limits_fallbacks_by_operations(monkeypatch, first_operations):
    def fail_after_work(self, problem, options):
        options.monitor.operation_count += first_operations
        yield problem.get_initial_solution()

    def iterate_forever(self, problem, options):
        while True:
            options.monitor.count += 1
            options.monitor.operation_count += 1e11
            yield problem.get_initial_solution()

    replace_solutions(monkeypatch, "lasso", fail_after_work)
    replace_solutions(monkeypatch, "interior", iterate_forever)
    monkeypatch.setattr(attempts, "polish_solution", lambda *_: None)
    fit = cr.solve(MODELS["lasso"], *make_regression(), strict=False)
    assert fit.iteration_count == attempts.compute_fallback_budget(first_operations) // 1e11 + 1
    assert fit.solver_log[-1].outcome == "skipped" and "budget" in fit.solver_log[-1].reason


def test_solve_without_time_limit_ignores_clock(monkeypatch):
    replace_solutions(monkeypatch, "lasso", yield_initial_solution)
    expected = cr.solve(MODELS["lasso"], *make_regression())
    clock = itertools.count(time.monotonic(), 1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    monkeypatch.setattr("convexreg._utils.progress.DISPLAY_DELAY_SECONDS", math.inf)
    actual = cr.solve(MODELS["lasso"], *make_regression())
    assert list(map(str, actual.solver_log)) == list(map(str, expected.solver_log))


def test_solve_logs_retry_on_explicit_features():
    X, y = make_classification(150, 3, noise=2)
    fit = cr.solve(cr.svm(10, cr.Polynomial(2, 0.5)), X * [1, 30, 2000], y)
    assert ("smo", "failed") in list_outcomes(fit)
    assert any("rounding of the kernel" in attempt.reason for attempt in fit.solver_log)
    assert fit.solver_log[-1].outcome == "optimal" and "explicit features" in fit.solver_log[-1].reason
