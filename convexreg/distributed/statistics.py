"""The first pass over the rows: a summary of each fold and class, from which any fold's Data is built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from convexreg._utils.arrays import Array, Matrix
from convexreg.distributed.partitions import Partitions
from convexreg.distributed.summaries import TargetSketch, TriangularSummary
from convexreg.errors import InputError, UnsupportedError
from convexreg.losses.base import Loss
from convexreg.operators.design import as_operator
from convexreg.preprocessing.base import FeatureStep
from convexreg.preprocessing.scaling import (
    FLOAT32_NOISE,
    FLOAT64_NOISE,
    AffineTransformer,
    ColumnRanges,
    compute_moments,
)
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset, read_finite_row_values
from convexreg.problem.model import Model
from convexreg.problem.outliers import Outliers, find_outliers
from convexreg.problem.pipeline import MIN_SHIFT_DEVIATIONS, FeaturePipeline, round_center
from convexreg.problem.preparation import prepare_data, require_no_underflow, shifts_targets
from convexreg.results.labels import MAX_CLASS_COUNT

type Summaries = dict[tuple[int, Any], TriangularSummary]  # by fold and label; None labels a regression

MAX_FEATURES = 2000
MAX_SUMMARY_TOL, SUMMARY_TOL_RATIO = 1e-8, 1e-2  # the accuracy of the sums of squares, and its ratio to tol


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The summaries that serve all the models with the data key of `model`.

    Attributes
    ----------
    model : Model
    expansion : FeaturePipeline
        The model's stateless feature steps, which the summaries include.
    summaries : dict
    sketch : TargetSketch
    outliers : Outliers or None
    clipped_summaries : dict or None
        The summaries with y's outliers clipped, from which the fits take their scales.
    """

    model: Model
    expansion: FeaturePipeline
    summaries: Summaries
    sketch: TargetSketch
    outliers: Outliers | None = None
    clipped_summaries: Summaries | None = None

    @classmethod
    def from_partitions(cls, model: Model, partitions: Partitions, tol: float) -> SufficientStatistics:
        """Make one pass, and another each if a column is nearly constant or y has outliers."""
        expansion = _build_expansion(model, partitions)
        summarize = partial(_summarize, expansion, model.loss, min(MAX_SUMMARY_TOL, SUMMARY_TOL_RATIO * tol))
        summaries, sketch = partitions.reduce(summarize, _merge_results)
        if _get_scaling_steps(model) and (constants := _find_noise_columns(partitions, summaries)):
            summarize = partial(summarize, constants=constants)
            summaries, sketch = partitions.reduce(summarize, _merge_results)
        require_no_underflow(max(-sketch.minimum, sketch.maximum), 1.0)
        if tails := model.loss.get_linear_tails():
            deviation = float(_merge_all(summaries).deviations[-1])
            if outliers := find_outliers(sketch.values, tails, sketch.sample_weight, deviation):
                limits = next(outliers.iterate_limits(tails._replace(threshold=0.0)))
                clipped_summaries, _ = partitions.reduce(partial(summarize, limits=limits), _merge_results)
                return cls(model, expansion, summaries, sketch, outliers, clipped_summaries)
        return cls(model, expansion, summaries, sketch)

    @cached_property
    def shift(self) -> Array:
        """What is subtracted from each feature and from y: its mean, if large and the model allows."""
        model, total = self.model, _merge_all(self.clipped_summaries or self.summaries)
        norms = np.linalg.norm(total.R[:, 1:], axis=0)
        is_large = np.abs(total.origin * total.R[0, 0]) > MIN_SHIFT_DEVIATIONS * norms
        shifts_columns = model.intercept == "free" or (
            bool(_get_scaling_steps(model)) and model.has_constant_term
        )
        is_shiftable = np.append(np.full(len(is_large) - 1, shifts_columns), shifts_targets(model))
        return np.where(is_large & is_shiftable, round_center(total.means, total.deviations), 0.0)

    def get_training_labels(self, fold: int) -> set[Any]:
        return {label for index, label in self.summaries if index != fold}

    def build_data(self, fold: int | None = None) -> Data:
        """Return surrogates of all rows, or of those outside `fold`, with a pipeline for the user's X."""
        dataset, row_count = self._build_dataset(
            self.clipped_summaries or self.summaries, lambda i: i != fold
        )
        loss, scaling_steps, shift = self.model.loss, _get_scaling_steps(self.model), self.shift[:-1]
        if not (loss.is_classification or loss.is_translation_invariant or loss.get_linear_tails()):
            # Surrogate targets may lie outside the loss's domain. Such a loss reads only its scale from them.
            dataset = replace(dataset, y=self.sketch.compute_quantiles(len(dataset)))
        if scaling_steps:  # the shifted columns no longer show that their variation is only rounding
            means, deviations = compute_moments(dataset.X, dataset.sample_weight)
            is_noise = 4 * deviations <= FLOAT64_NOISE * np.abs(means + shift)
            dataset = replace(dataset, X=np.where(is_noise, means, dataset.X))
        data = prepare_data(self.model.replace(features=scaling_steps), dataset)
        shifter = AffineTransformer(shift, np.ones_like(shift))
        pipeline = replace(
            self.expansion,
            transformers=(*self.expansion.transformers, shifter, *data.pipeline.transformers),
            origin=data.pipeline.origin + (0.0 if scaling_steps else shift),
        )
        y_origin = data.y_origin + self.shift[-1]
        outliers = self.outliers and self.outliers._replace(center=self.outliers.center - y_origin)
        return replace(
            data, pipeline=pipeline, y_origin=y_origin, original_row_count=row_count, outliers=outliers
        )

    def build_validation_set(self, fold: int, pipeline: FeaturePipeline) -> tuple[Matrix, Array, Array]:
        """Return surrogate X, y − `shift[-1]` and weights for one fold. `pipeline` is from `build_data`."""
        dataset, _ = self._build_dataset(self.summaries, lambda index: index == fold)
        remaining = pipeline.transformers[len(self.expansion.transformers) + 1 :]
        X = FeaturePipeline(None, dataset.X.shape[1], remaining, pipeline.origin).transform(dataset.X)
        return X, dataset.y, dataset.sample_weight

    def _build_dataset(
        self, summaries: Summaries, includes_fold: Callable[[int], bool]
    ) -> tuple[Dataset, int]:
        """Return shifted surrogate rows for some folds, and the number of rows that they replace."""
        by_label = _merge_by_key(
            {(0, label): summary} for (fold, label), summary in summaries.items() if includes_fold(fold)
        )
        if not by_label:
            raise InputError("A fold has no rows of positive weight. Use fewer folds.")
        parts = [summary.build_surrogate_rows(self.shift) for summary in by_label.values()]
        Z, sample_weight = map(np.concatenate, zip(*parts, strict=True))
        y = Z[:, -1]
        if self.model.loss.is_classification:
            labels = [label for _, label in by_label]
            dtype = object if any(isinstance(label, str) for label in labels) else None
            y = np.array(labels, dtype=dtype).repeat(len(y) // len(labels))
        row_count = sum(summary.row_count for summary in by_label.values())
        return Dataset.from_arrays(Z[:, :-1], y, sample_weight), row_count


def check_class_count(class_count: int) -> None:
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"y has over {MAX_CLASS_COUNT} classes. If its values are amounts, use a regression loss."
        )


def _get_scaling_steps(model: Model) -> tuple[Any, ...]:
    """Return the last feature step if the summaries can fit it, as they can Standardize, or else no step."""
    return tuple(step for step in model.features[-1:] if isinstance(step, FeatureStep) and step.is_columnwise)


def _build_expansion(model: Model, partitions: Partitions) -> FeaturePipeline:
    steps = model.features[: len(model.features) - len(_get_scaling_steps(model))]
    if not all(isinstance(step, FeatureStep) and step.is_stateless for step in steps):
        raise UnsupportedError(
            "On Dask rows the features may be Monomials, then one Standardize. "
            "Apply any other step to the collection first."
        )
    row, transformers = np.zeros((1, partitions.column_count)), []
    for step in steps:
        transformers.append(step.fit_transformer(row, np.ones(1)))
        row = transformers[-1].transform(row)
    if row.shape[1] > MAX_FEATURES:
        raise UnsupportedError(f"Dask rows may have up to {MAX_FEATURES:,} features, not {row.shape[1]:,}.")
    return FeaturePipeline(partitions.column_names, partitions.column_count, tuple(transformers), np.zeros(0))


def _find_noise_columns(partitions: Partitions, summaries: Summaries) -> tuple[Array, Array] | None:
    """Return a mask of the columns of X that vary only by rounding, and all columns' means. None if none do.

    It makes a pass over the rows only if a column is nearly constant.
    """
    total, columns = _merge_all(summaries), slice(partitions.column_count)
    means, deviations = total.means[columns], total.deviations[columns]
    first_row = ColumnRanges.from_values(total.origin[None, columns])  # it rules out float32 for most
    has_fractions = np.abs(means) < 1 / np.finfo(np.float32).eps
    precision = np.where(first_row.is_float32 & has_fractions, FLOAT32_NOISE, FLOAT64_NOISE)
    is_noise = (deviations > 0) & (deviations <= precision * np.abs(means))
    if (suspects := np.flatnonzero(is_noise)).size:
        is_noise[suspects] = partitions.reduce(
            partial(_measure_ranges, suspects), ColumnRanges.merge
        ).is_noise
    return (is_noise, means) if is_noise.any() else None


def _measure_ranges(columns: Array, dataset: Dataset, fold_indices: Array) -> ColumnRanges:
    return ColumnRanges.from_values(as_operator(dataset.X[:, columns]).to_dense())


def _summarize(
    expansion: FeaturePipeline,
    loss: Loss,
    tol: float,
    dataset: Dataset,
    fold_indices: Array,
    limits: tuple[float, float] | None = None,
    constants: tuple[Array, Array] | None = None,
) -> tuple[Summaries, TargetSketch]:
    X = as_operator(dataset.X).fill_columns(*constants).matrix if constants else dataset.X
    X = expansion.transform(X) if expansion.transformers else X
    if loss.is_classification:
        y, (class_indices, labels) = np.zeros(len(dataset)), pd.factorize(dataset.y)
        check_class_count(len(labels))
    else:
        y, class_indices, labels = read_finite_row_values(dataset.y, "y", len(dataset)), 0, np.array([None])
        loss.validate_targets(y)
    y = y if limits is None else np.clip(y, *limits)
    group_indices = fold_indices * len(labels) + class_indices
    groups = np.flatnonzero(np.bincount(group_indices))
    if len(groups) > 1 and isinstance(X, np.ndarray):
        X = np.ascontiguousarray(X)  # gathering rows is slow in column-major order
    summaries = {}
    for group in groups.tolist():
        fold, class_index = divmod(group, len(labels))
        rows = np.flatnonzero(group_indices == group)
        summary = TriangularSummary.from_rows(X, y, dataset.sample_weight, rows, tol)
        summaries[fold, labels.tolist()[class_index]] = summary
    return summaries, TargetSketch.from_targets(y, dataset.sample_weight)


def _merge_results(results: list[tuple[Summaries, TargetSketch]]) -> tuple[Summaries, TargetSketch]:
    summaries, sketches = zip(*results, strict=True)
    return _merge_by_key(summaries), TargetSketch.merge(list(sketches))


def _merge_by_key(parts: Iterable[Summaries]) -> Summaries:
    by_key = defaultdict(list)
    for part in parts:
        for key, summary in part.items():
            by_key[key].append(summary)
    check_class_count(len({label for _, label in by_key}))
    return {key: TriangularSummary.merge(summaries) for key, summaries in by_key.items()}


def _merge_all(summaries: Summaries) -> TriangularSummary:
    return TriangularSummary.merge(list(summaries.values()))
