"""Losses defined outside the package, of which the certificate may assume nothing."""

import math
from dataclasses import dataclass

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy
from sklearn.linear_model import PoissonRegressor

import convexreg as cr
from convexreg.certificate.check import compute_certificate
from convexreg.losses.base import BoxLoss, Loss
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from tests.bank import make_regression
from tests.certificate.helpers import ALL_ROUTES, TOL, certify_by_sums

X, Y = make_regression()
POSITIVE_Y = np.exp(Y / 4) * 50


@dataclass(frozen=True)
class ExpandedSquare(Loss):
    """(y − z)² − y² + constant"""

    constant: float = 0.0
    is_smooth = True

    def format_formula(self):
        return "Σ zᵢ² − 2yᵢzᵢ"

    def compute_value(self, y, z):
        return z * z - 2 * y * z + self.constant

    def compute_negative_gradient(self, y, z):
        return 2 * (y - z)

    def compute_hessian_diagonal(self, y, z):
        return np.full_like(z, 2.0)

    def get_dual_bounds(self, y):
        return -math.inf, math.inf

    def compute_dual_value(self, y, a):
        return a * y - a * a / 4 - y * y + self.constant

    def to_cvxpy(self, y, z, s):
        return s @ (cp.square(z) - 2 * cp.multiply(y, z) + self.constant)


@dataclass(frozen=True)
class Poisson(Loss):
    is_smooth = True

    def format_formula(self):
        return "Σ exp(zᵢ) − yᵢzᵢ"

    def compute_value(self, y, z):
        return np.exp(np.minimum(z, 300)) - y * z

    def compute_negative_gradient(self, y, z):
        return y - np.exp(np.minimum(z, 300))

    def compute_hessian_diagonal(self, y, z):
        return np.exp(np.minimum(z, 300))

    def get_dual_bounds(self, y):
        return -math.inf, y

    def compute_dual_value(self, y, a):
        return y - a - xlogy(y - a, y - a)

    def to_cvxpy(self, y, z, s):
        return s @ (cp.exp(z) - cp.multiply(y, z))


@dataclass(frozen=True)
class RelativeError(BoxLoss):
    def format_formula(self):
        return "Σ |yᵢ − zᵢ|/|yᵢ|"

    def get_dual_bounds(self, y):
        return -1 / np.abs(y), 1 / np.abs(y)

    def to_cvxpy(self, y, z, s):
        return (s / np.abs(y)) @ cp.abs(y - z)


@dataclass(frozen=True)
class Tilted(BoxLoss):
    """max(r, 2r) has no lower bound, so zero is outside its dual domain."""

    def format_formula(self):
        return "Σ max(rᵢ, 2rᵢ)"

    def get_dual_bounds(self, y):
        return 1.0, 2.0

    def to_cvxpy(self, y, z, s):
        return s @ cp.maximum(y - z, 2 * (y - z))


def solve_directly(loss, y, penalty, has_intercept=True):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    objective = loss.to_cvxpy(y, X @ w + (b if has_intercept else 0), np.ones(len(y))) + penalty(w)
    return cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)


def test_loss_defaults_assume_nothing():
    for loss in ExpandedSquare(), RelativeError():
        assert (loss.lower_bound, loss.is_translation_invariant) == (-math.inf, False)


@ALL_ROUTES
@pytest.mark.parametrize("constant", [0, -1e3, 1e6])
@pytest.mark.parametrize("term", [cr.L2(2), cr.L1(30), cr.L2Ball(1)], ids=repr)
def test_certify_signed_objective(certify, constant, term):
    best = cr.solve(cr.Model(cr.Squared(), term, intercept="none"), X, Y, tol=1e-10)
    optimum = best.objective - Y @ Y + len(Y) * constant
    problem = Problem.from_data(cr.Model(ExpandedSquare(constant), term, intercept="none"), X, Y)
    assert certify(problem, Solution(best.coef), TOL).primal == pytest.approx(optimum, rel=1e-12)
    assert certify(problem, Solution(best.coef), TOL).ok
    for fraction in 0, 0.5, 0.98:
        certificate = certify(problem, Solution(fraction * best.coef), TOL)
        assert not certificate.ok and certificate.dual <= optimum + 1e-6


@ALL_ROUTES
def test_certify_constant_absorbs_objective(certify):
    problem = Problem.from_data(cr.Model(ExpandedSquare(2.0**80), cr.L2(2), intercept="none"), X, Y)
    certificate = certify(problem, Solution(np.zeros(5)), TOL)
    assert not certificate.ok


@pytest.mark.parametrize("intercept", ["free", "none", "penalized"])
@pytest.mark.parametrize(
    ("terms", "kernel"),
    [
        ([], None),
        ([cr.L2(2)], None),
        ([cr.L1(30)], None),
        ([cr.L1(1e5)], None),
        ([cr.L1Ball(2)], None),
        ([cr.L2(2)], cr.RBF(0.1)),
        ([cr.L2Ball(9)], cr.RBF(0.1)),
        ([cr.Custom(constraints=lambda w: [cp.diff(w) <= 0])], None),
    ],
    ids=repr,
)
def test_solve_matches_squared_loss(terms, kernel, intercept):
    expected = cr.solve(cr.Model(cr.Squared(), *terms, kernel=kernel, intercept=intercept), X, Y)
    fit = cr.solve(expected.model.replace(loss=ExpandedSquare()), X, Y)
    assert fit.objective + Y @ Y == pytest.approx(expected.objective, rel=1e-5)
    assert_allclose(fit.predict(X), expected.predict(X), atol=0.01)


def test_solve_exact_fit_with_cancelling_terms():
    coef = np.array([0.3, -0.7, 0.1, 1.1, 0.9])
    assert_allclose(cr.solve(cr.Model(ExpandedSquare()), X, X @ coef + 3).coef, coef, atol=1e-6)


@pytest.mark.parametrize("cv", [cr.VFold(4), cr.LeaveOneOut()], ids=repr)
def test_select_matches_squared_loss(cv):
    expected, result = (
        cr.select([cr.Model(loss, cr.L1(lam)) for lam in (300, 30, 3)], X, Y, cv=cv, metric="mse")
        for loss in (cr.Squared(), ExpandedSquare())
    )
    assert result.index == expected.index and result.error == pytest.approx(expected.error, rel=1e-4)


@pytest.mark.parametrize("uses_dask", [False, True])
def test_solve_poisson_matches_scikit_learn(uses_dask):
    counts = np.random.default_rng(0).poisson(200 * np.exp(Y / 60)).astype(float)
    expected = PoissonRegressor(alpha=2 * 50 / len(Y), solver="newton-cholesky", tol=1e-12).fit(X, counts)
    rows = (da.from_array(X, (20, 5)), da.from_array(counts, 20)) if uses_dask else (X, counts)
    fit = cr.solve(cr.Model(Poisson(), cr.L2(50)), *rows)
    assert_allclose([*fit.coef, fit.intercept], [*expected.coef_, expected.intercept_], atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "interior", "clarabel", "dask"])
def test_solve_relative_error_keeps_targets(solver):
    y, model = POSITIVE_Y + 2000, cr.Model(RelativeError(), cr.L2(1e-5))
    if solver == "dask":
        fit = cr.solve(model, da.from_array(X, (20, 5)), da.from_array(y, 20))
    else:
        fit = cr.solve(model, X, y, solver=solver)
    expected = solve_directly(model.loss, y, lambda w: 1e-5 * cp.sum_squares(w))
    assert fit.objective == pytest.approx(expected, rel=1e-5)
    assert fit.objective == pytest.approx(np.abs(1 - fit.predict(X) / y).sum() + 1e-5 * fit.coef @ fit.coef)


def test_path_relative_error_keeps_targets():
    fits = cr.path([cr.Model(cr.Squared()), cr.Model(RelativeError())], X, POSITIVE_Y)
    assert fits[1].objective == pytest.approx(solve_directly(RelativeError(), POSITIVE_Y, lambda w: 0))


def test_certify_relative_error_tiny_target():
    model = cr.Model(RelativeError(), intercept="none")
    assert not cr.certify(model, np.eye(2), [1, 1e-20], coef=[1, 0]).ok


def test_certify_dual_scaled_out_of_domain():
    model = cr.Model(Tilted(), cr.L2(20), intercept="none")
    optimum = solve_directly(model.loss, -np.abs(Y), lambda w: 20 * cp.sum_squares(w), has_intercept=False)
    assert cr.solve(model, X, -np.abs(Y)).objective == pytest.approx(optimum, rel=1e-6) and optimum < 0
    for certify in compute_certificate, certify_by_sums:
        assert certify(Problem.from_data(model, X, -np.abs(Y)), Solution(np.zeros(5)), TOL).dual <= optimum


def test_subclass_inherits_no_declaration():
    class RelativeQuantile(cr.Quantile):
        get_dual_bounds, to_cvxpy = RelativeError.get_dual_bounds, RelativeError.to_cvxpy

    fit = cr.solve(cr.Model(RelativeQuantile(0.5)), X, POSITIVE_Y)
    assert fit.objective == pytest.approx(solve_directly(RelativeError(), POSITIVE_Y, lambda w: 0))


def test_subclass_redefines_hard_coded_formula():
    class OneSided(cr.Squared):
        def get_dual_bounds(self, y):
            return 0.0, math.inf

    with pytest.raises(cr.InputError, match="OneSided redefines the function of Squared"):
        cr.Model(OneSided())


@pytest.mark.parametrize("constant", [1e9, -1e9, 1e25])
def test_certify_constant_in_custom_penalty(constant):
    best = cr.solve(cr.Model(cr.Squared(), cr.L1(20)), X, Y)
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: 20 * cp.norm1(w) + constant))
    problem = Problem.from_data(model, X, Y)
    assert not compute_certificate(problem, Solution(np.zeros(5)), TOL).ok
    assert not cr.certify(model, X, Y, coef=0.9 * best.coef).ok
    assert cr.certify(model, X, Y, coef=best.coef).ok == (constant < 1e20)


def test_certify_custom_penalty_below_zero():
    model = cr.Model(cr.Hinge(1), cr.Custom(lambda w: 2 - w[0], lambda w: [w <= 5]), intercept="none")
    assert not cr.certify(model, [1, -1], [1, -1], coef=[2]).ok
    zero_multipliers = Solution(np.array([2.0]), conic_multipliers=np.zeros(1))
    assert not compute_certificate(Problem.from_data(model, [1, -1], [1, -1]), zero_multipliers, TOL).ok


@dataclass(frozen=True)
class AbsoluteGain(BoxLoss):
    """|y − z| − |y|, which is zero at w = 0 and negative at the optimum."""

    def format_formula(self):
        return "Σ |yᵢ − zᵢ| − |yᵢ|"

    def get_dual_bounds(self, y):
        return -1.0, 1.0

    def compute_value(self, y, z):
        return np.abs(y - z) - np.abs(y)

    def compute_dual_value(self, y, a):
        return a * y - np.abs(y)

    def to_cvxpy(self, y, z, s):
        return s @ (cp.abs(y - z) - np.abs(y))


@pytest.mark.parametrize(
    ("term", "kernel", "uses_dask"),
    [
        (cr.L1(4), None, False),
        (cr.L2(4), None, False),
        (cr.L2(4), None, True),
        (cr.L2(1), cr.RBF(0.1), False),
    ],
    ids=repr,
)
def test_solve_negative_nonsmooth_loss(term, kernel, uses_dask):
    expected = cr.solve(cr.Model(cr.EpsilonInsensitive(0, 1), term, kernel=kernel), X, Y)
    rows = (da.from_array(X, (20, 5)), da.from_array(Y, 20)) if uses_dask else (X, Y)
    fit = cr.solve(expected.model.replace(loss=AbsoluteGain()), *rows)
    assert fit.objective + np.abs(Y).sum() == pytest.approx(expected.objective, rel=1e-5)
    assert not cr.certify(fit.model, X, Y, coef=np.zeros(60 if kernel else 5), intercept=0).ok


@dataclass(frozen=True)
class PseudoHuber(Loss):
    """√(1 + r²) − 1 + constant, for a nonnegative constant"""

    constant: float = 0.0
    is_smooth = True
    lower_bound = 0.0

    def format_formula(self):
        return "Σ √(1 + rᵢ²)"

    def compute_value(self, y, z):
        return np.hypot(1, y - z) - 1 + self.constant

    def compute_negative_gradient(self, y, z):
        return (y - z) / np.hypot(1, y - z)

    def compute_hessian_diagonal(self, y, z):
        return np.hypot(1, y - z) ** -3

    def get_dual_bounds(self, y):
        return -1.0, 1.0

    def compute_dual_value(self, y, a):
        return a * y + np.sqrt(np.maximum(1 - a * a, 0)) - 1 + self.constant

    def to_cvxpy(self, y, z, s):
        return s @ (cp.norm(cp.vstack([np.ones(len(y)), y - z]), axis=0) - 1 + self.constant)


def solve_pseudo_huber(y):
    w = cp.Variable(X.shape[1])
    objective = PseudoHuber().to_cvxpy(y, X @ w, np.ones(len(y))) + cp.sum_squares(w)
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL, tol_gap_rel=1e-12, tol_gap_abs=1e-12)
    return w.value


@ALL_ROUTES
@pytest.mark.parametrize(("constant", "first_target"), [(1e8, 0), (0, 1e9), (0, 1e30), (1, 1e16)])
def test_certify_constant_in_nonnegative_loss(certify, constant, first_target):
    model = cr.Model(PseudoHuber(constant), cr.L2(1), intercept="none")
    problem = Problem.from_data(model, X, np.r_[first_target, Y[1:]])
    certificate = certify(
        problem, Solution(0.8 * solve_pseudo_huber(np.r_[min(first_target, 1e3), Y[1:]])), TOL
    )
    assert not certificate.ok


@pytest.mark.parametrize(("constant", "first_target"), [(1e8, 0), (0, 1e9)])
def test_solve_constant_in_nonnegative_loss(constant, first_target):
    fit = cr.solve(cr.Model(PseudoHuber(constant), cr.L2(1), intercept="none"), X, np.r_[first_target, Y[1:]])
    assert_allclose(fit.coef, solve_pseudo_huber(np.r_[min(first_target, 1e3), Y[1:]]), atol=2e-3)


@pytest.mark.parametrize("loss", [ExpandedSquare(), PseudoHuber(1)], ids=repr)
@pytest.mark.parametrize("offset", [1e8, 1e15])
def test_certify_zero_coef_under_large_mean_of_y(loss, offset):
    assert not cr.certify(cr.Model(loss, cr.L2(1)), X, Y + offset, coef=np.zeros(5)).ok


def test_certify_constant_in_unbounded_loss():
    class RaisedTilted(Tilted):
        def compute_value(self, y, z):
            return super().compute_value(y, z) + 1e8

        def compute_dual_value(self, y, a):
            return a * y + 1e8

    best = cr.solve(cr.Model(Tilted(), cr.L2(20), intercept="none"), X, Y, tol=1e-9)
    model = best.model.replace(loss=RaisedTilted())
    assert cr.certify(model, X, Y, coef=best.coef, dual=best.dual).ok
    assert not cr.certify(model, X, Y, coef=0.9 * best.coef, dual=best.dual).ok


def test_solve_dask_outlier_under_negative_loss():
    expected = cr.solve(cr.Model(cr.EpsilonInsensitive(0, 1), cr.L2(1)), X, np.r_[100, Y[1:]])
    rows = da.from_array(X, (20, 5)), da.from_array(np.r_[1e8, Y[1:]], 20)
    assert_allclose(cr.solve(cr.Model(AbsoluteGain(), cr.L2(1)), *rows).coef, expected.coef, atol=2e-3)


@dataclass(frozen=True)
class HardTube(BoxLoss):
    """The constraint |y − z| ≤ epsilon"""

    epsilon: float = 3.0

    def format_formula(self):
        return "0"

    def get_dual_bounds(self, y):
        return -math.inf, math.inf

    def to_cvxpy(self, y, z, s):
        return cp.transforms.indicator([cp.abs(y - z) <= self.epsilon])


@pytest.mark.parametrize("offset", [0, 1e8])
def test_certify_violated_score_constraint(offset):
    model = cr.Model(HardTube(), cr.L2(1))
    certificate = cr.certify(model, X, Y + offset, coef=np.zeros(5), intercept=offset, dual=0 * Y)
    assert not certificate.ok and "primal feasibility (scores)" in certificate.summary()


def test_solve_score_constraint_in_memory_only():
    model, w, b = cr.Model(HardTube(), cr.L2(1)), cp.Variable(5), cp.Variable()
    expected = cp.Problem(cp.Minimize(cp.sum_squares(w)), [cp.abs(Y - X @ w - b) <= 3]).solve(cp.CLARABEL)
    assert cr.solve(model, X, Y).objective == pytest.approx(expected, rel=1e-5)
    with pytest.raises(cr.UnsupportedError, match="constrains the scores"):
        cr.solve(model, da.from_array(X, (20, 5)), da.from_array(Y, 20))


@dataclass(frozen=True)
class Linex(Loss):
    """exp(r) − r − 1 + constant, for r = y − z. At z = 0 it can exceed the optimum by any factor."""

    constant: float = 0.0
    is_smooth = True

    def compute_value(self, y, z):
        return np.expm1(y - z) - (y - z) + self.constant

    def compute_negative_gradient(self, y, z):
        return np.expm1(y - z)

    def compute_hessian_diagonal(self, y, z):
        return np.exp(y - z)

    def get_dual_bounds(self, y):
        return -1.0, math.inf

    def compute_dual_value(self, y, a):
        return a * y + a - xlogy(1 + a, 1 + a) + self.constant

    def to_cvxpy(self, y, z, s):
        return s @ (cp.exp(y - z) - (y - z) - 1 + self.constant)


@ALL_ROUTES
@pytest.mark.parametrize("constant", [0, 1])
@pytest.mark.parametrize("scale", [60, 1e9])
def test_certify_loss_that_grows_exponentially(certify, constant, scale):
    y = scale * X[:, 0]
    problem = Problem.from_data(cr.Model(Linex(constant), cr.L2(1e-3 / scale**2), intercept="none"), X, y)
    with np.errstate(over="ignore", invalid="ignore"):
        assert not certify(problem, Solution(np.array([scale, 0.1, 0, 0, 0])), TOL).ok
