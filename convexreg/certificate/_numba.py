"""Products restricted to each batch entry's own rows. `row_indices` has shape (batch, width)."""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit
from convexreg.operators._numba import add_row, dot_row


@jit
def multiply_kernel_subsets(K: Array, row_indices: Array, coef: Array) -> Array:
    """Return K[rows][:, rows] @ c for each entry's `rows` and c, where K is symmetric."""
    products = np.zeros(coef.shape)
    for entry in range(len(coef)):
        rows, out = row_indices[entry], products[entry]
        for j in range(len(rows)):
            if coef[entry, j] != 0:
                factor, values = coef[entry, j], K[rows[j]]
                for i in range(len(rows)):
                    out[i] += factor * values[rows[i]]
    return products


@jit
def multiply_row_subsets(X: Any, row_indices: Array, coef: Array, theta: Array) -> tuple[Array, Array]:
    """Return X[rows] @ w and θ @ X[rows] for each entry's `rows`, w and θ."""
    scores, correlations = np.empty(theta.shape), np.zeros(coef.shape)
    for entry in range(len(coef)):
        for i in range(theta.shape[1]):
            scores[entry, i] = dot_row(X, row_indices[entry, i], coef[entry])
            if theta[entry, i] != 0:
                add_row(X, row_indices[entry, i], theta[entry, i], correlations[entry])
    return scores, correlations
