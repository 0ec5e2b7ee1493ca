"""The RBF SVM on a GPU and on two of its host's cores: `OMP_NUM_THREADS=2 python -m benchmarks.gpu`."""

import cupy
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

import convexreg as cr
from benchmarks.runner import Implementation, measure_time

MODEL = cr.svm(1, cr.RBF(0.02))


def measure_row(row_count: int, device: str) -> str:
    X, y = make_classification(row_count, 50, n_informative=25, flip_y=0.05, random_state=0)
    X, fits = scale(X), []
    cr.solve(MODEL, X[:5000], y[:5000], device=device).predict(X[:5000])  # compiles
    _, fit_time = measure_time(Implementation(lambda: fits.append(cr.solve(MODEL, X, y, device=device))))
    _, predict_time = measure_time(Implementation(lambda: fits[-1].predict(X)))
    gap, support_count = fits[-1].certificate.gap, len(fits[-1].support)
    return f"| {row_count:,} | {device} | {fit_time} | {gap:.0e} | {support_count:,} | {predict_time} |"


if __name__ == "__main__":
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "with CuPy", cupy.__version__)
    print("| Rows | Device | Fit | Gap | Support vectors | Predicting the rows |\n|---|---|---|---|---|---|")
    for row_count, device in (100_000, "cuda"), (500_000, "cuda"), (100_000, "cpu"):
        print(measure_row(row_count, device), flush=True)
