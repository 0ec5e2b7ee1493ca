"""Ask the planned solvers for the members of a batch that they can solve at once, and grade those."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.progress import Progress
from convexreg._utils.threads import parallel_map
from convexreg.certificate.dispatch import certify_solutions
from convexreg.certificate.verdict import CertificateBatch
from convexreg.driver.planner import SolverChoice, plan_solvers
from convexreg.problem.batch import BatchTask, ProblemBatch, SolutionBatch
from convexreg.problem.grouping import group_indices
from convexreg.problem.model import Model
from convexreg.solvers.base import Solver, SolverOptions

type Recorder = Callable[[Any, CertificateBatch | None, str], None]


class _PlannedTask(NamedTuple):
    solver_name: str
    strengths: list[int]  # those of the batch that the task was planned for
    run: BatchTask


def run_batch_tasks(
    batch: ProblemBatch, solver: SolverChoice, options: SolverOptions, record: Recorder
) -> None:
    """Solve and grade members of `batch` in chunks, on all cores.

    Parameters
    ----------
    batch : ProblemBatch
    solver : str, Solver or callable
    options : SolverOptions
    record : callable
        Called in the worker threads with each chunk, its certificates and the solver's name. The certificates
        are None if the members can only be graded one at a time.
    """
    tasks = [
        task
        for strengths in group_indices(batch.models, _get_plan_key)
        for task in _plan_tasks(batch, strengths, solver, options)
    ]

    def run_task(number: int) -> None:
        name, strengths, run = tasks[number]
        for chunk in run():
            if len(strengths) < len(batch.models):
                own_strengths = np.array(strengths)[chunk.index.strengths]
                chunk = replace(chunk, index=chunk.index._replace(strengths=own_strengths))
            if isinstance(chunk, SolutionBatch) and chunk.row_coef is not None:
                chunk = replace(chunk, coef=chunk.row_coef @ batch.data.design)
            if len(chunk):
                record(chunk, certify_solutions(batch, chunk, options.tol), name)
        progress.update(number / len(tasks))

    with Progress("Solving") as progress:
        parallel_map(run_task, range(len(tasks)))


def _get_plan_key(model: Model) -> float | None:
    """Return a key that is equal for the models of a path that have the same loss and kinds of penalty."""
    strength = model.strength
    if strength and (strength.term is model.loss or strength.value in (0, math.inf)):
        return strength.value
    return None


def _plan_tasks(
    batch: ProblemBatch, strengths: list[int], solver: SolverChoice, options: SolverOptions
) -> list[_PlannedTask]:
    batch = batch.take_strengths(strengths)
    problem = batch.get_typical_problem()
    if problem.has_zero_norm_bound or problem.data.outliers:  # these need the reductions of `solve_problem`
        return []
    plan = plan_solvers(problem, solver)
    solvers: Iterable[Solver] = islice(plan, 1)
    if batch.left_out_rows is not None or batch.is_resampled:  # a method that is slow for one fit may pay off
        solvers = (
            each for each, _ in plan.candidates if _has_batch_method(each) and not each.check_support(problem)
        )
    for candidate in solvers:
        is_usable = candidate.supports_device or batch.data.device == "cpu"
        if is_usable and (tasks := candidate.plan_batch(batch, options)):
            return [_PlannedTask(candidate.name, strengths, task) for task in tasks]
    return []


def _has_batch_method(solver: Solver) -> bool:
    """Test this before `check_support`, which may import cvxpy."""
    return type(solver).plan_batch is not Solver.plan_batch
