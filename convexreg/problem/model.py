"""The Model: a loss, regularizers, a kernel and features, declared once and free of data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from convexreg._utils.terms import Role, Strength, Term
from convexreg.conic.captured import FunctionTerm, ParameterValues, read_parameters
from convexreg.errors import InputError
from convexreg.losses.base import Loss
from convexreg.losses.classification import Hinge
from convexreg.losses.one_class import OneClass
from convexreg.operators.kernel.functions import RBF, Kernel, Polynomial, Precomputed
from convexreg.penalties.base import Penalty
from convexreg.penalties.combined import CombinedPenalty
from convexreg.penalties.layout import CoefLayout
from convexreg.penalties.norms import L2
from convexreg.preprocessing.base import FeatureStep

INTERCEPTS = ("free", "penalized", "none")


@dataclass(frozen=True, init=False, repr=False)
class Model:
    """Minimize Σ sᵢ·loss(yᵢ, zᵢ) + penalties(w) under the constraints, where z = Φ(x)ᵀw + b.

    A model is immutable and holds no data.

    Parameters
    ----------
    loss : Loss
    *regularizers : Penalty
        Penalties and constraints on the weights.
    kernel : RBF, Polynomial or Precomputed, optional
        With a kernel, the regularizers must be L2 without factors, or L2Ball.
    features : step or list of steps, optional
        What is learned from the training rows and applied to X. scikit-learn transformers count as steps.
    intercept : {"free", "penalized", "none"}, default "free"
        A penalized intercept is one more weight, inside the penalties and balls.
    """

    loss: Loss
    regularizers: tuple[Penalty, ...]
    kernel: Kernel | None
    features: tuple[Any, ...]
    intercept: str

    def __init__(
        self,
        loss: Loss,
        *regularizers: Penalty,
        kernel: Kernel | None = None,
        features: Any = None,
        intercept: str = "free",
    ) -> None:
        if not isinstance(features, list | tuple):
            features = [] if features is None else [features]
        self.__dict__.update(
            loss=loss, regularizers=regularizers, kernel=kernel, features=tuple(features), intercept=intercept
        )
        self._validate()
        self._record_parameters()

    def _record_parameters(self) -> None:
        if functions := self.custom_functions:
            self.__dict__["_parameter_values"] = read_parameters(functions)

    @property
    def function_terms(self) -> list[FunctionTerm]:
        """The loss and the regularizers that are made of the user's cvxpy functions."""
        return [term for term in (self.loss, *self.regularizers) if isinstance(term, FunctionTerm)]

    @property
    def custom_functions(self) -> list[Callable[..., Any]]:
        return [function for term in self.function_terms for function in term.functions.values()]

    @property
    def parameter_values(self) -> ParameterValues:
        """The values that the cvxpy Parameters of `function_terms` had when the model was declared."""
        return dict(vars(self).get("_parameter_values", {}))

    def _validate(self) -> None:
        if not isinstance(self.loss, Loss):
            raise InputError(f"A Model starts with a loss, such as Squared(), not {self.loss!r}.")
        self.loss.validate_definition()
        for term in self.regularizers:
            if not isinstance(term, Penalty):
                raise InputError(f"Expected a regularizer, such as L2(1.0), not {term!r}.")
        for step in self.features:
            if isinstance(step, type) or not (isinstance(step, FeatureStep) or hasattr(step, "transform")):
                raise InputError(f"Expected a feature step, such as Standardize(), not {step!r}.")
        if self.intercept not in INTERCEPTS:
            raise InputError(f"intercept must be one of {INTERCEPTS}, not {self.intercept!r}.")
        is_ridge = all(term.is_rotation_invariant and term.strong_convexity > 0 for term in self.regularizers)
        if self.loss.intercept_cost and not (self.intercept == "free" and self.regularizers and is_ridge):
            raise InputError(f"{self.loss!r} requires intercept='free', and L2 alone with lam > 0.")
        if self.kernel is None:
            return
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"Expected a kernel, such as RBF(gamma=1.0), or None, not {self.kernel!r}.")
        if isinstance(self.kernel, Precomputed) and self.features:
            raise InputError("A precomputed kernel takes no feature steps: apply them before computing it.")
        if not (self.regularizers and all(term.is_rotation_invariant for term in self.regularizers)):
            raise InputError(
                "A kernel has no weight per column, so it needs L2 (no factors) or L2Ball alone."
            )

    def replace(self, **changes: Any) -> Model:
        """Return a copy with another `loss`, `regularizers`, `kernel`, `features` or `intercept`."""
        parts: dict[str, Any] = {
            "kernel": self.kernel,
            "features": self.features,
            "intercept": self.intercept,
        }
        parts |= changes
        return Model(parts.pop("loss", self.loss), *parts.pop("regularizers", self.regularizers), **parts)

    @property
    def has_hard_margin(self) -> bool:
        return self.loss.has_hard_margin

    @property
    def has_support_vectors(self) -> bool:
        return self.loss.has_support_vectors

    @property
    def has_precomputed_kernel(self) -> bool:
        return isinstance(self.kernel, Precomputed)

    @property
    def has_custom_terms(self) -> bool:
        return any(term.is_opaque for term in self.regularizers)

    @property
    def reads_data(self) -> bool:
        """Whether a regularizer reads the intercept or the rows, which must then stay in the user's units."""
        return any(term.reads_data for term in self.regularizers)

    @property
    def has_constant_term(self) -> bool:
        """Whether the intercept or the kernel can restore the mean score that centring removes."""
        is_inhomogeneous = isinstance(self.kernel, Polynomial) and self.kernel.coef0 > 0
        return self.intercept != "none" or isinstance(self.kernel, RBF) or is_inhomogeneous

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties, so that equal models pickle alike."""
        kept = {"_parameter_values", *(field.name for field in fields(self))}
        return {name: value for name, value in vars(self).items() if name in kept}

    @cached_property
    def strength(self) -> Strength | None:
        """The parameter that `grid` varies, with its value."""
        return _select_strength([self.loss, *self.regularizers])

    @cached_property
    def path_key(self) -> tuple[Hashable, ...]:
        """A key that is equal for models that differ in strength alone."""
        varied = self.strength.term if self.strength else None
        terms = (term.path_key if term is varied else term for term in (self.loss, *self.regularizers))
        return *terms, self.kernel, self.features, self.intercept

    def with_strength(self, value: float) -> Model:
        """Return a copy whose lam, budget, C or k is `value`."""
        if self.strength is None:
            raise InputError(f"{self!r} has no lam, budget, C or k to vary.")
        # A grid makes hundreds, so this skips the validation and the caches that no strength can change.
        old = self.strength.term
        model, new = object.__new__(Model), old.with_strength(value)
        loss, *regularizers = (new if term is old else term for term in (self.loss, *self.regularizers))
        vars(model).update(vars(self), loss=loss, regularizers=tuple(regularizers))
        vars(model).update(path_key=self.path_key, strength=new.strength)
        if "_parameter_values" in vars(self):
            model._record_parameters()
        return model

    def get_lam(self, multipliers: Mapping[str, float]) -> float | None:
        """Return the first ball's entry of `multipliers`, or else the first penalty's lam, by priority.

        None if the model has neither, or if that entry is missing.
        """
        terms = [term for term in self.regularizers if term.strength and term.strength.role is not Role.COUNT]
        if (strength := _select_strength([*terms])) is None:
            return None
        key = strength.term.multiplier_key
        return multipliers.get(key) if key else strength.value

    def combine_penalties(self, layout: CoefLayout) -> CombinedPenalty:
        """Return the sum of the regularizers, for weights of `layout`."""
        penalty = CombinedPenalty()
        for term in self.regularizers:
            term.add_to(penalty, layout)
        return penalty

    def __str__(self) -> str:
        loss = ("", "yᵢzᵢ ≥ 1") if self.has_hard_margin else (self.loss.format_formula(), "")
        terms, constraints = zip(loss, *(term.format_formula() for term in self.regularizers), strict=True)
        text = "minimize " + (" + ".join(filter(None, terms)) or "0")
        if any(constraints):
            text += " subject to " + ", ".join(filter(None, constraints))
        text += f", where z = {'Φ(x)' if self.kernel or self.features else 'x'}ᵀw"
        text += {"free": " + b", "penalized": " + b (b counts as a weight)", "none": ""}[self.intercept]
        if self.features:
            text += ", features " + " then ".join(map(repr, self.features))
        return text + (f", K(x, x′) = {self.kernel.format_formula()}" if self.kernel else "")

    def __repr__(self) -> str:
        parts = [repr(term) for term in (self.loss, *self.regularizers)]
        parts += [f"kernel={self.kernel!r}"] if self.kernel else []
        parts += [f"features={list(self.features)!r}"] if self.features else []
        parts += [f"intercept={self.intercept!r}"] if self.intercept != "free" else []
        return f"Model({', '.join(parts)})"


def _select_strength(terms: list[Term]) -> Strength | None:
    strengths = (strength for term in terms if (strength := term.strength))
    return min(strengths, key=lambda strength: strength.parameter.priority, default=None)


def svm(C: float = 1.0, kernel: Kernel | None = None, features: Any = None, intercept: str = "free") -> Model:
    """Return the soft-margin SVM, ½·wᵀw + C·Σ ξᵢ.

    Parameters
    ----------
    C : float, default 1
        The weight of the slacks ξ. inf gives the hard margin.
    kernel, features, intercept
        As for `Model`.
    """
    return Model(Hinge(C), L2(0.5), kernel=kernel, features=features, intercept=intercept)


def one_class_svm(nu: float = 0.5, kernel: Kernel | None = None, features: Any = None) -> Model:
    """Return the one-class SVM as LIBSVM scales it, ½·wᵀw + Σ max(0, ρ − wᵀΦ(xᵢ)) − nu·n·ρ.

    It is fitted without y. The intercept is −ρ, and `predict` gives +1 for an inlier and −1 for an outlier.

    Parameters
    ----------
    nu : float, default 0.5
        In (0, 1]. It bounds the fraction of outliers from above, and that of support vectors from below.
    kernel, features
        As for `Model`.
    """
    return Model(OneClass(nu), L2(0.5), kernel=kernel, features=features)
