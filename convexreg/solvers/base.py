"""The contract between a solver and the driver."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.errors import UnsupportedError
from convexreg.penalties.combined import Component
from convexreg.problem.batch import BatchTask, ProblemBatch
from convexreg.problem.problem import Problem
from convexreg.problem.solution import Solution

# Operation counts are in multiply-adds at the speed of BLAS, of which about 1e10 take a second.
STEP_OVERHEAD = 1e6  # the interpreter's cost of one step
MEMORY_READ_COST = 10  # of one matrix entry in a pass that is bound by memory

SMALL_ROW_COUNT = 200
SMALL_PROBLEM_GAP = 1e-10


class CostLevel(IntEnum):
    """A solver's cost on a problem, relative to that of the other solvers."""

    LOW = 0
    NORMAL = 1
    HIGH = 2


class Cost(NamedTuple):
    """The result of `Solver.estimate_cost`.

    Attributes
    ----------
    level : CostLevel
        `solver="auto"` tries the solvers in order of increasing level.
    reason : str
        Why the level is not NORMAL, as a clause that starts with "it".
    """

    level: CostLevel = CostLevel.NORMAL
    reason: str = ""


class IterationState(NamedTuple):
    """The argument of a callback. Its arrays are copies, which the callback may keep.

    Attributes
    ----------
    iteration : int
        The number of iterations so far, this one included.
    coef : ndarray of shape (features,) or (features, outputs)
        The weights. With a kernel there is one for each row.
    intercept : float or ndarray of shape (outputs,)
    dual : ndarray of shape (rows,) or (rows, outputs), or None
        The dual variables, if the method maintains them.
    pair : tuple of two int, or None
        After a pair step of SMO, the two rows whose dual variables changed. Without a free intercept a
        step may change one variable only, and then both indices are its row.
    """

    iteration: int
    coef: Array
    intercept: FloatOrArray
    dual: Array | None = None
    pair: tuple[int, int] | None = None


class IterationMonitor:
    """Counts a solver's iterations and operations, and passes each iterate to a callback.

    Parameters
    ----------
    callback : callable, optional
        Called with an `IterationState` in the coordinates of `problem.data`.

    Attributes
    ----------
    count : int
        The iterations so far. If `callback` is None, a solver may add to it in place of calling `record`.
    operation_count : float
        An estimate of the work so far, in multiply-adds at the speed of BLAS.
    """

    def __init__(self, callback: Callable[[IterationState], object] | None = None) -> None:
        self.callback = callback
        self.count = 0
        self.operation_count = 0.0

    def record(
        self,
        coef: Array,
        intercept: FloatOrArray = 0.0,
        dual: Array | None = None,
        pair: tuple[int, int] | None = None,
    ) -> None:
        """Count one iteration, and call the callback. See `IterationState` for the parameters."""
        self.count += 1
        if self.callback is not None:
            intercept = intercept.copy() if getattr(intercept, "ndim", 0) else float(intercept)
            dual = None if dual is None else dual.copy()
            self.callback(IterationState(self.count, coef.copy(), intercept, dual, pair))

    def add_operations(self, multiply_adds: float = 0.0, entries_read: float = 0.0) -> None:
        """Count the work of one step.

        Parameters
        ----------
        multiply_adds : float
            The arithmetic of its matrix products and factorizations.
        entries_read : float
            The matrix entries that its matrix-vector products read.
        """
        self.operation_count += STEP_OVERHEAD + multiply_adds + MEMORY_READ_COST * entries_read


@dataclass(frozen=True)
class SolverOptions:
    """The accuracy, limits and starting point of one solve.

    Attributes
    ----------
    tol : float
        The relative duality gap that the certificate will require.
    deadline : float
        The value of `time.monotonic()` at which the user's `time_limit` ends.
    warm_start : Solution or None
        The solution of a similar problem on the same data.
    monitor : IterationMonitor
        Receives the iterations. `dataclasses.replace` shares it, so inner solves are counted too.
    max_operations : float
        The limit on `monitor.operation_count`. It is finite for a solver that follows a failed one.
    callback : callable or None
        The user's `callback` argument. Only the driver reads it; a solver calls `monitor.record`.
    start_time : float
        The value of `time.monotonic()` at which the solve began.
    """

    tol: float = 1e-6
    deadline: float = math.inf
    warm_start: Solution | None = None
    monitor: IterationMonitor = field(default_factory=IterationMonitor)
    max_operations: float = math.inf
    callback: Callable[[Any], object] | None = None
    start_time: float = field(default_factory=time.monotonic)

    @property
    def remaining_seconds(self) -> float:
        """The time until `deadline`, which is negative after it."""
        return self.deadline - time.monotonic()

    @property
    def is_expired(self) -> bool:
        """Whether `deadline` or `max_operations` is reached, so that the solver should yield and stop."""
        return time.monotonic() >= self.deadline or self.monitor.operation_count > self.max_operations


class Solver(ABC):
    """The base class of solvers.

    A subclass implements `iterate_solutions`, and declares what it supports beyond the defaults. It never
    grades its own solutions. An instance holds no state of a solve, because threads share it.

    Attributes
    ----------
    name : str
        The value of `Fit.solver`. The default is the name of the class.
    form : str or None
        The formulation that the method works on, as `compare` reports it.
    supported_components : Component
        The parts of `problem.penalty` that it supports. The default is the separable penalties and both
        balls, but not `Component.SPARSITY`, `Component.CUSTOM` or `Component.GENERAL`.
    supports_kernel, supports_offset, supports_multiple_outputs, supports_intercept_cost : bool
        Whether it supports `data.kernel`, `data.offset`, a nonempty `problem.output_shape`, and a nonzero
        `problem.intercept_cost`.
    supports_device : bool
        Whether it supports an X on a GPU. If False, it gets a copy on the host.
    requires_positive_budget : bool
        If True, the driver solves a ball with `budget=0` itself, by fitting the intercept.
    needs_polishing : bool
        Whether a solve of the KKT system on the active set may improve its solutions under a smooth loss.
    is_preferred_fallback : bool
        Whether `solver="auto"` tries it first after another solver has failed.
    default_time_limit : float
        The seconds after which it stops if the user gives no `time_limit`.
    """

    name: str
    form: str | None = "primal"
    supported_components: ClassVar[Component] = ~(Component.SPARSITY | Component.CUSTOM | Component.GENERAL)
    supports_kernel: ClassVar[bool] = False
    supports_offset: ClassVar[bool] = False
    supports_multiple_outputs: ClassVar[bool] = False
    supports_intercept_cost: ClassVar[bool] = False
    supports_device: ClassVar[bool] = False
    requires_positive_budget: ClassVar[bool] = False
    needs_polishing: ClassVar[bool] = False
    is_preferred_fallback: ClassVar[bool] = False
    default_time_limit: ClassVar[float] = math.inf

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def check_support(self, problem: Problem) -> str | None:
        """Return why the method cannot solve `problem`, mathematically or within memory, or None if it can.

        Speed is no reason: see `estimate_cost`. This implementation checks the declared attributes, and an
        override should call it.

        Returns
        -------
        str or None
            A clause that starts with "it", for error messages and `Fit.solver_log`.
        """
        if unsupported := problem.penalty.list_unsupported(self.supported_components):
            return f"it supports no {' or '.join(unsupported)}"
        if problem.data.kernel and not self.supports_kernel:
            return "it supports no kernel"
        if problem.data.offset is not None and not self.supports_offset:
            return "it supports no offset"
        if problem.output_shape and not self.supports_multiple_outputs:
            return "it supports one output only"
        if problem.intercept_cost and not self.supports_intercept_cost:
            return "it supports no linear cost on the intercept"
        return None

    def estimate_cost(self, problem: Problem) -> Cost:
        """Return whether the method is fast or slow on `problem`, relative to the other solvers.

        The planner calls this for every solver before `check_support`, so it must be cheap and must accept
        any problem. It may depend on the problem's size and values, but not on the clock.
        """
        return Cost()

    @abstractmethod
    def iterate_solutions(self, problem: Problem, options: SolverOptions) -> Iterator[Solution]:
        """Yield solutions of increasing accuracy, in the coordinates of `problem.data`.

        The driver requests the next one only if the certificate rejects the last, so the method needs no
        exact stopping rule. Call `options.monitor.record` after each iteration. Once `options.is_expired`,
        yield the current iterate and return. Under a loss that is not smooth, set `Solution.dual`.

        Parameters
        ----------
        problem : Problem
            One for which `check_support` returned None.
        options : SolverOptions
        """

    def plan_batch(self, batch: ProblemBatch, options: SolverOptions) -> list[BatchTask]:
        """Return independent tasks that solve members of `batch` faster than one at a time.

        Each task returns an iterable of `SolutionBatch`. The driver solves the members that no task returns,
        and those that the certificate rejects, by `iterate_solutions`. The default is no task.
        """
        return []

    def list_forms(self, problem: Problem) -> list[str | None]:
        """Return the forms of `problem` that `select_form` accepts. `compare` reports a row for each."""
        return [self.form]

    def select_form(self, form: str | None) -> Solver:
        """Return the solver that works on `form`, or on its default if that is None.

        Raises
        ------
        UnsupportedError
            If the method has no such form.
        """
        if form not in (None, self.form):
            raise UnsupportedError(f"solver={self.name!r} supports form={self.form!r} only; got {form=}.")
        return self


def get_target_gap(row_count: int, options: SolverOptions) -> float:
    """Return the relative gap at which an iterative solver stops: `options.tol`, or less on few rows."""
    return min(options.tol, SMALL_PROBLEM_GAP) if row_count <= SMALL_ROW_COUNT else options.tol
