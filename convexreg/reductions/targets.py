"""Decompose a problem with several score columns into one independent problem for each."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.batch import ProblemBatch, SolutionBatch, TargetArrays
from convexreg.problem.data import Data
from convexreg.problem.outliers import MIN_MAGNITUDE
from convexreg.problem.preparation import require_no_underflow, shifts_targets
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.base import Reduction
from convexreg.reductions.coordinates import convert_dual

MAX_FLAT_DEVIATION = 1e-4  # of a column's first entry from its mean, relative to the mean


class SparseColumns(NamedTuple):
    """The nonzero entries of a matrix with a row for each shared row and a column for each target."""

    values: Array
    rows: Array
    targets: Array


class Decomposition(Reduction[ProblemBatch, Sequence[SolutionBatch]]):
    """Independent problems that share the rows of `problem.data`. It is the target axis of their batch.

    Attributes
    ----------
    row_counts : ndarray of shape (target_count,)
        The number of rows of each problem.
    total_weights : ndarray of shape (target_count,)
        The sum of its `sample_weight`.
    classes : ndarray of shape (target_count, 2) or None
        Its labels for −1 and +1.
    """

    classes: Array | None = None
    is_resampled = False

    def __init__(self, problem: Problem, count: int) -> None:
        super().__init__(problem)
        self.data = problem.data
        self.row_counts = np.full(count, len(self.data.y))
        self.total_weights = np.full(count, self.data.total_weight)

    def __len__(self) -> int:
        return len(self.row_counts)

    @abstractmethod
    def get_data(self, index: int) -> Data:
        """Return the data of one problem."""

    @abstractmethod
    def stack(self, indices: Array) -> TargetArrays:
        """Return the targets of the increasing `indices`, in the coordinates of `get_data`."""

    def apply(self) -> ProblemBatch:
        return ProblemBatch(self.data, [self.problem.model], self)

    def invert(self, solution: Sequence[SolutionBatch]) -> Solution:
        """Merge solutions that cover each target once into one with a column for each target.

        Its values per row are 0 where a target lacks the row, and a kernel's `coef` is `SparseColumns`. Its
        `dual` has the sign convention of `Fit.dual`, because a row's label differs between the targets.
        """
        data, loss, intercept = self.data, self.problem.loss, np.empty(len(self))
        coef: Any = None if data.kernel else np.empty((len(self), data.coef_count)).T
        dual = np.zeros((len(self), len(data.y))) if data.kernel or not loss.is_smooth else None
        kernel_entries = []
        for chunk in solution:
            indices = chunk.index.targets
            targets = self.stack(indices)
            intercept[indices] = chunk.intercept + (targets.y_origin - data.y_origin)
            if data.kernel:
                kernel_entries.append(_find_nonzeros(chunk.coef, indices, targets))
            elif len(indices) == len(self):
                coef = chunk.coef.T
            else:
                coef[:, indices] = chunk.coef.T
            if dual is not None:
                theta = None if chunk.dual is None else chunk.dual[:, : targets.y.shape[1]]
                values = convert_dual(loss, chunk.coef, theta, targets.y, data.kernel is not None)
                values, rows, target_indices = _find_nonzeros(np.asarray(values), indices, targets)
                dual[target_indices, rows] = values
        if data.kernel:
            coef = SparseColumns(*map(np.concatenate, zip(*kernel_entries, strict=True)))
        return Solution(coef, intercept, None if dual is None else dual.T)


def _find_nonzeros(values: Array, indices: Array, targets: TargetArrays) -> SparseColumns:
    """Return the nonzero `values`, which have a row for each of the targets `indices`."""
    members, columns = np.nonzero(values)
    rows = columns if targets.row_indices is None else targets.row_indices[members, columns]
    return SparseColumns(values[members, columns], rows, indices[members])


def _compute_means(Y: Array, weights: Array) -> Array:
    """Return the weighted means of the columns of Y. That of a constant column is exact."""
    means = weights @ Y
    if (is_flat := np.abs(means - Y[0]) <= MAX_FLAT_DEVIATION * np.abs(means)).any():
        means[is_flat] = Y[0, is_flat] + weights @ (Y[:, is_flat] - Y[0, is_flat])
    return means


class TargetDecomposition(Decomposition):
    """One regression for each column of `Y`. The loss must have no linear tails, which need outlier clipping.

    Parameters
    ----------
    problem : Problem
        The problem of any one target. Its feature steps must not have read y.
    Y : ndarray of shape (input_row_count, target_count)
        Finite targets for the user's rows.
    """

    def __init__(self, problem: Problem, Y: Array) -> None:
        super().__init__(problem, Y.shape[1])
        data = self.data
        Y = Y if len(data.y) == len(Y) else Y[data.row_indices]
        if data.offset is None and data.input_offset is not None:
            Y = Y - data.input_offset[:, None]
        self._origins = np.zeros(len(self))
        if shifts_targets(problem.model):
            self._origins = _compute_means(Y, data.centering_weights)
            Y = Y - self._origins
        self._y, max_weight = Y.T, data.sample_weight.max()
        # One entry of usual size shows that a target does not underflow.
        for index in np.flatnonzero(np.abs(Y[0]) * min(np.sqrt(max_weight), 1.0) < MIN_MAGNITUDE):
            require_no_underflow(np.abs(Y[:, index]).max() or abs(self._origins[index]), max_weight)

    def get_data(self, index: int) -> Data:
        return self.data.replace_targets(self._y[index].copy(), y_origin=float(self._origins[index]))

    def stack(self, indices: Array) -> TargetArrays:
        y = self._y if len(indices) == len(self) else self._y[indices]
        return TargetArrays(y, self.data.sample_weight, self._origins[indices])
