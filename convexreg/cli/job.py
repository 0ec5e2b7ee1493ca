"""What `fit` and `compare` both start with: read the table, and select a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexreg._utils.arrays import Array
from convexreg.cli.candidates import (
    CLASSIFIERS,
    Splitter,
    assign_group_folds,
    build_candidates,
    build_splitter,
    check_model_options,
)
from convexreg.cli.imputation import select_with_imputation
from convexreg.cli.options import ColumnOptions, FileOptions, ModelOptions
from convexreg.cli.scores import Score, build_score_record, compute_score, compute_validation_scores
from convexreg.cli.terminal import prefix_errors, print_message
from convexreg.errors import InputError
from convexreg.model_selection.result import Selection
from convexreg.model_selection.splits import HoldOut, VFold
from convexreg.operators.design import as_operator
from convexreg.problem.model import Model
from convexreg.results.fit import Fit
from convexreg.tabular.columns import Column
from convexreg.tabular.reading import read_table
from convexreg.tabular.schema import Field, Schema
from convexreg.tabular.table import Table
from convexreg.tabular.training import encode_training_table, holds_classes


@dataclass(frozen=True)
class Validation:
    """A selection, the splitter that it used, and the selected model's scores."""

    selection: Selection
    cv: Splitter
    scores: list[Score]


@dataclass(frozen=True)
class Job:
    """An encoded training file, with the model options that its target implies."""

    file: Path
    X: Any
    y: Any
    schema: Schema
    notes: list[str]
    options: ModelOptions
    missing_masks: dict[Field, Array]
    sample_weight: Array | None = None
    offset: Array | None = None
    groups: Array | None = None

    @classmethod
    def from_path(
        cls, file: Path, columns: ColumnOptions, options: ModelOptions, file_options: FileOptions
    ) -> Job:
        """Read and encode `file`. Raise InputError if the options do not suit it."""
        if options.model:
            check_model_options(options)
        with prefix_errors(file):
            table = read_table(file, file_options.build_read_options(columns.target))
            if table.features is not None and (columns.drop or columns.categorical or columns.numeric):
                raise InputError("--drop, --categorical and --numeric do not apply to a LIBSVM file.")
            if table.features is not None and (columns.weights or columns.offset or columns.groups):
                raise InputError("--weights, --offset and --groups do not apply to a LIBSVM file.")
            if columns.target is None and table.features is None:
                raise InputError(f"Name the column to predict with --target. {table.describe_columns()}")
            target_index = table.resolve_column(columns.target or "first")
            if options.model is None:
                options = replace(
                    options, model="logistic" if _is_class_column(table, target_index, columns) else "ridge"
                )
                check_model_options(options)
            if columns.classes and options.model not in CLASSIFIERS:
                raise InputError("--class applies only to logistic and svm.")
            training = encode_training_table(
                table,
                target_index,
                options.model in CLASSIFIERS,
                drop=columns.drop or (),
                categorical=columns.categorical or (),
                numeric=columns.numeric or (),
                classes=columns.classes or (),
                weights=columns.weights,
                offset=columns.offset,
                groups=columns.groups,
            )
        if training.ordered_by and options.shuffle is None:
            options = replace(options, shuffle=False)
            training.notes.append(
                f"The rows are sorted by {training.ordered_by!r}, so validation keeps their order."
            )
        X, schema = training.X, training.schema
        if not as_operator(X).is_sparse:  # so that the certificate names columns
            X = pd.DataFrame(X, columns=schema.get_feature_names_out(), copy=False)
        return cls(
            file,
            X,
            training.y,
            schema,
            training.notes,
            options,
            training.missing_masks,
            training.sample_weight,
            training.offset,
            training.groups,
        )

    @cached_property
    def row_count(self) -> int:
        """The number of rows. On Dask, counting them is a computation."""
        return len(self.y)

    @property
    def target_name(self) -> str:
        assert self.schema.target is not None
        return self.schema.target.name

    def select_model(self, client: Any = None, device: str = "cpu") -> tuple[Model, Validation | None]:
        """Return the model, with its validation if there were several candidates or an option needs one."""
        options, cv = self.options, self._build_splitter()
        models = build_candidates(options, self.X, self.y, self.sample_weight, self.offset)
        is_requested = options.cv or options.metric or options.rule != "min" or self.groups is not None
        if len(models) == 1 and not is_requested:
            return models[0], None
        selection = select_with_imputation(
            models,
            self.X,
            self.y,
            self.schema.fields,
            self.missing_masks,
            cv=cv if self.groups is None else assign_group_folds(cv, self.groups),
            metric=options.metric or (None if options.model in CLASSIFIERS else "mse"),
            rule=options.rule,
            sample_weight=self.sample_weight,
            offset=self.offset,
            tol=self.options.tol,
            client=client,
            device=device,
        )
        return selection.model, Validation(selection, cv, self.compute_validation_scores(selection, cv))

    def _build_splitter(self) -> Splitter:
        cv = build_splitter(self.options, self.row_count)
        if not isinstance(cv, VFold):
            return cv
        if self.groups is not None:
            fold_count = cv.v if self.options.cv else int(np.clip(self.groups.max() + 1, 2, cv.v))
            return replace(cv, v=fold_count, stratify=False)
        return replace(cv, stratify=cv.stratify or self._has_class_in_one_fold(cv))

    def _has_class_in_one_fold(self, cv: VFold) -> bool:
        if self.options.model not in CLASSIFIERS or not isinstance(self.y, np.ndarray):
            return False
        folds = cv.make_folds(len(self.y), None)
        return not all(np.isin(self.y[test], self.y[train]).all() for train, test in folds)

    def compute_validation_scores(self, selection: Selection, cv: Splitter) -> list[Score]:
        """Return the selected model's validation errors beside the baseline's."""
        if self.groups is None:
            codes = np.unique(self.y, return_inverse=True)[1] if self.options.model in CLASSIFIERS else None
            folds = list(cv.make_folds(len(self.y), codes).validation)
        else:
            fold_numbers = assign_group_folds(cv, self.groups)
            folds = [np.flatnonzero(fold_numbers == fold) for fold in range(fold_numbers.max() + 1)]
        return compute_validation_scores(selection, self.y, folds, self.sample_weight, self.offset)

    def compute_training_score(self, fit: Fit) -> Score:
        """Return the training error of `fit` beside the baseline's."""
        predicted = fit.predict(self.X, self.offset)
        return compute_score(predicted, self.y, fit.classes is not None, self.sample_weight, self.offset)

    def build_record(self, model: Model, validation: Validation | None) -> dict[str, Any]:
        """Return the part of the --json output that describes the table and the model."""
        assert model.strength is not None
        return {
            "file": str(self.file),
            "rows": self.row_count,
            "features": self.X.shape[1],
            "target": self.target_name,
            "notes": self.notes,
            "model": self.options.model,
            "declaration": repr(model),
            "strength": {model.strength.name: model.strength.value},
            "validation": _build_validation_record(validation) if validation else None,
        }

    def describe_size(self) -> str:
        """Return the numbers of rows and features, and the name of the target."""
        return f"{self.row_count:,} rows, {self.X.shape[1]:,} features, target {self.target_name!r}"

    def print_summary(self) -> None:
        """Print the size of the table and the notes on how it was read."""
        print_message(f"{self.file}: {self.describe_size()}", bold=True)
        for note in self.notes:
            print_message(f"  {note}")

    def print_model(self, model: Model, validation: Validation | None) -> None:
        """Print the selected model and its validation."""
        assert model.strength is not None
        heading = f"\nModel: {self.options.model}, {model.strength.name} = {model.strength.value:.6g}"
        if validation and (candidate_count := len(validation.selection.models)) > 1:
            rule = "the best of" if self.options.rule == "min" else "by the one-standard-error rule among"
            heading += f", {rule} {candidate_count} candidates"
        print_message(heading, bold=True)
        print_message(f"  {model}")
        if validation:
            for score in validation.scores:
                print_message(f"  Validation {score}")
            unit = "row" if self.groups is None else "group"
            print_message(f"  Validated by {_describe_splitter(validation.cv, unit)}.")
            for note in validation.selection.notes:
                print_message(f"  {note}")


def _is_class_column(table: Table, index: int, columns: ColumnOptions) -> bool:
    is_categorical = index in map(table.resolve_column, columns.categorical or ())
    is_numeric = index in map(table.resolve_column, columns.numeric or ())
    return is_categorical or (not is_numeric and holds_classes(Column(table, index)))


def _build_validation_record(validation: Validation) -> dict[str, Any]:
    return build_score_record(validation.scores) | {
        "cv": repr(validation.cv),
        "rule": validation.selection.rule,
        "candidates": len(validation.selection.models),
        "notes": validation.selection.notes,
    }


def _describe_splitter(cv: Splitter, unit: str) -> str:
    if isinstance(cv, HoldOut):
        position = "" if cv.shuffle else "the last "
        return f"holding out {position}{cv.fraction:.0%} of the {unit}s"
    if not isinstance(cv, VFold):
        return f"leaving one {unit} out at a time"
    if cv.shuffle:
        return f"{cv.v} folds" + ("" if unit == "row" else f" of {unit}s")
    return f"{cv.v} folds of consecutive {unit}s" + (" of each class" if cv.stratify else "")
