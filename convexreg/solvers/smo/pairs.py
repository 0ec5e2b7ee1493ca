"""SMO on many pairs of classes, from one cached kernel matrix and one compiled call for each chunk."""

from functools import partial

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit_finite
from convexreg.operators.base import DesignOperator
from convexreg.operators.kernel.functions import Precomputed
from convexreg.problem.batch import BatchIndex, BatchTask, ProblemBatch, SolutionBatch
from convexreg.solvers.base import SolverOptions, get_target_gap
from convexreg.solvers.box import BOUND_TOLERANCE, DualBox
from convexreg.solvers.smo._numba import MAX_FLOAT32_MAGNITUDE, KernelBlock, is_float32_range
from convexreg.solvers.smo.small import MAX_ROWS, run_rounds

# The whole kernel matrix repays its cost on few rows, or on small pairs, where most rows are support vectors.
MAX_TOTAL_ROWS = 2000
MAX_MEDIAN_PAIR_SIZE = 250
CHUNK_COUNT = 4  # for all strengths together, if the limits below allow
MIN_CHUNK_ENTRIES, MAX_CHUNK_ENTRIES = 2e5, 1e6  # of the kernel matrices of a chunk's pairs
TARGET_GAP_FRACTION = 0.4  # leaves room for the certificate's rounding terms


def plan_pairs(batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
    """Return a task for each strength and chunk of pairs of similar size, the largest first."""
    data, targets, problem = batch.data, batch.targets, batch.problems[0]
    is_soft_margin = problem.loss.has_margin and problem.penalty.is_ridge and not problem.loss.has_hard_margin
    if targets is None or not (data.is_multiclass and is_soft_margin and data.has_free_intercept):
        return []
    if data.device != "cpu" or isinstance(data.kernel, Precomputed):
        return []
    sizes = targets.row_counts
    if sizes.min() > MAX_ROWS or (len(data.y) > MAX_TOTAL_ROWS and np.median(sizes) > MAX_MEDIAN_PAIR_SIZE):
        return []
    row_order = data.y.argsort(kind="stable")  # a pair then reads two contiguous ranges of each row
    if not (data.kernel_matrix.try_cache(row_order) and is_float32_range(data.kernel_matrix.diagonal)):
        return []
    strengths, chunks = range(len(batch.models)), _split_pairs(sizes, len(batch.models))
    return [partial(_solve_chunk, batch, each, chunk, options) for each in strengths for chunk in chunks]


def _split_pairs(sizes: Array, strength_count: int) -> list[Array]:
    """Group the pairs of at most MAX_ROWS rows by size, into chunks of equal work and little padding."""
    if sizes @ sizes <= MIN_CHUNK_ENTRIES:
        return [np.arange(len(sizes))]
    pairs = np.argsort(-sizes, kind="stable")[np.count_nonzero(sizes > MAX_ROWS) :]
    entries = (sizes[pairs] ** 2).cumsum()
    step = min(max(entries[-1] * strength_count / CHUNK_COUNT, MIN_CHUNK_ENTRIES), MAX_CHUNK_ENTRIES)
    numbers = (entries - 1) // step
    return [np.sort(pairs[numbers == number]) for number in dict.fromkeys(numbers.tolist())]


def _solve_chunk(
    batch: ProblemBatch, strength: int, pairs: Array, options: SolverOptions
) -> list[SolutionBatch]:
    """A pair that needs the full solver gets the intercept NaN, which the certificate rejects."""
    assert batch.targets is not None
    if options.is_expired:
        return []
    data, problem, sizes = batch.data, batch.problems[strength], batch.targets.row_counts[pairs]
    Y, sample_weight, _, rows = batch.targets.stack(pairs)
    assert rows is not None
    ridge, (lower, upper) = 2 * problem.penalty.l2, problem.loss.get_dual_bounds(Y)
    dual_box = DualBox(sample_weight * lower, sample_weight * upper, np.zeros(Y.shape[1]), 0.0)
    box, (K, indices) = dual_box.divide_by_ridge(ridge), data.kernel_matrix.operator.get_compiled_form()
    target_gaps = TARGET_GAP_FRACTION * np.array([get_target_gap(size, options) for size in sizes.tolist()])
    diagonal = data.kernel_matrix.diagonal[rows]
    C, intercept, gaps, step_counts = _solve_pairs(
        K, indices[rows], diagonal, sizes, Y, box, target_gaps, True
    )

    # Where no variable is clearly free, one that is free by rounding alone must not set the intercept.
    slack = np.minimum(C - box.lower, box.upper - C).max(axis=1)
    is_ambiguous = (slack > 0) & (slack <= BOUND_TOLERANCE * np.abs(C).max(axis=1))
    intercept[is_ambiguous | ~(gaps <= target_gaps)] = np.nan
    coef = C
    if not data.kernel:
        coef = _combine_rows(data.design, rows, C)
    dual = dual_box.convert_to_dual(C, ridge)
    return [SolutionBatch(BatchIndex(pairs, strength), coef, intercept, dual, iteration_count=step_counts)]


def _combine_rows(X: DesignOperator, rows: Array, C: Array) -> Array:
    """Return C[k] @ X[rows[k]] for each pair k."""
    coef = np.zeros((len(C), X.shape[1] + 1))
    for own_rows, factors, out in zip(rows, C, coef, strict=True):
        X.add_rows(own_rows, factors, out)
    return np.ascontiguousarray(coef[:, :-1])


@jit_finite
def _solve_pairs(
    K: Array,
    rows: Array,
    diagonal: Array,
    sizes: Array,
    Y: Array,
    box: DualBox,
    target_gaps: Array,
    has_free_intercept: bool,
) -> tuple[Array, Array, Array, Array]:
    """Return c, the intercept, the estimated gap and the step count of each pair, which has `sizes` rows."""
    count, width = Y.shape
    C, intercept, gaps, step_counts = (
        np.zeros(Y.shape),
        np.empty(count),
        np.empty(count),
        np.zeros(count, np.int64),
    )
    values, workspace = np.empty(width * width), np.empty(width * width, np.float32)
    for k in range(count):
        n = sizes[k]
        block = KernelBlock(values[: n * n].reshape(n, n), np.full(n, -1), diagonal[k, :n], (K, rows[k, :n]))
        own_box = DualBox(box.lower[k, :n], box.upper[k, :n], box.quadratic_coefficients[:n], 0.0)
        max_c = MAX_FLOAT32_MAGNITUDE / diagonal[k, :n].max()
        intercept[k], gaps[k], step_counts[k] = run_rounds(
            block, workspace, Y[k, :n], own_box, C[k, :n], target_gaps[k], max_c, has_free_intercept
        )
    return C, intercept, gaps, step_counts
