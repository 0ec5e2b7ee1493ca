"""`convexreg predict`."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import typer

from convexreg._utils.arrays import Array
from convexreg.cli.directories import predict_directory
from convexreg.cli.options import FileOptions, MachineOptions, PredictionOptions
from convexreg.cli.outputs import PREDICTIONS, require_writable
from convexreg.cli.scheduler import connect_scheduler
from convexreg.cli.scores import Score, compute_score
from convexreg.cli.terminal import announce_compilation, prefix_errors, print_json, print_message
from convexreg.errors import InputError
from convexreg.results.fit import Fit
from convexreg.serialization.files import load
from convexreg.tabular.cells import MISSING_WORDS, compute_label_key, match_labels
from convexreg.tabular.columns import TEXT
from convexreg.tabular.predictions import (
    COLUMN_NAME,
    PROBABILITY_PREFIX,
    Columns,
    format_csv,
    is_predictions_file,
    require_output_format,
    write_predictions,
)
from convexreg.tabular.reading import read_table
from convexreg.tabular.schema import Schema, detach_schema
from convexreg.tabular.table import Table, format_names
from convexreg.tabular.totals import find_totals
from convexreg.tabular.training import read_complete_numbers, read_target


def predict_file(
    model: Path,
    file: Path,
    options: PredictionOptions,
    file_options: FileOptions,
    machine: MachineOptions,
    output: Path | None,
    substitute: bool,
    as_json: bool,
) -> None:
    """Write the predictions of the model file `model` for the table or directory `file`."""
    if output and not file.is_dir():
        if not options.keep:  # otherwise the check needs the table's column names
            require_writable(output, PREDICTIONS, model, file)
        require_output_format(output)
    fit, schema = detach_schema(load(model))
    fit = fit.on(machine.device)
    if fit.requires_offset != bool(options.offset):
        raise InputError(
            "The model was fitted with an offset. Name its column with --offset."
            if fit.requires_offset
            else "--offset does not apply to a model that was fitted without one."
        )
    if options.probabilities and not (fit.classes is not None and fit.model.loss.has_probabilities):
        raise InputError(
            f"--probabilities needs a model such as logistic, but the loss is {fit.model.loss!r}."
        )
    if file.is_dir():
        if options != PredictionOptions():
            raise InputError("--keep, --probabilities and --offset do not apply to a Parquet directory.")
        with connect_scheduler(machine.scheduler):
            row_count = predict_directory(fit, schema, file, file_options, output)
        if as_json:
            print_json({"file": file, "rows": row_count, "notes": [], "test": None, "output": output})
        else:
            print_message(f"Predictions for {file}: {row_count:,}, written to {output}")
        return
    if machine.scheduler:
        raise InputError("--scheduler applies to the predictions for a directory, not for a file.")
    with prefix_errors(file):
        table = read_table(file, schema.build_read_options(file_options.build_read_options()))
        columns = _read_kept_columns(table, options.keep or [])
        table = _skip_totals(table)
        X, unseen = schema.encode(table, substitute)
        offset = read_complete_numbers(table, options.offset) if options.offset else None
    if columns:
        kind = PREDICTIONS._replace(matches=partial(is_predictions_file, kept_names=set(columns)))
        require_writable(output, kind, model, file)
    is_predicted = np.ones(len(table), dtype=bool)
    for field, (is_unseen, labels) in unseen.items():
        if not substitute:
            is_predicted &= ~is_unseen
        outcome = f"read as {field.fill_text}" if substitute else "with no prediction; see --substitute"
        table.notes.append(
            f"Unseen categories in {field.name!r}: {is_unseen.sum():,} ({format_names(labels, 5)}), "
            f"{outcome}."
        )
    with announce_compilation():
        predicted = fit.predict(X, offset)[is_predicted]
        probabilities = fit.predict_proba(X, offset)[is_predicted] if options.probabilities else None
    table, offset = table.filter_rows(is_predicted), None if offset is None else offset[is_predicted]
    test = _compute_test_score(fit, schema, table, predicted, offset) if len(table) else None
    predictions = columns[COLUMN_NAME] = _align_with_file(predicted, table)
    if probabilities is not None and fit.classes is not None:
        for label, values in zip(fit.classes, probabilities.T, strict=True):
            columns[f"{PROBABILITY_PREFIX}{label}"] = _align_with_file(values, table)
    if empty_count := len(predictions) - len(predicted):
        table.notes.append(f"Rows with an empty prediction: {empty_count:,}.")
    if output:
        write_predictions(columns, output)
    if as_json:
        record = {"file": file, "rows": len(predictions), "notes": table.notes, "test": test and asdict(test)}
        if not output and len(columns) > 1:
            record["columns"] = {name: values for name, values in columns.items() if name != COLUMN_NAME}
        print_json(record | ({"output": output} if output else {"predictions": predictions}))
        return
    if not output:
        typer.echo(format_csv(columns).encode(), nl=False)
    print_message(
        f"Predictions for {file}: {len(predicted):,}" + (f", written to {output}" if output else ""),
        to_stderr=not output,
    )
    for note in table.notes + ([f"Test {test}"] if test else []):
        print_message(f"  {note}", to_stderr=not output)


def _align_with_file(values: Array, table: Table) -> np.ma.MaskedArray:
    """Return a value for each row of the file, masked for the rows that `table` lacks."""
    aligned = np.ma.masked_all(len(table.row_span), values.dtype)
    aligned[table.rows - table.row_span.start] = values
    return aligned


def _read_kept_columns(table: Table, names: list[str]) -> Columns:
    """Return the cells of the columns `names` as they were read."""
    columns = {}
    for index in map(table.resolve_column, names):
        name, cells = table.names[index], table.columns[index]
        if name == COLUMN_NAME or name.startswith(PROBABILITY_PREFIX):
            raise InputError(f"--keep cannot copy {name!r}: the output reserves that name.")
        values = np.array(cells.to_pylist(), dtype=object)
        columns[name] = _align_with_file(np.ma.array(values, mask=cells.is_null().to_numpy()), table)
    return columns


def _skip_totals(table: Table) -> Table:
    """Drop the rows that are certainly totals. A doubtful one changes no other row's prediction."""
    indices = [total.row_index for total in find_totals(table) if total.is_certain]
    table.notes += [f"Row {row} holds totals." for row in table.rows[indices]]
    return table.filter_rows(~np.isin(np.arange(len(table)), indices))


def _compute_test_score(
    fit: Fit, schema: Schema, table: Table, predicted: Array, offset: Array | None
) -> Score | None:
    """Return the error if the table has the target. An invalid target only adds a note."""
    try:
        column = schema.find_target_column(table)
        if column is None or schema.target is None:
            return None
        known_labels = () if fit.classes is None else tuple(map(str, fit.classes))
        y, has_target = read_target(column, replace(schema.target, levels=known_labels))
    except InputError as error:
        table.notes.append(f"The predictions are not scored. {error}")
        return None
    if schema.target.kind == TEXT:
        labels, codes = np.unique(y, return_inverse=True)
        indices = match_labels(labels.tolist(), known_labels)
        is_missing = np.array([compute_label_key(label) in MISSING_WORDS for label in labels]) & (indices < 0)
        has_target &= ~is_missing[codes]
        y = np.where(indices < 0, labels, np.array(known_labels)[indices])[codes]
        predicted = predicted.astype(str)
    if not has_target.any():
        return None
    offset = None if offset is None else offset[has_target]
    return compute_score(predicted[has_target], y[has_target], fit.classes is not None, offset=offset)
