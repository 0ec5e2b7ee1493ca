"""The map from input rows to a solver's columns: fitted on the training rows, and kept for prediction."""

from __future__ import annotations

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray, Matrix
from convexreg._utils.cuda import is_device_array
from convexreg.errors import InputError
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.operators.device_matrix import DeviceMatrix
from convexreg.operators.kernel.functions import RBF
from convexreg.preprocessing.base import FeatureStep
from convexreg.preprocessing.polynomial import PolynomialBasis
from convexreg.preprocessing.scaling import (
    AffineTransformer,
    Standardize,
    compute_moments,
    find_noise_columns,
)
from convexreg.problem.dataset import Dataset, get_column_names, read_matrix, validate_matrix
from convexreg.problem.frames import convert_frame
from convexreg.problem.model import Model

SHIFT_SAMPLE_SIZES = 8, 2000  # rows; the small sample rules out most columns
MIN_SHIFT_DEVIATIONS = 6  # from zero, beyond which a column is shifted to the origin before any arithmetic


class TableStep(FeatureStep):
    """A first feature step that gets X unconverted, so that X may hold text and missing values."""

    @abstractmethod
    def fit_transform(self, X: Any, sample_weight: Array) -> tuple[Any, Matrix]:
        """Return the transformer and the features of X. Its `input_indices` are the columns that it reads."""


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """The fitted feature steps: Φ(x) = transform(x) + origin.

    Attributes
    ----------
    input_names : list of str or None
        The names of the input columns, if X had any.
    input_column_count : int
    transformers : tuple
        Objects with a `transform` method, in the order in which they apply.
    origin : ndarray of shape (features,)
        Zero, unless the solution does not depend on where the features' origin is.
    """

    input_names: list[str] | None
    input_column_count: int
    transformers: tuple[Any, ...]
    origin: Array

    @property
    def _takes_numbers(self) -> bool:
        """Whether X must be a validated matrix, which is not so for a first transformer that reads tables."""
        return not self.transformers or isinstance(self.transformers[0], AffineTransformer | PolynomialBasis)

    def align_columns(self, X: Any) -> Any:
        """Return X with the columns that the model was fitted on, in their order."""
        X = convert_frame(X)
        names = get_column_names(X)
        if self.input_names and names and names != self.input_names:
            indices = {name: index for index, name in enumerate(names)}
            if missing := [name for name in self.input_names if name not in indices]:
                raise InputError(f"X lacks the columns {missing} that the model was fitted on.")
            if len(indices) < len(names):
                raise InputError("X repeats a column name, so its columns cannot be matched by name.")
            X = X[[X.columns[indices[name]] for name in self.input_names]]
        if self._takes_numbers or is_device_array(X):
            X = validate_matrix(X, sum_duplicates=bool(self.transformers))
        if (column_count := _count_columns(X)) != self.input_column_count:
            raise InputError(
                f"X has {column_count} columns, but the model was fitted on {self.input_column_count}."
            )
        return X

    def to_model_input(self, model: Model, X: Any) -> Any:
        """Return X as the steps of `model` received it: a fit by the command line first encodes its table."""
        if model.features and isinstance(model.features[0], TableStep):  # it may name columns that it omits
            return X
        X = self.align_columns(X)
        return X if self._takes_numbers or accepts_raw_table(model) else self.transformers[0].transform(X)

    def transform(self, X: Any) -> Matrix:
        """Return the features of the input rows X, less `origin`."""
        X = self.align_columns(X)
        for transformer in self.transformers:
            X = _apply_transformer(transformer, X)
        return X

    def compute_column_shifts(self) -> Array:
        """Return how far the last transformers, those that only shift and scale, have moved each column."""
        shifts: FloatOrArray = 0.0
        for transformer in self.transformers:
            is_affine = isinstance(transformer, AffineTransformer)
            shifts = (shifts + np.abs(transformer.center)) / transformer.scale if is_affine else 0.0
        return np.broadcast_to(shifts, self.origin.shape)

    def get_feature_names(self) -> list[str]:
        """Return a name for each feature."""
        names = self.input_names or [f"x{j}" for j in range(self.input_column_count)]
        for transformer in self.transformers:
            if not hasattr(transformer, "get_feature_names_out"):
                return [f"feature{j}" for j in range(len(self.origin))]
            names = list(transformer.get_feature_names_out(names))
        return names


def accepts_raw_table(model: Model) -> bool:
    """Return whether the first step gets X unconverted: a TableStep or a scikit-learn transformer."""
    return any(
        isinstance(step, TableStep) or not isinstance(step, FeatureStep) for step in model.features[:1]
    )


def fit_pipeline(model: Model, dataset: Dataset) -> tuple[FeaturePipeline, Matrix]:
    """Fit the feature steps of `model`. Return the pipeline, and the rows of `dataset` as it maps them."""
    absorbs_shift = model.kernel is None and model.intercept == "free" and not model.loss.intercept_cost
    is_shift_invariant = isinstance(model.kernel, RBF) or absorbs_shift
    X = validate_matrix(dataset.X) if dataset.is_raw_table and not accepts_raw_table(model) else dataset.X
    transformers: list[Any] = []
    origin: FloatOrArray = 0.0
    names, column_count = dataset.column_names, _count_columns(dataset.X)
    for index, step in enumerate(model.features):
        if not isinstance(step, FeatureStep):
            from convexreg.problem.transformers import fit_transformer  # imports scikit-learn

            transformer, X = fit_transformer(step, _to_host(X), dataset)
        elif isinstance(step, TableStep):
            if index:
                raise InputError(f"{step!r} must be the first feature step; got features={model.features!r}.")
            transformer, X = step.fit_transform(_to_host(X), dataset.sample_weight)
            X = validate_matrix(X, "The matrix of features")
            if names:  # predictions do not need the columns that were left out
                names = [names[column] for column in transformer.input_indices]
                column_count = len(names)
        elif isinstance(step, Standardize):
            may_keep_mean = is_shift_invariant and index == len(model.features) - 1
            transformer, origin, X = _fit_standardization(
                step, model, X, dataset.sample_weight, may_keep_mean
            )
        else:
            is_rescaled = any(getattr(later, "rescales_columns", False) for later in model.features[index:])
            transformer, X = _fit_expansion(step, _to_host(X), dataset.sample_weight, is_rescaled)
        transformers.append(transformer)
    shifts = _estimate_shifts(as_operator(X)) if is_shift_invariant else np.zeros(X.shape[1])
    if shifts.any():
        transformers.append(AffineTransformer(shifts, np.ones_like(shifts)))
        X = transformers[-1].transform(X)
    return FeaturePipeline(names, column_count, tuple(transformers), shifts + origin), X


def _fit_expansion(
    step: FeatureStep, X: Matrix, sample_weight: Array, is_rescaled: bool
) -> tuple[Any, Matrix]:
    transformer = step.fit_transformer(X, sample_weight)
    if is_rescaled:
        mean, deviation = compute_moments(X, sample_weight)
        X = _remove_noise(X, find_noise_columns(X, mean, deviation), mean)
    return transformer, _apply_transformer(transformer, X)


def _fit_standardization(
    step: Standardize, model: Model, X: Matrix, sample_weight: Array, may_keep_mean: bool
) -> tuple[AffineTransformer, FloatOrArray, Matrix]:
    """Return the transformer, the origin of its output, and the transformed X."""
    fitted, is_noise = step.fit_with_noise_mask(X, sample_weight)
    if not model.has_constant_term:
        transformer = AffineTransformer(np.zeros_like(fitted.center), np.where(is_noise, 1.0, fitted.scale))
        return transformer, 0.0, transformer.transform(X)
    transformer, origin = fitted, 0.0
    if may_keep_mean and (design := as_operator(X)).is_sparse:  # centering every column would fill it in
        transformer = AffineTransformer(
            np.where(design.find_filled_columns(), fitted.center, 0.0), fitted.scale
        )
        origin = (transformer.center - fitted.center) / fitted.scale
    return transformer, origin, transformer.transform(_remove_noise(X, is_noise, fitted.center))


def _remove_noise(X: Matrix, is_noise: Array, mean: Array) -> Matrix:
    """Make the columns that vary only by rounding constant: rescaled, a weight could fit those errors."""
    return as_operator(X).fill_columns(is_noise, mean).matrix


def _estimate_shifts(X: DesignOperator) -> Array:
    """Return a typical value of each column that lies far from zero for its spread, and 0 for the others."""
    shifts, columns = np.zeros(X.shape[1]), np.arange(X.shape[1])
    for sample_size in SHIFT_SAMPLE_SIZES:
        sample = X.take_rows(slice(None, None, max(1, X.shape[0] // sample_size))).to_host()
        if sample.is_sparse and not (columns := columns[sample.find_filled_columns()[columns]]).size:
            return shifts
        values = (sample if columns.size == X.shape[1] else sample.take_columns(columns)).to_dense()
        differences = values - values[0]
        variation = np.einsum("ij,ij->j", differences, differences)
        is_far = values[0] ** 2 * len(values) > MIN_SHIFT_DEVIATIONS**2 * variation
        if not is_far.any():
            return shifts
        first, differences, columns = values[0, is_far], differences[:, is_far], columns[is_far]
    shifts[columns] = round_center(first + differences.mean(axis=0), differences.std(axis=0))
    return shifts


def round_center(mean: Array, deviation: Array) -> Array:
    """Round `mean` to about one `deviation`. It is stored in model files, and must reveal no row's value."""
    step = np.exp2(np.floor(np.log2(np.maximum(deviation, np.abs(mean) * EPS / 4) + 1e-300)))
    return np.round(mean / step) * step


def _apply_transformer(transformer: Any, X: Any) -> Matrix:
    if isinstance(transformer, AffineTransformer):
        return transformer.transform(X)
    try:
        features = transformer.transform(deepcopy(_to_host(X)) if hasattr(transformer, "fit") else X)
    except (TypeError, ValueError) as error:
        raise InputError(f"A feature step failed on X: {error}") from error
    return read_matrix(features, "The matrix of features")


def _to_host(X: Any) -> Any:
    """Copy a matrix from the GPU. Any other input, such as a table, is returned unchanged."""
    return np.asarray(X) if isinstance(X, DeviceMatrix) else X


def _count_columns(X: Any) -> int:
    return np.shape(X)[1] if np.ndim(X) > 1 else 1
