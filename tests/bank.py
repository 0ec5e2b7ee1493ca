"""Seeded data, and the one bank of problems that every solver is tested on."""

import math
import os
from importlib.util import find_spec

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import convexreg as cr

CONIC_SOLVER_NAMES = [name for name in ("clarabel", "ecos", "osqp") if find_spec(name)]
DRAW_MULTIPLIER = int(os.environ.get("CONVEXREG_TEST_EFFORT", "1"))  # multiplies the number of draws


def make_regression(n=60, p=5, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1)) + rng.normal(size=p)
    w = np.resize([2.0, -1.0, 0.0, 0.5, 0.0], p) * (np.arange(p) < 10)
    return X, X @ w + 3 + noise * rng.normal(size=n)


def make_classification(n=60, p=5, seed=0, noise=1.0):
    X, z = make_regression(n, p, seed, noise)
    return X, np.where(z > np.quantile(z, 0.4), 1.0, -1.0)


def make_separable(n=40, p=3, seed=0):
    X, y = make_classification(n, p, seed, noise=0)
    return X + 0.3 * y[:, None] * np.eye(p)[0], y


def make_word_counts(n, p):
    """Twelve words a row, whose frequencies follow Zipf's law. The columns add up to a constant."""
    rng = np.random.default_rng(0)
    indices = np.arange(n).repeat(12), (p ** rng.random(12 * n)).astype(int) - 1
    X = sparse.csr_array((np.full(12 * n, 0.5), indices), (n, p))
    z = X @ rng.normal(size=p)
    return X, z - z.mean() + rng.normal(size=n)


def parametrize_draws(count, **choices):
    """Parametrize a test by seeded draws of its arguments, each from its own choices."""
    rng = np.random.default_rng(0)
    cases = [
        [options[rng.integers(len(options))] for options in choices.values()]
        for _ in range(count * DRAW_MULTIPLIER)
    ]
    return pytest.mark.parametrize(
        list(choices), cases, ids=lambda value: getattr(value, "__name__", None) or str(value)
    )


def make_data(model, n=60, p=5, seed=0):
    if model.has_hard_margin:
        return make_separable(n, p, seed)
    return (make_classification if model.loss.is_classification else make_regression)(n, p, seed)


FACTORS = [0, 1, 2, 1, 0.5]
SQUARED, LOGISTIC = cr.Squared(), cr.Logistic()
MODELS = {
    "least squares": cr.Model(SQUARED),
    "ridge": cr.Model(SQUARED, cr.L2(8)),
    "ridge with factors": cr.Model(SQUARED, cr.L2(8, factors=FACTORS)),
    "ridge, penalized intercept": cr.Model(SQUARED, cr.L2(8), intercept="penalized"),
    "L2 ball": cr.Model(SQUARED, cr.L2Ball(2)),
    "L2 ball, no intercept": cr.Model(SQUARED, cr.L2Ball(2), intercept="none"),
    "slack L2 ball": cr.Model(SQUARED, cr.L2Ball(1000)),
    "L2 ball of budget 0": cr.Model(SQUARED, cr.L2Ball(0)),
    "Legendre ball": cr.Model(SQUARED, cr.L2Ball(5), features=cr.Legendre(2)),
    "lasso": cr.Model(SQUARED, cr.L1(20)),
    "lasso with factors": cr.Model(SQUARED, cr.L1(20, factors=FACTORS)),
    "lasso, penalized intercept": cr.Model(SQUARED, cr.L1(20), intercept="penalized"),
    "elastic net": cr.Model(SQUARED, cr.L1(20), cr.L2(5), features=cr.Standardize()),
    "L1 ball": cr.Model(SQUARED, cr.L1Ball(2)),
    "slack L1 ball": cr.Model(SQUARED, cr.L1Ball(100)),
    "L1 ball of budget 0": cr.Model(SQUARED, cr.L1Ball(0)),
    "L1 ball with L2": cr.Model(SQUARED, cr.L1Ball(2), cr.L2(5)),
    "L2 ball with L1": cr.Model(SQUARED, cr.L2Ball(2), cr.L1(20)),
    "both balls": cr.Model(SQUARED, cr.L1Ball(2), cr.L2Ball(1.6)),
    "nonnegative": cr.Model(SQUARED, cr.Bounds(0, math.inf)),
    "held weights": cr.Model(SQUARED, cr.L1(2), cr.Bounds([-9, 0, 0.5, -9, -9], [1, 0, 9, 9, 9])),
    "ball within bounds": cr.Model(SQUARED, cr.L2Ball(1), cr.Bounds(0, 0.8)),
    "monotone lasso": cr.Model(SQUARED, cr.L1(1), cr.Custom(constraints=lambda w: [cp.diff(w) >= 0])),
    "fused": cr.Model(SQUARED, cr.Custom(penalty=lambda w: 20 * cp.norm1(cp.diff(w)))),
    "kernel ridge": cr.Model(SQUARED, cr.L2(0.5), kernel=cr.RBF(0.1)),
    "kernel ball": cr.Model(SQUARED, cr.L2Ball(30), kernel=cr.RBF(0.1)),
    "logistic": cr.Model(LOGISTIC),
    "logistic L2": cr.Model(LOGISTIC, cr.L2(0.5)),
    "logistic L1": cr.Model(LOGISTIC, cr.L1(2)),
    "logistic L2 ball": cr.Model(LOGISTIC, cr.L2Ball(1)),
    "logistic L1 ball": cr.Model(LOGISTIC, cr.L1Ball(1.5), intercept="none"),
    "logistic within bounds": cr.Model(LOGISTIC, cr.L1(0.5, factors=FACTORS), cr.Bounds(-0.5, 2)),
    "kernel logistic": cr.Model(LOGISTIC, cr.L2(0.1), kernel=cr.RBF(0.1)),
    "svm": cr.svm(1),
    "svm, no intercept": cr.svm(1, intercept="none"),
    "svm, penalized intercept": cr.svm(1, intercept="penalized"),
    "svm, RBF": cr.svm(3, cr.RBF(0.2)),
    "svm, RBF, penalized intercept": cr.svm(3, cr.RBF(0.2), intercept="penalized"),
    "svm, polynomial": cr.svm(0.5, cr.Polynomial(2, gamma=0.2)),
    "svm, other lam": cr.Model(cr.Hinge(2), cr.L2(3), kernel=cr.RBF(0.2)),
    "hard margin": cr.svm(math.inf),
    "hard margin, RBF": cr.svm(math.inf, cr.RBF(0.5)),
    "hinge L1": cr.Model(cr.Hinge(1), cr.L1(2)),
    "hinge ball": cr.Model(cr.Hinge(1), cr.L2Ball(1)),
    "svr": cr.Model(cr.EpsilonInsensitive(0.3, C=2), cr.L2(0.5)),
    "svr, RBF": cr.Model(cr.EpsilonInsensitive(0.3, C=2), cr.L2(0.5), kernel=cr.RBF(0.1)),
    "huber": cr.Model(cr.Huber(0.4), cr.L2(1)),
    "huber L1": cr.Model(cr.Huber(0.4), cr.L1(3)),
    "huber, RBF": cr.Model(cr.Huber(0.4), cr.L2(0.3), kernel=cr.RBF(0.1)),
    "quantile": cr.Model(cr.Quantile(0.31)),
    "quantile L2": cr.Model(cr.Quantile(0.31), cr.L2(1)),
}
