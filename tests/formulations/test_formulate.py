"""`formulate` gives the textbook's problem in the user's units, and grades the user's solution."""

import math

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from tests.bank import MODELS, make_classification, make_data, make_regression
from tests.formulations.support import solve_with_clarabel

CONVEX_MODELS = [name for name, model in MODELS.items() if all(term.is_convex for term in model.regularizers)]
SLIDES = {
    "ridge": (
        cr.Model(cr.Squared(), cr.L2(3)),
        "primal",
        "cp.sum_squares(y - (X @ w + b)) + lam * cp.sum_squares(w)",
    ),
    "L2 ball": (cr.Model(cr.Squared(), cr.L2Ball(1)), "primal", "[cp.sum_squares(w) <= budget]"),
    "L1 ball": (cr.Model(cr.Squared(), cr.L1Ball(1)), "primal", "[cp.norm1(w) <= budget]"),
    "lasso": (cr.Model(cr.Squared(), cr.L1(3)), "primal", "lam * cp.norm1(w)"),
    "hinge": (
        cr.svm(100),
        "primal",
        "C * cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b))) + 0.5 * cp.sum_squares(w)",
    ),
    "slack": (cr.svm(100), "slack", "[cp.multiply(y, X @ w + b) >= 1 - xi, xi >= 0]"),
    "dual": (cr.svm(100), "dual", "[alpha >= 0, alpha <= C, y @ alpha == 0]"),
}


def rebuild_from_source(formulation):
    namespace = {"cp": cp}
    exec(formulation.source, namespace)
    return namespace[formulation.source[4:].partition("(")[0]](**formulation.arguments)


@pytest.mark.parametrize("name", CONVEX_MODELS)
def test_formulate_matches_fit_in_user_units(name):
    model, (X, y) = MODELS[name], make_data(MODELS[name])
    X, y = X + (0 if model.kernel else 30), y if model.loss.is_classification else y + 50
    expected = cr.solve(model, X, y, tol=1e-9)
    formulation = cr.formulate(model, X, y)
    value = solve_with_clarabel(formulation.problem)[0]
    assert formulation.objective_unit == 1 and value == pytest.approx(expected.objective, rel=1e-6, abs=1e-7)
    assert solve_with_clarabel(rebuild_from_source(formulation))[0] == pytest.approx(
        value, rel=1e-6, abs=1e-7
    )
    assert formulation.latex.count("{") == formulation.latex.count("}")
    fit = formulation.fit(tol=1e-5)
    assert fit.certificate.ok and fit.solver == "clarabel"
    if not model.kernel:
        assert formulation.variables["w"].value == pytest.approx(fit.coef, abs=1e-4)
    if "b" in formulation.variables and model.loss.is_smooth:
        assert formulation.variables["b"].value == pytest.approx(fit.intercept, abs=1e-3)


@pytest.mark.parametrize("ball", [cr.L2Ball(1e-4), cr.L1Ball(1e-2)], ids=repr)
def test_formulate_dual_value_of_ball_is_lam(ball):
    (X, y), model = make_regression(), cr.Model(cr.Squared(), ball)
    formulation = cr.formulate(model, 100 * X, y)
    solve_with_clarabel(formulation.problem)
    dual_value = formulation.constraints[type(ball).__name__].dual_value
    assert dual_value == pytest.approx(cr.solve(model, 100 * X, y).lam, rel=1e-4)


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize("kernel", [None, cr.RBF(0.2)], ids=repr)
@pytest.mark.parametrize("loss", [cr.Hinge(100), cr.EpsilonInsensitive(0.2, 3)], ids=repr)
@pytest.mark.parametrize("scaled", [False, True])
def test_formulate_dual_form_matches_fit(loss, kernel, intercept, scaled):
    model = cr.Model(loss, cr.L2(0.7), kernel=kernel, intercept=intercept)
    X, y = make_data(model)
    generator = np.random.default_rng(0)
    data = {
        "X": X + 20,
        "y": y,
        "sample_weight": generator.uniform(0.5, 2, len(y)),
        "offset": generator.normal(size=len(y)) / 5,
    }
    expected, formulation = (
        cr.solve(model, **data, tol=1e-8),
        cr.formulate(model, form="dual", scaled=scaled, **data),
    )
    value = solve_with_clarabel(formulation.problem)[0]
    assert value * formulation.objective_unit == pytest.approx(expected.objective)
    fit = formulation.fit(tol=1e-5)
    assert fit.certificate.ok and fit.intercept == pytest.approx(expected.intercept, rel=1e-3, abs=1e-3)
    if not scaled:
        assert formulation.variables["alpha"].value == pytest.approx(expected.dual, abs=1e-3 * loss.C)


@pytest.mark.parametrize("name", SLIDES)
def test_formulate_parameter_sets_strength(name):
    model, form, _ = SLIDES[name]
    X, y = make_data(model)
    formulation = cr.formulate(model, X, y, form)
    assert formulation.problem.is_dpp() and list(formulation.parameters) == [model.strength.name]
    formulation.parameters[model.strength.name].value = 0.25
    value = solve_with_clarabel(formulation.problem)[0]
    fit = formulation.fit()
    assert fit.model == model.with_strength(0.25) and fit.certificate.ok
    assert value == pytest.approx(cr.solve(fit.model, X, y).objective)


@pytest.mark.parametrize("model", [cr.svm(math.inf), cr.Model(cr.Squared(), cr.L2Ball(0))], ids=repr)
def test_formulate_has_no_parameter_for_limiting_strength(model):
    assert cr.formulate(model, *make_data(model)).parameters == {}


@pytest.mark.parametrize("name", SLIDES)
def test_formulation_source_reads_as_textbook(name):
    model, form, expected = SLIDES[name]
    source = cr.formulate(model, *make_data(model), form).source
    assert source.startswith(f"def {form}(X, y, {model.strength.name}):")
    assert expected in source and len(source.splitlines()) <= 7


def test_formulation_latex_reads_as_textbook():
    formulation = cr.formulate(SLIDES["L2 ball"][0], *make_regression())
    assert r"\lVert y - (X w + b) \rVert_2^2" in formulation.latex
    assert r"\text{subject to} \quad & w^\top w \le C" in formulation._repr_latex_()


@pytest.mark.parametrize("name", SLIDES)
def test_from_cvxpy_inverts_formulate(name):
    model, form, _ = SLIDES[name]
    assert cr.from_cvxpy(cr.formulate(model, *make_data(model), form).problem).model == model


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (cr.Model(cr.Squared(), cr.GroupL1(20)), lambda y: np.c_[y, y**2]),
        (cr.Model(cr.Squared(), cr.L2(2), intercept="penalized"), lambda y: np.c_[y, y**2]),
        (cr.Model(cr.Multinomial(), cr.L1(1)), lambda y: np.argsort(np.argsort(y)) % 3),
        (cr.Model(cr.Poisson(), cr.L1L2(2, 0.5)), lambda y: np.round(np.abs(y))),
        (cr.Model(cr.Quantile(0.3), cr.GroupL1(2, [0, 0, 1, 1, 2]), cr.L2Ball(2)), lambda y: y),
        (
            cr.Model(cr.Squared(), cr.Custom(lambda w: cp.tv(w), lambda w, z, y: [z >= y - 3], lam=5)),
            lambda y: y,
        ),
    ],
)
def test_formulate_takes_offset_outputs_and_general_terms(model, targets, scaled):
    X, y = make_regression()
    X, y = sparse.csr_array(X[:, :5]), targets(y)
    offset = None if y.ndim > 1 or model.loss.is_classification else np.linspace(-0.5, 0.5, len(y))
    formulation = cr.formulate(model, X, y, scaled=scaled, offset=offset)
    value = solve_with_clarabel(formulation.problem)[0]
    assert value * formulation.objective_unit == pytest.approx(
        cr.solve(model, X, y, offset=offset).objective, rel=2e-6
    )
    assert solve_with_clarabel(rebuild_from_source(formulation))[0] == pytest.approx(value)
    assert formulation.latex and formulation.certify(tol=1e-5).verdict == "optimal"


def test_formulate_scaled_problem_has_unit_magnitudes():
    X, y = make_classification()
    formulation = cr.formulate(cr.svm(1e-12), 1e6 * X, y, "slack", scaled=True)
    formulation.problem.solve(cp.CLARABEL)
    assert 1 < formulation.problem.value < 1e4 and 1e-2 < np.abs(formulation.variables["w"].value).max() < 1e2
    assert formulation.certify().ok and formulation.parameters == {}


@pytest.mark.parametrize(
    ("form", "scaled", "variables", "constraints"),
    [
        ("primal", False, {"w", "b"}, set()),
        ("primal", True, {"w", "b", "z"}, {"scores"}),
        ("slack", False, {"w", "b", "xi"}, {"margin", "nonnegative slack"}),
        ("dual", False, {"alpha"}, {"alpha at least 0", "alpha at most C", "balance"}),
    ],
)
def test_formulation_certifies_solution_of_user(form, scaled, variables, constraints):
    X, y = make_classification()
    formulation, expected = cr.formulate(cr.svm(1), X, y, form, scaled), cr.solve(cr.svm(1), X, y)
    assert (set(formulation.variables), set(formulation.constraints)) == (variables, constraints)
    with pytest.raises(cr.InputError, match="Solve `problem` first"):
        formulation.certify()
    value = formulation.problem.solve(solver="CLARABEL")
    assert value * formulation.objective_unit == pytest.approx(expected.objective)
    fit = formulation.fit()
    assert fit.certificate.verdict == "optimal"
    assert fit.dual == pytest.approx(expected.dual, abs=1e-4)
    assert list(fit.support) == list(expected.support)
    formulation.problem.solve(solver="OSQP", eps_abs=0.1, eps_rel=0.1, polishing=False)
    assert not formulation.certify().ok


@pytest.mark.parametrize("form", ["primal", "slack", "dual"])
@pytest.mark.parametrize("solve_first", [False, True])
def test_formulation_grades_assigned_values(form, solve_first):
    (X, y), model = make_classification(), cr.svm(1)
    solved, formulation = (cr.formulate(model, X, y, form) for _ in range(2))
    solved.problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    if solve_first:  # its multipliers are then stale
        formulation.problem.solve(solver="OSQP", eps_abs=0.1, eps_rel=0.1, polishing=False)
    for fraction in 0.9, 1.0:
        for name in {"w", "b", "alpha"}.intersection(formulation.variables):
            formulation.variables[name].value = fraction * solved.variables[name].value
        fit = formulation.fit()
        assert (fit.solver, fit.certificate.ok) == ("manual", fraction == 1)
        assert fit.coef == pytest.approx(fraction * solved.fit().coef, abs=1e-5)


def test_formulation_does_not_round_assigned_values():
    X, y = make_regression()
    formulation = cr.formulate(cr.Model(cr.Squared(), cr.Bounds(0, 1)), X, y)
    formulation.problem.solve(solver="CLARABEL")
    formulation.variables["w"].value = formulation.variables["w"].value * 1.5
    assert formulation.certify().kkt["primal feasibility (bounds)"] > 0.1


@pytest.mark.parametrize("scaled", [False, True])
def test_formulate_includes_intercept_cost(scaled):
    model, X = cr.one_class_svm(0.3), make_regression()[0] + 2
    formulation = cr.formulate(model, X, None, scaled=scaled)
    value = solve_with_clarabel(formulation.problem)[0]
    assert value * formulation.objective_unit == pytest.approx(cr.solve(model, X, None).objective)
    assert formulation.certify().ok


@pytest.mark.parametrize(
    ("model", "source", "latex"),
    [
        (
            cr.Model(cr.Poisson()),
            "cp.sum(cp.exp(X @ w + b) - cp.multiply(y, X @ w + b))",
            r"\exp(X w + b) - y \odot (X w + b)",
        ),
        (
            cr.Model(cr.Gamma()),
            "cp.multiply(y, cp.exp(-(X @ w + b))) + X @ w + b",
            r"y \odot \exp(-(X w + b)) + X w + b",
        ),
        (
            cr.Model(cr.Squared(), cr.GroupL1(1.0, [0, 0, 1, 1], 1.0)),
            "lam * (cp.norm(w[0:2], 2) + cp.norm(w[2:4], 2))",
            r"\lVert {w}_{0:2} \rVert_{2} + \lVert {w}_{2:4} \rVert_{2}",
        ),
        (cr.Model(cr.Squared(), cr.Bounds(0)), "[w >= 0]", r"w \ge 0"),
    ],
    ids=["poisson", "gamma", "group", "bounds"],
)
def test_formulation_prints_textbook_terms(model, source, latex):
    generator = np.random.default_rng(0)
    formulation = cr.formulate(model, generator.normal(size=(40, 4)), generator.gamma(2.0, size=40))
    assert source in formulation.source
    assert latex in formulation.latex


@pytest.mark.parametrize("loss", [cr.Poisson(), cr.Gamma(), cr.Tweedie(1.5)], ids=repr)
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e4, 1e10])
def test_to_cvxpy_log_link_loss_matches_value(loss, scale):
    generator = np.random.default_rng(0)
    y, sample_weight = scale * generator.gamma(2.0, size=20), generator.uniform(size=20)
    if loss.get_power() < 2:
        y[0] = 0.0
    z = np.log(scale) + generator.normal(size=20)
    value = loss.to_cvxpy(y, cp.Variable(20, value=z), sample_weight).value
    assert value == pytest.approx(sample_weight @ loss.compute_value(y, z), rel=1e-10)


@pytest.mark.parametrize("group_count", [3, 15])
def test_formulate_interleaved_groups_matches_fit(group_count):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(60, 30)), generator.normal(size=60)
    model = cr.Model(cr.Squared(), cr.GroupL1(3.0, np.arange(30) % group_count))
    formulation = cr.formulate(model, X, y)
    expected = cr.solve(model, X, y).objective
    assert rebuild_from_source(formulation).solve(cp.CLARABEL) == pytest.approx(expected, rel=1e-6)
    assert "pnorm" not in formulation.source + formulation.latex
