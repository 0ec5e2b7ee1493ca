"""A cvxpy problem as a minimization of known terms under linear inequalities and norm constraints."""

from __future__ import annotations

from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.conic.unpacking import get_objective_sign
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.affine import (
    AffineMap,
    add_maps,
    broadcast_map,
    list_atoms,
    read_affine,
    read_combination,
    select_all,
    stack_maps,
    to_dense,
)
from convexreg.formulations.recognition.terms import TermSum, split_maximum

BOUND_ATTRIBUTES = {"nonneg", "nonpos", "pos", "neg", "bounds"}
NO_DUAL = -1  # the dual index of a variable's attribute: a spare entry at the end of the dual vector


class Inequalities(NamedTuple):
    """left_side ≤ 0. Row i's multiplier, times dual_factors[i], adds to entry dual_indices[i] of the duals.

    If `is_equality`, left_side ≥ 0 holds too, and the multipliers have either sign.
    """

    left_side: AffineMap
    dual_indices: Array
    dual_factors: Array
    is_equality: bool = False

    @classmethod
    def stack(cls, parts: list[Inequalities]) -> Inequalities:
        left_sides, indices, factors, _ = zip(*parts, strict=True)
        return cls(stack_maps(left_sides), np.concatenate(indices), np.concatenate(factors))

    def reverse(self) -> Inequalities:
        """Return the other half of an equality."""
        return Inequalities(self.left_side.scale_rows(-1.0), self.dual_indices, -self.dual_factors)

    def take_rows(self, rows: Array) -> Inequalities:
        return Inequalities(self.left_side.take_rows(rows), self.dual_indices[rows], self.dual_factors[rows])

    def add_multipliers(self, duals: Array, multipliers: FloatOrArray) -> None:
        np.add.at(duals, self.dual_indices, self.dual_factors * multipliers)


class NormConstraint(NamedTuple):
    """left_side ≤ 0, for a scalar that is not piecewise linear in each entry."""

    left_side: TermSum
    dual_index: int


class Program:
    """Minimize `objective`, which is the problem's times `sign`, under `inequalities` and `norm_constraints`.

    Raises
    ------
    UnsupportedError
        If the problem has any other structure. The message is the reason.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self.problem = problem
        self.sign = get_objective_sign(problem)
        self.objective = TermSum()
        self.inequalities: list[Inequalities] = []
        self.norm_constraints: list[NormConstraint] = []
        self._dual_count = 0
        for variable in problem.variables():
            self._add_attributes(variable)
        self.objective.add_expression(problem.objective.expr, np.array([self.sign]))
        for constraint in problem.constraints:
            self._add_constraint(constraint)

    def reserve_duals(self, count: int) -> Array:
        """Return the indices of `count` further entries of the duals."""
        self._dual_count += count
        return np.arange(self._dual_count - count, self._dual_count)

    def create_duals(self) -> Array:
        """Return zeros for the duals, which start with the constraints' flattened dual values."""
        return np.zeros(self._dual_count + 1)

    def split_duals(self, duals: Array) -> dict[cp.Constraint, Array]:
        values: dict[cp.Constraint, Array] = {}
        start = 0
        for constraint in self.problem.constraints:
            # cvxpy gives the dual value of a scalar constraint on sum_squares the shape (1,).
            is_vector = constraint.shape == () and cp.quad_over_lin in constraint.atoms()
            value = duals[start : start + constraint.size].reshape(
                1 if is_vector else constraint.shape, order="F"
            )
            values[constraint] = values.get(constraint, 0.0) + value  # a constraint may be listed twice
            start += constraint.size
        return values

    def _add_attributes(self, variable: cp.Variable) -> None:
        attributes = {name for name, value in variable.attributes.items() if value}
        if others := attributes - BOUND_ATTRIBUTES:
            raise UnsupportedError(f"variable {variable.name()} is declared {min(others)}")
        limits = []
        if attributes & {"nonneg", "pos"}:
            limits.append((-1.0, 0.0))
        if attributes & {"nonpos", "neg"}:
            limits.append((1.0, 0.0))
        if "bounds" in attributes:
            limits += zip((-1.0, 1.0), variable.bounds, strict=True)
        for sign, limit in limits:
            limit = limit.value if isinstance(limit, cp.Expression) else limit
            constant = -np.full(variable.shape, to_dense(limit), float).ravel(order="F")
            left_side = select_all(variable)._replace(constant=constant).scale_rows(sign)
            self.inequalities.append(
                Inequalities(left_side, np.full(variable.size, NO_DUAL), np.ones(variable.size))
            )

    def _add_constraint(self, constraint: cp.Constraint) -> None:
        indices, ones = self.reserve_duals(constraint.size), np.ones(constraint.size)
        if type(constraint) in (Equality, cp.Zero):
            self.inequalities.append(
                Inequalities(read_affine(constraint.expr), indices, ones, is_equality=True)
            )
            return
        if type(constraint) not in (Inequality, cp.NonNeg):
            raise UnsupportedError(f"it has a constraint of type {type(constraint).__name__}")
        expression = -constraint.expr if type(constraint) is cp.NonNeg else constraint.expr
        combination = read_combination(expression)
        atoms = list_atoms(combination.blocks)
        is_scalar_atom = constraint.size == 1 and len(atoms) == 1 and atoms[0].size == 1
        if is_scalar_atom and type(atoms[0]) in (cp.max, cp.min, cp.norm_inf):
            combination = _expand_largest_entry(combination, atoms[0])
            indices, ones = indices.repeat(combination.row_count), ones.repeat(combination.row_count)
        elif constraint.size == 1 and atoms and not _is_elementwise(combination, atoms):
            terms = TermSum()
            terms.add_expression(expression, ones)
            self.norm_constraints.append(NormConstraint(terms, indices[0]))
            return
        self.inequalities += [Inequalities(piece, indices, ones) for piece in split_maximum(combination)]


def _is_elementwise(combination: AffineMap, atoms: list[cp.Expression]) -> bool:
    is_piecewise_linear = type(atoms[0]) in (cp.abs, cp.maximum, cp.minimum)
    return len(atoms) == 1 and is_piecewise_linear and combination.blocks[atoms[0]].is_selection


def _expand_largest_entry(combination: AffineMap, atom: cp.Expression) -> AffineMap:
    """Return a row for each entry of x, given k·max(x), k·‖x‖∞ or −k·min(x) with k > 0, plus a scalar."""
    factor = combination.blocks[atom].sum_rows(np.ones(1))[0]
    if (factor < 0) != (type(atom) is cp.min):
        raise UnsupportedError(f"it bounds {type(atom).__name__} on its nonconvex side")
    entries = read_combination(
        cp.abs(atom.args[0]) if type(atom) is cp.norm_inf else atom.args[0]
    ).scale_rows(factor)
    return add_maps([entries, broadcast_map(combination.drop(atom), (1,), (entries.row_count,))])
