"""Every feature through every interface, at three sizes, on data that nothing was tuned to.

    python -m benchmarks.sweep [regular expression for the rows]

A cell has our time, how many times as long scikit-learn takes, and for the largest size our peak memory.
"""

import re
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import kernel_ridge, linear_model, model_selection, svm

import convexreg as cr
from benchmarks.runner import Implementation, measure_time
from convexreg import estimators

SIZES = {"dense": [(100, 6), (5000, 40), (50_000, 40)], "sparse": [(100, 60), (5000, 1000), (50_000, 1000)]}
SLOW_SECONDS = 0.5  # a peer that takes longer is skipped at the next size
DIRECTORY = tempfile.TemporaryDirectory()


class Dataset(NamedTuple):
    X: Any
    y: np.ndarray
    labels: np.ndarray
    classes: np.ndarray  # four classes


class Call(NamedTuple):
    name: str
    ours: Callable[[], Callable[[], Any]]  # what it returns is timed
    peer: Callable[[], Callable[[], Any]] | None = None


@cache
def make_dataset(storage: str, n: int, p: int) -> Dataset:
    """Return heavy tails, common factors and indicators; or word counts that follow Zipf's law."""
    rng = np.random.default_rng(7)
    if storage == "dense":
        X = rng.standard_t(5, (n, p)) + rng.normal(size=(n, 3)) @ rng.normal(size=(3, p)) / 2
        X[:, ::4] = X[:, ::4] > 0.5
    else:
        words = (p ** rng.random((n, 12))).astype(np.int32) - 1
        X = sparse.csr_array(
            (np.full(words.size, 0.5), words.ravel(), np.arange(n + 1, dtype=np.int32) * 12), (n, p)
        )
        X.sum_duplicates()
    z = X @ (rng.normal(size=p) * (rng.random(p) < 0.5))
    y = (z - z.mean()) / z.std() + 0.5 * rng.normal(size=n)
    return Dataset(X, y, y > 0.3, np.digitize(y, [-0.7, 0, 0.7]))


def build_solve_calls(X: Any, y: Any, labels: Any, classes: Any) -> Iterator[Call]:
    (n, p), L = X.shape, linear_model
    lam, rbf = 0.002 * n, cr.RBF(1 / min(p, 40))
    squared, logistic, monotone = (
        cr.Squared(),
        cr.Logistic(),
        cr.Custom(constraints=lambda w: [cp.diff(w[:5]) >= 0]),
    )
    for name, model, target, peer in [
        ("least squares", cr.Model(squared), y, L.LinearRegression()),
        ("ridge", cr.Model(squared, cr.L2(1)), y, L.Ridge()),
        ("lasso", cr.Model(squared, cr.L1(lam)), y, L.Lasso(0.001)),
        ("elastic net", cr.Model(squared, cr.L1(lam), cr.L2(lam / 2)), y, L.ElasticNet(0.002)),
        ("nonnegative", cr.Model(squared, cr.L2(1), cr.Bounds(0)), y, L.Ridge(positive=True)),
        ("L1 ball", cr.Model(squared, cr.L1Ball(1)), y, None),
        ("L2 ball", cr.Model(squared, cr.L2Ball(0.2)), y, None),
        ("subset of 3", cr.Model(squared, cr.Sparsity(3)), y, None),
        ("Custom", cr.Model(squared, cr.L2(1), monotone), y, None),
        ("Huber", cr.Model(cr.Huber(0.7), cr.L2(1)), y, L.HuberRegressor(alpha=1)),
        (
            "quantile, L1",
            cr.Model(cr.Quantile(0.3), cr.L1(lam / 2)),
            y,
            L.QuantileRegressor(quantile=0.3, alpha=0.001),
        ),
        ("logistic", cr.Model(logistic, cr.L2(0.5)), labels, L.LogisticRegression()),
        (
            "logistic, L1",
            cr.Model(logistic, cr.L1(1)),
            labels,
            L.LogisticRegression(l1_ratio=1, solver="liblinear"),
        ),
        ("logistic, 4 classes", cr.Model(logistic, cr.L2(0.5)), classes, L.LogisticRegression()),
        ("linear SVM", cr.svm(1), labels, svm.LinearSVC(loss="hinge")),
        ("linear SVR", cr.Model(cr.EpsilonInsensitive(0.1), cr.L2(0.5)), y, svm.LinearSVR(epsilon=0.1)),
        ("hinge, L1", cr.Model(cr.Hinge(), cr.L1(1)), labels, None),
    ]:
        if name != "subset of 3" or p < 100:
            yield _build_solve_call(name, model, X, target, peer)
    X, y, labels, classes = (each[: max(n // 5, 100)] for each in (X, y, labels, classes))
    for name, model, target, peer in [
        ("RBF SVM", cr.svm(1, rbf), labels, svm.SVC(gamma=rbf.gamma)),
        ("RBF SVM, C = 1000", cr.svm(1000, rbf), labels, svm.SVC(C=1000, gamma=rbf.gamma)),
        ("RBF SVM, 4 classes", cr.svm(1, rbf), classes, svm.SVC(gamma=rbf.gamma)),
        (
            "cubic SVM",
            cr.svm(1, cr.Polynomial(3, rbf.gamma)),
            labels,
            svm.SVC(kernel="poly", gamma=rbf.gamma, coef0=1),
        ),
        ("RBF SVR", cr.Model(cr.EpsilonInsensitive(), cr.L2(0.5), kernel=rbf), y, svm.SVR(gamma=rbf.gamma)),
        (
            "kernel ridge",
            cr.Model(squared, cr.L2(1), kernel=rbf),
            y,
            kernel_ridge.KernelRidge(kernel="rbf", gamma=rbf.gamma),
        ),
        ("kernel logistic", cr.Model(logistic, cr.L2(0.5), kernel=rbf), labels, None),
    ]:
        yield _build_solve_call(f"{name}, a fifth of the rows", model, X, target, peer)


def _build_solve_call(name: str, model: cr.Model, X: Any, y: Any, peer: Any) -> Call:
    return Call(
        f"solve: {name}", lambda: partial(cr.solve, model, X, y), peer and (lambda: partial(peer.fit, X, y))
    )


def build_estimator_calls(X: Any, y: Any, labels: Any, classes: Any) -> Iterator[Call]:
    kernel_row_count = max(len(y) // 5, 100)
    X = X if sparse.issparse(X) else pd.DataFrame(X).add_prefix("x")
    for name, options, inputs, target in [
        ("Ridge", {}, X, y),
        ("Lasso", {"alpha": 0.001}, X, y),
        ("RidgeCV", {}, X, y),
        ("LassoCV", {}, X, y),
        ("LogisticRegression", {}, X, labels),
        ("SVC", {}, X[:kernel_row_count], labels[:kernel_row_count]),
    ]:
        estimator_classes = getattr(estimators, name), getattr(svm if name == "SVC" else linear_model, name)
        fit_calls = [
            partial(estimator_class(**options).fit, inputs, target) for estimator_class in estimator_classes
        ]
        yield Call(f"{name}.fit", *(lambda fit=fit: fit for fit in fit_calls))
        for label, new_rows in ("", inputs), (", one row", inputs[:1]):
            if "CV" not in name and name != "Lasso":
                yield Call(
                    f"{name}.predict{label}",
                    *(
                        lambda fit=fit, new_rows=new_rows: partial(fit().predict, new_rows)
                        for fit in fit_calls
                    ),
                )


def build_workflow_calls(X: Any, y: Any, labels: Any, classes: Any) -> Iterator[Call]:
    lasso, logistic = cr.Model(cr.Squared(), cr.L1(0.002 * len(y))), cr.Model(cr.Logistic(), cr.L2(0.5))
    Cs, file = np.geomspace(0.001, 100, 10), Path(DIRECTORY.name) / "file"
    logistics, svms = [logistic.with_strength(0.5 / C) for C in Cs], [cr.svm(C) for C in Cs[:6]]
    yield Call(
        "path: 100 lassos",
        lambda: lambda: cr.path(cr.grid(lasso, X, y), X, y),
        lambda: partial(linear_model.lasso_path, X, y),
    )
    yield Call(
        "select: 100 lassos",
        lambda: lambda: cr.select(cr.grid(lasso, X, y), X, y, cv=5),
        lambda: partial(linear_model.LassoCV().fit, X, y),
    )
    yield Call(
        "select: 10 logistics",
        lambda: partial(cr.select, logistics, X, labels, cv=5),
        lambda: partial(linear_model.LogisticRegressionCV(Cs=Cs).fit, X, labels),
    )
    search = model_selection.GridSearchCV(svm.LinearSVC(loss="hinge"), {"C": Cs[:6]})
    yield Call(
        "select: 6 linear SVMs",
        lambda: partial(cr.select, svms, X, labels, cv=5),
        lambda: partial(search.fit, X, labels),
    )
    for name, model, target in ("lasso", lasso, y), ("logistic", logistic, labels), ("SVM", cr.svm(), labels):
        solved = partial(cr.solve, model, X, target)
        yield Call(
            f"certify: {name}",
            lambda m=model, t=target, s=solved: partial(cr.certify, m, X, t, coef=s().coef),
        )
    yield Call(
        "predict",
        lambda: partial(cr.solve(lasso, X, y).predict, X),
        lambda: partial(linear_model.Lasso().fit(X, y).predict, X),
    )
    yield Call(
        "save and load",
        lambda: partial(lambda fit: (cr.save(fit, file), cr.load(file)), cr.solve(cr.svm(), X, labels)),
    )
    yield Call("report: an SVM", lambda: partial(cr.report, cr.solve(cr.svm(), X, labels), file))
    yield Call("report: a path", lambda: partial(cr.report, cr.path(cr.grid(lasso, X, y), X, y), file))
    if not sparse.issparse(X):
        yield Call(
            "command line: validated lasso", *(partial(_build_command, X, y, flag) for flag in (True, False))
        )


def _build_command(X: Any, y: Any, uses_convexreg: bool) -> Callable[[], Any]:
    table = Path(DIRECTORY.name) / "table.csv"
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(table, index=False)
    script = (
        f"import pandas, sklearn.linear_model as L; X = pandas.read_csv({str(table)!r});"
        "y = X.pop('y'); L.LassoCV(cv=10).fit(X, y)"
    )
    command = [Path(sys.executable).with_name("convexreg"), "fit", table, "--target", "y", "--model", "lasso"]
    return partial(
        subprocess.run,
        command if uses_convexreg else [sys.executable, "-c", script],
        check=True,
        capture_output=True,
    )


def measure_row(calls: list[Call]) -> str:
    """Return a row of the table. A cell that is slower than the peer by over 1 ms and 20% is in bold."""
    cells, is_peer_slow = [], False
    for call in calls:
        try:
            ours, text = measure_time(
                Implementation(run := call.ours()), warm_up=call is not calls[-1], min_seconds=0.15
            )
        except cr.ConvexregError as error:
            cells.append(type(error).__name__)
            continue
        if call.peer and not is_peer_slow:
            peer_seconds, _ = measure_time(Implementation(call.peer()), min_seconds=0.15)
            mark = "**" if ours > max(peer_seconds + 1e-3, 1.2 * peer_seconds) else ""
            is_peer_slow = peer_seconds > SLOW_SECONDS
            text += (
                f", {mark}{peer_seconds / ours:.2g}x{mark}"
                if peer_seconds < 10 * ours
                else f", {peer_seconds / ours:.0f}x"
            )
        cells.append(text)
    tracemalloc.start()
    with suppress(cr.ConvexregError):
        run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"| {calls[0].name} | {' | '.join(cells)} | {peak / 1e6:.0f} |"


if __name__ == "__main__":
    for storage, sizes in SIZES.items():
        print(f"\n| {storage} | {' | '.join(f'{n:,}×{p:,}' for n, p in sizes)} | MB |\n|---|---|---|---|---|")
        by_name: dict[str, list[Call]] = {}
        for size in sizes:
            for each in (
                call
                for group in (build_solve_calls, build_estimator_calls, build_workflow_calls)
                for call in group(*make_dataset(storage, *size))
            ):
                by_name.setdefault(each.name, []).append(each)
        for name, calls in by_name.items():
            if re.search("".join(sys.argv[1:]), f"{storage} {name}") and len(calls) == len(sizes):
                print(measure_row(calls), flush=True)
