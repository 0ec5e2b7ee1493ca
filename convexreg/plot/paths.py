"""Plots of a path: the relation between budget and λ, and the weights along it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from convexreg._utils.arrays import Array
from convexreg.display.text import format_rounded, get_symbol, shorten_text
from convexreg.errors import InputError
from convexreg.plot.canvas import (
    BLACK,
    BLUE,
    E_IN,
    GRAY,
    PALETTE,
    RED,
    add_legend,
    prepare_axes,
    require_applicable,
    require_type,
    select_scale,
)
from convexreg.plot.geometry import get_budget, get_norm_power
from convexreg.plot.text import disable_markup
from convexreg.results.fit import Fit
from convexreg.results.path import Path

MAX_NAMED_COLUMNS = 12


def _require_single_path(path: Path) -> None:
    require_type(path, Path, "path")
    require_applicable(
        len(path) > 1 and path[0].model.strength, "at least two fits of a model with a strength"
    )
    require_applicable(len({fit.model.path_key for fit in path}) == 1, "models that differ in strength alone")
    require_applicable(path[0].predictor.coef.ndim == 1, "at most two classes")


def _list_budgets_and_lams(path: Path) -> tuple[list[Fit], Array, Array, str]:
    """Return the certified fits by increasing budget, their budgets and λs, and an axis label."""
    _require_single_path(path)
    model = path[0].model
    power = get_norm_power(model)
    require_applicable(model.strength and model.strength.name != "C", "a path over lam or a budget")
    fits = [fit for fit in path if fit.certificate.ok and np.isfinite((fit.lam or 0.0) + get_budget(fit))]
    require_applicable(fits, "certified fits with a finite λ and budget")
    fits.sort(key=lambda fit: (get_budget(fit), -(fit.lam or 0.0)))
    budgets, lams = np.array([(get_budget(fit), fit.lam) for fit in fits]).T
    return fits, budgets, lams, f"budget on {'‖w‖₁' if power == 1 else 'wᵀw'}"


def budget(path: Path, *, ax: Axes | None = None) -> Axes:
    """Draw each budget against the λ that gives the same weights.

    Parameters
    ----------
    path : Path
        Of balls or of penalties.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    _, budgets, lams, name = _list_budgets_and_lams(path)
    ax = prepare_axes(ax, "Each budget has a λ with the same answer", "λ", name)
    ax.plot(lams[lams > 0], budgets[lams > 0], ".-", color=BLUE)
    ax.set_xscale(**select_scale(lams))
    if not lams.all():
        ax.plot(lams[lams == 0], budgets[lams == 0], "s", color=RED, markersize=4, label="slack: λ = 0")
        add_legend(ax)
    return ax


def tradeoff(path: Path, at: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the least E_in within each budget, with a tangent of slope −λ/n.

    The tangent comes from the multiplier, not from the curve. n is the sum of the sample weights, and E_in
    includes the loss's C if it has one.

    Parameters
    ----------
    path : Path
    at : int, optional
        The index of the fit at the tangent. By default, that at the knee of the curve.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    fits, budgets, lams, name = _list_budgets_and_lams(path)
    n = fits[0].total_weight
    objectives, is_ball = (
        np.array([fit.objective for fit in fits]),
        fits[0].model.regularizers[0].multiplier_key,
    )
    errors = (objectives if is_ball else objectives - lams * budgets) / n
    if at is None:  # the knee, where the curve lies farthest below its chord
        index = int(np.argmax(np.interp(budgets, budgets[[0, -1]], errors[[0, -1]]) - errors))
    elif -len(path) <= at < len(path) and path[at] in fits:
        index = fits.index(path[at])
    else:
        raise InputError(f"`at` must be the index in the path of a certified fit with a finite λ, not {at}.")

    ax = prepare_axes(ax, "λ/n is the price of the budget", name, f"least {E_IN}")
    ax.plot(budgets, errors, ".-", color=BLUE)
    point, slope = (budgets[index], errors[index]), -lams[index] / n + 0.0
    ax.axline(
        point,
        slope=slope,
        color=RED,
        linestyle="--",
        label=f"tangent of slope −λ/n = {format_rounded(slope)}",
    )
    ax.plot(
        *point,
        "o",
        color=BLACK,
        label=f"budget {format_rounded(point[0])}, λ = {format_rounded(lams[index])}",
    )
    add_legend(ax)
    return ax


def coefficients(path: Path, *, ax: Axes | None = None) -> Axes:
    """Draw each weight against the strength. The largest are named, and the others are gray.

    Parameters
    ----------
    path : Path
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    _require_single_path(path)
    require_applicable(not path[0].model.kernel, "a model without a kernel")
    strengths = [fit.model.strength for fit in path if fit.model.strength]
    values = np.array([strength.value for strength in strengths])
    order = values.argsort()[: np.isfinite(values).sum()]
    require_applicable(order.size, "finite strengths")
    x, W = values[order], np.array([path[index].coef for index in order])
    nonzero = np.argsort(-np.abs(W).mean(axis=0), kind="stable")[: np.count_nonzero(W.any(axis=0))]
    named, others = nonzero[:MAX_NAMED_COLUMNS], nonzero[MAX_NAMED_COLUMNS:]

    title = "Weights along the path" + (
        f": {MAX_NAMED_COLUMNS} of {len(nonzero):,} are named" if others.size else ""
    )
    ax = prepare_axes(ax, title, get_symbol(strengths[0].name), "weight")
    ax.set_xscale(**select_scale(x))
    ax.axhline(0, color=GRAY, linewidth=0.6)
    lines = [np.column_stack([x, W[:, column]]) for column in others]
    ax.add_collection(LineCollection(lines, colors="#cccccc", linewidths=0.6, rasterized=len(lines) > 100))
    names, handles = path[0].feature_names, []
    for rank, column in enumerate(named):
        dashes = "-" if rank < len(PALETTE) else "--"
        handles += ax.plot(x, W[:, column], dashes, color=PALETTE[rank % len(PALETTE)])
    if handles:
        labels = [shorten_text(names[column], 22) for column in named]
        disable_markup(
            *ax.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False).texts
        )
    return ax
