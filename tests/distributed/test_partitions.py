"""Rows in Dask collections give the results of rows in memory."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge

import convexreg as cr
from convexreg.distributed import folds, newton

SIZES = (130, 0, 1, 260, 9, 0)  # uneven, with empty partitions and one that has fewer rows than columns
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(sum(SIZES), 5)) * [1, 2, 0.5, 1, 3] + [0, 1, 0, -2, 0]
Y = X @ [1, -0.5, 0, 0, 0.2] + RANDOM.normal(size=len(X))
X, Y = X[order := np.argsort(Y < 0.5, kind="stable")], Y[order]  # the first partition has one class
LABELS = np.where(Y > 0.5, "yes", "no")
WEIGHTS = RANDOM.integers(3, size=len(X)) * (np.arange(len(X)) < 391)  # a partition has no weight
SQUARED, LOGISTIC = cr.Squared(), cr.Logistic()


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def to_dask(values, sizes=SIZES):
    return da.from_array(values, (sizes, *values.shape[1:]))


def get_targets(model):
    return LABELS if model.loss.is_classification else Y


class PassCounter:
    """X as a collection that counts how often it is read."""

    def __init__(self, rows=X):
        self.count = 0
        self.X = to_dask(rows).map_blocks(self.read, meta=rows[:0], name=f"passes-{RANDOM.random()}")

    def read(self, block):
        self.count += len(block) == SIZES[0]
        return block


def assert_same_optimum(fit, expected):
    """Each bound must also hold for the other's solution."""
    assert fit.certificate.verdict == "optimal" and fit.model == expected.model
    assert fit.objective == pytest.approx(expected.objective, rel=1e-6)
    assert fit.certificate.dual <= expected.objective * (1 + 1e-12)
    assert expected.certificate.dual <= fit.objective * (1 + 1e-12)


@pytest.mark.parametrize(
    "model",
    [
        cr.Model(SQUARED),
        cr.Model(SQUARED, cr.L2(3.0), intercept="penalized"),
        cr.Model(SQUARED, cr.L1(40.0), features=cr.Standardize()),
        cr.Model(SQUARED, cr.L1Ball(0.7), intercept="none"),
        cr.Model(SQUARED, cr.L2Ball(0.3), features=[cr.Monomials(2), cr.Standardize()]),
        cr.Model(SQUARED, cr.Sparsity(2)),
        cr.Model(SQUARED, cr.Bounds(0, 0.5)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_solve_squared_loss_in_one_pass(model, weights):
    rows, expected = PassCounter(), cr.solve(model, X, Y, sample_weight=weights)
    fit = cr.solve(model, rows.X, to_dask(Y), sample_weight=weights)
    assert rows.count == 1
    assert_same_optimum(fit, expected)
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[expected.coef, expected.intercept], atol=1e-10)
    assert_array_equal(fit.support, expected.support)


@pytest.mark.parametrize(
    "model",
    [
        cr.Model(LOGISTIC, cr.L2(1.0)),
        cr.Model(LOGISTIC, cr.L1(8.0), features=cr.Standardize()),
        cr.Model(LOGISTIC, cr.L2Ball(1.0), intercept="penalized"),
        cr.Model(LOGISTIC, cr.L1Ball(100.0)),
        cr.Model(LOGISTIC, cr.L2(1.0), cr.Bounds(0, 1), intercept="none"),
        cr.svm(1.0),
        cr.svm(100.0, features=cr.Standardize(), intercept="penalized"),
        cr.Model(cr.Hinge(), cr.L1(3.0), cr.L2(1.0)),
        cr.Model(cr.EpsilonInsensitive(0.3), cr.L2(0.5)),
        cr.Model(cr.Huber(1.0), cr.L1(5.0)),
        cr.Model(cr.Quantile(0.8), cr.L2(1.0)),
    ],
    ids=repr,
)
def test_solve_other_losses_by_newton(model):
    y = get_targets(model)
    fit = cr.solve(model, to_dask(X), to_dask(y), sample_weight=to_dask(WEIGHTS))
    assert_same_optimum(fit, cr.solve(model, X, y, sample_weight=WEIGHTS))
    certificate = cr.certify(model, X, y, coef=fit.coef, intercept=fit.intercept, sample_weight=WEIGHTS)
    assert certificate.primal == pytest.approx(fit.objective, rel=1e-12)


def make_ill_conditioned(kind):
    """Rows, and scores that are linear in them and in order, so that partitions hold one class."""
    random = np.random.default_rng(3)
    rows = random.normal(size=(len(X), 12))
    if kind == "rare indicators":
        rows = 1.0 * (rows > np.linspace(0.5, 2.7, 12))
    if kind == "heavy tails":
        rows = rows**3 * random.lognormal(size=(len(X), 1))
    z = rows @ random.normal(size=12)
    scales = {"mixed scales": np.geomspace(1e-4, 1e4, 12), "large": 1e3, "small": 1e-3}.get(kind, 1.0)
    rows = rows * scales + (kind == "offsets") * np.geomspace(1, 1e7, 12)
    return rows[z.argsort()], np.sort(z - np.quantile(z, 0.7))


@pytest.mark.parametrize(
    "kind", ["plain", "mixed scales", "large", "small", "offsets", "rare indicators", "heavy tails"]
)
@pytest.mark.parametrize(
    ("model", "noise"),
    [
        (cr.svm(1000.0), 0.0),
        (cr.svm(1000.0), 0.5),
        (cr.Model(cr.Hinge(1000.0), cr.L2(0.5), cr.L1(1.0)), 0.5),
        (cr.Model(cr.Hinge(1000.0), cr.L2(0.5), cr.L2Ball(1.0)), 0.0),
        (cr.Model(cr.EpsilonInsensitive(0.1, 1000.0), cr.L2(0.5)), 0.5),
        (cr.Model(cr.Quantile(0.95), cr.L2(1e-3)), 0.5),
        (cr.Model(cr.Huber(1e-4), cr.L2(1e-6)), 0.5),
    ],
    ids=repr,
)
def test_solve_nonsmooth_loss_on_ill_conditioned_rows(model, noise, kind):
    rows, z = make_ill_conditioned(kind)
    y = z + noise * np.random.default_rng(4).logistic(size=len(z))
    y, counter = y > 0 if model.loss.is_classification else y, PassCounter(rows)
    assert_same_optimum(cr.solve(model, counter.X, y), cr.solve(model, rows, y))
    assert counter.count < 60


def test_solve_pass_count_is_independent_of_row_count(monkeypatch):
    passes, compute_derivatives = [], newton.compute_derivatives
    monkeypatch.setattr(
        newton, "compute_derivatives", lambda *arguments: passes.append(1) or compute_derivatives(*arguments)
    )
    random = np.random.default_rng(0)
    rows = random.normal(size=(50_000, 5))
    y = rows[:, 0] + random.logistic(size=len(rows)) > 0
    assert_same_optimum(cr.solve(cr.svm(), to_dask(rows, 30_000), y), cr.solve(cr.svm(), rows, y))
    assert len(passes) < 15


def test_solve_with_every_row_inside_epsilon():
    fit = cr.solve(cr.Model(cr.EpsilonInsensitive(100.0), cr.L2(1.0)), to_dask(X), Y)
    assert fit.certificate.ok and fit.objective == 0


def test_solve_makes_one_pass_per_newton_step(monkeypatch):
    steps, minimize = [], newton.minimize_quadratic_model
    monkeypatch.setattr(
        newton, "minimize_quadratic_model", lambda *arguments: steps.append(1) or minimize(*arguments)
    )
    rows = PassCounter()
    cr.solve(cr.Model(LOGISTIC, cr.L2(1.0)), rows.X, LABELS)
    assert rows.count == 1 + len(steps) < 12


@pytest.mark.parametrize("model", [cr.Model(LOGISTIC, cr.L1(5.0)), cr.svm(1.0)], ids=repr)
def test_solve_unfinished_has_a_valid_lower_bound(model, monkeypatch):
    best = cr.solve(model, X, LABELS).objective
    for steps in 1, 3:
        monkeypatch.setattr(newton, "MAX_PASSES", steps)
        with pytest.raises(cr.NotCertifiedError) as caught:
            cr.solve(model, to_dask(X), LABELS)
        assert caught.value.fit.certificate.dual <= best < caught.value.fit.objective


@pytest.mark.parametrize("features", [None, cr.Standardize()], ids=repr)
@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC, cr.Hinge()], ids=repr)
def test_solve_with_large_column_means(loss, features):
    model, shifted = cr.Model(loss, cr.L2(1.0), features=features), X + np.array([1e12, 0, -1e9, 1e6, 0])
    y = LABELS if loss.is_classification else Y + 1e9
    fit, expected = cr.solve(model, to_dask(shifted), to_dask(y)), cr.solve(model, shifted, y)
    assert_same_optimum(fit, expected)
    if loss.is_smooth:
        assert_allclose(fit.coef, expected.coef, rtol=1e-6)
        assert_allclose(
            fit.decision_function(shifted), expected.decision_function(shifted), rtol=0, atol=1e-5
        )


def test_solve_with_dependent_and_constant_columns():
    wide = np.c_[X, X[:, 0] + 1e-7 * X[:, 1] ** 2, np.full(len(X), 3.3), X[:, 2]]
    y, model = wide[:, :6].sum(axis=1) + 1e-6 * Y**2, cr.Model(SQUARED, cr.L2(1e-12))
    fit = cr.solve(model, to_dask(wide), to_dask(y))
    assert fit.objective == pytest.approx(cr.solve(model, wide, y).objective, rel=1e-6)
    assert fit.coef[6] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("intercept", ["free", "none"])
def test_solve_ignores_rounding_in_dependent_columns(intercept):
    random = np.random.default_rng(1)
    rows = random.normal(size=(20_000, 3))
    y = rows[:, 0] + random.normal(size=len(rows))
    rows = np.c_[rows, np.eye(3)[random.integers(3, size=len(rows))], rows[:, 0] + rows[:, 1]]
    fit = cr.solve(cr.Model(SQUARED, intercept=intercept), to_dask(rows, 3000), y)
    ones = np.ones((len(rows), int(intercept == "free")))
    best = np.linalg.lstsq(np.c_[rows, ones], y, rcond=1e-10)[0]
    assert_allclose(fit.predict(rows), np.c_[rows, ones] @ best, atol=1e-10)
    assert np.abs(fit.coef).max() < 1


@pytest.mark.parametrize("model", [cr.Model(LOGISTIC, cr.L2(1.0)), cr.svm(0.1)], ids=repr)
def test_solve_with_three_classes(model):
    y = np.digitize(Y, [-1, 1])
    fit, expected = cr.solve(model, to_dask(X, (400,)), y), cr.solve(model, X, y)
    assert_same_optimum(fit, expected)
    assert_array_equal(fit.predict(to_dask(X)).compute(), fit.predict(X))
    assert fit.decision_function(to_dask(X)).compute().shape == (len(X), 3)


def test_solve_with_sparse_blocks_or_chunked_columns():
    model = cr.Model(LOGISTIC, cr.L2(1.0))
    blocks = to_dask(X).map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0)))
    for rows in blocks, da.from_array(X, (150, 2)):
        assert_same_optimum(cr.solve(model, rows, da.from_array(LABELS, 70)), cr.solve(model, X, LABELS))


def test_predict_is_lazy_and_matches_columns_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(label=LABELS, number=range(len(X)))
    table = dd.from_pandas(frame, 4)
    table = table[~table["number"].between(100, 210)]  # a partition is empty, and no length is known
    model, kept = cr.Model(LOGISTIC, cr.L2(1.0)), table.compute()
    fit = cr.solve(model, table[list("abcde")], table["label"])
    assert_same_optimum(fit, cr.solve(model, kept[list("abcde")], kept["label"]))
    predicted = fit.predict(table[list("edcba")])
    assert isinstance(predicted, dd.Series) and predicted.compute().index.equals(kept.index)
    assert_array_equal(predicted.compute(), fit.predict(kept))
    assert_allclose(fit.predict_proba(table).compute(), fit.predict_proba(kept))
    with pytest.raises(cr.InputError, match="lacks the columns"):
        fit.predict(table[list("abcd")])

    cr.save(fit, tmp_path / "fit.model")
    rows = PassCounter()
    scores = cr.load(tmp_path / "fit.model").decision_function(rows.X)
    assert isinstance(scores, da.Array) and scores.chunks == (SIZES,) and not rows.count
    assert_allclose(scores.compute(), fit.decision_function(X))


@pytest.mark.parametrize(
    "model",
    [cr.Model(SQUARED, cr.L1(1.0)), cr.Model(SQUARED, cr.L2Ball(1.0)), cr.Model(LOGISTIC, cr.L1(1.0))],
    ids=repr,
)
def test_grid_and_path_match_in_memory(model):
    y = get_targets(model)
    models, expected = cr.grid(model, to_dask(X), y, 4), cr.grid(model, X, y, 4)
    assert_allclose([m.strength.value for m in models], [m.strength.value for m in expected], rtol=1e-6)
    for fit, in_memory in zip(cr.path(models[::-1], to_dask(X), y), cr.path(models[::-1], X, y), strict=True):
        assert_same_optimum(fit, in_memory)


def assert_same_selection(actual, expected, rtol):
    assert actual.index == expected.index
    assert_allclose(actual.errors, expected.errors, rtol=rtol)
    assert_allclose(actual.std_errors, expected.std_errors, rtol=100 * rtol)
    assert_same_optimum(actual.fit, expected.fit)


@pytest.mark.parametrize(
    ("options", "passes"),
    [({"cv": cr.VFold(5)}, 1), ({"cv": cr.HoldOut(), "rule": "1se"}, 2), ({"cv": 3, "metric": "mae"}, 2)],
    ids=repr,
)
def test_select_squared_loss_matches_in_memory(options, passes):
    terms = [cr.L1(5.0), cr.L1(50.0), cr.L2(10.0), cr.L2Ball(0.5), cr.L1Ball(1.0), cr.Sparsity(3)]
    models, rows = [cr.Model(SQUARED, term, features=cr.Standardize()) for term in terms], PassCounter()
    actual = cr.select(models, rows.X + 1e6, to_dask(Y + 1e3), sample_weight=WEIGHTS, **options)
    assert rows.count == passes
    assert_same_selection(actual, cr.select(models, X + 1e6, Y + 1e3, sample_weight=WEIGHTS, **options), 1e-8)


def test_select_classifiers_matches_in_memory(tmp_path):
    models, cv = [cr.Model(LOGISTIC, cr.L2(lam)) for lam in (100.0, 1.0)], cr.VFold(3)
    actual = cr.select(models, to_dask(X), to_dask(LABELS), cv=cv)
    assert_same_selection(actual, cr.select(models, X, LABELS, cv=cv), 1e-6)
    cr.report(actual, tmp_path / "report.html")
    assert "optimal" in (tmp_path / "report.html").read_text(encoding="utf-8")


def compute_fold_indices(y, cv, is_classification):
    rows, _ = folds.assign_folds(
        folds.Partitions.from_collections(to_dask(X), to_dask(y)), cv, is_classification
    )
    return rows.reduce(lambda dataset, fold_indices: fold_indices, np.concatenate)


THREE_CLASSES = np.array(["b", "c", "a"])[np.digitize(Y, [-2, 1])]


@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize(
    ("cv", "on_client"),
    [
        (cr.VFold(7), True),
        (cr.VFold(7, stratify=False), True),
        (cr.HoldOut(), True),
        (cr.VFold(7, shuffle=False), True),
        (cr.VFold(7, shuffle=False), False),
        (cr.HoldOut(0.3, shuffle=False), False),
        (cr.HoldOut(count=33, shuffle=False), False),
    ],
    ids=repr,
)
def test_assign_folds_matches_in_memory(cv, on_client, is_classification, monkeypatch):
    monkeypatch.setattr(folds, "MAX_CLIENT_ROWS", len(X) * on_client)
    actual, classes = (
        compute_fold_indices(THREE_CLASSES, cv, is_classification),
        np.unique(THREE_CLASSES, return_inverse=True)[1],
    )
    for fold, rows in enumerate(cv.make_folds(len(X), classes if is_classification else None).validation):
        assert_array_equal(np.flatnonzero(actual == fold), rows)


@pytest.mark.parametrize(
    ("cv", "fraction"),
    [(cr.VFold(4, seed=None), 0.25), (cr.HoldOut(0.3), 0.3), (cr.HoldOut(80), 0.2)],
    ids=repr,
)
def test_assign_folds_shuffled_is_stratified_and_repeatable(cv, fraction, monkeypatch):
    monkeypatch.setattr(folds, "MAX_CLIENT_ROWS", 0)
    rows, _ = folds.assign_folds(folds.Partitions.from_collections(to_dask(X, 200), THREE_CLASSES), cv, True)
    actual, again = (
        rows.reduce(lambda dataset, fold_indices: fold_indices, np.concatenate) for _ in range(2)
    )
    assert_array_equal(actual, again)
    assert (actual[:200] != actual[200:]).any()
    for label in "abc":  # each of the two partitions is within a row of its fraction
        assert (
            abs(np.sum(actual[label == THREE_CLASSES] == 0) - fraction * np.sum(label == THREE_CLASSES)) <= 2
        )


RIDGE = cr.Model(SQUARED, cr.L2(1.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: cr.solve(RIDGE, to_dask(np.where(X[135, 2] == X, np.nan, X)), Y),
            "partition 3.*row 4, column 2",
        ),
        (lambda: cr.solve(RIDGE, to_dask(X), to_dask(Y)[1:]), "400 rows but y has 399"),
        (lambda: cr.solve(RIDGE, dask.delayed(X), Y), "array or DataFrame"),
        (lambda: cr.solve(RIDGE, X, to_dask(Y)), "y is a Dask collection"),
        (lambda: cr.solve(RIDGE, to_dask(X), Y, sample_weight=0 * Y), "zero on all"),
        (lambda: cr.solve(RIDGE, to_dask(X), LABELS), "real numbers"),
        (lambda: cr.solve(RIDGE.replace(features=cr.Legendre(2)), to_dask(X), Y), "Monomials, then"),
        (lambda: cr.solve(cr.svm(1.0, cr.RBF(1.0)), to_dask(X), LABELS), "rows in memory"),
        (lambda: cr.solve(cr.svm(np.inf), to_dask(X), LABELS), "no hard margin"),
        (lambda: cr.solve(cr.Model(cr.Hinge(), cr.L1(1.0)), to_dask(X), LABELS), "L2 on every weight"),
        (lambda: cr.solve(cr.svm(), to_dask(X), Y), "over 100 classes"),
        (lambda: cr.solve(cr.svm(), to_dask(X), 0 * Y), "only one class"),
        (lambda: cr.solve(cr.svm(), to_dask(X), LABELS, solver="smo"), "only 'newton'"),
        (lambda: cr.solve(cr.Model(LOGISTIC), to_dask(X), LABELS), "penalty on every weight"),
        (lambda: cr.solve(cr.svm(), to_dask(X), LABELS).support, "no value per row"),
        (lambda: cr.path([RIDGE], to_dask(X), Y).to_frame(), "keeps no rows"),
        (lambda: cr.select([RIDGE], to_dask(X), Y, cv=cr.LeaveOneOut()), "VFold or HoldOut"),
        (lambda: cr.select([RIDGE], to_dask(X), Y, metric="auc"), "metric must be"),
        (lambda: cr.select([RIDGE], to_dask(X), Y, metric="log_loss"), "cannot score"),
        (lambda: cr.select([RIDGE], to_dask(X), Y, nested=True), "no groups, nested"),
        (
            lambda: cr.select([cr.svm()], to_dask(X), LABELS, cv=cr.VFold(2, False, stratify=False)),
            "no training row",
        ),
        (lambda: cr.select([cr.svm()], to_dask(X), np.where(Y > 3, None, LABELS)), "missing value"),
        (lambda: cr.compare(RIDGE, to_dask(X), Y), "X is a Dask collection"),
    ],
)
def test_dask_input_raises_on_unsupported_arguments(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()


def test_grid_of_logistic_ball_matches_in_memory():
    rng, model = np.random.default_rng(0), cr.Model(cr.Logistic(), cr.L2Ball(1))
    X = np.exp(1.5 * rng.normal(size=(2000, 3)))
    y = X @ [3, -3, 0] + rng.logistic(size=2000) > 0
    models = cr.grid(model, da.from_array(X, (500, 3)), da.from_array(y, 500), 4)
    assert models[-1].strength.value == pytest.approx(cr.grid(model, X, y, 4)[-1].strength.value, rel=1e-2)


def test_select_with_an_infeasible_candidate():
    *X, y = np.random.default_rng(0).normal(size=(4, 200))
    X = np.transpose(X)
    models = [cr.Model(cr.Squared(), cr.Bounds(1), cr.L2Ball(budget)) for budget in (0.1, 10)]
    actual = cr.select(models, da.from_array(X, (50, 3)), da.from_array(y, 50))
    assert (
        actual.errors == pytest.approx(cr.select(models, X, y).errors) and "contradict" in actual.failures[0]
    )


def test_predict_through_a_step_that_reads_text():
    from sklearn.preprocessing import OneHotEncoder

    frame = pd.DataFrame({"colour": ["red", "blue"] * 10})
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1), features=OneHotEncoder()), frame, np.arange(20) % 2)
    assert list(fit.predict(dd.from_pandas(frame, 2)).compute()) == pytest.approx(fit.predict(frame))


@pytest.mark.parametrize("store", [np.asarray, lambda X: da.from_array(X, 20)], ids=["memory", "Dask"])
def test_solve_stores_no_value_of_a_training_row(store):
    X = np.random.default_rng(0).normal([170, 90_000, 1980], [8, 5000, 10], (50, 3))
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2(1)), store(X), store(X[:, 0] ** 2))
    stored = np.concatenate([fit.pipeline.origin, *(step.center for step in fit.pipeline.transformers)])
    assert fit.pipeline.origin.all() and (stored % 1 == 0).all()


def test_select_rejects_rows_that_move_between_passes():
    random = np.random.default_rng(0)
    rows = to_dask(np.c_[X, Y]).map_blocks(random.permutation, meta=X[:0], name="reordered")
    with pytest.raises(cr.InputError, match="changed between two passes"):
        cr.select([cr.Model(SQUARED, cr.L2(1.0))], rows[:, :-1], rows[:, -1], cv=cr.HoldOut())


@pytest.mark.parametrize(
    "model",
    [
        cr.Model(cr.Huber(0.3), cr.L1(1.0), features=cr.Standardize()),
        cr.Model(cr.Huber(0.3), cr.L1(1.0), cr.Bounds(0, 1), intercept="penalized"),
        cr.Model(cr.Huber(0.3), cr.L1(1.0, [2, 1, 1, 1, 3]), intercept="none"),
        cr.Model(cr.Quantile(0.7), cr.L1(1.0), cr.L2(1.0)),
    ],
    ids=repr,
)
def test_grid_of_a_robust_loss_starts_where_it_does_in_memory(model):
    actual, expected = (cr.grid(model, rows, Y + 9, 2, sample_weight=WEIGHTS)[0] for rows in (to_dask(X), X))
    assert actual.strength.value == pytest.approx(expected.strength.value, rel=0.02)


@pytest.mark.parametrize("loss", [cr.Poisson(), cr.Gamma(), cr.Tweedie(1.5)], ids=repr)
def test_log_link_loss_matches_in_memory(loss):
    y = np.random.default_rng(0).poisson(300 * np.exp(Y / 3)) + 1.0
    model = cr.Model(loss, cr.L1(1.0))
    models, expected = cr.grid(model, to_dask(X), y, 2)[:], cr.grid(model, X, y, 2)
    assert models[0].strength.value == pytest.approx(expected[0].strength.value, rel=1e-6)
    for metric in None, "mse":
        actual, expected = (cr.select(models, rows, y, cv=2, metric=metric) for rows in (to_dask(X), X))
        assert_same_selection(actual, expected, 1e-4)


def test_training_fit_matches_in_memory():
    actual, expected = (cr.select([RIDGE], rows, Y, cv=cr.HoldOut(50)) for rows in (to_dask(X), X))
    assert_same_optimum(actual.training_fit, expected.training_fit)


def test_iteration_count_is_the_number_of_newton_passes():
    rows = PassCounter()
    fit = cr.solve(cr.Model(LOGISTIC, cr.L2(1.0)), rows.X, LABELS)
    assert fit.iteration_count == rows.count - 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.solve(RIDGE, to_dask(X), Y, offset=Y), "no offset"),
        (lambda: cr.grid(RIDGE, to_dask(X), Y, offset=Y), "no offset"),
        (lambda: cr.select([RIDGE], to_dask(X), Y, offset=Y), "no offset"),
        (lambda: cr.solve(RIDGE, to_dask(X), to_dask(X)), "one value for each row"),
        (lambda: cr.solve(cr.Model(cr.Multinomial(), cr.L2(1)), to_dask(X), LABELS), "several outputs"),
        (
            lambda: cr.solve(cr.Model(LOGISTIC, cr.GroupL1(1, [0, 0, 1, 1, 1])), to_dask(X), LABELS),
            "Dask rows",
        ),
        (lambda: cr.solve(cr.Model(cr.Poisson(), cr.L2(1)), to_dask(X), Y), "partition .* y ≥ 0"),
        (lambda: cr.solve(cr.Model(SQUARED, cr.Custom(lambda w, z: z[0])), to_dask(X), Y), "rows in memory"),
        (lambda: cr.select([Ridge()], to_dask(X), Y), "rows in memory"),
        (lambda: cr.select([RIDGE], to_dask(X), Y).predict_interval(X), "stay on Dask"),
    ],
)
def test_dask_input_raises_on_models_that_need_rows_in_memory(call, message):
    with pytest.raises(cr.InputError, match=message):
        call()
