"""A conformance check for subclasses of Loss."""

import math
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.losses.base import BoxLoss, Loss
from convexreg.testing.identities import assert_at_most, assert_convex_scalar, assert_equal

ROW_COUNT = 40
SCORE_SCALES = 0.1, 1.0, 3.0  # of the random scores at which the identities are tested
FAR_SCORE_SCALES = 30.0, 1e3, 1e6  # of those that expose dual bounds that are too wide
DIFFERENCE_STEP = 1e-6
HESSIAN_TOLERANCE = 1e-2  # relative to the largest entry, as a zero may be replaced by a small number


@np.errstate(all="ignore")
def check_loss(loss: Loss, y: Any = None, *, seed: int = 0) -> None:
    """Verify at random scores the identities that the solvers and the certificate rely on.

    Parameters
    ----------
    loss : Loss
    y : array-like of shape (rows,), optional
        Typical targets, coded as the loss gets them. By default they are random.
    seed : int, default 0

    Raises
    ------
    AssertionError
        Names the first method or attribute that contradicts `compute_value`.
    """
    rng = np.random.default_rng(seed)
    y = _draw_targets(loss, rng) if y is None else np.asarray(y, dtype=float)
    loss.validate_targets(y)
    shape = len(y), *loss.get_output_shape(y, len(np.unique(y)) if loss.is_classification else 0)
    centers = [np.zeros(shape), y] if y.shape == shape and loss.has_identity_link else [np.zeros(shape)]
    scores = [center + scale * rng.normal(size=shape) for center in centers for scale in SCORE_SCALES]
    far_scores = [sign * scale * rng.random(shape) for sign in (-1, 1) for scale in FAR_SCORE_SCALES]
    probes = [(z, _evaluate(loss, y, z)) for z in (*scores, *far_scores, *centers)]

    for z in scores:
        _check_gradient(loss, y, z, probes[: len(scores)])
        _check_dual_value(loss, y, z)
        _check_cvxpy(loss, y, z, rng.uniform(0.5, 2, len(y)))
        if loss.is_smooth:
            _check_hessian(loss, y, z, rng.normal(size=shape))
        _check_declarations(loss, y, z)
    gradients = [loss.compute_negative_gradient(y, z) for z in scores]
    for a in (factor * gradient for gradient in gradients for factor in (0.0, 0.5, 3.0, -1.0, 100.0)):
        _check_weak_duality(loss, y, loss.repair_dual(y, np.nan_to_num(a, posinf=0, neginf=0)), probes)
    for method in loss.compute_value, loss.compute_negative_gradient:
        expected = np.nan_to_num([method(y, scores[1])] * 2)
        message = f"{method.__name__} must treat leading axes of z as a batch"
        assert_equal(np.nan_to_num(method(y, np.array([scores[1]] * 2))), expected, abs(expected), message)


def _draw_targets(loss: Loss, rng: np.random.Generator) -> Array:
    if loss.is_classification:
        codes = np.arange(ROW_COUNT) % 3.0
        return codes if loss.get_output_shape(codes, 3) else np.resize([-1.0, 1.0], ROW_COUNT)
    y = rng.normal(size=ROW_COUNT)
    try:
        loss.validate_targets(y)
    except InputError:
        return np.exp(y)
    return y


def _sum_outputs(values: Array) -> Array:
    return np.reshape(values, (len(values), -1)).sum(axis=1)


def _evaluate(loss: Loss, y: Array, z: Array) -> Array:
    """Return each row's loss, which is inf outside its domain."""
    values = loss.compute_value(y, z)
    if np.shape(values) not in (z.shape, z.shape[:1]):
        raise AssertionError(f"compute_value must return a value per row, not shape {np.shape(values)}.")
    if isinstance(loss, BoxLoss):
        values = np.where(loss.compute_violation(y, z) > 0, math.inf, values)
    return _sum_outputs(np.where(np.isnan(values), math.inf, values))


def _check_gradient(loss: Loss, y: Array, z: Array, probes: list[tuple[Array, Array]]) -> None:
    values, a = _evaluate(loss, y, z), loss.compute_negative_gradient(y, z)
    rows = np.isfinite(values)
    nearby = [(z + step, _evaluate(loss, y, z + step)) for step in (-1e-2, 1e-2)]
    for other, other_values in *nearby, *probes:
        change = _sum_outputs(a * (z - other))
        message = "compute_negative_gradient is not minus a subgradient of a convex compute_value"
        assert_at_most(
            (values + change)[rows], other_values[rows], (abs(values) + abs(change))[rows], message
        )
    message = "compute_negative_gradient is outside get_dual_bounds"
    assert_equal(loss.repair_dual(y, a)[rows], a[rows], np.abs(a[rows]).max(initial=0), message)


def _check_dual_value(loss: Loss, y: Array, z: Array) -> None:
    values, a = _evaluate(loss, y, z), loss.compute_negative_gradient(y, z)
    rows, products = np.isfinite(values), _sum_outputs(a * z)
    message = "compute_dual_value(y, a) is not compute_value(y, z) + a·z at the negative gradient a"
    magnitudes = (abs(values) + abs(products))[rows]
    duals = _sum_outputs(loss.compute_dual_value(y, a))[rows]
    assert_equal(
        duals, (values + products)[rows], magnitudes + magnitudes.mean() if rows.any() else 0, message
    )


def _check_weak_duality(loss: Loss, y: Array, a: Array, probes: list[tuple[Array, Array]]) -> None:
    duals = _sum_outputs(loss.compute_extended_dual_value(y, a))
    message = "compute_dual_value(y, a) exceeds compute_value(y, z) + a·z for an a within get_dual_bounds"
    for z, values in probes:
        products = _sum_outputs(a * z)
        assert_at_most(duals, values + products, abs(values) + abs(products) + 1, message)


def _check_cvxpy(loss: Loss, y: Array, z: Array, sample_weight: Array) -> None:
    import cvxpy as cp

    values = _evaluate(loss, y, z)
    if loss.has_hard_margin or not np.isfinite(values).all():
        return
    expression = loss.to_cvxpy(y, cp.Variable(z.shape, value=z), sample_weight)
    assert_convex_scalar(expression)
    message = "to_cvxpy is not the sum of compute_value weighted by sample_weight"
    assert_equal(expression.value, sample_weight @ values, sample_weight @ abs(values), message)


def _check_hessian(loss: Loss, y: Array, z: Array, direction: Array) -> None:
    step = DIFFERENCE_STEP * direction
    change = loss.compute_negative_gradient(y, z - step) - loss.compute_negative_gradient(y, z + step)
    product = loss.compute_hessian_diagonal(y, z) * direction
    if (factor := loss.compute_hessian_factor(y, z)) is not None:
        product -= factor * np.vecdot(factor, direction)[:, None]
    rows = np.isfinite(_evaluate(loss, y, z))
    expected = change[rows] / (2 * DIFFERENCE_STEP)
    message = "compute_hessian_diagonal is not the derivative of the gradient"
    magnitude = np.abs(expected).max(initial=0) or np.abs(loss.compute_negative_gradient(y, z)).max()
    assert_equal(product[rows], expected, magnitude, message, HESSIAN_TOLERANCE)


def _check_declarations(loss: Loss, y: Array, z: Array) -> None:
    values = _evaluate(loss, y, z)
    assert_at_most(loss.lower_bound, values, 1.0, "lower_bound exceeds compute_value")
    minima = _sum_outputs(loss.compute_extended_dual_value(y, np.zeros_like(z)))
    assert_at_most(loss.lower_bound, minima, 1.0, "lower_bound exceeds the minimum, compute_dual_value(y, 0)")
    if loss.has_zero_minimum:
        assert_equal(minima, 0.0, 1.0, "has_zero_minimum is set, but compute_dual_value(y, 0) is not 0")
    if loss.is_translation_invariant:
        message = "is_translation_invariant is set, but compute_value changes when y and z shift alike"
        assert_equal(_evaluate(loss, y + 3, z + 3), values, abs(values) + 1, message)
    if loss.is_least_squares:
        message = "is_least_squares is set, but compute_value is not (y − z)²"
        assert_equal(values, _sum_outputs((y - z) ** 2), values, message)
