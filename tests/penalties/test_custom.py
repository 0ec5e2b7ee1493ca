"""What users put in a Custom term: parameters, infinite limits, domains, and mistakes."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr
from tests.bank import make_regression

X, Y = make_regression()


def fit_terms(*terms, **options):
    return cr.solve(cr.Model(cr.Squared(), *terms, **options), X, Y)


@pytest.mark.filterwarnings("error")
def test_solve_reads_parameter_each_time():
    root = cp.Parameter(nonneg=True)
    ridge = cr.Custom(lambda w: root * root * cp.sum_squares(w))
    for root.value in 1.0, 6.0:
        fit = fit_terms(ridge)
        assert fit.certificate.verdict == "optimal"
        assert fit.objective == pytest.approx(fit_terms(cr.L2(root.value**2)).objective)


@pytest.mark.filterwarnings("error")
def test_solve_ignores_infinite_bound():
    upper = np.array([np.inf, 0.1, np.inf, 0.1, 0.1])
    fit = fit_terms(cr.Custom(constraints=lambda w: [w <= upper]))
    assert fit.certificate.verdict == "optimal"
    assert_allclose(fit.coef, fit_terms(cr.Bounds(-np.inf, upper)).coef, atol=1e-4)


def test_solve_accepts_power_of_absolute_value():
    fit = fit_terms(cr.Custom(lambda w: 9 * cp.sum(cp.abs(w) ** 1.5)))
    w, negative_gradient = fit.coef, 2 * (Y - fit.predict(X)) @ X
    assert fit.certificate.verdict == "optimal"
    assert_allclose(negative_gradient, 13.5 * np.sign(w) * np.sqrt(np.abs(w)), atol=0.01)


@pytest.mark.filterwarnings("ignore:Power atom")
def test_solve_gives_no_bound_for_rounded_exponent():
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: 9 * cp.sum(cp.abs(w) ** 1.4999)))
    assert cr.solve(model, X, Y, strict=False).certificate.dual == -np.inf


def test_solve_excludes_penalized_intercept_from_w():
    fit = fit_terms(cr.Custom(constraints=lambda w: (w[j] == j for j in range(5))), intercept="penalized")
    assert_allclose([*fit.coef, fit.intercept], [*range(5), np.mean(Y - X @ np.arange(5))], atol=1e-5)


SADDLE = np.eye(5) + 100 * np.eye(5)[::-1]
MISTAKES = {
    "has no value": cr.Custom(constraints=lambda w: [w >= cp.Parameter()]),
    "NaN": cr.Custom(lambda w: np.nan * w[0]),
    "not a convex": cr.Custom(constraints=lambda w: [cp.FiniteSet(w[0], [0, 1, 2])]),
    "indicator": cr.Custom(lambda w: cp.norm1(w) + cp.transforms.indicator([w >= 0])),
    "indefinite": cr.Custom(lambda w: cp.quad_form(w, cp.psd_wrap(SADDLE))),
    "not symmetric": cr.Custom(lambda w: cp.quad_form(w, cp.psd_wrap(np.tri(5)))),
    "contradict": cr.Custom(constraints=lambda w: [w >= 1, cp.sum(w) <= 0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_solve_names_mistake(message):
    with pytest.raises(cr.InputError, match=message):
        fit_terms(MISTAKES[message])


# Candidates that share state

LAMS = [300.0, 3.0, 30.0]


def declare_terms_in_turn(parameter):
    terms = [cr.Custom(lambda w: parameter * cp.norm1(w)) for parameter.value in LAMS]
    return [cr.Model(cr.Squared(), term) for term in terms]


def declare_models_in_turn(parameter):
    term = cr.Custom(lambda w: parameter * cp.norm1(w))
    return [cr.Model(cr.Squared(), term) for parameter.value in LAMS]


def declare_lazily(parameter):
    settings = {"lam": parameter}
    term = cr.Custom(lambda w: settings["lam"].value * cp.norm1(w))
    return (cr.Model(cr.Squared(), term) for parameter.value in LAMS)


@pytest.mark.parametrize("declare", [declare_terms_in_turn, declare_models_in_turn, declare_lazily])
def test_path_keeps_each_value_of_shared_parameter(declare):
    parameter, lassos = cp.Parameter(nonneg=True), [cr.Model(cr.Squared(), cr.L1(lam)) for lam in LAMS]
    fits = cr.path(declare(parameter), X, Y)
    assert_allclose([fit.objective for fit in fits], [fit.objective for fit in cr.path(lassos, X, Y)], 1e-6)
    result, expected = (cr.select(models, X, Y, cv=cr.VFold(3)) for models in (declare(parameter), lassos))
    assert (result.index, result.error) == (expected.index, pytest.approx(expected.error, rel=1e-3))
    assert cr.solve(result.model, X, Y).objective == pytest.approx(expected.fit.objective)
    assert parameter.value == LAMS[-1]


def test_path_keeps_each_parameter_value_in_constraint():
    limit = cp.Parameter(5)
    term = cr.Custom(constraints=lambda w: [w <= limit])
    fits = cr.path([cr.Model(cr.Squared(), term) for limit.value in np.outer([0.2, 0.7], np.ones(5))], X, Y)
    assert_allclose([fit.coef.max() for fit in fits], [0.2, 0.7], rtol=1e-5)


def test_path_reads_unvaried_parameter_at_solve():
    limit = cp.Parameter(value=0.2)
    term = cr.Custom(constraints=lambda w: [w <= limit])
    models = [cr.Model(cr.Squared(), cr.L2(lam), term) for lam in (1, 2)]
    limit.value = 0.7
    assert_allclose([fit.coef.max() for fit in cr.path(models, X, Y)], 0.7, rtol=1e-5)


def test_path_rejects_models_made_equal_by_shared_state():
    parameter = cp.Parameter(nonneg=True)
    model = cr.Model(cr.Squared(), cr.Custom(lambda w: parameter * cp.norm1(w)))
    late_binding = [cr.Model(cr.Squared(), cr.Custom(lambda w: lam * cp.norm1(w))) for lam in LAMS]  # noqa: B023
    for models in [model for parameter.value in LAMS], late_binding:
        with pytest.raises(cr.InputError, match="Models 0 and 1 are the same problem"):
            cr.path(models, X, Y)
    bound = [cr.Model(cr.Squared(), cr.Custom(lambda w, lam=lam: lam * cp.norm1(w))) for lam in LAMS]
    assert len({fit.objective for fit in cr.path([*bound, bound[0]], X, Y)}) == 3


@pytest.mark.parametrize(
    ("term", "has_minimizer"),
    [
        (cr.Custom(constraints=lambda w: [w >= 0]), False),
        (cr.Custom(lambda w: cp.norm1(cp.diff(w))), False),
        (cr.Custom(lambda w: cp.norm2(w[0] - w[1])), False),
        (cr.Custom(constraints=lambda w: [w <= 40]), True),
        (cr.Custom(lambda w: 1e-9 * cp.norm1(w)), True),
        (cr.Custom(lambda w: 1e-9 * cp.norm2(w)), True),
    ],
)
def test_solve_on_separable_classes_needs_bounded_weights(term, has_minimizer):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    arguments = cr.Model(cr.Logistic(), term), rows, rows.sum(axis=1) > 0
    if has_minimizer:
        assert cr.solve(*arguments).certificate.ok
    else:
        with pytest.raises(cr.NoSolutionError, match="separable"):
            cr.solve(*arguments)


def test_custom_warns_if_the_first_parameter_has_the_name_of_an_input():
    with pytest.warns(UserWarning, match="lambda w, z"):
        cr.Custom(constraints=lambda z: [z <= 21])
