"""Rescale a cvxpy program, so that a conic solver sees variables, constraints and an objective near 1.

Solvers have absolute tolerances, and their own equilibration cannot scale the variables that cvxpy adds for
an atom. Every factor here is exact algebra, so the program keeps its solutions.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from convexreg._utils.arrays import Array, FloatOrArray

PROBE_COUNT = 6
MAX_UNSCALED_EXPONENT = 3  # magnitudes from 2⁻³ to 2³ are left as they are

# f(c·x) = c·f(x) for c > 0.
DEGREE_ONE_ATOMS = (
    cp.abs,
    cp.lambda_max,
    cp.max,
    cp.maximum,
    cp.min,
    cp.minimum,
    cp.norm1,
    cp.norm_inf,
    cp.normNuc,
    cp.sigma_max,
    cp.sum_largest,
    Pnorm,
)


def round_to_unit(magnitude: FloatOrArray) -> Array:
    """Return the nearest power of two, or 1 where `magnitude` is near 1, zero or not finite."""
    is_usable = np.isfinite(magnitude) & (magnitude > 0)
    exponent = np.round(np.log2(np.clip(np.where(is_usable, magnitude, 1.0), 1e-150, 1e150)))
    return np.where(np.abs(exponent) <= MAX_UNSCALED_EXPONENT, 1.0, 2.0**exponent)


@dataclass(frozen=True, eq=False)
class Equilibration:
    """A scaled program, and the map from its solution to the original's.

    Attributes
    ----------
    problem : cvxpy.Problem
        Its value times `objective_unit` is the original objective. Its variables have the originals' names.
    constraints : dict of str to cvxpy.Constraint
        The constraints of `problem`, by the originals' names.
    objective_unit : float
    """

    problem: cp.Problem
    constraints: dict[str, cp.Constraint]
    objective_unit: float
    _variables: list[tuple[cp.Variable, cp.Expression]]
    _duals: list[tuple[cp.Constraint, cp.Constraint, FloatOrArray]]

    @classmethod
    def from_program(
        cls,
        objective: cp.Minimize | cp.Maximize,
        constraints: Mapping[str, cp.Constraint],
        magnitudes: Mapping[cp.Variable, FloatOrArray],
        objective_unit: float,
        objective_magnitude: float | None = None,
    ) -> Equilibration:
        """Scale a program.

        Parameters
        ----------
        objective, constraints
            The original program.
        magnitudes : mapping of cvxpy.Variable to float or ndarray
            The expected magnitude of each variable's entries. Other variables are not scaled.
        objective_unit : float
            The divisor of the objective.
        objective_magnitude : float, optional
            The expected magnitude of the optimal objective. The default is `objective_unit`.
        """
        rewriter = _Rewriter(magnitudes)
        with np.errstate(all="ignore"):  # a probe may lie outside an atom's domain
            cost = rewriter.rewrite(objective.expr, objective_magnitude or objective_unit).expression
            scaled = {name: rewriter.rewrite_constraint(each) for name, each in constraints.items()}
        named = {name: constraint for name, (constraint, _) in scaled.items()}
        duals = [(constraints[name], each, objective_unit / unit) for name, (each, unit) in scaled.items()]
        problem = cp.Problem(type(objective)(_divide(cost, objective_unit)), list(named.values()))
        return cls(problem, named, objective_unit, rewriter.variables, duals)

    def invert(self) -> None:
        """Store the values and dual values of `problem` in the original variables and constraints."""
        for variable, expression in self._variables:
            variable.save_value(expression.value)
        for original, scaled, factor in self._duals:
            for target, source in zip(original.dual_variables, scaled.dual_variables, strict=True):
                value = source.value
                if value is not None and np.ndim(factor):
                    value = np.reshape(value, np.shape(factor), order="F")
                target.save_value(None if value is None else factor * value)


class _Rewritten(NamedTuple):
    """An expression in the scaled variables, and its values at the probe points."""

    expression: cp.Expression
    probes: list[Any]


class _Rewriter:
    """Replaces each variable by its unit times a new one, and each atom f(x) by cᵈ·f(x/c)."""

    def __init__(self, magnitudes: Mapping[cp.Variable, FloatOrArray]) -> None:
        self.magnitudes = magnitudes
        self.variables: list[tuple[cp.Variable, cp.Expression]] = []
        self._cache: dict[cp.Expression, _Rewritten] = {}
        self._generator = np.random.default_rng(0)

    def rewrite(self, node: cp.Expression, limit: float = math.inf) -> _Rewritten:
        """Rewrite `node`, whose magnitude at the optimum is expected to be at most `limit`."""
        if node not in self._cache:
            if isinstance(node, cp.Variable):
                self._cache[node] = self._rewrite_variable(node)
            elif node.is_constant():
                self._cache[node] = _Rewritten(node, [node.value] * PROBE_COUNT)
            else:
                self._cache[node] = self._rewrite_atom(node, limit)
        return self._cache[node]

    def rewrite_constraint(self, constraint: cp.Constraint) -> tuple[cp.Constraint, FloatOrArray]:
        """Return the scaled constraint, and the unit by which its rows were divided."""
        if _is_ball(constraint):
            return self._rewrite_ball(constraint.args[0], float(constraint.args[1].value))
        sides = [self.rewrite(side) for side in constraint.args]
        if type(constraint) in (Inequality, Equality):
            left, right = (side.probes for side in sides)
            differences = [_to_dense(a) - _to_dense(b) for a, b in zip(left, right, strict=True)]
            unit = round_to_unit(_compute_range(differences))
        else:  # a cone keeps its shape only if all its rows are divided alike
            unit = round_to_unit(max(_compute_range(side.probes).max() for side in sides))
        arguments = [_divide(side.expression, unit) for side in sides]
        return constraint.copy(arguments), unit

    def _rewrite_ball(self, norm: cp.Expression, budget: float) -> tuple[cp.Constraint, float]:
        argument = self.rewrite(norm.args[0]).expression
        if type(norm) is not cp.quad_over_lin:
            return norm.copy([argument / budget]) <= 1, budget
        radius = math.sqrt(budget * float(norm.args[1].value))
        return cp.pnorm(
            cp.vec(argument, order="F") / radius, 2
        ) <= 1, 2 * budget  # the slope where it is active

    def _rewrite_variable(self, variable: cp.Variable) -> _Rewritten:
        unit = round_to_unit(np.full(variable.shape, self.magnitudes.get(variable, 1.0)))
        expression = variable
        if variable in self.magnitudes:
            expression = _multiply(cp.Variable(variable.shape, name=variable.name()), unit)
            self.variables.append((variable, expression))
        return _Rewritten(
            expression, list(unit * self._generator.uniform(0.1, 2, (PROBE_COUNT, *variable.shape)))
        )

    def _rewrite_atom(self, atom: cp.Expression, limit: float) -> _Rewritten:
        argument_limit = _propagate_limit(atom, limit)
        parts = [self.rewrite(argument, argument_limit) for argument in atom.args]
        probes = [_evaluate(atom, [part.probes[index] for part in parts]) for index in range(PROBE_COUNT)]
        arguments, degree = [part.expression for part in parts], _get_degree(atom)
        if degree is None:
            return _Rewritten(atom.copy(arguments), probes)
        scaled_count = len(parts) if isinstance(atom, DEGREE_ONE_ATOMS) else 1
        magnitude = max(_compute_rms(part.probes) for part in parts[:scaled_count])
        if atom.size == 1:
            magnitude *= math.sqrt(atom.args[0].size)
        if atom.size == 1 and degree > 0:
            magnitude = min(magnitude, limit ** (1 / degree))
        # The cone of a sum of squares has constant entries, so its accuracy is best where the sum is near 1.
        is_exact = type(atom) is cp.quad_over_lin and 0 < magnitude < math.inf
        unit = magnitude if is_exact else float(round_to_unit(magnitude))
        arguments[:scaled_count] = [_divide(argument, unit) for argument in arguments[:scaled_count]]
        scaled = (
            cp.huber(arguments[0], atom.M.value / unit) if type(atom) is HuberAtom else atom.copy(arguments)
        )
        return _Rewritten(_multiply(scaled, unit**degree), probes)


def _get_degree(atom: cp.Expression) -> float | None:
    """Return the d for which scaling the atom's argument by c scales its value by cᵈ. None if unknown."""
    if isinstance(atom, DEGREE_ONE_ATOMS):
        return 1.0
    if type(atom) is HuberAtom or (type(atom) is cp.quad_over_lin and atom.args[1].is_constant()):
        return 2.0
    return float(atom.p.value) if isinstance(atom, Power) and abs(atom.p.value) <= 2 else None


def _propagate_limit(atom: cp.Expression, limit: float) -> float:
    """Return the limit on the magnitude of a scalar sum's or multiple's arguments."""
    if atom.size == 1 and type(atom) in (AddExpression, NegExpression):
        return limit
    if atom.size == 1 and type(atom) in (cp.multiply, DivExpression):
        factors = [abs(np.asarray(each.value).item()) for each in atom.args if each.is_constant()]
        if factors and factors[0] > 0:
            return limit * factors[0] if type(atom) is DivExpression else limit / factors[0]
    return math.inf


def _is_ball(constraint: cp.Constraint) -> bool:
    if type(constraint) is not Inequality or constraint.shape != ():
        return False
    norm, budget = constraint.args
    is_norm = type(norm) is cp.norm1 or (type(norm) is cp.quad_over_lin and norm.args[1].is_constant())
    return is_norm and budget.is_constant() and 0 < budget.value < math.inf


def _evaluate(atom: cp.Expression, values: list[Any]) -> Any:
    try:
        return atom.numeric(values)
    except (ValueError, np.linalg.LinAlgError):  # a matrix function outside its domain
        return np.full(atom.shape, math.nan)


def _to_dense(value: Any) -> Array:
    return value.toarray() if sparse.issparse(value) else np.asarray(value, float)


def _stack_finite(probes: list[Any]) -> Array:
    return np.nan_to_num(np.array([*map(_to_dense, probes)]), posinf=0.0, neginf=0.0)


def _compute_range(probes: list[Any]) -> Array:
    return np.ptp(_stack_finite(probes), axis=0)


def _compute_rms(probes: list[Any]) -> float:
    values = np.abs(_stack_finite(probes))
    largest = values.max()
    return float(largest * np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0


def _multiply(expression: cp.Expression, factor: FloatOrArray) -> cp.Expression:
    return expression if np.all(factor == 1) else cp.multiply(factor, expression)


def _divide(expression: cp.Expression, unit: FloatOrArray) -> cp.Expression:
    return _multiply(expression, 1 / unit)
