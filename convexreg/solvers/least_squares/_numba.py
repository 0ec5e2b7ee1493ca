"""The compiled loop of leave-one-out in closed form.

With r = 1/(d + λ), a row q of the basis and the target's coordinates c, the sums s, p and t are those of
q², q·c and c² against r (index 1), d·r² (2), d·r³ (3) and d·r⁴ (4).
"""

from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit

MAX_NEWTON_STEPS = 60
TAYLOR_TOLERANCE = 1e-11  # a step in λ whose third-order term is below this is taken by its Taylor series
MIN_TAYLOR_COMPLEMENT = 1e-9  # of 1 − hᵢᵢ
MIN_BOUNDED_COMPLEMENT = 1e-6  # of 1 − hᵢᵢ; below it, the error of a basis of the columns has no useful bound


class PathSums(NamedTuple):
    """The values of the full data.

    Attributes
    ----------
    eigenvalues, coordinates : ndarray of shape (rank,)
        The latter are those of the first target, and are read only under a ball.
    lam, l2, budget : ndarray of shape (strength_count,)
        `lam` is `l2` plus the ball's multiplier.
    sums : ndarray of shape (target_count, 4, strength_count)
        t1 to t4.
    unexplained : ndarray of shape (target_count,)
        The sum of squares outside the basis.
    error_bound : ndarray of shape (target_count, strength_count)
        What the spectrum's error may add to the objective.
    spans_all_rows : bool
    """

    eigenvalues: Array
    coordinates: Array
    lam: Array
    l2: Array
    budget: Array
    sums: Array
    unexplained: Array
    error_bound: Array
    spans_all_rows: bool


class RowSums(NamedTuple):
    """The values of a block of rows.

    Attributes
    ----------
    basis : ndarray of shape (rows, rank)
    s : ndarray of shape (filter_count, rows)
        s1 for each strength, and under a ball then s2 and s3.
    p : ndarray of shape (target_count, filter_count, rows)
    complement : ndarray of shape (rows,)
        1 − hᵢᵢ at λ = 0.
    residuals : ndarray of shape (target_count, rows)
        eᵢ at λ = 0.
    """

    basis: Array
    s: Array
    p: Array
    complement: Array
    residuals: Array


@jit
def estimate_left_out_rows(
    path: PathSums, first_target: int, rows: RowSums, Y: Array, row_scales: Array
) -> Array:
    """Return the left-out scores, the objectives and their suboptimality, each (targets, strengths, rows).

    `rows` and Y have the targets of `path` from `first_target` on. `row_scales` converts a weighted residual
    to the units of Y.
    """
    result = np.empty((3, len(Y), len(path.lam), len(row_scales)))
    spans_all_rows, complements = path.spans_all_rows, rows.complement
    for target in range(len(Y)):
        y, residuals, unexplained = Y[target], rows.residuals[target], path.unexplained[first_target + target]
        for m in range(len(path.lam)):
            scores, objective, excess = result[0, target, m], result[1, target, m], result[2, target, m]
            if path.budget[m] < np.inf:
                _search_multipliers(path, rows, m, scores, objective, excess)
                scores[:] = y - scores * row_scales
                continue
            error_bound = path.error_bound[first_target + target, m]
            lam, t1, s1, p1 = (
                path.lam[m],
                path.sums[first_target + target, 0, m],
                rows.s[m],
                rows.p[target, m],
            )
            for i in range(len(y)):
                complement, e, error = _leave_out(
                    complements[i], residuals[i], lam, s1[i], p1[i], spans_all_rows
                )
                scores[i], objective[i] = y[i] - error * row_scales[i], unexplained + lam * t1 - e * error
                excess[i] = _bound_excess(error_bound, complement, spans_all_rows)
    return result


@jit
def _leave_out(
    complement: float, residual: float, lam: float, s1: float, p1: float, spans_all_rows: bool
) -> tuple[float, float, float]:
    """Return 1 − hᵢᵢ, eᵢ and their ratio at `lam`. If the basis spans all rows λ cancels, so it may be 0."""
    complement, e = max(complement + lam * s1, 1e-100), residual + lam * p1
    return complement, e, (p1 if spans_all_rows else e) / (s1 if spans_all_rows else complement)


@jit
def _bound_excess(error_bound: float, complement: float, spans_all_rows: bool) -> float:
    if spans_all_rows:
        return error_bound
    return error_bound / complement if complement > MIN_BOUNDED_COMPLEMENT else np.inf


@jit
def _search_multipliers(
    path: PathSums, rows: RowSums, m: int, errors: Array, objective: Array, excess: Array
) -> None:
    """Write each row's left-out residual, objective and suboptimality under the ball of strength m."""
    d, c, lams, l2, budget = path.eigenvalues, path.coordinates, path.lam, path.l2[m], path.budget[m]
    unexplained, error_bound, spans_all_rows = (
        path.unexplained[0],
        path.error_bound[0, m],
        path.spans_all_rows,
    )
    s, p, t = rows.s[m :: len(lams)], rows.p[0, m :: len(lams)], path.sums[0, :, m]
    basis, complements, residuals = rows.basis, rows.complement, rows.residuals[0]
    for i in range(len(errors)):
        lam, t1, t2, t3, t4, search_error = lams[m], t[0], t[1], t[2], t[3], np.inf
        s1, s2, s3, p1, p2, p3 = s[0, i], s[1, i], s[2, i], p[0, i], p[1, i], p[2, i]
        for _ in range(MAX_NEWTON_STEPS):
            complement, e, error = _leave_out(complements[i], residuals[i], lam, s1, p1, spans_all_rows)
            # The fold's ‖w‖², the derivative of the error in λ, and −½ times that of ‖w‖².
            norm = t2 - 2 * error * p2 + error**2 * s2
            error_slope = (p2 - error * s2) / complement if complement > MIN_TAYLOR_COMPLEMENT else 0.0
            norm_slope = t3 - 2 * error * p3 + error**2 * s3 + error_slope**2 * complement
            ball_term = (lam - l2) * norm
            objective[i] = unexplained + lam * t1 - e * error - ball_term
            if lam == l2 and norm <= budget:
                search_error = 0.0
                break
            step = max(norm / norm_slope * (np.sqrt(norm / budget) - 1), l2 - lam)
            relative_step = abs(step) * t4 / t3
            third_order = relative_step**2 * max(relative_step, abs(norm_slope / t3 - 1))
            if third_order <= TAYLOR_TOLERANCE and lam + step > l2 and complement > MIN_TAYLOR_COMPLEMENT:
                step = (norm - budget + 3 * t4 * step**2) / (2 * norm_slope)
                error += step * (error_slope - step * (p3 - error * s3 + s2 * error_slope) / complement)
                search_error = 4 * TAYLOR_TOLERANCE * ball_term
                break
            lam = max(lam + step, l2)
            s1, s2, s3, p1, p2, p3, t1, t2, t3, t4 = _compute_sums(basis[i], c, d, lam)
        errors[i], excess[i] = error, _bound_excess(error_bound, complement, spans_all_rows) + search_error


@jit
def _compute_sums(q: Array, c: Array, d: Array, lam: float) -> Any:
    s1 = s2 = s3 = p1 = p2 = p3 = t1 = t2 = t3 = t4 = 0.0
    for k in range(len(d)):
        qq, qc, cc, r1 = q[k] * q[k], q[k] * c[k], c[k] * c[k], 1 / (d[k] + lam)
        r2 = d[k] * r1 * r1
        r3 = r2 * r1
        s1, s2, s3 = s1 + qq * r1, s2 + qq * r2, s3 + qq * r3
        p1, p2, p3 = p1 + qc * r1, p2 + qc * r2, p3 + qc * r3
        t1, t2, t3, t4 = t1 + cc * r1, t2 + cc * r2, t3 + cc * r3, t4 + cc * r3 * r1
    return s1, s2, s3, p1, p2, p3, t1, t2, t3, t4
