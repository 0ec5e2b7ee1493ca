"""The kernel values among SMO's active variables: recomputed if that is cheap, and else cached."""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.operators.kernel._numba import gather
from convexreg.operators.kernel.base import KernelOperator
from convexreg.operators.kernel.cached import gather_block, get_cache_bytes, sum_weighted_rows
from convexreg.operators.kernel.gram import KernelMatrix
from convexreg.solvers.smo._numba import MAX_BLOCK_SIZE, KernelBlock, is_float32_range
from convexreg.solvers.smo.working_set import MAX_WORKING_SET_SIZE

MIN_CACHED_ENTRY_COST = 120  # from this cost of a kernel value, caching it beats computing it again
MIN_MATRIX_ENTRY_COST = 50  # the same for a whole matrix of more than MAX_BLOCK_SIZE rows
MAX_MATRIX_BYTES = 4e8
MIN_CACHE_SLOTS = 512
MAX_WHOLE_SIZE = 600  # up to so many variables are always one working set
MAX_EXACT_UPDATE_ROWS = 400  # on so few, full precision costs little and may save a pass
MAX_SINGLE_ROW_COST = 250_000  # the entries that one computed row may read; more would leave the CPU's cache


class KernelRows:
    """Computes kernel values on demand, and stores the whole matrix once that would have cost less.

    Parameters
    ----------
    operator : KernelOperator
        That of the active variables.
    dtype : dtype
        That of the blocks. The residuals' updates have the operator's.
    """

    def __init__(self, operator: KernelOperator, dtype: Any) -> None:
        self.operator, self.dtype = operator, dtype
        self.matrix: Array | None = None
        self.computed_count = 0  # of the values since the last `shrink`

    def shrink(self, kept: Array) -> None:
        """Restrict the active variables to the increasing indices `kept`."""
        self.operator, self.computed_count = self.operator.take_rows(kept), 0
        self.matrix = None if self.matrix is None else gather_block(self.matrix, kept, kept)

    def get_max_whole_size(self, gap: float) -> int:
        """Return the number of active variables up to which they should be one working set."""
        if self.matrix is not None or self._justifies_matrix():
            return MAX_BLOCK_SIZE
        return MAX_WORKING_SET_SIZE if gap < 0.1 else MAX_WHOLE_SIZE

    def get_working_set_size(self) -> int:
        """Return the size that balances a block's quadratic cost against the update of all residuals."""
        n = len(self.operator)
        return min(max(n // 8, 1024), 2048) if self.operator.is_on_device else min(max(n // 16, 448), 1024)

    def compute_block(self, indices: Array) -> Array:
        """Return K[indices][:, indices], which must not be written to."""
        is_whole = len(indices) == len(self.operator)
        if self.matrix is None and (is_whole or self._justifies_matrix()):
            self.matrix = self.operator.compute_block(self.operator, self.dtype)
        if self.matrix is not None:
            return self.matrix if is_whole else gather_block(self.matrix, indices, indices)
        operator = self.operator.take_rows(indices)
        return operator.compute_block(operator, self.dtype)

    def get_step_block(self, indices: Array) -> Array | KernelBlock:
        """Return that block for pair steps, which can read its rows on demand."""
        return self.compute_block(indices)

    def multiply_columns(self, indices: Array, change: Array) -> Array:
        """Return K[:, indices] @ change, for `indices` within those of the last block."""
        if self.matrix is not None and self._is_precise_enough(self.matrix):
            return sum_weighted_rows(self.matrix, indices, change)
        self.computed_count += len(self.operator) * len(indices)
        return self.operator.multiply_block(self.operator.take_rows(indices), change)

    def _justifies_matrix(self) -> bool:
        n = len(self.operator)
        if self.computed_count <= 3 * n * n or (
            n > MAX_BLOCK_SIZE and self.operator.entry_cost < MIN_MATRIX_ENTRY_COST
        ):
            return False
        return n * n * self.operator.dtype.itemsize <= min(get_cache_bytes(), MAX_MATRIX_BYTES)

    def _is_precise_enough(self, values: Array) -> bool:
        return values.dtype == self.operator.dtype or len(self.operator) > MAX_EXACT_UPDATE_ROWS


class StoredKernelRows(KernelRows):
    """Stores the rows that have been used in the slots of `storage`, and compacts them on `shrink`."""

    def __init__(self, operator: KernelOperator, storage: Array) -> None:
        super().__init__(operator, storage.dtype)
        self.storage = storage  # only the slots in use take memory
        self.slots = np.full(len(operator), -1)  # of each row, or −1
        self.last_use = np.zeros(len(operator), dtype=int)  # of each slot

    def shrink(self, kept: Array) -> None:
        super().shrink(kept)
        slots = self.slots[kept]
        stored = np.flatnonzero(slots >= 0)
        stored = stored[slots[stored].argsort()]
        slot_count = min(len(kept), self.storage.size // len(kept))
        compacted = self.storage.reshape(-1)[: slot_count * len(kept)].reshape(slot_count, -1)
        gather(self.storage, slots[stored], kept, compacted)  # in place: every value moves toward the front
        self.last_use = np.concatenate([self.last_use[slots[stored]], np.zeros(len(kept) - len(stored), int)])
        slots[stored] = np.arange(len(stored))
        self.storage, self.slots = compacted, slots


class LazyKernelRows(StoredKernelRows):
    """Reads each row when the pair steps first need it, which is cheaper if they need few."""

    def get_max_whole_size(self, gap: float) -> int:
        return MAX_BLOCK_SIZE

    def get_step_block(self, indices: Array) -> Array | KernelBlock:
        size = len(indices)
        if size == len(self.operator) <= len(self.storage):
            operator, storage, slots = self.operator, self.storage, self.slots
        else:
            operator, storage, slots = (
                self.operator.take_rows(indices),
                np.empty((size, size), self.dtype),
                np.full(size, -1),
            )
        return KernelBlock(
            storage, slots, operator.compute_diagonal().astype(self.dtype), operator.get_compiled_form()
        )

    def multiply_columns(self, indices: Array, change: Array) -> Array:
        slots = self.slots[indices]
        if self._is_precise_enough(self.storage) and (slots >= 0).all():
            return sum_weighted_rows(self.storage, slots, change)
        return super().multiply_columns(indices, change)


class LruKernelRows(StoredKernelRows):
    """Evicts the least recently used rows, for costly kernels whose rows may not all fit in memory."""

    def multiply_columns(self, indices: Array, change: Array) -> Array:
        if self.matrix is not None or len(indices) > len(self.storage):
            return super().multiply_columns(indices, change)
        use_number, is_stored = self.last_use.max() + 1, self.slots[indices] >= 0
        self.last_use[self.slots[indices[is_stored]]] = use_number
        missing = indices[~is_stored]
        evicted = np.sort(self.last_use[: len(self.storage)].argsort(kind="stable")[: len(missing)])
        self.slots[np.isin(self.slots, evicted)] = -1
        self.slots[missing], self.last_use[evicted] = evicted, use_number
        chunk_size = max(32, 2**24 // len(self.operator))
        for start in range(0, len(evicted), chunk_size):
            chunk = slice(start, start + chunk_size)
            self.storage[evicted[chunk]] = self.operator.take_rows(missing[chunk]).compute_block(
                self.operator
            )
        return sum_weighted_rows(self.storage, self.slots[indices], change)


def build_kernel_rows(
    K: KernelMatrix, operator: KernelOperator, allows_float32: bool, uses_raw_kernel: bool
) -> KernelRows:
    """Return the fastest source of kernel values for one pass.

    Parameters
    ----------
    K : KernelMatrix
        Supplies the workspace.
    operator : KernelOperator
        That of the active variables.
    allows_float32 : bool
    uses_raw_kernel : bool
        Whether the pair steps read the kernel values with nothing added.
    """
    operator, n = operator.to_float32() if allows_float32 else operator, len(operator)
    slot_count = min(n, int(get_cache_bytes() / operator.dtype.itemsize / n))
    if operator.entry_cost >= MIN_CACHED_ENTRY_COST and slot_count >= MIN_CACHE_SLOTS:
        return LruKernelRows(operator, np.empty((slot_count, n), operator.dtype))
    dtype = np.float32 if allows_float32 and is_float32_range(operator.compute_diagonal()) else operator.dtype
    has_cheap_rows = operator.is_cached or (
        operator.dtype == dtype and n <= MAX_BLOCK_SIZE and operator.single_row_cost <= MAX_SINGLE_ROW_COST
    )
    if uses_raw_kernel and has_cheap_rows and n > MAX_WHOLE_SIZE and slot_count >= min(n, MAX_BLOCK_SIZE):
        return LazyKernelRows(operator, K.get_workspace(min(n, MAX_BLOCK_SIZE**2 // n + 1), n, dtype))
    return KernelRows(operator, dtype)
