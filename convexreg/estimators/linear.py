"""The base classes of the estimators that predict from `coef_` and `intercept_`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from convexreg._utils.arrays import Array
from convexreg.driver.batch import solve_models
from convexreg.driver.diagnosis import check_certified
from convexreg.driver.options import build_solver_options
from convexreg.estimators.base import CertifiedClassifier, CertifiedEstimator, CertifiedRegressor
from convexreg.estimators.targets import TargetFits, check_alpha_count, solve_each_target
from convexreg.losses.base import Loss
from convexreg.losses.regression import Squared
from convexreg.penalties.base import Penalty
from convexreg.penalties.separable import Bounds
from convexreg.problem.dataset import read_matrix
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data, read_dataset
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import UserCoordinates
from convexreg.results.fit import Fit


class LinearEstimator(CertifiedEstimator):
    """Predictions read `coef_` and `intercept_`, which the user may set or edit."""

    fit_intercept: bool
    # For the classes that lack these parameters:
    positive = False
    budget: float | None = None
    warm_start = False

    def _build_model(self, loss: Loss, *penalties: Penalty) -> Model:
        bounds = [Bounds(0.0)] if self.positive else []
        return Model(loss, *penalties, *bounds, intercept="free" if self.fit_intercept else "none")

    def _solve(self, model: Model, X: Any, y: Array, sample_weight: Array | None) -> Fit:
        """With `warm_start`, begin at the previous fit's weights if they have this problem's shape."""
        previous = getattr(self, "fit_", None)
        if not (self.warm_start and isinstance(previous, Fit)):
            return super()._solve(model, X, y, sample_weight)
        problem = Problem(model, prepare_data(model, read_dataset([model], X, y, sample_weight)))
        coef, options = previous.predictor.coef, build_solver_options(self._get_tol())
        if coef.shape == (X.shape[1], *problem.output_shape) and not problem.data.is_multiclass:
            start = UserCoordinates(problem).invert(Solution(coef, previous.intercept))
            options = replace(options, warm_start=start)
        (fit,) = solve_models([model], problem.data, self._get_solver(), options)
        check_certified(fit, options)
        return fit

    def _compute_scores(self, X: Any) -> Array:
        X = read_matrix(self._read_new_rows(X, "coef_"))
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        return X @ np.transpose(coef) + self.intercept_

    def _fit_least_squares(
        self,
        build_penalties: Callable[[float], Sequence[Penalty]],
        alphas: Array,
        X: Any,
        y: Array,
        sample_weight: Any,
    ) -> None:
        """Fit each column of y alone, under the penalties of its alpha. One alpha may serve for all."""

        def build_model(alpha: float) -> Model:
            return self._build_model(Squared(), *build_penalties(alpha))

        if y.ndim == 1:
            check_alpha_count(alphas, 1)
            self._store_linear_fit(self._solve(build_model(float(alphas[0])), X, y, sample_weight))
        else:
            solver, tol = self._get_solver(), self._get_tol()
            self._store_target_fits(solve_each_target(build_model, alphas, X, y, sample_weight, solver, tol))

    def _store_linear_fit(self, fit: Fit) -> None:
        """scikit-learn's `coef_` has the outputs on its first axis."""
        self._store_fit(fit)
        self.coef_: Any = fit.predictor.coef.T.copy()
        self.intercept_: Any = fit.intercept

    def _store_target_fits(self, fits: TargetFits) -> None:
        self._store_fit(fits.get_worst_fit())
        self.fit_, coef = fits, fits.gather(lambda stack: stack.coef)
        self.coef_ = coef[0] if len(fits) == 1 else coef
        self.intercept_ = fits.gather(lambda stack: stack.intercept)
        self.n_iter_ = fits.gather(lambda stack: stack.iteration_counts)

    def _gather_fit_values(self, get_value: Callable[[Fit], Any]) -> Any:
        """Return a value of the fit, or an array of one for each target."""
        return get_value(self.fit_) if isinstance(self.fit_, Fit) else np.array([*map(get_value, self.fit_)])

    def _warn_if_alpha_is_unused(self) -> None:
        if self.budget is not None and not np.array_equal(self.alpha, 1.0):
            warnings.warn("With a budget, alpha has no effect: the budget sets alpha_.", stacklevel=3)


class LinearRegressor(LinearEstimator, CertifiedRegressor):
    def predict(self, X: Any) -> Array:
        """Return X @ coef_.T + intercept_."""
        return self._compute_scores(X)


class LinearClassifier(LinearEstimator, CertifiedClassifier):
    def decision_function(self, X: Any) -> Array:
        """Return the scores: shape (rows,) for two classes, and (rows, classes) for more."""
        scores = self._compute_scores(X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score in each row."""
        scores = self.decision_function(X)
        class_indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_)[class_indices]

    def _store_linear_fit(self, fit: Fit) -> None:
        super()._store_linear_fit(fit)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)


class SparseCoefMixin:
    """Converts `coef_` between dense and sparse storage."""

    coef_: Any

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array."""
        check_is_fitted(self)
        if sparse.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self
