"""Batches: paths, targets and row subsets, and the sums over partitions."""

import math
import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import convexreg as cr
from convexreg.certificate.conditions import Condition, DecisiveCondition
from convexreg.certificate.dispatch import certify_solutions
from convexreg.certificate.linear import certify_linear_batch, supports_linear_batch
from convexreg.certificate.merging import merge_certificates
from convexreg.certificate.row_gram import certify_row_combinations
from convexreg.certificate.subsets import certify_row_subsets
from convexreg.certificate.verdict import CertificateBatch, ObjectiveBounds, build_certificate
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.batch import BatchIndex, LeftOutEstimates, ProblemBatch, SolutionBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import MODELS, make_classification, make_data, make_regression
from tests.certificate.helpers import (
    SMOOTH,
    TOL,
    build_model,
    certify_by_batch,
    certify_by_rows,
    certify_by_sums,
    compute_objective,
    is_certified,
    solve_bank_problem,
    solve_exactly,
)


def test_certify_linear_batch_reads_negative_weights():
    X, y = make_regression(20, 40)
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L1(20)), X, -y)
    optimum, best = solve_exactly(problem)
    assert best.coef.min() < 0 and np.count_nonzero(best.coef) < 10
    assert certify_by_batch(problem, best, TOL).primal == pytest.approx(optimum)


@pytest.mark.parametrize("sign", [1, -1])
def test_certify_linear_batch_many_zero_columns(sign):
    X, y = make_regression(n=20)
    problem = Problem.from_data(build_model(cr.L1(5)), np.pad(X, ((0, 0), (0, 200))), y)
    optimum, best = solve_exactly(problem)
    assert certify_by_batch(problem, best, TOL).primal == pytest.approx(optimum)
    assert not is_certified(certify_by_batch, problem, Solution(np.append(best.coef[:-1], sign)))


@pytest.mark.parametrize("distance", [1e-3, 1e-9, 1e-12])
def test_certify_linear_batch_nearly_equal_columns(distance):
    x, hidden, noise = np.random.default_rng(0).normal(size=(3, 50))
    problem = Problem.from_data(build_model(), np.c_[x, x + distance * hidden], x + hidden + noise)
    for tol in TOL, 0.1:
        assert not is_certified(
            certify_by_batch, problem, Solution(np.array([problem.data.y @ x / (x @ x), 0])), tol
        )


def test_certify_linear_batch_equal_columns():
    problem, best = (
        Problem.from_data(build_model(), np.ones((4, 2)), [0, 1, 1, 2]),
        Solution(np.array([0.5, 0.5])),
    )
    assert not is_certified(certify_by_batch, problem, best) and is_certified(certify_by_rows, problem, best)


def test_certify_linear_batch_ill_conditioned_refit():
    """The columns' Gram matrix has a Cholesky factor, but too few correct digits for a bound."""
    x, hidden, noise = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 3)))[0].T
    problem = Problem.from_data(build_model(), np.c_[x, x + 1e-5 * hidden], x + noise)
    best = Solution(np.array([1.0, 0.0]))
    assert not is_certified(certify_by_batch, problem, best) and is_certified(certify_by_rows, problem, best)


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-6])
def test_certify_linear_batch_loss_below_rounding(noise):
    for seed in range(10):
        problem = Problem.from_data(MODELS["least squares"], *make_regression(seed=seed, noise=noise))
        solution = solve_problem(problem, "auto", build_solver_options(TOL)).solution
        assert not is_certified(certify_by_batch, problem, solution, 0.01)
        assert is_certified(certify_by_rows, problem, solution, 0.01) or not noise


def test_certify_linear_batch_lam_below_rounding():
    X, y = make_regression()
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L1(1e-12)), X, y)
    best = solve_exactly(unpenalized := Problem(MODELS["least squares"], problem.data))[1]
    assert is_certified(certify_by_batch, unpenalized, best) and not is_certified(
        certify_by_batch, problem, best, 0.5
    )


def test_certify_row_sums_reports_slackness():
    problem, _, best = solve_bank_problem("svm")
    name = "complementary slackness (sum over rows)"
    assert certify_by_sums(problem, best, TOL).kkt[name] < 1e-8
    assert certify_by_sums(problem, replace(best, intercept=best.intercept + 0.5), TOL).kkt[name] > 0.01


@pytest.mark.parametrize(
    ("name", "shape"), [*product(SMOOTH, [(60, 5), (8, 5)]), ("lasso with factors", (60, 5))]
)
def test_certify_linear_batch_path_matches_single_certificates(name, shape, monkeypatch):
    monkeypatch.setattr("convexreg.certificate.linear.CHUNK_SCORES", 2 * shape[0])
    model = MODELS[name]
    data = Problem.from_data(model, *make_data(model, *shape)).data
    problems = [Problem(model.with_strength(factor * model.strength.value), data) for factor in (1, 0.9, 0.8)]
    solutions = [solve_exactly(problem)[1] for problem in problems]
    solutions[1] = replace(solutions[1], coef=solutions[1].coef + 0.1)
    coef, intercept = (
        np.array([getattr(each, name) for each in solutions]) for name in ("coef", "intercept")
    )
    penalty = CombinedPenalty.stack([problem.penalty for problem in problems])
    batch = pickle.loads(pickle.dumps(certify_linear_batch(problems[0], penalty, coef, intercept, TOL)))
    assert batch.ok.tolist() == [True, False, True]
    for certificate, problem, solution in zip(batch, problems, solutions, strict=True):
        expected = certify_by_rows(problem, solution, TOL)
        assert certificate.primal == pytest.approx(expected.primal, rel=1e-10)
        assert certificate.kkt.keys() == expected.kkt.keys()
        if certificate.ok:
            assert certificate.multipliers == pytest.approx(expected.multipliers, rel=1e-4)
            assert max(certificate.kkt.values()) < 1e-5
    assert batch.take(np.array([2, 0]))[0].kkt == batch[2].kkt
    restored = pickle.loads(pickle.dumps(batch[2]))
    assert restored.kkt == batch[2].kkt and restored.evidence.coef.shape == (5,)


def test_certify_linear_batch_zero_budget_in_stack():
    problem, optimum, _ = solve_bank_problem("L1 ball")
    penalty = CombinedPenalty.stack([replace(problem.penalty, l1_budget=0.0), problem.penalty])
    intercept = problem.data.compute_optimal_intercept(np.zeros((2, 5)))
    batch = certify_linear_batch(problem, penalty, np.zeros((2, 5)), intercept, TOL)
    assert not batch.ok[1] and batch.dual[1] <= optimum


@pytest.mark.parametrize("intercept", ["free", "none"])
@pytest.mark.parametrize("shape", [(60, 5), (20, 40)], ids=["tall", "wide"])
@pytest.mark.parametrize("term", [cr.L2(3), cr.L1(3)], ids=repr)
def test_certify_linear_batch_targets_match_single_certificates(term, shape, intercept):
    (X, y), rng = make_regression(*shape), np.random.default_rng(0)
    first = Problem.from_data(
        cr.Model(cr.Squared(), term, intercept=intercept), X, y, rng.uniform(1, 2, len(y))
    )
    targets = np.array([[1e-3], [1], [30]]) * (y + rng.normal(size=(3, len(y))))
    problems = [Problem(first.model, first.data.replace_targets(each)) for each in targets]
    solutions = [solve_exactly(problem)[1] for problem in problems]
    solutions[2] = replace(solutions[2], coef=0.99 * solutions[2].coef)
    coef, bias = (np.array([getattr(each, name) for each in solutions]) for name in ("coef", "intercept"))
    batch = certify_linear_batch(first, first.penalty, coef, bias, TOL, targets)
    assert batch.ok.tolist() == [True, True, False]
    for certificate, problem, solution in zip(batch, problems, solutions, strict=True):
        expected = certify_by_batch(problem, solution, TOL)
        assert (certificate.primal, certificate.dual) == pytest.approx((expected.primal, expected.dual))
        assert certificate.kkt == pytest.approx(expected.kkt, abs=1e-9)


@pytest.mark.parametrize("name", ["ridge", "lasso", "logistic L1 ball", "logistic L2"])
def test_certify_linear_batch_sample_weights_match_single_certificates(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    data, weights = Problem.from_data(model, *make_data(model)).data, rng.poisson(1.0, (2, 60)).astype(float)
    problems = [
        Problem(model, data.take_rows(np.flatnonzero(each), sample_weight=each[each > 0])) for each in weights
    ]
    best = solve_exactly(problems[0])[1]
    first, coef, intercept = Problem(model, data), np.tile(best.coef, (2, 1)), np.full(2, best.intercept)
    batch = certify_linear_batch(first, first.penalty, coef, intercept, TOL, sample_weight=weights)
    assert batch.ok.tolist() == [True, False] and batch.dual[1] <= solve_exactly(problems[1])[0]
    assert batch.primal == pytest.approx([compute_objective(problem, best) for problem in problems])


def test_certify_linear_batch_objective_with_forbidden_intercept():
    problem = Problem.from_data(build_model(cr.L2(1)), *make_regression())
    solution = Solution(np.ones(5), 0.7)
    assert certify_by_batch(problem, solution, TOL).primal == pytest.approx(
        compute_objective(problem, solution)
    )


@pytest.mark.parametrize("name", ["svm", "kernel ridge", "fused"])
def test_certify_linear_batch_unsupported_problem(name):
    problem, _, best = solve_bank_problem(name)
    with pytest.raises(ValueError, match="does not support"):
        certify_by_batch(problem, best, TOL)


@pytest.mark.parametrize("offset", [None, np.linspace(-1, 1, 60)], ids=["no offset", "offset"])
@pytest.mark.parametrize("kernel", [None, cr.RBF(0.2)], ids=repr)
def test_certify_row_subsets_matches_single_certificate(kernel, offset):
    (X, y), model = make_classification(), cr.svm(0.5, kernel)
    rows, weights = np.flatnonzero(np.arange(60) % 4), 1.0 + np.arange(60) % 3
    full = Problem.from_data(model, X, y, weights, offset)
    subset = Problem(model, full.data.take_rows(rows))
    optimum, best = solve_exactly(subset)

    def certify_padded(factor, intercept=best.intercept, dual=best.dual):
        def pad(values):
            return np.pad(values, (0, 3))[None]

        coef = pad(factor * best.coef) if kernel else factor * best.coef[None]
        arrays = pad(rows), pad(y[rows]), pad(weights[rows]), coef, np.array([intercept]), pad(factor * dual)
        return certify_row_subsets(full, *arrays, TOL)[0]

    factor = 1 - 1e-7
    expected = certify_by_rows(subset, Solution(factor * best.coef, best.intercept, factor * best.dual), TOL)
    certificate = certify_padded(factor)
    assert certificate.ok and certificate.kernel_norm == pytest.approx(expected.kernel_norm)
    assert (certificate.primal, certificate.dual) == pytest.approx(
        (expected.primal, expected.dual), rel=1e-12
    )
    assert certificate.kkt == pytest.approx(expected.kkt, abs=1e-10)
    assert_frame_equal(certificate.table(), expected.table())
    assert not certify_padded(1 - 1e-7 * 3 * TOL / certificate.gap).ok
    assert not certify_padded(1.0, math.nan).ok
    assert certify_padded(0.0, dual=0 * best.dual).dual <= optimum
    saturated = np.clip(1e3 * y[rows], *subset.dual_bounds)  # far from 2·lam·coef, with a high dual value
    assert certify_padded(1.0, dual=saturated).dual <= optimum


def test_merge_certificates_mixed_parts():
    def build_batch(*duals):
        ones = np.ones(len(duals))
        return CertificateBatch.from_bounds(ObjectiveBounds(ones, np.array(duals), ones, 0.0), TOL)

    single = build_certificate(ObjectiveBounds(2.0, 2.0, 2.0, 0.0), {"a": Condition(0.5)}, TOL)
    merged = merge_certificates([single, build_batch(1.0, 1 - 1e-7), build_batch()])
    assert (merged.verdict, merged.primal, merged.kkt) == ("optimal", 4.0, {"a": 0.5})
    assert merged.gap == pytest.approx(1e-7)
    for dual in 0.9, math.nan:
        assert not merge_certificates([single, build_batch(1.0, dual, 1.0)]).ok
    infeasible = build_certificate(ObjectiveBounds(2.0, 2.0, 2.0, 0.0), {"a": DecisiveCondition(0.5)}, TOL)
    assert not merge_certificates([build_batch(1 - 1e-7), infeasible]).ok


def build_wide_targets(X, lam):
    """Return a ridge problem, two targets, and their exact coefficients per row and intercepts."""
    targets = np.random.default_rng(0).normal(size=(2, len(X))) + 3
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(lam)), X, targets[0])
    X, ones = problem.data.design.matrix, np.ones((len(X), 1))
    system = np.block([[X @ X.T + lam * np.eye(len(X)), ones], [ones.T, 0]])
    solutions = np.linalg.solve(system, np.pad(targets, ((0, 0), (0, 1))).T).T
    return problem, targets, solutions[:, :-1], solutions[:, -1]


def test_certify_row_combinations_matches_rows():
    problem, targets, row_coef, intercept = build_wide_targets(make_regression(20, 40)[0], 30.0)
    X = problem.data.design

    def certify_both(row_coef, intercept):
        expected = certify_linear_batch(problem, problem.penalty, row_coef @ X, intercept, TOL, targets)
        batch = certify_row_combinations(problem, row_coef, row_coef @ X, intercept, targets, TOL)
        assert batch.primal == pytest.approx(expected.primal)
        return batch

    optimal = certify_both(row_coef, intercept)
    assert optimal.ok.all()
    for shift in 1e-3, 0.03, -0.03:
        unbalanced = certify_both(row_coef + shift * (row_coef > 0), intercept)
        assert not unbalanced.ok.any() and (unbalanced.dual <= optimal.primal).all()
    assert (
        certify_both(np.abs(row_coef) * np.sign(targets - 3) + 0.01, intercept).dual <= optimal.primal
    ).all()


def test_certify_row_combinations_loss_below_rounding():
    X = make_regression(20, 40)[0] * np.r_[1e7, np.ones(39)]
    problem, targets, row_coef, intercept = build_wide_targets(X, 1.0)
    batch = certify_row_combinations(
        problem, row_coef, row_coef @ problem.data.design, intercept, targets, TOL
    )
    error = np.abs(row_coef) @ np.abs(X[:, 0]) * np.linalg.norm(X[:, 0]) * np.finfo(float).eps
    assert (batch.primal - batch.dual > error**2).all()


def test_certify_solutions_path_with_different_losses():
    models = [cr.Model(cr.SquaredHinge(C), cr.L2(1)) for C in (1, 2)]
    data = Problem.from_data(models[0], *make_classification()).data
    best = solve_exactly(Problem(models[0], data))[1]
    assert certify_solutions(ProblemBatch(data, models), SolutionBatch.from_path([best, best]), TOL) is None


def test_certify_solutions_left_out_estimates():
    problem = solve_bank_problem("ridge")[0]
    batch, ones = ProblemBatch(problem.data, [problem.model]), np.ones((1, 1, 2))
    index = BatchIndex(slice(None), slice(None), slice(2))
    chunk = LeftOutEstimates(index, ones, ones, ones * [0.7 * TOL, 1.3 * TOL])
    assert certify_solutions(batch, chunk, TOL).ok.ravel().tolist() == [True, False]


def test_supports_linear_batch_general_penalty():
    assert not supports_linear_batch(
        Problem.from_data(cr.Model(cr.Squared(), cr.GroupL1(1)), *make_regression())
    )


def test_certify_linear_batch_small_target_beside_large_one():
    """The first target's floor is far above the second one's objective."""
    X, y = make_regression(20, 40)
    problem = Problem.from_data(build_model(cr.L2(1)), X, 1e12 * y)
    batch = certify_linear_batch(problem, problem.penalty, np.zeros((1, 40)), np.zeros(1), TOL, y[None])
    assert not batch.ok[0]


def test_certify_row_combinations_allows_for_repair_of_dual():
    """w is 0, but that says nothing of Xᵀθ once Σθ = 0 is enforced."""
    X, targets = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 0, 0]]), np.array([[1.0, 0.1, -1.1]])
    problem = Problem.from_data(cr.Model(cr.Squared(), cr.L2(0.01)), X, targets[0])
    row_coef = np.array([[100.0, 100, -50]])
    theta = 0.02 * row_coef[0] * [0.25, 0.25, 1]
    batch = certify_row_combinations(problem, row_coef, np.zeros((1, 3)), np.zeros(1), targets, TOL)
    assert batch.dual[0] < theta @ targets[0] - theta @ theta / 4 - 0.1
