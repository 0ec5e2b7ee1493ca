"""check_penalty accepts the library's terms, and names the method that is wrong in a user's."""

import math

import cvxpy as cp
import numpy as np
import pytest

import convexreg as cr
from convexreg.testing import check_penalty
from tests.penalties.user_classes import WeightedLinf

FACTORS = np.array([1, 2, 0.5, 3, 1, 0.2])
PENALTIES = [
    cr.L1(0.7),
    cr.L1(0.7, [0, 1, 2, math.inf, 1, 1]),
    cr.L2(0.7, FACTORS),
    cr.L1L2(0.7, 0.4),
    cr.L1L2(0.7, 1),
    cr.L1Ball(2),
    cr.L2Ball(2),
    cr.Bounds(0, math.inf),
    cr.Bounds(-FACTORS, 1),
    cr.GroupL1(0.7, [0, 0, 1, 1, 1, 2]),
]


@pytest.mark.parametrize("shape", [6, (6, 2)], ids=str)
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_check_penalty_accepts_built_in_term(penalty, shape):
    check_penalty(penalty, shape)


@pytest.mark.parametrize("seed", range(3))
def test_check_penalty_accepts_user_norm(seed):
    check_penalty(WeightedLinf(0.7, FACTORS), seed=seed)


def scale_method(name, factor):
    return {name: lambda self, argument: factor * getattr(WeightedLinf, name)(self, argument)}


def shrink_in_place(self, x, threshold):
    x[:] = WeightedLinf.compute_norm_prox(self, x, threshold)
    return x


MISTAKES = [
    ("compute_dual_norm", scale_method("compute_dual_norm", 1.001)),
    ("compute_dual_scale allows", scale_method("compute_dual_norm", 0.999)),
    ("compute_prox", scale_method("compute_norm", 2)),
    ("compute_prox", {"compute_norm_prox": lambda self, x, threshold: x / (1 + threshold)}),
    ("leave x unchanged", {"compute_norm_prox": shrink_in_place}),
    ("compute_conjugate", {"compute_conjugate": lambda self, v: -1e-3}),
    ("to_cvxpy differs", {"norm_to_cvxpy": lambda self, w: cp.norm_inf(w)}),
    ("get_unpenalized_mask", {"get_unpenalized_mask": lambda self: FACTORS == 3}),
    ("compute_prox_jacobian", {"compute_prox_jacobian": lambda self, x, step: np.eye(6)}),
    ("compute_max_strength", scale_method("compute_max_strength", 2)),
    ("strong_convexity", {"strong_convexity": 1.0}),
    ("lower_bound", {"lower_bound": 1e-3}),
]


@pytest.mark.parametrize(("message", "members"), MISTAKES)
def test_check_penalty_rejects_wrong_member(message, members):
    with pytest.raises(AssertionError, match=message):
        check_penalty(type("Wrong", (WeightedLinf,), members)(0.7, FACTORS))


@pytest.mark.parametrize("penalty", [cr.Sparsity(2), cr.Custom(cp.norm1)], ids=repr)
def test_check_penalty_refuses_term_without_convex_prox(penalty):
    with pytest.raises(cr.UnsupportedError):
        check_penalty(penalty)
