"""A model's error beside that of the baseline, which predicts one constant."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.display.text import format_error
from convexreg.model_selection.baseline import compute_constant_error
from convexreg.model_selection.display import METRIC_LABELS
from convexreg.model_selection.result import Selection

BASELINE_NAMES = {
    "mse": "the mean",
    "mae": "the median",
    "auc": "a constant score",
    "zero_one": "the most common class",
    "log_loss": "the class frequencies",
}


@dataclass(frozen=True)
class Score:
    """An error by `metric`, the baseline's error, and the standard error over the folds."""

    metric: str
    error: float
    baseline: float
    std_error: float | None = None

    def __str__(self) -> str:
        std_error = f" ± {format_error(self.std_error, 2)}" if self.std_error else ""
        baseline = f"baseline {format_error(self.baseline)}, from {BASELINE_NAMES[self.metric]}"
        return f"{METRIC_LABELS[self.metric]} {format_error(self.error)}{std_error} ({baseline})"


def compute_score(
    predicted: Array,
    y: Array,
    is_classification: bool,
    sample_weight: Array | None = None,
    offset: Array | None = None,
) -> Score:
    """Return the error of `predicted`, with the best constant for the same `y` as the baseline."""
    metric, errors = ("zero_one", predicted != y) if is_classification else ("mse", (predicted - y) ** 2)
    baseline = compute_constant_error(metric, _subtract_offset(metric, y, offset), sample_weight)
    assert baseline is not None
    return Score(metric, float(np.average(errors, weights=sample_weight)), baseline)


def compute_validation_scores(
    selection: Selection, y: Array, folds: Sequence[Array], sample_weight: Array | None, offset: Array | None
) -> list[Score]:
    """Return the score by the selection's metric, and for the log loss also the error rate.

    `folds` holds the validation rows of each fold.
    """
    metric, std_error = selection.metric, float(selection.std_errors[selection.index])
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    baseline = _compute_baseline(metric, _subtract_offset(metric, y, offset), folds, weights)
    scores = [Score(metric, selection.error, baseline, std_error)]
    if metric == "log_loss":
        rows = selection.validation_rows
        error_rate = float(np.average(selection.predictions != y[rows], weights=weights[rows]))
        scores.append(Score("zero_one", error_rate, _compute_baseline("zero_one", y, folds, weights)))
    return scores


def _subtract_offset(metric: str, y: Array, offset: Array | None) -> Array:
    return y - offset if offset is not None and metric in ("mse", "mae") else y


def _compute_baseline(metric: str, y: Array, folds: Sequence[Array], weights: Array) -> float:
    """Return the validation error of a constant. A mean and class frequencies are learned in each fold."""
    folds = [rows[weights[rows] > 0] for rows in folds]
    validation_rows = np.concatenate(folds)
    errors: list[Array] = []
    if metric == "mse":
        centered, total_weight = y - np.average(y, weights=weights), weights.sum()
        for rows in folds:
            training_mean = -(weights[rows] @ centered[rows]) / (total_weight - weights[rows].sum())
            errors.append((centered[rows] - training_mean) ** 2)
    elif metric in ("zero_one", "log_loss"):
        codes = np.unique(y, return_inverse=True)[1]
        totals = np.bincount(codes, weights)
        for rows in folds:
            counts = totals - np.bincount(codes[rows], weights[rows], len(totals))
            fractions = counts[codes[rows]] / counts.sum()
            errors.append(codes[rows] != counts.argmax() if metric == "zero_one" else -np.log(fractions))
    else:
        baseline = compute_constant_error(metric, y[validation_rows], weights[validation_rows])
        assert baseline is not None
        return baseline
    return float(np.average(np.concatenate(errors), weights=weights[validation_rows]))


def build_score_record(scores: list[Score]) -> dict[str, Any]:
    """Return the first score as a JSON object, with the others nested under their metrics."""
    return asdict(scores[0]) | {score.metric: asdict(score) for score in scores[1:]}
