"""What dense and sparse matrices on the host share: the compiled loops over their rows.

numba takes long to import, so each method imports the loops when it is called.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.threads import MIN_PARALLEL_WORK, parallel_map, split_range
from convexreg.operators.base import DesignOperator

MIN_WORK_PER_OUTPUT_ENTRY = 100  # multiply-adds; with fewer, a second accumulator costs more than it saves


class HostOperator(DesignOperator):
    """A design matrix in the host's memory."""

    def compute_row_scores(self, rows: Array, w: Array) -> Array:
        from convexreg.operators import _numba

        return _numba.score_rows(self.compiled_form, rows, w)

    def add_rows(self, rows: Array, factors: Array, out: Array) -> None:
        from convexreg.operators import _numba

        _numba.add_rows(self.compiled_form, rows, factors, out)

    def add_outer_products(self, rows: Array, factors: Array, out: Array) -> None:
        form, cost = self.compiled_form, self._outer_product_cost
        if len(rows) * cost < MIN_PARALLEL_WORK:
            self._accumulate_outer_products(form, rows, factors, out)
            return

        def sum_chunk(chunk: slice) -> Array:
            total = np.zeros_like(out) if chunk.start else out
            self._accumulate_outer_products(form, rows[chunk], factors[chunk], total)
            return total

        chunk_count = 2 if len(rows) * cost > MIN_WORK_PER_OUTPUT_ENTRY * out.size else 1
        for total in parallel_map(sum_chunk, split_range(len(rows), cost, chunk_count))[1:]:
            out += total

    def _sum_all_outer_products(self, weights: Array | None) -> Array:
        row_count, column_count = self.shape
        out = np.zeros((column_count + 1, column_count + 1))
        self.add_outer_products(np.arange(row_count), np.ones(row_count) if weights is None else weights, out)
        return out

    @property
    @abstractmethod
    def _outer_product_cost(self) -> float:
        """The cost of one row's outer product, in multiply-adds at the speed of BLAS."""

    @staticmethod
    @abstractmethod
    def _accumulate_outer_products(form: Any, rows: Array, factors: Array, out: Array) -> None:
        """Do the work of `add_outer_products` on one thread."""
