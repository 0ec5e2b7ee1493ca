"""Support vector machines, against LIBSVM, scikit-learn-intelex, LIBLINEAR and Clarabel."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from sklearn import svm

import convexreg as cr
from benchmarks.datasets import load_dataset
from benchmarks.runner import BenchmarkCase, Implementation

RBF_SETTINGS = {
    "a9a": (1, 0.05),
    "ijcnn1": (32, 2),
    "USPS": (10, 1 / 128),
    "magic04": (10, 0.1),
    "spam": (10, 1 / 57),
    "letter": (16, 1),
    "8,000×600": (1, 1 / 600),
}
CACHE_MB = 4000


def to_dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def build_solve(model: cr.Model, X: Any, y: Any) -> Implementation:
    return Implementation(lambda: cr.solve(model, X, y), lambda fit: fit.certificate.gap)


def find_libraries() -> dict[str, Any]:
    if not find_spec("sklearnex"):
        return {"scikit-learn": svm}
    import sklearnex.svm

    return {"scikit-learn": svm, "intelex": sklearnex.svm}


def _build_peer_fit(estimator: Any, model: cr.Model, X: Any, y: Any) -> Implementation:
    def compute_gap(fitted: Any) -> float:
        dual = np.zeros(len(y))
        dual[fitted.support_] = to_dense(fitted.dual_coef_)[0]
        dual = np.abs(dual) if model.loss.is_classification else dual
        return cr.certify(model, X, y, dual=dual, intercept=fitted.intercept_).gap

    def compute_worst_pair_gap(fitted: Any) -> float:
        """LIBSVM keeps a support vector's α against each other class in a column."""
        classes, gaps = np.unique(y), []
        for i, j in zip(*np.triu_indices(len(classes), 1), strict=True):
            dual, support_labels = np.zeros(len(y)), y[fitted.support_]
            dual[fitted.support_] = np.abs(
                np.where(support_labels == classes[i], fitted.dual_coef_[j - 1], fitted.dual_coef_[i])
            )
            rows = np.isin(y, classes[[i, j]])
            gaps.append(cr.certify(model, X[rows], y[rows], dual=dual[rows]).gap)
        return max(gaps)

    return Implementation(
        lambda: estimator.fit(X, y),
        compute_worst_pair_gap if model.loss.is_classification and len(set(y)) > 2 else compute_gap,
    )


def _build_kernel_cases(
    name: str, X: Any, y: Any, model: cr.Model, class_name: str, **options: Any
) -> Iterator[BenchmarkCase]:
    """Yield the case of the fit, and then that of predicting the training rows."""
    estimators, inputs, unranked_peers = {}, {}, {}
    for library, module in find_libraries().items():
        estimators[library] = getattr(module, class_name)(cache_size=CACHE_MB, **options)
        inputs[library] = to_dense(X) if library == "intelex" else X
        if library == "intelex" and sparse.issparse(X):
            estimators["intelex, sparse"] = getattr(module, class_name)(cache_size=CACHE_MB, **options)
            inputs["intelex, sparse"] = X
        if library == "intelex":
            estimator = getattr(module, class_name)(cache_size=CACHE_MB, **options)
            unranked_peers["intelex in float32"] = Implementation(
                partial(estimator.fit, to_dense(X).astype(np.float32), y)
            )
    peers = {
        peer: _build_peer_fit(estimator, model, inputs[peer], y) for peer, estimator in estimators.items()
    }
    yield BenchmarkCase(
        f"{class_name} fit, {name}",
        build_solve(model, X, y),
        peers,
        0.5 if name == "heart_scale" else 2,
        unranked_peers,
    )

    fit = cr.solve(model, X, y)
    peers = {
        peer: Implementation(partial(fitted.predict, inputs[peer]))
        for peer, fitted in estimators.items()
        if hasattr(fitted, "support_") and ("intelex" in peer or len(estimators) == 1)  # LIBSVM is far slower
    }
    yield BenchmarkCase(f"{class_name} predict, {name}", Implementation(lambda: fit.predict(X)), peers, 2)


def build_kernel_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for name, (C, gamma) in (RBF_SETTINGS | {"heart_scale": (1, 1 / 13)}).items():
        yield from _build_kernel_cases(
            name, *load_dataset(name, directory), cr.svm(C, cr.RBF(gamma)), "SVC", C=C, gamma=gamma
        )
    for name in "housing", "friedman":
        model = cr.Model(cr.EpsilonInsensitive(0.1, C=1), cr.L2(0.5), kernel=cr.RBF(0.1))
        yield from _build_kernel_cases(
            name, *load_dataset(name, directory), model, "SVR", C=1, gamma=0.1, epsilon=0.1
        )


def _solve_in_cvxpy(X: Any, y: Any) -> tuple[Any, Any]:
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    hinge = cp.sum(cp.pos(1 - cp.multiply(np.where(y == y.max(), 1, -1), X @ w + b)))
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + hinge)).solve(cp.CLARABEL)
    return w.value, b.value


def _build_linear_cases(name: str, X: Any, y: Any) -> Iterator[BenchmarkCase]:
    def compute_gap(w: Any, b: Any) -> float:
        return cr.certify(cr.svm(1), X, y, coef=w, intercept=b).gap

    def build_peer_fit(estimator: Any, inputs: Any) -> Implementation:
        return Implementation(
            lambda: estimator.fit(inputs, y), lambda fitted: compute_gap(fitted.coef_, fitted.intercept_)
        )

    peers = {
        "Clarabel": Implementation(lambda: _solve_in_cvxpy(X, y), lambda solution: compute_gap(*solution))
    }
    library, module = list(find_libraries().items())[-1]
    for peer, estimator, inputs in (library, module.SVC, to_dense(X)), ("scikit-learn", svm.SVC, X):
        if X.shape[0] < 10_000 or peer == "intelex":  # LIBSVM takes minutes on the larger sets
            peers[f"{peer} SVC"] = build_peer_fit(estimator(kernel="linear", cache_size=CACHE_MB), inputs)
    yield BenchmarkCase(f"linear, {name}", build_solve(cr.svm(1), X, y), peers, 10)
    yield BenchmarkCase(
        f"linear, {name}, against LinearSVC",
        build_solve(cr.svm(1), X, y),
        {"LinearSVC": build_peer_fit(svm.LinearSVC(loss="hinge"), X)},
        1,
    )


def build_linear_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for name in "a9a", "w8a", "ijcnn1", "USPS", "spam", "reuters":
        yield from _build_linear_cases(name, *load_dataset(name, directory))
