"""Many problems on the same data, and their solutions as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.operators.base import DesignOperator
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution


class TargetArrays(NamedTuple):
    """The targets of several problems, with one row per problem.

    Attributes
    ----------
    y : ndarray of shape (target_count, width)
    sample_weight : ndarray of shape (target_count, width) or (width,)
    y_origin : float or ndarray of shape (target_count,)
        The constant that was subtracted from each row of `y`.
    row_indices : ndarray of shape (target_count, width) or None
        The rows of the shared data that each problem has, padded at the end with rows of weight 0.
        None if every problem has all the rows.
    """

    y: Array
    sample_weight: Array
    y_origin: FloatOrArray = 0.0
    row_indices: Array | None = None


class Targets(Protocol):
    """The target axis of a batch: regression targets, two-class parts, or resamples of the rows."""

    is_resampled: bool

    @property
    def row_counts(self) -> Array:
        """The number of rows of each problem, shape (target_count,)."""

    def __len__(self) -> int: ...

    def get_data(self, index: int) -> Data:
        """Return the data of one problem."""

    def stack(self, indices: Array) -> TargetArrays:
        """Return the targets of the increasing `indices`, in the coordinates of `get_data`."""


@dataclass(frozen=True, eq=False)
class ProblemBatch:
    """The problems targets × strengths × row subsets on one `Data`. No axis is expanded.

    Parameters
    ----------
    data : Data
        The rows that all members share.
    models : sequence of Model
        The strength axis: models that differ in strength alone, the most regularized first.
    targets : Targets, optional
        The target axis. By default it has `data.y` alone.
    left_out_rows : ndarray of shape (subset_count,), optional
        The subset axis: subset i lacks row `left_out_rows[i]` of `data`. By default it has all rows.
    """

    data: Data
    models: Sequence[Model]
    targets: Targets | None = None
    left_out_rows: Array | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of targets, strengths and row subsets."""
        target_count = 1 if self.targets is None else len(self.targets)
        return target_count, len(self.models), 1 if self.left_out_rows is None else len(self.left_out_rows)

    @property
    def is_path(self) -> bool:
        """Whether the members differ in strength alone."""
        return self.targets is None and self.left_out_rows is None

    @cached_property
    def problems(self) -> list[Problem]:
        """The problem of each model on `data`."""
        return [Problem(model, self.data) for model in self.models]

    @cached_property
    def stacked_targets(self) -> TargetArrays:
        """The targets of all members, which have all rows."""
        if self.targets is None:
            return TargetArrays(self.data.y[None], self.data.sample_weight, self.data.y_origin)
        return self.targets.stack(np.arange(len(self.targets)))

    @cached_property
    def target_products(self) -> Array:
        """XᵀSy for each of `stacked_targets`, shape (target_count, features)."""
        return multiply_weighted(self.stacked_targets.y, self.data.sample_weight, self.data.design)

    @property
    def is_resampled(self) -> bool:
        """Whether the target axis consists of resamples of the rows."""
        return self.targets is not None and self.targets.is_resampled

    @property
    def objective_floor(self) -> float:
        """A magnitude below which every member's objective is rounding error."""
        return self.problems[0].objective_floor if self.targets is None else 0.0

    def get_problem(self, target: int, strength: int) -> Problem:
        """Return the problem of one member on all its rows."""
        if self.targets is None:
            return self.problems[strength]
        return Problem(self.models[strength], self.targets.get_data(target))

    def get_typical_problem(self) -> Problem:
        """Return a problem to plan for: the first strength, and for a linear model its median class part."""
        if self.targets is None or self.data.kernel or not self.data.is_multiclass:
            return self.problems[0]
        median = self.targets.row_counts.argsort()[len(self.targets) // 2]
        return self.get_problem(median, 0)

    def compute_downdates(self, subsets: int | slice | Array) -> tuple[Array, Array]:
        """Return U and t such that subset i lacks uᵢuᵢᵀ of the centered XᵀSX, and tᵢuᵢ of XᵀSy."""
        assert self.left_out_rows is not None
        data, rows, means = self.data, self.left_out_rows[subsets], self.data.moments.means
        scale = np.sqrt(data.sample_weight[rows] / (1 - data.centering_weights[rows]))
        U = np.subtract(data.design.take_rows(rows).to_dense(), means[:-1], order="C")
        U *= scale[:, None]
        return U, scale * (data.y[rows] - means[-1])

    def take_strengths(self, indices: Sequence[int]) -> Self:
        """Return the batch of the models at the increasing `indices`."""
        if len(indices) == len(self.models):
            return self
        batch = replace(self, models=[self.models[index] for index in indices])
        if "problems" in vars(self):
            vars(batch)["problems"] = [self.problems[index] for index in indices]
        return batch


class BatchIndex(NamedTuple):
    """A numpy index into an array of shape `ProblemBatch.shape`: an integer, slice or array per axis."""

    targets: Any = 0
    strengths: Any = 0
    subsets: Any = 0


@dataclass(frozen=True, eq=False)
class SolutionBatch:
    """Solutions of the members of a batch along one of its axes. Indexing returns a `Solution`.

    Attributes
    ----------
    index : BatchIndex
        The members. The axis that varies has an index array, and the other two have an integer.
    coef : ndarray of shape (member_count, coef_count)
    intercept : ndarray of shape (member_count,)
    dual : ndarray of shape (member_count, row_count), optional
        If the targets have `row_indices`, this and a kernel's `coef` have one column for each of those.
    search_lower_bound : ndarray of shape (member_count,), optional
    iteration_count : int or ndarray of shape (member_count,)
    left_out_scores : ndarray of shape (member_count,), optional
        Along the subset axis, each member's linear score on its left-out row.
    row_coef : ndarray of shape (member_count, row_count), optional
        The c of weights w = Xᵀc. The driver replaces `coef` by that product, and the certificate reads c.
    """

    index: BatchIndex
    coef: Array
    intercept: Array
    dual: Array | None = None
    search_lower_bound: Array | None = None
    iteration_count: int | Array = 0
    left_out_scores: Array | None = None
    row_coef: Array | None = None

    @classmethod
    def from_solutions(
        cls, index: BatchIndex, solutions: Sequence[Solution], iteration_count: int | Array = 0
    ) -> Self:
        """Stack the `solutions` of the members `index`."""

        def stack_optional(values: list[Array | None] | list[float | None]) -> Array | None:
            return None if any(value is None for value in values) else np.array(values)

        return cls(
            index,
            np.array([solution.coef for solution in solutions]),
            np.array([solution.intercept for solution in solutions], dtype=float),
            stack_optional([solution.dual for solution in solutions]),
            stack_optional([solution.search_lower_bound for solution in solutions]),
            iteration_count,
        )

    @classmethod
    def from_path(cls, solutions: Sequence[Solution], iteration_count: int | Array = 0) -> Self:
        """Stack the solutions for the first `len(solutions)` strengths."""
        return cls.from_solutions(BatchIndex(strengths=np.arange(len(solutions))), solutions, iteration_count)

    def take(self, index: BatchIndex, positions: Array) -> SolutionBatch:
        """Return the primal and dual variables at the increasing `positions`, as the members `index`."""
        rows = slice(None) if len(positions) == len(self) else positions
        dual = None if self.dual is None else self.dual[rows]
        return SolutionBatch(index, self.coef[rows], self.intercept[rows], dual)

    def __len__(self) -> int:
        return len(self.coef)

    def __getitem__(self, position: int) -> Solution:
        intercept = self.intercept[position]
        return Solution(
            self.coef[position],
            intercept if intercept.ndim else float(intercept),
            None if self.dual is None else self.dual[position],
            None if self.search_lower_bound is None else float(self.search_lower_bound[position]),
        )


@dataclass(frozen=True, eq=False)
class LeftOutEstimates:
    """Leave-one-out results in closed form, which never forms the members' coefficients.

    Attributes
    ----------
    index : BatchIndex
        The members, as a slice of each axis.
    left_out_scores : ndarray of shape (target_count, strength_count, subset_count)
        Each member's score on its left-out row.
    objective, suboptimality : ndarray of the same shape
        Each member's objective, and a bound on its distance from the optimum.
    """

    index: BatchIndex
    left_out_scores: Array
    objective: Array
    suboptimality: Array

    def __len__(self) -> int:
        return self.objective.size


type BatchTask = Callable[[], Iterable[SolutionBatch | LeftOutEstimates]]


def multiply_weighted(Y: Array, weights: Array, X: DesignOperator) -> Array:
    """Return Y·diag(weights)·X, scaling the smaller of the two matrices."""
    if (weights == 1).all():
        return Y @ X
    return (Y * weights) @ X if Y.size <= X.stored_entry_count else Y @ X.scale_rows(weights)
