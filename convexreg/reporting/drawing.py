"""Draw a report's plots as SVG, whose text the reader's browser sets in any script."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress

from matplotlib import style
from matplotlib.figure import Figure

from convexreg._utils.threads import create_fork_safe_lock, suppress_warnings
from convexreg.display.blocks import Block, Image, Picture
from convexreg.errors import UnsupportedError
from convexreg.plot.canvas import FIGURE_OPTIONS

SVG_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "convexreg",
    "savefig.dpi": 130,
    "figure.constrained_layout.w_pad": 0.15,  # inches, since the browser's font may be wider
}
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
MISSING_GLYPH_WARNING = "Glyph .* missing from|Matplotlib currently does not support"

_lock = create_fork_safe_lock()  # matplotlib's settings are process-wide


def render_pictures(contents: Iterable[Block | Picture]) -> Iterator[Block]:
    """Yield `contents` with each Picture drawn as an Image, or omitted if it does not apply."""
    for item in contents:
        if isinstance(item, Picture):
            with suppress(UnsupportedError):
                yield Image(_render_svg(item), item.caption)
        else:
            yield item


def _render_svg(picture: Picture) -> bytes:
    with _lock, style.context(["default", SVG_STYLE]), suppress_warnings(MISSING_GLYPH_WARNING):
        figure, stream = Figure(**FIGURE_OPTIONS), io.BytesIO()
        picture.draw(ax=figure.add_subplot())
        figure.savefig(stream, format="svg", metadata=NO_METADATA)
    return stream.getvalue()
