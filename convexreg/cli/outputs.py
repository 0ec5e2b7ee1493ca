"""Checks of the paths that a command writes to. An output replaces only an earlier output of its kind."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from convexreg.errors import InputError
from convexreg.serialization.files import is_model_file
from convexreg.tabular.predictions import is_predictions_file
from convexreg.tabular.reading import PARQUET_SUFFIXES


class OutputKind(NamedTuple):
    """A kind of output, and a test of whether an existing file is of that kind."""

    description: str
    matches: Callable[[Path], bool]


def _is_report(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(100).lstrip().startswith(b"<!doctype html>") and b"convexreg" in stream.read()


MODEL = OutputKind("a model file", is_model_file)
PREDICTIONS = OutputKind("a file of predictions", is_predictions_file)
REPORT = OutputKind("a convexreg report", _is_report)


def require_writable(output: Path | None, kind: OutputKind, *inputs: Path) -> None:
    """Raise InputError, before any work, if `output` cannot be written or would replace other content."""
    if output is None:
        return
    if output.is_dir():
        raise InputError(f"{output} is a directory. Name a file to write.")
    if not output.absolute().parent.is_dir():
        raise InputError(f"{output} cannot be written: there is no directory {output.parent}.")
    containers = [output, *(output.resolve().parents if output.suffix in PARQUET_SUFFIXES else ())]
    if output.exists() and any(
        path.exists() and container.samefile(path) for path in inputs for container in containers
    ):
        raise InputError(f"{output} is an input of this command, and writing to it would destroy it.")
    if output.is_file() and output.stat().st_size and not kind.matches(output):
        raise InputError(f"{output} exists and is not {kind.description}. Name another file, or delete it.")
