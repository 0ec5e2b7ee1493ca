"""The solves from which `grid` derives its range, for rows on Dask."""

from dataclasses import replace
from functools import partial

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.distributed.derivatives import RowReader
from convexreg.distributed.newton import PartitionNewton
from convexreg.distributed.partitions import Partitions, sum_fields
from convexreg.distributed.statistics import SufficientStatistics
from convexreg.driver.loop import solve_problem
from convexreg.model_selection.grid_source import GridSource
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.results.outcome import SolveResult
from convexreg.solvers.base import SolverOptions


def build_grid_source(model: Model, partitions: Partitions) -> GridSource:
    data = SufficientStatistics.from_partitions(model, partitions, SolverOptions.tol).build_data()
    return GridSource(data) if model.loss.is_least_squares else PartitionGridSource(data, partitions)


class PartitionGridSource(GridSource):
    """For a loss that the surrogate rows do not describe, so that each solve takes several passes."""

    has_cheap_solves = False

    def __init__(self, data: Data, partitions: Partitions) -> None:
        super().__init__(data)
        self.partitions = partitions

    def solve_problem(self, problem: Problem) -> SolveResult:
        return solve_problem(problem, PartitionNewton(self.partitions), SolverOptions())

    def solve_null_problem(self, problem: Problem) -> tuple[Array, Array]:
        data = problem.data
        if problem.loss.is_classification:
            # With equal scores on all rows, Xᵀθ depends only on the class means, which the surrogates have.
            return super().solve_null_problem(Problem(problem.model, replace(data, original_row_count=0)))
        solution = self.solve_problem(problem).solution
        w = np.append(solution.coef, solution.intercept)[: data.layout.column_count + 1]
        reader = RowReader.from_problem(problem, None)
        sums = self.partitions.reduce(partial(_sum_correlations, reader, w), sum_fields)
        if data.has_free_intercept:  # Σθ = 0 at the optimum, and the rows at a kink make up the difference
            return solution.coef, sums[:-1] - sums[-1] * (data.centering_weights @ data.design)
        return solution.coef, sums[: data.coef_count]


def _sum_correlations(reader: RowReader, w: Array, dataset: Dataset, fold_indices: Array) -> Array:
    """Return [X, 1]ᵀθ for one partition, where `w` ends with the intercept."""
    sums = np.zeros(len(w))
    for X, y, sample_weight in reader.iterate_blocks(dataset, fold_indices):
        theta = sample_weight * reader.loss.compute_negative_gradient(y, X @ w[:-1] + w[-1])
        sums += np.append(theta @ X, theta.sum())
    return sums
