"""The allowances for rounding, in scores, kernel values and explicit features."""

from dataclasses import replace

import numpy as np
import pytest

import convexreg as cr
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.features import add_feature_rounding
from convexreg.certificate.kernel import bound_kernel_correlations
from convexreg.certificate.rounding import compute_rounded_loss, estimate_kernel_rounding
from convexreg.certificate.subsets import certify_row_subsets
from convexreg.certificate.verdict import ObjectiveBounds, build_certificate, weaken_certificate
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import MODELS, make_classification, make_regression
from tests.certificate.helpers import (
    IDENTITY,
    TOL,
    build_model,
    certify_by_batch,
    certify_by_rows,
    is_certified,
    solve_bank_problem,
    solve_exactly,
)
from tests.soundness.exact import solve_kernel_ridge


def test_certify_exact_and_nearly_exact_fit():
    X, _ = make_regression()
    w = np.array([0.3, -0.7, 0.1, 1.1, 0.9])
    for loss in cr.Squared(), cr.Quantile(0.5):
        problem = Problem.from_data(build_model(loss=loss), X, X @ w)
        assert is_certified(certify_by_rows, problem, Solution(w * (1 + 4e-16)))
        assert not is_certified(certify_by_rows, problem, Solution(w * (1 + 1e-9)))


def test_certify_huge_cancelling_weights():
    x = np.array([1.0, 2, -1, 4])
    problem = Problem.from_data(build_model(loss=cr.Quantile(0.5)), np.c_[x, x], x)
    assert is_certified(certify_by_rows, problem, Solution(np.array([2.0**46 + 1, -(2.0**46)])))
    assert not is_certified(certify_by_rows, problem, Solution(np.array([2.0**46 + 1.0625, -(2.0**46)])))


def build_cancelling_kernel(size, precomputed=False):
    """w = 1 is the difference of two rows' huge features."""
    x, y = np.array([size + 1, size - 1]), np.array([1, -1])
    kernel, X = (cr.Precomputed(), np.outer(x, x)) if precomputed else (cr.Polynomial(1, coef0=0), x)
    return Problem.from_data(cr.svm(1, kernel), X, y), Solution(y / 2, -size, y / 2)


def test_certify_huge_cancelling_kernel_values():
    assert is_certified(certify_by_rows, *build_cancelling_kernel(2.0**8))
    assert not is_certified(certify_by_rows, *build_cancelling_kernel(2.0**20))


def test_certify_indefinite_precomputed_kernel():
    """An eigenvalue of −δ could move this objective by δ/2 of itself, and 0.1% is the limit."""
    problem, best = build_cancelling_kernel(4.0, precomputed=True)
    for delta in 1e-3, 4e-3:
        indefinite = Problem(problem.model, replace(problem.data, indefiniteness=delta))
        assert is_certified(certify_by_rows, indefinite, best) == (delta < 2e-3)


def test_estimate_kernel_rounding_distant_rbf_rows():
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = np.r_[50 + rng.normal(size=(2, 1)) / 10, [[-50], [-51]]]
        problem, c = Problem.from_data(cr.svm(1, cr.RBF(1)), X, [1, -1, 1, -1]), np.array([1.0, -1, 0, 0])
        error = c @ (problem.data.kernel_matrix @ c - np.exp(-((X - X.T) ** 2)) @ c)
        assert abs(error) <= 100 * estimate_kernel_rounding(problem, c, c)


@pytest.mark.parametrize("name", ["svm, RBF", "kernel logistic"])
def test_certify_kernel_bound_matches_formula(name):
    (problem, _, best), rng = solve_bank_problem(name), np.random.default_rng(0)
    K, lam, s = problem.data.kernel_matrix.to_dense(), problem.penalty.l2, problem.data.sample_weight
    theta = DualDomain(problem).repair(2 * lam * best.coef + 0.03 * rng.normal(size=60))
    certificate = certify_by_rows(problem, Solution(best.coef, 0.3, theta), 1e-12)
    primal = problem.compute_loss(K @ best.coef + 0.3) + lam * best.coef @ K @ best.coef
    dual = s @ problem.loss.compute_dual_value(problem.data.y, theta / s) - theta @ K @ theta / (4 * lam)
    assert (certificate.primal, certificate.dual) == pytest.approx((primal, dual))


def test_certify_kernel_coef_on_zero_weight_row():
    (X, y), weights = make_classification(), np.r_[0, np.ones(59)]
    fit = cr.solve(MODELS["svm, RBF"], X, y, sample_weight=weights)
    assert cr.certify(fit.model, X, y, coef=fit.dual * y, sample_weight=weights).ok
    with pytest.raises(cr.InputError, match="sample_weight is zero"):
        cr.certify(fit.model, X, y, coef=fit.dual * y + 1e3 * (weights == 0), sample_weight=weights)


def test_certify_kernel_norm_hidden_by_rounding():
    """The huge weights cancel to the last bit, so cᵀKc comes out as that of the solution without them."""
    X, y = np.array([[1.0], [1.0], [-1.0]]), np.array([1.0, 1.0, -1.0])
    model = cr.Model(cr.Squared(), cr.L2Ball(2), kernel=cr.Precomputed(), intercept="none")
    small, huge = (cr.certify(model, X @ X.T, y, coef=[size, -size, -1]) for size in (0, 2.0**40))
    assert small.ok and huge.primal == small.primal and huge.kkt["primal feasibility (L2Ball)"] > 1


@pytest.mark.parametrize(
    ("offset", "spread", "columns", "degree", "certified"),
    [
        (1e4, 1, 1, 3, None),
        (0, 1e4, 2, 4, True),
        (300, 10, 2, 3, True),
        (1.7e9, 3600, 1, 3, False),
        (1.7e9, 3600, 1, 4, False),
        (1e5, 1, 1, 5, False),
        (1e4, 1, 2, 4, False),
        (2000, 10, 2, 5, False),
        (1e6, 1, 4, 4, False),
    ],
)
def test_solve_polynomial_far_from_origin(offset, spread, columns, degree, certified):
    U = np.random.default_rng(0).uniform(-1, 1, (30, columns))
    X, y, kernel = offset + spread * U, np.sin(3 * U[:, 0]) + U[:, -1] ** 2, cr.Polynomial(degree)
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1), kernel=kernel), X, y, strict=False, time_limit=2)
    best = solve_kernel_ridge(kernel, X, y, np.ones(30), 1.0, "free")
    assert fit.certificate.dual <= best * (1 + 1e-9) and certified in (None, fit.certificate.ok)
    assert not fit.certificate.ok or fit.objective == pytest.approx(best, rel=1e-6)


def test_weaken_certificate_keeps_gap():
    certificate = build_certificate(ObjectiveBounds(1.0, 1 - 0.6 * TOL, 1.0, 0.0), {}, TOL)
    assert weaken_certificate(certificate, 0.3 * TOL, 1.0).ok
    assert not weaken_certificate(certificate, 0.6 * TOL, 1.0).ok


def test_add_feature_rounding_cancelling_terms():
    X, y = make_regression()
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(1)), X, y)
    best = solve_exactly(problem)[1]
    certificate, theta = (
        certify_by_rows(problem, best, TOL),
        problem.compute_negative_gradient(problem.data.compute_scores(best.coef, best.intercept)),
    )
    assert add_feature_rounding(certificate, problem, 1e12 * best.coef, theta, 3).verdict == "failed"
    weakened = add_feature_rounding(certificate, problem, 1e7 * best.coef, theta, 3)
    assert (
        weakened.gap == pytest.approx(1 - weakened.dual / weakened.primal, rel=1e-3) and weakened.gap > 1e-9
    )


@pytest.mark.parametrize("shape", [(30, 4), (4, 30)], ids=["tall", "wide"])
def test_add_feature_rounding_huge_repeated_features(shape):
    X, y = make_regression(*shape)
    huge = 1e16 * X[:, [0]]
    for second, is_valid in (1e16 * X[:, [1]], True), (huge, False):
        problem = Problem.from_data(
            cr.Model(cr.Squared(), cr.L2(1), intercept="none"), np.c_[huge, second, X[:, 2:]], y
        )
        certificate = build_certificate(ObjectiveBounds(1.0, 1.0, 1.0, 0.0), {}, TOL)
        assert (add_feature_rounding(certificate, problem, np.zeros(shape[1]), y / 10, 3).ok) == is_valid


@pytest.mark.parametrize("offset", np.geomspace(1e5, 1e9, 6))
def test_certify_dual_norm_lost_in_rounding(offset):
    u = np.linspace(-1, 1, 40)
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(1), kernel=cr.Polynomial(3)), offset + u, u)
    assert certify_by_rows(problem, Solution(np.zeros(40)), TOL).gap > 0.5


def test_certify_kernel_rounding_in_both_objectives():
    x, y = np.array([2.0**12 + 1, 2.0**12 - 1]), np.array([1, -1])
    problem, c = Problem.from_data(cr.svm(1, cr.Precomputed()), np.outer(x, x), y), np.array([0.5, -0.5])
    certificate = certify_by_rows(problem, Solution(c, -(2.0**12), c), TOL)
    assert certificate.primal - certificate.dual == pytest.approx(
        estimate_kernel_rounding(problem, c, c), rel=1e-3
    )


def test_certify_slack_kernel_ball_on_duplicate_rows():
    x, y = np.arange(30.0) % 5, np.random.default_rng(0).normal(size=30)
    problem = Problem.from_data(
        cr.Model(cr.Squared(), cr.L2Ball(1e8), kernel=cr.RBF(30), intercept="none"), x, y
    )
    means = np.r_[y.reshape(6, 5).mean(axis=0), np.zeros(25)]
    assert (
        certify_by_rows(problem, Solution(means), TOL).ok
        and certify_by_rows(problem, Solution(0 * means), TOL).gap > 0.01
    )
    centred = Problem.from_data(problem.model, x, y - y.mean())
    assert certify_by_rows(centred, Solution(0 * means), TOL).gap > 0.01


def test_certify_precomputed_ball_uses_full_dual_norm():
    X, y = make_regression(30, 3)
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2Ball(2), kernel=cr.Precomputed()), X @ X.T, y)
    assert certify_by_rows(problem, Solution(np.zeros(30)), TOL).dual <= solve_exactly(problem)[0]


@pytest.mark.parametrize("certify", [certify_by_rows, certify_by_batch])
def test_certify_huge_offset_proves_nothing(certify):
    X, y = make_classification()
    for shift, ok in (1e3, True), (1e12, False):
        problem = Problem.from_data(MODELS["logistic L2"], X, y, offset=np.full(60, shift))
        best = solve_exactly(Problem.from_data(problem.model, X, y))[1]
        certificate = certify(problem, replace(best, intercept=best.intercept - shift), TOL)
        assert certificate.ok == ok and (ok or certificate.gap > 1e-4)


def test_bound_kernel_correlations_adds_rounding():
    problem, best = build_cancelling_kernel(2.0**20)
    error = estimate_kernel_rounding(problem, best.dual, best.dual)
    assert bound_kernel_correlations(problem, np.zeros(2), best.dual)[1] ** 2 == pytest.approx(error)


def test_certify_zero_objective_under_kernel_ball():
    """The solver's dual point is inexact, but an objective of 0 needs only the loss's lower bound."""
    problem = Problem.from_data(
        cr.Model(cr.Hinge(1), cr.L2Ball(9), kernel=cr.Polynomial(1, coef0=0)), [1, -1], [1, -1]
    )
    coef = np.array([1.0, -1.0])
    assert is_certified(certify_by_rows, problem, Solution(coef, 0.0, 1e-9 * coef))


def test_compute_rounded_loss_keeps_error_above_rounding():
    problem = Problem.from_data(build_model(loss=cr.Quantile(0.5)), IDENTITY, [1, 1, 1])
    scores = np.array([1, 1, 1 + 1e-12])
    assert compute_rounded_loss(problem, scores, scores) > 0


@pytest.mark.parametrize(
    ("size", "indefiniteness", "ok"), [(4.0, 1e-3, True), (4.0, 4e-3, False), (2.0**20, 0, False)]
)
def test_certify_row_subsets_kernel_allowances(size, indefiniteness, ok):
    problem, best = build_cancelling_kernel(size, precomputed=True)
    problem = Problem(problem.model, replace(problem.data, indefiniteness=indefiniteness))
    y, coef, intercept = problem.data.y[None], best.coef[None], np.array([best.intercept])
    assert certify_row_subsets(problem, None, y, np.ones((1, 2)), coef, intercept, coef, TOL).ok[0] == ok


def test_certify_kernel_norm_excludes_intercept():
    problem, coef = solve_bank_problem("svm, RBF")[0], np.full(60, 0.1)
    expected = coef @ problem.data.kernel_matrix.to_dense() @ coef
    assert certify_by_rows(problem, Solution(coef, 3.0), TOL).kernel_norm == pytest.approx(expected)
