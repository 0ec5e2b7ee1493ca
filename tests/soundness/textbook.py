"""A case's objective and constraints, written from the definitions and evaluated in extended precision."""

import math
from collections import Counter
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import convexreg as cr
from tests.soundness.cases import Case, MaxNorm

EXTENDED, EPS = np.longdouble, np.finfo(float).eps
SCORE_ROUNDING = 16 * EPS

type Point = tuple[np.ndarray, Any]  # the weights and the intercept


class Evaluation(NamedTuple):
    """The objective lies between `low` and `high` if the scores are moved by their float64 rounding."""

    low: float
    high: float
    violation: float  # of the constraints, relative


def get_variance_power(loss: Any) -> float | None:
    """Return the Tweedie power of a loss with a log link, and None for any other loss."""
    match loss:
        case cr.Poisson():
            return 1.0
        case cr.Gamma():
            return 2.0
        case cr.Tweedie(power=power):
            return power
    return None


def compute_losses(loss: Any, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the loss of each row or entry, for floats or fractions. A hard margin counts as a constraint."""
    match loss:
        case cr.Squared():
            return (y - z) * (y - z)
        case cr.Huber(delta=delta):
            return np.where(abs(y - z) <= delta, (y - z) * (y - z), 2 * delta * abs(y - z) - delta**2)
        case cr.Quantile(tau=tau):
            return np.maximum(tau * (y - z), (tau - 1) * (y - z))
        case cr.EpsilonInsensitive(epsilon=epsilon, C=C):
            return C * np.maximum(abs(y - z) - epsilon, 0)
        case cr.Hinge(C=C):
            return (0 if math.inf == C else C) * np.maximum(1 - y * z, 0)
        case cr.SquaredHinge(C=C):
            return C * np.maximum(1 - y * z, 0) ** 2
        case cr.Logistic():
            return np.logaddexp(0, -y * z)
        case cr.Multinomial():
            return np.logaddexp.reduce(z - z[np.arange(len(y)), y][:, None], axis=1)
    return _compute_half_deviances(EXTENDED(get_variance_power(loss)), y.astype(EXTENDED), z.astype(EXTENDED))


@np.errstate(over="ignore", invalid="ignore")
def _compute_half_deviances(power: Any, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    log_y = np.log(np.where(y > 0, y, 1))
    if power == 1:
        return y * (log_y - z) - y + np.exp(z)
    if power == 2:
        return z - log_y + y * np.exp(-z) - 1
    constant = y ** (2 - power) / ((1 - power) * (2 - power))
    return constant - y * np.exp((1 - power) * z) / (1 - power) + np.exp((2 - power) * z) / (2 - power)


class Textbook:
    """The scores are Z @ w + b + offset. A penalized intercept is a last weight. A kernel's Z is its matrix.

    Given `series`, a degree and a center, Z holds the kernel's features in place of its matrix.
    """

    def __init__(self, case: Case, series: tuple[int, Any] | None = None) -> None:
        self.model, self.row_mask = case.model, case.sample_weight > 0
        self.y, self.sample_weight = case.y[self.row_mask], case.sample_weight[self.row_mask]
        self.has_free_intercept = case.model.intercept == "free"
        self.ones_count = int(case.model.intercept == "penalized")
        is_multinomial = isinstance(self.model.loss, cr.Multinomial)
        self.output_shape = (int(self.y.max()) + 1,) if is_multinomial else self.y.shape[1:]
        self.offset = np.zeros((len(self.y), *self.output_shape))
        if case.offset is not None:
            self.offset = case.offset[self.row_mask]
        X = case.X[self.row_mask].astype(EXTENDED)
        self.magnitudes = abs(X)  # what the rounding of each entry is relative to
        if self.model.features:
            X = self._standardize(X)
        if series is not None:
            X, self.magnitudes = _compute_kernel_features(self.model.kernel, X, self.magnitudes, *series)
            self.model = self.model.replace(kernel=None)
        self.column_count = X.shape[1]
        if self.model.kernel:
            self.Z = _compute_kernel_matrix(self.model.kernel, X) + self.ones_count
            self.magnitudes = np.sqrt(np.outer(self.Z.diagonal(), self.Z.diagonal()))
        else:
            ones = np.ones((len(X), self.ones_count))
            self.Z, self.magnitudes = np.c_[X, ones], np.c_[self.magnitudes, ones]

    def _standardize(self, X: np.ndarray) -> np.ndarray:
        is_float32 = (X.astype(np.float32) == X).all(axis=0) & (X % 1).any(axis=0)
        noise = np.where(is_float32, 6 * np.finfo(np.float32).eps, 64 * EPS) * abs(X[0])
        centered = (X - X[0]) * (np.ptp(X, axis=0) > noise)
        centered -= np.average(centered, axis=0, weights=self.sample_weight)
        deviations = np.sqrt(np.average(centered * centered, axis=0, weights=self.sample_weight))
        deviations = np.where(deviations > 0, deviations, 1)
        self.magnitudes = self.magnitudes / deviations
        return (X if self.model.intercept == "none" and not self.model.kernel else centered) / deviations

    @property
    def has_identity_link(self) -> bool:
        """Whether the loss depends on y − z."""
        return isinstance(self.model.loss, cr.Squared | cr.Huber | cr.Quantile | cr.EpsilonInsensitive)

    def has_term(self, kind: Any) -> bool:
        return any(isinstance(term, kind) for term in self.model.regularizers)

    def broadcast_to_weights(self, values: Any, intercept_value: float) -> np.ndarray:
        """Return a value for each weight, given one for each column and one for a penalized intercept."""
        values = np.r_[np.broadcast_to(values, self.column_count), [intercept_value] * self.ones_count]
        return np.multiply.outer(values, np.ones(self.output_shape))

    def get_strengths(self, term: cr.L1 | cr.L2) -> np.ndarray:
        return term.lam * self.broadcast_to_weights(1 if term.factors is None else term.factors, 1)

    def get_limits(self, term: cr.Bounds) -> tuple[np.ndarray, np.ndarray]:
        return self.broadcast_to_weights(term.lower, -math.inf), self.broadcast_to_weights(
            term.upper, math.inf
        )

    def list_groups(self, term: cr.GroupL1) -> list[tuple[float, np.ndarray]]:
        """Return each group's strength and its rows of w. A penalized intercept is a group of its own."""
        labels = np.arange(self.column_count) if term.groups is None else np.array(term.groups)
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        factors = [math.sqrt(len(each)) for each in members] if term.factors is None else term.factors
        groups = [(term.lam * factor, each) for factor, each in zip(factors, members, strict=True)]
        return groups + [(term.lam, np.array([self.column_count]))] * self.ones_count

    def convert_point(self, coef: np.ndarray, intercept: Any) -> Point:
        """Return (w, b) from the weights and the intercept that a user sees."""
        if self.model.kernel:
            return coef[self.row_mask], intercept if self.has_free_intercept else 0.0
        return (np.concatenate([coef, [intercept]]), 0.0) if self.ones_count else (coef, intercept)

    def compute_loss(self, z: np.ndarray) -> Any:
        """Return the weighted loss at scores that include the offset."""
        return np.sum(self.sample_weight @ compute_losses(self.model.loss, self.y, z))

    def compute_constant_loss(self, uses_mean: bool) -> Any:
        """Return the loss at w = 0, with an intercept of 0 or at the mean of y. A log link always has one."""
        if get_variance_power(self.model.loss):
            exposures = np.exp(self.offset)
            return self.compute_loss(
                self.offset + np.log(self.sample_weight @ self.y / (self.sample_weight @ exposures))
            )
        if not uses_mean or isinstance(self.model.loss, cr.Multinomial):
            return self.compute_loss(self.offset)
        return self.compute_loss(self.offset + (self.y - self.offset).mean(axis=0))

    def evaluate(self, w: np.ndarray, b: Any) -> Evaluation:
        w, loss = w.astype(EXTENDED), self.model.loss
        z = self.Z @ w + b + self.offset
        target_magnitude = abs(self.y).max() if self.has_identity_link else 1.0
        rounding = SCORE_ROUNDING * (self.magnitudes @ abs(w) + abs(b) + abs(self.offset) + target_magnitude)
        if isinstance(
            loss, cr.Multinomial
        ):  # the loss is monotonic in the label's score and in each other one
            rounding = np.where(self.y[:, None] == np.arange(z.shape[1]), rounding, -rounding)
            nearest = z
        else:
            minimizers = np.log(np.maximum(self.y, 1e-300)) if get_variance_power(loss) else self.y
            nearest = z + np.clip(minimizers - z, -rounding, rounding)
        losses = np.array(
            [compute_losses(loss, self.y, each) for each in (z - rounding, nearest, z + rounding)]
        )
        penalty, violation = self._evaluate_regularizers(w)
        if self.model.has_hard_margin:
            violation = max(violation, (1 - self.y * z - rounding).max())
        error = 0.0
        if power := get_variance_power(loss):  # the textbook's terms cancel, even in extended precision
            terms = self.y ** (2 - power) * (1 + abs(minimizers)) / ((power - 1) * (2 - power) or 1)
            error = 16 * np.finfo(EXTENDED).eps * (self.sample_weight @ np.where(self.y > 0, terms, 0))
        if self.model.kernel:  # cᵀKc cancels too
            lam = sum(getattr(term, "lam", 0) for term in self.model.regularizers)
            error = lam * SCORE_ROUNDING * abs(w) @ self.magnitudes @ abs(w)
        low, high = (np.sum(self.sample_weight @ each) for each in (losses.min(axis=0), losses.max(axis=0)))
        return Evaluation(float(low - error + penalty), float(high + error + penalty), float(violation))

    def is_resolved(self, tol: float) -> bool:
        """Return False if the last bit of a kernel's values moves a score by over `tol` of y's range."""
        if not self.model.kernel or self.model.has_hard_margin:
            return True
        loss, (term,), last_bit = self.model.loss, self.model.regularizers, EPS * self.Z.diagonal().max()
        target_range = 1.0
        if self.has_identity_link:
            target_range = (np.ptp(self.y) if self.has_free_intercept else abs(self.y).max()) or 1.0
        if isinstance(term, cr.L2Ball):  # along an eigenvector whose eigenvalue is rounding error
            return bool(math.sqrt(last_bit * term.budget) <= tol * target_range)
        slope = target_range if isinstance(loss, cr.Squared | cr.Huber) else getattr(loss, "C", 1.0)
        return bool(last_bit * np.linalg.norm(self.sample_weight) * slope / term.lam <= tol * target_range)

    def _evaluate_regularizers(self, w: np.ndarray) -> tuple[float, float]:
        """Return the penalties' value and the constraints' largest relative violation."""
        penalty, violations = 0.0, [0.0]
        square = w @ self.Z @ w if self.model.kernel else np.sum(w * w)
        column_weights = cp.Constant(w[: self.column_count].astype(float))
        for term in self.model.regularizers:
            match term:
                case cr.L1():
                    penalty += np.sum(self.get_strengths(term) * abs(w))
                case cr.L2():
                    penalty += (
                        term.lam * square if self.model.kernel else np.sum(self.get_strengths(term) * w * w)
                    )
                case cr.GroupL1():
                    penalty += sum(
                        lam * np.sqrt(np.sum(w[rows] ** 2)) for lam, rows in self.list_groups(term)
                    )
                case MaxNorm():
                    penalty += term.lam * abs(w).max()
                case cr.L1Ball(budget=budget):
                    violations.append(abs(w).sum() / budget - 1)
                case cr.L2Ball(budget=budget):
                    violations.append(square / budget - 1 if budget else square)
                case cr.Bounds():
                    violations.append(abs(w - np.clip(w, *self.get_limits(term))).max() / (abs(w).max() or 1))
                case cr.Sparsity(k=k):
                    violations.append(np.count_nonzero(w) - k)
                case cr.Custom(penalty=None):  # each of the cases' constraints has a positive right side
                    sides = (each.args for each in term.constraints(column_weights))
                    violations += [left.value / right.value - 1 for left, right in sides]
                case cr.Custom():
                    penalty += term.penalty(column_weights).value
        return penalty, max(violations)

    def make_feasible(self, w: np.ndarray, b: Any) -> Point:
        """Return a nearby point that meets the constraints, if scaling and clipping give one."""
        if self.model.has_hard_margin and (min_margin := (self.y * (self.Z @ w + b)).min()) > 0:
            return w / min_margin, b / min_margin
        for term in self.model.regularizers:
            w = np.clip(w, *self.get_limits(term)) if isinstance(term, cr.Bounds) else w
        return w / (1 + self._evaluate_regularizers(w.astype(EXTENDED))[1]), b


def _compute_kernel_matrix(kernel: Any, X: np.ndarray) -> np.ndarray:
    match kernel:
        case cr.RBF(gamma=gamma):
            return np.exp(-gamma * np.array([((X - x) ** 2).sum(axis=1) for x in X]))
        case cr.Polynomial(degree=degree, gamma=gamma, coef0=coef0):
            return (gamma * X @ X.T + coef0) ** degree
    return (X.astype(float) @ X.astype(float).T).astype(EXTENDED)  # as it is passed


def _compute_kernel_features(
    kernel: Any, X: np.ndarray, magnitudes: np.ndarray, degree: int, center: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms of the kernel's series in lexical order, and what their rounding is relative to."""
    is_radial, p = isinstance(kernel, cr.RBF), X.shape[1]
    root = np.sqrt(EXTENDED(2 * kernel.gamma if is_radial else kernel.gamma))
    U, sizes, columns, errors = root * (X - center), root * (magnitudes + abs(center)), [], []
    envelope = np.exp(-(U * U).sum(axis=1) / 2) if is_radial else 1
    for term in combinations_with_replacement(range(p + 1), degree):
        factors, constant_power = [j for j in term if j < p], term.count(p)
        numerator = 1
        if not is_radial:
            numerator = (
                math.factorial(degree) // math.factorial(constant_power) * kernel.coef0**constant_power
            )
        denominator = math.prod(map(math.factorial, Counter(factors).values()))
        scale = envelope * np.sqrt(EXTENDED(numerator) / EXTENDED(denominator))
        columns.append(scale * U[:, factors].prod(axis=1))
        derivative = len(factors) * abs(U[:, factors[1:]]).prod(axis=1)
        errors.append(scale * derivative * sizes[:, factors[:1]].prod(axis=1))
    return np.transpose(columns), abs(np.transpose(columns)) + np.transpose(errors)
