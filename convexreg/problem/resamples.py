"""Bootstrap resamples of the rows, as the target axis of a batch."""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.batch import TargetArrays
from convexreg.problem.data import Data


def draw_counts(data: Data, resample_count: int, seed: int | None) -> Array:
    """Return how often each resample has each row, shape (resample_count, rows). Classes keep their sizes."""
    rng, row_count = np.random.default_rng(seed), len(data.y)
    strata = np.zeros(row_count) if data.classes is None else data.y
    order = strata.argsort(kind="stable")
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    starts, sizes = np.repeat(starts, sizes), np.repeat(sizes, sizes)
    counts = np.empty((resample_count, row_count), dtype=np.uint8)  # a count of 256 has probability 1e-507
    for resample in counts:
        resample[order] = np.bincount(
            starts + (rng.random(row_count) * sizes).astype(int), minlength=row_count
        )
    return counts


class Resamples:
    """The problems on `data` in which `counts`, of shape (resample_count, rows), multiplies the weights."""

    is_resampled = True

    def __init__(self, data: Data, counts: Array) -> None:
        self._data, self._counts = data, counts
        self.row_counts = np.count_nonzero(counts, axis=1)

    def __len__(self) -> int:
        return len(self._counts)

    def get_data(self, index: int) -> Data:
        """Return the data of one resample, with each of its rows once."""
        rows = np.flatnonzero(self._counts[index])
        return self._data.take_rows(
            rows, sample_weight=self._data.sample_weight[rows] * self._counts[index, rows]
        )

    def stack(self, indices: Array) -> TargetArrays:
        """Return the resamples `indices` on all rows, of which those not drawn have weight 0."""
        data = self._data
        sample_weight = self._counts[indices] * data.sample_weight
        return TargetArrays(np.broadcast_to(data.y, sample_weight.shape), sample_weight, data.y_origin)
