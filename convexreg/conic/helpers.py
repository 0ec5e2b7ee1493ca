"""The helper variables of a convex term: their magnitudes, and their minimizers at fixed shared variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression

from convexreg._utils.threads import suppress_warnings
from convexreg.conic.equilibration import Equilibration
from convexreg.conic.expressions import ELEMENTWISE_CONSTRAINTS, compute_variation, iterate_nodes

TOLERANCES = 1e-11, 1e-8  # that Clarabel tries in turn


class Program(NamedTuple):
    """The minimum of `expression` over `helpers`, subject to `constraints`, each with its term's label."""

    expression: cp.Expression
    constraints: list[tuple[str, cp.Constraint]]
    helpers: list[cp.Variable]

    def replace_helpers(self, magnitudes: Mapping[int, float] | None = None) -> Program:
        """Return the program with each helper replaced by a new variable, times its magnitude by id.

        A helper with the attribute `bounds` is not scaled, since that would scale its bounds.
        """
        if not self.helpers:
            return self
        helpers = [cp.Variable(each.shape, **each.attributes) for each in self.helpers]
        replacements = {
            id(old): magnitudes[old.id] * new if magnitudes and old.attributes["bounds"] is None else new
            for old, new in zip(self.helpers, helpers, strict=True)
        }
        constraints = [(label, each.tree_copy(replacements)) for label, each in self.constraints]
        return Program(self.expression.tree_copy(replacements), constraints, helpers)


def estimate_helper_magnitudes(program: Program, default: float) -> dict[int, float]:
    """Return by id the magnitude at which each helper balances the rest of the sums that it is in.

    The other variables must have values. A helper that no sum determines gets `default`.
    """
    constraints = [each for _, each in program.constraints]
    nodes = iterate_nodes([program.expression, *constraints])
    sums = [node for node in nodes if isinstance(node, AddExpression) and node.is_affine()]
    sums += [each.expr for each in constraints if isinstance(each, ELEMENTWISE_CONSTRAINTS)]
    variable_ids = [{variable.id for variable in each.variables()} for each in sums]
    unknown, magnitudes = {each.id: each for each in program.helpers}, dict[int, float]()
    generator = np.random.default_rng(0)

    def assign(helper: cp.Variable, magnitude: float) -> None:
        helper.save_value(magnitude * helper.project(generator.uniform(0.5, 1.5, helper.shape)))

    def compute_ratio(helper: cp.Variable, total: cp.Expression) -> float:
        rest = total.value
        assign(helper, 1.0)
        change = total.value - rest
        assign(helper, 0.0)
        # A rest that is far larger may absorb the change, so its probe is repeated at that magnitude.
        if not np.any(change) and np.any(rest):
            assign(helper, scale := np.abs(rest).max())
            change = (total.value - rest) / scale
            assign(helper, 0.0)
        return float(np.abs(rest).max() / np.abs(change).max())

    for helper in program.helpers:
        assign(helper, 0.0)
    while unknown:  # a helper may meet the shared variables only through other helpers
        new_magnitudes = {}
        for key, helper in unknown.items():
            linked = (
                total
                for total, ids in zip(sums, variable_ids, strict=True)
                if key in ids and ids - {*unknown}
            )
            if ratios := [ratio for total in linked if 0 < (ratio := compute_ratio(helper, total)) < np.inf]:
                new_magnitudes[key] = float(np.median(ratios))
        for key, magnitude in (new_magnitudes or dict.fromkeys(unknown, default)).items():
            magnitudes[key] = magnitude
            assign(unknown.pop(key), magnitude)
    return magnitudes


def minimize_over_helpers(program: Program, shared: list[cp.Variable]) -> bool:
    """Set the helpers to their minimizers at the values of `shared`, and return whether any were found.

    If those values are infeasible, the helpers are those of the nearest feasible ones. All variables should
    have magnitudes near 1.
    """
    helper_ids, values = {each.id for each in program.helpers}, [each.value for each in shared]
    constraints = [each for _, each in program.constraints if helper_ids & {v.id for v in each.variables()}]
    objective_unit = float(compute_variation(program.expression)) or 1.0

    def minimize_at_current_values() -> bool:
        fixed = [each == each.value for each in shared]
        return _solve(program.expression, objective_unit, [*constraints, *fixed])

    is_solved = minimize_at_current_values()
    if not is_solved:
        distance = sum(cp.norm1(each - value) for each, value in zip(shared, values, strict=True))
        if is_solved := _solve(distance, 1.0, [*constraints, *program.expression.domain]):
            feasible = [
                np.zeros(each.shape) if each.value is None else each.value for each in program.helpers
            ]
            if not minimize_at_current_values():
                _assign_values(program.helpers, feasible)
    _assign_values(shared, values)
    return is_solved


def _assign_values(variables: list[cp.Variable], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.save_value(value)


def _solve(cost: cp.Expression, unit: float, constraints: list[cp.Constraint]) -> bool:
    named = {str(index): each for index, each in enumerate(constraints)}
    problem = Equilibration.from_program(cp.Minimize(cost), named, {}, unit).problem
    for tolerance in TOLERANCES:
        try:
            with suppress_warnings():
                problem.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
        except cp.SolverError:
            continue
        if problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return True
    return False
