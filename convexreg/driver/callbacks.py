"""The argument of the user's `callback`."""

from functools import cached_property
from typing import Any

from convexreg._utils.arrays import Array
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.result import Certificate
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import UserCoordinates
from convexreg.solvers.base import IterationState


class CallbackState:
    """A solver's iterate, in the user's units. The solver does not change its arrays afterwards.

    Attributes
    ----------
    solver : str
        The name of the solver.
    iteration : int
        That solver's iterations so far, this one included.
    coef : ndarray of shape (features,) or (features, outputs), or None
        As on a Fit: None with a kernel.
    intercept : float or ndarray of shape (outputs,)
    dual : ndarray of shape (rows,), or None
        As on a Fit: α for an SVM. None if the method maintains no dual variables.
    pair : tuple of two int, or None
        After a pair step of SMO, the rows of X whose dual variables changed.
    classes : ndarray or None
        The labels of the two-class problem that is being solved.
    """

    def __init__(self, problem: Problem, solver: str, state: IterationState, tol: float) -> None:
        data = problem.data
        self._problem, self._tol = problem, tol
        self._solution = Solution(state.coef, state.intercept, state.dual)
        converted = UserCoordinates(problem).convert_solution(self._solution)
        self.solver = solver
        self.iteration = state.iteration
        self.coef: Array | None = None if data.kernel else converted.coef.copy()
        self.intercept: Any = converted.intercept
        self.dual = None if converted.dual is None else data.scatter_to_input_rows(converted.dual)
        self.pair = None if state.pair is None else tuple(data.row_indices[list(state.pair)].tolist())
        self.classes = data.classes

    @cached_property
    def certificate(self) -> Certificate:
        """The certificate of this iterate. It is computed on first use, by a pass over the rows."""
        return compute_certificate(self._problem, self._solution, self._tol)

    @property
    def objective(self) -> float:
        """The model's objective at this iterate, from `certificate`."""
        return self.certificate.primal

    def __repr__(self) -> str:
        return f"<CallbackState of {self.solver} at iteration {self.iteration}>"
