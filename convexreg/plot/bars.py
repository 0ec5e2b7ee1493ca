"""Charts with a row for each name: a fit's weights, and the solvers of a comparison."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from convexreg._utils.arrays import EPS, select_largest_indices
from convexreg.display.text import shorten_text
from convexreg.plot.canvas import BLUE, GRAY, RED, add_legend, prepare_axes, require_applicable, require_type
from convexreg.plot.text import disable_markup
from convexreg.results.fit import Fit

MAX_BARS = 20


def _label_rows(ax: Axes, names: Iterable[str]) -> None:
    labels = [shorten_text(name) for name in names]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    disable_markup(*ax.get_yticklabels())


def weights(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Draw a bar for each weight, or for the largest twenty.

    Parameters
    ----------
    fit : Fit
        With one output and no kernel.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_type(fit, Fit, "solve")
    w, names = fit.predictor.coef, fit.feature_names
    require_applicable(w.ndim == 1, "one output, or at most two classes")
    require_applicable(not fit.model.kernel and w.any(), "one weight per column, not all of them zero")
    indices, nonzero_count = select_largest_indices(w, MAX_BARS), np.count_nonzero(w)
    title = (
        f"The {MAX_BARS} largest of {nonzero_count:,}"
        if nonzero_count > MAX_BARS
        else f"{nonzero_count:,} of {len(w):,} are not zero"
    )
    ax = prepare_axes(ax, title, "weight")
    ax.barh(range(len(indices)), w[indices], color=np.where(w[indices] > 0, BLUE, RED))
    ax.axvline(0, color=GRAY, linewidth=0.6)
    ax.locator_params(axis="x", nbins=5)
    _label_rows(ax, (names[column] for column in indices))
    return ax


def solvers(comparison: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the gap that each solver reached. A gap below float64's resolution is drawn at that.

    Parameters
    ----------
    comparison : DataFrame
        The result of `compare`.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_type(comparison, pd.DataFrame, "compare")
    graded = comparison[np.isfinite(comparison["gap"].to_numpy(float))]
    require_applicable(len(graded), "a solver whose answer has a finite gap")
    gaps, is_failed = (
        np.maximum(graded["gap"].to_numpy(float), EPS),
        (graded["verdict"] == "failed").to_numpy(),
    )
    ax = prepare_axes(ax, "How near each answer is proved to be", "relative duality gap")
    ax.set(xscale="log", xlim=(EPS / 3, max(10 * gaps.max(), 1e-5)))
    ax.grid(axis="y", color="#e5e5e5")
    for mask, marker, color, label in (~is_failed, "o", BLUE, "certified"), (is_failed, "X", RED, "failed"):
        if mask.any():
            ax.plot(gaps[mask], np.flatnonzero(mask), marker, color=color, markersize=9, label=label)
    _label_rows(ax, graded["solver"] + ", " + graded["form"])
    add_legend(ax)
    return ax
