"""`select`: validate every candidate, pick one, and refit it on all rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convexreg._utils.arrays import is_dask_collection
from convexreg._utils.cuda import translate_memory_errors
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import SolverChoice
from convexreg.errors import InputError, UnsupportedError
from convexreg.model_selection.candidates import Candidate, is_estimator, list_models
from convexreg.model_selection.extension import Grid, is_extensible
from convexreg.model_selection.local import LocalValidator, SelectionRows
from convexreg.model_selection.metrics import Metric, get_default_metric
from convexreg.model_selection.ranking import check_rule
from convexreg.model_selection.result import Selection
from convexreg.model_selection.search import select_candidate
from convexreg.model_selection.splits import VFold
from convexreg.model_selection.validation import TaskRunner, validate_tasks
from convexreg.model_selection.validator import SelectionConfig
from convexreg.problem.dataset import Dataset, read_row_values
from convexreg.problem.frames import require_same_index
from convexreg.problem.grouping import to_model_list
from convexreg.problem.preparation import read_dataset, require_models

DEFAULT_CV, DEFAULT_OUTER_CV = VFold(10), VFold(5)


@translate_memory_errors()
def select(
    models: Iterable[Candidate],
    X: Any,
    y: Any,
    *,
    cv: Any = DEFAULT_CV,
    metric: Metric | None = None,
    rule: str = "min",
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    nested: Any = False,
    solver: SolverChoice = "auto",
    tol: float = 1e-6,
    n_jobs: int | None = None,
    client: Any = None,
    device: str = "cpu",
) -> Selection:
    """Pick the candidate with the least validation error, and refit it on all rows.

    Parameters
    ----------
    models : iterable of Model or scikit-learn estimator
        Estimators are cloned, and have no certificate. A `grid` with its default range is extended beyond
        an edge that has the least error.
    X : array, sparse matrix, DataFrame or Dask collection of shape (rows, columns)
    y : array of shape (rows,) or (rows, outputs)
    cv : splitter, int, array of shape (rows,) or list of index pairs
        `VFold`, `HoldOut`, `LeaveOneOut`, a scikit-learn splitter, a number of folds, each row's fold
        number (−1 for a row that is only trained on), or (training, validation) indices.
    metric : str or callable, optional
        "mse", "mae", "pinball", "deviance", "loss", "zero_one", "log_loss", "auc" (reported as 1 − AUC), or
        a function of (y, predictions) for which less is better. The default depends on the losses.
    rule : {"min", "1se"}
        "1se" picks the most regularized model within a standard error of the best. Under either rule, ties
        go to the most regularized.
    sample_weight : array of shape (rows,), optional
        Weighs the fits and the error.
    offset : array of shape (rows,) or (rows, outputs), optional
        A known term of the scores.
    groups : array of shape (rows,), optional
        Passed to a scikit-learn splitter.
    nested : bool, or a value as for `cv`
        Repeat the whole selection inside outer folds, for an unbiased estimate of its error.
    solver : str, Solver or callable
        As in `solve`. It solves every fold and the final fit.
    tol : float
        The relative duality gap that each fit must be certified to.
    n_jobs : int, optional
        The number of threads for the folds. It does not change the result.
    client : distributed.Client, optional
        Runs the folds of rows in memory on a cluster.
    device : {"cpu", "cuda"}

    Returns
    -------
    Selection
    """
    check_rule(rule)
    candidates = _read_candidates(models)
    metric = get_default_metric(candidates) if metric is None else metric
    config = SelectionConfig(candidates, cv, metric, rule, solver, build_solver_options(tol))
    outer_cv = _resolve_outer_cv(nested, cv)
    if is_dask_collection(X):
        if groups is not None or outer_cv is not None or client is not None:
            raise UnsupportedError(
                "Dask rows take no groups, nested or client. They run on Dask's scheduler."
            )
        if any(map(is_estimator, candidates)):
            raise UnsupportedError("A scikit-learn estimator needs its rows in memory, not on Dask.")
        from convexreg.distributed.fitting import read_partitions
        from convexreg.distributed.validation import PartitionValidator

        partitions = read_partitions(candidates, X, y, sample_weight, offset, device)
        return select_candidate(PartitionValidator(config, partitions))

    require_same_index(X=X, y=y, sample_weight=sample_weight, groups=groups, cv=cv)
    rows = _read_rows(candidates, X, y, sample_weight, offset, groups, device)
    run_tasks = _get_task_runner(n_jobs, client)
    selection = select_candidate(LocalValidator(config, rows, run_tasks))
    if outer_cv is not None:
        outer_validator = LocalValidator(replace(config, cv=outer_cv), rows, run_tasks)
        selection.nested = outer_validator.estimate_nested_error(config)
    return selection


def _read_candidates(models: Any) -> list[Candidate]:
    if is_extensible(models):
        return Grid(models)
    candidates = [models] if is_estimator(models) else to_model_list(models)  # an ensemble is iterable
    require_models(list_models(candidates))
    return candidates


def _resolve_outer_cv(nested: Any, cv: Any) -> Any:
    """Return the outer splitter of a nested estimate, or None if there is to be none."""
    if isinstance(nested, str | float):
        raise InputError(f"nested must be True, False, a number of folds or a splitter, not {nested!r}.")
    if nested is None or (isinstance(nested, int | np.bool_) and not nested):
        return None
    if not isinstance(nested, bool | np.bool_):
        return nested
    keeps_groups_or_order = hasattr(cv, "split") or not getattr(cv, "shuffle", True)
    return cv if keeps_groups_or_order else DEFAULT_OUTER_CV


def _read_rows(
    candidates: list[Candidate], X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, device: str
) -> SelectionRows:
    models, datasets = list_models(candidates), []
    if any(model.loss.is_unsupervised for model in models):
        raise InputError("select() compares predictions with y, and one_class_svm has no y to predict.")
    if models:
        datasets.append(read_dataset(models, X, y, sample_weight, device, offset))
    if len(models) < len(candidates):
        datasets.append(
            Dataset.from_arrays(X, y, sample_weight, keep_table=True, offset=offset, allow_2d_y=True)
        )
    groups = None if groups is None else read_row_values(groups, "groups", len(datasets[0]))
    return SelectionRows(datasets[0], datasets[-1], groups)


def _get_task_runner(n_jobs: int | None, client: Any) -> TaskRunner:
    if client is None:
        return partial(validate_tasks, n_jobs=n_jobs)
    from convexreg.distributed.cluster import validate_on_cluster

    return partial(validate_on_cluster, client)
