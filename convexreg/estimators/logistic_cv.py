"""LogisticRegressionCV."""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import validate_float, validate_integer
from convexreg._utils.threads import TaskGroup
from convexreg.api.solving import path
from convexreg.errors import InputError
from convexreg.estimators.base import DEFAULT_TOL, reweight_absent_classes
from convexreg.estimators.logistic import BaseLogisticRegression, LogisticRegression
from convexreg.estimators.parameters import is_deprecated, read_alphas
from convexreg.estimators.routing import CrossValidatedEstimator
from convexreg.estimators.scoring import accepts_sample_weight
from convexreg.problem.dataset import read_matrix
from convexreg.problem.frames import require_same_index
from convexreg.problem.model import Model


class LogisticRegressionCV(BaseLogisticRegression, CrossValidatedEstimator):
    """`LogisticRegression` at the alpha and l1_ratio with the best mean score; by default, accuracy.

    An integer as `alphas` is that many values from 1e4 to 1e-4. `Cs` gives 1/alpha instead.

    Attributes
    ----------
    alpha_, C_, l1_ratio_ : float
    alphas_, l1_ratios_ : array
    scores_, n_iter_ : array of shape (folds, l1_ratios, alphas)
    coefs_paths_ : array of shape (folds, l1_ratios, alphas, classes or 1, features + intercept)
    """

    def __init__(
        self,
        *,
        alphas: Any = 10,
        Cs: Any = "deprecated",
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        scoring: Any = "warn",
        solver: str = "auto",
        tol: float = DEFAULT_TOL,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to X of shape (rows, columns) and the labels y. `params` go to the splitter."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight, params.get("groups"))
        if not self.refit:
            raise self._build_unsupported_error("refit", "the mean of the folds' weights has no certificate.")
        if self.use_legacy_attributes and not is_deprecated(self.use_legacy_attributes):
            raise self._build_unsupported_error("use_legacy_attributes", "the attributes are arrays.")
        split_params = self._route_params(sample_weight, params)["splitter"]["split"]
        sample_weight = reweight_absent_classes(y, self._apply_class_weight(y, sample_weight))
        self.alphas_, self.l1_ratios_ = self._read_alphas(), read_alphas(self.l1_ratios, "l1_ratios")
        grid = [(alpha, l1_ratio) for l1_ratio in self.l1_ratios_ for alpha in self.alphas_]
        models, rows = [self._build_logistic_model(y, *point) for point in grid], read_matrix(X)
        pairs = list(check_cv(self.cv, y, classifier=True).split(rows, y, **split_params))
        with TaskGroup() as tasks:
            results = Parallel(self.n_jobs, require="sharedmem")(
                delayed(tasks.run)(self._score_fold, models, rows, y, sample_weight, *pair) for pair in pairs
            )
        shape = len(pairs), len(self.l1_ratios_), len(self.alphas_)
        scores, coefs, iteration_counts = map(np.array, zip(*results, strict=True))
        self.scores_, self.coefs_paths_ = scores.reshape(shape), coefs.reshape(shape + coefs.shape[2:])
        totals = self.scores_.sum(axis=0).T  # ties go to the first alpha
        if np.isnan(totals).all():
            raise InputError(f"scoring={self.scoring!r} is NaN for every alpha.")
        best_alpha, best_ratio = np.unravel_index(np.nanargmax(totals), totals.shape)
        self.alpha_, self.l1_ratio_ = float(self.alphas_[best_alpha]), float(self.l1_ratios_[best_ratio])
        self.C_ = 1 / self.alpha_ if self.alpha_ else np.inf
        model = self._build_logistic_model(y, self.alpha_, self.l1_ratio_)
        self._store_linear_fit(self._solve(model, X, y, sample_weight))
        self.n_iter_ = iteration_counts.reshape(shape)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score under `scoring`."""
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        return self._apply_scorer(self, X, y, sample_weight)

    def _read_alphas(self) -> Array:
        if is_deprecated(self.Cs):
            name, values = "alphas", self.alphas
        elif np.array_equal(self.alphas, 10):
            name, values = "Cs", self.Cs
        else:
            raise InputError(f"Set alphas or Cs, not both; got alphas={self.alphas!r} and Cs={self.Cs!r}.")
        if isinstance(values, numbers.Integral):
            return np.logspace(4, -4, validate_integer(values, name, 1))
        if name == "alphas":
            return read_alphas(values)
        return np.array(
            [1 / validate_float(C, "Each of Cs", positive=True) for C in np.ravel(values).tolist()]
        )

    def _apply_scorer(self, estimator: Any, X: Any, y: Array, sample_weight: Array | None) -> float:
        scorer = get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring)
        is_weighted = sample_weight is not None and accepts_sample_weight(scorer, accepts_kwargs=True)
        return scorer(estimator, X, y, **({"sample_weight": sample_weight} if is_weighted else {}))

    def _score_fold(
        self, models: list[Model], X: Any, y: Array, sample_weight: Any, training: Array, validation: Array
    ) -> tuple[list[float], list[Array], list[int]]:
        """Return each model's score, its weights followed by any intercept, and its iteration count."""
        if missing := np.setdiff1d(y, y[training]).tolist():
            raise InputError(f"A fold of cv has no training row of class {missing[0]!r}.")
        weights = [None if sample_weight is None else sample_weight[rows] for rows in (training, validation)]
        options: dict[str, Any] = {"solver": self._get_solver(), "tol": self._get_tol()}
        training_weights = reweight_absent_classes(y[training], weights[0])
        fits = path(models, X[training], y[training], sample_weight=training_weights, **options)
        scores, coefs, X_validation = [], [], X[validation]
        for fit in fits:
            estimator = LogisticRegression()
            estimator._store_linear_fit(fit)
            scores.append(self._apply_scorer(estimator, X_validation, y[validation], weights[1]))
            coefs.append(
                np.c_[estimator.coef_, estimator.intercept_] if self.fit_intercept else estimator.coef_
            )
        return scores, coefs, [fit.iteration_count for fit in fits]
