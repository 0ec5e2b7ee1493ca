"""Standardization, and the detection of columns that are constant but for rounding."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import EPS, Array, Matrix
from convexreg.operators.design import as_operator
from convexreg.preprocessing.base import FeatureStep

# The relative range within which a column is constant but for rounding, in each precision.
FLOAT64_NOISE, FLOAT32_NOISE = 64 * EPS, 6 * float(np.finfo(np.float32).eps)
UNDERFLOW_SCALE = 2.0**500  # multiplies values whose squares underflow
VARIANCE_RESOLUTION = 1e-9  # a smaller variance, relative to the mean square, is cancellation error


@dataclass(frozen=True, eq=False)
class AffineTransformer:
    """x ↦ (x − center) / scale"""

    center: Array
    scale: Array

    def transform(self, X: Matrix) -> Matrix:
        design = as_operator(X)
        if design.is_sparse and np.count_nonzero(self.center) > X.shape[1] / 2:
            design = as_operator(design.to_dense())
        design = design.subtract(self.center)
        return (design if (self.scale == 1).all() else design.scale_columns(1 / self.scale)).matrix

    def get_feature_names_out(self, names: list[str]) -> list[str]:
        return names


@dataclass(frozen=True, repr=False)
class Standardize(FeatureStep):
    """Give each column mean 0 and standard deviation 1 (weighted, ddof = 0). A constant one becomes 0.

    So does one that varies only by rounding. A model without an intercept has its columns only scaled.
    """

    is_columnwise = rescales_columns = True

    def fit_transformer(self, X: Matrix, sample_weight: Array) -> AffineTransformer:
        return self.fit_with_noise_mask(X, sample_weight)[0]

    def fit_with_noise_mask(self, X: Matrix, sample_weight: Array) -> tuple[AffineTransformer, Array]:
        """Return the map, and a mask of the columns that vary only by rounding."""
        mean, deviation = compute_moments(X, sample_weight)
        is_noise = find_noise_columns(X, mean, deviation)
        scale = np.select([is_noise, deviation > 0], [np.abs(mean), deviation], 1.0)
        return AffineTransformer(mean, scale), is_noise


class ColumnRanges(NamedTuple):
    """What decides whether a column varies only by rounding."""

    low: Array
    high: Array
    is_float32: Array  # float32 holds every value exactly
    is_integer: Array

    @classmethod
    def from_values(cls, values: Array) -> Self:
        with np.errstate(over="ignore"):
            is_float32 = (values == values.astype(np.float32)).all(axis=0)
        return cls(values.min(axis=0), values.max(axis=0), is_float32, ~(values % 1).any(axis=0))

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        low, high, is_float32, is_integer = map(np.array, zip(*parts, strict=True))
        return cls(low.min(axis=0), high.max(axis=0), is_float32.all(axis=0), is_integer.all(axis=0))

    @property
    def is_noise(self) -> Array:
        precision = np.where(self.is_float32 & ~self.is_integer, FLOAT32_NOISE, FLOAT64_NOISE)
        return (self.low < self.high) & (self.high - self.low <= precision * np.abs(self.high))


def find_noise_columns(X: Matrix, mean: Array, deviation: Array) -> Array:
    """Return a mask of the columns, of that `mean` and `deviation`, that vary only by rounding."""
    is_noise = (deviation > 0) & (deviation <= FLOAT32_NOISE * np.abs(mean))
    if is_noise.any():
        is_noise[is_noise.copy()] = ColumnRanges.from_values(
            as_operator(X).take_columns(is_noise).to_dense()
        ).is_noise
    return is_noise


def compute_moments(X: Matrix, sample_weight: Array) -> tuple[Array, Array]:
    """Return each column's weighted mean and standard deviation. A constant column's is exactly 0."""
    design, fractions = as_operator(X), sample_weight / sample_weight.sum()
    # Measuring from an approximate mean keeps the digits under a large offset, and a constant exact.
    origin = np.where(design.find_filled_columns(), fractions @ design, 0.0)
    design = design.subtract(origin)
    mean, square = fractions @ design, design.compute_column_squares(fractions)
    scale = np.ones(len(square))
    if (is_tiny := square < UNDERFLOW_SCALE**-2).any():
        scale[is_tiny] = UNDERFLOW_SCALE
        square[is_tiny] = (
            design.take_columns(is_tiny).scale_columns(scale[is_tiny]).compute_column_squares(fractions)
        )
    variance = square - (scale * mean) ** 2
    return origin + mean, np.sqrt(np.where(variance > VARIANCE_RESOLUTION * square, variance, 0.0)) / scale
