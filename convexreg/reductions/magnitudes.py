"""The expected magnitudes of a problem's unknowns and objective, by which a conic program is equilibrated."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.problem.problem import Problem
from convexreg.reductions.design import Design

UNSCALED_OBJECTIVE_RANGE = 1.0, 1e4
SCALED_OBJECTIVE = 100.0  # conic solvers have absolute tolerances, so they are most accurate well above 1


class Magnitudes(NamedTuple):
    """Estimates from the data alone.

    Attributes
    ----------
    coef : ndarray of shape (features,)
    score : float
        Of the scores and the intercept.
    objective : float
    """

    coef: Array
    score: float
    objective: float

    @classmethod
    def from_design(cls, problem: Problem, design: Design, objective: float | None = None) -> Magnitudes:
        """Estimate the magnitudes. `objective` is the optimal one, if an earlier solve has shown it."""
        data, penalty = problem.data, problem.penalty
        column_rms = np.sqrt(design.Z.compute_column_squares(design.sample_weight) / data.total_weight)
        from_scores = data.score_scale / np.where(column_rms > 0, column_rms, 1.0)
        objective = objective or problem.null_objective
        objective = objective or float(np.median(penalty.compute_value(from_scores[:, None]))) or 1.0
        with np.errstate(divide="ignore"):
            from_penalties = np.minimum(
                np.sqrt(np.divide(objective, penalty.l2)), np.divide(objective, penalty.l1)
            )
        radius = min(penalty.l1_budget, math.sqrt(penalty.l2_budget))
        from_constraints = np.minimum(radius, np.maximum(-penalty.lower, penalty.upper))
        coef = np.minimum(from_scores, from_penalties)
        coef = np.minimum(coef, np.where(from_constraints > 0, from_constraints, np.inf))
        return cls(np.maximum(coef, np.maximum(penalty.lower, -penalty.upper)), data.score_scale, objective)

    @property
    def objective_unit(self) -> float:
        """The divisor of the objective."""
        lower, upper = UNSCALED_OBJECTIVE_RANGE
        return 1.0 if lower <= self.objective <= upper else self.objective / SCALED_OBJECTIVE
