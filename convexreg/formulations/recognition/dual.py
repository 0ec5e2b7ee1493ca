"""Recognize the SVM's dual over a box, with its quadratic term as a squared norm or as `quad_form`."""

from __future__ import annotations

import math
from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg.errors import UnsupportedError
from convexreg.formulations.recognition.affine import to_dense
from convexreg.formulations.recognition.columns import Box, Columns, LinearCost
from convexreg.formulations.recognition.elimination import ReducedProgram
from convexreg.formulations.recognition.match import (
    PROBE_COUNT,
    Match,
    ModelSolution,
    Probe,
    normalize_weights,
)
from convexreg.formulations.recognition.terms import Function, Term, is_uniform, stack_terms
from convexreg.formulations.recognized import RecognizedProblem
from convexreg.losses.base import SvmLoss
from convexreg.operators.kernel.functions import Precomputed
from convexreg.problem.model import svm

QUADRATIC_FUNCTIONS = Function.SQUARE, Function.QUADRATIC_FORM


def is_box_dual_candidate(program: ReducedProgram) -> bool:
    """Return whether the objective is a quadratic form plus a linear term, under linear constraints."""
    objective = program.objective
    is_quadratic = all(
        term.function in QUADRATIC_FUNCTIONS and not term.argument.constant.any() for term in objective.terms
    )
    has_only_inequalities = program.inequalities and not (program.norm_constraints or program.slacks)
    return bool(objective.terms and is_quadratic and objective.linear_terms and has_only_inequalities)


class DualMatch(Match):
    """The problem minimizes factor·(½·θᵀKθ − Σ αᵢ), where θ = y·α and its variables are x = signs·α."""

    def __init__(self, program: ReducedProgram) -> None:
        self.program = program
        self.columns = Columns(program.variables)
        self.box = Box(self.columns, program.inequalities)
        self.failure_status = cp.UNBOUNDED
        self._read_linear_term()
        y = self._read_labels()
        lower = np.where(self.signs > 0, self.box.lower, -self.box.upper)
        upper = np.where(self.signs > 0, self.box.upper, -self.box.lower)
        is_hard = np.isinf(upper)
        has_two_classes = abs(y @ (upper > 0)) < np.count_nonzero(upper > 0)
        if lower.any() or is_hard.any() != is_hard.all() or not has_two_classes:
            raise UnsupportedError("it is a quadratic program whose bounds are not 0 ≤ α ≤ C on two classes")
        C, sample_weight = (math.inf, None) if is_hard.all() else normalize_weights(upper)
        X, kernel = self._read_quadratic_term(y)
        model = svm(C, kernel, intercept="free" if self.box.other_inequalities else "none")
        self.recognized = RecognizedProblem(model, X, y, sample_weight)

    def _read_linear_term(self) -> None:
        cost = LinearCost(self.columns)
        cost.add_terms(self.program.objective.linear_terms)
        self.signs, self.factor = -np.sign(cost.coefficients), abs(float(cost.coefficients[0]))
        if not (self.factor > 0 and is_uniform(np.abs(cost.coefficients))):
            raise UnsupportedError("it is a quadratic program whose linear term is not the sum of α")

    def _read_labels(self) -> Array:
        """Return y, and set `balance_factor`: the equality constraint is balance_factor·Σ αᵢyᵢ = 0."""
        others = self.box.other_inequalities
        if not others:  # only the products yᵢ·xᵢ are known, and any labels give the same problem
            return np.resize([1.0, -1.0], self.columns.count)
        left_side = others[0].left_side
        is_balance = others[0].is_equality and left_side.row_count == 1 and not left_side.constant.any()
        if len(others) == 1 and is_balance:
            row = to_dense(self.columns.build_matrix(left_side, np.ones(1), None))[0] * self.signs
            if is_uniform(np.abs(row)):
                self.balance_factor = abs(float(row[0]))
                return np.sign(row)
        raise UnsupportedError("it is a quadratic program with constraints other than bounds and Σ αᵢyᵢ = 0")

    def _read_quadratic_term(self, y: Array) -> tuple[Matrix, Precomputed | None]:
        """Return X and None, or else the kernel matrix K and its kernel."""
        terms, flips = self.program.objective.terms, self.signs * y
        if all(term.function is Function.SQUARE for term in terms):
            term = stack_terms(terms)
            matrix = self.columns.build_matrix(term.argument, np.sqrt(self.factor / (2 * term.weights)), None)
            if sparse.issparse(matrix):
                return sparse.csr_array(matrix.T * flips[:, None]), None
            return np.multiply(matrix.T, flips[:, None], order="C"), None
        K = sum(map(self._build_hessian, terms[1:]), self._build_hessian(terms[0]))
        K *= flips * (2 / self.factor)
        K *= flips[:, None]
        return K, Precomputed()

    def _build_hessian(self, term: Term) -> Array:
        """Return a new matrix P for which `term` is xᵀPx."""
        entries = self.columns.find_entries(term.argument)
        if term.function is Function.QUADRATIC_FORM:
            if entries is not None and np.array_equal(entries.columns, np.arange(self.columns.count)):
                matrix = to_dense(term.parameter) * (term.weights[0] * entries.factors)
                matrix *= entries.factors[:, None]
                return matrix
            inner = term.weights[0] * term.parameter
        else:
            inner = sparse.diags_array(term.weights)
        outer = self.columns.build_matrix(term.argument, np.ones(term.argument.row_count), None)
        return to_dense(outer.T @ (inner @ outer))

    def _compute_margins(self, alpha: Array, intercept: float) -> Array:
        model, X, y, _ = self.recognized
        theta = alpha * y
        return y * (X @ (theta if model.kernel else theta @ X) + intercept)

    def _build_values(self, alpha: Array) -> dict[cp.Variable, Array]:
        return self.program.complete_values(self.columns.split(self.signs * alpha + 0.0))

    def recover_values(self, solution: ModelSolution) -> dict[cp.Variable, Array]:
        return self._build_values(solution.dual)

    def recover_duals(self, solution: ModelSolution) -> dict[cp.Constraint, Array]:
        duals = self.program.create_duals()
        margins = self._compute_margins(solution.dual, solution.intercept)
        self.box.add_multipliers(duals, self.factor * self.signs * (1 - margins))
        if others := self.box.other_inequalities:
            others[0].add_multipliers(duals, self.factor * solution.intercept / self.balance_factor)
        self.program.complete_duals(duals, self.columns.split(self.signs * solution.dual), {})
        return self.program.split_duals(duals)

    def convert_objective(self, objective: float) -> float:
        return -self.program.sign * self.factor * objective

    def iterate_probes(self, generator: np.random.Generator) -> Iterator[Probe]:
        model, _, y, sample_weight = self.recognized
        assert isinstance(model.loss, SvmLoss)
        C = 1.0 if model.has_hard_margin else model.loss.C
        caps = C if sample_weight is None else C * sample_weight
        yield Probe(self._build_values(-caps * generator.uniform(size=len(y))))
        classes = (y > 0).astype(np.intp)
        for alpha in caps * generator.uniform(size=(PROBE_COUNT, len(y))):
            if model.intercept == "free":
                totals = np.bincount(classes, alpha)
                alpha *= (totals.min() / totals)[classes]
            objective = alpha.sum() - alpha @ self._compute_margins(alpha, 0.0) / 2
            yield Probe(self._build_values(alpha), self.convert_objective(objective), 0)
