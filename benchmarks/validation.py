"""Model selection, against scikit-learn's searches on all cores and glmnet's on one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sklearn import linear_model, model_selection
from sklearn.svm import SVC

import convexreg as cr
from benchmarks import r_peers
from benchmarks.datasets import load_dataset
from benchmarks.penalized import LASSO, RIDGE, get_strengths
from benchmarks.runner import BenchmarkCase, Implementation


def _build_select(models: list[cr.Model], X: Any, y: Any, cv: Any) -> Implementation:
    return Implementation(lambda: cr.select(models, X, y, cv=cv), lambda selection: selection.gaps.max())


def _build_cases_with_variants(
    name: str, models: list[cr.Model], X: Any, y: Any, cv: Any, peers: Any, target_ratio: float
) -> Iterator[BenchmarkCase]:
    """Yield the case, then the same models with Standardize() and as budgets, against our own time."""
    plain = _build_select(models, X, y, cv)
    yield BenchmarkCase(name, plain, peers, target_ratio)
    variants = {}
    if not isinstance(cv, cr.LeaveOneOut):
        variants["with Standardize()"] = [model.replace(features=cr.Standardize()) for model in models]
    if not models[0].kernel:
        variants["as budgets"] = [cr.as_constrained(fit) for fit in cr.path(models, X, y)]
    for label, variant_models in variants.items():
        yield BenchmarkCase(
            f"… {label}", _build_select(variant_models, X, y, cv), {"ours, plain": plain}, 0.5
        )


def _build_lasso_cases(name: str, X: Any, y: Any) -> Iterator[BenchmarkCase]:
    models = cr.grid(LASSO, X, y)
    alphas = get_strengths(models) / (2 * len(y))
    search = linear_model.LassoCV(alphas=alphas, cv=10, n_jobs=-1)
    yield from _build_cases_with_variants(
        f"lasso, 10 folds × 100, {name}",
        models,
        X,
        y,
        cr.VFold(10),
        {"LassoCV": Implementation(lambda: search.fit(X, y))},
        5,
    )
    yield BenchmarkCase(
        "… against glmnet",
        _build_select(models, X, y, cr.VFold(10)),
        r_peers.make_glmnet_cv(X, y, alphas, fold_count=10),
        2,
    )


def build_cases(directory: Path) -> Iterator[BenchmarkCase]:
    X, y = load_dataset("spam", directory)
    Cs, gammas = [2.0**k for k in range(-2, 7)], [0.25 / 57, 1 / 57, 4 / 57]
    search = model_selection.GridSearchCV(
        SVC(cache_size=1000),
        {"C": Cs, "gamma": gammas},
        cv=model_selection.StratifiedKFold(5, shuffle=True, random_state=0),
        n_jobs=-1,
    )
    models = [cr.svm(C, cr.RBF(gamma)) for C in Cs for gamma in gammas]
    yield from _build_cases_with_variants(
        "RBF SVM, 9 C × 3 gamma × 5 folds, spam",
        models,
        X,
        y,
        cr.VFold(5),
        {"GridSearchCV": Implementation(lambda: search.fit(X, y))},
        8,
    )

    rows, labels = X[::2][:2000], y[::2][:2000]
    refits = Implementation(
        lambda: model_selection.cross_val_score(
            SVC(gamma=1 / 57), rows, labels, cv=model_selection.LeaveOneOut(), n_jobs=-1
        )
    )
    yield BenchmarkCase(
        "RBF SVM, leave-one-out, 2,000 rows of spam",
        _build_select([cr.svm(1, cr.RBF(1 / 57))], rows, labels, cr.LeaveOneOut()),
        {"SVC": refits},
        50,
    )

    tall, targets = load_dataset("100,000×200", directory)
    models = cr.grid(RIDGE, tall, targets)
    ridge = Implementation(lambda: linear_model.RidgeCV(alphas=get_strengths(models)).fit(tall, targets))
    yield from _build_cases_with_variants(
        "ridge, leave-one-out × 100, 100,000×200",
        models,
        tall,
        targets,
        cr.LeaveOneOut(),
        {"RidgeCV": ridge},
        10,
    )
    for name in "100,000×200", "riboflavin":
        yield from _build_lasso_cases(name, *load_dataset(name, directory))
