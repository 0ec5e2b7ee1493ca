"""Validate models on folds: plan the batches as jobs, and run them on all cores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.progress import Progress
from convexreg._utils.threads import TaskGroup, get_thread_count, limit_blas_threads, mark_as_worker
from convexreg.driver.planner import SolverChoice
from convexreg.errors import NoSolutionError
from convexreg.model_selection.compaction import drop_empty_columns
from convexreg.model_selection.leave_one_out import validate_leave_one_out
from convexreg.model_selection.sharing import SharedRows
from convexreg.model_selection.splits import Folds
from convexreg.model_selection.tasks import FoldResults, ValidationTask
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset
from convexreg.problem.grouping import group_by_path
from convexreg.problem.model import Model
from convexreg.solvers.base import SolverOptions

MAX_JOBS_PER_TASK = 64  # with more folds, a job takes several
MIN_PARALLEL_ROW_COUNT = 500  # smaller folds spend most of their time in the interpreter

type Job = Callable[[], FoldResults]
type TaskRunner = Callable[[list[ValidationTask]], list[FoldResults]]


def plan_jobs(task: ValidationTask) -> list[Job] | FoldResults:
    """Compute what the folds share, and return independent jobs; or the results, if one batch gives them."""
    if (dataset := drop_empty_columns(task.dataset, task.models)) is not task.dataset:
        task = replace(task, dataset=dataset, data=None)
    shared = SharedRows.from_task(task)
    if shared and task.folds.is_leave_one_out:
        with suppress(NoSolutionError):  # each fold records it against the one model
            if results := validate_leave_one_out(shared):
                return results
    build_fold = (shared or task).build_fold

    def run_job(numbers: list[int]) -> FoldResults:
        return FoldResults.join([task.solve_fold(build_fold(number)) for number in numbers])

    groups = np.array_split(np.arange(len(task.folds)), min(len(task.folds), MAX_JOBS_PER_TASK))
    return [partial(run_job, group.tolist()) for group in groups]


def validate_tasks(tasks: list[ValidationTask], n_jobs: int | None = None) -> list[FoldResults]:
    """Run the tasks on threads. BLAS runs on one thread, so the results do not depend on `n_jobs`."""
    with limit_blas_threads():
        planned = [plan_jobs(tasks[0])]
    if isinstance(planned[0], FoldResults) and len(tasks) == 1:
        return [planned[0]]
    from joblib import Parallel, delayed, effective_n_jobs

    worker_count = get_thread_count() if len(tasks[0].dataset) >= MIN_PARALLEL_ROW_COUNT else 1
    worker_count = effective_n_jobs(n_jobs) if n_jobs else worker_count
    is_saturated = min(worker_count, len(tasks) * len(tasks[0].folds)) >= get_thread_count()

    def run_job(index: int, fraction: float, job: Job) -> tuple[int, float, FoldResults]:
        with mark_as_worker() if is_saturated else nullcontext():
            return index, fraction, group.run(job)

    def iterate_jobs() -> Iterator[object]:
        """Plan lazily, so that only the running tasks hold their shared statistics."""
        for index, task in enumerate(tasks):
            jobs = group.run(plan_jobs, task) if index else planned.pop()
            if isinstance(jobs, FoldResults):
                results[index].append(jobs)
            else:
                yield from (delayed(run_job)(index, 1 / len(jobs), job) for job in jobs)

    results: list[list[FoldResults]] = [[] for _ in tasks]
    parallel = Parallel(
        worker_count, require="sharedmem", return_as="generator", pre_dispatch=worker_count + 1
    )
    with limit_blas_threads(), Progress("Validating") as progress, TaskGroup() as group:
        completed = 0.0
        for index, fraction, result in parallel(iterate_jobs()):
            results[index].append(result)
            completed += fraction
            progress.update(completed / len(tasks))
    return [FoldResults.join(task_results) for task_results in results]


def validate_models(
    models: Sequence[Model],
    dataset: Dataset,
    folds: Folds,
    solver: SolverChoice,
    options: SolverOptions,
    *,
    targets: Array | None = None,
    data: Data | None = None,
    run_tasks: TaskRunner = validate_tasks,
) -> FoldResults:
    """Return each model's scores on `folds.validation_rows`, from fits that did not see those rows.

    Parameters
    ----------
    models : sequence of Model
    dataset : Dataset
    folds : Folds
    solver : str, Solver or callable
    options : SolverOptions
    targets : ndarray of shape (rows, target_count), optional
        Several least-squares targets, of which `dataset.y` is any one. The feature steps must not read y.
    data : Data, optional
        `dataset` as prepared for `models`, which have no feature steps. A later fit can reuse its statistics.
    run_tasks : callable
        Runs one task for each group of models that differ in strength alone.
    """
    groups = group_by_path(models)
    tasks = [
        ValidationTask([models[index] for index in indices], dataset, folds, solver, options, targets, data)
        for indices in groups
    ]
    return FoldResults.merge(groups, run_tasks(tasks))
