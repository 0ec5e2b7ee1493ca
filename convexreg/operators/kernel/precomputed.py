"""Validate a kernel matrix that the user supplies."""

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError

FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2e-7, 1e-12  # of an entry, relative to the largest diagonal one
MAX_ASYMMETRY = 16  # in those rounding errors


def bound_indefiniteness(K: Array) -> float:
    """Return a δ for which K + δ·I is positive definite.

    Raise InputError if K is not square, or if it is asymmetric or indefinite by more than its rounding.
    """
    from scipy.linalg import lapack

    row_count = len(K)
    if K.shape != (row_count, row_count):
        raise InputError(f"A precomputed kernel must be square for fitting, but its shape is {K.shape}.")
    middle_row = K[row_count // 2]
    is_from_float32 = np.array_equal(middle_row, middle_row.astype(np.float32)) and (middle_row % 1).any()
    rounding = (FLOAT32_ROUNDING if is_from_float32 else FLOAT64_ROUNDING) * max(K.diagonal().max(), 1e-300)
    workspace = K - K.T
    if workspace.max() > MAX_ASYMMETRY * rounding:
        row, column = np.unravel_index(workspace.argmax(), K.shape)
        raise InputError(f"The precomputed kernel is not symmetric at row {row}, column {column}.")
    for fraction in 1e-5 if is_from_float32 else 1e-3, 1.0:
        shift = 2 * np.sqrt(row_count) * rounding * fraction
        workspace[:] = K
        workspace.flat[:: row_count + 1] += shift
        if not (failed_order := lapack.dpotrf(workspace.T, overwrite_a=True, clean=False)[1]):
            return float(shift)
    raise InputError(
        f"The precomputed kernel is indefinite (not positive semidefinite), as its first {failed_order} "
        "rows show, so the problem is not convex."
    )
