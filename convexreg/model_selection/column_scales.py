"""The scales of the features, from which `grid` derives the range of a quadratic penalty or of C."""

import math
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.operators.kernel.functions import Polynomial
from convexreg.problem.data import Data

NOISE_RATIO = 1e-9  # a column whose range is this fraction of the median range holds only rounding error
MIXED_SCALE_RATIO = 10  # columns whose ranges differ by this factor are in different units
MIN_VARIANCE_RATIO = 1e-12  # of a column's sum of squares; a smaller centered sum is rounding error
MIN_POLYNOMIAL_RATIO = 1e-7  # of the kernel's trace; float64 resolves no smaller part of it


class FeatureSquares(NamedTuple):
    """Centered sums of squares of the features, each divided by its penalty factor.

    A few columns in large units make up `total`. `typical` is the total if all were like the others.
    """

    total: float
    smallest: float
    typical: float


def compute_feature_squares(data: Data, factors: FloatOrArray) -> FeatureSquares:
    kernel = data.kernel
    if kernel is None:
        squares = _compute_column_squares(data, factors)
        median_total = data.design.shape[1] * np.median(squares) * compute_smallest_scale(data) ** 2
        return FeatureSquares(
            squares.sum(), squares.min(), min(_compute_geometric_total(squares), median_total)
        )
    trace = float(data.sample_weight @ data.kernel_matrix.diagonal or 1.0)
    smallest = trace / math.sqrt(data.total_weight)
    if not isinstance(kernel, Polynomial):
        return FeatureSquares(trace, smallest, trace)
    # A step along a column is stretched by the kernel's slope at the mean row.
    means, typical = _compute_means(data), _compute_geometric_total(_compute_column_squares(data, factors))
    base = kernel.gamma * (means @ means) + (kernel.coef0 or kernel.gamma * typical / data.total_weight)
    slope = kernel.degree * kernel.gamma * base ** (kernel.degree - 1)
    typical = max(typical * slope, MIN_POLYNOMIAL_RATIO * trace)
    return FeatureSquares(trace, min(smallest, typical / len(means)), typical)


def _compute_means(data: Data) -> Array:
    return data.sample_weight @ data.design / data.total_weight


def _compute_column_squares(data: Data, factors: FloatOrArray) -> Array:
    """Return the sums of squares of the penalized columns that vary; a single 1 if there are none."""
    squares = data.column_norms**2
    if data.has_free_intercept:
        squares = squares - data.total_weight * _compute_means(data) ** 2
    is_used = (squares > MIN_VARIANCE_RATIO * data.column_norms**2) & (factors > 0)
    is_used &= squares > NOISE_RATIO**2 * np.median(squares)
    squares = squares[is_used] / np.broadcast_to(factors, len(squares))[is_used]
    return squares if squares.any() else np.ones(1)


def _compute_geometric_total(squares: Array) -> float:
    return len(squares) * float(np.exp(np.log(squares).mean()))


def compute_relative_ranges(data: Data) -> Array:
    """Return each column's range over the median range."""
    ranges = data.design.compute_column_ranges()
    return ranges / np.median(ranges[ranges > 0]) if ranges.any() else ranges


def compute_smallest_scale(data: Data) -> float:
    """Return ten times the smallest relative range, or 1 if that is less.

    Ranges, unlike norms, do not make a rare indicator look small.
    """
    norms = data.column_norms[data.column_norms > 0]
    if not norms.size or norms.min() > np.median(norms) / MIXED_SCALE_RATIO:
        return 1.0
    ranges = compute_relative_ranges(data)
    return float((MIXED_SCALE_RATIO * ranges[ranges > NOISE_RATIO]).min(initial=1.0))


def has_mixed_scales(data: Data) -> bool:
    """Return whether the ranges of two columns differ tenfold. The cached norms rule out most data."""
    norms = data.column_norms[data.column_norms > 0]
    if not norms.size or norms.min() > norms.max() / MIXED_SCALE_RATIO:
        return False
    ranges = compute_relative_ranges(data)
    return bool(((ranges > NOISE_RATIO) & (ranges < ranges.max() / MIXED_SCALE_RATIO)).any())
