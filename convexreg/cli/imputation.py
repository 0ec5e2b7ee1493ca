"""Validation on a table with missing values: each fold imputes them from its own training rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.api.selection import select
from convexreg.model_selection.extension import map_models
from convexreg.model_selection.result import Selection
from convexreg.operators.design import as_operator
from convexreg.preprocessing.base import FeatureStep
from convexreg.problem.model import Model
from convexreg.tabular.columns import TEXT
from convexreg.tabular.schema import Field


@dataclass(frozen=True, eq=False)
class ImputationUpdate:
    """[features, indicators] ↦ features + indicators·change. An indicator is 1 where its field is missing."""

    change: Matrix

    def transform(self, X: Matrix) -> Matrix:
        feature_count = self.change.shape[1]
        return X[:, :feature_count] + X[:, feature_count:] @ self.change

    def get_feature_names_out(self, names: list[str]) -> list[str]:
        return names[: self.change.shape[1]]


@dataclass(frozen=True, eq=False, repr=False)
class FoldImputation(FeatureStep):
    """Replaces the fill values of the whole file by those of the rows that it is fitted on."""

    incomplete_fields: tuple[tuple[Field, slice], ...]  # each with the slice of its features

    def fit_transformer(self, X: Matrix, sample_weight: Array) -> ImputationUpdate:
        design, feature_count = as_operator(X), X.shape[1] - len(self.incomplete_fields)
        change = sparse.lil_array((len(self.incomplete_fields), feature_count))
        for index, (field, features) in enumerate(self.incomplete_fields):
            indicator = design.take_columns(np.array([feature_count + index])).to_dense().ravel()
            if (weights := sample_weight * (1 - indicator)).any():
                sums = weights @ design.take_columns(features)
                change[index, features] = _compute_fill_change(field, sums, weights.sum())
        return ImputationUpdate(change.tocsr())


def _compute_fill_change(field: Field, sums: Array, total_weight: float) -> Array:
    """Return the step to the mean or the most common level, from sums over the rows that have a value."""
    assert field.fill is not None
    if field.kind != TEXT:
        return sums / total_weight - field.fill
    counts = np.r_[total_weight - sums, sums] if len(field.levels) == 2 else sums
    change = np.zeros(len(counts))
    change[counts.argmax()] += 1
    change[int(field.fill)] -= 1
    return change[-len(sums) :]


def select_with_imputation(
    models: list[Model],
    X: Any,
    y: Array,
    fields: tuple[Field, ...],
    missing_masks: dict[Field, Array],
    **options: Any,
) -> Selection:
    """Run `select` on an X that was imputed from all rows, with each fold imputing for itself.

    On all rows the extra step changes nothing, so it is removed from the result.
    """
    if not missing_masks:
        return select(models, X, y, **options)
    ends = np.cumsum([0, *(len(field.get_feature_names()) for field in fields)])
    features = {field: slice(ends[index], ends[index + 1]) for index, field in enumerate(fields)}
    step = FoldImputation(tuple((field, features[field]) for field in missing_masks))
    indicators = np.transpose([*missing_masks.values()])
    if isinstance(X, pd.DataFrame):
        names = list(X.columns)
        values = np.hstack([X.to_numpy(float), indicators])
        extended = pd.DataFrame(values, columns=names + [""] * len(missing_masks), copy=False)
    else:
        names, extended = None, sparse.hstack([X, sparse.csr_array(indicators)], format="csr")
    imputing_models = map_models(lambda model: model.replace(features=(step, *model.features)), models)
    selection = select(imputing_models, extended, y, **options)
    models = [model.replace(features=model.features[1:]) for model in selection.models]
    pipeline = selection.fit.pipeline
    pipeline = replace(
        pipeline, input_names=names, input_column_count=X.shape[1], transformers=pipeline.transformers[1:]
    )
    fit = replace(selection.fit, model=models[selection.index], pipeline=pipeline)
    return replace(selection, models=models, fit=fit)
