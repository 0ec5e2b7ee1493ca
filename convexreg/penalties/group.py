"""The group lasso penalty."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.parameters import NamedValues, validate_float
from convexreg.errors import InputError
from convexreg.penalties.base import NormPenalty
from convexreg.penalties.layout import CoefLayout

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class GroupL1(NormPenalty):
    """lam·Σ f_g·‖w_g‖₂, which sets whole groups of weights to 0. With `L1` it is the sparse group lasso.

    With several outputs, a group holds its columns' weights for all of them. A penalized intercept is a
    group of its own, with a factor of 1.

    Parameters
    ----------
    lam : float
        The strength, at least 0.
    groups : sequence of shape (features,), optional
        A label for each column, all numbers or all text. By default each column is a group.
    factors : float, mapping or sequence of shape (groups,), optional
        Each f_g, by label or in the order of the sorted labels. 0 leaves a group unpenalized. The default
        is the square root of the group's number of columns.
    """

    groups: Any = None
    factors: Any = None
    _mask_shape: ClassVar[tuple[int, ...]] = (-1,)  # `bind` gives it an axis for several outputs

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups is not None:
            self._set_fields(groups=_validate_groups(self.groups))
        if self.factors is not None:
            self._set_fields(factors=_validate_factors(self.factors, self.groups))

    def format_formula(self) -> tuple[str, str]:
        return f"{self.lam:g}·Σ f_g‖w_g‖₂", ""

    def bind(self, layout: CoefLayout) -> GroupL1:
        term = replace(self, groups=range(layout.column_count)) if self.groups is None else copy(self)
        if len(term.groups) != layout.column_count:
            raise InputError(
                f"GroupL1's groups has {len(term.groups)} labels for {layout.column_count} feature columns."
            )
        if layout.has_penalized_intercept:
            groups, factors = np.append(term._indices, len(term._factors)), np.append(term._factors, 1.0)
            term = GroupL1(self.lam, groups, factors)
        term._set_fields(_mask_shape=(-1, 1) if layout.output_shape else (-1,))
        return term

    def get_unpenalized_mask(self) -> Array | None:
        return None if self._factors.all() else (self._factors == 0)[self._indices].reshape(self._mask_shape)

    def compute_norm(self, w: Array) -> float:
        return float(self._factors @ self._compute_group_norms(w))

    def compute_dual_norm(self, v: Array) -> float:
        is_penalized = self._factors > 0
        return float(
            (self._compute_group_norms(v)[is_penalized] / self._factors[is_penalized]).max(initial=0)
        )

    def compute_norm_prox(self, x: Array, threshold: float) -> Array:
        return (x.T * self._compute_shrinkage(x, threshold)[0][self._indices]).T

    def compute_prox_jacobian(self, x: Array, step: float) -> Matrix:
        """Return c·I + (1 − c)·x̂x̂ᵀ for each group that is shrunk by a factor c > 0, with x̂ = x/‖x‖."""
        shrinkage, norms = self._compute_shrinkage(x, step * self.lam)
        groups = np.repeat(self._indices, x.size // len(x))
        active = np.flatnonzero((shrinkage * norms)[groups])
        values = x.ravel()[active] / norms[groups[active]] * np.sqrt(1 - shrinkage[groups[active]])
        directions = sparse.csr_array((values, (active, groups[active])), shape=(x.size, len(norms)))
        return sparse.diags_array(shrinkage[groups], format="csr") + directions @ directions.T

    def norm_to_cvxpy(self, w: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        order, sizes = self._indices.argsort(kind="stable"), np.bincount(self._indices)
        terms = []
        max_listed_groups = 12  # more atoms would be slow to compile, and too long to read
        if len(sizes) <= max_listed_groups:
            for columns, factor in zip(np.split(order, sizes.cumsum()[:-1]), self._factors, strict=True):
                first, last = int(columns[0]), int(columns[-1])
                weights = w[first : last + 1] if last - first < len(columns) else w[columns]
                terms.append(factor * cp.norm(weights, 2 if w.ndim == 1 else "fro"))
            return cp.sum(terms)
        for size in np.unique(sizes):  # one atom for all the groups of a size
            weights = w[order[sizes[self._indices[order]] == size]]
            rows = cp.reshape(weights, (np.count_nonzero(sizes == size), -1), order="C")
            terms.append(self._factors[sizes == size] @ cp.norm(rows, 2, axis=1))
        return cp.sum(terms)

    @cached_property
    def _indices(self) -> Array:
        """Each column's index among the sorted labels."""
        return np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def _factors(self) -> Array:
        sizes = np.bincount(self._indices)
        return np.sqrt(sizes) if self.factors is None else np.broadcast_to(self.factors, len(sizes))

    def _compute_group_norms(self, w: Array) -> Array:
        scale = np.abs(w).max() or 1.0  # avoids underflow of the squares
        return scale * np.sqrt(np.bincount(self._indices, ((w / scale) ** 2).reshape(len(w), -1).sum(axis=1)))

    def _compute_shrinkage(self, x: Array, threshold: float) -> tuple[Array, Array]:
        """Return the factor by which the proximal operator multiplies each group, and the groups' norms."""
        norms, thresholds = self._compute_group_norms(x), threshold * self._factors
        shrinkage = np.maximum(norms - thresholds, 0.0) / np.where(norms > 0, norms, 1.0)
        return np.where(thresholds > 0, shrinkage, 1.0), norms


def _validate_groups(groups: Any) -> tuple[Any, ...]:
    labels = np.asarray(groups, dtype=object)
    is_text = all(isinstance(label, str) for label in labels.flat)
    is_numeric = all(isinstance(label, Real | np.bool_) and label == label for label in labels.flat)
    if labels.ndim != 1 or not labels.size or not (is_text or is_numeric):
        raise InputError(
            "GroupL1's groups must hold one label for each column, all numbers or all text, such as "
            "[0, 0, 1, 1, 2]."
        )
    values = np.array(labels.tolist())
    if not hasattr(groups, "iloc"):
        return tuple(values.tolist())
    named = NamedValues(values.tolist())
    named.names = [*map(str, groups.index)]
    return named


def _validate_factors(factors: Any, groups: tuple[Any, ...] | None) -> float | tuple[float, ...]:
    name = "Each of GroupL1's factors"
    if np.isscalar(factors):
        return validate_float(factors, name)
    labels = None if groups is None else sorted(set(groups))
    if labels is not None and (isinstance(factors, Mapping) or hasattr(factors, "iloc")):
        if missing := [label for label in labels if label not in factors]:
            raise InputError(f"GroupL1's factors has no entry for the group {missing[0]!r}.")
        factors = [factors[label] for label in labels]
    if isinstance(factors, Mapping) or np.ndim(factors) != 1:
        raise InputError("GroupL1's factors must be a number, a sequence, or with `groups` a mapping.")
    if labels is not None and len(factors) != len(labels):
        raise InputError(f"GroupL1's factors has {len(factors)} entries for {len(labels)} groups.")
    return tuple(validate_float(factor, name) for factor in factors)
