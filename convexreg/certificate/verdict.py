"""The relative duality gap and the verdict. No other module computes either."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from convexreg._utils.arrays import EPS, Array, FloatOrArray
from convexreg.certificate.conditions import Condition, EntryIndex, take_entries
from convexreg.certificate.kkt import KktEntry, KktInputs
from convexreg.certificate.result import Certificate

MIN_SCALE = 1e-300
ENTRY_FIELDS = "ok", "primal", "dual", "gap", "kernel_norm", "loss_value", "max_violation"
PROVEN_BASES = "duality", "search"


class ObjectiveBounds(NamedTuple):
    """Upper and lower bounds on the optimum. Each field has shape (batch,) or is a scalar.

    Attributes
    ----------
    primal, dual
        The solution's objective, and a lower bound on the optimum.
    size
        The objective's magnitude without its constants.
    floor
        The magnitude below which an objective is rounding error.
    """

    primal: FloatOrArray
    dual: FloatOrArray
    size: FloatOrArray
    floor: FloatOrArray

    @property
    @np.errstate(over="ignore", invalid="ignore")
    def gap(self) -> FloatOrArray:
        """|primal − dual| over max(size, floor). The rounding of the constants is added to the difference."""
        difference = abs(self.primal - self.dual)
        if self.size is not self.primal:
            difference = difference + EPS * abs(self.primal - self.size)
        return difference / np.maximum(self.size, np.maximum(self.floor, MIN_SCALE))


def compute_verdict(
    bounds: ObjectiveBounds, max_violation: FloatOrArray, tol: float, basis: str = "duality"
) -> tuple[FloatOrArray, Any]:
    """Return the relative gap and whether the solution passes. A NaN in any input fails it.

    Parameters
    ----------
    bounds : ObjectiveBounds
    max_violation : float or ndarray of shape (batch,)
        The largest residual of a decisive condition.
    tol : float
    basis : str
        See `Certificate`. With "none" there is no bound, and the conditions alone decide.

    Returns
    -------
    gap : float or ndarray of shape (batch,)
    ok : bool or ndarray of shape (batch,)
    """
    gap, is_feasible = bounds.gap, max_violation <= tol
    return gap, is_feasible if basis == "none" else is_feasible & (gap <= tol)


@dataclass(eq=False)
class CertificateBatch:
    """The certificates of a batch of solutions, as arrays. Indexing builds a `Certificate`.

    The arrays have shape (batch,), and a scalar applies to all entries. If all are scalars it describes
    one solution, and `to_certificate` converts it. It holds no reference to the training data.
    """

    primal: Any
    dual: Any
    gap: Any
    ok: Any
    tol: float
    max_violation: FloatOrArray = 0.0
    basis: str = "duality"
    evidence: KktInputs | dict[str, Condition] = field(default_factory=dict)
    multipliers: dict[str, FloatOrArray] = field(default_factory=dict)
    kernel_norm: FloatOrArray = 0.0
    loss_value: FloatOrArray = math.nan

    @classmethod
    def from_bounds(
        cls,
        bounds: ObjectiveBounds,
        tol: float,
        max_violation: FloatOrArray = 0.0,
        basis: str = "duality",
        **fields: Any,
    ) -> Self:
        """Apply `compute_verdict`. `fields` are the remaining attributes."""
        gap, ok = compute_verdict(bounds, max_violation, tol, basis)
        # A solution that is infeasible within tol may lie below the bound.
        dual = np.where(ok & (bounds.dual > bounds.primal), bounds.primal, bounds.dual)
        return cls(bounds.primal, dual, gap, ok, tol, max_violation, basis, **fields)

    def __len__(self) -> int:
        return len(self.gap)

    def __getitem__(self, index: int) -> Certificate:
        evidence = KktEntry(self.evidence, index) if isinstance(self.evidence, KktInputs) else self.evidence
        multipliers = {key: float(take_entries(values, index)) for key, values in self.multipliers.items()}
        return self._build_certificate(self._entries[index].tolist(), evidence, multipliers)

    def __iter__(self) -> Iterator[Certificate]:
        return (self[index] for index in range(len(self)))

    def take(self, index: EntryIndex) -> Self:
        """Return the entries at `index`."""
        return replace(
            self,
            evidence=self.evidence.take(index) if isinstance(self.evidence, KktInputs) else self.evidence,
            multipliers={key: take_entries(values, index) for key, values in self.multipliers.items()},
            **{name: take_entries(getattr(self, name), index) for name in ENTRY_FIELDS},
        )

    def to_certificate(self) -> Certificate:
        """Convert a batch without a batch axis."""
        values = [float(getattr(self, name)) for name in ENTRY_FIELDS]
        multipliers = {key: float(value) for key, value in self.multipliers.items()}
        return self._build_certificate(values, self.evidence, multipliers)

    @cached_property
    def _entries(self) -> Array:
        """The values of ENTRY_FIELDS, shape (batch, fields)."""
        entries = np.empty((len(self), len(ENTRY_FIELDS)))
        for column, name in enumerate(ENTRY_FIELDS):
            entries[:, column] = getattr(self, name)
        return entries

    def _build_certificate(
        self, values: list[float], evidence: Any, multipliers: dict[str, float]
    ) -> Certificate:
        ok, primal, dual, gap, kernel_norm, loss_value, max_violation = values
        verdict, tol, basis = _get_verdict_name(bool(ok), self.basis), self.tol, self.basis
        return Certificate(
            verdict,
            primal,
            dual,
            gap,
            tol,
            evidence,
            multipliers,
            basis,
            kernel_norm,
            loss_value,
            max_violation,
        )


def build_certificate(
    bounds: ObjectiveBounds,
    conditions: dict[str, Condition],
    tol: float,
    *,
    basis: str = "duality",
) -> Certificate:
    """Return the certificate of one solution whose bounds and conditions are already computed."""
    max_violation = np.max([each.residual for each in conditions.values() if each.is_decisive], initial=0.0)
    return CertificateBatch.from_bounds(
        bounds, tol, max_violation, basis, evidence=conditions
    ).to_certificate()


def weaken_certificate(certificate: Certificate, error: float, scale: float) -> Certificate:
    """Return the certificate with its bound lowered by `error`, and its gap raised by `error / scale`."""
    # `primal` and `dual` may hold a constant that would absorb `error`, so the gap is rebuilt without it.
    bounds = ObjectiveBounds(scale, scale - (certificate.gap * scale + error), scale, 0.0)
    gap, ok = compute_verdict(bounds, certificate.max_violation, certificate.tol, certificate.basis)
    verdict = _get_verdict_name(ok and certificate.ok, certificate.basis)
    return replace(certificate, verdict=verdict, dual=float(certificate.dual - error), gap=float(gap))


def _get_verdict_name(ok: bool, basis: str) -> str:
    if not ok:
        return "failed"
    return "optimal" if basis in PROVEN_BASES else "kkt"
