"""The smoothed ramp of `smoothing.py`, compiled."""

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg._utils.jit import jit


@jit
def compute_smoothed_ramp(u: FloatOrArray, width: FloatOrArray) -> FloatOrArray:
    """Return (u + √(u² + width²))/2, without its cancellation."""
    return np.maximum(u, 0.0) + width * width / (2 * (np.sqrt(u * u + width * width) + np.abs(u)))


@jit
def compute_ramp_derivatives(U: Array, widths: Array) -> Array:
    """Return the fields of RowDerivatives for one ramp, shape (6, rows).

    U, of shape (iterates, rows), has the ramp's argument at successive Newton iterates. The dual estimate q
    is updated along them, and the result is for the last.
    """
    result = np.empty((6, U.shape[1]))
    value, p, curvature = result[0], result[1], result[2]
    sensitivity, smoothing_gap, q = result[3], result[4], result[5]
    for k, width in enumerate(widths):
        if k:
            reduction = 1 - width / widths[k - 1]
            for i in range(len(q)):
                updated = p[i] + curvature[i] * (U[k, i] - U[k - 1, i]) + sensitivity[i] * reduction
                q[i] = min(max(updated, 0.0), 1.0)
        for i in range(len(q)):
            u = U[k, i]
            r, value[i] = np.sqrt(u * u + width * width), compute_smoothed_ramp(u, width)
            p[i] = min(value[i] / r, 1.0)
            if not k:
                q[i] = p[i]
            curvature[i] = (q[i] * (1 - p[i]) + p[i] * (1 - q[i])) / r
            sensitivity[i] = (q[i] - 0.5) * (width / r) ** 2
    smoothing_gap[:] = np.maximum(U[-1], 0.0) - p * U[-1]
    return result
