"""Offsets under every native solver, and smooth losses with a log link."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convexreg as cr
from tests.bank import MODELS, make_data
from tests.solvers.support import LOGISTIC, draw_normal

LOG_LINK_LOSSES = [cr.Poisson(), cr.Gamma(), cr.Tweedie(1.5)]


def make_positive_data(scale=1.0, row_count=150, column_count=6):
    """Return X, y and an offset. The mean of y is proportional to `scale`."""
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(row_count, column_count)), rng.normal(size=row_count)
    return X, scale * rng.gamma(3, np.exp(X[:, :3] @ [1, -0.5, 0.3] + offset) / 3), offset


@pytest.mark.parametrize(
    ("model_name", "solvers"),
    [
        ("logistic L2", ["newton", "interior"]),
        ("logistic L2 ball", ["newton", "interior"]),
        ("logistic L1", ["lasso", "coordinate", "interior"]),
        ("logistic L1 ball", ["lasso", "coordinate", "interior"]),
        ("kernel logistic", ["newton", "interior"]),
        ("svm", ["smo", "newton", "interior"]),
        ("svm, no intercept", ["smo", "newton", "interior"]),
        ("svm, RBF", ["smo", "interior"]),
        ("hard margin, RBF", ["smo", "interior"]),
        ("hinge ball", ["smo", "newton", "interior"]),
        ("hinge L1", ["interior"]),
    ],
)
def test_solve_offset_matches_clarabel(model_name, solvers):
    model = MODELS[model_name]
    X, y = make_data(model)
    offset = 0.7 * draw_normal(len(y))
    expected = cr.solve(model, X, y, offset=offset, solver="clarabel").objective
    assert expected != pytest.approx(cr.solve(model, X, y).objective, rel=1e-3)
    for solver in solvers:
        assert cr.solve(model, X, y, offset=offset, solver=solver).objective == pytest.approx(
            expected, rel=2e-6
        )


def test_solve_offset_by_ascent(monkeypatch):
    X, y, offset = draw_normal(300, 400), draw_normal(300) > 0, draw_normal(300, 1).ravel()
    monkeypatch.setattr("convexreg.solvers.newton.lagrangian.AugmentedLagrangian.iterate", None)
    assert cr.solve(cr.svm(1), X, y, offset=offset, solver="newton").certificate.ok


@pytest.mark.parametrize("loss", [LOGISTIC, cr.Poisson()], ids=repr)
def test_path_offset_matches_single_fits(loss):
    X, y, offset = make_positive_data(column_count=200)
    y, models = (
        y > 1 if loss.is_classification else y,
        [cr.Model(loss, cr.L1(lam)) for lam in np.geomspace(30, 2, 14)],
    )
    for model, fit in zip(models, cr.path(models, X, y, offset=offset), strict=True):
        assert fit.solver == "lasso" and fit.iteration_count > 0
        assert_allclose(fit.coef, cr.solve(model, X, y, offset=offset, solver="coordinate").coef, atol=1e-5)


@pytest.mark.parametrize("intercept", ["free", "penalized"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])  # without a free intercept, the first step overflows
@pytest.mark.parametrize("loss", LOG_LINK_LOSSES, ids=repr)
@pytest.mark.parametrize(
    ("solver", "term"),
    [
        ("newton", cr.L2(1)),
        ("newton", cr.L2Ball(0.5)),
        ("lasso", cr.L1(2)),
        ("lasso", cr.L1Ball(1)),
        ("coordinate", cr.L1(2)),
    ],
    ids=repr,
)
def test_solve_log_link_any_scale(solver, term, loss, scale, intercept):
    X, y, offset = make_positive_data(scale)
    for matrix in X, sparse.csr_array(X):
        assert cr.solve(
            cr.Model(loss, term, intercept=intercept), matrix, y, offset=offset, solver=solver
        ).certificate.ok


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("loss", LOG_LINK_LOSSES, ids=repr)
def test_solve_log_link_with_kernel(loss, scale):
    X, y, offset = make_positive_data(scale)
    assert cr.solve(
        cr.Model(loss, cr.L2(1), kernel=cr.RBF(0.1)), X, y, offset=offset, solver="newton"
    ).certificate.ok


@pytest.mark.parametrize("loss", LOG_LINK_LOSSES, ids=repr)
def test_solve_starts_at_intercept_only_fit(loss):
    X, y, offset = make_positive_data(1e6)
    fit = cr.solve(cr.Model(loss, cr.L1(1e12)), X, y, offset=offset)
    assert not fit.coef.any() and fit.iteration_count <= 1
