"""Frames and sample weights in scikit-learn feature steps, and frames in predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import convexreg as cr

RANDOM = np.random.default_rng(9)
FRAME = pd.DataFrame(RANDOM.normal(size=(45, 3)), columns=["u", "v", "w"])
Y = FRAME.to_numpy() @ [3.0, 2.0, -1.0] + RANDOM.normal(size=45)
RIDGE = cr.Model(cr.Squared(), cr.L2(30.0))
CONVERTERS = [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas]


@pytest.mark.parametrize("convert", CONVERTERS)
def test_predict_matches_columns_by_name(convert):
    fit = cr.solve(RIDGE, convert(FRAME), Y)
    expected = cr.solve(RIDGE, FRAME.to_numpy(), Y).predict(FRAME.to_numpy())
    assert_allclose(fit.predict(convert(FRAME[["w", "u", "v"]].assign(note="extra"))), expected)
    with pytest.raises(cr.InputError, match=r"lacks the columns \['v'\]"):
        fit.predict(convert(FRAME[["u", "w"]]))


@pytest.mark.parametrize("convert", CONVERTERS)
def test_select_passes_a_frame_to_the_first_step(convert):
    frame = FRAME.assign(town=pd.Categorical(["north", "south", "west"] * 15))
    encoder = OneHotEncoder(), make_column_selector(dtype_include="category")
    model = RIDGE.replace(features=make_column_transformer(encoder, (StandardScaler(), ["u", "v"])))
    actual, expected = (cr.select([model], X, Y, cv=3) for X in (convert(frame), frame))
    assert_allclose(actual.errors, expected.errors)
    assert_allclose(actual.fit.predict(frame), expected.fit.predict(convert(frame)))


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns")])
def test_predict_gives_a_step_times_in_the_training_unit(dtype):
    frame = pd.DataFrame({"day": pd.date_range("2019-05-01", periods=45, unit="s")})
    fit = cr.solve(cr.Model(cr.Squared(), features=StandardScaler()), frame, np.arange(45.0))
    assert_allclose(fit.predict(pl.from_pandas(frame).cast(dtype)), np.arange(45.0), atol=1e-6)
    assert fit.feature_names == ["day"]


def scale_first(**options):
    return make_column_transformer((StandardScaler(), [0]), **options)


WEIGHTED_STEPS = {
    "columns": scale_first(remainder="passthrough"),
    "remainder": scale_first(remainder=StandardScaler()),
    "pandas output": scale_first(remainder="passthrough").set_output(transform="pandas"),
    "pipeline in columns": make_column_transformer((make_pipeline(StandardScaler()), [0, 2])),
    "columns in pipeline": make_pipeline(FunctionTransformer(), scale_first()),
    "union": make_union(StandardScaler(), FunctionTransformer(np.tanh)),
    "selector": make_pipeline(SelectFromModel(Ridge(), threshold=1.5), StandardScaler()),
}


@pytest.mark.parametrize("name", WEIGHTED_STEPS)
def test_sample_weight_equals_repeated_rows_in_a_composite_step(name):
    weights, model = np.where(np.arange(45) < 30, 1, 40), RIDGE.replace(features=WEIGHTED_STEPS[name])
    X = FRAME.to_numpy() * np.where(weights == 1, 6, 1)[:, None]
    actual = cr.solve(model, X, Y, sample_weight=weights)
    expected = cr.solve(model, X.repeat(weights, axis=0), Y.repeat(weights))
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-8)
    assert_allclose(actual.coef, expected.coef, rtol=1e-8)
