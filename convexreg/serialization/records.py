"""The classes that a model file can hold. The stored names are part of the format, and never change."""

from typing import Any, NamedTuple

from convexreg.losses.classification import Hinge, Logistic, SquaredHinge
from convexreg.losses.glm import Gamma, Poisson, Tweedie
from convexreg.losses.multinomial import Multinomial
from convexreg.losses.one_class import OneClass
from convexreg.losses.regression import EpsilonInsensitive, Huber, Quantile, Squared
from convexreg.operators.kernel.explicit import FeatureMap
from convexreg.operators.kernel.functions import RBF, Polynomial, Precomputed
from convexreg.penalties.group import GroupL1
from convexreg.penalties.norms import L1, L1L2, L2, L1Ball, L2Ball
from convexreg.penalties.separable import Bounds
from convexreg.penalties.sparsity import Sparsity
from convexreg.preprocessing.polynomial import Legendre, Monomials, PolynomialBasis
from convexreg.preprocessing.scaling import AffineTransformer, Standardize
from convexreg.problem.pipeline import FeaturePipeline
from convexreg.results.predictor import Predictor
from convexreg.tabular.schema import Field, Schema
from convexreg.tabular.step import FrameSchema, Tabular


class Record(NamedTuple):
    """A stored class. `attributes` maps the stored name of each constructor argument to its own name.

    An argument that an older file lacks takes its default.
    """

    cls: type[Any]
    attributes: dict[str, str]


def _define(cls: type[Any], *unchanged_names: str, **renamed: str) -> Record:
    return Record(cls, {name: name for name in unchanged_names} | renamed)


RECORDS = {
    # Losses
    "EpsilonInsensitive": _define(EpsilonInsensitive, "epsilon", "C"),
    "Gamma": _define(Gamma),
    "Hinge": _define(Hinge, "C"),
    "Huber": _define(Huber, "delta"),
    "Logistic": _define(Logistic),
    "Multinomial": _define(Multinomial),
    "Poisson": _define(Poisson),
    "Quantile": _define(Quantile, "tau"),
    "Squared": _define(Squared),
    "OneClass": _define(OneClass, "nu"),
    "SquaredHinge": _define(SquaredHinge, "C"),
    "Tweedie": _define(Tweedie, "power"),
    # Penalties
    "Bounds": _define(Bounds, "lower", "upper"),
    "GroupL1": _define(GroupL1, "lam", "groups", "factors"),
    "L1": _define(L1, "lam", "factors"),
    "L1Ball": _define(L1Ball, "budget"),
    "L1L2": _define(L1L2, "lam", "l1_ratio"),
    "L2": _define(L2, "lam", "factors"),
    "L2Ball": _define(L2Ball, "budget"),
    "Sparsity": _define(Sparsity, "k"),
    # Kernels
    "FeatureMap": _define(FeatureMap, "kernel", "degree", "center"),
    "Polynomial": _define(Polynomial, "degree", "gamma", "coef0"),
    "Precomputed": _define(Precomputed),
    "RBF": _define(RBF, "gamma"),
    # Feature steps, and what they learn
    "Affine": _define(AffineTransformer, "center", "scale"),
    "Legendre": _define(Legendre, "degree", "domain"),
    "Monomials": _define(Monomials, "degree"),
    "Products": _define(PolynomialBasis, "degree", "legendre_range"),
    "Standardize": _define(Standardize),
    "Tabular": _define(
        Tabular, "categorical", "numeric", "drop", "missing", "zero", "decimal", "day_first", "match_case"
    ),
    # The parts of a Fit
    "Encoder": _define(
        FeaturePipeline, "origin", names="input_names", width="input_column_count", maps="transformers"
    ),
    "Scorer": _define(Predictor, "coef", "kernel", "rows", bias="intercept"),
    "Field": _define(
        Field,
        "name",
        "kind",
        "fill",
        "levels",
        "day_first",
        "symbol",
        "is_integer",
        "missing_fraction",
        place="column_index",
    ),
    "Schema": _define(
        Schema,
        "fields",
        "target",
        "has_header",
        "zero_based",
        "decimal_comma",
        width="column_count",
        missing="missing_markers",
        zero="zero_markers",
    ),
}
RECORDS["FrameSchema"] = _define(FrameSchema, "decimal", "notes", **RECORDS["Schema"].attributes)
STORED_NAMES = {record.cls: name for name, record in RECORDS.items()}
