"""A kernel problem as the linear problem on the kernel's explicit features.

A sum of kernel values loses the digits that cancel in it: under a polynomial kernel on raw columns, or under
an RBF kernel that is nearly constant. The features keep those digits.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from convexreg._utils.arrays import EPS
from convexreg.operators.kernel.explicit import FeatureMap
from convexreg.operators.kernel.functions import RBF, Polynomial
from convexreg.problem.dataset import Dataset
from convexreg.problem.preparation import prepare_data
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.base import Reduction
from convexreg.reductions.coordinates import UserCoordinates, compute_dual_point

MAX_FEATURES = 100_000
MAX_ENTRIES = 25_000_000
MAX_SERIES_COLUMNS = 20  # of X, for the Taylor series of an RBF kernel
TRUNCATION_ERROR = 1e-3 * EPS  # of that series, relative to a typical score


class ExplicitFeatureReduction(Reduction[Problem, Solution]):
    """The linear problem on all the monomials of a polynomial kernel, or on an RBF kernel's Taylor series."""

    def accepts(self) -> bool:
        return self.feature_map is not None

    @cached_property
    def feature_map(self) -> FeatureMap | None:
        """The kernel's features, or None if it has none or too many."""
        problem, data = self.problem, self.problem.data
        if (
            not isinstance(data.kernel, RBF | Polynomial)
            or problem.has_zero_norm_bound
            or problem.intercept_cost
            or data.device != "cpu"
        ):
            return None
        if isinstance(data.kernel, RBF) and (
            problem.model.has_hard_margin or data.is_subproblem or data.design.shape[1] > MAX_SERIES_COLUMNS
        ):
            return None
        feature_map = FeatureMap.from_kernel(data.kernel, data.design.matrix, self._bound_series_remainder())
        if feature_map is None or feature_map.feature_count > min(MAX_FEATURES, MAX_ENTRIES / len(data.y)):
            return None
        return feature_map

    def apply(self) -> Problem:
        return self._linear_problem

    def invert(self, solution: Solution, ball_multiplier: float = 0.0) -> Solution:
        """Return the weights of the rows' kernel functions, as accurately as float64 represents them.

        `ball_multiplier` is the Lagrange multiplier of the model's L2 ball, if it has one.
        """
        linear = self._linear_problem
        theta = np.clip(compute_dual_point(linear, solution), *linear.dual_bounds)
        if lam := linear.penalty.l2 + ball_multiplier:
            coef = theta / (2 * lam)
        else:
            coef = np.linalg.lstsq(linear.data.design.to_dense().T, solution.coef)[0]
        intercept = UserCoordinates(linear).convert_solution(solution).intercept
        return Solution(coef, intercept - self.problem.data.y_origin, theta)

    @cached_property
    def _linear_problem(self) -> Problem:
        assert self.feature_map is not None
        data, model = self.problem.data, self.problem.model.replace(kernel=None, features=None)
        dataset = Dataset.from_arrays(
            self.feature_map(data.design.matrix), data.y, data.sample_weight, offset=data.offset
        )
        linear_data = prepare_data(model, dataset)
        return Problem(model, replace(linear_data, y_origin=data.y_origin + linear_data.y_origin))

    def _bound_series_remainder(self) -> float:
        """Return the remainder of K(x, x) that changes no score's last bit, at the largest optimal wᵀw."""
        problem, data, lam = self.problem, self.problem.data, self.problem.penalty.l2
        max_square_norm = problem.penalty.l2_budget
        if lam:
            max_decrease = problem.compute_loss(np.zeros_like(data.y)) - problem.loss_lower_bound
            max_square_norm = min(max_square_norm, max_decrease / lam)
        # The magnitude of outliers enters neither the scores nor w = Σ θᵢΦ(xᵢ) / 2λ, where ‖Φ‖ ≤ 2.
        if lam and data.outliers:
            max_dual_sum = np.abs(problem.dual_bounds).max(axis=0).sum()
            max_square_norm = min(max_square_norm, (max_dual_sum / lam) ** 2)
        score_scale = data.outliers.spread if data.outliers else data.score_scale
        return (TRUNCATION_ERROR * score_scale) ** 2 / max(max_square_norm, 1e-100)
