"""Plots of an SVM: its boundary, and each row's multiplier against its margin."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from convexreg._utils.arrays import Array
from convexreg.certificate.result import Certificate
from convexreg.display.text import shorten_text
from convexreg.errors import InputError, UnsupportedError
from convexreg.operators.design import as_operator
from convexreg.operators.kernel.functions import Precomputed
from convexreg.plot.canvas import (
    BLACK,
    BLUE,
    GRAY,
    GREEN,
    MAX_VECTOR_MARKERS,
    ORANGE,
    RED,
    add_legend,
    prepare_axes,
    require_applicable,
    require_type,
    set_axis_labels,
)
from convexreg.plot.text import disable_markup
from convexreg.problem.dataset import Dataset
from convexreg.problem.pipeline import accepts_raw_table
from convexreg.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd

GRID_SIZE = 160  # along each side of the grid on which the scores are evaluated
ALPHA_TOLERANCE = 1e-6  # of the largest α: conic solvers end near a bound, not on it
MARKER_STYLES: dict[str, dict[str, Any]] = {
    "α = 0": {"marker": ".", "s": 30, "linewidths": 0},
    "0 < α < C": {"marker": "o", "s": 70, "edgecolors": BLACK, "linewidths": 1.4, "zorder": 3},
    "α = C": {"marker": "x", "s": 36, "linewidths": 1.6},
    "α out of bounds": {"marker": "^", "s": 60},
}


def _get_margin_table(certificate: Certificate) -> pd.DataFrame:
    try:
        return certificate.table()
    except InputError as error:
        raise UnsupportedError(f"This plot needs the rows of a two-class SVM. {error}") from error


def _iterate_groups(rows: pd.DataFrame) -> Iterator[tuple[Array, dict[str, Any], str]]:
    """Yield the mask, the marker style and the label of the rows with α = 0, free, at C, and beyond."""
    alpha, mu = rows["alpha"].to_numpy(), rows["mu"].to_numpy()
    tolerance = ALPHA_TOLERANCE * np.abs(alpha).max()
    groups = np.select([np.minimum(alpha, mu) < -tolerance, alpha <= tolerance, mu > tolerance], [3, 0, 1], 2)
    for index, (name, style) in enumerate(list(MARKER_STYLES.items())[: max(groups.max(), 2) + 1]):
        overrides = {"s": style["s"] / 4, "rasterized": True} if len(rows) > MAX_VECTOR_MARKERS else {}
        yield groups == index, style | overrides, f"{name} ({np.count_nonzero(groups == index):,})"


def boundary(fit: Fit, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw an SVM's boundary and margins over its training rows, each marked by its α.

    Parameters
    ----------
    fit : Fit
        Of a two-class SVM.
    X : array-like of shape (rows, 2)
    y : array-like of shape (rows,)
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    require_type(fit, Fit, "solve")
    rows = _get_margin_table(fit.certificate)
    takes_numbers = not (isinstance(fit.model.kernel, Precomputed) or accepts_raw_table(fit.model))
    require_applicable(fit.pipeline.input_column_count == 2 and takes_numbers, "two numeric columns")
    require_applicable(not fit.requires_offset, "a fit without an offset")
    assert fit.classes is not None and fit.dual is not None
    names, dataset = fit.pipeline.input_names or ["x0", "x1"], Dataset.from_arrays(X, y)
    has_same_names = dataset.column_names in (None, fit.pipeline.input_names or dataset.column_names)
    if dataset.X.shape != (len(fit.dual), 2) or not has_same_names:
        raise InputError(f"X must be the {len(fit.dual)} rows and two columns that the model was fitted on.")
    points, is_positive = (
        as_operator(dataset.X).to_dense()[rows.index],
        dataset.y[rows.index] == fit.classes[1],
    )

    # More markers would hide one class under the other.
    is_drawn = np.random.default_rng(0).permutation(len(rows)) < MAX_VECTOR_MARKERS
    title = f"{len(fit.support):,} of {len(rows):,} rows are support vectors"
    ax = prepare_axes(
        ax, title if is_drawn.all() else f"{title}\n(a sample of {MAX_VECTOR_MARKERS:,} is drawn)"
    )
    set_axis_labels(ax, *map(shorten_text, names))
    padding = 0.08 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    nodes = np.meshgrid(*np.linspace(points.min(axis=0) - padding, points.max(axis=0) + padding, GRID_SIZE).T)
    z = fit.decision_function(np.reshape(nodes, (2, -1)).T).reshape(GRID_SIZE, GRID_SIZE)
    limit = np.abs(z).max() + 1
    ax.contourf(*nodes, z, [-limit, 0, limit], colors=[BLUE, ORANGE], alpha=0.1)
    ax.contour(*nodes, z, [-1, 0, 1], colors=BLACK, linestyles=["--", "-", "--"], linewidths=[0.9, 1.8, 0.9])

    handles: list[Any] = [
        Line2D([], [], marker="s", linestyle="", color=color, label=f"class {shorten_text(label, 16)}")
        for label, color in zip(fit.classes, (BLUE, ORANGE), strict=True)
    ]
    handles.append(Line2D([], [], color=BLACK, linewidth=1.8, label="boundary"))
    for mask, style, label in _iterate_groups(rows):
        mask = mask & is_drawn
        ax.scatter(points[mask, 0], points[mask, 1], c=np.where(is_positive[mask], ORANGE, BLUE), **style)
        handles.append(ax.scatter([], [], color=GRAY, label=label, **style))
    handles.append(Line2D([], [], color=BLACK, linewidth=0.9, linestyle="--", label="margins"))
    disable_markup(*add_legend(ax, 3, handles))
    return ax


def slackness(answer: Fit | Certificate, *, ax: Axes | None = None) -> Axes:
    """Draw each row's α against its margin. Complementary slackness puts every row on the gray step.

    Parameters
    ----------
    answer : Fit or Certificate
        For the certificate of a wrong solution, the plot shows which rows are off the step.
    ax : Axes, optional
        Where to draw. By default, a new pyplot figure.

    Returns
    -------
    Axes
    """
    certificate = answer.certificate if isinstance(answer, Fit) else answer
    require_type(certificate, Certificate, "certify")
    rows = _get_margin_table(certificate)
    alpha, margin = rows["alpha"].to_numpy(), rows["margin"].to_numpy()
    upper_bounds = alpha + rows["mu"].to_numpy()
    is_weighted = np.isfinite(upper_bounds[0]) and not np.allclose(
        upper_bounds, upper_bounds[0], rtol=1e-9, atol=0
    )
    height, top = (alpha / upper_bounds, 1.0) if is_weighted else (alpha, upper_bounds[0])

    ax = prepare_axes(
        ax, "Complementary slackness", "margin, y·z", "α / (C·sample weight)" if is_weighted else "α"
    )
    left, right = min(margin.min(), 0.0), max(margin.max(), 2.0)
    step = (
        [(left, top), (1, top)] if top <= 3 * height.max() or not height.any() else [(1, 1.2 * height.max())]
    )
    step = [point for point in step if np.isfinite(point[1])] + [(1, 0), (right, 0)]
    ax.plot(*np.transpose(step), color="#dddddd", linewidth=6, zorder=0, label="where KKT allows a row")
    for (mask, style, label), color in zip(_iterate_groups(rows), (BLUE, GREEN, RED, BLACK), strict=False):
        ax.scatter(margin[mask], height[mask], color=color, label=label, **style)
    if right - left > 25:  # keep the step in view
        ax.set_xscale("symlog", linthresh=2, linscale=2)
        ax.set_xticks([1, *(tick for tick in ax.get_xticks() if left <= tick <= right and tick != 1)])
        ax.xaxis.set_major_formatter("{x:g}")
    add_legend(ax)
    return ax
