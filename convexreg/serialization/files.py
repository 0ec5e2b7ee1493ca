"""`save` and `load`. A model file is a zip archive of one JSON document and NumPy arrays, with no code."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from convexreg import __version__
from convexreg._utils.atomic import open_atomically
from convexreg.errors import InputError
from convexreg.model_selection.result import Selection
from convexreg.results.fit import Fit
from convexreg.serialization.fits import decode_fit, encode_fit
from convexreg.serialization.integrity import check_integrity

FORMAT_VERSION = 1
DOCUMENT_NAME = "convexreg.json"
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
CONTENT_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


def save(fit: Any, path: str | os.PathLike[str]) -> None:
    """Write a model file with all that prediction needs.

    Parameters
    ----------
    fit : Fit or Selection
        Of a Selection, its `fit` is written.
    path : str or path-like
        Replaced atomically, so a failure leaves it as it was.

    Raises
    ------
    InputError
        If the model holds a loss, penalty or feature step that is not convexreg's own.
    """
    if isinstance(fit, Selection):
        fit = fit.fit
        if not isinstance(fit, Fit):
            raise InputError(
                f"The winner, {type(fit).__name__}, is a scikit-learn estimator, which a model file cannot "
                "hold. Save the Selection's `fit` with pickle or joblib."
            )
    if not isinstance(fit, Fit):
        raise InputError(f"Expected a Fit or a Selection to save, not {type(fit).__name__}.")
    if fit.model is None:
        raise InputError(
            "This Fit cannot be saved: its cvxpy problem was not recognized, so it has no model."
        )
    tree, arrays = encode_fit(fit)
    document = {"format": FORMAT_VERSION, "written_by": __version__, "fit": tree}
    with (
        open_atomically(Path(path)) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, True, 1) as archive,
    ):
        with archive.open(DOCUMENT_NAME, "w") as member:
            member.write(json.dumps(document, allow_nan=False).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a model file. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Fit
        On the CPU, with the certificate that was recorded at fitting.

    Raises
    ------
    InputError
        If the file is damaged, is not a model file, or has a newer format.
    """
    with open(path, "rb") as stream:
        try:
            if not zipfile.is_zipfile(stream):
                if is_model_file(path):
                    raise EOFError("it is truncated")
                raise InputError(f"{path} is not a convexreg model file.")
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                fit = decode_fit(_read_document(archive, path)["fit"], archive)
            check_integrity(fit)
            return fit
        except InputError:
            raise
        except (*ARCHIVE_ERRORS, *CONTENT_ERRORS) as error:
            raise InputError(f"The model file {path} is damaged: {error}.") from error


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Return whether the file starts as `save` writes it, even if the rest is damaged."""
    with open(path, "rb") as stream:
        start = stream.read(100)
    return start.startswith(b"PK") and DOCUMENT_NAME.encode() in start


def _read_document(archive: Any, path: object) -> dict[str, Any]:
    if DOCUMENT_NAME not in archive:
        raise InputError(f"{path} is not a convexreg model file.")
    if member := archive.zip.testzip():
        raise zipfile.BadZipFile(f"{member} fails its checksum")
    document = json.loads(archive[DOCUMENT_NAME])
    if document["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {document['format']}, from a newer convexreg ({document.get('written_by')}). "
            f"Version {__version__} reads up to format {FORMAT_VERSION}: upgrade it."
        )
    return document
