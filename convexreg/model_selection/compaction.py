"""Validate without the empty columns of a sparse X, whose indices may be hashes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convexreg.operators.design import as_operator
from convexreg.preprocessing.base import FeatureStep
from convexreg.problem.dataset import Dataset
from convexreg.problem.model import Model


def drop_empty_columns(dataset: Dataset, models: Sequence[Model]) -> Dataset:
    """Return `dataset` without its empty columns, if most are empty and no model's scores depend on them.

    Every fit holds a dense weight for each column, and a fold holds a fit for each model.
    """
    if dataset.is_raw_table or not (X := as_operator(dataset.X)).is_sparse:
        return dataset
    if not all(map(_ignores_empty_columns, models)):
        return dataset
    is_used = np.zeros(X.shape[1], dtype=bool)
    is_used[X.to_csr().indices] = True
    columns = np.flatnonzero(is_used)
    if not 0 < 2 * len(columns) < X.shape[1]:
        return dataset
    names = dataset.column_names and [dataset.column_names[index] for index in columns]
    return replace(dataset, X=X.to_csr()[:, columns], column_names=names)


def _ignores_empty_columns(model: Model) -> bool:
    return (
        not model.has_precomputed_kernel
        and all(isinstance(step, FeatureStep) and step.is_columnwise for step in model.features)
        and all(term.ignores_empty_columns for term in model.regularizers)
    )
