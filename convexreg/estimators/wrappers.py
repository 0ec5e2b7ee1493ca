"""Regressor and Classifier: any Model, or the best of a list, as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from convexreg._utils.arrays import Array
from convexreg.api.selection import select
from convexreg.errors import InputError
from convexreg.estimators.base import (
    DEFAULT_TOL,
    CertifiedClassifier,
    CertifiedRegressor,
    check_multiple_rows,
    make_read_only,
    reweight_absent_classes,
)
from convexreg.estimators.routing import CrossValidatedEstimator
from convexreg.model_selection.outputs import ModelOutputs
from convexreg.model_selection.splits import VFold
from convexreg.problem.model import Model


class BaseWrapper(CrossValidatedEstimator):
    """For a list of models, `cv`, `metric` and `rule` go to `select`, whose result is `selection_`."""

    def _list_models(self) -> list[Any]:
        if isinstance(self.model, list):  # not copied, so that a default grid stays extensible
            return self.model
        return list(self.model) if isinstance(self.model, tuple) else [self.model]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = any(
            isinstance(model, Model) and model.has_precomputed_kernel for model in self._list_models()
        )
        return tags

    def _fit(self, X: Any, y: Array, sample_weight: Array | None, params: dict[str, Any]) -> None:
        models = self._list_models()
        for model in models:
            if not isinstance(model, Model) or model.loss.is_classification != is_classifier(self):
                kind = "classification" if is_classifier(self) else "regression"
                raise InputError(f"{type(self).__name__} takes Models with a {kind} loss, not {model!r}.")
        cv = self._bind_splitter(self.cv, X, y, sample_weight, params)
        if isinstance(self.model, Model):
            self.__dict__.pop("selection_", None)
            self._store_fit(self._solve(models[0], X, y, sample_weight))
            return
        check_multiple_rows(y)
        self.selection_ = select(
            models,
            X,
            y,
            cv=VFold(min(10, len(y))) if cv is None else cv,
            metric=self.metric,
            rule=self.rule,
            sample_weight=sample_weight,
            solver=self.solver,
            tol=self._get_tol(),
        )
        self._store_fit(self.selection_.fit)

    @property
    def model_(self) -> Model:
        return self.fit_.model

    @property
    def coef_(self) -> Array:
        if self.model_.kernel:
            raise AttributeError("A kernel model has no coef_.")
        coef = self.fit_.predictor.coef.T
        return make_read_only(np.atleast_2d(coef) if is_classifier(self) else coef)

    @property
    def intercept_(self) -> Any:
        return (
            make_read_only(np.atleast_1d(self.fit_.intercept)) if is_classifier(self) else self.fit_.intercept
        )


class Regressor(BaseWrapper, CertifiedRegressor):
    """A Model with a regression loss, or a list of them to select from."""

    def __init__(
        self,
        model: Any,
        *,
        cv: Any = None,
        metric: Any = None,
        rule: str = "min",
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,). `params` go to the splitter."""
        self._fit(*self._read_training_set(X, y, sample_weight, params.get("groups")), params)
        return self


class Classifier(BaseWrapper, CertifiedClassifier):
    """A Model with a classification loss, or a list of them to select from."""

    def __init__(
        self,
        model: Any,
        *,
        class_weight: Any = None,
        cv: Any = None,
        metric: Any = None,
        rule: str = "min",
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,). `params` go to the splitter."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight, params.get("groups"))
        sample_weight = self._apply_class_weight(y, sample_weight)
        if self._has_probabilities():
            sample_weight = reweight_absent_classes(y, sample_weight)
        self._fit(X, y, sample_weight, params)
        return self

    def _has_probabilities(self) -> bool:
        return all(isinstance(model, Model) and model.loss.has_probabilities for model in self._list_models())

    def decision_function(self, X: Any) -> Array:
        """Return the scores: shape (rows,) for two classes, and (rows, classes) for more."""
        X = self._read_new_rows(X)
        return ModelOutputs(self.model_, self.fit_.decision_function(X), self.classes_).class_scores

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities of `classes_`, shape (rows, classes)."""
        X = self._read_new_rows(X)
        return self.fit_.predict_proba(X)
