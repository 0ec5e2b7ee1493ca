"""The plane of two weights: the contours of E_in, and the ball that the solution lies in."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from convexreg._utils.arrays import Array
from convexreg.display.text import format_rounded, shorten_text
from convexreg.driver.loop import solve_problem
from convexreg.driver.options import build_solver_options
from convexreg.errors import NoSolutionError
from convexreg.plot.canvas import (
    BLACK,
    BLUE,
    E_IN,
    GRAY,
    GREEN,
    RED,
    add_legend,
    prepare_axes,
    require_applicable,
    require_type,
    set_axis_labels,
)
from convexreg.problem.model import Model
from convexreg.problem.problem import Problem
from convexreg.results.fit import Fit

GRID_SIZE = 70  # along each side of the grid on which E_in is evaluated


def get_norm_power(model: Model) -> int:
    """Return 1 or 2 for a model whose only regularizer is ‖w‖₁ or wᵀw, as a ball or as a penalty."""
    terms = model.regularizers
    power = terms[0].norm_power if len(terms) == 1 and not terms[0].has_factors else None
    require_applicable(power, "one regularizer: L2Ball, L1Ball, or L2 or L1 without factors")
    assert power is not None
    return power


def get_budget(fit: Fit) -> float:
    """Return the ball's budget, or for a penalty that of the ball with the same solution."""
    power, term = get_norm_power(fit.model), fit.model.regularizers[0]
    return term.strength.value if term.multiplier_key and term.strength else fit.weight_norm(power)


def ball(fit: Fit, X: Any, y: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the contours of E_in touching the L2 circle or the L1 diamond.

    The arrows give directions: −∇E_in is parallel to the ball's normal, or at a corner of the diamond lies in
    the shaded cone of normals. A free intercept is at its best for each w.

    Parameters
    ----------
    fit : Fit
        With two weights, a smooth loss and one ball or penalty.
    X, y, sample_weight : array-like
        The training data of `fit`.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_type(fit, Fit, "solve")
    model, power = fit.model, get_norm_power(fit.model)
    require_applicable(model.loss.is_smooth and not model.kernel, "a smooth loss without a kernel")
    feature_count = 1 if model.intercept == "penalized" else 2
    require_applicable(fit.predictor.coef.shape == (feature_count,), "a fit with exactly two weights")
    require_applicable(not fit.requires_offset, "a fit without an offset")
    require_applicable(
        fit.certificate.ok and np.isfinite(get_budget(fit)), "a certified fit with a finite budget"
    )
    problem = Problem.from_data(
        model.replace(regularizers=[]), fit.pipeline.to_model_input(model, X), y, sample_weight
    )
    w, names = np.append(fit.predictor.coef, fit.intercept)[:2], [*fit.feature_names, "the intercept"]
    radius, unconstrained = get_budget(fit) ** (1 / power), _solve_unconstrained(problem)

    ax = prepare_axes(ax, _format_title(fit, power, w))
    set_axis_labels(ax, *(f"weight of {shorten_text(name)}" for name in names[:2]))
    corners = np.array([[-radius, -radius], [radius, radius], w if unconstrained is None else unconstrained])
    size = np.ptp(corners, axis=0).max() or 1.0
    center, half_widths = (corners.min(axis=0) + corners.max(axis=0)) / 2, size * np.array([1.05, 0.78])
    ax.set(
        aspect="equal", xlim=center[0] + [-1, 1] * half_widths[:1], ylim=center[1] + [-1, 1] * half_widths[1:]
    )
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.axvline(0, color=GRAY, linewidth=0.6)

    angles = np.linspace(0, 2 * np.pi, 5 if power == 1 else 200)
    outline = radius * np.array([np.cos(angles), np.sin(angles)])
    label = f"{'‖w‖₁' if power == 1 else 'wᵀw'} ≤ {format_rounded(get_budget(fit))}"
    ax.fill(*outline, facecolor=(BLUE, 0.15), edgecolor=BLUE, linewidth=2, label=label)
    _draw_contours(ax, problem, w, bool(fit.lam))
    if unconstrained is not None:
        ax.plot(*unconstrained, "+", color=BLACK, markersize=13, markeredgewidth=1.5, label=f"least {E_IN}")
    ax.plot(*w, "o", color=BLACK, zorder=5, label=f"answer ({format_rounded(w[0])}, {format_rounded(w[1])})")
    if fit.lam:
        ax.plot([0, w[0]], [0, w[1]], ":", color=GREEN, linewidth=1.6, visible=power == 2)
        descent = (
            problem.compute_negative_gradient(_compute_profile_scores(problem, w[None])[0])
            @ problem.data.design
        )
        _draw_arrow(ax, w, descent, 0.26 * size, RED, f"−∇{E_IN}")
        if power == 1 and np.count_nonzero(w) == 1:
            cone = w + 0.2 * size * np.array(
                [[0, 0], np.where(w, np.sign(w), 1), np.where(w, np.sign(w), -1)]
            )
            ax.fill(*cone.T, color=GREEN, alpha=0.25, linewidth=0, label="cone of normals")
        elif w.any():
            normal, name = (np.sign(w), "normal, sign(w)") if power == 1 else (w, "normal, w")
            _draw_arrow(ax, w, normal, 0.15 * size, GREEN, name)
    add_legend(ax, 3)
    return ax


def _format_title(fit: Fit, power: int, w: Array) -> str:
    if not fit.lam:
        return "The ball is slack, so λ = 0"
    if not w.any():
        return "Both weights are held at zero"
    if power == 1 and not w.all():
        return f"At a corner, one weight is exactly zero (λ = {format_rounded(fit.lam)})"
    return f"The contour touches the {'diamond' if power == 1 else 'circle'} (λ = {format_rounded(fit.lam)})"


def _solve_unconstrained(problem: Problem) -> Array | None:
    try:
        result = solve_problem(problem, "auto", build_solver_options(1e-6))
    except NoSolutionError:  # the logistic loss on separable classes
        return None
    return result.solution.coef if result.certificate.ok else None


def _compute_profile_scores(problem: Problem, W: Array) -> Array:
    """Return the scores of each row of weights W at its best intercept, where the gradients sum to 0."""
    from scipy.optimize.elementwise import find_root

    data = problem.data
    Z = W @ data.design.T
    if not data.has_free_intercept:
        return Z

    def compute_gradient_sum(b: Array, indices: Array) -> Array:
        return problem.compute_negative_gradient(Z[indices.astype(int)] + b[:, None]).sum(axis=1)

    if not (data.has_identity_link or problem.loss.is_classification):
        return Z + np.array([problem.compute_best_intercept(z) for z in Z])[:, None]
    limit = np.abs(Z).max(axis=1) + 40 * np.abs(data.y).max() + 1e-300
    tolerances = {"xatol": 1e-9 * data.score_scale}
    return (
        Z
        + find_root(
            compute_gradient_sum, (-limit, limit), args=(np.arange(len(W)),), tolerances=tolerances
        ).x[:, None]
    )


def _draw_contours(ax: Axes, problem: Problem, w: Array, is_active: bool) -> None:
    data = problem.data

    def compute_errors(W: Array) -> Array:
        return (
            problem.loss.compute_value(data.y, _compute_profile_scores(problem, W))
            @ data.sample_weight
            / data.total_weight
        )

    nodes = np.meshgrid(np.linspace(*ax.get_xlim(), GRID_SIZE), np.linspace(*ax.get_ylim(), GRID_SIZE))
    blocks = np.array_split(
        np.reshape(nodes, (2, -1)).T, min(1 + GRID_SIZE**2 * len(data.y) // 10**6, GRID_SIZE**2)
    )
    surface, own_error = (
        np.concatenate([compute_errors(W) for W in blocks]).reshape(GRID_SIZE, GRID_SIZE),
        compute_errors(w[None])[0],
    )
    if not np.ptp(surface):
        return
    rise = own_error - surface.min() if is_active and own_error > surface.min() else np.ptp(surface) / 40
    steps = np.arange(1, 12) / 3  # for a quadratic, these levels are evenly spaced curves
    ax.contour(*nodes, surface, surface.min() + rise * steps**2, colors=GRAY, linewidths=0.7)
    if is_active:
        ax.contour(*nodes, surface, [own_error], colors=BLACK, linewidths=1.6)
    label = f"{E_IN} = {own_error:.4g}" if is_active else f"contours of {E_IN}"
    ax.plot([], [], color=BLACK if is_active else GRAY, label=label)


def _draw_arrow(ax: Axes, start: Array, direction: Array, length: float, color: str, label: str) -> None:
    style = {"arrowstyle": "-|>", "color": color, "linewidth": 2.4, "shrinkA": 0, "mutation_scale": 16}
    end = start + length * direction / (np.linalg.norm(direction) or 1.0)
    ax.annotate("", tuple(end), tuple(start), arrowprops=style)
    ax.plot([], [], color=color, linewidth=2.4, label=label)
