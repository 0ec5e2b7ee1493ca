"""The entries of the variables as the columns of one matrix, and the terms that act on single columns."""

from __future__ import annotations

from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.affine import AffineMap, Block, to_dense
from convexreg.formulations.recognition.program import Inequalities
from convexreg.formulations.recognition.terms import ROUNDING_TOLERANCE, Function, LinearTerm, Term


class Entries(NamedTuple):
    """Rows with one nonzero each: row i is factors[i]·x[columns[i]]."""

    columns: Array
    factors: Array


class Columns:
    """A numbering of the entries of `variables`, which together are the vector x."""

    def __init__(self, variables: list[cp.Variable]) -> None:
        self.count = 0
        self.slices: dict[cp.Expression, slice] = {}
        for variable in variables:
            self.slices[variable] = slice(self.count, self.count + variable.size)
            self.count += variable.size

    def split(self, x: Array) -> dict[cp.Expression, Array]:
        return {variable: x[part] for variable, part in self.slices.items()}

    def find_entries(self, affine_map: AffineMap) -> Entries | None:
        """Return the map's rows without its constant, or None if any row involves several columns."""
        columns, factors = np.zeros(affine_map.row_count, int), np.zeros(affine_map.row_count)
        for variable, block in affine_map.blocks.items():
            selection = block.to_selection()
            if selection is None or factors[is_used := selection.factors != 0].any():
                return None
            columns[is_used] = self.slices[variable].start + selection.rows[is_used]
            factors += selection.factors
        return Entries(columns, factors)

    def extract_column(self, affine_map: AffineMap, column: int) -> Array:
        unit_vector = np.zeros(self.count)
        unit_vector[column] = 1.0
        for variable, block in affine_map.blocks.items():
            if (part := unit_vector[self.slices[variable]]).any():
                return block.multiply(part)
        return np.zeros(affine_map.row_count)

    def build_matrix(self, affine_map: AffineMap, row_divisors: Array, omitted_column: int | None) -> Matrix:
        """Return the map's matrix without `omitted_column`, with each row divided by its divisor."""
        parts, row_count = [], affine_map.row_count
        for variable, part in self.slices.items():
            is_omitted = omitted_column is not None and part.start <= omitted_column < part.stop
            if is_omitted and variable.size == 1:
                continue
            block = affine_map.blocks.get(variable) or Block(
                np.zeros(row_count), np.zeros(row_count, int), variable.size
            )
            matrix = block._replace(factors=block.factors / row_divisors).to_matrix()
            parts.append(
                matrix[:, np.arange(part.start, part.stop) != omitted_column] if is_omitted else matrix
            )
        if len(parts) == 1:
            return parts[0]
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([*map(sparse.csr_array, parts)], format="csr")
        return np.hstack([*map(to_dense, parts)])


class LinearCost:
    """A sum of linear functions of x, with the magnitude of what was added to each coefficient."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.coefficients, self.magnitudes = np.zeros((2, columns.count))

    def add_block(self, variable: cp.Expression, block: Block, weights: Array) -> None:
        part = self.columns.slices[variable]
        self.coefficients[part] += block.sum_rows(weights)
        self.magnitudes[part] += Block(np.abs(block.factors), abs(block.rows), block.width).sum_rows(
            np.abs(weights)
        )

    def add_terms(self, linear_terms: list[LinearTerm]) -> None:
        for weights, argument in linear_terms:
            for variable, block in argument.blocks.items():
                self.add_block(variable, block, weights)

    def add_entries(self, columns: Array, coefficients: Array) -> None:
        self.coefficients += np.bincount(columns, coefficients, self.columns.count)
        self.magnitudes += np.bincount(columns, np.abs(coefficients), self.columns.count)

    def get_remainder(self) -> Array:
        """Return the coefficients, with 0 where the summands cancel to rounding."""
        is_cancelled = np.abs(self.coefficients) <= ROUNDING_TOLERANCE * self.magnitudes
        return np.where(is_cancelled, 0.0, self.coefficients)


class SeparableTerms:
    """Σ l1ⱼ·|xⱼ| + l2ⱼ·xⱼ² + `cost`, taken from `terms`. The `other_terms` are not of that form."""

    def __init__(self, columns: Columns, terms: list[Term]) -> None:
        self.l1, self.l2 = np.zeros((2, columns.count))
        self.cost = LinearCost(columns)
        self.other_terms: list[Term] = []
        self.kinks: dict[Term, Entries] = {}
        for term in terms:
            is_candidate = (
                term.function in (Function.SQUARE, Function.POSITIVE_PART)
                and not term.argument.constant.any()
            )
            entries = columns.find_entries(term.argument) if is_candidate else None
            if entries is None:
                self.other_terms.append(term)
            elif term.function is Function.SQUARE:
                self.l2 += np.bincount(entries.columns, term.weights * entries.factors**2, columns.count)
            else:  # max(a·x, 0) = (|a|·|x| + a·x)/2
                slopes = term.weights * entries.factors / 2
                self.l1 += np.bincount(entries.columns, np.abs(slopes), columns.count)
                self.cost.add_entries(entries.columns, slopes)
                self.kinks[term] = entries

    def compute_slopes(self, signs: Array) -> dict[Term, Array]:
        """Return each kink's derivative in its argument, given a subgradient `signs` of |x|."""
        return {
            term: term.weights * (1 + np.sign(entries.factors) * signs[entries.columns]) / 2
            for term, entries in self.kinks.items()
        }


class Box:
    """lower ≤ x ≤ upper, taken from `inequalities`. The `other_inequalities` involve several columns."""

    def __init__(self, columns: Columns, inequalities: list[Inequalities]) -> None:
        self.lower, self.upper = np.full(columns.count, -np.inf), np.full(columns.count, np.inf)
        self.other_inequalities: list[Inequalities] = []
        self._bounds: list[tuple[Inequalities, Entries, Array]] = []
        for rows in inequalities:
            if (entries := columns.find_entries(rows.left_side)) is None:
                self.other_inequalities.append(rows)
                continue
            self._add_bounds(rows, entries)
            if rows.is_equality:
                self._add_bounds(rows.reverse(), entries._replace(factors=-entries.factors))
        if not ((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)).all():
            raise UnsupportedError("its bounds contradict each other")

    def _add_bounds(self, rows: Inequalities, entries: Entries) -> None:
        if not (rows.left_side.constant[entries.factors == 0] <= 0).all():
            raise UnsupportedError("it has a constraint that fails whatever the variables are")
        limits = -rows.left_side.constant / entries.factors + 0.0
        np.minimum.at(self.upper, entries.columns, np.where(entries.factors > 0, limits, np.inf))
        np.maximum.at(self.lower, entries.columns, np.where(entries.factors < 0, limits, -np.inf))
        self._bounds.append((rows, entries, limits))

    @property
    def is_bounded(self) -> Array:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def add_multipliers(self, duals: Array, descent: Array) -> None:
        """Add the multipliers that balance `descent`, the negative gradient of the rest of the Lagrangian."""
        descent = descent.copy()
        for rows, (columns, factors), limits in self._bounds:
            tightest = np.where(factors > 0, self.upper[columns], self.lower[columns])
            active = np.flatnonzero(
                (limits == tightest) & np.isfinite(limits) & (factors * descent[columns] > 0)
            )
            active = active[np.unique(columns[active], return_index=True)[1]]
            multipliers = np.zeros(len(columns))
            multipliers[active] = descent[columns[active]] / factors[active]
            descent[columns[active]] = 0.0
            rows.add_multipliers(duals, multipliers)
