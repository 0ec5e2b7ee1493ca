"""`convexreg compare`."""

from pathlib import Path

import pandas as pd

from convexreg.api.comparison import compare
from convexreg.cli.candidates import CLASSIFIERS
from convexreg.cli.job import Job
from convexreg.cli.options import ColumnOptions, FileOptions, ModelOptions
from convexreg.cli.outputs import REPORT, require_writable
from convexreg.cli.reports import write_job_report
from convexreg.cli.terminal import (
    UNCERTIFIED,
    announce_compilation,
    exit_with_status,
    print_json,
    print_message,
    print_table,
)
from convexreg.errors import InputError


def compare_file(
    file: Path,
    columns: ColumnOptions,
    options: ModelOptions,
    file_options: FileOptions,
    solvers: list[str] | None,
    time_limit: float,
    report: Path | None,
    as_json: bool,
) -> None:
    """Fit the table in `file` with each solver, and print the comparison."""
    require_writable(report, REPORT, file)
    job = Job.from_path(file, columns, options, file_options)
    if job.options.model in CLASSIFIERS and len(set(job.y)) > 2:
        raise InputError("Solvers are compared on two classes at a time. Pick them with --class A --class B.")
    if not as_json:
        job.print_summary()
    with announce_compilation():
        model, validation = job.select_model()
        table = compare(
            model,
            job.X,
            job.y,
            solvers,
            sample_weight=job.sample_weight,
            offset=job.offset,
            tol=options.tol,
            time_limit=time_limit,
        )
    if report:
        write_job_report(job, [validation.selection if validation else model, table], validation, report)
    if as_json:
        print_json(
            job.build_record(model, validation) | {"solvers": table.drop(columns="fit").to_dict("records")}
        )
    else:
        job.print_model(model, validation)
        print_message()
        print_comparison(table)
        if report:
            print_message(f"\nReport: {report.absolute()}")
    if has_disagreement(table):
        exit_with_status(UNCERTIFIED, "Certified answers disagree.")
    if not table["verdict"].isin(["optimal", "kkt"]).any():
        exit_with_status(UNCERTIFIED, "No solver's answer is certified.")


def has_disagreement(table: pd.DataFrame) -> bool:
    """Return whether certified solutions in a table of `compare` have different objectives."""
    return bool((table["agreement"] == "disagree").any())


def print_comparison(table: pd.DataFrame) -> None:
    """Print a table of `compare`, and below it the notes on each solver."""
    formats = {
        "solver": "",
        "form": "",
        "objective": ".10g",
        "gap": ".1e",
        "verdict": "",
        "agreement": "",
        "seconds": ".3f",
    }
    solved = table[table["verdict"] != "skipped"].to_dict("records")
    print_table(
        list(formats), ([format(row[name], spec) for name, spec in formats.items()] for row in solved)
    )
    for row in table[table["note"] != ""].itertuples():
        print_message(
            f"  {row.solver} ({row.form}){' skipped' if row.verdict == 'skipped' else ''}: {row.note}"
        )
