"""The plots: what is drawn is what was solved, and it fits on the page."""

import io
import math
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Annotation

import convexreg as cr
from convexreg import plot
from convexreg.plot.canvas import FIGURE_OPTIONS
from tests.bank import make_classification, make_regression

X, y = make_regression(p=2)
POINTS, LABELS = make_classification(p=2)
SQUARED, SVM = cr.Squared(), cr.svm(3, cr.RBF(0.5))


def create_axes():
    return Figure(**FIGURE_OPTIONS).add_subplot()


@pytest.fixture
def ax():
    return create_axes()


def get_line(ax, label):
    (match,) = (artist for artist in ax.lines if artist.get_label().startswith(label))
    return match


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_arrow_directions(ax):
    steps = [np.subtract(artist.xy, artist.xyann) for artist in ax.texts if isinstance(artist, Annotation)]
    return [step / np.linalg.norm(step) for step in steps]


def build_ball_models(ball_type=cr.L2Ball, count=40):
    return [cr.Model(SQUARED, ball_type(budget)) for budget in np.linspace(0.2, 7, count)]


@pytest.mark.parametrize(
    "model",
    [
        cr.Model(SQUARED, cr.L2Ball(1)),
        cr.Model(SQUARED, cr.L1Ball(2.5)),
        cr.Model(SQUARED, cr.L2(30), intercept="none"),
        cr.Model(cr.Huber(0.5), cr.L2Ball(1), features=cr.Standardize()),
        cr.Model(cr.Logistic(), cr.L2(3)),
    ],
    ids=repr,
)
def test_ball_negative_gradient_is_parallel_to_normal(model, ax):
    data, weights = (
        ((POINTS, LABELS) if model.loss.is_classification else (X, y)),
        np.linspace(0.5, 2, len(y)),
    )
    fit = cr.solve(model, *data, sample_weight=weights, tol=1e-10)
    assert plot.ball(fit, *data, sample_weight=weights, ax=ax) is ax
    descent, normal = get_arrow_directions(ax)
    assert descent == pytest.approx(normal, abs=1e-4)
    assert get_line(ax, "answer").get_xydata()[0] == pytest.approx(fit.coef)
    touching, power = ax.collections[-1], 1 if "L1" in repr(model) else 2
    losses = model.loss.compute_value(data[1], fit.decision_function(data[0]))
    assert touching.levels == pytest.approx([np.average(losses, weights=weights)])
    norms = (np.abs(touching.get_paths()[0].vertices) ** power).sum(axis=1)
    assert norms.min() == pytest.approx(fit.weight_norm(power), rel=0.02)


def test_ball_negative_gradient_is_in_normal_cone_at_corner(ax):
    fit = cr.solve(cr.Model(SQUARED, cr.L1Ball(0.8)), X, y)
    plot.ball(fit, X, y, ax=ax)
    (descent,) = get_arrow_directions(ax)
    assert fit.coef[1] == 0 and "corner" in ax.get_title()
    assert ax.patches[-1].get_path().contains_point(fit.coef + 0.01 * descent)


def test_ball_inactive_contains_least_squares_solution(ax):
    plot.ball(cr.solve(cr.Model(SQUARED, cr.L2Ball(9)), X, y), X, y, ax=ax)
    assert "slack" in ax.get_title() and not get_arrow_directions(ax)
    assert get_line(ax, "least").get_xydata() == pytest.approx(get_line(ax, "answer").get_xydata())


@pytest.mark.parametrize("term", [cr.L2Ball(0), cr.L1Ball(0), cr.L1(1e9), cr.L2(0)], ids=repr)
def test_ball_draws_extreme_strengths(term, ax):
    fit = cr.solve(cr.Model(SQUARED, term), X, y)
    plot.ball(fit, X, y, ax=ax).figure.draw_without_rendering()
    assert get_line(ax, "answer").get_xydata()[0] == pytest.approx(fit.coef)


def test_budget_matches_equivalent_penalty(ax):
    plot.budget(cr.path(build_ball_models(count=12), X, y), ax=ax)
    for lam, budget in ax.lines[0].get_xydata():
        assert cr.solve(cr.Model(SQUARED, cr.L2(lam)), X, y).weight_norm(2) == pytest.approx(budget)
    assert get_line(ax, "slack").get_ydata().min() > cr.solve(cr.Model(SQUARED), X, y).weight_norm(2)


@pytest.mark.parametrize(
    "models",
    [
        build_ball_models(count=200),
        build_ball_models(cr.L1Ball, 200),
        [cr.Model(SQUARED, cr.L1(lam)) for lam in range(1, 200)],
    ],
    ids=["L2 ball", "L1 ball", "lasso"],
)
def test_tradeoff_tangent_has_slope_of_curve(models, ax):
    weights = np.linspace(1, 3, len(y))
    path = cr.path(models, X, y, sample_weight=weights)
    plot.tradeoff(path, 20, ax=ax)
    budgets, errors = ax.lines[0].get_data()
    budget, error = get_line(ax, "budget").get_xydata()[0]
    assert error == pytest.approx(np.average((path[20].predict(X) - y) ** 2, weights=weights))
    slope = np.interp(budget, budgets, np.gradient(errors, budgets))
    assert get_line(ax, "tangent").get_slope() == pytest.approx(slope, rel=0.01)


def test_coefficients_names_only_largest_weights(ax):
    wide, target = make_regression(p=30)
    table = pd.DataFrame(wide).add_prefix("_c")
    path = cr.path([cr.Model(SQUARED, cr.L2(lam)) for lam in (1, 10, 100)], table, target)
    plot.coefficients(path, ax=ax)
    assert (
        get_legend_texts(ax)[0] == "_c0"
        and len(get_legend_texts(ax)) + len(ax.collections[0].get_segments()) == 30
    )
    assert ax.lines[1].get_ydata() == pytest.approx([fit.coef[0] for fit in path])


def test_validation_marks_choice_of_both_rules(ax):
    models = cr.grid(cr.Model(SQUARED, cr.L1(1)), X, y, n=20)
    selections = {rule: cr.select(models, X, y, rule=rule) for rule in ("min", "1se")}
    plot.validation(selections["min"], ax=ax)
    assert selections["min"].index != selections["1se"].index and ax.get_xscale() == "log"
    for label, selection in zip(("minimum:", "1-SE"), selections.values(), strict=True):
        assert get_line(ax, label).get_xydata()[0] == pytest.approx([selection.fit.lam, selection.error])
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert np.ptp(bars, axis=1) == pytest.approx(2 * selections["min"].std_errors[::-1])


@pytest.mark.parametrize(
    ("models", "name"),
    [
        ([cr.Model(SQUARED, features=cr.Legendre(degree)) for degree in (3, 1, 2)], "degree"),
        ([cr.Model(SQUARED, cr.L1(1)), cr.Model(SQUARED, cr.L2(2))], "candidate"),
        ([cr.Model(SQUARED, cr.L2Ball(budget)) for budget in (0, 1, math.inf)], "candidate"),
    ],
)
def test_validation_selects_varied_parameter_as_axis(models, name, ax):
    assert plot.validation(cr.select(models, X, y, cv=cr.HoldOut()), ax=ax).get_xlabel() == name


def select_from_svm_grid():
    models = [cr.svm(C, cr.RBF(gamma)) for C in (10, 0.1, 1) for gamma in (0.1, 5)]
    return cr.select(models, POINTS, LABELS, cv=cr.VFold(3))


def test_heat_map_puts_each_error_in_its_cell(ax):
    selection = select_from_svm_grid()
    plot.heat_map(selection, ax=ax)
    cells = ax.collections[0].get_array()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("C", "gamma")
    assert cells.data == pytest.approx(selection.errors.reshape(3, 2)[[1, 2, 0]].T)
    assert cells[ax.patches[0].get_y(), ax.patches[0].get_x()] == selection.error


@pytest.mark.parametrize("solver", ["smo", "clarabel"])
def test_boundary_marks_rows_by_alpha(solver, ax):
    weights = np.arange(len(LABELS)) % 7 > 0
    fit = cr.solve(SVM, POINTS, LABELS, sample_weight=weights, solver=solver, tol=1e-8)
    plot.boundary(fit, POINTS, LABELS, ax=ax)
    _, contours, *marks = ax.collections
    for level, curve in zip((-1, 0, 1), contours.get_paths(), strict=True):
        assert fit.decision_function(curve.vertices) == pytest.approx(level, abs=0.01)
    zero, free, capped = (artist.get_offsets().data for artist in marks[::2])
    assert len(zero) + len(free) + len(capped) == weights.sum()
    assert np.abs(fit.decision_function(free)) == pytest.approx(1, abs=1e-4)
    assert np.abs(fit.decision_function(zero)).min() > 1 and len(capped) == np.isclose(fit.dual, 3).sum()


def compute_distance_from_step(ax):
    zero, free, capped = (artist.get_offsets().data[:, 0] for artist in ax.collections)
    return np.r_[1 - zero, np.abs(free - 1), capped - 1].max()


def test_slackness_shows_violations_of_wrong_solution():
    fit = cr.solve(SVM, POINTS, LABELS)
    shifted = cr.certify(SVM, POINTS, LABELS, dual=fit.dual, intercept=fit.intercept + 0.3)
    assert compute_distance_from_step(plot.slackness(fit, ax=create_axes())) < 1e-4
    assert compute_distance_from_step(plot.slackness(shifted, ax=create_axes())) == pytest.approx(
        0.3, abs=1e-4
    )
    doubled = cr.certify(SVM, POINTS, LABELS, dual=2 * fit.dual)
    assert f"α out of bounds ({(fit.dual > 1.5).sum()})" in get_legend_texts(
        plot.slackness(doubled, ax=create_axes())
    )


def test_smo_bounds_converge_to_optimum(ax):
    optimum = cr.solve(SVM, POINTS, LABELS, solver="clarabel").objective
    plot.smo(SVM, POINTS, LABELS, ax=ax)
    primal, dual = get_line(ax, "primal").get_ydata(), get_line(ax, "dual").get_ydata()
    assert len(primal) > 6 and (primal > optimum * (1 - 1e-6)).all() and (dual < optimum * (1 + 1e-6)).all()
    assert (np.diff(dual) >= 0).all() and primal[-1] - dual[-1] < 1e-3 * optimum
    gaps = plot.smo(SVM, POINTS, LABELS, gap=True, ax=create_axes()).lines[0].get_ydata()
    assert gaps[0] == 1 and gaps[-2] < 1e-6


def draw_every_plot(names):
    table, points = pd.DataFrame(X, columns=names), pd.DataFrame(POINTS, columns=names)
    path = cr.path(build_ball_models(), table, y)
    labels = np.where(LABELS > 0, *names)
    svm = cr.solve(SVM, points, labels)
    arguments = {
        "ball": (path[5], table, y),
        "boundary": (svm, points, labels),
        "budget": (path,),
        "coefficients": (path,),
        "heat_map": (select_from_svm_grid(),),
        "slackness": (svm,),
        "smo": (SVM, points, labels),
        "solvers": (cr.compare(SVM, points, labels, ["smo", "osqp"]),),
        "tradeoff": (path,),
        "validation": (cr.select(build_ball_models(), table, y),),
        "weights": (path[5],),
    }
    return {name: getattr(plot, name)(*arguments[name], ax=create_axes()) for name in plot.__all__}


def test_plot_labels_are_literal_unclipped_and_disjoint():
    settings = dict(matplotlib.rcParams)
    for name, ax in draw_every_plot(["<b>$a^$</b>", "a very long name " * 9 + "\x00$"]).items():
        ax.figure.savefig(io.BytesIO(), format="png")
        ticks = [label for axis in (ax.xaxis, ax.yaxis) for label in get_visible_ticks(axis)]
        parts = [ax.title, ax.xaxis.label, ax.yaxis.label, ax.get_legend(), *ticks]
        boxes = [part.get_window_extent() for part in parts if part and part.get_window_extent().width]
        figure_box = ax.figure.bbox.padded(1)
        assert all(figure_box.contains(*box.min) and figure_box.contains(*box.max) for box in boxes), name
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2)), name
    assert dict(matplotlib.rcParams) == settings


def get_visible_ticks(axis):
    low, high = sorted(axis.get_view_interval())
    return [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]


def test_weights_without_axes_creates_figure():
    from matplotlib import pyplot

    ax = plot.weights(cr.solve(cr.Model(SQUARED), X, y))
    assert ax.figure is pyplot.gcf() and [bar.get_width() for bar in ax.patches] == pytest.approx(
        [2, -1], abs=0.2
    )
    pyplot.close(ax.figure)


def test_plot_raises_with_requirement_if_inapplicable(ax):
    wide = make_regression()
    ridge, svm = cr.solve(cr.Model(SQUARED, cr.L2(1)), *wide), cr.solve(SVM, POINTS, LABELS)
    mixed = cr.path([cr.Model(SQUARED, cr.L2(1)), cr.Model(SQUARED, cr.L1(1))], X, y)
    for draw, arguments, message in [
        (plot.ball, (ridge, *wide), "exactly two weights"),
        (plot.ball, (cr.solve(cr.Model(SQUARED), X, y), X, y), "one regularizer"),
        (plot.slackness, (ridge,), "two-class SVM"),
        (plot.boundary, (svm, POINTS[:9], LABELS[:9]), "60 rows"),
        (plot.coefficients, (mixed,), "strength alone"),
        (plot.coefficients, (ridge,), "Expected a Path"),
        (plot.tradeoff, (cr.path(build_ball_models(count=3), X, y), 3), "index in the path"),
        (plot.heat_map, (cr.select(build_ball_models(count=3), X, y),), "two parameters"),
        (plot.smo, (cr.svm(math.inf), POINTS, LABELS), "finite C"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            draw(*arguments, ax=ax)
    assert not ax.has_data()


def test_ball_under_log_link_has_parallel_arrows(ax):
    counts = np.random.default_rng(0).poisson(np.exp(1 + X @ [0.5, -0.3]))
    plot.ball(cr.solve(cr.Model(cr.Poisson(), cr.L2Ball(0.1)), X, counts, tol=1e-10), X, counts, ax=ax)
    descent, normal = get_arrow_directions(ax)
    assert descent == pytest.approx(normal, abs=1e-4)


def test_ball_matches_columns_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    target = frame @ [1, 2]
    fit = cr.solve(cr.Model(cr.Squared(), cr.L2Ball(1)), frame, target)
    (least,) = (line for line in plot.ball(fit, frame[["b", "a"]], target).lines if line.get_marker() == "+")
    assert least.get_xydata()[0] == pytest.approx([1, 2])
