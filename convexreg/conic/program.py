"""Any convex cvxpy problem in the standard form of conic solvers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from scipy import sparse

from convexreg._utils.arrays import Array
from convexreg._utils.threads import suppress_warnings
from convexreg.conic.cones import Cones
from convexreg.conic.constraints import ConeConstraints
from convexreg.errors import InputError


class _StandardClarabel(CLARABEL):
    """Clarabel without power cones of more than three rows, which cvxpy then splits into ones of three."""

    SUPPORTED_CONSTRAINTS: ClassVar = [
        each for each in CLARABEL.SUPPORTED_CONSTRAINTS if each is not cp.PowConeND
    ]

    def name(self) -> str:
        return "CONVEXREG_CLARABEL"


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """minimize ½·xᵀPx + cᵀx + constant, subject to b − A·x in `cones`.

    Attributes
    ----------
    P : sparse array of shape (variable_count, variable_count)
    c : ndarray of shape (variable_count,)
    constant : float
    A : sparse array of shape (cones.size, variable_count)
    b : ndarray of shape (cones.size,)
    cones : Cones
    source : cvxpy.Problem
        The original problem.
    invert : callable
        From x and the rows' multipliers z to the cvxpy Solution of the original problem.
    """

    P: sparse.csr_array
    c: Array
    constant: float
    A: sparse.csr_array
    b: Array
    cones: Cones
    source: cp.Problem
    invert: Callable[[Array, Array], Solution]

    @classmethod
    def from_problem(cls, problem: cp.Problem) -> ConicProgram:
        """Canonicalize `problem` at the current values of its Parameters. A maximization is negated.

        Raises
        ------
        InputError
            If it is not convex by cvxpy's rules, or its data is not finite.
        """
        check_convexity(problem)
        copy = cp.Problem(problem.objective, problem.constraints)  # leaves the user's compilation cache alone
        with suppress_warnings():
            data, chain, inverse = copy.get_problem_data(_StandardClarabel(), ignore_dpp=True, solver_opts={})
        cones, c, b = Cones.from_dims(data["dims"]), data["c"], data["b"]
        assert cones is not None
        P, A = sparse.csr_array(data.get("P", (len(c), len(c)))), sparse.csr_array(data["A"])
        constant = float(inverse[-1][cp.settings.OFFSET])
        linear_rows = np.arange(cones.zero_count, cones.zero_count + cones.nonnegative_count)
        absent_rows = linear_rows[b[linear_rows] == np.inf]
        if not all(
            np.isfinite(each).all() for each in (P.data, c, constant, A.data, np.delete(b, absent_rows))
        ):
            raise InputError("The cvxpy problem's data has NaN or infinite values.")
        if absent_rows.size:  # an infinite bound becomes 0 ≤ 1
            A, b = sparse.diags_array(np.isfinite(b).astype(float)) @ A, np.where(b == np.inf, 1.0, b)

        def invert(x: Array, z: Array) -> Solution:
            objective = x @ (P @ x) / 2 + c @ x
            result = SimpleNamespace(
                status="Solved", x=x, z=z, obj_val=objective, solve_time=None, iterations=None
            )
            return chain.invert(result, inverse)

        return cls(P, c, constant, A, b, cones, problem, invert)

    def call_clarabel(self, settings: dict[str, Any]) -> Any:
        """Return Clarabel's raw result, whose `x` and `z` are its last iterate whatever the status."""
        cones = self.cones
        dims = SimpleNamespace(
            zero=cones.zero_count,
            nonneg=cones.nonnegative_count,
            soc=cones.soc_sizes.tolist(),
            psd=cones.psd_orders,
            exp=cones.exp_count,
            p3d=cones.power_exponents,
            pnd=(),
        )
        data = {"P": self.P.tocsc(), "c": self.c, "A": self.A.tocsc(), "b": self.b, "dims": dims}
        return CLARABEL().solve_via_data(data, warm_start=False, verbose=False, solver_opts=settings)

    def normalize(self) -> tuple[ConicProgram, float, float]:
        """Return the program with b and the costs of magnitude 1, and its units of x and z."""
        x_unit = np.abs(self.b).max(initial=0.0) or 1.0
        z_unit = max(np.abs(self.c).max(), x_unit * np.abs(self.P.data).max(initial=0.0)) or 1.0
        return (
            replace(self, P=self.P * (x_unit / z_unit), c=self.c / z_unit, b=self.b / x_unit),
            x_unit,
            z_unit,
        )

    def to_cvxpy(self) -> tuple[cp.Problem, cp.Variable, ConeConstraints]:
        """Return the program for any solver, with its x and the constraints that hold its multipliers."""
        x = cp.Variable(len(self.c))
        cost = self.c @ x
        if (columns := np.flatnonzero(self.P.diagonal())).size:
            cost += cp.quad_form(x[columns], self.P[columns][:, columns], assume_PSD=True) / 2
        constraints = ConeConstraints(self.A, self.b, x, self.cones)
        return cp.Problem(cp.Minimize(cost), constraints.constraints), x, constraints

    def build_feasibility_program(self) -> ConicProgram:
        """Return the original's constraints and domain alone, without the objective's epigraph."""
        constraints = [*self.source.constraints, *self.source.objective.expr.domain]
        zero = 0 * cp.sum(cp.Variable())  # a program needs a variable, and the constraints may have none
        return ConicProgram.from_problem(cp.Problem(cp.Minimize(zero), constraints))

    def build_violation_program(self) -> ConicProgram:
        """Return the least squares problem of the constraints' violations, which follow x in its variables.

        It always has a solution. If the constraints are infeasible, its multipliers are a ray that shows it.
        """
        variable_count, identity = len(self.c), sparse.eye_array(len(self.b))
        P = sparse.block_diag([sparse.csr_array((variable_count, variable_count)), identity], format="csr")
        return replace(self, P=P, c=np.zeros(P.shape[0]), A=sparse.hstack([self.A, identity], format="csr"))

    def build_recession_program(self) -> ConicProgram:
        """Return the search for the steepest d in the unit cube with P·d = 0 and −A·d in the cones."""
        cones, variable_count = self.cones, len(self.c)
        flat_rows = self.P[np.flatnonzero(self.P.diagonal())]
        flat_rows = (
            sparse.diags_array(1 / abs(flat_rows).sum(axis=1)) @ flat_rows if flat_rows.nnz else flat_rows
        )
        identity, split = sparse.eye_array(variable_count), cones.zero_count
        A = sparse.vstack([flat_rows, self.A[:split], identity, -identity, self.A[split:]], format="csr")
        cones = replace(
            cones,
            zero_count=split + flat_rows.shape[0],
            nonnegative_count=cones.nonnegative_count + 2 * variable_count,
        )
        b = np.zeros(A.shape[0])
        b[cones.zero_count : cones.zero_count + 2 * variable_count] = 1.0
        return replace(self, P=sparse.csr_array(self.P.shape), A=A, b=b, cones=cones)


def check_convexity(problem: cp.Problem) -> None:
    """Raise InputError, naming the part at fault, unless `problem` is convex by cvxpy's rules (DCP)."""
    for variable in problem.variables():
        if variable.attributes["boolean"] or variable.attributes["integer"]:
            raise InputError(
                f"The cvxpy problem is not convex: variable {variable.name()} takes integer values."
            )
    parts = {"the objective": problem.objective} | {
        f"constraint {index}": each for index, each in enumerate(problem.constraints)
    }
    for name, part in parts.items():
        if isinstance(part, cp.FiniteSet) or not part.is_dcp():
            has_unsigned = any(
                not (each.is_nonneg() or each.is_nonpos()) and each.size == 1 for each in part.parameters()
            )
            advice = " A Parameter that multiplies a penalty needs nonneg=True." if has_unsigned else ""
            if any(map(_has_variable_product, part.args)):
                advice += (
                    " They allow no product of two variable expressions: write cp.sum_squares(w) for "
                    "w.T @ w, and cp.quad_form(w, P) for w.T @ P @ w."
                )
            raise InputError(
                f"The cvxpy problem is not convex by cvxpy's rules (DCP): {name} violates them.{advice}"
            )


def _has_variable_product(node: cp.Expression) -> bool:
    is_product = isinstance(node, cp.MulExpression) and not any(each.is_constant() for each in node.args)
    return is_product or any(map(_has_variable_product, node.args))
