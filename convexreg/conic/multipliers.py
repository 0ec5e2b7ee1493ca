"""Make a solver's approximate multipliers of a ConicForm exactly dual feasible.

Multipliers ν give an affine minorant of the form in its shared variables only if they are in the dual cones
and the helper variables' slopes, (cost + Aᵀν)[shared_count:], vanish. A conic solver meets the second
condition to its tolerance alone.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import EPS, Array, Matrix
from convexreg.conic.form import ConicForm

MAX_ITERATIONS = 200
REGULARIZATION = 1e-13  # added to the unit diagonal of the normal equations, which may be singular
MIN_ROUNDING_ERRORS = 64  # a slope is zero within this many rounding errors, plus one for each multiplier


@np.errstate(over="ignore", invalid="ignore")
def repair_multipliers(form: ConicForm, multipliers: Array, directions: Matrix | None = None) -> Array | None:
    """Return multipliers near the given ones that are dual feasible to rounding, or None if none are found.

    It runs the Douglas–Rachford iteration on the dual cones and the affine set of zero slopes. Where those
    meet in the cones' interior, that usually ends at a common point; alternating projections only converge.

    Parameters
    ----------
    form : ConicForm
    multipliers : ndarray of shape (rows of form,)
    directions : sparse array of shape (form.shared_count, count), optional
        Directions of the shared variables along which the slope must vanish too.
    """
    A, cost = sparse.csc_array(form.A[:, form.shared_count :]), form.cost[form.shared_count :]
    if directions is not None:
        A = sparse.hstack([A, form.A[:, : form.shared_count] @ directions], format="csc")
        cost = np.r_[cost, form.cost[: form.shared_count] @ directions]
    magnitudes, correct = abs(A), None
    for _ in range(MAX_ITERATIONS):
        if not np.isfinite(multipliers).all():
            break
        inside = form.project_dual(multipliers)
        sizes = form.compute_multiplier_sizes(inside)
        rounding = EPS * (MIN_ROUNDING_ERRORS + len(inside)) * (np.abs(cost) + sizes @ magnitudes)
        if (np.abs(cost + inside @ A) <= rounding).all():
            return inside
        correct = correct or _build_correction(A, form.compute_multiplier_sizes(multipliers))
        reflected = 2 * inside - multipliers
        multipliers = inside - correct(cost + reflected @ A)
    return None


def _build_correction(A: sparse.csc_array, sizes: Array) -> Callable[[Array], Array]:
    """Return the map from slopes to the Δ with AᵀΔ = slopes that has the least Σ Δᵢ²/sizesᵢ."""
    from scipy.sparse.linalg import splu

    weighted = sparse.diags_array(sizes) @ A
    normal = A.T @ weighted
    scales = 1 / np.sqrt(np.where(normal.diagonal() > 0, normal.diagonal(), 1.0))
    scaling = sparse.diags_array(scales)
    factors = splu(
        sparse.csc_array(scaling @ normal @ scaling + REGULARIZATION * sparse.eye_array(len(scales)))
    )
    return lambda slopes: weighted @ (scales * factors.solve(scales * slopes))
