"""The peers in R, glmnet and leaps. Each is timed inside R, without R's start-up or the data's transfer.

Each `make_*` function returns a dict of peers by name, which is empty if R or the package is missing.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.runner import MAX_REPEATS, SECONDS_PER_IMPLEMENTATION, Implementation, report_skipped

MIN_VERSIONS = {"glmnet": "5.0", "leaps": "3.0"}

# Inputs are files of float64 in the working directory. X is in column order, or as (row, column, value).
SCRIPT = """
suppressMessages(library({package}))
read_input <- function(name) readBin(name, "double", file.size(name) / 8)
shape <- read_input("shape")
X <- read_input("X")
if (file.exists("rows")) {{
  X <- Matrix::sparseMatrix(read_input("rows"), read_input("columns"), x = X, dims = shape, index1 = FALSE)
}} else dim(X) <- shape
y <- read_input("y")
lambda <- read_input("lambda")
run <- function() {call}
result <- run()
times <- c()
while (sum(times) < {seconds} && length(times) < {max_repeats}) {{
  start <- Sys.time()
  result <- run()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}}
output <- as.matrix({output})
writeBin(c(min(times), nrow(output), output), "output")
"""


@cache
def _find_skip_reason(package: str) -> str | None:
    if not shutil.which("Rscript"):
        return "Rscript is not on PATH"
    version = MIN_VERSIONS[package]
    command = ["Rscript", "-e", f"stopifnot(packageVersion('{package}') >= '{version}')"]
    if subprocess.run(command, capture_output=True).returncode:
        return f"R has no {package} package of version {version} or later"
    return None


def _run_script(script: str, X: Any, y: np.ndarray, lambdas: Any) -> tuple[float, np.ndarray]:
    """Return the best time in seconds and the script's output matrix."""
    inputs = {"shape": X.shape, "X": X, "y": y, "lambda": lambdas}
    if sparse.issparse(X):
        entries = X.tocoo()
        inputs |= {"X": entries.data, "rows": entries.row, "columns": entries.col}
    with tempfile.TemporaryDirectory() as directory:
        for name, values in inputs.items():
            np.asarray(values, dtype=float).ravel(order="F").tofile(Path(directory, name))
        Path(directory, "script.R").write_text(script)
        subprocess.run(["Rscript", "script.R"], cwd=directory, check=True)
        output = np.fromfile(Path(directory, "output"))
    return float(output[0]), output[2:].reshape(int(output[1]), -1, order="F")


def _make_peers(
    package: str, call: str, output: str, data: tuple[Any, ...], gap: Callable[[Any], float] | None = None
) -> dict[str, Implementation]:
    """Time the R expression `call` on `data`. `gap` grades `output`, an R expression in `result`."""
    if reason := _find_skip_reason(package):
        report_skipped(package, reason)
        return {}
    script = SCRIPT.format(
        package=package, call=call, output=output, seconds=SECONDS_PER_IMPLEMENTATION, max_repeats=MAX_REPEATS
    )
    implementation = Implementation(
        lambda: _run_script(script, *data),
        gap=(lambda result: gap(result[1])) if gap else None,
        seconds=lambda result: result[0],
    )
    return {package: implementation}


def make_glmnet_path(
    X: Any, y: np.ndarray, lambdas: np.ndarray, family: str, gap: Callable[[np.ndarray], float]
) -> dict[str, Implementation]:
    """An L1 path. `gap` receives the coefficients, of shape (features, lambdas reached)."""
    call = f"glmnet(X, y, family = '{family}', lambda = lambda, standardize = FALSE)"
    return _make_peers("glmnet", call, "result$beta", (X, y, lambdas), gap)


def make_glmnet_cv(X: Any, y: np.ndarray, lambdas: np.ndarray, fold_count: int) -> dict[str, Implementation]:
    """The lasso's cross-validation. Its output is the mean squared error of each lambda."""
    call = f"cv.glmnet(X, y, lambda = lambda, nfolds = {fold_count}, standardize = FALSE)"
    return _make_peers("glmnet", call, "result$cvm", (X, y, lambdas))


def make_leaps(X: np.ndarray, y: np.ndarray) -> dict[str, Implementation]:
    """The best subset of each size, with a free intercept. Its output is the residual sum of squares."""
    call = "regsubsets(X, y, nvmax = ncol(X), method = 'exhaustive', really.big = TRUE)"
    return _make_peers("leaps", call, "result$ress", (X, y, []))
