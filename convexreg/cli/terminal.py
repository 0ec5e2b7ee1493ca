"""Output and exit statuses of the commands. Printed text is never markup or a control sequence."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import typer

from convexreg._utils.text import escape_unprintable
from convexreg.errors import ConvexregError, InputError

SUCCESS, UNCERTIFIED, BAD_INPUT, INTERNAL_ERROR = 0, 1, 2, 3


def print_message(text: object = "", *, to_stderr: bool = False, bold: bool = False) -> None:
    """Print a line. Characters that the stream cannot encode are escaped."""
    encoding = (sys.stderr if to_stderr else sys.stdout).encoding
    typer.secho(
        escape_unprintable(text).encode(encoding, "backslashreplace").decode(encoding),
        err=to_stderr,
        bold=bold or None,
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print left-aligned columns under a bold header."""
    from rich.cells import cell_len

    lines = [[escape_unprintable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print_message("  " + "  ".join(padded).rstrip(), bold=index == 0)


def print_json(record: dict[str, Any]) -> None:
    """Print `record` as JSON, with arrays as lists and null for NaN and infinity."""

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): convert(item) for key, item in value.items()}
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            return list(map(convert, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    typer.echo(json.dumps(convert(record), indent=2, default=str))


def get_exit_status(error: Exception) -> int:
    """Return the exit status for a command that ends in `error`."""
    if isinstance(error, InputError | OSError | MemoryError):
        return BAD_INPUT
    return UNCERTIFIED if isinstance(error, ConvexregError) else INTERNAL_ERROR


def exit_with_status(status: int, message: str) -> NoReturn:
    """Print `message` to standard error, and exit."""
    print_message(f"Error: {message}", to_stderr=True)
    raise typer.Exit(status) from None


@contextmanager
def handle_errors(as_json: bool = False) -> Iterator[None]:
    """Turn an exception into one message and an exit status."""
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        status, message = get_exit_status(error), str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        elif isinstance(error, MemoryError):
            message = f"There is not enough memory. {error}"
        elif status == INTERNAL_ERROR:
            if os.environ.get("CONVEXREG_TRACEBACK"):
                raise
            message = (
                f"Internal error. {type(error).__name__}: {error}. CONVEXREG_TRACEBACK=1 shows the traceback."
            )
        if as_json:
            print_json({"error": message, "exit_code": status})
        exit_with_status(status, message)


@contextmanager
def prefix_errors(file: Path) -> Iterator[None]:
    """Prefix the message of an InputError with `file`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Print a notice the first time that a function is not found in numba's cache."""
    from numba.core import event

    class CompilationListener(event.Listener):
        has_announced = False

        def on_start(self, _: object) -> None:
            if not self.has_announced:
                self.has_announced = True
                print_message("Compiling the solvers for this machine. Later runs skip this.", to_stderr=True)

        def on_end(self, _: object) -> None: ...

    with event.install_listener("numba:compile", CompilationListener()):
        yield
