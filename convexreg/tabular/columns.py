"""One column of a table, read as numbers, dates, durations or labels. An invalid cell is an error."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.tabular import cells
from convexreg.tabular.cells import Cells
from convexreg.tabular.table import Table

SAMPLED_VALUES = 2000  # distinct values from which the kind of a column is inferred
NUMBERS, DATES, DURATIONS, TEXT = "numbers", "dates", "durations", "text"
AMBIGUOUS_MARK_MESSAGE = "may have a decimal mark or a thousands mark. Pass --decimal . or ,"
CASE_INSENSITIVE_CODES = (
    {"y", "n"},
    {"m", "f"},
    {"t", "f"},
    {"x", "ok"},
)  # codes whose letter case is irrelevant


@dataclass(eq=False)
class Labels:
    """The sorted distinct labels, each in its most common spelling, and each row's index among them."""

    names: list[str]
    codes: Array  # −1 where the value is missing
    respelled_count: int  # rows that spell their label in another way


def _merge_spellings(spellings: list[str], keys: list[str], row_counts: list[int]) -> Labels:
    """Return a label for each key that has rows, and a code for each spelling."""
    counts: Counter[tuple[str, str]] = Counter()
    for key, text, count in zip(keys, spellings, row_counts, strict=True):
        counts[key, text] += count
    common_spellings = {key: text for (key, text), count in reversed(counts.most_common()) if count}
    codes = {key: code for code, key in enumerate(sorted(common_spellings))}
    respelled_count = counts.total() - sum(counts[pair] for pair in common_spellings.items())
    return Labels(
        [common_spellings[key] for key in codes],
        np.array([codes.get(key, -1) for key in keys]),
        respelled_count,
    )


def _are_numbered_labels(distinct: Cells) -> bool:
    """Return whether these are like "1. Yes" and "2. No". Unlike a unit, the word varies with the number."""
    words = pc.extract_regex(distinct, r"^\d+[.)]? (?P<word>\pL\D*)$").flatten()[0].drop_null()
    return len(words) > 1 and 2 * len(pc.utf8_lower(words).unique()) > len(distinct)


class Column:
    """The column at `index` of `table`. The `read_` methods raise InputError for the first invalid cell."""

    def __init__(self, table: Table, index: int) -> None:
        self.table = table
        self.index = index
        self.name = table.names[index]
        self.raw = table.columns[index]

    @cached_property
    def text(self) -> Cells:
        """The cleaned text of the cells."""
        return cells.clean_cells(
            cells.cast_to_text(self.raw),
            self.table.read_options.missing_markers,
            self.table.read_options.zero_markers,
        )

    @property
    def _plain_numbers(self) -> Array | None:
        """The numbers, if no cell needs cleaning and none is ambiguous."""
        table = self.table
        if self.index not in table.number_cache:
            is_text = self.raw.type == pa.string()
            has_markers = table.read_options.missing_markers or table.read_options.zero_markers
            is_ambiguous = is_text and (has_markers or table.decimal == "," or table.is_point_ambiguous)
            raw = self.raw.cast(pa.int64()) if pa.types.is_duration(self.raw.type) else self.raw
            table.number_cache[self.index] = None if is_ambiguous else cells.parse_plain_numbers(raw)
        return table.number_cache[self.index]

    @property
    def kind(self) -> str:
        """NUMBERS, DATES, DURATIONS or TEXT."""
        if self.index not in self.table.kinds:
            self.table.kinds[self.index] = self._infer_kind()
        return self.table.kinds[self.index]

    def _infer_kind(self) -> str:
        """Return what most cells are, or else most distinct values: a placeholder may fill the other rows."""
        if pa.types.is_duration(self.raw.type):
            return DURATIONS
        if self._plain_numbers is not None:
            return NUMBERS
        value_counts = self.raw.value_counts()
        texts, counts = value_counts[:: 1 + len(value_counts) // SAMPLED_VALUES].flatten()
        texts = cells.clean_cells(
            texts, self.table.read_options.missing_markers, self.table.read_options.zero_markers
        )
        texts, counts = texts.drop_null(), counts.filter(texts.is_valid()).to_numpy()
        if _are_numbered_labels(texts):
            return TEXT
        for weights, min_weight in (counts, 1), (np.ones(len(texts)), 3):
            for kind, pattern in (DATES, cells.DATE), (NUMBERS, cells.NUMERAL):
                weight = weights[cells.match_pattern(texts, pattern)].sum()
                if weight >= min_weight and 2 * weight > weights.sum():
                    return kind
        return TEXT

    @cached_property
    def is_zero_padded(self) -> bool:
        """Whether the cells are digits alone, and some start with a zero that a number would not have."""
        if self.raw.type != pa.string() or self.kind != NUMBERS:
            return False
        texts = self.text if self._plain_numbers is None else self.raw
        if pc.all(pc.ascii_is_decimal(texts[:100])).as_py() is False:
            return False
        is_padded = pc.and_(pc.starts_with(texts, "0"), pc.greater(pc.binary_length(texts), 1))
        return bool(pc.any(is_padded).as_py() and pc.all(pc.ascii_is_decimal(texts)).as_py())

    @property
    def is_declared_categorical(self) -> bool:
        """Whether the file's own type says that these numbers are categories."""
        header = self.table.header
        return bool(header and header[self.index] in self.table.categorical_names) and self.kind == NUMBERS

    @property
    def holds_codes(self) -> bool:
        """Whether the cells look like numbers, but are labels."""
        return self.is_declared_categorical or self.is_zero_padded

    @cached_property
    def symbol(self) -> str:
        """The currency or percent signs that `read_numbers` drops from every cell."""
        return cells.find_shared_symbols(self.text) if self._plain_numbers is None else ""

    def parse_numbers(self) -> Array:
        """Return the numbers by the likelier decimal mark, with NaN for any other cell. Raises no error."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        booleans = self._parse_booleans()
        return cells.parse_numbers(self.text, self._decimal_mark or ".") if booleans is None else booleans

    def read_numbers(self, is_integer: bool | None = None) -> Array:
        """Return the numbers, NaN if missing. `is_integer` is the training column's, or None."""
        values = self.parse_numbers()
        if self._plain_numbers is None:
            self._require_parsed(values, "a number", " or --zero")
            if self._decimal_mark is None:
                self._require_unambiguous_mark(values)
        if self.raw.type == pa.string() and not self.table.read_options.decimal and self.table.decimal != ",":
            self._require_decimal_point(values, is_integer)
        if (
            markers := self.table.read_options.missing_markers
        ):  # compared by value, so that -999 also matches -999.0
            marker_values = cells.parse_numbers(
                pa.chunked_array([[word.replace(",", ".") for word in markers]]), "."
            )
            values = np.where(np.isin(values, marker_values), np.nan, values)
        if (is_huge := np.abs(values) > 1e140).any():
            raise self.build_error(is_huge, "is infinite, or too large to compute with.")
        return values

    def _parse_booleans(self) -> Array | None:
        """Return true and false as 1 and 0, or None if the column holds anything else."""
        if not cells.match_pattern(self.text.drop_null()[:1], "(?i)^(true|false)$").any():
            return None
        codes = pc.index_in(pc.utf8_lower(self.text), pa.array(["false", "true"]))
        return cells.parse_plain_numbers(codes) if codes.null_count == self.text.null_count else None

    @cached_property
    def _decimal_mark(self) -> str | None:
        if self.raw.type != pa.string():
            return "."
        table_mark = None if self.table.is_point_ambiguous else self.table.decimal
        return table_mark or cells.infer_decimal_mark(self.text)

    def _require_unambiguous_mark(self, values: Array) -> None:
        """Raise for 1,234 if no number shows the decimal mark, and for 1.234 if commas are likely."""
        ambiguous_marks = "[.,]" if self.table.is_point_ambiguous else ","
        if (is_ambiguous := cells.match_pattern(self.text, ambiguous_marks)).any():
            other = cells.parse_numbers(self.text, ",")
            if np.array_equal(np.isnan(other), np.isnan(values)):
                raise self.build_error(is_ambiguous, AMBIGUOUS_MARK_MESSAGE)

    def _require_decimal_point(self, values: Array, is_integer: bool | None) -> None:
        """Raise if every point in the column may be a thousands mark, and there is a reason to think so."""
        texts = self.text if self._plain_numbers is None else self.raw
        if not cells.match_pattern(texts[:100].drop_null(), cells.POINT_GROUPED).all():
            return
        has_point = pc.match_substring(texts, ".").fill_null(False).to_numpy(zero_copy_only=False)
        if not has_point.any() or not cells.match_pattern(texts.drop_null(), cells.POINT_GROUPED).all():
            return
        without_point = np.nan_to_num(np.abs(values[~has_point]))
        is_ambiguous = is_integer or (without_point >= 100).any()  # as 950 beside 2.573
        # A program that writes the decimal 2.340 with its last zero also writes 50 as 50.000.
        is_ambiguous = is_ambiguous or (without_point.any() and cells.match_pattern(texts, r"\.\d\d0").any())
        if is_integer is None and self.table.decimal is None:  # no other number shows the mark
            is_ambiguous = (
                is_ambiguous
                or without_point.any()
                or self.symbol
                or self.table.read_options.delimiter not in (",", " ")
            )
        if is_ambiguous:
            raise self.build_error(has_point, AMBIGUOUS_MARK_MESSAGE)

    def read_seconds(self) -> Array:
        """Return the durations in seconds, with NaN where the value is missing."""
        if self.kind == DURATIONS:
            return cells.parse_seconds(self.raw)
        values = cells.parse_seconds(self.text)
        if (is_invalid := np.isnan(values) & self.text.is_valid().to_numpy(zero_copy_only=False)).any():
            raise self.build_error(
                is_invalid, "is not a duration, as this column was in training. Write it as h:mm:ss."
            )
        return values

    def infer_day_first(self, default: bool | None = None) -> bool | None:
        """Return whether 01/02/2024 is in February: by the option, the column's dates, or `default`."""
        parts = pc.extract_regex(self.text, r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]")
        first, second = (cells.parse_numbers(part, ".") for part in parts.flatten())
        order = self.table.read_options.day_first
        if order is None:
            evidence = np.flatnonzero((first > 12) | (second > 12))
            order = bool(first[evidence[0]] > 12) if evidence.size else default
        if order is None and (is_ambiguous := np.abs(first - second) > 0).any():
            raise self.build_error(
                is_ambiguous, "may start with the day or the month. Pass --day-first or --month-first."
            )
        if (is_inconsistent := (second if order else first) > 12).any():
            raise self.build_error(
                is_inconsistent, f"does not start with the {'day' if order else 'month'} as the others do."
            )
        return order

    def read_days(self, day_first: bool | None) -> Array:
        """Return the dates as days since 1970, NaN if missing."""
        if (
            is_ambiguous := cells.match_pattern(self.text, cells.SHORT_YEAR.format("[3-5][0-9]|6[0-8]"))
        ).any():
            raise self.build_error(
                is_ambiguous, "may be in this century or the last. Write its year in four digits."
            )
        values = cells.parse_days(self.text, bool(day_first))
        self._require_parsed(values, "a date")
        return values

    def read_labels(self, known_labels: tuple[str, ...] = (), words_are_missing: bool = False) -> Labels:
        """Return the labels. A missing value marker is one if known, or by default if in `MISSING_WORDS`."""
        encoded = cells.cast_to_text(self.raw).fill_null("").combine_chunks().dictionary_encode()
        indices = encoded.indices.to_numpy()
        spellings = [cells.normalize_text(text) for text in encoded.dictionary.to_pylist()]
        row_counts = np.bincount(indices).tolist()
        missing = (
            {*cells.MISSING_MARKERS}
            if words_are_missing
            else {*cells.MISSING_MARKERS} - {*cells.MISSING_WORDS}
        )
        missing |= set(map(cells.compute_label_key, self.table.read_options.missing_markers))
        keys = [cells.compute_label_key(text) for text in spellings]
        if not known_labels and {*keys} <= {*cells.MISSING_MARKERS} | missing:
            missing |= {*keys}
        missing -= set(map(cells.compute_label_key, known_labels))
        row_counts = [0 if key in missing else count for key, count in zip(keys, row_counts, strict=True)]
        labels = _merge_spellings(spellings, keys, row_counts)
        match_case = cells.differ_in_case(known_labels)
        if match_case or labels.respelled_count:
            separate = _merge_spellings(
                spellings, [cells.compute_label_key(text, match_case=True) for text in spellings], row_counts
            )
            if match_case or (not known_labels and self._case_matters(labels, separate, indices)):
                labels = separate
        return replace(labels, codes=labels.codes[indices])

    def _case_matters(self, merged: Labels, separate: Labels, indices: Array) -> bool:
        """Return True if nothing else differs, as in AA, Aa and aa. Raise for other short codes."""
        if self.table.read_options.match_case is not None:
            return self.table.read_options.match_case
        keys = set(map(cells.compute_label_key, merged.names))
        is_irregular = any(name not in (name.upper(), name.lower(), name.title()) for name in separate.names)
        if len(keys) == 1 and (is_irregular or re.fullmatch(r"(.)\1", min(keys))):
            return True
        is_common = merged.respelled_count - separate.respelled_count > len(indices) / 10
        if (
            is_common
            and max(map(len, keys)) <= 2
            and not any(keys <= codes for codes in CASE_INSENSITIVE_CODES)
        ):
            is_variant = np.append(~np.isin(separate.names, merged.names), False)[separate.codes[indices]]
            raise self.build_error(
                is_variant, "is another code but for its case. Pass --match-case or --ignore-case."
            )
        return False

    def _require_parsed(self, values: Array, description: str, extra_option: str = "") -> None:
        is_invalid = np.isnan(values) & self.text.is_valid().to_numpy(zero_copy_only=False)
        if is_invalid.any():
            raise self.build_error(
                is_invalid,
                f"is not {description} (cells like this: {is_invalid.sum():,}). Correct it, name it "
                f"with --missing{extra_option}, or fit with this column in --categorical or --drop.",
            )

    def build_error(self, mask: Array, description: str) -> InputError:
        """Return an error that quotes the first cell in `mask`, followed by `description`."""
        first = int(mask.argmax())
        value = str(self.raw[first]).strip()[:60] if self.raw[first].is_valid else ""
        return InputError(f"Row {self.table.rows[first]}, column {self.name!r}: {value!r} {description}")
