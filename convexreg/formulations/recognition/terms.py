"""A convex cvxpy expression as a sum of known functions of affine maps. Every rule is an identity."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from scipy import sparse, special

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.affine import (
    AffineMap,
    Values,
    add_maps,
    broadcast_map,
    list_atoms,
    list_output_indices,
    read_affine,
    read_combination,
    read_constant,
    require_affine,
    stack_maps,
)

ROUNDING_TOLERANCE = 1e-13  # numbers that differ by a smaller fraction differ only by rounding


class Function(Enum):
    SQUARE = "a square"
    POSITIVE_PART = "a piecewise linear term"
    SQUARED_POSITIVE_PART = "a squared hinge"
    HUBER = "huber"
    LOGISTIC = "logistic"
    NORM = "a 2-norm"
    QUADRATIC_FORM = "quad_form"


@dataclass(eq=False)
class Term:
    """Σ weightsᵢ·function(argumentᵢ). A norm or a quadratic form has one weight for the whole argument."""

    function: Function
    weights: Array
    argument: AffineMap
    parameter: Any = None  # Huber's threshold, or the quadratic form's matrix
    parts: tuple[Term, ...] = ()  # the terms whose rows were stacked into this one

    def compute_gradient(self, values: Values) -> Array:
        """Return a smooth term's gradient in its argument. For a norm it is that of the norm's square."""
        argument = self.argument.evaluate(values)
        match self.function:
            case Function.NORM:
                return 2 * argument
            case Function.QUADRATIC_FORM:
                return 2 * self.weights[0] * (self.parameter @ argument)
            case Function.LOGISTIC:
                return self.weights * special.expit(argument)
            case Function.HUBER:
                return 2 * self.weights * np.clip(argument, -self.parameter, self.parameter)
            case Function.SQUARED_POSITIVE_PART:
                return 2 * self.weights * np.maximum(argument, 0.0)
        return 2 * self.weights * argument


class LinearTerm(NamedTuple):
    """Σ weightsᵢ·argumentᵢ. It is kept by row, since the weights may be labels."""

    weights: Array
    argument: AffineMap


@dataclass
class TermSum:
    """The sum of `terms`, `linear_terms` and `constant`."""

    terms: list[Term] = field(default_factory=list)
    linear_terms: list[LinearTerm] = field(default_factory=list)
    constant: float = 0.0

    def add_expression(self, expression: cp.Expression, weights: Array) -> None:
        """Add Σ weightsᵢ·expressionᵢ. Raise UnsupportedError at an unknown or concave term."""
        combination = read_combination(expression, _is_matrix_product)
        self.constant += weights @ combination.constant
        for node, block in combination.blocks.items():
            self._add_node(node, block.sum_rows(weights))

    def add_term(
        self, function: Function, weights: Array, argument: AffineMap, parameter: Any = None
    ) -> Term:
        if not weights.min() >= 0:
            raise UnsupportedError(f"it has {function.value} with a negative factor")
        self.terms.append(term := Term(function, weights, argument, parameter))
        return term

    def add_maximum(self, pieces: list[AffineMap], weights: Array) -> list[Term]:
        """Add the maximum of `pieces` as the last one plus the positive part of each other one's excess."""
        *others, base = pieces
        excesses = [add_maps([piece, base.scale_rows(-1.0)]) for piece in others]
        if len(excesses) > 2 or (len(excesses) == 2 and not _are_disjoint(*excesses)):
            raise UnsupportedError("it has a maximum of more than two independent expressions")
        self._add_linear(weights, base)
        return [self.add_term(Function.POSITIVE_PART, weights, excess) for excess in excesses]

    def _add_node(self, node: cp.Expression, weights: Array) -> None:
        if isinstance(node, cp.Variable) or _is_matrix_product(node):
            self._add_linear(weights, read_affine(node))
        elif type(node) in (cp.abs, cp.maximum):
            self.add_maximum(sort_pieces(list(_iterate_atom_pieces(node))), weights)
        elif type(node) is cp.minimum:
            self.add_maximum(sort_pieces(list(_iterate_atom_pieces(node))), -weights)
        elif type(node) is cp.norm1:
            argument = read_affine(node.args[0])
            self.add_maximum([argument, argument.scale_rows(-1.0)], weights[list_output_indices(node)])
        elif type(node) is cp.quad_over_lin and node.args[1].is_constant():
            self._add_squares(
                node.args[0], weights[list_output_indices(node)] / read_constant(node.args[1]).item()
            )
        elif type(node) is cp.log_sum_exp and node.args[0].size == 2 * node.size:
            self._add_pairwise_log_sum_exp(node, weights)
        elif isinstance(node, Power) and node.p.value == 2:
            self._add_squares(node.args[0], weights)
        elif type(node) is QuadForm and node.args[1].is_constant():
            self._add_quadratic_form(read_affine(node.args[0]), read_constant(node.args[1]), weights)
        elif _is_euclidean_norm(node):
            self.add_term(Function.NORM, weights, read_affine(node.args[0]))
        elif type(node) is HuberAtom:
            self.add_term(Function.HUBER, weights, read_affine(node.args[0]), read_constant(node.M).item())
        elif type(node) is cp.logistic:
            self.add_term(Function.LOGISTIC, weights, read_affine(node.args[0]))
        else:
            raise UnsupportedError(f"it has the atom {type(node).__name__}")

    def _add_squares(self, base: cp.Expression, weights: FloatOrArray) -> None:
        if type(base) is cp.maximum:
            argument, *others = sort_pieces(list(_iterate_atom_pieces(base)))
            if len(others) != 1 or others[0].blocks or others[0].constant.any():
                raise UnsupportedError("it has the square of a maximum that is not a positive part")
            self.add_term(Function.SQUARED_POSITIVE_PART, np.full(base.size, weights), argument)
            return
        if (
            type(base) is cp.abs
            or _is_euclidean_norm(base)
            or (type(base) is cp.norm1 and base.args[0].size == 1)
        ):
            base = base.args[0]
        self.add_term(Function.SQUARE, np.full(base.size, weights), read_affine(base))

    def _add_pairwise_log_sum_exp(self, node: cp.Expression, weights: Array) -> None:
        """Add log(exp(a) + exp(b)) as b + logistic(a − b)."""
        entries, pairs = (
            read_affine(node.args[0]),
            np.argsort(list_output_indices(node), kind="stable").reshape(-1, 2),
        )
        other, base = sort_pieces([entries.take_rows(rows) for rows in pairs.T])
        self._add_linear(weights, base)
        self.add_term(Function.LOGISTIC, weights, add_maps([other, base.scale_rows(-1.0)]))

    def _add_linear(self, weights: Array, argument: AffineMap) -> None:
        self.constant += weights @ argument.constant
        if argument.blocks:
            self.linear_terms.append(LinearTerm(weights, argument))

    def _add_quadratic_form(self, argument: AffineMap, matrix: Any, weights: Array) -> None:
        nonzero_count = matrix.count_nonzero() if sparse.issparse(matrix) else np.count_nonzero(matrix)
        if nonzero_count == np.count_nonzero(diagonal := matrix.diagonal()):
            self.add_term(Function.SQUARE, weights[0] * diagonal, argument)
        else:  # Maximize(quad_form(x, −P)) is as convex as Minimize(quad_form(x, P))
            signed_matrix = matrix if weights[0] >= 0 else -matrix
            self.add_term(Function.QUADRATIC_FORM, np.abs(weights), argument, signed_matrix)


def _is_matrix_product(node: cp.Expression) -> bool:
    if type(node) is not MulExpression or node.size == 1:
        return False
    constant, operand = node.args
    return constant.is_constant() and operand.is_affine() and {constant.ndim, operand.ndim} <= {1, 2}


def _is_euclidean_norm(node: cp.Expression) -> bool:
    return isinstance(node, Pnorm) and node.original_p == 2 and node.size == 1


def _are_disjoint(first: AffineMap, second: AffineMap) -> bool:
    """Return whether the two are never both positive, because their sum is a constant of at most 0."""
    total = add_maps([first, second])
    return not any(block.factors.any() for block in total.blocks.values()) and total.constant.max() <= 0


def sort_pieces(pieces: list[AffineMap]) -> list[AffineMap]:
    """Return `pieces` with the constant ones last."""
    return sorted(pieces, key=lambda piece: not piece.blocks)


def split_maximum(combination: AffineMap) -> list[AffineMap]:
    """Return affine maps whose maximum is `combination`, which may have one piecewise linear atom."""
    atoms = list_atoms(combination.blocks)
    if len(atoms) != 1 or type(atom := atoms[0]) not in (cp.abs, cp.maximum, cp.minimum):
        return [require_affine(combination)]
    block = combination.blocks[atom]
    factors = -block.factors if type(atom) is cp.minimum else block.factors
    if not (block.is_selection and factors.min() >= 0):
        raise UnsupportedError(
            f"it has a negative multiple or a sum of {type(atom).__name__} inside a maximum"
        )
    rest = combination.drop(atom)
    return [
        add_maps([piece.take_rows(block.rows).scale_rows(factors), rest])
        for piece in _iterate_atom_pieces(atom)
    ]


def _iterate_atom_pieces(atom: cp.Expression) -> Iterator[AffineMap]:
    """Yield affine maps whose maximum is an abs or maximum atom, or the negative of a minimum atom."""
    if type(atom) is cp.abs:
        argument = read_affine(atom.args[0])
        yield from (argument, argument.scale_rows(-1.0))
        return
    for node in atom.args:
        argument = broadcast_map(read_combination(node), node.shape, atom.shape)
        yield from split_maximum(argument.scale_rows(-1.0) if type(atom) is cp.minimum else argument)


def stack_terms(terms: list[Term]) -> Term:
    """Return one term with the rows of all `terms`, which must have the same function."""
    first = terms[0]
    if len(terms) == 1:
        return first
    for term in terms[1:]:
        if term.function is not first.function or term.parameter != first.parameter:
            raise UnsupportedError(
                f"it has two different losses, {first.function.value} and {term.function.value}"
            )
    weights = np.concatenate([term.weights for term in terms])
    return Term(
        first.function, weights, stack_maps([term.argument for term in terms]), first.parameter, tuple(terms)
    )


def are_equal(first: FloatOrArray, second: FloatOrArray, magnitude: FloatOrArray | None = None) -> bool:
    """Return whether the two differ only by rounding at `magnitude`, which defaults to their own."""
    magnitude = np.abs(first) if magnitude is None else magnitude
    return bool((np.abs(first - second) <= ROUNDING_TOLERANCE * magnitude).all())


def is_uniform(values: Array) -> bool:
    return are_equal(values[0], values)
