"""The base classes of the estimators: scikit-learn's input validation, and the attributes of a fit."""

from __future__ import annotations

import numbers
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.cuda import download, is_device_array
from convexreg.api.solving import solve
from convexreg.driver.planner import SolverChoice
from convexreg.errors import InputError, UnsupportedError
from convexreg.estimators.parameters import check_options
from convexreg.problem.dataset import read_finite_row_values, read_matrix, require_finite, require_in_memory
from convexreg.problem.frames import convert_frame, is_sparse_frame, require_same_index
from convexreg.problem.model import Model
from convexreg.results.fit import Fit

DEFAULT_TOL = 1e-6


class CertifiedEstimator(BaseEstimator):
    """After `fit`, `fit_` is the Fit, `certificate_` its certificate and `n_iter_` its iteration count."""

    _supports_multiple_targets: ClassVar[bool] = False
    _sklearn_solvers: ClassVar[tuple[str, ...]] = ()  # the original's values of `solver`, which mean "auto"
    # For the classes that lack these parameters:
    tol: float = DEFAULT_TOL
    solver: Any = "auto"
    device = "cpu"
    verbose: int = 0

    def _store_parameters(self, parameters: dict[str, Any]) -> None:
        """Store the arguments of `__init__` unchanged, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in parameters.items() if value is not self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._supports_multiple_targets
        return tags

    def predict(self, X: Any) -> Array:
        """Return the predictions for X, of shape (rows, columns)."""
        X = self._read_new_rows(X)
        return self.fit_.predict(X)

    def _build_unsupported_error(self, name: str, reason: str) -> UnsupportedError:
        return UnsupportedError(
            f"{type(self).__name__} does not support {name}={getattr(self, name)!r}: {reason}"
        )

    def _get_tol(self) -> float:
        """Return the gap to certify. scikit-learn's tol=0 only disables its stopping rule."""
        return DEFAULT_TOL if self.tol == 0 else self.tol

    def _get_solver(self) -> SolverChoice:
        return "auto" if self.solver in self._sklearn_solvers else self.solver

    def _read_training_set(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None
    ) -> tuple[Any, Array, Array | None]:
        """Validate the parameters and the data, and set `n_features_in_` and `feature_names_in_`."""
        check_options(self)
        require_same_index(X=X, y=y, sample_weight=sample_weight, groups=groups)
        X, y = convert_frame(X), convert_frame(y, "y")
        y = y.to_numpy() if hasattr(y, "iloc") else download(y)
        options = {"multi_output": self._supports_multiple_targets, "y_numeric": not is_classifier(self)}
        is_plain_y = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"
        if _needs_no_conversion(X) and is_plain_y:
            validate_data(self, X, y, skip_check_array=True)
        elif _needs_no_conversion(
            X
        ):  # check y beside one column, since X is checked later and may be on a GPU
            validate_data(self, X, y, skip_check_array=True)
            _, y = check_X_y(np.zeros((X.shape[0], 1)), y, **options)
        else:
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, **options)
        if sparse.issparse(y):
            raise InputError("y must be dense.")
        if y.dtype.kind == "f" and y.ndim == 1:
            require_finite(y, "y")
        if is_classifier(self) and not _has_discrete_values(y):
            check_classification_targets(y)
        return X, y, _read_sample_weight(sample_weight, len(y))

    def _read_new_rows(self, X: Any, required_attribute: str = "fit_") -> Any:
        check_is_fitted(self, required_attribute)
        X = convert_frame(X)
        if not _needs_no_conversion(X):
            return validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        X = validate_data(self, X, reset=False, skip_check_array=True)
        if hasattr(X, "iloc") and not hasattr(self, "feature_names_in_"):  # match columns by position
            return read_matrix(X) if is_sparse_frame(X) else X.to_numpy()
        return X

    def _solve(self, model: Model, X: Any, y: Array, sample_weight: Array | None) -> Fit:
        solver, tol = self._get_solver(), self._get_tol()
        return solve(model, X, y, sample_weight=sample_weight, solver=solver, tol=tol, device=self.device)

    def _store_fit(self, fit: Fit) -> None:
        self.fit_: Any = fit
        self.certificate_ = fit.certificate
        self.n_iter_: Any = fit.iteration_count
        if fit.classes is not None:
            self.classes_ = fit.classes
        if self.verbose:
            print(fit)


class CertifiedRegressor(RegressorMixin, CertifiedEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions for X."""
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)


class CertifiedClassifier(ClassifierMixin, CertifiedEstimator):
    class_weight: Any

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions for X."""
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def _apply_class_weight(self, y: Array, sample_weight: Array | None) -> Array | None:
        """Return the rows' weights, and set `class_weight_`. "balanced" equalizes the classes' totals."""
        if self.class_weight is None:
            return sample_weight
        classes, class_indices = np.unique(y, return_inverse=True)
        if isinstance(self.class_weight, dict):
            labels = classes.tolist()
            if (unknown := self.class_weight.keys() - set(labels)) and set(labels) - self.class_weight.keys():
                raise InputError(f"class_weight names {sorted(unknown, key=str)}, which y does not hold.")
            factors = np.array([self.class_weight.get(label, 1.0) for label in labels], dtype=float)
        elif self.class_weight == "balanced":
            totals = np.bincount(class_indices, sample_weight)
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        else:
            raise InputError(f"class_weight must be None, 'balanced' or a dict, not {self.class_weight!r}.")
        self.class_weight_ = factors
        return factors[class_indices] if sample_weight is None else factors[class_indices] * sample_weight

    def _store_fit(self, fit: Fit) -> None:
        super()._store_fit(fit)
        if self.class_weight is None:
            self.class_weight_ = np.ones(len(self.classes_))


def _needs_no_conversion(X: Any) -> bool:
    """Return whether scikit-learn's conversion would add nothing to the checks that `solve` makes."""
    require_in_memory(X, "X")
    if type(X) is np.ndarray:
        return X.ndim == 2 and X.size > 0 and X.dtype.kind == "f"
    if sparse.issparse(X):
        return X.format == "csr" and X.ndim == 2 and 0 not in X.shape and X.dtype.kind == "f"
    return (hasattr(X, "iloc") or is_device_array(X)) and X.ndim == 2 and 0 not in X.shape


def _has_discrete_values(y: Array) -> bool:
    """Return True in the common cases, in which scikit-learn's slower check would pass."""
    return y.dtype.kind in "biuU" or (y.dtype.kind == "f" and bool((y == y.round()).all()))


def _read_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(row_count, sample_weight)
    sample_weight = read_finite_row_values(sample_weight, "sample_weight", row_count)
    if sample_weight.min() < 0 or not sample_weight.any():
        raise InputError("No sample weight may be negative, and not all may be zero.")
    return sample_weight


def compute_total_weight(y: Array, sample_weight: Array | None) -> float:
    return len(y) if sample_weight is None else float(sample_weight.sum())


def check_multiple_rows(y: Array) -> None:
    if len(y) < 2:
        raise InputError("Validation needs more than one sample.")


def reweight_absent_classes(y: Array, sample_weight: Array | None) -> Array | None:
    """Give each class whose weights are all 0 a fraction of the mean weight that is below rounding.

    A logistic fit then keeps the class, at a probability of about 1e-16. With exactly 0 a free intercept
    has no finite optimum.
    """
    if sample_weight is None or sample_weight.all():
        return sample_weight
    class_indices = np.unique(y, return_inverse=True)[1]
    is_absent = np.bincount(class_indices, sample_weight)[class_indices] == 0
    return np.where(is_absent, EPS * sample_weight.mean(), sample_weight)


def get_iteration_counts(fit: Fit) -> Array:
    """Return the iteration count of each two-class part, or of the fit itself."""
    parts = getattr(fit, "parts", None)
    return np.array([fit.iteration_count]) if parts is None else parts.iteration_counts


def make_read_only(values: Any) -> Any:
    """Return a view that cannot be edited, for an attribute that predictions do not read."""
    return np.broadcast_to(values, np.shape(values))
