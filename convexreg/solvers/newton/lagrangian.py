"""An augmented Lagrangian with semismooth Newton steps, for a box loss under a ridge penalty.

The proximal term (θ − center)²/(2σ) smooths the loss. Newton's method minimizes the smoothed problem over w,
its θ becomes the next center, and σ increases.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray, sum_squares
from convexreg._utils.progress import Progress
from convexreg.operators.base import DesignOperator
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import DualBox
from convexreg.solvers.newton import _numba
from convexreg.solvers.newton.system import NewtonSystem

MAX_ROUNDS = 100
MAX_STEPS_PER_ROUND = 300
# A round ends once a step gains less than a fraction of the proximal term. On few columns the passes over the
# rows cost more than the Newton systems, and the fraction starts large and follows the gap.
MIN_INNER_TOLERANCE, MAX_INNER_TOLERANCE = 1e-3, 0.1
TOLERANCE_PER_GAP = 1e4
MAX_NARROW_COLUMNS = 100
MAX_DUAL_MAGNITUDE = 1e100  # above it the dual problem is taken as unbounded
# Rows far from a breakpoint are left out of the steps if there are this many rows, and few enough remain.
MIN_SCREENED_ROWS = 700
MAX_UNSCREENED_FRACTION = 0.7
RADIUS_FACTOR = 2  # near means within this multiple of the scores' change in the previous round


@dataclass(frozen=True)
class Iterate:
    """The result of one round.

    Attributes
    ----------
    w : ndarray of shape (features + 1,)
        The weights, then the intercept.
    theta : ndarray of shape (rows,)
    gap : float
        An estimate of the relative duality gap.
    is_growing : bool
        Whether θ is still far below its final magnitude, so that a larger `gap` is no sign of a stall.
    """

    w: Array
    theta: Array
    gap: float
    is_growing: bool


def advance_to_gap(
    iterates: Iterator[Iterate], target_gap: float, max_stalled: int, progress: Progress | None = None
) -> Iterate | None:
    """Return the first iterate within `target_gap`, or the best after `max_stalled` without improvement."""
    best, stalled_count = None, 0
    for iterate in iterates:
        if iterate.gap <= target_gap:
            return iterate
        if progress:
            progress.show_gap(iterate.gap, target_gap)
        if best is None or iterate.gap < best.gap or (iterate.is_growing and best.gap > 1e-3):
            best, stalled_count = iterate, 0
        elif not iterate.is_growing and (stalled_count := stalled_count + 1) >= max_stalled:
            break
    return best


class AugmentedLagrangian:
    """The problem whose optimum has ridge·w = Xᵀ(θ − origin), and Σ(θ − origin) = 0 for a free intercept.

    With `origin` 0 that is: minimize Σ lossᵢ(yᵢ − xᵢᵀw − b) + ½·Σ ridgeⱼ·wⱼ².

    Parameters
    ----------
    X : DesignOperator of shape (rows, features)
    y : ndarray of shape (rows,)
    box : DualBox
    ridge : ndarray of shape (features,)
    has_free_intercept : bool
    options : SolverOptions
    objective_floor : float
        The minimum objective that a gap is relative to.
    origin : float or ndarray of shape (rows,)
    """

    def __init__(
        self,
        X: DesignOperator,
        y: Array,
        box: DualBox,
        ridge: Array,
        has_free_intercept: bool,
        options: SolverOptions,
        objective_floor: float,
        origin: FloatOrArray = 0.0,
    ) -> None:
        self.X, self.y, self.box, self.ridge = X, y, box, np.append(ridge, 0.0)
        self.has_free_intercept, self.options = has_free_intercept, options
        self.objective_floor, self.origin, self.all_row_indices = objective_floor, origin, np.arange(len(y))
        self.mean_target_magnitude = np.abs(y).mean()
        self.inner_tolerance = self._get_inner_tolerance(math.inf)
        self.system = NewtonSystem(X, self.ridge, has_free_intercept, options.monitor)

    def iterate(self, w: Array, theta: Array, sigma: float, radius: float) -> Iterator[Iterate]:
        """Yield one iterate per round. `radius` is how far the scores are expected to move in the first."""
        w, r = w.copy(), self._compute_residuals(w)
        magnitude = np.abs(theta).max()
        for _ in range(MAX_ROUNDS):
            previous_r, previous_magnitude = r, magnitude
            theta, r, gradient, step_count = self._minimize(w, r, theta, sigma, radius)
            gap, magnitude = self._estimate_gap(w, r, theta, gradient), np.abs(theta).max()
            yield Iterate(w.copy(), theta, gap, magnitude > 2 * previous_magnitude)
            if self.options.is_expired or not magnitude < MAX_DUAL_MAGNITUDE:
                return
            self.inner_tolerance = self._get_inner_tolerance(gap)
            radius = RADIUS_FACTOR * math.sqrt(sum_squares(r - previous_r) / len(r))
            if sigma * EPS * np.abs(self.y - r).max() < min(gap, 1e-6) * magnitude:  # θ's rounding error
                sigma *= _get_sigma_growth(step_count)

    def _get_inner_tolerance(self, gap: float) -> float:
        if self.X.shape[1] > MAX_NARROW_COLUMNS:
            return MIN_INNER_TOLERANCE
        return min(max(MIN_INNER_TOLERANCE, TOLERANCE_PER_GAP * gap), MAX_INNER_TOLERANCE)

    def _minimize(
        self, w: Array, r: Array, center: Array, sigma: float, radius: float
    ) -> tuple[Array, Array, Array, int]:
        """Minimize the smoothed problem over w in place. Return θ, the residuals, the gradient and the steps.

        Rows farther than `radius` from a breakpoint are left out of the steps until their θ changes.
        """
        is_near, step_count = np.zeros(len(r), dtype=bool), 0
        theta, _ = _numba.compute_dual_step(r, center, sigma, self.box)
        v = np.zeros(len(self.ridge))
        self.X.add_rows(self.all_row_indices, theta - self.origin, v)
        while True:
            _numba.mark_near_rows(r, center, sigma, self.box, radius, is_near)
            is_screened = len(r) >= MIN_SCREENED_ROWS and 0 < np.count_nonzero(
                is_near
            ) < MAX_UNSCREENED_FRACTION * len(r)
            rows, max_change = (
                (is_near.nonzero()[0], 4 * radius) if is_screened else (self.all_row_indices, math.inf)
            )
            count, has_converged = self._run_newton(
                w, v, rows, r[rows], theta, center[rows], sigma, max_change
            )
            step_count, r = step_count + count, self._compute_residuals(w)
            assumed_theta, (theta, _) = theta, _numba.compute_dual_step(r, center, sigma, self.box)
            error, movement = theta - assumed_theta, theta - center
            self.X.add_rows(self.all_row_indices, error, v)
            has_converged = not is_screened or (
                has_converged and error @ error <= 1e-4 * (movement @ movement)
            )
            if has_converged or step_count >= MAX_STEPS_PER_ROUND or self.options.is_expired:
                return theta, r, self._compute_gradient(w, v), step_count
            radius = 2 * radius or math.inf

    def _run_newton(
        self,
        w: Array,
        v: Array,
        rows: Array,
        r: Array,
        all_theta: Array,
        center: Array,
        sigma: float,
        max_change: float,
    ) -> tuple[int, bool]:
        """Step on `rows` until convergence, or until a step changes their scores by `max_change`.

        Updates w, r, `all_theta` and v = [X, 1]ᵀθ in place. Returns the step count and whether it converged.
        """
        box = self.box if rows is self.all_row_indices else self.box.take_rows(rows)
        theta, (_, slopes) = all_theta[rows], _numba.compute_dual_step(r, center, sigma, box)
        diagonal = self.ridge + sigma * self.system.damping
        entry_count = self.X.stored_entry_count * len(rows) / len(self.y)
        step_count, has_converged, is_stopped = 0, False, False
        while not (has_converged or is_stopped):
            gradient = self._compute_gradient(w, v)
            active_rows, active_slopes = _numba.select_active_rows(rows, slopes)
            d = self.system.solve(gradient, active_rows, active_slopes, sigma)
            dz, derivative = self.X.compute_row_scores(rows, d), float(gradient.dot(d))
            self.options.monitor.add_operations(entries_read=entry_count)
            if has_converged := not derivative < 0:
                break
            t, is_truncated, theta_change, squared_movement, has_same_slopes = _numba.take_step(
                r, theta, slopes, dz, center, sigma, box, derivative, diagonal.dot(d * d), max_change
            )
            w += t * d
            self.X.add_rows(rows, theta_change, v)
            step_count += 1
            is_same_piece = t > 0.9 and self.system.is_exact and has_same_slopes
            is_small = -derivative * max(t, 0.3) <= self.inner_tolerance * squared_movement / sigma
            has_converged = not is_truncated and (is_same_piece or is_small or t == 0)
            is_stopped = is_truncated or step_count >= MAX_STEPS_PER_ROUND or self.options.is_expired
        all_theta[rows] = theta
        return step_count, has_converged

    def _compute_residuals(self, w: Array) -> Array:
        return self.y - self.X.compute_row_scores(self.all_row_indices, w)

    def _compute_gradient(self, w: Array, v: Array) -> Array:
        gradient = self.ridge * w - v
        if not self.has_free_intercept:
            gradient[-1] = 0.0
        return gradient

    def _estimate_gap(self, w: Array, r: Array, theta: Array, gradient: Array) -> float:
        """Return the sum of the rows' and the columns' Fenchel-Young gaps, relative to the objective."""
        # A margin's violation counts for at most Σ|θ|, which is what `rescale_to_feasible_margins` pays.
        max_dual = np.abs(theta).sum() or np.abs(self.y).max()
        loss, row_gap = _numba.sum_row_gaps(r, theta, self.box, max_dual)
        is_penalized = self.ridge > 0
        column_gap = (
            gradient[is_penalized] ** 2 @ (0.5 / self.ridge[is_penalized])
            + np.abs(gradient * w)[~is_penalized].sum()
        )
        objective = max(loss + self.ridge @ w**2 / 2, self.objective_floor)
        return (
            (row_gap + column_gap + abs(gradient[-1]) * self.mean_target_magnitude) / objective
            if objective
            else 0.0
        )


def _get_sigma_growth(step_count: int) -> int:
    """The fewer Newton steps a round took, the more σ may grow."""
    if step_count <= 6:
        return 6
    return 4 if step_count <= 12 else 2
