"""The group lasso."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import MultiTaskLasso

import convexreg as cr
from convexreg.penalties.base import Penalty
from convexreg.penalties.layout import CoefLayout
from convexreg.testing import check_penalty

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 7))
Y = X[:, :3] @ RNG.normal(size=(3, 3)) + RNG.normal(size=(80, 3))
GROUPS = ["b", "a", "b", "c", "d", "d", "d"]


@pytest.mark.parametrize("factors", [None, [1, 0, 2, 0.5]])
def test_group_l1_satisfies_the_contract(factors):
    check_penalty(cr.GroupL1(1.5, GROUPS, factors), 7)


@pytest.mark.parametrize("shape", [(7,), (7, 3)])
def test_compute_prox_jacobian_matches_differences(shape):
    term, x = cr.GroupL1(1.0, GROUPS, [1, 0, 2, 0.5]).bind(CoefLayout(7)), RNG.normal(size=shape)
    expected = Penalty.compute_prox_jacobian(term, x, 1.1)
    assert term.compute_prox_jacobian(x, 1.1).toarray() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("l1", [0.0, 4.0])
@pytest.mark.parametrize(
    ("factors", "expected_factors"),
    [(None, np.sqrt([1, 2, 1, 3])), ({"d": 3, "c": 0, "b": 1, "a": 2}, [2, 1, 0, 3]), (1, [1, 1, 1, 1])],
)
def test_solve_matches_plain_cvxpy(l1, factors, expected_factors):
    w, b = cp.Variable(7), cp.Variable()
    norms = cp.hstack([cp.norm(w[np.array(GROUPS) == label]) for label in "abcd"])
    objective = cp.sum_squares(X @ w + b - Y[:, 0]) + 30 * norms @ expected_factors + l1 * cp.norm1(w)
    expected = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    fit = cr.solve(cr.Model(cr.Squared(), cr.GroupL1(30.0, GROUPS, factors), cr.L1(l1)), X, Y[:, 0])
    assert (fit.solver, fit.certificate.verdict) == ("proximal", "optimal")
    assert fit.objective == pytest.approx(expected) and list(fit.coef == 0) == list(np.abs(w.value) < 1e-6)


def test_solve_with_several_outputs_matches_scikit_learn():
    fit = cr.solve(cr.Model(cr.Squared(), cr.GroupL1(2 * 80 * 0.3)), X, Y)
    expected = MultiTaskLasso(0.3, tol=1e-12).fit(X, Y)
    assert fit.coef == pytest.approx(expected.coef_.T, abs=1e-6)
    assert fit.predict(X) == pytest.approx(expected.predict(X), abs=1e-5)


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
def test_solve_without_groups_equals_the_lasso(intercept):
    group, lasso = (
        cr.solve(cr.Model(cr.Squared(), term(20.0), intercept=intercept), X, Y[:, 0] + 1)
        for term in (cr.GroupL1, cr.L1)
    )
    assert [group.intercept, *group.coef] == pytest.approx([lasso.intercept, *lasso.coef], abs=1e-6)


@pytest.mark.parametrize("terms", [[], [cr.L2(1.0)], [cr.L1(1.0)]])
def test_solve_certifies_a_loss_with_a_kink(terms):
    fit = cr.solve(cr.Model(cr.Hinge(), cr.GroupL1(3.0, GROUPS), *terms), X, Y[:, 0] > 0)
    assert fit.certificate.verdict == "optimal"


def test_solve_leaves_a_group_unpenalized_for_all_outputs():
    fit = cr.solve(cr.Model(cr.Squared(), cr.GroupL1(1e4, factors=[0, 1, 1])), X[:, :3], Y)
    assert fit.coef[0] == pytest.approx(np.polyfit(X[:, 0], Y, 1)[0]) and not fit.coef[1:].any()


def test_grid_starts_where_the_first_group_enters():
    first = cr.grid(cr.Model(cr.Squared(), cr.GroupL1(1.0, GROUPS)), X, Y[:, 0])[0]
    at, below = cr.path([first, first.with_strength(0.999 * first.strength.value)], X, Y[:, 0])
    assert np.abs(at.coef).max() < 1e-9 < np.abs(below.coef).max()


@pytest.mark.parametrize(
    ("groups", "factors", "message"),
    [
        ([0, 0, 1], None, "3 labels for 7"),
        ([[0, 1], [2, 3]], None, "one label for each column"),
        ([[0, 1], [2]], None, "one label for each column"),
        ([0, "a"] * 3 + [0], None, "all numbers or all text"),
        ([0] * 6 + [np.nan], None, "one label for each column"),
        (GROUPS, [1, 2], "2 entries for 4 groups"),
        (GROUPS, {"a": 1}, "no entry for the group 'b'"),
        (GROUPS, [1, 1, 1, -1], "zero or positive"),
        (None, [1, 2], "2 entries for 7 groups"),
    ],
)
def test_group_l1_rejects_invalid_groups(groups, factors, message):
    with pytest.raises(cr.InputError, match=message):
        cr.solve(cr.Model(cr.Squared(), cr.GroupL1(1.0, groups, factors)), X, Y[:, 0])


def test_solve_rejects_a_series_of_groups_in_another_order():
    frame = pd.DataFrame(X).add_prefix("x")
    groups = pd.Series(GROUPS, frame.columns[::-1])
    with pytest.raises(cr.InputError, match="order"):
        cr.solve(cr.Model(cr.Squared(), cr.GroupL1(1.0, groups)), frame, Y[:, 0])
