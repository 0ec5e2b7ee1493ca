"""The fit of a two-class model to more than two classes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from convexreg._utils.arrays import Array
from convexreg.results.fit import Fit
from convexreg.results.stack import FitStack


@dataclass(eq=False, repr=False)
class MulticlassFit(Fit):
    """A fit that consists of two-class fits.

    `coef`, `intercept` and `dual` have a row, and the scores a column, for each part. The certificate has the
    sums of the parts' objectives and bounds, and the worst of their gaps and conditions.

    Attributes
    ----------
    parts : sequence of Fit
        One against one for an SVM, in lexicographic order of the pairs; otherwise one against the rest.
    """

    parts: Sequence[Fit]

    @classmethod
    def from_parts(cls, parts: FitStack) -> Self:
        """Return the fit of all `parts` together, without building any of them."""
        return cls(**{field.name: getattr(parts.joint, field.name) for field in fields(Fit)}, parts=parts)

    @property
    def coef(self) -> Array | None:
        """The weights, shape (parts, features); None with a kernel."""
        return None if self.model.kernel else self.predictor.coef.T.copy()

    @property
    def lam(self) -> float | None:
        """The parts' lam, or None if a ball gives them different multipliers."""
        if not any(term.multiplier_key for term in self.model.regularizers):
            return super().lam
        values = {part.lam for part in self.parts}
        return values.pop() if len(values) == 1 else None
