"""A loss that the user writes in cvxpy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.conic.captured import FunctionTerm
from convexreg.errors import InputError
from convexreg.losses.base import Loss, sum_rows
from convexreg.losses.scalar_search import RowFunction, bound_minima, estimate_dual_bounds

if TYPE_CHECKING:
    import cvxpy as cp

DIFFERENCE_STEP = 1e-6  # of the gradient's central differences, relative to the score


@dataclass(frozen=True)
class CustomLoss(Loss, FunctionTerm):
    """The loss function(y, z), for a function that returns a cvxpy expression.

    A conic solver minimizes it. Its dual, which the certificate needs, is computed from its values alone.
    y is never shifted or scaled, and `predict` gives the scores.

    Parameters
    ----------
    function : callable
        Takes the targets, an array of shape (rows,), and the scores, a cvxpy expression of that shape.
        Returns a convex expression of that shape, whose entry i depends on yᵢ and zᵢ alone.
    """

    function: Callable[[Array, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(
                f"CustomLoss takes a function, such as lambda y, z: cp.abs(y - z), not {self.function!r}."
            )
        super().__post_init__()

    def format_formula(self) -> str:
        return "Σ custom(yᵢ, zᵢ)"

    def to_cvxpy(self, y: Array, z: cp.Expression, sample_weight: Array) -> cp.Expression:
        return sum_rows(self._build_expression(y, z), sample_weight)

    def compute_value(self, y: Array, z: Array) -> Array:
        return np.apply_along_axis(self._build_evaluator(y), -1, z)

    @np.errstate(invalid="ignore")
    def compute_negative_gradient(self, y: Array, z: Array) -> Array:
        """Return central differences, or one-sided ones at the boundary of the domain."""
        step = DIFFERENCE_STEP * np.where(z == 0, np.abs(z).max() or 1.0, np.abs(z))
        below, value, above = self.compute_value(y, np.array([z - step, z, z + step]))
        slopes = np.select(
            [np.isfinite(above - below), np.isfinite(above - value), np.isfinite(value - below)],
            [(above - below) / 2, above - value, value - below],
        )
        return self.repair_dual(y, -slopes / step)

    def get_dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return estimate_dual_bounds(self._build_evaluator(y), len(y))

    def compute_dual_value(self, y: Array, a: Array) -> Array:
        evaluate = self._build_evaluator(y)
        start, scale = _find_finite_scores(evaluate, y), float(np.abs(y).max() or 1.0)
        return np.apply_along_axis(lambda each: bound_minima(evaluate, each, start, scale), -1, a)

    def validate_targets(self, y: Array) -> None:
        """Raise InputError unless the function gives a convex expression of each row's own score."""
        import cvxpy as cp

        from convexreg.conic.expressions import check_nodes

        expression = self._build_expression(y, z := cp.Variable(len(y), name="z"))
        if not expression.is_convex():
            raise InputError(f"CustomLoss's function is not convex by cvxpy's rules (DCP): {expression}")
        if any(variable is not z for variable in expression.variables()):
            raise InputError("CustomLoss's function may use no cvxpy variable but z. Custom takes others.")
        check_nodes([expression], "CustomLoss")
        evaluate = self._build_evaluator(y)
        scores = _find_finite_scores(evaluate, y)
        values = evaluate(scores)
        if not np.isfinite(values).all():
            row = np.isinf(values).argmax()
            raise InputError(f"CustomLoss's function is not finite for y = {y[row]:g}, in row {row}.")
        changes = np.random.default_rng(0).normal(size=len(y)) * (1 + np.abs(scores).max())
        for bit in range(len(y).bit_length()):  # any two rows differ in some bit of their indices
            has_bit = (np.arange(len(y)) >> bit) % 2 == 1
            for is_fixed in has_bit, ~has_bit:
                changed = evaluate(np.where(is_fixed, scores, scores + changes))
                if not np.allclose(changed[is_fixed], values[is_fixed], rtol=1e-12, atol=0):
                    raise InputError(
                        "An entry of CustomLoss's function depends on the scores of other rows. Write a "
                        "term that couples rows as Custom(lambda w, z, y: ...)."
                    )

    def _build_expression(self, y: Array, z: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        try:
            with np.errstate(all="ignore"):
                expression = self.function(y.copy(), z)
        except Exception as error:
            raise InputError(f"CustomLoss's function failed on {len(y)} rows: {error}") from error
        if not (isinstance(expression, cp.Expression) and expression.shape == y.shape):
            raise InputError(
                f"CustomLoss's function must return a cvxpy expression with an entry per row, "
                f"shape {y.shape}, "
                f"not a {type(expression).__name__} of shape {getattr(expression, 'shape', ())}."
            )
        return expression

    def _build_evaluator(self, y: Array) -> RowFunction:
        """Return the function of the scores as numbers, which is inf outside its domain."""
        import cvxpy as cp

        expression = self._build_expression(y, variable := cp.Variable(len(y)))
        limits = [limit for limit in expression.domain if limit.variables()]

        @np.errstate(all="ignore")
        def evaluate(z: Array) -> Array:
            variable.save_value(z)
            values = np.where(np.isnan(values := expression.value), math.inf, values)
            for limit in limits:  # cvxpy gives some functions a finite value outside their domain
                is_outside = np.abs(limit.residual) > 0
                other_axes = tuple(axis for axis, size in enumerate(is_outside.shape) if size != len(z))
                values = np.where(is_outside.any(axis=other_axes), math.inf, values)
            return values

        return evaluate


def _find_finite_scores(evaluate: RowFunction, y: Array) -> Array:
    """Return for each row the score, of a few typical ones, that has the least loss."""
    candidates = np.array(np.broadcast_arrays(y, 0.0, 1.0, -1.0, 0.5, y + 1, y - 1, 2 * y, y / 2, -y))
    best = np.array([evaluate(scores) for scores in candidates]).argmin(axis=0)
    return candidates[best, np.arange(len(y))]
