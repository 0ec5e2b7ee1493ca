"""An independent check of a match: cvxpy evaluates the problem, and the model its own objective."""

from collections.abc import Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Equality

from convexreg._utils.arrays import Array
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.affine import to_dense
from convexreg.formulations.recognition.match import Match

TOLERANCE = 1e-9  # relative to the values that are compared


def verify_match(match: Match) -> float:
    """Return the constant in the problem's objective that `match.convert_objective` leaves out.

    Raise UnsupportedError unless the problem and the model agree at random points, in the objective up to
    that constant and in feasibility.
    """
    problem, magnitude = match.program.problem, 0.0
    constants: list[float] = []
    for probe in match.iterate_probes(np.random.default_rng(0)):
        if not constants:  # one feasible point is enough for the constraints
            count = _count_violations(problem, probe.values)
            is_consistent = count > 0 if probe.objective is None else count == probe.violation_count
            if not is_consistent:
                raise UnsupportedError("its constraints differ from the closest model's at a random point")
        if probe.objective is not None:
            objective = _evaluate(problem.objective.expr, probe.values).item()
            constants.append(objective - probe.objective)
            magnitude += abs(objective) + abs(probe.objective)
    if not np.ptp(constants) <= TOLERANCE * magnitude < np.inf:
        raise UnsupportedError("its objective differs from the closest model's at a random point")
    return constants[-1]


def _evaluate(expression: cp.Expression, values: Mapping[cp.Variable, Array]) -> Array:
    """Return the expression's value at `values`, without assigning them to its variables."""

    def evaluate(node: cp.Expression) -> Any:
        if isinstance(node, cp.Variable):
            return values[node]
        return node.value if node.is_constant() else node.numeric([*map(evaluate, node.args)])

    return to_dense(evaluate(expression))


def _count_violations(problem: cp.Problem, values: Mapping[cp.Variable, Array]) -> int:
    count = sum(
        np.count_nonzero(variable.project(value) != value)
        for variable, value in values.items()
        if variable.num_attributes
    )
    for constraint in problem.constraints:
        summands = list(_iterate_summands(constraint.expr, values))
        excess: Any = sum(summands)
        magnitude: Any = sum(map(np.abs, summands))
        if isinstance(constraint, cp.NonNeg):
            excess = -excess
        elif isinstance(constraint, Equality | cp.Zero):  # Σ αᵢyᵢ cancels within one summand
            excess = np.abs(excess)
            magnitude += sum(np.abs(values[variable]).sum() for variable in constraint.variables())
        count += np.count_nonzero(excess > TOLERANCE * magnitude)
    return int(count)


def _iterate_summands(node: cp.Expression, values: Mapping[cp.Variable, Array]) -> Iterator[Array]:
    if isinstance(node, NegExpression):
        yield from (-value for value in _iterate_summands(node.args[0], values))
    elif isinstance(node, AddExpression):
        for argument in node.args:
            yield from _iterate_summands(argument, values)
    else:
        yield _evaluate(node, values)
