"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952) on weighted normal equations."""

from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit
from convexreg._utils.threads import parallel_map, raise_if_cancelled, split_range
from convexreg.operators._numba import add_row, dot_row
from convexreg.operators.base import DesignOperator

MAX_ENTRIES_PER_CALL = 1e8  # read by one compiled call, which Ctrl-C cannot interrupt


def solve_by_conjugate_gradients(
    X: DesignOperator,
    weights: Array,
    damping: Array,
    b: Array,
    has_free_intercept: bool,
    preconditioner: Array,
    tolerance: float,
    max_steps: int,
) -> tuple[Array, int]:
    """Solve (diag(damping) + [X, 1]ᵀ·diag(weights)·[X, 1])·d = b.

    Parameters
    ----------
    X : DesignOperator of shape (rows, features)
    weights : ndarray of shape (rows,)
    damping, b : ndarray of shape (features + 1,)
    has_free_intercept : bool
        If True the last unknown is eliminated, which centers the columns. If False it is 0.
    preconditioner : ndarray of shape (features,)
        An approximation of the matrix's diagonal.
    tolerance : float
        The residual at which to stop, relative to the first.
    max_steps : int

    Returns
    -------
    d : ndarray of shape (features + 1,)
    remaining_steps : int
        What is left of `max_steps`. It is 0 if the method did not converge earlier.
    """
    total_weight, column_count = weights.sum() + damping[-1], X.shape[1]
    means = weights @ X / total_weight if has_free_intercept else np.zeros(column_count)
    d, residual = np.zeros(len(b)), b[:-1] - b[-1] * means
    direction = residual / preconditioner
    # With row blocks, a GPU or threads compute `block_product` before each step, and the steps read no rows.
    blocks = _split_rows(X)
    compiled_X = np.empty((0, column_count)) if X.is_on_device else X.compiled_form
    block_product = np.zeros(column_count)
    system = compiled_X, weights[:0] if blocks else weights, damping, means, 1 / preconditioner, block_product

    def multiply_block(rows: slice) -> Array:
        if X.is_on_device:
            return (weights * (X @ direction - means @ direction)) @ X
        product = np.zeros(column_count)
        _add_normal_product(compiled_X[rows], weights[rows], direction, means @ direction, product)
        return product

    norm = residual @ direction
    target_norm = tolerance**2 * norm
    steps_per_call = 1 if blocks else 1 + int(MAX_ENTRIES_PER_CALL / (X.stored_entry_count + len(b)))
    while norm > target_norm and max_steps:
        raise_if_cancelled()
        if blocks:
            block_product[:] = sum(parallel_map(multiply_block, blocks))
        state = d, residual, direction
        norm, step_count = _run_steps(system, state, norm, target_norm, min(steps_per_call, max_steps))
        max_steps -= step_count
    d[-1] = b[-1] / total_weight - means @ d[:-1] if has_free_intercept else 0.0
    return d, max_steps


def _split_rows(X: DesignOperator) -> list[slice]:
    """Return the row blocks whose products are computed outside the compiled steps, if that is faster."""
    if X.is_on_device:
        return [slice(None)]
    blocks = split_range(X.shape[0], 8 * (X.shape[1] + 1)) if X.uses_host_blas else []
    return blocks if len(blocks) > 1 else []


@jit
def _add_normal_product(X: Any, weights: Array, direction: Array, mean_score: float, product: Array) -> None:
    for i in range(len(weights)):
        add_row(X, i, weights[i] * (dot_row(X, i, direction) - mean_score), product)


@jit
def _run_steps(system: Any, state: Any, norm: float, target_norm: float, max_steps: int) -> tuple[float, int]:
    """Return the residual's squared norm and the step count, which is `max_steps` after a breakdown."""
    (X, weights, damping, means, inverse_diagonal, block_product), (d, residual, direction) = system, state
    product = np.empty(len(means))
    for step in range(max_steps):
        mean_score = curvature = new_norm = 0.0
        for j in range(len(means)):
            mean_score += means[j] * direction[j]
            product[j] = damping[j] * direction[j] + block_product[j]
        _add_normal_product(X, weights, direction, mean_score, product)
        for j in range(len(means)):
            curvature += product[j] * direction[j]
        if not curvature > 0:
            break
        for j in range(len(means)):
            d[j] += norm / curvature * direction[j]
            residual[j] -= norm / curvature * product[j]
            new_norm += residual[j] ** 2 * inverse_diagonal[j]
        for j in range(len(means)):
            direction[j] = residual[j] * inverse_diagonal[j] + new_norm / norm * direction[j]
        norm = new_norm
        if norm <= target_norm:
            return norm, step + 1
    return norm, max_steps
