"""Plots of solved problems. Each function draws on `ax`, or on a new pyplot figure, and returns the axes.

A function that does not apply to its arguments raises UnsupportedError with the reason.
"""

from convexreg.plot.bars import solvers, weights
from convexreg.plot.convergence import smo
from convexreg.plot.geometry import ball
from convexreg.plot.margins import boundary, slackness
from convexreg.plot.paths import budget, coefficients, tradeoff
from convexreg.plot.selections import heat_map, validation

__all__ = [
    "ball",
    "boundary",
    "budget",
    "coefficients",
    "heat_map",
    "slackness",
    "smo",
    "solvers",
    "tradeoff",
    "validation",
    "weights",
]
