"""The named metrics, their defaults and requirements, and the calling convention of a metric function."""

import math
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, Literal

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.losses.magnitudes import compute_minima
from convexreg.model_selection.candidates import Candidate, has_probabilities, has_scores, is_classifier
from convexreg.model_selection.outputs import ModelOutputs, Outputs
from convexreg.problem.dataset import read_floats
from convexreg.problem.model import Model

type MetricFunction = Callable[..., Any]
type Metric = str | MetricFunction

ROW_METRICS = "mse", "mae", "pinball", "deviance", "loss", "zero_one", "log_loss"  # means of per-row errors
METRIC_NAMES = *ROW_METRICS, "auc"
OWN_LOSS_METRICS = "pinball", "deviance", "loss"  # a regression is scored by its own loss


def get_default_metric(candidates: Sequence[Candidate]) -> str:
    """Return the candidates' common default, or else a metric that can score all of them."""
    defaults = {_get_own_default(candidate) for candidate in candidates}
    if len(defaults) == 1 and _has_one_scale(metric := next(iter(defaults)), candidates):
        return metric
    if any(map(is_classifier, candidates)):
        return "zero_one"
    return "mse" if "mse" in defaults else "mae"


def _get_own_default(candidate: Candidate) -> str:
    if isinstance(candidate, Model):
        return candidate.loss.default_metric
    return "zero_one" if is_classifier(candidate) else "mse"


def _normalize_loss(loss: Loss) -> Loss:
    """Return the loss with C = 1."""
    return loss.with_strength(1.0) if loss.path_parameter else loss


def _has_one_scale(metric: Metric, candidates: Sequence[Candidate]) -> bool:
    if metric not in OWN_LOSS_METRICS:
        return True
    losses = [candidate.loss for candidate in candidates if isinstance(candidate, Model)]
    return len({loss.path_key for loss in losses if not loss.is_classification}) <= 1


def check_metric(metric: Metric, candidates: Sequence[Candidate], y: Array) -> None:
    """Raise InputError unless `metric` can score and compare all the candidates on the targets `y`."""
    if callable(metric):
        _check_lower_is_better(metric)
    elif metric not in METRIC_NAMES:
        raise InputError(f"metric must be one of {METRIC_NAMES} or a function, not {metric!r}.")
    distinct = {each.loss if isinstance(each, Model) else id(each): each for each in candidates}
    for candidate in distinct.values():
        if callable(metric):
            _check_metric_input(metric, candidate)
        elif requirement := _find_unmet_requirement(metric, candidate, y):
            raise InputError(f"The metric {metric!r} cannot score {candidate!r}: it needs {requirement}.")
    if not _has_one_scale(metric, candidates):
        difference = "quantiles" if metric == "pinball" else "losses"
        raise InputError(
            f"metric={metric!r} cannot compare different {difference}. Call select once for each."
        )


def _find_unmet_requirement(metric: str, candidate: Candidate, y: Array) -> str | None:
    is_classification = is_classifier(candidate)
    is_regression_model = isinstance(candidate, Model) and not is_classification
    match metric:
        case "mse" | "mae" if is_classification:
            return "a regression loss"
        case "pinball" if _get_own_default(candidate) != "pinball":
            return "the Quantile loss"
        case "loss" if not is_regression_model:
            return "a Model with a regression loss"
        case "deviance" if not (is_regression_model or has_probabilities(candidate)):
            return "a Model with a regression loss, or a classifier with probabilities"
        case "log_loss" if not has_probabilities(candidate):
            return "the probabilities of a loss such as Logistic or Multinomial"
        case "zero_one" if not (is_classification or (y.ndim == 1 and np.isin(y, (-1, 1)).all())):
            return "a classifier, or a regression on the targets −1 and +1"
        case "auc" if not has_scores(candidate):
            return "decision_function or predict_proba"
        case "auc" if not is_classification and (y.ndim > 1 or len(np.unique(y)) != 2):
            return "a classifier, or a regression on exactly two classes"
    return None


def compute_row_errors(metric: str, y: Array, outputs: Outputs, classes: Array | None) -> Array:
    """Return each row's error under one of ROW_METRICS, averaged over the columns of a 2-D `y`."""
    if not outputs.is_classification:
        errors = _compute_regression_errors(metric, read_floats(y, "y"), outputs)
        return errors if errors.ndim == 1 else errors.mean(axis=1)
    if metric == "zero_one":
        return outputs.predictions != y
    log_probabilities = outputs.log_probabilities
    assert classes is not None and log_probabilities is not None
    log_loss = -log_probabilities[np.arange(len(y)), np.searchsorted(classes[:-1], y)]
    return 2 * log_loss if metric == "deviance" else log_loss


def _compute_regression_errors(metric: str, y: Array, outputs: Outputs) -> Array:
    if metric == "mse":
        return (y - outputs.predictions) ** 2
    if metric == "mae":
        return np.abs(y - outputs.predictions)
    if metric == "zero_one":
        return (outputs.predictions > 0) != (y > 0)
    assert isinstance(outputs, ModelOutputs)
    loss = _normalize_loss(outputs.model.loss)
    if loss.is_least_squares:  # it is the Gaussian deviance, where other likelihoods are half of theirs
        return (y - outputs.scores) ** 2
    values = loss.compute_value(y, outputs.scores)
    return 2 * (values - compute_minima(loss, y)) if metric == "deviance" else values


def get_ranking_scores(outputs: Outputs) -> Array:
    """Return the scores that AUC ranks: (rows,) for two classes, and (rows, classes) for more."""
    scores = outputs.class_scores
    log_probabilities = outputs.log_probabilities if scores.ndim == 2 else None
    return scores if log_probabilities is None else log_probabilities


def compute_auc_error(y: Array, scores: Array, sample_weight: Array, classes: Array | None) -> float:
    """Return 1 − AUC. For more than two classes it is the mean over one class against the rest."""
    labels = np.unique(y[sample_weight > 0])
    if len(labels) < 2:
        return math.nan
    if scores.ndim == 1:
        return _compute_misranked_fraction(y == labels[-1], scores, sample_weight)
    assert classes is not None
    columns = zip(labels, scores.T[np.searchsorted(classes, labels)], strict=True)
    return float(np.mean([_compute_misranked_fraction(y == label, z, sample_weight) for label, z in columns]))


def _compute_misranked_fraction(is_positive: Array, scores: Array, sample_weight: Array) -> float:
    """Return the probability that a negative row outscores a positive one. Ties count half."""
    _, ranks = np.unique(scores, return_inverse=True)
    positives = np.bincount(ranks, np.where(is_positive, sample_weight, 0.0))
    negatives = np.bincount(ranks, np.where(is_positive, 0.0, sample_weight))
    return float(negatives @ (positives.cumsum() - positives / 2) / (positives.sum() * negatives.sum()))


def get_input_kind(function: MetricFunction) -> Literal["predictions", "scores", "probabilities"]:
    """Return what a metric function takes after y, by scikit-learn's names for that parameter."""
    second_parameter = [*signature(function).parameters, "", ""][1]
    # Older versions of `log_loss` name it y_pred.
    if second_parameter in ("y_prob", "y_proba") or getattr(function, "__name__", "") == "log_loss":
        return "probabilities"
    return "scores" if second_parameter in ("y_score", "pred_decision") else "predictions"


def compute_metric_input(function: MetricFunction, outputs: Outputs) -> Array:
    """Return the second argument of a metric function."""
    match get_input_kind(function):
        case "probabilities":
            log_probabilities = outputs.log_probabilities
            assert log_probabilities is not None
            probabilities = np.exp(log_probabilities)
            return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
        case "scores":
            return outputs.class_scores
    return outputs.predictions


def _check_metric_input(function: MetricFunction, candidate: Candidate) -> None:
    kind = get_input_kind(function)
    is_available = {"probabilities": has_probabilities, "scores": has_scores}.get(kind)
    if is_available and not is_available(candidate):
        raise InputError(f"The metric takes {kind}, which {candidate!r} does not give.")


def _check_lower_is_better(function: MetricFunction) -> None:
    function = getattr(function, "func", function)  # unwrap a partial
    name = getattr(function, "__name__", "A scorer")
    is_from_sklearn = (getattr(function, "__module__", None) or "").startswith("sklearn.")
    if is_from_sklearn and name.endswith(("A scorer", "_score", "corrcoef")):
        raise InputError(
            f"{name} is greater for a better model, and the metric must be less. Pass a function such as "
            "lambda y, predictions: 1 - r2_score(y, predictions)."
        )
