"""Leave-one-out as one batch gives the scores of independent fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from convexreg.driver.leave_one_out import LeftOutSolve
from convexreg.model_selection.tasks import ValidationTask
from convexreg.problem.batch import ProblemBatch
from convexreg.problem.problem import Problem
from convexreg.solvers.base import SolverOptions
from tests.bank import MODELS, make_data
from tests.model_selection.refits import assert_equals_refits, build_path, draw_weights, get_tolerance

EXCLUDED = "monotone lasso", "fused", "logistic", "quantile", "hinge L1", "hinge ball", "kernel logistic"
RIDGE = cr.Model(cr.Squared(), cr.L2(1))


def draw_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def certify_left_out_rows(model, X, y):
    batch = ProblemBatch(Problem.from_data(model, X, y).data, [model], left_out_rows=np.arange(len(y)))
    return LeftOutSolve(batch, "ridge", SolverOptions(1e-6)).is_certified


@pytest.mark.parametrize("name", [name for name in MODELS if name not in EXCLUDED])
def test_leave_one_out_equals_refits(name):
    model, folds = MODELS[name], np.arange(26)[:, None]
    X, y = make_data(model, 26)
    assert_equals_refits(build_path(model)[:2], X, y, draw_weights(26, 0), folds, get_tolerance(model))


@pytest.mark.parametrize("name", ["ridge", "lasso", "svm, RBF"])
def test_leave_one_out_shuffled_subset_of_rows(name):
    model, folds = MODELS[name], np.random.default_rng(0).permutation(26)[:20, None]
    X, y = make_data(model, 26)
    assert_equals_refits(build_path(model), X, y, draw_weights(26, 0), folds, get_tolerance(model))


def test_leave_one_out_path_with_several_solvers():
    models = [cr.Model(cr.Squared(), cr.L1Ball(budget)) for budget in (0, 0.5, 2)]
    models += [cr.Model(cr.Squared(), cr.L1(lam)) for lam in (0, 3, 10)]
    assert_equals_refits(models, *make_data(RIDGE, 26), np.ones(26), np.arange(26)[:, None], 1e-8)


@pytest.mark.parametrize(
    "name",
    [
        "ridge",
        "L2 ball",
        "kernel ridge",
        "kernel ball",
        "lasso",
        "lasso with factors",
        "L1 ball",
        "nonnegative",
        "svm, RBF",
        "svr, RBF",
    ],
)
def test_leave_one_out_refits_no_row(name, monkeypatch):
    monkeypatch.delattr(ValidationTask, "solve_fold")
    model = MODELS[name]
    assert cr.select(build_path(model), *make_data(model), cv=cr.LeaveOneOut()).table.certified.all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kernel", [None, cr.RBF(0.3)], ids=repr)
def test_leave_one_out_without_free_support_vector(kernel, seed):
    model = cr.Model(cr.EpsilonInsensitive(0.5, 0.1), cr.L2(0.5), kernel=kernel)
    X, y = make_data(model, 17, 3, seed)
    assert_equals_refits([model], X, 3 * y, np.ones(17), np.arange(17)[:, None], 1e-6)


def test_leave_one_out_unpenalized_zero_column():
    rng = np.random.default_rng(0)
    X = np.c_[np.zeros(30), rng.normal(size=(30, 2))]
    y = X[:, 1] + rng.normal(size=30)
    actual = cr.select([cr.Model(cr.Squared(), cr.L1(3, factors=[0, 1, 1]))], X, y, cv=cr.LeaveOneOut())
    expected = cr.select([cr.Model(cr.Squared(), cr.L1(3))], X[:, 1:], y, cv=cr.LeaveOneOut())
    assert_allclose(actual.predictions, expected.predictions, atol=1e-6)


@pytest.mark.parametrize("intercept", ["free", "none"])
@pytest.mark.parametrize("variant", ["large column", "duplicate row"])
def test_leave_one_out_ill_conditioned_wide_data_refits_no_row(variant, intercept, monkeypatch):
    X, y, weights = 1000 * draw_normal(30, 220), draw_normal(30), np.linspace(1, 2, 30)
    if variant == "large column":
        X[:, 0] *= 1e4
    else:
        X[1] = X[0]
    model = RIDGE.replace(intercept=intercept)
    fits = [cr.solve(model, X, y, sample_weight=np.where(np.arange(30) == i, 0, weights)) for i in range(30)]
    monkeypatch.delattr(ValidationTask, "solve_fold")
    selection = cr.select([model], X, y, cv=cr.LeaveOneOut(), sample_weight=weights)
    assert_allclose(selection.predictions, [fit.predict(X)[i] for i, fit in enumerate(fits)], atol=1e-6)


def test_leave_one_out_one_column_fewer_than_rows():
    X, y, model = (
        draw_normal(10, 9) * np.r_[1e6, np.ones(8)],
        draw_normal(10),
        RIDGE.replace(intercept="none"),
    )
    expected = [cr.solve(model, np.delete(X, i, 0), np.delete(y, i)).predict(X)[i] for i in range(10)]
    assert_allclose(cr.select([model], X, y, cv=cr.LeaveOneOut()).predictions, expected, atol=1e-6)


def test_leave_one_out_duplicate_row_is_scale_invariant():
    X, y = draw_normal(10, 30)[[0, *range(9)]], draw_normal(10)
    small, large = (cr.select([RIDGE], X * scale, y, cv=cr.LeaveOneOut()).error for scale in (1e3, 1e7))
    assert large == pytest.approx(small, rel=1e-5)


@pytest.mark.parametrize(("shape", "scale_ratio"), [((200, 140), 1), ((60, 5), 1e5), ((20, 40), 1)])
def test_left_out_solve_rejects_inaccurate_spectrum(shape, scale_ratio, monkeypatch):
    model, (X, y) = RIDGE.with_strength(1e-3), make_data(RIDGE, *shape)
    X, y = X * np.geomspace(1, scale_ratio, shape[1]), 1e4 * y
    assert certify_left_out_rows(model, X, y).all()

    def perturb(decompose):
        def run(*arguments, **options):
            *factors, vectors = decompose(*arguments, **options)
            columns, values = vectors if len(factors) == 1 else vectors.T, factors[-1]
            columns[:, 0] += 3e-3 * columns[:, -2] * (values[0] / values[-2]) ** (0.5 * len(factors))
            return *factors, vectors

        return run

    monkeypatch.setattr(np.linalg, "eigh", perturb(np.linalg.eigh))
    monkeypatch.setattr(np.linalg, "svd", perturb(np.linalg.svd))
    assert not certify_left_out_rows(model, X, y).any()


@pytest.mark.parametrize(("left", "right"), [(1, 1), (1 + 1e-9, 1), (1 / (1 + 1e-9), 1 + 1e-9)])
def test_left_out_solve_rejects_scaled_singular_vectors(left, right, monkeypatch):
    (X, y), svd = make_data(RIDGE, 20, 40), np.linalg.svd

    def perturb_svd(A, **options):
        V, sigma, Qt = svd(A, **options)
        return left * V, sigma, right * Qt

    monkeypatch.setattr(np.linalg, "svd", perturb_svd)
    assert certify_left_out_rows(RIDGE, X * np.r_[1e7, np.ones(39)], y).all() == (left == 1)
