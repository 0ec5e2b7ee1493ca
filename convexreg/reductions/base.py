"""The contract of a reduction."""

from abc import ABC, abstractmethod

from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution


class Reduction[Reduced, ReducedSolution](ABC):
    """A transformation of a problem, together with the map of its solutions back to that problem.

    An instance is bound to one problem, and keeps whatever `invert` needs. A reduction proves nothing:
    the certificate grades the inverted solution.

    Parameters
    ----------
    problem : Problem
        The problem to transform.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def accepts(self) -> bool:
        """Return whether the reduction applies to `problem`. If not, `apply` must not be called."""
        return True

    @abstractmethod
    def apply(self) -> Reduced:
        """Return the transformed problem."""

    @abstractmethod
    def invert(self, solution: ReducedSolution) -> Solution:
        """Return the solution of `problem` that corresponds to a solution of the transformed problem."""
