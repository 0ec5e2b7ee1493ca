"""The objective as a smooth function plus terms that are known by their proximal operators.

The smooth part is the loss and the L2 penalty. Weights have shape (weights, outputs) here, scores
(rows, outputs) and intercepts (outputs,), with one output if the problem has no such axis.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.penalties.combined import CombinedPenalty
from convexreg.penalties.norms import L1Ball, L2Ball
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution


class SeparableTerm(NamedTuple):
    """The L1 penalty and the bounds, with the proximal methods of a `Penalty`."""

    penalty: CombinedPenalty

    def compute_prox(self, x: Array, step: float) -> Array:
        return self.penalty.compute_prox(x.T, step).T

    def compute_prox_jacobian(self, x: Array, step: float) -> Matrix:
        is_fixed = self.penalty.is_nondifferentiable(self.penalty.compute_prox(x.T, step)).T
        return sparse.diags_array(np.where(is_fixed, 0.0, 1.0).ravel(), format="csr")


class Splitting:
    """The parts of the objective of `problem`, whose loss is smooth.

    Attributes
    ----------
    ridge : ndarray of shape (weights, 1)
        The second derivative of the L2 penalty.
    terms : list
        The other terms: the separable one, the balls, and last the general penalties.
    """

    def __init__(self, problem: Problem) -> None:
        data, penalty = problem.data, problem.penalty
        self.problem = problem
        self.ridge = np.broadcast_to(2 * penalty.l2, data.coef_count)[:, None]
        self.terms: list[Any] = []
        if penalty.has_l1 or penalty.has_bounds:
            self.terms.append(SeparableTerm(replace(penalty, l2=0.0)))
        self.terms += [(L1Ball if ball.power == 1 else L2Ball)(ball.budget) for ball in penalty.balls]
        self.terms += penalty.general

    def get_start(self, warm_start: Solution | None) -> tuple[Array, Array]:
        """Return the weights and the intercept of `warm_start`, or else of the intercept-only fit."""
        problem, data = self.problem, self.problem.data
        start = warm_start or problem.get_initial_solution()
        intercept = start.intercept
        if warm_start is None and data.has_free_intercept:
            scores = problem.add_offset(data.compute_scores(start.coef))
            intercept = problem.loss.compute_intercept(data.y, data.sample_weight, scores)
        W = np.array(start.coef).reshape(data.coef_count, -1)
        return W, np.zeros(W.shape[1]) + intercept

    def compute_dual(self, Z: Array) -> Array:
        """Return θ, the negative gradient of the loss at the linear scores `Z`."""
        return self.problem.compute_negative_gradient(self.restore_shape(Z)).reshape(Z.shape)

    def compute_prox(self, term: Any, X: Array, step: float) -> Array:
        return term.compute_prox(self.restore_shape(X), step).reshape(X.shape)

    def compute_scale(self, W: Array, Z: Array) -> float:
        """Return the magnitude of the objective, to which the duality gap is relative."""
        problem, w, z = self.problem, self.restore_shape(W), self.restore_shape(Z)
        scale = problem.compute_loss_size(z, problem.compute_loss(z))
        scale += np.sum(problem.penalty.compute_value(w.T))
        values = [abs(term.compute_value(w)) for term in problem.penalty.general]
        return max(float(scale + sum(filter(np.isfinite, values))), problem.objective_floor)

    def restore_shape(self, values: Array) -> Array:
        """Return `values` without their last axis if the problem has one output."""
        return values.reshape(values.shape[:-1] + self.problem.output_shape)

    def build_solution(self, W: Array, intercept: Array, theta: Array | None = None) -> Solution:
        if self.problem.loss.has_zero_sum_dual:  # the loss ignores a constant added to all outputs
            intercept = intercept - intercept.mean()
            if self.problem.penalty.is_empty:
                W = W - W.mean(axis=1, keepdims=True)
        return Solution(
            self.restore_shape(W).copy(),
            intercept.copy() if self.problem.output_shape else float(intercept[0]),
            None if theta is None else self.restore_shape(theta),
        )
