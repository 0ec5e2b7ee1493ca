"""`Fit.to_frame`, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import convexreg as cr
from tests.bank import make_regression

rng = np.random.default_rng(0)
RAW, Y = make_regression(200, 3)
Z = (Y - Y.mean()) / Y.std()
X = pd.DataFrame(RAW * [1, 50, 0.01] + [0, 2000, 0], columns=list("abc"))
WEIGHTS, OFFSET = rng.uniform(0.5, 3, 200), rng.normal(0, 0.3, 200)
LOG = sm.families.links.Log()
FAMILIES = [
    (cr.Squared(), sm.families.Gaussian(), Y),
    (cr.Logistic(), sm.families.Binomial(), 1.0 * (Z + rng.logistic(size=200) > 0)),
    (cr.Poisson(), sm.families.Poisson(), rng.poisson(np.exp(Z / 2))),
    (cr.Gamma(), sm.families.Gamma(LOG), rng.gamma(2, np.exp(Z / 2))),
    (cr.Tweedie(1.5), sm.families.Tweedie(LOG, 1.5), rng.poisson(np.exp(Z / 2)) * rng.gamma(2, size=200)),
]


@pytest.mark.parametrize(("loss", "family", "y"), FAMILIES, ids=[repr(case[0]) for case in FAMILIES])
@pytest.mark.parametrize("features", [None, cr.Standardize()], ids=repr)
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
def test_to_frame_matches_statsmodels(loss, family, y, features, intercept):
    model = cr.Model(loss, features=features, intercept=intercept)
    table = cr.solve(model, X, y, sample_weight=WEIGHTS, offset=OFFSET, tol=1e-10).to_frame(level=0.9)
    design = X if intercept == "none" else X.assign(**{"(intercept)": 1.0})
    expected = sm.GLM(y, design, family, offset=OFFSET, var_weights=WEIGHTS).fit(
        tol=1e-13, use_t=loss.dispersion == "estimated"
    )
    assert list(table.index) == list(design) and table.is_identified.all()
    np.testing.assert_allclose(table.coef, expected.params, rtol=1e-3)
    np.testing.assert_allclose(table.std_error, expected.bse, rtol=1e-4)
    np.testing.assert_allclose(
        table.ci_upper - table.ci_lower, np.ptp(expected.conf_int(0.1), axis=1), rtol=1e-4
    )


def test_to_frame_uses_sandwich_for_loss_without_likelihood():
    table = cr.solve(cr.Model(cr.Huber(100)), X, Y).to_frame()
    expected = sm.OLS(Y, X.assign(one=1.0)).fit(cov_type="HC0")
    np.testing.assert_allclose(table.std_error, expected.bse, rtol=1e-6)


@pytest.mark.parametrize(
    "term", [cr.L2(1), cr.L1(1), cr.Sparsity(2), cr.Bounds(0, 9), cr.L2Ball(1e9)], ids=repr
)
def test_to_frame_has_no_standard_errors_under_regularizer(term):
    fit = cr.solve(cr.Model(cr.Squared(), term, features=cr.Standardize()), X, Y)
    table = fit.to_frame()
    assert list(table) == ["coef"]
    np.testing.assert_allclose(X @ table.coef.iloc[:-1] + table.coef["(intercept)"], fit.predict(X))


def test_to_frame_undoes_scaling_of_sparse_columns():
    rows = sparse.random_array((2000, 20), density=0.1, rng=0, format="csr")
    y = rows @ np.arange(20.0) + rng.normal(size=2000)
    actual = cr.solve(cr.Model(cr.Squared(), features=cr.Standardize()), rows, y).to_frame()
    pd.testing.assert_frame_equal(actual, cr.solve(cr.Model(cr.Squared()), rows.toarray(), y).to_frame())


def test_to_frame_marks_weights_that_are_not_identified():
    table = cr.solve(cr.Model(cr.Squared()), X.assign(copy=2 * X.a, zero=0.0), Y).to_frame()
    assert list(table.index[~table.is_identified]) == ["a", "copy", "zero"]
    assert list(table.std_error.isna()) == list(~table.is_identified)
    expected = cr.solve(cr.Model(cr.Squared()), X, Y).to_frame().drop("a")
    pd.testing.assert_frame_equal(table[table.is_identified], expected)


def test_to_frame_without_residual_degrees_of_freedom():
    assert cr.solve(cr.Model(cr.Squared()), X[:4], Y[:4]).to_frame().std_error.isna().all()


@pytest.mark.parametrize(("index", "name"), [(1, "odds_ratio"), (2, "rate_ratio")])
def test_to_frame_has_ratio_of_link(index, name):
    loss, _, y = FAMILIES[index]
    table = cr.solve(cr.Model(loss, cr.L2(1)), X, y).to_frame()
    np.testing.assert_allclose(table[name], np.exp(table.coef))


@pytest.mark.parametrize("loss", [cr.Multinomial(), cr.Logistic(), cr.Hinge()], ids=repr)
def test_to_frame_has_column_per_output(loss):
    fit = cr.solve(cr.Model(loss, cr.L2(1), features=cr.Standardize()), X, np.digitize(Z, [-0.5, 0.5]))
    coef = fit.to_frame()["coef"].to_numpy()
    np.testing.assert_allclose(X @ coef[:-1] + coef[-1], fit.decision_function(X), atol=1e-9)


def test_to_frame_rejects_kernel_and_invalid_level():
    with pytest.raises(cr.InputError, match="no weight per column"):
        cr.solve(cr.svm(1, cr.RBF(1)), X, Z > 0).to_frame()
    with pytest.raises(cr.InputError, match="level"):
        cr.solve(cr.Model(cr.Squared()), X, Y).to_frame(level=95)


def test_to_frame_of_least_squares_on_dask_rows():
    dd = pytest.importorskip("dask.dataframe")
    rows, model = dd.from_pandas(X.assign(y=Y), npartitions=3), cr.Model(cr.Squared())
    actual = cr.solve(model, rows[list(X)], rows.y).to_frame()
    pd.testing.assert_frame_equal(actual, cr.solve(model, X, Y).to_frame())
