"""`convexreg fit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from convexreg._utils.arrays import select_largest_indices
from convexreg.api.solving import solve
from convexreg.certificate.result import Certificate
from convexreg.cli.coefficients import compute_file_coefficients
from convexreg.cli.directories import DirectoryJob
from convexreg.cli.job import Job
from convexreg.cli.options import ColumnOptions, FileOptions, MachineOptions, ModelOptions
from convexreg.cli.outputs import MODEL, REPORT, require_writable
from convexreg.cli.reports import write_job_report
from convexreg.cli.scheduler import connect_scheduler
from convexreg.cli.terminal import (
    UNCERTIFIED,
    announce_compilation,
    exit_with_status,
    print_json,
    print_message,
    print_table,
)
from convexreg.errors import InputError
from convexreg.results.fit import Fit
from convexreg.results.labels import get_part_names
from convexreg.serialization.files import save
from convexreg.tabular.schema import attach_schema

MAX_PRINTED_FEATURES = 40
MAX_PRINTED_PARTS = 6


def fit_file(
    file: Path,
    columns: ColumnOptions,
    options: ModelOptions,
    file_options: FileOptions,
    machine: MachineOptions,
    output: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Fit the table or directory `file`, print the result, and save it to `output` if it is certified."""
    require_writable(output, MODEL, file)
    require_writable(report, REPORT, file)
    if output and report and output.resolve() == report.resolve():
        raise InputError("--save and --report name the same file.")
    if (is_directory := file.is_dir()) and report:
        raise InputError("--report needs the rows in memory, so it does not apply to a directory.")
    with connect_scheduler(machine.scheduler) as client, announce_compilation():
        job = (DirectoryJob if is_directory else Job).from_path(file, columns, options, file_options)
        if not as_json:
            job.print_summary()
        model, validation = job.select_model(None if is_directory else client, machine.device)
        fit = (
            validation.selection.fit
            if validation
            else solve(
                model,
                job.X,
                job.y,
                sample_weight=job.sample_weight,
                offset=job.offset,
                tol=options.tol,
                strict=False,
                device=machine.device,
            )
        )
        training_score = job.compute_training_score(fit)
    names = job.schema.get_feature_names_out()
    saved_path = output if fit.certificate.ok else None
    if saved_path:
        save(attach_schema(fit, job.schema), saved_path)
    disclosure = []
    if saved_path and fit.predictor.rows is not None and (row_count := fit.predictor.rows.shape[0]):
        disclosure = [f"The model file holds {row_count:,} training rows. Share it as you would the data."]
    if report:
        write_job_report(job, [validation.selection if validation else fit], validation, report)
    if as_json:
        outcome = {"training": asdict(training_score), **_build_fit_record(fit, names), "saved": saved_path}
        outcome["notes"] = job.notes + disclosure
        print_json(job.build_record(model, validation) | outcome)
    else:
        job.print_model(model, validation)
        print_message(f"  Training {training_score}")
        _print_coefficients(fit, names)
        print_message(f"\nCertificate of {fit.solver}: {fit.certificate}")
        if saved_path:
            print_message(" ".join([f"\nSaved to {saved_path}.", *disclosure]))
        if report:
            print_message(f"\nReport: {report.absolute()}")
    if not fit.certificate.ok:
        exit_with_status(
            UNCERTIFIED, "The fit is not certified" + (", so it is not saved." if output else ".")
        )


def _build_fit_record(fit: Fit, names: list[str]) -> dict[str, Any]:
    coefficients = intercept = None
    if not fit.model.kernel:
        coef, intercepts = compute_file_coefficients(fit)
        is_multiclass = len(coef) > 1
        coefficients = dict(zip(names, coef.T if is_multiclass else coef[0], strict=True))
        intercept = intercepts if is_multiclass else intercepts[0]
    return {
        "classes": fit.classes,
        "parts": None if fit.classes is None else get_part_names(fit.model, fit.classes),
        "coefficients": coefficients,
        "intercept": intercept,
        "support_vectors": None if fit.dual is None else len(fit.support),
        "solver": fit.solver,
        "certificate": _build_certificate_record(fit.certificate),
    }


def _build_certificate_record(certificate: Certificate) -> dict[str, Any]:
    return {
        name: getattr(certificate, name) for name in ("verdict", "ok", "gap", "tol", "primal", "dual", "kkt")
    }


def _print_coefficients(fit: Fit, names: list[str]) -> None:
    if fit.model.kernel:
        print_message(f"\nA kernel has no coefficient per column. Support vectors: {len(fit.support):,}.")
        return
    coef, intercepts = compute_file_coefficients(fit)
    parts = (
        ["coefficient"] if fit.classes is None else get_part_names(fit.model, fit.classes)[:MAX_PRINTED_PARTS]
    )
    magnitudes = np.abs(np.atleast_2d(fit.predictor.coef.T)).max(axis=0)
    nonzero, printed = (
        np.flatnonzero(magnitudes),
        np.sort(select_largest_indices(magnitudes, MAX_PRINTED_FEATURES)),
    )
    print_message(
        f"\nCoefficients in the file's units ({len(nonzero):,} of {len(names):,} are not zero)", bold=True
    )
    rows = [("(intercept)", intercepts), *((names[j], coef[:, j]) for j in printed)]
    print_table(
        ["feature", *parts],
        ([name, *(f"{value:.6g}" for value in values[: len(parts)])] for name, values in rows),
    )
    if len(printed) < len(nonzero) or len(parts) < len(coef):
        print_message("  These are the largest, as the penalty sees them. --json lists all.")
