"""Generalized linear models with an L2 penalty, against scikit-learn's solvers at an equal gap."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import linear_model

import convexreg as cr
from benchmarks.datasets import load_dataset, make_correlated
from benchmarks.penalized import build_fit_case
from benchmarks.runner import BenchmarkCase

TARGET_RATIO = 2
MAX_CHOLESKY_COLUMNS = 100  # newton-cholesky factorizes a Hessian of order features × classes


def build_cases(directory: Path) -> Iterator[BenchmarkCase]:
    X, scores = make_correlated(20_000, 300)
    rng, means = np.random.default_rng(0), np.exp(scores / scores.std())
    counts, amounts = rng.poisson(means), rng.gamma(2, means / 2)
    for loss, y, estimator_class in [
        (cr.Poisson(), counts, linear_model.PoissonRegressor),
        (cr.Gamma(), amounts, linear_model.GammaRegressor),
        (cr.Tweedie(1.5), rng.gamma(2 * counts, 0.5), partial(linear_model.TweedieRegressor, power=1.5)),
    ]:
        peers = {
            solver: estimator_class(alpha=1 / len(y), solver=solver, max_iter=5000)
            for solver in ("lbfgs", "newton-cholesky")
        }
        yield build_fit_case(f"{loss!r}, 20,000×300", cr.Model(loss, cr.L2(0.5)), X, y, peers, TARGET_RATIO)
    for name in "letter", "USPS digits":
        X, y = load_dataset(name, directory)
        solvers = ["lbfgs", "newton-cg", *(["newton-cholesky"] if X.shape[1] <= MAX_CHOLESKY_COLUMNS else [])]
        peers = {solver: linear_model.LogisticRegression(solver=solver, max_iter=5000) for solver in solvers}
        model = cr.Model(cr.Multinomial(), cr.L2(0.5))
        yield build_fit_case(f"Multinomial(), {name}", model, X, y, peers, TARGET_RATIO)
