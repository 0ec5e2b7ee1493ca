"""Detect columns that identify rows, and so cannot predict a new one. An ambiguous case is an error."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.tabular.cells import SYMBOLS
from convexreg.tabular.columns import SAMPLED_VALUES, Column, Labels

MAX_UNCHECKED_LEVELS = 20  # so few values are categories, whatever they denote
MAX_LEVELS = 10_000
IDENTIFIER_NAME = re.compile(r"(?i:(.+[ _.-])?id|row[ _.]?(names?|id|number)|unnamed: 0)|.*[a-z]I[dD]")
QUANTITY = rf"[\W\d].*|.*(\d[.,]\d|[{SYMBOLS}]).*"  # unlike a code, which is a word and an integer
INDEX_NAME = re.compile(r"(?i:index|idx|row|)")  # also the names of quantities, and no name at all


def is_identifier_name(name: str, column_index: int) -> bool:
    """Return whether the name is an identifier's. pandas and R write row names first, unnamed."""
    return bool(IDENTIFIER_NAME.fullmatch(name.strip())) or (column_index == 0 and not name.strip())


def may_be_row_number(name: str, column_index: int) -> bool:
    """Return whether the name is that of an identifier or of an index."""
    return is_identifier_name(name, column_index) or bool(INDEX_NAME.fullmatch(name.strip()))


def is_row_number(name: str, column_index: int, values: Array) -> bool:
    """Return whether a column of numbers holds distinct integers under the name of an identifier."""
    if not (may_be_row_number(name, column_index) and (values % 1 == 0).all()):
        return False
    if len(np.unique(values)) < len(values):
        return False
    is_consecutive = np.ptp(values) == len(values) - 1
    if is_identifier_name(name, column_index) or is_consecutive or _is_counter(values, len(values)):
        return True
    name = name.strip() or f"column{column_index + 1}"
    raise InputError(
        f"Column {name!r} ({values[0]:.0f}, ...) may number the rows or hold a quantity. "
        f"Pass --drop {name} or --numeric {name}."
    )


def explain_identifier(column: Column, labels: Labels) -> str | None:
    """Return why a column of text is left out, or None if it holds categories.

    Raises if it may hold amounts, times or dates in a notation that is not read.
    """
    counts = np.bincount(labels.codes[labels.codes >= 0])
    is_unique = counts.max() == 1 and len(counts) > 2
    is_scattered = is_unique or _is_scattered(counts)
    max_unchecked_count = MAX_LEVELS if column.is_declared_categorical else MAX_UNCHECKED_LEVELS
    if not is_scattered and len(counts) <= max_unchecked_count:
        return None
    header = column.table.header
    is_named = header is not None and is_identifier_name(header[column.index], column.index)
    sample = labels.names[:: 1 + len(labels.names) // SAMPLED_VALUES]
    if is_named or not _differ_in_digits(sample):
        may_be_quantity = False
    elif 2 * len(counts) > counts.sum():
        may_be_quantity = not _are_serial_numbers(sample, len(counts))
    else:
        may_be_quantity = _is_majority(sample, QUANTITY)
    if may_be_quantity:
        has_digit = np.array([*(bool(re.search(r"\d", name)) for name in labels.names), False])
        remedy = "Pass --numeric," if column.holds_codes else "Write it as a plain number or a date, or pass"
        raise column.build_error(
            has_digit[labels.codes],
            f"may be a code or a quantity, and the column has {len(counts):,} such values. "
            f"{remedy} --categorical or --drop for this column.",
        )
    if is_scattered:
        return f"it looks like an identifier, with {len(counts):,} different texts in {counts.sum():,} rows"
    if len(counts) > MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has {len(counts):,} categories, over {MAX_LEVELS:,}. "
            "Pass --categorical or --drop for this column."
        )
    return None


def _is_scattered(counts: Array) -> bool:
    """Return whether most new rows would have an unseen value.

    The fraction of rows whose value occurs once is the Good-Turing estimate of that probability.
    """
    return len(counts) > MAX_UNCHECKED_LEVELS and 2 * np.count_nonzero(counts == 1) > counts.sum()


def _is_majority(texts: Collection[str], pattern: str) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, text)) for text in texts) > len(texts)


def _differ_in_digits(texts: Collection[str]) -> bool:
    """Return whether numbers tell most of `texts` apart. Names and hashes differ in their letters too."""
    templates = Counter(re.sub(r"\d+", "0", text) for text in texts)
    return _is_majority(texts, r".*\d.*") and not _is_scattered(np.array([*templates.values()]))


def _are_serial_numbers(texts: list[str], count: int) -> bool:
    """Return whether `texts` (of `count` in all) are one word and a counter or a fixed-width code."""
    ((prefix, _),) = Counter(re.sub(r"\d+\D*$", "", text) for text in texts).most_common(1)
    pattern = re.compile(re.escape(prefix) + r"(\d+)\D*")
    digits = [match[1] for text in texts if (match := pattern.fullmatch(text))]
    if not re.fullmatch(r"(#|[^\W\d_])[\w #/-]*", prefix) or 10 * len(digits) < 9 * len(texts):
        return False
    values = np.array(digits, dtype=float)
    if len(set(map(len, digits))) > 1:
        return _is_counter(values, count)
    # Amounts may all have one width too, and a currency adjoins them or is followed by a space: USD1349.
    may_be_currency = prefix.isalpha() or " " in prefix
    return not may_be_currency or min(digits)[0] == "0" or _is_counter(values - values.min(), count)


def _is_counter(values: Array, count: int) -> bool:
    """Return whether `count` such integers count from 0 or 1, with at most half of them filtered out."""
    return bool(values.min() >= 0 and values.max() <= 2 * count)
