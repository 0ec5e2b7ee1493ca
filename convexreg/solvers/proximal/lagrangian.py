"""The augmented Lagrangian iteration.

For multipliers U and a penalty parameter ρ, a term g becomes its Moreau envelope at W + U/ρ. That is
differentiable, with gradient ρ·(W + U/ρ − prox(W + U/ρ)), which is also the next multiplier.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.progress import Progress
from convexreg._utils.threads import raise_if_cancelled
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.proximal.newton_system import LossHessian, NewtonSystem
from convexreg.solvers.splitting import Splitting

MAX_OUTER_ITERATIONS, MAX_NEWTON_STEPS, MAX_LINE_SEARCH_STEPS = 60, 100, 50
MAX_FAILED_SUBPROBLEMS = 3  # in succession
MIN_WORKING_SET_GROWTH = 100  # columns
RHO_GROWTH = 5
INITIAL_RHO_FACTOR = 10  # times the ratio of the multipliers to the weights
MAX_RHO_FACTOR = 1e4  # times the largest curvature of a column; more would round the multipliers
TARGET_ERROR_REDUCTION = 0.02  # per outer iteration; ρ grows until it is met
INEXACTNESS = 1e-2  # the Newton decrement that ends a subproblem, relative to the change in the multipliers
MIN_DAMPING, MAX_DAMPING = 1e-12, 1e-2  # relative to the diagonal of the loss's Hessian
ROUNDING_LEVEL = 1e-15  # of the objective; below it, a decrement that no longer falls is rounding error


class AugmentedLagrangian:
    """The state of the method. `W` is 0 outside the working set `columns`, and `X` holds those columns."""

    def __init__(self, problem: Problem, options: SolverOptions) -> None:
        data = problem.data
        self.problem, self.options, self.splitting = problem, options, Splitting(problem)
        self.W, self.intercept = self.splitting.get_start(options.warm_start)
        self.Z = data.design @ self.W + self.intercept
        self.theta = self.splitting.compute_dual(self.Z)
        self.column_curvatures = self._compute_column_curvatures()
        self.rho = float(np.median(self.column_curvatures))
        self.damping = MIN_DAMPING
        self.multipliers = [np.zeros_like(self.W) for _ in self.splitting.terms]
        self.points = [self.W.copy() for _ in self.splitting.terms]  # each term's proximal point
        self.columns, self.X = np.arange(data.coef_count), data.design
        if self.splitting.terms:
            self._initialize_multipliers()
        if self.splitting.terms and data.coef_count > MIN_WORKING_SET_GROWTH:
            self._set_columns(np.flatnonzero(self.W.any(axis=1)))
            self._expand_working_set()

    def solve(self, accuracy: float, progress: Progress) -> bool:
        """Iterate until the estimated relative gap is below `accuracy`. Return whether it is."""
        previous_error, failure_count = math.inf, 0
        for _ in range(MAX_OUTER_ITERATIONS):
            scale = self.splitting.compute_scale(self.W, self.Z)
            # Under a nonsmooth term the gap is of first order in the error, and a decrement of second.
            is_minimized = self._minimize(accuracy**2 if self.splitting.terms else accuracy, scale)
            self.points, self.multipliers = self._compute_envelopes(self.W)
            curvatures = self.column_curvatures[:, None]
            error = sum(
                np.sum((np.abs(U) + curvatures * np.abs(self.W - P)) * np.abs(self.W - P))
                for P, U in zip(self.points, self.multipliers, strict=True)
            )
            progress.show_gap(error / (scale or 1.0), accuracy)
            failure_count = 0 if is_minimized else failure_count + 1
            if self.options.is_expired or failure_count == MAX_FAILED_SUBPROBLEMS:
                return False
            if self._expand_working_set():
                previous_error = math.inf
                continue
            if is_minimized and error <= accuracy * scale:
                return True
            if is_minimized and error > TARGET_ERROR_REDUCTION * previous_error:
                self.rho *= RHO_GROWTH
            self.column_curvatures = self._compute_column_curvatures()  # they vanish as classes separate
            self.rho = min(self.rho, MAX_RHO_FACTOR * self.column_curvatures.max())
            previous_error = error
        return False

    def build_solution(self) -> Solution:
        """Return the last term's proximal point, with the zeros of all the terms, within the constraints."""
        W, splitting, general_count = self.W, self.splitting, len(self.problem.penalty.general)
        if self.points:
            is_zero = np.any([P == 0 for P in self.points], axis=0) | (W == 0)
            W = np.where(is_zero, 0.0, self.points[-1])
            for term in reversed(splitting.terms[: len(splitting.terms) - general_count]):
                W = splitting.compute_prox(term, W, 0.0)
        solution = splitting.build_solution(W, self.intercept, self.theta)
        duals = self.multipliers[len(self.multipliers) - general_count :]
        return replace(
            solution, penalty_duals=tuple(splitting.restore_shape(U).copy() for U in duals) or None
        )

    def _compute_envelopes(self, W: Array) -> tuple[list[Array], list[Array]]:
        """Return each term's proximal point, and the gradient of its envelope."""
        points, gradients = [], []
        for term, U in zip(self.splitting.terms, self.multipliers, strict=True):
            points.append(self.splitting.compute_prox(term, W + U / self.rho, 1 / self.rho))
            gradients.append(U + self.rho * (W - points[-1]))
        return points, gradients

    def _build_hessian(self) -> LossHessian:
        problem, z = self.problem, self.splitting.restore_shape(self.Z)
        factor = problem.loss.compute_hessian_factor(problem.data.y, problem.add_offset(z))
        factor = None if factor is None else np.sqrt(problem.data.sample_weight)[:, None] * factor
        diagonal = problem.compute_hessian_diagonal(z).reshape(self.Z.shape)
        return LossHessian(diagonal, factor, problem.loss.has_zero_sum_dual)

    def _compute_column_curvatures(self) -> Array:
        """Return the loss's curvature along each column. A zero column gets the median of the others."""
        curvatures = self.problem.data.design.compute_column_squares(self._build_hessian().mean_diagonal)
        is_positive = curvatures > 0
        return np.where(
            is_positive, curvatures, np.median(curvatures[is_positive]) if is_positive.any() else 1.0
        )

    def _build_penalty_hessian(self) -> Matrix:
        """Return the generalized Hessian of the L2 penalty and the envelopes on the working set."""
        output_count = self.W.shape[1]
        entries = (output_count * self.columns[:, None] + np.arange(output_count)).ravel()
        diagonal = self.splitting.ridge[self.columns] + self.rho * len(self.multipliers)
        hessian = sparse.diags_array(np.repeat(diagonal, output_count), format="csr")
        for term, U in zip(self.splitting.terms, self.multipliers, strict=True):
            x = self.splitting.restore_shape(self.W + U / self.rho)
            hessian = hessian - self.rho * term.compute_prox_jacobian(x, 1 / self.rho)[entries][:, entries]
        return hessian

    def _minimize(self, accuracy: float, scale: float) -> bool:
        """Run Newton's method on the subproblem. Return False if it reaches a limit first."""
        previous_decrement, has_intercept = math.inf, self.problem.data.has_free_intercept
        for _ in range(MAX_NEWTON_STEPS):
            raise_if_cancelled()
            _, gradients = self._compute_envelopes(self.W)
            penalty_gradient = (self.splitting.ridge * self.W + sum(gradients))[self.columns]
            gradient = np.vstack([penalty_gradient - self.X.rmatmat(self.theta), -self.theta.sum(axis=0)])
            hessians = self._build_hessian(), self._build_penalty_hessian()
            system = NewtonSystem(self.X, *hessians, self.damping, has_intercept)
            direction = system.solve(gradient, self.options.monitor)
            decrement = -np.vdot(direction, gradient)
            if not decrement > 0:
                return True
            step = self._take_step(direction, decrement)
            self.damping = np.clip(self.damping * (0.1 if step > 0.5 else 10), MIN_DAMPING, MAX_DAMPING)
            solution = self.splitting.build_solution(self.W, self.intercept)
            self.options.monitor.record(solution.coef, solution.intercept)
            change = self.rho * sum(np.sum((self.W - P) ** 2) for P in self._compute_envelopes(self.W)[0])
            if decrement <= max(INEXACTNESS * change, accuracy * scale):
                return True
            if previous_decrement / 2 <= decrement <= ROUNDING_LEVEL * scale:
                return True
            if self.options.is_expired or not step:
                break
            previous_decrement = decrement
        return False

    def _take_step(self, direction: Array, decrement: float) -> float:
        """Move to about the minimum along `direction`, whose last row is the intercept's. Return the step."""
        dW, dZ = np.zeros_like(self.W), self.X @ direction[:-1] + direction[-1]
        dW[self.columns] = direction[:-1]

        @np.errstate(over="ignore", invalid="ignore")
        def compute_slope(step: float) -> float:
            W = self.W + step * dW
            gradient = self.splitting.ridge * W + sum(self._compute_envelopes(W)[1])
            return float(np.vdot(gradient, dW) - np.vdot(self.splitting.compute_dual(self.Z + step * dZ), dZ))

        step = _search_line(compute_slope, -decrement)
        self.W, self.intercept = self.W + step * dW, self.intercept + step * direction[-1]
        self.Z = self.Z + step * dZ
        self.theta = self.splitting.compute_dual(self.Z)
        return step

    def _initialize_multipliers(self) -> None:
        """Set the multipliers, and lower ρ for a weak penalty, whose envelope would have too sharp a kink."""
        steps = self._distribute_gradient(slice(None)) / self.column_curvatures[:, None]
        magnitude, largest_multiplier = np.abs(self.W + steps).max(), np.abs(self.multipliers).max()
        if magnitude and largest_multiplier:
            self.rho = min(self.rho, INITIAL_RHO_FACTOR * largest_multiplier / magnitude)

    def _distribute_gradient(self, columns: Array | slice) -> Array:
        """Let each multiplier in turn absorb the smooth part's gradient on `columns`. Return what is left."""
        correlations = self.problem.data.design.rmatmat(self.theta)
        residual = np.zeros_like(self.W)
        residual[columns] = (correlations - self.splitting.ridge * self.W - sum(self.multipliers))[columns]
        for term, U in zip(self.splitting.terms, self.multipliers, strict=True):
            P = self.splitting.compute_prox(term, self.W + (U + residual) / self.rho, 1 / self.rho)
            remainder = self.rho * (P - self.W)[columns]
            U[columns] += residual[columns] - remainder
            residual[columns] = remainder
        return residual

    def _expand_working_set(self) -> bool:
        """Add the columns that violate the optimality conditions most. Return whether there were any."""
        others = np.delete(np.arange(len(self.W)), self.columns)
        if not others.size:
            return False
        violations = np.abs(self._distribute_gradient(others)).max(axis=1)
        violations /= np.sqrt(self.column_curvatures)
        count = min(int(np.count_nonzero(violations)), max(len(self.columns), MIN_WORKING_SET_GROWTH))
        if count:
            self._set_columns(np.union1d(self.columns, np.argpartition(-violations, count - 1)[:count]))
        return bool(count)

    def _set_columns(self, columns: Array) -> None:
        self.columns = columns if columns.size else np.arange(1)
        self.X = self.problem.data.design.take_columns(self.columns)


def _search_line(compute_slope: Callable[[float], float], initial_slope: float) -> float:
    """Return a step of at most 1 near the minimum of a convex function. Slopes lose no digits near it."""
    (low, low_slope), high, high_slope, step = (0.0, initial_slope), 1.0, math.inf, 1.0
    for _ in range(MAX_LINE_SEARCH_STEPS):
        slope = compute_slope(step)
        if slope <= -0.01 * initial_slope and (step == 1 or slope >= 0.1 * initial_slope):
            return step
        if slope < 0:
            low, low_slope = step, slope
        else:
            high, high_slope = step, slope if math.isfinite(slope) else math.inf
        max_fraction = 0.95 if step == 1 else 0.5  # the secant alone stalls where the slope jumps
        step = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.2), max_fraction)
    return low
