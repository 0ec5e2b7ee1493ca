"""Assertions of the identities that a term's methods must satisfy, with messages that name the methods."""

from typing import Any

import numpy as np

TOLERANCE = 1e-6  # relative to the magnitudes of the terms that an identity adds up


def assert_at_most(left: Any, right: Any, magnitude: Any, message: str, tolerance: float = TOLERANCE) -> None:
    """Raise AssertionError with `message` unless left ≤ right + tolerance·magnitude in every entry."""
    left, right, magnitude = np.broadcast_arrays(left, right, magnitude)
    is_valid = (left <= right) | (left <= right + tolerance * np.nan_to_num(magnitude, posinf=0.0))
    if not is_valid.all():
        index = np.argmin(is_valid)
        raise AssertionError(f"{message}: got {left.flat[index]:.9g} against {right.flat[index]:.9g}.")


def assert_equal(left: Any, right: Any, magnitude: Any, message: str, tolerance: float = TOLERANCE) -> None:
    """Raise AssertionError with `message` unless |left − right| ≤ tolerance·magnitude in every entry."""
    assert_at_most(left, right, magnitude, message, tolerance)
    assert_at_most(right, left, magnitude, message, tolerance)


def assert_convex_scalar(expression: Any) -> None:
    """Raise AssertionError unless the result of a `to_cvxpy` is a convex scalar expression."""
    import cvxpy as cp

    if not (isinstance(expression, cp.Expression) and expression.is_scalar() and expression.is_convex()):
        raise AssertionError(
            f"to_cvxpy must return a scalar that is convex by cvxpy's rules, not {expression!r}."
        )
