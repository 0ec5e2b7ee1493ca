"""Solve a batch: as much as possible by the planned solver at once, and the rest one problem at a time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.progress import Progress
from convexreg._utils.threads import parallel_map
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.verdict import CertificateBatch
from convexreg.driver.diagnosis import check_certified, check_minimizer_exists, may_lack_minimizer
from convexreg.driver.loop import solve_problem
from convexreg.driver.planner import SolverChoice
from convexreg.driver.tasks import run_batch_tasks
from convexreg.preprocessing.base import FeatureStep
from convexreg.problem.batch import ProblemBatch, SolutionBatch
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset
from convexreg.problem.grouping import group_by_path, map_groups, ungroup
from convexreg.problem.model import Model
from convexreg.problem.preparation import get_data_key, prepare_data
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.classes import decompose_classes
from convexreg.reductions.targets import TargetDecomposition
from convexreg.results.batch import BatchResult
from convexreg.results.building import build_fit
from convexreg.results.entries import GradedChunk, to_entries
from convexreg.results.fit import Fit
from convexreg.results.outcome import SolveResult
from convexreg.results.path import Path
from convexreg.results.stack import FitStack
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.box import DualBox

MIN_FITS_TO_CACHE_KERNEL = 4
MIN_PARALLEL_ROW_COUNT = 1000  # smaller problems spend most of their time in the interpreter


def solve_batch(
    batch: ProblemBatch, solver: SolverChoice, options: SolverOptions, form: str | None = None
) -> BatchResult:
    """Solve and grade every member of a batch of targets × strengths.

    More than two classes under a two-class loss become the target axis.

    Parameters
    ----------
    batch : ProblemBatch
        Without left-out rows, for which see `driver.leave_one_out`.
    solver : str, Solver or callable
    options : SolverOptions
        Its `warm_start` is for the first strength.
    form : str, optional
        The formulation to solve.

    Raises
    ------
    NoSolutionError
        If any member has no minimizer.
    """
    if batch.data.is_multiclass:
        batch = replace(decompose_classes(batch.problems[0]).apply(), models=batch.models)
    elif batch.data.kernel and len(batch.models) >= MIN_FITS_TO_CACHE_KERNEL:
        batch.data.kernel_matrix.try_cache()
    result = BatchResult(batch)
    if result.entries.size > 1 and form is None and options.callback is None:
        run_batch_tasks(batch, solver, options, partial(_record_chunk, result, options.tol))
    if batch.targets is None:
        _solve_remaining_strengths(result, solver, options, form)
    else:
        _solve_remaining_targets(result, solver, options, form)
    return result


def solve_models(
    models: Sequence[Model], data: Data, solver: SolverChoice, options: SolverOptions, form: str | None = None
) -> list[Fit]:
    """Return a fit for each of `models`, which share `data`. Those that differ in strength are one batch."""
    if len(models) == 1 and not data.is_multiclass:  # a batch of one has nothing to share
        problem = Problem(models[0], data)
        return [build_fit(problem, solve_problem(problem, solver, options, form))]

    def solve_group(indices: list[int]) -> list[Fit]:
        result = solve_batch(ProblemBatch(data, [models[index] for index in indices]), solver, options, form)
        return result.build_fits()

    groups = group_by_path(models)
    return ungroup(groups, map(solve_group, groups))


def solve_path(
    models: Sequence[Model], dataset: Dataset, solver: SolverChoice, options: SolverOptions
) -> Path:
    """Return a fit for each of `models`. Those with the same features and kernel share their `Data`."""
    prepared_data: dict[Hashable, Data] = {}

    def solve_group(group: list[Model]) -> list[Fit]:
        data = prepare_data(group[0], dataset)
        if not all(isinstance(step, FeatureStep) for step in group[0].features):
            prepared_data[get_data_key(group[0])] = data.drop_caches()
        return solve_models(group, data, solver, options)

    return Path(map_groups(models, get_data_key, solve_group), dataset, prepared_data)


def solve_targets(
    model: Model, data: Data, Y: Array, solver: SolverChoice, options: SolverOptions
) -> FitStack:
    """Return the least-squares fits of `model` to each column of `Y`.

    Parameters
    ----------
    model : Model
        Its feature steps must not read y.
    data : Data
        Prepared for any column of `Y`.
    Y : ndarray of shape (rows, targets)
    solver : str, Solver or callable
    options : SolverOptions

    Raises
    ------
    NotCertifiedError
        If any fit is not certified.
    """
    batch = TargetDecomposition(Problem(model, data), Y).apply()
    result = solve_batch(batch, solver, options)
    fits = result.stack_fits(0)
    if not result.is_certified.all():
        check_certified(fits[int(result.is_certified.argmin())], options)
    return fits


def _record_chunk(
    result: BatchResult, tol: float, chunk: SolutionBatch, certificates: CertificateBatch | None, solver: str
) -> None:
    """Store a chunk, and give the members that the batch's bound did not certify the full certificate."""
    batch, (targets, strengths, _) = result.batch, chunk.index
    if certificates is not None:
        result.entries[targets, strengths] = to_entries(GradedChunk(chunk, certificates, solver))
    if batch.data.is_multiclass:  # its solutions are padded, and a rejected one is cheap to solve again
        return
    if result.is_certified[targets, strengths].all():
        return
    members = np.column_stack(np.broadcast_arrays(targets, strengths, chunk.iteration_count))
    for position in np.flatnonzero(~result.is_certified[targets, strengths]).tolist():
        (target, strength, iteration_count), solution = members[position].tolist(), chunk[position]
        certificate = compute_certificate(batch.get_problem(target, strength), solution, tol)
        graded = SolveResult(solution, certificate, solver, iteration_count=iteration_count)
        result.entries[target, strength] = to_entries(graded)


def _solve_remaining_targets(
    result: BatchResult, solver: SolverChoice, options: SolverOptions, form: str | None
) -> None:
    """Solve each target's uncertified strengths as a path."""
    batch, targets = result.batch, result.batch.targets
    assert targets is not None
    if result.is_certified.all():
        return
    remaining = np.flatnonzero(~result.is_certified.all(axis=1)).tolist()

    def solve_target(target: int) -> None:
        strengths = np.flatnonzero(~result.is_certified[target]).tolist()
        path = ProblemBatch(targets.get_data(target), [batch.models[strength] for strength in strengths])
        result.entries[target, strengths] = solve_batch(path, solver, options, form).entries[0]
        progress.update(target / len(targets))

    with Progress("Solving for each class or target") as progress:
        if len(batch.data.y) >= MIN_PARALLEL_ROW_COUNT and options.callback is None:
            parallel_map(solve_target, remaining)
        else:
            for target in remaining:
                solve_target(target)


def _solve_remaining_strengths(
    result: BatchResult, solver: SolverChoice, options: SolverOptions, form: str | None
) -> None:
    """Solve the uncertified members in order, each from its rejected solution or from the member before."""
    problems, entries = result.batch.problems, result.entries[0]
    is_unchecked = ~entries["is_certified"] | may_lack_minimizer(problems[0])
    with Progress("Solving the path") as progress:
        for strength in np.flatnonzero(is_unchecked).tolist():
            problem, warm_start = problems[strength], None if strength else options.warm_start
            if entries["source"][strength] is not None:
                warm_start, certificate, *_ = result.get_result(strength)
                if certificate.ok or certificate.basis == "search":  # a search is not worth repeating
                    check_minimizer_exists(problem, warm_start, certificate)
                    continue
            elif strength and entries["is_certified"][strength - 1]:
                previous = result.get_result(strength - 1).solution
                warm_start = _extrapolate_warm_start(previous, problems[strength - 1], problem)
            own_options = (
                options if warm_start is options.warm_start else replace(options, warm_start=warm_start)
            )
            entries[strength] = to_entries(solve_problem(problem, solver, own_options, form))
            progress.update(strength / len(problems))


def _extrapolate_warm_start(solution: Solution, old: Problem, new: Problem) -> Solution:
    """Move the dual variables that are at a bound to the new bound, as C grows along a path."""
    if solution.dual is None or old.loss == new.loss or new.loss.is_smooth or new.model.has_hard_margin:
        return solution
    (lower, upper), theta = old.dual_bounds, solution.dual
    increase = np.select([theta == lower, theta == upper], new.dual_bounds, theta) - theta
    if new.data.has_free_intercept and np.isfinite(total := increase.sum()):
        # Hold back the first variables on the side with the larger sum, so that Σθ stays 0.
        surplus = np.where(increase * total > 0, np.abs(increase), 0.0)
        increase -= np.sign(total) * np.clip(abs(total) - (surplus.cumsum() - surplus), 0, surplus)
    return replace(solution, dual=DualBox.from_problem(new).round_to_bounds(theta + increase))
