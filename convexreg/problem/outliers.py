"""Targets far in the linear tail of a robust loss.

There a target's magnitude only adds a constant to the objective. That constant would dominate the gap's
scale, the solvers' units and the mean of y, so each of those is taken from clipped targets.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.losses.base import LinearTails
from convexreg.losses.magnitudes import compute_spread, select_quantile

MIN_MAGNITUDE = 1e-140  # of the targets; below it, the rounding errors of their squares underflow

# In multiples of `Outliers.spread`, which is a third of the standard deviation of normal data.
MIN_DEVIATION = 100  # the root mean square deviation of y from which it counts as having outliers
TARGET_RADIUS = 300  # where solvers first clip y
RESIDUAL_RADIUS = 30  # where the certificate clips the residuals
RADIUS_GROWTH = 1000


class Outliers(NamedTuple):
    """The location and scale of the typical targets, in a y that has outliers."""

    center: float  # the quantile of y that the loss estimates
    spread: float  # the lower quartile of the nonzero distances from `center`

    def iterate_limits(self, tails: LinearTails) -> Iterator[tuple[float, float]]:
        """Yield intervals to clip y to, each RADIUS_GROWTH times as wide as the last."""
        radius = TARGET_RADIUS * self.spread + 2 * tails.threshold
        while True:
            yield self.center - radius, self.center + radius
            radius *= RADIUS_GROWTH

    def get_residual_radius(self, tails: LinearTails) -> float:
        """Return the magnitude to which the certificate clips the residuals."""
        return RESIDUAL_RADIUS * self.spread + 2 * tails.threshold


def find_outliers(
    y: Array, tails: LinearTails | None, weights: Array | None = None, deviation: float = 0.0
) -> Outliers | None:
    """Return None unless the loss has linear `tails` and a few of the targets dominate their variance.

    Of the two weightings, the one with the least spread is taken. If `y` is only a sample
    of the targets, `deviation` is their root mean square deviation as measured on all the rows.
    """
    if tails is None:
        return None
    candidates = []
    for weighting in list_weightings(weights):
        center = select_quantile(y, tails.quantile_level, weighting)
        if spread := compute_spread(y, center, weighting):
            candidates.append(Outliers(center, max(spread, MIN_MAGNITUDE)))
            squares = (y - center) ** 2
            mean_square = (
                squares.sum() / len(y) if weighting is None else np.average(squares, weights=weighting)
            )
            deviation = max(deviation, math.sqrt(mean_square))
    outliers = min(candidates, key=lambda candidate: candidate.spread, default=None)
    return outliers if outliers and deviation > MIN_DEVIATION * outliers.spread else None


def list_weightings(weights: Array | None) -> list[Array | None]:
    """Return None for equal weights, and `weights` if they differ: outliers may be few by either measure."""
    return [None] if weights is None or weights.min() == weights.max() else [None, weights]


def clip_residuals(y: Array, z: Array, radius: float) -> Array:
    """Return y, with each target that is farther than `radius` from its score moved to that distance."""
    radii = np.maximum(radius, 1e-6 * np.abs(z))  # above the rounding of each row's own score
    return np.clip(y, z - radii, z + radii)
