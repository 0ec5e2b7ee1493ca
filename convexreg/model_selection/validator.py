"""The interface through which the search reaches the rows, whether they are in memory or on Dask."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.driver.diagnosis import check_certified
from convexreg.driver.planner import SolverChoice
from convexreg.model_selection.candidates import Candidate
from convexreg.model_selection.evaluation import Estimate
from convexreg.model_selection.metrics import Metric
from convexreg.model_selection.result import ValidationOutputs
from convexreg.problem.model import Model
from convexreg.results.fit import Fit
from convexreg.solvers.base import SolverOptions


@dataclass(frozen=True)
class SelectionConfig:
    """The arguments of `select` that do not depend on the rows."""

    candidates: list[Candidate]
    cv: Any
    metric: Metric
    rule: str
    solver: SolverChoice
    options: SolverOptions


class CandidateResult(NamedTuple):
    """The validation of one candidate. `gap` is the largest of its folds, and NaN for an estimator."""

    candidate: Candidate
    estimate: Estimate
    gap: float
    failure: str = ""

    @classmethod
    def from_failure(cls, candidate: Candidate, fold_count: int, gap: float, failure: str) -> CandidateResult:
        return cls(candidate, Estimate(np.inf, np.inf, np.full(fold_count, np.nan)), gap, failure)


def unpack_results(results: list[CandidateResult]) -> tuple[list[Candidate], Array, Array]:
    """Return the candidates, their errors and their standard errors."""
    errors, std_errors = np.array([result.estimate[:2] for result in results]).T
    return [result.candidate for result in results], errors, std_errors


class Validator(ABC):
    """Validates and fits candidates on one set of rows and folds."""

    def __init__(self, config: SelectionConfig) -> None:
        self.config = config

    @abstractmethod
    def validate_candidates(self, candidates: list[Candidate]) -> list[CandidateResult]:
        """Return a result for each candidate. One candidate's failure does not affect the others."""

    @abstractmethod
    def solve_models(self, models: list[Model], fold: int | None = None) -> list[Fit]:
        """Fit models that share their feature steps, on all rows or on the training rows of `fold`."""

    def fit_candidate(self, candidate: Candidate, fold: int | None = None) -> Any:
        """Fit one candidate as `solve_models` does. Raises NotCertifiedError if it is not certified."""
        (fit,) = self.solve_models([candidate], fold)
        check_certified(fit, self.config.options)
        return fit

    def get_outputs(self, index: int) -> ValidationOutputs | None:
        """Return the per-row outputs of the `index`-th candidate validated so far, if they are kept."""
        return None
