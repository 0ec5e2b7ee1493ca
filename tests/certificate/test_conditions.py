"""The decisive conditions, and the KKT conditions that explain a gap."""

import math
from dataclasses import replace

import numpy as np
import pytest

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.conditions import restore_condition
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import make_regression
from tests.certificate.helpers import (
    ALL_ROUTES,
    IDENTITY,
    TOL,
    build_model,
    certify_by_rows,
    certify_by_sums,
    get_dual,
    is_certified,
    solve_bank_problem,
)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("term", "coef", "name", "residual"),
    [
        (lambda unit: cr.L1Ball(2 * unit), [1, -2, 0], "L1Ball", 0.5),
        (lambda unit: cr.L2Ball(4 * unit**2), [1, -2, 0], "L2Ball", 0.25),
        (lambda unit: cr.L2Ball(0), [0, -3, 0], "L2Ball", 3**0.5),
        (lambda unit: cr.Bounds(0, unit), [0, -3, 0], "bounds", 3**0.5),
        (lambda unit: cr.Bounds(0, unit / 1000), [0, 0.003, 0], "bounds", 2),
        (lambda unit: cr.Sparsity(1), [1, -2, 0], "nonzeros", 1),
    ],
)
def test_constraint_residuals_free_of_units(term, coef, name, residual, unit):
    problem = Problem.from_data(build_model(term(unit)), IDENTITY, [unit] * 3)
    certificate = certify_by_rows(problem, Solution(unit * np.array(coef, float)), TOL)
    assert certificate.kkt[f"primal feasibility ({name})"] == pytest.approx(residual)


@ALL_ROUTES
def test_certify_feasibility_threshold_is_tol(certify):
    """The column is so small that the violation moves the objective by far less than tol."""
    problem = Problem.from_data(build_model(cr.Bounds(0, 1), cr.L2Ball(9)), [1e-4, 0], [1, 1])
    certificate = certify(problem, Solution(np.array([1 + 0.7 * TOL])), TOL)
    assert certificate.ok and certificate.gap < TOL / 100 and certificate.dual <= certificate.primal
    assert not is_certified(certify, problem, Solution(np.array([1 + 1.3 * TOL])))


@pytest.mark.parametrize(("intercept", "excess"), [("penalized", 1), ("free", 0)])
def test_nonzeros_count_only_penalized_intercept(intercept, excess):
    model = cr.Model(cr.Squared(), cr.Sparsity(1), intercept=intercept)
    certificate = cr.certify(model, IDENTITY, [5, 1.5, 2.5], coef=[3, 0, 0], intercept=2)
    assert (certificate.kkt["primal feasibility (nonzeros)"], certificate.ok) == (excess, not excess)


@pytest.mark.parametrize("C", [1e-9, 1.0])
@pytest.mark.parametrize("a", [-1.5, 1.5])
def test_certify_dual_outside_box(a, C):
    model = build_model(cr.L2(C), loss=cr.EpsilonInsensitive(0, C))
    certificate = cr.certify(model, [1], [10 * a], coef=[a / 3], dual=[C * a])
    assert certificate.gap < 1e-12 and not certificate.ok
    assert certificate.kkt["dual feasibility"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("C", [1e3, 1e9])
@pytest.mark.parametrize("dual", [[0.5, 0.75], [0.75, 0.5]])
def test_certify_supplied_dual_with_nonzero_sum(dual, C):
    certificate = cr.certify(cr.svm(C), [1, -1], [1, -1], coef=[1], intercept=0, dual=dual)
    assert certificate.gap < 1e-12 and not certificate.ok
    assert certificate.kkt["dual feasibility (intercept)"] == pytest.approx(0.2)


def test_certify_supplied_dual_violates_column_constraints():
    model, optimal = build_model(cr.L1(2)), np.array([2.0, 2, 1])
    assert cr.certify(model, IDENTITY, [3, 2, 0.5], coef=[2, 1, 0], dual=optimal).ok
    certificate = cr.certify(model, IDENTITY, [3, 2, 0.5], coef=[2, 1, 0], dual=2 * optimal)
    assert certificate.gap < 1e-12 and not certificate.ok
    assert certificate.kkt["dual feasibility (weights)"] == pytest.approx(0.5)


def test_certify_supplied_dual_is_not_replaced():
    assert not cr.certify(build_model(cr.L2(1)), IDENTITY, [2, 4, 6], coef=[1, 2, 3], dual=[2, 4, 5]).ok
    slack_bounds = build_model(cr.Bounds(-9, 9))  # the repair would move this dual point by only 0.003%
    assert cr.certify(slack_bounds, [1, 1], [0, 2], coef=[1], dual=[-2, 2]).ok
    assert not cr.certify(slack_bounds, [1, 1], [0, 2], coef=[1], dual=[-2, 2.0001]).ok
    unpenalized = build_model(cr.Bounds(-9, 9))
    assert cr.certify(unpenalized, IDENTITY, [1, 2, 3], coef=[1, 2, 3], dual=[0, 0, 0]).ok
    assert not cr.certify(unpenalized, IDENTITY, [1, 2, 3], coef=[1, 2, 3], dual=[1, 0, 0]).ok


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_stationarity_independent_of_units_and_dual(unit, shift):
    def compute_residuals(unit, theta):
        X, y = make_regression()
        problem = Problem.from_data(cr.Model(cr.Squared(), cr.L1(20 * unit)), X, unit * y)
        return certify_by_rows(problem, Solution(np.full(5, unit), unit * shift * 10, theta), TOL).kkt

    expected = compute_residuals(1, None)
    assert min(expected.values()) > 0.01
    assert compute_residuals(unit, np.zeros(60)) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["lasso", "held weights", "svm", "svr", "both balls", "svm, RBF"])
def test_conditions_hold_at_optimum(name):
    problem, _, best = solve_bank_problem(name)
    assert max(certify_by_rows(problem, best, TOL).kkt.values()) < 1e-6


def test_conditions_slack_ball():
    problem = Problem.from_data(build_model(cr.L1Ball(3)), IDENTITY, [5, 5, 5])
    kkt = certify_by_rows(problem, Solution(np.full(3, 0.9999)), TOL).kkt
    assert kkt["complementary slackness (L1Ball)"] == pytest.approx(8 * 3e-4 / 48, rel=1e-3)
    problem = Problem.from_data(build_model(cr.L1Ball(3.001), cr.L2(1)), IDENTITY, [2, 2, 2])
    assert certify_by_rows(problem, Solution(np.full(3, 1 - 1e-9)), TOL).multipliers == {"L1Ball": 0}


@pytest.mark.parametrize("balls", [[cr.L2Ball(5)], [cr.L1Ball(3), cr.L2Ball(5)]], ids=repr)
def test_certify_stationary_with_negative_multiplier(balls):
    """It is stationary, but with a negative multiplier."""
    problem = Problem.from_data(build_model(cr.L2(1), *balls), np.eye(2), [2, 1])
    certificate = certify_by_rows(problem, Solution(np.array([2.0, 1.0])), TOL)
    assert not certificate.ok and min(certificate.multipliers.values()) >= 0


@pytest.mark.parametrize(("shift", "position"), [(3e-7, "on"), (1e-2, "outside")])
def test_table_row_at_c_near_margin(shift, position):
    """At the optimum w = 1 the first two rows have α = C and a margin of exactly 1."""
    x, y, alpha = [1, -1, 3, -3], [1, -1, 1, -1], [0.5, 0.5, 0, 0]
    certificate = cr.certify(cr.svm(0.5), x, y, coef=[1 + shift], intercept=0, dual=alpha)
    assert certificate.ok == (position == "on")
    assert list(certificate.table()["position"]) == [position, position, "outside", "outside"]


def test_table_alpha_nearly_c():
    alpha = np.full(2, 0.1 * (1 - 5e-7))
    table = cr.certify(cr.svm(0.1), [1, -1], [1, -1], dual=alpha, intercept=0).table()
    assert list(table["position"]) == ["inside", "inside"]


def test_summary_names_decisive_condition():
    certificate = cr.certify(build_model(cr.Bounds(0, 1)), IDENTITY, [0.5, 0.5, 3], coef=[0.9, 0.5, 1.0001])
    assert certificate.kkt["stationarity (weights)"] > certificate.kkt["primal feasibility (bounds)"] > TOL
    assert "primal feasibility (bounds) is off" in certificate.summary()


@pytest.mark.parametrize(
    "name", ["L2 ball", "L1 ball", "both balls", "logistic L1 ball", "hinge ball", "kernel ball"]
)
def test_compute_certificate_supplied_multiplier(name):
    problem, optimum, best = solve_bank_problem(name)
    expected = compute_certificate(problem, best, TOL).multipliers
    for key, multiplier in filter(lambda item: item[1] > 0, expected.items()):
        for factor in 1, 0, 0.9, 1.1, -1, math.inf:
            certificate = compute_certificate(problem, best, TOL, multipliers={key: factor * multiplier})
            assert certificate.ok == (factor == 1) and certificate.dual <= optimum * (1 + 1e-9)
            assert certificate.multipliers[key] == max(factor * multiplier, 0)


@pytest.mark.parametrize(("multiplier", "ok"), [(0.0, True), (1e-3, False), (-1e-12, False)])
def test_compute_certificate_supplied_multiplier_of_slack_ball(multiplier, ok):
    for y in [1, 2, 3], [0, 0, 0]:
        problem = Problem.from_data(build_model(cr.L2Ball(100)), IDENTITY, y)
        solution = Solution(np.array(y, float))
        assert compute_certificate(problem, solution, TOL, multipliers={"L2Ball": multiplier}).ok == ok


@pytest.mark.parametrize(
    ("ball", "multiplier", "ok"),
    [
        (cr.L1Ball, 5.9, False),
        (cr.L1Ball, 6, True),
        (cr.L1Ball, 60, True),
        (cr.L2Ball, 1e9, False),
        (cr.L2Ball, math.inf, True),
    ],
)
def test_compute_certificate_supplied_multiplier_of_zero_budget(ball, multiplier, ok):
    problem = Problem.from_data(build_model(ball(0)), IDENTITY, [1, 2, 3])
    assert (
        compute_certificate(problem, Solution(np.zeros(3)), TOL, multipliers={ball.__name__: multiplier}).ok
        == ok
    )


@pytest.mark.parametrize("name", ["svm", "both balls", "held weights", "monotone lasso"])
def test_restore_condition_recovers_decisive_flag(name):
    problem, _, best = solve_bank_problem(name)
    solution = replace(best, dual=get_dual(problem, best), conic_multipliers=None)
    for label, condition in compute_certificate(problem, solution, TOL, repair_dual=False).conditions.items():
        restored = restore_condition(label, condition.residual, condition.location)
        assert (restored, restored.is_decisive) == (condition, condition.is_decisive)


@pytest.mark.parametrize("options", [{"multipliers": {"L2Ball": 0.0}}, {"repair_dual": False}], ids=str)
def test_compute_certificate_options_on_many_rows(options):
    """On this many rows the cross-products would pass the weights, and ignore the supplied dual variables."""
    problem, _, best = solve_bank_problem("L2 ball", 600)
    assert problem.data.has_moments and compute_certificate(problem, best, TOL).ok
    assert not compute_certificate(problem, replace(best, dual=np.zeros(600)), TOL, **options).ok


def test_max_violation_excludes_explanatory_residuals():
    problem, _, best = solve_bank_problem("svm")
    certificate = certify_by_sums(problem, replace(best, intercept=best.intercept + 0.5), TOL)
    assert certificate.max_violation == 0 < certificate.kkt["complementary slackness (sum over rows)"]


def test_certify_hard_margin_with_offset():
    problem = Problem.from_data(cr.svm(math.inf, intercept="none"), [1, -1], [1, -1], offset=[-1, 0])
    assert certify_by_rows(problem, Solution(np.ones(1)), TOL).kkt["primal feasibility (margin)"] == 1


def test_certify_solver_dual_outside_box():
    problem = Problem.from_data(build_model(cr.L2(1), loss=cr.EpsilonInsensitive(0, 1)), [1], [15])
    certificate = certify_by_rows(problem, Solution(np.array([0.5]), dual=np.array([1.5])), TOL)
    assert certificate.gap < 1e-12 and not certificate.ok
    assert certificate.kkt["stationarity (weights)"] > 0.01  # that of the given dual point, not of its repair
