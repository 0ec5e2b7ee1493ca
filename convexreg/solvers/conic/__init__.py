"""Any installed cvxpy solver, on the equilibrated forms. Its status is ignored: the certificate decides.

References
----------
Diamond and Boyd (2016), "CVXPY: A Python-embedded modeling language for convex optimization", JMLR 17(83).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg.certificate.check import compute_certificate
from convexreg.formulations.support import check_form_support, get_form_names, validate_form_name
from convexreg.penalties.combined import Component
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.design import select_design_reduction
from convexreg.solvers.base import Cost, CostLevel, Solver, SolverOptions
from convexreg.solvers.conic.backends import (
    BACKENDS,
    FINEST_ACCURACY,
    check_backend_support,
    get_backend,
    get_initial_accuracy,
    get_installed_solver_names,
    get_next_accuracy,
    run_backend,
)
from convexreg.solvers.polishing import enforce_hard_margin, round_to_active_set

__all__ = ["ConicSolver", "get_installed_solver_names"]

MAX_ATTEMPTS = 4
MAX_UNINTERRUPTIBLE_ENTRIES = 200_000  # of X, for a backend that has no time limit
MAX_OBJECTIVE_DECREASE = 1e-9  # of the expected objective, from one attempt to the next
RESCALING_THRESHOLD = 1e-2  # an objective below this fraction of the expected one is worth another attempt


class ConicSolver(Solver):
    """A cvxpy solver.

    Parameters
    ----------
    name : str
        Its name in cvxpy, in either letter case.
    form : {"primal", "slack", "dual"}, optional
        By default the forms are tried in turn, until one is certified.
    """

    supported_components = ~Component.SPARSITY
    supports_kernel = supports_offset = supports_multiple_outputs = supports_intercept_cost = True
    needs_polishing = True

    def __init__(self, name: str, form: str | None = None) -> None:
        self.name = name.lower()
        self.form = None if form is None else validate_form_name(form)

    def list_forms(self, problem: Problem) -> list[str | None]:
        return [self.form] if self.form else [*get_form_names(problem.model)]

    def select_form(self, form: str | None) -> Solver:
        return self if form is None else ConicSolver(self.name, form)

    def estimate_cost(self, problem: Problem) -> Cost:
        entry_count = problem.data.coef_count * len(problem.data.y)
        if entry_count > MAX_UNINTERRUPTIBLE_ENTRIES and not get_backend(self.name).time_limit_option:
            return Cost(
                CostLevel.HIGH,
                f"it cannot be stopped, and X has over {MAX_UNINTERRUPTIBLE_ENTRIES:,} entries",
            )
        return Cost()

    def check_support(self, problem: Problem) -> str | None:
        from convexreg.formulations.forms import build_structure

        if reason := check_form_support(problem, self.form or "primal"):
            return reason
        backend = get_backend(self.name)
        is_supported = backend.supports_all_cones or (
            self.name in BACKENDS and _is_quadratic_program(problem)
        )
        if is_supported and self.name in get_installed_solver_names():
            return None
        return check_backend_support(self.name, build_structure(problem, self.form or "primal"))

    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        from convexreg.formulations.forms import ScaledForm

        reduction = select_design_reduction(problem)
        design, expected_objective, accuracy = reduction.apply(), None, get_initial_accuracy(options.tol)
        latest = None
        for _ in range(MAX_ATTEMPTS):
            has_solution = is_rescaled = False
            for form_name in self._list_attempted_forms(problem):
                if options.is_expired:
                    return
                form = ScaledForm(reduction, design, form_name, expected_objective)
                if not run_backend(self.name, form.problem, accuracy, options):
                    continue
                if (solution := form.read_solution()) is None:
                    continue
                if solution.dual is not None and not problem.loss.is_smooth:
                    solution = replace(solution, dual=np.clip(solution.dual, *problem.dual_bounds))
                yield round_to_active_set(problem, solution)
                yield (latest := enforce_hard_margin(problem, solution))
                # The next attempt is scaled by the objective that this one reached.
                objective = abs(compute_certificate(problem, solution, math.inf).primal)
                previous = expected_objective = form.magnitudes.objective
                if objective < math.inf:
                    expected_objective = max(objective, MAX_OBJECTIVE_DECREASE * previous)
                has_solution = True
                is_rescaled = is_rescaled or expected_objective < RESCALING_THRESHOLD * previous
            if has_solution and not is_rescaled and accuracy <= FINEST_ACCURACY:
                break
            accuracy = get_next_accuracy(accuracy, has_solution)
        if latest and latest.conic_multipliers is not None:  # without them the certificate tests stationarity
            yield replace(latest, conic_multipliers=None)

    def _list_attempted_forms(self, problem: Problem) -> list[str]:
        if self.form:
            return [self.form]
        first = "slack" if "slack" in get_form_names(problem.model) else "primal"
        return [form for form in (first, "dual") if check_form_support(problem, form) is None]


def _is_quadratic_program(problem: Problem) -> bool:
    """Return True if the problem is known to be one without building it. All of BACKENDS then support it."""
    penalty = problem.penalty
    return problem.loss.is_piecewise_quadratic and not (
        penalty.has_l2_ball or penalty.custom or penalty.general
    )
