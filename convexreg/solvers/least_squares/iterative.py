"""Ridge regression on sparse data by conjugate gradients, while that costs less than a factorization."""

from collections.abc import Sequence

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution

MIN_STEPS_PER_SOLVE = 45  # with a smaller budget, convergence is too unlikely to try
UNPENALIZED_SOLVE_COUNT = 6  # a null space takes more solves, and more factorizations too
FACTORIZATIONS_PER_EIGENDECOMPOSITION = 10
MIN_RELATIVE_PENALTY = 1e-6  # under less, the steps would not resolve the weights in the null space of X
MAX_UNSCALED_RATIO = 200  # of the squared column norms; above it the steps need a preconditioner


def prefers_conjugate_gradients(problems: Sequence[Problem]) -> bool:
    """Return whether `solve_leading_problems` would try the first problem of this path."""
    return _get_step_budget(problems[0], len(problems)) > 0


def solve_leading_problems(problems: Sequence[Problem]) -> list[Solution]:
    """Solve a path to nearly full precision, up to the first problem on which a factorization costs less."""
    solutions = []
    for problem in problems:
        if not (max_steps := _get_step_budget(problem, len(problems))):
            break
        system = IterativeLeastSquares(problem, max_steps)
        solution = system.solve_least_norm() if problem.penalty.is_empty else system.solve_ridge()
        if solution is None:
            break
        solutions.append(solution)
    return solutions


def _get_step_budget(problem: Problem, path_length: int) -> int:
    """Return the steps that cost this problem's part of a factorization, or 0 if they do not apply."""
    data, penalty = problem.data, problem.penalty
    if data.kernel or data.has_moments or not data.design.is_sparse or penalty.has_l2_ball:
        return 0
    order, fraction = min(data.design.shape), min(1.0, FACTORIZATIONS_PER_EIGENDECOMPOSITION / path_length)
    step_cost = data.design.stored_entry_count + 2 * data.coef_count
    step_count = int(15 + fraction * (order**3 / 100 + 10 * order**2) / step_cost)
    if step_count < MIN_STEPS_PER_SOLVE:
        return 0
    if penalty.is_empty:
        return UNPENALIZED_SOLVE_COUNT * step_count if len(data.y) > data.coef_count else 0
    return step_count if np.all(penalty.l2 > MIN_RELATIVE_PENALTY * data.column_norms**2) else 0


class IterativeLeastSquares:
    """Solves of one problem's normal equations, which share `max_steps` steps of conjugate gradients."""

    def __init__(self, problem: Problem, max_steps: int) -> None:
        self.data, self.remaining_steps = problem.data, max_steps
        self.damping = np.append(np.broadcast_to(problem.penalty.l2, self.data.coef_count), 0.0)
        self.diagonal = self.data.column_norms**2 + self.damping[:-1]
        self.diagonal[self.diagonal == 0] = np.inf  # a zero column keeps a weight of zero
        self.null_basis = np.zeros((0, self.data.coef_count))  # orthonormal rows

    def solve_ridge(self) -> Solution | None:
        """Return the penalized solution, or None if the steps run out."""
        w = self._fit_targets(self.data.y, 1e-12)
        return Solution(w, float(self.data.compute_optimal_intercept(w))) if self.remaining_steps else None

    def solve_least_norm(self) -> Solution | None:
        """Return the unpenalized solution of least norm, or None if the steps run out.

        A second fit, to the residuals, gives θ the precision that the certificate needs without a penalty.
        """
        data = self.data
        if self.diagonal[self.diagonal < np.inf].max(initial=0) < MAX_UNSCALED_RATIO * self.diagonal.min():
            w = self._fit_targets(data.y, 1e-9, is_preconditioned=False)  # these steps avoid the null space
        elif self._find_null_basis():
            w = self._fit_targets(data.y, 1e-9)
        else:
            return None
        residuals = self._subtract_mean(data.y - data.design @ w)
        correction = self._fit_targets(residuals, 1e-7)
        theta = 2 * data.sample_weight * self._subtract_mean(residuals - data.design @ correction)
        w = w + correction
        return Solution(w, float(data.compute_optimal_intercept(w)), theta) if self.remaining_steps else None

    def _find_null_basis(self) -> bool:
        """Add random weights minus the fit to their scores until that is zero. Return True on success."""
        data, rng = self.data, np.random.default_rng(0)
        while self.remaining_steps:
            u = self._remove_null_component(rng.normal(size=data.coef_count) / np.sqrt(self.diagonal))
            for tolerance in 1e-7, 1e-9:
                u -= self._fit_targets(data.design @ u, tolerance)
                if np.abs(u * data.column_norms).max() < 1e-4:
                    return True
            if not data.is_in_null_space(u, self._subtract_mean(data.design @ u)):
                break
            u = self._remove_null_component(u)
            self.null_basis = np.vstack([self.null_basis, u / np.linalg.norm(u)])
        return False

    def _fit_targets(self, y: Array, tolerance: float, is_preconditioned: bool = True) -> Array:
        from convexreg.solvers.conjugate_gradient import solve_by_conjugate_gradients

        data = self.data
        b = self._remove_null_component(data.sample_weight * self._subtract_mean(y) @ data.design)
        w, self.remaining_steps = solve_by_conjugate_gradients(
            data.design,
            data.sample_weight,
            self.damping,
            np.append(b, 0.0),
            data.has_free_intercept,
            self.diagonal if is_preconditioned else np.ones(data.coef_count),
            tolerance,
            self.remaining_steps,
        )
        return self._remove_null_component(w[:-1])

    def _subtract_mean(self, z: Array) -> Array:
        """Subtract it twice, so that it is small even relative to the rounding error of a constant z."""
        z = z - self.data.centering_weights @ z
        return z - self.data.centering_weights @ z

    def _remove_null_component(self, w: Array) -> Array:
        return w - (self.null_basis @ w) @ self.null_basis
