"""Newton's method for a smooth loss without a kernel."""

from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.cuda import download
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.newton.system import NewtonSystem
from convexreg.solvers.proximal_newton import run_proximal_newton


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy."""
    data, all_row_indices = problem.data, np.arange(len(problem.data.y))
    ridge = np.zeros(data.coef_count + 1)
    ridge[:-1] = 2 * problem.penalty.l2
    system = NewtonSystem(data.design, ridge, data.has_free_intercept, options.monitor)
    hessian: Array | None = None
    sigma = 0.0

    def minimize_model(
        penalty: CombinedPenalty, w: Array, theta: Array, z: Array, needs_hessian: bool
    ) -> tuple[Array, float]:
        nonlocal hessian, sigma
        if hessian is None or needs_hessian or not system.stores_hessian:
            hessian = download(problem.compute_hessian_diagonal(z))
            sigma = 1e-3 * float(hessian.sum()) / len(hessian)
        ridge[:-1] = 2 * penalty.l2
        gradient = np.empty(len(w) + 1)
        gradient[:-1] = ridge[:-1] * w - theta @ data.design
        gradient[-1] = -float(theta.sum()) if data.has_free_intercept else 0.0
        d = system.solve(gradient, all_row_indices, hessian, sigma)
        return w + d[:-1], d[-1]

    return run_proximal_newton(problem, options, minimize_model)
