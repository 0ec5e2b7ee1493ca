"""The Certificate, as users read it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from convexreg._utils.arrays import EPS, Array
from convexreg.certificate.coef_error import bound_coef_errors
from convexreg.certificate.conditions import Condition
from convexreg.certificate.display import describe_certificate
from convexreg.certificate.kkt import KktEntry, KktInputs
from convexreg.display.html import render_blocks
from convexreg.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class ConditionSource(Protocol):
    """Computes a certificate's conditions on first use."""

    def compute_conditions(self) -> dict[str, Condition]: ...


@dataclass(eq=False)
class Certificate:
    """The proof that a solution is optimal, or the measure of how it fails.

    Attributes
    ----------
    verdict : {"optimal", "kkt", "failed"}
        "optimal" if the decisive conditions hold and gap ≤ tol. "kkt" if no lower bound is proven, but the
        optimality conditions hold to tol.
    primal : float
        The solution's objective.
    dual : float
        A lower bound on the objective of every feasible solution, unless `basis` is "residuals".
    gap : float
        |primal − dual|, relative to the objective's magnitude without its constants.
    tol : float
        The tolerance of the gap and of the decisive conditions.
    multipliers : dict of str to float
        Each ball's Lagrange multiplier by the ball's name, as the lam of the corresponding penalty.
    basis : {"duality", "search", "residuals", "none"}
        The source of `dual`: weak duality, branch and bound, the dual objective at a point that is feasible
        only to within its residuals, or none.
    """

    verdict: str
    primal: float
    dual: float
    gap: float
    tol: float
    evidence: ConditionSource | dict[str, Condition] = field(repr=False)
    multipliers: dict[str, float] = field(default_factory=dict)
    basis: str = "duality"
    kernel_norm: float = field(default=0.0, repr=False)  # wᵀw in a kernel's feature space
    loss_value: float = field(default=math.nan, repr=False)  # the loss's part of `primal`
    max_violation: float = field(default=math.nan, repr=False)  # the largest decisive residual

    @property
    def ok(self) -> bool:
        """Whether the verdict is "optimal" or "kkt"."""
        return self.verdict != "failed"

    @property
    def scale(self) -> float:
        """What `gap` is relative to, or |primal| if the certificate does not record that."""
        return abs(self.primal) if self.kkt_inputs is None else float(self.kkt_inputs.scale)

    @cached_property
    def kkt_inputs(self) -> KktInputs | None:
        """The vectors that `conditions` are computed from. None for a loaded or a merged certificate."""
        if isinstance(self.evidence, KktEntry):
            return self.evidence.extract()
        return self.evidence if isinstance(self.evidence, KktInputs) else None

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """Each KKT condition's residual, which is free of units, and the row or column of its maximum."""
        return self.evidence if isinstance(self.evidence, dict) else self.evidence.compute_conditions()

    @property
    def kkt(self) -> dict[str, float]:
        """Each KKT condition's residual."""
        return {name: condition.residual for name, condition in self.conditions.items()}

    @cached_property
    def coef_error(self) -> Array | None:
        """A bound on each weight's distance from the exact optimum, shaped like `Fit.coef`.

        It is inf where nothing is proven, and 0 for a weight that is proven to be 0. It is None with a
        kernel, and for a certificate without `kkt_inputs`.
        """
        inputs = self.kkt_inputs
        if inputs is None or (pipeline := inputs.dual.pipeline) is None:
            return None
        excess = math.inf
        if self.basis == "duality" and not inputs.penalty.has_max_nonzeros:
            # With outliers `gap` is that of a clipped problem, so the bounds themselves count too.
            excess = max(self.gap * self.scale, self.primal - self.dual + EPS * abs(self.primal))
        errors = bound_coef_errors(inputs, excess, self.max_violation).reshape(-1, *inputs.dual.output_shape)
        return errors[: len(pipeline.origin)]  # without a penalized intercept

    def table(self) -> pd.DataFrame:
        """Return each row's alpha, mu, xi, margin and position (outside, on or inside), for an SVM."""
        if self.kkt_inputs is None:
            raise InputError("This certificate keeps no rows. `certify` on the training data makes one.")
        return self.kkt_inputs.build_margin_table(self.tol)

    def summary(self) -> str:
        """Return the verdict in one line. A failure names the deciding condition, or else the largest."""
        if self.verdict == "kkt" and self.basis == "residuals":
            return (
                f"kkt: the optimality conditions and the gap {self.gap:.1e} hold to {self.tol:g}, but the "
                "dual value is not a proven bound"
            )
        if self.verdict == "kkt":
            return f"kkt: no finite bound is known, but the optimality conditions hold to {self.tol:g}"
        if self.ok:
            source = "; the bound comes from the search" if self.basis == "search" else ""
            return f"optimal: gap {self.gap:.1e} ≤ {self.tol:g}{source}"
        return "failed: " + "; ".join(self._list_failures())

    def _list_failures(self) -> list[str]:
        failures = []
        if self.basis != "none" and not self.gap <= self.tol:
            failures.append(f"gap {self.gap:.1e} > {self.tol:g}")
        violated = {name: each for name, each in self.conditions.items() if each.residual > self.tol}
        if violated:
            name = max(violated, key=lambda name: (violated[name].is_decisive, violated[name].residual))
            residual, location = violated[name]
            failures.append(f"{name} is off by {residual:.1e} {location}".strip())
        return failures

    def _repr_html_(self) -> str:
        return render_blocks(describe_certificate(self))

    def __str__(self) -> str:
        dual_label = "dual" if self.basis == "residuals" else "dual (lower bound)"
        width = max(map(len, [dual_label, *self.conditions]))
        lines = [self.summary(), f"  {'primal':{width}}  {self.primal:.12g}"]
        lines.append(f"  {dual_label:{width}}  {self.dual:.12g}")
        for name, condition in self.conditions.items():
            lines.append(f"  {name:{width}}  {condition.residual:.1e}  {condition.location}".rstrip())
        return "\n".join(lines)
