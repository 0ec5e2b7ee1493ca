"""Summaries of any number of rows that can be merged: a triangular factor, and a sample of y."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array, Matrix
from convexreg.distributed.blocks import Workspace, iterate_blocks
from convexreg.linalg.factorizations import compute_r_factor
from convexreg.operators.design import as_operator
from convexreg.problem.outliers import MIN_MAGNITUDE

SKETCH_SIZE = 512


@dataclass(frozen=True, eq=False)
class TriangularSummary:
    """The upper triangular R with RᵀR = Zᵀ·S·Z, for Z = [1, (X, y) − origin] and sample weights S.

    The origin is one of the rows, so that a large mean causes no cancellation.
    """

    row_count: int
    origin: Array
    R: Array

    @classmethod
    def from_rows(
        cls, X: Matrix, y: Array, sample_weight: Array, rows: Array, tol: float
    ) -> TriangularSummary:
        """Summarize `rows`: by Cholesky if every sum of squares keeps a relative `tol`, else by QR."""
        origin = np.append(as_operator(X[rows[:1]]).to_dense(), y[rows[0]])
        size, is_weighted, workspace = len(origin) + 1, (sample_weight != 1).any(), Workspace()

        def iterate_shifted_blocks() -> Iterator[Array]:
            for block_rows, block in iterate_blocks(X, rows):
                Z = workspace.get_matrix(block, size)
                Z[:, 0], Z[:, -1] = 1.0, y[block_rows] - origin[-1]
                np.subtract(as_operator(block).to_dense(), origin[:-1], out=Z[:, 1:-1])
                if is_weighted:
                    Z *= np.sqrt(sample_weight[block_rows, None])
                yield Z

        gram, R = np.asarray(sum(Z.T @ Z for Z in iterate_shifted_blocks())), np.zeros((size, size))
        varying = np.ix_(*[np.flatnonzero(gram.diagonal())] * 2)
        norms = np.sqrt(gram[varying].diagonal())
        scaled = gram[varying] / np.outer(norms, norms)
        underflows = ((gram.diagonal() < MIN_MAGNITUDE**2) & gram.any(axis=0)).any()
        if not underflows and _estimate_rounding(len(rows)) <= tol * np.linalg.eigvalsh(scaled)[0]:
            R[varying] = np.linalg.cholesky(scaled).T * norms
        else:
            for Z in iterate_shifted_blocks():
                R = compute_r_factor(np.r_[R, Z])
        return cls(len(rows), origin, R)

    @classmethod
    def merge(cls, summaries: Sequence[TriangularSummary]) -> TriangularSummary:
        origin = summaries[0].origin
        R = compute_r_factor(np.vstack([summary.compute_factor(origin) for summary in summaries]))
        return cls(sum(summary.row_count for summary in summaries), origin, R)

    @property
    def means(self) -> Array:
        """The weighted mean of each column of (X, y)."""
        return self.origin + self.R[0, 1:] / self.R[0, 0]

    @property
    def deviations(self) -> Array:
        """The weighted standard deviation of each column of (X, y)."""
        return _compute_column_norms(self.R[1:, 1:]) / abs(self.R[0, 0])

    def compute_factor(self, origin: Array) -> Array:
        """Return R for another origin."""
        R = self.R.copy()
        R[0, 1:] += R[0, 0] * (self.origin - origin)
        return R

    def build_surrogate_rows(self, origin: Array) -> tuple[Array, Array]:
        """Return surrogate rows of (X, y) − origin, and their weights.

        Columns that are dependent to within R's rounding are made exactly so, or a solver fits that error.
        """
        R = self.compute_factor(origin)
        columns = 1 + np.flatnonzero(R[1:, 1:-1].any(axis=0))
        norms = _compute_column_norms(R[1:, columns])
        scaled = R[1:, columns] / norms
        _, singular_values, directions = np.linalg.svd(scaled, full_matrices=False)
        null_space = directions[singular_values <= _estimate_rounding(self.row_count)]
        R[1:, columns] -= scaled @ null_space.T @ null_space * norms
        return build_surrogate_rows(R)


def _compute_column_norms(matrix: Array) -> Array:
    """The squares may underflow, which `hypot` avoids."""
    return np.hypot.reduce(matrix, axis=0, initial=0.0)


def _estimate_rounding(row_count: int) -> float:
    """Return the error of an inner product, relative to the product of the two columns' norms."""
    return EPS * (8 + math.sqrt(row_count))


def build_surrogate_rows(R: Array) -> tuple[Array, Array]:
    """Return rows of (X, y) and their weights, for which the weighted [1, X, y] has the factor R.

    They lie in pairs about the mean. Every (w, b) has the same squared loss on them as on any other rows
    with that factor, so the solvers and the certificate can use them instead.
    """
    pair_count, total_weight = len(R) - 1, R[0, 0] ** 2
    mean, deviations = R[0, 1:] / R[0, 0], R[1:, 1:] * math.sqrt(pair_count / total_weight)
    return np.r_[mean + deviations, mean - deviations], np.full(
        2 * pair_count, total_weight / (2 * pair_count)
    )


class TargetSketch(NamedTuple):
    """The range of y, and a sample of y and its weights in which each value represents equally many rows."""

    values: Array
    sample_weight: Array
    row_count: int
    minimum: float
    maximum: float

    @classmethod
    def from_targets(cls, y: Array, sample_weight: Array) -> TargetSketch:
        rows = np.random.default_rng(0).choice(len(y), min(len(y), SKETCH_SIZE), replace=False)
        return cls(y[rows], sample_weight[rows], len(y), float(y.min()), float(y.max()))

    @classmethod
    def merge(cls, sketches: list[TargetSketch]) -> TargetSketch:
        samples, sample_weights, counts, minima, maxima = zip(*sketches, strict=True)
        values, weights = np.concatenate(samples), np.concatenate(sample_weights)
        if sum(counts) > SKETCH_SIZE:  # keep the values at evenly spaced ranks
            order, sizes = np.argsort(values), np.array([len(sample) for sample in samples])
            ranks = np.repeat(counts / sizes, sizes)[order].cumsum()
            kept = order[np.searchsorted(ranks, (np.arange(SKETCH_SIZE) + 0.5) / SKETCH_SIZE * ranks[-1])]
            values, weights = values[kept], weights[kept]
        return cls(values, weights, sum(counts), min(minima), max(maxima))

    def compute_quantiles(self, count: int) -> Array:
        """Return `count` targets at evenly spaced ranks, from the minimum to the maximum."""
        values = np.r_[self.minimum, self.values, self.maximum]
        return np.quantile(values, np.linspace(0, 1, count), method="nearest")
