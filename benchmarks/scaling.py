"""Rows on Dask, on two workers of 1.5 GB each: `python -m benchmarks.scaling DIRECTORY`.

It writes its own data to DIRECTORY, 8 GB by default, and leaves it there for the next run.
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import convexreg as cr
from convexreg.distributed.parquet import read_parquet

PARTITION_ROW_COUNT, COLUMN_COUNT = 100_000, 100  # of a partition: 80 MB
RIDGE, LASSO = cr.Model(cr.Squared(), cr.L2(1.0)), cr.Model(cr.Squared(), cr.L1(1.0))
LOGISTIC = cr.Model(cr.Logistic(), cr.L2(0.5))  # dask-ml's C = 1
READERS = {"our read_parquet": read_parquet, "Dask's read_parquet": dd.read_parquet}


def write_partition(directory: Path, index: int) -> None:
    """Write columns with a correlation of 0.5 between neighbours, and a noisy linear target."""
    if (directory / f"y{index}.npy").exists():
        return
    rng = np.random.default_rng(index + 1)
    noise = rng.normal(size=(PARTITION_ROW_COUNT, COLUMN_COUNT + 1))
    X = (noise[:, 1:] + noise[:, :-1]) / np.sqrt(2)
    np.save(directory / f"X{index}.npy", X)
    w = np.random.default_rng(0).normal(size=COLUMN_COUNT) / 5
    np.save(directory / f"y{index}.npy", X @ w + rng.logistic(size=PARTITION_ROW_COUNT))


def write_parquet(directory: Path, index: int) -> None:
    if not (file := directory / f"{index}.parquet").exists():
        table = pd.DataFrame(np.load(directory / f"X{index}.npy")).add_prefix("x")
        table.assign(y=np.load(directory / f"y{index}.npy")).to_parquet(file, use_dictionary=False)


def open_array(directory: Path, name: str, count: int, *width: int) -> Any:
    parts = (dask.delayed(np.load)(directory / f"{name}{index}.npy", "r") for index in range(count))
    return da.concatenate([da.from_delayed(part, (PARTITION_ROW_COUNT, *width), float) for part in parts])


def measure_time(function: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def select_lasso(X: Any, y: Any, row_count: int) -> cr.Fit:
    return cr.select([LASSO.with_strength(lam * row_count) for lam in np.geomspace(1, 1e-4, 50)], X, y).fit


TASKS: dict[str, Callable[[Any, Any, int], cr.Fit]] = {
    "ridge": lambda X, y, _: cr.solve(RIDGE, X, y),
    "selection": select_lasso,
    "logistic": lambda X, y, _: cr.solve(LOGISTIC, X, y > 0),
    "svm": lambda X, y, _: cr.solve(cr.svm(1.0), X, y > 0),
}


def print_timings(location: str, X: Any, y: Any, partitions: int, arguments: argparse.Namespace) -> None:
    row_count = partitions * PARTITION_ROW_COUNT
    for name in arguments.tasks:
        seconds, fit = measure_time(partial(TASKS[name], X, y, row_count), arguments.repeats)
        figures = f"{seconds:.2f} | {fit.objective:.12g} | {fit.certificate.gap:.0e}"
        print(f"| {name} | {location} | {row_count:,} | {figures} |", flush=True)


def print_peer_timing(X: Any, y: Any, solver: str) -> None:
    from dask_ml.linear_model import LogisticRegression

    seconds, peer = measure_time(partial(LogisticRegression(C=1.0, solver=solver).fit, X, y > 0), 1)
    margins = (2 * (y > 0) - 1) * (X @ peer.coef_ + peer.intercept_)
    objective = da.logaddexp(0, -margins).sum().compute() + peer.coef_ @ peer.coef_ / 2
    print(f"| logistic | dask-ml, {solver} | {len(y):,} | {seconds:.2f} | {objective:.12g} | |", flush=True)


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--partitions", type=int, nargs="+", default=[10, 100], help="of 80 MB each")
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument(
        "--peers", nargs="*", default=["lbfgs"], help="dask-ml's solvers, on the smallest size"
    )
    parser.add_argument("--parquet", action="store_true", help="read a second copy, as a DataFrame")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each task; the fastest counts")
    arguments = parser.parse_args()
    directory, min_count = arguments.directory.absolute(), min(arguments.partitions)
    directory.mkdir(exist_ok=True)

    def open_arrays(count: int) -> tuple[Any, Any]:
        return open_array(directory, "X", count, COLUMN_COUNT), open_array(directory, "y", count)

    print("| Task | Where | Rows | Seconds | Objective | Gap |\n|---|---|---|---|---|---|")
    options = {"threads_per_worker": 1, "memory_limit": "1.5GB", "dashboard_address": None}
    with LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        client.gather(client.map(partial(write_partition, directory), range(max(arguments.partitions))))
        for count in arguments.partitions:
            if not arguments.parquet:
                print_timings("two workers", *open_arrays(count), count, arguments)
                continue
            client.gather(client.map(partial(write_parquet, directory), range(count)))
            for reader, read in READERS.items():
                table = read([directory / f"{index}.parquet" for index in range(count)])
                print_timings(f"two workers, {reader}", table.drop(columns="y"), table["y"], count, arguments)
        worker_peak = max(client.run(get_peak_megabytes).values())
        peaks = f"client {get_peak_megabytes():.0f} MB, workers {worker_peak:.0f} MB"
        for solver in arguments.peers if "logistic" in arguments.tasks and find_spec("dask_ml") else ():
            print_peer_timing(*open_arrays(min_count), solver)
    print_timings(
        "in memory", *(np.array(each.compute()) for each in open_arrays(min_count)), min_count, arguments
    )
    print(f"\nPeak resident memory: {peaks}")


if __name__ == "__main__":
    main()
