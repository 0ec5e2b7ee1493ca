"""LassoCV, ElasticNetCV and their multi-task forms, which pick alpha by scikit-learn's rules."""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.model_selection import check_cv

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.cuda import translate_memory_errors
from convexreg._utils.threads import TaskGroup
from convexreg.driver.batch import solve_batch
from convexreg.driver.diagnosis import check_certified
from convexreg.driver.options import build_solver_options
from convexreg.errors import InputError
from convexreg.estimators.base import DEFAULT_TOL
from convexreg.estimators.lasso import BaseElasticNet, BaseMultiTask
from convexreg.estimators.parameters import validate_l1_ratio
from convexreg.estimators.paths import build_alpha_grid
from convexreg.estimators.routing import CrossValidatedEstimator
from convexreg.losses.regression import Squared
from convexreg.problem.batch import ProblemBatch
from convexreg.problem.dataset import Dataset
from convexreg.problem.preparation import prepare_data, read_dataset


class BaseElasticNetCV(BaseElasticNet, CrossValidatedEstimator):
    """Picks the alpha and l1_ratio of least mean squared error over the folds.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : array of shape (alphas,), or (l1_ratios, alphas) for several default grids
    mse_path_ : array of shape (alphas, folds) or (l1_ratios, alphas, folds)
    """

    @translate_memory_errors()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to X of shape (rows, columns) and y. `params`, such as `groups`, go to the splitter."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight, params.get("groups"))
        split_params = self._route_params(sample_weight, params)["splitter"]["split"]
        dataset = read_dataset([self._build_model(Squared())], X, y, sample_weight)
        pairs = list(check_cv(self.cv).split(dataset.X, y, **split_params))
        l1_ratios = [validate_l1_ratio(l1_ratio) for l1_ratio in np.ravel(self.l1_ratio).tolist()]
        options = {"eps": self.eps, "fit_intercept": self.fit_intercept, "positive": self.positive}
        grids = np.array([build_alpha_grid(dataset, self.alphas, ratio, **options) for ratio in l1_ratios])
        with TaskGroup() as tasks:
            errors = Parallel(self.n_jobs, require="sharedmem")(
                delayed(tasks.run)(self._compute_fold_errors, dataset, l1_ratios, grids, *pair)
                for pair in pairs
            )
        errors = np.moveaxis(errors, 0, -1)
        best = np.unravel_index(errors.mean(axis=-1).argmin(), grids.shape)
        self.l1_ratio_, self.alpha_ = l1_ratios[best[0]], grids[best]
        self.mse_path_ = errors[0] if len(l1_ratios) == 1 else errors
        has_several_grids = len(l1_ratios) > 1 and isinstance(self.alphas, numbers.Integral)
        self.alphas_ = grids if has_several_grids else grids[0]
        lam = 2 * dataset.sample_weight.sum() * self.alpha_
        self._fit_penalties(self._build_penalties(lam, self.l1_ratio_), X, y, sample_weight)
        return self

    def _compute_fold_errors(
        self, dataset: Dataset, l1_ratios: list[float], grids: Array, training: Array, validation: Array
    ) -> Array:
        """alpha weighs the mean error, so each fold has its own lam, which `select` would hold fixed."""
        held_out = dataset.take_rows(validation)
        if not held_out.sample_weight.any():
            raise InputError("sample_weight is zero on every validation row of a fold.")
        data = prepare_data(self._build_model(Squared()), dataset.take_rows(training))
        X: Matrix = data.pipeline.transform(held_out.X)
        options, errors = build_solver_options(self._get_tol()), np.empty(grids.shape)
        for index, (l1_ratio, lams) in enumerate(zip(l1_ratios, 2 * data.total_weight * grids, strict=True)):
            models = [self._build_model(Squared(), *self._build_penalties(lam, l1_ratio)) for lam in lams]
            result = solve_batch(ProblemBatch(data, models), "auto", options)
            if not result.is_certified.all():
                check_certified(result.build_fit(int(result.is_certified.argmin())), options)
            squares = ((result.compute_scores(X) - held_out.y) ** 2).reshape(len(lams), len(held_out), -1)
            errors[index] = np.average(squares.mean(axis=2), axis=1, weights=held_out.sample_weight)
        return errors


class LassoCV(BaseElasticNetCV):
    """`Lasso` at the alpha of least validation error. `alphas` is a list, or the size of the default grid."""

    _supports_multiple_targets = False

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())


class ElasticNetCV(BaseElasticNetCV):
    """`ElasticNet` at the alpha and l1_ratio of least validation error. `l1_ratio` may be a list."""

    _supports_multiple_targets = False

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())


class MultiTaskLassoCV(BaseElasticNetCV, BaseMultiTask):
    """`MultiTaskLasso` at the alpha of least validation error."""

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())


class MultiTaskElasticNetCV(BaseElasticNetCV, BaseMultiTask):
    """`MultiTaskElasticNet` at the alpha and l1_ratio of least validation error."""

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = DEFAULT_TOL,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_parameters(locals())
