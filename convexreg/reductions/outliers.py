"""Clipping of the targets that lie far in the linear tails of a robust loss."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from convexreg.problem.clipping import iterate_clipped_problems
from convexreg.problem.outliers import RESIDUAL_RADIUS, TARGET_RADIUS
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.base import Reduction

# The certificate's scale is smaller than the clipped objective, by up to the ratio of the two radii.
TOLERANCE_FACTOR = RESIDUAL_RADIUS / TARGET_RADIUS
MAX_SCORE_FRACTION = 0.25  # of the distance from the typical targets to a clipped one


class OutlierClipping(Reduction[Problem, Solution]):
    """The problem with its outlying targets clipped, which gives a solver well-scaled numbers.

    While each clipped target stays in the linear tail of its row's loss, the two objectives differ by a
    constant, so they have the same minimizer and the same dual solution.
    """

    def __init__(self, problem: Problem, clipped_problem: Problem) -> None:
        super().__init__(problem)
        self._clipped_problem = clipped_problem

    @classmethod
    def iterate_widening(cls, problem: Problem) -> Iterator[Self]:
        """Yield the clippings of `problem` to ever wider intervals. There are none without outliers."""
        for clipped_problem in iterate_clipped_problems(problem):
            if clipped_problem is not problem:
                yield cls(problem, clipped_problem)

    def apply(self) -> Problem:
        return self._clipped_problem

    def invert(self, solution: Solution) -> Solution:
        return solution

    def is_too_narrow(self, solution: Solution) -> bool:
        """Return whether a score of `solution` approaches a clipped target, which may then bind."""
        data, clipped_y = self.problem.data, self._clipped_problem.data.y
        assert data.outliers is not None
        is_clipped, center = clipped_y != data.y, data.outliers.center
        scores = data.compute_scores(solution.coef, solution.intercept)[is_clipped]
        distances = (clipped_y - self.problem.add_offset(np.full(len(clipped_y), center)))[is_clipped]
        return bool(((scores - center) / distances > MAX_SCORE_FRACTION).any())
