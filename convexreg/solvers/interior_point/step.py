"""The optimality conditions of a Program, and Newton steps on them.

Each finite bound of a term's θ has a slack and a multiplier. The cones have the slack b − A·x and a dual
variable, which is the −θ of their rows. With t = A·x, the conditions are

    Aᵀθ = cost,   y − t − q·θ + bound_multiplier[0] − bound_multiplier[1] = 0,
    bound_slack·bound_multiplier = 0,   cone_slack∘cone_dual = 0.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from convexreg._utils.arrays import EPS, Array, soft_threshold
from convexreg.problem.solution import Solution
from convexreg.solvers.base import MEMORY_READ_COST
from convexreg.solvers.interior_point import _numba
from convexreg.solvers.interior_point.cones import NesterovToddScaling, SecondOrderCones
from convexreg.solvers.interior_point.program import Program
from convexreg.solvers.interior_point.systems import Factorization, factorize_qr, factorize_sparse_lu

MAX_MAGNITUDE = 1e100  # of an iterate's entries
MIN_INVERSE_LENGTH = 1e-9


class StepLengths(NamedTuple):
    """The multiples of a step for x, bound_multiplier and cone_slack, and for the other, dual variables."""

    primal: float
    dual: float

    def truncate(self, fraction: float = 1.0) -> StepLengths:
        """Return `fraction` of each length, and at most 1."""
        return StepLengths(min(fraction * self.primal, 1.0), min(fraction * self.dual, 1.0))


class Iterate(NamedTuple):
    """A point, or a step between two. The bounds' arrays have a row for the lower and one for the upper."""

    x: Array
    theta: Array
    bound_slack: Array
    bound_multiplier: Array
    cone_slack: Array
    cone_dual: Array

    def compute_gap(self) -> float:
        """Return the sum of the complementarity products."""
        return float(np.vdot(self.bound_slack, self.bound_multiplier) + self.cone_slack @ self.cone_dual)

    def add_step(self, step: Iterate, lengths: StepLengths) -> Iterate:
        """Return this point plus `lengths` times `step`."""
        return Iterate(*_numba.add_step(tuple(self), tuple(step), *lengths))

    def compute_row_duals(self, program: Program) -> Array:
        """Return the θ of each row of A."""
        return np.concatenate([program.sum_by_row(self.theta), -self.cone_dual])

    def to_solution(self, program: Program) -> Solution:
        """Return the weights, the intercept and θ on the program's design."""
        p = program.weight_count
        return Solution(
            self.x[:p], float(self.x[p]), self.compute_row_duals(program)[: program.data_row_count]
        )


class KktWorkspace:
    """The matrices and scales that all steps on one program share.

    Attributes
    ----------
    term_rows, cone_rows : matrices
        The rows of A before and from `cone_start`, on the columns `free` whose variables are not fixed.
    term_scales, cone_scales : ndarray
        The possible distance of each term's t from its y, and of each cone's slack from zero.
    barrier_degree : float
        The ratio of the gap to μ, in which each cone counts as `cone_weight` bounds.
    damped_rows, damped_squares : ndarray
        The identity's rows for the weights and the intercept among `free`, and their squared scales.
    has_separate_lengths : bool
        Whether a step may have two lengths. In a linear program no linear condition has both primal and
        dual variables, so each length reduces its own residuals.
    step_cost : float
        The approximate operations of one step.
    """

    def __init__(self, program: Program, factorize: Factorization) -> None:
        self.program, self.factorize, terms, A = program, factorize, program.terms, program.A
        self.cones, self.abs_A, self.cone_start = (
            SecondOrderCones(program.cone_sizes),
            abs(A),
            A.shape[0] - len(program.b),
        )
        self.has_bound, self.free = np.isfinite([terms.lower, terms.upper]), np.flatnonzero(program.scales)
        bound_count, cone_count = int(self.has_bound.sum()), len(program.cone_sizes)
        # The iterates would stall at the boundary of one cone among thousands of rows, so it weighs more.
        self.cone_weight = math.sqrt(max(bound_count / max(cone_count, 1), 1))
        self.barrier_degree = max(bound_count + self.cone_weight * cone_count, 1)
        self.is_sparse, order = factorize is factorize_sparse_lu, len(self.free)
        damped = self.free[self.free <= program.weight_count]
        self.damped_rows, self.damped_squares = program.data_row_count + damped, program.scales[damped] ** 2
        self.has_separate_lengths = program.is_linear
        free_A = A if order == A.shape[1] else A.take_columns(self.free)
        self.term_rows = free_A.take_rows(slice(self.cone_start))
        cone_rows = free_A.take_rows(slice(self.cone_start, None))
        self.cone_rows = cone_rows.to_csr() if self.is_sparse else cone_rows.to_dense()
        t, ranges = A @ program.start, self.abs_A @ program.scales
        ranges[: program.data_row_count] /= np.sqrt(order or 1)
        self.term_scales = np.maximum(np.abs(terms.y - t[terms.row]) + ranges[terms.row], 1e-100)
        self.relative_term_scales = self.term_scales / program.objective_scale
        cone_ranges = np.abs(program.b - t[self.cone_start :]) + ranges[self.cone_start :]
        self.cone_scales = self.cones.compute_sums(cone_ranges) + 1e-100
        self.step_cost = 20.0 * MEMORY_READ_COST * A.stored_entry_count
        if factorize is factorize_qr:
            self.step_cost += MEMORY_READ_COST * A.shape[0] * order**2
        elif not self.is_sparse:
            self.step_cost += A.stored_entry_count * order / 2 + order**3 / 3

    def is_interior(self, point: Iterate) -> bool:
        """Return whether `point` is finite and strictly inside the cones."""
        if not _numba.is_bounded(tuple(point), MAX_MAGNITUDE):
            return False
        compute_norms = self.cones.compute_lorentz_norms
        return not point.cone_slack.size or bool(
            (compute_norms(point.cone_slack) * compute_norms(point.cone_dual) > 0).all()
        )


class KktSystem:
    """The conditions linearized at `point`, and factorized once for several steps.

    Parameters
    ----------
    workspace : KktWorkspace
    point : Iterate
    t : ndarray
        A·x at `point`.
    mu : float
    damping : float
        The relative cost of moving a weight by its scale, for directions that nothing else constrains.
    """

    def __init__(self, workspace: KktWorkspace, point: Iterate, t: Array, mu: float, damping: float) -> None:
        self.workspace, self.point, program, cone_start = (
            workspace,
            point,
            workspace.program,
            workspace.cone_start,
        )
        magnitudes = workspace.abs_A @ np.abs(point.x)
        self.term_residuals, self.inverse_curvature = _numba.linearize_terms(
            tuple(program.terms),
            program.entropy_count,
            point.theta,
            point.bound_slack,
            point.bound_multiplier,
            t,
            magnitudes,
            1e-8 * (mu or EPS * program.objective_scale),
            workspace.relative_term_scales,
        )
        self.cone_residuals = program.b
        if len(program.b):
            self.cone_residuals = soft_threshold(
                program.b - t[cone_start:] - point.cone_slack, EPS * magnitudes[cone_start:]
            )
        self.W = NesterovToddScaling(workspace.cones, point.cone_slack, point.cone_dual)

        row_weights, duals, data_rows = (
            program.sum_by_row(self.inverse_curvature),
            point.compute_row_duals(program),
            slice(program.data_row_count),
        )
        objective_scale = (
            np.abs(duals[data_rows]) @ workspace.term_scales[data_rows] + mu * workspace.barrier_degree
            or program.objective_scale
        )
        row_weights[workspace.damped_rows] += damping * objective_scale / workspace.damped_squares
        self.sqrt_weights = np.sqrt(np.maximum(row_weights, 1e-300))
        apply_inverse = self.W.apply_inverse_sparse if workspace.is_sparse else self.W.apply_inverse
        self.scaled_cone_rows = apply_inverse(workspace.cone_rows)
        self.solve = workspace.factorize(
            workspace.term_rows.scale_rows(self.sqrt_weights), self.scaled_cone_rows
        )
        self.dual_residuals = (duals @ program.A - program.cost)[workspace.free]

    def compute_step(
        self, bound_change: Array, cone_change: Array, refines: bool
    ) -> tuple[Iterate, Array, StepLengths]:
        """Return the Newton step that changes the complementarity products by the given amounts.

        Parameters
        ----------
        bound_change : ndarray of shape (2, terms)
            The change of bound_slack·bound_multiplier.
        cone_change : ndarray
            The change of W.scaled_point∘W.scaled_point.
        refines : bool
            Whether to apply iterative refinement.

        Returns
        -------
        step : Iterate
        cone_correction : ndarray
            The second-order change of the cones' product.
        max_lengths : StepLengths
            The largest multiples of the step that stay feasible.
        """
        workspace, cones, W, point = self.workspace, self.workspace.cones, self.W, self.point
        quotient = cones.divide(cone_change, W.scaled_point)
        beta = W.apply_inverse(self.cone_residuals) - quotient
        dx, dtheta, eta = self._solve_reduced(bound_change, beta, refines)
        dslack, dmultiplier, dual_rate, primal_rate = _numba.compute_bound_step(
            dtheta, bound_change, point.bound_slack, point.bound_multiplier, workspace.has_bound
        )
        dcone_slack = dcone_dual = cone_correction = eta
        if len(eta):
            dcone_slack = self.cone_residuals - workspace.cone_rows @ dx[workspace.free]
            dcone_dual, cone_correction = -W.apply_inverse(eta), cones.multiply(eta + quotient, -eta)
            primal_rate = max(primal_rate, cones.compute_inverse_max_step(point.cone_slack, dcone_slack))
            dual_rate = max(dual_rate, cones.compute_inverse_max_step(point.cone_dual, dcone_dual))
        if not workspace.has_separate_lengths:
            primal_rate = dual_rate = max(primal_rate, dual_rate)
        max_lengths = StepLengths(
            1 / max(primal_rate, MIN_INVERSE_LENGTH), 1 / max(dual_rate, MIN_INVERSE_LENGTH)
        )
        return Iterate(dx, dtheta, dslack, dmultiplier, dcone_slack, dcone_dual), cone_correction, max_lengths

    def _solve_reduced(self, bound_change: Array, beta: Array, refines: bool) -> tuple[Array, Array, Array]:
        """Return dx, dθ = (ρ − dt)/curvature and η = β − W⁻¹·A·dx, such that Aᵀθ = cost after the step."""
        workspace, inverse, sqrt_weights = self.workspace, self.inverse_curvature, self.sqrt_weights
        sum_by_row, split = workspace.program.sum_by_row, workspace.cone_start
        scaling = inverse, workspace.program.terms.row, sqrt_weights
        b, dtheta = _numba.build_right_side(
            self.term_residuals, bound_change, self.point.bound_slack, *scaling
        )
        dx = np.zeros(len(self.point.x))
        dx[workspace.free], eta = self.solve(np.concatenate([b, beta]), self.dual_residuals)
        _numba.distribute_rows(dtheta, eta, *scaling)
        if not refines:
            return dx, dtheta, eta[split:]
        # The refinement does not undo the damping, so the damping's part of the residual is left out.
        damping_duals = eta[:split] * sqrt_weights * (1 - sum_by_row(inverse) / sqrt_weights**2)
        residuals = self.dual_residuals + (sum_by_row(dtheta) + damping_duals) @ workspace.term_rows
        dx_correction, eta_correction = self.solve(
            np.zeros(len(eta)), residuals + eta[split:] @ self.scaled_cone_rows
        )
        dx[workspace.free] += dx_correction
        _numba.distribute_rows(dtheta, eta_correction, *scaling)
        return dx, dtheta, eta[split:] + eta_correction[split:]
