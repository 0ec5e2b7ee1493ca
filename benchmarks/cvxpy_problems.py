"""`solve_cvxpy` against `problem.solve()` with Clarabel. Both times include building the problem."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np

import convexreg as cr
from benchmarks.datasets import load_dataset, make_classes, make_correlated
from benchmarks.runner import BenchmarkCase, Implementation

LARGE_ROW_COUNT = 5000
LARGE_TARGET_RATIO = 20
LAM_FRACTION = 0.05  # of the least lam at which the lasso's weights are all zero
L1_SVM_LAM = 0.01


def write_lasso(X: Any, y: np.ndarray) -> cp.Problem:
    lam = LAM_FRACTION * 2 * np.abs((y - y.mean()) @ X).max()
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) + lam * cp.norm1(w)))


def write_hinge_svm(X: Any, y: np.ndarray) -> cp.Problem:
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b)))))


def write_slack_svm(X: Any, y: np.ndarray) -> cp.Problem:
    w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    constraints = [cp.multiply(y, X @ w + b) >= 1 - xi, xi >= 0]
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(xi)), constraints)


def write_dual_svm(X: Any, y: np.ndarray) -> cp.Problem:
    alpha = cp.Variable(len(y))
    objective = cp.sum(alpha) - cp.sum_squares(X.T @ cp.multiply(y, alpha)) / 2
    return cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= 1, y @ alpha == 0])


def write_l1_svm(X: Any, y: np.ndarray) -> cp.Problem:
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    mean_hinge = cp.sum(cp.pos(1 - cp.multiply(y, X @ w - b))) / len(y)
    return cp.Problem(cp.Minimize(mean_hinge + L1_SVM_LAM * cp.norm1(w)))


SVM_FORMS = {"hinge": write_hinge_svm, "slack": write_slack_svm, "dual": write_dual_svm, "L1": write_l1_svm}


def build_case(
    name: str, write: Callable[[Any, np.ndarray], cp.Problem], X: Any, y: np.ndarray
) -> BenchmarkCase:
    def solve_by_clarabel() -> cp.Problem:
        problem = write(X, y)
        problem.solve(cp.CLARABEL)
        return problem

    def compute_gap(problem: cp.Problem) -> float:
        certified = write(X, y)
        cr.solve_cvxpy(certified, tol=1e-9)
        return abs(problem.value / certified.value - 1)

    return BenchmarkCase(
        f"{name}, {X.shape[0]:,}×{X.shape[1]:,}",
        Implementation(lambda: cr.solve_cvxpy(write(X, y)), lambda fit: fit.certificate.gap),
        {"Clarabel": Implementation(solve_by_clarabel, compute_gap)},
        LARGE_TARGET_RATIO if len(y) >= LARGE_ROW_COUNT else 1,
    )


def build_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for row_count, column_count in (50, 5), (5000, 20), (5000, 100), (20_000, 50):
        X, y = make_correlated(row_count, column_count, support_size=min(column_count, 10))
        yield build_case("lasso", write_lasso, X, y)
        X, y = make_classes(row_count, column_count, column_count // 2)
        for form, write in SVM_FORMS.items():
            yield build_case(f"SVM, {form}", write, X, 2.0 * y - 1)
    yield build_case("lasso, housing", write_lasso, *load_dataset("housing", directory))
    yield build_case("SVM, hinge, a9a", write_hinge_svm, *load_dataset("a9a", directory))
