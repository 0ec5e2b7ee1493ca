"""A smooth loss other than the squared one on a working set of columns, by proximal Newton steps."""

import math
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.operators.base import DesignOperator
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.solvers.active_set import _numba
from convexreg.solvers.active_set.quadratic import NO_FACTOR
from convexreg.solvers.active_set.subproblem import Subproblem
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.proximal_newton import run_newton_steps

MAX_KEPT_FRACTION = 0.8  # of the working set; removing fewer columns does not repay the new Hessian
MAX_CORRECTOR_HESSIANS = 4


class PathPoint(NamedTuple):
    """An earlier solution, from which the next is extrapolated."""

    strength: float
    w: Array
    intercept: float


class ProximalNewtonSubproblem(Subproblem):
    """The Hessian G is reused across steps and problems for as long as the steps converge fast."""

    chunk_size, min_growth = 12, 20
    benefits_from_removal = True

    def __init__(self, problem: Problem, options: SolverOptions) -> None:
        super().__init__(problem, options)
        self.accuracy = 1e-14
        self.X: DesignOperator = problem.data.design
        self.G = np.empty((0, 0))  # empty if there is no Hessian for the current columns
        self.duals: list[Array] = []
        self.history: list[PathPoint] = []

    def add_columns(self, columns: Array, w: Array) -> None:
        super().add_columns(columns, w)
        if not len(columns) and self.X.shape[1] == len(self.w):
            return
        X = self.data.design
        self.X, self.G = X if len(columns) == X.shape[1] else X.take_columns(self.columns), np.empty((0, 0))
        self.history = [
            point._replace(w=np.append(point.w, np.zeros(len(self.w) - len(point.w))))
            for point in self.history
        ]

    def keep_columns(self, mask: Array) -> None:
        if mask.sum() <= MAX_KEPT_FRACTION * len(mask):
            super().keep_columns(mask)
            self.history = [point._replace(w=point.w[mask]) for point in self.history]

    def restart(self, w: Array, intercept: float) -> None:
        super().restart(w, intercept)
        self.history = []

    def solve(self, problem: Problem, penalty: CombinedPenalty) -> None:
        strength = problem.model.strength.value if problem.model.strength else 0.0
        self._set_penalty(penalty, 1.0)
        start = self._predict_solution(strength, penalty)
        result = self._correct_prediction(*start) if self.history and self._has_compiled_steps else None
        self.w, self.intercept, theta = result or run_newton_steps(
            problem,
            self.X,
            penalty,
            start,
            self._minimize_model,
            self.accuracy,
            self.options,
            self._record_iteration,
        )
        self.duals = [*self.duals[1 - self.chunk_size :], theta]
        self.history = [*self.history[-1:], PathPoint(strength, self.w, self.intercept)]

    def compute_duals(self, W: Array) -> Array:
        return np.stack(self.duals[-len(W) :])

    def refine(self, v: Array) -> None:
        self.accuracy /= 1e5

    @property
    def _has_compiled_steps(self) -> bool:
        """The compiled steps hold the gradient of the binary entropy's conjugate, and call no callback."""
        is_supported = self.problem.loss.has_entropy_dual and self.data.offset is None
        return is_supported and not self.X.is_on_device and self.options.monitor.callback is None

    def _predict_solution(self, strength: float, penalty: CombinedPenalty) -> tuple[Array, float]:
        """Extrapolate the last two solutions in log(strength), for the weights that keep their signs."""
        if len(self.history) < 2:
            return self.w, self.intercept
        (s0, w0, b0), (s1, w1, b1) = self.history
        if not (0 < strength < s1 < s0 < math.inf or 0 < s0 < s1 < strength < math.inf):
            return self.w, self.intercept
        t = min(math.log(strength / s1) / math.log(s1 / s0), 1.0)
        w = _numba.extrapolate_coef(w0, w1, t, self.column_terms, penalty.l1_budget)
        return (w, b1 + t * (b1 - b0)) if len(w) else (w1, b1)

    def _correct_prediction(self, w: Array, b: float) -> tuple[Array, float, Array] | None:
        """Take full steps, each in one pass over the rows. Return w, b and θ, or None if they diverge."""
        w, decrease, (z, theta) = w.copy(), math.inf, np.empty((2, len(self.data.y)))
        rows = self.X.compiled_form, self.data.y, self.data.sample_weight, z, theta
        for attempt in range(MAX_CORRECTOR_HESSIANS):
            if attempt or not self.G.size:
                self._update_hessian(z if attempt else self.X @ w + b)
            model = self.G, self.means, self.inverse_intercept_hessian, self.tolerance
            status, b, decrease, self.free_count, self.l1_multiplier, step_count = _numba.run_full_steps(
                rows, model, self.terms, (self.L, self.free, self.free_count), w, b, decrease, self.accuracy
            )
            self.options.monitor.count += step_count
            if status == _numba.CONVERGED:
                return w, b, theta
            if status == _numba.FAILED:
                break
        self.G = np.empty((0, 0))
        return None

    def _minimize_model(
        self, penalty: CombinedPenalty, w: Array, theta: Array, z: Array, needs_hessian: bool
    ) -> tuple[Array, float]:
        if needs_hessian or not self.G.size:
            self._update_hessian(z)
        v, target = np.empty(len(w) + 1), w.copy()
        v[:-1], v[-1] = theta @ self.X, float(theta.sum())
        self._minimize(self.G, _numba.compute_linear_term(self.G, self.means, v, w), self.tolerance, target)
        db, _ = _numba.evaluate_step(v, w, target, self.means, self.inverse_intercept_hessian, self.terms)
        return target, db

    def _update_hessian(self, z: Array) -> None:
        """Compute G at the scores z. A free intercept is eliminated, which centers the columns."""
        H = self.X.compute_augmented_gram(self.problem.compute_hessian_diagonal(z))
        self.options.monitor.add_operations(self.X.stored_entry_count * len(H) / 2)
        self.inverse_intercept_hessian = 1 / float(H[-1, -1]) if self.data.has_free_intercept else 0.0
        self.means = H[-1, :-1] * self.inverse_intercept_hessian
        self.tolerance = 64 * EPS * math.sqrt(H[-1, -1]) * self.data.score_scale
        self.G, self.free_count = H[:-1, :-1] - self.means[:, None] * H[-1, :-1], NO_FACTOR
        self.G.ravel()[:: len(H)] += 1e-11 * H.diagonal()[:-1]
