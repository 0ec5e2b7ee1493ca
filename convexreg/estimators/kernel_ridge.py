"""KernelRidge."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import Tags

from convexreg._utils.arrays import Array
from convexreg.estimators.base import DEFAULT_TOL, CertifiedRegressor
from convexreg.estimators.parameters import read_alphas
from convexreg.estimators.targets import solve_each_target
from convexreg.losses.regression import Squared
from convexreg.operators.kernel.functions import RBF, Kernel, Polynomial, Precomputed
from convexreg.penalties.norms import L2
from convexreg.problem.dataset import read_matrix
from convexreg.problem.model import Model


class KernelRidge(CertifiedRegressor):
    """Minimize ‖y − K·c‖² + alpha·cᵀK·c, without an intercept.

    A kernel other than "linear", "rbf" and "poly" is computed by scikit-learn, and must be positive
    semidefinite.

    Attributes
    ----------
    dual_coef_ : array of shape (rows,) or (rows, targets)
    X_fit_ : array or sparse matrix of shape (rows, columns)
    """

    _supports_multiple_targets = True

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,) or (rows, targets)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        self.X_fit_ = read_matrix(X)
        kernel = self._build_kernel()

        def build_model(alpha: float) -> Model:
            return Model(Squared(), L2(alpha), kernel=kernel or Precomputed(), intercept="none")

        rows = self.X_fit_ if kernel else self._compute_kernel_matrix(self.X_fit_)
        alphas, targets = read_alphas(self.alpha, "alpha"), y.reshape(len(y), -1)
        fits = solve_each_target(build_model, alphas, rows, targets, sample_weight, "auto", self._get_tol())
        self._store_fit(fits.get_worst_fit())
        self.dual_coef_ = fits.gather(lambda stack: stack.joint.dual).T.reshape(y.shape)
        if y.ndim > 1:
            self.fit_ = fits
        return self

    def predict(self, X: Any) -> Array:
        """Return K(X, X_fit_) @ dual_coef_."""
        X = read_matrix(self._read_new_rows(X))
        if self._build_kernel() is None:
            X = self._compute_kernel_matrix(X)
        if self.dual_coef_.ndim == 1:
            return self.fit_.predict(X)
        return np.transpose(self.fit_.gather(lambda stack: stack.joint.predict(X).T))

    def _build_kernel(self) -> Kernel | None:
        """Return None for a kernel that only scikit-learn computes."""
        gamma = 1 / self.n_features_in_ if self.gamma is None else self.gamma
        match self.kernel:
            case "linear":
                return Polynomial(1, 1.0, 0.0)
            case "rbf":
                return RBF(gamma)
            case "poly" | "polynomial":
                return Polynomial(self.degree, gamma, self.coef0)
            case "precomputed":
                return Precomputed()
        return None

    def _compute_kernel_matrix(self, X: Any) -> Array:
        params = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        if callable(self.kernel):
            params = self.kernel_params or {}
        params = {name: value for name, value in params.items() if value is not None}
        return pairwise_kernels(X, self.X_fit_, metric=self.kernel, filter_params=True, **params)
