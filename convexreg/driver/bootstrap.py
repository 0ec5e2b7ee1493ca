"""Solve one model on bootstrap resamples of its rows, as a batch."""

from dataclasses import replace

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.driver.batch import solve_batch
from convexreg.driver.diagnosis import check_certified
from convexreg.driver.planner import SolverChoice
from convexreg.errors import NoSolutionError
from convexreg.problem.batch import ProblemBatch
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.resamples import Resamples
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import convert_coef
from convexreg.results.batch import BatchResult
from convexreg.results.bootstrap import Bootstrap
from convexreg.results.building import build_fit
from convexreg.results.coefficients import compose_trailing_scalings
from convexreg.results.entries import stack_coefs
from convexreg.solvers.base import SolverOptions


def solve_resamples(
    model: Model, data: Data, counts: Array, solver: SolverChoice, options: SolverOptions
) -> Bootstrap:
    """Solve a model without a kernel on all rows, and from that solution on each resample.

    Parameters
    ----------
    model : Model
    data : Data
    counts : ndarray of shape (resample_count, rows)
        How often each resample has each row of `data`.
    solver : str, Solver or callable
    options : SolverOptions
    """
    full = solve_batch(ProblemBatch(data, [model]), solver, options)
    check_certified(fit := full.build_fit(0), options)
    parts = [_solve_part(full, part, counts, solver, options) for part in range(full.batch.shape[0])]
    coefs, intercepts, gaps = zip(*parts, strict=True)
    coef, intercept = (
        np.stack(each, axis=-1) if data.is_multiclass else each[0] for each in (coefs, intercepts)
    )
    center, scale = compose_trailing_scalings(data.pipeline)
    coef = coef / (scale if coef.ndim == 2 else scale[:, None])
    return Bootstrap(fit, coef, intercept - np.tensordot(center, coef, (0, 1)), np.max(gaps, axis=0))


def _solve_part(
    full: BatchResult, part: int, counts: Array, solver: SolverChoice, options: SolverOptions
) -> tuple[Array, Array, Array]:
    """Return the weights, intercepts and gaps of one two-class part, or of the whole problem."""
    problem, start = full.batch.get_problem(part, 0), full.get_result(0, part).solution
    data, rows = problem.data, full.batch.data.row_indices.searchsorted(problem.data.row_indices)
    batch = ProblemBatch(data, [problem.model], Resamples(data, counts.take(rows, axis=1)))
    try:
        result = solve_batch(
            batch, solver, replace(options, warm_start=Solution(start.coef, start.intercept))
        )
    except NoSolutionError as error:
        raise NoSolutionError(f"A bootstrap resample has no solution. {error}") from error
    if not result.is_certified.all():
        index = int(result.is_certified.argmin())
        check_certified(build_fit(batch.get_problem(index, 0), result.get_result(0, index)), options)
    return *convert_coef(data, *stack_coefs(result.entries[:, 0], data)), result.gaps[:, 0]
