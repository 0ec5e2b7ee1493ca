"""The outputs of a candidate on some rows, in each of the forms that a metric can read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.model import Model
from convexreg.results.labels import compute_class_scores, predict_class_indices


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """The outputs of a Model, derived from its scores on request.

    Attributes
    ----------
    model : Model
    scores : array of shape (rows,) or (rows, outputs)
        As `Fit.decision_function` returns them, with any offset.
    classes : array or None
        The sorted labels, if any candidate is a classifier.
    """

    model: Model
    scores: Array
    classes: Array | None

    def __len__(self) -> int:
        return len(self.scores)

    def take_rows(self, rows: Array) -> ModelOutputs:
        return replace(self, scores=self.scores[rows])

    @property
    def is_classification(self) -> bool:
        return self.model.loss.is_classification

    @property
    def predictions(self) -> Array:
        """Labels for a classifier, and the mean for a regression."""
        if self.classes is None or not self.is_classification:
            return self.model.loss.compute_mean(self.scores)
        return self.classes[predict_class_indices(self.model, self.scores, len(self.classes))]

    @property
    def class_scores(self) -> Array:
        """Scores in scikit-learn's layout: (rows,) for two classes, and (rows, classes) for more."""
        if self.classes is None or not self.is_classification:
            return self.scores
        if len(self.classes) == 2 and self.scores.ndim == 2:
            return self.scores[:, 1] - self.scores[:, 0]
        return compute_class_scores(self.model, self.scores, len(self.classes))

    @property
    def log_probabilities(self) -> Array | None:
        """Shape (rows, classes). None if the loss has no probabilities."""
        if self.classes is None or not self.model.loss.has_probabilities:
            return None
        return self.model.loss.compute_log_probabilities(self.scores, len(self.classes))


@dataclass(frozen=True, eq=False)
class EstimatorOutputs:
    """The results of a scikit-learn estimator's `predict`, `decision_function` and `predict_proba`.

    A method that the estimator lacks gives None, except that a regressor's scores are its predictions.
    """

    is_classification: bool
    predictions: Array
    scores: Array | None
    probabilities: Array | None

    @classmethod
    def concatenate(cls, parts: list[EstimatorOutputs]) -> EstimatorOutputs:
        def concatenate_field(name: str) -> Array | None:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        predictions = np.concatenate([part.predictions for part in parts])
        scores, probabilities = concatenate_field("scores"), concatenate_field("probabilities")
        return cls(parts[0].is_classification, predictions, scores, probabilities)

    def __len__(self) -> int:
        return len(self.predictions)

    def take_rows(self, rows: Array) -> EstimatorOutputs:
        scores = None if self.scores is None else self.scores[rows]
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return EstimatorOutputs(self.is_classification, self.predictions[rows], scores, probabilities)

    @property
    def class_scores(self) -> Array:
        if self.scores is not None:
            return self.scores
        assert self.probabilities is not None
        return self.probabilities[:, 1] if self.probabilities.shape[1] == 2 else self.probabilities

    @property
    def log_probabilities(self) -> Array | None:
        """Probabilities are raised to at least the machine epsilon, as in scikit-learn's `log_loss`."""
        if self.probabilities is None:
            return None
        return np.log(np.maximum(self.probabilities, np.finfo(self.probabilities.dtype).eps))


type Outputs = ModelOutputs | EstimatorOutputs
