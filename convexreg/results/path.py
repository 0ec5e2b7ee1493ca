"""The result of `path`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np

from convexreg._utils.arrays import Array, is_dask_collection
from convexreg.display.html import render_blocks
from convexreg.errors import InputError, UnsupportedError
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset
from convexreg.problem.grouping import map_groups
from convexreg.problem.preparation import get_data_key, prepare_data
from convexreg.results.display import describe_path
from convexreg.results.fit import Fit
from convexreg.results.labels import predict_class_indices
from convexreg.results.predictor import Predictor
from convexreg.results.summaries import summarize_fits

if TYPE_CHECKING:
    import pandas as pd


class Path(list[Fit]):
    """The fits of `path`, in the order of its models. A slice of it is a `Path`.

    Parameters
    ----------
    fits : iterable of Fit
    dataset : Dataset or None
        The training rows, which `to_frame` reads. None for rows on Dask.
    prepared_data : mapping, optional
        By data key, the `Data` that cannot be prepared again, as scikit-learn's steps may be random.
    """

    def __init__(
        self,
        fits: Iterable[Fit],
        dataset: Dataset | None,
        prepared_data: Mapping[Hashable, Data] | None = None,
    ) -> None:
        super().__init__(fits)
        self._dataset = dataset
        self._prepared_data = prepared_data or {}

    @overload
    def __getitem__(self, index: SupportsIndex) -> Fit: ...
    @overload
    def __getitem__(self, index: slice) -> Path: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Fit | Path:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        return super().__getitem__(index)

    def take(self, indices: Iterable[int]) -> Path:
        """Return the path of the fits at `indices`."""
        return Path([self[index] for index in indices], self._dataset, self._prepared_data)

    @property
    def dataset(self) -> Dataset:
        """The training rows."""
        if self._dataset is None:
            raise UnsupportedError("A path on Dask rows keeps no rows to describe it by. Read its fits.")
        return self._dataset

    @property
    def coef(self) -> Array:
        """Each fit's `coef`, with the models on the first axis."""
        if any(fit.model.kernel for fit in self):
            raise InputError(
                "A kernel model has no weight per column. Each fit's `dual` has a weight per row."
            )
        return _stack([fit.coef for fit in self])

    @property
    def intercept(self) -> Array:
        """Each fit's `intercept`, with the models on the first axis."""
        return _stack([fit.intercept for fit in self])

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Return each fit's `decision_function`, with the models on the first axis."""

        def score_group(fits: list[Fit]) -> Iterable[Array]:
            if not _can_stack(fits, X):
                return [fit.decision_function(X, offset) for fit in fits]
            coef = np.transpose([fit.predictor.coef for fit in fits])
            predictor = Predictor(coef, np.array([fit.predictor.intercept for fit in fits]))
            return replace(fits[0], predictor=predictor).decision_function(X, offset).T

        return _stack(map_groups(self, lambda fit: id(fit.pipeline), score_group))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return each fit's `predict`, with the models on the first axis.

        Linear models with the same feature steps transform X once, and share one matrix product.
        """
        if not _can_stack(self, X):
            return _stack([fit.predict(X, offset) for fit in self])
        return _stack([*map(_convert_scores, self, self.decision_function(X, offset))])

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each fit.

        Returns
        -------
        DataFrame
            `strength` is the model's lam, budget, C or k. `equivalent` is the budget of a penalty, or the lam
            of a ball. `E_in` is the mean loss, without C. `effective_dimension`, for the squared loss, is the
            trace of the hat matrix: Σ dᵢ/(dᵢ + λ) over the columns in use, a free intercept not counted.
        """
        import pandas as pd

        def summarize_group(fits: list[Fit]) -> Iterable[dict[str, Any]]:
            model = fits[0].model
            data = self._prepared_data.get(get_data_key(model)) or prepare_data(model, self.dataset)
            return summarize_fits(fits, data)

        return pd.DataFrame(map_groups(self, lambda fit: get_data_key(fit.model), summarize_group))

    def _repr_html_(self) -> str | None:
        return None if self._dataset is None else render_blocks(describe_path(self))


def _can_stack(fits: list[Fit], X: Any) -> bool:
    """Return whether the weights of `fits` can be the columns of one predictor."""
    return not is_dask_collection(X) and all(
        not fit.model.kernel and fit.predictor.coef.ndim == 1 for fit in fits
    )


def _convert_scores(fit: Fit, scores: Array) -> Array:
    if fit.classes is None:
        return fit.model.loss.compute_mean(scores)
    return fit.classes[predict_class_indices(fit.model, scores, len(fit.classes))]


def _stack(arrays: list[Any]) -> Array:
    if len(shapes := {np.shape(array) for array in arrays}) > 1:
        raise InputError(
            f"The fits' results have the shapes {sorted(shapes)}, so they form no array. Use each fit."
        )
    return np.array(arrays)
