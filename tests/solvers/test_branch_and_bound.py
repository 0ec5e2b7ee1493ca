"""The best-subset solver, against exhaustive search and published values."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.driver.diagnosis import check_certified
from convexreg.driver.options import build_solver_options
from convexreg.errors import UnsupportedError
from convexreg.problem.batch import ProblemBatch
from convexreg.problem.problem import Problem
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.branch_and_bound import BranchAndBoundSolver, search

KINDS = ["noise", "correlated", "wide", "copies", "dummies", "low rank", "near-collinear", "scales", "exact"]


INTERCEPTS = ["free", "penalized", "none"]


def build_subset_model(k, *terms, **options):
    return cr.Model(cr.Squared(), cr.Sparsity(k), *terms, **options)


def make_degenerate_data(kind, rng, p=9):
    n = 6 if kind == "wide" else 30
    X = rng.normal(size=(n, p)) + (3 if kind == "correlated" else 0) * rng.normal(size=(n, 1))
    signal = X @ (rng.normal(size=p) * (rng.random(p) < 0.6))
    if kind == "copies":
        X[:, 1], X[:, 2], X[:, 3], X[:, 4] = X[:, 0], -3 * X[:, 0], 0.1, 0.0
    elif kind == "dummies":
        X[:, :3], X[:, 3] = np.eye(3)[rng.integers(3, size=n)], X[:, 4] - X[:, 5]
    elif kind == "low rank":
        X = X[:, :4] @ rng.normal(size=(4, p))
    elif kind == "near-collinear":  # the signal is in differences between columns
        X[:, :2] = X[:, 2:4] + [1e-4, 1e-7] * X[:, :2]
    elif kind == "scales":
        X *= 10.0 ** rng.integers(-12, 13, size=p)
    X, noise = X[:, rng.permutation(p)], rng.normal(size=n)
    return X, 1 + (0 if kind == "noise" else signal) + (0 if kind == "exact" else noise)


def search_exhaustively(X, y, weights=1.0, ridge=0.0, intercept="free", intercept_ridge=0.0, max_size=None):
    """Return the minimum objective with at most k columns, for each k from 0."""
    n, p = X.shape
    sqrt_weights = np.sqrt(np.broadcast_to(weights, n))
    A = np.r_[
        sqrt_weights[:, None] * np.c_[X, np.ones(n)],
        np.diag(np.sqrt(np.r_[ridge + np.zeros(p), intercept_ridge])),
    ]
    A /= np.where(A.any(axis=0), np.linalg.norm(A, axis=0), 1.0)
    b, fixed_columns = np.r_[sqrt_weights * y, np.zeros(p + 1)], (p,) if intercept == "free" else ()
    searched = range(p + 1 if intercept == "penalized" else p)
    minima = []
    for k in range(len(searched) + 1 if max_size is None else max_size + 1):
        stack = A.T[np.array([columns + fixed_columns for columns in combinations(searched, k)], dtype=int)]
        _, values, basis = np.linalg.svd(stack, full_matrices=False)
        fitted = np.einsum("sk,skn->sn", (basis @ b) * (values > 1e-12), basis)
        minima.append(((b - fitted) ** 2).sum(axis=1).min())
    return np.minimum.accumulate(minima)


def solve_as_path(batch):
    (task,) = BranchAndBoundSolver().plan_batch(batch, SolverOptions(1e-6))
    (solutions,) = task()
    return solutions


@pytest.fixture(params=[True, False])
def forward_selection(request, monkeypatch):
    """Run with and without it: it is so often optimal that it would hide a search that prunes too much."""
    if not request.param:
        monkeypatch.setattr(search._numba, "add_best_column", lambda *_: False)


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("kind", KINDS)
def test_solve_matches_exhaustive_search(kind, intercept, forward_selection):
    for seed in range(4):
        rng = np.random.default_rng([seed, KINDS.index(kind), INTERCEPTS.index(intercept)])
        X, y = make_degenerate_data(kind, rng)
        n, p = X.shape
        weights = rng.choice([0.0, 0.2, 1, 1, 5], size=n) if seed % 2 else np.ones(n)
        lam, factors = 0.7 if seed > 1 else 0.0, rng.choice([0.0, 1, 4], size=p) if seed == 3 else None
        ridge = lam * (1.0 if factors is None else factors)
        minima = search_exhaustively(
            X, y, weights, ridge, intercept, lam if intercept == "penalized" else 0.0
        )
        tolerances = {"rel": 1e-7 if kind == "near-collinear" else 1e-9, "abs": 1e-20 * minima[0]}

        models = [build_subset_model(k, cr.L2(lam, factors), intercept=intercept) for k in range(p + 2)]
        matrix = sparse.csr_array(X) if seed in (1, 2) else X
        data = Problem.from_data(models[0], matrix, y, weights).data
        batch = ProblemBatch(data, models)
        path = solve_as_path(batch)
        for k, problem in enumerate(batch.problems):
            for solution in (
                path[k],
                *BranchAndBoundSolver().iterate_solutions(problem, SolverOptions(1e-6)),
            ):
                certificate = compute_certificate(problem, solution, 1e-6)
                assert certificate.verdict == "optimal"
                assert certificate.primal == pytest.approx(minima[min(k, len(minima) - 1)], **tolerances)
                assert solution.search_lower_bound == pytest.approx(
                    minima[min(k, len(minima) - 1)], **tolerances
                )


@pytest.mark.parametrize("kind", KINDS)
def test_search_lower_bound_valid_after_every_node(kind, forward_selection, monkeypatch):
    monkeypatch.setattr(search, "SLICE_OPERATIONS", 1)
    X, y = make_degenerate_data(kind, np.random.default_rng(KINDS.index(kind)), p=12)
    minima, history, advance = search_exhaustively(X, y), [], search.SubsetSearch.advance

    def record_bounds(self):
        has_nodes = advance(self)
        history.append([self.get_lower_bound(k) for k in self.sizes])
        return has_nodes

    monkeypatch.setattr(search.SubsetSearch, "advance", record_bounds)
    data = Problem.from_data(build_subset_model(0), X, y).data
    solve_as_path(ProblemBatch(data, [build_subset_model(k) for k in range(13)]))
    bounds, relative = np.array(history), minima[: len(history[0])] / minima[0]
    assert (bounds <= relative * (1 + 1e-7)).all()
    assert bounds[-1] == pytest.approx(relative, rel=1e-7, abs=1e-20)


def test_path_wide_data(forward_selection):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 35)), rng.normal(size=12)
    fits = cr.path([build_subset_model(k) for k in (0, 1, 2, 3)], X, y)
    assert [fit.objective for fit in fits] == pytest.approx(search_exhaustively(X, y, max_size=3), rel=1e-9)


def test_solve_sparse_data_in_several_blocks():
    rng = np.random.default_rng(0)
    X = sparse.random_array((5000, 6), density=0.05, rng=rng, format="csr")
    y = X @ np.arange(6.0) + rng.normal(size=5000)
    assert cr.solve(build_subset_model(3), X, y).objective == pytest.approx(
        search_exhaustively(X.toarray(), y)[3], rel=1e-10
    )


def test_solve_scaled_columns_exact_coef():
    rng = np.random.default_rng(0)
    scales = 2.0 ** np.array([-40, 0, 40, 20, -20, 0])
    X, w = rng.integers(-99, 99, size=(40, 6)) * scales, np.array([3, 0, -5, 0, 7, 0]) / scales
    X[:, 2] += 2.0**70
    for k in (3, 5):
        fit = cr.solve(build_subset_model(k), X, X @ w + 11)
        assert fit.coef == pytest.approx(w, rel=1e-13, abs=0)


def test_solve_shifted_columns_ignores_rounding():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 2)) + 1e5, rng.normal(size=30)
    fit = cr.solve(build_subset_model(4), np.c_[X, X.sum(axis=1), 1.8 * X[:, 0] + 32], y)
    assert np.count_nonzero(fit.coef) == 2
    assert fit.objective == pytest.approx(cr.solve(build_subset_model(2), X, y).objective, rel=1e-9)


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("X", [np.ones((1, 3)), np.zeros((4, 2)), np.ones((4, 1))])
def test_solve_constant_columns(X, intercept):
    for y in (np.zeros(len(X)), np.arange(len(X)) + 2.0):
        fit = cr.solve(build_subset_model(2, intercept=intercept), X, y)
        assert fit.objective == pytest.approx(
            search_exhaustively(X, y, intercept=intercept)[-1], rel=1e-12, abs=1e-20
        )


@pytest.mark.parametrize("limit", ["given", "default"])
def test_solve_time_limit_is_not_certified(limit, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 24))
    y = X.sum(axis=1) + rng.normal(size=60)
    optimum = cr.solve(build_subset_model(10), X, y).objective
    monkeypatch.setattr(search, "SLICE_OPERATIONS", 20_000)
    monkeypatch.setattr(BranchAndBoundSolver, "default_time_limit", 0.0)
    with pytest.raises(cr.NotCertifiedError) as raised:
        cr.solve(build_subset_model(10), X, y, time_limit=1e-9 if limit == "given" else None)
    fit = raised.value.fit
    assert (fit.certificate.verdict, fit.certificate.basis) == ("failed", "search")
    assert np.count_nonzero(fit.coef) == 10
    assert 0 < fit.certificate.dual < optimum <= fit.objective * (1 + 1e-12)


def test_solve_time_limit_during_factorization():
    rng = np.random.default_rng(0)
    fit = cr.solve(
        build_subset_model(2),
        rng.normal(size=(5000, 4)),
        rng.normal(size=5000),
        time_limit=1e-9,
        strict=False,
    )
    assert (fit.certificate.verdict, fit.certificate.dual) == ("failed", 0)


@pytest.mark.parametrize(
    ("model", "shape", "reason"),
    [
        (build_subset_model(2), (1001, 1001), "at most 1,000,000 entries"),
        (build_subset_model(2, cr.L2(1)), (4, 1001), "at most 1,000,000 entries"),
        (build_subset_model(300), (1000, 1000), "k up to 250"),
        (build_subset_model(2, cr.L1(1)), (4, 3), "no L1"),
        (build_subset_model(2, cr.Bounds(0, math.inf)), (4, 3), "no Bounds"),
        (cr.Model(cr.Huber(1), cr.Sparsity(2)), (4, 3), "squared loss only"),
        (cr.Model(cr.Squared(), cr.L2(1)), (4, 3), "only models with Sparsity"),
    ],
)
def test_solve_unsupported_model(model, shape, reason):
    with pytest.raises(UnsupportedError, match=reason):
        cr.solve(model, sparse.eye_array(*shape), np.arange(shape[0]), solver="subset")


def test_solve_prostate_published_coef(public_data):
    table = pd.read_csv(public_data / "textbook/prostate.data", sep=r"\s+", index_col=0)
    X, train = table.iloc[:, :8], table["train"] == "T"
    X = (X - X.mean()) / X.std()
    fit = cr.solve(build_subset_model(2), X[train], table["lpsa"][train])
    assert np.r_[fit.intercept, fit.coef].round(3).tolist() == [2.477, 0.740, 0.316, 0, 0, 0, 0, 0, 0]
    assert round(np.mean((fit.predict(X[~train]) - table["lpsa"][~train]) ** 2), 3) == 0.492
    assert "the bound comes from the search" in fit.certificate.summary()


@pytest.fixture(scope="module")
def hitters(public_data):
    table = pd.read_csv(public_data / "textbook/Hitters.csv").dropna()
    X = pd.get_dummies(table.loc[:, "AtBat":].drop(columns="Salary"), drop_first=True)
    return X.to_numpy(float), table["Salary"].to_numpy()


def test_path_hitters_published_objectives(hitters):
    fits = cr.path([build_subset_model(k) for k in range(1, 20)], *hitters)
    assert [round(fit.objective) for fit in fits] == [
        *(36179679, 30646560, 29249297, 27970852, 27149899, 26194904, 25906548, 25136930, 24814051, 24500402),
        *(24387345, 24333232, 24289148, 24248660, 24235177, 24219377, 24209447, 24201837, 24200700),
    ]
    assert [np.count_nonzero(fit.coef) for fit in fits] == list(range(1, 20))


def test_certify_rejects_suboptimal_forward_selection(hitters):
    X, y = hitters
    selected, verdicts = [], []
    for k in range(1, 8):
        others = [j for j in range(19) if j not in selected]
        fits = {j: np.linalg.lstsq(np.c_[X[:, [*selected, j]], np.ones(len(y))], y) for j in others}
        selected.append(min(others, key=lambda j: fits[j][1][0]))
        coef = np.zeros(19)
        coef[selected] = fits[selected[-1]][0][:-1]
        certificate = cr.certify(build_subset_model(k), X, y, coef=coef)
        verdicts.append(certificate.verdict)
    assert verdicts == ["optimal"] * 6 + ["failed"]
    assert round(certificate.dual) == 25906548


def test_check_certified_finished_search_omits_time_limit():
    X, y = np.eye(5)[:, :3], np.arange(5.0)
    fit = cr.solve(cr.Model(cr.Squared(), cr.Sparsity(2)), X, y)
    fit.certificate.verdict = "failed"
    with pytest.raises(cr.NotCertifiedError) as raised:
        check_certified(fit, build_solver_options(1e-6))
    assert "time limit" not in str(raised.value)


def test_path_time_limit_certifies_small_sizes():
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(70, 150)), rng.normal(size=70)
    expected = [cr.solve(build_subset_model(k), X, y).objective for k in (2, 3)]
    *small, large = cr.path([build_subset_model(k) for k in (2, 3, 14)], X, y, time_limit=2, strict=False)
    assert all(fit.certificate.ok for fit in small) and not large.certificate.ok
    assert [fit.objective for fit in small] == pytest.approx(expected)


def test_grid_counts_penalized_intercept():
    X, y = make_degenerate_data("noise", np.random.default_rng(0), p=4)
    assert [
        model.strength.value for model in cr.grid(build_subset_model(1, intercept="penalized"), X, y)
    ] == [
        1,
        2,
        3,
        4,
        5,
    ]
