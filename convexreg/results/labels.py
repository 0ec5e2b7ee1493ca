"""The classes that a classifier's scores predict.

Two classes have one score per row. More have one per two-class part, or one per class under a loss with
several outputs.
"""

from functools import cache
from itertools import combinations

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.problem.model import Model

MAX_CLASS_COUNT = 100  # in a file or on Dask, where more distinct values are probably a regression target


@cache
def get_class_pairs(class_count: int) -> list[tuple[int, int]]:
    """Return (negative, positive) for each part of one against one, in the order of the scores' columns."""
    return list(combinations(range(class_count), 2))


def has_score_per_class(model: Model, class_count: int) -> bool:
    """Return whether the loss has an output for each class, so that the classes are not decomposed."""
    return bool(model.loss.get_output_shape(np.arange(class_count), class_count))


def predict_class_indices(model: Model, z: Array, class_count: int) -> Array:
    """Return each row's class, as an index into the sorted labels.

    An SVM's score of exactly 0 counts for the later class, as in LIBSVM. Other ties go to the first class.
    """
    if model.has_support_vectors:
        z = np.where(z == 0, 1.0, z)
    if class_count == 2 and not has_score_per_class(model, class_count):
        return (z > 0).astype(int)
    return (_count_votes(z, class_count) if model.has_support_vectors else z).argmax(axis=-1)


def find_ambiguous_rows(z: Array, class_count: int, error_bound: FloatOrArray) -> Array:
    """Return the rows whose class, by one against one, could change if each score moved by `error_bound`."""
    if class_count == 2:
        return np.flatnonzero(np.abs(z) <= error_bound)
    min_votes, max_votes = (
        _count_votes(z, class_count, error_bound),
        _count_votes(z, class_count, -error_bound),
    )
    return np.flatnonzero((max_votes >= min_votes.max(axis=1, keepdims=True)).sum(axis=1) > 1)


def compute_class_scores(model: Model, z: Array, class_count: int) -> Array:
    """Return the scores as scikit-learn expects them: one per class, or one per row for two classes.

    One against one gives each class its votes, plus under a third of a vote for its margins.
    """
    if class_count == 2:
        return z[..., 1] - z[..., 0] if has_score_per_class(model, class_count) else z
    if not model.has_support_vectors:
        return z
    negative, positive = np.eye(class_count)[np.transpose(get_class_pairs(class_count))]
    margins = z @ (positive - negative)
    return _count_votes(z, class_count) + margins / (3 * (np.abs(margins) + 1))


def get_part_names(model: Model, classes: Array) -> list[str]:
    """Return a description of each column of the scores."""
    if has_score_per_class(model, len(classes)):
        return [str(label) for label in classes]
    if len(classes) > 2 and not model.has_support_vectors:
        return [f"{label} against the rest" for label in classes]
    pairs = get_class_pairs(len(classes))
    return [f"{classes[positive]} against {classes[negative]}" for negative, positive in pairs]


def _count_votes(z: Array, class_count: int, min_margin: FloatOrArray = 0.0) -> Array:
    """Return how many pairs each class wins by more than `min_margin`."""
    negative, positive = np.eye(class_count, dtype=np.float32)[np.transpose(get_class_pairs(class_count))]
    return (z > min_margin).astype(np.float32) @ positive + (z <= -min_margin).astype(np.float32) @ negative
