"""The textbook forms on a problem's data: in the user's units, and equilibrated for the conic solvers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import FloatOrArray
from convexreg._utils.terms import Role
from convexreg.conic.equilibration import Equilibration
from convexreg.formulations import textbook
from convexreg.formulations.custom import ConicTerms
from convexreg.losses.base import Loss, SvmLoss
from convexreg.operators.design import as_operator
from convexreg.penalties.base import CvxpyTerm, Penalty, TermInputs
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import UserCoordinates
from convexreg.reductions.design import Design, DesignReduction, KernelFactorization
from convexreg.reductions.magnitudes import Magnitudes

MAX_MAGNITUDE = 1e140  # larger values come from a solver that has diverged, and their squares overflow


class Form(ABC):
    """One of the textbook's forms, written on a design matrix.

    Parameters
    ----------
    source : Problem
    design : Design
    name : {"primal", "slack", "dual"}
        One for which `check_form_support` returned None.

    Attributes
    ----------
    problem : cvxpy.Problem
    constraints : dict of str to cvxpy.Constraint
        The constraints of `problem`, by name.
    objective_unit : float
        The value of `problem` times this is the model's objective.
    unknowns : dict of str to cvxpy.Variable
        The variables that determine a solution: "w" and "b", or "alpha".
    strength : cvxpy.Parameter or None
        The model's strength, if the form has a Parameter for it.
    """

    problem: cp.Problem
    constraints: dict[str, cp.Constraint]
    objective_unit = 1.0
    strength: cp.Parameter | None = None

    def __init__(self, source: Problem, design: Design, name: str) -> None:
        self.source, self.design, self.name = source, design, name
        self.unknowns: dict[str, cp.Variable] = {}
        self._constraints: dict[str, cp.Constraint] = {}  # as the textbook writes them
        self._objective, constraints = self._write_dual() if name == "dual" else self._write_primal()
        self._constraints = constraints | self._constraints

    def read_solution(self, with_duals: bool = True) -> Solution | None:
        """Return the variables' values as a solution of `source`, or None unless they are finite.

        `with_duals` also reads the constraints' dual values. Without them the dual form's intercept is None.
        """
        values = [variable.value for variable in self.unknowns.values()]
        if with_duals:
            values += [dual.value for each in self._constraints.values() for dual in each.dual_variables]
        if any(value is None or not (np.abs(value) < MAX_MAGNITUDE).all() for value in values):
            return None
        return self._invert(
            self._read_dual(with_duals) if self.name == "dual" else self._read_primal(with_duals)
        )

    def get_named_arrays(self) -> dict[str, Any]:
        """Return the data by the names under which it is printed."""
        design = self.design
        return {
            "Z" if self.source.data.kernel else "X": design.Z.matrix,
            "y": design.y,
            "sample_weight": design.sample_weight,
            "root_weight": np.sqrt(design.sample_weight),
            "offset": design.offset,
        }

    @abstractmethod
    def _write_scores(self) -> tuple[cp.Expression, cp.Expression]:
        """Create the unknowns, and return the weights as penalties see them and the scores without offset."""

    @abstractmethod
    def _write_loss(self, z: cp.Expression) -> cp.Expression: ...

    @abstractmethod
    def _write_penalties(self, w: cp.Expression, z: cp.Expression) -> list[CvxpyTerm]: ...

    @abstractmethod
    def _invert(self, solution: Solution) -> Solution:
        """Return the solution of `source`, given that on `design`."""

    def _get_loss_weight(self, loss: SvmLoss) -> cp.Expression | float:
        return loss.C

    def _add_unknown(self, name: str, shape: tuple[int, ...]) -> cp.Variable:
        self.unknowns[name] = cp.Variable(shape, name=name)
        return self.unknowns[name]

    def _add_constraint(self, name: str, constraint: cp.Constraint) -> cp.Constraint:
        self._constraints[f"{name} ({len(self._constraints)})" if name in self._constraints else name] = (
            constraint
        )
        return constraint

    def _write_primal(self) -> textbook.Program:
        loss, design = self.source.loss, self.design
        self._weights, z = self._write_scores()
        if design.offset is not None:
            z = z + design.offset
        terms = self._write_penalties(self._weights, z)
        expressions = [term.expression for term in terms if isinstance(term.expression, cp.Expression)]
        if np.any(self.source.intercept_cost):
            expressions.append(cp.sum(cp.multiply(self.source.intercept_cost, self.unknowns["b"])))
        penalty = sum(expressions[1:], expressions[0]) if expressions else cp.Constant(0.0)
        for term in terms:
            for name, constraint in term.constraints.items():
                self._add_constraint(name, constraint)
        if loss.has_hard_margin:
            return textbook.write_hard_margin(design.y, z, penalty)
        if self.name == "slack":
            assert isinstance(loss, SvmLoss)
            return textbook.write_slack(
                design.y, z, design.sample_weight, self._get_loss_weight(loss), penalty
            )
        return textbook.write_primal(self._write_loss(z), penalty)

    def _write_dual(self) -> textbook.Program:
        loss, design, lam = self.source.loss, self.design, self.source.penalty.l2
        assert isinstance(loss, SvmLoss)
        alpha, C = self._add_unknown("alpha", design.y.shape), self._get_loss_weight(loss)
        if (design.sample_weight != 1).any():
            C = C * design.sample_weight
        if loss.is_classification:
            self._theta = cp.multiply(design.y, alpha)
            objective, constraints = textbook.write_box_dual(design.Z.matrix, design.y, alpha, C, lam)
        else:
            self._theta = alpha
            objective, constraints = textbook.write_regression_dual(
                design.Z.matrix, design.y, alpha, C, lam, loss.epsilon
            )
        if design.offset is not None:
            objective = cp.Maximize(objective.expr - design.offset @ self._theta)
        if loss.has_hard_margin:
            del constraints["alpha at most C"]
        if not self.source.data.has_free_intercept:
            del constraints["balance"]
        return objective, constraints

    def _read_primal(self, with_duals: bool) -> Solution:
        intercept = (
            self.unknowns["b"].value
            if self.source.data.has_free_intercept
            else np.zeros(self.source.output_shape)
        )
        dual = None
        if with_duals and (self.name == "slack" or self.source.loss.has_hard_margin):
            dual = self.design.y * self._constraints["margin"].dual_value
        return Solution(np.array(self._weights.value), intercept + 0.0, dual)

    def _read_dual(self, with_duals: bool) -> Solution:
        theta = np.array(self._theta.value)
        intercept: Any = 0.0
        if "balance" in self._constraints:
            intercept = float(self._constraints["balance"].dual_value) if with_duals else None
        return Solution(theta @ self.design.Z / (2 * self.source.penalty.l2), intercept, theta)


class TextbookForm(Form):
    """A form in the user's units. With a kernel the columns are those of a factor Z of K = ZZᵀ.

    The strength is a Parameter, unless its value changes the constraints: that is infinity, or a budget of 0.
    """

    def __init__(self, source: Problem, name: str) -> None:
        self._reduction = KernelFactorization(source) if source.data.kernel else UserCoordinates(source)
        self._varied_term: Loss | Penalty | None = None
        strength = source.model.strength
        if (
            strength
            and strength.value < math.inf
            and (strength.value > 0 or strength.role is not Role.BUDGET)
        ):
            self.strength = cp.Parameter(name=strength.name, nonneg=True, value=strength.value)
            self._varied_term = strength.term
        super().__init__(source, self._build_design(source, name), name)
        self.constraints = self._constraints
        self.problem = cp.Problem(self._objective, list(self.constraints.values()))

    def _build_design(self, source: Problem, name: str) -> Design:
        data = source.data
        if isinstance(self._reduction, KernelFactorization):
            return replace(self._reduction.apply(), y=data.y + data.y_origin)
        user = self._reduction.apply()
        X = as_operator(user.X)
        if name == "dual" and data.layout.has_penalized_intercept:
            X = X.append_ones()
        return Design(X, np.ones(len(user.y)), user.y, user.sample_weight, user.offset)

    def _write_scores(self) -> tuple[cp.Expression, cp.Expression]:
        data, X, output_shape = self.source.data, self.design.Z, self.source.output_shape
        w = self._add_unknown("w", (X.shape[1], *output_shape))
        if not (data.has_free_intercept or data.layout.has_penalized_intercept):
            return w, X.matrix @ w
        b = self._add_unknown("b", output_shape)
        row = cp.reshape(b, (1, *output_shape), order="F")
        weights = (
            (cp.vstack if output_shape else cp.hstack)([w, row]) if data.layout.has_penalized_intercept else w
        )
        return weights, X.matrix @ w + (row if output_shape else b)

    def _get_loss_weight(self, loss: SvmLoss) -> cp.Expression | float:
        return self.strength if loss is self._varied_term else loss.C

    def _write_loss(self, z: cp.Expression) -> cp.Expression:
        loss, design = self.source.loss, self.design
        if loss is not self._varied_term:
            return loss.to_cvxpy(design.y, z, design.sample_weight)
        return self.strength * loss.with_strength(1.0).to_cvxpy(design.y, z, design.sample_weight)

    def _write_penalties(self, w: cp.Expression, z: cp.Expression) -> list[CvxpyTerm]:
        design, layout, terms = self.design, self.source.data.layout, []
        b = self.unknowns.get("b", cp.Constant(np.zeros(self.source.output_shape)))
        y = design.y if self.source.data.unclipped_y is None else self.source.data.unclipped_y
        inputs = TermInputs(b, z, design.Z.matrix, y, design.sample_weight)
        varied_term = self._varied_term
        for term in self.source.model.regularizers:
            if term is varied_term:
                terms.append(
                    self._insert_strength(term.with_strength(1.0).build_cvxpy_term(w, layout, inputs))
                )
                varied_term = None  # a model may list one term twice, and only the first is its strength
            else:
                terms.append(term.build_cvxpy_term(w, layout, inputs))
        return terms

    def _insert_strength(self, term: CvxpyTerm) -> CvxpyTerm:
        """Return a term that was written at strength 1 with the Parameter in its place."""
        strength = self.source.model.strength
        assert strength is not None and self.strength is not None
        if strength.role is Role.BUDGET:
            return CvxpyTerm(
                0.0, {name: ball.args[0] <= self.strength for name, ball in term.constraints.items()}
            )
        return CvxpyTerm(self.strength * term.expression, term.constraints)

    def _invert(self, solution: Solution) -> Solution:
        data, coef, intercept = self.source.data, solution.coef, solution.intercept
        if isinstance(self._reduction, KernelFactorization):
            intercept = None if intercept is None else intercept - data.y_origin
            return replace(self._reduction.invert(solution), intercept=intercept)
        if data.layout.has_penalized_intercept:
            coef, intercept = coef[:-1], coef[-1]
        return replace(self._reduction.invert(Solution(coef, intercept)), dual=solution.dual)


class ScaledForm(Form):
    """A form as the conic solvers get it: on the reduced design, and equilibrated.

    A loss with a kink and each general penalty act on a copy of their argument. The dual value of the
    constraint that links the copy is the subgradient that the certificate needs.

    Parameters
    ----------
    reduction : DesignReduction
    design : Design
        The result of `reduction.apply()`.
    name : {"primal", "slack", "dual"}
    expected_objective : float, optional
        The magnitude of the optimal objective, if an earlier solve has shown it.
    """

    def __init__(
        self, reduction: DesignReduction, design: Design, name: str, expected_objective: float | None = None
    ) -> None:
        self._reduction = reduction
        self.magnitudes = Magnitudes.from_design(reduction.problem, design, expected_objective)
        self._variable_magnitudes: dict[cp.Variable, FloatOrArray] = {}
        self._score_link: cp.Constraint | None = None
        self._penalty_links: list[cp.Constraint] = []
        self._conic_terms: ConicTerms | None = None
        super().__init__(reduction.problem, design, name)
        if name == "dual":
            self._variable_magnitudes[self.unknowns["alpha"]] = self._estimate_alpha()
        self.objective_unit = self.magnitudes.objective_unit
        self._equilibration = Equilibration.from_program(
            self._objective,
            self._constraints,
            self._variable_magnitudes,
            self.objective_unit,
            self.magnitudes.objective,
        )
        self.problem, self.constraints = self._equilibration.problem, self._equilibration.constraints

    def read_solution(self, with_duals: bool = True) -> Solution | None:
        self._equilibration.invert()
        return super().read_solution(with_duals)

    def _estimate_alpha(self) -> float:
        loss = self.source.loss
        assert isinstance(loss, SvmLoss)
        return min(
            loss.C * self.design.sample_weight.mean(), self.magnitudes.objective / self.magnitudes.score
        )

    def _write_scores(self) -> tuple[cp.Expression, cp.Expression]:
        design, output_shape = self.design, self.source.output_shape
        w = self._add_unknown("w", (design.Z.shape[1], *output_shape))
        self._variable_magnitudes[w] = self.magnitudes.coef[:, None] if output_shape else self.magnitudes.coef
        if not self.source.data.has_free_intercept:
            return w, design.Z.matrix @ w
        b = self._add_unknown("b", output_shape)
        self._variable_magnitudes[b] = self.magnitudes.score
        return w, design.Z.matrix @ w + (cp.outer(design.ones, b) if output_shape else design.ones * b)

    def _write_loss(self, z: cp.Expression) -> cp.Expression:
        loss, penalty = self.source.loss, self.source.penalty
        # A smooth loss's θ follows from the scores, but other terms' multipliers balance only the solver's θ.
        has_multipliers = bool(penalty.custom or penalty.general)
        if not loss.is_smooth or (has_multipliers and not loss.is_least_squares):
            scores = cp.Variable(z.shape, name="z")
            self._variable_magnitudes[scores] = self.magnitudes.score
            self._score_link, z = self._add_constraint("scores", scores == z), scores
        return loss.to_cvxpy(self.design.y, z, self.design.sample_weight)

    def _write_penalties(self, w: cp.Expression, z: cp.Expression) -> list[CvxpyTerm]:
        source, layout, terms = self.source, self.source.data.layout, []
        for term in source.model.regularizers:
            combined = source.model.replace(regularizers=[term], kernel=None).combine_penalties(layout)
            if combined.general:
                copy = cp.Variable(w.shape, name=f"w{len(self._penalty_links) + 1}")
                self._variable_magnitudes[copy] = self._variable_magnitudes[w]
                self._penalty_links.append(self._add_constraint(f"copy {copy.name()}", w == copy))
                terms.append(term.build_cvxpy_term(copy, layout))
            elif not combined.custom:
                terms.append(term.build_cvxpy_term(w, layout))
        if source.penalty.custom:
            self._conic_terms = ConicTerms(source, w, self.unknowns.get("b"), self._variable_magnitudes)
            self._variable_magnitudes |= self._conic_terms.helper_magnitudes
            terms.append(self._conic_terms.term)
        return terms

    def _read_primal(self, with_duals: bool) -> Solution:
        solution = super()._read_primal(with_duals)
        if not with_duals:
            return solution
        return replace(
            solution,
            dual=solution.dual if self._score_link is None else self._score_link.dual_value,
            penalty_duals=tuple(link.dual_value for link in self._penalty_links) or None,
            conic_multipliers=self._conic_terms.read_multipliers() if self._conic_terms else None,
        )

    def _invert(self, solution: Solution) -> Solution:
        return self._reduction.invert(solution)


def build_structure(problem: Problem, name: str) -> cp.Problem:
    """Return the scaled form on a matrix of zeros. It has the same cones, and needs no factorization."""
    data = problem.data
    zeros = as_operator(sparse.csr_array((len(data.y), 1 if data.kernel else data.coef_count)))
    design = Design(zeros, np.ones(len(data.y)), data.y, data.sample_weight, data.offset)
    return ScaledForm(DesignReduction(problem), design, name).problem
