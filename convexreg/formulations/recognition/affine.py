"""Affine cvxpy expressions as matrices, read from the expression tree without cvxpy's compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine import add_expr, binary_operators, concatenate, hstack, index, promote, vstack
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from scipy import sparse

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg.errors import UnsupportedError

MAX_DENSE_SELECTION_ENTRIES = 20_000

# Each entry of these atoms' values is an entry of an argument.
SELECTION_ATOMS = (
    index.index,
    index.special_index,
    hstack.Hstack,
    vstack.Vstack,
    concatenate.Concatenate,
    cp.broadcast_to,
    cp.conj,
    cp.reshape,
    cp.transpose,
)

Values = Mapping[cp.Expression, Array]  # the flattened value of each variable


class Block(NamedTuple):
    """The matrix diag(factors)·rows, with `width` columns.

    A one-dimensional `rows` holds column indices, and stands for those rows of the identity. The factors are
    kept apart, so that X is not copied, and so that labels and sample weights can be told from it.
    """

    factors: Array
    rows: Any
    width: int

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Block:
        return cls(np.ones(matrix.shape[0]), matrix, matrix.shape[1])

    @property
    def is_selection(self) -> bool:
        return self.rows.ndim == 1

    @property
    def is_diagonal(self) -> bool:
        return self.is_selection and np.array_equal(self.rows, np.arange(self.width))

    def has_same_rows(self, other: Block) -> bool:
        left, right = self.rows, other.rows
        if left is right:
            return True
        if left.shape != right.shape or sparse.issparse(left) != sparse.issparse(right):
            return False
        return (left != right).nnz == 0 if sparse.issparse(left) else np.array_equal(left, right)

    def to_matrix(self) -> Matrix:
        row_count = len(self.factors)
        if self.is_selection:
            if self.width > 1 and row_count * self.width > MAX_DENSE_SELECTION_ENTRIES:
                structure = self.factors, self.rows, np.arange(row_count + 1)
                return sparse.csr_array(structure, shape=(row_count, self.width))
            matrix = np.zeros((row_count, self.width))
            matrix[np.arange(row_count), self.rows] = self.factors
            return matrix
        if (self.factors == 1).all():
            return self.rows
        if sparse.issparse(self.rows):
            return sparse.diags_array(self.factors) @ self.rows
        return self.factors[:, None] * self.rows

    def to_selection(self) -> Block | None:
        """Return the same block as a selection, or None if a row has several nonzero entries."""
        if self.is_selection:
            return self
        if (self.rows[:1] != 0).sum() > 1 or (self.rows != 0).sum(axis=1).max() > 1:
            return None
        return Block(self.factors * self.rows.sum(axis=1), abs(self.rows).argmax(axis=1).ravel(), self.width)

    def multiply(self, x: Array) -> Array:
        return self.factors * (x[self.rows] if self.is_selection else self.rows @ x)

    def sum_rows(self, weights: Array) -> Array:
        """Return weightsᵀ·block, shape (width,)."""
        if self.is_selection:
            return np.bincount(self.rows, weights * self.factors, self.width)
        return (weights * self.factors) @ self.rows

    def premultiply(self, matrix: Matrix) -> Block:
        if matrix.shape[0] == 1 and not sparse.issparse(matrix):
            return Block.from_matrix(self.sum_rows(matrix[0])[None])
        if not self.is_diagonal:
            return Block.from_matrix(_to_row_major(matrix @ self.to_matrix()))
        if (self.factors == self.factors[0]).all():
            return Block(np.full(matrix.shape[0], self.factors[0]), matrix, self.width)
        return Block.from_matrix(_to_row_major(matrix * self.factors))

    def add(self, other: Block) -> Block:
        if self.has_same_rows(other):
            return self._replace(factors=self.factors + other.factors)
        return Block.from_matrix(_to_row_major(self.to_matrix() + other.to_matrix()))


class AffineMap(NamedTuple):
    """Σ blocks[v]·v + constant. Variables and values are flattened in column-major order."""

    blocks: dict[cp.Expression, Block]
    constant: Array

    @property
    def row_count(self) -> int:
        return len(self.constant)

    def scale_rows(self, factors: FloatOrArray) -> AffineMap:
        blocks = {
            variable: Block(block.factors * factors, block.rows, block.width)
            for variable, block in self.blocks.items()
        }
        return AffineMap(blocks, self.constant * factors)

    def take_rows(self, indices: Array) -> AffineMap:
        blocks = {
            variable: Block(factors, block.rows[indices], block.width)
            for variable, block in self.blocks.items()
            if (factors := block.factors[indices]).any()
        }
        return AffineMap(blocks, self.constant[indices])

    def premultiply(self, matrix: Matrix) -> AffineMap:
        blocks = {variable: block.premultiply(matrix) for variable, block in self.blocks.items()}
        constant = matrix @ self.constant if self.constant.any() else np.zeros(matrix.shape[0])
        return AffineMap(blocks, constant)

    def drop(self, *variables: cp.Expression) -> AffineMap:
        dropped = set(variables)
        blocks = {key: block for key, block in self.blocks.items() if key not in dropped}
        return AffineMap(blocks, self.constant)

    def substitute(self, variable: cp.Expression, value: AffineMap) -> AffineMap:
        if (block := self.blocks.get(variable)) is None:
            return self
        if not block.is_selection:
            value = value.premultiply(block.rows)
        elif not block.is_diagonal:
            value = value.take_rows(block.rows)
        return add_maps([value.scale_rows(block.factors), self.drop(variable)])

    def evaluate(self, values: Values) -> Array:
        return sum((block.multiply(values[key]) for key, block in self.blocks.items()), self.constant)


def add_maps(maps: Sequence[AffineMap]) -> AffineMap:
    blocks: dict[cp.Expression, Block] = {}
    for summand in maps:
        for variable, block in summand.blocks.items():
            blocks[variable] = blocks[variable].add(block) if variable in blocks else block
    return AffineMap(blocks, sum((summand.constant for summand in maps[1:]), maps[0].constant))


def stack_maps(maps: Sequence[AffineMap]) -> AffineMap:
    """Return the rows of all `maps`, in order."""
    if len(maps) == 1:
        return maps[0]
    variables = dict.fromkeys(variable for part in maps for variable in part.blocks)
    blocks = {variable: _stack_blocks(maps, variable) for variable in variables}
    return AffineMap(blocks, np.concatenate([part.constant for part in maps]))


def _stack_blocks(maps: Sequence[AffineMap], variable: cp.Expression) -> Block:
    blocks = [
        part.blocks.get(variable)
        or Block(np.zeros(part.row_count), np.zeros(part.row_count, int), variable.size)
        for part in maps
    ]
    factors = np.concatenate([block.factors for block in blocks])
    if all(block.is_selection for block in blocks):
        return Block(factors, np.concatenate([block.rows for block in blocks]), variable.size)
    is_sparse = any(sparse.issparse(block.rows) for block in blocks)
    matrices = [block._replace(factors=np.ones(len(block.factors))).to_matrix() for block in blocks]
    if is_sparse:
        return Block(factors, sparse.vstack([*map(sparse.csr_array, matrices)], format="csr"), variable.size)
    return Block(factors, np.concatenate([*map(to_dense, matrices)]), variable.size)


def to_dense(value: Any) -> Array:
    return value.toarray() if sparse.issparse(value) else np.asarray(value)


def _to_row_major(matrix: Matrix) -> Matrix:
    return sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix


def read_constant(node: cp.Expression) -> Matrix:
    """Return the value of an expression without variables, as real float64 numbers."""
    value = node.value
    value = value if sparse.issparse(value) else np.asarray(value)
    if value.dtype.kind == "c":
        raise UnsupportedError("it has complex numbers")
    return value.astype(float, copy=False)


def _flatten_constant(node: cp.Expression, shape: tuple[int, ...]) -> Array:
    value = to_dense(read_constant(node))
    return (value if value.shape == shape else np.full(shape, value)).ravel(order="F")


def select_all(node: cp.Expression) -> AffineMap:
    """Return the identity map, with `node` as its variable."""
    size = node.size
    return AffineMap({node: Block(np.ones(size), np.arange(size), size)}, np.zeros(size))


def read_affine(node: cp.Expression) -> AffineMap:
    """Return the affine map of the variables that `node` equals. Raise UnsupportedError if there is none."""
    return require_affine(read_combination(node))


def require_affine(combination: AffineMap) -> AffineMap:
    if atoms := list_atoms(combination.blocks):
        raise UnsupportedError(f"it has {type(atoms[0]).__name__} where an affine expression is expected")
    return combination


def list_atoms(nodes: Iterable[cp.Expression]) -> list[cp.Expression]:
    return [node for node in nodes if not isinstance(node, cp.Variable)]


def read_combination(node: cp.Expression, is_opaque: Callable[[Any], bool] | None = None) -> AffineMap:
    """Return `node` as an affine map of variables and atoms.

    An atom takes the role of a variable if it is not a known linear one, or if `is_opaque` accepts it.
    """
    if isinstance(node, cp.Variable):
        return select_all(node)
    if node.is_constant():
        return AffineMap({}, _flatten_constant(node, node.shape))
    if is_opaque and is_opaque(node):
        return select_all(node)

    def read(argument: cp.Expression) -> AffineMap:
        return read_combination(argument, is_opaque)

    def read_broadcast(argument: cp.Expression) -> AffineMap:
        return broadcast_map(read(argument), argument.shape, node.shape)

    kind, arguments = type(node), node.args
    if kind is add_expr.AddExpression:
        return add_maps([*map(read_broadcast, arguments)])
    if kind is NegExpression:
        return read(arguments[0]).scale_rows(-1.0)
    if kind is promote.Promote:
        return read_broadcast(arguments[0])
    if kind is Sum:
        return _sum_entries(node, read(arguments[0]))
    if kind in (cp.max, cp.min) and node.size == arguments[0].size:  # as in the 1-norm of a column
        return read(arguments[0])
    if kind in SELECTION_ATOMS:
        return _select_entries(node, [*map(read, arguments)])
    if isinstance(node, binary_operators.BinaryOperator):
        left, right = arguments
        if kind is binary_operators.DivExpression and right.is_constant():
            return read_broadcast(left).scale_rows(1 / _flatten_constant(right, node.shape))
        constant, operand = (left, right) if left.is_constant() else (right, left)
        if kind is cp.multiply and constant.is_constant():
            return read_broadcast(operand).scale_rows(_flatten_constant(constant, node.shape))
        if (
            kind is binary_operators.MulExpression
            and constant.is_constant()
            and {left.ndim, right.ndim} <= {1, 2}
        ):
            return read(operand).premultiply(_build_product_matrix(constant, operand, constant is left))
    return select_all(node)


def broadcast_map(source: AffineMap, shape: tuple[int, ...], target_shape: tuple[int, ...]) -> AffineMap:
    if shape == target_shape:
        return source
    indices = np.arange(source.row_count).reshape(shape, order="F")
    return source.take_rows(np.full(target_shape, indices).ravel(order="F"))


def _select_entries(node: cp.Expression, sources: list[AffineMap]) -> AffineMap:
    """Apply the atom to the entries' indices, to see which ones it selects."""
    source, start, indices = stack_maps(sources), 0, []
    for argument in node.args:
        indices.append(
            np.arange(start, start + argument.size, dtype=float).reshape(argument.shape, order="F")
        )
        start += argument.size
    selected = np.ravel(node.numeric(indices), order="F").astype(int)
    return source if np.array_equal(selected, np.arange(start)) else source.take_rows(selected)


def _sum_entries(node: cp.Expression, source: AffineMap) -> AffineMap:
    if node.size == 1:
        return source.premultiply(np.ones((1, source.row_count)))
    targets = list_output_indices(node)
    return source.premultiply(Block(np.ones(len(targets)), targets, node.size).to_matrix().T)


def list_output_indices(reduction: cp.Expression) -> Array:
    """Return the index in the value of an atom with an `axis` for each entry of its argument."""
    shape = reduction.args[0].shape
    kept_shape = np.zeros(shape).sum(axis=reduction.axis, keepdims=True).shape
    return np.full(shape, np.arange(reduction.size).reshape(kept_shape, order="F")).ravel(order="F")


def _build_product_matrix(constant: cp.Expression, operand: cp.Expression, is_left: bool) -> Matrix:
    """Return the matrix that maps the flattened `operand` to its flattened product with `constant`."""
    matrix = read_constant(constant)
    if matrix.ndim == 1:
        matrix = to_dense(matrix)[None]
    elif not is_left:
        matrix = matrix.T
    repeat_count = operand.size // matrix.shape[1]
    if repeat_count > 1:
        identity = sparse.eye_array(repeat_count)
        matrix = sparse.kron(identity, matrix) if is_left else sparse.kron(matrix, identity)
    return _to_row_major(matrix)
