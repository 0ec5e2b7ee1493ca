"""Atomic writes: a partly written file is never visible, nor left behind."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def create_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a path for a new file or directory, which is renamed to `path` if the block succeeds."""
    temporary = path.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        temporary.replace(path.resolve())
    except OSError as error:
        if error.errno is None or temporary.name not in str(error.filename or temporary):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # omits the temporary name
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        elif temporary.exists():
            temporary.unlink()


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    with create_temporary_path(path) as temporary, temporary.open("xb") as stream:
        if path.exists():
            shutil.copymode(path, temporary)
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
