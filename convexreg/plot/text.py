"""User-supplied text in a figure, which is never parsed as mathtext or TeX."""

from functools import cache

from matplotlib import font_manager
from matplotlib.text import Text


def disable_markup(*texts: Text) -> None:
    """Draw `texts` literally, with other installed fonts for the characters that their font lacks."""
    for text in texts:
        text.set(parse_math=False, usetex=False)
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        missing = (character for character in text.get_text() if not font.get_char_index(ord(character)))
        if fallbacks := sorted(set(filter(None, map(_find_font_family, missing)))):
            text.set_fontfamily([*text.get_fontfamily(), *fallbacks])


@cache
def _find_font_family(character: str) -> str | None:
    for entry in font_manager.fontManager.ttflist:
        if entry.style != "normal" or entry.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            continue
        try:
            if font_manager.get_font(entry.fname).get_char_index(ord(character)):
                return entry.name
        except (OSError, RuntimeError):  # the font was removed since matplotlib listed it
            continue
    return None
