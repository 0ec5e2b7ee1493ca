"""The contract of a feature step, which learns from the training rows a map that applies to any rows."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.parameters import FrozenParameters


class FeatureStep(FrozenParameters, ABC):
    """The base class of the library's feature steps. A step is an immutable dataclass and holds no data.

    Attributes
    ----------
    is_stateless : bool
        The map does not depend on the training rows, so folds can share it.
    is_columnwise : bool
        The map is affine in each column, from that column's mean and deviation.
    rescales_columns : bool
        The map divides by a column's spread, which magnifies the rounding errors of a constant column.
    """

    is_stateless: ClassVar[bool] = False
    is_columnwise: ClassVar[bool] = False
    rescales_columns: ClassVar[bool] = False

    @abstractmethod
    def fit_transformer(self, X: Matrix, sample_weight: Array) -> Any:
        """Return the map for the training rows, with `transform(X)` and `get_feature_names_out(names)`."""

    def get_complexity_parameters(self) -> dict[str, float]:
        """Return by name the parameters that make a model more flexible as they grow."""
        return {}
