"""Generalized linear models and quantile regression, whose loss is a mean over the rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float
from convexreg.estimators.base import DEFAULT_TOL, compute_total_weight
from convexreg.estimators.linear import LinearRegressor
from convexreg.estimators.parameters import build_elastic_net, check_choice
from convexreg.losses.base import Loss
from convexreg.losses.glm import Gamma, Poisson, Tweedie
from convexreg.losses.regression import Quantile, Squared
from convexreg.penalties.norms import L1
from convexreg.problem.frames import require_same_index

NEWTON_SOLVERS = "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"


class BaseGlm(LinearRegressor, ABC):
    """Minimize Σ deviance(yᵢ, μᵢ)/2n + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·wᵀw/2)."""

    _sklearn_solvers = NEWTON_SOLVERS
    power: float  # the variance is proportional to μ^power

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = DEFAULT_TOL,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.power != 0
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        loss = self._build_loss()
        lam = compute_total_weight(y, sample_weight) * validate_float(self.alpha, "alpha")
        if loss.is_least_squares:  # it is the whole deviance, and the other losses are half of theirs
            lam *= 2
        model = self._build_model(loss, *build_elastic_net(lam, self.l1_ratio))
        self._store_linear_fit(self._solve(model, X, y, sample_weight))
        return self

    def predict(self, X: Any) -> Array:
        """Return the mean of y for each row."""
        return self._build_loss().compute_mean(self._compute_scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D², the fraction of the deviance that the model explains."""
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        return d2_tweedie_score(np.ravel(y), self.predict(X), sample_weight=sample_weight, power=self.power)

    @abstractmethod
    def _build_loss(self) -> Loss: ...


class PoissonRegressor(BaseGlm):
    """Poisson regression with a log link, for counts or rates y ≥ 0."""

    power = 1.0

    def _build_loss(self) -> Loss:
        return Poisson()


class GammaRegressor(BaseGlm):
    """Gamma regression with a log link, for amounts y > 0."""

    power = 2.0

    def _build_loss(self) -> Loss:
        return Gamma()


class TweedieRegressor(BaseGlm):
    """Tweedie regression: `power` 0 with the identity link, or a power from 1 to 2 with the log link."""

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = DEFAULT_TOL,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def _build_loss(self) -> Loss:
        check_choice(self.link, "link", ("auto", "identity", "log"))
        if self.link == ("log" if self.power == 0 else "identity"):
            reason = "it takes the identity link for power=0 only, and the log link for a power from 1 to 2."
            raise self._build_unsupported_error("link", reason)
        return Squared() if self.power == 0 else Tweedie(self.power)


class QuantileRegressor(LinearRegressor):
    """Minimize the mean pinball loss of `quantile` + alpha·‖w‖₁."""

    _sklearn_solvers = "highs", "highs-ds", "highs-ipm", "interior-point", "revised simplex"

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "highs",
        solver_options: dict[str, Any] | None = None,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        lam = compute_total_weight(y, sample_weight) * validate_float(self.alpha, "alpha")
        model = self._build_model(Quantile(self.quantile), L1(lam))
        self._store_linear_fit(self._solve(model, X, y, sample_weight))
        return self
