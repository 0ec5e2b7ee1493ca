"""The result of `select`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.display.html import render_blocks
from convexreg.errors import InputError, UnsupportedError
from convexreg.model_selection.candidates import Candidate, is_estimator
from convexreg.model_selection.conformal import compute_conformal_radius
from convexreg.model_selection.display import describe_selection
from convexreg.model_selection.evaluation import Estimate
from convexreg.model_selection.outputs import Outputs
from convexreg.problem.dataset import read_floats

if TYPE_CHECKING:
    import pandas as pd

UNCERTIFIED_NOTE = "uncertified: a scikit-learn estimator"


class ValidationOutputs(NamedTuple):
    """One candidate's out-of-fold outputs, sorted by row. A row appears once per fold that validates it."""

    rows: Array
    y: Array
    sample_weight: Array
    outputs: Outputs


class DeferredFit:
    """A fit that is computed on first use. Pickling computes it, so that no training rows are stored."""

    def __init__(self, compute_fit: Callable[[], Any]) -> None:
        self._compute_fit = compute_fit

    @cached_property
    def fit(self) -> Any:
        return self._compute_fit()

    def __getstate__(self) -> dict[str, Any]:
        return {"fit": self.fit}


@dataclass(eq=False, repr=False)
class Selection:
    """The result of `select`.

    Attributes
    ----------
    models : list
        The given candidates, then the models that `select` added beyond the edge of a default grid.
    metric, rule : str
    index : int
        The winner's index in `models`.
    fit : Fit or scikit-learn estimator
        The winner, refitted on all rows.
    errors, std_errors : array of shape (models,)
        The validation errors and their standard errors; infinite for a candidate that failed.
    fold_errors : array of shape (models, folds)
    gaps : array of shape (models,)
        The largest duality gap of each model's folds; NaN for a scikit-learn estimator.
    failures : list of str
        Why each candidate failed; empty if it did not.
    notes : list of str
        Warnings for the reader, such as that the winner is at the edge of the grid.
    validation : ValidationOutputs or None
        The source of `validation_rows`, `predictions`, `scores` and `probabilities`. None for rows on Dask.
    nested : Estimate or None
        With `nested=True`, the error of the whole selection on rows that took no part in it.
    """

    models: list[Candidate]
    metric: str
    rule: str
    index: int
    fit: Any
    errors: Array
    std_errors: Array
    fold_errors: Array
    gaps: Array
    failures: list[str]
    notes: list[str]
    validation: ValidationOutputs | None
    _training_fit: DeferredFit | None
    nested: Estimate | None = None

    @property
    def model(self) -> Candidate:
        """The winner."""
        return self.models[self.index]

    @property
    def error(self) -> float:
        """The winner's validation error. It is optimistic, since it is the least of many."""
        return float(self.errors[self.index])

    @property
    def strengths(self) -> Array:
        """Each model's lam, budget, C or k; NaN if it has none."""
        strengths = (None if is_estimator(model) else model.strength for model in self.models)
        return np.array([strength.value if strength else np.nan for strength in strengths])

    @property
    def is_certified(self) -> Array:
        """For each candidate, whether its fit on every fold is certified."""
        return ~np.isnan(self.gaps) & np.array([not failure for failure in self.failures])

    @property
    def candidate_notes(self) -> list[str]:
        """For each candidate, why it is not certified; empty if it is."""
        default_notes = (UNCERTIFIED_NOTE if is_estimator(model) else "" for model in self.models)
        return [failure or note for failure, note in zip(self.failures, default_notes, strict=True)]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each of `models`."""
        import pandas as pd

        return pd.DataFrame(
            {
                "model": [repr(model) for model in self.models],
                "strength": self.strengths,
                "error": self.errors,
                "std_error": self.std_errors,
                "gap": self.gaps,
                "certified": self.is_certified,
                "note": self.candidate_notes,
            }
        )

    @property
    def validation_rows(self) -> Array:
        """The sorted rows of all validation sets. Empty for rows on Dask."""
        return self.validation.rows if self.validation else np.zeros(0, dtype=int)

    @property
    def predictions(self) -> Array:
        """The winner's out-of-fold prediction for each of `validation_rows`."""
        return self.validation.outputs.predictions if self.validation else np.zeros(0)

    @property
    def scores(self) -> Array:
        """The winner's out-of-fold `decision_function` for each of `validation_rows`."""
        scores = self._get_validation("scores").outputs.scores
        if scores is None:
            raise InputError(f"The winner, {self.model!r}, has no decision_function.")
        return scores

    @property
    def probabilities(self) -> Array:
        """The winner's out-of-fold class probabilities, shape (validation rows, classes)."""
        log_probabilities = self._get_validation("probabilities").outputs.log_probabilities
        if log_probabilities is None:
            raise InputError(f"The winner, {self.model!r}, gives no probabilities.")
        return np.exp(log_probabilities)

    @property
    def training_fit(self) -> Any:
        """The winner as trained without the held-out rows: the fit that `error` and `bound` describe.

        It is computed on first use, from the arrays that `select` was given.
        """
        if self._training_fit is None:
            raise InputError(
                f"training_fit needs one hold-out set, but cv has {self.fold_errors.shape[1]} folds."
            )
        return self._training_fit.fit

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the predictions of `fit`.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        offset : array of shape (rows,), optional
            Required if `select` was given one.
        """
        if offset is None:
            return self.fit.predict(X)
        if is_estimator(self.model):
            raise InputError(f"The winner, {self.model!r}, is a scikit-learn estimator and takes no offset.")
        return self.fit.predict(X, offset=offset)

    def predict_interval(self, X: Any, level: float = 0.9, offset: Any = None) -> Array:
        """Return a conformal prediction interval for the target of each row.

        The interval is the prediction plus or minus a quantile of the winner's absolute out-of-fold
        residuals. For new rows that are exchangeable with the validation rows, its coverage is about
        `level` on average over rows, though not for each X.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        level : float
            The coverage, between 0 and 1.
        offset : array of shape (rows,), optional

        Returns
        -------
        array of shape (rows, 2), or (rows, outputs, 2) for a 2-D y
            The lower and upper limits.
        """
        _check_probability(level, "level")
        rows, y, sample_weight, outputs = self._get_validation("predict_interval")
        if outputs.is_classification:
            raise InputError("predict_interval needs a regression, but the winner is a classifier.")
        residuals = read_floats(y, "y") - outputs.predictions
        row_count = len(np.unique(rows[sample_weight > 0]))
        radius = compute_conformal_radius(residuals, sample_weight, row_count, level)
        predictions = self.predict(X, offset)
        return np.stack([predictions - radius, predictions + radius], axis=-1)

    def bound(self, delta: float = 0.05) -> float:
        """Return a bound on the E_out of `training_fit` that holds with probability 1 − `delta`.

        It is Hoeffding's inequality with a union bound over the M candidates, E_val + √(ln(M/delta) / 2K).
        """
        if self.metric != "zero_one" or self.fold_errors.shape[1] != 1:
            raise InputError("The bound holds for one hold-out set and the metric 'zero_one'.")
        _check_probability(delta, "delta")
        validation = self._get_validation("The bound")
        weights = np.bincount(validation.rows, validation.sample_weight)
        effective_count = weights.sum() ** 2 / (weights @ weights)
        return min(self.error + math.sqrt(math.log(len(self.models) / delta) / (2 * effective_count)), 1.0)

    def _get_validation(self, purpose: str) -> ValidationOutputs:
        if self.validation is None:
            raise UnsupportedError(f"{purpose} needs the validation rows, which stay on Dask.")
        return self.validation

    def _repr_html_(self) -> str:
        return render_blocks(describe_selection(self))

    def __repr__(self) -> str:
        name = "1 − AUC" if self.metric == "auc" else self.metric
        lines = [f"Selected {self.model!r}, at index {self.index} of {len(self.models)} models"]
        lines.append(f"  validation {name}: {self.error:.6g} ± {self.std_errors[self.index]:.2g}")
        if self.nested:
            lines.append(f"  nested estimate: {self.nested.error:.6g} ± {self.nested.std_error:.2g}")
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])


def _check_probability(value: Any, name: str) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} is a probability between 0 and 1, not {value!r}.")
