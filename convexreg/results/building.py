"""Build a Fit from a graded solution. Nothing else creates one, except loading and combining classes."""

from convexreg.problem.problem import Problem
from convexreg.reductions.coordinates import convert_coef, convert_dual
from convexreg.results.fit import Fit
from convexreg.results.inference import compute_information
from convexreg.results.outcome import SolveResult
from convexreg.results.predictor import Predictor


def build_fit(problem: Problem, result: SolveResult) -> Fit:
    """Return the result in the user's units. The Fit refers to no training data but its support vectors."""
    data, solution, certificate = problem.data, result.solution, result.certificate
    dual = None
    if not data.original_row_count:  # surrogate rows are not the user's
        dual = convert_dual(problem.loss, solution.coef, solution.dual, data.y, data.kernel is not None)
    support_row_indices = None
    if data.kernel and result.explicit is None:
        support_row_indices = data.row_indices[solution.coef.nonzero()[0]]
    constraint_multipliers = {}
    if solution.conic_multipliers is not None and problem.custom_form is not None:
        constraint_multipliers = problem.custom_form.get_constraint_multipliers(solution.conic_multipliers)
    return Fit(
        problem.model,
        certificate,
        result.solver,
        None if dual is None else data.scatter_to_input_rows(dual),
        data.classes,
        data.pipeline,
        build_predictor(problem, result),
        support_row_indices=support_row_indices,
        solver_log=result.attempts,
        total_weight=data.total_weight,
        requires_offset=data.input_offset is not None,
        constraint_multipliers=constraint_multipliers,
        information=compute_information(problem, result),
    )


def build_predictor(problem: Problem, result: SolveResult) -> Predictor:
    """Return the map from rows that the feature pipeline has transformed to their scores."""
    if result.explicit is not None:
        return result.explicit
    data = problem.data
    coef, intercept = convert_coef(data, result.solution.coef, result.solution.intercept)
    if not data.kernel:
        return Predictor(coef, intercept)
    support = coef.nonzero()[0]
    predictor = Predictor(coef[support], intercept, data.kernel, data.get_support_vectors(support))
    return predictor.to_device(data.device)
