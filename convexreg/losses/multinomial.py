"""The negative log-likelihood of the softmax model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.losses.base import Loss, sum_rows

if TYPE_CHECKING:
    import cvxpy as cp

MAX_INTERCEPT_STEPS = 100
INTERCEPT_TOLERANCE = 1e-10
TINY = 1e-300


@dataclass(frozen=True)
class Multinomial(Loss):
    """log Σₖ exp(zₖ) − z_y, with one score for each class.

    `Fit.coef` has shape (features, classes), also for two classes. Adding a constant to all the scores
    changes nothing, so the intercepts, and the weights of an unpenalized model, sum to 0 over the classes.

    In the methods, y holds class indices. The dual point of a row is a = onehot(y) − p, for probabilities p.
    """

    is_classification = is_smooth = has_zero_minimum = has_zero_sum_dual = has_probabilities = True
    lower_bound = 0.0

    def format_formula(self) -> str:
        return "Σ (log Σₖ exp(zᵢₖ) − zᵢ,yᵢ)"

    def get_output_shape(self, y: Array, class_count: int) -> tuple[int, ...]:
        return (class_count,)

    def compute_value(self, y: Array, z: Array) -> Array:
        is_label = _encode_labels(y, z.shape[-1])
        differences = z - z[..., is_label][..., None]
        largest = differences.max(axis=-1)
        others = np.where(is_label, 0.0, np.exp(differences - largest[..., None])).sum(axis=-1)
        return largest + np.log1p(np.expm1(-largest) + others)

    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        return _to_dual(_encode_labels(y, z.shape[-1]), _compute_softmax(z))

    def compute_hessian_diagonal(self, y: Array, z: Array) -> Array:
        return _compute_softmax(z)

    def compute_hessian_factor(self, y: Array, z: Array) -> Array:
        return _compute_softmax(z)

    def get_dual_bounds(self, y: Array) -> tuple[Array, Array]:
        onehot = _encode_labels(y, int(y.max()) + 1).astype(float)
        return onehot - 1, onehot

    def repair_dual(self, y: Array, a: Array) -> Array:
        is_label = _encode_labels(y, a.shape[-1])
        others = np.where(is_label, 0.0, np.maximum(-a, 0.0))
        return _to_dual(is_label, others / np.maximum(others.sum(axis=-1, keepdims=True), 1.0))

    def compute_dual_value(self, y: Array, a: Array) -> Array:
        """Return the entropy of p = onehot(y) − a."""
        is_label = _encode_labels(y, a.shape[-1])
        others = np.where(is_label, 0.0, np.maximum(-a, 0.0))
        total = np.minimum(others.sum(axis=-1), 1 - EPS / 2)
        return -(others * np.log(np.maximum(others, TINY))).sum(axis=-1) - (1 - total) * np.log1p(-total)

    def compute_log_probabilities(self, z: Array, class_count: int) -> Array:
        from scipy.special import log_softmax

        return log_softmax(z, axis=-1)

    def compute_intercept(self, y: Array, sample_weight: Array, scores: Array) -> Array:
        """Alternate proportional fitting, which always descends, with Newton steps that descend."""
        class_weights = sample_weight @ _encode_labels(y, scores.shape[-1])
        intercept = np.zeros(scores.shape[-1])
        for _ in range(MAX_INTERCEPT_STEPS):
            expected = sample_weight @ _compute_softmax(scores + intercept)
            intercept += (step := np.log(np.maximum(class_weights, TINY) / np.maximum(expected, TINY)))
            if np.abs(step).max() <= INTERCEPT_TOLERANCE:
                break
            p = _compute_softmax(scores + intercept)
            expected = sample_weight @ p
            hessian = np.diag(expected) - (sample_weight * p.T) @ p
            candidate = intercept + np.linalg.lstsq(hessian, class_weights - expected, rcond=1e-12)[0]
            change = self.compute_value(y, scores + candidate) - self.compute_value(y, scores + intercept)
            if sample_weight @ change <= 0:
                intercept = candidate
        return intercept - intercept.mean()

    def get_recession_directions(self, y: Array) -> Array:
        return np.where(_encode_labels(y, int(y.max()) + 1), 1.0, -1.0)

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        import cvxpy as cp

        label_scores = cp.sum(cp.multiply(_encode_labels(y, z.shape[1]).astype(float), z), axis=1)
        return sum_rows(cp.log_sum_exp(z, axis=1) - label_scores, sample_weight)


def _encode_labels(y: Array, class_count: int) -> Array:
    """Return a mask of each row's class, shape (rows, class_count)."""
    return y[:, None] == np.arange(class_count)


def _compute_softmax(z: Array) -> Array:
    p = np.exp(z - z.max(axis=-1, keepdims=True))
    p /= p.sum(axis=-1, keepdims=True)
    return p


def _to_dual(is_label: Array, p: Array) -> Array:
    """Return onehot − p. The label's entry is the sum of the other probabilities, which keeps its digits."""
    others = np.where(is_label, 0.0, p)
    return np.where(is_label, others.sum(axis=-1, keepdims=True), -others)
