"""A batch gives the fits of its members solved one at a time."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model

import convexreg as cr
from convexreg import estimators
from convexreg.certificate.row_gram import certify_row_combinations
from convexreg.driver import batch
from convexreg.model_selection.tasks import ValidationTask
from convexreg.problem.preparation import prepare_data, read_dataset
from convexreg.problem.problem import Problem
from convexreg.results.fit import Fit
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.least_squares import LeastSquaresSolver
from convexreg.solvers.smo import SmoSolver
from tests.bank import MODELS, make_data


def draw_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def solve_targets(model, X, Y, sample_weight=None, offset=None):
    dataset = read_dataset([model], X, Y[:, 0], sample_weight, offset=offset)
    return batch.solve_targets(model, prepare_data(model, dataset), Y, "auto", SolverOptions(1e-6))


@pytest.fixture
def single_problems(monkeypatch):
    """The problems that were solved one at a time."""
    problems, solve_problem = [], batch.solve_problem

    def record_problem(problem, *arguments):
        problems.append(problem)
        return solve_problem(problem, *arguments)

    monkeypatch.setattr(batch, "solve_problem", record_problem)
    return problems


# Strengths


@pytest.mark.parametrize("shape", [(60, 5), (30, 5), (30, 300)], ids=str)
@pytest.mark.parametrize(
    "name",
    [
        "ridge",
        "L2 ball",
        "kernel ridge",
        "lasso",
        "elastic net",
        "L1 ball",
        "logistic L1",
        "logistic L1 ball",
        "logistic L2",
        "huber L1",
        "svm",
        "svm, RBF",
    ],
)
def test_path_equals_single_fits_in_given_order(name, shape):
    X, y = make_data(MODELS[name], *shape)
    models = cr.grid(MODELS[name], X, y, n=24)
    np.random.default_rng(0).shuffle(models)
    fits = cr.path(models, X, y)
    assert [fit.model for fit in fits] == models
    for fit in fits[::4]:
        expected = cr.solve(fit.model, X, y)
        assert fit.objective == pytest.approx(expected.objective, rel=1e-6, abs=1e-12)
        assert fit.decision_function(X) == pytest.approx(expected.decision_function(X), abs=1e-3)
        assert fit.certificate.dual <= expected.objective * (1 + 1e-9) + 1e-12
        assert max(fit.certificate.kkt.values()) < 1e-4


def test_path_resolves_only_rejected_members_from_their_solutions():
    class PerturbedSolver(LeastSquaresSolver):
        def plan_batch(self, problems, options):
            (chunk,) = super().plan_batch(problems, options)[0]()
            chunk.coef[2] = 7.0
            return [lambda: [chunk]]

        def iterate_solutions(self, problem, options):
            warm_starts.append(options.warm_start.coef)
            return super().iterate_solutions(problem, options)

    warm_starts, models = [], [MODELS["ridge"].with_strength(lam) for lam in (8, 4, 2, 1)]
    X, y = make_data(models[0])
    assert_allclose(cr.path(models, X, y, solver=PerturbedSolver()).coef, cr.path(models, X, y).coef)
    assert_array_equal(warm_starts, np.full((1, X.shape[1]), 7.0))


# Targets


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize(
    ("name", "column_count"), [("ridge", 8), ("ridge", 90), ("lasso", 8), ("kernel ridge", 8)]
)
def test_solve_targets_equals_single_fits(name, column_count, intercept, has_offset):
    model, weights = MODELS[name].replace(intercept=intercept), np.arange(40) % 4
    X, Y, offset = (
        draw_normal(40, column_count) + 2,
        draw_normal(40, 3) + 5,
        draw_normal(40) if has_offset else None,
    )
    fits = solve_targets(model, X, Y, weights, offset)
    assert_array_equal(fits.gaps, [fit.certificate.gap for fit in fits])
    assert_allclose(fits.intercept, [fit.intercept for fit in fits])
    for fit, y in zip(fits, Y.T, strict=True):
        expected = cr.solve(model, X, y, sample_weight=weights, offset=offset)
        assert fit.objective == pytest.approx(expected.objective, rel=1e-9)
        assert fit.certificate.kkt == pytest.approx(expected.certificate.kkt, abs=1e-9)
        assert_allclose(fit.predict(X, offset=offset), expected.predict(X, offset=offset), atol=1e-8)


@pytest.mark.parametrize("intercept", ["free", "none"])
@pytest.mark.parametrize("error", [0, 1e-6, 1e-2, 1])
def test_certify_row_combinations_bounds_the_optimum(error, intercept):
    X, y, weights = draw_normal(20, 60) + 1, draw_normal(20), np.linspace(0.5, 2, 20)
    problem = Problem.from_data(MODELS["ridge"].replace(intercept=intercept), X, y, weights)
    data, optimum = problem.data, batch.solve_problem(problem, "ridge", SolverOptions(1e-6))
    residuals = data.y - data.compute_scores(optimum.solution.coef, optimum.solution.intercept)
    row_coef = weights * residuals / problem.penalty.l2 * (1 + error * draw_normal(3, 20))
    row_coef -= row_coef.sum(axis=1, keepdims=True) * data.centering_weights  # Σθ = 0 for a free intercept
    coef, intercepts = row_coef @ data.design, np.full(3, optimum.solution.intercept)
    certificates = certify_row_combinations(
        problem, row_coef, coef, intercepts, np.tile(data.y, (3, 1)), 1e-6
    )
    for certificate, w, b in zip(certificates, coef, intercepts, strict=True):
        objective = problem.compute_loss(data.compute_scores(w, b)) + problem.penalty.l2 * (w @ w)
        assert certificate.primal == pytest.approx(objective, rel=1e-12)
        assert certificate.dual <= optimum.certificate.primal and certificate.ok == (error <= 1e-6)


def test_solve_targets_underflowing_target():
    with pytest.raises(cr.InputError, match="underflow"):
        solve_targets(MODELS["ridge"], draw_normal(20, 3), draw_normal(20, 2) * [1, 1e-200])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("column_count", [8, 90])
def test_ridge_targets_share_one_factorization(column_count, fit_intercept, single_problems):
    X, Y, weights = draw_normal(40, column_count) + 2, draw_normal(40, 3) + 5, np.arange(40) % 4
    actual, expected = (
        module.Ridge(2, fit_intercept=fit_intercept).fit(X, Y, weights)
        for module in (estimators, linear_model)
    )
    assert not single_problems
    assert_allclose(actual.coef_, expected.coef_, atol=1e-9)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-9)


@pytest.mark.parametrize("alpha_per_target", [False, True])
@pytest.mark.parametrize("column_count", [8, 90])
def test_ridge_cv_targets_share_one_spectrum(column_count, alpha_per_target, monkeypatch):
    X, weights = draw_normal(40, column_count) + 2, 1 + np.arange(40) % 4
    Y = X @ draw_normal(column_count, 3) * [0, 0.1, 5] + draw_normal(40, 3)
    monkeypatch.delattr(ValidationTask, "solve_fold")
    actual, expected = (
        module.RidgeCV([0.1, 30, 3000], alpha_per_target=alpha_per_target).fit(X, Y, weights)
        for module in (estimators, linear_model)
    )
    for name in "alpha_", "best_score_", "coef_", "intercept_":
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6, atol=1e-9)


# Classes


@pytest.mark.parametrize("C", [1e-3, 1, 1e5])
@pytest.mark.parametrize("kernel", [None, cr.RBF(0.3), cr.Polynomial(2, 0.2)], ids=repr)
def test_solve_class_pairs_equal_single_fits(kernel, C, monkeypatch):
    X = draw_normal(120, 4)
    z = X @ [1, -2, 0.5, 0] + draw_normal(120)
    y, weights = np.digitize(z, np.quantile(z, [0.15, 0.5, 0.75])), np.resize([1.0, 2, 0, 1, 1], 120)
    models = [cr.svm(C, kernel), cr.svm(2 * C, kernel)]
    fits = cr.solve(models[0], X, y, sample_weight=weights), cr.path(models, X, y, sample_weight=weights)[1]
    monkeypatch.delattr(SmoSolver, "plan_batch")
    for model, fit in zip(models, fits, strict=True):
        expected = cr.solve(model, X, y, sample_weight=weights)
        assert fit.decision_function(X) == pytest.approx(expected.decision_function(X), abs=1e-4, rel=1e-4)
        assert fit.certificate.kkt.keys() == expected.certificate.kkt.keys()
        for part, expected_part in zip(fit.parts, expected.parts, strict=True):
            assert_array_equal(part.classes, expected_part.classes)
            assert_array_equal(part.predict(X), expected_part.predict(X))
            rows = np.isin(y, part.classes)
            assert not part.dual[~rows].any()
            arguments = {"dual": part.dual[rows], "intercept": part.intercept, "sample_weight": weights[rows]}
            assert cr.certify(model, X[rows], y[rows], coef=part.coef, **arguments).ok


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kernel", [None, cr.RBF(0.3)], ids=repr)
def test_solve_many_classes_in_one_batch(kernel, is_sparse, single_problems, monkeypatch):
    X, y, model = draw_normal(152, 4), np.arange(152) % 19, cr.svm(kernel=kernel)
    if is_sparse:
        X = sparse.random_array((152, 200), density=0.05, rng=0, format="csr")
    fit = cr.solve(model, X, y)
    assert len(fit.parts) - len(single_problems) > 160
    assert fit.iteration_count == sum(part.iteration_count for part in fit.parts) > 0
    monkeypatch.delattr(SmoSolver, "plan_batch")
    expected = cr.solve(model, X, y)
    assert_allclose(fit.decision_function(X), expected.decision_function(X), atol=1e-3)
    assert_array_equal([part.classes for part in fit.parts], [part.classes for part in expected.parts])


@pytest.mark.parametrize("name", ["svm", "svm, RBF", "logistic L1", "kernel logistic"])
def test_multiclass_fit_builds_parts_lazily_without_training_data(name, monkeypatch):
    model, X, y = MODELS[name], draw_normal(60, 4), np.arange(60) % 5
    data = prepare_data(model, read_dataset([model], X, y, None))
    references = weakref.ref(data), weakref.ref(data.design), weakref.ref(data.kernel_matrix)
    built, initialize = [], Fit.__init__
    with monkeypatch.context() as patch:
        patch.setattr(Fit, "__init__", lambda *args, **kwargs: built.append(initialize(*args, **kwargs)))
        (fit,) = batch.solve_models([model], data, "auto", SolverOptions(1e-6))
    del data
    gc.collect()
    assert len(built) == 1 and all(reference() is None for reference in references)
    parts = pickle.loads(pickle.dumps(fit)).parts
    assert parts[-1] is parts[len(parts) - 1] and parts[1:3] == [parts[1], parts[2]]
    assert_allclose(
        np.transpose([part.decision_function(X) for part in parts]), fit.decision_function(X), atol=1e-12
    )
    assert fit.objective == pytest.approx(sum(part.objective for part in parts))
