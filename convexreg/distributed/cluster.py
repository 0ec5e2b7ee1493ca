"""The folds and paths of `select` on the workers of a cluster, for rows that fit in each one's memory."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convexreg._utils.threads import limit_blas_threads, mark_as_worker
from convexreg.errors import InputError
from convexreg.model_selection.tasks import FoldResults, ValidationTask
from convexreg.model_selection.validation import plan_jobs
from convexreg.problem.model import Model

SHARDS_PER_THREAD = 2  # each shard of a task repeats the work that its folds have in common


def validate_on_cluster(client: Any, tasks: list[ValidationTask]) -> list[FoldResults]:
    """Return what `validate_tasks` does. The tasks differ only in their models, so the rest is sent once."""
    if not hasattr(client, "scatter"):
        raise InputError(f"client must be a distributed.Client, not {client!r}.")
    if not (thread_count := sum(client.nthreads().values())):
        raise InputError("The cluster has no workers. Start some, or call client.wait_for_workers first.")
    shard_count = min(
        math.ceil(SHARDS_PER_THREAD * thread_count / len(tasks)), thread_count, len(tasks[0].folds)
    )
    (template,) = client.scatter([tasks[0]], broadcast=True, hash=False)
    futures = [
        [
            client.submit(partial(_run_shard, task.models, shard, shard_count), template, pure=False)
            for shard in range(shard_count)
        ]
        for task in tasks
    ]
    return [
        FoldResults.join([each for shard in shards for each in shard]) for shards in client.gather(futures)
    ]


def _run_shard(
    models: list[Model], shard: int, shard_count: int, template: ValidationTask
) -> list[FoldResults]:
    with limit_blas_threads(), mark_as_worker():
        jobs = plan_jobs(replace(template, models=models))
        if isinstance(jobs, FoldResults):  # a shortcut gave every fold
            return [jobs] if shard == 0 else []
        return [jobs[index]() for index in np.array_split(np.arange(len(jobs)), shard_count)[shard]]
