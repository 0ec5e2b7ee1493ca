"""`report`: results as one HTML file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from convexreg import __version__
from convexreg._utils.atomic import open_atomically
from convexreg.display.blocks import Block, Text
from convexreg.display.html import render_template
from convexreg.errors import InputError
from convexreg.reporting.contents import TrainingRows, describe_result
from convexreg.reporting.drawing import render_pictures
from convexreg.results.fit import Fit


class Chapter(NamedTuple):
    """A titled section of a report."""

    title: str
    blocks: list[Block]

    @classmethod
    def from_result(cls, title: str, result: Any, rows: TrainingRows, notes: Iterable[str] = ()) -> Self:
        """Draw the plots of `result`, and put `notes` before its blocks."""
        introduction = [Text("note", " ".join(note.split())) for note in notes if note]
        return cls(title, [*introduction, *render_pictures(describe_result(result, rows))])


def report(
    result: Any,
    path: str | os.PathLike[str],
    *,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    title: str = "convexreg report",
) -> Path:
    """Write one HTML file that needs no network.

    Parameters
    ----------
    result : Fit, Path, Selection, Certificate, DataFrame, Model, cvxpy.Problem or a list of them
        What `solve`, `path`, `select`, `certify` or `compare` returned. A cvxpy problem is cross-checked
        and solved by `solve_cvxpy`, which sets its variables.
    path : str or path-like
    X, y, sample_weight : array-like, optional
        The training data. With them, a fit on two columns is also plotted in the plane.
    title : str

    Returns
    -------
    pathlib.Path
    """
    is_unsupervised = isinstance(result, Fit) and result.model and result.model.loss.is_unsupervised
    if (X is None) != (y is None) and not is_unsupervised:
        raise InputError("Pass both X and y, or neither.")
    if Path(path).is_dir() or not Path(path).absolute().parent.is_dir():
        raise InputError(f"{path} cannot be written: name a file in a directory that exists.")
    return write_page([Chapter.from_result(title, result, TrainingRows(X, y, sample_weight))], Path(path))


def write_page(chapters: list[Chapter], path: Path) -> Path:
    """Write `chapters` to `path` atomically, and return it."""
    page = render_template("page.html", chapters=chapters, version=__version__)
    with open_atomically(path) as stream:
        stream.write(page.encode())
    return path
