"""The command line. Commands import the library only when they run, so that --help is quick."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

from convexreg import __version__
from convexreg.cli.options import (
    ColumnOptions,
    FileOptions,
    MachineOptions,
    ModelOptions,
    PredictionOptions,
    expand_option_groups,
)
from convexreg.cli.terminal import handle_errors

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, a table with spaces, xlsx, Parquet or LIBSVM.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the text.")]
Report = Annotated[Path | None, typer.Option(metavar="HTML", help="Write a report to this file.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"convexreg {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Regularized learning on convex solvers, with a proof attached to every answer.

    \b
      convexreg fit houses.csv --target price --model lasso --save houses.model
      convexreg predict houses.model new.csv --output prices.csv

    Exit codes: 0 done, 1 no certified answer or solvers that disagree, 2 bad input, 3 an internal error.
    """
    # Imports create many long-lived objects. Collecting them, now and at exit, would take a quarter of the
    # time of a small fit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@app.command()
@expand_option_groups
def fit(
    file: TableFile,
    columns: ColumnOptions,
    options: ModelOptions,
    save: Annotated[Path | None, typer.Option(metavar="MODEL", help="Write the model to this file.")] = None,
    report: Report = None,
    as_json: Json = False,
    *,
    file_options: FileOptions,
    machine: MachineOptions,
) -> None:
    """Fit a model to a table, and certify it.

    Without --lam, --budget, --C or --k, the strength is picked by validation. FILE may be a directory of
    Parquet files, of any size.

    \b
      convexreg fit cars.csv --target mpg --model lasso
      convexreg fit birds.xlsx --target species --model svm --kernel rbf --save birds.model
    """
    with handle_errors(as_json):
        from convexreg.cli.fitting import fit_file

        fit_file(file, columns, options, file_options, machine, save, report, as_json)


@app.command()
@expand_option_groups
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by fit --save.")],
    file: TableFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this CSV or Parquet file.")
    ] = None,
    substitute: Annotated[
        bool, typer.Option("--substitute", help="Fill unseen categories and empty columns as missing values.")
    ] = False,
    as_json: Json = False,
    *,
    options: PredictionOptions,
    file_options: FileOptions,
    machine: MachineOptions,
) -> None:
    """Write a prediction for each row of a table, as CSV.

    Columns are matched by name. The prediction is empty for an empty row, a row of totals and a category
    unseen in training. If the table has the target too, the error is reported. For a directory of Parquet
    files it is not, and --output names a new directory of them.
    """
    with handle_errors(as_json):
        from convexreg.cli.predicting import predict_file

        predict_file(model, file, options, file_options, machine, output, substitute, as_json)


@app.command()
@expand_option_groups
def compare(
    file: TableFile,
    columns: ColumnOptions,
    options: ModelOptions,
    solver: Annotated[list[str] | None, typer.Option(help="Use only this solver. May be repeated.")] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds for each solver.")] = 60.0,
    report: Report = None,
    as_json: Json = False,
    *,
    file_options: FileOptions,
) -> None:
    """Fit with every solver, and cross-check the answers."""
    with handle_errors(as_json):
        from convexreg.cli.comparing import compare_file

        compare_file(file, columns, options, file_options, solver, time_limit, report, as_json)


@app.command()
def run(
    files: Annotated[
        list[Path],
        typer.Argument(help="Python files that define X, y and model or models, or a cvxpy problem."),
    ],
    report: Report = None,
) -> None:
    """Solve problem files with every solver, and cross-check the answers."""
    with handle_errors():
        from convexreg.cli.problem_files import run_files

        raise typer.Exit(run_files(files, report))
