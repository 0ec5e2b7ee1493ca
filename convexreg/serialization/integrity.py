"""Check that the parts of a loaded fit are consistent, which a checksum does not show."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexreg.operators.kernel.explicit import FeatureMap
from convexreg.operators.kernel.functions import Precomputed
from convexreg.preprocessing.polynomial import PolynomialBasis
from convexreg.preprocessing.scaling import AffineTransformer
from convexreg.results.fit import Fit
from convexreg.results.labels import get_part_names
from convexreg.results.predictor import Predictor
from convexreg.tabular.columns import DATES, DURATIONS, NUMBERS, TEXT
from convexreg.tabular.schema import Schema


def check_integrity(fit: Fit) -> None:
    """Raise ValueError if a number that prediction reads is not finite, or an array has the wrong shape."""
    _check_finite(fit.pipeline, "pipeline")
    _check_finite(fit.predictor, "predictor")
    column_count = fit.pipeline.input_column_count
    if fit.pipeline.input_names is not None:
        _check_shape(fit.pipeline.input_names, (column_count,), "pipeline.input_names")
    for transformer in fit.pipeline.transformers:
        column_count = _check_transformer(transformer, column_count)
    _check_shape(fit.pipeline.origin, (column_count,), "pipeline.origin")
    output_shape = _get_output_shape(fit)
    _check_shape(
        fit.predictor.coef,
        (_count_coefficients(fit.predictor, column_count), *output_shape),
        "predictor.coef",
    )
    _check_shape(fit.predictor.intercept, output_shape, "predictor.intercept")


def _get_output_shape(fit: Fit) -> tuple[int, ...]:
    """Return the shape of one row's scores. Raise ValueError if the classes are invalid."""
    loss, classes = fit.model.loss, fit.classes
    if (classes is not None) != loss.is_classification:
        raise ValueError("its classes do not suit its loss")
    if classes is None:
        return np.shape(fit.predictor.intercept)[:1] if loss.supports_2d_targets else ()
    if np.ndim(classes) != 1 or not 2 <= len(set(classes)) == len(classes):
        raise ValueError("classes must be two or more distinct labels")
    _check_finite(classes, "classes")
    output_shape = loss.get_output_shape(np.arange(len(classes)), len(classes))
    if output_shape or len(classes) == 2:
        return output_shape
    return (len(get_part_names(fit.model, classes)),)


def _check_finite(value: Any, name: str) -> None:
    if is_dataclass(value):
        for field in fields(value):
            _check_finite(getattr(value, field.name), f"{name}.{field.name}")
    elif isinstance(value, tuple):
        for item in value:
            _check_finite(item, name)
    elif sparse.issparse(value):
        _check_finite(value.data, name)
    elif isinstance(value, float | np.ndarray):
        kind = np.asarray(value).dtype.kind
        is_valid = np.isfinite(value).all() if kind == "f" else kind in "biu" or name == "classes"
        if not is_valid:
            raise ValueError(f"{name} holds a value that is not a finite number")


def _check_shape(value: Any, expected: tuple[int, ...], name: str) -> None:
    if np.shape(value) != expected:
        raise ValueError(f"{name} has the shape {np.shape(value)} in place of {expected}")


def _check_transformer(transformer: Any, column_count: int) -> int:
    """Return the number of columns that `transformer` makes of `column_count` columns."""
    if isinstance(transformer, AffineTransformer):
        _check_shape(transformer.center, (column_count,), "a feature step's center")
        _check_shape(transformer.scale, (column_count,), "a feature step's scale")
        if not (transformer.scale > 0).all():
            raise ValueError("a feature step's scale is not positive")
        return column_count
    if isinstance(transformer, PolynomialBasis) and transformer.legendre_range is not None:
        _check_transformer(transformer.legendre_range, column_count)
    if isinstance(transformer, Schema):
        for field in transformer.fields:
            is_valid = field.fill in range(len(field.levels)) if field.kind == TEXT else True
            if not is_valid or field.kind not in (NUMBERS, DATES, DURATIONS, TEXT):
                raise ValueError(f"the encoding of the column {field.name!r} is invalid")
        if not transformer.fields:
            return transformer.column_count
    return len(transformer.get_feature_names_out([""] * column_count))


def _count_coefficients(predictor: Predictor, column_count: int) -> int:
    if predictor.kernel is None:
        return column_count
    if isinstance(predictor.kernel, FeatureMap):
        _check_shape(predictor.kernel.center, (column_count,), "the kernel's center")
        return predictor.kernel.feature_count
    row_count = np.shape(predictor.rows)[0]
    if not isinstance(predictor.kernel, Precomputed):
        _check_shape(predictor.rows, (row_count, column_count), "predictor.rows")
    elif not np.isin(predictor.rows, np.arange(column_count)).all():
        raise ValueError("predictor.rows holds an index that is out of range")
    return row_count
