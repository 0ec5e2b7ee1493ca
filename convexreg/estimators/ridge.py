"""LinearRegression, Ridge and RidgeClassifier."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.estimators.base import DEFAULT_TOL
from convexreg.estimators.linear import LinearClassifier, LinearRegressor
from convexreg.estimators.parameters import read_alphas
from convexreg.penalties.norms import L2, L2Ball

RIDGE_SOLVERS = "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"


class LinearRegression(LinearRegressor):
    """Minimize ‖y − Xw − b‖². Of several minimizers it returns the one of least norm, unless `positive`."""

    _supports_multiple_targets = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = DEFAULT_TOL,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,) or (rows, targets)."""
        self._fit_least_squares(lambda _: [], np.zeros(1), *self._read_training_set(X, y, sample_weight))
        return self


class Ridge(LinearRegressor):
    """Minimize ‖y − Xw − b‖² + alpha·wᵀw, or with `budget` the squared error subject to wᵀw ≤ budget.

    Attributes
    ----------
    alpha_ : float or array of shape (targets,)
        `alpha`, or the one that `budget` implies.
    solver_ : str
    """

    _supports_multiple_targets = True
    _sklearn_solvers = RIDGE_SOLVERS

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        budget: float | None = None,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = DEFAULT_TOL,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,) or (rows, targets)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        self._warn_if_alpha_is_unused()
        alphas = read_alphas(self.alpha, "alpha")
        if (budget := self.budget) is None:
            self._fit_least_squares(lambda alpha: [L2(alpha)], alphas, X, y, sample_weight)
            self.alpha_ = np.resize(alphas, y.shape[1:])[()]
        else:
            self._fit_least_squares(lambda _: [L2Ball(budget)], alphas, X, y, sample_weight)
            self.alpha_ = self._gather_fit_values(lambda fit: fit.lam)
        self.solver_ = self.fit_.solver
        return self


class BaseRidgeClassifier(LinearClassifier):
    """Regresses on the targets −1 and +1, with one target for each class if there are more than two."""

    def _encode_labels(self, y: Array) -> Array:
        """Set `classes_`, and return the targets, shape (rows, 1) or (rows, classes)."""
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class ({self.classes_.tolist()[0]!r}); a classifier needs two.")
        positive_indices = [1] if len(self.classes_) == 2 else np.arange(len(self.classes_))
        return np.where(class_indices[:, None] == positive_indices, 1.0, -1.0)


class RidgeClassifier(BaseRidgeClassifier):
    """`Ridge` on the targets −1 and +1, one class against the rest."""

    _sklearn_solvers = RIDGE_SOLVERS

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = DEFAULT_TOL,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and the labels y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        alphas, sample_weight = read_alphas(self.alpha, "alpha"), self._apply_class_weight(y, sample_weight)
        self._fit_least_squares(lambda alpha: [L2(alpha)], alphas, X, self._encode_labels(y), sample_weight)
        self.solver_ = self.fit_.solver
        return self
