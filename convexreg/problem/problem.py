"""The canonical problem: minimize F(X·W + intercept + offset) + c·intercept + g(W)."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg._utils.cuda import to_device_of
from convexreg.conic.form import ConicForm
from convexreg.errors import InputError, NoSolutionError, UnsupportedError
from convexreg.losses.magnitudes import (
    compute_excesses,
    compute_magnitudes,
    compute_minima,
    compute_spread,
    select_quantile,
)
from convexreg.operators.base import DesignOperator
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data, read_dataset, shifts_targets
from convexreg.problem.solution import Solution

CANCELLATION_FLOOR = 1e-8  # of the null objective, so that the default tol asks for 14 digits of it
UNSHIFTED_FLOOR = 1e-6  # of the null objective: what a large mean of y that stays in y adds to the floor
BUDGET_TOLERANCE = 1e-12


class Problem:
    """A model together with its data.

    F(z) = Σᵢ sᵢ·loss(yᵢ, zᵢ), and g is the sum of the penalties and constraints. The methods take the
    linear scores X·W + intercept and add the offset themselves. Scores and dual points have the shape
    `data.score_shape`, after any leading batch axes.

    Parameters
    ----------
    model : Model
    data : Data
        Prepared for `model`, or for a model with the same `get_data_key`.

    Attributes
    ----------
    loss : Loss
    penalty : CombinedPenalty
        g, bound to the columns of `data`.
    intercept_cost : float
        c. A dual point θ is feasible for a free intercept if Σθ = c.
    """

    def __init__(self, model: Model, data: Data) -> None:
        self.model = model
        self.data = data
        self.loss = model.loss
        self.intercept_cost = model.loss.intercept_cost and model.loss.intercept_cost * data.total_weight
        self.penalty = model.combine_penalties(data.layout)
        if self.penalty.has_bounds:
            self._check_bounds_meet_budgets()
        if model.kernel and self.penalty.is_empty:
            raise InputError("A kernel model needs a positive lam or a finite budget.")
        if model.kernel and data.output_shape:
            raise UnsupportedError(
                f"A kernel model has one output, but {self.loss!r} has {data.output_shape[0]} for this y. "
                "Fit each column of y separately, or for classes use Logistic or Hinge."
            )

    @classmethod
    def from_data(
        cls, model: Model, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Problem:
        """Validate and prepare the user's arrays. Raise InputError if they make several problems."""
        data = prepare_data(model, read_dataset([model], X, y, sample_weight, offset=offset))
        if data.is_multiclass:
            raise InputError("y has more than two classes, which makes several problems. Pass two of them.")
        return cls(model, data)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """() or (outputs,): the shape of the intercept and of one row's scores."""
        return self.data.output_shape

    # The loss

    def compute_scores(self, X: DesignOperator, W: Array, intercept: FloatOrArray) -> Array:
        """Return the linear scores of X for one `coef`, or for a batch of them along the first axis of W.

        `intercept` must broadcast against the result. With one output and a loss that supports it, the
        result stays on the GPU that holds X.
        """
        if self.output_shape:
            return (X @ W if W.ndim == 2 else np.stack([X @ coef for coef in W])) + intercept
        if self.loss.supports_device:
            return X.compute_resident_scores(W, intercept)
        return (X @ W if W.ndim == 1 else W @ X.T) + intercept

    def add_offset(self, z: Array) -> Array:
        """Return the scores that the loss sees, given the linear scores z."""
        offset = self.data.offset
        return z if offset is None else z + to_device_of(z, offset)

    def compute_loss(self, z: Array) -> float:
        """Return F at the linear scores z of one solution."""
        y, weights = self.data.get_targets_for(z)
        return _sum_weighted_rows(weights, self.loss.compute_value(y, self.add_offset(z)))

    def compute_negative_gradient(self, z: Array) -> Array:
        """Return −∇F at the linear scores z: the dual point that they imply."""
        y, weights = self.data.get_targets_for(z)
        return self._expand(weights) * self.loss.compute_negative_gradient(y, self.add_offset(z))

    def compute_hessian_diagonal(self, z: Array) -> Array:
        """Return the diagonal of ∇²F at the linear scores z."""
        y, weights = self.data.get_targets_for(z)
        return self._expand(weights) * self.loss.compute_hessian_diagonal(y, self.add_offset(z))

    def compute_dual_value(self, theta: Array) -> Array:
        """Return −F*(−θ) − θ·offset, the loss's term of the dual objective, for each θ of a batch."""
        y, weights = self.data.get_targets_for(theta)
        values = self.loss.compute_extended_dual_value(y, theta / self._expand(weights))
        if self.output_shape and values.ndim == theta.ndim:
            values = values.sum(axis=-1)
        if (offset := self.data.offset) is None:
            return values @ weights
        score_axes = tuple(range(-offset.ndim, 0))
        return values @ weights - (theta * to_device_of(theta, offset)).sum(axis=score_axes)

    def compute_best_intercept(self, z: Array) -> FloatOrArray:
        """Return the intercept that minimizes F, given the linear scores z without one."""
        return self.loss.compute_intercept(self.data.y, self.data.sample_weight, self.add_offset(z))

    @cached_property
    def dual_bounds(self) -> tuple[Array, Array]:
        """The elementwise lower and upper bounds on θ."""
        lower, upper = self.loss.get_dual_bounds(self.data.y)
        weights = self._expand(self.data.sample_weight)
        if self.output_shape:
            weights = np.broadcast_to(weights, self.data.score_shape)
        return weights * lower, weights * upper

    def _expand(self, weights: Array) -> Array:
        """Return the rows' `weights` in a shape that broadcasts against the scores."""
        return weights[:, None] if self.data.output_shape else weights

    # The magnitudes that the duality gap is relative to

    def compute_loss_size(self, z: Array, value: float) -> float:
        """Return the magnitude of the loss `value` at the linear scores z, without its constants."""
        if self.loss.has_zero_minimum:
            return value
        y, z = self.data.y, self.add_offset(z)
        magnitudes = compute_magnitudes(self.loss, y, z, self.loss.compute_value(y, z))
        return _sum_weighted_rows(self.data.sample_weight, magnitudes)

    @cached_property
    def loss_lower_bound(self) -> float:
        """A lower bound on F over all scores. It may be −inf."""
        if self.loss.has_zero_minimum:
            return 0.0
        return _sum_weighted_rows(self.data.sample_weight, compute_minima(self.loss, self.data.y))

    @cached_property
    def null_objective(self) -> float:
        """The part of F at w = 0 that scores of typical magnitude could remove. It is never negative."""
        if self.loss.intercept_cost:  # F is 0 there; return the gain if each row had the typical length
            return self.intercept_cost**2 * float(np.sum(self.data.column_rms**2)) / (4 * self.penalty.l2)
        cache = self.data.null_objectives
        if (value := cache.get(self.loss)) is None:
            value = cache[self.loss] = self._compute_removable_loss(self._compute_null_scores())
        return value

    def _compute_null_scores(self) -> Array:
        """Return zeros, or the best constant if a link can put the mean at z = 0 arbitrarily far from y."""
        z = np.zeros(self.data.score_shape)
        if self.data.has_identity_link or self.loss.is_classification:
            return z
        return z + self.compute_best_intercept(z)

    def _compute_removable_loss(self, z: Array) -> float:
        if self.loss.has_zero_minimum:
            return self.compute_loss(z)
        y, scores = self.data.y, self.add_offset(z)
        with np.errstate(all="ignore"):  # z, or the y of surrogate rows, may be outside the loss's domain
            linear_gain = np.abs(self.compute_negative_gradient(z)).sum() * self.data.score_scale
            excesses = compute_excesses(self.loss, y, scores, self.loss.compute_value(y, scores))
            removable = np.fmin(_sum_weighted_rows(self.data.sample_weight, excesses), linear_gain)
        return float(removable) if removable > 0 else 0.0

    @cached_property
    def objective_floor(self) -> float:
        """Objectives below this are rounding error. A margin loss has none, as its null objective has C."""
        data = self.data
        if self.loss.has_margin:
            return 0.0
        if self.loss.intercept_cost:  # the loss and that cost cancel where the optimum is w = 0
            return (
                CANCELLATION_FLOOR * self.intercept_cost**2 * self._compute_small_square() / self.penalty.l2
            )
        if self.loss_lower_bound:  # the loss and its constants cancel at an exact fit
            # If y is far from zero, the floor stays below what the weights can gain over the intercept.
            center = select_quantile(data.y.ravel(), 0.5)
            spread = compute_spread(data.y.ravel(), center)
            fraction = (spread / max(abs(center), spread)) ** 2 if spread else 1.0
            return min(CANCELLATION_FLOOR, fraction) * self.null_objective
        if shifts_targets(self.model) or not data.has_identity_link:
            return EPS * self.null_objective
        # A large mean of y counts only for the digits that it takes.
        mean = np.average(data.y, axis=0, weights=data.sample_weight)
        with np.errstate(all="ignore"):  # the constant scores may be outside the loss's domain
            constant_loss = self.compute_loss(np.full(data.score_shape, mean))
        return EPS * (min(self.null_objective, constant_loss) + UNSHIFTED_FLOOR * self.null_objective)

    def _compute_small_square(self) -> float:
        """Return a squared length of the features that neither a far row nor a large column raises."""
        data = self.data
        if data.kernel:
            return float(np.median(data.kernel_matrix.diagonal))
        column_square = np.min(data.column_rms**2, where=data.column_rms > 0, initial=math.inf)
        return float(min(np.median(data.design.compute_row_squares()), column_square))

    # The penalty

    @cached_property
    def custom_form(self) -> ConicForm | None:
        """The Custom terms as a conic program. None if there are none, or if they have no exact one."""
        if not self.penalty.custom:
            return None
        from convexreg.problem.custom import build_conic_form  # imports cvxpy

        return build_conic_form(self.penalty, self.data)

    @property
    def has_zero_norm_bound(self) -> bool:
        """Whether a budget of zero leaves only the intercept to fit."""
        return self.penalty.l1_budget == 0 or self.penalty.l2_budget == 0

    def get_initial_solution(self) -> Solution:
        """Return the smallest weights that the bounds allow, with a zero intercept."""
        coef = np.zeros(self.data.coef_shape[::-1])
        if self.penalty.has_bounds:
            coef = self.penalty.compute_prox(coef, 0.0)
        if not self.output_shape:
            return Solution(coef)
        return Solution(np.ascontiguousarray(coef.T), np.zeros(self.output_shape))

    def _check_bounds_meet_budgets(self) -> None:
        w, penalty = self.get_initial_solution().coef.ravel(), self.penalty
        for name, minimum, budget in (
            ("‖w‖₁", np.abs(w).sum(), penalty.l1_budget),
            ("wᵀw", w @ w, penalty.l2_budget),
            ("‖w‖₀", np.count_nonzero(w), math.inf if penalty.max_nonzeros is None else penalty.max_nonzeros),
        ):
            if minimum > budget * (1 + BUDGET_TOLERANCE):
                raise NoSolutionError(
                    f"The constraints contradict each other: within the bounds {name} is at least "
                    f"{minimum:g}, but it may be at most {budget:g}."
                )


def _sum_weighted_rows(weights: Array, values: FloatOrArray) -> float:
    """Sum `values`, which have one entry per row or per row and output, with each row's weight."""
    return float((weights * (values.sum(axis=1) if getattr(values, "ndim", 0) == 2 else values)).sum())
