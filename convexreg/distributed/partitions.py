"""Rows that stay in the partitions of Dask collections. Only reductions of them reach the client."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np

from convexreg._utils.arrays import Array, Matrix, is_dask_collection
from convexreg._utils.threads import limit_blas_threads, mark_as_worker
from convexreg.errors import InputError
from convexreg.problem.dataset import Dataset, get_column_names, read_finite_row_values, read_row_values
from convexreg.problem.frames import is_pandas, require_same_index
from convexreg.results.lazy import to_row_partitions

FAN_IN = 8  # the results that one task merges
CHECKSUM_ROWS = 32  # of each partition
CHECKSUM_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Partitions:
    """The rows of Dask collections.

    Attributes
    ----------
    X, y, sample_weight, fold_assigners : list
        A `Delayed` for each partition; the last two may hold None. An assigner maps y to fold indices.
    column_names : list of str or None
    column_count : int
    y_collection : Dask array or Series
        The collection that `y` comes from.
    """

    X: list[Any]
    y: list[Any]
    sample_weight: list[Any]
    fold_assigners: list[Any]
    column_names: list[str] | None
    column_count: int
    y_collection: Any
    _checksums: list[Array] = field(default_factory=list, init=False)  # one per pass, if there are folds

    @classmethod
    def from_collections(cls, X: Any, y: Any, sample_weight: Any = None) -> Partitions:
        X = to_row_partitions(X)
        absent = [None] * X.npartitions
        y_collection, y = _partition_like(X, y, "y")
        weights = absent if sample_weight is None else _partition_like(X, sample_weight, "sample_weight")[1]
        return cls(_to_delayed(X), y, weights, absent, get_column_names(X), X.shape[1], y_collection)

    def map_targets[Result](self, function: Callable[[Any], Result]) -> list[Result]:
        """Return `function` of each partition's y. X is not read."""
        return list(dask.compute(*map(_make_task(function), self.y)))

    def compute_sizes(self) -> list[int]:
        """Return the row count of each partition. Unless Dask knows them, that takes a pass over y."""
        return _get_known_sizes(self.y_collection) or self.map_targets(len)

    def count_rows(self) -> int:
        if isinstance(self.y_collection, da.Array):
            return sum(self.compute_sizes())
        return count_rows(self.y_collection)

    def reduce[Result](
        self, function: Callable[[Dataset, Array], Result | None], merge: Callable[[list[Result]], Result]
    ) -> Result:
        """Make one pass: call `function(dataset, fold_indices)` on each partition, and merge in a tree.

        It sees only the rows of positive weight. No task keeps a state, so Dask can repeat those of a lost
        worker. The tree fixes the order of summation.
        """
        parts = zip(self.X, self.y, self.sample_weight, self.fold_assigners, strict=True)
        level = [_make_task(_apply_to_partition, function, index)(*part) for index, part in enumerate(parts)]
        while len(level) > 1:
            level = [_make_task(_merge_results, merge)(*group) for group in batched(level, FAN_IN)]
        (reduced,) = dask.compute(*level)
        if reduced is None or reduced[0] is None:
            raise InputError("X has no rows, or sample_weight is zero on all of them.")
        result, checksum = reduced
        if self.fold_assigners[0] is not None:
            self._check_same_rows(checksum)
        return result

    def _check_same_rows(self, checksum: Array) -> None:
        """Folds are assigned by position, so a row that moves between passes is validated after training."""
        self._checksums.append(checksum)
        (first, magnitude), (latest, _) = self._checksums[0], checksum
        if (np.abs(latest - first) > CHECKSUM_TOLERANCE * magnitude).any():
            raise InputError(
                "The rows of X, or their order, changed between two passes, as they may after a shuffle, a "
                "merge or unseeded sampling. The folds require the same rows each time: persist() the data."
            )


def sum_fields(parts: Iterable[Any]) -> Any:
    """Return the sum of arrays, or of named tuples field by field."""
    first, *others = parts
    if not isinstance(first, tuple):
        return sum(others, first)
    return type(first)(*map(sum_fields, zip(first, *others, strict=True)))


def count_rows(frame: Any) -> int:
    """Return `len(frame)`, which may need only the files' metadata, under a new key each time.

    A key that is requested again while the scheduler is releasing it causes a warning, "Couldn't gather".
    """
    return _make_task(int)(frame.index.size.to_delayed()).compute()


def _get_known_sizes(collection: Any) -> list[int] | None:
    is_known = isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    return list(collection.chunks[0]) if is_known else None


def _partition_like(X: Any, values: Any, name: str) -> tuple[Any, list[Any]]:
    """Return `values` as a collection partitioned like X, and its partitions, which keep a pandas index."""
    collection = _align_partitions(X, values, name)
    if not is_pandas(values):
        return collection, _to_delayed(collection)
    bounds = pairwise(np.cumsum([0, *collection.chunks[0]]))
    return collection, [dask.delayed(values.iloc[start:stop], pure=False) for start, stop in bounds]


def _align_partitions(X: Any, values: Any, name: str) -> Any:
    sizes = _get_known_sizes(X)
    if not is_dask_collection(values):
        if not sizes:
            raise InputError(f"The lengths of X's partitions are unknown, so {name} must be on Dask too.")
        return da.from_array(read_row_values(values, name, sum(sizes)), (tuple(sizes),), name=False)
    if isinstance(values, da.Array) and values.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must hold one value for each row of X, but its shape is {values.shape}.")
    if sizes and (value_sizes := _get_known_sizes(values)) and value_sizes != sizes:
        if sum(value_sizes) != sum(sizes):
            raise InputError(f"X has {sum(sizes)} rows but {name} has {sum(value_sizes)} values.")
        return values.rechunk({0: tuple(sizes)})
    if getattr(values, "npartitions", None) != X.npartitions:
        raise InputError(f"{name} must be a Dask array or Series in the same partitions as X.")
    return values


def _to_delayed(collection: Any) -> list[Any]:
    """The graph stays unoptimized, so that X and y keep their partitions and share their read tasks."""
    delayed = collection.to_delayed(optimize_graph=False)
    return list(delayed.ravel() if isinstance(delayed, np.ndarray) else delayed)


def _make_task(function: Callable[..., Any], *constants: Any) -> Any:
    """Dask neither hashes the `constants` of a partial nor searches them for collections. Keys are new."""
    return dask.delayed(partial(function, *constants), pure=False)


def _apply_to_partition(
    function: Callable[..., Any], index: int, X: Any, y: Any, sample_weight: Any, assign_folds: Any
) -> Any:
    """Return the result of `function` and a checksum, or None if no row has a positive weight."""
    try:
        with limit_blas_threads(), mark_as_worker():
            row_count = X.shape[0]
            if not row_count and not len(y):
                return None
            require_same_index(X=X, y=y, sample_weight=sample_weight)  # even if all weights are zero
            is_weighted = sample_weight is not None
            if is_weighted and not read_finite_row_values(sample_weight, "sample_weight", row_count).any():
                return None
            dataset = Dataset.from_arrays(X, y, sample_weight)
            fold_indices = np.zeros(row_count, dtype=int) if assign_folds is None else assign_folds(dataset.y)
            if not dataset.sample_weight.all():
                rows = np.flatnonzero(dataset.sample_weight)
                dataset, fold_indices = dataset.take_rows(rows), fold_indices[rows]
            return function(replace(dataset, column_names=None), fold_indices), _compute_checksum(dataset.X)
    except InputError as error:
        raise InputError(f"In partition {index}: {error}") from None


def _compute_checksum(X: Matrix) -> Array:
    """Return the column sums of evenly spaced rows, weighted by position, and the same sums of |X|."""
    rows = X[:: max(1, X.shape[0] // CHECKSUM_ROWS)]
    positions = np.arange(1.0, rows.shape[0] + 1)
    return np.array([positions @ rows, positions @ abs(rows)])


def _merge_results(merge: Callable[..., Any], *results: Any) -> Any:
    """Merge (value, checksum) pairs. A partition without rows gives None instead of a pair."""
    pairs = [result for result in results if result is not None]
    if not pairs:
        return None
    values = [value for value, _ in pairs if value is not None]
    with limit_blas_threads():
        return merge(values) if values else None, sum_fields(checksum for _, checksum in pairs)
