"""The optimum of a small case in rational arithmetic, by trying every face of its objective.

On a face each row and each weight is either fixed at a kink or on one quadratic piece, so the conditions
for a minimum are linear. The best of their solutions is the optimum.
"""

import math
from copy import copy
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import convexreg as cr
from tests.soundness.textbook import Textbook, compute_losses

MAX_WORK = 60_000  # faces × rows × weights²

to_fractions = np.vectorize(lambda x: Fraction(*x.as_integer_ratio()) if abs(x) < math.inf else x, [object])


class Piece(NamedTuple):
    """A function of t that is slope·t + curvature·t²/2 + a constant, or else t = fixed_value."""

    slope: Any = 0
    curvature: Any = 0
    fixed_value: Any = None


def compute_optimum(textbook: Textbook) -> float | None:
    result = minimize_over_faces(textbook)
    return None if result is None else float(result[0])


def minimize_over_faces(textbook: Textbook) -> tuple[Any, np.ndarray | None] | None:
    """Return the optimum and its weights as fractions.

    It is None if the case is too large, or is not piecewise quadratic with rational numbers.
    """
    model, (n, p) = textbook.model, textbook.Z.shape
    is_supported = all(isinstance(t, cr.L1 | cr.L2 | cr.Bounds | cr.Sparsity) for t in model.regularizers)
    is_supported &= textbook.has_identity_link or isinstance(model.loss, cr.Hinge)
    if (
        model.kernel
        or model.features
        or textbook.output_shape
        or textbook.offset.any()
        or not is_supported
        or p > 8
    ):
        return None
    l1, l2, lower, upper = np.zeros(p), np.zeros(p), np.full(p, -math.inf), np.full(p, math.inf)
    max_nonzeros = p
    for term in model.regularizers:
        l1, l2 = (
            total + textbook.get_strengths(term) if isinstance(term, kind) else total
            for total, kind in ((l1, cr.L1), (l2, cr.L2))
        )
        lower, upper = textbook.get_limits(term) if isinstance(term, cr.Bounds) else (lower, upper)
        max_nonzeros = getattr(term, "k", max_nonzeros)
    l1, l2, lower, upper, y, s = map(to_fractions, (l1, l2, lower, upper, textbook.y, textbook.sample_weight))
    loss = copy(model.loss)
    vars(loss).update({name: to_fractions(value).item() for name, value in vars(loss).items()})
    rows = [_list_row_pieces(loss, target, weight) for target, weight in zip(y, s, strict=True)]
    weights = [
        _list_weight_pieces(*each, max_nonzeros < p) for each in zip(l1, l2, lower, upper, strict=True)
    ]
    if math.prod(map(len, rows + weights)) * n * (p + 1) ** 2 > MAX_WORK:
        return None
    Z = to_fractions(np.c_[textbook.Z, np.ones((n, int(textbook.has_free_intercept)))])
    terms, best = np.vstack([Z, np.eye(p, Z.shape[1], dtype=int)]), (math.inf, None)
    for face in product(*rows, *weights):
        w = _minimize_on_face(terms, face)
        w[:p] = np.minimum(np.maximum(w[:p], lower), upper)
        z = Z @ w
        if np.count_nonzero(w[:p]) <= max_nonzeros and not (model.has_hard_margin and (y * z < 1).any()):
            objective = s @ compute_losses(loss, y, z) + l1 @ abs(w[:p]) + l2 @ (w[:p] * w[:p])
            best = (objective, w[:p]) if objective < best[0] else best
    return best


def _list_row_pieces(loss: Any, y: Fraction, s: Fraction) -> list[Piece]:
    match loss:
        case cr.Squared():
            return [Piece(-2 * s * y, 2 * s)]
        case cr.Huber(delta=delta):
            return [Piece(-2 * s * y, 2 * s), Piece(2 * s * delta), Piece(-2 * s * delta)]
        case cr.Quantile(tau=tau):
            return [Piece(-s * tau), Piece(fixed_value=y), Piece(s * (1 - tau))]
        case cr.EpsilonInsensitive(epsilon=epsilon, C=C):
            return [
                Piece(-s * C),
                Piece(fixed_value=y - epsilon),
                Piece(),
                Piece(fixed_value=y + epsilon),
                Piece(s * C),
            ]
    feasible = [Piece(), Piece(fixed_value=y)]
    return feasible if math.inf == loss.C else [*feasible, Piece(-s * loss.C * y)]


def _list_weight_pieces(l1: Fraction, l2: Fraction, lower: Any, upper: Any, may_be_zero: bool) -> list[Piece]:
    fixed_values = {lower, upper} - {-math.inf, math.inf}
    if l1 or may_be_zero:
        fixed_values.add(0)
    return [Piece(slope, 2 * l2) for slope in {l1, -l1}] + [
        Piece(fixed_value=fixed_value) for fixed_value in fixed_values
    ]


def _minimize_on_face(terms: np.ndarray, face: tuple[Piece, ...]) -> np.ndarray:
    """Return a minimizer over w of the sum of the pieces, each a function of its row of `terms` times w."""
    slopes, curvatures, fixed_values = (np.array(each, dtype=object) for each in zip(*face, strict=True))
    is_fixed = np.array([fixed_value is not None for fixed_value in fixed_values])
    A, zeros = terms[is_fixed], np.zeros((is_fixed.sum(),) * 2, dtype=int)
    system = np.block(
        [
            [terms.T * curvatures @ terms, A.T, -(slopes @ terms)[:, None]],
            [A, zeros, fixed_values[is_fixed, None]],
        ]
    )
    return _eliminate(system + Fraction(0))[: terms.shape[1]]


def _eliminate(system: np.ndarray) -> np.ndarray:
    """Solve [M, b] by Gauss-Jordan elimination. An undetermined unknown is zero."""
    pivots: dict[int, int] = {}
    for column in range(len(system)):
        rows = [row for row in np.flatnonzero(system[:, column]) if row not in pivots.values()]
        if rows:
            pivots[column], pivot_row = rows[0], system[rows[0]] / system[rows[0], column]
            system = system - np.outer(system[:, column], pivot_row)
            system[rows[0]] = pivot_row
    return np.array([system[pivots[j], -1] if j in pivots else Fraction(0) for j in range(len(system))])


def solve_kernel_ridge(
    kernel: Any, X: np.ndarray, y: np.ndarray, s: np.ndarray, lam: float, intercept: str
) -> float:
    """Return the optimal objective in 150 digits, more than any cancellation of kernel values loses."""
    with localcontext(prec=150):
        rows, targets, weights = (np.vectorize(Decimal)(each.astype(float)) for each in (X, y, s))
        gamma, n = Decimal(kernel.gamma), len(y)
        if isinstance(kernel, cr.RBF):
            K = np.exp(-gamma * ((rows[:, None] - rows) ** 2).sum(axis=2))
        else:
            K = (gamma * (rows @ rows.T) + Decimal(kernel.coef0)) ** kernel.degree
        # Eliminating c from (K + λ/s)·c + b = y leaves yᵀA⁻¹y, yᵀA⁻¹1 and 1ᵀA⁻¹1 in the corner.
        M = np.full((n + 2, n + 2), Decimal(0))
        M[:n, :n] = K + int(intercept == "penalized") + np.diag(Decimal(lam) / weights)
        M[n, :n] = M[:n, n] = targets
        M[n + 1, :n] = M[:n, n + 1] = Decimal(1)
        for k in range(n):
            M[k + 1 :, k + 1 :] -= np.outer(M[k + 1 :, k] / M[k, k], M[k, k + 1 :])
        return float(-Decimal(lam) * (M[n, n] - (M[n, -1] ** 2 / M[-1, -1] if intercept == "free" else 0)))
