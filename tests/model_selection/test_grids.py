"""Default grids contain the best strength, and the user's own lists stay as given."""

import pickle
from itertools import product

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexreg as cr

LASSO = cr.Model(cr.Squared(), cr.L1(1))
NOISE = 0.02


def make_dominated(row_count, column_count, seed=5):
    """Return training and test rows whose first weight is 4,000 times the other three."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count + 300, column_count))
    y = X[:, :4] @ [4000, 1, -1, 1] + NOISE * random.normal(size=len(X))
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def compute_mse(fit, X, y):
    return np.mean((fit.predict(X) - y) ** 2)


X, Y, X_TEST, Y_TEST = make_dominated(90, 8)
TERMS = [
    (cr.Squared(), cr.L1(1)),
    (cr.Squared(), cr.L2(1)),
    (cr.Squared(), cr.L1Ball(1)),
    (cr.Squared(), cr.L2Ball(1)),
]


@pytest.mark.parametrize(
    ("terms", "cv"), [*product(TERMS, [cr.VFold(5), cr.HoldOut()]), (TERMS[1], cr.LeaveOneOut())], ids=repr
)
def test_select_extends_a_winning_edge(terms, cv):
    models = cr.grid(cr.Model(*terms), X, Y, n=20)
    selection = cr.select(models, X, Y, cv=cv)
    assert len(models) == 20 and selection.models[:20] == models and selection.index >= 20
    assert compute_mse(selection.fit, X_TEST, Y_TEST) < 2 * NOISE**2 and not selection.notes
    expected = cr.select(selection.models, X, Y, cv=cv)
    assert_allclose(selection.errors, expected.errors, rtol=1e-4)
    assert_allclose(selection.predictions, expected.predictions, atol=1e-3)


@pytest.mark.parametrize("term", [cr.L1(1), cr.L1Ball(1)], ids=repr)
def test_select_extends_a_grid_on_wide_data(term):
    X, y, *test = make_dominated(60, 150)
    selection = cr.select(cr.grid(cr.Model(cr.Squared(), term), X, y, n=30), X, y, cv=5)
    assert compute_mse(selection.fit, *test) < 4 * NOISE**2


def test_select_extends_a_grid_of_c():
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = np.sign(X[:, 1])
    X[:, 1] = X[:, 0] + 0.001 * (X[:, 1] + y)  # only the difference of the columns tells the classes apart
    models = cr.grid(cr.svm(), X, y, n=6)
    assert cr.select(list(models), X, y, cv=4).error > 0.1
    assert cr.select(models, X, y, cv=4).error == 0


def test_select_extends_the_most_regularized_edge():
    models = cr.grid(LASSO, X, 1e-9 * Y, n=10)  # far too weak for the targets below
    y = X[:, 0] + np.random.default_rng(3).normal(size=90)
    selection = cr.select(models, X, y)
    assert selection.error == pytest.approx(cr.select(cr.grid(LASSO, X, y), X, y).error, rel=0.01)
    assert selection.model.strength.value > 100 * models[0].strength.value


@pytest.mark.parametrize("terms", TERMS, ids=repr)
def test_select_extends_a_grid_on_dask(terms):
    reads = []
    collection = da.from_array(X, (90, 8)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    models = cr.grid(cr.Model(*terms), collection, Y, n=20)
    reads.clear()
    assert compute_mse(cr.select(models, collection, Y, cv=5).fit, X_TEST, Y_TEST) < 2 * NOISE**2
    assert len(reads) == 1


def test_select_extends_the_grid_in_each_outer_fold():
    assert cr.select(cr.grid(LASSO, X, Y, n=12), X, Y, cv=4, nested=True).nested.error < 2 * NOISE**2


def test_select_extends_a_sum_or_a_copy_of_grids():
    lassos, scaled = (cr.grid(LASSO.replace(features=step), X, Y, n=8) for step in (None, cr.Standardize()))
    accumulated = cr.grid(LASSO, X, Y, n=8)
    accumulated += scaled
    for models in lassos + scaled, accumulated, pickle.loads(pickle.dumps(lassos)):
        assert cr.select(models, X, Y, cv=4).error < 2 * NOISE**2


def test_select_never_extends_the_users_own_list():
    models, edited = cr.grid(LASSO, X, Y, n=8), cr.grid(LASSO, X, Y, n=8)
    edited.pop()
    ranged = cr.grid(LASSO, X, Y, n=4, strength_range=(100, 1e5))
    assert [model.strength.value for model in ranged] == pytest.approx([1e5, 1e4, 1e3, 100])
    for given in list(models), models[:6], edited, ranged, ranged + ranged:
        selection = cr.select(given, X, Y, cv=4)
        assert selection.models == given and "edge of the grid" in selection.notes[0]


def test_select_leaves_a_grid_with_an_interior_minimum():
    y = X[:, 0] + np.random.default_rng(3).normal(size=90)
    models = cr.grid(LASSO, X, y, n=30)
    assert cr.select(models, X, y).models == models


@pytest.mark.parametrize(
    ("model", "ends", "expected"),
    [
        (cr.svm(), (100, 1), [1, 10, 100]),
        (cr.Model(cr.Squared(), cr.L1Ball(1)), (0, 4), [0, 2, 4]),
        (cr.Model(cr.Squared(), cr.Sparsity(1)), (2, 3), [2, 3]),
    ],
)
def test_grid_spans_a_given_range(model, ends, expected):
    models = cr.grid(model, X, Y > 0, n=3, strength_range=ends)
    assert [each.strength.value for each in models] == pytest.approx(expected)


@pytest.mark.parametrize("ends", [(0, 1), (1, np.inf), (1, 2, 3), 5, ("a", 1)])
def test_grid_rejects_an_invalid_range(ends):
    with pytest.raises(cr.InputError, match="strength_range"):
        cr.grid(LASSO, X, Y, strength_range=ends)


@pytest.mark.parametrize("shape", [(60, 150), (200, 10)])
@pytest.mark.parametrize("unit", [300, 1e5])
def test_grid_reaches_past_the_plateau_after_a_column_in_large_units(shape, unit):
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.normal(size=(shape[0] + 300, shape[1])) * np.r_[unit, np.ones(shape[1] - 1)]
        y = X[:, :4].sum(axis=1) + 0.1 * random.normal(size=len(X))
        train, test = slice(shape[0]), slice(shape[0], None)
        selection = cr.select(cr.grid(LASSO, X[train], y[train], n=30), X[train], y[train], cv=5)
        assert compute_mse(selection.fit, X[test], y[test]) < 0.05


CONSTRAINTS = {
    "negative": cr.Bounds(upper=0),
    "held": cr.Bounds([0] + [-np.inf] * 5, [0] + [np.inf] * 5),
    "away from zero": cr.Bounds([-9, 0.2, -9, -9, -9, -9], [0, 9, 9, 9, -0.1, 9]),
    "custom": cr.Custom(constraints=lambda w: [w <= 0]),
    "custom penalty": cr.Custom(lambda w: 1e9 * cp.pos(w[0])),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.parametrize("loss", [cr.Squared(), cr.Logistic()], ids=repr)
def test_grid_starts_where_the_first_feasible_weight_moves(name, loss):
    random = np.random.default_rng(8)
    X = random.normal(size=(70, 6))
    y = 2 * X[:, 0] - X[:, 2] + random.normal(size=70)
    X[:, 0] *= 900
    y = y > 0 if loss.is_classification else y
    first = cr.grid(cr.Model(loss, cr.L1(1), CONSTRAINTS[name]), X, y)[0]
    stronger, start, weaker = (
        cr.solve(first.with_strength(factor * first.strength.value), X, y).coef for factor in (3, 1, 0.95)
    )
    assert np.abs(start - stronger).max() < 2e-3 < np.abs(weaker - start).max() / 3


def test_grid_of_budgets_allows_for_bounds():
    random = np.random.default_rng(8)
    X = random.normal(size=(40, 60))
    y = X[:, 0] - 2 * X[:, 2]
    X[:, 0] *= 1e4
    models = cr.grid(cr.Model(cr.Squared(), cr.L1Ball(1), cr.Bounds(upper=0)), X, y)
    assert models[-1].strength.value > 2


@pytest.mark.parametrize("terms", TERMS[:3], ids=repr)
def test_extend_grid_stops_at_an_exact_fit(terms):
    y = X[:, :3] @ [2, 1, -1]
    selection = cr.select(cr.grid(cr.Model(*terms), X, y, n=20), X, y, cv=cr.VFold(3))
    relative_errors = selection.errors / selection.errors[0]
    assert 1e-20 < relative_errors.min() <= np.finfo(float).eps and selection.notes == []


def test_extend_grid_adds_ten_budgets_in_a_round():
    selection = cr.select(cr.grid(cr.Model(*TERMS[2]), X, Y), X, Y, cv=cr.HoldOut())
    assert len(selection.models) in range(130, 180, 10)
    assert compute_mse(selection.fit, X_TEST, Y_TEST) < 2 * NOISE**2
