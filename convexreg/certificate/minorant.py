"""An affine function below the Custom terms, from multipliers of their conic form.

For ν in the dual cones, the form's value is at least (cost + Aᵀν)ᵀx − bᵀν + constant − ½·‖ν on the squares‖².
That is a function of the weights and the intercept alone if the slopes on the helper variables vanish.
"""

from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.conic.form import ConicForm

MAX_CANCELLATION = 1e3  # how far the terms of a slope may exceed the largest slope, and count as exact
MAX_HELPER_CANCELLATION = 1e6  # likewise for a helper's slope, against the terms of all other slopes
BASE_SLOPE_ROUNDING = 64  # in EPS; each multiplier adds 1


class Minorant(NamedTuple):
    """The Custom terms are at least slopeᵀw + intercept_slope·b + level, and at least `lower_bound`."""

    slope: FloatOrArray = 0.0
    level: float = 0.0
    lower_bound: float = 0.0
    intercept_slope: FloatOrArray = 0.0
    slope_magnitudes: FloatOrArray = 0.0  # what the rounding of each entry of `slope` is relative to
    rounding_error: float = 0.0  # how far multipliers that cancel may have raised the function

    def compute_level(self, t: FloatOrArray) -> FloatOrArray:
        """Return the level of the minorant whose slopes are t ≤ 1 times these."""
        if self.level == self.lower_bound or t == 1:
            return self.level
        return t * self.level + (1 - t) * self.lower_bound


ZERO_MINORANT = Minorant()


def build_minorant(
    form: ConicForm, multipliers: Array, coef_scales: Array, score_scale: float
) -> Minorant | None:
    """Return the minorant that `multipliers` give, or None if the helper variables do not drop out.

    Parameters
    ----------
    form : ConicForm
    multipliers : ndarray of shape (rows of form,)
        They are projected onto the dual cones.
    coef_scales : ndarray of shape (weights,)
    score_scale : float
        The typical magnitudes of the weights and of the intercept, at which the rounding is estimated.
    """
    nu = form.project_dual(multipliers)
    sizes = form.compute_multiplier_sizes(nu)
    slopes, magnitudes = form.cost + nu @ form.A, np.abs(form.cost) + sizes @ abs(form.A)
    is_negligible = np.abs(slopes) <= EPS * (BASE_SLOPE_ROUNDING + len(nu)) * magnitudes
    if not is_negligible[form.shared_count :].all():
        return None
    largest_term = max(np.abs(form.cost).max(), magnitudes[: form.shared_count].max())
    if (magnitudes[form.shared_count :] > MAX_HELPER_CANCELLATION * largest_term).any():
        return None  # multipliers that cancel on the helpers alone could hide a slope in their rounding
    squared = nu[: form.square_count]
    level = form.constant - form.b @ nu - squared @ squared / 2

    weights, intercept = slice(len(coef_scales)), slice(len(coef_scales), form.shared_count)
    # Multipliers that do not cancel only change the terms in their last digits.
    cancelled = np.maximum(magnitudes[weights] - MAX_CANCELLATION * np.abs(slopes[weights]).max(), 0)
    rounded = cancelled @ coef_scales + magnitudes[intercept].sum() * score_scale + sizes @ np.abs(form.b)
    return Minorant(
        slopes[weights],
        float(level),
        form.lower_bound,
        np.squeeze(slopes[intercept])[()] if form.reads_intercept else 0.0,
        magnitudes[weights],
        EPS * float(rounded),
    )
