"""From the terms that involve the rows to a loss, X, y and sample weights."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.affine import AffineMap, Block
from convexreg.formulations.recognition.columns import Columns, LinearCost
from convexreg.formulations.recognition.terms import (
    Function,
    LinearTerm,
    Term,
    are_equal,
    is_uniform,
    stack_terms,
)
from convexreg.losses.base import Loss
from convexreg.losses.classification import Hinge, Logistic, SquaredHinge
from convexreg.losses.regression import EpsilonInsensitive, Huber, Quantile, Squared


class Intercept(NamedTuple):
    """The model's intercept is `factor` times entry `column` of x."""

    column: int
    factor: float


class LossMatch(NamedTuple):
    """Σ weightsᵢ·loss(yᵢ, zᵢ), with z = X·w + intercept. It equals the matched terms up to a constant.

    Each kink's argument is `factors`·z plus a constant. `row_costs`·z is the linear part of the terms.
    """

    loss: Loss
    X: Matrix
    y: Array
    weights: Array
    intercept: Intercept | None
    kinks: list[tuple[Term, Array]]
    row_costs: Array

    def compute_slopes(self, theta: Array) -> dict[Term, Array]:
        """Return each kink's derivative in its argument, given θ, the negative derivative of the sum in z."""
        slopes: dict[Term, Array] = {}
        for term, factors in self.kinks:
            limits = term.weights if term.function is Function.POSITIVE_PART else math.inf
            slopes.update(_split_rows(term, np.clip(-(theta + self.row_costs) / factors, 0, limits)))
        return slopes


def _split_rows(term: Term, values: Array) -> list[tuple[Term, Array]]:
    """Return the terms that were stacked into `term`, each with its rows of `values`."""
    if not term.parts:
        return [(term, values)]
    ends = np.cumsum([len(part.weights) for part in term.parts])
    return list(zip(term.parts, np.split(values, ends[:-1]), strict=True))


class Scores:
    """The scores z for which `argument` is factors·z + constant.

    Unless `is_scale_free`, every factor is ±1. The intercept is the first of `intercept_columns` that fits.
    """

    def __init__(
        self, columns: Columns, argument: AffineMap, intercept_columns: list[int], is_scale_free: bool
    ) -> None:
        if not argument.blocks:
            raise UnsupportedError("its loss depends on no variable")
        self.columns, self.argument = columns, argument
        self.variable = max(
            argument.blocks, key=lambda key: (not argument.blocks[key].is_selection, key.size)
        )
        self.block = argument.blocks[self.variable]
        self.factors = np.ones(argument.row_count)
        if self.block.width > 1 or not self.block.is_selection:  # else the factors are a column of X
            self.factors = np.where(self.block.factors == 0, 1.0, self.block.factors)
        if not is_scale_free:
            self.factors = np.sign(self.factors)
        self.intercept: Intercept | None = None
        for column in intercept_columns:
            ratios = columns.extract_column(argument, column) / self.factors
            if ratios[0] != 0 and is_uniform(np.abs(ratios)):
                if ratios.min() < 0 < ratios.max():  # the labels were multiplied into X beforehand
                    self.factors, ratios = self.factors * np.sign(ratios), np.abs(ratios)
                self.intercept = Intercept(column, float(ratios[0]))
                break

    def find_factors(self, other: AffineMap) -> Array | None:
        """Return the f for which `other` is f·z + constant, or None if there is none."""
        if set(other.blocks) != set(self.argument.blocks) or other.row_count != self.argument.row_count:
            return None
        ratios = other.blocks[self.variable].factors / self.block.factors
        for variable, block in self.argument.blocks.items():
            counterpart = other.blocks[variable]
            if not (
                block.has_same_rows(counterpart) and are_equal(counterpart.factors, ratios * block.factors)
            ):
                return None
        return ratios * self.factors

    def extract_row_costs(self, linear_terms: list[LinearTerm], cost: LinearCost) -> Array:
        """Return the t for which the linear terms are t·z and a remainder, which is added to `cost`."""
        weights_by_row = np.zeros(self.argument.row_count)
        for weights, argument in linear_terms:
            for variable, block in argument.blocks.items():
                if variable is self.variable and (rows := self._find_rows(block)) is not None:
                    weights_by_row[rows] += weights * block.factors / self.block.factors[rows]
                else:
                    cost.add_block(variable, block, weights)
        for variable, block in self.argument.blocks.items():
            if variable is not self.variable and weights_by_row.any():
                cost.add_block(variable, block, -weights_by_row)
        return weights_by_row * self.factors

    def _find_rows(self, block: Block) -> Array | slice | None:
        """Return the distinct rows of X that are those of `block`, as in X[y == 1], or None."""
        if not self.block.factors.all():
            return None
        if block.has_same_rows(self.block):
            return slice(None)
        if not all(
            isinstance(each.rows, np.ndarray) and not each.is_selection for each in (block, self.block)
        ):
            return None
        indices = defaultdict(list)
        for index, row in enumerate(self.block.rows):
            indices[row.tobytes()].append(index)
        rows = [indices[key].pop() for row in block.rows if indices[key := row.tobytes()]]
        return np.array(rows) if len(rows) == len(block.rows) else None

    def build_match(
        self, loss: Loss, y: Array, weights: Array, kinks: list[tuple[Term, Array]], row_costs: Array
    ) -> LossMatch:
        if not weights.any():
            raise UnsupportedError("its loss has a factor of 0")
        intercept, signs = self.intercept, np.ones(len(y))
        if loss.is_classification and not (weights[y > 0].any() and weights[y < 0].any()):
            # Only the products yᵢ·xᵢ are known. Any labels give the same problem, and a Model needs both.
            intercept = None
            signs[np.flatnonzero(weights)[::2]] = -1.0
        X = self.columns.build_matrix(
            self.argument, self.factors * signs, intercept.column if intercept else None
        )
        kinks = [(term, factors * signs) for term, factors in kinks]
        return LossMatch(loss, X, y * signs + 0.0, weights, intercept, kinks, row_costs * signs)


def match_loss(
    columns: Columns,
    terms: list[Term],
    linear_terms: list[LinearTerm],
    cost: LinearCost,
    intercept_columns: list[int],
) -> LossMatch:
    """Return the loss that is the sum of `terms` and of the `linear_terms` that are linear in its scores.

    The rest of the linear terms is added to `cost`. Raise UnsupportedError if no loss equals the terms.
    """
    if not terms:
        raise UnsupportedError("it has no loss on the rows of a data matrix")
    if all(term.function is Function.POSITIVE_PART for term in terms):
        return _match_piecewise_linear(columns, terms, linear_terms, cost, intercept_columns)
    if unknown := {term.function for term in terms} & {Function.NORM, Function.QUADRATIC_FORM}:
        raise UnsupportedError(
            f"it has {unknown.pop().value} that is neither a known loss nor a known penalty"
        )
    term = stack_terms(terms)
    scores = Scores(columns, term.argument, intercept_columns, is_scale_free=term.function is Function.SQUARE)
    factors = scores.factors
    if term.function is Function.LOGISTIC:
        row_costs = scores.extract_row_costs(linear_terms, cost)
        # logistic(k·z) has the label −k, and logistic(k·z) − k·z = logistic(−k·z) has the label k.
        is_reflected = row_costs != 0
        expected_costs = np.where(is_reflected, -term.weights * factors, 0.0)
        if term.argument.constant.any() or not are_equal(expected_costs, row_costs):
            raise UnsupportedError("its logistic loss has an offset, or labels other than 0/1 or ±1")
        return scores.build_match(
            Logistic(), np.where(is_reflected, factors, -factors), term.weights, [], row_costs
        )
    cost.add_terms(linear_terms)
    if term.function is Function.SQUARED_POSITIVE_PART:
        return _match_margins(columns, term, intercept_columns)
    if term.function is Function.HUBER and not 0 < term.parameter < math.inf:
        raise UnsupportedError(f"its Huber threshold is {term.parameter:g}")
    loss = Squared() if term.function is Function.SQUARE else Huber(term.parameter)
    return scores.build_match(
        loss, -term.argument.constant / factors, term.weights * factors**2, [], np.zeros(len(factors))
    )


def _match_piecewise_linear(
    columns: Columns,
    terms: list[Term],
    linear_terms: list[LinearTerm],
    cost: LinearCost,
    intercept_columns: list[int],
) -> LossMatch:
    if len(terms) == 2:
        scores = Scores(columns, terms[0].argument, intercept_columns, is_scale_free=True)
        factors = scores.find_factors(terms[1].argument)
        if factors is not None and (factors * scores.factors < 0).all():
            kinks = [(terms[0], scores.factors), (terms[1], factors)]
            return _match_two_sided(scores, kinks, scores.extract_row_costs(linear_terms, cost))
    term = stack_terms(terms)
    scores = Scores(columns, term.argument, intercept_columns, is_scale_free=True)
    row_costs = scores.extract_row_costs(linear_terms, cost)
    if row_costs.any():
        return _match_two_sided(scores, [(term, scores.factors)], row_costs)
    return _match_margins(columns, term, intercept_columns)


def _match_margins(columns: Columns, term: Term, intercept_columns: list[int]) -> LossMatch:
    """Match max(m + k·z, 0), or its square. That is m·max(1 − y·z′, 0), for y = −sign(k) and z′ = |k|·z/m."""
    margins = term.argument.constant
    if not margins.min() > 0:
        raise UnsupportedError("it has a one-sided term that is not a hinge with a positive margin")
    scores = Scores(columns, term.argument.scale_rows(1 / margins), intercept_columns, is_scale_free=False)
    loss: Loss
    if term.function is Function.SQUARED_POSITIVE_PART:
        loss, weights = SquaredHinge(1.0), term.weights * margins**2
    elif np.isinf(term.weights).all():
        loss, weights = Hinge(math.inf), np.ones(len(margins))
    else:
        loss, weights = Hinge(1.0), term.weights * margins
    return scores.build_match(
        loss, -scores.factors, weights, [(term, scores.factors * margins)], np.zeros(len(margins))
    )


def _match_two_sided(scores: Scores, kinks: list[tuple[Term, Array]], row_costs: Array) -> LossMatch:
    """Match one kink per row and a linear term, or two kinks per row that rise in opposite directions."""
    locations = [-term.argument.constant / factors for term, factors in kinks]
    slopes = [term.weights * factors for term, factors in kinks]
    right_slopes = row_costs + sum(np.maximum(each, 0.0) for each in slopes)
    left_slopes = row_costs + sum(np.minimum(each, 0.0) for each in slopes)
    weights = right_slopes - left_slopes
    if not 0 < weights.max() < math.inf:
        raise UnsupportedError("it has linear constraints that are neither bounds nor margins")
    reference = weights.argmax()
    tau = -left_slopes[reference] / weights[reference]
    if not (0 < tau < 1 and are_equal(tau * weights, -left_slopes, weights)):
        raise UnsupportedError("its piecewise linear loss has no single quantile level between 0 and 1")
    y, magnitudes = (locations[0] + locations[-1]) / 2, np.abs(locations[0]) + np.abs(locations[-1])
    if are_equal(locations[0], locations[-1], magnitudes):
        return scores.build_match(Quantile(round(tau, 15)), y, weights, kinks, row_costs)
    half_widths = (locations[0] - locations[1]) * np.sign(kinks[0][1]) / 2
    epsilon = half_widths[magnitudes.argmin()]
    if row_costs.any() or not (
        epsilon > 0 and are_equal(tau, 0.5) and are_equal(half_widths, epsilon, magnitudes)
    ):
        raise UnsupportedError("its loss has two kinks per row, but is not the epsilon-insensitive loss")
    return scores.build_match(EpsilonInsensitive(epsilon, 1.0), y, weights / 2, kinks, row_costs)
