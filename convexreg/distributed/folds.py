"""Assign the rows of each partition to folds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import dask
import numpy as np
import pandas as pd

from convexreg._utils.arrays import Array
from convexreg.distributed.partitions import Partitions
from convexreg.distributed.statistics import check_class_count
from convexreg.errors import UnsupportedError
from convexreg.model_selection.splits import HoldOut, VFold
from convexreg.problem.dataset import Dataset

MAX_CLIENT_ROWS = 1_000_000  # up to this many, the client assigns the folds as it would for rows in memory

type FoldAssigner = Callable[[Array], Array]  # from a partition's y to its rows' fold indices


def assign_folds(partitions: Partitions, cv: Any, is_classification: bool) -> tuple[Partitions, int]:
    """Return the partitions with their folds, and the number of folds.

    The training rows of a HoldOut have the fold index 1, which is never validated.
    """
    cv = VFold(int(cv)) if isinstance(cv, Integral) else cv
    if not isinstance(cv, HoldOut | VFold):
        raise UnsupportedError(f"On Dask rows cv must be VFold or HoldOut, not {type(cv).__name__}.")
    fold_count, can_stratify = (cv.v, cv.stratify) if isinstance(cv, VFold) else (1, cv.shuffle)
    stratify = can_stratify and is_classification
    if (row_count := partitions.count_rows()) <= MAX_CLIENT_ROWS:
        assigners = _assign_on_client(partitions, cv, stratify, fold_count)
    elif cv.shuffle:
        assigners = _assign_shuffled(partitions, cv, stratify)
    else:
        assigners = _assign_in_order(partitions, cv, stratify, row_count)
    delayed = [dask.delayed(assigner, pure=False) for assigner in assigners]
    return replace(partitions, fold_assigners=delayed), fold_count


def _assign_on_client(
    partitions: Partitions, cv: HoldOut | VFold, stratify: bool, fold_count: int
) -> list[FoldAssigner]:
    labels = partitions.map_targets(np.asarray) if stratify else []
    stops, class_indices = np.cumsum([len(y) for y in labels] or partitions.compute_sizes()), None
    if stratify and stops[-1]:
        all_labels = np.concatenate([y for y in labels if len(y)])
        _, class_indices = Dataset.from_arrays(np.zeros(stops[-1]), all_labels).encode_classes()
    fold_indices = np.full(stops[-1], fold_count, dtype=np.min_scalar_type(fold_count))
    for fold, rows in enumerate(cv.make_folds(len(fold_indices), class_indices).validation):
        fold_indices[rows] = fold
    return [partial(_get_stored_folds, part) for part in np.split(fold_indices, stops[:-1])]


def _get_stored_folds(fold_indices: Array, y: Array) -> Array:
    return fold_indices.astype(int)


def _assign_shuffled(partitions: Partitions, cv: HoldOut | VFold, stratify: bool) -> list[FoldAssigner]:
    seeds = np.random.SeedSequence(cv.seed).spawn(len(partitions.y))  # fixed, so that every pass agrees
    if isinstance(cv, VFold):
        return [partial(_draw_folds, cv.v, stratify, seed) for seed in seeds]
    # Each partition holds out its proportional part, rounded so that the total is exact.
    stops = np.cumsum([0, *partitions.compute_sizes()])
    counts = np.diff(np.round(stops * (cv.count_validation_rows(int(stops[-1])) / stops[-1]))).astype(int)
    return [partial(_draw_hold_out, count, stratify, seed) for count, seed in zip(counts, seeds, strict=True)]


def _shuffle_rows(random: np.random.Generator, y: Array, stratify: bool) -> Array:
    """Return the rows in random order, grouped by class if `stratify`."""
    order = random.permutation(len(y))
    return order[pd.factorize(y)[0][order].argsort(kind="stable")] if stratify else order


def _draw_folds(fold_count: int, stratify: bool, seed: np.random.SeedSequence, y: Array) -> Array:
    """Assign the shuffled rows round-robin, from a random first fold."""
    random, fold_indices = np.random.default_rng(seed), np.empty(len(y), dtype=int)
    order = _shuffle_rows(random, y, stratify)
    fold_indices[order] = (np.arange(len(y)) + random.integers(fold_count)) % fold_count
    return fold_indices


def _draw_hold_out(count: int, stratify: bool, seed: np.random.SeedSequence, y: Array) -> Array:
    """Hold out `count` of the shuffled rows, evenly spaced from a random start."""
    random, fold_indices = np.random.default_rng(seed), np.ones(len(y), dtype=int)
    order = _shuffle_rows(random, y, stratify)
    fold_indices[order[(np.arange(count) * len(y) + random.integers(len(y))) // max(count, 1)]] = 0
    return fold_indices


def _assign_in_order(
    partitions: Partitions, cv: HoldOut | VFold, stratify: bool, row_count: int
) -> list[FoldAssigner]:
    """Each class's rows form one contiguous run per fold. Without `stratify`, the only label is None."""
    if stratify:
        partition_counts = partitions.map_targets(_count_classes)
    else:
        partition_counts = [Counter({None: size}) for size in partitions.compute_sizes()]
    totals: Counter[Any] = sum(partition_counts, Counter())
    stops, assigned_count = {}, 0
    for label in sorted(totals, key=lambda label: (isinstance(label, str), label)):
        if isinstance(cv, VFold):  # the sizes that round-robin assignment of successive classes gives
            quotient, remainder = divmod(totals[label], cv.v)
            stops[label] = np.cumsum(quotient + ((np.arange(cv.v) - assigned_count) % cv.v < remainder))
            assigned_count += totals[label]
        else:
            stops[label] = np.array([row_count - cv.count_validation_rows(row_count)])
    assigners: list[FoldAssigner] = []
    for counts in partition_counts:
        assigners.append(partial(_assign_runs, isinstance(cv, HoldOut), stops))
        stops = {label: ends - counts[label] for label, ends in stops.items()}
    return assigners


def _count_classes(y: Any) -> Counter[Any]:
    counts = pd.Series(np.ravel(y)).value_counts()
    check_class_count(len(counts))
    return Counter(counts.to_dict())


def _assign_runs(is_hold_out: bool, stops: dict[Any, Array], y: Array) -> Array:
    """`stops` has the ends of each class's runs, counted from its first row in this partition."""
    run_indices = np.empty(len(y), dtype=int)
    for label, ends in stops.items():
        rows = np.arange(len(y)) if label is None else np.flatnonzero(y == label)
        run_indices[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
    return 1 - run_indices if is_hold_out else run_indices
