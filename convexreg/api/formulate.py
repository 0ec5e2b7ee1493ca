"""`formulate`: a model on its data as a cvxpy problem, which the user solves and the certificate grades."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg._utils.parameters import require_boolean
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.result import Certificate
from convexreg.driver.grading import grade_solution
from convexreg.driver.options import build_solver_options
from convexreg.errors import InputError, UnsupportedError
from convexreg.formulations.support import check_form_support
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.design import select_design_reduction
from convexreg.results.building import build_fit
from convexreg.results.fit import Fit
from convexreg.results.outcome import SolveResult
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.polishing import round_to_active_set

if TYPE_CHECKING:
    import cvxpy as cp

    from convexreg.formulations.forms import Form


def formulate(
    model: Model,
    X: Any,
    y: Any = None,
    form: str = "primal",
    scaled: bool = False,
    *,
    sample_weight: Any = None,
    offset: Any = None,
) -> Formulation:
    """Write the model on its data in cvxpy.

    Parameters
    ----------
    model : Model
    X : array, sparse matrix or DataFrame of shape (rows, features)
    y : array of shape (rows,) or (rows, outputs)
    form : {"primal", "slack", "dual"}, default "primal"
        An SVM also has the form with slack variables, and the dual over a box.
    scaled : bool, default False
        False gives the textbook's problem in the user's units. True gives the problem that the conic solvers
        get, which is centred, compressed and equilibrated.
    sample_weight : array of shape (rows,), optional
        Rows of weight zero are left out.
    offset : array like the scores, optional

    Returns
    -------
    Formulation

    Raises
    ------
    UnsupportedError
        If the model has no such form, or its matrix is too large for cvxpy.
    """
    from convexreg.formulations.forms import ScaledForm, TextbookForm

    require_boolean(scaled, "scaled")
    problem = Problem.from_data(model, X, y, sample_weight, offset)
    if reason := check_form_support(problem, form):
        raise UnsupportedError(f"This model has no {form} form: {reason}.")
    if not scaled:
        return Formulation(TextbookForm(problem, form))
    reduction = select_design_reduction(problem)
    return Formulation(ScaledForm(reduction, reduction.apply(), form))


class Formulation:
    """A model on its data, written in cvxpy. Solve `problem` as you like, then call `certify` or `fit`.

    Attributes
    ----------
    problem : cvxpy.Problem
    variables : dict of str to cvxpy.Variable
        "w" and "b", with "xi" in the slack form; or "alpha".
    constraints : dict of str to cvxpy.Constraint
        A ball is "L2Ball" or "L1Ball". Unless the form is scaled, its dual value is `Fit.lam`.
    parameters : dict of str to cvxpy.Parameter
        The model's strength, by its name: "lam", "budget" or "C". `fit` and `certify` use its current value.
        A scaled form has none.
    objective_unit : float
        `problem.value` times this is the model's objective. It is 1 unless the form is scaled.
    """

    def __init__(self, form: Form) -> None:
        self._form = form
        self.problem: cp.Problem = form.problem
        self.variables: dict[str, cp.Variable] = {each.name(): each for each in form.problem.variables()}
        self.constraints: dict[str, cp.Constraint] = form.constraints
        self.parameters: dict[str, cp.Parameter] = (
            {} if form.strength is None else {form.strength.name(): form.strength}
        )
        self.objective_unit = form.objective_unit
        for name, constraint in self.constraints.items():
            constraint.label = name

    @property
    def source(self) -> str:
        """A Python function that builds `problem` from `arguments`."""
        return self._format_source()[0]

    @property
    def arguments(self) -> dict[str, Any]:
        """The arrays and Parameters that the function in `source` takes, by name."""
        return self._format_source()[1]

    @property
    def latex(self) -> str:
        """`problem` as a LaTeX `aligned` environment, for math mode."""
        from convexreg.formulations.printing import LatexPrinter

        return LatexPrinter(self._form.get_named_arrays()).format_problem(self.problem)

    def fit(self, tol: float = 1e-6) -> Fit:
        """Return the variables' current values as a Fit with its certificate, whatever the verdict.

        Values that were assigned, and not left by `problem.solve`, are graded as `certify` grades them.

        Raises
        ------
        InputError
            If the variables have no finite values.
        """
        options, problem, is_solved = (
            build_solver_options(tol),
            self._get_current_problem(),
            self._is_solved(),
        )
        solution = self._form.read_solution(with_duals=is_solved)
        if solution is None:
            raise InputError(
                f"The variables hold no solution (status: {self.problem.status}). Solve `problem` first, or "
                f"assign finite values to {list(self._form.unknowns)}."
            )
        if solution.intercept is None:
            scores = problem.data.compute_scores(solution.coef)
            solution = replace(solution, intercept=problem.compute_best_intercept(scores))
        if not is_solved:
            return build_fit(problem, grade_solution(problem, solution, options))
        solver_name = self.problem.solver_stats.solver_name.lower()
        return build_fit(problem, _grade_solver_output(problem, solution, solver_name, options))

    def certify(self, tol: float = 1e-6) -> Certificate:
        """Return the certificate of `fit(tol)`."""
        return self.fit(tol).certificate

    def _format_source(self) -> tuple[str, dict[str, Any]]:
        from convexreg.formulations.printing import PythonPrinter

        printer = PythonPrinter(self._form.get_named_arrays())
        return printer.format_problem(self.problem, self._form.name), printer.arguments

    def _get_current_problem(self) -> Problem:
        problem, strength = self._form.source, self._form.strength
        if strength is None:
            return problem
        if strength.value is None:
            raise InputError(f"The Parameter {strength.name()} has no value.")
        return Problem(problem.model.with_strength(float(strength.value)), problem.data)

    def _is_solved(self) -> bool:
        """Return whether the variables still have the values that `problem.solve` left."""
        solution = self.problem.solution
        solved = solution.primal_vars if self.problem.solver_stats and solution else {}
        return all(
            np.array_equal(each.value, solved.get(each.id, math.nan)) for each in self.problem.variables()
        )

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(each.shape) or ''}" for name, each in self.variables.items())
        model = self._form.source.model
        return f"<Formulation of {model!r}: variables {shapes}; constraints {list(self.constraints)}>"


def _grade_solver_output(
    problem: Problem, solution: Solution, solver_name: str, options: SolverOptions
) -> SolveResult:
    """Grade a cvxpy solver's solution, with its noise rounded away if it is then certified."""
    penalty = problem.penalty
    lacks_dual = solution.dual is None and not problem.loss.is_smooth
    lacks_multipliers = (penalty.custom and solution.conic_multipliers is None) or (
        penalty.general and solution.penalty_duals is None
    )
    if lacks_dual or lacks_multipliers:  # the textbook form has no constraint that would hold them
        result = grade_solution(problem, replace(solution, dual=None), options)._replace(solver=solver_name)
        if not result.certificate.ok:
            return result
    else:
        result = SolveResult(solution, compute_certificate(problem, solution, options.tol), solver_name)
    rounded = round_to_active_set(problem, result.solution)
    certificate = compute_certificate(problem, rounded, options.tol)
    return SolveResult(rounded, certificate, solver_name) if certificate.ok else result
