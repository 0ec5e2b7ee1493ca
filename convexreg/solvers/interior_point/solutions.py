"""Run the interior-point method with each factorization in turn, and convert its iterates to solutions."""

import math
from collections.abc import Iterator
from dataclasses import replace

from convexreg._utils.arrays import MAX_DENSE_ENTRIES, Array
from convexreg._utils.progress import Progress
from convexreg._utils.threads import limit_blas_threads
from convexreg.certificate.rounding import estimate_kernel_rounding
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.design import select_design_reduction
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.interior_point import systems
from convexreg.solvers.interior_point.method import PredictorCorrector
from convexreg.solvers.interior_point.program import Program
from convexreg.solvers.interior_point.step import Iterate
from convexreg.solvers.polishing import center_intercept, enforce_constraints, enforce_hard_margin

MAX_QR_ONLY_OPERATIONS = 1e3  # rows·columns², up to which Cholesky is no faster than QR


def iterate_solutions(problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield solutions of increasing accuracy."""
    if not (problem.loss.is_classification or problem.null_objective):  # no iterate would reach zero exactly
        yield problem.get_initial_solution()
    reduction = select_design_reduction(problem)
    design = reduction.apply()
    program, monitor = Program.from_problem(problem, design), options.monitor

    def record_iteration(iterate: Iterate) -> None:
        if monitor.callback is None:
            monitor.count += 1
        else:
            solution = reduction.invert(iterate.to_solution(program))
            monitor.record(solution.coef, solution.intercept, solution.dual)

    def convert_iterate(iterate: Iterate, conic_multipliers: Array | None) -> Iterator[Solution]:
        reduced = replace(iterate.to_solution(program), conic_multipliers=conic_multipliers)
        w, theta = reduced.coef, reduced.dual
        solution = reduction.invert(replace(reduced, coef=enforce_constraints(problem.penalty, w)))
        coefs = [solution.coef]
        if problem.data.kernel and theta is not None and (alignment := theta @ design.Z @ w):
            coefs.insert(0, theta * (w @ w / alignment))  # at the optimum, coef is a multiple of θ
        for coef in coefs:
            candidate = replace(solution, coef=_enforce_kernel_ball(problem, coef))
            yield enforce_hard_margin(problem, center_intercept(problem, candidate))

    for factorize in _list_factorizations(problem, program):
        method, can_improve = PredictorCorrector(program, factorize, options, record_iteration), True
        while can_improve:
            with limit_blas_threads(), Progress("Solving") as progress:
                can_improve = method.advance(options.tol / 1000, progress)
            multipliers = None
            if problem.penalty.custom:
                multipliers = -method.iterate.compute_row_duals(program)[program.custom_rows]
            yield from convert_iterate(method.round_to_active_set(), multipliers)
            yield from convert_iterate(method.iterate, multipliers)
        if options.is_expired:
            return


def _list_factorizations(problem: Problem, program: Program) -> list[systems.Factorization]:
    """Return those that apply, the fastest first."""
    row_count, column_count = program.A.shape
    factorizations: list[systems.Factorization] = []
    if problem.penalty.custom and systems.has_sparse_factor(program.A, program.cone_sizes):
        factorizations.append(systems.factorize_sparse_lu)
    if row_count * column_count**2 > MAX_QR_ONLY_OPERATIONS:
        factorizations.append(systems.factorize_cholesky)
    if row_count * column_count < MAX_DENSE_ENTRIES / 10:
        factorizations.append(systems.factorize_qr)
    return factorizations


def _enforce_kernel_ball(problem: Problem, coef: Array) -> Array:
    """Scale a kernel's weights until their norm, with its rounding error, is within the budget."""
    budget = problem.penalty.l2_budget
    if not problem.data.kernel or budget == math.inf:
        return coef
    norm = coef @ problem.data.compute_scores(coef) + estimate_kernel_rounding(problem, coef, coef)
    return coef * math.sqrt(budget / norm) if norm > budget else coef
