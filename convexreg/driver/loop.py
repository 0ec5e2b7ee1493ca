"""Solve one problem, by any kind of solver."""

from dataclasses import replace

from convexreg._utils.threads import limit_blas_threads
from convexreg.certificate.features import add_feature_rounding
from convexreg.driver.attempts import SolveLoop, compute_fallback_budget
from convexreg.driver.diagnosis import check_minimizer_exists
from convexreg.driver.external import call_solver_function, get_function_name
from convexreg.driver.grading import grade_solution
from convexreg.driver.planner import SolverChoice, SolverFunction, is_automatic, is_solver_function
from convexreg.errors import UnsupportedError
from convexreg.penalties.combined import L2_BALL_KEY
from convexreg.problem.problem import Problem
from convexreg.reductions.coordinates import UserCoordinates
from convexreg.reductions.explicit_features import ExplicitFeatureReduction
from convexreg.results.outcome import SolverAttempt, SolveResult
from convexreg.results.predictor import Predictor
from convexreg.solvers.base import SolverOptions

MIN_THREADED_SPARSE_ORDER = 1500  # on a sparse X with fewer rows or columns, BLAS gets only short calls


def solve_problem(
    problem: Problem, solver: SolverChoice, options: SolverOptions, form: str | None = None
) -> SolveResult:
    """Return the first certified solution, or else the best one, with its certificate and a log.

    Parameters
    ----------
    problem : Problem
    solver : str, Solver or callable
        Only "auto" polishes solutions, and falls back on other solvers and on a kernel's explicit features.
    options : SolverOptions
    form : str, optional
        The formulation to solve.

    Raises
    ------
    UnsupportedError
        If the solver does not support the problem.
    NoSolutionError
        If the problem has no minimizer.
    """
    if is_solver_function(solver):
        return _solve_by_function(problem, solver, options, form)
    with limit_blas_threads(enabled=_prefers_serial_blas(problem)):
        loop = SolveLoop(problem, solver, options, form)
        result = loop.run()
        if result.certificate.ok or not is_automatic(solver) or options.remaining_seconds <= 0:
            return result
        budget = compute_fallback_budget(loop.operation_count)
        fallback_options = replace(options, warm_start=None, callback=None, max_operations=budget)
        return _retry_on_explicit_features(problem, result, fallback_options, form)


def _prefers_serial_blas(problem: Problem) -> bool:
    data = problem.data
    if not problem.loss.is_smooth:  # the solvers for such a loss run threads of their own
        return True
    return (
        not data.has_moments and data.design.is_sparse and min(data.design.shape) < MIN_THREADED_SPARSE_ORDER
    )


def _solve_by_function(
    problem: Problem, function: SolverFunction, options: SolverOptions, form: str | None
) -> SolveResult:
    name = get_function_name(function)
    if form is not None or options.callback is not None:
        raise UnsupportedError(f"solver={name} is a function, which supports neither `form` nor `callback`.")
    if problem.data.original_row_count:
        raise UnsupportedError(f"solver={name} is a function, which needs X in memory, not on Dask.")
    result = grade_solution(problem, call_solver_function(function, problem), options)
    check_minimizer_exists(problem, result.solution, result.certificate)
    attempt = SolverAttempt(name, result.certificate.verdict, "it was requested", result.certificate.gap)
    return result._replace(solver=name, log=(attempt,))


def _retry_on_explicit_features(
    problem: Problem, failure: SolveResult, options: SolverOptions, form: str | None
) -> SolveResult:
    """Return the solution on the kernel's features if it is certified with their rounding, or `failure`."""
    reduction = ExplicitFeatureReduction(problem)
    if not reduction.accepts():
        return failure
    linear_problem, feature_map = reduction.apply(), reduction.feature_map
    assert feature_map is not None
    try:
        linear = SolveLoop(linear_problem, "auto", options, form).run()
    except UnsupportedError:
        return failure
    log = failure.log + tuple(
        attempt._replace(reason=f"on the kernel's explicit features, {attempt.reason}")
        for attempt in linear.log
    )
    failure = failure._replace(log=log, iteration_count=failure.iteration_count + linear.iteration_count)
    if not linear.certificate.ok:
        return failure
    solution = reduction.invert(linear.solution, linear.certificate.multipliers.get(L2_BALL_KEY, 0.0))
    assert solution.dual is not None
    certificate = add_feature_rounding(
        linear.certificate, linear_problem, linear.solution.coef, solution.dual, feature_map.degree
    )
    if not certificate.ok:
        rejection = SolverAttempt(
            linear.solver, "failed", "the features' rounding exceeds tol", certificate.gap
        )
        return failure._replace(log=(*log, rejection))
    weights = UserCoordinates(linear_problem).convert_solution(linear.solution)
    predictor = Predictor(weights.coef, weights.intercept, feature_map)
    return SolveResult(solution, certificate, linear.solver, log, predictor, failure.iteration_count)
