"""The estimators beside scikit-learn's at their defaults, on the shapes of data where ours are slowest."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, svm

from benchmarks.runner import BenchmarkCase, Implementation
from convexreg import estimators

MIN_RATIO = 0.83


def _build_case(name: str, description: str, X: Any, y: Any, **options: Any) -> BenchmarkCase:
    peer_class = getattr(linear_model, name, None) or getattr(svm, name)
    ours, peer = (
        partial(estimator_class(**options).fit, X, y)
        for estimator_class in (getattr(estimators, name), peer_class)
    )
    implementation = Implementation(ours, lambda fitted: fitted.certificate_.gap)
    return BenchmarkCase(
        f"{name}, {description}", implementation, {"scikit-learn": Implementation(peer)}, MIN_RATIO
    )


def build_cases(_: Path) -> Iterator[BenchmarkCase]:
    rng = np.random.default_rng(0)

    def draw_targets(X: Any, *count: int) -> np.ndarray:
        z = X @ rng.normal(size=(X.shape[1], *count))
        return z / z.std() + 0.5 * rng.normal(size=z.shape)

    tall, wide, narrow = (rng.normal(size=shape) for shape in ((5000, 500), (300, 3000), (2000, 20)))
    for name in "Ridge", "RidgeCV":
        yield _build_case(name, "5,000×500, 10 targets", tall, draw_targets(tall, 10))
        yield _build_case(name, "300×3,000, 100 targets", wide, draw_targets(wide, 100))
        yield _build_case(
            name,
            "300×3,000, one column 1e5 times the rest",
            wide * np.r_[1e5, [1] * 2999],
            draw_targets(wide),
        )
    X = sparse.random_array((10_000, 1000), density=0.01, rng=rng, format="csr")
    yield _build_case("Ridge", "alpha = 0, sparse 10,000×1,000", X, draw_targets(X), alpha=0)
    yield _build_case("RidgeCV", "five folds, sparse 10,000×1,000", X, draw_targets(X), cv=5)
    X = sparse.random_array((3000, 2500), density=0.001, rng=rng, format="csr")
    yield _build_case("RidgeCV", "sparse 3,000×2,500 of low rank", X, draw_targets(X))
    X = rng.normal(size=(8000, 2000))
    yield _build_case("Lasso", "8,000×2,000, nearly all in use", X, draw_targets(X), alpha=0.001)
    for shape in (20_000, 600), (2000, 2000):
        X = rng.normal(size=shape)
        yield _build_case("LogisticRegression", "{:,}×{:,}".format(*shape), X, draw_targets(X) > 0)
    for count in 20, 100:
        yield _build_case(
            "SVC", f"2,000×20, {count} classes", narrow, draw_targets(narrow, count).argmax(axis=1)
        )
