"""Repaired multipliers give a true minorant of a conic form, however wrong they were."""

import cvxpy as cp
import numpy as np
import pytest

from convexreg.conic.canonicalization import canonicalize
from convexreg.conic.multipliers import repair_multipliers

TERMS = {
    "linear and second-order": lambda w: cp.norm1(w) + cp.norm2(w) + cp.sum_squares(w - 1),
    "exponential": lambda w: cp.log_sum_exp(w) + cp.sum(cp.logistic(w)),
    "power": lambda w: cp.sum(cp.power(cp.abs(w), 1.3, approx=False)),
    "semidefinite": lambda w: cp.normNuc(cp.reshape(w, (2, 3), order="C")),
}


@pytest.mark.parametrize("name", TERMS)
def test_repair_multipliers_gives_minorant(name):
    w, rng = cp.Variable(6), np.random.default_rng(0)
    form = canonicalize(term := TERMS[name](w), {}, w, None)
    results = [repair_multipliers(form, 0.5 + 0.2 * rng.normal(size=len(form.b))) for _ in range(5)]
    repaired = [multipliers for multipliers in results if multipliers is not None]
    assert repaired
    for multipliers in repaired:
        slopes, squares = form.cost + multipliers @ form.A, multipliers[: form.square_count]
        level = form.constant - form.b @ multipliers - squares @ squares / 2
        assert np.abs(slopes[6:]).max() < 1e-12 * np.abs(multipliers).max()
        minimum = cp.Problem(cp.Minimize(term - slopes[:6] @ w), [cp.abs(w) <= 100]).solve(cp.CLARABEL)
        assert level <= minimum + 1e-6 * (1 + abs(minimum))


def test_repair_multipliers_fails_for_unbounded_helper():
    w, helper = cp.Variable(2), cp.Variable()
    form = canonicalize(helper, {"custom": [helper <= w]}, w, None)
    assert repair_multipliers(form, np.ones(len(form.b))) is None
