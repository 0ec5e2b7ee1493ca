"""A loss's magnitude without its constants, which is what the duality gap is relative to."""

import math

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.losses.base import Loss

MAX_DISTANCE = 100  # in typical distances from a score to its row's minimizer; more only adds a constant


def compute_minima(loss: Loss, y: Array) -> FloatOrArray:
    """Return the infimum of each row's loss, which is the dual value at a = 0. It may be −inf."""
    if loss.has_zero_minimum:
        return 0.0
    with np.errstate(all="ignore"):
        return np.fmax(loss.compute_extended_dual_value(y, np.zeros_like(y, dtype=float)), loss.lower_bound)


def compute_magnitudes(loss: Loss, y: Array, z: Array, values: Array) -> Array:
    """Return the magnitudes of the rows' loss `values` at the scores z, without their constants."""
    if loss.has_zero_minimum:
        return values
    return np.minimum(np.abs(values), compute_excesses(loss, y, z, values))


@np.errstate(all="ignore")
def compute_excesses(loss: Loss, y: Array, z: Array, values: Array) -> Array:
    """Return how much of each row's loss `values` a change in z of moderate size could remove.

    By convexity that is at most the row's slope times the change. A row without a minimum moves by |y − z|.
    A loss with linear tails is not limited here, since the certificate clips its outliers.
    """
    minima, slopes = compute_minima(loss, y), np.abs(loss.compute_negative_gradient(y, z))
    excesses = np.where(minima > -math.inf, np.abs(values - minima), slopes * np.abs(y - z))
    distances = (excesses / slopes)[slopes > 0]
    if loss.get_linear_tails() or not distances.size:
        return excesses
    typical = max(select_quantile(distances, 0.25), compute_spread(y, select_quantile(y, 0.5)))
    return np.fmin(excesses, slopes * MAX_DISTANCE * typical)


def compute_spread(y: Array, center: float, weights: Array | None = None) -> float:
    """Return the lower quartile of the nonzero distances from y to `center`, or 0 if there are none."""
    distances = np.abs(y - center)
    if not (nonzero := distances > 0).any():
        return 0.0
    return select_quantile(distances[nonzero], 0.25, None if weights is None else weights[nonzero])


def select_quantile(values: Array, level: float, weights: Array | None = None) -> float:
    """Return the one of `values` that is at that quantile."""
    if weights is not None:
        return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
    index = int(level * (len(values) - 1))
    return float(np.partition(values, index)[index])
