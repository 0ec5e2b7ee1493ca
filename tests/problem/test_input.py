"""Input validation: an argument is accepted, or the error names its cause and position."""

import math
import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

import convexreg as cr
from tests.bank import MODELS, make_classification, make_regression, make_separable

X, y = make_regression()
_, labels = make_classification()
RIDGE = MODELS["ridge"]


def replace_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def solve_custom(**terms):
    return cr.Model(cr.Squared(), cr.Custom(**terms))


INDEFINITE = X @ X.T - 0.5 * np.eye(len(X))
INVALID_CALLS = {
    "NaN at row 3, column 2": lambda: cr.solve(RIDGE, replace_entry(X, (3, 2), np.nan), y),
    "infinity at row 4, column 1": lambda: cr.solve(
        RIDGE, sparse.csr_array(replace_entry(X, (4, 1), np.inf)), y
    ),
    "NaN at row 3, column 'c'": lambda: cr.solve(
        RIDGE, pd.DataFrame(replace_entry(X, (3, 2), np.nan), columns=list("abcde")), y
    ),
    "too large to square": lambda: cr.solve(RIDGE, replace_entry(X, (0, 0), 1e200), y),
    "y holds NaN at row 7": lambda: cr.solve(RIDGE, X, replace_entry(y, 7, np.nan)),
    "missing value .* at row 2": lambda: cr.solve(cr.svm(), X, replace_entry(labels.astype(object), 2, None)),
    "Column 'city'": lambda: cr.solve(RIDGE, pd.DataFrame({"x": y, "city": "Oslo"}), y),
    "complex": lambda: cr.solve(RIDGE, X * 1j, y),
    "60 rows but y has 59": lambda: cr.solve(RIDGE, X, y[1:]),
    r"shape is \(60, 2\)": lambda: cr.solve(cr.Model(cr.Huber(1)), X, np.c_[y, y]),
    "no rows": lambda: cr.solve(RIDGE, X[:0], y[:0]),
    "only one class": lambda: cr.solve(cr.svm(), X, np.ones(60)),
    "only one class ": lambda: cr.solve(cr.svm(), X, labels, sample_weight=labels > 0),
    "continuous": lambda: cr.solve(cr.svm(), X, y),
    "negative at row 5": lambda: cr.solve(RIDGE, X, y, sample_weight=replace_entry(np.ones(60), 5, -1)),
    "zero on every row": lambda: cr.solve(RIDGE, X, y, sample_weight=np.zeros(60)),
    "lam must be zero or positive": lambda: cr.L2(-1),
    "budget must be a number": lambda: cr.L1Ball(math.nan),
    "C must be positive": lambda: cr.svm(0),
    "factors must be zero or positive": lambda: cr.L1(1, factors=[1, -1]),
    "2 entries for 5": lambda: cr.solve(cr.Model(cr.Squared(), cr.L1(1, factors=[1, 1])), X, y),
    "starts with a loss": lambda: cr.Model(cr.Squared, cr.L2(1)),
    "intercept must be one of": lambda: cr.Model(cr.Squared(), intercept=True),
    "no weight per column": lambda: cr.Model(cr.Squared(), cr.L1(1), kernel=cr.RBF(1)),
    "penalty is not convex": lambda: cr.solve(solve_custom(penalty=lambda w: -cp.norm2(w)), X, y),
    "constraint 1 is not a convex": lambda: cr.solve(
        solve_custom(constraints=lambda w: [w >= 0, cp.norm2(w) >= 1]), X, y
    ),
    "failed on 5 weights": lambda: cr.solve(solve_custom(constraints=lambda w: [w[9] >= 0]), X, y),
    "contradict": lambda: cr.solve(solve_custom(constraints=lambda w: [w >= 1, cp.sum(w) <= 2]), X, y),
    "contradict.*column 1": lambda: cr.Bounds([0, 2], [1, 1]),
    "wᵀw is at least 5": lambda: cr.solve(cr.Model(cr.Squared(), cr.Bounds(1, 2), cr.L2Ball(1)), X, y),
    "indefinite": lambda: cr.solve(cr.svm(1, cr.Precomputed()), INDEFINITE, labels),
    "kernel indefinite": lambda: cr.Polynomial(2, coef0=-1),
    "not symmetric": lambda: cr.solve(cr.svm(1, cr.Precomputed()), np.tril(X @ X.T), labels),
    "must be square": lambda: cr.solve(cr.svm(1, cr.Precomputed()), X, labels),
    "not separable": lambda: cr.solve(cr.svm(math.inf), X, labels),
    "not separable,": lambda: cr.solve(cr.svm(math.inf), X, labels, solver="smo"),
    "not separable, so": lambda: cr.solve(cr.svm(math.inf), X, labels, solver="clarabel"),
    "no hard margin": lambda: cr.solve(
        cr.svm(math.inf, cr.RBF(1)), np.r_[X, X[:1]], np.r_[labels, -labels[:1]]
    ),
    "separable.*no finite minimizer": lambda: cr.solve(MODELS["logistic"], *make_separable()),
    "in part.*x5": lambda: cr.solve(MODELS["logistic"], np.c_[X, (labels > 0) & (X[:, 2] > 0)], labels),
    "osqp: it takes quadratic": lambda: cr.solve(MODELS["L2 ball"], X, y, solver="osqp"),
    "smo: it supports only": lambda: cr.solve(MODELS["logistic L2"], X, labels, solver="smo"),
    "solver must be one of": lambda: cr.solve(RIDGE, X, y, solver="magic"),
    "too large for memory": lambda: cr.formulate(
        cr.svm(1, cr.RBF(1)), np.arange(1e5), np.arange(1e5) % 2, "dual"
    ),
    "no dual form": lambda: cr.formulate(RIDGE, X, y, form="dual"),
    "4 columns, but .* 5": lambda: cr.solve(RIDGE, X, y).predict(X[:, :4]),
    "coef has 2 values": lambda: cr.certify(RIDGE, X, y, coef=[1, 2], intercept=0),
    "requires `coef` or `dual`": lambda: cr.certify(RIDGE, X, y),
    "Only the logistic loss": lambda: cr.solve(cr.svm(), X, labels).predict_proba(X),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_input_error_names_cause(message):
    with pytest.raises(cr.ConvexregError, match=message) as caught:
        INVALID_CALLS[message]()
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("names", [(0, 1), ("no", "yes"), (False, True), (3.0, 7.5)])
def test_solve_takes_greater_label_as_positive(names):
    values = np.array(names)[(labels > 0).astype(int)]
    fit, expected = cr.solve(cr.svm(), X, pd.Series(values)), cr.solve(cr.svm(), X, labels)
    assert fit.coef == pytest.approx(expected.coef)
    assert list(fit.predict(X)) == [names[int(z > 0)] for z in expected.decision_function(X)]


@pytest.mark.parametrize(
    "convert", [np.float32, np.int16, np.asfortranarray, np.ndarray.tolist, sparse.coo_matrix]
)
@pytest.mark.parametrize("name", ["ridge", "lasso", "svm", "svm, RBF", "logistic L1"])
def test_solve_accepts_array_types(convert, name):
    integers = np.round(10 * X)
    fit, expected = (
        cr.solve(MODELS[name], convert(integers), labels),
        cr.solve(MODELS[name], integers, labels),
    )
    assert fit.objective == pytest.approx(expected.objective, rel=1e-9)


def test_solve_sums_duplicate_sparse_entries_in_copy():
    values = sparse.csr_array(
        (np.array([1.0, 2, 4, 1]), np.array([0, 0, 0, 0]), np.array([0, 2, 3, 4])), shape=(3, 1)
    )
    assert cr.solve(cr.Model(cr.Squared()), values, [6, 8, 2]).coef == pytest.approx([2])
    assert list(values.data) == [1, 2, 4, 1]


def test_predict_matches_columns_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    fit = cr.solve(RIDGE, frame, y)
    assert fit.predict(frame[list("edcba")].assign(other=1)) == pytest.approx(fit.predict(X))
    with pytest.raises(cr.InputError, match="lacks the columns \\['a'\\]"):
        fit.predict(frame.drop(columns="a"))


def test_feature_steps_match_scikit_learn():
    actual = cr.solve(RIDGE.replace(features=[cr.Standardize(), cr.Monomials(3)]), X, y)
    expected = cr.solve(
        RIDGE.replace(features=[StandardScaler(), PolynomialFeatures(3, include_bias=False)]), X, y
    )
    assert actual.coef == pytest.approx(expected.coef)
    assert actual.predict(X + 1) == pytest.approx(expected.predict(X + 1))
    assert actual.feature_names[4:7] == ["x4", "x0^2", "x0·x1"]


def test_legendre_maps_training_range():
    x = np.linspace(10, 30, 50)
    fit = cr.solve(cr.Model(cr.Squared(), features=cr.Legendre(3)), x, (3 * ((x - 20) / 10) ** 2 - 1) / 2)
    assert fit.coef == pytest.approx([0, 1, 0], abs=1e-12)
    assert fit.predict([40]) == pytest.approx([5.5])


def test_first_transformer_receives_raw_table():
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(labels > 0, "a", "b")})
    encode = make_column_transformer((OneHotEncoder(drop="first"), ["kind"]), remainder="passthrough")
    fit = cr.solve(cr.Model(cr.Squared(), features=encode), frame, 2 * frame.x + (labels < 0))
    assert fit.coef == pytest.approx([1, 2])
    assert not hasattr(encode, "transformers_")


def test_standardize_keeps_sparse_input_sparse():
    wide = sparse.random_array((300, 3_000_000), density=1e-5, rng=0, format="csr")
    fit = cr.solve(cr.svm(features=cr.Standardize()), wide, np.arange(300) % 2)
    assert (fit.predict(wide) == np.arange(300) % 2).all()


def test_model_is_immutable_and_prints_as_formula():
    model = cr.Model(cr.Squared(), cr.L1(0.1), cr.L2Ball(2))
    assert str(model) == "minimize Σ (yᵢ − zᵢ)² + 0.1·‖w‖₁ subject to wᵀw ≤ 2, where z = xᵀw + b"
    assert {model: 1}[pickle.loads(pickle.dumps(model))] == 1
    assert cr.svm(2) == cr.Model(cr.Hinge(2), cr.L2(0.5))
    with pytest.raises(AttributeError):
        model.intercept = "none"


def test_solve_uncertified_raises_unless_strict_is_false():
    with pytest.raises(cr.NotCertifiedError, match="time limit") as caught:
        cr.solve(RIDGE, X, y, solver="clarabel", time_limit=0)
    assert caught.value.fit.certificate.verdict == "failed"
    assert not cr.solve(RIDGE, X, y, solver="clarabel", time_limit=0, strict=False).certificate.ok


def test_import_loads_no_heavy_library():
    heavy = {"cvxpy", "matplotlib", "numba", "numpy", "pandas", "scipy", "sklearn"}
    code = "import sys, convexreg; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize("kernel", [None, cr.RBF(0.5)], ids=repr)
def test_predict_accepts_duplicate_sparse_entries(kernel):
    rows = sparse.random_array((300, 200), density=0.05, rng=0, format="csr")
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1), kernel=kernel), rows, np.arange(300.0))
    halves = sparse.csr_array((rows.data.repeat(2) / 2, rows.indices.repeat(2), 2 * rows.indptr), rows.shape)
    assert fit.predict(halves) == pytest.approx(fit.predict(rows))
