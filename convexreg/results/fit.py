"""The fitted model."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from convexreg._utils.arrays import Array, Matrix, is_dask_collection
from convexreg._utils.cuda import translate_memory_errors
from convexreg._utils.parameters import validate_float
from convexreg.certificate.result import Certificate
from convexreg.display.html import render_blocks
from convexreg.errors import InputError, UnsupportedError
from convexreg.problem.dataset import read_offset
from convexreg.problem.frames import require_same_index
from convexreg.problem.model import Model
from convexreg.problem.pipeline import FeaturePipeline
from convexreg.problem.preparation import require_device
from convexreg.results.display import describe_fit
from convexreg.results.inference import Information
from convexreg.results.labels import find_ambiguous_rows, predict_class_indices
from convexreg.results.outcome import SolverAttempt
from convexreg.results.predictor import Predictor

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class Fit:
    """A solved model and its certificate.

    Attributes
    ----------
    model : Model
    certificate : Certificate
    solver : str
        The name of the solver that gave the solution.
    dual : ndarray of shape (rows,), or None
        α for the hinge loss, α − α* for a regression loss with a kink, and the weights of the rows' kernel
        functions for any other kernel model. Otherwise, and for rows on Dask, None.
    classes : ndarray or None
        A classifier's sorted labels. The greater of two is +1.
    pipeline : FeaturePipeline
        The fitted feature steps.
    predictor : Predictor
        The map from the pipeline's output to the scores.
    support_row_indices : ndarray or None
        The indices of a kernel's support vectors among the training rows.
    solver_log : tuple of SolverAttempt
        Each solver that was considered, in order, with the outcome and the reason.
    total_weight : float
        The sum of `sample_weight`, which is n if there was none.
    requires_offset : bool
        Whether the model was fitted with an `offset`, so that predictions require one.
    constraint_multipliers : dict
        By the name of each `Custom` term, the Lagrange multipliers of its constraints, an array for each.
    information : Information or None
        What `to_frame` computes standard errors from, where they are valid.
    """

    model: Model
    certificate: Certificate
    solver: str
    dual: Array | None
    classes: Array | None
    pipeline: FeaturePipeline
    predictor: Predictor
    _: KW_ONLY
    support_row_indices: Array | None = None
    solver_log: tuple[SolverAttempt, ...] = ()
    total_weight: float = math.nan
    requires_offset: bool = False
    constraint_multipliers: dict[str, list[Array]] = field(default_factory=dict)
    information: Information | None = None

    @property
    def coef(self) -> Array | None:
        """The weights of the features, shape (features,) or (features, outputs). None with a kernel."""
        return None if self.model.kernel else self.predictor.coef.copy()

    @property
    def intercept(self) -> Any:
        """The intercept: a float, or an array of shape (outputs,)."""
        if self.model.kernel:
            return self.predictor.intercept + 0.0  # the addition copies an array
        return self.predictor.intercept - self.pipeline.origin @ self.predictor.coef

    @property
    def support(self) -> Array:
        """The rows with a nonzero dual variable for an SVM or a kernel; otherwise the columns in use."""
        if not (self.model.kernel or self.model.has_support_vectors or self.model.loss.is_unsupervised):
            return np.flatnonzero(np.atleast_2d(self.predictor.coef.T).any(axis=0))
        if self.dual is None:
            raise InputError(
                "A fit on Dask rows keeps no value per row. decision_function gives the margins."
            )
        return np.flatnonzero(np.atleast_2d(self.dual).any(axis=0))

    @property
    def objective(self) -> float:
        """The weighted sum of the loss, plus the penalties."""
        return self.certificate.primal

    @property
    def e_in(self) -> float:
        """The in-sample error: the weighted mean of the loss on the training rows, without an SVM's C."""
        loss, mean_loss = self.model.loss, self.certificate.loss_value / self.total_weight
        return mean_loss / loss.strength.value if loss.strength else mean_loss

    @property
    def e_aug(self) -> float:
        """The augmented error: `objective` divided by n, which is the sum of `sample_weight`."""
        return self.objective / self.total_weight

    @property
    def lam(self) -> float | None:
        """The ball's multiplier, or else the penalty's lam, L1 before L2. None if there is neither."""
        multipliers = self.certificate.multipliers
        if self.certificate.basis != "none":  # a ball that cannot bind has no entry
            multipliers = {term.multiplier_key or "": 0.0 for term in self.model.regularizers} | multipliers
        return self.model.get_lam(multipliers)

    @property
    def iteration_count(self) -> int:
        """The iterations of all the solvers in `solver_log`."""
        return sum(attempt.iteration_count for attempt in self.solver_log)

    @property
    def feature_names(self) -> list[str]:
        """The names of the features that `coef` refers to."""
        return self.pipeline.get_feature_names()

    def weight_norm(self, power: int) -> float:
        """Return ‖w‖₁ or wᵀw as the penalties see it: with a penalized intercept, or in a kernel's space."""
        if self.model.kernel:
            return self.certificate.kernel_norm
        norm = np.sum(np.abs(self.predictor.coef) ** power)
        if self.model.intercept == "penalized":
            norm += np.sum(np.abs(self.intercept) ** power)
        return float(norm)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Return the weights in the units of the input: `Standardize` is undone if it is the last step.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of the intervals.

        Returns
        -------
        DataFrame
            A row for each feature and for "(intercept)". `coef` is always present, and `odds_ratio` or
            `rate_ratio` under such a link; with several outputs each has a column per output. A smooth loss
            with one output, no regularizer and at most 500 features adds `std_error`, `ci_lower`,
            `ci_upper` and `is_identified`, which is False for a weight that dependent columns leave open.
        """
        from convexreg.results.coefficients import build_coefficient_table  # it imports pandas

        if self.model.kernel:
            raise InputError("A kernel model has no weight per column. `dual` has a weight per row.")
        if validate_float(level, "level", positive=True) >= 1:
            raise InputError(f"level must be between 0 and 1; got level={level!r}.")
        return build_coefficient_table(
            self.model, self.pipeline, self.predictor, self.classes, self.information, level
        )

    def on(self, device: str) -> Self:
        """Return the same fit, predicting on "cpu" or "cuda". One that `load` returns is on the CPU."""
        require_device(device, self.model)
        return replace(self, predictor=self.predictor.to_device(device))

    @translate_memory_errors()
    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """Return the scores z = Φ(x)ᵀw + b + offset.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (rows, columns)
            For a Dask collection the result is lazy.
        offset : array-like of shape (rows,) or (rows, outputs), optional
            Required if the model was fitted with one.

        Returns
        -------
        ndarray of shape (rows,), (rows, outputs) or (rows, parts)
        """
        self._check_offset(X, offset)
        if is_dask_collection(X):
            return self._predict_lazily("decision_function", X)
        scores = self.predictor(self.pipeline.transform(X))
        return scores if offset is None else _add_offset(scores, offset)

    @translate_memory_errors()
    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return a classifier's labels, or a regression's mean: the inverse link of the scores.

        The parameters are those of `decision_function`.

        Returns
        -------
        ndarray of shape (rows,), or (rows, outputs) for a regression with several outputs
        """
        self._check_offset(X, offset)
        if is_dask_collection(X):
            return self._predict_lazily("predict", X)
        if self.classes is None:
            return self.model.loss.compute_mean(self.decision_function(X, offset))
        if self.model.has_support_vectors and offset is None:
            scores = self._compute_voting_scores(self.pipeline.transform(X), len(self.classes))
        else:
            scores = self.decision_function(X, offset)
        return self.classes[predict_class_indices(self.model, scores, len(self.classes))]

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """Return each row's probability of each class, under a loss that defines probabilities.

        The parameters are those of `decision_function`.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns are in the order of `classes`.
        """
        loss = self.model.loss
        if self.classes is None or not loss.has_probabilities:
            raise InputError(
                f"Only the logistic loss and other likelihoods of classes give probabilities; got {loss!r}. "
                "Use decision_function for scores."
            )
        self._check_offset(X, offset)
        if is_dask_collection(X):
            return self._predict_lazily("predict_proba", X)
        return np.exp(loss.compute_log_probabilities(self.decision_function(X, offset), len(self.classes)))

    def _compute_voting_scores(self, X: Matrix, class_count: int) -> Array:
        """Return scores that give the same classes as the exact ones, in float32 where that is faster."""
        if not self.predictor.prefers_float32(X.shape[0]):
            return self.predictor(X)
        scores, error_bound = self.predictor.compute_scores_float32(X)
        if (rows := find_ambiguous_rows(scores, class_count, error_bound)).size:
            scores[rows] = self.predictor(X[rows])
        return scores

    def _check_offset(self, X: Any, offset: Any) -> None:
        if offset is None and self.requires_offset:
            raise InputError(
                "The model was fitted with an offset, so predictions require `offset` for the new rows; got "
                "offset=None. Pass zeros to predict without one."
            )
        if offset is not None and is_dask_collection(X):
            raise UnsupportedError(
                "`offset` requires X in memory. Use map_partitions or map_blocks on predict."
            )
        if offset is not None:
            require_same_index(X=X, offset=offset)

    def _predict_lazily(self, method_name: str, X: Any) -> Any:
        from convexreg.results.lazy import predict_partitions  # it imports Dask

        return predict_partitions(self, method_name, X)

    def _repr_html_(self) -> str:
        return render_blocks(describe_fit(self))

    def __repr__(self) -> str:
        outcome = f"objective {self.objective:.8g}, {self.certificate.summary()}"
        return f"<Fit of {self.model!r} by {self.solver}: {outcome}>"


def _add_offset(scores: Array, offset: Any) -> Array:
    offset = read_offset(offset, len(scores))
    if offset.ndim < scores.ndim:
        return scores + offset[:, None]
    if offset.shape != scores.shape:
        raise InputError(f"offset has the shape {offset.shape}, but the scores have {scores.shape}.")
    return scores + offset
