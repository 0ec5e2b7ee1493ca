"""The record that sums a model's regularizers, and the path parameters of the terms."""

import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import convexreg as cr
from convexreg.penalties.combined import CombinedPenalty, Component
from convexreg.penalties.layout import CoefLayout
from tests.bank import make_regression

PROPERTIES = "is_empty", "is_ridge", "is_quadratic", "is_separable", "is_rotation_invariant", "has_active_set"


def combine(*terms):
    return cr.Model(cr.Squared(), *terms).combine_penalties(CoefLayout(3))


@pytest.mark.parametrize(
    ("term", "names", "properties"),
    [
        (cr.L1(0), [], {"is_empty", "is_quadratic", "is_separable", "is_rotation_invariant"}),
        (cr.L2(1), ["L2"], {"is_ridge", "is_quadratic", "is_separable", "is_rotation_invariant"}),
        (cr.L2(1, [1, 2, 3]), ["L2", "factors"], {"is_quadratic", "is_separable"}),
        (cr.L1L2(1, 0.5), ["L1", "L2"], {"is_separable", "has_active_set"}),
        (cr.Bounds(0), ["Bounds"], {"is_separable", "has_active_set"}),
        (cr.L1Ball(1), ["L1Ball"], {"has_active_set"}),
        (cr.L2Ball(1), ["L2Ball"], {"is_rotation_invariant"}),
        (cr.Sparsity(0), ["Sparsity"], set()),
        (cr.Custom(cp.norm1), ["Custom"], set()),
        (cr.GroupL1(1, [0, 0, 1]), ["GroupL1"], set()),
    ],
    ids=lambda value: repr(sorted(value) if isinstance(value, set) else value),
)
def test_combine_penalties_declares_structure(term, names, properties):
    penalty = combine(term)
    assert penalty.list_unsupported(Component(0)) == names and not penalty.list_unsupported(
        penalty.components
    )
    assert {name for name in PROPERTIES if getattr(penalty, name)} == properties


def test_build_lagrangian_of_stack_matches_each_entry():
    penalties = [combine(cr.L1(1, [1, 2, 3]), cr.L2Ball(budget)) for budget in (2, 0, math.inf)]
    multipliers, w = np.array([0.5, math.inf, 0]), np.array([1.0, -2, 0])
    stacked, constants = CombinedPenalty.stack(penalties).build_lagrangian({"L2Ball": multipliers})
    for index, penalty in enumerate(penalties):
        expected, constant = penalty.build_lagrangian({"L2Ball": float(multipliers[index])})
        assert constants[index] == constant
        assert_allclose(stacked.compute_prox(w, 0.1)[index], expected.compute_prox(w, 0.1))


@pytest.mark.parametrize(
    "terms",
    [
        (cr.Sparsity(2), cr.L1Ball(3)),
        (cr.L1Ball(2), cr.L2Ball(3)),
        (cr.L2Ball(2), cr.L1(3)),
        (cr.L1(2), cr.GroupL1(3)),
        (cr.GroupL1(2), cr.L2(3)),
        (cr.L2(2), cr.Custom(cp.norm1, lam=3)),
        (cr.Custom(cp.norm1, lam=2), cr.Bounds(0)),
    ],
    ids=repr,
)
def test_with_strength_varies_term_of_first_priority(terms):
    model = cr.Model(cr.Squared(), *terms[::-1])
    varied = model.with_strength(5)
    assert model.strength.term is terms[0] and varied.strength.value == 5
    assert varied.path_key == varied.replace().path_key == model.path_key and varied != model


def test_l1l2_matches_scikit_learn():
    X, y = make_regression()
    expected = ElasticNet(alpha=0.2, l1_ratio=0.7, tol=1e-12).fit(X, y)
    fit = cr.solve(cr.Model(cr.Squared(), cr.L1L2(2 * len(y) * 0.2, 0.7)), X, y)
    assert_allclose(fit.coef, expected.coef_, atol=1e-5)


def test_l1l2_grid_starts_where_first_weight_enters():
    X, y = make_regression()
    fits = cr.path(cr.grid(cr.Model(cr.Squared(), cr.L1L2(1, 0.3)), X, y, n=100)[:2], X, y)
    assert np.abs(fits[0].coef).max() < 1e-9 < np.abs(fits[1].coef).max()


def test_l1l2_rejects_ratio_above_one():
    with pytest.raises(cr.InputError, match="l1_ratio must lie between 0 and 1"):
        cr.L1L2(1, 1.5)
