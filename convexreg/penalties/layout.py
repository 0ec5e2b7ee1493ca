"""The shape of the weights that penalties act on."""

from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import FloatOrArray
from convexreg.errors import InputError


class CoefLayout(NamedTuple):
    """The weights have a row for each feature column, then one more if the intercept is penalized."""

    column_count: int
    has_penalized_intercept: bool = False
    output_shape: tuple[int, ...] = ()

    @property
    def weight_count(self) -> int:
        """The number of weights for each output."""
        return self.column_count + 1 if self.has_penalized_intercept else self.column_count

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weight_count, *self.output_shape

    def broadcast_parameter(self, values: Any, name: str, intercept_value: float) -> FloatOrArray:
        """Return a float or a tuple of per-column `values` as one float or an array of `weight_count`.

        A penalized intercept gets `intercept_value`. Errors call the parameter `name`.
        """
        if isinstance(values, tuple) and len(values) != self.column_count:
            raise InputError(f"{name} has {len(values)} entries for {self.column_count} feature columns.")
        if self.has_penalized_intercept and values != intercept_value:
            return np.append(np.broadcast_to(values, self.column_count), intercept_value)
        return np.array(values) if isinstance(values, tuple) else values
