"""Polynomial features."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from convexreg._utils.arrays import Array, Matrix, check_dense_size
from convexreg._utils.parameters import validate_integer
from convexreg.errors import InputError
from convexreg.operators.design import as_operator
from convexreg.preprocessing.base import FeatureStep
from convexreg.preprocessing.scaling import (
    FLOAT64_NOISE,
    AffineTransformer,
    compute_moments,
    find_noise_columns,
)


@dataclass(frozen=True, eq=False)
class PolynomialBasis:
    """Products of one polynomial per column, of total degree 1 to `degree`, the lowest degree first."""

    degree: int
    legendre_range: AffineTransformer | None = (
        None  # maps each column's domain to [−1, 1]; None gives plain powers
    )

    def _list_exponents(self, column_count: int) -> list[Counter[int]]:
        degrees = range(1, self.degree + 1)
        return [
            Counter(term) for d in degrees for term in combinations_with_replacement(range(column_count), d)
        ]

    def transform(self, X: Matrix) -> Array:
        row_count, column_count = X.shape
        check_dense_size(
            row_count, math.comb(column_count + self.degree, column_count) - 1, f"Degree {self.degree}"
        )
        values = as_operator(X).to_dense()
        with np.errstate(over="ignore", invalid="ignore"):  # the caller reports what is not finite
            if self.legendre_range is None:
                basis: Array = values[..., None] ** np.arange(self.degree + 1)
            else:
                basis = np.polynomial.legendre.legvander(self.legendre_range.transform(values), self.degree)
            terms = self._list_exponents(column_count)
            return np.column_stack([math.prod(basis[:, j, k] for j, k in term.items()) for term in terms])

    def get_feature_names_out(self, names: list[str]) -> list[str]:
        def format_factor(name: str, power: int) -> str:
            if self.legendre_range is not None:
                return f"L{power}({name})"
            return f"{name}^{power}" if power > 1 else name

        return [
            "·".join(format_factor(names[j], k) for j, k in term.items())
            for term in self._list_exponents(len(names))
        ]


@dataclass(frozen=True, repr=False)
class PolynomialExpansion(FeatureStep):
    degree: int

    def __post_init__(self) -> None:
        self._set_fields(degree=validate_integer(self.degree, f"{type(self).__name__}'s degree", 1))

    def get_complexity_parameters(self) -> dict[str, float]:
        return {"degree": self.degree}


class Monomials(PolynomialExpansion):
    """All products of the columns up to a total degree. The constant is left to the intercept.

    Parameters
    ----------
    degree : int
        At least 1.
    """

    is_stateless = True

    def fit_transformer(self, X: Matrix, sample_weight: Array) -> PolynomialBasis:
        return PolynomialBasis(self.degree)


@dataclass(frozen=True, repr=False)
class Legendre(PolynomialExpansion):
    """Like `Monomials`, in Legendre polynomials.

    Parameters
    ----------
    degree : int
        At least 1.
    domain : (low, high), optional
        The interval that is mapped to [−1, 1]. By default a column that lies within [−1, 1] is not scaled,
        and any other has its training range mapped.
    """

    domain: tuple[float, float] | None = None
    rescales_columns = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.domain is None:
            return
        try:
            low, high = np.asarray(self.domain, dtype=float).tolist()
            is_valid = 0 < high - low < math.inf
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(
                f"Legendre's domain must be two finite numbers, low < high, not {self.domain!r}."
            )
        self._set_fields(domain=(low, high))

    def fit_transformer(self, X: Matrix, sample_weight: Array) -> PolynomialBasis:
        if self.domain is not None:
            low, high = (np.full(X.shape[1], end) for end in self.domain)
            return PolynomialBasis(self.degree, AffineTransformer((low + high) / 2, (high - low) / 2))
        values = as_operator(X).to_dense()
        low, high = values.min(axis=0), values.max(axis=0)
        is_inside = np.maximum(-low, high) <= 1 + FLOAT64_NOISE
        mean, deviation = compute_moments(X, sample_weight)
        is_constant = (low == high) | find_noise_columns(X, mean, deviation)
        center = np.select([is_inside, is_constant], [0.0, mean], (low + high) / 2)
        radius = np.select([is_inside, is_constant], [1.0, np.abs(mean)], (high - low) / 2)
        return PolynomialBasis(self.degree, AffineTransformer(center, radius))
