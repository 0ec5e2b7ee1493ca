"""The general penalties in the bound: each satisfies gₖ(w) ≥ uₖᵀw − gₖ*(uₖ), for every vector uₖ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.penalties.base import Penalty
from convexreg.penalties.combined import CombinedPenalty

SUM_ROUNDING = 4 * EPS  # of Xᵀθ − Σ uₖ, relative to Σ|uₖ|
MAX_SPLITTING_ROUNDS, SPLITTING_TOLERANCE = 50, 1e-10


@dataclass(frozen=True, eq=False)
class Subgradients:
    """A vector uₖ for each general penalty. The arrays are flattened, and `shape` is that of the weights."""

    terms: Sequence[Penalty]
    vectors: Sequence[Array]  # zero where the term does not penalize
    penalized_masks: Sequence[Array]
    coef_magnitudes: Array  # of weights near the optimum, for the rounding allowance
    shape: tuple[int, ...]

    @classmethod
    def from_candidates(
        cls, terms: Sequence[Penalty], candidates: Sequence[Array], coef: Array, coef_scales: Array
    ) -> Self:
        """Move each of `candidates`, shaped like `coef`, into the domain of its term's conjugate."""
        masks = [_get_penalized_mask(term, coef.shape) for term in terms]
        vectors = []
        for term, candidate, mask in zip(terms, candidates, masks, strict=True):
            u = np.where(mask, np.ravel(candidate), 0.0)
            vectors.append(u * _compute_max_scale(term, u.reshape(coef.shape)))
        return cls(terms, vectors, masks, np.abs(coef).ravel() + coef_scales, coef.shape)

    @property
    def slope(self) -> Array:
        """Σ uₖ"""
        return np.sum(self.vectors, axis=0)

    @property
    def is_penalized(self) -> Array:
        """Whether any term penalizes each weight."""
        return np.any(self.penalized_masks, axis=0)

    def absorb_excess(self, v: Array, h: CombinedPenalty) -> tuple[Self, Array]:
        """Move the part of v = Xᵀθ − Σ uₖ that is outside the domain of h* into the uₖ. Return both.

        Each entry goes to the first term that penalizes it. With one term and h = 0, u becomes Xᵀθ.
        """
        clipped, vectors = np.clip(v, *h.get_conjugate_domain()), []
        for u, mask in zip(self.vectors, self.penalized_masks, strict=True):
            vectors.append(np.where(mask, u + (v - clipped), u))
            v = np.where(mask, clipped, v)
        return replace(self, vectors=vectors), v

    def compute_max_scale(self) -> float:
        """Return the largest t ≤ 1 at which all gₖ*(t·uₖ) are finite."""
        return float(np.min([_compute_max_scale(term, u) for term, u in self._list_pairs()]))

    def compute_conjugate(self, t: float) -> float:
        """Return an upper bound on Σ gₖ*(t·uₖ), for t up to `compute_max_scale()`.

        It includes the rounding of Σ uₖ, which matters if large vectors cancel.
        """
        rounding = SUM_ROUNDING * t * np.sum(np.abs(self.vectors) @ self.coef_magnitudes)
        return float(sum(term.compute_conjugate(t * u) for term, u in self._list_pairs()) + rounding)

    def compute_prox_residuals(self, w: Array, step: float) -> Array:
        """Return |w − prox(w + step·uₖ)| / step, maximized over k. It is 0 for subgradients at w."""
        w = w.reshape(self.shape)
        moves = [w - term.compute_prox(w + step * u, step) for term, u in self._list_pairs()]
        return np.abs(moves).max(axis=0).ravel() / step

    def _list_pairs(self) -> list[tuple[Penalty, Array]]:
        return [(term, u.reshape(self.shape)) for term, u in zip(self.terms, self.vectors, strict=True)]


def estimate_subgradients(
    terms: Sequence[Penalty], h: CombinedPenalty, coef: Array, v: Array, step: float
) -> list[Array]:
    """Split v = Xᵀθ into subgradients at `coef`, for a solution that has none.

    In turn, h takes its nearest subgradient to what the others leave of v, and each term takes the
    subgradient at the end of a proximal step along its own remainder.
    """
    w, vectors = coef.ravel(), np.zeros((len(terms), *coef.shape))
    lowest = np.where(w <= h.lower, -np.inf, np.where(w > 0, h.l1, -h.l1) + 2 * h.l2 * w)
    highest = np.where(w >= h.upper, np.inf, np.where(w < 0, -h.l1, h.l1) + 2 * h.l2 * w)
    for _ in range(MAX_SPLITTING_ROUNDS):
        previous = vectors.copy()
        unexplained = v - np.clip(v - vectors.sum(axis=0).ravel(), lowest, highest)
        for term, u in zip(terms, vectors, strict=True):
            x = coef + step * (unexplained.reshape(coef.shape) - (vectors.sum(axis=0) - u))
            u[...] = (x - term.compute_prox(x, step)) / step
        if not np.abs(vectors - previous).max() > SPLITTING_TOLERANCE * np.abs(vectors).max():
            break
    return list(vectors)


def evaluate_general_terms(terms: Sequence[Penalty], coef: Array, coef_scales: Array) -> tuple[float, float]:
    """Return the terms' value at `coef`, and its magnitude without their constants."""
    total = size = 0.0
    for term in terms:
        value, at_zero = float(term.compute_value(coef)), float(term.compute_value(np.zeros_like(coef)))
        magnitude = abs(value)
        if at_zero and np.isfinite(value):  # the variation between three points excludes any constant
            values = np.array([value, at_zero, term.compute_value(coef + coef_scales.reshape(coef.shape))])
            magnitude = min(magnitude, float(np.ptp(values[np.isfinite(values)])))
        total, size = total + value, size + magnitude
    return total, size


def _get_penalized_mask(term: Penalty, shape: tuple[int, ...]) -> Array:
    mask = term.get_unpenalized_mask()
    if mask is not None and np.ndim(mask) == 1:  # one flag for each feature, whatever the number of outputs
        mask = np.reshape(mask, (-1, *[1] * (len(shape) - 1)))
    return ~np.broadcast_to(False if mask is None else mask, shape).ravel()


def _compute_max_scale(term: Penalty, u: Array) -> float:
    return float(1 / np.maximum(term.compute_dual_scale(u), 1.0))
