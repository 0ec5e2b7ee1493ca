"""From the command's options to the candidate models and the splitter that validates them."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg._utils.parameters import validate_float
from convexreg.api.grids import grid
from convexreg.cli.options import ModelOptions
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.losses.classification import Hinge, Logistic
from convexreg.losses.regression import EpsilonInsensitive, Squared
from convexreg.model_selection.splits import HoldOut, LeaveOneOut, VFold
from convexreg.operators.kernel.functions import RBF, Kernel, Polynomial
from convexreg.penalties.base import Penalty
from convexreg.penalties.norms import L1, L2, L1Ball, L2Ball
from convexreg.penalties.sparsity import Sparsity
from convexreg.preprocessing.scaling import Standardize
from convexreg.problem.model import Model

type Splitter = HoldOut | VFold | LeaveOneOut

CLASSIFIERS = ("logistic", "svm")
STRENGTH_OPTIONS = ("lam", "budget", "C", "k")
MODEL_OPTIONS = {
    "ridge": ("lam", "budget", "kernel"),
    "lasso": ("lam", "budget"),
    "elastic-net": ("lam", "l2"),
    "subset": ("k",),
    "logistic": ("lam", "budget", "C", "penalty", "kernel"),
    "svm": ("C", "kernel"),
    "svr": ("C", "epsilon", "kernel"),
}
KERNEL_OPTIONS = {"linear": (), "rbf": ("gamma",), "poly": ("gamma", "degree")}
GRID_SIZES = {"ridge": 50, "lasso": 50, "elastic-net": 30, "subset": 10, "logistic": 20, "svm": 6, "svr": 6}
KERNEL_GRID_SIZE = 6
L2_PER_ROW = 0.1, 0.01, 0.001  # the candidates for the elastic net's --l2, divided by the row count
GAMMA_FACTORS = 0.25, 1, 4  # the candidates for the RBF kernel's --gamma, times the feature count
EPSILON_DEVIATIONS = 0.1  # the default --epsilon, in standard deviations of the target
MAX_FULL_SUBSET_FEATURES = 30  # with more, the search for a large k can take hours
DEFAULT_FOLD_COUNT, DEFAULT_HOLDOUT_FRACTION = 10, 0.2
# With more rows than these, the default is one hold-out set instead of folds.
MAX_FOLDED_ROWS = {"ridge": 100_000, "lasso": 100_000, "kernel": 2_000, "other": 10_000}


def check_model_options(options: ModelOptions) -> None:
    """Raise InputError for an option that the model would ignore, or for two that set its strength."""
    assert options.model is not None
    supported = MODEL_OPTIONS[options.model] + KERNEL_OPTIONS[options.kernel]
    groups = *MODEL_OPTIONS.values(), *KERNEL_OPTIONS.values()
    optional = dict.fromkeys(name for names in groups for name in names)
    given = [name for name in optional if getattr(options, name) not in (None, "linear")]
    if unsupported := [name for name in given if name not in supported]:
        flags = ", ".join(f"--{name}" for name in supported)
        raise InputError(
            f"--{unsupported[0]} does not apply to this {options.model} model, which takes {flags}."
        )
    if len(strengths := [name for name in given if name in STRENGTH_OPTIONS]) > 1:
        raise InputError(f"--{strengths[0]} and --{strengths[1]} both set the strength. Give one.")


def build_candidates(
    options: ModelOptions,
    X: Matrix,
    y: Array,
    sample_weight: Array | None = None,
    offset: Array | None = None,
) -> list[Model]:
    """Return one model if the options determine it, and otherwise a grid over the open parameters."""
    assert options.model is not None
    has_strength = any(getattr(options, name) is not None for name in STRENGTH_OPTIONS)
    variants = [options]
    if options.model == "elastic-net" and options.l2 is None:
        total_weight = len(y) if sample_weight is None else float(sample_weight.sum())
        variants = [replace(options, l2=l2 * total_weight) for l2 in L2_PER_ROW]
    if options.kernel != "linear" and options.gamma is None:
        factors = (1,) if has_strength or options.kernel == "poly" else GAMMA_FACTORS
        variants = [replace(options, gamma=factor / X.shape[1]) for factor in factors]
    models = [_build_model(variant, y) for variant in variants]
    if has_strength:
        return models
    size = GRID_SIZES[options.model] if options.kernel == "linear" else KERNEL_GRID_SIZE
    if options.model == "subset" and X.shape[1] <= MAX_FULL_SUBSET_FEATURES:
        size = X.shape[1]
    grids = (grid(model, X, y, size, sample_weight=sample_weight, offset=offset) for model in models)
    return reduce(add, grids)  # a sum of grids stays extensible


def _build_model(options: ModelOptions, y: Array) -> Model:
    """Return the model of `options`, with a strength of 1 if none is given."""
    features = Standardize() if options.standardize else None
    return Model(
        _build_loss(options, y), *_build_penalties(options), kernel=_build_kernel(options), features=features
    )


def _get_or_default[Value](value: Value | None, default: Value) -> Value:
    return default if value is None else value


def _build_loss(options: ModelOptions, y: Array) -> Loss:
    C = _get_or_default(options.C, 1.0)
    if options.model == "svm":
        return Hinge(C)
    if options.model == "svr":
        epsilon = EPSILON_DEVIATIONS * float(np.std(y)) if options.epsilon is None else options.epsilon
        return EpsilonInsensitive(epsilon, C)
    return Logistic() if options.model == "logistic" else Squared()


def _build_penalties(options: ModelOptions) -> list[Penalty]:
    if options.model in ("svm", "svr"):
        return [L2(0.5)]
    if options.model == "subset":
        return [Sparsity(_get_or_default(options.k, 1))]
    is_l1 = options.model in ("lasso", "elastic-net") or options.penalty == "l1"
    if options.budget is not None:
        return [L1Ball(options.budget) if is_l1 else L2Ball(options.budget)]
    lam = _get_or_default(options.lam, 1.0)
    if options.C is not None:  # C·loss + ½wᵀw or C·loss + ‖w‖₁, as in scikit-learn
        lam = (1.0 if is_l1 else 0.5) / validate_float(options.C, "C", positive=True, allow_infinity=True)
    penalties: list[Penalty] = [L1(lam) if is_l1 else L2(lam)]
    return penalties if options.l2 is None else [*penalties, L2(options.l2)]


def _build_kernel(options: ModelOptions) -> Kernel | None:
    if options.gamma is None:
        return None
    if options.kernel == "rbf":
        return RBF(options.gamma)
    return Polynomial(_get_or_default(options.degree, 3), options.gamma)


def build_splitter(options: ModelOptions, row_count: int) -> Splitter:
    """Return the splitter that --cv names, or the default for that model and number of rows."""
    cv = (options.cv or _get_default_cv(options, row_count)).lower()
    if cv == "loo":
        return LeaveOneOut()
    try:
        value = DEFAULT_HOLDOUT_FRACTION if cv == "holdout" else float(cv)
    except ValueError:
        value = 0.0
    shuffle = options.shuffle is not False
    if 0 < value < 1:
        return HoldOut(value, shuffle, options.seed)
    if value < 2 or not value.is_integer():
        raise InputError(f"--cv takes 2 or more folds, loo, holdout or a fraction to hold out, not {cv!r}.")
    return VFold(int(value), shuffle, options.seed, stratify=shuffle)


def assign_group_folds(cv: Splitter, groups: Array) -> Array:
    """Return each row's fold number, or −1 if it is only trained on, when `cv` splits the groups."""
    fold_numbers = np.full(groups.max() + 1, -1)
    if len(fold_numbers) < (min_count := cv.v if isinstance(cv, VFold) else 2):
        raise InputError(
            f"Validation needs at least {min_count} groups, but --groups has {len(fold_numbers)}."
        )
    for fold, members in enumerate(cv.make_folds(len(fold_numbers), None).validation):
        fold_numbers[members] = fold
    return fold_numbers[groups]


def _get_default_cv(options: ModelOptions, row_count: int) -> str:
    family = str(options.model) if options.kernel == "linear" else "kernel"
    if row_count > MAX_FOLDED_ROWS.get(family, MAX_FOLDED_ROWS["other"]):
        return "holdout"
    return str(min(DEFAULT_FOLD_COUNT, row_count))
