"""Select the design operator for a stored matrix."""

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Matrix
from convexreg.operators.base import DesignOperator
from convexreg.operators.dense import DenseOperator
from convexreg.operators.device import DeviceOperator
from convexreg.operators.device_matrix import DeviceMatrix
from convexreg.operators.sparse import SparseOperator


def as_operator(matrix: Matrix | DesignOperator) -> DesignOperator:
    """Wrap a 2-D ndarray, scipy sparse array or DeviceMatrix. An operator is returned unchanged."""
    if isinstance(matrix, np.ndarray):
        return DenseOperator(matrix)
    if isinstance(matrix, DesignOperator):
        return matrix
    if isinstance(matrix, sparse.csr_array | sparse.csc_array):
        return SparseOperator(matrix)
    if isinstance(matrix, DeviceMatrix):
        return DeviceOperator(matrix)
    if sparse.issparse(matrix):
        return SparseOperator(sparse.csr_array(matrix))
    raise TypeError(f"matrix must be a dense, sparse or device array, not {type(matrix).__name__}.")


def to_device(matrix: Matrix | DesignOperator) -> DeviceOperator:
    """Return the matrix as a dense operator on the GPU. One that is already there is not copied."""
    X = as_operator(matrix)
    return X if isinstance(X, DeviceOperator) else DeviceOperator(DeviceMatrix(X.to_dense()))
