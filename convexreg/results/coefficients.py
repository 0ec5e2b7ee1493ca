"""The table of `Fit.to_frame`."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from convexreg._utils.arrays import Array
from convexreg.preprocessing.scaling import AffineTransformer
from convexreg.problem.model import Model
from convexreg.problem.pipeline import FeaturePipeline
from convexreg.results.inference import Information
from convexreg.results.labels import get_part_names
from convexreg.results.predictor import Predictor

INTERCEPT_NAME = "(intercept)"


def build_coefficient_table(
    model: Model,
    pipeline: FeaturePipeline,
    predictor: Predictor,
    classes: Array | None,
    information: Information | None,
    level: float,
) -> pd.DataFrame:
    """Return a row for each feature and for the intercept, in the units before the last scaling steps."""
    center, scale = compose_trailing_scalings(pipeline)
    coef = (predictor.coef.T / scale).T
    values = np.concatenate([coef, [predictor.intercept - center @ coef]])
    names = pd.Index([*pipeline.get_feature_names(), INTERCEPT_NAME], name="feature")
    columns = {"coef": values}
    if information is not None:
        contrasts = np.block([[np.zeros((len(scale), 1)), np.diag(1 / scale)], [1.0, -center / scale]])
        errors, is_identified, degrees_of_freedom = information.compute_standard_errors(contrasts)
        half_width = stdtrit(degrees_of_freedom, (1 + level) / 2) * errors
        columns |= {"std_error": errors, "ci_lower": values - half_width, "ci_upper": values + half_width}
        columns["is_identified"] = is_identified
    if model.loss.ratio_name:
        with np.errstate(over="ignore"):
            columns[model.loss.ratio_name] = np.exp(values)

    if values.ndim == 1:
        table = pd.DataFrame(columns, names)
    else:
        outputs = None if classes is None else get_part_names(model, classes)
        table = pd.concat(
            {name: pd.DataFrame(each, names, outputs) for name, each in columns.items()}, axis=1
        )
    return table.iloc[:-1] if model.intercept == "none" else table


def compose_trailing_scalings(pipeline: FeaturePipeline) -> tuple[Array, Array]:
    """Return the center and the scale of the map (x − center) / scale that the pipeline ends with."""
    center, scale = np.zeros(len(pipeline.origin)), np.ones(len(pipeline.origin))
    for transformer in reversed(pipeline.transformers):
        if not isinstance(transformer, AffineTransformer):
            break
        center, scale = transformer.center + transformer.scale * center, transformer.scale * scale
    return center, scale
