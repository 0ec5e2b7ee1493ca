"""Short forms of names and numbers, for tables and figures."""

import re
import unicodedata

from convexreg._utils.text import escape_unprintable


def shorten_text(text: object, width: int = 26) -> str:
    """Return `text` escaped, with its middle elided if it exceeds `width`. A wide character counts twice."""
    escaped = escape_unprintable(text).replace("\n", "\\n")
    text_width = sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in escaped)
    max_length = width * len(escaped) // (text_width or 1)
    if len(escaped) <= max_length:
        return escaped
    tail_length = max_length // 3
    return f"{escaped[: max_length - tail_length - 1]}…{escaped[-tail_length:]}"


def format_rounded(value: float) -> str:
    """Return `value` to three digits, as 9680 and not as 9.68e+03."""
    return f"{float(f'{value:.3g}'):g}"


def format_error(value: float, digits: int = 5) -> str:
    """Return a model's error to `digits` significant digits, as 130750 and not as 1.3075e+05."""
    return f"{float(f'{value:.{digits}g}'):.10g}"


def round_numbers(text: object) -> str:
    """Return `text` with each long decimal number rounded to four significant digits."""
    return re.sub(r"\d+\.\d{5,}(e[-+]?\d+)?", lambda match: f"{float(f'{float(match[0]):.4g}'):g}", str(text))


def get_symbol(parameter_name: str) -> str:
    """Return the mathematical symbol of a parameter, or else its name."""
    return "λ" if parameter_name == "lam" else parameter_name
