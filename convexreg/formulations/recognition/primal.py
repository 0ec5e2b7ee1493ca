"""Recognize a loss under L1 and L2 penalties, balls and bounds. Slack variables are already eliminated."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.columns import Box, Columns, SeparableTerms
from convexreg.formulations.recognition.elimination import ReducedProgram
from convexreg.formulations.recognition.losses import match_loss
from convexreg.formulations.recognition.match import (
    PROBE_COUNT,
    Match,
    ModelSolution,
    Probe,
    normalize_weights,
)
from convexreg.formulations.recognition.program import NormConstraint
from convexreg.formulations.recognition.terms import Function, Term, is_uniform
from convexreg.formulations.recognized import RecognizedProblem
from convexreg.penalties.base import Penalty
from convexreg.penalties.combined import L1_BALL_KEY, L2_BALL_KEY, CombinedPenalty
from convexreg.penalties.layout import CoefLayout
from convexreg.penalties.norms import L1, L2, L1Ball, L2Ball
from convexreg.penalties.separable import Bounds
from convexreg.problem.model import Model

BALL_KEYS = {1: L1_BALL_KEY, 2: L2_BALL_KEY}  # by power
SVM_LAM = 0.5  # an SVM's objective is written ½·wᵀw + C·Σ ξᵢ


class Ball(NamedTuple):
    """Σ |xⱼ|^power ≤ budget over the `mask`. `slope` is the constraint's derivative in that sum."""

    power: int
    budget: float
    mask: Array
    slope: float
    dual_index: int

    @classmethod
    def from_constraint(cls, columns: Columns, constraint: NormConstraint) -> Ball:
        total = constraint.left_side
        terms, norm_weight = _square_sole_norm(total.terms)
        separable = SeparableTerms(columns, terms)
        separable.cost.add_terms(total.linear_terms)
        power, coefficients = (1, separable.l1) if separable.l1.any() else (2, separable.l2)
        mask = coefficients > 0
        is_mixed = (
            separable.other_terms
            or separable.cost.get_remainder().any()
            or (power == 1 and separable.l2.any())
        )
        if is_mixed or not (mask.any() and is_uniform(coefficients[mask]) and 0 < -total.constant < math.inf):
            raise UnsupportedError(
                "it has a nonlinear constraint that is not an L1 or L2 ball of positive radius"
            )
        coefficient, limit = float(coefficients.max()), -float(total.constant)
        if norm_weight is None:
            return cls(power, limit / coefficient, mask, coefficient, constraint.dual_index)
        budget = (limit / norm_weight) ** 2 / coefficient
        return cls(power, budget, mask, limit / (2 * budget), constraint.dual_index)

    def to_penalty(self) -> Penalty:
        return L1Ball(self.budget) if self.power == 1 else L2Ball(self.budget)


def _square_sole_norm(terms: list[Term]) -> tuple[list[Term], float | None]:
    """Return ‖r‖² and k if `terms` is k·‖r‖ alone, and otherwise `terms` and None."""
    if len(terms) != 1 or terms[0].function is not Function.NORM or not terms[0].weights[0] > 0:
        return terms, None
    (norm,) = terms
    squares = replace(norm, function=Function.SQUARE, weights=np.ones(norm.argument.row_count))
    return [squares], float(norm.weights[0])


class PrimalMatch(Match):
    """The problem's objective is `factor` times the model's, or `norm_weight` times the root of that."""

    def __init__(self, program: ReducedProgram) -> None:
        self.program, objective = program, program.objective
        self.columns = columns = Columns(program.variables)
        terms, self.norm_weight = (
            (objective.terms, None) if objective.linear_terms else _square_sole_norm(objective.terms)
        )
        self.separable = separable = SeparableTerms(columns, terms)
        self.box = Box(columns, program.inequalities)
        self.balls = [Ball.from_constraint(columns, constraint) for constraint in program.norm_constraints]
        # A constraint is a kink of infinite slope. Only a hard margin matches such kinks.
        self.margins = {
            Term(Function.POSITIVE_PART, np.full(rows.left_side.row_count, math.inf), rows.left_side): rows
            for rows in self.box.other_inequalities
        }
        if any(rows.is_equality or separable.other_terms for rows in self.margins.values()):
            raise UnsupportedError("it has linear constraints other than bounds")
        loss_terms = [*separable.other_terms, *self.margins]
        self.rows = match_loss(
            columns, loss_terms, objective.linear_terms, separable.cost, self._list_intercept_columns()
        )
        self.is_weight = np.ones(columns.count, bool)
        if self.rows.intercept:
            self.is_weight[self.rows.intercept.column] = False
        self.cost = separable.cost.get_remainder()
        self.failure_status = cp.INFEASIBLE if self.margins else None
        self._check_balls()
        self._build_model()

    def _list_intercept_columns(self) -> list[int]:
        """Return the unregularized scalar variables, or else the only unregularized column."""
        is_free = (self.separable.l1 == 0) & (self.separable.l2 == 0) & ~self.box.is_bounded
        for ball in self.balls:
            is_free &= ~ball.mask
        if self.columns.count == 1:
            return []
        scalars = [
            part.start
            for variable, part in self.columns.slices.items()
            if variable.size == 1 and is_free[part.start]
        ]
        return scalars or (np.flatnonzero(is_free).tolist() if is_free.sum() == 1 else [])

    def _check_balls(self) -> None:
        smallest = np.abs(np.clip(0.0, self.box.lower, self.box.upper)) if self.balls else np.zeros(0)
        if len({ball.power for ball in self.balls}) < len(self.balls):
            raise UnsupportedError("it has two balls in the same norm")
        for ball in self.balls:
            if not np.array_equal(ball.mask, self.is_weight):
                raise UnsupportedError("it has a ball that holds only some of the weights")
            if (smallest**ball.power).sum() > ball.budget:
                raise UnsupportedError("its bounds and its ball contradict each other")

    def _fold_cost_into_l1(self) -> Array:
        """Return the L1 coefficients plus the linear cost, a multiple of |xⱼ| where xⱼ has a fixed sign."""
        if not self.cost.any():
            return self.separable.l1
        signs = np.select([self.box.lower >= 0, self.box.upper <= 0], [1.0, -1.0], 0.0)
        l1 = self.separable.l1 + signs * self.cost
        if self.cost[signs == 0].any() or l1.min() < 0:
            raise UnsupportedError("its objective has a linear term that belongs to no loss or penalty")
        return l1

    def _build_model(self) -> None:
        loss, is_weight = self.rows.loss, self.is_weight
        l1, l2 = self._fold_cost_into_l1()[is_weight], self.separable.l2[is_weight]
        self.factor, sample_weight = normalize_weights(self.rows.weights)
        if loss.strength and l2.any():
            loss_factor, self.factor = self.factor, float(l2.max()) / SVM_LAM
            loss = loss.with_strength(loss.strength.value * loss_factor / self.factor)
        penalties: list[Penalty] = []
        for penalty_type, coefficients in (L1, l1), (L2, l2):
            if lam := float(coefficients.max()):
                factors = None if is_uniform(coefficients) else coefficients / lam
                penalties.append(penalty_type(lam / self.factor, factors))
        penalties += [ball.to_penalty() for ball in self.balls]
        if self.box.is_bounded.any():
            penalties.append(
                Bounds(_compress(self.box.lower[is_weight]), _compress(self.box.upper[is_weight]))
            )
        model = Model(loss, *penalties, intercept="free" if self.rows.intercept else "none")
        self.recognized = RecognizedProblem(model, self.rows.X, self.rows.y, sample_weight)

    def _build_x(self, coef: Array | None, intercept: float) -> Array:
        x = np.zeros(self.columns.count)
        x[self.is_weight] = coef
        if self.rows.intercept:
            x[self.rows.intercept.column] = intercept / self.rows.intercept.factor
        return x

    def _build_values(self, coef: Array | None, intercept: float) -> dict[cp.Variable, Array]:
        return self.program.complete_values(self.columns.split(self._build_x(coef, intercept)))

    def recover_values(self, solution: ModelSolution) -> dict[cp.Variable, Array]:
        return self._build_values(solution.coef, solution.intercept)

    def recover_duals(self, solution: ModelSolution) -> dict[cp.Constraint, Array]:
        if not self.program.problem.constraints:
            return {}
        duals, x = self.program.create_duals(), self._build_x(solution.coef, solution.intercept)
        l1, l2 = self.separable.l1, self.separable.l2
        for ball in self.balls:
            multiplier = self.factor * solution.multipliers.get(BALL_KEYS[ball.power], 0.0)
            duals[ball.dual_index] = multiplier / ball.slope
            if ball.power == 1:
                l1 = np.where(ball.mask, l1 + multiplier, l1)
            else:
                l2 = np.where(ball.mask, l2 + multiplier, l2)
        if len(self.balls) < len(self.program.problem.constraints):
            theta = self.factor * self._compute_theta(solution)
            descent = self._build_x(theta @ self.rows.X, 0.0) - 2 * l2 * x - self.cost
            signs = np.where(x == 0, np.clip(descent / np.where(l1 > 0, l1, math.inf), -1, 1), np.sign(x))
            self.box.add_multipliers(duals, descent - l1 * signs)
            slopes = self.rows.compute_slopes(theta) | self.separable.compute_slopes(signs)
            for term, rows in self.margins.items():
                rows.add_multipliers(duals, slopes[term])
            self.program.complete_duals(duals, self.columns.split(x), slopes)
        if self.norm_weight is not None:  # the chain rule; at a norm of 0, zero is a subgradient
            duals *= self.norm_weight / (2 * math.sqrt(self.factor * solution.objective) or math.inf)
        return self.program.split_duals(duals)

    def _compute_theta(self, solution: ModelSolution) -> Array:
        model, X, y, sample_weight = self.recognized
        if solution.dual is not None:
            return solution.dual * y if model.loss.is_classification else solution.dual
        theta = model.loss.compute_negative_gradient(y, X @ solution.coef + solution.intercept)
        return theta if sample_weight is None else sample_weight * theta

    def convert_objective(self, objective: float) -> float:
        value = self.factor * objective
        if self.norm_weight is not None:
            value = self.norm_weight * math.sqrt(value)
        return self.program.sign * value

    def iterate_probes(self, generator: np.random.Generator) -> Iterator[Probe]:
        model, X, y, sample_weight = self.recognized
        penalty = model.combine_penalties(CoefLayout(X.shape[1]))
        points = list(generator.normal(size=(PROBE_COUNT, X.shape[1])))
        if self.balls or penalty.has_bounds:
            if not _is_feasible(penalty, points[0]):
                yield Probe(self._build_values(points[0], 0.0))
            points = [_shrink_until_feasible(penalty, w) for w in points]
        for w in points:
            intercept = generator.normal() if self.rows.intercept else 0.0
            z = X @ w + intercept
            losses = model.loss.compute_value(y, z)
            loss = float(losses.sum() if sample_weight is None else sample_weight @ losses)
            violation_count = int(np.count_nonzero(y * z < 1)) if model.has_hard_margin else 0
            objective = self.convert_objective(loss + penalty.compute_value(w))
            yield Probe(self._build_values(w, intercept), objective, violation_count)


def _is_feasible(penalty: CombinedPenalty, w: Array) -> bool:
    is_in_balls = np.abs(w).sum() <= penalty.l1_budget and w @ w <= penalty.l2_budget
    return bool(is_in_balls and ((penalty.lower <= w) & (w <= penalty.upper)).all())


def _shrink_until_feasible(penalty: CombinedPenalty, w: Array) -> Array:
    while not _is_feasible(penalty, clipped := np.clip(w, penalty.lower, penalty.upper)) and w.any():
        w = w / 4
    return clipped


def _compress(values: Array) -> Array | float:
    return float(values[0]) if (values == values[0]).all() else values
