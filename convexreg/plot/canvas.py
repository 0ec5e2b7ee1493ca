"""The style that all plots share. It is set on each artist, so matplotlib's settings are unchanged."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from convexreg.errors import InputError, UnsupportedError
from convexreg.plot.text import disable_markup

# Okabe and Ito's palette, which stays distinct under the common kinds of color blindness.
BLUE, RED, GREEN, PURPLE, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
BLACK, GRAY = "#222222", "#999999"
PALETTE = BLUE, RED, GREEN, PURPLE, ORANGE, SKY, BLACK

FIGURE_OPTIONS: dict[str, Any] = {"figsize": (6.4, 4.8), "layout": "constrained"}
MAX_VECTOR_MARKERS = 1500  # with more, a vector image holds them as pixels
E_IN = r"$E_\mathrm{in}$"


def require_applicable(condition: object, requirement: str) -> None:
    """Raise UnsupportedError that names the `requirement`, unless `condition` is true."""
    if not condition:
        raise UnsupportedError(f"This plot needs {requirement}.")


def require_type(value: object, expected_type: type, source: str) -> None:
    """Raise InputError unless `value` is of the type that the function `source` returns."""
    if not isinstance(value, expected_type):
        raise InputError(
            f"Expected a {expected_type.__name__}, as `{source}` returns it, not {type(value).__name__}."
        )


def prepare_axes(ax: Axes | None, title: str, x: str = "", y: str = "") -> Axes:
    """Return `ax`, or the axes of a new pyplot figure, with a title and axis labels."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(**FIGURE_OPTIONS)
    ax.set(title=title, xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, columns: int = 2, handles: list[Any] | None = None) -> list[Any]:
    """Add a legend below the axes, where it covers no data. Return its texts."""
    offset = 2.2 * ax.xaxis.label.get_fontsize() + 14  # type: ignore[operator]
    transform = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-offset, units="points")
    options = {
        "bbox_to_anchor": (0.5, 0),
        "bbox_transform": transform,
        "columnspacing": 1.2,
        "borderaxespad": 0,
    }
    return ax.legend(handles=handles, loc="upper center", ncols=columns, frameon=False, **options).get_texts()


def set_axis_labels(ax: Axes, x: str, y: str) -> None:
    """Label the axes with user-supplied text."""
    disable_markup(ax.set_xlabel(x), ax.set_ylabel(y))


def select_scale(values: Any) -> dict[str, Any]:
    """Return the arguments of `set_xscale`: logarithmic if `values` are spaced so, even with a zero."""
    values = np.unique(np.asarray(values)[np.isfinite(values)])
    positive = values[values > 0]
    if len(positive) < 2 or positive[-1] < 30 * positive[0] or np.median(values) > 0.3 * positive[-1]:
        return {"value": "linear"}
    decade = 10 ** np.floor(np.log10(positive[0]))
    return {"value": "log"} if values[0] > 0 else {"value": "symlog", "linthresh": decade}
