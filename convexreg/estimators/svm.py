"""SVC, SVR and SVCCV."""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.model_selection import check_cv
from sklearn.utils import Tags

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.cuda import is_device_array
from convexreg.api.selection import select
from convexreg.errors import InputError
from convexreg.estimators.base import (
    DEFAULT_TOL,
    CertifiedClassifier,
    CertifiedEstimator,
    CertifiedRegressor,
    get_iteration_counts,
    make_read_only,
)
from convexreg.estimators.parameters import check_choice, is_deprecated
from convexreg.estimators.routing import CrossValidatedEstimator
from convexreg.losses.regression import EpsilonInsensitive
from convexreg.operators.design import as_operator
from convexreg.operators.kernel.functions import RBF, Kernel, Polynomial, Precomputed
from convexreg.penalties.norms import L2
from convexreg.problem.dataset import read_matrix
from convexreg.problem.model import Model, svm
from convexreg.results.fit import Fit
from convexreg.results.labels import compute_class_scores


def _to_matrix(X: Any) -> Matrix:
    return read_matrix(X) if hasattr(X, "iloc") or is_device_array(X) else X


@np.errstate(all="ignore")  # the fit reports what is not finite
def _compute_variance(X: Matrix, sample_weight: Array | None) -> float:
    """Return the variance of all entries. A row of weight 2 counts as that row repeated."""
    if sample_weight is None and isinstance(X, np.ndarray):
        return float(X.var(dtype=float))
    design = as_operator(read_matrix(X))
    row_count, column_count = design.shape
    fractions = np.ones(row_count) if sample_weight is None else sample_weight
    fractions = fractions / (fractions.sum() * column_count)
    mean = (fractions @ design).sum()
    if not design.is_sparse:
        return float(fractions @ design.subtract(np.full(column_count, mean)).compute_row_squares())
    X = design.to_csr()
    deviations = as_operator(sparse.csr_array((X.data - mean, X.indices, X.indptr), shape=X.shape))
    implicit_zero_counts = column_count - np.diff(X.indptr)
    return float(fractions @ (deviations.compute_row_squares() + implicit_zero_counts * mean**2))


class BaseKernelSvm(CertifiedEstimator):
    """A callable `kernel` maps two sets of rows to their kernel matrix, which is then precomputed."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    @property
    def coef_(self) -> Array:
        if self.fit_.model.kernel:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return make_read_only(self.fit_.coef[None] if self.fit_.coef.ndim == 1 else -self.fit_.coef)

    def _resolve_gamma(self, gamma: Any, X: Any, sample_weight: Array | None) -> Any:
        if self.kernel not in ("rbf", "poly") or not isinstance(gamma, str):
            return gamma
        if gamma not in ("scale", "auto"):
            raise InputError(f"gamma must be 'scale', 'auto' or a number, not {gamma!r}.")
        variance = 1.0 if gamma == "auto" else _compute_variance(_to_matrix(X), sample_weight)
        return 1 / (X.shape[1] * variance) if 0 < variance < np.inf else 1.0

    def _build_kernel(self, gamma: Any) -> Kernel | None:
        if self.kernel == "precomputed" or callable(self.kernel):
            return Precomputed()
        match self.kernel:
            case "linear":
                return None
            case "rbf":
                return RBF(gamma)
            case "poly":
                return Polynomial(self.degree, gamma, self.coef0)
            case "sigmoid":
                raise self._build_unsupported_error(
                    "kernel", "it is indefinite, so the problem is not convex."
                )
        reason = "it must be 'linear', 'rbf', 'poly', 'precomputed' or a function."
        raise self._build_unsupported_error("kernel", reason)

    def _prepare_training_rows(self, X: Any) -> Any:
        """Return the X of the Model. A kernel function needs the training rows to predict, so keep them."""
        self._training_rows = _to_matrix(X) if callable(self.kernel) else None
        return self._apply_kernel_function(X)

    def _apply_kernel_function(self, X: Any) -> Any:
        return X if self._training_rows is None else self.kernel(_to_matrix(X), self._training_rows)

    def _read_new_rows(self, X: Any, required_attribute: str = "fit_") -> Any:
        return self._apply_kernel_function(super()._read_new_rows(X, required_attribute))

    def _store_support(self, X: Any, support: Array) -> None:
        self.support_, self.shape_fit_, self.fit_status_ = support.astype(np.int32), X.shape, 0
        if self.fit_.model.has_precomputed_kernel:
            self.support_vectors_ = np.empty((0, 0))
        else:
            rows = _to_matrix(X)[support]
            self.support_vectors_ = as_operator(rows).to_host().matrix if is_device_array(X) else rows


class BaseSvc(BaseKernelSvm, CertifiedClassifier):
    """With more than two classes, a pair's score is positive for its first class; a Fit's, its last."""

    def decision_function(self, X: Any) -> Array:
        """Return the scores: (rows,) for two classes, and else (rows, classes) or for "ovo" (rows, pairs)."""
        X = self._read_new_rows(X)
        scores = self.fit_.decision_function(X)
        if self.decision_function_shape == "ovo" and len(self.classes_) > 2:
            return -scores
        return compute_class_scores(self.fit_.model, scores, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """Return the class that wins the most pairs in each row."""
        if self.break_ties and len(getattr(self, "classes_", ())) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return super().predict(X)

    def _check_decision_function_shape(self) -> None:
        check_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        if self.break_ties and self.decision_function_shape == "ovo":
            raise self._build_unsupported_error("break_ties", "it needs decision_function_shape='ovr'.")

    def _store_classifier(self, fit: Fit, X: Any, y: Array) -> None:
        """Set the attributes in LIBSVM's layout: the support vectors by class, and a row per other class."""
        self._store_fit(fit)
        class_count, support = len(self.classes_), fit.support
        class_indices = np.searchsorted(self.classes_, y[support])
        self._store_support(X, support[class_indices.argsort(kind="stable")])
        class_indices.sort()
        self.n_support_ = np.bincount(class_indices, minlength=class_count).astype(np.int32)
        positions = np.arange(class_count - 1)[:, None]
        opponents = positions + (positions >= class_indices)  # shape (classes − 1, support vectors)
        first, last = np.minimum(class_indices, opponents), np.maximum(class_indices, opponents)
        pair_indices = first * (2 * class_count - first - 3) // 2 + last - 1
        assert fit.dual is not None
        alphas = np.atleast_2d(fit.dual)[pair_indices, self.support_]
        sign = -1 if class_count == 2 else 1
        self.dual_coef_ = sign * np.where(class_indices < opponents, alphas, -alphas)
        self.intercept_ = -sign * np.atleast_1d(fit.intercept)
        self.n_iter_ = get_iteration_counts(fit)


class SVC(BaseSvc):
    """The soft-margin SVM, ½·wᵀw + C·Σ ξᵢ; one against one for more than two classes."""

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: Any = "deprecated",
        tol: float = DEFAULT_TOL,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and the labels y of shape (rows,)."""
        if not is_deprecated(self.probability) and self.probability:
            raise self._build_unsupported_error(
                "probability", "wrap it in CalibratedClassifierCV for probabilities."
            )
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        self._check_decision_function_shape()
        model = svm(self.C, self._build_kernel(self._resolve_gamma(self.gamma, X, sample_weight)))
        fit = self._solve(
            model, self._prepare_training_rows(X), y, self._apply_class_weight(y, sample_weight)
        )
        self._store_classifier(fit, X, y)
        return self


class SVCCV(BaseSvc, CrossValidatedEstimator):
    """SVC at the pair from `Cs` and `gammas` with the fewest validation errors; ties go to the smallest.

    An integer as `Cs` is that many values from 0.01 to 1000. `gammas` is by default a quarter of, once
    and four times "scale". Sets `C_`, `gamma_`, `best_score_` (the accuracy) and `selection_`.
    """

    def __init__(
        self,
        *,
        Cs: Any = (0.1, 1.0, 10.0, 100.0),
        gammas: Any = None,
        kernel: str = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        cv: Any = None,
        tol: float = DEFAULT_TOL,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to X of shape (rows, columns) and the labels y. `params` go to the splitter."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight, params.get("groups"))
        self._check_decision_function_shape()
        Cs = np.logspace(-2, 3, int(self.Cs)) if isinstance(self.Cs, numbers.Integral) else np.ravel(self.Cs)
        if self.gammas is not None:
            gammas = [
                self._resolve_gamma(each, X, sample_weight)
                for each in np.ravel(np.array(self.gammas, object))
            ]
        else:
            scale = self._resolve_gamma("scale", X, sample_weight)
            gammas = [scale / 4, scale, scale * 4] if self.kernel == "rbf" else [scale]
        models = [svm(C, kernel) for kernel in dict.fromkeys(map(self._build_kernel, gammas)) for C in Cs]
        self.selection_ = select(
            models,
            self._prepare_training_rows(X),
            y,
            cv=self._bind_splitter(check_cv(self.cv, y, classifier=True), X, y, sample_weight, params),
            sample_weight=self._apply_class_weight(y, sample_weight),
            tol=self._get_tol(),
            n_jobs=self.n_jobs,
            device=self.device,
        )
        self._store_classifier(self.selection_.fit, X, y)
        self.C_, self.gamma_ = self.fit_.model.loss.C, getattr(self.fit_.model.kernel, "gamma", None)
        self.best_score_ = 1 - self.selection_.error
        return self


class SVR(BaseKernelSvm, CertifiedRegressor):
    """Support vector regression, ½·wᵀw + C·Σ max(0, |yᵢ − zᵢ| − epsilon)."""

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        tol: float = DEFAULT_TOL,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        device: str = "cpu",
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (rows, columns) and y of shape (rows,)."""
        X, y, sample_weight = self._read_training_set(X, y, sample_weight)
        kernel = self._build_kernel(self._resolve_gamma(self.gamma, X, sample_weight))
        model = Model(EpsilonInsensitive(self.epsilon, self.C), L2(0.5), kernel=kernel)
        self._store_fit(self._solve(model, self._prepare_training_rows(X), y, sample_weight))
        self._store_support(X, self.fit_.support)
        self.n_support_ = np.array([len(self.support_)], dtype=np.int32)
        self.dual_coef_ = self.fit_.dual[None, self.support_]
        self.intercept_ = np.array([self.fit_.intercept])
        return self
