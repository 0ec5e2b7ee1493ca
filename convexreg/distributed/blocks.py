"""A partition's rows in blocks that fit in the CPU cache."""

from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array, Matrix

BLOCK_ENTRIES = 100_000
MIN_ROWS_PER_COLUMN = 4  # in a block; with fewer, adding up the blocks' Gram matrices dominates


class Workspace:
    """Memory that successive blocks reuse. A Dask worker releases freed memory, so allocation is slow."""

    def __init__(self) -> None:
        self._buffer = np.empty(0)

    def get_matrix(self, like: Matrix, column_count: int) -> Array:
        """Return a matrix with the row count and memory order of `like`. It overwrites the previous one."""
        size = like.shape[0] * column_count
        if len(self._buffer) < size:
            self._buffer = np.empty(size)
        is_column_major = isinstance(like, np.ndarray) and like.strides[0] < like.strides[1]
        return self._buffer[:size].reshape(-1, column_count, order="F" if is_column_major else "C")


def iterate_blocks(X: Matrix, rows: Array) -> Iterator[tuple[Array | slice, Matrix]]:
    """Yield successive parts of the sorted `rows`, and X at each. A block may overwrite the previous one."""
    row_count, column_count = X.shape
    block_size = max(BLOCK_ENTRIES // column_count, MIN_ROWS_PER_COLUMN * column_count)
    workspace = Workspace()
    for start in range(0, len(rows), block_size):
        part = slice(start, start + block_size)
        if len(rows) == row_count:
            yield part, X[part]
        elif isinstance(X, np.ndarray) and X.flags.c_contiguous:
            block = workspace.get_matrix(X[: len(rows[part])], column_count)
            yield rows[part], X.take(rows[part], axis=0, out=block, mode="clip")  # "raise" would copy twice
        else:
            yield rows[part], X[rows[part]]
