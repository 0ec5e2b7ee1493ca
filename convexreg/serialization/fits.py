"""A Fit as the JSON tree of a model file, and back. The keys here are part of the format."""

import math
from collections.abc import Mapping
from typing import Any

from convexreg._utils.arrays import Array
from convexreg.certificate.conditions import restore_condition
from convexreg.certificate.result import Certificate
from convexreg.problem.model import Model
from convexreg.results.fit import Fit
from convexreg.results.multiclass import MulticlassFit
from convexreg.results.outcome import SolverAttempt
from convexreg.results.predictor import Predictor
from convexreg.serialization.values import decode_value, encode_value

CERTIFICATE_FIELDS = "verdict", "primal", "dual", "gap", "tol", "basis", "kernel_norm"
# A tag that readers without offsets do not know, so that they refuse the file instead of mispredicting.
OFFSET_REQUIRED = {"required": True}


def encode_fit(fit: Fit) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON tree of `fit`, and the arrays that it refers to."""
    model = fit.model
    sections = {
        "model": [model.loss, model.regularizers, model.kernel, model.features, model.intercept],
        "encoder": fit.pipeline,
        "scorer": fit.predictor,
        "dual": fit.dual,
        "outcome": _list_outcome(fit),
        "parts": [_list_outcome(part) for part in fit.parts] if isinstance(fit, MulticlassFit) else None,
        "loss_value": fit.certificate.loss_value,
        "total_weight": fit.total_weight,
        "constraint_multipliers": [[name, values] for name, values in fit.constraint_multipliers.items()],
        "solver_log": [list(attempt) for attempt in fit.solver_log],
    }
    arrays: dict[str, Array] = {}
    tree = {name: encode_value(section, arrays) for name, section in sections.items()}
    if fit.requires_offset:
        tree["offset"] = OFFSET_REQUIRED
    return tree, arrays


def _list_outcome(fit: Fit) -> list[Any]:
    certificate = fit.certificate
    return [
        fit.solver,
        fit.classes,
        [[name, getattr(certificate, name)] for name in CERTIFICATE_FIELDS],
        [[name, multiplier] for name, multiplier in certificate.multipliers.items()],
        [
            [name, condition.residual, condition.location]
            for name, condition in certificate.conditions.items()
        ],
    ]


def decode_fit(tree: dict[str, Any], arrays: Mapping[str, Array]) -> Fit:
    """Return the Fit of a JSON tree. Sections that older files lack take the defaults of Fit."""
    sections = {name: decode_value(node, arrays) for name, node in tree.items() if name != "offset"}
    loss, penalties, kernel, features, intercept = sections["model"]
    model = Model(loss, *penalties, kernel=kernel, features=features, intercept=intercept)
    predictor, dual = sections["scorer"], sections["dual"]
    options = {
        "solver_log": tuple(SolverAttempt(*attempt) for attempt in sections.get("solver_log", ())),
        "total_weight": sections.get("total_weight", math.nan),
        "constraint_multipliers": dict(sections.get("constraint_multipliers", ())),
        "requires_offset": "offset" in tree,
    }

    def build_arguments(outcome: list[Any], dual: Array | None, predictor: Predictor) -> dict[str, Any]:
        solver, classes, *certificate = outcome
        return {
            "model": model,
            "certificate": _build_certificate(*certificate),
            "solver": solver,
            "dual": dual,
            "classes": classes,
            "pipeline": sections["encoder"],
            "predictor": predictor,
        }

    arguments = build_arguments(sections["outcome"], dual, predictor) | options
    arguments["certificate"].loss_value = sections.get("loss_value", math.nan)
    if sections["parts"] is None:
        return Fit(**arguments)
    parts = [
        Fit(**build_arguments(outcome, None if dual is None else dual[index], _take_output(predictor, index)))
        for index, outcome in enumerate(sections["parts"])
    ]
    return MulticlassFit(**arguments, parts=parts)


def _build_certificate(fields: list[Any], multipliers: list[Any], conditions: list[Any]) -> Certificate:
    evidence = {name: restore_condition(name, residual, location) for name, residual, location in conditions}
    return Certificate(**dict(fields), multipliers=dict(multipliers), evidence=evidence)


def _take_output(predictor: Predictor, index: int) -> Predictor:
    return Predictor(predictor.coef[:, index], predictor.intercept[index], predictor.kernel, predictor.rows)
