"""Folds that share statistics of their rows: cross-products for least squares, and kernel values."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.threads import parallel_map
from convexreg.driver.batch import MIN_FITS_TO_CACHE_KERNEL
from convexreg.errors import NoSolutionError
from convexreg.model_selection.tasks import Fold, ValidationTask
from convexreg.preprocessing.scaling import FLOAT32_NOISE, UNDERFLOW_SCALE, AffineTransformer, Standardize
from convexreg.problem.batch import ProblemBatch
from convexreg.problem.data import Data
from convexreg.problem.moments import Moments
from convexreg.problem.preparation import prepare_data
from convexreg.solvers.least_squares.iterative import prefers_conjugate_gradients

MAX_MOMENT_ENTRIES = 2e8  # of all folds together
MIN_REMAINING_FRACTION = 1e-3  # of a sum of squares; a subtraction that leaves less loses too many digits


class SharedRows:
    """The data of all rows, after the feature steps that learn nothing, from which each fold is derived.

    Attributes
    ----------
    task : ValidationTask
    data : Data
    standardizes : bool
        Whether a last step `Standardize` is missing from `data`. Each fold learns it from its moments.
    data_indices : ndarray of shape (input_row_count,)
        The index in `data` of each of the user's rows, or −1 if its weight is 0.
    """

    def __init__(self, task: ValidationTask, data: Data, standardizes: bool, uses_moments: bool) -> None:
        self.task, self.standardizes = task, standardizes
        self.data = data.with_moments() if uses_moments else data
        self.data_indices = data.scatter_to_input_rows(np.arange(len(data.y)), -1)
        self._uses_moments, folds = uses_moments, task.folds
        if uses_moments and not folds.is_leave_one_out:
            never_validated = np.flatnonzero(
                np.bincount(folds.validation_rows, minlength=folds.row_count) == 0
            )
            self._fold_sums = np.array(parallel_map(self._compute_sums, [*folds.validation, never_validated]))
        elif data.kernel and len(folds) * len(task.models) >= MIN_FITS_TO_CACHE_KERNEL:
            data.kernel_matrix.try_cache()

    @classmethod
    def from_task(cls, task: ValidationTask) -> SharedRows | None:
        """Return None if each fold must be prepared from the user's rows."""
        model, steps = task.models[0], task.models[0].features
        standardizes = bool(steps) and isinstance(steps[-1], Standardize)
        steps = steps[:-1] if standardizes else steps
        if not all(getattr(step, "is_stateless", False) for step in steps) or model.reads_data:
            return None
        if standardizes and (model.kernel or not model.loss.is_least_squares):
            return None
        data = task.data or prepare_data(model.replace(features=steps), task.dataset)
        uses_moments = _can_use_moments(task, data)
        if standardizes and (not uses_moments or _has_underflowing_column(data)):
            return None
        if uses_moments and not (data.has_moments or standardizes or task.folds.is_leave_one_out):
            with suppress(NoSolutionError):  # each fold records it against the one model
                uses_moments = not prefers_conjugate_gradients(ProblemBatch(data, task.models).problems)
        return cls(task, data, standardizes, uses_moments)

    def build_fold(self, number: int) -> Fold:
        """Derive a fold from the shared statistics, or from the user's rows where those do not suffice."""
        task, validation = self.task, self.task.folds.validation[number]
        training = self._to_data_indices(task.folds.get_training_rows(number))
        if not training.size or (task.folds.training is not None and np.bincount(training).max() > 1):
            return task.build_fold(number)  # `Data.take_rows` requires distinct rows
        data = (
            self._derive_from_moments(number, training)
            if self._uses_moments
            else self.data.take_rows(training)
        )
        if data is None:
            return task.build_fold(number)
        kernel_rows = None
        if data.kernel and self.data.kernel_matrix.is_cached and (self.data_indices[validation] >= 0).all():
            kernel_rows = self.data.kernel_matrix.operator.take_rows(self.data_indices[validation])
        X = data.pipeline.transform(task.dataset.take_rows(validation).X)
        return Fold(number, data, task.targets, X, kernel_rows)

    def _to_data_indices(self, input_rows: Array) -> Array:
        indices = self.data_indices[input_rows]
        return indices[indices >= 0]

    def _compute_sums(self, input_rows: Array) -> Array:
        data, rows = self.data, self._to_data_indices(input_rows)
        X = data.design.take_rows(rows)
        return Moments.from_rows(X, data.y[rows], data.sample_weight[rows], data.has_free_intercept).sums

    def _derive_from_moments(self, number: int, training: Array) -> Data | None:
        """Return None if the fold's sums would lose too many digits."""
        data, folds, scaling = self.data, self.task.folds, None
        if folds.is_leave_one_out:
            sums = data.moments.sums - self._compute_sums(folds.validation[number])
            if (sums.diagonal() < MIN_REMAINING_FRACTION * data.moments.sums.diagonal()).any():
                return None
        else:
            sums = self._fold_sums[:number].sum(axis=0) + self._fold_sums[number + 1 :].sum(axis=0)
        if self.standardizes:
            if (scaling := self._fit_scaling(sums)) is None:
                return None
            T, columns = np.eye(len(sums)), slice(1, 1 + len(scaling.scale))
            T[0, columns], T[columns, columns] = -scaling.center / scaling.scale, np.diag(1 / scaling.scale)
            sums = T.T @ sums @ T
        return data.take_rows_with_moments(training, Moments(sums, data.has_free_intercept), scaling)

    def _fit_scaling(self, sums: Array) -> AffineTransformer | None:
        """Return what `Standardize` learns from these sums, unless a variance may be rounding error."""
        columns = slice(1, 1 + self.data.layout.column_count)
        mean, mean_square = sums[0, columns] / sums[0, 0], sums.diagonal()[columns] / sums[0, 0]
        variance = mean_square - mean**2
        if (variance < MIN_REMAINING_FRACTION * mean_square).any():
            return None
        deviation, magnitude = np.sqrt(variance), np.abs(mean) + self.data.pipeline.compute_column_shifts()
        if ((deviation > 0) & (deviation <= FLOAT32_NOISE * magnitude)).any():
            return None
        center = mean if self.task.models[0].has_constant_term else np.zeros_like(mean)
        return AffineTransformer(center, np.where(mean_square > 0, deviation, 1.0))


def _can_use_moments(task: ValidationTask, data: Data) -> bool:
    """Return whether each fold's moments are sums or differences of shared ones, and describe its loss."""
    folds = task.folds
    if not (task.models[0].loss.is_least_squares and data.prefers_gram_matrix) or data.output_shape:
        return False
    if folds.training is not None or data.offset is not None:
        return False
    is_disjoint = np.bincount(folds.validation_rows).max() == 1
    return folds.is_leave_one_out or (is_disjoint and len(folds) * data.coef_count**2 < MAX_MOMENT_ENTRIES)


def _has_underflowing_column(data: Data) -> bool:
    """Return whether the squares of a nonzero column underflow, so that moments cannot standardize it."""
    is_tiny = data.design.compute_column_squares(data.sample_weight) < UNDERFLOW_SCALE**-2
    return bool(is_tiny.any() and abs(data.design.take_columns(is_tiny)).rmatmat(np.ones(len(data.y))).any())
