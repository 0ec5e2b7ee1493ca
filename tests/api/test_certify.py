"""`certify` on dual points and multipliers that the caller supplies."""

import numpy as np
import pytest

import convexreg as cr
from tests.bank import MODELS, make_data, make_regression


@pytest.mark.parametrize(
    "name", ["svm", "svm, RBF", "svr", "hinge L1", "quantile", "kernel ridge", "kernel ball"]
)
def test_certify_accepts_a_fits_own_dual(name):
    X, y = make_data(MODELS[name])
    fit = cr.solve(MODELS[name], X, y)
    coef = fit.coef
    if fit.model.kernel:
        coef = fit.dual * y if fit.model.loss.is_classification else fit.dual
    assert cr.certify(fit.model, X, y, coef=coef, intercept=fit.intercept, dual=fit.dual).ok


def test_certify_scales_a_smooth_kernels_dual_by_lam():
    X, y = make_regression()
    fit = cr.solve(MODELS["kernel ridge"].with_strength(4), X, y)
    assert cr.certify(fit.model, X, y, coef=fit.dual, dual=fit.dual).ok
    assert not cr.certify(fit.model, X, y, coef=fit.dual, dual=8 * fit.dual).ok


@pytest.mark.parametrize("name", ["svm", "svr", "hinge L1", "quantile", "quantile L2"])
def test_certify_does_not_improve_a_feasible_dual(name):
    X, y = make_data(MODELS[name])
    fit = cr.solve(MODELS[name], X, y)
    for fraction in 0.0, 0.99:
        assert not cr.certify(fit.model, X, y, coef=fit.coef, dual=fraction * fit.dual).ok


@pytest.mark.parametrize("name", ["L2 ball", "L1 ball", "logistic L2 ball", "hinge ball"])
def test_certify_grades_lam_as_given(name):
    X, y = make_data(MODELS[name])
    fit = cr.solve(MODELS[name], X, y, tol=1e-9)
    for factor in 1.0, 0.5, 2.0, 0.0:
        certificate = cr.certify(
            fit.model, X, y, coef=fit.coef, intercept=fit.intercept, lam=factor * fit.lam
        )
        assert certificate.ok == (factor == 1)


def test_certify_takes_a_lam_for_each_ball():
    X, y = make_regression()
    fit = cr.solve(MODELS["both balls"], X, y, tol=1e-9)
    assert cr.certify(fit.model, X, y, coef=fit.coef, lam=fit.certificate.multipliers).ok


@pytest.mark.parametrize(
    ("name", "lam", "message"),
    [("ridge", 8, "has neither"), ("both balls", 1, "dict with the keys"), ("L2 ball", -1, "lam must be")],
)
def test_certify_rejects_invalid_lam(name, lam, message):
    with pytest.raises(cr.InputError, match=message):
        cr.certify(MODELS[name], *make_regression(), coef=np.zeros(5), lam=lam)


@pytest.mark.parametrize("name", ["ridge", "logistic L2"])
def test_certify_uses_offset(name):
    (X, y), offset = make_data(MODELS[name]), np.linspace(-2, 2, 60)
    fit = cr.solve(MODELS[name], X, y, offset=offset)
    assert cr.certify(fit.model, X, y, coef=fit.coef, offset=offset).ok
    assert not cr.certify(fit.model, X, y, coef=fit.coef).ok


def test_certify_takes_coef_with_several_outputs():
    X, z = make_regression()
    model, y = (
        cr.Model(cr.Multinomial(), cr.L2(1), intercept="penalized"),
        np.digitize(z, np.quantile(z, [0.3, 0.7])),
    )
    fit = cr.solve(model, X, y)
    assert cr.certify(model, X, y, coef=fit.coef, intercept=fit.intercept).ok
    with pytest.raises(cr.InputError, match=r"requires \(5, 3\)"):
        cr.certify(model, X, y, coef=fit.coef.T, intercept=fit.intercept)
