"""The dual of a loss that is known only by its values, by a one-dimensional search for each row.

`function` maps a vector to the values of a convex function of each entry, which are inf outside its domain.
"""

import math
from collections.abc import Callable

import numpy as np

from convexreg._utils.arrays import EPS, Array

type RowFunction = Callable[[Array], Array]

FAR_SCORES = 1e50, 1e100  # where the slopes of the tails are measured
SLOPE_MARGIN = 1e-10  # by which the dual bounds are inside those slopes, so that the minimum is attained
EXPANSION_FACTOR = 4.0
MAX_EXPANSIONS = 170  # a function that still falls this far out is unbounded
MAX_FLAT_EXPANSIONS = 32  # a function that is constant over this many expansions stays so
MAX_SECTIONS = 400
GOLDEN_FRACTION = (3 - math.sqrt(5)) / 2
VALUE_TOLERANCE = 1e-13  # of the minimum, relative to the terms that are summed in it
MIN_RELATIVE_WIDTH = 2.0**-100  # of a bracket, relative to a typical score
MIN_FIRST_STEP = 1.0  # over a shorter one, the change in a function such as exp may be its rounding error


@np.errstate(all="ignore")
def estimate_dual_bounds(function: RowFunction, row_count: int) -> tuple[Array, Array]:
    """Return for each row the bounds of the a for which function(z) + a·z has a minimum over z."""
    limits = []
    for sign in 1.0, -1.0:
        near, far = (
            (function(np.full(row_count, 2 * sign * score)) - function(np.full(row_count, sign * score)))
            / score
            for score in FAR_SCORES
        )
        is_linear = np.isfinite(far) & (far - near <= np.abs(near))
        limits.append(-sign * np.where(is_linear, far - SLOPE_MARGIN * np.abs(far), math.inf))
    return limits[0], limits[1]


@np.errstate(all="ignore")
def bound_minima(function: RowFunction, a: Array, start: Array, scale: float) -> Array:
    """Return for each row a tight lower bound on the minimum over z of function(z) + a·z, which may be −inf.

    The function must be finite at `start`. `scale` is the magnitude of a typical score.
    """

    def evaluate(z: Array) -> Array:
        """Return the points z, their values and the magnitudes of those values' terms, shape (3, rows)."""
        values = function(z)
        return np.array([z, values + a * z, np.abs(values) + np.abs(a * z)])

    best = evaluate(start)
    ends, is_bounded = [best, best], np.isfinite(best[1])
    for side, sign in enumerate((-1.0, 1.0)):
        is_open, flat_counts, distance = is_bounded.copy(), np.zeros(len(a)), max(scale, MIN_FIRST_STEP)
        for _ in range(MAX_EXPANSIONS):
            probe = evaluate(start + sign * distance)
            rounding = 8 * EPS * (np.nan_to_num(probe[2], posinf=0.0) + best[2])
            is_lower = is_open & (probe[1] < best[1] - rounding)
            ends[1 - side] = np.where(is_lower, best, ends[1 - side])
            best = np.where(is_lower, probe, best)
            ends[side] = np.where(is_open, probe, ends[side])
            flat_counts = np.where(is_lower, 0, flat_counts + 1)
            is_open &= (probe[1] <= best[1] + rounding) & (flat_counts < MAX_FLAT_EXPANSIONS)
            if not is_open.any():
                break
            distance *= EXPANSION_FACTOR
        is_bounded &= ~is_open

    left, right = ends
    for _ in range(MAX_SECTIONS):  # golden-section search
        left_width, right_width = best[0] - left[0], right[0] - best[0]
        # By convexity, the secant from either end lies below the function on the other side.
        errors = np.maximum(
            np.maximum(left[1] - best[1], 0) * right_width / left_width,
            np.maximum(right[1] - best[1], 0) * left_width / right_width,
        )
        is_collapsed = left_width + right_width <= 8 * EPS * np.abs(best[0]) + MIN_RELATIVE_WIDTH * scale
        errors[is_collapsed] = 0.0
        is_open = is_bounded & ~(errors <= VALUE_TOLERANCE * best[2])
        if not is_open.any():
            break
        is_right = right_width > left_width
        probe = evaluate(best[0] + GOLDEN_FRACTION * np.where(is_right, right_width, -left_width))
        is_lower = probe[1] < best[1]
        new_end = np.where(is_lower, best, probe)
        left = np.where(is_open & (is_right == is_lower), new_end, left)
        right = np.where(is_open & (is_right != is_lower), new_end, right)
        best = np.where(is_open & is_lower, probe, best)
    bounds = best[1] - errors - 4 * EPS * best[2]
    return np.where(is_bounded & np.isfinite(bounds), bounds, -math.inf)
