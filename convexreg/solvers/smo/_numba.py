"""The compiled pair steps of SMO, on the box-constrained quadratic program of one working set."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit_finite, jit_overload
from convexreg.operators.kernel._numba import gather, read_row
from convexreg.solvers.violations import get_slope_shifts

MAX_FLOAT32_MAGNITUDE = 3e3  # the largest cᵢ·Kᵢᵢ/|y| at which float32 steps are accurate enough
MAX_BLOCK_SIZE = (1 << 12) - 1  # also the mask of the index in a key


class KernelBlock(NamedTuple):
    """The kernel matrix of a working set, whose rows may be loaded on demand.

    Attributes
    ----------
    storage : ndarray of shape (slots, size)
        The rows that are loaded, in its first slots.
    slots : ndarray of shape (size,)
        The slot of each row, or −1 if it is not loaded.
    diagonal : ndarray of shape (size,)
    source : tuple
        The compiled form of a kernel operator, or a larger KernelBlock and the indices into it.
    """

    storage: Array
    slots: Array
    diagonal: Array
    source: Any

    @classmethod
    def from_matrix(cls, K: Array) -> KernelBlock:
        """Return the block whose rows are all loaded."""
        indices = np.arange(len(K))
        return cls(K, indices, K.diagonal().copy(), (np.zeros((0, 0)), indices))


def is_float32_range(diagonal: Array) -> bool:
    """Return whether kernel values with this diagonal neither overflow nor underflow in the float32 steps."""
    return bool(1e-10 < diagonal.max() < 1e10)


@jit_overload()
def load_row(block: Any, i: Any) -> Any:
    """Load row i of a KernelBlock, unless it is loaded."""

    def load_from_operator(block: Any, i: Any) -> None:
        if block.slots[i] < 0:
            read_row(block.source, i, _allocate_slot(block.storage, block.slots, i))

    def load_from_block(block: Any, i: Any) -> None:
        if block.slots[i] < 0:
            parent, indices = block.source
            j = indices[i]
            if parent.slots[j] < 0:
                read_row(parent.source, j, _allocate_slot(parent.storage, parent.slots, j))
            gather(
                parent.storage,
                parent.slots[j : j + 1],
                indices,
                _allocate_slot(block.storage, block.slots, i),
            )

    has_parent = getattr(block[3][0], "instance_class", None) is KernelBlock
    return load_from_block if has_parent else load_from_operator


@jit_finite
def _allocate_slot(storage: Array, slots: Array, i: int) -> Array:
    slot = 0
    for k in range(len(slots)):
        slot += slots[k] >= 0
    slots[i] = slot
    return storage[slot : slot + 1]


@jit_finite
def _pack_key(value: Any, index: int) -> Any:
    """Nonnegative floats sort like their bits. With the index in the lowest bits, a max is an argmax."""
    return np.int32(np.int32(np.float32(value).view(np.int32) & np.int32(~MAX_BLOCK_SIZE)) | np.int32(index))


@jit_finite
def get_max_steps(size: int) -> int:
    """Return the limit on the pair steps of one working set of `size` variables."""
    return 2000 + 30 * size


@jit_finite
def run_pair_steps(
    block: KernelBlock,
    residuals: Array,
    c: Array,
    lower: Array,
    upper: Array,
    epsilon: float,
    violation: float,
    tolerance: float,
    trace: Array,
) -> int:
    """Take second-order pair steps on c in place, and return their number.

    Parameters
    ----------
    block : KernelBlock
    residuals, c, lower, upper : ndarray of shape (size,)
        The residuals are y − Kc minus the intercept.
    epsilon : float
    violation : float
        The current violation of the worst pair. The steps compute in units of it.
    tolerance : float
        The fraction of `violation` at which to stop.
    trace : ndarray of shape (get_max_steps(size), 4) or (0, 4)
        Receives i, j, c[i] and c[j] after each step, unless it is empty.
    """
    max_steps, unit = get_max_steps(len(c)), violation or 1.0
    m, K, slots, diagonal, real = len(c), block.storage, block.slots, block.diagonal, block.storage.dtype.type
    r, up_shifts, down_shifts = np.empty(m, K.dtype), np.empty(m, K.dtype), np.empty(m, K.dtype)

    def update_shifts(k: Any) -> None:
        """r is relative to the nearer of ±epsilon, so that float32 is precise where the steps need it."""
        origin = epsilon if residuals[k] > 0 else -epsilon
        up, down = get_slope_shifts(c[k], lower[k], upper[k], epsilon / unit)
        up_shifts[k], down_shifts[k] = up + origin / unit, down + origin / unit

    max_diagonal = 0.0
    for k in range(m):
        r[k] = (residuals[k] - (epsilon if residuals[k] > 0 else -epsilon)) / unit
        max_diagonal = max(max_diagonal, diagonal[k])
        update_shifts(k)
    min_curvature, zero, two = real(1e-3 * np.finfo(K.dtype).eps * max_diagonal + 1e-30), real(0), real(2)
    i = j = np.int32(0)
    load_row(block, np.int64(i))
    change, key_origin, step_count = zero, real(-4), 0
    while step_count < max_steps:
        # Apply the last step to r, and find the i with the largest slope upward.
        if slots[j] < 0:
            load_row(block, np.int64(j))
        row_i, row_j, key = K[slots[i]], K[slots[j]], np.int32(0)
        for k in range(m):
            r[k] -= change * (row_i[k] - row_j[k])
            key = max(key, _pack_key(max(r[k] + up_shifts[k] - key_origin, zero), k))
        i = key & MAX_BLOCK_SIZE
        if slots[i] < 0:
            load_row(block, np.int64(i))

        # Find the j with the largest violation against i, and the j with the largest gain.
        high, row_i, diagonal_i = r[i] + up_shifts[i], K[slots[i]], diagonal[i]
        key, violation_key = np.int32(0), np.int32(0)
        for k in range(m):
            excess = max(high - (r[k] + down_shifts[k]), zero)
            violation_key = max(violation_key, _pack_key(excess, k))
            key = max(
                key,
                _pack_key(excess * excess / max(diagonal_i + diagonal[k] - two * row_i[k], min_curvature), k),
            )
        low = r[violation_key & MAX_BLOCK_SIZE] + down_shifts[violation_key & MAX_BLOCK_SIZE]
        if high - low <= tolerance:
            if high - key_origin <= 4 * tolerance or high <= key_origin:
                return step_count
            change, key_origin = zero, high - real(tolerance)  # the key had too few digits: search again
            continue

        j, key_origin = key & MAX_BLOCK_SIZE, low
        limit_i = 0.0 if epsilon > 0 and c[i] < 0 else upper[i]
        limit_j = 0.0 if epsilon > 0 and c[j] > 0 else lower[j]
        slack_i, slack_j = limit_i - c[i], c[j] - limit_j
        newton_step = (high - r[j] - down_shifts[j]) / max(
            diagonal_i + diagonal[j] - two * row_i[j], min_curvature
        )
        step = min(unit * newton_step, slack_i, slack_j)
        c[i] = limit_i if step >= slack_i else c[i] + step
        c[j] = limit_j if step >= slack_j else c[j] - step
        change = real(step / unit)
        update_shifts(i)
        update_shifts(j)
        if len(trace):
            trace[step_count, 0], trace[step_count, 1] = i, j
            trace[step_count, 2], trace[step_count, 3] = c[i], c[j]
        step_count += 1
    load_row(block, np.int64(j))
    return step_count
