"""What a Data can take over from the one that it is derived from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.preprocessing.scaling import AffineTransformer
from convexreg.problem.moments import Moments

if TYPE_CHECKING:
    from convexreg.operators.kernel.gram import KernelMatrix  # imports numba


class SharedStatistics(NamedTuple):
    """Values that a Data uses instead of computing them."""

    moments: Moments | None = None
    column_norms: Array | None = None
    kernel_matrix: KernelMatrix | None = None


NOTHING_SHARED = SharedStatistics()


@dataclass(frozen=True, eq=False)
class DeferredRows:
    """Rows of a design matrix that are not copied until they are needed, with an optional column scaling."""

    design: DesignOperator
    rows: Array
    scaling: AffineTransformer | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.design.shape[1]

    def gather(self) -> DesignOperator:
        """Copy and scale the rows. A last column of ones, which `scaling` does not cover, is unchanged."""
        X = self.design.take_rows(self.rows)
        if self.scaling is None:
            return X
        padding = 0, X.shape[1] - len(self.scaling.center)
        center, scale = (
            np.pad(self.scaling.center, padding),
            np.pad(self.scaling.scale, padding, constant_values=1),
        )
        return as_operator(AffineTransformer(center, scale).transform(X.matrix))
