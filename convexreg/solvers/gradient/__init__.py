"""Gradient descent, as it is taught."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convexreg._utils.threads import raise_if_cancelled
from convexreg.penalties.combined import Component
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions
from convexreg.solvers.splitting import Splitting

MAX_ITERATIONS = 200_000
STEP_GROWTH = 1.05
MAX_CURVATURE_FRACTION = 0.9  # of 1/step; below 1, every step lowers a convex objective
MIN_ACCURACY = 1e-30


class GradientSolver(Solver):
    """Full-batch gradient descent on the loss and the L2 penalty, that is, on E_aug.

    Under a ball or bounds each step is projected onto them, and under another penalty it is a proximal
    step. The step size is found by backtracking. The iteration count grows with the condition number of X.

    References
    ----------
    N. Parikh and S. Boyd, "Proximal algorithms", Foundations and Trends in Optimization 1(3), 2014,
    section 4.2.
    """

    name = "gradient"
    supported_components = ~(Component.SPARSITY | Component.CUSTOM)
    supports_offset = supports_multiple_outputs = True

    def check_support(self, problem: Problem) -> str | None:
        if not problem.loss.is_smooth:
            return "it requires a smooth loss"
        if reason := super().check_support(problem):
            return reason
        if len(Splitting(problem).terms) > 1:
            return "it supports only one of a ball, L1 with Bounds, or another penalty, besides L2"
        return None

    def estimate_cost(self, problem: Problem) -> Cost:
        return Cost(CostLevel.HIGH, "it is a first-order method, for teaching")

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        X, splitting = problem.data.design, Splitting(problem)
        W, intercept = splitting.get_start(options.warm_start)
        Z = X @ W + intercept
        theta, accuracy = splitting.compute_dual(Z), options.tol**1.5
        scale = splitting.compute_scale(W, Z)
        step = scale / (np.sum(X.rmatmat(theta) ** 2) or 1.0) or 1.0
        for _ in range(MAX_ITERATIONS):
            raise_if_cancelled()
            gradient = splitting.ridge * W - X.rmatmat(theta)
            intercept_gradient = -theta.sum(axis=0) if problem.data.has_free_intercept else 0 * intercept
            while True:
                new_W, new_intercept = W - step * gradient, intercept - step * intercept_gradient
                for term in splitting.terms:
                    new_W = splitting.compute_prox(term, new_W, step)
                dW, d_intercept = new_W - W, new_intercept - intercept
                dZ, decrease = X @ dW + d_intercept, (np.sum(dW**2) + np.sum(d_intercept**2)) / step
                with np.errstate(over="ignore", invalid="ignore"):
                    new_theta = splitting.compute_dual(Z + dZ)
                    curvature = np.vdot(theta - new_theta, dZ) + np.sum(splitting.ridge * dW**2)
                if curvature <= MAX_CURVATURE_FRACTION * decrease or not decrease:
                    break
                step /= 2
            W, intercept, Z, theta, step = new_W, new_intercept, Z + dZ, new_theta, STEP_GROWTH * step
            solution = splitting.build_solution(W, intercept)
            options.monitor.record(solution.coef, solution.intercept)
            options.monitor.add_operations(entries_read=2 * X.stored_entry_count)
            if options.is_expired or not decrease or accuracy < MIN_ACCURACY:
                break
            if decrease <= accuracy * scale:
                yield solution
                accuracy, scale = accuracy / 10, splitting.compute_scale(W, Z)
        yield solution
