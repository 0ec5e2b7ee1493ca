"""Plots of a selection: validation errors over one parameter, or over two."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from convexreg._utils.arrays import Array
from convexreg.display.text import format_rounded
from convexreg.model_selection.display import get_error_name, list_varied_parameters
from convexreg.model_selection.ranking import choose_index
from convexreg.model_selection.result import Selection
from convexreg.plot.canvas import (
    BLUE,
    GREEN,
    RED,
    SKY,
    add_legend,
    prepare_axes,
    require_applicable,
    require_type,
    select_scale,
    set_axis_labels,
)
from convexreg.plot.text import disable_markup


def validation(selection: Selection, *, ax: Axes | None = None) -> Axes:
    """Draw the validation errors with their standard errors, the minimum, and the 1-SE choice.

    If no single parameter distinguishes the candidates, they are drawn in the order given.

    Parameters
    ----------
    selection : Selection
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_type(selection, Selection, "select")
    models, errors, std_errors = selection.models, selection.errors, selection.std_errors
    require_applicable(len(models) > 1, "at least two candidates")
    parameters = [
        (name, x)
        for name, x in list_varied_parameters(models)
        if len(set(x)) == len(x) and np.isfinite(x).all()
    ]
    name, x = parameters[0] if parameters else ("candidate", np.arange(len(models)))
    indices = [index for index in x.argsort() if np.isfinite(errors[index])]

    ax = prepare_axes(ax, "Validation error ± one standard error")
    set_axis_labels(ax, name, get_error_name(selection))
    ax.errorbar(
        x[indices],
        errors[indices],
        std_errors[indices],
        fmt=".-" if parameters else ".",
        color=BLUE,
        ecolor=SKY,
    )
    ax.set_xscale(**select_scale(x))
    if ax.get_xscale() == "linear" and not (x % 1).any():
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if 0 < 30 * errors[indices].min() < errors[indices].max():
        ax.set_yscale("log", nonpositive="mask")

    def mark_candidate(index: int, marker: str, color: str, label: str, rule: str) -> None:
        position = f"{name} = {format_rounded(x[index])}" if parameters else f"candidate {index}"
        position += " (selected)" if rule == selection.rule else ""
        (line,) = ax.plot(x[index], errors[index], marker, color=color, label=f"{label}: {position}")
        line.set(markersize=11, markerfacecolor="none", markeredgewidth=2.2, zorder=5)

    best = choose_index(models, errors, std_errors, "min")
    mark_candidate(best, "o", RED, "minimum", "min")
    if np.isfinite(std_errors[best]):
        mark_candidate(choose_index(models, errors, std_errors, "1se"), "s", GREEN, "1-SE choice", "1se")
        ax.axhline(errors[best] + std_errors[best], color=GREEN, linestyle=":", label="minimum + 1 SE")
    add_legend(ax)
    return ax


def heat_map(selection: Selection, *, ax: Axes | None = None) -> Axes:
    """Draw the validation errors over two parameters, such as C and gamma, with the winner outlined.

    Parameters
    ----------
    selection : Selection
        Its candidates form a grid.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_type(selection, Selection, "select")
    parameters = list_varied_parameters(selection.models)
    require_applicable(len(parameters) == 2, "candidates that differ in exactly two parameters")
    (x_values, column), (y_values, row) = (np.unique(values, return_inverse=True) for _, values in parameters)
    cells = set(zip(row, column, strict=True))
    require_applicable(
        len(cells) == len(row) > max(len(x_values), len(y_values)), "a grid, with one candidate in a cell"
    )
    errors = np.full((len(y_values), len(x_values)), np.nan)
    errors[row, column] = np.where(np.isfinite(selection.errors), selection.errors, np.nan)

    ax = prepare_axes(ax, "Validation error: the brighter, the lower", parameters[0][0], parameters[1][0])
    mesh = ax.pcolormesh(errors, cmap="cividis_r", rasterized=errors.size > 400)
    bar = ax.figure.colorbar(mesh, ax=ax)
    disable_markup(bar.ax.set_ylabel(get_error_name(selection)))
    ax.set_xticks(*_select_ticks(x_values, 7))
    ax.set_yticks(*_select_ticks(y_values, 12))
    if len(x_values) <= 8 and len(y_values) <= 12:
        for i, j in np.argwhere(np.isfinite(errors)):
            color = "white" if errors[i, j] > (np.nanmin(errors) + np.nanmax(errors)) / 2 else "black"
            text = f"{errors[i, j]:.{3 if len(x_values) <= 6 else 2}g}"
            ax.text(j + 0.5, i + 0.5, text, color=color, ha="center", va="center", fontsize="small")
    selected = ", ".join(f"{name} = {format_rounded(values[selection.index])}" for name, values in parameters)
    corner = column[selection.index], row[selection.index]
    outline = ax.add_patch(Rectangle(corner, 1, 1, fill=False, label=f"selected: {selected}"))
    outline.set(edgecolor=RED, linewidth=3, clip_on=False, zorder=5)
    add_legend(ax)
    return ax


def _select_ticks(values: Array, max_count: int) -> tuple[Array, list[str]]:
    indices = np.arange(0, len(values), -(-len(values) // max_count))
    return indices + 0.5, [f"{format_rounded(value)}" for value in values[indices]]
