"""The conformance check for a user's solver."""

from collections.abc import Iterable

from convexreg.api.solving import solve
from convexreg.driver.planner import SolverChoice
from convexreg.errors import SolverError, UnsupportedError
from convexreg.problem.model import Model
from convexreg.testing.bank import iterate_problems


def check_solver(
    solver: SolverChoice, models: Iterable[Model] | None = None, *, tol: float = 1e-6
) -> list[str]:
    """Assert that a solver's solutions are certified on a bank of small problems.

    Each model is solved on dense rows, on weighted rows and, unless it has a kernel, on shifted columns, on
    sparse rows and on more columns than rows. A problem that the solver does not support is skipped: a
    `Solver` says so in `check_support`, and a function raises `UnsupportedError` or `NotImplementedError`.

    Parameters
    ----------
    solver : Solver, callable or str
        As for `solve`.
    models : iterable of Model, optional
        The models to solve. The default covers the built-in losses, regularizers, kernels and intercepts.
        Parameters per column must have 5 entries.
    tol : float, default=1e-6
        The relative duality gap to certify.

    Returns
    -------
    list of str
        The names of the problems that were solved.

    Raises
    ------
    AssertionError
        If the solver supports none of the problems, or fails on any. The message lists every failure.
    """
    __tracebackhide__ = True  # pytest then reports the caller's line
    solved, failures, last_refusal = [], [], None
    for name, model, X, y, sample_weight in iterate_problems(
        [models] if isinstance(models, Model) else models
    ):
        try:
            fit = solve(model, X, y, sample_weight=sample_weight, solver=solver, tol=tol, strict=False)
        except UnsupportedError as error:
            last_refusal = error
        except SolverError as error:
            failures.append(f"{name}: {error}")
        else:
            if fit.certificate.ok:
                solved.append(name)
            else:
                failures.append(f"{name}: {fit.certificate.summary()}")
    if failures:
        heading = f"The solver failed on {len(failures)} of {len(failures) + len(solved)} supported problems:"
        raise AssertionError("\n".join([heading, *failures]))
    if not solved:
        raise AssertionError("The solver supports none of the problems.") from last_refusal
    return solved
