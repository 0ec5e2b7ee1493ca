"""A loss and a penalty as a user writes them: one class each, with only the mathematics."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import convexreg as cr


@dataclass(frozen=True)
class Expectile(cr.Loss):
    """tau·r² for r = y − z > 0, and (1 − tau)·r² otherwise."""

    tau: float
    is_smooth = True

    def get_weights(self, residuals):
        return np.where(residuals > 0, self.tau, 1 - self.tau)

    def compute_value(self, y, z):
        return self.get_weights(y - z) * (y - z) ** 2

    def compute_negative_gradient(self, y, z):
        return 2 * self.get_weights(y - z) * (y - z)

    def compute_hessian_diagonal(self, y, z):
        return 2 * self.get_weights(y - z)

    def compute_dual_value(self, y, a):
        return a * y - a**2 / (4 * self.get_weights(a))

    def to_cvxpy(self, y, z, sample_weight):
        return sample_weight @ (self.tau * cp.pos(y - z) ** 2 + (1 - self.tau) * cp.pos(z - y) ** 2)


@dataclass(frozen=True)
class WeightedLinf(cr.NormPenalty):
    """lam·max cⱼ|wⱼ|"""

    c: np.ndarray

    def compute_norm(self, w):
        return np.max(self.c * np.abs(w))

    def compute_dual_norm(self, v):
        return np.sum(np.abs(v) / self.c)

    def compute_norm_prox(self, x, threshold):
        order = np.argsort(-self.c * np.abs(x))
        norms = (np.cumsum((np.abs(x) / self.c)[order]) - threshold) / np.cumsum(self.c[order] ** -2.0)
        limits = norms.max(initial=0) / self.c
        return np.clip(x, -limits, limits)

    def norm_to_cvxpy(self, w):
        return cp.norm_inf(cp.multiply(self.c, w))
