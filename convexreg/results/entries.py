"""Arrays of results, in which the members of a chunk stay array rows until one of them is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.certificate.result import Certificate
from convexreg.certificate.verdict import CertificateBatch
from convexreg.problem.batch import BatchIndex, SolutionBatch
from convexreg.problem.data import Data
from convexreg.problem.grouping import group_indices
from convexreg.results.outcome import SolveResult
from convexreg.results.predictor import Predictor

# `source` is a SolveResult, a GradedChunk in which the member has `position`, or None if it has no solution.
ENTRY_DTYPE = np.dtype(
    [("source", object), ("position", int), ("gap", float), ("is_certified", bool), ("iteration_count", int)]
)


@dataclass(frozen=True, eq=False)
class GradedChunk:
    """The solutions that one solver gave for some members of a batch, and their certificates."""

    solutions: SolutionBatch
    certificates: CertificateBatch
    solver: str


def create_entries(shape: tuple[int, ...]) -> Array:
    """Return the entries of members that have no solution yet."""
    return np.full(shape, np.array((None, 0, np.inf, False, 0), ENTRY_DTYPE))


def to_entries(source: GradedChunk | SolveResult) -> Array:
    """Return an entry for each member of a chunk, or the entry of a single result."""
    if isinstance(source, SolveResult):
        certificate = source.certificate
        return np.array((source, 0, certificate.gap, certificate.ok, source.iteration_count), ENTRY_DTYPE)
    entries = np.empty(len(source.solutions), ENTRY_DTYPE)
    entries["source"], entries["position"] = source, np.arange(len(entries))
    entries["gap"], entries["is_certified"] = source.certificates.gap, source.certificates.ok
    entries["iteration_count"] = source.solutions.iteration_count
    return entries


def get_result(entry: tuple[Any, ...]) -> SolveResult:
    """Return the result of one entry, given as a tuple of its fields."""
    source, position, _, _, iteration_count = entry
    if isinstance(source, SolveResult):
        return source
    solution, certificate = source.solutions[position], source.certificates[position]
    return SolveResult(solution, certificate, source.solver, iteration_count=iteration_count)


def iterate_sources(entries: Array) -> Iterator[tuple[Array, GradedChunk | SolveResult]]:
    """Yield the indices of the entries that have each source, and that source."""
    sources = entries["source"].tolist()
    if len(set(map(id, sources))) == 1:  # the usual case for many targets, without a loop in Python
        yield np.arange(len(sources)), sources[0]
        return
    for indices in group_indices(sources, id):
        yield np.array(indices), sources[indices[0]]


def gather_solutions(entries: Array) -> Iterator[SolutionBatch]:
    """Yield the solutions of each source, with their indices in `entries` as `index.targets`."""
    for indices, source in iterate_sources(entries):
        if isinstance(source, SolveResult):
            yield SolutionBatch.from_solutions(BatchIndex(indices), [source.solution])
        else:
            yield source.solutions.take(BatchIndex(indices), entries["position"][indices])


def stack_coefs(entries: Array, data: Data) -> tuple[Array, Array]:
    """Return the weights and the intercepts of `entries`, whose problems all have the shapes of `data`."""
    chunks = list(gather_solutions(entries))
    if len(chunks) == 1:
        return chunks[0].coef, chunks[0].intercept
    coef, intercept = np.empty((len(entries), *data.coef_shape)), np.empty((len(entries), *data.output_shape))
    for chunk in chunks:
        coef[chunk.index.targets], intercept[chunk.index.targets] = chunk.coef, chunk.intercept
    return coef, intercept


def gather_certificates(entries: Array) -> Iterator[Certificate | CertificateBatch]:
    """Yield the certificates of each source."""
    for indices, source in iterate_sources(entries):
        if isinstance(source, SolveResult):
            yield source.certificate
        elif len(indices) == len(source.solutions):
            yield source.certificates
        else:
            yield source.certificates.take(entries["position"][indices])


def find_explicit_predictors(entries: Array) -> dict[int, Predictor]:
    """Return, by index, the predictors of the entries that were solved on a kernel's explicit features."""
    return {
        int(indices[0]): source.explicit
        for indices, source in iterate_sources(entries)
        if isinstance(source, SolveResult) and source.explicit is not None
    }
