"""The estimators follow the core's rules for frames, indexes and default grids."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import clone
from sklearn.model_selection import GroupKFold

import convexreg as cr
from convexreg.estimators import SVC, SVCCV, SVR, LassoCV, LogisticRegression, Regressor, Ridge, RidgeCV

RANDOM = np.random.default_rng(2)
FRAME = pd.DataFrame(RANDOM.normal(size=(50, 3)), columns=["u", "v", "w"])
LABELS = (FRAME["u"] > 0).astype(int)
ESTIMATORS = [
    Ridge(),
    LassoCV(alphas=3),
    LogisticRegression(),
    SVC(),
    SVR(),
    Regressor(cr.Model(cr.Huber(1))),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.parametrize("method", ["fit", "score"])
def test_estimator_rejects_different_indexes(estimator, method):
    call = getattr(clone(estimator).fit(FRAME, LABELS), method)
    with pytest.raises(cr.InputError, match="index of y"):
        call(FRAME, LABELS[::-1])
    with pytest.raises(cr.InputError, match="index of sample_weight"):
        call(FRAME, LABELS, sample_weight=1 + LABELS[::-1])


@pytest.mark.parametrize("estimator_class", [RidgeCV, LassoCV, SVCCV])
def test_estimator_rejects_groups_with_a_different_index(estimator_class):
    with pytest.raises(cr.InputError, match="index of groups"):
        estimator_class(cv=GroupKFold(3)).fit(FRAME, LABELS, groups=pd.Series(np.arange(50) % 5)[::-1])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_estimator_reads_other_frames_as_pandas(convert):
    estimator = Ridge().fit(convert(FRAME), LABELS)
    assert list(estimator.feature_names_in_) == ["u", "v", "w"]
    assert_allclose(estimator.predict(convert(FRAME)), Ridge().fit(FRAME, LABELS).predict(FRAME))
    dated = convert(FRAME.assign(w=pd.date_range("2011-01-01", periods=50)))
    for call in estimator.predict, lambda X: Ridge().fit(X, LABELS):
        with pytest.raises(cr.InputError, match="Column 'w'"):
            call(dated)


def test_estimator_keeps_a_sparse_frame_sparse():
    frame = pd.get_dummies(RANDOM.integers(0, 300, 20_000), sparse=True)
    estimator = Ridge().fit(frame, RANDOM.normal(size=20_000))
    tracemalloc.start()
    estimator.predict(frame)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < frame.size  # a dense copy takes eight times that
    assert sparse.issparse(SVC().fit(frame[:50], LABELS).support_vectors_)


def test_regressor_extends_a_default_grid():
    y = FRAME @ [5000, 1, 1] + 0.01 * RANDOM.normal(size=50)
    estimator = clone(Regressor(cr.grid(cr.Model(cr.Squared(), cr.L1(1)), FRAME, y, n=10))).fit(FRAME, y)
    assert_allclose(estimator.coef_, [5000, 1, 1], atol=0.01)
