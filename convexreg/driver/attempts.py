"""The solve loop: request solutions from the planned solvers until the certificate accepts one."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from convexreg.certificate.check import compute_certificate
from convexreg.driver.callbacks import CallbackState
from convexreg.driver.diagnosis import check_distinct_classes, check_minimizer_exists, is_precision_limited
from convexreg.driver.external import iterate_checked_solutions
from convexreg.driver.planner import is_automatic, plan_solvers
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import compute_dual_point, compute_model_intercept
from convexreg.reductions.host import HostCopy
from convexreg.reductions.outliers import TOLERANCE_FACTOR, OutlierClipping
from convexreg.results.outcome import SolverAttempt, SolveResult
from convexreg.solvers.base import IterationMonitor, IterationState, Solver, SolverOptions
from convexreg.solvers.polishing import MAX_POLISHED_VARIABLES, polish_solution

# The solvers after a failed one share this many multiply-adds (about 10 s), or a multiple of that one's.
MIN_FALLBACK_OPERATIONS = 1e11
FALLBACK_OPERATION_FACTOR = 5
# Under a `time_limit`, no further method starts with less than this fraction of the elapsed time left.
MIN_REMAINING_TIME_FRACTION = 0.5
CLIPPED_CONVERGENCE_TOL = 1e-3  # the gap from which a solution shows that a clipping is too narrow


def compute_fallback_budget(operation_count: float) -> float:
    """Return the operations that fallbacks may use after `operation_count` gave no certified solution."""
    return max(MIN_FALLBACK_OPERATIONS, FALLBACK_OPERATION_FACTOR * operation_count)


@dataclass(eq=False)
class SolverRun:
    """One solver's work on the problem, or on a reduction of it."""

    solver: Solver
    reason: str
    monitor: IterationMonitor
    results: list[SolveResult] = field(default_factory=list)

    def summarize(self) -> SolverAttempt:
        if not self.results:
            return SolverAttempt(self.solver.name, "no solution", self.reason, math.nan, self.monitor.count)
        certificate = select_best_result(self.results).certificate
        return SolverAttempt(
            self.solver.name, certificate.verdict, self.reason, certificate.gap, self.monitor.count
        )


class SolveLoop:
    """Solves one problem, and records each solver's work.

    Parameters
    ----------
    problem : Problem
    solver : str or Solver
    options : SolverOptions
        `max_operations` limits the work of all the solvers together.
    form : str, optional
    """

    def __init__(
        self, problem: Problem, solver: str | Solver, options: SolverOptions, form: str | None = None
    ) -> None:
        self.problem, self.solver, self.options, self.form = problem, solver, options, form
        self._events: list[SolverRun | SolverAttempt] = []
        self._results: list[SolveResult] = []
        self._start_time = time.monotonic()

    @property
    def operation_count(self) -> float:
        """The work of all the solvers so far."""
        return sum(event.monitor.operation_count for event in self._events if isinstance(event, SolverRun))

    def run(self) -> SolveResult:
        """Return the first certified solution, or else the best one.

        Raises
        ------
        UnsupportedError
            If no planned solver supports the problem.
        NoSolutionError
            If the problem has no minimizer.
        """
        problem, options = self.problem, self.options
        check_distinct_classes(problem)
        is_diagnosed = False
        for run, solution in self._iterate_solutions():
            result = self._grade(solution, run.solver.name)
            run.results.append(result)
            self._results.append(result)
            if result.certificate.ok or options.remaining_seconds <= 0:
                break
            if not is_diagnosed:  # before any more work, check that there is a minimizer to find
                check_minimizer_exists(problem, solution, result.certificate)
                is_diagnosed = True
        result = self._select_result()
        if result.certificate.ok or options.remaining_seconds > 0:
            check_minimizer_exists(problem, result.solution, result.certificate)
        log = tuple(event.summarize() if isinstance(event, SolverRun) else event for event in self._events)
        iteration_count = sum(attempt.iteration_count for attempt in log)
        return SolveResult(result.solution, result.certificate, result.solver, log, None, iteration_count)

    def _grade(self, solution: Solution, solver_name: str) -> SolveResult:
        return SolveResult(
            solution, compute_certificate(self.problem, solution, self.options.tol), solver_name
        )

    def _select_result(self) -> SolveResult:
        if not self._results:
            name = next(event.solver.name for event in self._events if isinstance(event, SolverRun))
            return self._grade(self.problem.get_initial_solution(), name)
        best = select_best_result(self._results)
        first_solver = self._results[0].solver
        # With a kernel or a kink in the loss the dual point is part of the result, and not only evidence.
        has_free_dual = self.problem.loss.is_smooth and not self.problem.data.kernel
        if not (best.certificate.ok and best.solver != first_solver and has_free_dual):
            return best
        # Any dual point bounds every solution, so the first solver may have lacked only this one. Its
        # solution is preferred for its structure: exact zeros, or the least norm among many minimizers.
        first = next(result for result in reversed(self._results) if result.solver == first_solver)
        regraded = self._grade(attach_evidence(self.problem, first.solution, best.solution), first_solver)
        return regraded if regraded.certificate.ok else best

    def _iterate_solutions(self) -> Iterator[tuple[SolverRun, Solution]]:
        """Yield solutions of the problem with its outliers clipped, less so while the fit approaches one."""
        should_clip = self.problem.data.outliers and isinstance(self.solver, str)  # not for the user's Solver
        for clipping in OutlierClipping.iterate_widening(self.problem) if should_clip else ():
            clipped, is_too_narrow = clipping.apply(), False
            for run, solution in self._iterate_planned(clipped, self.options.tol * TOLERANCE_FACTOR):
                yield run, clipping.invert(solution)
                is_too_narrow = clipping.is_too_narrow(solution)
                if is_too_narrow and compute_certificate(clipped, solution, CLIPPED_CONVERGENCE_TOL).ok:
                    break
            if not is_too_narrow:
                return
        yield from self._iterate_planned(self.problem, self.options.tol)

    def _iterate_planned(self, problem: Problem, tol: float) -> Iterator[tuple[SolverRun, Solution]]:
        """Yield the solutions of each solver in the plan. Resuming means that the last one was rejected."""
        plan = plan_solvers(problem, self.solver, self.form)
        operation_limit = self.options.max_operations
        run = None
        for solver in plan:
            run = SolverRun(solver, plan.reason, self._create_monitor(solver))
            max_operations = operation_limit - self.operation_count
            self._events += [*plan.log, run]
            plan.log.clear()
            options = replace(self.options, tol=tol, monitor=run.monitor, max_operations=max_operations)
            for solution in self._iterate_solver(problem, solver, options):
                yield run, solution
            if run.results and not plan.has_failed:
                plan.has_failed = True
                budget = compute_fallback_budget(run.monitor.operation_count)
                operation_limit = min(operation_limit, self.operation_count + budget)
            if plan.is_automatic and (reason := self._find_stop_reason(problem, run, operation_limit)):
                self._events.append(SolverAttempt("the other solvers", "skipped", reason))
                return
        if run is None:
            raise plan.build_unsupported_error()
        self._events += plan.log

    def _find_stop_reason(self, problem: Problem, run: SolverRun, operation_limit: float) -> str | None:
        """Return why no other solver should follow `run`, or None."""
        if run.results and is_precision_limited(problem, run.results[-1].solution, self.options.tol):
            return "the rounding of the kernel's values exceeds tol"
        if self.operation_count >= operation_limit:
            return "the budget of operations for fallbacks is used up"
        return None if self.has_time_left() else "too little of time_limit is left"

    def has_time_left(self) -> bool:
        """Return whether another method may start. Without a `time_limit` it always may."""
        elapsed = time.monotonic() - self._start_time
        return self.options.remaining_seconds > MIN_REMAINING_TIME_FRACTION * elapsed

    def _iterate_solver(self, problem: Problem, solver: Solver, options: SolverOptions) -> Iterator[Solution]:
        """Yield one solver's solutions. Under "auto", a rejected one is followed by its polished form."""
        if problem.has_zero_norm_bound and solver.requires_positive_budget:
            intercept = compute_model_intercept(problem, np.zeros(problem.data.score_shape))
            yield Solution(np.zeros(problem.data.coef_shape), intercept)
            return
        # The other solvers have already solved the KKT system that polishing solves.
        should_polish = is_automatic(self.solver) and (solver.needs_polishing or not problem.loss.is_smooth)
        for solution in self._iterate_own_solutions(problem, solver, options):
            yield solution
            if should_polish and self.has_time_left() and (polished := polish_solution(problem, solution)):
                unknown_count = min(len(problem.data.y) + problem.data.coef_count, MAX_POLISHED_VARIABLES)
                options.monitor.add_operations(unknown_count**3)
                yield polished
            if options.is_expired:
                return

    def _iterate_own_solutions(
        self, problem: Problem, solver: Solver, options: SolverOptions
    ) -> Iterator[Solution]:
        """Yield the solver's own solutions, computed on a device that it supports."""
        host_copy = HostCopy(problem)
        if not solver.supports_device and host_copy.accepts():
            return map(host_copy.invert, self._iterate_own_solutions(host_copy.apply(), solver, options))
        if isinstance(self.solver, str) or problem.data.original_row_count:
            return solver.iterate_solutions(problem, options)
        return iterate_checked_solutions(solver, problem, options)

    def _create_monitor(self, solver: Solver) -> IterationMonitor:
        if (callback := self.options.callback) is None:
            return IterationMonitor()

        def report(state: IterationState) -> None:
            callback(CallbackState(self.problem, solver.name, state, self.options.tol))

        return IterationMonitor(report)


def attach_evidence(problem: Problem, solution: Solution, reference: Solution) -> Solution:
    """Return the weights and intercept of `solution` with the dual point and multipliers of `reference`."""
    dual = compute_dual_point(problem, reference)
    return replace(reference, coef=solution.coef, intercept=solution.intercept, dual=dual)


def select_best_result(results: list[SolveResult]) -> SolveResult:
    """Return the last result if it is certified, and otherwise the one that misses by the least."""
    return results[-1] if results[-1].certificate.ok else min(results, key=_get_ranking_key)


def _get_ranking_key(result: SolveResult) -> float:
    certificate = result.certificate
    return max(certificate.max_violation, 0.0 if certificate.basis == "none" else certificate.gap)
