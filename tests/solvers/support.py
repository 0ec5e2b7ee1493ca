"""Data and stubs that the solvers' tests share."""

import numpy as np
from scipy.spatial.distance import cdist

import convexreg as cr

SQUARED, LOGISTIC = cr.Squared(), cr.Logistic()


def draw_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def compute_kernel_matrix(kernel, A, B):
    if isinstance(kernel, cr.RBF):
        return np.exp(-kernel.gamma * cdist(A, B, "sqeuclidean"))
    return A @ B.T if kernel is None else (kernel.gamma * A @ B.T + kernel.coef0) ** kernel.degree


def fail_if_called(*_, **__):
    raise AssertionError("the slow path was taken")
