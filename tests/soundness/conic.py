"""A case in cvxpy: as a user would write it, or on centered and scaled columns."""

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog

import convexreg as cr
from tests.soundness.cases import MaxNorm
from tests.soundness.textbook import EPS, Point, Textbook, get_variance_power


def solve_unscaled(textbook: Textbook) -> tuple[Point | None, bool]:
    """Return the solution of cvxpy's default solver, and whether it came without a warning."""
    w, b = _create_variables(textbook, textbook.Z.shape[1])
    z = textbook.Z.astype(float) @ w + b + textbook.offset
    cost, constraints = _build_loss(textbook, z, 1.0, 1.0, 0.0)
    return _solve(textbook, cost, constraints, w, b, 1.0)


def solve_scaled(textbook: Textbook, objective_unit: float) -> Point | None:
    """Return Clarabel's solution. `objective_unit` is roughly the optimum."""
    Z, to_row_weights = textbook.Z.astype(float), np.eye(textbook.Z.shape[1])
    if textbook.model.kernel:
        Z, to_row_weights = _factorize_kernel(textbook)
    center, score_origin, score_unit = 0 * Z[0], 0.0, 1.0
    if textbook.has_free_intercept:
        center, score_origin = Z.mean(axis=0), _estimate_intercept(textbook)
    if textbook.has_identity_link:
        score_unit = float(np.abs(textbook.y - textbook.offset - score_origin).max()) or 1.0
    ranges = np.abs(Z - center).max(axis=0)
    units = np.minimum(
        score_unit / np.where(ranges > 0, ranges, 1.0), _bound_weights(textbook, objective_unit)
    )
    u, c = _create_variables(textbook, len(units))
    w = cp.multiply(np.multiply.outer(units, np.ones(textbook.output_shape)), u)
    z = ((Z - center) * units / score_unit) @ u + c + textbook.offset / score_unit
    cost, constraints = _build_loss(textbook, z, score_unit, objective_unit, score_origin)
    point, _ = _solve(
        textbook, cost, constraints, w, c, objective_unit, solver=cp.CLARABEL, tol_gap_abs=1e-10
    )
    return point and (to_row_weights @ point[0], score_origin + score_unit * point[1] - center @ point[0])


def has_separating_direction(textbook: Textbook) -> bool:
    """Return whether an unpenalized direction lowers some row's loss forever and raises none.

    Under a hard margin, return whether any direction meets it.
    """
    model = textbook.model
    Z = _factorize_kernel(textbook)[0] if model.kernel else textbook.Z.astype(float)
    lower, upper = (np.full((Z.shape[1], *textbook.output_shape), limit) for limit in (-math.inf, math.inf))
    for term in [] if model.has_hard_margin else model.regularizers:
        if isinstance(term, cr.Bounds):
            has_lower, has_upper = np.isfinite(textbook.get_limits(term))
            lower[has_lower], upper[has_upper] = 0, 0
        else:
            is_fixed = _find_penalized_weights(textbook, term)
            lower[is_fixed], upper[is_fixed] = 0, 0
    Z = Z - Z[0] if textbook.has_free_intercept else Z
    Z = np.c_[
        Z / np.maximum(np.abs(Z).max(axis=0), 1e-300), np.full(len(Z), float(textbook.has_free_intercept))
    ]
    margins = _build_margins(textbook, Z)
    minima = np.r_[np.full(len(margins), float(model.has_hard_margin)), 1]
    limits = [*zip(lower.ravel(), upper.ravel(), strict=True)]
    limits += [(None, None)] * math.prod(textbook.output_shape)
    return linprog(0 * margins[0], -np.vstack([margins, margins.sum(axis=0)]), -minima, bounds=limits).success


def _find_penalized_weights(textbook: Textbook, term: Any) -> Any:
    if isinstance(term, cr.L1 | cr.L2) and not textbook.model.kernel:
        return textbook.get_strengths(term) > 0
    if isinstance(term, cr.GroupL1):
        return [row for lam, rows in textbook.list_groups(term) if lam for row in rows]
    return slice(None)


def _build_margins(textbook: Textbook, Z: np.ndarray) -> np.ndarray:
    """Return the linear functions of the flattened (w, b) along which no row's loss may decrease."""
    y = textbook.y
    if isinstance(textbook.model.loss, cr.Multinomial):
        identity = np.eye(*textbook.output_shape)
        return np.array(
            [np.kron(x, identity[label] - other) for x, label in zip(Z, y, strict=True) for other in identity]
        )
    if get_variance_power(textbook.model.loss):  # the scores of positive targets must not change
        return np.vstack([-Z, Z[y > 0]])
    return y[:, None] * Z


def _create_variables(textbook: Textbook, weight_count: int) -> tuple[cp.Variable, cp.Expression]:
    shape = (1, *textbook.output_shape) if textbook.output_shape else ()
    intercept = cp.Variable(shape) if textbook.has_free_intercept else cp.Constant(np.zeros(shape))
    return cp.Variable((weight_count, *textbook.output_shape)), intercept


def _estimate_intercept(textbook: Textbook) -> Any:
    if textbook.has_identity_link:
        return (textbook.y - textbook.offset).mean(axis=0)
    if get_variance_power(textbook.model.loss):
        return math.log(textbook.y.mean() / np.exp(textbook.offset).mean())
    return 0.0


def _factorize_kernel(textbook: Textbook) -> tuple[np.ndarray, np.ndarray]:
    """Return Z with ZZᵀ = K, and the matrix that turns its weights into those of the rows."""
    values, vectors = np.linalg.eigh(textbook.Z.astype(float))
    is_kept = values >= len(values) * EPS * values[-1]
    roots = np.sqrt(np.maximum(values[is_kept], 1e-300))
    return vectors[:, is_kept] * roots, vectors[:, is_kept] / roots


def _bound_weights(textbook: Textbook, objective: float) -> Any:
    """Return the largest magnitude that each row of w can have at that objective."""
    bound: Any = math.inf
    for term in textbook.model.regularizers:
        if isinstance(term, cr.L1 | cr.L2):
            strengths = term.lam if textbook.model.kernel else textbook.get_strengths(term)
            limit = objective / np.maximum(strengths, 1e-200)
        elif isinstance(term, cr.GroupL1):
            limit = np.zeros(textbook.Z.shape[1])
            for lam, rows in textbook.list_groups(term):
                limit[rows] = objective / max(lam, 1e-200)
        elif isinstance(term, MaxNorm):
            limit = objective / term.lam
        elif isinstance(term, cr.Bounds):
            limit = np.abs(textbook.get_limits(term)).max(axis=0)
        else:
            limit = getattr(term, "budget", math.inf)
        limit = limit[:, 0] if np.ndim(limit) == 2 else limit
        bound = np.minimum(bound, np.sqrt(limit) if isinstance(term, cr.L2 | cr.L2Ball) else limit)
    return bound


def _build_loss(
    textbook: Textbook, z: cp.Expression, unit: float, objective_unit: float, origin: Any
) -> tuple[Any, list[cp.Constraint]]:
    """Return the loss over `objective_unit`, and its constraints. The scores are `origin` + `unit`·z."""
    y, s = textbook.y, textbook.sample_weight / objective_unit
    residuals = (y - origin) / unit - z if textbook.has_identity_link else None
    match loss := textbook.model.loss:
        case cr.Squared():
            scales = np.multiply.outer(unit * np.sqrt(s), np.ones(textbook.output_shape))
            return cp.sum_squares(cp.multiply(scales, residuals)), []
        case cr.Huber(delta=delta):
            return unit**2 * s @ cp.huber(residuals, delta / unit), []
        case cr.Quantile(tau=tau):
            return unit * s @ cp.maximum(tau * residuals, (tau - 1) * residuals), []
        case cr.EpsilonInsensitive(epsilon=epsilon, C=C):
            return unit * C * s @ cp.pos(cp.abs(residuals) - epsilon / unit), []
        case cr.Hinge(C=math.inf):
            return 0, [cp.multiply(y, z) >= 1]
        case cr.Hinge(C=C):
            return C * s @ cp.pos(1 - cp.multiply(y, z)), []
        case cr.SquaredHinge(C=C):
            return C * s @ cp.square(cp.pos(1 - cp.multiply(y, z))), []
        case cr.Logistic():
            return s @ cp.logistic(-cp.multiply(y, z)), []
        case cr.Multinomial():
            return s @ (cp.log_sum_exp(z, axis=1) - z[np.arange(len(y)), y]), []
    # The negative log-likelihood, without its constant, of y over exp(origin).
    power, y = get_variance_power(loss), y / math.exp(origin)
    increasing = z if power == 2 else cp.exp((2 - power) * z) / (2 - power)
    decreasing = -z if power == 1 else cp.exp((1 - power) * z) / (power - 1)
    return math.exp((2 - power) * origin) * s @ (increasing + cp.multiply(y, decreasing)), []


def _build_regularizers(
    textbook: Textbook, w: cp.Expression, objective_unit: float
) -> tuple[Any, list[cp.Constraint]]:
    cost, constraints, flat = 0, [], cp.vec(w, order="C")
    for term in textbook.model.regularizers:
        match term:
            case cr.L1():
                cost += cp.norm1(cp.multiply(textbook.get_strengths(term).ravel() / objective_unit, flat))
            case cr.L2():
                lam = term.lam if textbook.model.kernel else textbook.get_strengths(term).ravel()
                cost += cp.sum_squares(cp.multiply(np.sqrt(lam / objective_unit), flat))
            case cr.GroupL1():
                for lam, rows in textbook.list_groups(term):
                    cost += cp.norm2(lam / objective_unit * cp.vec(w[rows], order="C"))
            case MaxNorm():
                cost += cp.norm_inf(term.lam / objective_unit * flat)
            case cr.L1Ball(budget=budget):
                constraints.append(cp.norm1(flat / budget) <= 1)
            case cr.L2Ball(budget=budget):
                constraints.append(cp.sum_squares(flat / math.sqrt(budget)) <= 1)
            case cr.Bounds():
                for sign, limit in zip((-1, 1), map(np.ravel, textbook.get_limits(term)), strict=True):
                    if (is_finite := np.isfinite(limit)).any():
                        constraints.append(sign * (flat[is_finite] - limit[is_finite]) <= 0)
            case cr.Custom(penalty=None):
                constraints += term.constraints(w[: textbook.column_count])
            case cr.Custom():
                cost += term.penalty(w[: textbook.column_count]) / objective_unit
    return cost, constraints


def _solve(
    textbook: Textbook,
    loss: Any,
    loss_constraints: list[cp.Constraint],
    w: cp.Expression,
    b: cp.Expression,
    objective_unit: float,
    **options: Any,
) -> tuple[Point | None, bool]:
    penalty, constraints = _build_regularizers(textbook, w, objective_unit)
    problem = cp.Problem(cp.Minimize(loss + penalty), loss_constraints + constraints)
    with warnings.catch_warnings(record=True, action="always") as raised:
        try:
            problem.solve(**options)
        except cp.SolverError:
            return None, False
    if w.value is None or not np.isfinite(w.value).all():
        return None, False
    return (
        w.value,
        np.reshape(b.value, textbook.output_shape)[()],
    ), problem.status == cp.OPTIMAL and not raised
