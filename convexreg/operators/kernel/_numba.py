"""Compiled loops over tiles of kernel values, written so that LLVM vectorizes them.

A matrix is an array, or CSR as (indptr, indices, data). A whole strip of tiles is computed without the GIL:
reacquiring it for each tile would cancel the gain of a second thread.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit_finite, jit_intrinsic, jit_overload


class Formula(NamedTuple):
    """(product + constant)^degree, or for degree 0 the RBF kernel's 2^(product − ‖a‖²/2 − ‖b‖²/2)."""

    degree: int
    constant: Any
    uses_differences: bool  # take the RBF exponent from a − b
    series: tuple[Any, ...]  # Taylor coefficients of 2ᶠ, highest power first; exact to rounding on |f| ≤ ½
    min_exponent: Any  # keeps subnormal numbers out of the sums
    rounding_constant: Any  # added to an integer, it puts that integer in the lowest bits


def build_formula(dtype: Any, degree: int, constant: float, uses_differences: bool) -> Formula:
    """Return the constants of a kernel in the precision `dtype`."""
    order, min_exponent = (6, -60) if dtype is np.float32 else (12, -500)
    series = tuple(dtype(math.log(2) ** k / math.factorial(k)) for k in range(order, -1, -1))
    rounding_constant = dtype(1.5 * 2.0 ** np.finfo(dtype).nmant)
    return Formula(degree, dtype(constant), uses_differences, series, dtype(min_exponent), rounding_constant)


@jit_intrinsic(lambda value, rounded: np.ldexp(value, int(rounded - 1.5 * 2.0 ** np.finfo(rounded).nmant)))
def _times_power_of_two(_: Any, value: Any, rounded: Any) -> Any:
    """Return value·2ᵏ, for k in the lowest bits of `rounded`, by adding k to the exponent field."""
    bits = ir.IntType(value.bitwidth)
    mantissa = ir.Constant(bits, 23 if value.bitwidth == 32 else 52)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, k = (builder.bitcast(argument, bits) for argument in arguments)
        return builder.bitcast(builder.add(x, builder.shl(k, mantissa)), arguments[0].type)

    return value(value, rounded), generate


@jit_overload(fastmath=True)
def _multiply(A: Any, start: Any, B: Any, uses_differences: Any, tile: Any) -> Any:
    """Set `tile` to A[start:]·B, or under `uses_differences` to −‖a − b‖²/2."""

    def dense_by_dense(A: Any, start: Any, B: Any, uses_differences: Any, tile: Any) -> None:
        if not uses_differences and len(tile) == 1:  # as a product of matrices, BLAS would copy B first
            np.dot(A[start], B, tile[0])
            return
        if not uses_differences:
            np.dot(A[start : start + len(tile)], B, tile)
            return
        for i in range(tile.shape[0]):
            for j in range(tile.shape[1]):
                total = 0.0
                for k in range(A.shape[1]):
                    total += (A[start + i, k] - B[k, j]) ** 2
                tile[i, j] = -total / 2

    def sparse_by_dense(A: Any, start: Any, B: Any, uses_differences: Any, tile: Any) -> None:
        indptr, indices, values = A
        for i in range(tile.shape[0]):
            row, k, stop = tile[i], indptr[start + i], indptr[start + i + 1]
            for j in range(row.size):
                row[j] = 0
            while k + 4 <= stop:  # four entries share a pass over the row
                a0, a1, a2, a3 = values[k], values[k + 1], values[k + 2], values[k + 3]
                b0, b1, b2, b3 = B[indices[k]], B[indices[k + 1]], B[indices[k + 2]], B[indices[k + 3]]
                for j in range(row.size):
                    row[j] += a0 * b0[j] + a1 * b1[j] + a2 * b2[j] + a3 * b3[j]
                k += 4
            for last in range(k, stop):
                a0, b0 = values[last], B[indices[last]]
                for j in range(row.size):
                    row[j] += a0 * b0[j]

    def sparse_by_sparse(A: Any, start: Any, B: Any, uses_differences: Any, tile: Any) -> None:
        (indptr, indices, values), (b_indptr, b_indices, b_values) = A, B
        for i in range(tile.shape[0]):
            row = tile[i]
            for j in range(row.size):
                row[j] = 0
            for k in range(indptr[start + i], indptr[start + i + 1]):
                for m in range(np.uint64(b_indptr[indices[k]]), np.uint64(b_indptr[indices[k] + 1])):
                    row[np.uint64(b_indices[m])] += values[k] * b_values[m]

    if isinstance(A, types.Array):
        return dense_by_dense
    return sparse_by_dense if isinstance(B, types.Array) else sparse_by_sparse


@jit_finite
def fill_tile(
    A: Any, a_terms: Array, start: int, B: Any, b_terms: Array, formula: Formula, tile: Array
) -> None:
    """Set `tile` to K(the rows of A from `start` on, the columns of B). The terms are −‖x‖²/2."""
    _multiply(A, start, B, formula.uses_differences, tile)
    series, zero, base = formula.series, formula.min_exponent - formula.min_exponent, np.empty_like(b_terms)
    for i in range(tile.shape[0]):
        row, a_term = tile[i], a_terms[start + i]
        if formula.degree:
            for j in range(row.size):
                base[j] = row[j] = row[j] + formula.constant
            for _ in range(formula.degree - 1):
                for j in range(row.size):
                    row[j] *= base[j]
            continue
        for j in range(row.size):
            exponent = min(max(row[j] + a_term + b_terms[j], formula.min_exponent), zero)
            integer_part = np.rint(exponent)
            x = exponent - integer_part
            even, odd, square = series[0], series[1], x * x  # two dependency chains run in parallel
            for k in range(2, len(series) - 1, 2):
                even, odd = even * square + series[k], odd * square + series[k + 1]
            row[j] = _times_power_of_two(
                (even * x + odd) * x + series[-1], integer_part + formula.rounding_constant
            )


@jit_finite
def multiply_strip(
    A: Any,
    a_terms: Array,
    rows: tuple[int, int, int],
    B: Any,
    b_terms: Array,
    formula: Formula,
    coef: Array,
    row_coef: Array,
    column_sums: Array,
) -> Array:
    """Return coef @ K(B, A[rows]), and add K(B, the leading rows of those) @ row_coef to `column_sums`.

    `rows` is (first, stop, tile height).
    """
    first, stop, height = rows
    out = np.empty((len(coef), stop - first))
    workspace = np.empty((min(height, stop - first), len(b_terms)), b_terms.dtype)
    for start in range(first, stop, height):
        tile, offset = workspace[: min(height, stop - start)], start - first
        fill_tile(A, a_terms, start, B, b_terms, formula, tile)
        sums = np.dot(coef, tile.T) if len(coef) > 1 else np.dot(tile, coef[0]).reshape(1, -1)
        for k in range(len(coef)):
            for i in range(len(tile)):
                out[k, offset + i] = sums[k, i]
        for i in range(min(len(tile), len(row_coef) - offset)):
            row, factor = tile[i], row_coef[offset + i]
            for j in range(row.size):
                column_sums[j] += factor * row[j]
    return out


@jit_finite
def gather(K: Array, rows: Array, columns: Array, out: Array) -> None:
    """Set `out` to K[rows][:, columns]."""
    for i in range(rows.size):
        source, row = K[rows[i]], out[i]
        for j in range(columns.size):
            row[j] = source[np.uint64(columns[j])]


@jit_overload()
def read_row(source: Any, i: Any, out: Any) -> Any:
    """Set out[0] to row i of a compiled form: a cached (K, indices), or (A, norm terms, Aᵀ, formula)."""

    def from_cache(source: Any, i: Any, out: Any) -> None:
        K, indices = source
        gather(K, indices[i : i + 1], indices, out)

    def from_rows(source: Any, i: Any, out: Any) -> None:
        A, terms, B, formula = source
        fill_tile(A, terms, np.int64(i), B, terms, formula, out)

    return from_cache if len(source) == 2 else from_rows


@jit_finite
def combine_rows(K: Array, rows: Array, factors: Array) -> Array:
    """Return factors @ K[rows], reading four rows per pass."""
    total, last = np.zeros(K.shape[1], K.dtype), rows.size - 1
    for i in range(0, rows.size, 4):
        k0, k1, k2, k3 = (
            K[rows[i]],
            K[rows[min(i + 1, last)]],
            K[rows[min(i + 2, last)]],
            K[rows[min(i + 3, last)]],
        )
        t = np.zeros(4, K.dtype)
        for k in range(min(4, rows.size - i)):
            t[k] = factors[i + k]
        t0, t1, t2, t3 = t[0], t[1], t[2], t[3]
        for j in range(total.size):
            total[j] += t0 * k0[j] + t1 * k1[j] + t2 * k2[j] + t3 * k3[j]
    return total


@jit_finite
def store_symmetric_strip(strip: Array, start: int, K: Array) -> None:
    """Set K[start:, start : start + width] to `strip`, and the transposed block to its transpose."""
    height, width = strip.shape
    for first in range(0, height, 64):
        for i in range(first, min(first + 64, height)):
            source, row = strip[i], K[start + i, start:]
            for j in range(width):
                row[j] = source[j]
        for j in range(width):
            row = K[start + j, start:]
            for i in range(first, min(first + 64, height)):
                row[np.uint64(i)] = strip[np.uint64(i), j]
