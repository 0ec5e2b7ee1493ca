"""The certificate of one solution, from whichever statistics of the data suit it."""

from collections.abc import Mapping

from convexreg.certificate.linear import certify_linear_batch, supports_linear_batch
from convexreg.certificate.partitions import certify_row_sums
from convexreg.certificate.result import Certificate
from convexreg.certificate.single import GradingOptions, certify_solution
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution

MIN_MOMENT_ROWS = 500  # on fewer, reading the rows is faster than bounding the cross-products' rounding


def compute_certificate(
    problem: Problem,
    solution: Solution,
    tol: float,
    *,
    repair_dual: bool = True,
    multipliers: Mapping[str, float] | None = None,
    better_objective: float | None = None,
) -> Certificate:
    """Compute the objective of `solution`, a lower bound on the optimum, and the verdict.

    Parameters
    ----------
    problem : Problem
    solution : Solution
        In the coordinates of `problem.data`.
    tol : float
        The tolerance of the relative gap and of the decisive conditions.
    repair_dual : bool, default True
        If False, `solution.dual` must itself be feasible and optimal to `tol`.
    multipliers : mapping of str to float, optional
        Multipliers of the balls, keyed as in `Certificate.multipliers`, which must be optimal as given.
    better_objective : float, optional
        The objective of another feasible solution. Exceeding it by more than `tol` fails this one, even
        where no bound is known.

    Returns
    -------
    Certificate

    Raises
    ------
    ValueError
        If the data holds only surrogate rows that do not determine the loss, and `solution` has no sums
        over the real ones.
    """
    if problem.data.original_row_count and not problem.loss.is_least_squares:
        if solution.row_sums is None:
            raise ValueError(f"Surrogate rows cannot certify {problem.loss!r}; solution.row_sums is None.")
        return certify_row_sums(problem, solution, solution.row_sums, tol)
    if repair_dual and not multipliers and better_objective is None and _prefers_moments(problem, solution):
        batch = certify_linear_batch(problem, problem.penalty, solution.coef.copy(), solution.intercept, tol)
        if batch.ok:
            return batch.to_certificate()
    return certify_solution(
        problem, solution, GradingOptions(tol, repair_dual, multipliers, better_objective)
    )


def _prefers_moments(problem: Problem, solution: Solution) -> bool:
    data = problem.data
    if not (problem.loss.is_least_squares and data.prefers_gram_matrix):
        return False
    # Without a penalty or a dual point, the bound from the rows needs a Gram matrix too.
    needs_gram = problem.penalty.is_empty and (data.has_moments or solution.dual is None)
    is_cheaper = data.are_moments_free and len(data.y) > MIN_MOMENT_ROWS
    return (needs_gram or is_cheaper) and supports_linear_batch(problem)
