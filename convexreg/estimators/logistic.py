"""LogisticRegression."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float
from convexreg.estimators.base import DEFAULT_TOL, get_iteration_counts, reweight_absent_classes
from convexreg.estimators.glm import NEWTON_SOLVERS
from convexreg.estimators.linear import LinearClassifier, SparseCoefMixin
from convexreg.estimators.parameters import build_elastic_net, check_choice, is_deprecated
from convexreg.losses.base import Loss
from convexreg.losses.classification import Logistic
from convexreg.losses.multinomial import Multinomial
from convexreg.problem.model import Model


class BaseLogisticRegression(SparseCoefMixin, LinearClassifier):
    _sklearn_solvers = *NEWTON_SOLVERS, "liblinear", "sag", "saga"
    multi_class = "auto"  # for the class that lacks this parameter

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log-probabilities of `classes_`, shape (rows, classes)."""
        scores = self.decision_function(X)
        return self._build_loss(scores.ndim == 2).compute_log_probabilities(scores, len(self.classes_))

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities of `classes_`, shape (rows, classes)."""
        return np.exp(self.predict_log_proba(X))

    def _build_loss(self, is_multiclass: bool) -> Loss:
        return Multinomial() if is_multiclass and self.multi_class != "ovr" else Logistic()

    def _build_logistic_model(self, y: Array, lam: float, l1_ratio: float) -> Model:
        other_labels = y[y != y[:1]]
        is_multiclass = bool((other_labels != other_labels[:1]).any())
        loss = self._build_loss(is_multiclass)
        if self.solver != "liblinear" or not self.fit_intercept:
            return self._build_model(loss, *build_elastic_net(lam, l1_ratio))
        if is_multiclass and self.multi_class != "ovr":
            raise self._build_unsupported_error(
                "solver", "it has no multinomial loss. Pass multi_class='ovr'."
            )
        scaling = 1.0 if is_deprecated(self.intercept_scaling) else self.intercept_scaling
        penalties = build_elastic_net(
            lam, l1_ratio, validate_float(scaling, "intercept_scaling", positive=True)
        )
        return Model(loss, *penalties, intercept="penalized")


class LogisticRegression(BaseLogisticRegression):
    """Minimize Σ log loss + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·wᵀw/2). Give `alpha`, or `C` for 1/alpha.

    More than two classes use the multinomial loss, or with `multi_class="ovr"` one fit against the rest for
    each. `solver="liblinear"` penalizes the intercept, as it does in scikit-learn.
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = DEFAULT_TOL,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        multi_class: str = "auto",
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and the labels y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        check_choice(self.multi_class, "multi_class", ("auto", "ovr"))
        model = self._build_logistic_model(y, self._get_lam(), self._get_l1_ratio())
        sample_weight = reweight_absent_classes(y, self._apply_class_weight(y, sample_weight))
        self._store_linear_fit(self._solve(model, X, y, sample_weight))
        self.n_iter_ = get_iteration_counts(self.fit_)
        return self

    def _get_lam(self) -> float:
        C = 1.0 if is_deprecated(self.C) else self.C
        if self.alpha != 1 and C != 1:
            raise self._build_unsupported_error("alpha", "it stands for 1/C, so set only one of the two.")
        C = math.inf if self.penalty is None else validate_float(C, "C", positive=True, allow_infinity=True)
        return validate_float(self.alpha, "alpha") / C

    def _get_l1_ratio(self) -> float:
        ratios = {
            "deprecated": self.l1_ratio or 0.0,
            "elasticnet": self.l1_ratio,
            "l1": 1.0,
            "l2": 0.0,
            None: 0.0,
        }
        if self.penalty not in ratios:
            raise self._build_unsupported_error("penalty", "it must be 'l1', 'l2', 'elasticnet' or None.")
        if self.l1_ratio and self.l1_ratio != ratios[self.penalty]:
            raise self._build_unsupported_error("l1_ratio", f"it contradicts penalty={self.penalty!r}.")
        return ratios[self.penalty]
