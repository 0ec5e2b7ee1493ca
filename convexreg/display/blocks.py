"""The blocks of a page. They hold plain text, which the templates escape."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, Self

import numpy as np

from convexreg._utils.arrays import Array

MAX_TABLE_ROWS = 25


@dataclass(frozen=True)
class Text:
    """A heading, a formula or a paragraph."""

    role: Literal["heading", "formula", "note"]
    text: str

    @classmethod
    def from_formula(cls, formula: object) -> Self:
        """Return the formula of a model on one line, although a scikit-learn step may print on several."""
        return cls("formula", " ".join(str(formula).split()))


@dataclass(frozen=True)
class Verdict:
    """A highlighted statement of what a certificate proves, or a warning."""

    outcome: Literal["optimal", "kkt", "failed", "warning"]
    headline: str
    text: str


@dataclass(frozen=True)
class Table:
    """Formatted cells. A column whose format is empty holds text, and any other holds numbers."""

    caption: str
    formats: Mapping[str, str]
    rows: Sequence[Sequence[str]]
    highlighted_row: int | None = None

    @classmethod
    def from_values(
        cls,
        caption: str,
        formats: Mapping[str, str],
        rows: Iterable[Iterable[Any]],
        highlighted_row: int | None = None,
    ) -> Self:
        """Format `rows` by the specification of each column in `formats`, and drop the empty columns."""
        cells = [[_format_cell(*pair) for pair in zip(row, formats.values(), strict=True)] for row in rows]
        is_used = [any(row[index] for row in cells) for index in range(len(formats))]
        used_formats = dict(compress(formats.items(), is_used))
        return cls(caption, used_formats, [list(compress(row, is_used)) for row in cells], highlighted_row)


@dataclass(frozen=True)
class Image:
    """A figure in SVG."""

    svg: bytes
    caption: str


@dataclass(frozen=True)
class Picture:
    """A plot that is not yet drawn. `draw(ax=)` raises UnsupportedError if it does not apply."""

    draw: Callable[..., Any]
    caption: str


type Block = Text | Verdict | Table | Image


def select_table_rows(row_count: int) -> Array:
    """Return up to MAX_TABLE_ROWS evenly spaced indices, so that no table grows with its data."""
    return np.unique(np.linspace(0, row_count - 1, MAX_TABLE_ROWS).round().astype(int))


def describe_selected_rows(selected_count: int, row_count: int) -> str:
    """Return the suffix of a caption that says how many rows are shown, or nothing if all are."""
    return f": {selected_count} of {row_count:,}, evenly spaced" if selected_count < row_count else ""


def _format_cell(value: Any, spec: str) -> str:
    if value != value:  # NaN
        return ""
    if spec.endswith("g"):  # rounded to that many digits, but written as 380 and not as 3.8e+02
        value, spec = float(format(value, spec)), ".10g"
    return format(value, spec).replace("inf", "∞") if spec else str(value)
