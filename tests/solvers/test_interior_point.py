"""The interior-point solver, and the bounds that its multipliers prove under Custom terms."""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.driver.loop import solve_problem
from convexreg.problem.problem import Problem
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.interior_point import solutions, systems
from convexreg.solvers.interior_point.cones import NesterovToddScaling, SecondOrderCones
from tests.bank import MODELS, make_classification, make_data, make_regression, parametrize_draws
from tests.solvers.support import SQUARED

COVARIANCE = np.eye(5) + 0.5


CUSTOM = {
    "groups": cr.Custom(lambda w: 8 * (cp.norm2(w[:2]) + cp.norm2(w[2:]))),
    "fused": cr.Custom(lambda w: 5 * cp.norm1(cp.diff(w))),
    "smooth": cr.Custom(lambda w: 9 * cp.sum_squares(cp.diff(w)) + 3),
    "quadratic form": cr.Custom(lambda w: 4 * cp.quad_form(w, COVARIANCE)),
    "tilted": cr.Custom(lambda w: cp.sum_squares(w) - 20 * w[0] - 500),
    "huber": cr.Custom(lambda w: 6 * cp.sum(cp.huber(w, 0.2))),
    "largest": cr.Custom(lambda w: 7 * cp.norm_inf(w)),
    "simplex": cr.Custom(constraints=lambda w: [w >= 0, cp.sum(w) == 1]),
    "near a point": cr.Custom(constraints=lambda w: [cp.norm2(w - 1) <= 0.5]),
    "slack": cr.Custom(constraints=lambda w: [cp.norm1(w) <= 1000]),
}


LOSSES = [cr.Squared(), cr.Logistic(), cr.Hinge(2), cr.Quantile(0.3), cr.EpsilonInsensitive(0.2)]


@pytest.mark.parametrize("name", MODELS)
def test_solve_every_convex_model(name):
    model = MODELS[name]
    X, y = make_data(model)
    fit, reference = cr.solve(model, X, y, solver="interior"), cr.solve(model, X, y, solver="clarabel")
    assert fit.certificate.ok and fit.objective == pytest.approx(reference.objective, rel=2e-6)
    if not model.kernel:
        assert_array_equal(fit.coef == 0, reference.coef == 0)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("name", CUSTOM)
def test_solve_custom_term_has_duality_gap(name, loss):
    model = cr.Model(loss, CUSTOM[name])
    X, y = make_data(model, n=120)
    fit, reference = cr.solve(model, X, y), cr.solve(model, X, y, solver="clarabel", strict=False)
    assert (fit.solver, fit.certificate.verdict, fit.certificate.basis) == ("interior", "optimal", "duality")
    assert fit.objective == pytest.approx(reference.objective, rel=1e-6)
    assert max(fit.certificate.kkt.values()) < 1e-3


@parametrize_draws(
    40,
    name=list(CUSTOM),
    loss=LOSSES,
    extra=[(), (cr.L1(1),), (cr.L2(1),)],
    noise=[1e-9, 1e-3, 1],
    seed=range(99),
)
def test_compute_certificate_perturbed_multipliers_valid_bound(name, loss, extra, noise, seed):
    model, rng = cr.Model(loss, CUSTOM[name], *extra), np.random.default_rng(seed)
    problem = Problem.from_data(model, *make_data(model, seed=seed))
    result = solve_problem(problem, "interior", SolverOptions(1e-9))
    exact, objective = result.solution.conic_multipliers, result.certificate.primal
    perturbed = exact + noise * np.abs(exact).max() * rng.normal(size=exact.size)
    for multipliers in perturbed, exact * (1 + noise), -exact, 0 * exact:
        solution = replace(result.solution, coef=0.9 * result.solution.coef, conic_multipliers=multipliers)
        assert compute_certificate(problem, solution, 1e-6).dual <= objective + 1e-8 * abs(objective)


def test_certify_custom_term_by_gap():
    model, (X, y) = cr.Model(cr.Squared(), CUSTOM["groups"]), make_regression()
    fit = cr.solve(model, X, y)
    assert cr.certify(model, X, y, coef=fit.coef).verdict == "optimal"
    suboptimal = cr.certify(model, X, y, coef=1.01 * fit.coef)
    assert not suboptimal.ok and suboptimal.dual == pytest.approx(fit.objective)


def test_solve_group_norm_exact_zeros():
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: 150 * (cp.norm2(w[:2]) + cp.norm2(w[2:]))))
    assert_array_equal(cr.solve(model, *make_regression()).support, [0, 1])


def test_solve_custom_constraint_all_weights_zero():
    X, y = make_regression()
    fit = cr.solve(cr.Model(SQUARED, cr.Custom(constraints=lambda w: [w >= 0])), X[:, :1], -y)
    assert list(fit.coef) == [0]


def test_as_penalized_ball_with_custom_term():
    X, y = make_regression()
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2Ball(1), CUSTOM["fused"]), X, y)
    assert_allclose(cr.solve(cr.as_penalized(fit), X, y).coef, fit.coef, atol=1e-4)


def test_solve_exponential_cone_uses_conic_solver():
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: -cp.sum(cp.log(w))))
    fit = cr.solve(model, *make_regression())
    assert (fit.solver, fit.certificate.verdict, fit.certificate.basis) == ("clarabel", "optimal", "duality")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("term", [cr.L1(2), cr.L1Ball(3), cr.L2Ball(3)], ids=repr)
def test_solve_cholesky_matches_qr(monkeypatch, storage, term):
    X, y = make_classification(300, 12)
    X, model = storage(X * (np.abs(X) > 1.5)), cr.Model(cr.Hinge(1), term)
    expected = cr.solve(model, X, y)
    monkeypatch.setattr(solutions, "MAX_QR_ONLY_OPERATIONS", 0)
    monkeypatch.setattr(systems, "factorize_qr", None)
    assert cr.solve(model, X, y).objective == pytest.approx(expected.objective, rel=1e-6)


def test_second_order_cones_identities():
    cones, rng = SecondOrderCones(np.array([3, 1, 4])), np.random.default_rng(0)
    slack, dual, d = rng.normal(size=(3, 8))
    slack, dual = slack + 6 * cones.identity, dual + 5 * cones.identity
    W = NesterovToddScaling(cones, slack, dual)
    assert_allclose(W.apply_inverse(W.scaled_point), dual)
    assert_allclose(cones.multiply(slack, cones.divide(d, slack)), d)
    boundary_point = slack - (d + cones.identity) / cones.compute_inverse_max_step(slack, -d - cones.identity)
    distances = [u[0] - np.linalg.norm(u[1:]) for u in np.split(boundary_point, cones.starts[1:])]
    assert min(distances) == pytest.approx(0, abs=1e-12)


def test_solve_hard_margin_names_conflicting_rows():
    X, y = make_classification()
    X[40], y[40] = X[7], -y[7]
    with pytest.raises(cr.NoSolutionError, match="rows 7 and 40"):
        cr.solve(cr.svm(math.inf, cr.RBF(1.0)), X, y)


def test_solve_one_cone_among_many_rows():
    X, y = make_classification(3000, 70)
    X = X * 10 ** np.random.default_rng(0).uniform(-2, 3, 70)
    assert cr.solve(cr.Model(cr.Hinge(60), cr.L2Ball(0.05)), X, y, solver="interior").certificate.ok


def test_solve_unbounded_objective_raises():
    with pytest.raises(cr.NoSolutionError, match="without end"):
        cr.solve(cr.Model(cr.Quantile(0.5), cr.Custom(lambda w: -500 * cp.sum(w))), *make_regression())


SIGNAL_TERMS = {
    "second differences": cr.Custom(lambda w: 20 * cp.norm1(cp.diff(w, 2))),
    "a dense row": cr.Custom(constraints=lambda w: [cp.diff(w) >= 0, cp.sum(w) == 0]),
    "small cones": cr.Custom(lambda w: cp.sum(cp.norm(cp.vstack([cp.diff(w)[1:], cp.diff(w)[:-1]]), axis=0))),
}


@pytest.mark.parametrize("name", SIGNAL_TERMS)
@pytest.mark.parametrize(("intercept", "is_dense"), [("none", False), ("free", True)])
def test_solve_banded_custom_term_without_dense_factorization(name, intercept, is_dense, monkeypatch):
    y = np.cumsum(np.random.default_rng(1).normal(size=500))
    X = np.eye(500) if is_dense else sparse.eye_array(500, format="csr")
    model = cr.Model(cr.Squared(), SIGNAL_TERMS[name], intercept=intercept)
    expected = cr.solve(model, X, y, solver="clarabel", strict=False).objective
    for factorization in "factorize_cholesky", "factorize_qr":
        monkeypatch.setattr(systems, factorization, pytest.fail)
    fit = cr.solve(model, X, y)
    assert (fit.certificate.verdict, fit.objective) == ("optimal", pytest.approx(expected, rel=1e-5))
