"""The squared loss on a working set of columns."""

import math

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.solvers.active_set.subproblem import Subproblem, enlarge_matrix
from convexreg.solvers.base import SolverOptions

MAX_CHEAP_MOMENT_COLUMNS = 800
MIN_VIOLATING_FRACTION = 0.5  # of the columns, at which one fit justifies the Gram matrix of all


class LeastSquaresSubproblem(Subproblem):
    """The squared loss is its own quadratic model, so one Gram matrix G serves a whole path.

    G is that of the data's moments, or else of Z, whose rows are the centered and weighted columns so far.
    """

    chunk_size, min_growth = 16, 30

    def __init__(self, problem: Problem, options: SolverOptions, is_path: bool) -> None:
        super().__init__(problem, options)
        data = self.data
        self.tolerance = 64 * EPS * data.score_scale * math.sqrt(data.total_weight)
        self.G, self.c, self.means, self.y_mean = np.empty((0, 0)), np.zeros(0), np.zeros(0), 0.0
        self.uses_moments = data.prefers_gram_matrix and (is_path or _justifies_moments(problem))
        if not self.uses_moments:
            self.sqrt_weights, self.y_mean = (
                np.sqrt(data.sample_weight),
                float(data.centering_weights @ data.y),
            )
            self.y, self.Z = data.compute_centered_y(), np.empty((0, len(data.y)))

    def add_columns(self, columns: Array, w: Array) -> None:
        old_size, data, row_count = len(self.w), self.data, len(self.data.y)
        super().add_columns(columns, w)
        size = len(self.w)
        self.options.monitor.add_operations(row_count * size * len(columns))
        if self.uses_moments:
            moments = data.moments
            self.G, self.c = moments.xx, moments.xy.copy()
            self.means, self.y_mean = moments.means[:-1], moments.means[-1]
            return
        if size > len(self.G):
            capacity = self._get_capacity()
            self.G = enlarge_matrix(self.G, (capacity, capacity), (old_size, old_size))
            self.Z = enlarge_matrix(self.Z, (capacity, row_count), (old_size, row_count))
        new = data.design.take_columns(columns).to_dense().T
        means = new @ data.centering_weights
        new = np.multiply(new - means[:, None], self.sqrt_weights, out=self.Z[old_size:size])
        self.G[old_size:size, :size] = products = new @ self.Z[:size].T
        self.G[:old_size, old_size:size] = products[:, :old_size].T
        self.c, self.means = np.concatenate([self.c, new @ self.y]), np.concatenate([self.means, means])

    def solve(self, problem: Problem, penalty: CombinedPenalty) -> None:
        self._set_penalty(penalty, 0.5)
        monitor = self.options.monitor
        if monitor.callback is None:
            monitor.count += self._minimize(self.G, self.c, self.tolerance, self.w)
        else:
            trace: list[Array] = []
            self._minimize(self.G, self.c, self.tolerance, self.w, trace)
            for w in trace:
                self._record_iteration(w, self._compute_intercept(w))
        self.intercept = self._compute_intercept(self.w)

    def compute_duals(self, W: Array) -> Array:
        return (self.y - W @ self.Z[: len(self.w)]) * (2 * self.sqrt_weights)

    def refine(self, v: Array) -> None:
        """Shift c so that the model's gradient at w is that of the rows: iterative refinement."""
        size = len(self.w)
        self.c = v[self.columns] / 2 + self.w @ self.G[:size, :size]
        self.tolerance /= 16

    def _compute_intercept(self, w: Array) -> float:
        return self.y_mean - float(self.means @ w)


def _justifies_moments(problem: Problem) -> bool:
    """One fit on many dense columns does not, unless most of them violate optimality at w = 0."""
    data = problem.data
    if data.has_moments or data.coef_count <= MAX_CHEAP_MOMENT_COLUMNS or data.design.is_sparse:
        return True
    theta = problem.compute_negative_gradient(np.full(len(data.y), data.centering_weights @ data.y))
    violations = problem.penalty.compute_zero_violations(theta @ data.design)
    return bool(np.mean(violations > 0) > MIN_VIOLATING_FRACTION)
