"""Validate the options that the public functions share."""

import math
import time

from convexreg._utils.parameters import validate_float
from convexreg.errors import InputError
from convexreg.solvers.base import SolverOptions


def build_solver_options(tol: float, time_limit: float | None = None) -> SolverOptions:
    """Return validated options, with a deadline `time_limit` seconds from now."""
    if validate_float(tol, "tol", positive=True) >= 1:
        raise InputError(f"tol is a relative gap and must be below 1, not {tol:g}.")
    if time_limit is None:
        return SolverOptions(tol, math.inf)
    return SolverOptions(
        tol, time.monotonic() + validate_float(time_limit, "time_limit", allow_infinity=True)
    )
