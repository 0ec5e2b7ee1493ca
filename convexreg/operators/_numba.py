"""Compiled loops over the rows of X, which is C-ordered, or CSR as (indptr, indices, data)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, int32_t, voidptr_t

from convexreg._utils.arrays import Array
from convexreg._utils.jit import jit, jit_intrinsic, jit_overload

# As calls, each would count references to its arrays, which takes longer than a sparse row does.
INLINE_OPTIONS = {"fastmath": {"contract", "reassoc"}, "forceinline": True}


@jit_intrinsic(lambda array, index: None)
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch one entry of a contiguous array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        entry = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        prefetch_function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(prefetch_function, [builder.bitcast(entry, voidptr_t), *map(int32_t, (0, 3, 1))])

    return types.void(array, types.intp), generate


@jit_overload(**INLINE_OPTIONS)
def prefetch_row(X: Any, i: Any) -> Any:
    """Prefetch the start of xᵢ. Without this, rows in random order wait for memory."""

    def for_dense(X: Any, i: Any) -> None:
        prefetch(X, i * X.shape[1])

    def for_sparse(X: Any, i: Any) -> None:
        prefetch(X[1], X[0][i])
        prefetch(X[2], X[0][i])
        prefetch(X[2], X[0][i] + 8)

    return for_dense if isinstance(X, types.Array) else for_sparse


@jit_overload(**INLINE_OPTIONS)
def dot_row(X: Any, i: Any, w: Any) -> Any:
    """Return xᵢᵀw."""

    def for_dense(X: Any, i: Any, w: Any) -> float:
        total = 0.0
        for j in range(X.shape[1]):
            total += X[i, j] * w[j]
        return total

    def for_sparse(X: Any, i: Any, w: Any) -> float:
        total = 0.0
        for k in range(np.uint64(X[0][i]), np.uint64(X[0][np.uint64(i) + np.uint64(1)])):
            total += X[2][k] * w[np.uint64(X[1][k])]
        return total

    return for_dense if isinstance(X, types.Array) else for_sparse


@jit_overload(**INLINE_OPTIONS)
def add_row(X: Any, i: Any, factor: Any, w: Any) -> Any:
    """Add factor·xᵢ to w."""

    def for_dense(X: Any, i: Any, factor: Any, w: Any) -> None:
        for j in range(X.shape[1]):
            w[j] += factor * X[i, j]

    def for_sparse(X: Any, i: Any, factor: Any, w: Any) -> None:
        for k in range(np.uint64(X[0][i]), np.uint64(X[0][np.uint64(i) + np.uint64(1)])):
            w[np.uint64(X[1][k])] += factor * X[2][k]

    return for_dense if isinstance(X, types.Array) else for_sparse


@jit
def score_rows(X: Any, rows: Array, w: Array) -> Array:
    """Return [X, 1][rows] @ w."""
    z = np.empty(rows.size)
    for k in range(rows.size):
        z[k] = dot_row(X, rows[k], w) + w[-1]
    return z


@jit
def add_rows(X: Any, rows: Array, factors: Array, v: Array) -> None:
    """Add factors @ [X, 1][rows] to v."""
    for k in range(rows.size):
        if factors[k] != 0:
            add_row(X, rows[k], factors[k], v)
            v[-1] += factors[k]


@jit
def add_outer_products(X: Any, rows: Array, factors: Array, H: Array) -> None:
    """Add Σ factors·xxᵀ over the rows x of [X, 1] to H, each product once (lower half if X is sorted)."""
    indptr, indices, values = X
    for k in range(rows.size):
        first, stop = np.uint64(indptr[rows[k]]), np.uint64(indptr[rows[k] + 1])
        for a in range(first, stop):
            target, scaled = H[np.uint64(indices[a])], factors[k] * values[a]
            for b in range(first, a + np.uint64(1)):
                target[np.uint64(indices[b])] += scaled * values[b]
            H[-1, np.uint64(indices[a])] += scaled
        H[-1, -1] += factors[k]


@jit
def gather_scaled_rows(X: Array, rows: Array, factors: Array) -> Array:
    """Return diag(factors)·[X, 1][rows] for a dense X."""
    Z = np.empty((rows.size, X.shape[1] + 1))
    for k in range(rows.size):
        source, row, factor = X[rows[k]], Z[k], factors[k]
        for j in range(X.shape[1]):
            row[j] = factor * source[j]
        row[-1] = factor
    return Z


@jit
def symmetrize(H: Array) -> None:
    """Add each triangle to the other, in strips that stay in the cache."""
    for first in range(0, len(H), 16):
        for j in range(min(first + 16, len(H))):
            for i in range(max(first, j + 1), min(first + 16, len(H))):
                H[j, i] = H[i, j] = H[i, j] + H[j, i]
