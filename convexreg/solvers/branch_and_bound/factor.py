"""Reduce a problem to plain least squares on a small triangular factor, and map subsets back to weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.linalg.factorizations import compute_r_factor
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.branch_and_bound._numba import DEPENDENCE_TOLERANCE

BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Factor:
    """The objective is ‖R·(scales·(b, w, −1))‖², with no b unless the intercept is free.

    Attributes
    ----------
    R : ndarray of shape (rank, intercept_count + features + 1)
        Upper triangular, with columns of norm at most 1.
    scales : ndarray of shape (intercept_count + features + 1,)
    intercept_count : int
        1 if the intercept is free, and else 0.
    """

    R: Array
    scales: Array
    intercept_count: int

    @cached_property
    def candidates(self) -> Array:
        """The columns of R to search: those of X, without constants and multiples of earlier ones."""
        columns = self.R[self.intercept_count :, self.intercept_count : -1]
        norms = np.linalg.norm(columns, axis=0)
        kept = np.flatnonzero(norms > DEPENDENCE_TOLERANCE)
        if kept.size > 1:
            # Parallel columns have the same projection on any direction, so sorting makes them adjacent.
            projections = np.cos(np.arange(len(columns))) @ columns[:, kept] / norms[kept]
            order = np.argsort(np.abs(projections))
            kept = kept[order]
            differences = np.diff(columns[:, kept] / np.copysign(norms[kept], projections[order]))
            distances = np.linalg.norm(differences, axis=0) * np.maximum(norms[kept[1:]], norms[kept[:-1]])
            kept = np.sort(
                np.minimum.reduceat(kept, np.flatnonzero(np.r_[True, distances > DEPENDENCE_TOLERANCE]))
            )
        return kept + self.intercept_count

    def compute_search_factor(self) -> Array:
        """Return the C-ordered factor of the candidates and y, with the intercept projected out."""
        return np.ascontiguousarray(
            compute_r_factor(self.R[self.intercept_count :, np.append(self.candidates, -1)])
        )

    def build_solution(self, subset: Array, lower_bound: float) -> Solution:
        """Return the least-squares fit on a `subset` of the candidates, with the search's `lower_bound`."""
        columns = np.concatenate([np.arange(self.intercept_count), self.candidates[subset], [-1]])
        R, size = compute_r_factor(self.R[:, columns]), len(columns) - 1
        weights = np.zeros(len(self.scales) - 1)
        weights[columns[:-1]] = np.linalg.solve(R[:size, :size], R[:size, size])
        weights *= self.scales[-1] / self.scales[:-1]
        intercept = float(weights[0]) if self.intercept_count else 0.0
        return Solution(
            weights[self.intercept_count :],
            intercept,
            search_lower_bound=lower_bound * float(self.scales[-1]) ** 2,
        )


def factorize(problem: Problem, options: SolverOptions) -> Factor | None:
    """Return the QR factor of the ridge's rows and the weighted data, or None if `options.is_expired`."""
    data, column_count = problem.data, problem.data.coef_count
    intercept_count = 1 if data.has_free_intercept else 0
    R = np.empty((0, intercept_count + column_count + 1))
    if problem.penalty.has_l2:
        R = np.diag(np.pad(np.sqrt(np.broadcast_to(problem.penalty.l2, column_count)), (intercept_count, 1)))
    for start in range(0, len(data.y), BLOCK_ROWS):
        if start and options.is_expired:
            return None
        rows = slice(start, start + BLOCK_ROWS)
        y = data.y[rows]
        block = np.column_stack(
            [np.ones((len(y), intercept_count)), data.design.take_rows(rows).to_dense(), y]
        )
        R = compute_r_factor(np.vstack([R, np.sqrt(data.sample_weight[rows, None]) * block]))

    norms = np.hypot.reduce(R, axis=0, initial=0.0)
    # A column far from zero was rounded at the magnitude of its shift, and that error must not be fitted.
    shifts = np.pad(
        np.abs(data.pipeline.origin), (intercept_count, 2 if data.layout.has_penalized_intercept else 1)
    )
    shifts *= math.sqrt(data.total_weight)
    scales = np.where(norms > 0, np.clip(shifts / 30, norms, 1e4 * norms), 1.0)
    return Factor(R / scales, scales, intercept_count)
