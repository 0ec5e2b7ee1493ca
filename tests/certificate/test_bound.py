"""The lower bound, the gap and the verdict, by each route that produces the statistics."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.conditions import Condition, DecisiveCondition
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.verdict import ObjectiveBounds, build_certificate
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import MODELS, make_regression
from tests.certificate.helpers import (
    ALL_ROUTES,
    IDENTITY,
    KINKED,
    SMOOTH,
    TOL,
    UNPENALIZED,
    build_model,
    certify_by_batch,
    certify_by_rows,
    certify_by_sums,
    compute_objective,
    get_dual,
    is_certified,
    solve_bank_problem,
    solve_exactly,
)


@pytest.mark.parametrize(
    ("certify", "name"),
    [(certify, name) for certify in (certify_by_rows, certify_by_batch) for name in SMOOTH + UNPENALIZED]
    + [(certify_by_sums, name) for name in SMOOTH + KINKED]
    + [(certify_by_rows, name) for name in KINKED],
)
def test_certify_bound_never_exceeds_optimum(certify, name):
    (problem, optimum, best), rng = solve_bank_problem(name), np.random.default_rng(0)
    assert is_certified(certify, problem, best)
    for size in np.repeat([1e-3, 0.03, 0.3], 4):
        coef = problem.penalty.compute_prox(best.coef * (1 - size * rng.random(5)), 0.0)
        theta = None if best.dual is None else best.dual * (1 + size) + size * rng.normal(size=60)
        solution = Solution(
            coef, best.intercept + size * rng.normal() * problem.data.has_free_intercept, theta
        )
        certificate = certify(problem, solution, 1e-12)
        assert certificate.primal == pytest.approx(compute_objective(problem, solution), rel=1e-10)
        assert certificate.dual <= optimum * (1 + 1e-9)
        assert certificate.gap == pytest.approx(1 - certificate.dual / certificate.primal, abs=1e-12)


@ALL_ROUTES
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("noise", [1e-3, 1])
def test_certify_gap_threshold_is_tol(certify, unit, noise):
    X, y = make_regression(noise=noise)
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(1e-3)), X, unit * y)
    optimum, best = solve_exactly(problem)
    for excess in 0.7e-4, 1.3e-4:  # a wrong intercept leaves the repaired dual point nearly right
        solution = replace(best, intercept=best.intercept + math.sqrt(excess * optimum / 60), dual=None)
        if certify is not certify_by_batch:
            solution = replace(
                solution,
                dual=problem.compute_negative_gradient(
                    problem.data.compute_scores(best.coef, best.intercept)
                ),
            )
        assert is_certified(certify, problem, solution, 1e-4) == (excess < 1e-4)


@ALL_ROUTES
@pytest.mark.parametrize("ball", [cr.L1Ball(3), cr.L2Ball(3), cr.Bounds(-1, 1)], ids=repr)
def test_certify_infeasible_at_optimal_objective(certify, ball):
    """The second weight is infeasible, and the first is reduced until the objective equals the optimum."""
    problem = Problem.from_data(build_model(ball, cr.L2(0.01), cr.Bounds(-9, 9)), IDENTITY, [5, -5, 5])
    optimum, best = solve_exactly(problem)

    def build_solution(shortfall):
        return Solution(
            np.array([1 - shortfall, -1.1, 1.0]), dual=problem.compute_negative_gradient(best.coef)
        )

    def build_with_objective(value):
        return build_solution(
            brentq(lambda shortfall: compute_objective(problem, build_solution(shortfall)) - value, 0, 0.2)
        )

    assert not is_certified(certify, problem, build_with_objective(optimum), 1e-4)


@ALL_ROUTES
def test_certify_intercept_in_model_without_one(certify):
    problem, _, best = solve_bank_problem("logistic L2")
    data = problem.data
    without = Problem.from_data(
        build_model(cr.L2(0.5), loss=cr.Logistic()), data.design.matrix, data.y, data.sample_weight
    )
    assert not is_certified(certify, without, best)


@ALL_ROUTES
def test_certify_optimal_coef_for_wrong_intercept(certify):
    """The gap is zero unless Σθ = 0 is enforced."""
    problem = solve_bank_problem("logistic L2")[0]
    data = problem.data
    coef = cr.solve(
        build_model(cr.L2(0.5), loss=cr.Logistic()),
        data.design.matrix,
        data.y,
        sample_weight=data.sample_weight,
    ).coef
    assert not is_certified(certify, problem, Solution(coef, 0.0))


@ALL_ROUTES
@pytest.mark.parametrize("term", [cr.L1Ball(3), cr.Bounds(-1, 1)], ids=repr)
def test_certify_objective_below_bound(certify, term):
    """The violation is below tol, but it lowers the objective by far more than tol."""
    problem = Problem.from_data(build_model(term), IDENTITY, [1.001] * 3)
    assert is_certified(certify, problem, Solution(np.ones(3)))
    assert not is_certified(certify, problem, Solution(np.ones(3) + TOL / 2))


@pytest.mark.parametrize("certify", [certify_by_rows, certify_by_batch])
@pytest.mark.parametrize("sign", [1, -1])
def test_certify_forbidden_intercept_with_zero_gap(certify, sign):
    """The intercept gains exactly what the weight loses, so the gap alone would pass it."""
    problem = Problem.from_data(build_model(cr.L2(1e3)), [1e-6, 1e-6], sign * np.array([1e-9, 1e-9]))
    optimum, best = solve_exactly(problem)
    assert is_certified(certify, problem, best)
    wrong = Solution(best.coef, sign * 2e-9, problem.compute_negative_gradient(np.zeros(2)))
    assert compute_objective(problem, wrong) == pytest.approx(optimum, rel=1e-9, abs=0)
    assert not is_certified(certify, problem, wrong)


@pytest.mark.parametrize("certify", [certify_by_rows, certify_by_batch])
def test_certify_bounds_exclude_zero(certify):
    problem = Problem.from_data(build_model(cr.L1(1), cr.Bounds(1, 9)), IDENTITY, [1, 1, 4])
    assert is_certified(certify, problem, Solution(np.array([1, 1, 3.5])))


@pytest.mark.parametrize(("error", "optimal"), [(1e-12, True), (1e-9, False)])
def test_certify_gap_relative_to_floor(error, optimal):
    x = np.array([-2.0, -1, 1, 2])
    problem = Problem.from_data(cr.Model(cr.Squared()), x, x)
    assert is_certified(certify_by_rows, problem, Solution(np.array([1 + error]))) == optimal


def test_certify_search_lower_bound():
    problem, best = Problem.from_data(build_model(cr.Sparsity(1)), IDENTITY, [3, 2, 1]), np.array([3.0, 0, 0])
    certificate = certify_by_rows(problem, Solution(best, search_lower_bound=5), TOL)
    assert (certificate.ok, certificate.basis, certificate.kkt["stationarity (weights)"]) == (1, "search", 0)
    assert not is_certified(certify_by_rows, problem, Solution(best, search_lower_bound=4))
    assert not is_certified(certify_by_rows, problem, Solution(best))


def test_certify_search_lower_bound_of_convex_problem():
    problem = Problem.from_data(build_model(cr.L2(1)), IDENTITY, [3, 2, 1])
    assert not is_certified(certify_by_rows, problem, Solution(np.zeros(3), search_lower_bound=14.0))


def test_certify_zero_objective_needs_matching_bound():
    problem, w = (
        Problem.from_data(build_model(cr.Sparsity(1), loss=cr.Hinge(1)), [1, -1], [1, -1]),
        np.array([2.0]),
    )
    assert is_certified(certify_by_rows, problem, Solution(w, search_lower_bound=0.0))
    assert not is_certified(certify_by_rows, problem, Solution(w, search_lower_bound=1.0))


@pytest.mark.parametrize("imbalance", [1e-10, 1e-4, 0.3, -0.3])
def test_repair_gives_feasible_dual(imbalance):
    problem, _, best = solve_bank_problem("svm")
    lower, upper = problem.dual_bounds
    for theta in best.dual * (1 - imbalance * (best.dual > 0)), 3 * best.dual - 1:
        repaired = DualDomain(problem).repair(theta)
        assert (lower <= repaired).all() and (repaired <= upper).all()
        assert abs(repaired.sum()) < 1e-14 * np.abs(repaired).sum()


@pytest.mark.parametrize("name", ["quantile", "hinge L1", "logistic", "logistic L1 ball", "slack L1 ball"])
def test_certify_perturbed_dual_and_multiplier(name):
    """At this tolerance every refinement of the bound is tried, and the highest is reported."""
    (problem, optimum, best), rng = solve_bank_problem(name), np.random.default_rng(0)
    for size in np.repeat([0.01, 0.3, 3], 5):
        solution = Solution(
            best.coef + size, best.intercept, get_dual(problem, best) + size * rng.normal(size=60)
        )
        for multipliers in None, {"L1Ball": size}:
            assert certify_by_rows(problem, solution, 1e-15, multipliers=multipliers).dual <= optimum * (
                1 + 1e-9
            )


def test_certify_barely_penalized():
    """The residual misses Xᵀθ = lam by more than lam, so the dual point must be projected."""
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L1(1e-9)), *make_regression())
    best = solve_exactly(Problem(MODELS["least squares"], problem.data))[1]
    assert is_certified(certify_by_rows, problem, Solution(best.coef * (1 + 1e-6), best.intercept))


def test_certify_diverged_solution():
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L1(1)), *make_regression())
    certificate = certify_by_rows(problem, Solution(np.full(5, 1e200)), TOL)
    assert certificate.summary().startswith("failed")
    assert certificate.kkt["primal feasibility (finite objective)"] == math.inf


@pytest.mark.parametrize(
    ("basis", "dual", "residual", "verdict"),
    [
        ("duality", 1.0, 0.0, "optimal"),
        ("duality", 1.0, math.nan, "failed"),
        ("duality", math.nan, 0.0, "failed"),
        ("residuals", 1.0, 0.0, "kkt"),
        ("residuals", 0.9, 0.0, "failed"),
        ("residuals", 1.0, 2 * TOL, "failed"),
        ("none", -math.inf, 0.0, "kkt"),
        ("none", -math.inf, 2 * TOL, "failed"),
    ],
)
def test_build_certificate_verdict(basis, dual, residual, verdict):
    conditions = {"explanatory": Condition(1.0), "decisive": DecisiveCondition(residual)}
    certificate = build_certificate(ObjectiveBounds(1.0, dual, 1.0, 0.0), conditions, TOL, basis=basis)
    assert certificate.verdict == verdict and str(certificate).startswith(verdict)


def test_compute_certificate_better_objective():
    problem, optimum, best = solve_bank_problem("ridge")
    assert compute_certificate(problem, best, TOL, better_objective=optimum * (1 - 0.7 * TOL)).ok
    certificate = compute_certificate(problem, best, TOL, better_objective=optimum * (1 - 1.3 * TOL))
    assert not certificate.ok and "excess over a better answer" in certificate.summary()


def test_compute_certificate_surrogate_rows_without_sums():
    problem, _, best = solve_bank_problem("logistic L2")
    surrogate = Problem(problem.model, replace(problem.data, original_row_count=1000))
    with pytest.raises(ValueError, match="row_sums is None"):
        compute_certificate(surrogate, best, TOL)


def test_compute_certificate_falls_back_from_moments_to_rows():
    problem = Problem.from_data(build_model(), np.ones((4, 2)), [0, 1, 1, 2])
    assert compute_certificate(problem, Solution(np.array([0.5, 0.5])), TOL).ok


def test_certify_supplied_multiplier_at_exact_fit():
    """θ = 0 gives the bound 0, but only with a multiplier of 0."""
    problem = Problem.from_data(build_model(cr.L2Ball(100)), IDENTITY, [1, 2, 3])
    solution = Solution(np.array([1.0, 2, 3]))
    assert not certify_by_rows(problem, solution, TOL, multipliers={"L2Ball": 1e-3}).ok


def test_conditions_are_pairs_of_residual_and_location():
    X, y = np.eye(3), np.arange(3.0)
    conditions = cr.certify(
        cr.Model(cr.Squared(), cr.L1Ball(1)), X, y, coef=np.ones(3), intercept=0.0
    ).conditions
    assert {condition.is_decisive for condition in conditions.values()} == {True, False}
    for condition in conditions.values():
        residual, location = condition
        assert (residual, location) == (condition.residual, condition.location)
