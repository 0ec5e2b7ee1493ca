"""Prediction on a Dask collection. The result is lazy, and has the collection's partitions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import pandas as pd

from convexreg._utils.arrays import Array
from convexreg._utils.threads import limit_blas_threads, mark_as_worker
from convexreg.errors import InputError
from convexreg.problem.pipeline import FeaturePipeline


def predict_partitions(fit: Any, method_name: str, X: Any) -> Any:
    """Apply a Fit's method to each partition. An array gives an array; a DataFrame, a Series or DataFrame."""
    X, method = to_row_partitions(X), getattr(fit, method_name)
    is_array = isinstance(X, da.Array)
    # A row of zeros reveals wrong columns before anything is computed, and the result's dtype and width.
    fit.pipeline.align_columns(np.zeros((1, X.shape[1])) if is_array else pd.DataFrame(0.0, [0], X.columns))
    feature_count = len(fit.pipeline.origin)
    identity = FeaturePipeline(None, feature_count, (), fit.pipeline.origin)
    example = getattr(replace(fit, pipeline=identity), method_name)(np.zeros((1, feature_count)))
    if not is_array:
        meta = _to_pandas(example, pd.RangeIndex(1)).iloc[:0]
        meta.index = X._meta.index
        return X.map_partitions(partial(_predict_frame, method, meta), meta=meta)
    meta = example[:0]
    return X.map_blocks(
        partial(_predict_block, method, meta),
        name=f"predict-{uuid4().hex}",
        chunks=(X.chunks[0], *((width,) for width in meta.shape[1:])),
        drop_axis=[1] if meta.ndim == 1 else [],
        dtype=meta.dtype,
        meta=meta,
    )


def to_row_partitions(X: Any) -> Any:
    """Return X as a DataFrame, or as a matrix in which each chunk holds whole rows. A vector is a column."""
    if not isinstance(X, da.Array):
        if not hasattr(type(X), "divisions"):
            raise InputError(f"X must be a Dask array or DataFrame, not a {type(X).__name__}.")
        return X.to_frame() if X.ndim == 1 else X
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or not X.shape[1] > 0:
        raise InputError(f"X must have rows and a known number of columns, but its shape is {X.shape}.")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _predict_block(method: Callable[[Any], Array], empty_result: Array, X: Any) -> Array:
    with limit_blas_threads(), mark_as_worker():
        return method(X) if X.shape[0] else empty_result


def _predict_frame(method: Callable[[Any], Array], empty_result: Any, X: Any) -> Any:
    return _to_pandas(_predict_block(method, empty_result, X), X.index) if len(X) else empty_result


def _to_pandas(values: Array, index: Any) -> Any:
    return pd.Series(values, index, name="prediction") if values.ndim == 1 else pd.DataFrame(values, index)
