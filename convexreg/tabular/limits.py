"""Limits on the size of a table file."""

from convexreg.errors import InputError

MAX_BYTES = 2_000_000_000
MAX_CELLS = 250_000_000
MAX_COLUMNS = 50_000


def require_size(row_count: int, column_count: int) -> None:
    """Raise InputError if a table of that shape is too large."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"The table has {column_count:,} columns, above the limit of {MAX_COLUMNS:,}.")
    if row_count * column_count > MAX_CELLS:
        raise InputError(
            f"The table has {row_count:,} × {column_count:,} cells, above the limit of {MAX_CELLS:,}."
        )


def require_bytes(byte_count: int) -> None:
    """Raise InputError if a file of that uncompressed size is too large."""
    if byte_count > MAX_BYTES:
        raise InputError(f"The file is larger than the limit of {MAX_BYTES:,} bytes, uncompressed.")
