"""The outer loop of SMO: select a working set, improve it, update the residuals, and shrink.

It maximizes yᵀc − ½·cᵀKc − epsilon·‖c‖₁ − ½·Σ qᵢ·cᵢ² over a box, with Σc fixed under a free intercept. The
steps run in float32 where that is safe. Each pass starts from float64 residuals, which corrects their errors.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.progress import Progress
from convexreg.operators.kernel.gram import KernelMatrix
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import DualBox
from convexreg.solvers.smo._numba import MAX_FLOAT32_MAGNITUDE, get_max_steps
from convexreg.solvers.smo.blocks import (
    NO_TRACE,
    NewtonSwitchPolicy,
    solve_block_by_newton,
    solve_block_by_smo,
)
from convexreg.solvers.smo.rows import MIN_CACHED_ENTRY_COST, build_kernel_rows
from convexreg.solvers.smo.working_set import MAX_WORKING_SET_SIZE, select_working_set
from convexreg.solvers.violations import compute_kkt_violations

MAX_FLOAT64_ONLY_ROWS = 200
FLOAT32_GAP = 3e-5  # about the gap that the errors of float32 residuals hide
MAX_STALLED_SWEEPS = 3  # over the active variables, without improving the gap or the objective
MAX_UNSHRUNK_VARIABLES = 300
MAX_SHRUNK_FRACTION = 0.8  # of the variables; keeping more does not repay copying them
MIN_SUPPORT_FRACTION = 0.7  # of the first working set, at which all kernel values are cached
# On a GPU, a region of REGION_SIZE variables gets up to MAX_REGION_ROUNDS to reach that fraction of its gap.
REGION_SIZE, MAX_REGION_ROUNDS, REGION_GAP_FRACTION = 16_000, 12, 0.2
# Nominal multiply-adds per second, to leave time for the final products before the user's time limit.
HOST_SPEED, DEVICE_SPEED = 2e10, 1e11


class Violations(NamedTuple):
    """The result of `compute_kkt_violations`, with a relative gap."""

    up: Array
    down: Array
    intercept: float
    gap: float


class Decomposition:
    """The dual problem on all variables, with exact residuals between passes.

    Parameters
    ----------
    K : KernelMatrix
    y : ndarray of shape (rows,)
    box : DualBox
    has_free_intercept : bool
    c : ndarray of shape (rows,)
        A feasible start, which is updated in place.
    options : SolverOptions
    record_step : callable
        If `options.monitor` has a callback, this is called with c and the pair after each step. The pair is
        None after a solve by Newton's method.

    Attributes
    ----------
    max_float32_c : float
        The |c| up to which a pass runs in float32.
    """

    def __init__(
        self,
        K: KernelMatrix,
        y: Array,
        box: DualBox,
        has_free_intercept: bool,
        c: Array,
        options: SolverOptions,
        record_step: Callable[[Array, tuple[int, int] | None], None],
    ) -> None:
        self.K, self.y, self.box, self.has_free_intercept, self.c = K, y, box, has_free_intercept, c
        self.options, self.record_step = options, record_step
        self.score_scale = float(np.abs(y).mean()) or 1.0
        self.max_float32_c = MAX_FLOAT32_MAGNITUDE * self.score_scale / (K.diagonal.max() or 1.0)
        self.uses_raw_kernel = has_free_intercept and not box.quadratic_coefficients[0]
        self.policy = NewtonSwitchPolicy()
        self.recompute_residuals()

    @cached_property
    def rng(self) -> np.random.Generator:
        """The seeded generator of the working sets, which small problems never need."""
        return np.random.default_rng(0)

    @property
    def is_expired(self) -> bool:
        """Whether to stop, so that the float64 residuals and the certificate end before the deadline."""
        reserved_seconds = 2.5 * self.estimate_seconds(len(self.c) * int(np.count_nonzero(self.c)))
        return self.options.is_expired or self.options.remaining_seconds < reserved_seconds

    def estimate_seconds(self, entry_count: float) -> float:
        """Return the nominal time to compute `entry_count` kernel values."""
        operator = self.K.operator
        return entry_count * operator.entry_cost / (DEVICE_SPEED if operator.is_on_device else HOST_SPEED)

    def recompute_residuals(self) -> None:
        """Recompute the residuals, the objective and the violations of all variables in float64."""
        c, box = self.c, self.box
        self.r = self.y - self.K @ c - box.quadratic_coefficients * c
        self.objective = c @ (self.y + self.r) / 2 - box.epsilon * np.abs(c).sum()
        self.violations = self.compute_violations(self.r, c, box)

    def compute_violations(self, r: Array, c: Array, box: DualBox) -> Violations:
        """Return the violations of some variables, with a gap relative to the whole objective."""
        max_step = 2 * self.objective / self.score_scale or 1.0  # about Σ|c|: see rescale_to_feasible_margins
        up, down, intercept, gap = compute_kkt_violations(r, c, box, self.has_free_intercept, max_step)
        return Violations(up, down, intercept, gap / (abs(self.objective) + gap) if gap else 0.0)

    def run_pass(self, target_gap: float, progress: Progress) -> None:
        """Improve and shrink the active variables down to `target_gap`, then recompute all residuals."""
        allows_float32 = len(self.c) > MAX_FLOAT64_ONLY_ROWS and np.abs(self.c).max() < self.max_float32_c
        active = ActiveVariables(self, allows_float32)
        stalled_sweeps, best_gap = 0.0, active.violations.gap
        while (
            active.violations.gap > target_gap and stalled_sweeps < MAX_STALLED_SWEEPS and not self.is_expired
        ):
            previous_objective = self.objective
            active.shrink()
            if self.policy.prefers_newton(len(active.c)):
                self.max_float32_c = 0
                if active.is_float32 or active.improve_by_newton(target_gap):
                    break
            elif active.rows.operator.is_on_device and len(active.c) > 2 * REGION_SIZE:
                active.improve_region(target_gap)
            else:
                active.improve_by_smo(target_gap)
            if active.has_float32_errors and active.violations.gap < max(target_gap, FLOAT32_GAP):
                active.correct_residuals()
            stalled_sweeps += max(len(active.working_set) / len(active.c), 0.01)
            if self.objective > previous_objective * (1 + 1e-15) or active.violations.gap < 0.9 * best_gap:
                stalled_sweeps, best_gap = 0.0, active.violations.gap
            progress.show_gap(active.violations.gap, self.options.tol)
            if active.is_float32 and np.abs(active.c).max() > self.max_float32_c:
                break
        self.recompute_residuals()


class ActiveVariables:
    """The variables that one pass has not shrunk away, with their own residuals and kernel rows.

    `indices` gives their rows in the whole problem, and `working_set` indexes into them.
    """

    def __init__(self, parent: Decomposition, allows_float32: bool) -> None:
        self.parent, self.box, self.violations = parent, parent.box, parent.violations
        self.indices, self.r, self.c = np.arange(len(parent.c)), parent.r.copy(), parent.c.copy()
        self.working_set = self.indices[:0]
        self.rows = build_kernel_rows(parent.K, parent.K.operator, allows_float32, parent.uses_raw_kernel)
        self.is_float32 = self.rows.dtype != float
        self.has_float32_errors = self.rows.operator.dtype != float and parent.violations.gap > 1e-2

    def shrink(self) -> None:
        """Remove the variables whose multiplier at a bound exceeds half the worst violation."""
        up, down, score_scale = self.violations.up, self.violations.down, self.parent.score_scale
        if len(up) <= MAX_UNSHRUNK_VARIABLES:
            return
        violation = max(up.max(), 0) + max(down.max(), 0)
        # A wrong removal costs a whole pass, so there is a margin unless that would keep many variables.
        margin = (
            0.01 * score_scale if violation > 1e-3 * score_scale or len(up) <= MAX_WORKING_SET_SIZE else 0.0
        )
        kept = np.flatnonzero(np.maximum(up, down) > -max(violation / 2, margin))
        if len(kept) < MAX_SHRUNK_FRACTION * len(up):
            self._keep_variables(kept)

    def correct_residuals(self) -> None:
        """Recompute the active residuals in float64, if that costs less than a second pass would."""
        parent, support = self.parent, np.flatnonzero(self.parent.c)
        free_count = np.count_nonzero(self.violations.up == -self.violations.down)
        if len(self.c) * len(support) < 0.7 * len(parent.c) * free_count:
            operator = parent.K.operator
            z = operator.take_rows(self.indices).multiply_block(
                operator.take_rows(support), parent.c[support]
            )
            z += parent.K.constant * parent.c.sum()
            self.r = parent.y[self.indices] - z - self.box.quadratic_coefficients * self.c
            self._update_violations()
        self.has_float32_errors = False

    def improve_by_smo(self, target_gap: float) -> None:
        """Take pair steps on one working set."""
        parent, (up, down, _, gap), monitor = self.parent, self.violations, self.parent.options.monitor
        self._select(
            self.rows.get_max_whole_size(gap), self.working_set, self.rows.get_working_set_size(), 0.4
        )
        selected, tolerance = self.working_set, self._get_tolerance(target_gap)
        violation = max(up[selected].max(), 0) + max(down[selected].max(), 0)
        K = self.rows.get_step_block(selected) if parent.uses_raw_kernel else self._compute_block()
        trace = NO_TRACE if monitor.callback is None else np.empty((get_max_steps(len(selected) + 1), 4))
        new, step_count = solve_block_by_smo(K, *self._get_block_problem(), violation, tolerance, trace)
        if monitor.callback is None:
            monitor.count += step_count
        else:
            self._replay_steps(trace[:step_count])
        is_dense = not self.c.any() and np.count_nonzero(new) > MIN_SUPPORT_FRACTION * len(new)
        if is_dense and self.rows.operator.entry_cost >= MIN_CACHED_ENTRY_COST:
            self._cache_kernel()
        self._accept_step(new)
        row_cost = len(self.c) * self.rows.operator.entry_cost
        monitor.add_operations(len(selected) * (10 * step_count + row_cost))
        parent.policy.record_pair_steps(step_count, len(selected), row_cost, self.violations.gap)

    def improve_region(self, target_gap: float) -> None:
        """Run several rounds among the worst variables, and then update the residuals of all once.

        With a GPU, the host's pass over all variables costs more than the rest of a round.
        """
        self._select(0, self.working_set, REGION_SIZE, 0.4)
        region = copy(self)
        region.rows = copy(self.rows)
        region._keep_variables(self.working_set)
        region._update_violations()
        region_target = REGION_GAP_FRACTION * region.violations.gap
        for _ in range(MAX_REGION_ROUNDS):
            if region.violations.gap <= region_target:
                break
            region.improve_by_smo(target_gap)
        self._set_working_values(region.c)
        self._update_violations()

    def improve_by_newton(self, target_gap: float) -> bool:
        """Solve one large working set by Newton's method. Return whether it held all active variables."""
        parent, active_count = self.parent, len(self.c)
        self._select(MAX_WORKING_SET_SIZE, np.arange(active_count), MAX_WORKING_SET_SIZE, 0.75)
        is_whole = len(self.working_set) == active_count
        block_target = target_gap / 10 if is_whole else self.violations.gap / 1000
        new, rank = solve_block_by_newton(
            self._compute_block(),
            *self._get_block_problem(),
            parent.score_scale,
            parent.objective,
            block_target,
            parent.options,
        )
        self._accept_step(new)
        parent.policy.record_newton_solve(len(new), rank)
        if parent.options.monitor.callback is None:
            parent.options.monitor.count += 1
        else:
            parent.record_step(parent.c, None)
        return is_whole

    def _select(self, max_whole_size: int, previous: Array, size: int, kept_fraction: float) -> None:
        """Set the working set to all variables if there are at most `max_whole_size`, and else to `size`."""
        up, down, *_ = self.violations
        if len(up) <= max_whole_size:
            self.working_set = np.arange(len(up))
        else:
            self.working_set = select_working_set(up, down, previous, self.parent.rng, size, kept_fraction)

    def _get_tolerance(self, target_gap: float) -> float:
        """Return the fraction of the working set's violation that its steps leave."""
        if len(self.working_set) < len(self.c):  # the next working set would undo further precision
            min_tolerance = 0.4
        elif len(self.c) > MAX_WORKING_SET_SIZE:  # so many variables should be shrunk soon
            min_tolerance = 0.1
        else:
            min_tolerance = 0.01 if self.is_float32 else 1e-4
        if self.has_float32_errors:
            target_gap = max(target_gap, FLOAT32_GAP)
        return max(min(target_gap / self.violations.gap / 2, 0.3), min_tolerance)

    def _compute_block(self) -> Array:
        K, constant = self.rows.compute_block(self.working_set), self.parent.K.constant
        return K + constant if constant else K

    def _get_block_problem(self) -> tuple[Array, Array, DualBox, bool]:
        selected = self.working_set
        r = self.r[selected] - self.violations.intercept
        return r, self.c[selected], self.box.take_rows(selected), self.parent.has_free_intercept

    def _replay_steps(self, trace: Array) -> None:
        """Record each of the traced pair steps, which the compiled loop could not."""
        c, rows = self.parent.c.copy(), self.indices[self.working_set].tolist()
        for i, j, value_i, value_j in trace:
            changes = {rows[int(k)]: value for k, value in ((i, value_i), (j, value_j)) if k < len(rows)}
            pair = list(changes)
            c[pair] = list(changes.values())
            self.parent.record_step(c, (pair[0], pair[-1]))

    def _cache_kernel(self) -> None:
        """Cache all kernel values if time and memory allow: most rows will be support vectors."""
        parent, K = self.parent, self.parent.K
        if parent.estimate_seconds(len(self.c) ** 2) < parent.options.remaining_seconds and K.try_cache():
            self.rows = build_kernel_rows(
                K, K.operator.take_rows(self.indices), self.is_float32, parent.uses_raw_kernel
            )
            self.has_float32_errors = False

    def _keep_variables(self, kept: Array) -> None:
        up, down, *_ = self.violations
        self.working_set = np.flatnonzero(np.bincount(self.working_set, minlength=len(up))[kept])
        self.indices, self.box = self.indices[kept], self.box.take_rows(kept)
        self.r, self.c = self.r[kept], self.c[kept]
        self.violations = self.violations._replace(up=up[kept], down=down[kept])
        self.rows.shrink(kept)

    def _accept_step(self, new: Array) -> None:
        """Set the working set's values, and add the increase to the objective."""
        parent, selected = self.parent, self.working_set
        old, old_r = self.c[selected], self.r[selected]
        self._set_working_values(new)
        parent.objective += (new - old) @ ((old_r + self.r[selected]) / 2 - self.violations.intercept)
        parent.objective -= self.box.epsilon * (np.abs(new) - np.abs(old)).sum()
        self._update_violations()

    def _set_working_values(self, new: Array) -> None:
        """Set the working set's values, and update the residuals."""
        is_changed = new != self.c[self.working_set]
        changed, new = self.working_set[is_changed], new[is_changed]
        change = new - self.c[changed]
        self.r -= self.rows.multiply_columns(changed, change) + self.parent.K.constant * change.sum()
        self.r[changed] -= self.box.quadratic_coefficients[changed] * change
        self.c[changed] = self.parent.c[self.indices[changed]] = new

    def _update_violations(self) -> None:
        self.violations = self.parent.compute_violations(self.r, self.c, self.box)
