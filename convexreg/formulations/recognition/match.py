"""What recognition returns: a model with its data, and the map from its solutions to the cvxpy problem's."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexreg._utils.arrays import Array
from convexreg.formulations.recognition.elimination import ReducedProgram
from convexreg.formulations.recognition.terms import is_uniform
from convexreg.formulations.recognized import RecognizedProblem

PROBE_COUNT = 2  # of feasible points. The first one determines the objective's constant


class ModelSolution(NamedTuple):
    """The parts of a Fit that determine the cvxpy problem's solution. They mean what they do on a Fit."""

    coef: Any
    intercept: float
    dual: Any
    multipliers: Mapping[str, float]
    objective: float


class Probe(NamedTuple):
    """A point, and what the model says of it.

    `objective` is in the problem's units, up to a constant, and `violation_count` is the number of violated
    hard margins. At a point outside the model's bounds or balls both are None.
    """

    values: dict[cp.Variable, Array]
    objective: float | None = None
    violation_count: int | None = None


class Match(ABC):
    """A cvxpy problem that has the same solutions as `recognized`.

    Attributes
    ----------
    program : ReducedProgram
    recognized : RecognizedProblem
    failure_status : str or None
        The problem's cvxpy status if the model has no solution. None if the infimum is then not attained.
    objective_constant : float
        What `convert_objective` leaves out. It is known once the match is verified.
    """

    program: ReducedProgram
    recognized: RecognizedProblem
    failure_status: str | None
    objective_constant: float

    def recover_solution(self, solution: ModelSolution) -> cp.reductions.Solution:
        """Return the problem's solution, whose status and value are still to be set."""
        values = {variable.id: value for variable, value in self.recover_values(solution).items()}
        duals = {constraint.id: value[()] for constraint, value in self.recover_duals(solution).items()}
        return cp.reductions.Solution(cp.OPTIMAL, math.nan, values, duals, {})

    @abstractmethod
    def recover_values(self, solution: ModelSolution) -> dict[cp.Variable, Array]:
        """Return the value of each of the problem's variables."""

    @abstractmethod
    def recover_duals(self, solution: ModelSolution) -> dict[cp.Constraint, Array]:
        """Return the dual value of each of the problem's constraints, in cvxpy's sign convention."""

    @abstractmethod
    def convert_objective(self, objective: float) -> float:
        """Return the problem's objective, up to a constant, where the model's is `objective`."""

    @abstractmethod
    def iterate_probes(self, generator: np.random.Generator) -> Iterator[Probe]:
        """Yield random points, evaluated from `recognized` alone."""


def normalize_weights(weights: Array) -> tuple[float, Array | None]:
    """Return a factor and the sample weights that it multiplies, which are None if they would all be 1."""
    return (float(weights[0]), None) if is_uniform(weights) and weights[0] > 0 else (1.0, weights)
