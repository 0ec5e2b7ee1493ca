"""Validation and scaling of the cvxpy expressions that users write."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg.errors import InputError

EQUALITIES = cp.constraints.Equality, cp.Zero
ELEMENTWISE_CONSTRAINTS = *EQUALITIES, cp.constraints.Inequality, cp.NonNeg
ASYMMETRY_TOLERANCE = 1e-6  # relative to the largest entry
EXPONENT_TOLERANCE = 1e-14
LOCAL_RADIUS = 1e-6
SAMPLE_COUNT = 6  # of the points at which an expression's variation is measured


def check_convex_term(expression: Any, constraints: list[Any]) -> None:
    """Raise InputError unless a Custom term is convex and all its numbers are known."""
    if not (isinstance(expression, cp.Expression) and expression.is_scalar()):
        raise InputError("Custom's penalty must return a scalar cvxpy expression.")
    if not expression.is_convex():
        raise InputError(f"Custom's penalty is not convex by cvxpy's rules (DCP): {expression}")
    for index, each in enumerate(constraints):
        if not (isinstance(each, cp.Constraint) and each.is_dcp()) or isinstance(each, cp.FiniteSet):
            raise InputError(f"Custom constraint {index} is not a convex cvxpy constraint: {each}")
    check_nodes([expression, *constraints], "Custom term")


def check_nodes(parts: list[Any], description: str) -> None:
    """Raise InputError for a node of the expressions that cvxpy accepts but the certificate cannot."""
    for node in iterate_nodes(parts):
        if isinstance(node, cp.Variable) and (node.attributes["integer"] or node.attributes["boolean"]):
            raise InputError(f"The variable {node} of a {description} is discrete, so it is not convex.")
        if isinstance(node, cp.transforms.indicator):
            raise InputError(f"A {description} takes no indicator. Pass those as Custom's `constraints`.")
        if isinstance(node, cp.Parameter | cp.Constant):
            values: Any = node.value
            if values is None:
                raise InputError(f"The parameter {node} of a {description} has no value.")
            if np.isnan(values.data if sparse.issparse(values) else values).any():
                raise InputError(f"A {description} holds NaN.")
        if isinstance(node, cp.psd_wrap) and _is_asymmetric(node.value):  # cvxpy would read one triangle
            raise InputError(f"A {description} gives psd_wrap a matrix that is not symmetric.")


def _is_asymmetric(P: Any) -> bool:
    return P is not None and abs(P - P.conj().T).max() > ASYMMETRY_TOLERANCE * abs(P).max()


def is_approximated(parts: list[Any]) -> bool:
    """Return whether cvxpy's cones would describe another function, as it rounds exponents to fractions."""
    return any((getattr(node, "approx_error", 0) or 0) > EXPONENT_TOLERANCE for node in iterate_nodes(parts))


def iterate_nodes(parts: list[Any]) -> Iterator[Any]:
    """Yield each node of the trees of expressions and constraints once."""
    stack, visited = list(parts), set()
    while stack:
        if id(node := stack.pop()) not in visited:
            visited.add(id(node))
            stack += node.args
            yield node


def normalize_constraint(constraint: cp.Constraint) -> cp.Constraint:
    """Return the constraint in the units in which its violation at the variables' values is measured.

    A nonlinear side may vary far more at other points than it does here, so the smaller variation is used.
    """
    scale = compute_constraint_scale(constraint)
    if isinstance(constraint, ELEMENTWISE_CONSTRAINTS) and not constraint.expr.is_affine():
        slopes = compute_variation(constraint.expr, LOCAL_RADIUS) / LOCAL_RADIUS
        scale = np.where(slopes > 0, np.minimum(scale, slopes), scale)
    return scale_constraint(constraint, scale)


def compute_constraint_scale(constraint: cp.Constraint) -> Any:
    """Return the `compute_variation` of each row, or 1 for a row that is constant.

    A cone keeps its shape only if all its rows are divided alike, so they share the largest variation.
    """
    if isinstance(constraint, ELEMENTWISE_CONSTRAINTS):
        variation = compute_variation(constraint.expr)
        return np.where(variation > 0, variation, 1.0)
    return max(np.max(compute_variation(side)) for side in constraint.args) or 1.0


def scale_constraint(constraint: cp.Constraint, scale: Any) -> cp.Constraint:
    """Return the constraint with each row divided by its positive `scale`."""
    if not isinstance(constraint, ELEMENTWISE_CONSTRAINTS):
        return constraint.copy([side / scale for side in constraint.args])
    scaled = cp.multiply(1 / scale, constraint.expr)
    if isinstance(constraint, EQUALITIES):
        return scaled == 0
    return scaled >= 0 if isinstance(constraint, cp.NonNeg) else scaled <= 0


def compute_variation(expression: cp.Expression, radius: float | None = None) -> Any:
    """Return the range of each entry as the variables take random values of magnitude 1.

    With a `radius`, they move by that magnitude from their present values instead.
    """
    variables, generator = expression.variables(), np.random.default_rng(0)
    previous, values = [each.value for each in variables], []
    for _ in range(SAMPLE_COUNT):
        for each, value in zip(variables, previous, strict=True):
            sample = generator.uniform(0.1, 2, each.shape)
            each.save_value(each.project(sample if radius is None else value + radius * sample))
        with np.errstate(all="ignore"):
            try:
                values.append(expression.value)
            except ValueError:  # a matrix function's argument is not symmetric here
                values.append(np.zeros(expression.shape))
    for each, value in zip(variables, previous, strict=True):
        each.save_value(value)
    return np.ptp(np.nan_to_num(values, posinf=0, neginf=0), axis=0)
