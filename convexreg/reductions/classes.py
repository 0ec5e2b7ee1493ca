"""Decompose a problem with more than two classes into two-class problems."""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.batch import TargetArrays
from convexreg.problem.data import Data
from convexreg.problem.problem import Problem
from convexreg.reductions.targets import Decomposition


def decompose_classes(problem: Problem) -> Decomposition:
    """Return the two-class parts: one against one for an SVM, and otherwise one against the rest."""
    labels = problem.data.classes
    assert labels is not None
    return OneVsOne(problem, labels) if problem.model.has_support_vectors else OneVsRest(problem, labels)


class OneVsRest(Decomposition):
    """One problem on all rows for each of the classes `labels`, in which that class is +1."""

    def __init__(self, problem: Problem, labels: Array) -> None:
        super().__init__(problem, len(labels))
        self._labels = labels
        self.classes = np.tile([False, True], (len(labels), 1))

    def get_data(self, index: int) -> Data:
        y = self.stack(np.array([index])).y[0]
        classes = np.array([False, True])
        return self.data.take_rows(
            np.arange(len(y)), y=y, classes=classes, positive_class=self._labels[index]
        )

    def stack(self, indices: Array) -> TargetArrays:
        return TargetArrays(np.where(self.data.y == indices[:, None], 1.0, -1.0), self.data.sample_weight)


class OneVsOne(Decomposition):
    """One problem for each pair of the classes `labels`, on their rows, in which the later class is +1.

    The pairs are in lexicographic order.
    """

    classes: Array

    def __init__(self, problem: Problem, labels: Array) -> None:
        codes = np.arange(len(labels))
        self._pairs = np.array(np.less.outer(codes, codes).nonzero()).T
        super().__init__(problem, len(self._pairs))
        y = self.data.y
        self._class_sizes = np.bincount(y)
        self._class_starts = self._class_sizes.cumsum() - self._class_sizes
        self._rows_by_class = y.argsort(kind="stable")
        self._stacks: dict[bytes, TargetArrays] = {}  # the solver, the certificate and `invert` read each
        self.classes = labels[self._pairs]
        self.row_counts = self._class_sizes[self._pairs].sum(axis=1)
        self.total_weights = np.bincount(y, self.data.sample_weight)[self._pairs].sum(axis=1)

    def get_data(self, index: int) -> Data:
        y, classes = self.data.y, self.classes[index]
        negative, positive = self._pairs[index]
        rows = ((y == negative) | (y == positive)).nonzero()[0]
        labels = np.where(y[rows] == positive, 1.0, -1.0)
        return self.data.take_rows(rows, y=labels, classes=classes, positive_class=classes[1])

    def stack(self, indices: Array) -> TargetArrays:
        if (key := indices.tobytes()) not in self._stacks:
            self._stacks[key] = self._build_stack(indices)
        return self._stacks[key]

    def _build_stack(self, indices: Array) -> TargetArrays:
        data, (negative, positive) = self.data, self._pairs[indices].T[:, :, None]
        columns, negative_count = np.arange(self.row_counts[indices].max()), self._class_sizes[negative]
        is_padding = columns >= self.row_counts[indices, None]
        positions = columns + np.where(
            columns < negative_count,
            self._class_starts[negative],
            self._class_starts[positive] - negative_count,
        )
        rows = self._rows_by_class.take(positions, mode="clip")
        rows[is_padding] = len(data.y) - 1  # so that sorting leaves the padding at the end
        rows.sort(axis=1)
        sample_weight = np.where(is_padding, 0.0, data.sample_weight[rows])
        return TargetArrays(np.where(data.y[rows] == positive, 1.0, -1.0), sample_weight, 0.0, rows)
