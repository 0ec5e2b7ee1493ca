"""Custom terms: their constraints, their minorant and the prox residual."""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from convexreg.certificate.custom import find_minorant
from convexreg.certificate.minorant import Minorant, build_minorant
from convexreg.conic.cones import Cones
from convexreg.conic.form import ConicForm
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import make_regression
from tests.certificate.helpers import (
    IDENTITY,
    TOL,
    build_model,
    certify_by_rows,
    get_dual,
    is_certified,
    solve_exactly,
)


def build_identity_problem(*terms, y=(3, 2, 1)):
    return Problem.from_data(build_model(*terms), IDENTITY, y)


def test_certify_negative_sum_of_custom_penalties():
    problem = build_identity_problem(
        cr.Custom(lambda w: cp.sum_squares(w)), cr.Custom(lambda w: cp.sum(w) * 0 - 10)
    )
    certificate = certify_by_rows(problem, Solution(np.array([1.5, 1, 0.5])), TOL)
    assert (certificate.verdict, certificate.primal) == ("kkt", pytest.approx(-3))
    assert not is_certified(certify_by_rows, problem, Solution(np.array([1.6, 1, 0.5])))


def test_prox_residual_near_true_excess():
    problem = build_identity_problem(cr.Custom(lambda w: cp.sum_squares(w)))
    solution = Solution(np.array([1.51, 1, 0.5]))
    residual = certify_by_rows(problem, solution, TOL).kkt["stationarity (prox residual)"]
    assert 1 <= residual / (2e-4 / 7) <= 3
    assert is_certified(certify_by_rows, problem, solution, 1.1 * residual)
    assert not is_certified(certify_by_rows, problem, solution, 0.9 * residual)


def test_certify_each_custom_constraint_entry():
    problem = build_identity_problem(cr.Custom(constraints=lambda w: [w <= 2.5, w >= 0]))
    assert is_certified(certify_by_rows, problem, Solution(np.array([2.5, 2, 1])))
    certificate = certify_by_rows(problem, Solution(np.array([3.0, 2, 1])), TOL)
    assert (
        not certificate.ok
        and certificate.conditions["primal feasibility (custom 0)"].location == "at entry 0"
    )


def test_certify_undefined_custom_constraint():
    certificate = certify_by_rows(
        build_identity_problem(cr.Custom(constraints=lambda w: [cp.log(w) >= 0])), Solution(-np.ones(3)), TOL
    )
    assert certificate.kkt["primal feasibility (custom 0)"] == math.inf


def test_certify_outside_custom_constraint_domain():
    model = cr.Model(cr.Hinge(1), cr.Custom(constraints=lambda w: [cp.inv_pos(w) <= 5]))
    assert cr.certify(model, [1, -1], [1, -1], coef=[2], intercept=0).ok
    assert not cr.certify(model, [1, -1], [-1, 1], coef=[-2], intercept=0).ok


def test_prox_residual_negative_penalty_at_exact_fit():
    problem = build_identity_problem(cr.Custom(lambda w: cp.sum(w) - 6))
    assert not is_certified(certify_by_rows, problem, Solution(np.array([3.0, 2, 1])))


def test_prox_residual_dual_inconsistent_with_scores():
    problem = build_identity_problem(cr.Custom(constraints=lambda w: [w >= 0]))
    assert not is_certified(certify_by_rows, problem, Solution(np.ones(3), dual=np.zeros(3)))


@pytest.mark.parametrize("failure", ["error", "inaccurate", "too high"])
def test_prox_residual_unreliable_step(failure, monkeypatch):
    problem, best = (
        build_identity_problem(cr.Custom(lambda w: cp.sum_squares(w))),
        Solution(np.array([1.5, 1, 0.5])),
    )
    original_solve = cp.Problem.solve

    def solve(step, *arguments, **options):
        if failure == "error":
            raise cp.SolverError
        original_solve(step, *arguments, **options)
        step.solution.opt_val += failure == "too high"

    monkeypatch.setattr(cp.Problem, "solve", solve)
    monkeypatch.setattr(
        cp.Problem, "status", cp.OPTIMAL_INACCURATE if failure == "inaccurate" else cp.OPTIMAL
    )
    assert not is_certified(certify_by_rows, problem, best)


@pytest.mark.parametrize("cone", [cp.NonNeg, lambda w: cp.SOC(w[0], w[1:]), lambda w: cp.diag(w) >> 0])
def test_certify_cone_in_small_units(cone):
    y = 1e-9 * np.array([1.0, -2, 3])
    problem = Problem.from_data(build_model(cr.Custom(constraints=cone)), IDENTITY, y)
    assert certify_by_rows(problem, Solution(y), TOL).kkt["primal feasibility (custom 0)"] > 0.1


CUSTOM_TERMS = {
    "absolute": cr.Custom(lambda w: 20 * cp.norm1(w - 1) - 300),
    "squares": cr.Custom(lambda w: 20 * cp.sum_squares(w - 1) - 300),
    "cone": cr.Custom(lambda w: 20 * cp.norm2(w - 1), lambda w: [w <= 1.2]),
    "signs": cr.Custom(constraints=lambda w: [w <= 1.2, w >= -9]),
    "ball": cr.Custom(constraints=lambda w: [cp.norm2(w) <= 1.5]),
}


@pytest.mark.parametrize("name", CUSTOM_TERMS)
def test_build_minorant_never_exceeds_term(name):
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(1), CUSTOM_TERMS[name]), *make_regression())
    (optimum, best), rng = solve_exactly(problem), np.random.default_rng(0)
    assert certify_by_rows(problem, best, TOL).verdict == "optimal"
    value = CUSTOM_TERMS[name].build_cvxpy_term(cp.Constant(best.coef), problem.data.layout).expression.value
    count, largest = len(best.conic_multipliers), np.abs(best.conic_multipliers).max()
    for size in 0, 0.01, 1:
        for direction in *np.eye(count), *rng.normal(size=(9, count)):
            multipliers = best.conic_multipliers - size * largest * direction
            if minorant := build_minorant(problem.custom_form, multipliers, np.ones(5), 1.0):
                assert minorant.slope @ best.coef + minorant.level <= value + 1e-8 * abs(optimum)
    zero = Solution(0 * best.coef, conic_multipliers=best.conic_multipliers)
    assert certify_by_rows(problem, zero, TOL).dual <= optimum + 1e-8 * abs(optimum)


def test_compute_level_interpolates_to_lower_bound():
    assert [Minorant(1.0, 8.0, -4.0).compute_level(t) for t in (1, 0.5, 0)] == [8, 2, -4]


@pytest.mark.parametrize("multiplier", [1e15, 1e17, 1e30])
def test_certify_cancelling_multipliers(multiplier):
    X, y = make_regression()
    tied = cr.Custom(constraints=lambda w: [cp.diff(w) >= 0, cp.diff(w) <= 0])
    problem = Problem.from_data(cr.Model(cr.Squared(), tied), X, y + X.sum(axis=1))
    certificate = certify_by_rows(
        problem, Solution(np.zeros(5), conic_multipliers=np.full(8, multiplier)), TOL
    )
    assert not certificate.ok and certificate.dual <= solve_exactly(problem)[0]


def test_build_minorant_level_rounding():
    """Far from the origin, the level's rounding counts where the slope's does not."""
    pinned = cr.Custom(constraints=lambda w: [w[0] >= 1e9, w[0] <= 1e9])
    problem = Problem.from_data(build_model(pinned), IDENTITY, [1.0, 2, 3])
    minorant = build_minorant(problem.custom_form, np.full(2, 1e3), np.ones(3), 1.0)
    assert minorant.rounding_error >= np.spacing(1e3 * np.abs(problem.custom_form.b).max())


def build_epigraph(w):
    t = cp.Variable(5)
    return 20 * cp.sum(t), [w <= t, -w <= t]


# Each Custom term, and its cost and constraints in plain cvxpy as a function of w, b and z.
GENERAL_FORMS = {
    "exponential cone": (
        cr.Custom(lambda w: 30 * cp.log_sum_exp(w)),
        lambda w, b, z: (30 * cp.log_sum_exp(w), []),
    ),
    "power cone": (
        cr.Custom(lambda w: 9 * cp.pnorm(w, 1.7, approx=False)),
        lambda w, b, z: (9 * cp.pnorm(w, 1.7, approx=False), []),
    ),
    "semidefinite cone": (
        cr.Custom(lambda w: 30 * cp.normNuc(cp.reshape(w[:4], (2, 2), order="C"))),
        lambda w, b, z: (30 * cp.normNuc(cp.reshape(w[:4], (2, 2), order="C")), []),
    ),
    "helper variables": (cr.Custom(build_epigraph), lambda w, b, z: (20 * cp.norm1(w), [])),
    "bound on b": (cr.Custom(constraints=lambda w, b: [b <= 1]), lambda w, b, z: (0, [b <= 1])),
    "penalty on b": (cr.Custom(lambda w, b: 30 * cp.abs(b)), lambda w, b, z: (30 * cp.abs(b), [])),
    "bound on z": (cr.Custom(constraints=lambda w, z: [z >= 0.5]), lambda w, b, z: (0, [z >= 0.5])),
}


@pytest.mark.parametrize("loss", [cr.Squared(), cr.Quantile(0.3)], ids=repr)
@pytest.mark.parametrize("name", GENERAL_FORMS)
def test_certify_custom_term_has_true_bound(name, loss):
    (X, y), (term, write_term), rng = make_regression(), GENERAL_FORMS[name], np.random.default_rng(0)
    w, b = cp.Variable(5), cp.Variable()
    cost, constraints = write_term(w, b, X @ w + b)
    objective = loss.to_cvxpy(y, X @ w + b, np.ones(60)) + cp.sum_squares(w) + cost
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
    problem = Problem.from_data(cr.Model(loss, cr.L2(1), term), X, y)
    result = solve_problem(problem, "auto", build_solver_options(TOL))
    assert result.certificate.verdict == "optimal"
    assert result.certificate.primal == pytest.approx(optimum, rel=2 * TOL)
    best = result.solution
    assert certify_by_rows(problem, replace(best, conic_multipliers=None), 1e-4).verdict == "kkt"
    for size in 0.03, 0.3:
        multipliers = best.conic_multipliers * (1 + size * rng.normal(size=len(best.conic_multipliers)))
        wrong = replace(best, intercept=best.intercept + size, conic_multipliers=multipliers)
        certificate = certify_by_rows(problem, wrong, TOL)
        assert not certificate.ok and certificate.dual <= optimum * (1 + 1e-7)


@pytest.mark.parametrize("with_multipliers", [False, True])
def test_certify_optimal_coef_for_wrong_intercept_under_custom_term(with_multipliers):
    X, y = make_regression()
    tight, loose = (
        Problem.from_data(cr.Model(cr.Squared(), cr.Custom(constraints=constraints)), X, y)
        for constraints in (lambda w, b: [b <= 1], lambda w, b: [b <= 2])
    )
    wrong = solve_exactly(tight)[1]
    assert not is_certified(
        certify_by_rows, loose, wrong if with_multipliers else replace(wrong, conic_multipliers=None)
    )


@pytest.mark.parametrize("term", [cr.L2(0.01), cr.L1(0.01), cr.L2(0)], ids=repr)
def test_certify_custom_loss_has_true_bound(term):
    X, y = make_regression()
    y, loss = np.exp(y / 4), cr.CustomLoss(lambda y, z: cp.multiply(1 / y, cp.abs(y - z)))
    w, b = cp.Variable(5), cp.Variable()
    objective = cp.sum(cp.abs(1 - (X @ w + b) / y)) + term.to_cvxpy(w)
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    problem = Problem.from_data(cr.Model(loss, term), X, y)
    result = solve_problem(problem, "auto", build_solver_options(TOL))
    assert result.certificate.verdict == "optimal"
    assert result.certificate.primal == pytest.approx(optimum, rel=2 * TOL)
    best = result.solution
    certificate = certify_by_rows(problem, replace(best, coef=0.9 * best.coef, dual=1.5 * best.dual), TOL)
    assert not certificate.ok and certificate.dual <= optimum * (1 + 1e-7)


def test_certify_custom_loss_exact_fit():
    X, _ = make_regression()
    model = cr.Model(cr.CustomLoss(lambda y, z: cp.abs(y - z)), intercept="none")
    coef = np.array([0.3, -0.7, 0.1, 1.1, 0.9])
    problem = Problem.from_data(model, X, X @ coef)
    assert is_certified(certify_by_rows, problem, Solution(coef * (1 + 4e-16)))
    assert not is_certified(certify_by_rows, problem, Solution(coef * (1 + 1e-9)))


@pytest.mark.parametrize("terms", [[], [cr.L2(0.1)]], ids=repr)
def test_certify_multinomial_with_custom_term(terms):
    X, y = make_regression()
    model = cr.Model(cr.Multinomial(), cr.Custom(lambda w: 2 * cp.normNuc(w)), *terms)
    assert cr.solve(model, X, np.digitize(y, np.quantile(y, [0.3, 0.6]))).certificate.verdict == "optimal"


def test_build_minorant_multipliers_that_cancel_on_helpers():
    """The form is min t subject to t = s twice, with both signs. It has no minorant."""
    A = sparse.csr_array([[0.0, 1, -1], [0, -1, 1]])
    form = ConicForm(A, np.zeros(2), np.array([0.0, 1, 0]), Cones(zero_count=2), 1)
    assert build_minorant(form, np.full(2, 1e17), np.ones(1), 1.0) is None


def test_build_minorant_intercept_rounding():
    X, y = make_regression()
    fixed = cr.Custom(constraints=lambda w, b: [b >= 0, b <= 0])
    form = Problem.from_data(cr.Model(cr.Squared(), fixed), X - X.mean(axis=0), y).custom_form
    assert build_minorant(form, np.full(2, 1e17), np.zeros(5), 1.0).rounding_error > 1e-3


def test_certify_supplied_multiplier_without_bound():
    problem = build_identity_problem(cr.L1Ball(1), cr.Custom(lambda w: cp.sum_squares(w)))
    with pytest.raises(cr.UnsupportedError, match="lam cannot be graded"):
        certify_by_rows(problem, Solution(np.zeros(3)), TOL, multipliers={"L1Ball": 1.0})


def test_certify_custom_penalty_below_zero_with_multipliers():
    """The loss is at its minimum, but the penalty can go below 0."""
    problem = build_identity_problem(cr.Custom(lambda w: cp.sum(w) - 6, lambda w: [w >= -9]))
    optimum, best = solve_exactly(problem)
    assert (
        certify_by_rows(problem, replace(best, coef=np.array([3.0, 2, 1]), dual=None), TOL).dual
        <= optimum + 1e-9
    )


def test_certify_custom_term_slope_enters_bound():
    problem = build_identity_problem(cr.L2(1), cr.Custom(lambda w: 2 * cp.sum(w), lambda w: [w >= -9]))
    _, best = solve_exactly(problem)
    assert max(certify_by_rows(problem, best, TOL).kkt.values()) < 1e-6


def test_certify_projected_dual_under_custom_term():
    """No column has a separable penalty, so the bound comes from the projection onto the term's slope."""
    problem = Problem.from_data(cr.Model(cr.Squared(), CUSTOM_TERMS["absolute"]), *make_regression())
    _, best = solve_exactly(problem)
    certificate = certify_by_rows(problem, replace(best, dual=get_dual(problem, best) * (1 + 1e-5)), TOL)
    assert certificate.verdict == "optimal"


def test_prox_residual_at_optimum_with_large_loss():
    problem = build_identity_problem(cr.Custom(constraints=lambda w: [w <= 1]))
    certificate = certify_by_rows(problem, Solution(np.ones(3)), TOL)
    assert (certificate.verdict, certificate.ok) == ("kkt", True)


def test_prox_residual_active_bound_on_intercept():
    problem = Problem.from_data(
        cr.Model(cr.Squared(), cr.Custom(constraints=lambda w, b: [b <= 1])), *make_regression()
    )
    assert is_certified(certify_by_rows, problem, replace(solve_exactly(problem)[1], conic_multipliers=None))


def test_find_minorant_slope_sums_to_zero_over_classes():
    X, y = make_regression()
    model = cr.Model(cr.Multinomial(), cr.Custom(lambda w: 2 * cp.norm1(cp.vec(w, order="C"))))
    problem = Problem.from_data(model, X, np.digitize(y, np.quantile(y, [0.3, 0.6])))
    solution = solve_problem(problem, "auto", build_solver_options(TOL)).solution
    multipliers = solution.conic_multipliers
    perturbed = multipliers * (1 + 1e-6 * np.random.default_rng(0).normal(size=len(multipliers)))
    minorant = find_minorant(problem, replace(solution, conic_multipliers=perturbed), 1.0, TOL)
    assert np.abs(minorant.slope.reshape(5, 3).sum(axis=1)).max() < 1e-12
