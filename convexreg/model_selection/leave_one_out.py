"""Exact leave-one-out as one batch. A member that it does not certify is refitted from a warm start."""

from dataclasses import replace

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.progress import Progress
from convexreg._utils.threads import parallel_map
from convexreg.driver.leave_one_out import LeftOutSolve
from convexreg.model_selection.sharing import SharedRows
from convexreg.model_selection.tasks import FoldResults
from convexreg.problem.batch import ProblemBatch

MIN_ROW_COUNT = 3
MIN_PARALLEL_ROW_COUNT = 2000


def validate_leave_one_out(shared: SharedRows) -> FoldResults | None:
    """Return the results of all folds, or None if a batch for each fold is as fast.

    Raises
    ------
    NoSolutionError
        If a model has no minimizer on all rows.
    """
    task, data, rows = shared.task, shared.data, shared.task.folds.validation_rows
    if shared.standardizes or data.is_multiclass or data.output_shape or len(data.y) < MIN_ROW_COUNT:
        return None
    is_weighted = shared.data_indices[rows] >= 0
    batch = replace(
        task.build_batch(data, task.targets), left_out_rows=shared.data_indices[rows[is_weighted]]
    )
    if _prefers_path_per_fold(batch):
        return None
    solve = LeftOutSolve(batch, task.solver, task.options)
    scores = solve.scores[..., 0] if batch.targets is None else solve.scores
    is_certified, max_gaps = solve.is_certified.all(axis=0), solve.max_gaps.max(axis=0)
    if not is_weighted.all():  # leaving out a row of weight 0 changes no fit
        full, X = solve.full_result, data.pipeline.transform(task.dataset.take_rows(rows[~is_weighted]).X)
        scores = _interleave(is_weighted, scores, full.compute_scores(X))
        is_certified = _interleave(is_weighted, is_certified, full.is_certified.all(axis=0)[:, None])
        max_gaps = np.maximum(max_gaps, full.gaps.max(axis=0, where=full.is_certified, initial=0.0))
    scores, failures = task.add_offset(scores, rows), [""] * len(scores)

    def refit_member(number: int) -> FoldResults:
        strength, fold = missing[number]
        progress.update(number / len(missing))
        warm_start = (
            solve.get_warm_start(strength, shared.data_indices[rows[fold]]) if is_weighted[fold] else None
        )
        return task.take_model(strength, warm_start).solve_fold(shared.build_fold(fold))

    if not is_certified.all():
        missing = np.argwhere(~is_certified).tolist()
        solve.full_result  # noqa: B018  (solved once, before the threads start)
        with Progress("Leaving each row out") as progress:
            run = parallel_map if len(data.y) >= MIN_PARALLEL_ROW_COUNT else map
            for (strength, fold), refit in zip(missing, run(refit_member, range(len(missing))), strict=True):
                scores[strength, fold] = np.nan if refit.failures[0] else refit.scores[0][0]
                max_gaps[strength] = max(max_gaps[strength], refit.gaps[0])
                failures[strength] = failures[strength] or refit.failures[0]
    return FoldResults([[block] for block in scores], max_gaps, failures)


def _prefers_path_per_fold(batch: ProblemBatch) -> bool:
    """Return whether one search or one lasso path on wide data costs less than a refit of each strength."""
    penalties = [problem.penalty for problem in batch.problems]
    if any(penalty.has_max_nonzeros for penalty in penalties):
        return True
    is_wide_path = batch.models[0].loss.is_least_squares and not batch.data.prefers_gram_matrix
    return (
        is_wide_path
        and len(penalties) > 1
        and not all(penalty.is_rotation_invariant for penalty in penalties)
    )


def _interleave(mask: Array, where_true: Array, where_false: Array) -> Array:
    """Merge two arrays along their second axis, which has the length of `mask` in the result."""
    merged = np.empty((len(where_true), len(mask), *where_true.shape[2:]), where_true.dtype)
    merged[:, mask], merged[:, ~mask] = where_true, where_false
    return merged
