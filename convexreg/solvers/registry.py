"""The solvers by their `solver=` names."""

from functools import cache
from pkgutil import resolve_name

from convexreg.errors import InputError
from convexreg.solvers.base import Solver

# Among solvers of equal cost level, solver="auto" follows this order.
NATIVE_SOLVERS = {
    "ridge": "least_squares:LeastSquaresSolver",
    "subset": "branch_and_bound:BranchAndBoundSolver",
    "newton": "newton:NewtonSolver",
    "lasso": "active_set:ActiveSetSolver",
    "coordinate": "coordinate_descent:CoordinateDescentSolver",
    "smo": "smo:SmoSolver",
    "interior": "interior_point:InteriorPointSolver",
    "proximal": "proximal:ProximalSolver",
    "gradient": "gradient:GradientSolver",
}
NATIVE_SOLVER_NAMES = tuple(NATIVE_SOLVERS)
CONIC_SOLVER_NAMES = ("clarabel", "ecos", "osqp")


@cache
def get_solver(name: str) -> Solver:
    """Return the solver called `name`, or raise InputError if there is none."""
    if name in NATIVE_SOLVERS:
        return resolve_name(f"convexreg.solvers.{NATIVE_SOLVERS[name]}")()
    if name in CONIC_SOLVER_NAMES:
        return resolve_name("convexreg.solvers.conic:ConicSolver")(name)
    names = ["auto", *NATIVE_SOLVER_NAMES, *CONIC_SOLVER_NAMES]
    raise InputError(f"solver must be one of {names}, not {name!r}.")
