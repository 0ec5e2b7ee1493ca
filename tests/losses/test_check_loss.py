"""check_loss accepts the library's losses, and names the method that is wrong in a user's."""

import math

import cvxpy as cp
import numpy as np
import pytest

import convexreg as cr
from convexreg.testing import check_loss
from tests.penalties.user_classes import Expectile

LOSSES = [
    cr.Squared(),
    cr.Huber(0.7),
    cr.Quantile(0.3),
    cr.EpsilonInsensitive(0.2, C=3),
    cr.Hinge(2),
    cr.Hinge(math.inf),
    cr.SquaredHinge(3),
    cr.Logistic(),
    cr.Poisson(),
    cr.Gamma(),
    cr.Tweedie(1.5),
    cr.Multinomial(),
    Expectile(0.8),
]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_check_loss_accepts_correct_loss(loss, seed):
    check_loss(loss, seed=seed)


def test_check_loss_accepts_several_targets():
    check_loss(cr.Squared(), np.random.default_rng(0).normal(size=(20, 3)))


def scale_method(name, factor):
    return {name: lambda self, *arguments: factor * getattr(Expectile, name)(self, *arguments)}


MISTAKES = [
    ("compute_negative_gradient is not", scale_method("compute_negative_gradient", -1)),
    ("compute_negative_gradient is not", scale_method("compute_negative_gradient", 1.05)),
    ("compute_hessian_diagonal", scale_method("compute_hessian_diagonal", 0.5)),
    ("compute_dual_value", {"compute_dual_value": lambda self, y, a: a * y - a**2 / 2}),
    ("compute_dual_value", scale_method("compute_dual_value", 1.001)),
    ("outside get_dual_bounds", {"get_dual_bounds": lambda self, y: (-1.0, 1.0)}),
    ("to_cvxpy is not", {"to_cvxpy": lambda self, y, z, weights: Expectile.to_cvxpy(self, y, z, weights**0)}),
    ("to_cvxpy must", {"to_cvxpy": lambda self, y, z, weights: -cp.sum_squares(z)}),
    ("a value per row", {"compute_value": lambda self, y, z: Expectile.compute_value(self, y, z).sum()}),
    ("lower_bound", {"lower_bound": 1e-3}),
    ("is_least_squares", {"is_least_squares": True}),
]


@pytest.mark.parametrize(("message", "members"), MISTAKES)
def test_check_loss_rejects_wrong_member(message, members):
    with pytest.raises(AssertionError, match=message):
        check_loss(type("Wrong", (Expectile,), members)(0.8))


def test_check_loss_rejects_wide_dual_bounds():
    class Absolute(cr.Loss):
        def compute_value(self, y, z):
            return np.abs(y - z)

        def compute_negative_gradient(self, y, z):
            return np.sign(y - z)

        def compute_dual_value(self, y, a):
            return a * y

        def get_dual_bounds(self, y):
            return -1.0, 1.001

        def to_cvxpy(self, y, z, sample_weight):
            return sample_weight @ cp.abs(y - z)

    with pytest.raises(AssertionError, match="within get_dual_bounds"):
        check_loss(Absolute())


def test_check_loss_rejects_false_translation_invariance():
    class InvariantPoisson(cr.Poisson):
        is_translation_invariant = True

    with pytest.raises(AssertionError, match="is_translation_invariant"):
        check_loss(InvariantPoisson())
