"""The map between a problem's coordinates and the user's units.

Preparation centres y and the columns that lie far from zero, and makes a penalized intercept one more
weight: that of a column of ones, or of a constant added to the kernel. This module reverses all of that.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.operators.kernel.functions import Precomputed
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.base import Reduction


@dataclass(frozen=True, eq=False)
class UserProblem:
    """What a solver function receives: the rows of positive weight, after the feature steps.

    The arrays are copies in the user's units.

    Attributes
    ----------
    model : Model
        Without its feature steps, which have been applied.
    X : ndarray or sparse array of shape (rows, features)
        It has no column for the intercept. With a precomputed kernel its shape is (rows, rows).
    y : ndarray of shape (rows,) or (rows, outputs)
        The targets. Two classes are −1 and +1; under a multinomial loss the classes are 0, 1, and so on.
    sample_weight : ndarray of shape (rows,)
    offset : ndarray like the scores, or None
    """

    model: Model
    X: Matrix
    y: Array
    sample_weight: Array
    offset: Array | None = None


class UserCoordinates(Reduction[UserProblem, Solution]):
    """The problem in the user's units.

    There `coef`, `intercept` and `dual` mean what they do on a Fit, except that `coef` under a kernel is the
    weight of each row's kernel function, and that values per row cover only the rows of positive weight.
    """

    def apply(self) -> UserProblem:
        model, data = self.problem.model, self.problem.data
        model = model.replace(features=None) if model.features else model
        y, offset = data.y + data.y_origin, data.input_offset
        if offset is not None:
            offset = offset.copy()
            if data.offset is None:  # it was subtracted from y
                y += offset
        return UserProblem(model, self._build_features(), y, data.sample_weight.copy(), offset)

    def invert(self, solution: Solution) -> Solution:
        """Return the solution in the problem's coordinates.

        If `intercept` is None the best one is used. If `coef` is None it is derived from `dual`.
        """
        problem, data = self.problem, self.problem.data
        coef, intercept, dual = solution.coef, solution.intercept, solution.dual
        if dual is not None and problem.loss.is_classification and not problem.loss.is_smooth:
            dual = dual * data.y
        is_dual_coef = bool(data.kernel) and problem.loss.is_smooth  # then `dual` holds the kernel's weights
        if coef is None:
            coef, dual = (dual, None) if is_dual_coef else (self._derive_coef(dual), dual)
        elif is_dual_coef and dual is not None:
            dual = self._scale_kernel_dual(dual)
        elif data.layout.has_penalized_intercept:
            if intercept is None:
                raise InputError("A penalized intercept is one of the weights: pass `intercept` too.")
            coef = np.concatenate([coef, [intercept]])

        if intercept is None:
            intercept = compute_model_intercept(problem, data.compute_scores(coef))
        elif data.kernel:
            intercept = intercept - data.y_origin - data.kernel_matrix.constant * coef.sum()
        elif data.layout.has_penalized_intercept:
            coef, intercept = np.concatenate([coef[:-1], [intercept]]), 0.0 * intercept
        else:
            intercept = intercept + data.pipeline.origin @ coef - data.y_origin
        return replace(solution, coef=coef, intercept=intercept, dual=dual)

    def convert_solution(self, solution: Solution) -> Solution:
        """Return a solution of the problem in the user's units: the inverse of `invert`."""
        problem, data = self.problem, self.problem.data
        coef, intercept = convert_coef(data, solution.coef, solution.intercept)
        if not data.kernel:
            intercept = intercept - data.pipeline.origin @ coef
        dual = None
        if solution.dual is not None or problem.loss.is_smooth:
            dual = convert_dual(problem.loss, solution.coef, solution.dual, data.y, data.kernel is not None)
        return replace(solution, coef=coef, intercept=intercept, dual=dual)

    def _build_features(self) -> Matrix:
        data = self.problem.data
        X = data.design.to_host()
        if isinstance(data.kernel, Precomputed):
            return X.take_rows(data.row_indices).take_columns(data.row_indices).matrix
        if data.layout.has_penalized_intercept:
            X = X.take_columns(slice(-1))
        return X.subtract(-data.pipeline.origin).matrix if data.pipeline.origin.any() else X.matrix.copy()

    def _derive_coef(self, theta: Array) -> Array:
        """Return the w for which Xᵀθ = 2·lam·w."""
        data, penalty = self.problem.data, self.problem.penalty
        if not (penalty.is_quadratic and np.all(penalty.l2 > 0)):
            raise InputError(
                "`dual` alone determines the weights only under a plain L2 penalty: pass `coef` too."
            )
        return ((theta if data.kernel else data.design.rmatmat(theta)).T / (2 * penalty.l2)).T

    def _scale_kernel_dual(self, coef: Array) -> Array:
        """Return θ = 2·lam·c for the kernel weights c that are a smooth loss's `dual`.

        A ball's lam is unknown, so it is fitted by least squares.
        """
        problem = self.problem
        if not problem.penalty.has_l2_ball or not coef.any():
            return 2 * problem.penalty.l2 * coef
        z = problem.data.compute_scores(coef)
        theta = problem.compute_negative_gradient(z + compute_model_intercept(problem, z))
        return coef * (theta @ coef / (coef @ coef))


def compute_model_intercept(problem: Problem, scores: Array) -> FloatOrArray:
    """Return the best intercept for `scores` if the intercept is free, and otherwise zero."""
    if problem.data.has_free_intercept:
        return problem.compute_best_intercept(scores)
    return np.zeros(problem.output_shape) if problem.output_shape else 0.0


def compute_dual_point(problem: Problem, solution: Solution) -> Array:
    """Return the solution's θ or, if it has none, the one that its scores imply."""
    if solution.dual is not None:
        return solution.dual
    return problem.compute_negative_gradient(problem.data.compute_scores(solution.coef, solution.intercept))


def convert_coef(
    data: Data, coef: Array, intercept: FloatOrArray, y_origin: FloatOrArray | None = None
) -> tuple[Array, Any]:
    """Return the weights and the intercept that apply to rows as `data.pipeline` transforms them.

    Parameters
    ----------
    data : Data
    coef : ndarray of shape (..., coef_count) or (..., coef_count, outputs)
    intercept : float or ndarray of shape (...) or (..., outputs)
    y_origin : float or ndarray like `intercept`, optional
        What was subtracted from the targets, if it is not `data.y_origin`.
    """
    intercept = intercept + (data.y_origin if y_origin is None else y_origin)
    if data.kernel:
        return coef, intercept + data.kernel_matrix.constant * coef.sum(axis=-1)
    if not data.layout.has_penalized_intercept:
        return coef, intercept
    if data.output_shape:
        return coef[..., :-1, :], intercept + coef[..., -1, :]
    return coef[..., :-1], intercept + coef[..., -1]


def convert_dual(loss: Loss, coef: Array, dual: Array | None, y: Array, has_kernel: bool) -> Array | None:
    """Return `Fit.dual` on the rows of positive weight. The arrays may have leading batch axes."""
    if loss.is_smooth:
        return coef if has_kernel else None
    if dual is None:
        return np.zeros(y.shape)
    return dual * y + 0.0 if loss.is_classification else dual  # adding 0.0 turns −0.0 into 0.0
