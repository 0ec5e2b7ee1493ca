"""The range of lam over which the scores change, by search, for penalties that have no formula for it."""

import math
from contextlib import suppress

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import NoSolutionError
from convexreg.model_selection.grid_source import GridSource
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem

MAX_DECADES = 12  # in each direction from the initial lam
MAX_WEAKER_DECADES = 8  # below the first change; on separable classes the scores never stop growing
DEFAULT_RANGE_DECADES = 3  # if no lam changes the scores
MIN_SCORE_CHANGE = 1e-3  # relative to the data's score scale
BISECTION_TOLERANCE = math.log10(1.02)


class StrengthSearch:
    """Compares the scores of `model` at lam = `initial_lam`·10^exponent."""

    def __init__(self, model: Model, data: Data, source: GridSource, initial_lam: float) -> None:
        self.model, self.data, self.source, self.initial_lam = model, data, source, initial_lam
        self._scores: dict[float, Array | None] = {}

    def find_range(self) -> tuple[float, float]:
        """Return the lams above which and below which a factor of ten leaves the scores unchanged."""
        exponents = sorted(range(-MAX_DECADES, MAX_DECADES), key=abs)
        low = next((exponent for exponent in exponents if self._scores_differ(exponent, exponent + 1)), None)
        if low is None:
            return self.initial_lam, self._get_lam(-DEFAULT_RANGE_DECADES)
        high = low + 1
        while high < MAX_DECADES and self._scores_differ(high, high + 1):
            high += 1
        min_exponent = min(low, 0) - MAX_WEAKER_DECADES
        while low > min_exponent and self._scores_differ(low - 1, low):
            low -= 1
        return self._bisect(high - 1, high, reference=high), self._get_lam(low)

    def find_first_change(self) -> float:
        """Return the least lam below `initial_lam` at which the scores still equal those at `initial_lam`."""
        if self._scores_differ(-0.01, 0):
            return self.initial_lam
        exponents = range(-1, -MAX_DECADES - 1, -1)
        changed = next((exponent for exponent in exponents if self._scores_differ(exponent, 0)), None)
        return self.initial_lam if changed is None else self._bisect(changed, changed + 1, reference=0)

    def _bisect(self, changed: float, unchanged: float, reference: float) -> float:
        while unchanged - changed > BISECTION_TOLERANCE:
            middle = (changed + unchanged) / 2
            if self._scores_differ(middle, reference):
                changed = middle
            else:
                unchanged = middle
        return self._get_lam(unchanged)

    def _get_lam(self, exponent: float) -> float:
        return self.initial_lam * 10.0**exponent

    def _scores_differ(self, exponent: float, other_exponent: float) -> bool:
        """A lam at which no solution is certified counts as no change, which ends the search there."""
        scores, other_scores = self._compute_scores(exponent), self._compute_scores(other_exponent)
        if scores is None or other_scores is None:
            return False
        return bool(np.abs(scores - other_scores).max() > MIN_SCORE_CHANGE * self.data.score_scale)

    def _compute_scores(self, exponent: float) -> Array | None:
        if exponent not in self._scores:
            self._scores[exponent] = None
            problem = Problem(self.model.with_strength(self._get_lam(exponent)), self.data)
            with suppress(NoSolutionError):
                result = self.source.solve_problem(problem)
                if result.certificate.ok:
                    solution = result.solution
                    self._scores[exponent] = self.data.compute_scores(solution.coef, solution.intercept)
        return self._scores[exponent]
