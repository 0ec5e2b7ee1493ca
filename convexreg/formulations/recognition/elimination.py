"""Eliminate the variables that a problem introduces only to name an expression: residuals and slacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexreg._utils.arrays import Array
from convexreg.formulations.recognition.affine import AffineMap, Block, Values
from convexreg.formulations.recognition.program import NO_DUAL, Inequalities, Program
from convexreg.formulations.recognition.terms import ROUNDING_TOLERANCE, Function, LinearTerm, Term


class Definition(NamedTuple):
    """An eliminated variable v, for which `equality` is factors·(v − value) = 0.

    Its multiplier balances the rest of the Lagrangian's gradient in v. That comes from `costs`, from the
    terms in which v had a block, and from the inequalities, whose multipliers get new indices in the duals.
    """

    variable: cp.Variable
    value: AffineMap
    equality: Inequalities
    factors: Array
    costs: Array
    terms: list[tuple[Term, Block]]
    inequalities: list[tuple[Inequalities, Array]]

    def evaluate(self, values: Values) -> Array:
        """Return v, with 0 where its summands cancel to rounding, so that v ≥ 0 holds exactly."""
        summands = [
            self.value.constant,
            *(block.multiply(values[key]) for key, block in self.value.blocks.items()),
        ]
        total = np.sum(summands, axis=0)
        return np.where(np.abs(total) <= ROUNDING_TOLERANCE * np.abs(summands).sum(axis=0), 0.0, total)

    def add_multipliers(self, duals: Array, values: Values, slopes: Mapping[Term, Array]) -> None:
        gradient = self.costs.copy()
        for term, block in self.terms:
            gradient += block.sum_rows(slopes[term] if term in slopes else term.compute_gradient(values))
        for rows, indices in self.inequalities:
            gradient += rows.left_side.blocks[self.variable].sum_rows(duals[indices])
            rows.add_multipliers(duals, duals[indices])
        self.equality.add_multipliers(duals, -gradient / self.factors)


class Slack(NamedTuple):
    """An eliminated variable, which at the optimum is the maximum of its `lower_bounds`.

    Each bound but the last has the term in `terms` that is the positive part of its excess over the last,
    or the square of that if the linear `costs` are zero.
    """

    variable: cp.Variable
    costs: Array
    lower_bounds: list[Inequalities]
    terms: list[Term]


class ReducedProgram(Program):
    """The program without its `definitions` and `slacks`, whose values and multipliers it recovers."""

    def __init__(self, problem: cp.Problem) -> None:
        super().__init__(problem)
        self.definitions: list[Definition] = []
        self.slacks: list[Slack] = []
        if self.inequalities:
            self._linearize_nonnegative_terms()
            self._eliminate_definitions()
            self._eliminate_slacks()

    @property
    def variables(self) -> list[cp.Variable]:
        """The variables that are left."""
        eliminated = {each.variable for each in self.definitions} | {each.variable for each in self.slacks}
        return [variable for variable in self.problem.variables() if variable not in eliminated]

    def complete_values(self, values: Values) -> dict[cp.Variable, Array]:
        """Return the value of every variable of the problem in its own shape, given those of `variables`."""
        completed = self._add_eliminated_values(values)
        return {variable: value.reshape(variable.shape, order="F") for variable, value in completed.items()}

    def complete_duals(self, duals: Array, values: Values, slopes: Mapping[Term, Array]) -> None:
        """Add the multipliers of the eliminated constraints, given each kink's derivative in its argument."""
        for slack in self.slacks:
            multipliers = [slopes[term] for term in slack.terms]
            multipliers.append(np.maximum(slack.costs - sum(multipliers), 0.0))
            for bound, each in zip(slack.lower_bounds, multipliers, strict=True):
                bound.add_multipliers(duals, each)
        completed = self._add_eliminated_values(values) if self.definitions else {}
        for definition in reversed(self.definitions):
            definition.add_multipliers(duals, completed, slopes)

    def _add_eliminated_values(self, values: Values) -> dict[cp.Variable, Array]:
        values = dict(values)
        for slack in self.slacks:
            values[slack.variable] = np.max(
                [bound.left_side.evaluate(values) for bound in slack.lower_bounds], axis=0
            )
        for definition in reversed(self.definitions):
            values[definition.variable] = definition.evaluate(values)
        return values

    def _list_ball_variables(self) -> set[cp.Expression]:
        sums = [constraint.left_side for constraint in self.norm_constraints]
        maps = [term.argument for total in sums for term in total.terms]
        return _list_variables(maps + [term.argument for total in sums for term in total.linear_terms])

    def _eliminate_definitions(self) -> None:
        """Substitute each variable that an equality defines, entry by entry, by other variables."""
        excluded, index = self._list_ball_variables(), 0
        while index < len(self.inequalities):
            rows = self.inequalities[index]
            blocks = rows.left_side.blocks if rows.is_equality and len(rows.left_side.blocks) > 1 else {}
            candidates = [
                key
                for key, block in blocks.items()
                if key not in excluded and block.is_diagonal and block.factors.all()
            ]
            if candidates:
                self._substitute(candidates[0], self.inequalities.pop(index))
            else:
                index += 1

    def _substitute(self, variable: cp.Variable, equality: Inequalities) -> None:
        objective, factors = self.objective, equality.left_side.blocks[variable].factors
        value = equality.left_side.drop(variable).scale_rows(-1 / factors)
        costs = self._list_linear_costs({variable}).get(variable, np.zeros(variable.size))
        definition = Definition(variable, value, equality, factors, costs, [], [])
        self.definitions.append(definition)
        objective.linear_terms = [
            LinearTerm(weights, argument.substitute(variable, value))
            for weights, argument in objective.linear_terms
        ]
        for term in objective.terms:
            if variable in term.argument.blocks:
                definition.terms.append((term, term.argument.blocks[variable]))
                term.argument = term.argument.substitute(variable, value)
        for index, rows in enumerate(self.inequalities):
            if variable in rows.left_side.blocks:
                indices = self.reserve_duals(rows.left_side.row_count)
                definition.inequalities.append((rows, indices))
                left_side = rows.left_side.substitute(variable, value)
                self.inequalities[index] = Inequalities(
                    left_side, indices, np.ones(len(indices)), rows.is_equality
                )

    def _linearize_nonnegative_terms(self) -> None:
        """Replace max(v, 0) by v for each variable v that is constrained to v ≥ 0, as in ‖ξ‖₁."""
        nonnegative = set()
        for rows in self.inequalities:
            variable, factors = _get_sole_selection(rows.left_side)
            if not rows.is_equality and factors.max() < 0 <= rows.left_side.constant.min():
                nonnegative.add(variable)
        for term in list(self.objective.terms) if nonnegative else ():
            variable, factors = _get_sole_selection(term.argument)
            is_linear = variable in nonnegative and factors.min() >= 0 and not term.argument.constant.any()
            if is_linear and term.function is Function.POSITIVE_PART:
                self.objective.terms.remove(term)
                self.objective.linear_terms.append(LinearTerm(term.weights, term.argument))

    def _eliminate_slacks(self) -> None:
        """Replace each variable that has only lower bounds and an increasing cost by their maximum."""
        uses: dict[cp.Expression, list[Inequalities]] = defaultdict(list)
        for rows in self.inequalities:
            for variable in rows.left_side.blocks:
                uses[variable].append(rows)
        terms_by_variable: dict[cp.Expression, list[Term]] = defaultdict(list)
        for term in self.objective.terms:
            for variable in term.argument.blocks:
                terms_by_variable[variable].append(term)
        excluded = self._list_ball_variables()
        costs = self._list_linear_costs(uses)
        for variable, constraints in uses.items():
            terms = terms_by_variable[variable]
            if variable in excluded:
                continue
            if variable in costs and not terms:
                slack = self._eliminate_linear_slack(variable, constraints, costs[variable])
            elif variable not in costs and len(terms) == 1:
                slack = self._eliminate_squared_slack(variable, constraints, terms[0])
            else:
                continue
            if slack:
                self.slacks.append(slack)
                excluded |= _list_variables(each.left_side for each in constraints)
        if eliminated := {slack.variable for slack in self.slacks}:
            self.inequalities = [
                rows for rows in self.inequalities if eliminated.isdisjoint(rows.left_side.blocks)
            ]
            self.objective.linear_terms = [
                term._replace(argument=term.argument.drop(*eliminated))
                for term in self.objective.linear_terms
            ]

    def _eliminate_linear_slack(
        self, variable: cp.Variable, uses: list[Inequalities], costs: Array
    ) -> Slack | None:
        if not (costs.min() > 0 and (bounds := _read_lower_bounds(variable, uses))):
            return None
        return Slack(
            variable, costs, bounds, self.objective.add_maximum([bound.left_side for bound in bounds], costs)
        )

    def _eliminate_squared_slack(
        self, variable: cp.Variable, uses: list[Inequalities], term: Term
    ) -> Slack | None:
        """The least ξ² with ξ ≥ r is max(r, 0)², whether or not ξ ≥ 0 is a constraint too."""
        sole_variable, factors = _get_sole_selection(term.argument)
        if term.function is not Function.SQUARE or sole_variable is None or term.argument.constant.any():
            return None
        bounds = _read_lower_bounds(variable, uses)
        if not (bounds and bounds[0].left_side.blocks):
            return None
        bound, *others = bounds
        if any(other.left_side.blocks or not other.left_side.constant.max() <= 0 for other in others):
            return None
        zeros = np.zeros(variable.size)
        floor = Inequalities(AffineMap({}, zeros), np.full(variable.size, NO_DUAL), zeros)
        self.objective.terms.remove(term)
        hinge = self.objective.add_term(
            Function.SQUARED_POSITIVE_PART, term.weights * factors**2, bound.left_side
        )
        return Slack(variable, zeros, [bound, floor], [hinge])

    def _list_linear_costs(self, constrained: Container[cp.Expression]) -> dict[cp.Expression, Array]:
        """Return the objective's linear coefficients of each `constrained` variable that has any."""
        costs: dict[cp.Expression, Array] = {}
        for weights, argument in self.objective.linear_terms:
            for variable, block in argument.blocks.items():
                if variable in constrained:
                    costs[variable] = costs.get(variable, 0.0) + block.sum_rows(weights)
        return costs


def _list_variables(maps: Iterable[AffineMap]) -> set[cp.Expression]:
    return {variable for affine_map in maps for variable in affine_map.blocks}


def _read_lower_bounds(variable: cp.Variable, uses: list[Inequalities]) -> list[Inequalities] | None:
    """Return the constraints as rows `left_side ≤ variable`, the constant ones last, if they all are."""
    bounds, entries = [], []
    for rows in uses:
        block = rows.left_side.blocks[variable].to_selection()
        if rows.is_equality or block is None or not block.factors.max() < 0:
            return None
        left_side = rows.left_side.drop(variable).scale_rows(-1 / block.factors)
        bounds.append(Inequalities(left_side, rows.dual_indices, rows.dual_factors / -block.factors))
        entries.append(block)
    constant_count = sum(not bound.left_side.blocks for bound in bounds)
    if constant_count <= 1 and all(block.is_diagonal for block in entries):  # no row needs to move
        return sorted(bounds, key=lambda bound: not bound.left_side.blocks)
    return _group_by_entry(
        Inequalities.stack(bounds), np.concatenate([block.rows for block in entries]), variable.size
    )


def _group_by_entry(stacked: Inequalities, entries: Array, size: int) -> list[Inequalities] | None:
    """Split rows that bound the given `entries` into groups with one row for each of the `size` entries."""
    counts, left_side = np.bincount(entries, minlength=size), stacked.left_side
    if (counts != counts[0]).any():
        return None
    is_constant = np.ones(left_side.row_count, bool)
    for other in left_side.blocks.values():
        is_constant &= other.factors == 0
    order = np.lexsort((np.where(is_constant, -left_side.constant, 0.0), is_constant, entries))
    bounds = []
    for rows in order.reshape(size, -1).T:
        bounds.append(stacked.take_rows(rows))
        if is_constant[rows].all():  # any further bounds are smaller constants
            break
    return bounds


def _get_sole_selection(affine_map: AffineMap) -> tuple[cp.Expression | None, Array]:
    """Return the variable v and the factors f if the map is f·v + constant, and else None for v."""
    if len(affine_map.blocks) == 1:
        ((variable, block),) = affine_map.blocks.items()
        if block.is_diagonal:
            return variable, block.factors
    return None, np.zeros(1)
