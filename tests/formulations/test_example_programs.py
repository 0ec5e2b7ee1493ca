"""Regression and SVM programs in the styles of tutorials and course notes."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from tests.formulations.support import check_against_clarabel


def write_ridge_with_helper_functions(rng):
    def loss(features, targets, beta):
        return cp.pnorm(cp.matmul(features, beta) - targets, p=2) ** 2

    def regularizer(beta):
        return cp.pnorm(beta, p=2) ** 2

    features, targets = rng.normal(size=(60, 8)), rng.normal(size=60)
    beta, strength = cp.Variable(8), cp.Parameter(nonneg=True)
    strength.value = 0.7
    return cp.Problem(cp.Minimize(loss(features, targets, beta) + strength * regularizer(beta)))


def write_lasso_with_residual_variable(rng):
    A = sparse.random_array((80, 12), density=0.4, format="csc", rng=rng)
    b = A @ rng.normal(size=12) + rng.normal(size=80) / 3
    x, r = cp.Variable(12), cp.Variable(80)
    return cp.Problem(cp.Minimize(0.5 * cp.sum_squares(r) + 1.5 * cp.norm(x, 1)), [r == A @ x - b])


def write_elastic_net_on_column_vectors(rng):
    X, Y = rng.normal(size=(50, 6)), rng.normal(size=(50, 1))
    coefficients, bias = cp.Variable((6, 1)), cp.Variable((1, 1))
    alpha, ratio = 0.1, 0.5
    error = cp.norm(Y - X @ coefficients - bias, "fro") ** 2 / (2 * len(Y))
    penalty = ratio * cp.norm(coefficients, 1) + (1 - ratio) / 2 * cp.norm(coefficients, 2) ** 2
    return cp.Problem(cp.Minimize(error + alpha * penalty))


def write_huber_on_transposed_data(rng):
    X = rng.normal(size=(7, 90))
    Y = rng.choice([1, -1], 90, p=[0.9, 0.1]) * (X.T @ rng.normal(size=7)) + rng.normal(size=90)
    beta = cp.Variable(7)
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(X.T @ beta - Y, M=1.35))))


def write_quantile_regression_as_linear_program(rng):
    design = np.column_stack([np.ones(71), rng.uniform(size=(71, 2))])
    response = design @ [1, 2, -1] + rng.exponential(size=71)
    beta, above, below = cp.Variable(3), cp.Variable(71, nonneg=True), cp.Variable(71, nonneg=True)
    cost = 0.75 * cp.sum(above) + 0.25 * cp.sum(below)
    return cp.Problem(cp.Minimize(cost), [design @ beta + above - below == response])


def write_logistic_likelihood_by_log_sum_exp(rng):
    X = np.c_[np.ones(100), rng.normal(size=(100, 4))]
    outcome = rng.random(100) < 1 / (1 + np.exp(-X @ [0.3, 1, -1, 0, 0]))
    theta = cp.Variable(5)
    normalizers = cp.log_sum_exp(cp.vstack([np.zeros(100), X @ theta]), axis=0)
    likelihood = cp.sum(X[outcome] @ theta) - cp.sum(normalizers)
    return cp.Problem(cp.Maximize(likelihood - 2 * cp.norm1(theta[1:])))


def write_sparse_svm_with_threshold(rng):
    X = rng.normal(0, 5, size=(120, 10))
    Y = np.sign(X @ rng.normal(size=(10, 1)) + rng.normal(0, 12, size=(120, 1)))
    beta, threshold, strength = cp.Variable((10, 1)), cp.Variable(), cp.Parameter(nonneg=True, value=0.07)
    loss = cp.sum(cp.pos(1 - cp.multiply(Y, X @ beta - threshold)))
    return cp.Problem(cp.Minimize(loss / 120 + strength * cp.norm(beta, 1)))


def write_svm_on_two_point_clouds(rng):
    left, right = rng.normal(size=(2, 25)) - 0.8, rng.normal(size=(2, 30)) + 0.8
    a, b, u, v = cp.Variable(2), cp.Variable(), cp.Variable(25), cp.Variable(30)
    constraints = [a.T @ left[:, i] - b >= 1 - u[i] for i in range(25)]
    constraints += [a.T @ right[:, i] - b <= -(1 - v[i]) for i in range(30)]
    constraints += [u >= 0, v >= 0]
    return cp.Problem(
        cp.Minimize(cp.square(cp.norm2(a)) + 0.3 * (np.ones(25) @ u + np.ones(30) @ v)), constraints
    )


def write_kernel_dual_in_standard_form(rng):
    X = rng.normal(size=(45, 2))
    y = np.where((X**2).sum(axis=1) + rng.normal(size=45) / 2 > 1.4, 1.0, -1.0)
    P, q = np.outer(y, y) * (1 + X @ X.T) ** 2 + 1e-8 * np.eye(45), -np.ones(45)
    G, h = np.vstack([-np.eye(45), np.eye(45)]), np.r_[np.zeros(45), np.full(45, 5.0)]
    x = cp.Variable(45)
    return cp.Problem(
        cp.Minimize((1 / 2) * cp.quad_form(x, P) + q.T @ x), [G @ x <= h, y.reshape(1, -1) @ x == 0]
    )


def write_soft_margin_with_norm_of_slack(rng):
    X = rng.normal(size=(70, 3))
    y = np.sign(X[:, :1] - X[:, 1:2] + rng.normal(size=(70, 1)))
    W, b, slack = cp.Variable((3, 1)), cp.Variable(), cp.Variable((70, 1))
    objective = cp.Minimize(0.5 * cp.norm(W) ** 2 + 10 * cp.norm(slack, 1))
    return cp.Problem(objective, [cp.multiply(y, X @ W + b) - 1 + slack >= 0, slack >= 0])


PROGRAMS = {
    write_ridge_with_helper_functions: cr.Squared,
    write_lasso_with_residual_variable: cr.Squared,
    write_elastic_net_on_column_vectors: cr.Squared,
    write_huber_on_transposed_data: cr.Huber,
    write_quantile_regression_as_linear_program: cr.Quantile,
    write_logistic_likelihood_by_log_sum_exp: cr.Logistic,
    write_sparse_svm_with_threshold: cr.Hinge,
    write_svm_on_two_point_clouds: cr.Hinge,
    write_kernel_dual_in_standard_form: cr.Hinge,
    write_soft_margin_with_norm_of_slack: cr.Hinge,
}


@pytest.mark.parametrize("write", PROGRAMS, ids=lambda write: write.__name__)
def test_solve_cvxpy_recognizes_example_program(write):
    problem = write(np.random.default_rng(0))
    assert type(cr.from_cvxpy(problem).model.loss) is PROGRAMS[write]
    # The dual value of ξ ≥ 0 under ‖ξ‖₁ is not unique.
    fit = check_against_clarabel(problem, is_unique=write is not write_soft_margin_with_norm_of_slack)
    assert fit.certificate.verdict == "optimal"
