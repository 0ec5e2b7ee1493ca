"""The options that commands share, in groups. A command takes a group as one parameter."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from convexreg.tabular.table import ReadOptions


def _option(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, **settings)


ModelName = Literal["ridge", "lasso", "elastic-net", "subset", "logistic", "svm", "svr"]


@dataclass
class ModelOptions:
    """The model and its validation."""

    model: Annotated[
        ModelName | None,
        _option(
            "ridge, lasso, elastic-net, subset, logistic, svm or svr. By default logistic for a target of "
            "text, and ridge for one of numbers.",
            metavar="NAME",
        ),
    ] = None
    lam: Annotated[float | None, _option("The penalty's weight, against the sum of the rows' losses.")] = None
    budget: Annotated[
        float | None, _option("In place of --lam, a limit on sum(w^2) for ridge or on sum(|w|) for lasso.")
    ] = None
    C: Annotated[float | None, _option("The cost of errors for svm, svr and logistic.", "--C", "-C")] = None
    k: Annotated[int | None, _option("The number of columns that subset may use.", "--k", "-k")] = None
    l2: Annotated[
        float | None, _option("The weight of elastic-net's sum(w^2); --lam is that of sum(|w|).")
    ] = None
    penalty: Annotated[Literal["l2", "l1"] | None, _option("The penalty of logistic; l2 by default.")] = None
    epsilon: Annotated[
        float | None, _option("What svr ignores; by default 0.1 deviations of the target.")
    ] = None
    kernel: Annotated[
        Literal["linear", "rbf", "poly"],
        _option("linear, rbf or poly: for svm, svr, ridge and logistic.", metavar="NAME"),
    ] = "linear"
    gamma: Annotated[float | None, _option("The kernel's factor; by default 1 / features, or validated.")] = (
        None
    )
    degree: Annotated[
        int | None, _option("The degree of poly, (gamma * <x, x'> + 1)^degree; 3 by default.")
    ] = None
    cv: Annotated[
        str | None,
        _option(
            "A number of folds, loo, holdout, or a fraction to hold out. "
            "By default 10, or holdout on many rows."
        ),
    ] = None
    metric: Annotated[
        Literal["mse", "mae", "zero_one", "log_loss", "auc"] | None,
        _option("The validation error: mse, mae, zero_one, log_loss or auc.", metavar="NAME"),
    ] = None
    rule: Annotated[
        Literal["min", "1se"],
        _option("Select the least error, or the most regularized model within a standard error of it."),
    ] = "min"
    shuffle: Annotated[
        bool | None,
        _option(
            "Shuffle the rows into folds; by default, unless sorted by date.",
            "--shuffle/--no-shuffle",
        ),
    ] = None
    seed: Annotated[int, _option("For that shuffle.", min=0, metavar="N")] = 0
    standardize: Annotated[bool, _option("Scale the features, inside each fold.")] = True
    tol: Annotated[float, _option("The relative duality gap that the certificate must prove.")] = 1e-6


@dataclass
class ColumnOptions:
    """The roles of the columns."""

    target: Annotated[
        str | None,
        _option("The column to predict: a name, a number from 1, or last. Not for LIBSVM.", metavar="COL"),
    ] = None
    drop: Annotated[list[str] | None, _option("Leave a column out. May be repeated.", metavar="COL")] = None
    categorical: Annotated[
        list[str] | None, _option("Read a column as categories. May be repeated.", metavar="COL")
    ] = None
    numeric: Annotated[
        list[str] | None, _option("Read a column of codes as numbers. May be repeated.", metavar="COL")
    ] = None
    classes: Annotated[
        list[str] | None,
        _option("Keep only the rows of these classes. Repeat for each.", "--class", metavar="LABEL"),
    ] = None
    weights: Annotated[str | None, _option("The column of the rows' weights.", metavar="COL")] = None
    groups: Annotated[
        str | None, _option("Rows with one value in this column stay in one fold.", metavar="COL")
    ] = None
    offset: Annotated[str | None, _option("The column of a known term of the scores.", metavar="COL")] = None


@dataclass
class PredictionOptions:
    """What `predict` reads besides the features, and writes besides the predictions."""

    keep: Annotated[
        list[str] | None, _option("Copy a column, such as a key. May be repeated.", metavar="COL")
    ] = None
    probabilities: Annotated[
        bool, _option("Add a column with the probability of each class.", "--probabilities")
    ] = False
    offset: Annotated[
        str | None, _option("The column of offsets, for a model fitted with one.", metavar="COL")
    ] = None


@dataclass
class FileOptions:
    """How a file is parsed."""

    header: Annotated[
        bool | None, _option("Whether the table starts with names.", "--header/--no-header")
    ] = None
    skip: Annotated[int, _option("Rows to skip at the top.", min=0, show_default=False, metavar="N")] = 0
    delimiter: Annotated[str | None, _option("A character, tab or space.")] = None
    decimal: Annotated[Literal[".", ","] | None, _option("The decimal mark.")] = None
    day_first: Annotated[bool | None, _option("The order in 01/02/2024.", "--day-first/--month-first")] = None
    match_case: Annotated[
        bool | None, _option("Whether a and A are two categories.", "--match-case/--ignore-case")
    ] = None
    encoding: Annotated[str | None, _option("For text not in UTF-8, UTF-16 or Windows-1252.")] = None
    sheet: Annotated[str | None, _option("The sheet of a workbook.")] = None
    missing: Annotated[
        list[str] | None, _option("One more word for a missing value. May be repeated.", metavar="WORD")
    ] = None
    zero: Annotated[
        list[str] | None, _option("A word for zero, such as a dash. May be repeated.", metavar="WORD")
    ] = None
    zero_based: Annotated[bool, _option("LIBSVM indices count from 0, not from 1.", "--zero-based")] = False
    row_names: Annotated[
        bool, _option("Each row starts with a name, for which the header has no cell.", "--row-names")
    ] = False
    keep_totals: Annotated[bool, _option("A row that is the sum of others is data.", "--keep-totals")] = False

    def build_read_options(self, target: str | None = None) -> "ReadOptions":
        """Return these options for a file that is expected to have the column `target`."""
        from convexreg.tabular.table import ReadOptions, parse_column_number

        options = dict(vars(self))
        return ReadOptions(
            missing_markers=tuple(options.pop("missing") or ()),
            zero_markers=tuple(options.pop("zero") or ()),
            expected_names=(target,) if target and parse_column_number(target) is None else (),
            **options,
        )


@dataclass
class MachineOptions:
    """Where the work runs."""

    scheduler: Annotated[
        str | None, _option("A Dask scheduler, for a directory's rows or a file's folds.", metavar="ADDRESS")
    ] = None
    device: Annotated[Literal["cpu", "cuda"], _option("Where kernels and products are computed.")] = "cpu"


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter to typer, and pass the command the dataclass."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        grouped = {name: group(*map(arguments.pop, members[name])) for name, group in groups.items()}
        command(**arguments, **grouped)

    flattened = [
        member
        for name, parameter in parameters.items()
        for member in members.get(name, {name: parameter}).values()
    ]
    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flattened])
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flattened}
    return wrapper
