"""SMO on a small problem in one compiled call, so that threads can solve several in parallel.

Each kernel row that the steps use is computed once in float64, which keeps the residuals exact. The steps run
in float32, on the variables that are not shrunk.
"""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit_finite
from convexreg.operators.kernel._numba import combine_rows
from convexreg.operators.kernel.base import KernelOperator
from convexreg.solvers.box import DualBox
from convexreg.solvers.smo._numba import (
    MAX_FLOAT32_MAGNITUDE,
    KernelBlock,
    get_max_steps,
    is_float32_range,
    load_row,
    run_pair_steps,
)
from convexreg.solvers.violations import fill_kkt_violations

MAX_ROUNDS = 40
# Beyond these, computing the kernel's rows one at a time costs more than it saves.
MAX_ROWS = 1500
MAX_SINGLE_ROW_COST = 35_000


def solve_small_problem(
    operator: KernelOperator, y: Array, box: DualBox, c: Array, target_gap: float
) -> tuple[float | None, int]:
    """Improve a feasible c in place, under a nonsmooth box loss and a free intercept.

    Returns
    -------
    intercept : float or None
        None if the problem is too large for this method, or if `target_gap` was not reached.
    step_count : int
    """
    if len(y) > MAX_ROWS or operator.single_row_cost > MAX_SINGLE_ROW_COST:
        return None, 0
    if not is_float32_range(diagonal := operator.compute_diagonal()):
        return None, 0
    n, max_c = len(y), MAX_FLOAT32_MAGNITUDE * np.abs(y).max() / diagonal.max()
    K = KernelBlock(np.empty((n, n)), np.full(n, -1), diagonal, operator.get_compiled_form())
    intercept, gap, step_count = run_rounds(
        K, np.empty(n * n, np.float32), y, box, c, target_gap, max_c, True
    )
    return intercept if gap <= target_gap else None, step_count


@jit_finite
def run_rounds(
    K: KernelBlock,
    workspace: Array,
    y: Array,
    box: Any,
    c: Array,
    target_gap: float,
    max_c: float,
    has_free_intercept: bool,
) -> tuple[float, float, int]:
    """Alternate shrinking and pair steps on c, in place. Return the intercept, the gap and the step count.

    It stops early once a variable exceeds `max_c`, or after twice the work that one working set may take.
    `workspace` is a float32 vector of at least len(y)² entries. `has_free_intercept` must be True; as a
    literal it would make numba compile `fill_kkt_violations` a second time.
    """
    n, m, step_count = len(y), len(c), 0
    r, up, down, new, changes = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    residuals, lower, upper, diagonal = np.empty(n), np.empty(n), np.empty(n), np.empty(n, np.float32)
    active, slots, remaining_steps = np.empty(n, np.int64), np.empty(n, np.int64), 2 * get_max_steps(n)
    no_trace = np.empty((0, 4))
    for k in range(n):
        active[k], r[k], new[k], c[k] = k, y[k], c[k], 0.0
    for _ in range(MAX_ROUNDS):
        changed_count = 0
        for k in range(m):
            i = active[k]
            if new[k] != c[i]:
                load_row(K, i)
                slots[changed_count], changes[changed_count], c[i] = K.slots[i], new[k] - c[i], new[k]
                changed_count += 1
        score_changes = combine_rows(K.storage, slots[:changed_count], changes[:changed_count])
        objective = max_magnitude = l1_norm = max_up = max_down = 0.0
        for k in range(n):
            r[k] -= score_changes[k]
            objective += c[k] * (y[k] + r[k]) / 2 - box.epsilon * abs(c[k])
            max_magnitude, l1_norm = max(max_magnitude, abs(c[k])), l1_norm + abs(c[k])
        intercept, gap = fill_kkt_violations(r, c, box, has_free_intercept, l1_norm or 1.0, up, down)
        gap = gap / (abs(objective) + gap) if gap else 0.0
        if gap <= target_gap or max_magnitude > max_c or remaining_steps < 0:
            break

        for k in range(n):
            max_up, max_down = max(max_up, up[k]), max(max_down, down[k])
        m, violation = 0, max_up + max_down
        for k in range(n):
            active[m], slots[m], diagonal[m] = k, -1, K.diagonal[k]
            residuals[m], new[m], lower[m], upper[m] = r[k] - intercept, c[k], box.lower[k], box.upper[k]
            m += max(up[k], down[k]) >= -violation / 2  # without a branch, which would be unpredictable
        block = KernelBlock(workspace[: m * m].reshape(m, m), slots[:m], diagonal[:m], (K, active[:m]))
        tolerance = max(min(target_gap / gap / 2, 0.3), 0.1 if m > 200 else 0.01)
        count = run_pair_steps(
            block, residuals, new[:m], lower, upper, box.epsilon, violation, tolerance, no_trace
        )
        step_count, remaining_steps = step_count + count, remaining_steps - count * m // n
    return intercept, gap, step_count
