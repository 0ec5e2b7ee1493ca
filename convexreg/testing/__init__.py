"""Conformance checks for a user's own solvers, losses and penalties, to call from a test suite."""

from convexreg.testing.losses import check_loss
from convexreg.testing.penalties import check_penalty
from convexreg.testing.solvers import check_solver

__all__ = ["check_loss", "check_penalty", "check_solver"]
