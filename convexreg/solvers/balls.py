"""Solve a problem under a norm ball by a search over the penalized problems of its Lagrangian."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.penalties.combined import CombinedPenalty, NormBall
from convexreg.penalties.norms import L2
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import SolverOptions

MAX_EXACT_SOLVES = 100
MAX_INEXACT_SOLVES = 40
NORM_TOLERANCE = 1e-10  # on log(norm/budget)
MIN_BRACKET_WIDTH = 1e-12  # of log(multiplier)


class MultiplierSearch:
    """A bracketed secant search for a ball's multiplier, in whose logarithm log(norm) is nearly linear.

    Parameters
    ----------
    multiplier : float
        The first value, or 0 for 1.
    max_step : float
        The largest change of log(multiplier) in one step.
    """

    def __init__(self, multiplier: float, max_step: float) -> None:
        self.log_multiplier, self.max_step = math.log(multiplier or 1.0), max_step
        self.low, self.high, self.slope = -math.inf, math.inf, -1.0
        self.previous: tuple[float, float] | None = None

    def update(self, log_excess: float) -> None:
        """Choose the next multiplier, given log(norm/budget) at the current one."""
        x = self.log_multiplier
        self.low, self.high = (x, self.high) if log_excess > 0 else (self.low, x)
        if self.previous and x != self.previous[0]:
            self.slope = min((log_excess - self.previous[1]) / (x - self.previous[0]), -1e-9)
        self.previous = x, log_excess
        x += min(max(-log_excess / self.slope, -self.max_step), self.max_step)
        self.log_multiplier = x if self.low < x < self.high else (self.low + self.high) / 2


def _compute_log_excess(norm: float, budget: float) -> float:
    return math.log(max(norm / budget, 1e-30))


def solve_norm_constrained(
    problem: Problem,
    ball: NormBall,
    solve_penalized: Callable[[CombinedPenalty], Solution],
    start: tuple[Array, float],
    options: SolverOptions,
) -> Solution:
    """Return the solution under `ball`, for a smooth loss without a kernel.

    Parameters
    ----------
    problem : Problem
    ball : NormBall
        One of `problem.penalty.balls`.
    solve_penalized : callable
        Solves under a penalty in which a multiplier replaces `ball`, to nearly full precision.
    start : tuple of ndarray of shape (features,) and float
        The weights and intercept whose gradient gives the first multiplier.
    options : SolverOptions
    """
    penalty, data = problem.penalty, problem.data
    relaxed = (
        replace(penalty, l1_budget=math.inf) if ball.power == 1 else replace(penalty, l2_budget=math.inf)
    )

    def solve_at(multiplier: float) -> tuple[Solution, float]:
        solution = solve_penalized(relaxed.add_norm(ball.power, multiplier))
        return solution, _compute_log_excess(ball.compute_norm(solution.coef), ball.budget)

    v = problem.compute_negative_gradient(data.compute_scores(*start)) @ data.design
    first_multiplier = np.abs(v).max() / 1.5 if ball.power == 1 else math.sqrt(v @ v / ball.budget) / 4
    search = MultiplierSearch(first_multiplier, max_step=5.0)
    for _ in range(MAX_EXACT_SOLVES):
        multiplier = math.exp(search.log_multiplier)
        solution, log_excess = solve_at(multiplier)
        if (
            abs(log_excess) < NORM_TOLERANCE
            or search.high - search.low < MIN_BRACKET_WIDTH
            or options.is_expired
        ):
            break
        search.update(log_excess)
        lagrangian_constant = multiplier * ball.budget
        is_negligible = lagrangian_constant < 1e-8 * problem.null_objective
        if search.low == -math.inf and is_negligible and search.slope > -1e-3:
            # The norm has stopped growing inside the ball, so the ball may be inactive.
            unconstrained, unconstrained_excess = solve_at(0.0)
            if unconstrained_excess <= 0:
                return unconstrained
        if log_excess < 0 and lagrangian_constant < 1e-2 * options.tol * problem.objective_floor:
            break  # the loss is zero to within rounding inside the ball
    feasible_coef = solution.coef * math.exp(-max(log_excess, 0) / ball.power)
    return Solution(np.clip(feasible_coef, penalty.lower, penalty.upper), solution.intercept)


class PenalizedTrial(NamedTuple):
    """The solution under the L2 penalty `multiplier`, and its squared norm."""

    multiplier: float
    norm: float
    solution: Solution


def check_interpolation_support(problem: Problem) -> str | None:
    """Return why `interpolate_penalized_solutions` cannot solve the problem's L2 ball, if it has one."""
    if problem.penalty.has_l2_ball and (problem.penalty.has_factors or problem.model.has_hard_margin):
        return "it supports no L2Ball with factors or a hard margin"
    return None


def interpolate_penalized_solutions(
    problem: Problem,
    iterate_solutions: Callable[[Problem, SolverOptions], Iterator[Solution]],
    options: SolverOptions,
) -> Iterator[Solution]:
    """Yield solutions under an L2 ball, from a solver of limited precision.

    Each is a convex combination of two penalized solutions, one on either side of the ball. It is feasible
    by convexity, and its gap exceeds theirs by at most t·(1 − t)·Δmultiplier·Δnorm.

    Parameters
    ----------
    problem : Problem
    iterate_solutions : callable
        The solver's method for problems with an L2 penalty and no ball. Its solutions have a `dual`.
    options : SolverOptions
    """
    data, l2, budget = problem.data, problem.penalty.l2, problem.penalty.l2_budget
    multiplier, solution = _estimate_l2_multiplier(problem), options.warm_start
    for tol in options.tol / 4, options.tol / 100:
        search, inside, outside = MultiplierSearch(multiplier, max_step=2.0), None, None
        for _ in range(MAX_INEXACT_SOLVES):
            multiplier = math.exp(search.log_multiplier)
            penalized = Problem(problem.model.replace(regularizers=[L2(l2 + multiplier)]), data)
            solution = next(
                iterate_solutions(penalized, replace(options, tol=tol, warm_start=solution)), None
            )
            if solution is None:
                return
            z = data.compute_scores(solution.coef)
            norm = float(solution.coef @ (z if data.kernel else solution.coef))
            z = z + solution.intercept
            loss_size = problem.compute_loss_size(z, problem.compute_loss(z))
            trial = PenalizedTrial(multiplier, norm, solution)
            inside, outside = (trial, outside) if norm <= budget else (inside, trial)
            combined, added_gap = _interpolate(inside, outside, budget) if inside else (None, math.inf)
            if (
                added_gap <= tol * max(loss_size + l2 * norm, 1e-6 * problem.null_objective)
                or options.is_expired
            ):
                break
            search.update(_compute_log_excess(norm, budget))
        if combined:
            yield combined


def _estimate_l2_multiplier(problem: Problem) -> float:
    """Return half the multiplier that the loss's linearization at the intercept-only fit would have."""
    data = problem.data
    z = np.zeros(len(data.y))
    if data.has_free_intercept:
        z += problem.compute_best_intercept(z)
    theta = problem.compute_negative_gradient(z)
    theta = theta - (theta.sum() - problem.intercept_cost) * data.centering_weights
    squared_norm = theta @ data.compute_scores(theta) if data.kernel else np.sum((theta @ data.design) ** 2)
    return math.sqrt(max(squared_norm, 0.0) / problem.penalty.l2_budget) / 4


def _interpolate(
    inside: PenalizedTrial, outside: PenalizedTrial | None, budget: float
) -> tuple[Solution, float]:
    """Return a feasible combination of the two solutions, and a bound on what it adds to their gaps."""
    if outside is None:
        return inside.solution, inside.multiplier * (budget - inside.norm)
    t, a, b = (budget - inside.norm) / (outside.norm - inside.norm), inside.solution, outside.solution
    assert a.dual is not None and b.dual is not None
    coef, dual = a.coef + t * (b.coef - a.coef), a.dual + t * (b.dual - a.dual)
    added_gap = t * (1 - t) * abs(inside.multiplier - outside.multiplier) * (outside.norm - inside.norm)
    return Solution(coef, a.intercept + t * (b.intercept - a.intercept), dual), added_gap
