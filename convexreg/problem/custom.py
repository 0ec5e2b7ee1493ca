"""A problem's Custom terms on its data: their inputs, their conic form and their value."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.conic.canonicalization import canonicalize
from convexreg.conic.expressions import iterate_nodes, normalize_constraint
from convexreg.conic.form import ConicForm
from convexreg.conic.helpers import Program, estimate_helper_magnitudes, minimize_over_helpers
from convexreg.errors import InputError
from convexreg.losses.magnitudes import compute_spread, select_quantile
from convexreg.penalties.base import TermInputs
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.data import Data


class CustomEvaluation(NamedTuple):
    """The Custom terms at a solution.

    Attributes
    ----------
    value : float
        The sum of their penalties.
    magnitude : float
        The magnitude of that sum without its constants.
    violations : dict
        By name, each constraint's largest violation, relative to its variation, and where that is.
    """

    value: float
    magnitude: float
    violations: dict[str, tuple[float, str]]


def build_term_inputs(data: Data, w: cp.Expression, b: cp.Expression | float) -> TermInputs:
    """Return what a Custom term may read, for the weights `w` and the intercept `b` of `data`.

    The model must be one that `reads_data`, so that preparation has left y as the user gave it.
    """
    layout, design, origin = data.layout, data.design.to_host(), data.pipeline.origin
    b = cp.Constant(0.0) + b
    z = design.matrix @ w + cp.reshape(b, (1, b.size) if layout.output_shape else (), order="C")
    if layout.has_penalized_intercept:
        design, b = design.take_columns(slice(layout.column_count)), w[-1]
    if origin.any():
        design, b = design.subtract(-origin), b - origin @ w[: layout.column_count]
    z = z if data.offset is None else z + data.offset
    y = data.y if data.unclipped_y is None else data.unclipped_y
    return TermInputs(b, z, design.matrix.copy(), y.copy(), data.sample_weight.copy())


def build_conic_form(penalty: CombinedPenalty, data: Data) -> ConicForm | None:
    """Return the conic form of the Custom terms, or None if there are none or cvxpy's is inexact."""
    if not penalty.custom:
        return None
    w = cp.Variable(math.prod(data.layout.shape))
    reads_intercept = data.has_free_intercept and any(term.reads_data for term in penalty.custom)
    b = cp.Variable(data.layout.output_shape) if reads_intercept else None
    coef = cp.reshape(w, data.layout.shape, order="C") if data.layout.output_shape else w
    program = build_custom_program(penalty, data, coef, 0.0 if b is None else b)
    constraints: dict[str, list[cp.Constraint]] = {}
    for label, constraint in program.constraints:
        constraints.setdefault(label, []).append(constraint)
    return canonicalize(program.expression, constraints, w, b)


@np.errstate(all="ignore")
def evaluate_custom_terms(
    penalty: CombinedPenalty, data: Data, coef: Array, intercept: FloatOrArray
) -> CustomEvaluation:
    """Return the Custom terms at `coef` and `intercept`, minimized over their helper variables."""
    typical = np.broadcast_to(data.coef_scales, coef.shape[::-1]).T
    coef_scales = np.minimum(typical, np.abs(coef).max() or math.inf)
    u = cp.Variable(coef.shape, value=coef / coef_scales)
    target_spread = compute_spread(data.y.ravel(), select_quantile(data.y.ravel(), 0.5)) or data.score_scale
    intercept_scale = min(target_spread, max(np.abs(intercept).max(), 1.0))
    beta = cp.Variable(np.shape(intercept), value=intercept / intercept_scale)
    program = build_custom_program(penalty, data, cp.multiply(coef_scales, u), intercept_scale * beta)
    if program.helpers:
        magnitudes = estimate_helper_magnitudes(program, min(coef_scales.min(), intercept_scale))
        program = program.replace_helpers(magnitudes)
        if not minimize_over_helpers(program, [u, beta]):
            return CustomEvaluation(math.inf, math.inf, {})

    violations = _measure_violations(program)
    values = [value := float(program.expression.value)]
    if value and math.isfinite(value):  # the variation between these points excludes any constant
        for point, helper_factor in (coef + typical, 1.0), (0 * coef, 0.0):
            u.value = point / coef_scales
            for helper in program.helpers:
                helper.save_value(helper_factor * helper.value)
            values.append(float(program.expression.value))
        variation = float(np.ptp([each for each in values if math.isfinite(each)]))
        return CustomEvaluation(value, min(abs(value), variation), violations)
    return CustomEvaluation(value, abs(value), violations)


def build_custom_program(penalty: CombinedPenalty, data: Data, w: cp.Expression, b: Any) -> Program:
    """Return the Custom terms in cvxpy, for the weights `w` and the intercept `b` of `data`."""
    inputs = build_term_inputs(data, w, b) if any(term.reads_data for term in penalty.custom) else None
    expression, constraints = cp.Constant(0.0), []
    for term in penalty.custom:
        cost, named = term.build_cvxpy_term(w, data.layout, inputs)
        expression += cost
        constraints += [(term.label, each) for each in named.values()]
    shared_ids = {each.id for each in (cp.sum(w) + cp.sum(b)).variables()}
    parts = expression, *(constraint for _, constraint in constraints)
    helpers = {each.id: each for part in parts for each in part.variables() if each.id not in shared_ids}
    if helpers and not any(each.id in shared_ids for part in parts for each in part.variables()):
        names = sorted(each.name() for each in helpers.values())
        raise InputError(
            f"The Custom terms use only the cvxpy variables {names}, and not the w that they get."
        )
    # A helper that the user created outside the functions is shared with other threads, so it is replaced.
    return Program(expression, constraints, [*helpers.values()]).replace_helpers()


def _measure_violations(program: Program) -> dict[str, tuple[float, str]]:
    violations: dict[str, tuple[float, str]] = {}
    counts: dict[str, int] = {}
    for label, constraint in program.constraints:
        residuals = np.abs(np.ravel(normalize_constraint(constraint).residual))
        residuals = np.nan_to_num(residuals, nan=math.inf)
        location = f"at entry {residuals.argmax()}" if residuals.size > 1 and residuals.any() else ""
        counts[label] = counts.get(label, -1) + 1
        violations[f"{label} {counts[label]}"] = float(residuals.max(initial=0.0)), location
    # cvxpy gives some functions a value outside their domain: inv_pos(−2) is −½, where it should be infinite.
    sides = [program.expression, *(side for _, each in program.constraints for side in each.args)]
    limits = [normalize_constraint(limit) for side in sides for limit in side.domain]
    if excess := max((float(np.max(limit.violation(), initial=0.0)) for limit in limits), default=0.0):
        atoms = (node for node in iterate_nodes(sides) if node.args and node.is_nonneg())
        excess = math.inf if any(np.min(atom.value) < 0 for atom in atoms) else excess
        violations[f"custom {counts.get('custom', -1) + 1}"] = excess, "outside its domain"
    return violations
