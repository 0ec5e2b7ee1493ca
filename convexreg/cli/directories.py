"""A directory of Parquet files, which Dask reads a partition at a time."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from convexreg._utils.atomic import create_temporary_path
from convexreg.cli.candidates import CLASSIFIERS, EPSILON_DEVIATIONS, Splitter, check_model_options
from convexreg.cli.job import Job
from convexreg.cli.options import ColumnOptions, FileOptions, ModelOptions
from convexreg.cli.scheduler import import_dask_module
from convexreg.cli.scores import Score
from convexreg.cli.terminal import prefix_errors
from convexreg.errors import InputError
from convexreg.model_selection.result import Selection
from convexreg.results.fit import Fit
from convexreg.tabular.columns import NUMBERS, TEXT
from convexreg.tabular.identifiers import is_row_number, may_be_row_number
from convexreg.tabular.reading import WORKBOOK_SUFFIXES, get_format_suffix
from convexreg.tabular.schema import Field, Schema
from convexreg.tabular.table import ReadOptions, Table, format_names, get_categorical_names


@dataclass(frozen=True)
class DirectoryJob(Job):
    """A job whose X and y are Dask collections. Its baselines come from all rows, not from each fold's."""

    @classmethod
    def from_path(
        cls, file: Path, columns: ColumnOptions, options: ModelOptions, file_options: FileOptions
    ) -> Job:
        with prefix_errors(file):
            frame, table = _open_directory(file, file_options)
            if columns.categorical or columns.classes:
                raise InputError("--categorical and --class do not apply to a Parquet directory.")
            if columns.weights or columns.offset or columns.groups:
                raise InputError("--weights, --offset and --groups do not apply to a Parquet directory.")
            if options.metric in ("mae", "auc"):
                raise InputError(f"--metric {options.metric} does not apply to a Parquet directory.")
            if columns.target is None:
                raise InputError(f"Name the column to predict with --target. {table.describe_columns()}")
            target_index, names = table.resolve_column(columns.target), list(frame.columns)
            omitted = {target_index, *map(table.resolve_column, columns.drop or ())}
            numeric = set(map(table.resolve_column, columns.numeric or ()))
            indices = sorted(set(range(len(names))) - omitted)
            row_numbers = [j for j in indices if j not in numeric and _holds_row_numbers(frame[names[j]], j)]
            fields = tuple(Field(names[j], j, NUMBERS, None) for j in indices if j not in row_numbers)
            categorical = _read_categorical_names(file) - {names[j] for j in numeric}
            _require_numeric_features(frame, [field.name for field in fields], categorical)
            y = frame[names[target_index]]
            is_quantity = y.dtype.kind in "iuf" and y.name not in categorical
            if options.model is None:
                options = replace(options, model="ridge" if is_quantity else "logistic")
            check_model_options(options)
            if not (_holds_numbers(y) or options.model in CLASSIFIERS):
                raise InputError(
                    f"The target {y.name!r} holds text. Classify it with --model logistic or svm."
                )
        if options.model == "svr" and options.epsilon is None:
            options = replace(options, epsilon=EPSILON_DEVIATIONS * float(y.std(ddof=0).compute()))
        kind = NUMBERS if y.dtype.kind in "iuf" or options.model not in CLASSIFIERS else TEXT
        schema = Schema(fields, Field(y.name, target_index, kind, None), len(names), has_header=True)
        notes = [f"Column {names[j]!r} is left out: it numbers the rows." for j in row_numbers]
        return cls(file, frame[[field.name for field in fields]], y, schema, notes, options, {})

    def compute_training_score(self, fit: Fit) -> Score:
        predicted = fit.predict(self.X)
        if fit.classes is None:
            return self._build_score("mse", ((predicted - self.y) ** 2).mean().compute())
        return self._build_score("zero_one", (predicted != self.y).mean().compute())

    def compute_validation_scores(self, selection: Selection, cv: Splitter) -> list[Score]:
        std_error = float(selection.std_errors[selection.index])
        return [self._build_score(selection.metric, selection.error, std_error)]

    def _build_score(self, metric: str, error: float, std_error: float | None = None) -> Score:
        if metric == "mse":
            baseline = self.y.var(ddof=0).compute()
        else:
            counts = self.y.value_counts().compute().to_numpy(float)
            fractions = counts[counts > 0] / counts.sum()
            baseline = 1 - fractions.max() if metric == "zero_one" else -fractions @ np.log(fractions)
        return Score(metric, float(error), float(baseline), std_error)


def predict_directory(
    fit: Fit, schema: Schema, directory: Path, file_options: FileOptions, output: Path | None
) -> int:
    """Write a Parquet file of predictions into `output` for each input file. Return the number of rows."""
    if output is None or output.exists() or not output.absolute().parent.is_dir():
        raise InputError("The predictions for a directory go to a new directory. Name one with --output.")
    if get_format_suffix(output) in {*WORKBOOK_SUFFIXES, ".csv", ".tsv"}:
        raise InputError(
            f"The predictions for a directory are Parquet files, not {output.suffix}. Name a directory."
        )
    if not schema.fields or any(field.kind != NUMBERS for field in schema.fields):
        raise InputError("A directory can be predicted only by a model of named columns of numbers.")
    with prefix_errors(directory):
        frame, table = _open_directory(directory, file_options)
        columns = [frame.columns[index] for index in schema.find_column_indices(table)]
    with create_temporary_path(output) as temporary:
        temporary.mkdir()
        return _import_parquet().predict_files(fit, directory.absolute(), columns, temporary.absolute())


def _import_parquet() -> Any:
    return import_dask_module("convexreg.distributed.parquet", "A Parquet directory")


def _open_directory(directory: Path, file_options: FileOptions) -> tuple[Any, Table]:
    """Return the Dask frame, and a table without rows that resolves column names as a file's does."""
    if file_options != FileOptions():
        raise InputError("The options for reading text and workbooks do not apply to a Parquet directory.")
    parquet = _import_parquet()
    try:
        frame = parquet.read_directory(directory.absolute())
        names = list(frame.columns)
    except InputError:
        raise
    except (IndexError, OSError, ValueError) as error:
        raise InputError(f"This is not a directory of Parquet files: {error}") from error
    return frame, Table(names, [None] * len(names), np.zeros(0), ReadOptions())


def _require_numeric_features(frame: Any, names: list[str], categorical_names: frozenset[str]) -> None:
    if not names:
        raise InputError("No column is left to predict the target from.")
    if invalid := [name for name in names if not _holds_numbers(frame[name])]:
        raise InputError(f"A directory's features must be numbers. Encode or --drop {format_names(invalid)}.")
    if invalid := [name for name in names if name in categorical_names]:
        raise InputError(
            f"A directory's features must be numbers, not categories. Encode {format_names(invalid)}, "
            "or pass --numeric or --drop."
        )


def _holds_numbers(column: Any) -> bool:
    return column.dtype.kind in "biuf"


def _holds_row_numbers(column: Any, index: int) -> bool:
    """Return whether the column numbers the rows of the first partition."""
    if not (_holds_numbers(column) and may_be_row_number(column.name, index)):
        return False
    values = column.partitions[0].compute().to_numpy(float)
    return len(values) > 2 and is_row_number(column.name, index, values)


def _read_categorical_names(directory: Path) -> frozenset[str]:
    """Return the stored columns that the first file declares as categories."""
    from pyarrow.dataset import dataset

    return get_categorical_names(dataset(directory, format="parquet", exclude_invalid_files=True).schema)
