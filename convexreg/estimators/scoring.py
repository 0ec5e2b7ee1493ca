"""Lets a scikit-learn scorer, which asks an estimator for predictions, score predictions that exist."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from convexreg._utils.arrays import Array


class IdentityRegressor(RegressorMixin, BaseEstimator):
    """Its X is the predictions."""

    def predict(self, predictions: Array) -> Array:
        return predictions


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Its X is the scores, of shape (rows, 1) for two classes or else (rows, classes)."""

    def __init__(self, classes: Array) -> None:
        self.classes = self.classes_ = classes

    def decision_function(self, scores: Array) -> Array:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, scores: Array) -> Array:
        return self.classes[
            np.where(scores[:, 0] > 0, 1, 0) if scores.shape[1] == 1 else scores.argmax(axis=1)
        ]


def accepts_sample_weight(scorer: Any, accepts_kwargs: bool) -> bool:
    """Return whether a scorer, or the metric in one from `make_scorer`, is to receive `sample_weight`.

    `accepts_kwargs` says whether `**kwargs` counts, as it does not in RidgeCV's folds.
    """
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return "sample_weight" in parameters or (accepts_kwargs and has_kwargs)
