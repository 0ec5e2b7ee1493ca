"""Problems without a minimizer."""

import math
import re

import numpy as np
import pandas as pd
import pytest

import convexreg as cr
from tests.bank import make_classification, make_regression

X, LABELS = make_classification(120, 3, noise=3)
COUNTS = np.random.default_rng(0).poisson(1.0, 120)
CLASSES = np.arange(120) % 3


def add_indicators(is_eligible):
    """Return X with two more columns, each of which marks three of the eligible rows."""
    frame, rows = pd.DataFrame(X, columns=list("abc")), np.flatnonzero(is_eligible)
    return frame.assign(first=frame.index.isin(rows[:3]), second=frame.index.isin(rows[3:6]))


def get_named_columns(error):
    return set(re.search(r"effect: (.*?)\)", str(error))[1].split(", "))


CASES = [
    (cr.Logistic(), LABELS, LABELS > 0),
    (cr.Poisson(), COUNTS, COUNTS == 0),
    (cr.Tweedie(1.5), COUNTS, COUNTS == 0),
    (cr.Multinomial(), CLASSES, CLASSES == 1),
    (cr.Multinomial(), CLASSES, CLASSES != 1),
]


@pytest.mark.parametrize(("loss", "y", "is_eligible"), CASES)
def test_solve_names_all_separating_columns(loss, y, is_eligible):
    with pytest.raises(cr.NoSolutionError, match=r"separable.*no finite minimizer") as caught:
        cr.solve(cr.Model(loss), add_indicators(is_eligible), y)
    assert get_named_columns(caught.value) == {"first", "second"}


@pytest.mark.parametrize(("loss", "y", "is_eligible"), CASES)
def test_solve_accepts_overlap_and_penalized_separation(loss, y, is_eligible):
    assert cr.solve(cr.Model(loss), X, y).certificate.ok
    assert cr.solve(cr.Model(loss, cr.L2(0.1)), add_indicators(is_eligible), y).certificate.ok


def test_solve_names_only_unpenalized_separating_columns():
    model = cr.Model(cr.Logistic(), cr.L1(1, factors=[0, 0, 0, 1, 0]))
    with pytest.raises(cr.NoSolutionError) as caught:
        cr.solve(model, add_indicators(LABELS > 0), LABELS)
    assert get_named_columns(caught.value) == {"second"}


def test_solve_finds_separation_in_unpenalized_group():
    model = cr.Model(cr.Logistic(), cr.GroupL1(1, [0, 0, 0, 1, 1], factors=[1, 0]))
    with pytest.raises(cr.NoSolutionError) as caught:
        cr.solve(model, add_indicators(LABELS > 0), LABELS)
    assert get_named_columns(caught.value) == {"first", "second"}


def test_solve_accepts_separation_that_a_bound_blocks():
    model = cr.Model(cr.Logistic(), cr.Bounds(-math.inf, 5))
    assert cr.solve(model, add_indicators(LABELS > 0), LABELS).coef[3:] == pytest.approx(5)


def test_solve_rejects_counts_that_are_all_zero():
    with pytest.raises(cr.InputError, match=r"no finite|zero"):
        cr.solve(cr.Model(cr.Poisson(), cr.L2(1)), make_regression()[0], np.zeros(60))


def test_solve_hard_margin_allows_for_offset():
    fit = cr.solve(cr.svm(math.inf), X, LABELS, offset=2 * LABELS)
    assert fit.coef == pytest.approx(0, abs=1e-6)
