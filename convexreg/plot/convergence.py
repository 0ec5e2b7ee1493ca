"""The primal and dual objectives as SMO runs."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from convexreg._utils.arrays import EPS
from convexreg.certificate.check import compute_certificate
from convexreg.certificate.result import Certificate
from convexreg.driver.callbacks import CallbackState
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.plot.canvas import BLACK, BLUE, GRAY, RED, add_legend, prepare_axes, require_applicable
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem

MIN_VISIBLE_GAP = 1e-3  # below it, the two curves look like one
SAMPLING_RATIO = 1.15  # between the iterations that are certified, each at the cost of a pass over the rows


def smo(
    model: Model,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    tol: float = 1e-6,
    gap: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Run SMO, and draw the primal and dual objectives of its iterates. The optimum lies between them.

    An iteration updates a pair of α, or is one of the Newton steps with which SMO may finish. The iterates
    are sampled at geometric intervals.

    Parameters
    ----------
    model : Model
        One that `solver="smo"` supports, with a finite C.
    X, y, sample_weight : array-like
    tol : float, default 1e-6
    gap : bool, default False
        Draw the relative gap to the end. Otherwise the curves stop once they coincide.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    problem = Problem.from_data(model, X, y, sample_weight)
    require_applicable(not model.has_hard_margin, "a finite C: under a hard margin, iterates are infeasible")
    certificates = _certify_iterates(problem, tol)
    iterations, final = np.array(list(certificates)), certificates[max(certificates)]
    primal, dual, gaps = np.transpose([(item.primal, item.dual, item.gap) for item in certificates.values()])

    ax = prepare_axes(
        ax, "SMO closes the duality gap", "pair updates", "relative gap" if gap else "objective"
    )
    ax.locator_params(axis="x", integer=True)
    if gap:
        ax.semilogy(iterations, np.maximum(gaps, EPS), ".-", color=BLUE, label="(primal − dual) / primal")
        ax.axhline(tol, color=BLACK, linestyle=":", label=f"tol = {tol:g}")
    else:
        count = np.flatnonzero(gaps > MIN_VISIBLE_GAP).max(initial=0) + 3
        iterations, primal, dual = iterations[:count], primal[:count], dual[:count]
        ax.fill_between(iterations, dual, primal, color=GRAY, alpha=0.2, linewidth=0)
        ax.plot(iterations, primal, "v-", color=RED, markersize=4, label="primal, an upper bound")
        ax.plot(iterations, dual, "^-", color=BLUE, markersize=4, label="dual, a lower bound")
        outcome = "optimum" if final.ok else "last, not certified"
        ax.axhline(final.primal, color=BLACK, linestyle=":", label=f"{outcome}: {final.primal:.6g}")
    add_legend(ax)
    return ax


def _certify_iterates(problem: Problem, tol: float) -> dict[int, Certificate]:
    """Return by iteration the certificates of α = 0, of a sample of the iterates, and of the solution."""
    start = replace(problem.get_initial_solution(), dual=np.zeros_like(problem.data.y))
    certificates = {0: compute_certificate(problem, start, tol)}
    last_state: CallbackState | None = None

    def record_state(state: CallbackState) -> None:
        nonlocal last_state
        last_state = state
        if state.iteration >= SAMPLING_RATIO * next(reversed(certificates)):
            certificates[state.iteration] = state.certificate

    result = solve_problem(problem, "smo", replace(build_solver_options(tol), callback=record_state))
    if last_state is not None:
        certificates[last_state.iteration] = last_state.certificate
    return certificates | {max(certificates) + 1: result.certificate}
