"""The exceptions of convexreg."""

from typing import Any


class ConvexregError(Exception):
    """The base class of all the exceptions that convexreg raises."""


class InputError(ConvexregError, ValueError):
    """The model, the data or an option is invalid."""


class UnsupportedError(InputError):
    """The chosen solver or form does not support this problem."""


class NoSolutionError(InputError):
    """The problem has no minimizer: its constraints are infeasible, or its weights diverge."""


class SolverError(InputError):
    """The user's own solver raised an exception, or returned a malformed solution."""


class NotCertifiedError(ConvexregError):
    """No solution passed the certificate.

    Attributes
    ----------
    fit : Fit or None
        The best solution that was found.
    """

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class DeviceMemoryError(ConvexregError, MemoryError):
    """The GPU has too little free memory for the data."""
