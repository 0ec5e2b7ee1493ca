"""`bootstrap`."""

from typing import Any

from convexreg._utils.arrays import is_dask_collection
from convexreg._utils.cuda import translate_memory_errors
from convexreg._utils.parameters import validate_integer
from convexreg.driver.bootstrap import solve_resamples
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import SolverChoice
from convexreg.errors import UnsupportedError
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data, read_dataset
from convexreg.problem.resamples import draw_counts
from convexreg.results.bootstrap import Bootstrap


@translate_memory_errors()
def bootstrap(
    model: Model,
    X: Any,
    y: Any,
    n: int = 200,
    seed: int | None = 0,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    solver: SolverChoice = "auto",
    tol: float = 1e-6,
) -> Bootstrap:
    """Fit and certify a model on resamples of the rows, to see how its weights and its selection vary.

    The rows of positive weight are drawn uniformly with replacement, within each class for a classifier, and
    keep their `sample_weight`. The feature steps are fitted once, on all rows.

    Parameters
    ----------
    model : Model
        Without a kernel.
    X, y, sample_weight, offset, solver, tol
        As for `solve`, in memory.
    n : int, default=200
        The number of resamples.
    seed : int or None, default=0

    Returns
    -------
    Bootstrap
        Its `to_frame` has each feature's selection frequency and percentiles.

    Raises
    ------
    NotCertifiedError
        If any resample has no certified solution.
    NoSolutionError
        If any resample has no minimizer.
    """
    options, n = build_solver_options(tol), validate_integer(n, "n", 1)
    seed = None if seed is None else validate_integer(seed, "seed", 0)
    if is_dask_collection(X):
        raise UnsupportedError("bootstrap requires X in memory, not on Dask.")
    dataset = read_dataset([model], X, y, sample_weight, offset=offset)
    if model.kernel:
        raise UnsupportedError(
            f"bootstrap requires a weight per column, which {model.kernel!r} does not have."
        )
    data = prepare_data(model, dataset)
    return solve_resamples(model, data, draw_counts(data, n, seed), solver, options)
