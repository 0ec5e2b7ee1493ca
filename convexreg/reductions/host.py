"""The copy of a GPU's data to the host, for solvers that do not support the device."""

from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.base import Reduction


class HostCopy(Reduction[Problem, Solution]):
    """The same problem with X on the host. A kernel's values stay on their device."""

    def accepts(self) -> bool:
        return self.problem.data.on_host is not self.problem.data

    def apply(self) -> Problem:
        return Problem(self.problem.model, self.problem.data.on_host)

    def invert(self, solution: Solution) -> Solution:
        return solution  # solutions are always on the host
