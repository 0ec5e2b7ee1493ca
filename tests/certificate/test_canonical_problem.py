"""The bound under offsets, an intercept cost, several outputs, unbounded duals and general penalties."""

import math
from dataclasses import dataclass, replace
from functools import cache

import cvxpy as cp
import numpy as np
import pytest

import convexreg as cr
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.projection import DualProjector
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import make_classification, make_regression
from tests.certificate.helpers import (
    IDENTITY,
    TOL,
    build_model,
    certify_by_batch,
    certify_by_rows,
    get_dual,
    is_certified,
    solve_exactly,
)

X, Y = make_regression()
RNG = np.random.default_rng(0)
WEIGHTS, OFFSET = np.linspace(0.2, 3, 60), RNG.normal(size=60)
LABELS, CLASSES = (
    make_classification()[1],
    np.digitize(Y + 2 * RNG.normal(size=60), np.quantile(Y, [0.2, 0.6])),
)
COUNTS, AMOUNTS = RNG.poisson(np.exp(Y / 5 - 0.5)).astype(float), np.exp(Y / 4)
TARGETS = np.c_[Y, 1e-3 * (X[:, 2] + OFFSET), 5 - X[:, 0] + OFFSET[::-1]]
GROUPS = [0, 0, 1, 1, 2]
PARTLY_PENALIZED = cr.GroupL1(4, GROUPS, factors=[1, 0, 2])


@dataclass(frozen=True)
class ShiftedSquare(cr.Penalty):
    """‖w − 1‖² + constant: its conjugate is finite everywhere, and its minimum is not at w = 0."""

    constant: float = 0.0

    def compute_value(self, w):
        return np.sum((w - 1) ** 2) + self.constant

    def compute_prox(self, x, step):
        return (x + 2 * step) / (1 + 2 * step)

    def compute_conjugate(self, v):
        return np.sum(v + v**2 / 4) - self.constant

    def to_cvxpy(self, w):
        return cp.sum_squares(w - 1) + self.constant


# Each model, its targets and its offset.
CASES = {
    "logistic, offset": (cr.Model(cr.Logistic(), cr.L1(1)), LABELS, OFFSET),
    "hinge, offset": (cr.svm(1), LABELS, OFFSET),
    "kernel hinge, offset": (cr.svm(1, cr.RBF(0.2)), LABELS, OFFSET),
    "squared hinge": (cr.Model(cr.SquaredHinge(), cr.L2(1)), LABELS, None),
    "Poisson": (cr.Model(cr.Poisson()), COUNTS, None),
    "Poisson, offset": (cr.Model(cr.Poisson(), cr.L1(3)), COUNTS, OFFSET),
    "Gamma": (cr.Model(cr.Gamma(), cr.L2(3, factors=[0, 1, 1, 0, 1])), AMOUNTS, OFFSET),
    "Tweedie": (cr.Model(cr.Tweedie(1.5)), 1e6 * COUNTS, None),
    "group lasso": (cr.Model(cr.Squared(), cr.GroupL1(30, GROUPS)), Y, None),
    "sparse group lasso": (cr.Model(cr.Squared(), cr.GroupL1(30, GROUPS), cr.L1(10)), Y, None),
    "group lasso in a ball": (cr.Model(cr.Squared(), cr.GroupL1(9, GROUPS), cr.L2Ball(1)), Y, None),
    "unpenalized group": (cr.Model(cr.Logistic(), PARTLY_PENALIZED), LABELS, OFFSET),
    "overlapping groups": (
        cr.Model(cr.Squared(), PARTLY_PENALIZED, cr.GroupL1(20, [0, 1, 1, 2, 2])),
        Y,
        None,
    ),
    "negative penalty": (cr.Model(cr.Squared(), ShiftedSquare(-1e3), cr.L1(5)), Y, None),
    "two-dimensional y": (cr.Model(cr.Squared()), TARGETS, None),
    "multi-task lasso": (cr.Model(cr.Squared(), cr.GroupL1(30)), TARGETS, None),
    "multinomial": (cr.Model(cr.Multinomial()), CLASSES, None),
    "multinomial L1": (cr.Model(cr.Multinomial(), cr.L1(2, factors=[0, 1, 2, 1, 1])), CLASSES, TARGETS / 5),
    "multinomial ball": (cr.Model(cr.Multinomial(), cr.L2Ball(0.5), intercept="none"), CLASSES, None),
    "multinomial groups": (cr.Model(cr.Multinomial(), PARTLY_PENALIZED), CLASSES, None),
}


@cache
def solve_case(name):
    model, y, offset = CASES[name]
    problem = Problem.from_data(model, X, y, WEIGHTS, offset)
    return problem, *solve_exactly(problem)


def solve_in_cvxpy(name):
    model, y, offset = CASES[name]
    layout = solve_case(name)[0].data.layout
    w = cp.Variable(layout.shape)
    z = X @ w + (0 if offset is None else offset)
    if model.intercept == "free":
        z += cp.Variable((1, *layout.output_shape))
    terms = [term.build_cvxpy_term(w, layout) for term in model.regularizers]
    objective = model.loss.to_cvxpy(y, z, WEIGHTS) + sum(term.expression for term in terms)
    constraints = [each for term in terms for each in term.constraints.values()]
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize("name", CASES)
def test_certify_bound_never_exceeds_optimum(name):
    (problem, optimum, best), rng = solve_case(name), np.random.default_rng(0)
    if not problem.data.kernel:
        assert optimum == pytest.approx(solve_in_cvxpy(name), rel=1e-6)
    certificate = certify_by_rows(problem, best, TOL)
    assert certificate.ok and certificate.primal == pytest.approx(optimum, rel=1e-12)
    assert max(certificate.kkt.values()) < 1e-4

    def perturb(values, size):
        return values * (1 + size) + size * np.abs(values).mean() * rng.normal(size=np.shape(values))

    for size in np.repeat([1e-4, 0.03, 0.5], 3):
        coef, dual = perturb(best.coef, size), perturb(get_dual(problem, best), size)
        duals = best.penalty_duals and tuple(perturb(each, size) for each in best.penalty_duals)
        for solution in (
            Solution(coef, best.intercept),
            Solution(coef, best.intercept, dual, penalty_duals=duals),
            replace(best, coef=coef, dual=get_dual(problem, best)),
        ):
            certificate = certify_by_rows(problem, solution, 1e-13)
            assert certificate.dual <= optimum + 1e-9 * abs(optimum)
            assert size < 0.01 or certificate.gap > TOL


@pytest.mark.parametrize("name", ["Poisson", "Gamma", "Tweedie", "two-dimensional y", "multinomial"])
def test_certify_unpenalized_gap_is_second_order(name):
    """Xᵀθ is far from zero, so only the projected dual point gives a bound."""
    problem, _, best = solve_case(name)
    assert is_certified(certify_by_rows, problem, Solution(best.coef * (1 + 1e-5), best.intercept))


@pytest.mark.parametrize(
    "name",
    ["group lasso", "sparse group lasso", "unpenalized group", "overlapping groups", "negative penalty"],
)
def test_certify_general_penalty_without_penalty_duals(name):
    problem, _, best = solve_case(name)
    assert is_certified(certify_by_rows, problem, Solution(best.coef, best.intercept))


@pytest.mark.parametrize("name", ["logistic, offset", "Poisson, offset"])
def test_certify_linear_batch_offset(name):
    problem, optimum, best = solve_case(name)
    certificate = certify_by_batch(problem, best, TOL)
    assert certificate.ok and certificate.dual == pytest.approx(optimum)


@pytest.mark.parametrize("name", ["multinomial L1", "multi-task lasso"])
def test_certify_optimal_coef_for_wrong_intercepts(name):
    """The gap is zero unless the sum of θ is made zero for each output."""
    problem = solve_case(name)[0]
    model, _, offset = CASES[name]
    without_intercept = Problem.from_data(
        model.replace(intercept="none"), problem.data.design.matrix, problem.data.y, WEIGHTS, offset
    )
    solution = replace(solve_exactly(without_intercept)[1], intercept=np.zeros(3))
    shifted = Problem(model, replace(without_intercept.data, intercept="free"))
    expected = solve_exactly(shifted)[0]
    assert certify_by_rows(shifted, solution, 1e-13).dual <= expected * (1 + 1e-9)


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1, 30])
def test_repair_multinomial_dual(size):
    problem, _, best = solve_case("multinomial")
    (lower, upper), domain = problem.dual_bounds, DualDomain(problem)
    assert np.abs(domain.project(0.4 * upper + 0.4 * lower).sum(axis=1)).max() < 1e-14
    theta = domain.repair(get_dual(problem, best) + size * np.random.default_rng(0).normal(size=(60, 3)))
    assert (lower - 1e-15 <= theta).all() and (theta <= upper + 1e-15).all()
    assert np.abs(theta.sum(axis=1)).max() < 1e-14
    assert domain.has_required_sum(theta) == (np.abs(theta.sum(axis=0)).max() < 1e-12)
    assert size > 1e-3 or domain.has_required_sum(theta)


def test_certify_multinomial_dual_that_cannot_be_balanced():
    """Every row predicts class 0 with certainty, so no entry of θ has any slack."""
    problem = Problem.from_data(
        cr.Model(cr.Multinomial(), cr.L2(1)), X, CLASSES, offset=np.tile([-1e3, 0, 0], (60, 1))
    )
    solution = Solution(np.zeros((5, 3)), np.array([2e3, 0, 0]))
    theta = get_dual(problem, solution) * -1e-3 + problem.compute_negative_gradient(
        np.tile([-1e4, 1e4, 0], (60, 1))
    )
    assert certify_by_rows(problem, replace(solution, dual=theta), TOL).dual <= solve_exactly(problem)[0]


def test_conditions_name_column_of_several_outputs():
    orthogonal = Problem.from_data(build_model(cr.Bounds(0, 9)), IDENTITY, np.ones((3, 2)))
    coef = np.array([[1.0, 1], [1, 1], [1, -1]])
    conditions = certify_by_rows(orthogonal, Solution(coef, np.zeros(2)), TOL).conditions
    assert conditions["stationarity (weights)"].location == "at column 2"
    assert conditions["primal feasibility (bounds)"].location == "at column 2"


def test_conditions_general_penalty_stationarity():
    problem, _, best = solve_case("group lasso")
    wrong = Solution(0 * best.coef, best.intercept, penalty_duals=(0 * best.coef,))
    assert certify_by_rows(problem, wrong, TOL).kkt["stationarity (weights)"] > 0.01
    orthogonal = Problem.from_data(build_model(cr.GroupL1(2)), IDENTITY, [3, 0, 0])
    overshooting = Solution(np.array([2.5, 0, 0]), penalty_duals=(np.array([1.0, 0, 0]),))
    assert certify_by_rows(orthogonal, overshooting, TOL).kkt["stationarity (weights)"] > 0.01


def test_certify_supplied_dual_outside_general_conjugate_domain():
    problem = Problem.from_data(build_model(cr.GroupL1(2)), IDENTITY, [3, 2, 0.5])
    best = Solution(np.array([2.0, 1, 0]), dual=np.array([2.0, 2, 1]))
    assert certify_by_rows(problem, best, TOL, repair_dual=False).ok
    certificate = certify_by_rows(problem, replace(best, dual=2 * best.dual), TOL, repair_dual=False)
    assert certificate.gap < 1e-12 and certificate.kkt["dual feasibility (penalty)"] == pytest.approx(0.5)


@pytest.mark.parametrize("constant", [1e9, -1e9])
def test_certify_constant_in_general_penalty(constant):
    problem = Problem.from_data(build_model(ShiftedSquare(constant)), IDENTITY, [3, 3, 3])
    assert is_certified(certify_by_rows, problem, Solution(np.full(3, 2.0)))
    assert not is_certified(certify_by_rows, problem, Solution(np.full(3, 2.1)))


def test_certify_general_penalty_below_zero_at_exact_fit():
    problem = Problem.from_data(build_model(ShiftedSquare(-12)), IDENTITY, [3, 3, 3])
    assert not is_certified(certify_by_rows, problem, Solution(np.full(3, 3.0)))


def test_certify_cancelling_penalty_duals():
    @dataclass(frozen=True)
    class Zero(ShiftedSquare):
        """The constraint w = 0, whose conjugate is 0 everywhere."""

        def compute_value(self, w):
            return math.inf if w.any() else 0.0

        def compute_conjugate(self, v):
            return 0.0

    problem = Problem.from_data(build_model(Zero(), Zero(1)), IDENTITY, [3, 3, 3])
    for size, ok in (1, True), (1e17, False):
        duals = np.full(3, size), np.full(3, -size)
        assert is_certified(certify_by_rows, problem, Solution(np.zeros(3), penalty_duals=duals)) == ok


@pytest.mark.parametrize("loss", [cr.Squared(), cr.Quantile(0.3), cr.Huber(0.5)], ids=repr)
@pytest.mark.parametrize("term", [cr.L2(2), cr.L1(5)], ids=repr)
@pytest.mark.parametrize("cost", [-4.0, 4.0])
def test_certify_intercept_cost(loss, term, cost):
    problem = Problem.from_data(cr.Model(loss, term), X, Y)
    problem.intercept_cost = cost
    w, b, z = cp.Variable(5), cp.Variable(), cp.Variable(60)
    link = z == problem.data.design.matrix @ w + b
    objective = loss.to_cvxpy(problem.data.y, z, np.ones(60)) + term.to_cvxpy(w) + cost * b
    optimum = cp.Problem(cp.Minimize(objective), [link]).solve(
        cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11
    )
    best = Solution(w.value, float(b.value), link.dual_value)
    certificate = certify_by_rows(problem, best, TOL)
    assert certificate.ok and certificate.primal == pytest.approx(optimum)
    assert certificate.kkt["stationarity (intercept)"] < 1e-8
    without_cost = solve_exactly(Problem(problem.model, problem.data))[1]
    domain = DualDomain(problem, cost)
    assert domain.repair(1.01 * best.dual).sum() == pytest.approx(cost, rel=1e-12)
    for solution in without_cost, replace(best, dual=2 * best.dual), Solution(0 * best.coef):
        assert certify_by_rows(problem, solution, 1e-13).dual <= optimum + 1e-8


def test_certify_intercept_cost_of_unbounded_problem():
    problem = Problem.from_data(cr.Model(cr.Quantile(0.5), cr.L2(1)), X, Y)
    problem.intercept_cost = 31.0  # the 60 rows can contribute a slope of only 30
    assert certify_by_rows(problem, Solution(np.zeros(5)), TOL).dual == -math.inf


def test_certify_intercept_cost_below_loss_lower_bound():
    """The loss is 0 and so is the objective, but a lower intercept gains more than it loses."""
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(1)), X, np.zeros(60))
    problem.intercept_cost = 4.0
    assert not is_certified(certify_by_rows, problem, Solution(np.zeros(5)))


@pytest.mark.parametrize("name", ["Poisson", "Gamma", "multinomial"])
def test_iterate_points_are_feasible(name):
    problem, _, best = solve_case(name)
    domain, coef = DualDomain(problem), -best.coef
    scores = problem.data.compute_scores(coef, best.intercept)
    theta = domain.repair(problem.compute_negative_gradient(scores))
    v, (lower, upper) = problem.data.design.rmatmat(theta).ravel(), problem.dual_bounds
    for point, _ in DualProjector(domain, scores).iterate_points(coef.ravel(), theta, v, problem.penalty):
        assert (lower - 1e-14 <= point).all() and (point <= upper + 1e-14).all()
