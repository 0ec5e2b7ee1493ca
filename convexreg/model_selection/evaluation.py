"""The validation error of out-of-fold outputs, and its standard error."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.threads import suppress_warnings
from convexreg.errors import InputError
from convexreg.model_selection.metrics import (
    Metric,
    MetricFunction,
    compute_auc_error,
    compute_metric_input,
    compute_row_errors,
    get_input_kind,
    get_ranking_scores,
)
from convexreg.model_selection.outputs import Outputs
from convexreg.model_selection.splits import Folds
from convexreg.problem.dataset import Dataset

MAX_JACKKNIFE_BLOCKS = 20
RANKING_PROBE_SCALE = 1 / 1024  # scales the predictions, to test whether a metric reads only their order

type SetError = Callable[[Array | slice], Any]  # from indices into the validation rows to their error


class Estimate(NamedTuple):
    """A validation error, its standard error, and the error of each fold (NaN where it is undefined)."""

    error: float
    std_error: float
    by_fold: Array


class MetricEvaluator:
    """Evaluates a metric on the validation rows of all folds, in the order of `folds.validation_rows`."""

    def __init__(self, metric: Metric, dataset: Dataset, folds: Folds, classes: Array | None) -> None:
        self.metric, self.folds, self.classes = metric, folds, classes
        self.y = dataset.y[folds.validation_rows]
        self.sample_weight = dataset.sample_weight[folds.validation_rows]
        self._fold_starts = folds.sizes.cumsum() - folds.sizes
        self._fold_weights = np.add.reduceat(self.sample_weight, self._fold_starts)
        if not self._fold_weights.any():
            raise InputError("sample_weight is zero on every validation row.")
        if metric == "auc" and len(np.unique(self.y[self.sample_weight > 0])) < 2:
            raise InputError("The metric 'auc' needs at least two classes among the validation rows.")

    def estimate_error(self, blocks: Sequence[Outputs]) -> Estimate:
        """Return the error of `blocks`, which are the outputs for consecutive validation rows."""
        if callable(self.metric):
            inputs = np.concatenate([compute_metric_input(self.metric, block) for block in blocks])
            return self._evaluate_function(self.metric, inputs)
        if self.metric == "auc":
            return self._evaluate_auc(np.concatenate([get_ranking_scores(block) for block in blocks]))
        errors, start = [], 0
        for block in blocks:
            y = self.y[start : start + len(block)]
            errors.append(compute_row_errors(self.metric, y, block, self.classes))
            start += len(block)
        return self._average_row_errors(errors[0] if len(errors) == 1 else np.concatenate(errors))

    def _average_row_errors(self, errors: Array) -> Estimate:
        """The standard error comes from the folds, or from the rows if there is only one distinct fold."""
        repeat_count = self.folds.repeat_count
        if len(self.folds) == len(errors):
            return Estimate(*compute_weighted_mean(errors, self.sample_weight, repeat_count), errors)
        totals = np.add.reduceat(errors * self.sample_weight, self._fold_starts)
        by_fold = totals / np.where(self._fold_weights > 0, self._fold_weights, np.nan)
        if len(self.folds) > repeat_count:
            return Estimate(*compute_weighted_mean(by_fold, self._fold_weights, repeat_count), by_fold)
        return Estimate(*compute_weighted_mean(errors, self.sample_weight, repeat_count), by_fold)

    def _evaluate_auc(self, scores: Array) -> Estimate:
        def compute_error(rows: Array | slice) -> float:
            return compute_auc_error(self.y[rows], scores[rows], self.sample_weight[rows], self.classes)

        return self._average_set_errors(compute_error, is_ranking_metric=lambda: True)

    def _evaluate_function(self, function: MetricFunction, inputs: Array) -> Estimate:
        accepts_weights = "sample_weight" in signature(function).parameters
        passes_weights = accepts_weights and (self.sample_weight != 1).any()

        def compute_error(rows: Array | slice, inputs: Array = inputs) -> Any:
            keywords = {"sample_weight": self.sample_weight[rows]} if passes_weights else {}
            return function(self.y[rows], inputs[rows], **keywords)

        def is_ranking_metric() -> bool:
            """Return whether the error depends on the inputs' order, but not on their location or scale."""
            if self.classes is not None and get_input_kind(function) == "predictions":
                return False
            scaled = inputs * RANKING_PROBE_SCALE
            scaled.reshape(len(scaled), -1)[:, 0] += 1 - RANKING_PROBE_SCALE  # probabilities still sum to 1
            scaled_error = _try_metric(compute_error, slice(None), scaled)
            reversed_error = _try_metric(compute_error, slice(None), inputs[::-1])
            return bool(np.isclose(scaled_error, pooled, rtol=1e-6, atol=1e-12) and reversed_error != pooled)

        try:
            pooled = np.asarray(compute_error(slice(None)), dtype=float)
        except Exception as error:
            raise InputError(f"The metric failed: {error!r}") from error
        if pooled.shape in (self.y.shape, self.y.shape[:1]):
            return self._average_row_errors(pooled.reshape(len(pooled), -1).mean(axis=1))
        if pooled.size != 1:
            raise InputError(
                f"The metric must return one error, or one for each row, not shape {pooled.shape}."
            )
        if np.ptp(self.sample_weight) and not accepts_weights:
            raise InputError(
                "With sample weights the metric must take `sample_weight`, or return an error for each row."
            )
        return self._average_set_errors(compute_error, is_ranking_metric)

    @cached_property
    def _scorable_folds(self) -> list[Array | None]:
        """Each fold's indices into the validation rows; None if it has one row, or lacks a class."""

        def count_classes(rows: Array | slice) -> int:
            return 1 if self.classes is None else len(set(self.y[rows][self.sample_weight[rows] > 0]))

        class_count = count_classes(slice(None))
        fold_rows = np.split(np.arange(len(self.y)), self._fold_starts[1:])
        return [rows if len(rows) > 1 and count_classes(rows) == class_count else None for rows in fold_rows]

    def _average_set_errors(self, compute_error: SetError, is_ranking_metric: Callable[[], bool]) -> Estimate:
        """Return the mean over folds, or the error of the pooled rows if the metric is undefined on a fold.

        A ranking metric is instead averaged over the other folds. Pooling would rank the scores of different
        fits against each other, and each fit's intercept is biased away from its validation rows.
        """
        by_fold = np.array(
            [math.nan if rows is None else _try_metric(compute_error, rows) for rows in self._scorable_folds]
        )
        is_used, rows = self._fold_weights > 0, np.arange(len(self.y))
        repeat_count = self.folds.repeat_count
        if not np.isfinite(by_fold[is_used]).all():
            if is_used.sum() == 1 or not is_ranking_metric():
                error = float(compute_error(slice(None)))
                return Estimate(error, self._compute_jackknife_error(compute_error, rows), by_fold)
            is_used &= np.isfinite(by_fold)
            if not is_used.any():
                raise InputError(
                    "AUC and other ranking metrics compare rows within a fold, and no fold of `cv` has the "
                    "rows for that: two or more, with every class. Use larger folds, such as VFold(5)."
                )
            rows = np.flatnonzero(is_used.repeat(self.folds.sizes))
            used_folds = [self.folds.validation[fold] for fold in np.flatnonzero(is_used)]
            repeat_count = Folds(self.folds.row_count, used_folds).repeat_count
        error, std_error = compute_weighted_mean(by_fold[is_used], self._fold_weights[is_used], repeat_count)
        if math.isnan(std_error):
            std_error = self._compute_jackknife_error(compute_error, rows)
        return Estimate(error, std_error, by_fold)

    def _compute_jackknife_error(self, compute_error: SetError, rows: Array) -> float:
        """Omit one block of `rows` at a time. All repeats of a row are in one block."""
        input_rows = self.folds.validation_rows[rows]
        _, first_indices, codes = np.unique(input_rows, return_index=True, return_inverse=True)
        block_count = min(len(first_indices), MAX_JACKKNIFE_BLOCKS)
        blocks = first_indices.argsort().argsort()[codes] % block_count
        errors = np.array([_try_metric(compute_error, rows[blocks != block]) for block in range(block_count)])
        return float(errors.std() * math.sqrt(block_count - 1))


def _try_metric(compute_error: Callable[..., Any], *arguments: Any) -> float:
    """Return NaN where the metric is undefined."""
    try:
        with suppress_warnings():
            return float(compute_error(*arguments))
    except (ArithmeticError, ValueError):
        return math.nan


def compute_weighted_mean(values: Array, weights: Array, repeat_count: float = 1.0) -> tuple[float, float]:
    """Return the weighted mean and its standard error, for values that use each row `repeat_count` times."""
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    total_weight = weights.sum()
    mean = float(weights @ values / total_weight)
    independent_count = len(values) / repeat_count
    if independent_count <= 1 or not math.isfinite(mean):
        return mean, math.nan
    squares = values - mean
    squares *= squares
    return mean, math.sqrt(weights @ squares / total_weight / (independent_count - 1))
