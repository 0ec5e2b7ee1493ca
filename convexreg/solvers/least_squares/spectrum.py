"""The left singular vectors of the centered and weighted X = Q·√d·Vᵀ, with a bound on their error."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.threads import parallel_map
from convexreg.problem.batch import multiply_weighted
from convexreg.problem.data import Data
from convexreg.problem.moments import compute_augmented_r_factor
from convexreg.solvers.least_squares.normal import NormalEquations
from convexreg.solvers.least_squares.orthogonal import OrthogonalFactorization

BLOCK_ROWS = 512
STRIP_COLUMNS = 128
MAX_GRAM_CONDITION = 1e7  # above it, the singular values come from QR


class Spectrum(NamedTuple):
    """A decomposition of the rows, and the targets in its basis.

    Attributes
    ----------
    eigenvalues : ndarray of shape (rank,)
        The squared singular values d.
    coordinates : ndarray of shape (target_count, rank)
        Qᵀy for each centered and weighted target y.
    get_basis : callable
        Returns the given rows of Q, in C order.
    error : float
        A norm of the decomposition's residual, in the units of d to the power `error_power`.
    error_power : float
        It is 0 if Q spans only the columns of X. Otherwise Q spans all scores that the intercept leaves.
    """

    eigenvalues: Array
    coordinates: Array
    get_basis: Callable[[Array], Array]
    error: float
    error_power: float


def iterate_spectra(data: Data, Y: Array) -> Iterator[Spectrum]:
    """Yield decompositions of increasing cost and accuracy, for centered and weighted targets Y."""
    if not data.kernel and data.coef_count < len(data.y) - 1:
        yield from filter(None, [_decompose_columns(data, Y)])
        return
    yield _decompose_row_gram(data, Y)
    if not data.kernel and OrthogonalFactorization.fits_in_memory(data):
        yield _decompose_rows(data, Y)


def _decompose_row_gram(data: Data, Y: Array) -> Spectrum:
    """The error is ‖KQ − Q·d‖."""
    system = NormalEquations(data, solve_count=1, is_dual=True, shares_row_gram=len(Y) > 1)
    K, rank = system.A, len(data.y)
    if (
        data.has_free_intercept
    ):  # move the intercept's direction to the top of the spectrum, and drop it there
        K += 2 * np.trace(K) / data.total_weight * np.outer(system.sqrt_weights, system.sqrt_weights)
        rank -= 1
    d, Q, _ = (values[..., :rank] for values in system.spectrum)
    rounding = data.design.relative_product_error * system.diagonal_scale.max()
    return Spectrum(d, Y @ Q, lambda rows: Q.take(rows, axis=0), np.linalg.norm(K @ Q - Q * d) + rounding, 1)


def _decompose_rows(data: Data, Y: Array) -> Spectrum:
    """The SVD keeps the digits that K loses. It is exact for X + E, and the error is ‖E‖.

    A fold's solution then has a gap of ‖Ew‖² + ‖Eᵀr‖²/λ ≤ ‖E‖²·yᵀ(K + λI)⁻¹y.
    """
    X, first = data.compute_centered_X(), 0
    if data.has_free_intercept:  # as in `_decompose_row_gram`
        direction = np.sqrt(data.centering_weights)
        X, first = np.column_stack([X, direction * (2 * np.linalg.norm(X) or 1.0)]), 1
    X = np.pad(X, ((0, 0), (0, max(len(X) - X.shape[1], 0))))  # so that Q is square
    V, sigma, Qt = np.linalg.svd(X.T, full_matrices=False)
    rounding = data.design.relative_product_error * np.linalg.norm(data.column_norms)
    # Duplicate rows give null vectors, whose entries for all other rows must be exactly 0.
    is_null = sigma <= rounding
    sigma[is_null] = 0.0
    Qt[is_null[:, None] & (np.abs(Qt) <= rounding / sigma[~is_null].min(initial=np.inf))] = 0.0
    error = np.linalg.norm(V * sigma @ Qt - X.T) + sigma[0] * np.linalg.norm(Qt @ Qt.T - np.eye(len(Qt)))
    Q = Qt[first:].T.copy()
    return Spectrum(sigma[first:] ** 2, Y @ Q, Q.__getitem__, error + rounding, 0.5)


def _decompose_columns(data: Data, Y: Array) -> Spectrum | None:
    """The error is ‖QᵀQ − I‖. Return None if the columns are too ill-conditioned to determine their rank."""
    moments, sqrt_weights = data.moments, np.sqrt(data.sample_weight)
    d, V = np.linalg.eigh(moments.xx)
    max_eigenvalue = max(d[-1], data.column_norms.max() ** 2)
    if d[0] * MAX_GRAM_CONDITION <= max_eigenvalue and data.null_space is not None:
        d, V = d[data.null_space.shape[1] :], V[:, data.null_space.shape[1] :]
    if not (is_well_conditioned := d[0] * MAX_GRAM_CONDITION > max_eigenvalue):
        if (decomposition := _decompose_r_factor(data)) is None:
            return None
        d, V = decomposition
    V = V / np.sqrt(d)
    center = moments.means[:-1] @ V

    def get_basis(rows: Array | slice) -> Array:
        Q = data.design.take_rows(rows) @ V
        Q -= center
        Q *= sqrt_weights[rows, None]
        return np.ascontiguousarray(Q)

    if is_well_conditioned:
        rounding = data.design.relative_product_error * max_eigenvalue / d[0]
        error = _compute_orthogonality_error(moments.xx, V) + rounding
        return Spectrum(d, multiply_weighted(Y, sqrt_weights, data.design) @ V, get_basis, error, 0)
    gram, coordinates = -np.eye(len(d)), np.zeros((len(Y), len(d)))
    for rows in (slice(start, start + BLOCK_ROWS) for start in range(0, len(data.y), BLOCK_ROWS)):
        Q = get_basis(rows)
        gram += Q.T @ Q
        coordinates += Y[:, rows] @ Q
    return Spectrum(d, coordinates, get_basis, float(np.linalg.norm(gram)), 0)


def _decompose_r_factor(data: Data) -> tuple[Array, Array] | None:
    """Return d and V without the singular values that are rounding error, or None if that loses rank."""
    first_row = 1 if data.has_free_intercept else 0
    R = compute_augmented_r_factor(data.design, data.y, data.sample_weight)[first_row:, 1:-1]
    _, sigma, Vt = np.linalg.svd(R, full_matrices=False)
    is_kept = sigma > np.abs(Vt) @ data.column_rounding_errors + 8 * EPS * math.sqrt(len(sigma)) * sigma[0]
    if not is_kept.any() or (
        not is_kept.all() and is_kept.sum() < np.linalg.matrix_rank(R * data.coef_scales)
    ):
        return None
    return sigma[is_kept] ** 2, Vt[is_kept].T


def _compute_orthogonality_error(A: Array, V: Array) -> float:
    """Return ‖VᵀAV − I‖, from the strips of one triangle."""

    def sum_squares(start: int) -> float:
        strip = V[:, start:].T @ (A @ V[:, start : start + STRIP_COLUMNS])
        diagonal_block = strip[:STRIP_COLUMNS]
        diagonal_block -= np.eye(strip.shape[1])
        return float(2 * np.vdot(strip, strip) - np.vdot(diagonal_block, diagonal_block))

    return math.sqrt(sum(parallel_map(sum_squares, range(0, V.shape[1], STRIP_COLUMNS))))
