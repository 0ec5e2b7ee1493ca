"""Small seeded problems that cover the built-in losses, regularizers, kernels and kinds of data."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.losses.classification import Hinge, Logistic
from convexreg.losses.regression import EpsilonInsensitive, Huber, Quantile, Squared
from convexreg.operators.kernel.functions import RBF, Polynomial
from convexreg.penalties.norms import L1, L2, L1Ball, L2Ball
from convexreg.penalties.separable import Bounds
from convexreg.preprocessing.scaling import Standardize
from convexreg.problem.model import Model, svm

ROW_COUNT, COLUMN_COUNT = 60, 5
SPARSE_SHAPE, SPARSE_DENSITY = (600, 40), 0.2  # large enough for a solver to get it as a sparse matrix
WIDE_SHAPE = (20, 30)

MODELS = (
    Model(Squared()),
    Model(Squared(), L2(8.0)),
    Model(Squared(), L2(8.0), intercept="none"),
    Model(Squared(), L2(8.0), intercept="penalized"),
    Model(Squared(), L2Ball(2.0)),
    Model(Squared(), L2Ball(1000.0)),
    Model(Squared(), L1(10.0)),
    Model(Squared(), L1(10.0), intercept="none"),
    Model(Squared(), L1(10.0), L2(5.0), features=Standardize()),
    Model(Squared(), L1Ball(2.0)),
    Model(Squared(), L2(1.0), Bounds(0.0, math.inf)),
    Model(Squared(), L2(0.5), kernel=RBF(0.1)),
    Model(Huber(0.4), L2(1.0)),
    Model(Huber(0.4), L1(3.0)),
    Model(Quantile(0.3), L2(1.0)),
    Model(EpsilonInsensitive(0.3, C=2.0), L2(0.5)),
    Model(EpsilonInsensitive(0.3, C=2.0), L2(0.5), kernel=RBF(0.1)),
    Model(Logistic(), L2(0.5)),
    Model(Logistic(), L1(1.0)),
    Model(Logistic(), L2Ball(1.0)),
    Model(Hinge(1.0), L1(2.0)),
    svm(1.0),
    svm(1.0, intercept="none"),
    svm(3.0, RBF(0.2)),
    svm(0.5, Polynomial(2, gamma=0.2)),
)


class BankProblem(NamedTuple):
    """A model with data for it. `name` describes both."""

    name: str
    model: Model
    X: Matrix
    y: Array
    sample_weight: Array | None = None


def iterate_problems(models: Iterable[Model] | None = None) -> Iterator[BankProblem]:
    """Yield each model, by default each of `MODELS`, on each kind of data that suits it."""
    for model in MODELS if models is None else models:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(ROW_COUNT, COLUMN_COUNT)) + 0.5 * rng.normal(size=(ROW_COUNT, 1))
        y = _generate_targets(model, X, rng)
        yield BankProblem(f"{model!r} on dense rows", model, X, y)
        sample_weight = rng.integers(0, 4, ROW_COUNT).astype(float)
        yield BankProblem(f"{model!r} on weighted rows", model, X, y, sample_weight)
        if model.kernel:
            continue
        yield BankProblem(f"{model!r} on columns with mean 10", model, X + 10, y)
        if any(term.has_factors for term in model.regularizers):  # they fix the number of columns
            continue
        X = sparse.random_array(SPARSE_SHAPE, density=SPARSE_DENSITY, rng=rng, format="csr")
        yield BankProblem(f"{model!r} on sparse rows", model, X, _generate_targets(model, X, rng))
        if model.regularizers:
            X = rng.normal(size=WIDE_SHAPE)
            yield BankProblem(
                f"{model!r} on more columns than rows", model, X, _generate_targets(model, X, rng)
            )


def _generate_targets(model: Model, X: Matrix, rng: np.random.Generator) -> Array:
    """Return labels for a classifier, and otherwise positive targets, which every regression loss accepts."""
    coef = np.zeros(X.shape[1])
    coef[:4] = 2.0, -1.0, 0.0, 0.5
    scores = X @ coef + rng.normal(size=X.shape[0])
    if model.loss.is_classification:
        return np.where(scores > np.quantile(scores, 0.4), 1.0, -1.0)
    return scores - scores.min() + 1.0
