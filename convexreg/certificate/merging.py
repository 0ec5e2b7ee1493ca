"""One certificate from several. It passes only if all of them do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg.certificate.conditions import Condition
from convexreg.certificate.result import Certificate
from convexreg.certificate.verdict import CertificateBatch


@dataclass(eq=False)
class MaxResiduals:
    """The conditions of several certificates, each with its largest residual."""

    parts: Sequence[Certificate | CertificateBatch]

    def compute_conditions(self) -> dict[str, Condition]:
        conditions: dict[str, Condition] = {}
        for part in self.parts:
            for certificate in part if isinstance(part, CertificateBatch) else [part]:
                for name, condition in certificate.conditions.items():
                    conditions[name] = max(conditions.get(name, condition), condition)
        return conditions


def merge_certificates(parts: Sequence[Certificate | CertificateBatch]) -> Certificate:
    """Return the certificate of a sum of independent problems, such as the pairs of classes of an SVM.

    It has the sums of their objectives and bounds, and the verdict and the gap of the worst part.
    """
    parts = [part for part in parts if isinstance(part, Certificate) or len(part)]
    worst = max(map(_get_worst_entry, parts), key=lambda certificate: (not certificate.ok, certificate.gap))
    totals: dict[str, Any] = {
        name: float(sum(np.sum(getattr(part, name)) for part in parts))
        for name in ("primal", "dual", "loss_value")
    }
    max_violation = float(np.max([np.max(part.max_violation) for part in parts]))
    return replace(worst, evidence=MaxResiduals(parts), multipliers={}, max_violation=max_violation, **totals)


def _get_worst_entry(part: Certificate | CertificateBatch) -> Certificate:
    return part if isinstance(part, Certificate) else part[int(np.lexsort([part.gap, ~part.ok])[-1])]


def merge_clipped_certificate(unclipped: Certificate, clipped: Certificate) -> Certificate:
    """Combine a solution's certificates for a problem with outliers, and for it without their constant."""
    if clipped.ok and not unclipped.ok:
        return unclipped
    return replace(
        clipped,
        primal=unclipped.primal,
        dual=unclipped.dual,
        gap=max(clipped.gap, unclipped.gap),
        loss_value=unclipped.loss_value,
    )
