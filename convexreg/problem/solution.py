"""What a solver returns."""

from dataclasses import dataclass
from typing import Any

from convexreg._utils.arrays import Array, FloatOrArray


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's claim, in the coordinates of the problem that it was given. The certificate verifies it.

    Parameters
    ----------
    coef : ndarray of shape (features,) or (features, outputs)
        The weights. With a kernel, one coefficient for each row. A user's solver function may omit it if
        `dual` determines it; the driver then fills it in.
    intercept : float or ndarray of shape (outputs,), default 0
        The free intercept.
    dual : ndarray of shape (rows,) or (rows, outputs), optional
        The dual point θᵢ = −sᵢ·ℓ′(zᵢ), which is αᵢyᵢ for an SVM. A nonsmooth loss needs it.
    search_lower_bound : float, optional
        Under `Sparsity`, the lower bound that branch and bound proved.
    conic_multipliers : ndarray, optional
        The multipliers of the rows of the problem's `custom_form`.
    penalty_duals : tuple of ndarray, optional
        One subgradient, shaped like `coef`, for each general penalty.
    row_sums : object, optional
        For rows on Dask, the sums over all rows from which the certificate is computed.
    """

    coef: Array = None  # type: ignore[assignment]
    intercept: FloatOrArray = 0.0
    dual: Array | None = None
    search_lower_bound: float | None = None
    conic_multipliers: Array | None = None
    penalty_duals: tuple[Array, ...] | None = None
    row_sums: Any = None
