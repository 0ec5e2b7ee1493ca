"""Parse the text of cells as numbers, dates, durations, labels or missing values."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from convexreg._utils.arrays import Array
from convexreg._utils.threads import parallel_map

Cells: TypeAlias = Any  # a pyarrow ChunkedArray of strings, numbers or durations

MISSING_MARKERS = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# A marker that starts with a letter may also be a name: NA is a region, and Na an element.
MISSING_WORDS = tuple(marker for marker in MISSING_MARKERS if marker[:1].isalpha())

# The patterns below are read by both `re` and Arrow's RE2.
NUMBER = {
    mark: rf"^[-+]?(\d*[{mark}]\d+|\d+[{mark}]?|[1-9]\d{{0,2}}([{group} ']\d{{3}})+([{mark}]\d+)?)"
    r"([eE][-+]?\d+)?$"
    for mark, group in (".,", ",.")
}
SYMBOLS = "$€£¥₹%"
# Text that is meant as a number, even where it cannot be read as one: (12), 12-, 1.2.3, 12 kg, 1.5kg.
NUMERAL = (
    rf"^[-+(−{SYMBOLS} ]{{0,3}}(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)?([-+)°{SYMBOLS}]| [^\d ]{{1,4}})?$"
    r"|^-?\d+[.,]\d+[^\d ]{1,4}$"
)
# Numbers that have a value under either decimal mark, and none that rules out a thousands point.
POINT_GROUPED = rf"^[-+{SYMBOLS} ]*(\d{{1,3}}|[1-9]\d{{0,2}}\.\d{{3}})[{SYMBOLS} ]*$"
DURATION = r"^(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DAY_AND_MONTH = r"^(\d\d?)(?:/\d\d?/|-\d\d?-|\.\d\d?\.)"
DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-(0\d|1[012])|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?\.?[- ]{_MONTH}[- ,]+\d\d(\d\d)?|{_MONTH}\.? \d\d?,? \d{{4}})([T ]\d\d?:\d\d.*)?$"
)
# What precedes a year of two digits, those digits (to be filled in), and what follows.
SHORT_YEAR = rf"(?i)^(\d\d?[-/]\d\d?[-/]|\d\d?\.?[- ]{_MONTH}[- ,]+)({{}})([T ].*)?$"


def normalize_text(text: str) -> str:
    """Remove control characters, stray spaces, and the quotes that a space after a comma leaves."""
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", text)).split())
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def compute_label_key(text: str, match_case: bool = False) -> str:
    """Return a key that ignores Unicode forms, a final period, +12 against 12.0, and letter case."""
    key = unicodedata.normalize("NFKC", normalize_text(text))
    key = key if match_case else key.casefold()
    return re.sub(r"^(?:\+|(-))?(\d+)(?:\.0+)?$", r"\1\2", key).removesuffix(".")


def differ_in_case(labels: Collection[str]) -> bool:
    """Return whether letter case alone distinguishes two of `labels`."""
    return len(set(map(compute_label_key, labels))) < len(labels)


def strip_leading_zeros(text: str) -> str:
    """Return `text` without leading zeros if it is an unsigned integer."""
    return re.sub(r"^0+(?=\d+$)", "", text)


def match_labels(texts: Sequence[str], labels: Sequence[str]) -> Array:
    """Return the index in `labels` of each of `texts`, or -1.

    Spreadsheets and pandas drop leading zeros, so 12 matches 012 if no other label has that value.
    """
    match_case = differ_in_case(labels)
    keys = [compute_label_key(label, match_case) for label in labels]
    unpadded = list(map(strip_leading_zeros, keys))
    counts = Counter(unpadded)
    indices = {key: index for index, key in enumerate(unpadded) if counts[key] == 1}
    indices |= {key: index for index, key in enumerate(keys)}
    return np.array([indices.get(compute_label_key(text, match_case), -1) for text in texts], dtype=np.int64)


def compute_name_key(name: str) -> str:
    """Return a key for a column name that also ignores which separator joins its words."""
    return re.sub(r"(?<=\w)[ _.-](?=\w)", " ", compute_label_key(name))


def is_word(text: str) -> bool:
    """Return whether the cell is neither missing, a number nor a date."""
    text = normalize_text(text)
    return compute_label_key(text) not in MISSING_MARKERS and not (
        re.match(NUMERAL, text) or re.match(DATE, text)
    )


def cast_to_text(cells: Cells) -> Cells:
    """Return the cells as strings."""
    return cells.cast(pa.string())


def clean_cells(cells: Cells, missing_markers: tuple[str, ...], zero_markers: tuple[str, ...] = ()) -> Cells:
    """Return NFKC-normalized, trimmed text, with null for missing values and 0 for `zero_markers`."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    cells = pc.utf8_trim(cells, ' \t\r\n\0"')
    lower = pc.utf8_lower(cells)
    markers = pa.array([*MISSING_MARKERS, *map(str.lower, missing_markers)])
    cells = pc.if_else(pc.is_in(lower, markers), None, cells)
    if (
        zero_markers
    ):  # the accounting format writes "$ -", and the column must keep the sign that all cells share
        is_zero = pc.is_in(
            pc.utf8_trim(lower, SYMBOLS + " "), pa.array([word.lower() for word in zero_markers])
        )
        cells = pc.if_else(is_zero, find_shared_symbols(cells.filter(pc.invert(is_zero))) + "0", cells)
    return cells


def match_pattern(cells: Cells, pattern: str) -> Array:
    """Return a mask of the cells that contain the regular expression. A null does not."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def infer_decimal_mark(cells: Cells) -> str | None:
    """Return the mark with which more cells parse, or None. 1,5 and 1.234,5 decide; 1,234 does not."""
    cells = pc.utf8_trim(clean_cells(cells, ()), SYMBOLS + " ")
    point, comma = (np.count_nonzero(match_pattern(cells, NUMBER[mark])) for mark in ".,")
    if point == comma:
        return None
    return "." if point > comma else ","


def _cast_to_floats(cells: Cells) -> Array:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def parse_plain_numbers(cells: Cells) -> Array | None:
    """Return the cells as floats, NaN for null, or None unless all are in plain machine notation."""
    try:
        _cast_to_floats(cells[:100])  # a cast that fails is slow, so first try a few
        return np.concatenate(
            parallel_map(_cast_to_floats, cells.chunks) if cells.num_chunks > 1 else [_cast_to_floats(cells)]
        )
    except pa.ArrowInvalid:
        return None


def find_shared_symbols(cells: Cells) -> str:
    """Return the currency or percent signs that all the cleaned cells contain."""
    first = cells.drop_null()[0].as_py() if cells.null_count < len(cells) else ""
    return "".join(
        symbol for symbol in SYMBOLS if symbol in first and pc.all(pc.match_substring(cells, symbol)).as_py()
    )


def parse_numbers(cells: Cells, mark: str) -> Array:
    """Return cleaned cells as floats, NaN if null or invalid. A symbol that all contain is dropped."""
    if mark == "." and (values := parse_plain_numbers(cells)) is not None:
        return values
    for symbol in find_shared_symbols(cells):
        cells = pc.utf8_trim_whitespace(pc.replace_substring(cells, symbol, ""))
    cells = pc.if_else(match_pattern(cells, NUMBER[mark]), cells, None)
    digits = pc.replace_substring_regex(cells, rf"[^-\deE{mark}]", "")
    return _cast_to_floats(pc.replace_substring(digits, mark, "."))


def parse_seconds(cells: Cells) -> Array:
    """Return durations, typed or cleaned text, in seconds; NaN where a cell is null or no duration."""
    if cells.type == pa.string():
        cells = pc.if_else(match_pattern(cells, DURATION), cells, None)
    return pd.to_timedelta(cells.to_pandas(), errors="coerce").dt.total_seconds().to_numpy(float)


def parse_days(cells: Cells, day_first: bool) -> Array:
    """Return cleaned cells as days since 1970 in UTC, NaN if null or invalid."""
    for century, years in ("20", "[0-2][0-9]"), ("19", "69|[7-9][0-9]"):  # pandas would go by today's date
        cells = pc.replace_substring_regex(cells, SHORT_YEAR.format(years), rf"\1{century}\2\3")
    codes, texts = pd.factorize(pc.if_else(match_pattern(cells, DATE), cells, None).to_pandas())
    values = np.full(len(texts) + 1, np.nan)
    is_order_dependent = texts.str.match(DAY_AND_MONTH)  # pandas would apply dayfirst to 2024-01-02 as well
    for mask, is_day_first in (is_order_dependent, day_first), (~is_order_dependent, False):
        times = pd.to_datetime(texts[mask], format="mixed", dayfirst=is_day_first, utc=True, errors="coerce")
        values[:-1][mask] = (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return values[codes]
