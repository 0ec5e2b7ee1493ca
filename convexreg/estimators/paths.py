"""scikit-learn's default grid of alpha, and its path functions, which fit no intercept."""

import numbers
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import require_boolean, validate_float, validate_integer
from convexreg.api.solving import path
from convexreg.errors import InputError
from convexreg.estimators.base import DEFAULT_TOL
from convexreg.estimators.parameters import (
    ALGORITHM_OPTIONS,
    build_elastic_net,
    build_multi_task_net,
    is_deprecated,
    read_alphas,
    validate_l1_ratio,
)
from convexreg.losses.regression import Squared
from convexreg.penalties.separable import Bounds
from convexreg.problem.dataset import Dataset, read_floats
from convexreg.problem.model import Model
from convexreg.problem.preparation import read_dataset

DEFAULT_ALPHA_COUNT = 100
UNUSED_PATH_OPTIONS = "Xy", "check_input", "coef_init", "copy_X", "random_state"


def build_alpha_grid(
    dataset: Dataset, alphas: Any, l1_ratio: float, *, eps: float, fit_intercept: bool, positive: bool
) -> Array:
    """Return `alphas` in decreasing order, or that many values from where the first weight enters."""
    if not isinstance(alphas, numbers.Integral):
        return np.sort(read_alphas(alphas))[::-1]
    if validate_l1_ratio(l1_ratio) == 0:
        raise InputError("l1_ratio=0 has no default grid. Pass a list of values as alphas.")
    fractions, y = dataset.sample_weight / dataset.sample_weight.sum(), read_floats(dataset.y, "y")
    residuals = y - fractions @ y if fit_intercept else y
    correlations = np.atleast_2d((fractions * residuals.T) @ dataset.X)
    slopes = correlations if positive else np.linalg.norm(correlations, axis=0)
    max_alpha = max(slopes.max() / l1_ratio, np.finfo(float).resolution)
    min_alpha = max_alpha * validate_float(eps, "eps", positive=True)
    return np.geomspace(max_alpha, min_alpha, validate_integer(alphas, "alphas", 1))


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: Any = "deprecated",
    alphas: Any = None,
    positive: bool = False,
    return_n_iter: bool = False,
    tol: float = DEFAULT_TOL,
    **options: Any,
) -> tuple[Any, ...]:
    """Return the certified weights of `ElasticNet`, or for a 2-D y `MultiTaskElasticNet`, along a grid.

    Parameters
    ----------
    X : array or sparse matrix of shape (rows, features)
    y : array of shape (rows,) or (rows, targets)
    l1_ratio, eps, positive, tol
        As in `ElasticNetCV`.
    n_alphas, alphas : int or array, optional
        The size of the default grid, or the values.
    return_n_iter : bool
    **options
        Those that steer scikit-learn's algorithm, such as `precompute`. They have no effect.

    Returns
    -------
    alphas : array of shape (alphas,), decreasing
    coefs : array of shape (features, alphas) or (targets, features, alphas)
    dual_gaps : array of shape (alphas,)
    n_iters : list of int
        Only if `return_n_iter`.
    """
    _check_path_options(options)
    require_boolean(positive, "positive")
    is_multi_task = np.ndim(y) == 2
    if is_multi_task and positive:
        raise InputError("positive=True is not allowed for a 2-D y.")
    if alphas is None:
        alphas = DEFAULT_ALPHA_COUNT if is_deprecated(n_alphas) else n_alphas
    base = Model(Squared(), *([Bounds(0.0)] if positive else []), intercept="none")
    dataset = read_dataset([base], X, y, None)
    grid = build_alpha_grid(dataset, alphas, l1_ratio, eps=eps, fit_intercept=False, positive=positive)
    build_penalties, scale = build_multi_task_net if is_multi_task else build_elastic_net, 2 * len(dataset)
    penalties = (build_penalties(lam, l1_ratio) for lam in scale * grid)
    models = [base.replace(regularizers=[*terms, *base.regularizers]) for terms in penalties]
    fits = path(models, dataset.X, dataset.y, tol=tol or DEFAULT_TOL)
    coefs = np.array([fit.coef for fit in fits]).reshape(len(grid), -1, *np.shape(y)[1:]).T
    dual_gaps = np.array([max(fit.objective - fit.certificate.dual, 0.0) for fit in fits]) / scale
    iteration_counts = [fit.iteration_count for fit in fits]
    return (grid, coefs, dual_gaps, iteration_counts) if return_n_iter else (grid, coefs, dual_gaps)


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Any, ...]:
    """Return `enet_path` at l1_ratio=1."""
    return enet_path(X, y, l1_ratio=1.0, **options)


def _check_path_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name in ALGORITHM_OPTIONS:
            ALGORITHM_OPTIONS[name](value, name)
        elif name not in UNUSED_PATH_OPTIONS:
            raise InputError(f"Unexpected parameter {name}={value!r}.")
