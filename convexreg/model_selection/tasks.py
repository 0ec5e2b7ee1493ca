"""The validation of one path of models, and its results. Each fold is a batch of targets × strengths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg.driver.batch import solve_batch
from convexreg.driver.planner import SolverChoice
from convexreg.errors import NoSolutionError
from convexreg.model_selection.splits import Folds
from convexreg.operators.kernel.base import KernelOperator
from convexreg.operators.kernel.functions import Precomputed
from convexreg.problem.batch import ProblemBatch
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset
from convexreg.problem.grouping import ungroup
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.targets import TargetDecomposition
from convexreg.solvers.base import SolverOptions


@dataclass(eq=False)
class _LazyScores(Sequence[Array]):
    """For each model, the scores of successive folds, which are concatenated only when they are read."""

    blocks: list[list[Array]]

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, model: Any) -> Any:
        blocks = self.blocks[model]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


@dataclass(eq=False)
class FoldResults:
    """The results of some models on some folds.

    Attributes
    ----------
    blocks : list of list of ndarray
        For each model, the scores of successive groups of validation rows.
    gaps : ndarray of shape (model_count,)
        The largest gap of any fold.
    failures : list of str
        For each model the first failure, or "" if every fold is certified.
    """

    blocks: list[list[Array]]
    gaps: Array
    failures: list[str]

    @property
    def scores(self) -> Sequence[Array]:
        """For each model the scores with their offset, shape (rows,) or (rows, targets, parts or outputs)."""
        return _LazyScores(self.blocks)

    @classmethod
    def join(cls, results: Sequence[FoldResults]) -> Self:
        """Combine the results of the same models on successive folds."""
        models = range(len(results[0].failures))
        return cls(
            [[block for result in results for block in result.blocks[model]] for model in models],
            np.max([result.gaps for result in results], axis=0),
            [next(filter(None, (result.failures[model] for result in results)), "") for model in models],
        )

    @classmethod
    def merge(cls, groups: Sequence[list[int]], results: Sequence[FoldResults]) -> Self:
        """Combine the results of the models at the indices `groups` on the same folds."""
        return cls(
            ungroup(groups, (result.blocks for result in results)),
            np.array(ungroup(groups, (result.gaps for result in results))),
            ungroup(groups, (result.failures for result in results)),
        )


class Fold(NamedTuple):
    """The training data of one fold, and its validation rows.

    Attributes
    ----------
    number : int
    data : Data
    targets : ndarray of shape (data.input_row_count, target_count) or None
    X : ndarray or sparse array
        The validation rows, transformed by `data.pipeline`.
    kernel_rows : KernelOperator or None
        The validation rows in a cached kernel matrix that `data` shares.
    """

    number: int
    data: Data
    targets: Array | None
    X: Matrix
    kernel_rows: KernelOperator | None = None


@dataclass(frozen=True, eq=False)
class ValidationTask:
    """Models that differ in strength alone, the most regularized first, and how to validate them.

    See `validate_models` for the attributes.
    """

    models: list[Model]
    dataset: Dataset
    folds: Folds
    solver: SolverChoice
    options: SolverOptions
    targets: Array | None = None
    data: Data | None = None

    def take_model(self, index: int, warm_start: Solution | None = None) -> Self:
        """Return the task of one model."""
        return replace(
            self, models=[self.models[index]], options=replace(self.options, warm_start=warm_start)
        )

    def build_batch(self, data: Data, targets: Array | None) -> ProblemBatch:
        """Return the batch of the models on `data`, for each column of `targets` if they are given."""
        decomposition = (
            None if targets is None else TargetDecomposition(Problem(self.models[0], data), targets)
        )
        return ProblemBatch(data, self.models, decomposition)

    def build_fold(self, number: int) -> Fold:
        """Prepare a fold from the user's rows. Every way of sharing work must give what this gives."""
        training, validation = self.folds.get_training_rows(number), self.folds.validation[number]
        columns = training if isinstance(self.models[0].kernel, Precomputed) else None
        data = prepare_data(self.models[0], self.dataset.take_rows(training, columns))
        X = data.pipeline.transform(self.dataset.take_rows(validation, columns).X)
        return Fold(number, data, None if self.targets is None else self.targets[training], X)

    def solve_fold(self, fold: Fold) -> FoldResults:
        """Solve every model on the fold's training data, and score its validation rows."""
        strengths = range(len(self.models))
        try:
            result = solve_batch(self.build_batch(fold.data, fold.targets), self.solver, self.options)
        except NoSolutionError as error:  # one model's error must not lose the results of the others
            if len(strengths) == 1:
                return FoldResults([[]], np.array([np.inf]), [f"failed in fold {fold.number}: {error}"])
            singles = [self.take_model(strength).solve_fold(fold) for strength in strengths]
            return FoldResults.merge([[strength] for strength in strengths], singles)
        failures = [""] * len(strengths)
        for strength in np.flatnonzero(~result.is_certified.all(axis=0)).tolist():
            failures[strength] = f"{result.build_fit(strength).certificate.summary()} in fold {fold.number}"
        scores = self.add_offset(
            result.compute_scores(fold.X, fold.kernel_rows), self.folds.validation[fold.number]
        )
        return FoldResults([[block] for block in scores], result.gaps.max(axis=0), failures)

    def add_offset(self, scores: Array, rows: Array) -> Array:
        """Add the offset of the user's `rows` to `scores` of shape (model_count, rows, ...), in place."""
        if self.dataset.offset is not None:
            offset = self.dataset.offset[rows]
            scores += offset if offset.ndim == scores.ndim - 1 else offset[:, None]
        return scores
