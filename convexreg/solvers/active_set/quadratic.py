"""A compiled primal active-set method, which ends in finitely many steps, for

    minimize ½·wᵀGw − cᵀw + Σ l1ⱼ·|wⱼ| + ½·Σ l2ⱼ·wⱼ²  subject to  lower ≤ w ≤ upper, ‖w‖₁ ≤ budget.

The free weights, `free[:count]`, keep their signs, which makes the objective quadratic. The others are fixed.
L is the Cholesky factor of that quadratic, and is updated as the free set changes. G and L may be larger
than w needs. `terms` is (l1, l2, lower, upper, budget), and g is the negative gradient c − Gw.
"""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit

NO_FACTOR = -1  # as `count`: L must be computed first
DEPENDENCE_TOLERANCE = 1e-13  # on the squared sine of a column's angle to the span of the free ones
INITIAL_ENTERING_COUNT = 6  # the weights that one round frees


@jit
def _solve_lower(L: Array, x: Array, count: int) -> None:
    for i in range(count):
        row, total = L[i], 0.0
        for k in range(i):
            total += row[k] * x[k]
        x[i] = (x[i] - total) / row[i]


@jit
def _solve_transposed(L: Array, x: Array, count: int) -> None:
    for i in range(count - 1, -1, -1):
        row = L[i]
        x[i] = value = x[i] / row[i]
        for k in range(i):
            x[k] -= value * row[k]


@jit
def _append_column(G: Array, l2: Array, j: int, L: Array, free: Array, count: int) -> bool:
    """Set L[count] to L⁻¹·G[free, j] and its pivot. Return whether j is independent of the free columns."""
    row, pivot = L[count], G[j, j] + l2[j]
    for k in range(count):
        row[k] = G[j, free[k]]
    _solve_lower(L, row, count)
    for k in range(count):
        pivot -= row[k] ** 2
    row[count], free[count] = np.sqrt(max(pivot, 0.0)), j
    return pivot > DEPENDENCE_TOLERANCE * (G[j, j] + l2[j])


@jit
def _remove_column(index: int, L: Array, free: Array, count: int, values: Array) -> None:
    """Delete entry `index` of `free` and `values` and that row of L, and restore L by Givens rotations."""
    cosines, sines = np.empty(count), np.empty(count)
    for i in range(index, count - 1):
        old, row = L[i + 1], L[i]
        free[i], values[i], carry = free[i + 1], values[i + 1], old[index]
        for k in range(index):
            row[k] = old[k]
        for k in range(index, i):
            row[k] = cosines[k] * carry + sines[k] * old[k + 1]
            carry = cosines[k] * old[k + 1] - sines[k] * carry
        row[i] = np.sqrt(carry**2 + old[i + 1] ** 2)
        cosines[i], sines[i] = carry / row[i], old[i + 1] / row[i]


@jit
def _step_to_breakpoint(
    w: Array, d: Array, free: Array, count: int, signs: Array, terms: Any, max_length: float
) -> tuple[float, int]:
    """Add t·d to w[free], for the largest t ≤ `max_length` at which no weight passes zero or a bound.

    Returns t, and the index in `free` of the blocking weight or −1.
    """
    l1, _, lower, upper, budget = terms
    t, blocking, blocking_value = max_length, -1, 0.0
    for k in range(count):
        j = free[k]
        limit = upper[j] if d[k] > 0 else lower[j]
        if (l1[j] > 0 or budget < np.inf) and signs[j] * d[k] < 0 and signs[j] * limit < 0:
            limit = 0.0
        if d[k] != 0 and (limit - w[j]) / d[k] < t:
            t, blocking, blocking_value = max((limit - w[j]) / d[k], 0.0), k, limit
    if t < np.inf:
        for k in range(count):
            w[free[k]] += t * d[k]
    if blocking >= 0:
        w[free[blocking]] = blocking_value
    return t, blocking


@jit
def _minimize_free_weights(
    g: Array, terms: Any, w: Array, signs: Array, L: Array, free: Array, count: int
) -> tuple[int, float]:
    """Minimize over the free weights, fixing each that blocks. Return `count` and the ball's multiplier."""
    l1, l2, _, _, budget = terms
    slopes, d, e = np.empty(count), np.empty(count), np.empty(count)
    for k in range(count):
        j = free[k]
        slopes[k] = g[j] - l2[j] * w[j] - l1[j] * signs[j]
    while count:
        multiplier = 0.0
        for k in range(count):
            d[k], e[k] = slopes[k], signs[free[k]]
        _solve_lower(L, d, count)
        if budget < np.inf:
            _solve_lower(L, e, count)
            excess, squared_norm = -budget, 0.0
            for j in range(len(w)):
                excess += abs(w[j])
            for k in range(count):
                excess, squared_norm = excess + e[k] * d[k], squared_norm + e[k] ** 2
            multiplier = max(excess / squared_norm, 0.0)
            for k in range(count):
                d[k] -= multiplier * e[k]
        _solve_transposed(L, d, count)
        t, blocking = _step_to_breakpoint(w, d, free, count, signs, terms, 1.0)
        if blocking < 0:
            return count, multiplier
        for k in range(count):
            slopes[k] -= t * (slopes[k] - multiplier * signs[free[k]])
        _remove_column(blocking, L, free, count, slopes)
        count -= 1
    return 0, 0.0


@jit
def _fill_negative_gradient(G: Array, c: Array, w: Array, g: Array) -> None:
    for k in range(len(w)):
        g[k] = c[k]
    for j in range(len(w)):
        row, weight = G[j], w[j]
        if weight != 0:
            for k in range(len(w)):
                g[k] -= weight * row[k]


@jit
def _fill_violations(
    G: Array, g: Array, terms: Any, multiplier: float, tolerance: float, w: Array, violations: Array
) -> None:
    """Write each weight's scaled slope beyond `tolerance`, with the sign of its descent direction."""
    l1, l2, lower, upper, _ = terms
    for j in range(len(w)):
        slope, threshold, up, down = g[j] - l2[j] * w[j], l1[j] + multiplier, 0.0, 0.0
        if w[j] < upper[j]:
            up = slope - (threshold if w[j] >= 0 else -threshold)
        if w[j] > lower[j]:
            down = -slope - (threshold if w[j] <= 0 else -threshold)
        violation = (max(up, down) - 1e-12 * threshold) / np.sqrt(max(G[j, j] + l2[j], 1e-300)) - tolerance
        violation = violation if violation > 0 else 0.0
        violations[j] = violation if up > down else -violation


@jit
def _exchange_dependent_column(
    G: Array, terms: Any, j: int, direction: float, w: Array, signs: Array, L: Array, free: Array, count: int
) -> tuple[int, bool]:
    """Move w[j] and the free weights in the null space of G, after `_append_column` has rejected j.

    Returns `count`, and whether a weight blocked the move.
    """
    d = L[count].copy()
    _solve_transposed(L, d, count)
    for k in range(count):
        is_significant = abs(d[k]) * np.sqrt(G[free[k], free[k]]) > 1e-9 * np.sqrt(G[j, j])
        d[k] *= -direction if is_significant else 0.0
    d[count] = direction
    _, blocking = _step_to_breakpoint(w, d, free, count + 1, signs, terms, np.inf)
    if 0 <= blocking < count:
        _remove_column(blocking, L, free, count, d)
        if not _append_column(G, terms[1], j, L, free, count - 1):
            count -= 1
    return count, blocking >= 0


@jit
def minimize_quadratic(
    G: Array,
    c: Array,
    terms: Any,
    tolerance: float,
    w: Array,
    L: Array,
    free: Array,
    count: int,
    max_rounds: int,
    trace: Array,
) -> tuple[int, float, bool, int]:
    """Improve a feasible w in place. Each round minimizes over the free weights, and then frees more.

    Parameters
    ----------
    G, c, terms, w, L, free
        See the module's docstring.
    tolerance : float
        A slope below tolerance·√Gⱼⱼ counts as zero.
    count : int
        The number of free weights that L is the factor of, or NO_FACTOR.
    max_rounds : int
    trace : ndarray of shape (max_rounds, len(w)) or (0, len(w))
        Receives w after each round, unless it is empty.

    Returns
    -------
    count : int
    multiplier : float
        That of the L1 ball.
    is_optimal : bool
    round_count : int
    """
    _, l2, lower, upper, _ = terms
    m, multiplier = len(w), 0.0
    g, violations, signs, is_excluded = np.empty(m), np.empty(m), np.empty(m), np.zeros(m, dtype=np.bool_)
    for j in range(m):
        signs[j] = 1.0 if w[j] >= 0 else -1.0
    if count == NO_FACTOR:
        count = 0
        for j in range(m):
            if w[j] != 0 and lower[j] < w[j] < upper[j] and _append_column(G, l2, j, L, free, count):
                count += 1
    _fill_negative_gradient(G, c, w, g)
    entering_count = INITIAL_ENTERING_COUNT
    for round_index in range(max_rounds):
        previous_count = count
        count, multiplier = _minimize_free_weights(g, terms, w, signs, L, free, count)
        for j in range(m if len(trace) else 0):
            trace[round_index, j] = w[j]
        if count < previous_count - entering_count // 2:
            entering_count = max(1, entering_count // 2)
        else:
            entering_count = min(2 * entering_count, INITIAL_ENTERING_COUNT + count // 16)
        _fill_negative_gradient(G, c, w, g)
        _fill_violations(G, g, terms, multiplier, tolerance, w, violations)
        for j in range(m):
            violations[j] = 0.0 if is_excluded[j] else violations[j]
        for k in range(count):
            violations[free[k]] = 0.0
        for entering_index in range(entering_count):
            j = 0
            for k in range(m):
                j = k if abs(violations[k]) > abs(violations[j]) else j
            if violations[j] == 0:
                if entering_index == 0:
                    return count, multiplier, True, round_index + 1
                break
            direction, violations[j] = 1.0 if violations[j] > 0 else -1.0, 0.0
            signs[j] = direction if w[j] == 0 else signs[j]
            if _append_column(G, l2, j, L, free, count):
                count += 1
            elif entering_index == 0:
                count, is_blocked = _exchange_dependent_column(
                    G, terms, j, direction, w, signs, L, free, count
                )
                is_excluded[j] = not is_blocked
                _fill_negative_gradient(G, c, w, g)
                break
    return count, multiplier, False, max_rounds


@jit
def solve_leave_one_out(
    G: Array, c: Array, U: Array, t: Array, terms: Any, tolerance: float, start: Array
) -> Array:
    """Minimize with G − uᵢuᵢᵀ and c − tᵢ·uᵢ for each row uᵢ of U, under each of several penalties.

    Parameters
    ----------
    G : ndarray of shape (features, features)
    c : ndarray of shape (features,)
    U : ndarray of shape (folds, features)
    t : ndarray of shape (folds,)
    terms : tuple
        l1, l2, lower and upper of shape (penalties, features), and budgets of shape (penalties,).
    tolerance : float
    start : ndarray of shape (features,)
        Feasible under the first penalty.

    Returns
    -------
    ndarray of shape (penalties, folds, features)
    """
    l1, l2, lower, upper, budgets = terms
    m = len(c)
    W, fold_G, fold_c = np.empty((len(budgets), len(U), m)), np.empty((m, m)), np.empty(m)
    L, free, w, no_trace = (
        np.empty((m + 1, m + 1)),
        np.empty(m + 1, dtype=np.int64),
        np.empty(m),
        np.empty((0, m)),
    )
    for i in range(len(U)):
        u = U[i]
        count: Any = np.int64(NO_FACTOR)
        for j in range(m):
            w[j], fold_c[j] = start[j], c[j] - t[i] * u[j]
            for k in range(m):
                fold_G[j, k] = G[j, k] - u[j] * u[k]
        for k in range(len(budgets)):
            for j in range(m if k else 0):
                count = count if l2[k, j] == l2[k - 1, j] else NO_FACTOR
            penalty = l1[k], l2[k], lower[k], upper[k], budgets[k]
            count = minimize_quadratic(
                fold_G, fold_c, penalty, tolerance, w, L, free, count, 200 + 20 * m, no_trace
            )[0]
            for j in range(m):
                W[k, i, j] = w[j]
    return W
