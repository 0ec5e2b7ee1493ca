"""Render blocks as HTML. jinja2 is imported on first use."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from convexreg.display.blocks import Block
from convexreg.display.text import shorten_text

MAX_TEXT_LENGTH = 1000


def render_blocks(blocks: Iterable[Block]) -> str:
    """Return a self-contained fragment of HTML, for `_repr_html_`."""
    return render_template("fragment.html", blocks=list(blocks))


def render_template(name: str, **variables: Any) -> str:
    """Return the template `name` filled with `variables`, which are escaped."""
    return _get_environment().get_template(name).render(variables)


@cache
def _get_environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("convexreg.display"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "text": partial(shorten_text, width=MAX_TEXT_LENGTH),
        "base64": lambda content: b64encode(content).decode(),
        "kind": lambda block: type(block).__name__,
    }
    return environment
