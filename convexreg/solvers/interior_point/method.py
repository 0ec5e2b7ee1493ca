"""Mehrotra's predictor-corrector iteration, along the central path of a Program."""

import math
from collections.abc import Callable

import numpy as np

from convexreg._utils.arrays import EPS, Array
from convexreg._utils.progress import Progress
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.interior_point import _numba
from convexreg.solvers.interior_point.program import Program
from convexreg.solvers.interior_point.step import Iterate, KktSystem, KktWorkspace
from convexreg.solvers.interior_point.systems import Factorization, factorize_cholesky

MAX_STEPS = 150
STALLED_STEP_WEIGHT = 10  # a step that gains little within the target gap counts as so many
INITIAL_DAMPING, MIN_DAMPING = 1e-14, 1e-26
BOUNDARY_FRACTION = 0.99  # of the longest feasible step
MAX_REFINED_GAP = 1e-2  # the relative gap above which later steps correct a Cholesky solve's rounding
REFERENCE_GAP_RATIO = 30  # between the iterates from which `round_to_active_set` reads a trend


class PredictorCorrector:
    """Follows the points at which every product of a slack and its multiplier is the same decreasing μ.

    Parameters
    ----------
    program : Program
    factorize : callable
        One of the factorizations of `systems`.
    options : SolverOptions
    record_iteration : callable
        Called with the iterate after each step.
    """

    def __init__(
        self,
        program: Program,
        factorize: Factorization,
        options: SolverOptions,
        record_iteration: Callable[[Iterate], None],
    ) -> None:
        self.program, self.workspace = program, KktWorkspace(program, factorize)
        self.options, self.record_iteration = options, record_iteration
        self.weighted_step_count, self.damping = 0, INITIAL_DAMPING
        self.residual_error = math.inf  # the effect of the last step's residuals on the objective
        self.iterate = self._compute_start()
        self.gap = self.iterate.compute_gap()
        self.references = self.iterate, self.iterate  # earlier iterates; the first has a far larger gap
        self.reference_gap = self.gap  # of the second

    def _compute_start(self) -> Iterate:
        """Return a central point, at a μ so large that every variable exceeds its final value."""
        program, terms, workspace = self.program, self.program.terms, self.workspace
        is_bounded, width = workspace.has_bound.all(axis=0), terms.upper - terms.lower
        max_term = (width * workspace.term_scales)[is_bounded].max(initial=0)
        mu = max(program.objective_scale, max_term, np.abs(program.cost) @ program.scales)
        slack = np.where(is_bounded, width / 2, mu / workspace.term_scales)
        theta = np.where(workspace.has_bound[1], terms.upper - slack, 0.0)
        np.copyto(theta, terms.lower + slack, where=workspace.has_bound[0])
        slack, identity = np.where(workspace.has_bound, slack, 1.0), workspace.cones.identity
        cone_slack, cone_dual = (
            identity * workspace.cone_scales,
            identity * mu * workspace.cone_weight / workspace.cone_scales,
        )
        return Iterate(
            program.start, theta, slack, np.where(workspace.has_bound, mu / slack, 0.0), cone_slack, cone_dual
        )

    def advance(self, accuracy: float, progress: Progress) -> bool:
        """Step until the relative gap is within `accuracy`. Return whether a later iterate may be better.

        Once the gap is that small, rounding may spoil any step, so each further call takes one step only.
        """
        initial_scale, is_centering = self.program.objective_scale, False
        while True:
            t, previous_error, previous_gap = (
                self.program.A @ self.iterate.x,
                self.residual_error,
                self.gap,
            )
            objective = self._estimate_objective(t)
            scale = max(objective, 1e-4 * initial_scale)
            with np.errstate(all="ignore"):
                length = self._take_step(t, is_centering, previous_gap <= MAX_REFINED_GAP * scale)
            self.options.monitor.add_operations(self.workspace.step_cost)
            if not length:
                return False
            self.record_iteration(self.iterate)
            gap = self.gap
            has_progressed = gap <= previous_gap / 2 or gap > accuracy * scale or is_centering
            self.weighted_step_count += 1 if has_progressed else STALLED_STEP_WEIGHT
            if self.weighted_step_count >= MAX_STEPS or self.options.is_expired:
                return False
            are_residuals_final = not accuracy * scale < self.residual_error < previous_error / 2
            if is_centering or (are_residuals_final and gap <= accuracy * scale):
                # Conic multipliers prove a bound only after a full step has met the linear conditions.
                is_centering = length < 1 and self.program.custom_rows.size > 0
                if not is_centering:
                    self.damping = max(self.damping / 1000, MIN_DAMPING)  # it may cause a rejection
                    return self.weighted_step_count <= 5 or gap > EPS * max(objective, EPS * initial_scale)
            progress.show_gap(gap / scale, accuracy)

    def round_to_active_set(self) -> Iterate:
        """Return the iterate with the weights and θ set to the breakpoints that they converge to."""
        program, current, reference = self.program, self.iterate, self.references[0]
        terms, n, p = program.terms, program.data_row_count, program.weight_count
        is_active = (
            current.bound_slack * reference.bound_multiplier
            < current.bound_multiplier * reference.bound_slack
        )
        is_active &= self.workspace.has_bound
        is_active[:, : program.entropy_count] = False
        is_penalty_term = (n <= terms.row) & (terms.row < n + p)
        columns = np.concatenate([np.arange(p + 1), terms.row[is_penalty_term] - n])
        breakpoints, x = np.concatenate([np.zeros(p + 1), terms.y[is_penalty_term]]), current.x.copy()
        radius = np.maximum(
            0.3 * np.abs(reference.x[columns] - breakpoints), EPS**1.5 * program.scales[columns]
        )
        is_converging = np.abs(x[columns] - breakpoints) < radius
        x[columns[is_converging]] = breakpoints[is_converging]
        theta = np.where(is_active[0], terms.lower, np.where(is_active[1], terms.upper, current.theta))
        return current._replace(x=x, theta=theta)

    def _estimate_objective(self, t: Array) -> float:
        program, iterate = self.program, self.iterate
        total = _numba.sum_term_values(tuple(program.terms), program.entropy_count, iterate.theta, t)
        return float(total + abs(program.cost @ iterate.x))

    def _take_step(self, t: Array, is_centering: bool, is_near_optimum: bool) -> float:
        """Update the iterate and return the step's shorter length, or 0 if rounding leaves no finite step."""
        workspace, cones, current, gap = self.workspace, self.workspace.cones, self.iterate, self.gap
        mu, always_refines = gap / workspace.barrier_degree, workspace.factorize is not factorize_cholesky
        system = KktSystem(workspace, current, t, mu, self.damping)
        bound_change = -current.bound_slack * current.bound_multiplier
        cone_change = -cones.multiply(system.W.scaled_point, system.W.scaled_point)
        if not is_centering:
            predictor, cone_correction, max_lengths = system.compute_step(
                bound_change, cone_change, always_refines
            )
            lengths = max_lengths.truncate()
            predicted_gap = _numba.predict_gap(tuple(current), tuple(predictor), *lengths)
            mu *= max(predicted_gap / (gap or 1.0), 1e-2) ** 3
            weight = 1.0 if workspace.has_separate_lengths else lengths.primal
            _numba.subtract_product(bound_change, weight, predictor.bound_slack, predictor.bound_multiplier)
            cone_change = cone_change - weight * cone_correction
        _numba.add_where(bound_change, mu, workspace.has_bound)
        step, _, max_lengths = system.compute_step(
            bound_change,
            cone_change + mu * workspace.cone_weight * cones.identity,
            always_refines or is_near_optimum,
        )
        lengths = max_lengths.truncate(BOUNDARY_FRACTION)
        new = current.add_step(step, lengths)
        if not workspace.is_interior(new):
            return 0.0
        self.iterate, self.gap = new, new.compute_gap()
        self.residual_error = _numba.estimate_residual_error(new.theta, step.theta, system.term_residuals)
        self.residual_error += np.abs(new.cone_dual) @ np.abs(system.cone_residuals)
        if self.gap < self.reference_gap / REFERENCE_GAP_RATIO:
            self.references, self.reference_gap = (self.references[1], new), self.gap
        return min(lengths)
