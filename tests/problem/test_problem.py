"""Data and Problem: offsets, several outputs, and statistics that are shared explicitly."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import convexreg as cr
from convexreg.operators.design import as_operator
from convexreg.problem.moments import Moments
from convexreg.problem.problem import Problem

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
TARGETS = RNG.normal(size=(40, 2)) + np.array([0, 100])
COUNTS, LABELS = RNG.poisson(3, 40), np.arange(40) % 3
OFFSET, WEIGHTS = RNG.normal(size=40), np.r_[0, 1 + RNG.random(39)]
RIDGE = cr.Model(cr.Squared(), cr.L2(1.0))
CASES = {
    "logistic": (cr.Logistic(), LABELS == 0, ()),
    "poisson": (cr.Poisson(), COUNTS, ()),
    "multinomial": (cr.Multinomial(), LABELS, (3,)),
    "two-class multinomial": (cr.Multinomial(), LABELS == 0, (2,)),
    "two outputs": (cr.Squared(), TARGETS, (2,)),
}


@pytest.mark.parametrize("case", CASES)
def test_problem_with_offset_satisfies_fenchel_equality(case):
    loss, y, output_shape = CASES[case]
    problem = Problem.from_data(cr.Model(loss, cr.L2(1.0)), X, y, WEIGHTS, OFFSET)
    assert problem.output_shape == output_shape and not problem.data.is_multiclass
    z = RNG.normal(size=problem.data.score_shape)
    theta = problem.compute_negative_gradient(z)
    assert problem.compute_dual_value(theta) - np.sum(theta * z) == pytest.approx(problem.compute_loss(z))
    assert_allclose(
        problem.compute_dual_value(np.stack([theta, theta])), [problem.compute_dual_value(theta)] * 2
    )
    lower, upper = problem.dual_bounds
    assert lower.shape == theta.shape and ((lower <= theta) & (theta <= upper)).all()
    assert problem.get_initial_solution().coef.shape == (3, *output_shape)


def test_prepare_data_subtracts_offset_under_translation_invariant_loss():
    data = Problem.from_data(RIDGE, X, TARGETS[:, 1], WEIGHTS, OFFSET).data
    assert data.offset is None
    assert_allclose(data.y + data.y_origin + data.input_offset, TARGETS[1:, 1])


def test_take_rows_keeps_offset_with_its_rows():
    data = Problem.from_data(cr.Model(cr.Poisson()), X, COUNTS, WEIGHTS, OFFSET).data
    for rows in np.array([5, 2, 30]), RNG.permutation(39):
        subset = data.take_rows(rows)
        assert_array_equal(subset.offset, OFFSET[subset.row_indices])
        assert_array_equal(subset.design.to_dense(), X[subset.row_indices])


@pytest.mark.parametrize(
    ("loss", "y", "offset", "message"),
    [
        (cr.Poisson(), COUNTS, OFFSET[1:], "X has 40 rows but offset has 39"),
        (cr.Poisson(), COUNTS, np.r_[OFFSET[1:], np.nan], "offset holds NaN at row 39"),
        (cr.Poisson(), COUNTS, TARGETS, r"offset has the shape \(40, 2\)"),
        (cr.Poisson(), pd.Series(COUNTS), pd.Series(OFFSET)[::-1], "index of offset differs"),
        (cr.Logistic(), LABELS, OFFSET, "offset needs two classes"),
        (cr.Huber(1), TARGETS, None, "y must hold one value for each row"),
    ],
)
def test_solve_rejects_invalid_offset_or_target_shape(loss, y, offset, message):
    with pytest.raises(cr.InputError, match=message):
        cr.solve(cr.Model(loss), X, y, offset=offset)


@pytest.mark.parametrize("case", ["multinomial", "two outputs"])
def test_solve_rejects_kernel_with_several_outputs(case):
    loss, y, _ = CASES[case]
    with pytest.raises(cr.UnsupportedError, match="kernel model has one output"):
        cr.solve(cr.Model(loss, cr.L2(1.0), kernel=cr.RBF(1.0)), X, y)


def test_path_validates_targets_for_each_loss():
    with pytest.raises(cr.InputError, match="y"):
        cr.path([cr.Model(cr.Tweedie(power), cr.L2(1.0)) for power in (1.5, 2)], X, COUNTS * (LABELS > 0))


def test_has_moments_does_not_depend_on_earlier_calls():
    wide = sparse.random_array((1000, 30), density=0.1, rng=0, format="csr")
    for rows, expected in (X, True), (wide, False):
        data = Problem.from_data(RIDGE, rows, np.arange(rows.shape[0])).data
        assert data.has_moments == expected
        assert data.moments.xx.shape == (rows.shape[1],) * 2
        assert data.has_moments == expected and data.with_moments().has_moments


def test_replace_targets_does_not_share_moments():
    data = Problem.from_data(RIDGE, X, TARGETS[:, 0]).data
    rows = np.arange(30)
    moments = Moments.from_rows(data.design.take_rows(rows), data.y[rows], data.sample_weight[rows], True)
    fold = data.take_rows_with_moments(rows, moments)
    assert fold.moments is moments
    assert_allclose(fold.replace_targets(2 * fold.y).moments.xy, 2 * moments.xy)
    assert_array_equal(pickle.loads(pickle.dumps(fold)).design.to_dense(), X[rows])


def test_moments_of_no_rows_are_zero():
    moments = Moments.from_rows(as_operator(X[:0]), np.zeros(0), np.zeros(0), is_centered=True)
    assert_array_equal(moments.sums, np.zeros((5, 5)), strict=True)


def test_objective_floor_under_log_link_does_not_grow_with_offset():
    floors = [
        Problem.from_data(cr.Model(cr.Poisson()), X, COUNTS, offset=np.full(40, shift)).objective_floor
        for shift in (0.0, 60.0)
    ]
    assert floors[1] == pytest.approx(floors[0], rel=1e-6, abs=0)
