"""A conformance check for subclasses of Penalty."""

import math

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array
from convexreg.errors import UnsupportedError
from convexreg.penalties.base import Penalty
from convexreg.penalties.layout import CoefLayout
from convexreg.testing.identities import assert_at_most, assert_convex_scalar, assert_equal

POINT_SCALES = 0.1, 1.0, 10.0, 1e3
STEPS = 0.03, 1.0, 30.0
LONG_STEPS = 1.0, 1e3  # whose proximal points nearly attain the conjugate
PROJECTION_STEP = 1e-9  # at which the proximal operator only makes a point feasible
JACOBIAN_TOLERANCE = 1e-3
STRENGTH_MARGIN = 1.01


def check_penalty(penalty: Penalty, shape: int | tuple[int, ...] = 6, *, seed: int = 0) -> None:
    """Verify at random weights the identities that the solvers and the certificate rely on.

    Parameters
    ----------
    penalty : Penalty
        A convex term with a proximal operator, which Custom lacks.
    shape : int or (int, int), default 6
        The number of features, or (features, outputs).
    seed : int, default 0

    Raises
    ------
    AssertionError
        Names the first method or attribute that contradicts `compute_value`.
    """
    if not penalty.is_convex:
        raise UnsupportedError(f"check_penalty needs a convex term, and {penalty!r} is not.")
    column_count, *output_shape = np.atleast_1d(shape).tolist()
    layout, rng = CoefLayout(column_count, False, tuple(output_shape)), np.random.default_rng(seed)
    term = penalty.bind(layout)
    points = [scale * rng.normal(size=layout.shape) for scale in POINT_SCALES for _ in range(3)]
    for x in points:
        for step in STEPS:
            _check_prox(term, x, step, rng)
            _check_strong_duality(term, x, step)
            _check_cvxpy(term, term.compute_prox(x, step))
        _check_weak_duality(term, _remove_unpenalized(term, x))
        _check_declarations(term, x)
        _check_max_strength(penalty, layout, _remove_unpenalized(term, x))


def _remove_unpenalized(term: Penalty, v: Array) -> Array:
    mask = term.get_unpenalized_mask()
    return v if mask is None else np.where(mask, 0.0, v)


def _check_prox(term: Penalty, x: Array, step: float, rng: np.random.Generator) -> None:
    def compute_objective(w: Array) -> float:
        return term.compute_value(w) + np.vdot(w - x, w - x) / (2 * step)

    w = term.compute_prox(argument := x.copy(), step)
    if np.shape(w) != x.shape or not np.array_equal(argument, x):
        raise AssertionError("compute_prox must return an array of the shape of x, and leave x unchanged.")
    objective, distance = compute_objective(w), np.abs(x - w).max() or np.abs(x).max()
    for other in x, 0 * x, 0.99 * w, *(w + 0.1 * distance * rng.normal(size=(8, *x.shape))):
        message = "compute_prox(x, step) does not minimize compute_value(w) + ‖w − x‖²/(2·step)"
        other_objective = compute_objective(term.compute_prox(other, PROJECTION_STEP * step))
        assert_at_most(objective, other_objective, abs(objective), message)
    jacobian = sparse.csr_array(term.compute_prox_jacobian(x, step)).toarray()
    message = "compute_prox_jacobian is not the derivative of compute_prox"
    assert_equal(jacobian, Penalty.compute_prox_jacobian(term, x, step), 1.0, message, JACOBIAN_TOLERANCE)


def _check_strong_duality(term: Penalty, x: Array, step: float) -> None:
    """Check the conjugate at v = (x − w)/step, which is a subgradient at the proximal point w."""
    w = term.compute_prox(x, step)
    v = _remove_unpenalized(term, (x - w) / step)
    message = "compute_prox moves a weight in get_unpenalized_mask"
    assert_equal(v, (x - w) / step, np.abs(x).max() / step, message)
    message = "compute_dual_scale, or compute_dual_norm, puts a subgradient outside the conjugate's domain"
    assert_at_most(term.compute_dual_scale(v), 1.0, 1.0, message)
    value, product = term.compute_value(w), np.vdot(v, w)
    message = "compute_conjugate(v) is not vᵀw − compute_value(w) at a subgradient v from compute_prox"
    assert_equal(term.compute_conjugate(v), product - value, abs(value) + np.vdot(abs(v), abs(x)), message)


def _check_weak_duality(term: Penalty, v: Array) -> None:
    if (scale := term.compute_dual_scale(v)) == math.inf:
        return
    v = v / max(scale, 1.0)
    message = "compute_conjugate(v) is below vᵀw − compute_value(w) for a v that compute_dual_scale allows"
    for step in LONG_STEPS:
        w = term.compute_prox(step * v, step)
        value = term.compute_value(w)
        magnitude = abs(value) + np.vdot(abs(v), abs(w) + abs(v))
        assert_at_most(np.vdot(v, w) - value, term.compute_conjugate(v), magnitude, message)


def _check_cvxpy(term: Penalty, w: Array) -> None:
    import cvxpy as cp

    expression, value = term.to_cvxpy(cp.Variable(w.shape, value=w)), term.compute_value(w)
    assert_convex_scalar(expression)
    assert_equal(expression.value, value, abs(value), "to_cvxpy differs from compute_value")


def _check_declarations(term: Penalty, x: Array) -> None:
    w, origin = term.compute_prox(x, 1.0), term.compute_prox(0 * x, 1.0)
    value, origin_value = term.compute_value(w), term.compute_value(origin)
    assert_at_most(term.lower_bound, min(value, origin_value), 1.0, "lower_bound exceeds compute_value")
    if term.strong_convexity < math.inf:
        chord = (value + origin_value) / 2 - term.strong_convexity * np.vdot(w - origin, w - origin) / 8
        message = "compute_value is not convex with the declared strong_convexity"
        assert_at_most(term.compute_value((w + origin) / 2), chord, abs(value) + abs(origin_value), message)


def _check_max_strength(penalty: Penalty, layout: CoefLayout, v: Array) -> None:
    if not (lam := penalty.bind(layout).compute_max_strength(v)):
        return
    strong, weak = (
        np.abs(penalty.with_strength(each).bind(layout).compute_prox(v, 1.0)).max()
        for each in (lam * STRENGTH_MARGIN, lam / STRENGTH_MARGIN)
    )
    if not strong <= 1e-9 * np.abs(v).max() < weak:
        raise AssertionError(
            f"compute_max_strength(v), or compute_dual_norm(v), is {lam:.9g}, which is not the least lam at "
            "which compute_prox(v, 1) is 0."
        )
