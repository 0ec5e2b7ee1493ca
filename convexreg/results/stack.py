"""The fits of one model to several targets or two-class parts, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import overload

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.merging import merge_certificates
from convexreg.operators.kernel.explicit import FeatureMap
from convexreg.problem.data import Data
from convexreg.problem.model import Model
from convexreg.problem.solution import Solution
from convexreg.reductions.coordinates import convert_coef
from convexreg.reductions.targets import Decomposition
from convexreg.results.entries import (
    find_explicit_predictors,
    gather_certificates,
    gather_solutions,
    get_result,
    iterate_sources,
)
from convexreg.results.fit import Fit
from convexreg.results.outcome import SolverAttempt
from convexreg.results.predictor import Predictor


@dataclass(eq=False, repr=False)
class FitStack(Sequence[Fit]):
    """A sequence of fits, each of which is built when it is first read. It refers to no training data.

    Attributes
    ----------
    joint : Fit
        All members together: its predictor has a column and its `dual` a row for each. Its certificate has
        the sums of their objectives and bounds, and the worst of their gaps and conditions.
    """

    joint: Fit
    _entries: Array
    _classes: Array | None
    _total_weights: Array
    _fits: dict[int, Fit] = field(default_factory=dict)

    @classmethod
    def from_entries(cls, model: Model, targets: Decomposition, entries: Array) -> FitStack:
        """Stack the results `entries` of `model`, one for each of `targets`."""
        data, solution = targets.data, targets.invert(list(gather_solutions(entries)))
        dual = None
        if solution.dual is not None and not data.original_row_count:  # surrogate rows are not the user's
            dual = solution.dual.T
            if len(data.y) < data.input_row_count:
                dual = np.zeros((len(entries), data.input_row_count))
                dual[:, data.row_indices] = solution.dual.T
        predictor, support = build_joint_predictor(data, solution, entries)
        log = _summarize_solvers(entries)
        joint = Fit(
            model,
            merge_certificates(list(gather_certificates(entries))),
            ", ".join(attempt.solver for attempt in log),
            dual,
            data.classes,
            data.pipeline,
            predictor,
            support_row_indices=None if support is None else data.row_indices[support],
            solver_log=log,
            total_weight=data.total_weight,
            requires_offset=data.input_offset is not None,
        )
        return cls(joint, entries.copy(), targets.classes, targets.total_weights)

    @property
    def coef(self) -> Array | None:
        """The weights, shape (member_count, features); None with a kernel."""
        return None if self.joint.model.kernel else self.joint.predictor.coef.T.copy()

    @property
    def intercept(self) -> Array:
        """The intercepts, shape (member_count,)."""
        return self.joint.intercept

    @property
    def gaps(self) -> Array:
        """The relative duality gaps, shape (member_count,)."""
        return self._entries["gap"].copy()

    @property
    def iteration_counts(self) -> Array:
        """Each member's `iteration_count`, shape (member_count,)."""
        return self._entries["iteration_count"].copy()

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Fit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Fit]: ...
    def __getitem__(self, index: int | slice) -> Fit | list[Fit]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        index = range(len(self))[index]
        if index not in self._fits:
            self._fits[index] = self._build_fit(index)
        return self._fits[index]

    def __repr__(self) -> str:
        return f"<{len(self)} fits of {self.joint.model!r}>"

    def _build_fit(self, index: int) -> Fit:
        joint, result = self.joint, get_result(self._entries.item(index))
        predictor, support_row_indices = joint.predictor, joint.support_row_indices
        coef, rows = predictor.coef[:, index].copy(), predictor.rows
        if support_row_indices is not None:
            support = np.flatnonzero(coef)
            coef, rows, support_row_indices = coef[support], rows[support], support_row_indices[support]
        own_predictor = Predictor(coef, float(predictor.intercept[index]), predictor.kernel, rows)
        return replace(
            joint,
            certificate=result.certificate,
            solver=result.solver,
            dual=None if joint.dual is None else joint.dual[index],
            classes=None if self._classes is None else self._classes[index],
            predictor=own_predictor.to_device(predictor.device),
            support_row_indices=support_row_indices,
            solver_log=result.attempts,
            total_weight=float(self._total_weights[index]),
        )


def build_joint_predictor(data: Data, solution: Solution, entries: Array) -> tuple[Predictor, Array | None]:
    """Return a predictor with a column for each of `entries`, and the rows of `data` that it keeps, if any.

    `solution` is what `Decomposition.invert` returns for `entries`.
    """
    if not data.kernel:
        coef, intercept = convert_coef(data, solution.coef.T, solution.intercept)
        return Predictor(coef.T, intercept), None
    values, rows, members = solution.coef
    support = np.flatnonzero(np.bincount(rows, minlength=len(data.y)))
    support = support[data.y[support].argsort(kind="stable")]  # a tile of them then serves few class pairs
    positions, coef = np.empty(len(data.y), dtype=int), np.zeros((len(entries), len(support)))
    positions[support] = np.arange(len(support))
    coef[members, positions[rows]] = values
    coef, intercept = convert_coef(data, coef, solution.intercept)
    vectors = data.get_support_vectors(support)
    if not (explicit := find_explicit_predictors(entries)):
        return Predictor(coef.T, intercept, data.kernel, vectors).to_device(data.device), support
    # Some members were solved on the kernel's explicit features, so all are expressed in those.
    features = next(iter(explicit.values())).kernel
    assert isinstance(features, FeatureMap)
    coef = coef @ features(vectors)
    for index, member in explicit.items():
        coef[index], intercept[index] = member.coef, member.intercept
    return Predictor(coef.T, intercept, features), None


def _summarize_solvers(entries: Array) -> tuple[SolverAttempt, ...]:
    """Return one log entry for each solver that gave the solution of any member, in order of name."""
    indices_by_solver: dict[str, list[Array]] = {}
    for indices, source in iterate_sources(entries):
        indices_by_solver.setdefault(source.solver, []).append(indices)
    log = []
    for solver, index_arrays in sorted(indices_by_solver.items()):
        members = entries[np.concatenate(index_arrays)]
        outcome = "optimal" if members["is_certified"].all() else "failed"
        reason = f"it solved {len(members)} of {len(entries)} problems"
        gap, iteration_count = float(members["gap"].max()), int(members["iteration_count"].sum())
        log.append(SolverAttempt(solver, outcome, reason, gap, iteration_count))
    return tuple(log)
