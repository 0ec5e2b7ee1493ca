"""Ask Clarabel why a problem has no solution. cvxpy is imported only then."""

from contextlib import suppress

from convexreg._utils.threads import suppress_warnings
from convexreg.formulations.support import check_form_support
from convexreg.problem.problem import Problem
from convexreg.reductions.design import select_design_reduction


def find_conflicting_constraints(problem: Problem) -> list[str]:
    """Return the names of the constraints if Clarabel finds them infeasible, and else an empty list."""
    if _solve_primal(problem, with_objective=False) != "infeasible":
        return []
    from convexreg.formulations.forms import TextbookForm

    return list(TextbookForm(problem, "primal").constraints)


def is_unbounded(problem: Problem) -> bool:
    """Return whether Clarabel finds a direction in which the objective falls without limit."""
    return _solve_primal(problem, with_objective=True) == "unbounded"


def _solve_primal(problem: Problem, with_objective: bool) -> str | None:
    """Return Clarabel's status, or None if there is none."""
    import cvxpy as cp

    from convexreg.formulations.forms import ScaledForm

    if check_form_support(problem, "primal"):
        return None
    reduction = select_design_reduction(problem)
    program = ScaledForm(reduction, reduction.apply(), "primal").problem
    if not with_objective:
        program = cp.Problem(cp.Minimize(0), program.constraints)
    with suppress(cp.SolverError), suppress_warnings():
        program.solve(cp.CLARABEL)
    return program.status
