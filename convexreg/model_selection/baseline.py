"""The validation error of the best constant prediction, which a useful model must beat."""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.model_selection.metrics import OWN_LOSS_METRICS, compute_row_errors
from convexreg.model_selection.outputs import ModelOutputs
from convexreg.problem.dataset import read_floats

AUC_BASELINE = 0.5


def compute_constant_error(metric: str, y: Array, sample_weight: Array | None) -> float | None:
    """Return the least error of one prediction for all rows. None if `metric` needs a loss, or is unknown."""
    if metric == "auc":
        return AUC_BASELINE
    if metric in ("zero_one", "log_loss"):
        totals = np.bincount(np.unique(y, return_inverse=True)[1], sample_weight)
        fractions = totals[totals > 0] / totals.sum()
        return float(1 - fractions.max() if metric == "zero_one" else -fractions @ np.log(fractions))
    if metric == "mse":
        y = read_floats(y, "y")
        errors = (y - np.average(y, axis=0, weights=sample_weight)) ** 2
    elif metric == "mae":
        y = read_floats(y, "y")
        errors = np.abs(y - np.quantile(y, 0.5, axis=0, weights=sample_weight, method="inverted_cdf"))
    else:
        return None
    return float(np.average(errors, axis=0, weights=sample_weight).mean())


def compute_baseline_error(selection: Any) -> float | None:
    """Return the error of the best constant on the validation rows of a Selection.

    It is None for rows on Dask, a metric function, a fit with an offset, and a CustomLoss.
    """
    if selection.validation is None or getattr(selection.fit, "requires_offset", False):
        return None
    _, y, sample_weight, outputs = selection.validation
    if selection.metric not in OWN_LOSS_METRICS:
        return compute_constant_error(selection.metric, y, sample_weight)
    if outputs.is_classification:  # the deviance is twice the log loss
        log_loss = compute_constant_error("log_loss", y, sample_weight)
        return log_loss and 2 * log_loss
    model, y = selection.model, read_floats(y, "y")
    if model.loss.is_least_squares:
        return compute_constant_error("mse", y, sample_weight)
    if model.loss.is_opaque:
        return None
    scores = np.full(y.shape, model.loss.compute_intercept(y, sample_weight, np.zeros(y.shape)))
    errors = compute_row_errors(selection.metric, y, ModelOutputs(model, scores, None), None)
    return float(np.average(errors, weights=sample_weight))
