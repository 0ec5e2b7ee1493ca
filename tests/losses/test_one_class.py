"""The one-class SVM, whose dual variables sum to nu·n."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.svm import OneClassSVM

import convexreg as cr

KERNELS = {
    "linear": (None, {"kernel": "linear"}),
    "rbf": (cr.RBF(0.2), {"gamma": 0.2}),
    "polynomial": (cr.Polynomial(2, 0.3), {"kernel": "poly", "degree": 2, "gamma": 0.3, "coef0": 1}),
}


def make_rows(row_count=80, shift=2.0):
    return np.random.default_rng(0).normal(size=(row_count, 4)) + shift


@pytest.mark.parametrize("row_count", [80, 2000])
@pytest.mark.parametrize("nu", [0.0713, 0.5317])  # a free support vector makes the intercept unique
@pytest.mark.parametrize(("kernel", "parameters"), KERNELS.values(), ids=KERNELS)
def test_solve_matches_libsvm(kernel, parameters, nu, row_count):
    X, weights = make_rows(row_count), np.resize([1, 2.5, 1, 0.3], row_count)
    fit = cr.solve(cr.one_class_svm(nu, kernel), X, sample_weight=weights, tol=1e-9)
    reference = OneClassSVM(nu=nu, tol=1e-7, **parameters).fit(X, sample_weight=weights)
    scores, tolerance = reference.decision_function(X), 1e-4 * abs(reference.intercept_[0])
    assert fit.solver == "smo" or kernel is None
    assert fit.dual.sum() == pytest.approx(nu * weights.sum())
    assert_allclose(fit.decision_function(X), scores, atol=tolerance)
    is_clear = np.abs(scores) > tolerance
    assert_array_equal(fit.predict(X)[is_clear], reference.predict(X)[is_clear])
    assert (
        set(np.flatnonzero(scores < -tolerance))
        <= set(fit.support)
        <= set(np.flatnonzero(scores < tolerance))
    )


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.2)], ids=repr)
def test_compare_solvers_agree(kernel):
    table = cr.compare(cr.one_class_svm(0.31, kernel), make_rows()).query("verdict != 'skipped'")
    assert {"smo", "interior", "clarabel"} <= set(table.solver)
    assert (table.verdict == "optimal").all() and (table.agreement != "disagree").all()


@pytest.mark.parametrize("shift", [0, 1e4])  # at 0 the linear optimum is w = 0
@pytest.mark.parametrize("nu", [0.01, 0.3, 1])
@pytest.mark.parametrize("kernel", [None, cr.RBF(30), cr.Polynomial(2, 0.3)], ids=repr)
def test_solve_objective_matches_formula(kernel, nu, shift):
    X = make_rows(shift=shift)
    fit = cr.solve(cr.one_class_svm(nu, kernel), sparse.csr_array(X))
    expected = (
        np.maximum(-fit.decision_function(X), 0).sum() + nu * len(X) * fit.intercept + fit.weight_norm(2) / 2
    )
    assert fit.objective == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_certify_and_formulate_without_y():
    model, X = cr.one_class_svm(0.31), make_rows()
    fit = cr.solve(model, X)
    assert cr.certify(model, X, coef=fit.coef).ok and cr.certify(model, X, dual=fit.dual).ok
    assert not cr.certify(model, X, coef=1.01 * fit.coef).ok
    assert not cr.certify(model, X, coef=fit.coef, intercept=0.9 * fit.intercept).ok
    assert cr.formulate(model, X).problem.solve("CLARABEL") == pytest.approx(fit.objective, rel=1e-6)


def test_path_matches_single_fits():
    X, models = make_rows(), [cr.one_class_svm(nu, cr.RBF(0.2)) for nu in (0.11, 0.31, 0.51)]
    expected = [cr.solve(model, X).objective for model in models]
    assert [fit.objective for fit in cr.path(models, X)] == pytest.approx(expected)


def test_load_keeps_predictions(tmp_path):
    X = make_rows()
    fit = cr.solve(cr.one_class_svm(0.31, cr.RBF(0.2)), X)
    cr.save(fit, tmp_path / "model.npz")
    assert_array_equal(cr.load(tmp_path / "model.npz").predict(X + 0.1), fit.predict(X + 0.1))
    assert "max(0, −zᵢ)" in fit._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.one_class_svm(1.5), "at most 1"),
        (lambda: cr.one_class_svm(0), "nu"),
        (lambda: cr.one_class_svm().replace(intercept="none"), "requires intercept='free'"),
        (lambda: cr.one_class_svm().replace(regularizers=[cr.L1(1)]), "L2 alone"),
        (lambda: cr.select([cr.one_class_svm()], make_rows(), None), "no y to predict"),
        (lambda: cr.grid(cr.one_class_svm(), make_rows(), None), "no strength"),
        (lambda: cr.solve(cr.svm(), make_rows()), "y"),
    ],
)
def test_one_class_svm_invalid_use(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()
