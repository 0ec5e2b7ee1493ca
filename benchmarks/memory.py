"""The peak memory of a large kernel fit, in a process of its own."""

import multiprocessing
import time
from pathlib import Path

import convexreg as cr
from benchmarks.datasets import make_classes


def _read_memory_megabytes(field: str) -> float:
    lines = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return float(lines[field].split()[0]) / 1024


def _run_fit() -> str:
    X, y = make_classes(200_000, 50, 25)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak, which making the data has raised
    start = time.perf_counter()
    fit = cr.solve(cr.svm(1, cr.RBF(0.02)), X, y)
    return (
        f"RBF SVM on 200,000×50 ({X.nbytes / 2**20:.0f} MB): {time.perf_counter() - start:.0f} s, "
        f"{len(fit.support):,} support vectors, gap {fit.certificate.gap:.0e}, "
        f"peak {_read_memory_megabytes('VmHWM'):.0f} MB for the whole process."
    )


def measure_peak_memory() -> str:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_run_fit)
