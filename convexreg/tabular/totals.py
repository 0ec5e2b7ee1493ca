"""Rows that hold the sums of other rows. The arithmetic identifies them, in any position and language."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.tabular.cells import is_word
from convexreg.tabular.columns import NUMBERS, Column
from convexreg.tabular.table import Table, format_names

EDGE_ROWS = 5000  # tested at each end of the table, as is the row with each column's largest value
EDGE_COLUMNS = 50  # likewise
MAX_MATCHES = 20  # of each column, the largest first
MIN_ADDENDS = 10  # fewer small numbers add up to another by chance
MIN_EDGE_ADDENDS = 4  # for the first and last rows, where totals usually are
DOMINANT_RATIO = 2  # each term of 1, 2, 4, ... is nearly the sum of those before it
MIN_EXACT_DIGITS = 4  # an exact match of fewer significant digits may be chance too
OVERSIZE_RATIO = 5  # to the next largest cell of the column


class Match(NamedTuple):
    """A cell that equals a sum of other cells of its column."""

    column_name: str
    addend_count: int  # those that are not zero
    is_dense: bool  # most addends are not zero
    is_whole_column: bool  # the addends are all the other cells
    size_ratio: float  # of the cell to the largest addend
    is_precise: bool  # exact, in many digits

    @property
    def is_significant(self) -> bool:
        return self.is_precise or self.size_ratio > DOMINANT_RATIO


class Total(NamedTuple):
    """A row that holds, or may hold, the sums of the columns `column_names`."""

    row_index: int
    column_names: list[str]
    is_certain: bool
    is_sum: bool = True  # False if it is only of the order of the sum


def drop_totals(table: Table) -> Table:
    """Return the table without a row of totals. Raises for subtotals and for an unclear case."""
    totals = find_totals(table)
    for total in totals:
        if not total.is_certain:
            reason = "holds the sum of other rows" if total.is_sum else "far exceeds all other rows"
            raise InputError(
                f"Row {table.rows[total.row_index]} may be a total: it {reason} in "
                f"{format_names(total.column_names, 3)}. Delete the rows of totals, or pass --keep-totals."
            )
    is_kept = ~np.isin(np.arange(len(table)), [total.row_index for total in totals])
    table.notes += [f"Row {row} holds totals and is left out." for row in table.rows[~is_kept]]
    return table.filter_rows(is_kept)


def find_totals(table: Table) -> list[Total]:
    """Return the rows that hold, or may hold, the sum of all other rows, of those above or of those below."""
    if table.features is not None or table.read_options.keep_totals or len(table) < 3:
        return []
    columns = dict(_iterate_numeric_columns(table))
    matches: dict[int, list[Match]] = defaultdict(list)
    for name, values in columns.items():
        for index, match in _match_sums(name, values):
            matches[index].append(match)
    totals = {}
    for index, row_matches in sorted(matches.items()):
        cell_count = sum(abs(values[index]) > 0 for values in columns.values())
        is_edge = not 0 < index < len(table) - 3
        total = _weigh_matches(index, row_matches, cell_count, is_edge)
        # Few rows or one column suffice for a labelled row at the edge, if all its numbers are sums.
        is_all_sums = sum(match.is_whole_column for match in row_matches) == cell_count
        if not (total and total.is_certain) and is_edge and is_all_sums and _has_unique_label(table, index):
            total = _weigh_labelled_matches(index, row_matches) or total
        if total:
            totals[index] = total
    for index in sorted({0, *range(len(table) - 3, len(table))} - totals.keys()):
        names = _find_oversized_columns(columns, index)
        if len(names) >= 2 or (names and _has_unique_label(table, index)):
            totals[index] = Total(index, names, is_certain=False, is_sum=False)
    return list(totals.values())


def _weigh_labelled_matches(index: int, matches: list[Match]) -> Total | None:
    """Return the total of a labelled row whose every number is its column's sum, or None if it is chance."""
    is_certain = any(
        match.is_dense
        and match.addend_count >= MIN_EDGE_ADDENDS
        and (match.is_significant if len(matches) >= 2 else match.is_precise)
        for match in matches
    )
    names = [match.column_name for match in matches]
    return Total(index, names, is_certain) if is_certain or len(matches) >= 2 else None


def _weigh_matches(index: int, matches: list[Match], cell_count: int, is_edge: bool) -> Total | None:
    """Return the total that a row of `cell_count` nonzero numbers holds, or None if chance explains it."""
    significant = [match for match in matches if match.is_significant]
    names = [match.column_name for match in matches]
    if len(matches) >= 2 and 2 * len(matches) > cell_count:
        if any(match.addend_count >= MIN_ADDENDS for match in significant):
            return Total(index, names, all(match.is_whole_column for match in matches))
        is_likely = 2 * len(significant) > len(matches) or any(
            is_edge and match.addend_count >= MIN_EDGE_ADDENDS and (match.size_ratio > 1 or match.is_precise)
            for match in matches
        )
    else:
        # The other cells may be means. But heavy tails and sparse counts often match by chance.
        is_likely = any(
            match.size_ratio > DOMINANT_RATIO
            and (match.is_precise or 8 * len(matches) >= cell_count)
            and match.is_dense
            and match.addend_count >= (MIN_EDGE_ADDENDS if is_edge and cell_count == 1 else MIN_ADDENDS)
            and (is_edge or match.is_precise or len(matches) >= 2)
            for match in matches
        )
    return Total(index, names, is_certain=False) if is_likely else None


def _iterate_numeric_columns(table: Table) -> Iterator[tuple[str, Array]]:
    for index in _get_edge_indices(len(table.columns), EDGE_COLUMNS):
        column = Column(table, int(index))
        if column.kind == NUMBERS:
            yield column.name, column.parse_numbers()


def _get_edge_indices(length: int, count: int) -> Array:
    return np.union1d(np.arange(min(count, length)), np.arange(max(length - count, 0), length))


def _match_sums(name: str, values: Array) -> Iterator[tuple[int, Match]]:
    with np.errstate(over="ignore", invalid="ignore"):
        is_finite = abs(values.sum()) < 1e300
    if not is_finite:
        values = np.where(np.abs(values) < 1e140, values, 0.0)
    indices = np.union1d(_get_edge_indices(len(values), EDGE_ROWS), [values.argmin(), values.argmax()])
    cells = values[indices]
    # The runs between the tested rows are summed first: a cumulative sum of all rows is slow.
    runs = np.add.reduceat(values, indices)
    above = np.cumsum(runs) - runs
    below = runs.sum() - above - cells
    # Beside subtotals or a second copy of the total, the other rows add up to twice the total.
    sums = np.array([above + below, above, below, (above + below) / 2])
    errors = np.abs(sums - cells)
    near = np.flatnonzero((errors < 1e-2 * np.abs(cells)).any(axis=0))
    for position in near[np.argsort(-np.abs(cells[near]), kind="stable")][:MAX_MATCHES]:
        cell, best = abs(float(cells[position])), int(errors[:, position].argmin())
        error = errors[best, position]
        best = 0 if errors[0, position] <= error + 1e-12 * cell else best
        addends = {1: cells[:position], 2: cells[position + 1 :]}.get(best, np.delete(cells, position))
        addend_count = int(np.count_nonzero(addends))
        digits = np.format_float_positional(float(f"{cell:.12g}"), trim="-")
        unit = 10.0 ** -len(digits.partition(".")[2])
        is_exact = error <= 1e-10 * cell or (error <= 0.51 * unit and unit < 1)
        # A spreadsheet sums the stored values, and exports each one rounded.
        is_rounded = error <= unit * np.sqrt(len(values) * addend_count / len(cells))
        size_ratio = cell / np.abs(addends).max() if addend_count >= 2 else 0.0
        if size_ratio and (is_exact or (is_rounded and size_ratio > DOMINANT_RATIO)):
            is_precise = is_exact and len(digits.replace(".", "").lstrip("0")) >= MIN_EXACT_DIGITS
            match = Match(
                name, addend_count, 2 * addend_count > len(addends), best == 0, size_ratio, is_precise
            )
            yield int(indices[position]), match


def _has_unique_label(table: Table, index: int) -> bool:
    """Return whether the row has a word that occurs nowhere else in its column."""
    texts = (cells for cells in table.columns[:EDGE_COLUMNS] if cells.type == pa.string())
    return any(
        cells[index].is_valid
        and is_word(str(cells[index]))
        and pc.sum(pc.equal(cells, cells[index])).as_py() == 1
        for cells in texts
    )


def _find_oversized_columns(columns: dict[str, Array], index: int) -> list[str]:
    """Return the columns in which a row is of the order of the others' sum, if that is so in most.

    Such a row may be a total of rows that have since been filtered or extended.
    """
    names = [name for name, values in columns.items() if abs(values[index]) > 0]
    oversized = [name for name in names if _is_oversized(columns[name], index)]
    return oversized if 2 * len(oversized) > len(names) else []


def _is_oversized(values: Array, index: int) -> bool:
    cell = abs(values[index])
    if cell <= OVERSIZE_RATIO * abs(values[len(values) // 2]):  # rules out most cells without a pass
        return False
    others = np.abs(np.delete(values, index))
    others = others[others < 1e140]
    is_dense = np.count_nonzero(others) >= max(len(values) / 2, MIN_ADDENDS)
    # Among heavy tails one row often outweighs the rest, so the others' sum must far exceed each of them too.
    return bool(
        is_dense and min(cell, others.sum()) > OVERSIZE_RATIO * others.max() and 2 * cell > others.sum()
    )
