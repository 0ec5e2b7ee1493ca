"""`solve` and `path`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from convexreg._utils.arrays import is_dask_collection
from convexreg._utils.cuda import translate_memory_errors
from convexreg._utils.parameters import require_boolean
from convexreg.driver.batch import solve_models, solve_path
from convexreg.driver.callbacks import CallbackState
from convexreg.driver.diagnosis import check_certified
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import SolverChoice
from convexreg.errors import InputError, UnsupportedError
from convexreg.problem.grouping import to_model_list
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data, read_dataset
from convexreg.results.fit import Fit
from convexreg.results.path import Path
from convexreg.solvers.base import SolverOptions


@translate_memory_errors()
def solve(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    solver: SolverChoice = "auto",
    form: str | None = None,
    tol: float = 1e-6,
    time_limit: float | None = None,
    strict: bool = True,
    device: str = "cpu",
    callback: Callable[[CallbackState], object] | None = None,
) -> Fit:
    """Fit a model, and certify that the solution is optimal.

    Parameters
    ----------
    model : Model
    X : array-like, sparse matrix or data frame of shape (rows, columns)
        The rows of a Dask collection stay in their partitions. A CuPy array or a torch tensor on a GPU is
        solved there.
    y : array-like of shape (rows,) or (rows, outputs)
        Targets, or class labels of any type. The greater of two labels is +1. `one_class_svm` needs none.
    sample_weight : array-like of shape (rows,), optional
        The nonnegative weight of each row's loss.
    offset : array-like of shape (rows,) or (rows, outputs), optional
        Added to the scores. The fit then requires an `offset` to predict.
    solver : str, Solver or callable, default="auto"
        The name of a built-in solver or of an installed cvxpy solver, in either letter case; a `Solver`; or
        a function from a `UserProblem` to a `Solution`. Only "auto" tries more than one solver.
    form : {"primal", "slack", "dual"}, optional
        The formulation to solve. "slack" and "dual" are those of an SVM.
    tol : float, default=1e-6
        The relative duality gap to certify.
    time_limit : float, optional
        The seconds after which the solvers stop.
    strict : bool, default=True
        If False, return the best solution even if it is not certified.
    device : {"cpu", "cuda"}, default="cpu"
    callback : callable, optional
        Called with a `CallbackState` after each iteration, and after each pair step of SMO.

    Returns
    -------
    Fit
        A `MulticlassFit` if more than two classes are decomposed into two-class problems.

    Raises
    ------
    NotCertifiedError
        If `strict` and no solution is certified. Its `fit` is the best one.
    NoSolutionError
        If the problem has no minimizer.
    UnsupportedError
        If the solver does not support the problem.
    """
    require_boolean(strict, "strict")
    options = build_solver_options(tol, time_limit)
    if callback is not None:
        if not callable(callback):
            raise InputError(f"callback must be a function of one argument; got callback={callback!r}.")
        options = replace(options, callback=callback)
    if is_dask_collection(X):
        if form is not None or callback is not None:
            raise UnsupportedError("`form` and `callback` require X in memory, not on Dask.")
        (fit,) = _solve_on_dask([model], X, y, sample_weight, offset, device, solver, options)
    else:
        data = prepare_data(model, read_dataset([model], X, y, sample_weight, device, offset=offset))
        (fit,) = solve_models([model], data, solver, options, form)
    if strict:
        check_certified(fit, options)
    return fit


@translate_memory_errors()
def path(
    models: Iterable[Model],
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    solver: SolverChoice = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    strict: bool = True,
    device: str = "cpu",
) -> Path:
    """Fit and certify several models on the same rows. Those that differ only in strength share their work.

    Parameters
    ----------
    models : iterable of Model
        For example the result of `grid`.
    X, y, sample_weight, offset, solver, tol, strict, device
        As for `solve`.
    time_limit : float, optional
        The seconds for all the models together.

    Returns
    -------
    Path
        A list with a Fit for each model, in their order.

    Raises
    ------
    NotCertifiedError
        If `strict` and a model has no certified solution.
    """
    require_boolean(strict, "strict")
    options, models = build_solver_options(tol, time_limit), to_model_list(models)
    if is_dask_collection(X):
        fits = Path(_solve_on_dask(models, X, y, sample_weight, offset, device, solver, options), None)
    else:
        fits = solve_path(
            models, read_dataset(models, X, y, sample_weight, device, offset=offset), solver, options
        )
    if strict:
        for fit in fits:
            check_certified(fit, options)
    return fits


def _solve_on_dask(
    models: list[Model],
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    device: str,
    solver: SolverChoice,
    options: SolverOptions,
) -> list[Fit]:
    from convexreg.distributed.fitting import read_partitions, solve_partitions  # it imports Dask

    return solve_partitions(
        models, read_partitions(models, X, y, sample_weight, offset, device), solver, options
    )
