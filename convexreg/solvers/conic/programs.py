"""The cvxpy solvers on a general conic program."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.conic.program import ConicProgram
from convexreg.solvers.base import SolverOptions
from convexreg.solvers.conic.backends import (
    FINEST_ACCURACY,
    call_backend,
    check_backend_support,
    count_iterations,
    get_initial_accuracy,
    run_backend,
)


def check_program_support(name: str, program: ConicProgram) -> str | None:
    """Return why the cvxpy solver `name` cannot take `program`, or None if it can."""
    return None if name == "clarabel" else check_backend_support(name, program.to_cvxpy()[0])


def iterate_points(name: str, program: ConicProgram, options: SolverOptions) -> Iterator[tuple[Array, Array]]:
    """Yield pairs of a primal point and the rows' multipliers, of increasing accuracy.

    At each accuracy the program is solved as it is, and then normalized: on large numbers a solver may
    mistake it for an infeasible one.
    """
    run: Any = _run_clarabel if name == "clarabel" else partial(_run_other, name)
    for accuracy in dict.fromkeys([max(get_initial_accuracy(options.tol), FINEST_ACCURACY), FINEST_ACCURACY]):
        for scaled, x_unit, z_unit in (program, 1.0, 1.0), program.normalize():
            points = run(scaled, accuracy, options)
            if points and all(np.isfinite(each).all() for each in points):
                yield x_unit * points[0], z_unit * points[1]
            if options.is_expired:
                return


def _run_clarabel(
    program: ConicProgram, accuracy: float, options: SolverOptions
) -> tuple[Array, Array] | None:
    entry_count = program.A.nnz + program.P.nnz
    if (result := call_backend("clarabel", program.call_clarabel, entry_count, accuracy, options)) is None:
        return None
    count_iterations("clarabel", max(result.iterations, 1), entry_count, options)
    return np.array(result.x), np.array(result.z)


def _run_other(
    name: str, program: ConicProgram, accuracy: float, options: SolverOptions
) -> tuple[Array, Array] | None:
    problem, x, constraints = program.to_cvxpy()
    if not run_backend(name, problem, accuracy, options) or x.value is None:
        return None
    multipliers = constraints.read_multipliers()
    return None if multipliers is None else (x.value, multipliers)
