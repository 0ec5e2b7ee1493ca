"""What float64 can resolve of the columns of X: their rounding errors, dependencies and extreme rows."""

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.linalg.factorizations import build_pivoted_solver
from convexreg.operators.base import DesignOperator
from convexreg.problem.moments import Moments

MIN_PIVOT_SINE_SQUARED = 1e-8  # to the span of the earlier pivots
MIN_NULL_VECTOR_ENTRY = 1e-11  # in units of the column's norm; smaller ones are rounding errors
MAX_ROW_NORM_RATIO = 1e8  # to the median; beyond it a factorization loses the typical row's digits


def estimate_column_errors(norms: Array, shifts: Array, sample_weight: Array) -> Array:
    """Return how far the rounding of the input, and then a factorization's, may move each column.

    On repeated values, as in indicators, the error of a sum grows faster than the root of the row count.
    """
    magnitudes = norms + shifts * np.sqrt(sample_weight.sum())
    return EPS * (4 * np.sqrt(len(norms)) * magnitudes + len(sample_weight) ** 0.75 * norms)


def find_dependencies(
    X: DesignOperator, sample_weight: Array, moments: Moments, norms: Array
) -> tuple[Array, Array] | None:
    """Return weights W that express each non-pivot column by the pivots, and their centered scores X·W.

    None if all columns are pivots, or none is.
    """
    norms = np.where(norms > 0, norms, 1.0)
    solve, pivots = build_pivoted_solver(moments.xx, norms, MIN_PIVOT_SINE_SQUARED)
    if not 0 < len(pivots) < len(norms):
        return None

    def refine(W: Array, gradients: Array) -> tuple[Array, Array]:
        W = W - solve(gradients)
        W[np.abs(W) * norms[:, None] < MIN_NULL_VECTOR_ENTRY] = 0.0
        return W, X @ W - moments.means[:-1] @ W

    W = np.delete(np.diag(1 / norms), pivots, axis=1)
    W, scores = refine(W, moments.xx @ W)
    return refine(W, X.rmatmat(sample_weight[:, None] * scores))  # the rows have more digits than XᵀX


def find_dominant_row(X: DesignOperator) -> int | None:
    """Return the index of a row, such as one of sentinel values, that is far longer than the median."""
    squares = X.compute_row_squares()
    if squares.any() and squares.max() > MAX_ROW_NORM_RATIO**2 * np.median(squares[squares > 0]):
        return int(squares.argmax())
    return None
