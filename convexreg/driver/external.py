"""Call the user's own solvers, and validate the arrays of solutions that come from outside the package."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.errors import InputError, NoSolutionError, SolverError, UnsupportedError
from convexreg.problem.dataset import read_floats, require_column_order, require_finite
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import UserCoordinates, UserProblem
from convexreg.solvers.base import Solver, SolverOptions


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name by which results refer to a solver function, which may be a `functools.partial`."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def call_solver_function(function: Callable[[UserProblem], Solution], problem: Problem) -> Solution:
    """Return the function's solution in the coordinates of `problem.data`, or raise SolverError."""
    name, user_problem = get_function_name(function), UserCoordinates(problem).apply()
    with _translate_exceptions(name):
        solution = function(user_problem)
    with _translate_invalid_solution(name):
        _check_type(solution)
        return read_user_solution(problem, solution.coef, solution.intercept, solution.dual)


def iterate_checked_solutions(solver: Solver, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
    """Yield the solutions of the user's Solver, or raise SolverError."""
    data = problem.data
    with _translate_exceptions(solver.name):
        for solution in solver.iterate_solutions(problem, options):
            with _translate_invalid_solution(solver.name):
                _check_type(solution)
                checked = replace(
                    solution,
                    coef=read_array(solution.coef, "coef", data.coef_shape),
                    intercept=read_array(solution.intercept, "intercept", data.output_shape),
                    dual=None
                    if solution.dual is None
                    else read_array(solution.dual, "dual", data.score_shape),
                )
            yield checked


def read_user_solution(problem: Problem, coef: Any, intercept: Any, dual: Any) -> Solution:
    """Return a solution in the user's units in the coordinates of `problem.data`.

    Values per row are for the rows of positive weight. `intercept`, and one of the others, may be None.
    """
    data = problem.data
    if coef is None and dual is None:
        raise InputError("A solution requires `coef` or `dual`; got coef=None and dual=None.")
    if coef is not None and data.kernel:
        coef = read_array(coef, "With a kernel, coef (a weight per row)", data.coef_shape)
    elif coef is not None:
        if hasattr(coef, "iloc"):
            labels = coef.axes[0 if data.output_shape else -1]
            require_column_order([*map(str, labels)], data.pipeline.input_names, "coef")
        coef = read_array(coef, "coef", (data.layout.column_count, *data.output_shape))
    if intercept is not None:
        intercept = read_array(intercept, "intercept", data.output_shape)
    if dual is not None:
        dual = read_array(dual, "dual", data.score_shape)
    return UserCoordinates(problem).invert(Solution(coef, intercept, dual))


def read_array(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    """Return a finite float64 copy of `values` with that shape, or a float if the shape is ().

    Axes of length 1 are ignored, and a single 0 is the intercept of any number of outputs.
    """
    array: Array = read_floats(values.toarray() if hasattr(values, "toarray") else values, name)
    if name == "intercept" and array.size == 1 and not array.any():
        array = np.zeros(shape)
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise InputError(
            f"{name} has {array.size} values in the shape {array.shape}, but the problem requires {shape}."
        )
    require_finite(array.ravel(), name)
    return array.reshape(shape).copy() if shape else array.item()


def _check_type(solution: object) -> None:
    if not isinstance(solution, Solution):
        raise InputError(f"Expected Solution(coef=, intercept=, dual=); got {type(solution).__name__}.")


@contextmanager
def _translate_exceptions(name: str) -> Iterator[None]:
    try:
        yield
    except (SolverError, UnsupportedError, NoSolutionError, MemoryError):
        raise
    except NotImplementedError as error:
        raise UnsupportedError(f"solver={name} does not support this problem. {error}".strip()) from error
    except Exception as error:
        raise SolverError(f"solver={name} raised {type(error).__name__}: {error}") from error


@contextmanager
def _translate_invalid_solution(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SolverError(f"solver={name} returned an invalid solution. {error}") from None
