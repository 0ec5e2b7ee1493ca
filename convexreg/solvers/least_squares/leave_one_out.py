"""Leave-one-out for ridge and the L2 ball in closed form, from one spectrum for all targets and strengths.

At a fixed λ the left-out residual is eᵢ/(1 − hᵢᵢ), as in Golub, Heath and Wahba (1979), Generalized
cross-validation as a method for choosing a good ridge parameter. At a fixed budget each row has its own λ,
which Newton's method finds.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.threads import parallel_map
from convexreg.problem.batch import BatchIndex, BatchTask, LeftOutEstimates, ProblemBatch
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.least_squares import MAX_DENSE_ORDER, MAX_KERNEL_ORDER
from convexreg.solvers.least_squares._numba import PathSums, RowSums, estimate_left_out_rows
from convexreg.solvers.least_squares.spectrum import BLOCK_ROWS, Spectrum, iterate_spectra

MAX_CHUNK_MEMBERS = 50_000  # so that a chunk's arrays stay in the cache
MIN_SHIFTED_EIGENVALUE = 1e-75  # its inverse is raised to the fourth power
MAX_NEWTON_STEPS = 100


def plan_leave_one_out(batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
    """Decompose the data, and return a task for each block of left-out rows."""
    data, left_out_rows, penalties = (
        batch.data,
        batch.left_out_rows,
        [each.penalty for each in batch.problems],
    )
    if left_out_rows is None or not all(penalty.is_rotation_invariant for penalty in penalties):
        return []
    if min(len(data.y), data.coef_count) > (MAX_KERNEL_ORDER if data.kernel else MAX_DENSE_ORDER):
        return []
    if batch.targets is not None and any(penalty.has_l2_ball for penalty in penalties):
        return []
    Y = batch.stacked_targets.y
    centered = Y - (Y @ data.centering_weights)[:, None]
    centered *= np.sqrt(data.sample_weight)
    chunks: list[LeftOutEstimates] = []
    for spectrum in iterate_spectra(data, centered):
        tasks = _plan_blocks(batch, spectrum, centered)
        if not spectrum.error_power:  # the columns have no second decomposition
            return [*tasks]
        chunks = [chunk for block in parallel_map(lambda task: [*task()], tasks) for chunk in block]
        floor = batch.objective_floor
        if all(
            (each.suboptimality <= options.tol * np.maximum(each.objective, floor)).all() for each in chunks
        ):
            break
    return [lambda: chunks] if chunks else []


def _plan_blocks(
    batch: ProblemBatch, spectrum: Spectrum, centered: Array
) -> list[Callable[[], Iterator[LeftOutEstimates]]]:
    """Return a task for each block of left-out rows, given the `centered` and weighted targets."""
    data, Y, left_out_rows = batch.data, batch.stacked_targets.y, batch.left_out_rows
    assert left_out_rows is not None
    l2 = np.array([problem.penalty.l2 for problem in batch.problems], dtype=float)
    budgets = np.array([problem.penalty.l2_budget for problem in batch.problems], dtype=float)
    path, filters = _sum_over_path(spectrum, np.einsum("ij,ij->i", centered, centered), l2, budgets)
    target_step = max(MAX_CHUNK_MEMBERS // (len(l2) * min(BLOCK_ROWS, len(left_out_rows) + 1)), 1)

    def iterate_estimates(subsets: slice) -> Iterator[LeftOutEstimates]:
        rows = left_out_rows[subsets]
        Q, row_scales, complement = (
            spectrum.get_basis(rows),
            data.sample_weight[rows] ** -0.5,
            np.zeros(len(rows)),
        )
        squares = Q * Q
        s = filters @ squares.T
        if not path.spans_all_rows:
            complement = 1 - data.centering_weights[rows] - squares.sum(axis=1)
        for targets in (slice(start, start + target_step) for start in range(0, len(Y), target_step)):
            coordinates = spectrum.coordinates[targets]
            p = (filters * coordinates[:, None]).reshape(-1, Q.shape[1]) @ Q.T
            residuals = np.zeros((len(coordinates), len(rows)))
            if not path.spans_all_rows:
                np.subtract(centered[targets, rows], coordinates @ Q.T, out=residuals)
            row_sums = RowSums(Q, s, p.reshape(-1, *s.shape), complement, residuals)
            y = np.ascontiguousarray(Y[targets, rows])
            estimates = estimate_left_out_rows(path, targets.start, row_sums, y, row_scales)
            yield LeftOutEstimates(BatchIndex(targets, slice(None), subsets), *estimates)

    starts = range(0, len(left_out_rows), BLOCK_ROWS)
    return [partial(iterate_estimates, slice(start, start + BLOCK_ROWS)) for start in starts]


def _sum_over_path(
    spectrum: Spectrum, squared_norms: Array, l2: Array, budgets: Array
) -> tuple[PathSums, Array]:
    """Return the sums of the full data, and the filters r, d·r² and d·r³ for r = 1/(d + λ), as rows."""
    d, coordinates, _, error, error_power = spectrum
    squares, has_ball = coordinates**2, np.isfinite(budgets).any()
    lam = _solve_secular_equation(d, squares[0], l2, budgets) if has_ball else l2
    r = 1 / np.maximum(d + lam[:, None], MIN_SHIFTED_EIGENVALUE)
    filters = np.concatenate([r, *(d * r**power for power in (2, 3, 4))])
    sums = (squares @ filters.T).reshape(len(squares), 4, len(lam))
    spans_all_rows = error_power > 0
    unexplained = (
        np.zeros(len(squares)) if spans_all_rows else np.maximum(squared_norms - squares.sum(axis=1), 0)
    )
    # The error of a fold's equations, as a squared distance in its scores.
    min_eigenvalue = np.maximum(d.min() + l2, 1e-20 * error + 1e-300)
    error_bound = 4 * np.outer(squared_norms, (error / min_eigenvalue**error_power) ** 2)
    d = np.ascontiguousarray(d)
    path = PathSums(
        d, coordinates[0].copy(), lam, l2, budgets, sums, unexplained, error_bound, spans_all_rows
    )
    return path, filters[: len(lam) * (3 if has_ball else 1)]


@np.errstate(invalid="ignore", divide="ignore")
def _solve_secular_equation(d: Array, squares: Array, l2: Array, budgets: Array) -> Array:
    """Return the least λ ≥ l2 with ‖w(λ)‖² ≤ budget for each strength, by Newton's method on 1/‖w(λ)‖."""
    lam = l2.copy()
    for _ in range(MAX_NEWTON_STEPS):
        r = 1 / np.maximum(d + lam[:, None], MIN_SHIFTED_EIGENVALUE)
        norm, slope = d * r**2 @ squares, d * r**3 @ squares
        step = np.where(norm > budgets, norm / slope * (np.sqrt(norm / budgets) - 1), 0.0)
        if not (step > 8 * EPS * lam).any():
            break
        lam += step
    return lam
