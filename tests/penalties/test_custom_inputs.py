"""Custom terms over b, z and the rows, with helper variables, a strength and any cone."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convexreg as cr
from tests.bank import make_classification, make_regression

X, Y = make_regression(p=6)
FAR_X, FAR_Y = X + 1e3 * np.arange(6), Y + 1e4  # that preparation would centre


def fit_terms(*terms, X=X, y=Y, solver="auto", **options):
    return cr.solve(cr.Model(cr.Squared(), *terms, **options), X, y, solver=solver)


def solve_by_cvxpy(penalty=lambda w, b, z: 0, constraints=lambda w, b, z: [], X=X, y=Y):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    z = X @ w + b
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - z) + penalty(w, b, z)), constraints(w, b, z))
    problem.solve(cp.CLARABEL)
    return problem


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(("rows", "y"), [(X, Y), (FAR_X, FAR_Y)], ids=["near", "far"])
def test_solve_constrains_scores_and_gives_multipliers(rows, y, solver):
    upper = cr.Custom(constraints=lambda w, z, y: [z >= y - 0.3, cp.sum(w) == 1], name="upper")
    fit = fit_terms(upper, X=rows, y=y, solver=solver)
    expected = solve_by_cvxpy(constraints=lambda w, b, z: [z >= Y - 0.3, cp.sum(w) == 1])
    assert fit.certificate.verdict == "optimal" and fit.objective == pytest.approx(expected.value, rel=2e-6)
    assert (fit.predict(rows) >= y - 0.3 - 1e-5).all() and list(fit.constraint_multipliers) == ["upper"]
    for multipliers, constraint in zip(
        fit.constraint_multipliers["upper"], expected.constraints, strict=True
    ):
        assert_allclose(multipliers, constraint.dual_value, rtol=1e-3, atol=1e-2)
    assert (
        "upper constraints" in str(fit.model) and "primal feasibility (upper 1)" in fit.certificate.conditions
    )


@pytest.mark.parametrize("intercept", ["free", "penalized"])
def test_solve_reads_intercept_in_input_units(intercept):
    fit = fit_terms(cr.Custom(constraints=lambda w, b: [b == 7]), X=X + 200, intercept=intercept)
    expected = fit_terms(X=X + 200, y=Y - 7, intercept="none")
    assert fit.intercept == pytest.approx(7, abs=1e-4) and fit.objective == pytest.approx(expected.objective)


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_solve_passes_rows_after_feature_steps(convert, intercept):
    calls, weights = [], np.resize([1.0, 0.0, 3.0], len(Y))

    def record_inputs(w, b, z, X, y, sample_weight):
        calls.append((X, y, sample_weight))
        return cp.sum_squares(z - X @ w - b) + cp.sum_squares(w)

    model = cr.Model(cr.Huber(1), cr.Custom(record_inputs), features=cr.Monomials(1), intercept=intercept)
    y, offset = np.r_[1e9, FAR_Y[1:]], np.linspace(0, 1, len(Y))
    cr.certify(model, convert(FAR_X), y, sample_weight=weights, coef=np.zeros(6), intercept=0, offset=offset)
    assert calls
    for rows, targets, sample_weight in calls:
        assert_allclose(sparse.csr_array(rows).toarray(), FAR_X[weights > 0], rtol=1e-12, atol=1e-12)
        assert np.array_equal(targets, y[weights > 0]) and np.array_equal(sample_weight, weights[weights > 0])


def test_solve_includes_offset_in_scores():
    offset, term = np.linspace(0, 3, len(Y)), cr.Custom(lambda w, z, y: 5 * cp.norm1(y - z))
    fit = cr.solve(cr.Model(cr.Squared(), term), X, Y, offset=offset)
    assert fit.objective == pytest.approx(fit_terms(term, y=Y - offset).objective, rel=2e-6)


def test_solve_passes_classes_as_signs():
    rows, y = make_classification()
    hinge = cr.Custom(lambda w, z, y: cp.sum(cp.pos(1 - cp.multiply(y, z))), lam=2)
    fit = cr.solve(cr.Model(cr.Hinge(1), cr.L2(0.5), hinge), rows, np.where(y > 0, "yes", "no"))
    assert fit.objective == pytest.approx(cr.solve(cr.svm(3), rows, y).objective, rel=2e-6)


def test_custom_keeps_default_argument_named_like_input():
    fit = fit_terms(cr.Custom(constraints=lambda w, b=0.25: [w <= b]))
    assert fit.coef.max() == pytest.approx(0.25, rel=1e-5)


@pytest.mark.parametrize("cv", [cr.VFold(3), cr.LeaveOneOut()], ids=repr)
def test_select_passes_each_fold_its_own_rows(cv):
    rows, y = X[:12, :2], Y[:12]
    doubled = cr.Custom(lambda w, z, y: cp.sum_squares(y - z))
    result = cr.select([cr.Model(cr.Squared(), cr.L2(8), doubled)], rows, y, cv=cv)
    expected = cr.select([cr.Model(cr.Squared(), cr.L2(4))], rows, y, cv=cv)
    assert result.error == pytest.approx(expected.error, rel=1e-3)


def build_epigraph(w):
    t = cp.Variable(w.size)
    return cp.sum(t), [w <= t, -w <= t]


POSITIVE, NEGATIVE = cp.Variable(6, nonneg=True), cp.Variable(6, nonneg=True)
LASSOS = {
    "pair": cr.Custom(build_epigraph, lam=20),
    "shared": cr.Custom(lambda w: cp.sum(POSITIVE + NEGATIVE), lambda w: [w == POSITIVE - NEGATIVE], lam=20),
}


@pytest.mark.parametrize("name", LASSOS)
def test_solve_minimizes_over_helper_variables(name):
    fit, expected = fit_terms(LASSOS[name]), fit_terms(cr.L1(20))
    assert fit.certificate.verdict == "optimal" and fit.objective == pytest.approx(
        expected.objective, rel=2e-6
    )
    assert cr.certify(fit.model, X, Y, coef=expected.coef).ok
    wrong, reference = (cr.certify(each.model, X, Y, coef=0.9 * expected.coef) for each in (fit, expected))
    assert not wrong.ok and wrong.primal == pytest.approx(reference.primal, rel=1e-8)
    assert POSITIVE.value is None


def test_certify_rejects_coef_without_feasible_helper():
    model = cr.Model(cr.Squared(), cr.Custom(constraints=lambda w: [w <= (t := cp.Variable()), t <= 0.5]))
    assert not cr.certify(model, X, Y, coef=fit_terms().coef).ok
    assert cr.certify(model, X, Y, coef=fit_terms(cr.Bounds(upper=0.5)).coef + 1e-10).ok


def test_grid_varies_lam():
    models = cr.grid(cr.Model(cr.Squared(), cr.Custom(cp.norm1, name="lasso")), X, Y, n=6)
    lams = [model.strength.value for model in models]
    fits, expected = (
        cr.path(models, X, Y),
        cr.path([cr.Model(cr.Squared(), cr.L1(lam)) for lam in lams], X, Y),
    )
    assert_allclose([fit.objective for fit in fits], [fit.objective for fit in expected], rtol=2e-6)
    assert [fit.lam for fit in fits] == lams == sorted(lams, reverse=True)
    assert np.abs(expected[0].coef).max() < 0.1 and np.count_nonzero(expected[-1].coef) >= 4


def test_select_ranks_equal_lambdas_by_lam():
    lams = [1.0, 20.0, 300.0, 8.0]
    models = [cr.Model(cr.Squared(), cr.Custom(lambda w: cp.norm1(w), lam=lam)) for lam in lams]
    lassos = [cr.Model(cr.Squared(), cr.L1(lam)) for lam in lams]
    result, expected = (cr.select(each, X, Y, cv=cr.VFold(3), rule="1se") for each in (models, lassos))
    assert result.index == expected.index != cr.select(lassos, X, Y, cv=cr.VFold(3)).index


def to_matrix(w):
    return cp.reshape(w, (2, 3), order="C")


def to_symmetric(w):
    return cp.bmat([[w[0], w[1]], [w[1], w[2]]])


CONES = {
    "log": {"penalty": lambda w, b, z: -5 * cp.sum(cp.log(w))},
    "entropy": {
        "penalty": lambda w, b, z: -cp.sum(cp.entr(w)),
        "constraints": lambda w, b, z: [cp.sum(w) == 1],
    },
    "log_sum_exp": {"penalty": lambda w, b, z: 20 * cp.log_sum_exp(5 * w)},
    "inactive": {"constraints": lambda w, b, z: [cp.log_sum_exp(w) <= 100]},
    "scores": {"penalty": lambda w, b, z: cp.sum(cp.logistic(z))},
    "power": {"penalty": lambda w, b, z: 9 * cp.sum(cp.power(cp.abs(w), 1.4999, approx=False))},
    "p-norm": {"penalty": lambda w, b, z: 30 * cp.pnorm(w, 1.7, approx=False)},
    "nuclear": {"penalty": lambda w, b, z: 80 * cp.normNuc(to_matrix(w))},
    "spectral": {"constraints": lambda w, b, z: [cp.sigma_max(to_matrix(w)) <= 1]},
    "semidefinite": {"constraints": lambda w, b, z: [to_symmetric(w) >> 0]},
    "log_det": {"penalty": lambda w, b, z: -cp.log_det(to_symmetric(w))},
}


@pytest.mark.parametrize("name", CONES)
def test_solve_proves_gap_on_any_cone(name):
    fit, optimum = fit_terms(cr.Custom(**CONES[name])), solve_by_cvxpy(**CONES[name]).solution.opt_val
    assert fit.certificate.verdict == "optimal" and fit.certificate.dual <= optimum * (1 + 1e-7)
    assert fit.objective == pytest.approx(optimum, rel=2e-6)
    wrong = cr.certify(fit.model, X, Y, coef=0.9 * fit.coef)
    assert not wrong.ok and wrong.dual <= optimum * (1 + 1e-7)


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e4, 1), (1, 1e5), (1, 1e-5)])
def test_solve_with_helpers_is_independent_of_units(x_scale, y_scale):
    fit = fit_terms(cr.Custom(build_epigraph, lam=20 * x_scale * y_scale), X=x_scale * X, y=y_scale * Y)
    assert fit.certificate.verdict == "optimal"
    assert fit.objective / y_scale**2 == pytest.approx(fit_terms(cr.L1(20)).objective, rel=2e-6)


def test_solve_rejects_term_that_ignores_w():
    other = cp.Variable(6, name="other")
    with pytest.raises(cr.InputError, match=r"only the cvxpy variables \['other'\]"):
        fit_terms(cr.Custom(constraints=lambda w: [other >= 0]))


def test_solve_rejects_discrete_helper():
    with pytest.raises(cr.InputError, match="discrete"):
        fit_terms(cr.Custom(constraints=lambda w: [w <= cp.Variable(integer=True)]))


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("lam must be", {"penalty": cp.norm1, "lam": -1}),
        ("penalty=None", {"constraints": lambda w: [w >= 0], "lam": 2}),
        ("name must be", {"penalty": cp.norm1, "name": 3}),
    ],
)
def test_custom_rejects_invalid_argument(message, arguments):
    with pytest.raises(cr.InputError, match=message):
        cr.Custom(**arguments)
