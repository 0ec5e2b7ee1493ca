"""The benchmarks' data: public sets read from a directory, and seeded synthetic ones."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import io, signal, sparse
from sklearn.datasets import load_svmlight_file, make_classification, make_friedman1
from sklearn.preprocessing import scale

Dataset = tuple[Any, np.ndarray]


def _read_libsvm(file: Path) -> Dataset:
    X, y = load_svmlight_file(str(file))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # the peers need these
    return X, y


def _to_dense(table: Dataset) -> Dataset:
    return table[0].toarray(), table[1]


def _read_labelled_table(file: Path, separator: str) -> Dataset:
    table = pd.read_csv(file, header=None, sep=separator)
    return scale(table.iloc[:, :-1].to_numpy(float)), pd.factorize(table.iloc[:, -1])[0]


def _read_usps(directory: Path) -> Dataset:
    table = np.load(directory / "bench/zip.npy.npz")["arr_0"].astype(float)
    return table[:, 1:257], table[:, 0]


def _to_parity(dataset: Dataset) -> Dataset:
    return dataset[0], dataset[1] % 2


def _read_riboflavin(directory: Path) -> Dataset:
    table = pd.read_csv(directory / "bench/riboflavin.csv.gz").select_dtypes("number").to_numpy()
    return scale(table[:, -4088:]), table[:, -4089]


def _read_leukemia(directory: Path) -> Dataset:
    table = io.loadmat(directory / "bench/ALLAML.mat")
    return scale(table["X"].astype(float)), table["Y"].ravel() - 1.0


def make_correlated(
    row_count: int, column_count: int, correlation: float = 0.7, support_size: int = 30
) -> Dataset:
    """Return regression data with autoregressive columns, `support_size` of which have a weight."""
    rng = np.random.default_rng(0)
    X = scale(signal.lfilter([1], [1, -correlation], rng.normal(size=(row_count, column_count)), axis=1))
    z = X[:, rng.choice(column_count, support_size, replace=False)] @ rng.normal(size=support_size)
    return X, z + rng.normal(scale=z.std() / 3, size=row_count)


def make_classes(row_count: int, column_count: int, informative_count: int) -> Dataset:
    X, y = make_classification(
        row_count, column_count, n_informative=informative_count, flip_y=0.02, random_state=0
    )
    return scale(X), y


def _make_friedman() -> Dataset:
    X, y = make_friedman1(15_000, noise=1.0, random_state=0)
    return scale(X), scale(y)


def _read_housing(directory: Path) -> Dataset:
    table = pd.read_csv(directory / "tables/california_housing.csv.gz").select_dtypes("number").dropna()
    return scale(table.drop(columns="median_house_value")), scale(table["median_house_value"])


READERS: dict[str, Callable[[Path], Dataset]] = {
    "heart_scale": lambda directory: _to_dense(_read_libsvm(directory / "libsvm/heart_scale")),
    "a9a": lambda directory: _read_libsvm(directory / "bench/a9a.gz"),
    "w8a": lambda directory: _read_libsvm(directory / "bench/w8a.gz"),
    "ijcnn1": lambda directory: _read_libsvm(directory / "bench/ijcnn1.trn.bz2"),
    "reuters": lambda directory: _read_libsvm(directory / "bench/reuters.trn.bz2"),
    "letter": lambda directory: _to_dense(_read_libsvm(directory / "bench/letter.scale.gz")),
    "magic04": lambda directory: _read_labelled_table(directory / "bench/magic04.data.gz", ","),
    "spam": lambda directory: _read_labelled_table(directory / "bench/spam.data.gz", r"\s+"),
    "USPS": lambda directory: _to_parity(_read_usps(directory)),
    "USPS digits": _read_usps,
    "riboflavin": _read_riboflavin,
    "leukemia": _read_leukemia,
    "housing": _read_housing,
    "friedman": lambda _: _make_friedman(),
    "8,000×600": lambda _: make_classes(8000, 600, 50),
    "500×10,000": lambda _: make_correlated(500, 10_000),
    "100,000×200": lambda _: make_correlated(100_000, 200),
    "500×40": lambda _: make_correlated(500, 40, support_size=8),
}


@cache
def load_dataset(name: str, directory: Path) -> Dataset:
    X, y = READERS[name](directory)
    return X if sparse.issparse(X) else np.ascontiguousarray(X), np.asarray(y, dtype=float)
