"""Small problems, their exact solutions, and the three routes by which one solution can be certified."""

from functools import cache

import numpy as np
import pytest

import convexreg as cr
from convexreg.certificate.linear import certify_linear_batch
from convexreg.certificate.partitions import RowSums, certify_row_sums
from convexreg.certificate.single import GradingOptions, certify_solution
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from tests.bank import MODELS, make_data

TOL = 1e-6
IDENTITY = np.eye(3)

# Names of models in the bank.
SMOOTH = ["ridge", "lasso", "elastic net", "L2 ball", "L1 ball", "both balls", "held weights"]
SMOOTH += ["L2 ball, no intercept", "logistic L2", "logistic L1", "logistic L1 ball", "huber L1"]
UNPENALIZED = ["least squares", "lasso with factors", "ridge with factors"]
KINKED = ["svm", "svm, no intercept", "hinge L1", "hinge ball", "svr"]


def build_model(*terms, loss=None):
    """Return a model without an intercept. The default loss is the squared one."""
    return cr.Model(loss or cr.Squared(), *terms, intercept="none")


def solve_exactly(problem):
    """Return the optimum and a solution, certified to 1e-9."""
    result = solve_problem(
        problem, "proximal" if problem.output_shape else "auto", build_solver_options(1e-9)
    )
    assert result.certificate.ok
    return result.certificate.primal, result.solution


@cache
def solve_bank_problem(name, row_count=60):
    """Return a problem of the bank with sample weights, its optimum and its solution."""
    model = MODELS[name]
    problem = Problem.from_data(model, *make_data(model, row_count), np.linspace(0.2, 3, row_count))
    return problem, *solve_exactly(problem)


def compute_objective(problem, solution):
    scores = problem.data.compute_scores(solution.coef, solution.intercept)
    return problem.compute_loss(scores) + problem.penalty.compute_value(solution.coef)


def get_dual(problem, solution):
    """Return the solution's dual point, or else the one that its scores imply."""
    if solution.dual is not None:
        return solution.dual
    return problem.compute_negative_gradient(problem.data.compute_scores(solution.coef, solution.intercept))


def certify_by_rows(problem, solution, tol, **options):
    return certify_solution(problem, solution, GradingOptions(tol, **options))


def certify_by_batch(problem, solution, tol):
    penalty, intercept = CombinedPenalty.stack([problem.penalty]), np.array([solution.intercept])
    return certify_linear_batch(problem, penalty, solution.coef[None], intercept, tol)[0]


def certify_by_sums(problem, solution, tol):
    data, w = problem.data, np.append(solution.coef, solution.intercept)
    candidate_dual = get_dual(problem, solution) / data.sample_weight
    sums = RowSums.from_rows(problem.loss, data.design, data.y, data.sample_weight, w, candidate_dual)
    return certify_row_sums(problem, solution, sums, tol)


def is_certified(certify, problem, solution, tol=TOL):
    return certify(problem, solution, tol).ok


ALL_ROUTES = pytest.mark.parametrize("certify", [certify_by_rows, certify_by_batch, certify_by_sums])
