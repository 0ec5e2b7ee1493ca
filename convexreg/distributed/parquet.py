"""Local Parquet files: read as a Dask DataFrame, and predicted file by file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.utils import natural_sort_key
from pyarrow import parquet

from convexreg._utils.text import is_unnamed_index
from convexreg._utils.threads import limit_blas_threads, mark_as_worker
from convexreg.errors import InputError
from convexreg.results.fit import Fit

SUFFIXES = ".parq", ".parquet", ".pq"
PARTITION_BYTES = 1 << 28  # uncompressed; a larger file is split between its row groups
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


class _ConversionOptions(dict[str, Any]):
    """Dask would store a types_mapper here at each read, wrapping the last, until it cannot be hashed."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name != "types_mapper":
            super().__setitem__(name, value)


def read_parquet(paths: Path | Sequence[Path], **options: Any) -> Any:
    """Return the DataFrame of `dask.dataframe.read_parquet`, with three fewer copies of each partition.

    Arrow reads the file directly, not through Python. The columns stay in separate blocks, so that reordering
    them, which Dask does twice, copies no data.

    Parameters
    ----------
    paths : path or sequence of paths
        Local files or a directory.
    **options
        Passed to Dask's reader.
    """
    conversion = _ConversionOptions(split_blocks=True, use_threads=False, ignore_metadata=False)
    open_options = {"open_file_func": pa.OSFile}
    options.setdefault("ignore_metadata_file", True)  # `_metadata` omits the files added after it
    return dd.read_parquet(paths, open_file_options=open_options, arrow_to_pandas=conversion, **options)


class _Partition(NamedTuple):
    path: str
    row_groups: list[int]
    keys: dict[str, Any]


def read_directory(directory: Path) -> Any:
    """Return the rows of all files, with the stored columns, index levels included, and the partition keys.

    Dask's reader takes the types from the first file, and loses keys such as `month=01`.
    """
    names = _list_files(directory)
    if not names:
        raise InputError("This is a directory with no Parquet files.")
    keys = _parse_keys(names)
    partitions, schemas = [], {}
    for name, file_keys in zip(names, keys.to_pylist() or [{}] * len(names), strict=True):
        with parquet.ParquetFile(directory / name) as file:
            stored = file.schema_arrow
            fields = [
                *stored,
                *(key for key in keys.schema if key.name in _get_keys(name).keys() - stored.names),
            ]
            if file.metadata.num_rows:
                schemas[name] = {
                    field.name: field.type for field in fields if not is_unnamed_index(field.name)
                }
            partitions += [
                _Partition(str(directory / name), row_groups, file_keys)
                for row_groups in _split_row_groups(file.metadata)
            ]
    if not schemas:
        raise InputError("There are no rows of data.")
    schema = _unify_schemas(schemas)
    return dd.from_map(
        _read_partition,
        partitions,
        meta=schema.empty_table().to_pandas(),
        schema=schema,
        enforce_metadata=False,
    )


def _list_files(directory: Path) -> list[Path]:
    """Return the paths of the Parquet files, relative to `directory`."""
    names = []
    for path in sorted(directory.rglob("*"), key=lambda path: natural_sort_key(str(path))):
        name, has_suffix = path.relative_to(directory), path.suffix.lower() in SUFFIXES
        is_hidden = any(part[0] in "_." for part in name.parts)
        if not path.is_file() or (is_hidden and not has_suffix):
            continue
        if is_hidden:
            raise InputError(f"{name} is hidden from pandas, but not from Dask. Rename it, or move it away.")
        with path.open("rb") as stream:  # Hive and Trino write files without an extension
            if has_suffix or stream.read(4) == b"PAR1":
                names.append(name)
    return names


def _get_keys(name: Path) -> dict[str, str]:
    """Return the partition keys in a path such as `year=2024/0.parquet`."""
    pairs = (part.partition("=") for part in name.parent.parts if "=" in part)
    return {unquote(key): unquote(value) for key, _, value in pairs}


def _parse_keys(names: list[Path]) -> pa.Table:
    """Return a row of partition keys for each file. A key is numeric if all its values are numbers."""
    rows, columns = [_get_keys(name) for name in names], {}
    for key in dict.fromkeys(key for row in rows for key in row):
        texts = pa.array([None if row.get(key) == NULL_KEY else row.get(key) for row in rows], pa.string())
        columns[key] = texts
        for numeric_type in pa.float64(), pa.int64():
            with suppress(pa.ArrowInvalid):
                columns[key] = texts.cast(numeric_type)
    return pa.table(columns)


def _split_row_groups(metadata: parquet.FileMetaData) -> Iterator[list[int]]:
    indices: list[int] = []
    byte_count = 0
    for index in range(metadata.num_row_groups if metadata.num_rows else 0):
        size = metadata.row_group(index).total_byte_size
        if indices and byte_count + size > PARTITION_BYTES:
            yield indices
            indices, byte_count = [], 0
        indices.append(index)
        byte_count += size
    if indices:
        yield indices


def _unify_schemas(schemas: dict[Path, dict[str, pa.DataType]]) -> pa.Schema:
    """Return the type of each column that holds its values in every file."""
    first_name, first = next(iter(schemas.items()))
    for name, schema in schemas.items():
        if differing := sorted(schema.keys() ^ first.keys()):
            raise InputError(f"Only one of {first_name} and {name} has the column {differing[0]!r}.")
    fields = {}
    for column in first:
        types = list(dict.fromkeys(_get_value_type(schema[column]) for schema in schemas.values()))
        if len(types) == 1:
            fields[column] = types[0]
        else:
            is_numeric = all(map(_is_numeric, types))
            fields[column] = pa.float64() if is_numeric else pa.large_string()
    return pa.schema(fields)


def _get_value_type(stored: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(stored):
        return stored.value_type
    return pa.float64() if pa.types.is_decimal(stored) else stored


def _is_numeric(value_type: pa.DataType) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
    return any(check(value_type) for check in checks)


def _read_partition(
    partition: _Partition, schema: pa.Schema, columns: list[str] | None = None
) -> pd.DataFrame:
    """Dask passes as `columns` those that the computation needs."""
    columns = schema.names if columns is None else columns
    with parquet.ParquetFile(partition.path) as file:
        names = set(file.schema_arrow.names).intersection(columns)
        stored = file.read_row_groups(partition.row_groups, list(names), use_threads=False)
    arrays = {
        name: (stored[name] if name in names else pa.repeat(partition.keys[name], len(stored))).cast(
            schema.field(name).type, safe=False
        )
        for name in columns
    }
    return pa.table(arrays).to_pandas(split_blocks=True, use_threads=False)


def predict_files(fit: Fit, directory: Path, columns: list[str], output_directory: Path) -> int:
    """Write each file's predictions under its own name, so that any reader takes both in one order."""
    names, write = _list_files(directory), dask.delayed(_predict_file)
    return sum(dask.compute(*(write(fit, directory, name, columns, output_directory) for name in names)))


def _predict_file(fit: Fit, directory: Path, name: Path, columns: list[str], output_directory: Path) -> int:
    """Predict one batch of rows at a time, keeping a stored pandas index. Returns the row count."""
    keys = _get_keys(name)
    tables: list[pa.Table] = []
    with parquet.ParquetFile(directory / name) as file, limit_blas_threads(), mark_as_worker():
        stored = [column for column in columns if column in file.schema_arrow.names]
        for batch in file.iter_batches(columns=stored, use_threads=False, use_pandas_metadata=True):
            rows = batch.to_pandas(split_blocks=True)
            rows = rows.reset_index([level for level in rows.index.names if level in columns])
            try:
                rows = rows.assign(**{key: float(keys[key]) for key in columns if key not in stored})
                predicted = pd.DataFrame({"prediction": fit.predict(rows[columns])}, rows.index)
            except (InputError, ValueError) as error:
                raise InputError(f"{name}, counting from row {sum(map(len, tables))}: {error}") from error
            tables.append(pa.Table.from_pandas(predicted, preserve_index=batch.num_columns > len(stored)))
    if tables:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.concat_tables(tables), output_directory / name)
    return sum(map(len, tables))
