"""Paths, balls, logistic fits and subsets, against glmnet, scikit-learn, celer, spgl1 and leaps."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import spgl1
from scipy.sparse.linalg import aslinearoperator
from sklearn import linear_model

import convexreg as cr
from benchmarks import r_peers
from benchmarks.datasets import load_dataset
from benchmarks.runner import BenchmarkCase, Implementation, report_skipped
from benchmarks.svm import build_solve

PATH_DATA = "riboflavin", "leukemia", "USPS", "500×10,000"
LASSO, RIDGE = cr.Model(cr.Squared(), cr.L1(1)), cr.Model(cr.Squared(), cr.L2(1))


def get_strengths(models: list[cr.Model]) -> np.ndarray:
    return np.array([model.strength.value for model in models])


def build_path(models: list[cr.Model], X: Any, y: Any) -> Implementation:
    return Implementation(
        lambda: cr.path(models, X, y), lambda fits: max(fit.certificate.gap for fit in fits)
    )


def _build_path_grader(
    models: list[cr.Model], X: Any, y: Any, get_coefs: Callable[[Any], Any]
) -> Callable[[Any], float]:
    """Grade every tenth point of a peer's path. `get_coefs` returns a column for each point reached."""

    def gap(result: Any) -> float:
        points = list(zip(models, get_coefs(result).T, strict=False))[::-10]
        return max(cr.certify(model, X, y, coef=w, tol=1e-13).gap for model, w in points)

    return gap


def _import_celer() -> Any:
    """Return the celer module, or None if it is not installed."""
    if not find_spec("celer"):
        report_skipped("celer", 'it is not installed; pip install ".[celer]" builds it')
        return None
    import celer

    return celer


def _build_lasso_path_case(name: str, X: Any, y: Any) -> BenchmarkCase:
    models = cr.grid(LASSO, X, y)
    alphas = get_strengths(models) / (2 * len(y))
    Xc, yc = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()  # centred for the peers, untimed

    def interpolate_lars(lars: Any) -> np.ndarray:
        return np.array([np.interp(-alphas, -lars[0], coefs) for coefs in lars[2]])

    def build_peer(run: Callable[[], Any], get_coefs: Callable[[Any], Any]) -> Implementation:
        return Implementation(run, _build_path_grader(models, X, y, get_coefs))

    gram = "auto" if X.shape[0] > X.shape[1] else None
    peers = {
        **r_peers.make_glmnet_path(X, y, alphas, "gaussian", _build_path_grader(models, X, y, np.asarray)),
        "lars_path": build_peer(
            lambda: linear_model.lars_path(
                Xc, yc, Gram=gram, method="lasso", alpha_min=alphas[-1], max_iter=10**5
            ),
            interpolate_lars,
        ),
        "lasso_path": build_peer(
            lambda: linear_model.lasso_path(Xc, yc, alphas=alphas), lambda result: result[1]
        ),
    }
    if celer := _import_celer():
        peers["celer"] = build_peer(
            lambda: celer.celer_path(Xc, yc, "lasso", alphas=alphas), lambda result: result[1]
        )
    return BenchmarkCase(f"lasso path, {name}", build_path(models, X, y), peers, 2)


def _solve_in_cvxpy(X: Any, y: Any, term: Any) -> Any:
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    penalty, constraints = term(w)
    cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) + penalty), constraints).solve(cp.CLARABEL)
    return w.value


def _build_ball_cases(name: str, X: Any, y: Any) -> Iterator[BenchmarkCase]:
    """At the budgets that the middle of each penalty's grid gives."""
    Xc, yc = X - X.mean(axis=0), y - y.mean()
    for penalized in LASSO, RIDGE:
        model = cr.as_constrained(cr.solve(cr.grid(penalized, X, y)[50], X, y))
        (budget,), norm = get_strengths([model]), cp.norm1 if penalized is LASSO else cp.sum_squares
        runs = {
            "cvxpy": lambda norm=norm, budget=budget: _solve_in_cvxpy(
                X, y, lambda w: (0, [norm(w) <= budget])
            )
        }
        if X.size > 2e6:  # it takes minutes there, and for the L1 ball spgl1 is far quicker
            runs = {} if penalized is LASSO else runs
        if penalized is LASSO:
            runs["spgl1"] = lambda budget=budget: _solve_by_spgl1(Xc, yc, budget)
        peers = {
            peer: Implementation(run, lambda w, model=model: cr.certify(model, X, y, coef=w, tol=1e-13).gap)
            for peer, run in runs.items()
        }
        yield BenchmarkCase(
            f"{'L1' if penalized is LASSO else 'L2'} ball, {name}", build_solve(model, X, y), peers, 10
        )


def build_path_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for name in PATH_DATA:
        yield _build_lasso_path_case(name, *load_dataset(name, directory))
    X, y = load_dataset("100,000×200", directory)
    for label, model in ("ridge", RIDGE), ("lasso", LASSO):
        yield BenchmarkCase(
            f"{label} path, 100,000×200",
            build_path(cr.grid(model, X, y), X, y),
            {"one XᵀX": Implementation(lambda: X.T @ X)},
            0.5,
        )


def _solve_by_spgl1(X: np.ndarray, y: np.ndarray, budget: float) -> np.ndarray:
    operator = aslinearoperator(X)
    operator.imag = np.zeros(1)  # spgl1 0.0.3 calls np.isreal(operator).all(), which fails without it
    return spgl1.spg_lasso(operator, y, budget)[0]


def build_ball_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for name in PATH_DATA:
        yield from _build_ball_cases(name, *load_dataset(name, directory))


def _build_logistic_path_case(name: str, X: Any, y: Any) -> BenchmarkCase:
    models = cr.grid(cr.Model(cr.Logistic(), cr.L1(1)), X, y)
    gap = _build_path_grader(models, X, y, np.asarray)
    peers = r_peers.make_glmnet_path(X, y, get_strengths(models) / len(y), "binomial", gap)
    return BenchmarkCase(f"logistic L1 path, {name}", build_path(models, X, y), peers, 2)


def build_fit_case(
    name: str, model: cr.Model, X: Any, y: Any, estimators: dict[str, Any], target_ratio: float = 1
) -> BenchmarkCase:
    """Each peer runs at the loosest of its tolerances that reaches a gap of 1e-6, or else at the tightest."""

    def gap(fitted: Any) -> float:
        return cr.certify(model, X, y, coef=fitted.coef_.T, intercept=fitted.intercept_, tol=1e-13).gap

    def build_peer(estimator: Any) -> Implementation:
        inputs = X.tocsc() if "Lasso" in type(estimator).__name__ else X

        def tune_tolerance() -> None:
            for tol in 10.0 ** -np.arange(2, 9):
                if gap(estimator.set_params(tol=tol).fit(inputs, y)) <= 1e-6:
                    return

        return Implementation(lambda: estimator.fit(inputs, y), gap, prepare=tune_tolerance)

    return BenchmarkCase(
        name,
        build_solve(model, X, y),
        {peer: build_peer(each) for peer, each in estimators.items()},
        target_ratio,
    )


def build_logistic_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for name in "leukemia", "spam", "USPS", "a9a":
        yield _build_logistic_path_case(name, *load_dataset(name, directory))
    for name in "a9a", "reuters":
        X, y = load_dataset(name, directory)
        solvers = ["lbfgs", "newton-cg", *(["newton-cholesky"] if X.shape[1] < 1000 else [])]
        peers = {solver: linear_model.LogisticRegression(solver=solver, max_iter=5000) for solver in solvers}
        yield build_fit_case(f"logistic L2, {name}", cr.Model(cr.Logistic(), cr.L2(0.5)), X, y, peers)

        C = 0.1 if name == "a9a" else 1.0
        liblinear = linear_model.LogisticRegression(
            C=C, l1_ratio=1, solver="liblinear", intercept_scaling=100, max_iter=100
        )
        yield build_fit_case(
            f"logistic L1, {name}", cr.Model(cr.Logistic(), cr.L1(1 / C)), X, y, {"liblinear": liblinear}
        )

        model = cr.grid(LASSO, X, y)[66]
        alpha = get_strengths([model])[0] / (2 * len(y))
        peers = {"scikit-learn": linear_model.Lasso(alpha, max_iter=10_000)}
        if celer := _import_celer():
            peers["celer"] = celer.Lasso(alpha)
        yield build_fit_case(f"lasso, {name}", model, X, y, peers)


def build_subset_cases(directory: Path) -> Iterator[BenchmarkCase]:
    X, y = load_dataset("500×40", directory)
    models = cr.grid(cr.Model(cr.Squared(), cr.Sparsity(1)), X, y)
    yield BenchmarkCase("all best subsets, 500×40", build_path(models, X, y), r_peers.make_leaps(X, y), 20)


def _build_conic_case(name: str, model: cr.Model, X: Any, y: Any, term: Any) -> BenchmarkCase:
    implementation = Implementation(
        lambda: cr.solve(model, X, y, solver="clarabel"), lambda fit: fit.certificate.gap
    )
    peer = Implementation(
        lambda: _solve_in_cvxpy(X, y, term), lambda w: cr.certify(model, X, y, coef=w, tol=1e-13).gap
    )
    return BenchmarkCase(f"through Clarabel, {name}", implementation, {"by hand": peer}, 0.77)


def build_conic_cases(directory: Path) -> Iterator[BenchmarkCase]:
    for name in "500×40", "spam", "riboflavin":
        X, y = load_dataset(name, directory)
        model = cr.grid(LASSO, X, y)[50]
        (lam,), budget = get_strengths([model]), np.sum(cr.solve(model, X, y).coef ** 2)
        yield _build_conic_case(f"lasso, {name}", model, X, y, lambda w, lam=lam: (lam * cp.norm1(w), []))
        ball = cr.Model(cr.Squared(), cr.L2Ball(budget / 10))
        yield _build_conic_case(
            f"L2 ball, {name}", ball, X, y, lambda w, budget=budget: (0, [cp.sum_squares(w) <= budget / 10])
        )
