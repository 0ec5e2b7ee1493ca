"""The certificate passes optimal solutions from any source, rejects others, and has a true bound."""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.svm import SVC

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.conic_program import certify_program
from convexreg.conic.cones import Cones
from convexreg.conic.program import ConicProgram
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import (
    MODELS,
    make_classification,
    make_data,
    make_regression,
    make_separable,
    parametrize_draws,
)

LINEAR = {name: model for name, model in MODELS.items() if not model.kernel and "budget 0" not in name}


@pytest.mark.parametrize("model", LINEAR.values(), ids=LINEAR)
def test_certify_optimal_and_nearby_coef(model):
    X, y = make_data(model)
    fit = cr.solve(model, X, y)
    assert cr.certify(model, X, y, coef=fit.coef, intercept=fit.intercept).ok
    for factor in 0.98, 1.02:
        assert not cr.certify(model, X, y, coef=factor * fit.coef, intercept=fit.intercept).ok
    assert not cr.certify(model, X, y, coef=fit.coef, intercept=fit.intercept + 0.2).ok


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("kind", ["none", "L2", "L1", "L2Ball", "L1Ball", "Bounds", "Custom", "quantile"])
def test_certify_independent_of_target_units(kind, unit):
    X, y = make_regression()
    y = y * unit
    terms = {
        "L2": [cr.L2(8)],
        "L1": [cr.L1(20 * unit)],
        "L2Ball": [cr.L2Ball(2 * unit**2)],
        "L1Ball": [cr.L1Ball(2 * unit)],
        "Bounds": [cr.Bounds(0, unit)],
        "Custom": [cr.Custom(constraints=lambda w: [cp.diff(w) <= 0])],
    }.get(kind, [])
    model = cr.Model(cr.Quantile(0.31) if kind == "quantile" else cr.Squared(), *terms)
    fit = cr.solve(model, X, y)

    def is_certified(coef, intercept):
        return cr.certify(model, X, y, coef=coef, intercept=intercept).ok

    assert is_certified(fit.coef, fit.intercept)
    assert not is_certified(0.98 * fit.coef, fit.intercept)
    assert not is_certified(fit.coef, fit.intercept + 0.05 * unit)
    if kind in ("L2Ball", "L1Ball", "Bounds", "Custom"):
        free = cr.solve(cr.Model(cr.Squared()), X, y)
        infeasible = cr.certify(model, X, y, coef=free.coef, intercept=free.intercept)
        assert not infeasible.ok and infeasible.primal < fit.objective
        assert max(value for name, value in infeasible.kkt.items() if "primal feasibility" in name) > 0.01


BOUNDED = [name for name in MODELS if name not in ("monotone lasso", "fused")]


@pytest.mark.parametrize("name", BOUNDED)
def test_compute_certificate_bound_below_optimum(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    X, y = make_data(model)
    optimum = cr.solve(model, X, y, solver="clarabel")
    problem = Problem.from_data(model, X, y)
    optimal_dual = problem.compute_negative_gradient(optimum.decision_function(X) - problem.data.y_origin)
    optimal_dual = (
        optimal_dual if model.loss.is_smooth else optimum.dual * (y if model.loss.is_classification else 1)
    )
    for size in 1e-6, 1e-3, 0.1, 1, 1e6:
        coef, theta = (
            size * rng.normal(size=problem.data.coef_count),
            optimal_dual + size * rng.normal(size=len(y)),
        )
        for solution in (
            Solution(coef, size, theta),
            Solution(coef, 0.0, optimal_dual * (1 + size)),
            Solution(coef),
        ):
            assert compute_certificate(problem, solution, 1e-6).dual <= optimum.objective * (1 + 1e-8)


@parametrize_draws(40, name=BOUNDED, seed=range(1000))
def test_conjugates_satisfy_fenchel_young(name, seed):
    model, rng = MODELS[name], np.random.default_rng(seed)
    problem = Problem.from_data(model, *make_data(model))
    loss, y, z = model.loss, problem.data.y, 3 * rng.normal(size=60)
    if not model.has_hard_margin:
        gradient, other = (
            loss.compute_negative_gradient(y, z),
            np.clip(rng.normal(size=60), *loss.get_dual_bounds(y)),
        )
        assert loss.compute_value(y, z) == pytest.approx(
            loss.compute_dual_value(y, gradient) - gradient * z, abs=1e-9
        )
        assert (loss.compute_value(y, z) >= loss.compute_dual_value(y, other) - other * z - 1e-9).all()
        in_cvxpy = loss.to_cvxpy(y, cp.Constant(z), np.ones(60))
        assert in_cvxpy.value == pytest.approx(loss.compute_value(y, z).sum())
    if not model.kernel:
        penalty, x = problem.penalty, 5 * rng.normal(size=problem.data.coef_count)
        w = penalty.compute_prox(x, 0.1)
        v = np.clip((x - w) / 0.1, *penalty.get_conjugate_domain())
        assert penalty.compute_value(w) + penalty.compute_conjugate(v) == pytest.approx(v @ w, abs=1e-8)


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.2)])
def test_certify_each_svm_condition(kernel):
    X, y = make_classification()
    model = cr.svm(1, kernel)
    fit = cr.solve(model, X, y)
    alpha, outside = fit.dual, np.flatnonzero(fit.dual == 0)

    def certify_dual(dual, intercept=fit.intercept):
        return cr.certify(model, X, y, coef=fit.coef, dual=dual, intercept=intercept)

    def replace_entry(row, value):
        return np.where(np.arange(len(y)) == row, value, alpha)

    assert certify_dual(alpha).verdict == "optimal"
    for certificate, condition, row in [
        (certify_dual(0 * alpha), "complementary slackness (slack)", None),
        (certify_dual(replace_entry(outside[0], -0.3)), "dual feasibility", outside[0]),
        (certify_dual(replace_entry(alpha.argmax(), 1.5)), "stationarity (slack)", alpha.argmax()),
        (certify_dual(replace_entry(outside[1], 0.5)), "stationarity (intercept)", None),
        (certify_dual(replace_entry(outside[1], 0.5)), "complementary slackness (margin)", None),
        (certify_dual(alpha, fit.intercept + 0.3), "complementary slackness (slack)", None),
    ]:
        assert certificate.verdict == "failed" and certificate.kkt[condition] > 1e-4
        assert row is None or certificate.conditions[condition].location == f"at row {row}"
    if kernel is None:
        assert certify_dual(0 * alpha).kkt["stationarity (weights)"] > 0.01


def test_certify_violated_hard_margin():
    X, y = make_separable()
    fit = cr.solve(cr.svm(math.inf), X, y)
    assert (y * fit.decision_function(X)).min() == pytest.approx(1, abs=1e-9)
    short = cr.certify(fit.model, X, y, coef=0.9 * fit.coef, intercept=0.9 * fit.intercept)
    assert short.kkt["primal feasibility (margin)"] == pytest.approx(0.1)


def test_table_columns_and_positions():
    X, y = make_classification()
    fit = cr.solve(cr.svm(2), X, y)
    table = fit.certificate.table()
    assert table.margin.to_numpy() == pytest.approx(y * fit.decision_function(X))
    assert (table.alpha + table.mu).to_numpy() == pytest.approx(2)
    by_position = dict(list(table.groupby("position")))
    assert (by_position["outside"].alpha == 0).all() and (by_position["outside"].xi == 0).all()
    assert (by_position["inside"].mu == 0).all() and (by_position["inside"].xi > 0).all()
    assert by_position["on"].margin.to_numpy() == pytest.approx(1)


def test_certify_scikit_learn_solutions():
    X, y = make_classification(200)
    for tol, expected in (1e-9, True), (0.3, False):
        svc = SVC(C=2, gamma=0.2, tol=tol).fit(X, y)
        alpha = np.zeros(len(y))
        alpha[svc.support_] = np.abs(svc.dual_coef_[0])
        assert cr.certify(cr.svm(2, cr.RBF(0.2)), X, y, dual=alpha, intercept=svc.intercept_).ok == expected
        assert cr.certify(cr.svm(2, cr.RBF(0.2)), X, y, dual=alpha).ok == expected
    logistic = linear_model.LogisticRegression(C=1, tol=1e-8).fit(X, y)
    assert cr.certify(MODELS["logistic L2"], X, y, coef=logistic.coef_, intercept=logistic.intercept_).ok
    assert cr.certify(MODELS["logistic L2"], X, y, coef=logistic.coef_).ok
    lasso = linear_model.Lasso(alpha=20 / (2 * len(y)), tol=1e-8).fit(X, y)
    assert cr.certify(MODELS["lasso"], X, y, coef=lasso.coef_, intercept=lasso.intercept_).ok


def test_conditions_name_worst_column():
    X, y = make_regression()
    X, model = pd.DataFrame(X - X.mean(axis=0), columns=list("abcde")), MODELS["ridge"]
    fit = cr.solve(model, X, y)
    certificate = cr.certify(model, X, y, coef=fit.coef + np.eye(5)[3], intercept=fit.intercept)
    assert certificate.conditions["stationarity (weights)"].location == "at column 'd'"
    assert "at column 'd'" in str(certificate)


def test_certify_truncated_nearly_dependent_column():
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(2, 50))
    X, y = np.c_[x, x + 1e-9 * hidden], x + hidden + 0.1 * rng.normal(size=50)
    truncated = np.linalg.lstsq(np.c_[X, np.ones(50)], y, rcond=1e-6)[0]
    assert not cr.certify(MODELS["least squares"], X, y, coef=truncated[:2], intercept=truncated[2]).ok


def test_certify_custom_term_without_multipliers():
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: cp.log_sum_exp(w)))
    problem = Problem.from_data(model, *make_regression())
    solution = replace(
        solve_problem(problem, "auto", build_solver_options(1e-6)).solution, conic_multipliers=None
    )
    certificate = compute_certificate(problem, solution, 1e-6)
    assert (certificate.verdict, certificate.dual, certificate.ok) == ("kkt", -math.inf, True)


@pytest.mark.parametrize("name", ["logistic L2", "logistic L1", "svm", "logistic"])
@pytest.mark.parametrize("size", [1e10, 1e15, 1e20])
def test_solve_one_huge_cell(name, size):
    """The extra row is on the right side by far, so it changes nothing."""
    X, y = make_classification()
    expected = cr.solve(MODELS[name], X, y)
    X, y = np.r_[X, size * np.eye(5)[:1]], np.r_[y, 1]
    certificate = cr.solve(MODELS[name], X, y, strict=False, time_limit=2).certificate
    assert certificate.dual <= expected.objective * (1 + 1e-9)
    assert not certificate.ok or certificate.primal == pytest.approx(expected.objective)


def test_solve_row_of_sentinels():
    X, y = make_regression()
    X, y, w = np.r_[X, np.full((1, 5), 1e20)], np.r_[y, 3], np.array([1.0, -1, 0, 0, 0])
    reachable = np.var(y - X @ w) * len(y) + 8 * w @ w
    assert cr.solve(MODELS["ridge"], X, y, strict=False, time_limit=2).certificate.dual <= reachable
    with pytest.raises(cr.UnsupportedError, match="row 60"):
        cr.solve(cr.Model(cr.Squared(), cr.Sparsity(2)), X, y)


def test_certify_distant_row_under_custom_term():
    model = cr.Model(cr.Hinge(1), cr.Custom(lambda w: cp.sum_squares(w) / 2))
    X, y = [[1, 0], [-1, 0], [2, 1e5], [-2, -1e5]], [1, -1, 1, -1]
    for dual in None, [0.5, 0.5, 0, 0]:
        assert cr.certify(model, X, y, coef=[1, 0], intercept=0, dual=dual).ok
        assert not cr.certify(model, X, y, coef=[1, 3], intercept=0, dual=dual).ok


def test_solve_float32_kernel_with_tiny_lam():
    X, y = make_regression()
    model = cr.Model(cr.Squared(), cr.L2(1e-8), kernel=cr.Precomputed())
    with pytest.raises(cr.NotCertifiedError, match="float64"):
        cr.solve(model, (X @ X.T).astype(np.float32), y)


def test_certify_large_mean_of_y_keeps_floor():
    X, y = make_regression()
    X, y, model = np.c_[X, np.ones(60)], 1.7e9 + y / 100, cr.Model(cr.Squared(), intercept="none")
    assert cr.solve(model, X, y).certificate.ok
    assert not cr.certify(model, X, y, coef=[0, 0, 0, 0, 0, y.mean()]).ok


def test_certify_ball_with_all_weights_at_bounds():
    model = cr.Model(cr.Squared(), cr.L1Ball(2), cr.Bounds(0, 1), intercept="none")
    assert cr.certify(model, np.eye(3), [5, 4, 3], coef=[1, 1, 0]).ok
    fit = cr.solve(model.with_strength(1), np.eye(2), [5, 2])
    assert 4 * (1 - 1e-9) <= fit.lam <= 8
    assert cr.solve(cr.as_penalized(fit), np.eye(2), [5, 2]).coef == pytest.approx([1, 0], abs=1e-8)
    model = cr.Model(cr.Squared(), cr.L2Ball(3), cr.Bounds(-1, [1, 9, 9]), intercept="none")
    assert cr.certify(model, np.eye(3), [9, 3, 3], coef=[1 - 1e-12, 1, 1]).ok


def test_certify_kernel_coef_per_row():
    X, y = make_classification()
    fit = cr.solve(cr.Model(cr.Hinge(1), cr.L2Ball(5), kernel=cr.RBF(0.5)), X, y)
    coef = np.bincount(fit.support_row_indices, fit.predictor.coef, len(y))
    assert cr.certify(fit.model, X, y, coef=coef, intercept=fit.intercept).ok
    assert not cr.certify(fit.model, X, y, coef=0.9 * coef, intercept=fit.intercept).ok


def test_certify_outside_custom_penalty_domain():
    X, y = make_regression()
    certificate = cr.certify(
        cr.Model(cr.Squared(), cr.Custom(lambda w: -cp.sum(cp.log(w)))), X, y, coef=-np.ones(5)
    )
    assert (certificate.verdict, certificate.primal) == ("failed", math.inf)


def test_certify_program_large_unrelated_variable():
    """x₀ ≥ 1e-3 and x₀ ≤ 0 conflict, however large x₁ is."""
    A, b = sparse.csr_array([[-1.0, 0], [1, 0], [0, -1]]), np.array([-1e-3, 0, -1e7])
    x = cp.Variable(2)
    program = replace(
        ConicProgram.from_problem(cp.Problem(cp.Minimize(x[1]), [x >= 0])),
        A=A,
        b=b,
        cones=Cones(nonnegative_count=3),
    )
    assert not certify_program(program, np.array([5e-4, 1e7]), np.array([0.0, 0, 1]), 1e-6).ok
