"""A problem for each family and seed. Even seeds have ordinary scales and strengths, and odd ones extreme.

The core family has the losses with an identity link and the built-in penalties. The extended family has
offsets, log links, several outputs and general penalties. Changing the order of a family's random draws
changes all of its problems.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

import convexreg as cr

FAMILIES = "core", "extended"
CONTAINERS: dict[str, Callable[[np.ndarray], Any]] = {
    "array": np.array,
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "list": np.ndarray.tolist,
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_matrix,
    "DataFrame": lambda X: pd.DataFrame(X).add_prefix("x"),
}
LABELS = (-1.0, 1.0), (0, 1), (False, True), ("no", "yes")


@dataclass(frozen=True)
class MaxNorm(cr.NormPenalty):
    """lam·max |wⱼ|: a general penalty that is defined outside the package."""

    def compute_norm(self, w: np.ndarray) -> float:
        return np.abs(w).max()

    def compute_dual_norm(self, v: np.ndarray) -> float:
        return np.abs(v).sum()

    def compute_norm_prox(self, x: np.ndarray, threshold: float) -> np.ndarray:
        magnitudes = np.sort(np.abs(x), axis=None)[::-1]
        limit = max(((magnitudes.cumsum() - threshold) / np.arange(1, x.size + 1)).max(), 0.0)
        return np.clip(x, -limit, limit)

    def norm_to_cvxpy(self, w: cp.Expression) -> cp.Expression:
        return cp.max(cp.abs(w))


@dataclass(frozen=True)
class Case:
    seed: int
    model: cr.Model
    X: np.ndarray  # for a precomputed kernel, the rows that it is the linear kernel of
    y: np.ndarray  # ±1 for two classes; class indices for the multinomial loss
    sample_weight: np.ndarray
    container: str
    variations: tuple[str, ...]
    offset: np.ndarray | None = None

    @property
    def is_extreme(self) -> bool:
        return self.seed % 2 == 1

    def get_arguments(self) -> dict[str, Any]:
        """Return the problem as a user would pass it."""
        X = self.X @ self.X.T if isinstance(self.model.kernel, cr.Precomputed) else self.X
        y = self.y
        if isinstance(self.model.loss, cr.Hinge | cr.Logistic | cr.SquaredHinge):
            y = np.array(LABELS[self.seed // 2 % 4])[(y > 0).astype(int)]
        return {
            "model": self.model,
            "X": CONTAINERS[self.container](X),
            "y": y,
            "sample_weight": None if (self.sample_weight == 1).all() else self.sample_weight,
            "offset": self.offset,
        }

    def __str__(self) -> str:
        return f"{self.model!r} on {'×'.join(map(str, self.X.shape))}, {', '.join(self.variations)}"


class Sampler:
    """The random choices of one case, and the names of the variations that were drawn."""

    def __init__(self, seed: int, rng: np.random.Generator) -> None:
        self.rng, self.is_extreme, self.variations = rng, seed % 2 == 1, []

    def choose(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def draw_variation(self, name: str, probability: float) -> bool:
        if is_drawn := self.rng.random() < probability:
            self.variations.append(name)
        return is_drawn

    def draw_scale(
        self, ordinary: tuple[int, int], extreme: tuple[int, int], count: int | None = None
    ) -> Any:
        """Return a log-uniform number between those powers of ten."""
        return 10 ** self.rng.uniform(*(extreme if self.is_extreme else ordinary), count)


def draw_case(seed: int, family: str = "core") -> Case:
    if family == "core":
        return _draw_core_case(seed, Sampler(seed, np.random.default_rng(seed)))
    return _draw_extended_case(seed, Sampler(seed, np.random.default_rng([seed, FAMILIES.index(family)])))


def _draw_core_case(seed: int, sampler: Sampler) -> Case:
    rng = sampler.rng
    n, p = sampler.choose(2, 3, 8, 30, 30, 60, 60, 150, 400), sampler.choose(1, 2, 3, 8, 8, 20, 70)
    kind = sampler.choose(*["squared"] * 3, *["hinge", "logistic"] * 2, "huber", "quantile", "svr")
    X = rng.normal(size=(n, p)) + sampler.choose(0, 0, 1, 5) * rng.normal(size=(n, 1))
    z = X @ (rng.normal(size=p) * (rng.random(p) < 0.7))
    y, unit = z + sampler.choose(0.01, 1, 1) * rng.normal(size=n), 1.0
    if kind in ("hinge", "logistic"):
        y = np.r_[1, -1, np.sign(y[2:])]
    else:
        y, unit = _vary_targets(sampler, y)
    X, sample_weight = _vary_columns(sampler, X), _draw_sample_weight(sampler, n, 2)
    return _build_case(seed, sampler, _draw_core_model(sampler, kind, unit, p), X, y, sample_weight, None)


def _draw_extended_case(seed: int, sampler: Sampler) -> Case:
    rng = sampler.rng
    n, p = sampler.choose(4, 8, 30, 30, 60, 60, 150, 400), sampler.choose(1, 2, 3, 8, 8, 20)
    kind = sampler.choose(
        *("poisson", "poisson", "gamma", "tweedie", "multinomial", "multinomial", "squared hinge"),
        *("logistic", "hinge", "squared", "multi-task", "huber", "quantile"),
    )
    shape = (n, sampler.choose(2, 3, 4)) if kind in ("multinomial", "multi-task") else (n,)
    X = rng.normal(size=(n, p)) + sampler.choose(0, 0, 1, 5) * rng.normal(size=(n, 1))
    z = X @ (rng.normal(size=(p, *shape[1:])).T * (rng.random(p) < 0.7)).T
    offset = None
    if sampler.draw_variation("offset", 0.5):
        offset = rng.normal(size=shape) + sampler.choose(0, 0, 30 if sampler.is_extreme else 5)
    noisy, unit = z + sampler.choose(0.01, 1, 1) * rng.normal(size=shape), 1.0
    if kind == "multinomial":
        y = np.r_[np.arange(shape[1]), noisy.argmax(axis=1)[shape[1] :]]
    elif kind in ("hinge", "squared hinge", "logistic"):
        y = np.r_[1, -1, np.sign(noisy[2:])]
    elif kind in ("poisson", "gamma", "tweedie"):
        means = np.exp(noisy / (noisy.std() or 1) * sampler.choose(0.3, 1, 3))
        y = means * rng.gamma(2, 0.5, n) if kind == "gamma" else np.r_[1.0, rng.poisson(means[1:])]
        y = y * sampler.draw_scale((-2, 4), (-9, 12)) if sampler.draw_variation("scaled targets", 0.5) else y
    else:
        y, unit = _vary_targets(sampler, noisy)
        offset = None if offset is None else offset * unit
    X, sample_weight = _vary_columns(sampler, X), _draw_sample_weight(sampler, n, max((2, *shape[1:])))
    model = _draw_extended_model(sampler, kind, unit, p)
    return _build_case(seed, sampler, model, X, y, sample_weight, offset)


def _build_case(
    seed: int,
    sampler: Sampler,
    model: cr.Model,
    X: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    offset: np.ndarray | None,
) -> Case:
    container = sampler.choose("array", *CONTAINERS)
    if container == "float32" and isinstance(model.kernel, cr.Precomputed):
        container = "array"  # rounding such a matrix would make another problem
    X = X.astype(np.float32).astype(float) if container == "float32" else X
    return Case(seed, model, X, y, sample_weight, container, (*sampler.variations, container), offset)


def _vary_targets(sampler: Sampler, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a regression's targets and their unit."""
    y = np.round(y) if sampler.draw_variation("tied targets", 0.1) else y
    y = y + sampler.draw_scale((0, 2), (0, 6)) if sampler.draw_variation("shifted targets", 0.3) else y
    unit = sampler.draw_scale((-2, 5), (-9, 9)) if sampler.draw_variation("scaled targets", 0.4) else 1.0
    return y * unit, unit


def _vary_columns(sampler: Sampler, X: np.ndarray) -> np.ndarray:
    n, p = X.shape
    if sampler.draw_variation("ties", 0.2):
        X = np.round(X)
    if sampler.draw_variation("mostly zeros", 0.15):
        X = X * (sampler.rng.random((n, p)) < 0.2)
    if p > 2 and sampler.draw_variation("constant column", 0.2):
        X[:, 1] = sampler.choose(0, 3)
    if n > 2 and sampler.draw_variation("constant row", 0.1):
        X[2] = sampler.choose(0, 1)
    if n > 2 and sampler.draw_variation("repeated rows", 0.25):
        X[-(n // 3) :] = X[: n // 3]
    if sampler.draw_variation("shifted columns", 0.25):
        X = X + sampler.draw_scale((0, 2), (0, 6), p)
    if sampler.draw_variation("scaled columns", 0.4):
        X = X * sampler.draw_scale((-2, 3), (-6, 9), p)
    if p > 1 and sampler.draw_variation("repeated column", 0.25):
        X[:, -1] = X[:, 0]
    return X


def _draw_sample_weight(sampler: Sampler, row_count: int, positive_count: int) -> np.ndarray:
    """The first `positive_count` rows, which cover all classes, have a positive weight."""
    rng, weights = sampler.rng, np.ones(row_count)
    if sampler.draw_variation("weights", 0.3):
        weights = rng.integers(1, 4, row_count).astype(float)
    if sampler.draw_variation("zero weights", 0.15):
        weights[positive_count:] *= rng.random(row_count - positive_count) < 0.7
    if sampler.draw_variation("huge weights", 0.1):
        weights[rng.integers(row_count, size=2)] = np.round(sampler.draw_scale((1, 3), (3, 9)))
    return weights


def _draw_options(sampler: Sampler) -> dict[str, Any]:
    return {
        "intercept": sampler.choose("free", "free", "free", "none", "penalized"),
        "features": cr.Standardize() if sampler.draw_variation("standardized", 0.15) else None,
    }


def _draw_core_model(sampler: Sampler, kind: str, unit: float, p: int) -> cr.Model:
    """`unit` is that of the targets, to which the strengths are relative."""
    has_hard_margin = kind == "hinge" and sampler.draw_variation("hard margin", 0.08)
    C = math.inf if has_hard_margin else sampler.draw_scale((-2, 3), (-6, 8))
    loss = {
        "squared": cr.Squared(),
        "hinge": cr.Hinge(C),
        "logistic": cr.Logistic(),
        "huber": cr.Huber(unit * sampler.draw_scale((-1, 1), (-3, 3))),
        "quantile": cr.Quantile(sampler.choose(0.05, 0.3, 0.5)),
        "svr": cr.EpsilonInsensitive(unit * sampler.choose(0, 0.1, 1), min(C, 1e4)),
    }[kind]
    lam = sampler.draw_scale((-3, 3), (-8, 8)) * (unit**2 if kind in ("squared", "huber") else unit)
    radius = sampler.draw_scale((-1, 2), (-5, 5)) * unit
    l1, l2, factors = cr.L1(lam / unit), cr.L2(lam / unit**2), sampler.rng.choice([0, 1, 2.0], p)
    l1_ball, l2_ball, positive = cr.L1Ball(radius), cr.L2Ball(radius**2), cr.Bounds(0, math.inf)
    options = _draw_options(sampler)
    if sampler.draw_variation("kernel", 0.2):
        gamma = sampler.draw_scale((-2, 1), (-5, 3)) / p
        polynomial = cr.Polynomial(sampler.choose(2, 3), 1 / p)
        kernel = sampler.choose(*[cr.RBF(gamma)] * 3, polynomial, cr.Precomputed())
        options["features"] = None if isinstance(kernel, cr.Precomputed) else options["features"]
        term = l2 if has_hard_margin else sampler.choose(l2, l2, l2, l2_ball)
        return cr.Model(loss, term, kernel=kernel, **options)
    if kind == "squared" and p <= 8 and sampler.draw_variation("subset", 0.12):
        sparsity = cr.Sparsity(int(sampler.rng.integers(p + 1)))
        return cr.Model(loss, sparsity, *sampler.choose([], [l2]), **options)
    if has_hard_margin:
        return cr.Model(loss, *sampler.choose([l2], [l2], [l1], [l1, l2]), **options)
    regularizers = sampler.choose(
        *[[l2]] * 3,
        *[[l1]] * 2,
        [],
        [l1, l2],
        [l1_ball],
        [l2_ball],
        [positive],
        [cr.L1(l1.lam, factors)],
        [cr.L2(l2.lam, factors)],
        [l1, cr.Bounds(-0.3 * radius, 0.5 * radius)],
        [l1_ball, l2],
        [l2_ball, l1],
        [l2_ball, cr.L1Ball(1.5 * radius)],
        [l2_ball, positive],
        [l2, cr.Custom(constraints=lambda w: [cp.sum(w) <= radius, w[0] <= radius / 2])],
        [cr.Custom(penalty=lambda w: l1.lam * cp.norm2(w))],
    )
    return cr.Model(loss, *regularizers, **options)


def _draw_extended_model(sampler: Sampler, kind: str, unit: float, p: int) -> cr.Model:
    C = sampler.draw_scale((-2, 2), (-5, 6))
    loss = {
        "poisson": cr.Poisson(),
        "gamma": cr.Gamma(),
        "tweedie": cr.Tweedie(sampler.choose(1.1, 1.5, 1.9)),
        "multinomial": cr.Multinomial(),
        "squared hinge": cr.SquaredHinge(C),
        "logistic": cr.Logistic(),
        "hinge": cr.Hinge(C),
        "squared": cr.Squared(),
        "multi-task": cr.Squared(),
        "huber": cr.Huber(unit * sampler.draw_scale((-1, 1), (-3, 3))),
        "quantile": cr.Quantile(sampler.choose(0.05, 0.3, 0.5)),
    }[kind]
    lam = sampler.draw_scale((-3, 3), (-7, 7)) * (unit if kind in ("squared", "multi-task", "huber") else 1)
    radius = sampler.draw_scale((-1, 2), (-5, 5)) * unit
    groups = np.unique(sampler.rng.integers(p // 2 + 1, size=p), return_inverse=True)[1]
    group_factors, factors = (
        sampler.rng.choice([0, 1, 2.0], groups.max() + 1),
        sampler.rng.choice([0, 1, 2.0], p),
    )
    l1, l2, group_l1 = cr.L1(lam), cr.L2(lam / unit), cr.GroupL1(lam, groups)
    regularizers = sampler.choose(
        *[[l2], [l1], [group_l1]] * 2,
        [],
        [l1, l2],
        [cr.L1(lam, factors)],
        [cr.L1Ball(radius)],
        [cr.L2Ball(radius**2)],
        [l1, cr.Bounds(-0.3 * radius, 0.5 * radius)],
        [cr.GroupL1(lam)],
        [cr.GroupL1(lam, groups, group_factors)],
        [group_l1, l1],
        [group_l1, l2],
        [group_l1, cr.L2Ball(radius**2)],
        [MaxNorm(lam)],
        [MaxNorm(lam), group_l1],
    )
    return cr.Model(loss, *regularizers, **_draw_options(sampler))
