"""Kernels K(x, x′). A model without one is linear."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from convexreg._utils.parameters import FrozenParameters, validate_float, validate_integer
from convexreg.errors import InputError


class Kernel(FrozenParameters, ABC):
    """A positive semidefinite function K(x, x′) that replaces the inner product of two rows."""

    @abstractmethod
    def format_formula(self) -> str: ...


@dataclass(frozen=True, repr=False)
class RBF(Kernel):
    """The Gaussian kernel exp(−gamma·‖x − x′‖²).

    Parameters
    ----------
    gamma : float
        Positive.
    """

    gamma: float

    def __post_init__(self) -> None:
        self._set_fields(gamma=validate_float(self.gamma, "RBF's gamma", positive=True))

    def format_formula(self) -> str:
        return f"exp(−{self.gamma:g}·‖x − x′‖²)"


@dataclass(frozen=True, repr=False)
class Polynomial(Kernel):
    """The kernel (gamma·xᵀx′ + coef0)^degree.

    Parameters
    ----------
    degree : int
        At least 1.
    gamma : float, default 1
        Positive.
    coef0 : float, default 1
        Nonnegative.
    """

    degree: int
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.coef0, int | float) and self.coef0 < 0:
            raise InputError(f"A negative coef0 ({self.coef0:g}) makes the polynomial kernel indefinite.")
        self._set_fields(
            degree=validate_integer(self.degree, "Polynomial's degree", 1),
            gamma=validate_float(self.gamma, "Polynomial's gamma", positive=True),
            coef0=validate_float(self.coef0, "Polynomial's coef0"),
        )

    def format_formula(self) -> str:
        return f"({self.gamma:g}·xᵀx′ + {self.coef0:g})^{self.degree}"


@dataclass(frozen=True, repr=False)
class Precomputed(Kernel):
    """A kernel whose values are passed as X, with one column for each training row."""

    def format_formula(self) -> str:
        return "precomputed"
