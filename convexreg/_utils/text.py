"""Escaping of user-supplied text, and detection of generated column names."""

import re

UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: object) -> str:
    """Escape control characters except the newline, bidirectional overrides, and what XML cannot hold."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def is_unnamed_index(column_name: str) -> bool:
    """Return whether pandas or Dask generated this name to store an index in a Parquet file."""
    return column_name.startswith(("__index_level_", "__null_dask_index__"))
