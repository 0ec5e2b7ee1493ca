"""Validation of models on Dask rows. Of the validation rows only sums of errors reach the client."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.progress import Progress
from convexreg.distributed.blocks import iterate_blocks
from convexreg.distributed.fitting import solve_on_surrogates
from convexreg.distributed.folds import assign_folds
from convexreg.distributed.newton import PartitionNewton
from convexreg.distributed.partitions import Partitions, sum_fields
from convexreg.distributed.statistics import SufficientStatistics
from convexreg.errors import InputError, NoSolutionError, UnsupportedError
from convexreg.model_selection.evaluation import Estimate, compute_weighted_mean
from convexreg.model_selection.metrics import ROW_METRICS, check_metric, compute_row_errors
from convexreg.model_selection.outputs import ModelOutputs
from convexreg.model_selection.validator import CandidateResult, SelectionConfig, Validator
from convexreg.problem.dataset import Dataset
from convexreg.problem.grouping import map_groups
from convexreg.problem.model import Model
from convexreg.problem.preparation import get_data_key
from convexreg.problem.problem import Problem
from convexreg.results.fit import Fit


class ErrorSums(NamedTuple):
    """Sums over the validation rows. The first two have shape (folds,), the others (models, folds)."""

    row_counts: Array
    weights: Array
    errors: Array
    squared_errors: Array

    def estimate_error(self, index: int) -> Estimate:
        """The standard error comes from the folds, or from the rows of a single one, as it does in memory."""
        if not self.weights.any():
            raise InputError("sample_weight is zero on every validation row.")
        by_fold = self.errors[index] / np.where(self.weights > 0, self.weights, np.nan)
        if len(by_fold) > 1 or self.row_counts[0] < 2:
            return Estimate(*compute_weighted_mean(by_fold, self.weights), by_fold)
        variance = max(self.squared_errors[index, 0] / self.weights[0] - by_fold[0] ** 2, 0)
        return Estimate(by_fold[0], np.sqrt(variance / (self.row_counts[0] - 1)), by_fold)


class PartitionValidator(Validator):
    def __init__(self, config: SelectionConfig, partitions: Partitions) -> None:
        super().__init__(config)
        if not isinstance(config.metric, str) or config.metric not in ROW_METRICS:
            raise UnsupportedError(
                f"On Dask rows metric must be one of {ROW_METRICS}, not {config.metric!r}."
            )
        self.metric = config.metric
        check_metric(self.metric, config.candidates, np.ones(1))  # the workers check the true y
        is_classification = any(model.loss.is_classification for model in config.candidates)
        self.partitions, self.fold_count = assign_folds(partitions, config.cv, is_classification)
        self._statistics: dict[Hashable, SufficientStatistics] = {}  # extending a grid reuses them

    def validate_candidates(self, candidates: list[Model]) -> list[CandidateResult]:
        return map_groups(candidates, get_data_key, self._validate_group)

    def solve_models(self, models: list[Model], fold: int | None = None) -> list[Fit]:
        data, newton = (
            self._get_statistics(models[0]).build_data(fold),
            PartitionNewton(self.partitions, fold),
        )
        return solve_on_surrogates(models, data, newton, self.config.solver, self.config.options)

    def _get_statistics(self, model: Model) -> SufficientStatistics:
        if (key := get_data_key(model)) not in self._statistics:
            tol = self.config.options.tol
            self._statistics[key] = SufficientStatistics.from_partitions(model, self.partitions, tol)
        return self._statistics[key]

    def _validate_group(self, models: list[Model]) -> list[CandidateResult]:
        """Validate models that have one data key."""
        statistics = self._get_statistics(models[0])
        data, failures = statistics.build_data(), {}
        if data.classes is not None:
            self._check_training_classes(statistics, data.classes)
        for index, model in enumerate(models):
            try:
                Problem(model, data)
            except NoSolutionError as error:  # its constraints contradict each other
                failure = f"failed in fold 0: {error}"
                failures[index] = CandidateResult.from_failure(model, self.fold_count, np.inf, failure)
        feasible = [model for index, model in enumerate(models) if index not in failures]
        results = iter(self._validate_feasible(feasible, statistics) if feasible else ())
        return [failures.get(index) or next(results) for index in range(len(models))]

    def _check_training_classes(self, statistics: SufficientStatistics, classes: Array) -> None:
        for fold in range(self.fold_count):
            labels = statistics.get_training_labels(fold)
            if missing := [label for label in classes.tolist() if label not in labels]:
                raise InputError(
                    f"Fold {fold} has no training row of class {missing[0]!r}. Stratify the folds."
                )

    def _validate_feasible(
        self, models: list[Model], statistics: SufficientStatistics
    ) -> list[CandidateResult]:
        fold_fits = []
        with Progress("Validating") as progress:
            for fold in range(self.fold_count):
                fold_fits.append(self.solve_models(models, fold))
                progress.update((fold + 1) / self.fold_count)
        has_linear_predictions = all(model.loss.is_translation_invariant for model in models)
        if self.metric == "mse" and self.fold_count > 1 and has_linear_predictions:
            sums = _sum_squared_errors(statistics, fold_fits)
        else:
            sums = self.partitions.reduce(partial(_sum_errors, self.metric, fold_fits), sum_fields)
        results = []
        for index, model in enumerate(models):
            certificates = [fits[index].certificate for fits in fold_fits]
            gap = max(certificate.gap for certificate in certificates)
            failures = (
                f"{each.summary()} in fold {fold}" for fold, each in enumerate(certificates) if not each.ok
            )
            if failure := next(failures, ""):
                results.append(CandidateResult.from_failure(model, self.fold_count, gap, failure))
            else:
                results.append(CandidateResult(model, sums.estimate_error(index), gap))
        return results


def _compute_scores(fits: Sequence[Fit], X: Matrix) -> Any:
    """Return each fit's scores on rows that their common pipeline has transformed."""
    if any(fit.predictor.coef.ndim > 1 for fit in fits):
        return [fit.predictor(X) for fit in fits]
    scores = np.array([fit.predictor.coef for fit in fits]) @ X.T
    scores += np.array([[fit.predictor.intercept] for fit in fits])
    return scores


def _allocate_sums(fold_fits: Sequence[Sequence[Fit]]) -> ErrorSums:
    return ErrorSums(*np.zeros((2, len(fold_fits))), *np.zeros((2, len(fold_fits[0]), len(fold_fits))))


def _sum_squared_errors(statistics: SufficientStatistics, fold_fits: list[list[Fit]]) -> ErrorSums:
    """Return the `weights` and `errors` of "mse", which are all that several folds need, without a pass."""
    sums = _allocate_sums(fold_fits)
    for fold, fits in enumerate(fold_fits):
        X, y, sample_weight = statistics.build_validation_set(fold, fits[0].pipeline)
        sums.weights[fold] = sample_weight.sum()
        sums.errors[:, fold] = (_compute_scores(fits, X) - statistics.shift[-1] - y) ** 2 @ sample_weight
    return sums


def _sum_errors(metric: str, fold_fits: list[list[Fit]], dataset: Dataset, fold_indices: Array) -> ErrorSums:
    check_metric(metric, [fit.model for fit in fold_fits[0]], dataset.y)
    sums = _allocate_sums(fold_fits)
    for fold, fits in enumerate(fold_fits):
        classes, pipeline = fits[0].classes, fits[0].pipeline
        for rows, X in iterate_blocks(dataset.X, np.flatnonzero(fold_indices == fold)):
            y, sample_weight = dataset.y[rows], dataset.sample_weight[rows]
            sums.row_counts[fold] += len(y)
            sums.weights[fold] += sample_weight.sum()
            for index, scores in enumerate(_compute_scores(fits, pipeline.transform(X))):
                errors = compute_row_errors(
                    metric, y, ModelOutputs(fits[index].model, scores, classes), classes
                )
                sums.errors[index, fold] += sample_weight @ errors
                sums.squared_errors[index, fold] += sample_weight @ errors**2
    return sums
