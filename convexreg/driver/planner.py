"""Choose the solvers for a problem, and their order.

`Solver.check_support` says whether a solver can solve the problem, and `Solver.estimate_cost` whether it
should. The planner reads the problem and the solvers' declarations, and never the clock.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from convexreg.errors import InputError, UnsupportedError
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import UserProblem
from convexreg.results.outcome import SolverAttempt
from convexreg.solvers.base import Cost, CostLevel, Solver
from convexreg.solvers.conic import ConicSolver
from convexreg.solvers.conic.backends import get_installed_solver_names
from convexreg.solvers.registry import CONIC_SOLVER_NAMES, NATIVE_SOLVER_NAMES, get_solver

if TYPE_CHECKING:
    from typing_extensions import TypeIs  # Python 3.12's typing lacks it

type SolverFunction = Callable[[UserProblem], Solution]
type SolverChoice = str | Solver | SolverFunction

AUTO = "auto"


class Candidate(NamedTuple):
    """A solver and its estimated cost on a problem."""

    solver: Solver
    cost: Cost


class Plan:
    """The solvers to try on a problem. Iterating yields those that support it, the cheapest first.

    Support is checked only when a solver is next, because that check may import cvxpy. The order depends on
    `has_failed`, which the caller may set between two solvers.

    Attributes
    ----------
    candidates : list of Candidate
        The solvers in order of cost, whether or not they support the problem.
    has_failed : bool
        Whether the certificate has rejected a solution. Then the preferred fallback is next, and solvers of
        high cost are skipped.
    reason : str
        Why the solver that was last yielded was chosen.
    log : list of SolverAttempt
        The solvers that were passed over. The caller appends those that it runs.
    """

    def __init__(
        self, problem: Problem, candidates: list[Candidate], form: str | None, is_automatic: bool
    ) -> None:
        self.problem = problem
        self.is_automatic = is_automatic
        self.has_failed = False
        self.reason = ""
        self.log: list[SolverAttempt] = []
        self.candidates = candidates
        self._form = form

    def __iter__(self) -> Iterator[Solver]:
        pending, is_first = list(self.candidates), True
        while pending:
            if self.has_failed:
                pending.sort(key=lambda candidate: not candidate.solver.is_preferred_fallback)
            solver, cost = pending.pop(0)
            if (supported := self._select_if_supported(solver)) is None:
                continue
            if self.has_failed and cost.level is CostLevel.HIGH:
                self.log.append(SolverAttempt(solver.name, "skipped", cost.reason))
                continue
            self.reason = self._explain_choice(cost, is_first)
            is_first = False
            yield supported

    def build_unsupported_error(self) -> UnsupportedError:
        """Return the error for a plan that yielded no solver."""
        reasons = "; ".join(f"{attempt.solver}: {attempt.reason}" for attempt in self.log)
        subject = "No solver supports" if self.is_automatic else "This solver does not support"
        return UnsupportedError(f"{subject} {self.problem.model!r}. {reasons}.")

    def _select_if_supported(self, solver: Solver) -> Solver | None:
        reason = None
        if self._form is not None:
            forms = solver.list_forms(self.problem)
            if self._form in forms:
                solver = solver.select_form(self._form)
            else:
                reason = (
                    f"it has no {self._form} form of this model, only form={' or '.join(map(repr, forms))}"
                )
        if reason := reason or solver.check_support(self.problem):
            self.log.append(SolverAttempt(solver.name, "unsupported", reason))
            return None
        return solver

    def _explain_choice(self, cost: Cost, is_first: bool) -> str:
        if not self.is_automatic:
            return "it was requested"
        if not is_first:
            return "no earlier solution was certified"
        return cost.reason or "it is the first solver that supports the problem"


def plan_solvers(problem: Problem, solver: SolverChoice, form: str | None = None) -> Plan:
    """Return the solvers to try.

    Parameters
    ----------
    problem : Problem
    solver : str, Solver or callable
        "auto" plans all the solvers by cost. Any other solver is the whole plan, whatever its cost. A
        function is not a `Solver`, so its plan is empty.
    form : str, optional
        Restricts the plan to solvers that work on this form.
    """
    if not is_automatic(solver):
        candidates = [] if is_solver_function(solver) else [Candidate(resolve_solver(solver), Cost())]
        return Plan(problem, candidates, form, is_automatic=False)
    # A fit on a GPU must work where cvxpy is not installed.
    names = NATIVE_SOLVER_NAMES + CONIC_SOLVER_NAMES if problem.data.device == "cpu" else NATIVE_SOLVER_NAMES
    candidates = [Candidate(each, each.estimate_cost(problem)) for each in map(get_solver, names)]
    candidates.sort(key=lambda candidate: candidate.cost.level)
    return Plan(problem, candidates, form, is_automatic=True)


def is_automatic(solver: SolverChoice) -> bool:
    """Return whether `solver` is "auto"."""
    return isinstance(solver, str) and solver.lower() == AUTO


def is_solver_function(solver: SolverChoice) -> "TypeIs[SolverFunction]":
    """Return whether `solver` is a function from a `UserProblem` to a `Solution`."""
    return callable(solver) and not isinstance(solver, Solver | type)


def resolve_solver(solver: str | Solver) -> Solver:
    """Return the Solver for a name in either letter case: one of ours, or any installed cvxpy solver."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, type):
        raise InputError(f"solver must be an instance, such as {solver.__name__}(), not the class itself.")
    name = solver.lower() if isinstance(solver, str) else None
    if name in NATIVE_SOLVER_NAMES or name in CONIC_SOLVER_NAMES:
        return get_solver(name)
    installed_names = get_installed_solver_names()
    if name in installed_names:
        return ConicSolver(name)
    names = list(dict.fromkeys([AUTO, *NATIVE_SOLVER_NAMES, *CONIC_SOLVER_NAMES, *installed_names]))
    raise InputError(f"solver must be one of {names}, a Solver or a function; got solver={solver!r}.")
