"""LinearSVC and LinearSVR, which penalize the intercept as LIBLINEAR does."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from convexreg._utils.parameters import validate_float
from convexreg.estimators.base import DEFAULT_TOL, reweight_absent_classes
from convexreg.estimators.linear import LinearClassifier, LinearEstimator, LinearRegressor, SparseCoefMixin
from convexreg.estimators.parameters import build_elastic_net, check_choice
from convexreg.losses.base import Loss
from convexreg.losses.classification import Hinge, SquaredHinge
from convexreg.losses.regression import EpsilonInsensitive
from convexreg.problem.model import Model


class BaseLinearSvm(LinearEstimator):
    def _build_svm(self, loss: Loss, l1_ratio: float) -> Model:
        if not self.fit_intercept:
            return Model(loss, *build_elastic_net(1.0, l1_ratio), intercept="none")
        scaling = validate_float(self.intercept_scaling, "intercept_scaling", positive=True)
        return Model(loss, *build_elastic_net(1.0, l1_ratio, scaling), intercept="penalized")


class LinearSVC(SparseCoefMixin, BaseLinearSvm, LinearClassifier):
    """Minimize C·Σ max(0, 1 − yᵢzᵢ)² + wᵀw/2, or with the hinge or ‖w‖₁; one class against the rest.

    With more than two classes, `fit_` is a list of their fits, and `certificate_` has the largest gap.
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: Any = "auto",
        tol: float = DEFAULT_TOL,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and the labels y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        check_choice(self.penalty, "penalty", ("l1", "l2"))
        check_choice(self.loss, "loss", ("hinge", "squared_hinge"))
        if self.multi_class != "ovr":
            raise self._build_unsupported_error("multi_class", "it must be 'ovr'.")
        loss = Hinge(self.C) if self.loss == "hinge" else SquaredHinge(self.C)
        model = self._build_svm(loss, 1.0 if self.penalty == "l1" else 0.0)
        class_weighted, classes = self._apply_class_weight(y, sample_weight), np.unique(y)
        if len(classes) <= 2:
            self._store_linear_fit(self._solve(model, X, y, reweight_absent_classes(y, class_weighted)))
            return self
        fits = []
        for label in classes:  # LIBLINEAR applies a class's weight only in the fit where it is positive
            is_positive, weights = y == label, sample_weight
            if class_weighted is not None:
                weights = np.where(
                    is_positive, class_weighted, 1.0 if sample_weight is None else sample_weight
                )
            fits.append(self._solve(model, X, is_positive, reweight_absent_classes(is_positive, weights)))
        self._store_fit(max(fits, key=lambda fit: fit.certificate.gap))
        self.fit_, self.classes_, self.n_iter_ = fits, classes, max(fit.iteration_count for fit in fits)
        self.coef_ = np.array([fit.coef for fit in fits])
        self.intercept_ = np.array([fit.intercept for fit in fits])
        if self.class_weight is None:
            self.class_weight_ = np.ones(len(classes))
        return self


class LinearSVR(BaseLinearSvm, LinearRegressor):
    """Minimize C·Σ max(0, |yᵢ − zᵢ| − epsilon) + wᵀw/2."""

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = DEFAULT_TOL,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: Any = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        if self.loss != "epsilon_insensitive":
            raise self._build_unsupported_error("loss", "it must be 'epsilon_insensitive'.")
        model = self._build_svm(EpsilonInsensitive(self.epsilon, self.C), 0.0)
        self._store_linear_fit(self._solve(model, X, y, sample_weight))
        self.intercept_ = np.atleast_1d(self.intercept_)
        return self
