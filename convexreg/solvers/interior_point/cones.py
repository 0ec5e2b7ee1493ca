"""The Jordan algebra of second-order cones {u: u₀ ≥ ‖u₁‖}, for many cones concatenated in one vector."""

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array


class SecondOrderCones:
    """Operations on vectors of shape (Σ sizes,). A value for each cone is repeated over its entries.

    Attributes
    ----------
    starts : ndarray of shape (cones,)
        The index of each cone's u₀.
    identity, signs : ndarray of shape (Σ sizes,)
        The identity element (1, 0, ..., 0), and the diagonal of J = diag(1, −1, ..., −1).
    """

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.starts = sizes, sizes.cumsum() - sizes
        self.identity = np.zeros(sizes.sum())
        self.identity[self.starts] = 1
        self.signs = 2 * self.identity - 1

    def compute_sums(self, values: Array) -> Array:
        """Return each cone's sum of `values` along the first axis."""
        return np.add.reduceat(values, self.starts).repeat(self.sizes, axis=0) if len(values) else values

    def to_matrix(self, values: Array) -> sparse.csr_array:
        """Return a sparse matrix with a row for each cone, which holds that cone's `values`."""
        indptr = np.append(self.starts, len(values))
        return sparse.csr_array((values, np.arange(len(values)), indptr), (len(self.sizes), len(values)))

    def get_first_entries(self, u: Array) -> Array:
        """Return each cone's u₀."""
        return u[self.starts].repeat(self.sizes)

    def compute_lorentz_norms(self, u: Array) -> Array:
        """Return each cone's √(uᵀJu), which is zero on the boundary."""
        if not u.size:
            return u
        first, rest = self.get_first_entries(u), np.sqrt(self.compute_sums((u * (1 - self.identity)) ** 2))
        return np.sqrt(first - rest) * np.sqrt(first + rest)

    def multiply(self, u: Array, v: Array) -> Array:
        """Return u∘v = (uᵀv, u₀·v₁ + v₀·u₁)."""
        if not u.size:
            return u
        rest = self.get_first_entries(u) * v + self.get_first_entries(v) * u
        return np.where(self.identity, self.compute_sums(u * v), rest)

    def divide(self, d: Array, u: Array) -> Array:
        """Return the x with u∘x = d."""
        if not u.size:
            return u
        first = self.compute_sums(self.signs * u * d) / self.compute_lorentz_norms(u) ** 2
        return np.where(self.identity, first, (d - first * u) / self.get_first_entries(u))

    def compute_inverse_max_step(self, u: Array, d: Array) -> float:
        """Return 1/t for the largest t at which u + t·d is in the cones. It is at most 0 if all t are."""
        u, d = np.array([u, d]) / self.compute_lorentz_norms(u)
        parallel = self.compute_sums(self.signs * u * d)
        orthogonal = d - u * (parallel + self.get_first_entries(d)) / (self.get_first_entries(u) + 1)
        return float((np.sqrt(self.compute_sums((orthogonal * (1 - self.identity)) ** 2)) - parallel).max())


class NesterovToddScaling:
    """The symmetric matrix W for which W·dual = W⁻¹·slack, which is the `scaled_point`."""

    def __init__(self, cones: SecondOrderCones, slack: Array, dual: Array) -> None:
        self.cones, self.scaled_point = cones, slack
        if not slack.size:
            return
        slack_norms, dual_norms = cones.compute_lorentz_norms(slack), cones.compute_lorentz_norms(dual)
        self.factor, s, z = np.sqrt(slack_norms / dual_norms), slack / slack_norms, dual / dual_norms
        w = (s + cones.signs * z) / np.sqrt(2 + 2 * cones.compute_sums(s * z))
        self.axis = cones.signs * (w + cones.identity) / np.sqrt(2 * cones.get_first_entries(w) + 2)
        self.scaled_point = self.apply_inverse(slack)

    def apply_inverse(self, u: Array) -> Array:
        """Return W⁻¹·u for a vector or a dense matrix."""
        if not len(u):
            return u
        reflected = 2 * self.axis * self.cones.compute_sums((self.axis * u.T).T).T - self.cones.signs * u.T
        return (reflected / self.factor).T

    def apply_inverse_sparse(self, A: sparse.csr_array) -> sparse.csr_array:
        """Return W⁻¹·A for a sparse matrix."""
        if not A.shape[0]:
            return A
        axes = self.cones.to_matrix(self.axis)
        reflected = 2 * axes.T @ (axes @ A) - sparse.diags_array(self.cones.signs) @ A
        return sparse.csr_array(sparse.diags_array(1 / self.factor) @ reflected)
