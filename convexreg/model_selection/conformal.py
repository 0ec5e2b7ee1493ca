"""Conformal prediction intervals from out-of-fold residuals.

Lei, G'Sell, Rinaldo, Tibshirani and Wasserman, "Distribution-free predictive inference for regression", 2018.
"""

import math

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError

RANK_TOLERANCE = 1e-12  # relative; 0.9·20 must give the rank 18 despite rounding


def compute_conformal_radius(residuals: Array, sample_weight: Array, row_count: int, level: float) -> Array:
    """Return the ⌈level·(n + 1)⌉-th smallest of n absolute residuals, or its weighted equivalent.

    Parameters
    ----------
    residuals : array of shape (entries,) or (entries, outputs)
    sample_weight : array of shape (entries,)
    row_count : int
        n, the number of distinct rows of positive weight. The new row has their mean weight.
    level : float

    Returns
    -------
    array of shape () or (outputs,)
    """
    quantile = level * (row_count + 1) / row_count * (1 - RANK_TOLERANCE)
    if quantile > 1:
        required_count = math.ceil(level / (1 - level) * (1 - RANK_TOLERANCE))
        raise InputError(
            f"level={level:g} needs at least {required_count} validation rows, but there are {row_count}."
        )
    return np.quantile(np.abs(residuals), quantile, axis=0, weights=sample_weight, method="inverted_cdf")
