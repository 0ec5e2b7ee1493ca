"""The rows of `Path.to_frame`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.problem.data import Data
from convexreg.results.fit import Fit

MAX_SPECTRUM_ORDER = 5000  # of a matrix whose eigenvalues are computed
MIN_RELATIVE_EIGENVALUE = 64 * EPS
MIN_RELATIVE_LAM = 1e-8  # of a column's squared norm, in place of a lam of zero


def summarize_fits(fits: Sequence[Fit], data: Data) -> Iterator[dict[str, Any]]:
    """Yield a row for each of the fits, which were all solved on `data`."""
    spectra = GramSpectra(data)
    for fit in fits:
        is_least_squares = fit.model.loss.is_least_squares
        weights = fit.dual if fit.dual is not None and fit.predictor.is_explicit else fit.predictor.coef
        yield {
            "strength": fit.model.strength.value if fit.model.strength else math.nan,
            "equivalent": math.nan if data.is_multiclass else _compute_equivalent_strength(fit),
            "E_in": math.nan if data.is_multiclass else fit.e_in,
            "nonzeros": np.count_nonzero(weights),
            "effective_dimension": _compute_effective_dimension(fit, spectra)
            if is_least_squares
            else math.nan,
            "objective": fit.objective,
            "gap": fit.certificate.gap,
        }


class GramSpectra:
    """Computes and caches the eigenvalues of the centred, weighted Gram matrix of subsets of the columns."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self._cache: dict[tuple[bytes, bytes], Array] = {}

    def get_eigenvalues(self, columns: Array, scales: Array) -> Array:
        """Return the eigenvalues for `columns`, each multiplied by its entry of `scales`."""
        key = columns.tobytes(), scales.tobytes()
        if key not in self._cache:
            self._cache[key] = self._compute_eigenvalues(columns, scales)
        return self._cache[key]

    def _compute_eigenvalues(self, columns: Array, scales: Array) -> Array:
        data = self.data
        if data.prefers_gram_matrix:
            return np.linalg.eigvalsh(data.moments.xx[np.ix_(columns, columns)] * np.outer(scales, scales))
        centering, sqrt_weights = data.centering_weights, np.sqrt(data.sample_weight)
        if data.kernel:
            K = data.kernel_matrix.to_dense()
            K = K - centering @ K
            return np.linalg.eigvalsh((K - (K @ centering)[:, None]) * np.outer(sqrt_weights, sqrt_weights))
        X = data.design.take_columns(columns).to_dense()
        return np.linalg.svd(sqrt_weights[:, None] * (X - centering @ X) * scales, compute_uv=False) ** 2


def _compute_equivalent_strength(fit: Fit) -> float:
    """Return a ball's lam, or the budget of a uniform L1 or L2 penalty."""
    term = fit.model.strength.term if fit.model.strength else None
    if term is None or term is fit.model.loss:
        return math.nan
    if term.multiplier_key:
        return math.nan if fit.lam is None else fit.lam
    return fit.weight_norm(term.norm_power) if term.norm_power and not term.has_factors else math.nan


def _compute_effective_dimension(fit: Fit, spectra: GramSpectra) -> float:
    """Return the trace of the hat matrix, Σ dᵢ/(dᵢ + λ), on the columns in use."""
    data = spectra.data
    penalty, _ = fit.model.combine_penalties(data.layout).build_lagrangian(fit.certificate.multipliers)
    if data.output_shape:
        return math.nan
    w = (
        np.ones(data.coef_count)
        if fit.coef is None
        else np.append(fit.coef, fit.intercept)[: data.coef_count]
    )
    columns = np.flatnonzero(~penalty.is_nondifferentiable(w) & (w != 0))
    if not columns.size:
        return 0.0
    is_too_large = min(len(data.y), columns.size) > MAX_SPECTRUM_ORDER
    if penalty.custom or penalty.general or fit.predictor.is_explicit or is_too_large:
        return math.nan
    lam, scales = penalty.take_columns(columns).l2, np.ones(columns.size)
    if isinstance(lam, np.ndarray):  # scale each column so that its lam is 1
        lam, scales = 1.0, 1 / np.sqrt(np.maximum(lam, MIN_RELATIVE_LAM * data.column_norms[columns] ** 2))
    elif not (lam or data.kernel):  # the result is the rank, which must not depend on the columns' units
        scales = data.coef_scales[columns]
    eigenvalues = spectra.get_eigenvalues(columns, scales)
    eigenvalues = eigenvalues[eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues.max()]
    return float((eigenvalues / (eigenvalues + lam)).sum())
