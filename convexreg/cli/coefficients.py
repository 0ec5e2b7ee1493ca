"""The coefficients of a fit in the units of the table that it was fitted on."""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.results.fit import Fit


def compute_file_coefficients(fit: Fit) -> tuple[Array, Array]:
    """Undo the fit's shifts and scales. Return the weights, shape (parts, features), and the intercepts."""
    coef, intercept = np.atleast_2d(fit.predictor.coef.T), np.atleast_1d(fit.predictor.intercept)
    for transformer in reversed(fit.pipeline.transformers):
        coef = coef / transformer.scale
        intercept = intercept - coef @ transformer.center
    return coef, intercept
