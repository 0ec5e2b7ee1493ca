"""Fit a scikit-learn transformer as a feature step. This module imports scikit-learn, so import it lazily."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Self

from sklearn import clone, config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import InputError
from convexreg.problem.dataset import Dataset, read_matrix
from convexreg.problem.frames import is_pandas


def fit_transformer(step: Any, X: Any, dataset: Dataset) -> tuple[Any, Matrix]:
    """Return a fitted copy of `step`, and X as it transforms it."""
    fitted, X = clone(step, safe=False), deepcopy(X)  # under copy=False it writes to X
    time_dtypes = _get_time_dtypes(X)
    try:
        with config_context(enable_metadata_routing=False):  # routing would require a request for the weights
            features = _fit_transform(
                fitted, X, dataset.y, dataset.sample_weight if (dataset.sample_weight != 1).any() else None
            )
    except (TypeError, ValueError) as error:
        raise InputError(f"{type(step).__name__} failed on X: {error}") from error
    features = features[0] if isinstance(features, tuple) else features  # PLS transforms y too
    fitted = TimeCastingStep(fitted, time_dtypes) if time_dtypes else fitted
    return fitted, read_matrix(features, "The matrix of features")


def _fit_transform(step: Any, X: Any, y: Array, sample_weight: Array | None) -> Any:
    """Fit `step` in place. Prefer `fit_transform`: only there does TargetEncoder hide a row's own y."""
    options = {}
    if sample_weight is not None and (children := _get_weighted_children(step)):
        step.set_params(**{name: WeightedStep(child, sample_weight) for name, child in children.items()})
    elif sample_weight is not None and _supports_weights(step):
        options["sample_weight"] = sample_weight
    if hasattr(step, "fit_transform"):
        return step.fit_transform(X, y, **options)
    step.fit(X, y, **options)
    return step.transform(X)


def _supports_weights(step: Any) -> bool:
    forwards_options = type(step) in (SelectFromModel, RFE)
    return has_fit_parameter(step.estimator if forwards_options else step, "sample_weight")


def _get_weighted_children(step: Any) -> dict[str, Any]:
    """Return by name the direct children of a composite step that use sample weights at any depth."""
    if not isinstance(step, ColumnTransformer | FeatureUnion | Pipeline):
        return {}
    return {
        name: child
        for name, child in step.get_params().items()
        if "__" not in name and (_supports_weights(child) or _get_weighted_children(child))
    }


class StepWrapper(TransformerMixin, BaseEstimator):
    """A transformer that delegates to `step`."""

    step: Any

    def transform(self, X: Any) -> Any:
        return self.step.transform(X)

    @available_if(lambda self: hasattr(self.step, "get_feature_names_out"))
    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.step.get_feature_names_out(input_features)


class WeightedStep(StepWrapper):
    """A child of a composite step, bound to the weights of the rows that the composite is fitted on.

    Metadata routing is no substitute: it fails on any sibling that has not declared its own request.
    """

    def __init__(self, step: Any, sample_weight: Array) -> None:
        self.step, self.sample_weight = step, sample_weight

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        self.is_fitted_ = True
        return _fit_transform(self.step, X, y, self.sample_weight)

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self


class TimeCastingStep(StepWrapper):
    """A fitted step that gets time columns in their training dtypes.

    scikit-learn reads a time as its underlying integer, whose unit depends on the dtype.
    """

    def __init__(self, step: Any, time_dtypes: dict[int, Any]) -> None:
        self.step, self.time_dtypes = step, time_dtypes

    def fit(self, X: Any, y: Any = None) -> Self:
        self.step.fit(X, y)
        return self

    def transform(self, X: Any) -> Any:
        for index in self.time_dtypes.keys() & _get_time_dtypes(X).keys():
            try:
                X.isetitem(index, X.iloc[:, index].astype(self.time_dtypes[index]))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"Column {X.columns[index]!r} does not convert to its training dtype, "
                    f"{self.time_dtypes[index]}: {error}"
                ) from error
        return self.step.transform(X)


def _get_time_dtypes(X: Any) -> dict[int, Any]:
    """Return the dtypes of a DataFrame's datetime and timedelta columns, by column index."""
    dtypes = X.dtypes if is_pandas(X) and X.ndim == 2 else ()
    return {index: dtype for index, dtype in enumerate(dtypes) if dtype.kind in "mM"}
