"""The KKT conditions and the gap of a general conic program, from its data and a solver's two points.

The multipliers are projected onto the dual cones, but they meet stationarity only to a tolerance, and nothing
is known of the feasible set that would bound the effect of that residual. So the dual value is an estimate
and not a proven bound, and the best verdict is "kkt".
"""

import math

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.conditions import Condition, DecisiveCondition
from convexreg.certificate.result import Certificate
from convexreg.certificate.verdict import ObjectiveBounds, build_certificate
from convexreg.conic.program import ConicProgram

# An entry's magnitude counts as at least this fraction of the largest entry's, since its optimum may be 0.
MIN_ENTRY_FRACTION = 1e-3
# Likewise in the objective's floor, below which the gap is absolute.
OBJECTIVE_ENTRY_FRACTION = 1e-5
MIN_RAY_LENGTH = 1e-5  # a shorter one may be a solver's approximation of zero
RAY_TOLERANCE = 1e-6  # of a ray's residuals, relative to the decrease that it proves


def certify_program(program: ConicProgram, x: Array, z: Array, tol: float) -> Certificate:
    """Return the certificate of a primal point and the multipliers of the program's rows.

    `Certificate.dual` is the objective less the magnitudes of the three terms that separate it from the dual
    objective: complementary slackness, and the first-order effects of the two residuals.

    Parameters
    ----------
    program : ConicProgram
    x : ndarray of shape (variable_count,)
    z : ndarray of shape (row_count,)
    tol : float
    """
    certificate = _certify_pair(program, x, program.cones.project_dual(z), tol)
    if certificate.ok:
        return certificate
    # Where no constraint binds the objective, as at an exact fit, z is only the solver's noise.
    unconstrained = _certify_pair(program, x, np.zeros(len(z)), tol)
    return unconstrained if unconstrained.ok else certificate


@np.errstate(over="ignore", invalid="ignore")
def _certify_pair(program: ConicProgram, x: Array, z: Array, tol: float) -> Certificate:
    P, c, A, b, cones = program.P, program.c, program.A, program.b, program.cones
    slack = cones.project(b - A @ x)
    violations, gradient = b - A @ x - slack, P @ x + c + z @ A

    x_scale = max(np.abs(x).max(), _list_row_scales(program).min(initial=1.0))
    x_magnitudes = np.maximum(np.abs(x), MIN_ENTRY_FRACTION * x_scale)
    cost_magnitudes = abs(P) @ x_magnitudes + np.abs(c)
    z_scale = max(
        np.abs(z).max(initial=0.0), cost_magnitudes.max() / (np.abs(A.data).max(initial=0.0) or math.inf)
    )
    z_magnitudes = np.maximum(np.abs(z), MIN_ENTRY_FRACTION * z_scale)
    row_magnitudes = abs(A) @ np.maximum(
        np.abs(x), np.minimum(x_magnitudes, _compute_local_scales(program, x))
    )
    row_magnitudes += np.abs(b)
    if len(b):
        row_magnitudes = cones.compute_block_maxima(row_magnitudes)
    conditions = {
        "primal feasibility": _build_condition(violations, row_magnitudes, "row"),
        "stationarity": _build_condition(gradient, cost_magnitudes + z_magnitudes @ abs(A), "variable"),
    }

    quadratic, linear = float(x @ (P @ x)) / 2, float(c @ x)
    primal = quadratic + linear + program.constant
    distance = abs(z @ slack) + np.abs(gradient) @ np.abs(x) + np.abs(z) @ np.abs(violations)
    # An entry that the constraints define as a sum is uncertain in proportion to that sum's terms.
    column_squares = (A**2).sum(axis=0)
    term_magnitudes = (abs(A) @ np.abs(x)) @ abs(A) / np.where(column_squares > 0, column_squares, 1.0)
    smallest = OBJECTIVE_ENTRY_FRACTION * np.maximum(term_magnitudes, x_scale)
    floor = smallest @ (abs(P) @ smallest / 2 + np.abs(c))
    bounds = ObjectiveBounds(primal, primal - float(distance), abs(quadratic) + abs(linear), float(floor))
    return build_certificate(bounds, conditions, tol, basis="residuals")


def _compute_local_scales(program: ConicProgram, x: Array) -> Array:
    """Return for each variable the largest magnitude of x that its own rows show.

    It limits how far an unrelated, large variable loosens those rows. It is inf if none has a constant.
    """
    rows, columns = program.A.nonzero()
    magnitudes, scales = abs(program.A), np.zeros(len(x))
    row_sizes, row_norms = magnitudes @ np.abs(x) + np.abs(program.b), magnitudes.sum(axis=1)
    np.maximum.at(scales, columns, row_sizes[rows] / row_norms[rows])
    return np.where(np.abs(program.b) @ magnitudes > 0, scales, math.inf)


def is_infeasibility_ray(program: ConicProgram, z: Array) -> bool:
    """Return whether z is in the dual cones with Aᵀz = 0 and bᵀz < 0, to a tolerance: Farkas' alternative.

    z must have the magnitude of the smallest violation.
    """
    z = program.cones.project_dual(z)
    contradiction, largest = -(program.b @ z), np.abs(z).max(initial=0.0)
    b_scale = np.abs(program.b[np.abs(z) > RAY_TOLERANCE * largest]).max(initial=0.0)
    residuals = b_scale * np.abs(z @ program.A)
    is_balanced = (residuals <= RAY_TOLERANCE * contradiction * abs(program.A).sum(axis=0)).all()
    return bool(0 < MIN_RAY_LENGTH * b_scale < largest and contradiction > 0 and is_balanced)


def is_descent_ray(program: ConicProgram, x: Array) -> bool:
    """Return whether P·x = 0, −A·x is in the cones and cᵀx < 0, to a tolerance, for x in the unit cube."""
    descent = -(program.c @ x) / (np.abs(program.c).max() or math.inf)
    slack = -(program.A @ x)
    violations = np.abs(slack - program.cones.project(slack))
    is_feasible = (violations <= RAY_TOLERANCE * descent).all()
    is_flat = (np.abs(program.P @ x) <= RAY_TOLERANCE * descent * abs(program.P).sum(axis=1)).all()
    return bool(descent > MIN_RAY_LENGTH and is_feasible and is_flat)


def _list_row_scales(program: ConicProgram) -> Array:
    """Return for each inhomogeneous row the magnitude of x at which A·x is as large as b."""
    norms = abs(program.A).sum(axis=1)
    is_used = (norms > 0) & (program.b != 0)
    return np.abs(program.b[is_used]) / norms[is_used]


def _build_condition(residuals: Array, magnitudes: Array, entry_name: str) -> Condition:
    ratios = np.nan_to_num(np.abs(residuals) / np.where(magnitudes > 0, magnitudes, 1.0), nan=math.inf)
    if not ratios.any():
        return DecisiveCondition(0.0)
    return DecisiveCondition(float(ratios.max()), f"at {entry_name} {ratios.argmax()} of the conic form")
