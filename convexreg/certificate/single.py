"""The statistics of one solution of any problem, from its rows or its kernel matrix."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.certificate import kernel
from convexreg.certificate.bound import NO_BOUND, ExternalBound, certify_batch
from convexreg.certificate.conditions import Residuals
from convexreg.certificate.dual_repair import DualDomain
from convexreg.certificate.feasibility import (
    compute_constraint_residuals,
    compute_score_residuals,
    get_coef_scales,
)
from convexreg.certificate.kkt import DualSummary, RowValues, count_quadratic_rows
from convexreg.certificate.merging import merge_clipped_certificate
from convexreg.certificate.minorant import ZERO_MINORANT
from convexreg.certificate.projection import DualProjector
from convexreg.certificate.result import Certificate
from convexreg.certificate.rounding import (
    compute_local_floor,
    compute_rounded_loss,
    estimate_kernel_rounding,
    estimate_offset_rounding,
)
from convexreg.certificate.statistics import ALL_COLUMNS, DualPoint, LossStatistics, PenaltyStatistics
from convexreg.certificate.subgradients import Subgradients, estimate_subgradients, evaluate_general_terms
from convexreg.certificate.supplied import (
    apply_supplied_multipliers,
    compute_domain_residuals,
    compute_supplied_dual_residuals,
)
from convexreg.errors import UnsupportedError
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.clipping import clip_targets_around
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution


class GradingOptions(NamedTuple):
    """See `check.compute_certificate`."""

    tol: float
    repair_dual: bool = True
    multipliers: Mapping[str, float] | None = None
    better_objective: float | None = None


@np.errstate(over="ignore", invalid="ignore")  # a solution that has diverged fails for its objective
def certify_solution(problem: Problem, solution: Solution, options: GradingOptions) -> Certificate:
    """Return the certificate. If y has outliers, the solution must also pass without their constant."""
    scores = problem.data.compute_scores(solution.coef, solution.intercept)
    certificate = _Grader(problem, solution, scores, options).certify()
    if (clipped := clip_targets_around(problem, scores)) is None:
        return certificate
    options = options._replace(better_objective=None)
    return merge_clipped_certificate(certificate, _Grader(clipped, solution, scores, options).certify())


class _Grader:
    """Evaluates a solution's primal objective, and then builds its dual variables."""

    def __init__(self, problem: Problem, solution: Solution, scores: Array, options: GradingOptions) -> None:
        self.problem, self.solution, self.scores, self.options = problem, solution, scores, options
        self.penalty = self._evaluate_penalties()
        self.loss_value = compute_rounded_loss(problem, solution.coef, scores)
        self.loss_size = problem.compute_loss_size(scores, self.loss_value)
        if problem.intercept_cost:
            cost = float(np.sum(problem.intercept_cost * solution.intercept))
            self.loss_value, self.loss_size = self.loss_value + cost, self.loss_size + abs(cost)
        self.primal = self.loss_value + self.penalty.value
        size = self.loss_size + self.penalty.size
        self.floor = compute_local_floor(problem, scores) if size < problem.objective_floor else 0.0
        self.scale = max(size, self.floor)

        if problem.penalty.custom:
            from convexreg.certificate.custom import find_minorant  # imports cvxpy

            self.penalty.minorant = find_minorant(problem, solution, self.primal, options.tol * self.scale)
        self.minorant = self.penalty.minorant or ZERO_MINORANT
        self.domain = DualDomain(problem, problem.intercept_cost + self.minorant.intercept_slope)
        self.candidate = problem.compute_negative_gradient(scores) if solution.dual is None else solution.dual
        # An objective of size 0 is at the loss's lower bound, and θ = 0 proves that without any rounding.
        is_at_lower_bound = self.scale == 0 and problem.data.kernel and options.repair_dual
        self.projected = self.domain.project(self.candidate)
        self.theta = np.zeros_like(scores) if is_at_lower_bound else self.domain.enforce_sum(self.projected)
        self.slope = self.minorant.slope
        self.correlations = self._compute_correlations(self.theta)
        if problem.penalty.general:
            self.penalty.subgradients = self._build_subgradients()
            self.slope = self.slope + self.penalty.subgradients.slope
            self.correlations = self.correlations - self.penalty.subgradients.slope

    def certify(self) -> Certificate:
        problem, options = self.problem, self.options
        loss = LossStatistics(
            self.loss_value,
            self.loss_size,
            self.floor,
            problem.loss_lower_bound if options.repair_dual and not problem.intercept_cost else -math.inf,
            self.correlations,
            self._iterate_dual_points,
            self._summarize_dual(),
            self._compute_loss_residuals(),
            self._estimate_rounding_error(),
        )
        if options.multipliers and self.penalty.minorant is None:
            raise UnsupportedError("lam cannot be graded: no duality bound is known under this Custom term.")
        if options.multipliers:
            apply_supplied_multipliers(self.penalty, options.multipliers, self.correlations)
        if options.better_objective is not None:
            excess = (self.primal - options.better_objective) / (self.scale or 1.0)
            if excess > options.tol:
                self.penalty.residuals["excess over a better answer"] = Residuals(excess)
        external_bound = None
        if not math.isfinite(self.primal):
            loss.value, loss.size, self.penalty.value, self.penalty.size = math.inf, 1.0, 0.0, 0.0
            self.penalty.residuals["primal feasibility (finite objective)"] = Residuals(math.inf)
            external_bound = NO_BOUND
        elif self.penalty.minorant is None:
            from convexreg.certificate.custom import compute_prox_residual

            residual = compute_prox_residual(
                problem, self.solution, self.candidate, self.penalty.value, self.scale
            )
            self.penalty.residuals["stationarity (prox residual)"] = Residuals(residual)
            external_bound = NO_BOUND
        elif problem.penalty.has_max_nonzeros and self.solution.search_lower_bound is not None:
            external_bound = ExternalBound(self.solution.search_lower_bound, "search")
        return certify_batch(loss, self.penalty, options.tol, external_bound).to_certificate()

    # The primal side

    def _evaluate_penalties(self) -> PenaltyStatistics:
        problem, penalty, coef = self.problem, self.problem.penalty, self.solution.coef
        if problem.data.kernel:
            w = kernel.compute_kernel_coef(coef, self.scores - self.solution.intercept)
        else:
            w = coef.flatten()
        if problem.output_shape:
            penalty = penalty.repeat_for_outputs(*problem.output_shape)
        statistics = PenaltyStatistics.from_coef(problem, penalty, w, self.solution.intercept)
        if problem.data.kernel and penalty.has_l2_ball:  # rounding in cᵀKc may hide a violation
            longest = np.sqrt([w @ w + estimate_kernel_rounding(problem, coef, coef)])
            statistics.residuals |= compute_constraint_residuals(problem, penalty, longest, ALL_COLUMNS)
        if penalty.general:
            value, size = evaluate_general_terms(penalty.general, coef, get_coef_scales(problem))
            statistics.value, statistics.size = statistics.value + value, statistics.size + size
        if penalty.custom:
            from convexreg.problem.custom import evaluate_custom_terms

            value, size, violations = evaluate_custom_terms(
                problem.penalty, problem.data, coef, self.solution.intercept
            )
            statistics.value, statistics.size = statistics.value + value, statistics.size + size
            for name, (residual, location) in violations.items():
                statistics.residuals[f"primal feasibility ({name})"] = Residuals(residual, location=location)
        return statistics

    def _compute_loss_residuals(self) -> dict[str, Residuals]:
        problem, data = self.problem, self.problem.data
        residuals: dict[str, Residuals] = {}
        if not problem.loss.is_smooth:
            residuals |= compute_score_residuals(
                problem, data.y, problem.add_offset(self.scores), data.row_indices
            )
            residuals |= compute_domain_residuals(problem, self.candidate, self.projected)
        if not self.options.repair_dual:
            residuals |= compute_supplied_dual_residuals(self.domain, self.candidate, self.penalty)
        return residuals

    # The dual side

    def _compute_correlations(self, theta: Array) -> Array:
        """Return Xᵀθ less the other terms' slopes."""
        problem, coef = self.problem, self.solution.coef
        if not problem.data.kernel:
            return problem.data.design.rmatmat(theta).ravel() - self.slope
        products, pooled = self.scores - self.solution.intercept, kernel.pool_duplicate_rows(problem, theta)
        return kernel.compute_kernel_correlations(problem, coef, products, pooled)

    def _build_subgradients(self) -> Subgradients:
        terms, coef, scales = self.problem.penalty.general, self.solution.coef, get_coef_scales(self.problem)
        candidates = self.solution.penalty_duals
        if candidates is None:
            dual_scale = max(np.abs(self.theta).sum() * self.problem.data.score_scale, 1e-100)
            step = float(np.median(scales) ** 2 / dual_scale)
            candidates = tuple(
                estimate_subgradients(terms, self.penalty.penalty, coef, self.correlations, step)
            )
        return Subgradients.from_candidates(terms, candidates, coef, scales)

    def _iterate_dual_points(self, h: CombinedPenalty) -> Iterator[DualPoint]:
        if self.problem.data.kernel:
            yield self._build_kernel_point()
            return
        yield self._build_point(self.theta, self.correlations)
        subgradients = self.penalty.subgradients
        is_absorbed = np.False_ if subgradients is None else subgradients.is_penalized
        projector = DualProjector(
            self.domain, self.scores, self.slope, self.minorant.slope_magnitudes, is_absorbed
        )
        max_distance = self.options.tol * np.abs(self.candidate).max()
        for theta, v in projector.iterate_points(self.penalty.coef, self.theta, self.correlations, h):
            if self.options.repair_dual or np.abs(theta - self.candidate).max() <= max_distance:
                yield self._build_point(theta, v)

    def _build_kernel_point(self) -> DualPoint:
        pooled = kernel.pool_duplicate_rows(self.problem, self.theta)
        return self._build_point(
            self.theta, kernel.bound_kernel_correlations(self.problem, self.correlations, pooled)
        )

    def _estimate_rounding_error(self) -> FloatOrArray:
        """Return how far the rounding of an offset and of a kernel's values may have moved the objective."""
        problem, coef, theta = self.problem, self.solution.coef, self.theta
        offset = problem.data.offset
        offset_error = 0.0 if offset is None else estimate_offset_rounding(theta.ravel(), offset.ravel())
        if not problem.data.kernel:
            return offset_error
        indefiniteness_error = kernel.estimate_indefiniteness_error(problem, coef, theta, self.scale)
        return estimate_kernel_rounding(problem, coef, theta) / 2 + indefiniteness_error + offset_error

    def _build_point(self, theta: Array, v: Array) -> DualPoint:
        problem, is_feasible = self.problem, self.domain.has_required_sum(theta)

        def compute_value(t: FloatOrArray) -> FloatOrArray:
            if not is_feasible or (problem.intercept_cost and t != 1):  # Σ t·θ = c only at t = 1
                return -math.inf
            return problem.compute_dual_value(t * theta)

        return DualPoint(v, compute_value)

    def _summarize_dual(self) -> DualSummary:
        """Describe the solution's own dual point. Under a smooth loss on linear features that is −∇F."""
        problem, data, theta = self.problem, self.problem.data, self.candidate
        if problem.loss.is_smooth and self.solution.dual is not None and not data.kernel:
            theta = problem.compute_negative_gradient(self.scores)
        correlations = None
        if self.penalty.minorant is not None:
            correlations = self.correlations if theta is self.theta else self._compute_correlations(theta)
        imbalance = abs(theta.sum(axis=0) - self.domain.required_sum)
        if problem.output_shape:
            imbalance = imbalance.max()
        summary = DualSummary.from_problem(problem, correlations, imbalance, np.abs(theta).sum())
        if not (problem.loss.is_smooth or problem.output_shape):
            scores = problem.add_offset(self.scores)
            summary.rows = RowValues(
                problem.loss, data.y, data.sample_weight, scores, theta, data.row_indices
            )
        summary.quadratic_row_count = count_quadratic_rows(problem, data.y, self.scores)
        return summary
