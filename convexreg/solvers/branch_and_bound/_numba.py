"""The compiled loops of the best-subset search.

A node is an upper triangular (or trapezoidal) factor R, whose columns `order` names. The first `depth` are in
the subset, those from there up to `end` are undecided, and y is at `end`. The node branches on one column:
include it, or delete it. Only rotations change R, so each residual sum of squares (RSS) is as accurate as one
from a new QR factorization.

The stack has one node for each value of `depth`, and no subset of at most k columns below it has an RSS under
`bounds[depth, k]`. `subsets[k]` is the best so far, padded with −1. To replace it takes an RSS under
`cutoffs[k]`, which is −inf for a k that is not searched.

Indices of inner loops are unsigned, because the test for negative ones would prevent vectorization.
"""

import math

import numpy as np
from numba import uint64

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit

DEPENDENCE_TOLERANCE = 1e-13  # on the distance of a column of norm at most 1 from the span of others
MAX_PAIR_OPERATIONS = 8e9  # that one node may spend on testing all its pairs
# These are numpy integers, because numba would compile a function again for each Python integer passed to it.
FIRST_COLUMN = np.int64(0)
# The rows of `workspace`. R⁻¹ follows these vectors.
TARGET_PRODUCT, SQUARE, PAIR_PRODUCT, COST, ADDITIVE_COST, SIGNED_SCALE, VECTOR_COUNT = np.arange(7)


@jit
def _rotate_rows(R: Array, row: int, column: int, end: int) -> None:
    """Zero R[row + 1, column] by a Givens rotation with the row above."""
    a, b = R[row, column], R[row + 1, column]
    norm = math.sqrt(a * a + b * b)
    if norm > 1e-150:
        c, s, upper, lower = a / norm, b / norm, uint64(row), uint64(row + 1)
        for j in range(uint64(column), uint64(end + 1)):
            R[upper, j], R[lower, j] = c * R[upper, j] + s * R[lower, j], c * R[lower, j] - s * R[upper, j]
    R[row + 1, column] = 0.0


@jit
def _move_column(R: Array, order: Array, source: int, target: int, end: int) -> None:
    """Move the column at index `source` to `target`, and make R triangular again."""
    if source == target:
        return
    step, last = 1 if source < target else -1, min(max(source, target), len(R) - 1)
    for j in range(source, target, step):
        order[j], order[j + step] = order[j + step], order[j]
    for i in range(uint64(last + 1)):
        moved = R[i, source]
        for j in range(source, target, step):
            R[i, uint64(j)] = R[i, uint64(j + step)]
        R[i, target] = moved
    for row in range(source, last) if step > 0 else range(last - 1, target - 1, -1):
        _rotate_rows(R, row, row if step > 0 else target, end)


@jit
def _compute_rss(R: Array, depth: int, column: int) -> float:
    """Return the squared distance of `column` from the span of the first `depth` columns."""
    total = 0.0
    for i in range(depth, min(column + 1, len(R))):
        total += R[i, column] ** 2
    return total


@jit
def _is_independent(R: Array, depth: int, column: int) -> bool:
    """Return whether that distance exceeds the rounding error, which grows with the column's weights."""
    distance = math.sqrt(_compute_rss(R, depth, column))
    if not DEPENDENCE_TOLERANCE < distance < 1e-2:
        return distance > DEPENDENCE_TOLERANCE
    weights, square_sum = np.empty(depth), 1.0
    for i in range(depth - 1, -1, -1):
        remainder = R[i, column]
        for j in range(i + 1, depth):
            remainder -= R[i, j] * weights[j]
        weights[i] = remainder / R[i, i]
        square_sum += weights[i] ** 2
    return distance > DEPENDENCE_TOLERANCE * math.sqrt(square_sum)


@jit
def _fill_products(R: Array, depth: int, column: int, end: int, workspace: Array, output_row: int) -> None:
    """Write the products of `column` with the undecided ones after it, with the included ones projected out.

    y is multiplied with all of them. If `output_row` is SQUARE, each column is multiplied by itself instead.
    """
    start, stop = uint64(depth if column == end else column + 1), uint64(end)
    for j in range(start, stop):
        workspace[output_row, j] = 0.0
    for i in range(uint64(depth), uint64(min(column + 1, len(R)))):
        x = R[i, column]
        for j in range(max(i, start), stop):
            workspace[output_row, j] += R[i, j] * (R[i, j] if output_row == SQUARE else x)


@jit
def _find_best_column(R: Array, depth: int, end: int, cutoff: float, workspace: Array) -> tuple[int, float]:
    """Return the undecided column that leaves the least RSS and that RSS, or (−1, cutoff) if not below."""
    _fill_products(R, depth, end, end, workspace, TARGET_PRODUCT)
    _fill_products(R, depth, end, end, workspace, SQUARE)
    best, rss = -1, _compute_rss(R, depth, end)
    for j in range(depth, end):
        # The closed form of the gain cancels where the fit is close, so it only screens.
        can_improve = workspace[TARGET_PRODUCT, j] ** 2 > (rss * (1 - 1e-13) - cutoff) * workspace[SQUARE, j]
        if can_improve and _is_independent(R, depth, j):
            weight, new_rss = workspace[TARGET_PRODUCT, j] / workspace[SQUARE, j], 0.0
            for i in range(depth, min(end + 1, len(R))):
                new_rss += (R[i, end] - weight * R[i, j]) ** 2
            if new_rss < cutoff:
                best, cutoff = j, new_rss
    return best, cutoff


@jit
def _find_pair_column(R: Array, depth: int, end: int, cutoff: float, workspace: Array) -> int:
    """Return a column that may get below `cutoff` with one more, or −1. Call `_find_best_column` first.

    With Gram matrix [[a, g], [g, c]] and Xᵀy = (b, d), a pair gains (b²c − 2bdg + d²a)/(ac − g²).
    """
    best, max_excess, rss = -1, 0.0, _compute_rss(R, depth, end)
    required_gain, rounding = rss - cutoff, 1e-13 * rss
    for i in range(depth, end):
        _fill_products(R, depth, i, end, workspace, PAIR_PRODUCT)
        a, b, excess = workspace[SQUARE, i], workspace[TARGET_PRODUCT, i], 0.0
        for j in range(uint64(i + 1), uint64(end)):
            c, d, g = workspace[SQUARE, j], workspace[TARGET_PRODUCT, j], workspace[PAIR_PRODUCT, j]
            gain = b * b * c - 2 * b * d * g + d * d * a + rounding * a * c
            excess += max(gain - required_gain * (a * c - g * g), 0.0)
        if excess > max_excess:
            best, max_excess = i, excess
    return best


@jit
def record_subset(
    order: Array, size: int, rss: float, subsets: Array, cutoffs: Array, tie_tolerances: tuple[float, float]
) -> None:
    """Record the first `size` columns for each k ≥ size at which they are the best so far."""
    for k in range(size, len(cutoffs)):
        if rss < cutoffs[k]:
            cutoffs[k] = rss - max(tie_tolerances[0] * rss, tie_tolerances[1])
            for j in range(k):
                subsets[k, j] = order[j] if j < size else -1


@jit
def add_best_column(
    R: Array,
    order: Array,
    size: int,
    max_swaps: int,
    subsets: Array,
    cutoffs: Array,
    tie_tolerances: tuple[float, float],
    workspace: Array,
) -> bool:
    """Take a step of forward selection to `size`, then try up to `max_swaps` times to replace a column.

    Returns False if every remaining column depends on those selected.
    """
    end, last, cutoff, unchanged_count = len(order) - 1, size - 1, math.inf, 0
    for _ in range(max_swaps + 1):
        column, rss = _find_best_column(R, last, end, cutoff, workspace)
        if column >= 0:
            _move_column(R, order, column, last, end)
            record_subset(order, size, rss, subsets, cutoffs, tie_tolerances)
            cutoff, unchanged_count = rss * (1 - 1e-9), 0
        unchanged_count += 1
        if unchanged_count == size or not max_swaps or cutoff == math.inf:
            break
        _move_column(R, order, FIRST_COLUMN, last, end)
    return cutoff < math.inf


@jit
def _gather_basis(R: Array, order: Array, depth: int, end: int) -> int:
    """Move the undecided columns that depend on earlier ones behind the others, and return the rank."""
    rank = depth
    for column in range(depth, end):
        if _compute_rss(R, rank, column) > DEPENDENCE_TOLERANCE**2:
            _move_column(R, order, column, rank, end)
            rank += 1
    return rank


@jit
def _fill_deletion_costs(R: Array, depth: int, rank: int, end: int, workspace: Array) -> int:
    """Write lower bounds on what deleting undecided columns adds to the RSS. Return the costliest column.

    With least-squares weights w and H = (RᵀR)⁻¹, deleting the set D adds w_Dᵀ·(H_DD)⁻¹·w_D. For one column
    that is its COST, wⱼ²/Hⱼⱼ. For several it is at least 2uᵀw_D − uᵀ·H_DD·u for any u. Give u the signs of w,
    drop the negative terms of uᵀHu, and split the others as in Gershgorin's theorem. That leaves a sum of
    ADDITIVE_COSTs, each a cost divided by its column's sum of the correlations in H that match the signs.
    """
    T, stop, trace, best = workspace[VECTOR_COUNT:], uint64(rank), 0.0, rank - 1
    costs, additive_costs, scales = workspace[COST], workspace[ADDITIVE_COST], workspace[SIGNED_SCALE]
    for i in range(rank - 1, depth - 1, -1):  # T = R⁻¹, so that H = TTᵀ
        row, inverse = uint64(i), 1 / R[i, i]
        for j in range(row, stop):
            T[row, j] = 0.0
        T[row, row] = inverse
        for k in range(uint64(i + 1), stop):
            factor = R[row, k] * inverse
            for j in range(k, stop):
                T[row, j] -= factor * T[k, j]
        w, h = 0.0, 0.0
        for j in range(row, stop):
            w += T[row, j] * R[j, end]
            h += T[row, j] ** 2
        costs[i], additive_costs[i], scales[i] = w * w / h, 1.0, math.copysign(1 / math.sqrt(h), w)
        best, trace = i if costs[i] > costs[best] else best, trace + h
        for k in range(uint64(i + 1), stop):
            h = 0.0
            for j in range(k, stop):
                h += T[row, j] * T[k, j]
            correlation = max(h * scales[row] * scales[k], 0.0)
            additive_costs[row] += correlation
            additive_costs[k] += correlation

    rounding_factor = 1 - 1e-14 * math.sqrt(trace)  # the error of T grows with the condition number
    for i in range(depth, rank):
        has_cost, dependent = rounding_factor > 0, rank
        while has_cost and dependent < end:  # a column costs nothing if a dependent one can replace it
            w = 0.0
            for k in range(i, rank):
                w += T[i, k] * R[k, dependent]
            has_cost, dependent = abs(w * scales[i]) <= DEPENDENCE_TOLERANCE, dependent + 1
        costs[i] = rounding_factor * costs[i] if has_cost else 0.0
        additive_costs[i] = costs[i] / additive_costs[i] if has_cost else 0.0
    return best


@jit
def _sort_descending(values: Array) -> None:
    for i in range(1, len(values)):
        value, j = values[i], i
        while j > 0 and values[j - 1] < value:
            values[j], j = values[j - 1], j - 1
        values[j] = value


@jit
def _count_useful_additions(bounds: Array, cutoffs: Array, depth: int) -> int:
    """Return the most columns that a subset could add to the included ones and still be a new best."""
    k = len(cutoffs) - 1
    while k > depth and bounds[k] >= cutoffs[k]:
        k -= 1
    return k - depth


@jit
def _raise_bounds(bounds: Array, min_bound: float) -> None:
    for k in range(len(bounds)):
        bounds[k] = max(bounds[k], min_bound)


@jit
def _tighten_bounds(
    R: Array, order: Array, depth: int, end: int, bounds: Array, cutoffs: Array, workspace: Array
) -> tuple[int, float]:
    """Raise a node's bounds. Return the column to branch on, and a lower bound on the RSS without it."""
    rank = _gather_basis(R, order, depth, end)
    rss = _compute_rss(R, rank, end)
    _raise_bounds(bounds, rss)
    if rank == depth or _count_useful_additions(bounds, cutoffs, depth) <= 2:
        return depth, rss
    if rank == len(R):  # the fit is exact with or without any one column, so use forward selection
        return max(_find_best_column(R, depth, end, math.inf, workspace)[0], depth), rss
    column = _fill_deletion_costs(R, depth, rank, end, workspace)
    deletion_bound, cost_sum = rss + workspace[COST, column], 0.0
    _sort_descending(workspace[COST, depth:rank])
    _sort_descending(workspace[ADDITIVE_COST, depth:rank])
    for k in range(rank - 1, depth, -1):  # a subset of k deletes rank − k columns, at best the cheapest
        cost_sum += workspace[ADDITIVE_COST, k]
        if k < len(bounds):
            bounds[k] = max(bounds[k], rss + max(cost_sum, workspace[COST, k]))
    return column, deletion_bound


@jit
def search_nodes(
    depth: int,
    max_operations: int,
    factors: Array,
    orders: Array,
    ends: Array,
    bounds: Array,
    subsets: Array,
    cutoffs: Array,
    tie_tolerances: tuple[float, float],
    workspace: Array,
) -> int:
    """Search depth first for about `max_operations`. Return the new `depth`, which is −1 at the end."""
    while depth >= 0 and max_operations > 0:
        R, order, end, node_bounds, child = (
            factors[depth],
            orders[depth],
            ends[depth],
            bounds[depth],
            depth + 1,
        )
        if end == depth or not _count_useful_additions(node_bounds, cutoffs, depth):
            depth -= 1
            continue
        column, deletion_bound = _tighten_bounds(R, order, depth, end, node_bounds, cutoffs, workspace)
        addition_count = _count_useful_additions(node_bounds, cutoffs, depth)
        pair_operations = (min(end, len(R)) - depth + 10) * (end - depth) ** 2
        max_operations -= 1000 + end * len(R) + pair_operations

        if 0 < addition_count <= 2:  # it is faster to test them all
            cutoff = max(cutoffs[child], cutoffs[depth + addition_count])
            best, rss = _find_best_column(R, depth, end, cutoff, workspace)
            if best >= 0:
                order[depth], order[best] = order[best], order[depth]
                record_subset(order, child, rss, subsets, cutoffs, tie_tolerances)
                order[depth], order[best] = order[best], order[depth]
            if addition_count == 2 and pair_operations < MAX_PAIR_OPERATIONS:
                column, deletion_bound = _find_pair_column(R, depth, end, cutoffs[depth + 2], workspace), 0.0
        if addition_count < 2 or column < 0:
            depth -= 1
            continue

        _move_column(R, order, column, depth, end)
        can_include = _is_independent(R, depth, depth)
        if can_include:
            record_subset(order, child, _compute_rss(R, child, end), subsets, cutoffs, tie_tolerances)
            for i in range(uint64(min(end + 1, len(R)))):
                for j in range(uint64(end + 1)):
                    factors[child, i, j] = R[i, j]
            for j in range(end):
                orders[child, j] = order[j]
            for k in range(len(node_bounds)):
                bounds[child, k] = node_bounds[k]
            ends[child] = end
        _raise_bounds(node_bounds, deletion_bound)
        if _count_useful_additions(node_bounds, cutoffs, depth):  # delete the column, by moving it behind y
            _move_column(R, order, depth, end, end)
            ends[depth] -= 1
        if can_include:
            depth = child
    return depth
