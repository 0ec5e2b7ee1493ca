"""Validation of candidates on rows in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.driver.batch import solve_models
from convexreg.errors import InputError
from convexreg.model_selection.candidates import (
    Candidate,
    check_estimator_input,
    compute_estimator_outputs,
    fit_estimator,
    is_classifier,
    is_estimator,
    is_pairwise,
    list_models,
)
from convexreg.model_selection.evaluation import Estimate, MetricEvaluator
from convexreg.model_selection.metrics import check_metric
from convexreg.model_selection.outputs import EstimatorOutputs, ModelOutputs, Outputs
from convexreg.model_selection.result import ValidationOutputs
from convexreg.model_selection.search import select_candidate
from convexreg.model_selection.splits import check_training_classes, is_splitter, resolve_folds
from convexreg.model_selection.validation import TaskRunner, validate_models
from convexreg.model_selection.validator import CandidateResult, SelectionConfig, Validator
from convexreg.problem.dataset import Dataset
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data
from convexreg.results.fit import Fit


@dataclass(frozen=True, eq=False)
class SelectionRows:
    """The rows of a selection. `table` is the same rows as estimators read them: X as the user gave it."""

    dataset: Dataset
    table: Dataset
    groups: Array | None

    def get_dataset(self, candidate: Candidate) -> Dataset:
        return self.table if is_estimator(candidate) else self.dataset

    def take_rows(self, rows: Array, columns: Array | None) -> SelectionRows:
        dataset = self.dataset.take_rows(rows, columns)
        table = dataset if self.table is self.dataset else self.table.take_rows(rows, columns)
        return SelectionRows(dataset, table, None if self.groups is None else self.groups[rows])


class FoldRun(NamedTuple):
    """The result of fitting one candidate on every fold. `get_outputs` is None if that failed.

    Scores are concatenated on request, so that they are not held twice for every candidate.
    """

    gap: float
    failure: str
    get_outputs: Callable[[], Outputs] | None


class LocalValidator(Validator):
    """`run_tasks` runs the Models' folds, on threads or on a cluster. Estimators run in this thread."""

    def __init__(self, config: SelectionConfig, rows: SelectionRows, run_tasks: TaskRunner) -> None:
        super().__init__(config)
        self.rows, self.run_tasks = rows, run_tasks
        dataset, is_counted = rows.dataset, rows.dataset.sample_weight > 0
        self.classes = class_indices = None
        if any(map(is_classifier, config.candidates)):
            self.classes, _ = replace(dataset, y=dataset.y[is_counted]).encode_classes()
            class_indices = np.searchsorted(self.classes[:-1], dataset.y)
        self.folds = resolve_folds(config.cv, dataset, class_indices, rows.groups)
        if self.classes is not None and class_indices is not None:
            check_training_classes(self.folds, self.classes, class_indices, is_counted)
        check_metric(config.metric, config.candidates, dataset.y[is_counted])
        for estimator in filter(is_estimator, config.candidates):
            check_estimator_input(estimator, dataset)
        self.evaluator = MetricEvaluator(config.metric, dataset, self.folds, self.classes)
        self._runs: list[FoldRun] = []

    def validate_candidates(self, candidates: list[Candidate]) -> list[CandidateResult]:
        model_runs = self._run_models(list_models(candidates))
        results = []
        for candidate in candidates:
            run = self._run_estimator(candidate) if is_estimator(candidate) else next(model_runs)
            self._runs.append(run)
            if run.get_outputs is None:
                results.append(CandidateResult.from_failure(candidate, len(self.folds), run.gap, run.failure))
            else:
                estimate = self.evaluator.estimate_error([run.get_outputs()])
                results.append(CandidateResult(candidate, estimate, run.gap))
        return results

    def solve_models(self, models: list[Model], fold: int | None = None) -> list[Fit]:
        data = prepare_data(models[0], self._take_training_rows(models[0], fold))
        return solve_models(models, data, self.config.solver, self.config.options)

    def fit_candidate(self, candidate: Candidate, fold: int | None = None) -> Any:
        if is_estimator(candidate):
            return fit_estimator(candidate, self._take_training_rows(candidate, fold))
        return super().fit_candidate(candidate, fold)

    def get_outputs(self, index: int) -> ValidationOutputs:
        get_outputs, evaluator = self._runs[index].get_outputs, self.evaluator
        assert get_outputs is not None
        order = self.folds.validation_rows.argsort(kind="stable")
        rows, outputs = self.folds.validation_rows[order], get_outputs().take_rows(order)
        return ValidationOutputs(rows, evaluator.y[order], evaluator.sample_weight[order], outputs)

    def estimate_nested_error(self, inner: SelectionConfig) -> Estimate:
        """Return the error, on this validator's folds, of the winners that `inner` selects within each."""
        if not is_splitter(inner.cv):
            raise InputError(
                "A nested estimate needs a splitter as `cv`: index pairs and fold numbers fit only the whole "
                "data."
            )
        blocks = []
        for fold, (training, _) in enumerate(self.folds):
            rows = self.rows.take_rows(training, training if is_pairwise(inner.candidates[0]) else None)
            selection = select_candidate(LocalValidator(inner, rows, self.run_tasks))
            blocks.append(self._compute_outputs(selection.model, selection.fit, fold))
        return self.evaluator.estimate_error(blocks)

    def _run_models(self, models: list[Model]) -> Iterator[FoldRun]:
        solver, options = self.config.solver, self.config.options
        results = validate_models(
            models, self.rows.dataset, self.folds, solver, options, run_tasks=self.run_tasks
        )

        def get_outputs(index: int) -> Outputs:
            return ModelOutputs(models[index], results.scores[index], self.classes)

        for index, (gap, failure) in enumerate(zip(results.gaps, results.failures, strict=True)):
            yield FoldRun(gap, failure, None if failure else partial(get_outputs, index))

    def _run_estimator(self, estimator: Any) -> FoldRun:
        blocks = []
        for fold in range(len(self.folds)):
            try:
                blocks.append(self._compute_outputs(estimator, self.fit_candidate(estimator, fold), fold))
            except (ValueError, ArithmeticError) as error:
                return FoldRun(np.nan, f"failed in fold {fold}: {error}", None)
        return FoldRun(np.nan, "", partial(EstimatorOutputs.concatenate, blocks))

    def _take_training_rows(self, candidate: Candidate, fold: int | None) -> Dataset:
        if fold is None:
            return self.rows.get_dataset(candidate)
        return self._take_fold_rows(candidate, fold, self.folds.get_training_rows(fold))

    def _take_fold_rows(self, candidate: Candidate, fold: int, rows: Array) -> Dataset:
        columns = self.folds.get_training_rows(fold) if is_pairwise(candidate) else None
        return self.rows.get_dataset(candidate).take_rows(rows, columns)

    def _compute_outputs(self, candidate: Candidate, fit: Any, fold: int) -> Any:
        """Return the outputs of the candidate's `fit` on the validation rows of `fold`."""
        dataset = self._take_fold_rows(candidate, fold, self.folds.validation[fold])
        if is_estimator(candidate):
            return compute_estimator_outputs(fit, dataset.X)
        return ModelOutputs(candidate, fit.decision_function(dataset.X, offset=dataset.offset), self.classes)
