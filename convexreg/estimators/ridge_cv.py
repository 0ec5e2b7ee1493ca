"""RidgeCV and RidgeClassifierCV, which pick alpha by scikit-learn's rules."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from convexreg._utils.arrays import Array
from convexreg._utils.cuda import translate_memory_errors
from convexreg._utils.threads import suppress_warnings
from convexreg.driver.options import build_solver_options
from convexreg.errors import InputError, NotCertifiedError
from convexreg.estimators.base import DEFAULT_TOL, check_multiple_rows
from convexreg.estimators.linear import LinearEstimator, LinearRegressor
from convexreg.estimators.parameters import read_alphas
from convexreg.estimators.ridge import BaseRidgeClassifier, Ridge, RidgeClassifier
from convexreg.estimators.routing import CrossValidatedEstimator, is_routing_enabled
from convexreg.estimators.scoring import IdentityClassifier, IdentityRegressor, accepts_sample_weight
from convexreg.estimators.targets import solve_each_target
from convexreg.losses.regression import Squared
from convexreg.model_selection.splits import Folds, LeaveOneOut, resolve_folds
from convexreg.model_selection.validation import validate_models
from convexreg.penalties.norms import L2
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset, read_floats
from convexreg.problem.preparation import prepare_data, read_dataset


class ScoringInput(NamedTuple):
    """What the scorer reads: X and y as the user gave them, the validated y, and its keyword arguments."""

    given_X: Any
    given_y: Any
    y: Array
    params: dict[str, Any]

    def take_params(self, rows: Array) -> dict[str, Any]:
        return {
            name: take_rows(value, rows) if np.shape(value)[:1] == self.y.shape[:1] else value
            for name, value in self.params.items()
        }


class BaseRidgeCV(LinearEstimator, CrossValidatedEstimator):
    """Scores have shape (alphas, groups). All targets are one group, unless `alpha_per_target`."""

    _default_scoring: ClassVar[str]
    _fold_estimator: ClassVar[type[Ridge | RidgeClassifier]]
    alpha_per_target = False

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the extra arguments of `fit` to the splitter and the scorer."""
        mapping = MethodMapping().add(caller="fit", callee="score")
        return super().get_metadata_routing().add(scorer=self._get_scorer(), method_mapping=mapping)

    @translate_memory_errors()
    def _fit(self, X: Any, targets: Array, sample_weight: Array | None, scoring: ScoringInput) -> None:
        """`scoring.params` has the extra arguments of `fit`, before they are routed."""
        check_multiple_rows(targets)
        if self.store_cv_results and self.cv is not None:
            raise self._build_unsupported_error("store_cv_results", "it needs leave-one-out, cv=None.")
        alphas, routed = read_alphas(self.alphas), self._route_params(sample_weight, scoring.params)
        scoring = scoring._replace(params=self._get_score_params(routed, sample_weight))
        cv: Any = LeaveOneOut()
        if self.cv is not None:
            splitter = check_cv(self.cv, scoring.y, classifier=is_classifier(self))
            cv = list(splitter.split(X, scoring.y, **routed["splitter"]["split"]))
        model, Y = self._build_model(Squared(), L2(alphas[0])), read_floats(targets, "y")
        dataset = read_dataset([model], X, Y if Y.ndim == 1 else Y[:, 0], sample_weight)
        data = prepare_data(model, dataset) if Y.ndim > 1 else None  # the refit reuses its Gram matrix
        if callable(self.scoring) and self.cv is not None:
            scores = np.array([self._score_refits(alpha, X, sample_weight, cv, scoring) for alpha in alphas])
        else:
            scores = self._score_predictions(alphas, dataset, data, Y, sample_weight, cv, scoring)
        scores = np.where(np.isnan(scores), -np.inf, scores)
        if (scores == -np.inf).all(axis=0).any():
            raise InputError(f"scoring={self.scoring!r} is NaN or −inf for every alpha.")
        scores = scores if self._has_alpha_per_target(targets) else scores[:, 0]
        self.alpha_, self.best_score_ = alphas[scores.argmax(axis=0)], scores.max(axis=0)
        alphas, solver, tol = np.ravel(self.alpha_), self._get_solver(), self._get_tol()
        if data is None:
            self._fit_least_squares(lambda alpha: [L2(alpha)], alphas, X, targets, sample_weight)
        else:
            self._store_target_fits(
                solve_each_target(model.with_strength, alphas, X, Y, sample_weight, solver, tol, data)
            )

    def _has_alpha_per_target(self, y: Array) -> bool:
        return self.alpha_per_target and y.ndim > 1

    def _list_groups(self, y: Array) -> Sequence[int | slice]:
        """Return each group's index into the last axis of y."""
        return range(y.shape[1]) if self._has_alpha_per_target(y) else [slice(None)]

    def _get_scorer(self) -> Any:
        scorer = get_scorer(self._default_scoring if self.scoring is None else self.scoring)
        if self.scoring is None and is_routing_enabled():
            scorer.set_score_request(sample_weight=True)
        return scorer

    def _get_score_params(self, routed: dict[str, Any], sample_weight: Array | None) -> dict[str, Any]:
        """Without metadata routing, the scorer receives `sample_weight` if it has that parameter."""
        if is_routing_enabled():
            return {name: value for name, value in routed["scorer"]["score"].items() if value is not None}
        if sample_weight is None:
            return {}
        if accepts_sample_weight(self._get_scorer(), accepts_kwargs=self.cv is None):
            return {"sample_weight": sample_weight}
        warnings.warn("The scorer takes no sample_weight, so only the fits are weighted.", stacklevel=5)
        return {}

    def _score_refits(
        self, alpha: float, X: Any, sample_weight: Any, pairs: Any, scoring: ScoringInput
    ) -> Array:
        """Return a callable scorer's mean over the folds. It gets a fitted estimator and the given rows."""
        (given_X, given_y), groups = indexable(scoring.given_X, scoring.given_y), self._list_groups(scoring.y)
        scores = np.zeros(len(groups))
        for training, validation in pairs:
            X_training, X_validation = take_rows(X, training), take_rows(given_X, validation)
            weights = None if sample_weight is None else sample_weight[training]
            for index, group in enumerate(groups):
                estimator = self._fold_estimator(alpha, fit_intercept=self.fit_intercept, tol=self.tol)
                estimator.fit(X_training, scoring.y[..., group][training], weights)
                y = take_rows(given_y if isinstance(group, slice) else scoring.y[:, group], validation)
                scores[index] += self.scoring(estimator, X_validation, y, **scoring.take_params(validation))
        return scores / len(pairs)

    def _score_predictions(
        self,
        alphas: Array,
        dataset: Dataset,
        data: Data | None,
        targets: Array,
        sample_weight: Any,
        cv: Any,
        scoring: ScoringInput,
    ) -> Array:
        """Score the out-of-fold predictions, which one batch computes for all alphas and targets."""
        models = [self._build_model(Squared(), L2(alpha)) for alpha in alphas]
        folds, options = resolve_folds(cv, dataset, None, None), build_solver_options(self._get_tol())
        results = validate_models(
            models, dataset, folds, "auto", options, targets=targets if targets.ndim > 1 else None, data=data
        )
        if all(results.failures):
            raise NotCertifiedError(f"No alpha was certified on every fold. The first {results.failures[0]}")
        scores = np.full((len(alphas), len(self._list_groups(targets))), np.nan)
        if self.store_cv_results:
            self.cv_results_ = np.full((*targets.shape, len(alphas)), np.nan)
        for index in (index for index, failure in enumerate(results.failures) if not failure):
            values = results.scores[index]
            if self.cv is None and self.scoring is None:
                values = _compute_squared_errors(values, targets, sample_weight)
                scores[index] = -values.mean(axis=0 if self._has_alpha_per_target(targets) else None)
            else:
                scores[index] = self._apply_scorer(values, folds, scoring)
            if self.store_cv_results:
                self.cv_results_[..., index] = values
        return scores

    def _apply_scorer(self, predictions: Array, folds: Folds, scoring: ScoringInput) -> Array:
        """Return the mean over the folds, or the score of all rows if a fold is too small to have one."""
        scorer = self._get_scorer()
        identity = IdentityClassifier(self.classes_) if is_classifier(self) else IdentityRegressor()

        def compute_scores(predictions: Array, rows: Array) -> list[float]:
            y, params = scoring.y[rows], scoring.take_params(rows)
            groups = self._list_groups(scoring.y)
            return [scorer(identity, predictions[..., group], y[..., group], **params) for group in groups]

        if folds.sizes.max() > 1:
            blocks = np.split(predictions, folds.sizes.cumsum()[:-1])
            with suppress_warnings():
                means = np.mean([*map(compute_scores, blocks, folds.validation)], axis=0)
            if np.isfinite(means).all():
                return means
        return np.array(compute_scores(predictions, folds.validation_rows))


def _compute_squared_errors(predictions: Array, targets: Array, sample_weight: Array | None) -> Array:
    """Overwrite `predictions` with their weighted squared errors."""
    errors = np.square(np.subtract(predictions, targets, out=predictions), out=predictions)
    if sample_weight is not None:
        np.multiply(errors.T, sample_weight, out=errors.T)
    return errors


class RidgeCV(BaseRidgeCV, LinearRegressor):
    """`Ridge` at the best of `alphas`: by leave-one-out squared error, or with `cv` by the folds' mean R².

    Attributes
    ----------
    alpha_, best_score_ : float or array of shape (targets,)
    cv_results_ : array of shape (rows, alphas) or (rows, targets, alphas)
        With `store_cv_results`, the leave-one-out squared errors, or with `scoring` the predictions.
    """

    _supports_multiple_targets = True
    _default_scoring, _fold_estimator = "r2", Ridge

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to y of shape (rows,) or (rows, targets). `params` go to the splitter and the scorer."""
        rows, targets, sample_weight = self._read_training_set(X, y, sample_weight, params.get("groups"))
        self._fit(rows, targets, sample_weight, ScoringInput(X, y, targets, params))
        return self


class RidgeClassifierCV(BaseRidgeCV, BaseRidgeClassifier):
    """`RidgeClassifier` at the best of `alphas`: by leave-one-out squared error, or with `cv` by accuracy."""

    _default_scoring, _fold_estimator = "accuracy", RidgeClassifier

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
        tol: float = DEFAULT_TOL,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to the labels y of shape (rows,). `params` go to the splitter and the scorer."""
        rows, labels, sample_weight = self._read_training_set(X, y, sample_weight, params.get("groups"))
        sample_weight = self._apply_class_weight(labels, sample_weight)
        self._fit(rows, self._encode_labels(labels), sample_weight, ScoringInput(X, y, labels, params))
        return self
