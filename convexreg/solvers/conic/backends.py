"""The options of each cvxpy solver, and one run of it. cvxpy is imported only when a function needs it."""

from __future__ import annotations

import math
import signal
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from convexreg._utils.threads import create_fork_safe_lock, raise_if_cancelled, suppress_warnings
from convexreg.solvers.base import SolverOptions

if TYPE_CHECKING:
    import cvxpy as cp

FINEST_ACCURACY = 1e-12
INITIAL_ACCURACY = 1e-9
COARSEST_ACCURACY = 1e-6
FIRST_ORDER_ITERATIONS = 20_000
LONG_RUN_ITERATIONS = 200_000
MIN_ITERATIONS = 10  # a run of fewer is not started
OPERATIONS_PER_ENTRY = 2e3  # of one iteration of an interior-point method, per entry of the problem's matrix
OPERATIONS_PER_FIRST_ORDER_ENTRY = 50
COMPILATION_OPERATIONS_PER_ENTRY = 1e4


@dataclass(frozen=True)
class Backend:
    """How to call a cvxpy solver. The defaults run a solver with its own settings.

    Attributes
    ----------
    build_options : callable
        From a relative accuracy to the solver's options.
    iteration_option, time_limit_option : str or None
        The names of its limits. `build_options` sets the former.
    supports_all_cones, is_qp_only, is_first_order : bool
    is_interrupted : callable or None
        For a solver that handles Ctrl-C itself: whether its raw result reports one.
    """

    build_options: Callable[[float], dict[str, Any]] = lambda accuracy: {}
    iteration_option: str | None = None
    time_limit_option: str | None = None
    supports_all_cones: bool = False
    is_qp_only: bool = False
    is_first_order: bool = False
    is_interrupted: Callable[[Any], bool] | None = None


def _build_clarabel_options(accuracy: float) -> dict[str, Any]:
    return {"tol_gap_abs": accuracy, "tol_gap_rel": accuracy, "tol_feas": accuracy, "max_iter": 200}


def _build_ecos_options(accuracy: float) -> dict[str, Any]:
    return {"abstol": accuracy, "reltol": accuracy, "feastol": accuracy, "max_iters": 200}


def _build_osqp_options(accuracy: float) -> dict[str, Any]:
    options = {"eps_abs": 100 * accuracy, "eps_rel": 100 * accuracy, "polishing": True}
    if accuracy > FINEST_ACCURACY:
        return options | {"max_iter": FIRST_ORDER_ITERATIONS}
    # On linear programs OSQP's adaptive step size oscillates, so the long run holds it fixed.
    return options | {"max_iter": LONG_RUN_ITERATIONS, "adaptive_rho": False}


def _build_scs_options(accuracy: float) -> dict[str, Any]:
    iteration_count = FIRST_ORDER_ITERATIONS if accuracy > FINEST_ACCURACY else LONG_RUN_ITERATIONS
    return {"eps_abs": 10 * accuracy, "eps_rel": 10 * accuracy, "max_iters": iteration_count}


def _build_highs_options(accuracy: float) -> dict[str, Any]:
    tolerance = max(accuracy, 1e-10)  # the smallest that HiGHS accepts
    return {
        "primal_feasibility_tolerance": tolerance,
        "dual_feasibility_tolerance": tolerance,
        "qp_regularization_value": accuracy,
        "qp_iteration_limit": FIRST_ORDER_ITERATIONS,
    }


BACKENDS = {
    "clarabel": Backend(_build_clarabel_options, "max_iter", "time_limit", supports_all_cones=True),
    "ecos": Backend(
        _build_ecos_options, "max_iters", is_interrupted=lambda result: result["info"]["exitFlag"] == -4
    ),
    "osqp": Backend(
        _build_osqp_options,
        "max_iter",
        "time_limit",
        is_qp_only=True,
        is_first_order=True,
        is_interrupted=lambda result: result.info.status == "interrupted",
    ),
    "scs": Backend(
        _build_scs_options,
        "max_iters",
        "time_limit_secs",
        supports_all_cones=True,
        is_first_order=True,
        is_interrupted=lambda result: result["info"]["status_val"] == -5,
    ),
    "highs": Backend(
        _build_highs_options, "qp_iteration_limit", "time_limit", is_qp_only=True, is_first_order=True
    ),
}

# Two solvers that replaced the handler of Ctrl-C at once would never restore it.
_signal_lock = create_fork_safe_lock()


def get_backend(name: str) -> Backend:
    return BACKENDS.get(name) or Backend()


@cache
def get_installed_solver_names() -> list[str]:
    """Return the names of the installed cvxpy solvers, in lower case."""
    import cvxpy as cp

    return [name.lower() for name in cp.installed_solvers()]


def get_initial_accuracy(tol: float) -> float:
    return min(INITIAL_ACCURACY, tol / 100)


def get_next_accuracy(accuracy: float, has_solution: bool) -> float:
    """Return the finest accuracy after a rejected solution, and a coarser one after a run that gave none."""
    return FINEST_ACCURACY if has_solution else min(100 * accuracy, COARSEST_ACCURACY)


def check_backend_support(name: str, problem: cp.Problem) -> str | None:
    """Return why the solver `name` cannot take `problem`, or None if it can."""
    import cvxpy as cp
    from cvxpy.reductions.solvers.solving_chain import resolve_and_build_chain

    if name not in get_installed_solver_names():
        return f"it is not installed (pip install {name})"
    try:
        with suppress_warnings():
            resolve_and_build_chain(problem, name.upper())
    except cp.SolverError:
        if get_backend(name).is_qp_only:
            return "it takes quadratic programs only, and the problem has a norm constraint or another cone"
        return "it does not support the cones that the problem needs"
    return None


def run_backend(name: str, problem: cp.Problem, accuracy: float, options: SolverOptions) -> bool:
    """Solve `problem`, and return whether the solver left a status and possibly values in it."""
    import cvxpy as cp

    try:
        with suppress_warnings():
            # accept_unknown keeps Clarabel's last iterate on InsufficientProgress. cvxpy reads it from
            # the options given here, not from those of the solve.
            data, chain, inverse = problem.get_problem_data(
                name.upper(), solver_opts={"accept_unknown": True}
            )
            entry_count = sum(getattr(data.get(key), "nnz", 0) for key in ("A", "F", "G", "P"))
            result = call_backend(
                name,
                lambda settings: chain.solve_via_data(problem, data, solver_opts=settings),
                entry_count,
                accuracy,
                options,
            )
            if result is None:
                return False
            problem.unpack_results(result, chain, inverse)
    except cp.SolverError:
        return False
    count_iterations(name, problem.solver_stats.num_iters or 1, entry_count, options)
    return True


def call_backend(
    name: str,
    solve: Callable[[dict[str, Any]], Any],
    entry_count: int,
    accuracy: float,
    options: SolverOptions,
) -> Any:
    """Return the result of `solve` with the solver's settings, or None if too few operations are left."""
    backend, monitor = get_backend(name), options.monitor
    settings = backend.build_options(accuracy)
    monitor.add_operations(COMPILATION_OPERATIONS_PER_ENTRY * entry_count)
    affordable = (options.max_operations - monitor.operation_count) / _estimate_iteration_cost(
        backend, entry_count
    )
    if affordable < MIN_ITERATIONS:
        return None
    if backend.iteration_option:
        settings[backend.iteration_option] = int(min(settings[backend.iteration_option], affordable))
    if backend.time_limit_option and options.deadline < math.inf:
        settings[backend.time_limit_option] = max(options.remaining_seconds, 1e-3)
    with _signal_lock if backend.is_interrupted else nullcontext():
        raise_if_cancelled()
        result = solve(settings)
        if backend.is_interrupted and backend.is_interrupted(result):
            signal.raise_signal(signal.SIGINT)
    return result


def count_iterations(name: str, iteration_count: int, entry_count: int, options: SolverOptions) -> None:
    options.monitor.count += iteration_count
    options.monitor.add_operations(iteration_count * _estimate_iteration_cost(get_backend(name), entry_count))


def _estimate_iteration_cost(backend: Backend, entry_count: int) -> float:
    return (1 + entry_count) * (
        OPERATIONS_PER_FIRST_ORDER_ENTRY if backend.is_first_order else OPERATIONS_PER_ENTRY
    )
