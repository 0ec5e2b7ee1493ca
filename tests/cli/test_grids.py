"""`convexreg fit` extends its default grids."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from convexreg.cli import app


@pytest.mark.parametrize("source", ["file", "file with missing values", "directory"])
@pytest.mark.parametrize("model", [["lasso"], ["elastic-net", "--l2", "1e-9"]], ids=lambda words: words[0])
def test_fit_extends_default_grid(tmp_path, source, model):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(120, 4)), columns=["a", "b", "c", "d"])
    frame["y"] = frame @ [8000, 1, -1, 0] + 0.01 * rng.normal(size=120)
    if source == "file with missing values":
        frame.loc[:5, "d"] = np.nan
    frame.to_parquet(file := tmp_path / "part.parquet")
    arguments = ["fit", str(tmp_path if source == "directory" else file), "--target", "y", "--json"]
    record = json.loads(CliRunner().invoke(app, [*arguments, "--model", *model]).stdout)
    assert list(record["coefficients"].values()) == pytest.approx([8000, 1, -1, 0], abs=0.01)
    assert record["validation"]["candidates"] > 50 and not record["validation"]["notes"]
