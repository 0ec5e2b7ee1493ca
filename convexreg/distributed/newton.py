"""Proximal Newton's method with one pass over the partitions for each step.

Lee, Sun and Saunders, "Proximal Newton-type methods for minimizing composite functions", 2014. A loss with
kinks is smoothed as in `smoothing.py`, with a width that decreases to zero.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.feasibility import has_score_constraints
from convexreg.distributed.derivatives import (
    Iterate,
    RowReader,
    compute_corrected_sums,
    compute_derivatives,
    interpolate_last_step,
    stack_iterates,
)
from convexreg.distributed.partitions import Partitions
from convexreg.distributed.subproblem import compute_dual_correction, minimize_quadratic_model
from convexreg.losses.base import BoxLoss
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.clipping import get_outlier_tails
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.solvers.base import Solver, SolverOptions

MAX_PASSES = 500  # of one descent, rejected steps included
MAX_STALLED_PASSES = 4  # in a row that change the objective by rounding error only
MAX_CLIPPED_ROUNDS = 2  # of solving with y's outliers clipped, before they are used as they are
STEP_FRACTIONS = 0.5 ** np.arange(1, 17)  # to backtrack to if the full step is rejected
OBJECTIVE_ROUNDING = 1e3 * EPS
# The predicted decrease is of second order in the weights' error, so one more step gives their digits.
SMOOTH_DECREASE_RATIO, MIN_RELATIVE_DECREASE = 1e-7, 100 * EPS
MIN_TAIL_RATIO = 30  # a smooth loss is first treated as a kink if residuals exceed its tails' start this much

# With smoothed kinks:
HISTORY_LENGTH = 12  # the iterates from which the rows recompute their dual estimates
NONMONOTONE_WINDOW = 4  # a step is accepted if it improves on any of this many iterates
WIDTH_REDUCTION = 0.25
CENTERING_RATIO = 0.5  # the width is reduced once the predicted decrease is below this part of its gap
SMOOTHING_GAP_RATIO, SMOOTHED_DECREASE_RATIO = 0.3, 3e-4  # relative to tol

type Descent = Generator[Solution, None, Array]  # yields solutions, and returns the last weights


@dataclass(frozen=True, eq=False)
class PartitionNewton(Solver):
    """Solves problems whose `data` holds surrogate rows for `partitions`, less those of `omitted_fold`.

    Each solution carries the `row_sums` of the pass that evaluated it, which the certificate grades.
    """

    partitions: Partitions
    omitted_fold: int | None = None
    name = "newton"

    def check_support(self, problem: Problem) -> str | None:
        loss, penalty = problem.loss, problem.penalty
        if has_score_constraints(problem):
            return "it takes no hard margin, nor another loss that constrains the scores, on Dask rows"
        if not (loss.is_smooth or isinstance(loss, BoxLoss)):
            return "it needs a smooth or piecewise linear loss on Dask rows"
        if reason := super().check_support(problem):
            return f"{reason} on Dask rows"
        if not (loss.is_smooth or np.all(penalty.l2 > 0)):
            return "it needs L2 on every weight for a loss with a kink on Dask rows"
        lower, upper = penalty.get_conjugate_domain()
        if np.any((lower == 0) | (upper == 0)) and not penalty.has_ball:
            return "it needs a ball, or a penalty on every weight such as L2(1e-6), on Dask rows"
        return None

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        reader = RowReader.from_problem(problem, self.omitted_fold)
        w, residual_scale = _get_initial_weights(problem, options), problem.data.score_scale
        if (outliers := problem.data.outliers) and (tails := get_outlier_tails(problem)):
            reader = replace(reader, residual_radius=outliers.get_residual_radius(tails))
            for limits in islice(outliers.iterate_limits(tails), MAX_CLIPPED_ROUNDS):
                clipping_reader = replace(reader, target_limits=limits)
                w = yield from self._minimize(problem, clipping_reader, options, w, residual_scale)
                residual_scale = limits[1] - limits[0]  # that of a fit that reaches a clipped target
        yield from self._minimize(problem, reader, options, w, residual_scale)

    def _minimize(
        self, problem: Problem, reader: RowReader, options: SolverOptions, w: Array, residual_scale: float
    ) -> Descent:
        loss = problem.loss
        if not loss.is_smooth:
            return (yield from self._descend(problem, reader, options, Iterate(w, residual_scale)))
        tails = loss.get_linear_tails() if isinstance(loss, BoxLoss) else None
        if tails and residual_scale > MIN_TAIL_RATIO * tails.threshold and not options.warm_start:
            w = yield from self._descend(
                problem, reader, options, Iterate(w, residual_scale), tails.threshold
            )
        return (yield from self._descend(problem, reader, options, Iterate(w, 0.0)))

    def _descend(
        self,
        problem: Problem,
        reader: RowReader,
        options: SolverOptions,
        start: Iterate,
        min_width: float = 0.0,
    ) -> Descent:
        """Take steps until the objective stops decreasing, or the smoothing width is below `min_width`."""
        penalty, is_smoothed = problem.penalty, start.width > 0
        history = deque([start], maxlen=HISTORY_LENGTH if is_smoothed else 2)
        objectives: deque[float] = deque(maxlen=NONMONOTONE_WINDOW if is_smoothed else 1)
        fractions, stalled_count = STEP_FRACTIONS[:0], 0  # shorter steps are evaluated only after a rejection
        if is_smoothed:
            min_decrease = SMOOTHED_DECREASE_RATIO * options.tol
        else:
            min_decrease = max(SMOOTH_DECREASE_RATIO * options.tol, MIN_RELATIVE_DECREASE)

        for remaining_count in reversed(range(MAX_PASSES)):
            w, width = history[-1]
            derivatives = compute_derivatives(self.partitions, reader, history, fractions)
            intercept = float(w[-1]) if problem.data.has_free_intercept else 0.0
            solution = Solution(w[: problem.data.coef_count], intercept, row_sums=derivatives.row_sums)
            options.monitor.record(solution.coef, intercept)
            penalty_value = penalty.compute_value(solution.coef)
            objective = derivatives.value + penalty_value
            scale = max(derivatives.row_sums.clipped.size + penalty_value, problem.objective_floor)
            noise = OBJECTIVE_ROUNDING * max(scale, abs(objective)) if np.isfinite(objective) else 0.0
            if is_smoothed:  # at a kink the scores' rounding errors enter the loss to first order
                noise += problem.objective_floor
            stalled_count = (
                stalled_count + 1 if objectives and abs(objective - objectives[-1]) <= noise else 0
            )
            is_exhausted = stalled_count >= MAX_STALLED_PASSES or not remaining_count or options.is_expired
            if is_exhausted or not problem.loss.is_smooth:
                yield solution
            if is_exhausted or width < min_width:
                break
            if objectives and not objective <= max(objectives) + noise:
                history[-1] = _backtrack(problem, history, derivatives.backtracking_values)
                fractions = STEP_FRACTIONS
                continue
            objectives.append(objective)

            hessian, negative_gradient = derivatives.hessian, derivatives.negative_gradient
            target = minimize_quadratic_model(problem, hessian, negative_gradient, w, options)
            penalty_change = penalty.compute_difference(solution.coef, target[: len(solution.coef)])
            predicted_decrease = negative_gradient @ (target - w) - penalty_change
            max_smoothing_gap = max(
                predicted_decrease / CENTERING_RATIO, SMOOTHING_GAP_RATIO * options.tol * scale
            )
            if is_smoothed and derivatives.smoothing_gap > max_smoothing_gap:
                # Follow the tangent of the path of minimizers to a smaller width.
                negative_gradient = negative_gradient + (1 - WIDTH_REDUCTION) * derivatives.width_sensitivity
                target = minimize_quadratic_model(problem, hessian, negative_gradient, w, options)
                width *= WIDTH_REDUCTION
            elif predicted_decrease <= min_decrease * scale:
                if min_width:
                    break
                if not is_smoothed:
                    yield solution
                correction = compute_dual_correction(problem, derivatives, w, scale)
                yield replace(
                    solution, row_sums=compute_corrected_sums(self.partitions, reader, history, correction)
                )
            history.append(Iterate(target, width))
        return w


def _get_initial_weights(problem: Problem, options: SolverOptions) -> Array:
    """Return the warm start if it is feasible, and else the feasible weights nearest to zero."""
    start = options.warm_start
    if start is None or not _is_feasible(problem.penalty, start.coef):
        start = problem.get_initial_solution()
    return np.append(start.coef, start.intercept)[: problem.data.layout.column_count + 1]


def _is_feasible(penalty: CombinedPenalty, coef: Array) -> bool:
    is_in_balls = np.abs(coef).sum() <= penalty.l1_budget and coef @ coef <= penalty.l2_budget
    return bool(is_in_balls and np.all((penalty.lower <= coef) & (coef <= penalty.upper)))


def _backtrack(problem: Problem, history: Sequence[Iterate], loss_values: Array) -> Iterate:
    """Return the best of STEP_FRACTIONS of the last step, or half of it if `loss_values` is empty."""
    W, widths = (interpolate_last_step(values, STEP_FRACTIONS) for values in stack_iterates(history))
    if not loss_values.size:
        return Iterate(W[0], widths[0])
    objectives = loss_values + problem.penalty.compute_value(W[:, : problem.data.coef_count])
    is_finite = np.isfinite(objectives)
    best = np.argmin(np.where(is_finite, objectives, np.inf)) if is_finite.any() else -1
    return Iterate(W[best], widths[best])
