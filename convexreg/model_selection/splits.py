"""Splitters, which divide the rows into training and validation sets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import FrozenParameters, require_boolean, validate_float, validate_integer
from convexreg.errors import InputError
from convexreg.problem.dataset import Dataset, read_finite_row_values

TRAINING_ONLY = -1  # the fold number of a row that no fold validates, as in scikit-learn's PredefinedSplit


@dataclass(frozen=True, eq=False)
class Folds:
    """The row indices of each fold. Iterating yields (training, validation) pairs.

    Attributes
    ----------
    row_count : int
    validation : list of arrays, or array of shape (folds, 1)
    training : list of arrays, optional
        By default each fold trains on all the rows that it does not validate.
    """

    row_count: int
    validation: list[Array] | Array
    training: list[Array] | None = None

    def __len__(self) -> int:
        return len(self.validation)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return ((self.get_training_rows(fold), rows) for fold, rows in enumerate(self.validation))

    def get_training_rows(self, fold: int) -> Array:
        if self.training is not None:
            return self.training[fold]
        return np.delete(np.arange(self.row_count), self.validation[fold])

    @cached_property
    def sizes(self) -> Array:
        """The number of validation rows in each fold."""
        if isinstance(self.validation, np.ndarray):
            return np.ones(len(self), dtype=int)
        return np.array([len(rows) for rows in self.validation])

    @cached_property
    def validation_rows(self) -> Array:
        """The validation rows of all folds, concatenated."""
        if isinstance(self.validation, np.ndarray):
            return self.validation.ravel()
        return np.concatenate(self.validation)

    @cached_property
    def repeat_count(self) -> float:
        """The mean number of folds that validate a row; 1 if the folds overlap by under half a fold."""
        ratio = len(self.validation_rows) / np.count_nonzero(np.bincount(self.validation_rows))
        return float(ratio) if round(len(self) / ratio) < len(self) else 1.0

    @cached_property
    def is_leave_one_out(self) -> bool:
        """Whether each fold omits one row, and over half of the rows have a fold."""
        has_single_rows = len(self.validation_rows) == len(self)
        return self.training is None and has_single_rows and len(self) > self.row_count / 2


def _order_rows(row_count: int, shuffle: bool, seed: int | None) -> Array:
    return np.random.default_rng(seed).permutation(row_count) if shuffle else np.arange(row_count)


@dataclass(frozen=True, repr=False)
class HoldOut(FrozenParameters):
    """One validation set.

    Parameters
    ----------
    fraction : float or int
        The fraction of the rows to hold out. An integer is taken as `count`.
    shuffle : bool
        If True, the rows are drawn at random, stratified for a classifier. If False, they are the last rows.
    seed : int or None
    count : int, optional
        The number K of rows to hold out, instead of a fraction.
    """

    fraction: float = 0.2
    shuffle: bool = True
    seed: int | None = 0
    count: int | None = None

    def __post_init__(self) -> None:
        require_boolean(self.shuffle, "HoldOut's shuffle")
        if self.count is not None and self.fraction != HoldOut.fraction:
            raise InputError(
                f"HoldOut takes a fraction or a count; got {self.fraction!r} and {self.count!r}."
            )
        if isinstance(self.fraction, Integral) and not isinstance(self.fraction, bool):
            self._set_fields(fraction=HoldOut.fraction, count=self.fraction)
        if self.count is not None:
            self._set_fields(count=validate_integer(self.count, "HoldOut's count", 1))
        elif validate_float(self.fraction, "HoldOut's fraction", positive=True) >= 1:
            raise InputError(f"HoldOut's fraction must lie between 0 and 1, not {self.fraction:g}.")

    def count_validation_rows(self, row_count: int) -> int:
        count = self.count or max(1, round(self.fraction * row_count))
        if count >= row_count:
            raise InputError(f"Holding out {count} of {row_count} rows leaves none to train on.")
        return count

    def make_folds(self, row_count: int, class_indices: Array | None) -> Folds:
        """Return the fold. `class_indices`, of shape (row_count,), stratifies it."""
        count = self.count_validation_rows(row_count)
        order = _order_rows(row_count, self.shuffle, self.seed)
        if class_indices is None or not self.shuffle:
            return Folds(row_count, [np.sort(order[-count:])])
        by_class = order[class_indices[order].argsort(kind="stable")]
        evenly_spaced = ((np.arange(count) + 0.5) * row_count / count).astype(int)
        return Folds(row_count, [np.sort(by_class[evenly_spaced])])


@dataclass(frozen=True, repr=False)
class VFold(FrozenParameters):
    """Cross-validation on folds of nearly equal size.

    Parameters
    ----------
    v : int
        The number of folds.
    shuffle : bool
        If False, each fold has consecutive rows (of each class, if stratified).
    seed : int or None
    stratify : bool
        Whether a classifier's folds have equal class proportions.
    """

    v: int = 10
    shuffle: bool = True
    seed: int | None = 0
    stratify: bool = True

    def __post_init__(self) -> None:
        require_boolean(self.shuffle, "VFold's shuffle")
        require_boolean(self.stratify, "VFold's stratify")
        self._set_fields(v=validate_integer(self.v, "VFold's v", 2))

    def make_folds(self, row_count: int, class_indices: Array | None) -> Folds:
        """Return the folds. `class_indices`, of shape (row_count,), stratifies them."""
        if self.v > row_count:
            raise InputError(f"There are more folds ({self.v}) than rows ({row_count}).")
        if class_indices is None or not self.stratify:
            class_indices = np.zeros(row_count, dtype=int)
        order = _order_rows(row_count, self.shuffle, self.seed)
        by_class = order[class_indices[order].argsort(kind="stable")]
        # Round-robin assignment equalizes the sizes. Sorting within a class then makes its folds contiguous.
        fold_indices = np.sort(class_indices[by_class] * self.v + np.arange(row_count) % self.v) % self.v
        return Folds(row_count, [np.sort(by_class[fold_indices == fold]) for fold in range(self.v)])


@dataclass(frozen=True, repr=False)
class LeaveOneOut(FrozenParameters):
    """Each row is validated on a fit to all the others."""

    def make_folds(self, row_count: int, class_indices: Array | None) -> Folds:
        if row_count < 2:
            raise InputError("Leave-one-out needs at least two rows.")
        return Folds(row_count, np.arange(row_count)[:, None])


def is_splitter(cv: Any) -> bool:
    """Return whether `cv` can split any number of rows, unlike explicit indices."""
    return isinstance(cv, HoldOut | VFold | LeaveOneOut | Integral) or hasattr(cv, "split")


def resolve_folds(cv: Any, dataset: Dataset, class_indices: Array | None, groups: Array | None) -> Folds:
    """Return the folds for any `cv` that `select` accepts. `class_indices` stratifies our own splitters."""
    if isinstance(cv, Integral):
        cv = VFold(int(cv))
    elif type(cv).__name__ == "LeaveOneOut":  # scikit-learn's would store n training sets
        cv = LeaveOneOut()
    if groups is not None and not hasattr(cv, "split"):
        raise InputError("`groups` needs a scikit-learn splitter that reads them, such as GroupKFold.")
    if isinstance(cv, HoldOut | VFold | LeaveOneOut):
        return cv.make_folds(len(dataset), class_indices)
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(
            "cv must be a splitter, such as VFold(10), an array of fold numbers or a list of index pairs, "
            f"not {cv!r}."
        )
    if _holds_fold_numbers(cv):
        return _read_fold_numbers(cv, len(dataset))
    pairs = _read_index_pairs(cv, dataset, groups)
    if groups is not None and type(cv).__module__.startswith("sklearn."):
        _check_disjoint_groups(pairs, groups, type(cv).__name__)
    are_complements = all((np.bincount(np.r_[pair], minlength=len(dataset)) == 1).all() for pair in pairs)
    training = None if are_complements else [rows for rows, _ in pairs]
    return Folds(len(dataset), [rows for _, rows in pairs], training)


def check_training_classes(folds: Folds, classes: Array, class_indices: Array, is_counted: Array) -> None:
    """Raise InputError if a fold's training rows, among those that `is_counted` masks, lack a class."""

    def count_by_class(rows: Array | slice) -> Array:
        return np.bincount(class_indices[rows], is_counted[rows], len(classes))

    totals = count_by_class(slice(None))
    for fold, rows in enumerate(folds.validation):
        if folds.training is not None:
            counts = count_by_class(folds.training[fold])
        elif len(rows) >= totals.min():
            counts = totals - count_by_class(rows)
        else:
            continue
        if not counts.all():
            raise InputError(
                f"Fold {fold} has no training row of class {classes.tolist()[counts.argmin()]!r}. Every "
                "class needs rows outside each fold: stratify, or leave out classes with a single row."
            )


def _holds_fold_numbers(cv: Any) -> bool:
    is_sequence = not isinstance(cv, Iterator) and not hasattr(cv, "split")
    return is_sequence and isinstance(next(iter(cv), None), Real)


def _read_fold_numbers(cv: Any, row_count: int) -> Folds:
    numbers = read_finite_row_values(cv, "cv", row_count)
    if (invalid := np.flatnonzero((numbers % 1 != 0) | (numbers < TRAINING_ONLY))).size:
        raise InputError(
            f"cv has {numbers[invalid[0]]:g} at row {invalid[0]}. A fold number is an integer of at least 0, "
            f"or {TRAINING_ONLY} for a row that is never validated."
        )
    order = numbers.argsort(kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    if len(distinct) < 2:
        raise InputError(f"cv has the fold number {distinct[0]:g} on every row, so it does not split them.")
    validation = np.split(order, starts[1:])
    return Folds(row_count, validation[1:] if distinct[0] == TRAINING_ONLY else validation)


def _read_index_pairs(cv: Any, dataset: Dataset, groups: Array | None) -> list[tuple[Array, Array]]:
    def read_indices(rows: Any) -> Array:
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if len(rows) else slice(0)
        return np.arange(len(dataset))[rows]

    try:
        given = cv.split(dataset.X, dataset.y, groups) if hasattr(cv, "split") else cv
        pairs = [(read_indices(training), read_indices(validation)) for training, validation in given]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cv does not split these {len(dataset)} rows: {error}") from error
    if not pairs:
        raise InputError("cv holds no folds.")
    for fold, (training, validation) in enumerate(pairs):
        if not (training.size and validation.size):
            raise InputError(f"Fold {fold} has no {'validation' if training.size else 'training'} rows.")
        if (overlap := validation[np.isin(validation, training)]).size:
            raise InputError(f"Fold {fold} validates on row {overlap[0]}, which it also trains on.")
    return pairs


def _check_disjoint_groups(pairs: list[tuple[Array, Array]], groups: Array, splitter_name: str) -> None:
    """Most of scikit-learn's splitters accept `groups` and ignore them."""
    from pandas import factorize

    codes = factorize(groups)[0]
    for fold, (training, validation) in enumerate(pairs):
        if (overlap := validation[np.isin(codes[validation], codes[training])]).size:
            raise InputError(
                f"{splitter_name} ignores `groups`: fold {fold} both trains and validates on group "
                f"{groups[overlap].tolist()[0]!r}. Use a splitter that reads them, such as GroupKFold."
            )
