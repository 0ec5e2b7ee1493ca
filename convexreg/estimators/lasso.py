"""Lasso, ElasticNet and their multi-task forms, whose squared error is divided by twice the total weight."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float
from convexreg.errors import InputError
from convexreg.estimators.base import DEFAULT_TOL, compute_total_weight
from convexreg.estimators.linear import LinearRegressor
from convexreg.estimators.parameters import build_elastic_net, build_multi_task_net
from convexreg.losses.regression import Squared
from convexreg.penalties.base import Penalty
from convexreg.penalties.norms import L1Ball
from convexreg.results.fit import Fit


class BaseElasticNet(LinearRegressor):
    """Fits each column of a 2-D y alone."""

    _supports_multiple_targets = True
    l1_ratio: Any = 1.0  # for the classes that lack this parameter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,) or (rows, targets)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        lam = 2 * compute_total_weight(y, sample_weight) * validate_float(self.alpha, "alpha")
        self._fit_penalties(self._build_penalties(lam, self.l1_ratio), X, y, sample_weight)
        return self

    @property
    def dual_gap_(self) -> Any:
        """The duality gap of scikit-learn's objective, for each target if there are several."""

        def compute_gap(fit: Fit) -> float:
            return max(fit.objective - fit.certificate.dual, 0.0) / (2 * fit.total_weight)

        return np.squeeze(self._gather_fit_values(compute_gap))[()]

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.coef_)

    def _build_penalties(self, lam: float, l1_ratio: float) -> list[Penalty]:
        return build_elastic_net(lam, l1_ratio)

    def _fit_penalties(self, penalties: list[Penalty], X: Any, y: Array, sample_weight: Array | None) -> None:
        self._fit_least_squares(lambda _: penalties, np.zeros(1), X, y, sample_weight)


class BaseMultiTask(BaseElasticNet):
    """Fits the columns of y together. The L1 norm is over the Euclidean norms of each feature's weights."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags

    def _read_training_set(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None
    ) -> tuple[Any, Array, Array | None]:
        X, y, sample_weight = super()._read_training_set(X, y, sample_weight, groups)
        if y.ndim == 1:
            name = type(self).__name__.removeprefix("MultiTask")
            raise InputError(f"y must have shape (rows, targets). For mono-task outputs, use {name}.")
        return X, y, sample_weight

    def _build_penalties(self, lam: float, l1_ratio: float) -> list[Penalty]:
        return build_multi_task_net(lam, l1_ratio)

    def _fit_penalties(self, penalties: list[Penalty], X: Any, y: Array, sample_weight: Array | None) -> None:
        self._store_linear_fit(self._solve(self._build_model(Squared(), *penalties), X, y, sample_weight))
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.resize(self.intercept_, y.shape[1])


class ElasticNet(BaseElasticNet):
    """Minimize ‖y − Xw − b‖²/2n + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·wᵀw/2)."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = DEFAULT_TOL,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())


class Lasso(BaseElasticNet):
    """Minimize ‖y − Xw − b‖²/2n + alpha·‖w‖₁, or with `budget` the squared error subject to ‖w‖₁ ≤ budget.

    Attributes
    ----------
    alpha_ : float or array of shape (targets,)
        `alpha`, or the one that `budget` implies.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        budget: float | None = None,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())

    @property
    def alpha_(self) -> Any:
        return np.squeeze(self._gather_fit_values(lambda fit: (fit.lam or 0.0) / (2 * fit.total_weight)))[()]

    def _build_penalties(self, lam: float, l1_ratio: float) -> list[Penalty]:
        self._warn_if_alpha_is_unused()
        return super()._build_penalties(lam, l1_ratio) if self.budget is None else [L1Ball(self.budget)]


class MultiTaskElasticNet(BaseMultiTask):
    """Minimize ‖Y − XW − b‖²/2n + alpha·(l1_ratio·Σⱼ‖Wⱼ‖₂ + (1 − l1_ratio)·‖W‖²/2)."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        warm_start: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())


class MultiTaskLasso(BaseMultiTask):
    """Minimize ‖Y − XW − b‖²/2n + alpha·Σⱼ‖Wⱼ‖₂, where Wⱼ has the weights of feature j."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        warm_start: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())
