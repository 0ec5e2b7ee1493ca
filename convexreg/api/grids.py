"""`grid`: a model at a range of strengths that suits the data."""

from typing import Any

from convexreg._utils.arrays import is_dask_collection
from convexreg._utils.parameters import validate_integer
from convexreg.errors import InputError
from convexreg.model_selection.grid_source import GridSource
from convexreg.model_selection.grids import build_default_grid, build_explicit_grid, clip_outliers
from convexreg.model_selection.strengths import get_strength
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data, read_dataset, require_models


def grid(
    model: Model,
    X: Any,
    y: Any,
    n: int = 100,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    strength_range: tuple[float, float] | None = None,
) -> list[Model]:
    """Return `model` at `n` values of its lam, budget, C or k, from the most regularized to the least.

    Parameters
    ----------
    model : Model
    X : array, sparse matrix, DataFrame or Dask collection of shape (rows, columns)
    y : array of shape (rows,) or (rows, outputs)
    n : int
        The number of models. A grid of k stops at the last column, and so may have fewer.
    sample_weight : array of shape (rows,), optional
    offset : array of shape (rows,) or (rows, outputs), optional
        A known term of the scores.
    strength_range : pair of numbers, optional
        The two ends, in either order. By default they come from the data: a lasso's grid, for example,
        starts where the first weight is about to enter.

    Returns
    -------
    list of Model
        `select` extends a default range of lam, budget or C if its edge has the least error.
    """
    count = validate_integer(n, "n", 1)
    require_models([model])
    get_strength(model)  # raises if there is none, before the data is read
    if model.loss.is_unsupervised:
        raise InputError("one_class_svm has no strength for grid() to vary: its lam only scales the scores.")
    if strength_range is not None:
        return build_explicit_grid(model, strength_range, count)
    if is_dask_collection(X):
        from convexreg.distributed.fitting import read_partitions
        from convexreg.distributed.grids import build_grid_source

        source = build_grid_source(model, read_partitions([model], X, y, sample_weight, offset))
    else:
        data = prepare_data(model, read_dataset([model], X, y, sample_weight, offset=offset))
        source = GridSource(clip_outliers(model, data))
    return build_default_grid(model, source, count)
