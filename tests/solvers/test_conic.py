"""The cvxpy solvers, whose solutions are graded whatever their status."""

from itertools import islice
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.problem.problem import Problem
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.conic import ConicSolver
from tests.bank import MODELS, make_classification, make_data, make_regression


def test_solve_keeps_last_iterate_of_clarabel_on_insufficient_progress(monkeypatch):
    solve_via_data, model = SolvingChain.solve_via_data, MODELS["logistic L2"]

    def solve_and_stall(*arguments, **options):
        result = solve_via_data(*arguments, **options)
        fields = {name: getattr(result, name) for name in ("x", "z", "obj_val", "solve_time", "iterations")}
        return SimpleNamespace(status="InsufficientProgress", **fields)

    expected = cr.solve(model, *make_classification())
    monkeypatch.setattr(SolvingChain, "solve_via_data", solve_and_stall)
    fit = cr.solve(model, *make_classification(), solver="clarabel")
    assert fit.certificate.verdict == "optimal" and fit.objective == pytest.approx(expected.objective)


@pytest.mark.parametrize("solver", ["SCS", "highs"])
@pytest.mark.parametrize("name", ["lasso", "svm", "quantile"])
def test_solve_accepts_any_installed_cvxpy_solver(solver, name):
    model = MODELS[name]
    fit = cr.solve(model, *make_data(model), solver=solver)
    assert fit.solver == solver.lower() and fit.certificate.verdict == "optimal" and fit.iteration_count > 0


@pytest.mark.parametrize(
    ("solver", "name", "reason"),
    [
        ("highs", "logistic L2", "quadratic programs only"),
        ("osqp", "L2 ball", "quadratic programs only"),
        ("scipy", "ridge", "does not support the cones"),
    ],
)
def test_solve_names_cone_that_solver_lacks(solver, name, reason):
    with pytest.raises(cr.UnsupportedError, match=reason):
        cr.solve(MODELS[name], *make_data(MODELS[name]), solver=solver)


def test_check_support_reports_missing_solver():
    problem = Problem.from_data(MODELS["ridge"], *make_regression())
    assert "not installed" in ConicSolver("mosek").check_support(problem)


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
@pytest.mark.parametrize(
    "term",
    [
        cr.Custom(lambda w: 5 * cp.tv(w) + cp.sum_squares(w - 1), lambda w, b: [cp.sum(w) == b]),
        cr.Custom(constraints=lambda w: [cp.norm(w[:2]) <= 0.5, cp.norm(w[2:]) <= 0.5]),
        cr.Custom(constraints=lambda w: [cp.log_sum_exp(w) <= 1]),
        cr.Custom(constraints=lambda w: [cp.PowCone3D(w[0], 1 - w[3], w[1], 0.3)]),
        cr.Custom(lambda w: 20 * cp.normNuc(cp.reshape(w[:4], (2, 2), order="F"))),
        cr.GroupL1(20, [0, 0, 1, 1, 2]),
    ],
    ids=["linear", "second-order", "exponential", "power", "semidefinite", "general"],
)
def test_iterate_solutions_returns_multipliers_that_prove_gap(solver, term):
    problem = Problem.from_data(cr.Model(cr.Huber(1), cr.L1(1), term), *make_regression())
    _, solution = islice(
        ConicSolver(solver).iterate_solutions(problem, SolverOptions()), 2
    )  # as the solver left it
    certificate = compute_certificate(problem, solution, 1e-6)
    assert (certificate.verdict, certificate.basis) == ("optimal", "duality")


@pytest.mark.parametrize("solver", ["clarabel", "osqp"])
@pytest.mark.parametrize(("column_scale", "target_scale"), [(1e-4, 1e8), (np.logspace(-6, 6, 5), 1)])
@pytest.mark.parametrize("name", ["ridge", "lasso", "L1 ball", "quantile", "huber", "svr"])
def test_solve_certifies_data_far_from_unit_size(solver, column_scale, target_scale, name):
    X, y = make_regression()
    assert cr.solve(MODELS[name], column_scale * X, target_scale * y, solver=solver).certificate.ok


def test_iterate_solutions_stops_without_operations():
    problem = Problem.from_data(MODELS["svm"], *make_classification())
    assert not list(ConicSolver("osqp").iterate_solutions(problem, SolverOptions(max_operations=1e5)))


def test_solve_clips_dual_noise_at_objective_of_zero():
    model = cr.Model(cr.CustomLoss(lambda y, z: cp.pos(y - z)), cr.L1(1))
    assert cr.solve(model, *make_regression()).objective == pytest.approx(0, abs=1e-8)


def test_solve_names_conflicting_custom_constraint():
    tube = cr.Custom(constraints=lambda w, z, y: [cp.abs(z - y) <= 0.01], name="tube")
    with pytest.raises(cr.NoSolutionError, match="tube 0"):
        cr.solve(cr.Model(cr.Squared(), tube), *make_regression())
