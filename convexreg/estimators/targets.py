"""Least squares on each column of a 2-D y, with the results as arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.cuda import translate_memory_errors
from convexreg.driver.batch import solve_targets
from convexreg.driver.options import build_solver_options
from convexreg.driver.planner import SolverChoice
from convexreg.errors import InputError
from convexreg.problem.data import Data
from convexreg.problem.dataset import read_floats
from convexreg.problem.model import Model
from convexreg.problem.preparation import prepare_data, read_dataset
from convexreg.results.fit import Fit
from convexreg.results.stack import FitStack


class TargetFits(Sequence[Fit]):
    """The fit of each target, built when it is first read. Targets with equal models share a stack."""

    def __init__(self, stacks: list[FitStack], stack_indices: Array) -> None:
        self._stacks, self._stack_indices = stacks, stack_indices
        self._order = stack_indices.argsort(kind="stable").argsort()  # from the stacks' order to the targets'

    def __len__(self) -> int:
        return len(self._stack_indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[target] for target in range(len(self))[index]]
        stack_index = self._stack_indices[index]
        return self._stacks[stack_index][np.count_nonzero(self._stack_indices[:index] == stack_index)]

    def __repr__(self) -> str:
        return f"<fits of {len(self)} targets>"

    def gather(self, get_array: Callable[[FitStack], Any]) -> Array:
        """Return an array of the stacks whose first axis is their members, in the order of the targets."""
        arrays = [get_array(stack) for stack in self._stacks]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)[self._order]

    @property
    def solver(self) -> str:
        """The names of the solvers, separated by commas."""
        return ", ".join(dict.fromkeys(stack.joint.solver for stack in self._stacks))

    def get_worst_fit(self) -> Fit:
        """Return the fit with the largest gap."""
        return self[self.gather(lambda stack: stack.gaps).argmax()]


@translate_memory_errors()
def solve_each_target(
    build_model: Callable[[float], Model],
    alphas: Array,
    X: Any,
    Y: Array,
    sample_weight: Array | None,
    solver: SolverChoice,
    tol: float,
    data: Data | None = None,
) -> TargetFits:
    """Fit `build_model(alpha)` to each column of Y. `alphas` has one value, or one for each column.

    `data` is X as prepared for those models, if the caller has it.
    """
    Y = read_floats(Y, "y")
    check_alpha_count(alphas, Y.shape[1])
    distinct, stack_indices = np.unique(np.resize(alphas, Y.shape[1]), return_inverse=True)
    models, options = [build_model(alpha) for alpha in distinct.tolist()], build_solver_options(tol)
    data = data or prepare_data(models[0], read_dataset(models, X, Y[:, 0], sample_weight))
    groups = [Y] if len(models) == 1 else [Y[:, stack_indices == index] for index in range(len(models))]
    stacks = [
        solve_targets(model, data, group, solver, options)
        for model, group in zip(models, groups, strict=True)
    ]
    return TargetFits(stacks, stack_indices)


def check_alpha_count(alphas: Array, target_count: int) -> None:
    if len(alphas) not in (1, target_count):
        raise InputError(f"alpha has {len(alphas)} values for {target_count} targets.")
