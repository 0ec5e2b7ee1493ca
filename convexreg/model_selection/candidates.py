"""The candidates of `select`: Models, and scikit-learn estimators, which have no certificate."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.model_selection.outputs import EstimatorOutputs
from convexreg.problem.dataset import Dataset
from convexreg.problem.model import Model

type Candidate = Any  # a Model or a scikit-learn estimator, which is known by its methods

ESTIMATOR_METHODS = "fit", "predict", "get_params"


def is_estimator(candidate: Any) -> bool:
    return not isinstance(candidate, Model | type) and all(
        hasattr(candidate, method) for method in ESTIMATOR_METHODS
    )


def list_models(candidates: Iterable[Candidate]) -> list[Model]:
    return [candidate for candidate in candidates if not is_estimator(candidate)]


def is_classifier(candidate: Candidate) -> bool:
    if isinstance(candidate, Model):
        return candidate.loss.is_classification
    from sklearn import base

    return bool(base.is_classifier(candidate))


def has_probabilities(candidate: Candidate) -> bool:
    if isinstance(candidate, Model):
        return candidate.loss.has_probabilities
    return hasattr(candidate, "predict_proba")


def has_scores(candidate: Candidate) -> bool:
    """Return whether the candidate ranks rows, and does not only label them."""
    if isinstance(candidate, Model) or not is_classifier(candidate):
        return True
    return hasattr(candidate, "decision_function") or has_probabilities(candidate)


def is_pairwise(candidate: Candidate) -> bool:
    """Return whether X is a kernel matrix, so that a subset of training rows is also one of columns."""
    if isinstance(candidate, Model):
        return candidate.has_precomputed_kernel
    from sklearn.utils import get_tags

    return bool(get_tags(candidate).input_tags.pairwise)


def check_estimator_input(estimator: Any, dataset: Dataset) -> None:
    """Raise InputError if the estimator cannot use the dataset's `offset` or `sample_weight`."""
    from sklearn.utils.validation import has_fit_parameter

    if dataset.offset is not None:
        raise InputError(f"{estimator!r} is a scikit-learn estimator, which takes no offset.")
    if _is_weighted(dataset) and not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(f"sample_weight was given, but the fit method of {estimator!r} does not take it.")


def fit_estimator(estimator: Any, dataset: Dataset) -> Any:
    """Return a fitted clone. Rows of weight zero are omitted, so its classes are those of a Model."""
    from sklearn import clone

    if not _is_weighted(dataset):
        return clone(estimator).fit(dataset.X, dataset.y)
    if not is_pairwise(estimator):
        dataset = dataset.take_rows(np.flatnonzero(dataset.sample_weight))
    return clone(estimator).fit(dataset.X, dataset.y, sample_weight=dataset.sample_weight)


def compute_estimator_outputs(estimator: Any, X: Any) -> EstimatorOutputs:
    def call_if_present(method: str) -> Array | None:
        return np.asarray(getattr(estimator, method)(X)) if hasattr(estimator, method) else None

    predictions = np.asarray(estimator.predict(X))
    if not is_classifier(estimator):
        return EstimatorOutputs(False, predictions, predictions, None)
    scores, probabilities = call_if_present("decision_function"), call_if_present("predict_proba")
    return EstimatorOutputs(True, predictions, scores, probabilities)


def _is_weighted(dataset: Dataset) -> bool:
    return bool((dataset.sample_weight != 1).any())
