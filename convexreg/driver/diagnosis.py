"""Explain why a problem has no certified solution. No solver's status is trusted for that."""

import math
import time

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.result import Certificate
from convexreg.certificate.rounding import estimate_kernel_rounding
from convexreg.driver.recession import find_diverging_columns, is_inseparable
from convexreg.errors import NoSolutionError, NotCertifiedError
from convexreg.formulations.diagnostics import find_conflicting_constraints, is_unbounded
from convexreg.operators.kernel.functions import Precomputed
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.results.fit import Fit
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.registry import NATIVE_SOLVER_NAMES, get_solver

MAX_LISTED_COLUMNS = 100
MIN_SQUARED_MARGIN = 1e-11  # relative to K(x, x); float64 does not resolve a smaller one
MIN_TIME_LIMIT_FRACTION = 0.25  # a solver may stop well before the limit, to leave time for the certificate


def check_certified(fit: Fit, options: SolverOptions) -> None:
    """Raise NotCertifiedError, with the likeliest remedy, unless the fit is certified."""
    if not fit.certificate.ok:
        raise NotCertifiedError(
            f"No answer was certified. The best, by {fit.solver}, {fit.certificate.summary()}. "
            f"{_suggest_remedy(fit, options)} It is this error's `fit`, and `solve` returns it under "
            "strict=False. Its `solver_log` lists what was tried.",
            fit,
        )


def may_lack_minimizer(problem: Problem) -> bool:
    """Return whether `check_minimizer_exists` can raise even after a certified solution."""
    return _has_real_rows(problem) and problem.loss.get_recession_directions(problem.data.y) is not None


def check_minimizer_exists(problem: Problem, solution: Solution, certificate: Certificate) -> None:
    """Raise NoSolutionError if the problem has no minimizer. After a good solution this costs little."""
    if not _has_real_rows(problem):
        return
    if (directions := problem.loss.get_recession_directions(problem.data.y)) is not None:
        _check_finite_intercept(problem, directions)
        _check_finite_weights(problem, solution, certificate, directions)
    if certificate.ok:
        return
    if problem.penalty.custom:
        _check_feasible_constraints(problem)
        _check_bounded_objective(problem, certificate)
    if problem.model.has_hard_margin:
        _check_separable_classes(problem, solution)


def check_distinct_classes(problem: Problem) -> None:
    """Raise NoSolutionError if a hard margin must separate equal rows, which a solver is slow to find."""
    data = problem.data
    if not problem.model.has_hard_margin or not _has_real_rows(problem):
        return
    if data.offset is not None or isinstance(data.kernel, Precomputed):
        return
    hashes = data.design @ np.random.default_rng(0).random(data.design.shape[1])
    order = np.lexsort([data.y, hashes])
    for index in np.flatnonzero((np.diff(hashes[order]) == 0) & (np.diff(data.y[order]) != 0)):
        pair = np.sort(order[index : index + 2])
        if np.array_equal(*data.design.take_rows(pair).to_dense()):
            first, second = data.row_indices[pair]
            raise NoSolutionError(
                f"The classes are not separable, so no hard margin exists: rows {first} and {second} are "
                "equal but of different classes. Use a finite C."
            )


def is_precision_limited(problem: Problem, solution: Solution, tol: float) -> bool:
    """Return whether the rounding of the kernel's values would keep any solution from being certified.

    The estimate needs the magnitude of the optimal weights θ / 2λ. A rejected `solution` shows it only if
    the model bounds θ and fixes λ, so a hard margin or a ball is never judged to be limited.
    """
    data, penalty = problem.data, problem.penalty
    if not data.kernel or solution.dual is None or problem.model.has_hard_margin or penalty.has_ball:
        return False
    lower, upper = problem.dual_bounds
    coefficient_bound = float(np.median(upper - lower)) / (2 * penalty.l2)
    score_rounding = EPS * coefficient_bound * data.kernel_matrix.diagonal.mean()
    if tol * data.score_scale < score_rounding < math.inf:
        return True
    return bool(
        estimate_kernel_rounding(problem, solution.coef, solution.dual) > tol * problem.null_objective
    )


def _suggest_remedy(fit: Fit, options: SolverOptions) -> str:
    time_limit = options.deadline - options.start_time
    if time_limit == math.inf and fit.solver in NATIVE_SOLVER_NAMES:
        time_limit = get_solver(fit.solver).default_time_limit
    if time.monotonic() - options.start_time > MIN_TIME_LIMIT_FRACTION * time_limit:
        return "The time limit may be the cause; give `solve` or `path` a larger time_limit."
    if fit.solver not in NATIVE_SOLVER_NAMES and len(fit.solver_log) == 1:
        return "Only that solver was tried; solver='auto' tries the others."
    if isinstance(fit.model.kernel, Precomputed):
        return "Compute the kernel in float64, on columns of like scale and without large offsets."
    if not any(getattr(step, "is_columnwise", False) for step in fit.model.features):
        return "If the columns differ widely in scale, add features=Standardize() to the model."
    return "A stronger regularizer or a larger tol may help."


def _has_real_rows(problem: Problem) -> bool:
    """Return False for the surrogate rows of a Dask collection, unless they describe the problem exactly."""
    return not problem.data.original_row_count or problem.loss.is_least_squares


def _check_finite_intercept(problem: Problem, directions: Array) -> None:
    if not problem.data.has_free_intercept or problem.penalty.custom or problem.output_shape:
        return
    if directions[0] and (directions == directions[0]).all():
        raise NoSolutionError(
            f"{problem.loss!r} has no finite minimizer on this y: the loss of every row decreases as the "
            f"intercept goes to {directions[0] * math.inf:+}."
        )


def _check_finite_weights(
    problem: Problem, solution: Solution, certificate: Certificate, directions: Array
) -> None:
    columns = find_diverging_columns(problem, solution, certificate, directions)
    if not columns.size:
        return
    names = [*problem.data.pipeline.get_feature_names(), "the intercept"]
    listed = ", ".join(names[column] for column in columns[:MAX_LISTED_COLUMNS])
    if columns.size > MAX_LISTED_COLUMNS:
        listed += f" and {columns.size - MAX_LISTED_COLUMNS} more"
    if problem.loss.is_classification:
        cause = "The classes are separable, wholly or in part,"
    else:
        targets = np.unique(problem.data.y[directions != 0] + problem.data.y_origin)
        cause = f"Rows with y = {targets[0]:g} are separable" if targets.size == 1 else "Rows are separable"
    raise NoSolutionError(
        f"{cause} along columns that no term penalizes or bounds (by decreasing effect: {listed}), so "
        f"{problem.loss!r} has no finite minimizer. Add a penalty such as L2(1.0), or a ball."
    )


def _check_separable_classes(problem: Problem, solution: Solution) -> None:
    data, penalty = problem.data, problem.penalty
    has_constraints = penalty.has_bounds or penalty.has_ball or bool(penalty.custom)
    if not has_constraints and (data.y * data.compute_scores(solution.coef, solution.intercept)).min() > 0:
        return
    if not data.kernel and is_inseparable(problem):
        raise NoSolutionError("The classes are not separable, so there is no hard margin. Use a finite C.")
    if data.kernel and data.offset is None and _do_hulls_intersect(problem, solution.dual):
        raise NoSolutionError(
            "The classes are not separable by a margin that float64 resolves, so there is no hard margin. "
            "Use a finite C."
        )
    if has_constraints:
        _check_feasible_constraints(problem)


def _do_hulls_intersect(problem: Problem, theta: Array | None) -> bool:
    """θ / Σ|θ| joins the convex hulls of the two classes, so its length bounds any margin from above."""
    if theta is None or not theta.any():
        return False
    K = problem.data.kernel_matrix
    return bool(theta @ (K @ theta) <= MIN_SQUARED_MARGIN * np.abs(theta).sum() ** 2 * K.diagonal.max())


def _check_feasible_constraints(problem: Problem) -> None:
    if names := find_conflicting_constraints(problem):
        raise NoSolutionError(f"The constraints contradict each other (infeasible): no weights meet {names}.")


def _check_bounded_objective(problem: Problem, certificate: Certificate) -> None:
    """A Custom penalty is suspect only if it takes the objective below the loss's lower bound."""
    if not certificate.primal >= problem.loss_lower_bound > -math.inf and is_unbounded(problem):
        raise NoSolutionError(
            "The Custom penalty lets the objective fall without end (unbounded). Add a penalty or a bound."
        )
