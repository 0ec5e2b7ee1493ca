"""The result of solving one problem, before it is expressed in the user's units."""

import math
from typing import NamedTuple

from convexreg.certificate.result import Certificate
from convexreg.problem.solution import Solution
from convexreg.results.predictor import Predictor


class SolverAttempt(NamedTuple):
    """One entry of `Fit.solver_log`.

    Attributes
    ----------
    solver : str
        The solver's name.
    outcome : str
        The verdict on its best solution ("optimal", "kkt" or "failed"), or "no solution" if it gave none.
        A solver that did not run is "unsupported" if it cannot solve the problem, and otherwise "skipped".
    reason : str
        Why it ran, or why it did not.
    gap : float
        The relative duality gap of its best solution, or NaN.
    iteration_count : int
        The solver's iterations. A direct method counts its factorizations.
    """

    solver: str
    outcome: str
    reason: str
    gap: float = math.nan
    iteration_count: int = 0

    def __str__(self) -> str:
        figures = "" if math.isnan(self.gap) else f", gap {self.gap:.1e}, {self.iteration_count} iterations"
        return f"{self.solver}: {self.outcome}{figures} ({self.reason})"


class SolveResult(NamedTuple):
    """A solution with its certificate.

    Attributes
    ----------
    solution : Solution
        In the coordinates of the problem's data.
    certificate : Certificate
    solver : str
        The name of the solver that gave the solution.
    log : tuple of SolverAttempt
        Empty if the solver solved the problem as a member of a batch.
    explicit : Predictor or None
        The weights of the kernel's explicit features, if the problem was solved on those.
    iteration_count : int
        The iterations of all the solvers that ran.
    """

    solution: Solution
    certificate: Certificate
    solver: str
    log: tuple[SolverAttempt, ...] = ()
    explicit: Predictor | None = None
    iteration_count: int = 0

    @property
    def attempts(self) -> tuple[SolverAttempt, ...]:
        """`log`, or the one entry that describes a member of a batch."""
        if self.log:
            return self.log
        verdict, gap = self.certificate.verdict, self.certificate.gap
        return (SolverAttempt(self.solver, verdict, "it solved a batch", gap, self.iteration_count),)
