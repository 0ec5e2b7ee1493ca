"""Newton's method for a smooth loss with a kernel, by conjugate gradients on products with K."""

from collections.abc import Callable, Iterator

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.threads import limit_blas_threads, raise_if_cancelled
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions, get_target_gap
from convexreg.solvers.proximal_newton import NEGLIGIBLE_DECREASE, backtrack, get_starting_point

MAX_NEWTON_STEPS = 100
MAX_CG_ITERATIONS = 300
CG_TOLERANCE = 1e-2
MIN_DECREASE = 1e-20  # relative to the objective
MAX_SCORE_STEP = 4  # in units of `data.score_scale`, for a row that is far from its optimality condition


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy. At the optimum θ = 2·lam·c, and Σc = 0 for a free intercept."""
    data, lam, target_gap = problem.data, problem.penalty.l2, get_target_gap(len(problem.data.y), options)
    data.kernel_matrix.try_cache()
    c, b = get_starting_point(problem, options)
    if data.has_free_intercept:
        c = c - c.mean()
    for _ in range(MAX_NEWTON_STEPS):
        raise_if_cancelled()
        with limit_blas_threads():
            z = data.compute_scores(c, b)
            dc, db = _compute_direction(problem, c, z, options)
            dz = data.compute_scores(dc, db)
        penalty_slope, penalty_curvature = 2 * lam * dc @ (z - b), lam * dc @ (dz - db)
        loss, penalty = problem.compute_loss(z), lam * c @ (z - b)
        decrease, t = problem.compute_negative_gradient(z) @ dz - penalty_slope, 1.0
        scale = problem.compute_loss_size(z, loss) + penalty
        if decrease > NEGLIGIBLE_DECREASE * max(scale, abs(loss + penalty)):
            t, _ = backtrack(problem, z, dz, decrease, penalty_slope, penalty_curvature)
        c, b = c + t * dc, b + t * db
        options.monitor.record(c, b, 2 * lam * c)
        is_final = not t or decrease <= MIN_DECREASE * scale or options.is_expired
        if is_final or abs(decrease) <= 10 * target_gap * scale:
            yield Solution(c, b, 2 * lam * c)
        if is_final:
            return
    yield Solution(c, b, 2 * lam * c)


def _compute_direction(problem: Problem, c: Array, z: Array, options: SolverOptions) -> tuple[Array, float]:
    """Solve (2·lam + H·K)·dc + H·db = θ − 2·lam·c with Σdc = 0, for the loss's Hessian H, as dc = √H·u."""
    data, ridge = problem.data, 2 * problem.penalty.l2
    residuals = problem.compute_negative_gradient(z) - ridge * c
    # A row with a large residual gets a floor on its curvature, which limits the step of its score.
    floor = np.abs(residuals) * np.minimum(np.abs(residuals) / data.sample_weight, 1 / data.score_scale)
    sqrt_hessian = np.sqrt(np.maximum(problem.compute_hessian_diagonal(z), floor / MAX_SCORE_STEP))
    centering = sqrt_hessian / (sqrt_hessian @ sqrt_hessian) if data.has_free_intercept else np.zeros(len(c))

    def multiply(u: Array) -> Array:
        options.monitor.add_operations(len(c) ** 2 * data.kernel_matrix.operator.entry_cost)
        return ridge * u + sqrt_hessian * (data.kernel_matrix @ (sqrt_hessian * u))

    def project(u: Array) -> Array:
        return u - (u @ sqrt_hessian) * centering

    b = residuals / sqrt_hessian
    u = project(_solve_approximately(lambda u: project(multiply(u)), project(b), options))
    return sqrt_hessian * u, float((b - multiply(u)) @ centering)


def _solve_approximately(multiply: Callable[[Array], Array], b: Array, options: SolverOptions) -> Array:
    """Run conjugate gradients to CG_TOLERANCE. It may stop early, as each iterate is a descent."""
    u, residual, direction, norm = np.zeros(len(b)), b, b, b @ b
    target_norm = CG_TOLERANCE**2 * norm
    for _ in range(MAX_CG_ITERATIONS):
        if norm <= target_norm or options.is_expired:
            break
        product = multiply(direction)
        if not (curvature := direction @ product) > 0:  # rounding has made K indefinite
            break
        u, residual = u + norm / curvature * direction, residual - norm / curvature * product
        previous_norm, norm = norm, residual @ residual
        direction = residual + norm / previous_norm * direction
    return u
