"""The sums that one pass over the rows computes for Newton's method and for the certificate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg.certificate.partitions import RowSums
from convexreg.distributed.blocks import Workspace, iterate_blocks
from convexreg.distributed.partitions import Partitions, sum_fields
from convexreg.distributed.smoothing import compute_row_derivatives, compute_row_values
from convexreg.losses.base import Loss
from convexreg.operators.design import as_operator
from convexreg.problem.dataset import Dataset, read_floats
from convexreg.problem.pipeline import FeaturePipeline
from convexreg.problem.problem import Problem


class Iterate(NamedTuple):
    w: Array  # the weights, and then the intercept
    width: float  # of the smoothing of the loss's kinks; zero for none


class LossDerivatives(NamedTuple):
    """Sums over the rows of the smoothed loss and its derivatives in `Iterate.w`."""

    value: FloatOrArray
    negative_gradient: Array
    width_sensitivity: Array  # the derivative of `negative_gradient` in −log(width)
    hessian: Array
    smoothing_gap: FloatOrArray
    backtracking_values: Array  # the loss at the requested fractions of the last step
    row_sums: RowSums  # of the loss without smoothing


@dataclass(frozen=True, eq=False)
class RowReader:
    """Reads a partition in the coordinates of one problem. It is sent to the workers.

    Attributes
    ----------
    loss : Loss
    pipeline : FeaturePipeline
    y_origin : float
    omitted_fold : int or None
    positive_label, negative_label
        The labels that are +1 and −1. The former is None for a regression, the latter for "all others".
    target_limits : pair of float or None
        Where Newton's method clips y. The certificate's sums use the true y.
    residual_radius : float
        See `RowSums.from_rows`.
    """

    loss: Loss
    pipeline: FeaturePipeline
    y_origin: float
    omitted_fold: int | None
    positive_label: Any = None
    negative_label: Any = None
    target_limits: tuple[float, float] | None = None
    residual_radius: float = math.inf

    @classmethod
    def from_problem(cls, problem: Problem, omitted_fold: int | None) -> RowReader:
        data = problem.data
        reader = cls(problem.loss, data.pipeline, data.y_origin, omitted_fold)
        if data.classes is None:
            return reader
        if data.is_subproblem and data.classes.dtype == bool:  # one class against the rest
            return replace(reader, positive_label=data.positive_class)
        return replace(reader, positive_label=data.classes[1], negative_label=data.classes[0])

    def clip_targets(self, y: Array) -> Array:
        return y if self.target_limits is None else np.clip(y, *self.target_limits)

    def iterate_blocks(self, dataset: Dataset, fold_indices: Array) -> Iterator[tuple[Matrix, Array, Array]]:
        """Yield the features, targets and sample weights of successive blocks of the problem's rows."""
        is_used = fold_indices != (-1 if self.omitted_fold is None else self.omitted_fold)
        if self.positive_label is None:
            y = read_floats(dataset.y, "y") - self.y_origin
        else:
            y = np.where(dataset.y == self.positive_label, 1.0, -1.0)
            if self.negative_label is not None:
                is_used &= (y > 0) | (dataset.y == self.negative_label)
        for rows, X in iterate_blocks(dataset.X, np.flatnonzero(is_used)):
            for transformer in self.pipeline.transformers:
                X = transformer.transform(X)
            yield X, y[rows], dataset.sample_weight[rows]


def compute_derivatives(
    partitions: Partitions, reader: RowReader, history: Sequence[Iterate], fractions: Array
) -> LossDerivatives:
    """Make one pass at the last iterate of `history`, and at `fractions` of the step that led to it."""
    return partitions.reduce(
        partial(_sum_derivatives, reader, *stack_iterates(history), fractions), sum_fields
    )


def compute_corrected_sums(
    partitions: Partitions, reader: RowReader, history: Sequence[Iterate], step: Array
) -> RowSums:
    """Return the certificate's sums at the last iterate, with each row's dual estimate moved along `step`."""
    return partitions.reduce(partial(_sum_corrected, reader, *stack_iterates(history), step), sum_fields)


def stack_iterates(history: Sequence[Iterate]) -> tuple[Array, Array]:
    return np.array([iterate.w for iterate in history]), np.array([iterate.width for iterate in history])


def interpolate_last_step(values: Array, fractions: Array) -> Array:
    """Return a point between `values[-2]` and `values[-1]` for each of `fractions`."""
    return values[-2] + np.multiply.outer(fractions, values[-1] - values[-2])


def _compute_scores(X: Matrix, W: Array) -> Array:
    return np.add(W[:, :-1] @ X.T, W[:, -1:], order="C")


def _sum_corrected(
    reader: RowReader, W: Array, widths: Array, step: Array, dataset: Dataset, fold_indices: Array
) -> RowSums | None:
    sums = []
    for X, y, sample_weight in reader.iterate_blocks(dataset, fold_indices):
        rows = compute_row_derivatives(reader.loss, reader.clip_targets(y), _compute_scores(X, W), widths)
        dual = rows.candidate_dual - rows.hessian_diagonal * (X @ step[:-1] + step[-1])
        sums.append(RowSums.from_rows(reader.loss, X, y, sample_weight, W[-1], dual, reader.residual_radius))
    return sum_fields(sums) if sums else None


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows the loss is rejected by its value
def _sum_derivatives(
    reader: RowReader, W: Array, widths: Array, fractions: Array, dataset: Dataset, fold_indices: Array
) -> LossDerivatives | None:
    loss, total, workspace = reader.loss, None, Workspace()
    for X, y, sample_weight in reader.iterate_blocks(dataset, fold_indices):
        Z, targets = _compute_scores(X, W), reader.clip_targets(y)
        rows, backtracking_values = compute_row_derivatives(loss, targets, Z, widths), np.zeros(0)
        if fractions.size:
            points = interpolate_last_step(Z, fractions), interpolate_last_step(widths, fractions)
            backtracking_values = compute_row_values(loss, targets, *points) @ sample_weight
        weighted = sample_weight * np.array(
            [rows.negative_gradient, rows.width_sensitivity, rows.hessian_diagonal]
        )
        negative_gradient, sensitivity, border = np.column_stack([weighted @ X, weighted.sum(axis=1)])
        hessian = np.empty((len(border), len(border)))
        hessian[-1] = hessian[:, -1] = border
        hessian[:-1, :-1] = _compute_weighted_gram(X, weighted[2], workspace)
        block = LossDerivatives(
            sample_weight @ rows.value,
            negative_gradient,
            sensitivity,
            hessian,
            sample_weight @ rows.smoothing_gap,
            backtracking_values,
            RowSums.from_rows(loss, X, y, sample_weight, W[-1], rows.candidate_dual, reader.residual_radius),
        )
        total = block if total is None else sum_fields([total, block])
    return total


def _compute_weighted_gram(X: Matrix, weights: Array, workspace: Workspace) -> Array:
    """Return Xᵀ·diag(weights)·X."""
    if (operator := as_operator(X)).is_sparse:
        return operator.compute_augmented_gram(weights)[:-1, :-1]
    scaled = np.multiply(X, np.sqrt(weights)[:, None], out=workspace.get_matrix(X, X.shape[1]))
    return scaled.T @ scaled
