"""The KKT conditions that explain a verdict. They are computed on first use, from vectors and never X."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.cuda import download
from convexreg.certificate.conditions import Condition, EntryIndex, Residuals, take_entries
from convexreg.certificate.subgradients import Subgradients
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.moments import Moments
from convexreg.problem.pipeline import FeaturePipeline
from convexreg.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

MARGIN_TOLERANCE_RANGE = 1e-7, 1e-3  # of |margin − 1|, for a row that counts as on the margin
MIN_DUAL_SCALE = 1e-100
MAX_KEPT_MOMENTS = 300  # columns, for `Certificate.coef_error`


class RowValues(NamedTuple):
    """The vectors that complementary slackness needs under a loss with a kink, where θ is not a gradient.

    Each has shape (rows,). In a batch they have shape (batch, width), padded with `sample_weight` 0.
    """

    loss: Loss
    y: Array
    sample_weight: Array
    scores: Array  # with the offset
    dual: Array
    row_indices: Array

    def take(self, index: EntryIndex) -> Self:
        vectors = [
            vector[index] for vector in (self.y, self.sample_weight, self.scores, self.dual, self.row_indices)
        ]
        sample_weight = self.sample_weight[index]
        if sample_weight.ndim == 1:
            vectors = [vector[sample_weight > 0] for vector in vectors]
        return type(self)(self.loss, *vectors)


@dataclass(eq=False)
class DualSummary:
    """What the KKT conditions need of the solution's own dual point θ, before any repair, and of the data."""

    correlations: Array | None  # Xᵀθ less the other terms' slopes; None if a Custom term has no slope
    imbalance: FloatOrArray | None  # |Σθ − c|; None unless the intercept is free
    magnitude: FloatOrArray  # Σ|θ|, or its size at w = 0 if that is larger
    score_scale: FloatOrArray
    column_rms: FloatOrArray
    output_shape: tuple[int, ...]
    pipeline: FeaturePipeline | None  # None with a kernel
    loss: Loss
    row_count: int
    total_weight: float
    moments: Moments | None  # under least squares, if they are small and were computed anyway
    shrinkage: FloatOrArray = 0.0  # by which the θ of `correlations` may be shorter than −∇F; inf if unknown
    rows: RowValues | None = None
    quadratic_row_count: Array | None = None  # under an L1 ball, the rows outside a smooth loss's tails

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        correlations: Array | None,
        imbalance: FloatOrArray | None,
        absolute_sum: FloatOrArray,
        target_scales: tuple[Array, Array] | None = None,
    ) -> Self:
        """`target_scales` replaces the problem's score scale and null objective, for a batch of targets."""
        data = problem.data
        score_scale, null_objective = target_scales or (data.score_scale, problem.null_objective)
        if not problem.loss.is_classification:
            absolute_sum = np.maximum(absolute_sum, null_objective / score_scale)
        keeps_moments = (
            data.has_moments and problem.loss.is_least_squares and data.coef_count <= MAX_KEPT_MOMENTS
        )
        return cls(
            correlations,
            imbalance if data.has_free_intercept else None,
            absolute_sum,
            score_scale,
            data.column_rms,
            problem.output_shape,
            None if data.kernel else data.pipeline,
            problem.loss,
            data.row_count,
            data.total_weight,
            data.moments if keeps_moments else None,
        )

    @property
    def output_count(self) -> int:
        return math.prod(self.output_shape)

    def forget_sample_weight(self) -> None:
        """Drop what depends on the problem's sample weights, for entries that have others."""
        self.moments, self.shrinkage = None, math.inf

    def take(self, index: EntryIndex) -> Self:
        names = "correlations", "imbalance", "magnitude", "score_scale", "shrinkage", "quadratic_row_count"
        changes = {name: take_entries(getattr(self, name), index) for name in names}
        return replace(self, rows=self.rows and self.rows.take(index), **changes)


def compute_score_scales(problem: Problem, square_sums: Array) -> Array:
    """Return `Data.score_scale` for each of several targets, given their Σ sᵢ·yᵢ²."""
    data = problem.data
    return np.where(data.has_identity_link & (square_sums > 0), np.sqrt(square_sums / data.total_weight), 1.0)


def count_quadratic_rows(problem: Problem, y: Array, linear_scores: Array) -> Array | None:
    """Return how many rows lie between a smooth loss's linear tails. None unless there is an L1 ball."""
    if not (
        problem.penalty.has_l1_ball and problem.loss.is_smooth and (tails := problem.loss.get_linear_tails())
    ):
        return None
    is_quadratic = np.abs(y - problem.add_offset(linear_scores)) < tails.threshold
    return download(is_quadratic.sum(axis=None if problem.output_shape else -1))


@dataclass(eq=False)
class KktInputs:
    """The inputs of the KKT conditions, of one solution or with a leading batch axis."""

    coef: Array  # flattened; with a kernel, two coordinates in its feature space
    penalty: CombinedPenalty
    multipliers: dict[str, FloatOrArray]
    dual: DualSummary
    scale: FloatOrArray  # what the gap is relative to
    residuals: dict[str, Residuals] = field(default_factory=dict)  # those that the verdict needed
    subgradients: Subgradients | None = None

    @property
    def quadratic_row_count(self) -> int | None:
        count = self.dual.quadratic_row_count
        return None if count is None else int(count)

    def take(self, index: EntryIndex) -> KktInputs:
        is_stacked = np.ndim(self.penalty.l1) == 2
        return KktInputs(
            self.coef[index],
            self.penalty.take_entries(index) if is_stacked else self.penalty,
            {key: take_entries(values, index) for key, values in self.multipliers.items()},
            self.dual.take(index),
            take_entries(self.scale, index),
            {name: each.take(index) for name, each in self.residuals.items()},
        )

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")  # for a solution that has diverged
    def compute_conditions(self) -> dict[str, Condition]:
        """Return all conditions of one solution by name."""
        dual, residuals = self.dual, {}
        dual_scale = max(float(dual.magnitude or self.scale or 1.0), MIN_DUAL_SCALE)
        if dual.correlations is not None:
            errors = self._compute_prox_residuals(dual.correlations, dual_scale)
            residuals["stationarity (weights)"] = Residuals.from_columns(errors, dual.output_count, False)
        if dual.imbalance is not None:
            residuals["stationarity (intercept)"] = Residuals(dual.imbalance / dual_scale, False)
        residuals |= self.residuals | self._compute_ball_slackness()
        if dual.rows is not None:
            residuals |= self._compute_row_slackness(dual.rows)
        return {name: each.to_condition(dual.pipeline) for name, each in residuals.items()}

    def _compute_prox_residuals(self, v: Array, dual_scale: float) -> Array:
        """Return how far a proximal step moves each weight. Unlike a gradient, this is defined at a kink."""
        w, (h, _) = self.coef, self.penalty.build_lagrangian(self.multipliers)
        if self.penalty.has_max_nonzeros:  # the weights are stationary on their own support
            h = replace(h, lower=np.where(w == 0, 0.0, h.lower), upper=np.where(w == 0, 0.0, h.upper))
        norms = np.where(self.dual.column_rms > 0, self.dual.column_rms, 1.0)
        norms = np.repeat(norms, self.dual.output_count)
        step = self.dual.score_scale / (dual_scale * norms**2)
        errors = np.abs(w - h.compute_prox(w + step * v, step)) * (1 / step + 2 * h.l2)
        if self.subgradients is not None:
            errors = np.maximum(errors, self.subgradients.compute_prox_residuals(w, float(step.min())))
        return errors / (dual_scale * norms)

    def _compute_ball_slackness(self) -> dict[str, Residuals]:
        residuals = {}
        for ball in self.penalty.balls:
            multiplier = self.multipliers.get(ball.key, math.inf)
            if ball.budget and multiplier < math.inf:
                product = multiplier * abs(ball.budget - ball.compute_norm(self.coef))
                residuals[f"complementary slackness ({ball.key})"] = Residuals(product / self._divisor, False)
        return residuals

    def _compute_row_slackness(self, rows: RowValues) -> dict[str, Residuals]:
        """Return the rows' Fenchel-Young gaps. For the hinge they are α·(margin − 1) if ξ = 0, else μ·ξ."""
        a, values = rows.dual / rows.sample_weight, rows.loss.compute_value(rows.y, rows.scores)
        gaps = np.abs(values - rows.loss.compute_dual_value(rows.y, a) + a * rows.scores)
        gaps *= rows.sample_weight / self._divisor
        return {
            f"complementary slackness ({name})": Residuals.from_rows(
                np.where(mask, gaps, 0.0), rows.row_indices, False
            )
            for name, mask in (("margin", values == 0), ("slack", values > 0))
        }

    @property
    def _divisor(self) -> float:
        return float(self.scale) or 1.0

    def build_margin_table(self, tol: float) -> pd.DataFrame:
        """Return each row's alpha, mu, xi, margin and position relative to the margin."""
        import pandas as pd

        rows = self.dual.rows
        if rows is None or not rows.loss.has_margin:
            raise InputError("Only the hinge loss has a table of margins.")
        lower, upper = rows.loss.get_dual_bounds(rows.y)
        alpha, margin = rows.y * rows.dual + 0.0, rows.y * rows.scores
        max_alpha, distance = (upper - lower) * rows.sample_weight, np.abs(margin - 1)
        # A row is on the margin if it is closer to it than its multipliers are to their bounds.
        bound_slack = np.minimum(alpha, max_alpha - alpha) / max(alpha.max(), math.ulp(0))
        is_on_margin = distance <= np.clip(bound_slack, *MARGIN_TOLERANCE_RANGE)
        # The gap bounds only the sum of α·(margin − 1) and μ·ξ. So in an optimal solution a row may be on
        # the side of the margin that its α excludes, by as much as `tol` allows.
        alpha_scale = np.minimum(max_alpha, alpha.max())
        multiplier = np.minimum(np.where(margin > 1, alpha, max_alpha - alpha), alpha_scale)
        is_on_margin |= (distance * alpha_scale < multiplier) & (multiplier * distance <= tol * self.scale)
        columns = {
            "alpha": alpha,
            "mu": max_alpha - alpha,
            "xi": np.maximum(1 - margin, 0),
            "margin": margin,
            "position": np.select([is_on_margin, margin > 1], ["on", "outside"], "inside"),
        }
        return pd.DataFrame(columns, index=pd.Index(rows.row_indices, name="row"))


@dataclass(eq=False, slots=True)
class KktEntry:
    """One entry of a batch's KktInputs, which is extracted only when it is read or pickled."""

    batch: KktInputs
    index: int

    def extract(self) -> KktInputs:
        return self.batch.take(self.index)

    def compute_conditions(self) -> dict[str, Condition]:
        return self.extract().compute_conditions()

    def __reduce__(self) -> tuple[Any, ...]:
        return KktInputs, tuple(vars(self.extract()).values())
