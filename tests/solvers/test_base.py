"""The contract of Solver, as the native solvers implement it: support, cost, limits and callbacks."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.driver.planner import plan_solvers
from convexreg.errors import UnsupportedError
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import CostLevel, IterationMonitor, Solver, SolverOptions
from convexreg.solvers.registry import NATIVE_SOLVER_NAMES, get_solver
from tests.bank import MODELS, make_classification, make_data, make_regression, make_word_counts
from tests.solvers.support import LOGISTIC, SQUARED


class ZeroSolver(Solver):
    def iterate_solutions(self, problem, options):
        yield problem.get_initial_solution()


@pytest.mark.parametrize(
    ("model", "has_offset", "reason"),
    [
        (cr.Model(LOGISTIC, cr.L1(1), cr.L2Ball(1)), False, None),
        (cr.Model(LOGISTIC, cr.L2(1)), True, "it supports no offset"),
        (cr.Model(LOGISTIC, cr.L2(1), kernel=cr.RBF(1)), False, "it supports no kernel"),
        (cr.Model(LOGISTIC, cr.GroupL1(1, [0, 0, 1, 1, 1])), False, "it supports no GroupL1"),
        (cr.Model(SQUARED, cr.Sparsity(1)), False, "it supports no Sparsity"),
        (cr.Model(cr.Multinomial(), cr.L2(1)), False, "it supports one output only"),
    ],
    ids=repr,
)
def test_check_support_defaults(model, has_offset, reason):
    X, y = make_classification()
    assert (
        ZeroSolver().check_support(Problem.from_data(model, X, y, offset=X[:, 0] if has_offset else None))
        == reason
    )


def test_solver_default_name_and_form():
    solver = ZeroSolver()
    assert solver.name == "ZeroSolver" and solver.select_form("primal") is solver
    with pytest.raises(UnsupportedError, match="got form='dual'"):
        solver.select_form("dual")


def test_get_solver_names():
    assert all(get_solver(name).name == name for name in NATIVE_SOLVER_NAMES)
    with pytest.raises(cr.InputError, match="not 'simplex'"):
        get_solver("simplex")


@pytest.mark.parametrize(
    ("model", "shape", "density", "expected"),
    [
        (cr.svm(1), (100, 5), 1, "smo"),
        (cr.svm(1e4), (100, 5), 1, "newton"),
        (cr.svm(0.01), (700, 5), 1, "newton"),
        (cr.Model(cr.Hinge(), cr.L2Ball(1)), (100, 5), 1, "interior"),
        (cr.Model(cr.Hinge(), cr.L2Ball(1)), (1000, 200), 1, "newton"),
        (cr.Model(cr.Hinge(), cr.L1(1)), (100, 600), 1, "interior"),
        (cr.Model(cr.Hinge(), cr.L1(1)), (100, 601), 1, "clarabel"),
        (cr.Model(SQUARED, cr.L2(1)), (2000, 5000), 0.002, "ridge"),
        (cr.Model(SQUARED, cr.L2(1)), (2001, 5000), 0.002, "newton"),
        (cr.Model(SQUARED, cr.L2(1, factors=np.arange(2001))), (10, 2001), 1, "newton"),
        (cr.Model(SQUARED, cr.L2(1), kernel=cr.RBF(1)), (8001, 2), 1, "smo"),
        (cr.Model(cr.Huber(1), cr.L2(1), kernel=cr.RBF(1)), (50, 2), 1, "smo"),
        (cr.Model(SQUARED, cr.L1(1)), (1000, 5000), 0.002, "lasso"),
        (cr.Model(SQUARED, cr.L1(1)), (1001, 5000), 0.002, "coordinate"),
    ],
)
def test_estimate_cost_first_solver(model, shape, density, expected):
    X = sparse.random_array(shape, density=density, rng=0, format="csr")
    problem = Problem.from_data(model, X.toarray() if density == 1 else X, np.arange(shape[0]) % 2)
    assert next(iter(plan_solvers(problem, "auto"))).name == expected


@pytest.mark.parametrize(
    ("solver", "model_name"),
    [
        ("lasso", "ridge"),
        ("lasso", "logistic"),
        ("coordinate", "logistic L2"),
        ("coordinate", "L2 ball"),
        ("smo", "ridge"),
        ("smo", "huber"),
        ("newton", "kernel ridge"),
        ("newton", "kernel ball"),
        ("newton", "huber, RBF"),
    ],
)
def test_solve_named_solver_of_high_cost(solver, model_name):
    model = MODELS[model_name]
    X, y = make_data(model)
    assert get_solver(solver).estimate_cost(Problem.from_data(model, X, y)).level is CostLevel.HIGH
    assert cr.solve(model, X, y, solver=solver).objective == pytest.approx(
        cr.solve(model, X, y).objective, rel=2e-6
    )


ITERATIVE_CASES = [
    ("newton", "logistic L2"),
    ("newton", "logistic L2 ball"),
    ("newton", "svm"),
    ("newton", "kernel logistic"),
    ("lasso", "lasso"),
    ("lasso", "logistic L1"),
    ("coordinate", "lasso"),
    ("smo", "svm, RBF"),
    ("smo", "svm, no intercept"),
    ("smo", "huber, RBF"),
    ("interior", "hinge L1"),
    ("interior", "svm, RBF"),
    ("interior", "fused"),
]


@pytest.mark.parametrize(("solver", "model_name"), [*ITERATIVE_CASES, ("ridge", "ridge"), ("subset", None)])
def test_callback_called_for_each_iteration(solver, model_name):
    model, states = MODELS[model_name] if model_name else cr.Model(SQUARED, cr.Sparsity(2)), []
    X, y = make_data(model)
    fit = cr.solve(model, X, y, solver=solver, callback=states.append)
    assert [state.iteration for state in states] == list(range(1, fit.iteration_count + 1))
    assert len(states) > 1 or solver in ("ridge", "subset")
    assert states[-1].objective == pytest.approx(fit.objective, rel=1e-5)
    assert fit.objective == pytest.approx(cr.solve(model, X, y, solver=solver).objective, rel=1e-6)


@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC], ids=repr)
def test_callback_working_set_gets_all_columns(loss):
    model, states = cr.Model(loss, cr.L1(3)), []
    X, y = make_data(model, 50, 400)
    fit = cr.solve(model, X, y, solver="lasso", callback=states.append)
    assert_allclose(states[-1].coef, fit.coef, atol=1e-9)
    assert len(states) == cr.solve(model, X, y, solver="lasso").iteration_count or loss is LOGISTIC


@pytest.mark.parametrize("row_count", [60, 900])  # the second in float32, with shrinking
@pytest.mark.parametrize("model_name", ["svm", "svm, RBF, penalized intercept", "svr, RBF"])
def test_callback_smo_reports_each_pair(model_name, row_count):
    problem = Problem.from_data(MODELS[model_name], *make_data(MODELS[model_name], row_count))
    history = [(np.zeros(row_count), 0.0)]

    def check_step(state):
        previous_dual, previous_value = history[-1]
        if state.pair is not None:
            assert set(np.flatnonzero(state.dual != previous_dual)) <= set(state.pair)
        squared_norm = state.coef @ (
            problem.data.compute_scores(state.coef) if problem.data.kernel else state.coef
        )
        value = problem.compute_dual_value(state.dual) - problem.penalty.l2 * squared_norm
        assert value >= previous_value * (1 - 1e-7)
        history[0] = state.dual, value

    options = SolverOptions(1e-2, monitor=IterationMonitor(check_step))
    solution = next(get_solver("smo").iterate_solutions(problem, options))
    assert options.monitor.count > 20
    assert_allclose(history[0][0], solution.dual, rtol=1e-2, atol=1e-9)


@pytest.mark.parametrize(
    ("solver", "model"),
    [
        ("newton", cr.svm(100)),
        ("newton", cr.Model(LOGISTIC, cr.L2(0.1), kernel=cr.RBF(0.1))),
        ("lasso", cr.Model(LOGISTIC, cr.L1(1))),
        ("coordinate", cr.Model(LOGISTIC, cr.L1(1))),
        ("smo", cr.svm(100, cr.RBF(0.3))),
        ("interior", cr.Model(cr.Hinge(), cr.L1(1))),
    ],
    ids=repr,
)
def test_iterate_solutions_stops_at_max_operations(solver, model):
    problem = Problem.from_data(model, *make_classification(1600))
    unlimited, limited = SolverOptions(), SolverOptions(max_operations=1)
    assert compute_certificate(
        problem, next(get_solver(solver).iterate_solutions(problem, unlimited)), 1e-4
    ).ok
    assert isinstance(next(get_solver(solver).iterate_solutions(problem, limited)), Solution)
    assert 0 < limited.monitor.operation_count < unlimited.monitor.operation_count


@pytest.mark.parametrize(
    ("model", "build_data"),
    [
        (cr.svm(10, cr.RBF(0.01)), lambda: make_classification(2000, 130)),
        (cr.Model(cr.EpsilonInsensitive(0.1), cr.L2(0.5)), lambda: make_word_counts(1000, 400)),
        (cr.Model(SQUARED, cr.L1(1)), lambda: make_regression(50, 400)),
    ],
)
def test_solve_independent_of_clock(model, build_data, monkeypatch):
    X, y = build_data()
    expected, ticks = cr.solve(model, X, y), iter(range(0, 10**12, 1000))
    monkeypatch.setattr(time, "monotonic", lambda: float(next(ticks)))
    fit = cr.solve(model, X, y)
    assert (fit.objective, fit.iteration_count) == (expected.objective, expected.iteration_count)


def test_solver_options_is_expired():
    options = SolverOptions(max_operations=1e7)
    assert not options.is_expired and options.remaining_seconds == math.inf
    assert replace(options, deadline=time.monotonic()).is_expired
    options.monitor.add_operations(1e7)
    assert options.is_expired
