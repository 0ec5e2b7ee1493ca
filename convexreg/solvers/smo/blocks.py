"""Two methods that improve a working set while the other variables are fixed, and the choice between them."""

import math

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.linalg.factorizations import compute_pivoted_cholesky
from convexreg.operators.design import as_operator
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import DualBox, enforce_sum
from convexreg.solvers.free_set import solve_free_set
from convexreg.solvers.newton.lagrangian import AugmentedLagrangian, advance_to_gap
from convexreg.solvers.smo._numba import KernelBlock, get_max_steps, run_pair_steps
from convexreg.solvers.smo.working_set import MAX_WORKING_SET_SIZE

MAX_STALLED_ITERATES = 3
NO_TRACE = np.empty((0, 4))


class NewtonSwitchPolicy:
    """Chooses Newton's method once pair steps have cost as much as it would, without gaining a digit.

    Work is counted, not timed, so that the solution does not depend on the machine. Its unit is the cost of
    one variable in one pair step.
    """

    def __init__(self) -> None:
        self.work, self.gap, self.step_limit_count = 0.0, 1.0, 0
        self.rank: int | None = None  # of the last block that was factorized

    def record_pair_steps(self, step_count: int, size: int, row_cost: float, gap: float) -> None:
        """Count the steps on a working set of `size`, whose kernel rows cost `row_cost` each."""
        self.work += step_count * max(size, 100) + size * row_cost / 60 + 3e5
        if step_count >= get_max_steps(size):
            self.step_limit_count += 1
        if gap < self.gap / 10:
            self.work, self.gap, self.step_limit_count = 0.0, gap, 0

    def record_newton_solve(self, size: int, rank: int) -> None:
        """Reset the count after a solve on a block of that `size` and `rank`."""
        self.work, self.rank = 0.0, rank if rank < size / 2 else MAX_WORKING_SET_SIZE

    def prefers_newton(self, active_count: int) -> bool:
        """Return whether the next working set of `active_count` variables should go to Newton's method."""
        size = min(active_count, MAX_WORKING_SET_SIZE)
        if self.rank is None and self.step_limit_count >= 2:  # the rank may be low, which makes it cheap
            return True
        if active_count > 2 * MAX_WORKING_SET_SIZE and self.rank in (None, MAX_WORKING_SET_SIZE):
            return False
        return self.work > 0.25 * size**2 * min(self.rank or size, size) + 3e6


def solve_block_by_smo(
    K: Array | KernelBlock,
    r: Array,
    c: Array,
    box: DualBox,
    has_free_intercept: bool,
    violation: float,
    tolerance: float,
    trace: Array = NO_TRACE,
) -> tuple[Array, int]:
    """Take pair steps on a working set, and return the new c and the number of steps.

    Parameters
    ----------
    K : ndarray of shape (size, size), or KernelBlock
        With a free intercept and a nonsmooth loss, it may be larger than c needs, or a KernelBlock.
    r, c : ndarray of shape (size,)
        The residuals, with the intercept subtracted, and the variables.
    box : DualBox
    has_free_intercept : bool
    violation : float
        The current violation of the worst pair.
    tolerance : float
        The fraction of `violation` at which to stop.
    trace : ndarray of shape (get_max_steps(size + 1), 4), optional
        Receives each step's two indices and their new values. The index `size` is no variable.
    """
    if box.quadratic_coefficients[0] and not isinstance(K, KernelBlock):
        K = K + np.diag(box.quadratic_coefficients.astype(K.dtype))
    size, lower, upper = len(c), box.lower, box.upper
    if not has_free_intercept:
        # A slack variable without kernel values or bounds takes the other half of a step. It starts far above
        # its breakpoint, with a residual that cancels epsilon.
        K, r, c = np.pad(K, (0, 1)), np.append(r, box.epsilon), np.append(c, 1e200)
        lower, upper = np.append(lower, -1e300), np.append(upper, 1e300)
    block, c = K if isinstance(K, KernelBlock) else KernelBlock.from_matrix(K), c.copy()
    step_count = run_pair_steps(
        block, r, c, lower, upper, box.epsilon, float(violation), float(tolerance), trace
    )
    return c[:size], step_count


def solve_block_by_newton(
    K: Array,
    r: Array,
    c: Array,
    box: DualBox,
    has_free_intercept: bool,
    score_scale: float,
    objective: float,
    target_gap: float,
    options: SolverOptions,
) -> tuple[Array, int]:
    """Factorize K = ZZᵀ and solve the linear problem on Z. Return the new c and the rank of K.

    `target_gap` is relative to the whole problem's `objective`. See `solve_block_by_smo` for the rest.
    """
    Z, _ = compute_pivoted_cholesky(K)
    y, rank = r + box.quadratic_coefficients * c, Z.shape[1]
    options.monitor.add_operations(len(c) * rank**2)
    method = AugmentedLagrangian(
        as_operator(Z), y, box, np.ones(rank), has_free_intercept, options, objective, origin=c
    )
    min_sigma = min(1e3 / (K.diagonal().mean() or 1.0), (box.upper - box.lower).mean())
    sigma = max(min_sigma, 10 * np.abs(c).max() / score_scale)
    best = advance_to_gap(
        method.iterate(np.zeros(rank + 1), c, sigma, math.inf), target_gap, MAX_STALLED_ITERATES
    )
    assert best is not None
    new, total = best.theta, c.sum() if has_free_intercept else None
    if not options.is_expired:
        new_r = y - best.w[-1] - K @ (new - c) - box.quadratic_coefficients * new
        new = _refine_free_variables(K, new_r, new, box, total)
    return new if total is None else enforce_sum(new, total, box), rank


def _refine_free_variables(K: Array, r: Array, c: Array, box: DualBox, total: float | None) -> Array:
    """Recover the precision that the factorization lost, unless that changes the active set."""
    free = np.flatnonzero((box.lower < c) & (c < box.upper) & (c != 0))
    if not free.size:
        return c
    residuals, sum_change = (r - box.epsilon * np.sign(c))[free], None if total is None else total - c.sum()
    new = c.copy()
    new[free] += solve_free_set(
        K[np.ix_(free, free)], box.quadratic_coefficients[free], residuals, sum_change
    )[0]
    return new if ((box.lower <= new) & (new <= box.upper) & (new * c >= 0)).all() else c
