"""The result of `bootstrap`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float
from convexreg.errors import InputError
from convexreg.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class Bootstrap:
    """The certified weights of one model on each resample, in the units of `Fit.to_frame`.

    Attributes
    ----------
    fit : Fit
        The model on all rows.
    coef : ndarray of shape (n, features) or (n, features, outputs)
        The parts of a `MulticlassFit` count as outputs.
    intercept : ndarray of shape (n,) or (n, outputs)
    gaps : ndarray of shape (n,)
        The relative duality gaps.
    """

    fit: Fit
    coef: Array
    intercept: Array
    gaps: Array

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Return a table with a row for each feature.

        Parameters
        ----------
        level : float, default=0.95
            The fraction of the resamples between the outer percentiles.

        Returns
        -------
        DataFrame
            `coef` is the weight on all rows, and `selection_frequency` the fraction of the resamples in which
            it is not 0. The percentiles follow: "2.5%", "50%" and "97.5%" by default. With several outputs,
            each of these has a column for each.
        """
        import pandas as pd

        if validate_float(level, "level", positive=True) >= 1:
            raise InputError(f"level must lie between 0 and 1; got level={level!r}.")
        percents = [50 - 50 * level, 50.0, 50 + 50 * level]
        estimate = self.fit.to_frame()["coef"].iloc[: self.coef.shape[1]]
        columns = {"coef": estimate.to_numpy(), "selection_frequency": np.mean(self.coef != 0, axis=0)}
        columns |= zip(
            (f"{percent:g}%" for percent in percents), np.percentile(self.coef, percents, axis=0), strict=True
        )
        if estimate.ndim == 1:
            return pd.DataFrame(columns, estimate.index)
        tables = {
            name: pd.DataFrame(values, estimate.index, estimate.columns) for name, values in columns.items()
        }
        return pd.concat(tables, axis=1)

    def __repr__(self) -> str:
        return f"<Bootstrap of {self.fit.model!r}: {len(self.coef)} resamples, gaps ≤ {self.gaps.max():.1e}>"
