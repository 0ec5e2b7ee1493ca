"""Grade a solution that none of the built-in solvers gave."""

from dataclasses import replace

from convexreg.certificate.check import compute_certificate
from convexreg.driver.attempts import SolveLoop, attach_evidence
from convexreg.errors import UnsupportedError
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.results.outcome import SolveResult
from convexreg.solvers.base import SolverOptions

MAX_REFERENCE_TOL = 1e-7
REFERENCE_TOL_FACTOR = 0.1  # the reference solution's tol, relative to the one that it grades to


def grade_solution(
    problem: Problem,
    solution: Solution,
    options: SolverOptions,
    multipliers: dict[str, float] | None = None,
) -> SolveResult:
    """Return the certificate of `solution`, whose weights and intercept stay as they are.

    A dual point of the solution is graded as it stands. Without one the problem may be solved to find the
    optimal dual point, so that the gap measures only the error of the weights.

    Parameters
    ----------
    problem : Problem
    solution : Solution
        In the coordinates of `problem.data`.
    options : SolverOptions
    multipliers : dict, optional
        Lagrange multipliers of the balls, to be graded as they stand.

    Returns
    -------
    SolveResult
        Its solver is "manual", and its solution has the dual point that was found, if any.
    """

    def grade(candidate: Solution, better_objective: float | None = None) -> SolveResult:
        certificate = compute_certificate(
            problem,
            candidate,
            options.tol,
            repair_dual=solution.dual is None,
            multipliers=multipliers,
            better_objective=better_objective,
        )
        return SolveResult(candidate, certificate, "manual")

    if solution.dual is not None:
        return grade(solution)
    if problem.loss.is_smooth and not problem.penalty.custom and (result := grade(solution)).certificate.ok:
        return result
    tol = min(REFERENCE_TOL_FACTOR * options.tol, MAX_REFERENCE_TOL)
    try:
        reference = SolveLoop(problem, "auto", replace(options, tol=tol)).run()
    except UnsupportedError:
        return grade(solution)
    # Custom terms may have no finite bound. Then only a better objective can show that the weights are wrong.
    is_comparable = bool(problem.penalty.custom) and reference.certificate.ok
    return grade(
        attach_evidence(problem, solution, reference.solution),
        reference.certificate.primal if is_comparable else None,
    )
