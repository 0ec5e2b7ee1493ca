"""From models and the user's arrays to a Dataset, and from that to a model's Data."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg._utils.cuda import get_cupy
from convexreg._utils.parameters import NamedValues
from convexreg.errors import InputError, UnsupportedError
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator, to_device
from convexreg.operators.kernel.functions import Precomputed
from convexreg.operators.kernel.precomputed import bound_indefiniteness
from convexreg.problem.data import Data
from convexreg.problem.dataset import Dataset, read_finite_row_values, require_column_order
from convexreg.problem.model import Model
from convexreg.problem.moments import prefers_gram_matrix
from convexreg.problem.outliers import MIN_MAGNITUDE, Outliers, find_outliers
from convexreg.problem.pipeline import accepts_raw_table, fit_pipeline

MIN_SPARSE_ENTRIES = 20_000  # with fewer, the overhead of each sparse operation exceeds its arithmetic
MAX_SPARSE_DENSITY = 0.5
# A Custom term on a nearly diagonal X, as in trend filtering, is solved by sparse factorizations.
MIN_CUSTOM_SPARSE_COLUMNS, MAX_CUSTOM_SPARSE_DENSITY = 300, 0.02
MAX_MOMENT_COLUMNS = 800  # up to here, the least-squares solvers always start from XᵀX


class Targets(NamedTuple):
    """The fields of a Data that come from y and the offset."""

    y: Array
    y_origin: FloatOrArray = 0.0
    classes: Array | None = None
    output_shape: tuple[int, ...] = ()
    offset: Array | None = None
    input_offset: Array | None = None
    outliers: Outliers | None = None


def get_data_key(model: Model) -> tuple[Any, ...]:
    """Return a hashable key. Models with equal keys can share one Data."""
    loss, tails = model.loss, model.loss.get_linear_tails()
    # Unless a loss is translation invariant, the valid targets may depend on its parameters.
    loss_key = (
        (type(loss), tails and tails.quantile_level) if loss.is_translation_invariant else loss.path_key
    )
    return loss_key, model.reads_data, model.kernel, model.features, model.intercept


def shifts_targets(model: Model) -> bool:
    """Return whether a constant may be moved from y into the intercept without changing the problem."""
    return model.intercept == "free" and _depends_on_residuals_only(model)


def _depends_on_residuals_only(model: Model) -> bool:
    return model.loss.is_translation_invariant and not model.reads_data


def require_models(models: list[Model]) -> None:
    """Raise InputError unless each item is a Model."""
    for model in models:
        if not isinstance(model, Model):
            raise InputError(f"Expected a Model, such as Model(Squared(), L2(1.0)), not {model!r}.")


def require_device(device: str, model: Model) -> None:
    """Raise InputError for an unknown `device`, and UnsupportedError if it cannot run `model`."""
    if device not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu' or 'cuda', not {device!r}.")
    if device == "cuda":
        get_cupy()
        if isinstance(model.kernel, Precomputed):
            raise UnsupportedError("device='cuda' computes kernel values, so it takes no precomputed kernel.")


def require_named_in_order(models: list[Model], names: list[str] | None) -> None:
    """Raise InputError if a penalty's per-column Series lists the column `names` in another order."""
    if not names:
        return
    for term in (term for model in models for term in model.regularizers):
        for values in vars(term).values():
            if isinstance(values, NamedValues):
                require_column_order(values.names, names, f"A Series in {type(term).__name__}")


def require_no_underflow(magnitude: float, max_weight: float) -> None:
    """Raise InputError if the weighted squares of targets of that `magnitude` are too small for float64."""
    if 0 < magnitude < MIN_MAGNITUDE:
        raise InputError(
            f"y varies by only {magnitude:.3g}, so its squares underflow in float64. Multiply y by a "
            f"constant that brings it above {MIN_MAGNITUDE:g}."
        )
    if 0 < magnitude * math.sqrt(max_weight) < MIN_MAGNITUDE:
        raise InputError(
            f"sample_weight is at most {max_weight:.3g}, so the loss of this y underflows in float64. "
            "Multiply sample_weight and the penalties by one constant."
        )


def read_dataset(
    models: list[Model], X: Any, y: Any, sample_weight: Any, device: str = "cpu", offset: Any = None
) -> Dataset:
    """Validate the user's arrays for all `models`. An X on a GPU is solved there, whatever `device` is."""
    require_models(models)
    if y is None and all(model.loss.is_unsupervised for model in models):
        y = np.zeros(np.shape(X)[:1])
    keep_table = any(map(accepts_raw_table, models))
    allow_2d_y = all(model.loss.supports_2d_targets for model in models)
    dataset = Dataset.from_arrays(X, y, sample_weight, keep_table, offset=offset, allow_2d_y=allow_2d_y)
    design = None if dataset.is_raw_table else as_operator(dataset.X)
    if device == "cpu" and design is not None and design.is_on_device:
        device = "cuda"
    for model in models:
        require_device(device, model)
    require_named_in_order(models, dataset.column_names)
    if any(isinstance(model.kernel, Precomputed) for model in models):
        return replace(dataset, indefiniteness=bound_indefiniteness(as_operator(dataset.X).to_dense()))
    if device == "cpu":
        return dataset
    steps = (step for model in models for step in model.features)
    if (
        design is not None
        and design.uses_host_blas
        and all(getattr(step, "is_columnwise", False) for step in steps)
    ):
        dataset = replace(dataset, X=to_device(design).matrix)  # once for all models and folds
    return replace(dataset, device=device)


def prepare_data(model: Model, dataset: Dataset) -> Data:
    """Return the Data of the rows of positive weight, with the feature steps of `model` fitted on them."""
    rows = dataset.sample_weight.nonzero()[0]
    if not rows.size:
        raise InputError("sample_weight is zero on every training row.")
    training = dataset if rows.size == len(dataset) else dataset.take_rows(rows)
    targets = (
        _prepare_labels(model, training)
        if model.loss.is_classification
        else _prepare_numbers(model, training.y, training.sample_weight, training.offset)
    )
    inputs = dataset if isinstance(model.kernel, Precomputed) else training
    if not (model.features or inputs.is_raw_table) and _is_faster_dense(X := as_operator(inputs.X)):
        inputs = replace(inputs, X=X.to_dense())
    pipeline, features = fit_pipeline(model, inputs)
    design = _prepare_design(model, features, dataset.device)
    return Data(
        design,
        sample_weight=training.sample_weight.copy(),
        row_indices=rows,
        input_row_count=len(dataset),
        pipeline=pipeline,
        kernel=model.kernel,
        intercept=model.intercept,
        indefiniteness=dataset.indefiniteness,
        device=dataset.device,
        has_identity_link=model.loss.has_identity_link and not model.loss.is_classification,
        has_moments=_starts_from_moments(model, design, targets),
        **targets._asdict(),
    )


def prepare_targets(model: Model, data: Data, y: Any) -> Data:
    """Return `data` for another regression on the same rows, given one target for each input row."""
    y = read_finite_row_values(y, "y", data.input_row_count)[data.row_indices]
    return data.replace_targets(**_prepare_numbers(model, y, data.sample_weight, data.input_offset)._asdict())


def _prepare_labels(model: Model, dataset: Dataset) -> Targets:
    classes, codes = dataset.encode_classes()
    require_no_underflow(1.0, dataset.sample_weight.max())
    output_shape = model.loss.get_output_shape(codes, len(classes))
    offset = _broadcast_offset(dataset.offset, (len(codes), *output_shape))
    if offset is not None and len(classes) > 2 and not output_shape:
        raise UnsupportedError(
            f"offset needs two classes or the Multinomial loss, but y has {len(classes)} classes, which "
            f"{type(model.loss).__name__} splits into two-class problems."
        )
    y = 2.0 * codes - 1 if len(classes) == 2 and not output_shape else codes
    return Targets(y, 0.0, classes, output_shape, offset, offset)


def _prepare_numbers(model: Model, y: Array, sample_weight: Array, input_offset: Array | None) -> Targets:
    if model.loss.is_unsupervised:
        y = np.zeros(len(y))
    if y.dtype != float:  # a Dataset has validated only floats
        y = read_finite_row_values(y, "y", len(y), allow_2d=True)
    model.loss.validate_targets(y)
    output_shape = model.loss.get_output_shape(y, 0)
    offset = input_offset = _broadcast_offset(input_offset, (len(y), *output_shape))
    if offset is not None and _depends_on_residuals_only(model):
        y, offset = y - offset, None
    net_y = y if offset is None else y - offset
    outliers = find_outliers(net_y, model.loss.get_linear_tails(), sample_weight) if y.ndim == 1 else None
    origin: FloatOrArray = 0.0
    if shifts_targets(model) and outliers:  # subtracting the mean would round the typical targets away
        origin, outliers = outliers.center, outliers._replace(center=0.0)
    elif shifts_targets(model):
        origin = y[0] + np.multiply(sample_weight, (y - y[0]).T).sum(axis=-1) / sample_weight.sum()
        origin = origin if output_shape else float(origin)
    y = y - origin
    require_no_underflow(np.abs(y).max() or np.abs(origin).max(), sample_weight.max())
    return Targets(y, origin, None, output_shape, offset, input_offset, outliers)


def _broadcast_offset(offset: Array | None, score_shape: tuple[int, ...]) -> Array | None:
    """Return a copy of `offset` in the shape of the scores. A vector applies to every output."""
    if offset is None:
        return None
    if offset.ndim == 2 and offset.shape != score_shape:
        raise InputError(f"offset has the shape {offset.shape}, but the scores have the shape {score_shape}.")
    return np.broadcast_to(offset.T, score_shape[::-1]).T.copy()


def _prepare_design(model: Model, features: Matrix, device: str) -> DesignOperator:
    """Append the column of a penalized intercept, and select the storage and the device."""
    X = as_operator(features)
    if model.intercept == "penalized" and not model.kernel:
        X = X.append_ones()
    if _is_faster_dense(X):
        X = as_operator(X.to_dense())
    if device == "cpu":
        return as_operator(X.to_csr()) if _is_faster_sparse(model, X) else X
    if X.is_sparse and not model.kernel:
        raise UnsupportedError(
            "device='cuda' takes a sparse X only with a kernel. Pass X.toarray(), or device='cpu'."
        )
    return X if X.is_sparse else to_device(X)


def _is_faster_dense(X: DesignOperator) -> bool:
    entry_count = X.shape[0] * X.shape[1]
    return X.is_sparse and entry_count < max(X.stored_entry_count / MAX_SPARSE_DENSITY, MIN_SPARSE_ENTRIES)


def _is_faster_sparse(model: Model, X: DesignOperator) -> bool:
    if X.is_sparse or X.shape[1] < MIN_CUSTOM_SPARSE_COLUMNS or X.stored_entry_count < MIN_SPARSE_ENTRIES:
        return False
    max_nonzeros = MAX_CUSTOM_SPARSE_DENSITY * X.stored_entry_count
    return model.has_custom_terms and int(np.count_nonzero(X.to_dense())) < max_nonzeros


def _starts_from_moments(model: Model, X: DesignOperator, targets: Targets) -> bool:
    if not model.loss.is_least_squares or model.kernel or targets.output_shape or targets.offset is not None:
        return False
    return not X.is_sparse and X.shape[1] <= MAX_MOMENT_COLUMNS and prefers_gram_matrix(X)
