"""`solve` and `path` for rows on Dask."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexreg.distributed.newton import PartitionNewton
from convexreg.distributed.partitions import Partitions
from convexreg.distributed.statistics import SufficientStatistics
from convexreg.driver.batch import solve_models
from convexreg.driver.planner import SolverChoice
from convexreg.errors import UnsupportedError
from convexreg.problem.data import Data
from convexreg.problem.grouping import map_groups
from convexreg.problem.model import Model
from convexreg.problem.preparation import get_data_key, require_models, require_named_in_order
from convexreg.results.fit import Fit
from convexreg.solvers.base import SolverOptions


def read_partitions(
    models: list[Model], X: Any, y: Any, sample_weight: Any, offset: Any = None, device: str = "cpu"
) -> Partitions:
    """Return the partitions of the user's collections, or raise UnsupportedError for these arguments."""
    require_models(models)
    if device != "cpu":
        raise UnsupportedError(f"Dask rows are solved on the CPU, not on device={device!r}.")
    if offset is not None:
        raise UnsupportedError(
            "Dask rows take no offset. Under a loss of y − z, subtract it from y. Otherwise add it as a "
            "column of X, with Bounds that hold its weight at 1."
        )
    for model in models:
        if requirement := _find_memory_requirement(model):
            raise UnsupportedError(f"{requirement} needs its rows in memory, not in a Dask collection.")
    partitions = Partitions.from_collections(X, y, sample_weight)
    require_named_in_order(models, partitions.column_names)
    return partitions


def _find_memory_requirement(model: Model) -> str | None:
    if model.kernel:
        return "A kernel model"
    if model.loss.is_unsupervised:
        return "A one-class SVM"
    if model.reads_data:
        return "A Custom term that reads b, z, X, y or sample_weight"
    if model.loss.get_output_shape(np.zeros(1), 2 if model.loss.is_classification else 0):
        return f"{model.loss!r} has several outputs, and so"
    return None


def solve_partitions(
    models: list[Model], partitions: Partitions, solver: SolverChoice, options: SolverOptions
) -> list[Fit]:
    """Return a fit for each model. Models with one data key share the first pass."""

    def solve_group(group: list[Model]) -> list[Fit]:
        data = SufficientStatistics.from_partitions(group[0], partitions, options.tol).build_data()
        return solve_on_surrogates(group, data, PartitionNewton(partitions), solver, options)

    return map_groups(models, get_data_key, solve_group)


def solve_on_surrogates(
    models: Sequence[Model], data: Data, newton: PartitionNewton, solver: SolverChoice, options: SolverOptions
) -> list[Fit]:
    """Solve least squares on the surrogate rows of `data`, and the other losses by `newton`."""

    def solve_group(group: list[Model]) -> list[Fit]:
        if group[0].loss.is_least_squares:
            return solve_models(group, data, solver, options)
        if solver not in ("auto", newton.name):
            raise UnsupportedError(f"On Dask rows only 'newton' takes {group[0].loss!r}, not {solver!r}.")
        return solve_models(group, data, newton, options)

    return map_groups(models, lambda model: model.loss.is_least_squares, solve_group)
