"""The bounds for problems that lack one row."""

import math

import numpy as np
import pytest

import convexreg as cr
from convexreg.certificate.leave_one_out import certify_downdates, certify_kernel_folds
from convexreg.certificate.rounding import estimate_product_rounding
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import MODELS, make_classification, make_regression
from tests.certificate.helpers import (
    TOL,
    UNPENALIZED,
    build_model,
    certify_by_batch,
    certify_by_rows,
    compute_objective,
    solve_exactly,
)


def drop_first_row(model, X, y):
    """Return the optimum and the weights without row 0, and a function that certifies any weights for it.

    That function returns their certificate from a downdate, and their objective from the remaining rows.
    """
    full, reduced = Problem.from_data(model, X, y), Problem.from_data(model, X[1:], y[1:])
    scale = math.sqrt(len(y) / (len(y) - 1)) if full.data.has_free_intercept else 1.0
    means = full.data.moments.means
    row, target = (
        scale * (full.data.design.to_dense()[:1] - means[:-1]),
        scale * (full.data.y[:1] - means[-1]),
    )
    optimum, best = solve_exactly(reduced)

    def certify_coef(w, tol=TOL):
        objective = compute_objective(reduced, Solution(w, reduced.data.compute_optimal_intercept(w)))
        return certify_downdates(full, w[None], row, target, tol)[0], objective

    return optimum, best.coef, certify_coef


@pytest.mark.parametrize("name", ["ridge", "lasso", "L1 ball", "held weights", *UNPENALIZED])
@pytest.mark.parametrize("leverage", [1, 30])
def test_certify_downdates_never_understates_gap(name, leverage):
    (X, y), rng = make_regression(), np.random.default_rng(0)
    X[0] *= leverage
    X[:, 1] += 2 * X[:, 0]
    optimum, best, certify_coef = drop_first_row(MODELS[name], X, y)
    assert certify_coef(best)[0].ok
    for size in np.repeat([1e-4, 0.01, 0.3], 8):
        certificate, value = certify_coef(best * (1 - size * rng.random(5) * (rng.random(5) < 0.5)))
        assert certificate.gap >= 1 - optimum / value - 1e-12


@pytest.mark.parametrize("unit", [1e-6, 1])
@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_certify_downdates_matches_smaller_problem(name, unit):
    (X, y), model = make_regression(), MODELS[name].with_strength(8 if name == "ridge" else 20 * unit)
    _, best, certify_coef = drop_first_row(model, X, unit * y)
    reduced, w = Problem.from_data(model, X[1:], unit * y[1:]), 0.99 * best
    assert certify_coef(w)[0].primal == pytest.approx(certify_coef(w)[1], rel=1e-9)
    assert certify_coef(w)[0].gap == pytest.approx(
        certify_by_batch(reduced, Solution(w, reduced.data.compute_optimal_intercept(w)), 1.0).gap
    )


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (build_model(), [[40], [1], [1]]),
        (build_model(cr.L1(1e-6, factors=[0, 1])), [[0, 0], [1.001, 1], [-0.999, -1]]),
        (build_model(cr.Bounds(lower=0)), [[0], [1], [1]]),
    ],
    ids=["dominant left-out row", "gain through a penalized column", "weight at a bound"],
)
def test_certify_downdates_small_unpenalized_gradient(model, X):
    optimum, best, certify_coef = drop_first_row(model, np.array(X), np.array([0.0, 1, 1]))
    certificate, value = certify_coef(0 * best)
    assert certificate.gap >= 1 - optimum / value - 1e-12 > 0.99


@pytest.mark.parametrize("term", [cr.L1Ball(2), cr.Bounds(upper=1), cr.Bounds(lower=-0.5)], ids=repr)
def test_certify_downdates_infeasible(term):
    _, best, certify_coef = drop_first_row(cr.Model(cr.Squared(), cr.L2(1), term), *make_regression())
    certificate = certify_coef(best * (1 + 1e-4), 1e-5)[0]
    assert certify_coef(best)[0].ok and not certificate.ok
    assert certificate.max_violation == pytest.approx(1e-4, rel=1e-3)


def test_certify_downdates_below_rounding():
    X, y = make_regression()
    _, best, certify_coef = drop_first_row(MODELS["least squares"], np.c_[X, X[:, 0] + 1e-6 * X[::-1, 1]], y)
    assert certify_coef(best)[0].gap >= 1
    for model, rows, target in [
        (cr.Model(cr.Squared(), cr.L2(1e-12)), *make_regression(noise=1e-6)),
        (cr.Model(cr.Squared(), cr.L1(1e-12)), X, y),
    ]:
        _, best, certify_coef = drop_first_row(model, rows, target)
        assert certify_coef(best)[0].gap > 0.1


def test_certify_downdates_loss_rounding_allowance():
    """The loss is a difference of terms of up to size², whose factors in the two objectives sum to 4."""
    model, (X, y) = cr.Model(cr.Squared(), cr.L2(1e-10)), make_regression(noise=1e-6)
    _, best, certify_coef = drop_first_row(model, X, y)
    (certificate, value), data = certify_coef(best), Problem.from_data(model, X, y).data
    size = np.linalg.norm(data.y) + np.abs(best) @ data.column_norms
    assert certificate.gap * value >= 4 * estimate_product_rounding(data) * size**2


@pytest.mark.parametrize("C", [1e-6, 1.0])
def test_certify_kernel_folds_conditions(C):
    (X, y), model = make_classification(), cr.svm(C, cr.RBF(0.2))
    full = Problem.from_data(model, X, y)
    full_solution = solve_exactly(full)[1]
    row = np.argmin(y * full.data.compute_scores(full_solution.coef, full_solution.intercept))
    mask = np.arange(60) != row
    reduced = Problem.from_data(model, X[mask], y[mask])
    optimum, best = solve_exactly(reduced)

    def certify_fold(coef, left_out_coef=0.0):
        coef, intercept = np.insert(coef, row, left_out_coef)[None], np.array([best.intercept])
        return certify_kernel_folds(full, coef, intercept, np.array([row]), TOL)[1][0]

    assert certify_fold(best.coef).gap < 1e-8
    shrunk = Solution(0.9 * best.coef, best.intercept, 0.9 * best.coef)
    assert certify_fold(shrunk.coef).gap == pytest.approx(certify_by_rows(reduced, shrunk, TOL).gap)
    positive, negative = (C * (y[mask] == label) / np.sum(y[mask] == label) for label in (1, -1))
    first_positive, first_negative = (C * np.eye(59)[each.argmax()] for each in (positive, negative))
    small, opposite = 1e-3 * best.coef, negative if y[row] > 0 else positive
    for certificate in (
        certify_fold(small + 2 * first_positive - 2 * negative),
        certify_fold(small - 2 * first_negative + 2 * positive),
        certify_fold(small - 1e-3 * y[row] * opposite, left_out_coef=1e-3 * C * y[row]),
    ):
        assert certificate.max_violation > 0.1 and certificate.dual <= optimum
    for label_weights in positive, -negative:  # an unbalanced dual point has a higher dual value
        unbalanced = np.clip(best.coef + 20 * label_weights, -C, C)
        assert certify_fold(unbalanced).dual <= optimum


def test_certify_downdates_row_that_dominates_a_column():
    _, best, certify_coef = drop_first_row(build_model(cr.L2(1)), np.array([[100.0], [1], [1]]), np.ones(3))
    assert certify_coef(best)[0].gap == math.inf


def test_certify_kernel_folds_rounding_allowance():
    for size, is_valid in (2.0**8, True), (2.0**20, False):
        x, y = np.array([size + 1, size - 1, size]), np.array([1, -1, 1])
        problem = Problem.from_data(cr.svm(1, cr.Precomputed()), np.outer(x, x), y)
        _, batch = certify_kernel_folds(
            problem, np.array([[0.5, -0.5, 0]]), np.array([-size]), np.array([2]), TOL
        )
        assert batch.ok[0] == is_valid


@pytest.mark.parametrize("intercept", ["free", "penalized"])
def test_certify_kernel_folds_scores(intercept):
    X, y = make_classification()
    problem = Problem.from_data(cr.svm(1, cr.RBF(0.2), intercept=intercept), X, y)
    best = solve_exactly(problem)[1]
    row = np.flatnonzero(best.coef == 0)[:1]
    z, batch = certify_kernel_folds(problem, best.coef[None], np.array([best.intercept]), row, 1e-8)
    assert z == pytest.approx(problem.data.compute_scores(best.coef, best.intercept)[row]) and batch.ok[0]


def test_certify_downdates_nearly_dependent_unpenalized_columns():
    x, hidden, noise = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 3)))[0].T
    X, y = np.pad(np.c_[x, x + 1e-5 * hidden], ((1, 0), (0, 0))), np.r_[0, x + noise]
    assert not drop_first_row(build_model(), X, y)[2](np.array([1.0, 0]))[0].ok
