"""A user's loss and penalty are solved natively, certified, and run through grid, path and select."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from tests.bank import make_classification, make_regression
from tests.penalties.user_classes import Expectile, WeightedLinf

X, Y = make_regression()
FACTORS = np.array([1, 2, 0.5, 3, 1])
MODELS = {
    "expectile ridge": cr.Model(Expectile(0.8), cr.L2(3)),
    "expectile lasso": cr.Model(Expectile(0.8), cr.L1(3)),
    "weighted Linf": cr.Model(cr.Squared(), WeightedLinf(40, FACTORS)),
    "both": cr.Model(Expectile(0.8), WeightedLinf(20, FACTORS)),
}
CONIC_SOLVERS = "clarabel", "ecos", "osqp"


def solve_by_cvxpy(model, X=X, y=Y):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    penalties = sum(term.to_cvxpy(w) for term in model.regularizers)
    problem = cp.Problem(cp.Minimize(model.loss.to_cvxpy(y, X @ w + b, np.ones(len(y))) + penalties))
    return problem.solve(cp.CLARABEL), w.value, b.value


@pytest.mark.parametrize("name", MODELS)
def test_solve_is_native_and_certified(name):
    fit, (optimum, coef, _) = cr.solve(MODELS[name], X, Y), solve_by_cvxpy(MODELS[name])
    assert fit.solver not in CONIC_SOLVERS and fit.certificate.verdict == "optimal"
    assert fit.certificate.dual <= optimum * (1 + 1e-8) and fit.objective == pytest.approx(optimum, rel=1e-6)
    assert_allclose(fit.coef, coef, atol=2e-3)


@pytest.mark.parametrize("name", MODELS)
def test_certify_rejects_suboptimal_coef(name):
    optimum, coef, _ = solve_by_cvxpy(MODELS[name])
    certificate = cr.certify(MODELS[name], X, Y, coef=0.98 * coef)
    assert not certificate.ok and certificate.dual <= optimum * (1 + 1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_path_over_grid_is_native_and_certified(name):
    fits = cr.path(models := cr.grid(MODELS[name], X, Y, n=8), X, Y)
    assert all(fit.certificate.verdict == "optimal" and fit.solver not in CONIC_SOLVERS for fit in fits)
    assert [fit.lam for fit in fits] == sorted({model.strength.value for model in models}, reverse=True)
    assert fits[4].objective == pytest.approx(solve_by_cvxpy(models[4])[0], rel=1e-6)


@pytest.mark.parametrize("name", ["weighted Linf", "both"])
def test_grid_starts_where_first_weight_enters(name):
    first = cr.grid(MODELS[name], X, Y, n=8)[0]
    assert_allclose(cr.solve(first, X, Y).coef, 0, atol=1e-6)
    assert np.abs(cr.solve(first.with_strength(0.97 * first.strength.value), X, Y).coef).max() > 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_select_matches_manual_validation(name):
    models, folds = [*cr.grid(MODELS[name], X, Y, n=4)], np.arange(len(Y)) % 3
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    selection = cr.select(models, X, Y, cv=splits, metric="mse")
    errors = []
    for training, validation in splits:
        _, coef, intercept = solve_by_cvxpy(selection.model, X[training], Y[training])
        errors.append(np.mean((Y[validation] - X[validation] @ coef - intercept) ** 2))
    assert selection.error == pytest.approx(np.mean(errors), rel=1e-3) and selection.fit.certificate.ok
    assert cr.select(models, X, Y, cv=splits, metric="mse", rule="1se").index <= selection.index


@pytest.mark.parametrize("loss", [cr.Logistic(), cr.Hinge(1)], ids=repr)
def test_solve_combines_user_penalty_with_built_in_terms(loss):
    model, rows = cr.Model(loss, WeightedLinf(2, FACTORS), cr.L1(0.5)), make_classification()
    fit = cr.solve(model, *rows)
    assert fit.certificate.verdict == "optimal"
    assert fit.objective == pytest.approx(solve_by_cvxpy(model, *rows)[0], rel=1e-6)


@pytest.mark.parametrize(("lam", "built_in"), [(0, cr.L2(0)), (np.inf, cr.L2Ball(0))])
def test_solve_takes_extreme_lam(lam, built_in):
    fit, expected = (
        cr.solve(cr.Model(cr.Squared(), t), X, Y) for t in (WeightedLinf(lam, FACTORS), built_in)
    )
    assert fit.objective == pytest.approx(expected.objective)


def test_solve_reports_parameter_of_wrong_length():
    with pytest.raises(cr.InputError, match=r"(?s)WeightedLinf.*weights of shape \(5,\)"):
        cr.solve(cr.Model(cr.Squared(), WeightedLinf(1, FACTORS[:3])), X, Y)


def test_terms_compare_by_array_content():
    term = WeightedLinf(1, FACTORS)
    assert term == WeightedLinf(1.0, FACTORS.copy()) and hash(term) == hash(WeightedLinf(1, FACTORS.copy()))
    assert term != WeightedLinf(1, 2 * FACTORS) and term.path_key != WeightedLinf(1, 2 * FACTORS).path_key
    assert (
        term.with_strength(2) == WeightedLinf(2, FACTORS) and term.with_strength(2).path_key == term.path_key
    )


class PlainRidge(cr.Penalty):
    """Neither a norm nor a dataclass."""

    def __init__(self, lam):
        self.lam = lam

    def compute_value(self, w):
        return self.lam * w @ w

    def compute_prox(self, x, step):
        return x / (1 + 2 * step * self.lam)

    def compute_conjugate(self, v):
        return v @ v / (4 * self.lam)

    def to_cvxpy(self, w):
        return self.lam * cp.sum_squares(w)


def test_path_of_plain_class_matches_built_in():
    fits = cr.path(cr.grid(cr.Model(cr.Squared(), PlainRidge(1.0)), X, Y, n=5), X, Y)
    expected = cr.path([cr.Model(cr.Squared(), cr.L2(fit.lam)) for fit in fits], X, Y)
    assert_allclose([fit.objective for fit in fits], [fit.objective for fit in expected], rtol=2e-6)
    assert repr(PlainRidge(2)) == "PlainRidge(lam=2)" and fits[0].objective > 2 * fits[-1].objective


def test_with_strength_recomputes_derived_attributes():
    class DoubledRidge(PlainRidge):
        def __init__(self, lam):
            self.lam, self.doubled = lam, 2 * lam

    assert DoubledRidge(1).with_strength(3).doubled == 6


def test_with_strength_requires_constructor_argument():
    class FixedRidge(PlainRidge):
        def __init__(self):
            self.lam = 1.0

    with pytest.raises(cr.InputError, match="'lam' must be both an argument"):
        FixedRidge().with_strength(3)


def test_subclass_with_slots_is_rejected():
    with pytest.raises(TypeError, match="__slots__"):
        type("Slotted", (PlainRidge,), {"__slots__": ("lam",)})
