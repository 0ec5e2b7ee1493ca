"""`solve_cvxpy` and `compare` on general problems, on problems without a solution, and on bad input."""

import cvxpy as cp
import numpy as np
import pytest

import convexreg as cr
from convexreg.certificate.conic_program import certify_program
from convexreg.conic.program import ConicProgram
from tests.formulations.support import check_against_clarabel, create_inputs, solve_with_clarabel


def write_portfolio(v):
    risk = cp.quad_form(v.w, np.cov(v.X.T))
    return cp.Problem(cp.Maximize(v.f @ v.w - 2 * risk + 1), [cp.sum(v.w) == 1, v.w >= 0, v.w <= np.inf])


def write_semidefinite(v):
    S = cp.Variable((3, 3), symmetric=True)
    return cp.Problem(cp.Minimize(cp.sum_squares(S - v.X[:3, :3])), [S >> 0, cp.trace(S) == 1])


def write_power_cone(v):
    return cp.Problem(cp.Maximize(v.b), [cp.PowConeND(v.w, v.b, v.f / v.f.sum()), cp.sum(v.w) <= 1])


GENERAL_PROBLEMS = {
    "linear": lambda v: cp.Problem(cp.Minimize(cp.norm_inf(v.X @ v.w - v.y))),
    "quadratic": write_portfolio,
    "second-order": lambda v: cp.Problem(
        cp.Minimize(v.f @ v.w), [cp.norm(v.X @ v.w - v.y) <= 30, cp.norm(v.w[:2]) <= 1]
    ),
    "exponential": lambda v: cp.Problem(
        cp.Maximize(cp.sum(cp.entr(v.w))), [cp.sum(v.w) == 1, v.f @ v.w >= v.f.mean() + 0.1]
    ),
    "semidefinite": write_semidefinite,
    "power": write_power_cone,
    "unconstrained": lambda v: cp.Problem(cp.Minimize(cp.quad_form(v.w, v.X.T @ v.X) + v.f @ v.w)),
}


def write_lasso(v, lam=5.0):
    return cp.Problem(cp.Minimize(cp.sum_squares(v.X @ v.w - v.y) / v.n + lam / v.n * cp.norm1(v.w) + 3))


@pytest.mark.parametrize("name", GENERAL_PROBLEMS)
def test_solve_cvxpy_grades_general_problem(name):
    problem = GENERAL_PROBLEMS[name](create_inputs())
    fit = check_against_clarabel(problem, is_unique=name != "power", tol=1e-7)
    assert isinstance(fit, cr.Fit) and fit.model is None and fit.objective == pytest.approx(problem.value)
    assert fit.certificate.verdict == "kkt" and fit.certificate.gap <= 1e-7 and fit.iteration_count > 0
    assert "not a proven bound" in repr(fit)
    with pytest.raises(cr.UnsupportedError, match="has no model"):
        fit.predict(np.ones((1, 5)))


@pytest.mark.parametrize(
    ("name", "solver"),
    [(name, "SCS") for name in GENERAL_PROBLEMS]
    + [("linear", "highs"), ("quadratic", "osqp"), ("second-order", "ecos"), ("exponential", "ecos")],
)
def test_solve_cvxpy_uses_named_cvxpy_solver(name, solver):
    problem = GENERAL_PROBLEMS[name](create_inputs())
    assert check_against_clarabel(problem, name != "power", solver=solver, tol=1e-7).solver == solver.lower()


@pytest.mark.parametrize(
    "write",
    [
        lambda v: cp.Problem(cp.Minimize(0), [v.X @ v.w <= np.abs(v.y)]),
        lambda v: cp.Problem(cp.Minimize(cp.norm_inf(v.X @ v.w - v.X @ v.f))),
        lambda v: cp.Problem(cp.Minimize(cp.sum_squares(v.X @ v.w - v.X @ v.f)), [cp.sum(v.w) >= 0]),
        lambda v: cp.Problem(cp.Minimize(cp.norm(v.w, 3)), [v.X @ v.w <= 0]),
    ],
)
def test_solve_cvxpy_certifies_objective_of_zero(write):
    problem = write(create_inputs())
    assert cr.solve_cvxpy(problem).certificate.ok and abs(problem.value) < 1e-7


@pytest.mark.parametrize("name", GENERAL_PROBLEMS)
def test_certify_program_rejects_perturbed_points(name):
    program = ConicProgram.from_problem(GENERAL_PROBLEMS[name](create_inputs()))
    result = program.call_clarabel({"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10})
    x, z = np.array(result.x), np.array(result.z)
    assert certify_program(program, x, z, 1e-6).ok
    for factor in 0.999, 1.001:
        assert not certify_program(program, factor * x, z, 1e-6).ok
        assert not z.size or not certify_program(program, x, factor * z, 1e-6).ok


@pytest.mark.parametrize("solver", ["auto", "ecos"])
@pytest.mark.parametrize(
    ("write", "status", "value"),
    [
        (lambda v: cp.Problem(write_lasso(v).objective, [v.w >= 1, v.w <= 0]), "infeasible", np.inf),
        (lambda v: cp.Problem(write_lasso(v).objective, [v.w >= 1, cp.norm(v.w) <= 1]), "infeasible", np.inf),
        (lambda v: cp.Problem(cp.Maximize(v.b), [v.X @ v.w == v.y, v.b <= 1]), "infeasible", -np.inf),
        (lambda v: cp.Problem(cp.Maximize(cp.sum(v.w) - v.b**2), [v.w >= 1]), "unbounded", np.inf),
        (lambda v: cp.Problem(cp.Minimize(cp.sum(v.w))), "unbounded", -np.inf),
        (
            lambda v: cp.Problem(cp.Minimize(cp.sum_squares(v.w)), [cp.multiply(v.t, v.X @ v.w + v.b) >= 1]),
            "infeasible",
            np.inf,
        ),
        (
            lambda v: cp.Problem(
                cp.Maximize(cp.sum(v.alpha) - cp.sum_squares(v.X.T @ cp.multiply(v.t, v.alpha))),
                [v.alpha >= 0, v.t @ v.alpha == 0],
            ),
            "unbounded",
            np.inf,
        ),
    ],
)
def test_solve_cvxpy_raises_without_solution(write, status, value, solver):
    problem = write(create_inputs())
    with pytest.raises(cr.NoSolutionError, match=status):
        cr.solve_cvxpy(problem, solver=solver)
    assert (problem.status, problem.value) == (status, value)


@pytest.mark.parametrize("function", [cr.solve_cvxpy, cr.from_cvxpy, cr.compare])
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda v: cp.Problem(cp.Maximize(write_lasso(v).objective.expr)), "not convex.*the objective"),
        (lambda v: write_lasso(v, lam=-1.0), "not convex.*the objective"),
        (lambda v: write_lasso(v, lam=cp.Parameter(value=-1.0)), "nonneg=True"),
        (
            lambda v: cp.Problem(write_lasso(v).objective, [v.w <= 1, cp.norm(v.w) >= 1]),
            "not convex.*constraint 1",
        ),
        (
            lambda v: cp.Problem(write_lasso(v).objective, [cp.sum_squares(v.w) == 1]),
            "not convex.*constraint 0",
        ),
        (
            lambda v: cp.Problem(cp.Minimize(cp.sum_squares(v.X @ cp.Variable(v.d, integer=True) - v.y))),
            "integer",
        ),
        (lambda v: write_lasso(v, lam=cp.Parameter(name="gamma", nonneg=True)), "gamma.*has no value"),
        (lambda v: cp.Problem(cp.Minimize(1)), "no variables"),
    ],
)
def test_cvxpy_functions_reject_invalid_problem(function, write, message):
    with pytest.raises(cr.InputError, match=message):
        function(write(create_inputs()))


def test_solve_cvxpy_rejects_invalid_arguments():
    v = create_inputs()
    with pytest.raises(cr.InputError, match=r"must be a cvxpy\.Problem"):
        cr.solve_cvxpy(cr.svm())
    with pytest.raises(
        cr.UnsupportedError, match=r"solver='smo' needs a recognized problem, but it has .*quad_form"
    ):
        cr.solve_cvxpy(GENERAL_PROBLEMS["unconstrained"](v), solver="smo")
    with pytest.raises(cr.UnsupportedError, match="quadratic programs only"):
        cr.solve_cvxpy(GENERAL_PROBLEMS["second-order"](v), solver="osqp")
    with pytest.raises(cr.UnsupportedError, match="need a recognized problem"):
        cr.solve_cvxpy(write_portfolio(v), callback=print)
    v.y[0] = np.inf
    with pytest.raises(cr.InputError, match="infinite"):
        cr.solve_cvxpy(write_lasso(v))


def test_solve_cvxpy_rejects_indefinite_dual():
    v = create_inputs()
    objective = cp.sum(v.alpha) - cp.quad_form(v.alpha, v.X @ v.X.T - np.eye(v.n), assume_PSD=True)
    with pytest.raises(cr.InputError, match="not convex"):
        cr.solve_cvxpy(cp.Problem(cp.Maximize(objective), [v.alpha >= 0, v.alpha <= 1]))


@pytest.mark.parametrize(
    ("write", "options"),
    [(write_lasso, {"solver": "scs", "time_limit": 0}), (GENERAL_PROBLEMS["exponential"], {"tol": 1e-30})],
)
def test_solve_cvxpy_stores_uncertified_solution(write, options):
    problem = write(create_inputs())
    with pytest.raises(cr.NotCertifiedError):
        cr.solve_cvxpy(problem, **options)
    assert problem.status == "optimal_inaccurate" and np.isfinite(problem.value)
    assert not cr.solve_cvxpy(problem, **options, strict=False).certificate.ok


def test_solve_cvxpy_reads_parameter_at_each_call():
    v, lam = create_inputs(), cp.Parameter(nonneg=True)
    problem = write_lasso(v, lam)
    for lam.value in 0.0, 5.0, 1e4:
        check_against_clarabel(problem)


@pytest.mark.parametrize("write", [write_lasso, write_portfolio])
def test_compare_reports_objectives_in_problem_units(write):
    v = create_inputs()
    problem = write(v)
    table = cr.compare(problem).query("verdict != 'skipped'")
    assert v.w.value is None and {"clarabel", "ecos", "osqp"} <= set(table.solver)
    assert set(table.agreement) == {"agree"}
    assert list(table.objective) == pytest.approx([solve_with_clarabel(problem)[0]] * len(table))
    assert list(cr.compare(problem, ["SCS", "smo"]).solver) == ["scs", "smo"]


def test_solve_cvxpy_ignores_false_infeasibility_on_large_targets():
    v = create_inputs(300, 10)
    X, y = 1e3 * v.X, 1e4 * v.y
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ v.w - y)), [v.w >= 0, cp.sum(v.w) == 1])
    assert cr.solve_cvxpy(problem).certificate.ok
    simplex = cr.Custom(constraints=lambda w: [w >= 0, cp.sum(w) == 1])
    assert problem.value == pytest.approx(
        cr.solve(cr.Model(cr.Squared(), simplex, intercept="none"), X, y).objective
    )


def test_solve_cvxpy_ignores_false_unboundedness_on_large_columns():
    v = create_inputs(300, 10)
    X = v.X * np.logspace(-2, 4, v.d)
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(v.w) / 2 + cp.sum(v.xi)), [cp.multiply(v.t, X @ v.w) >= 1 - v.xi]
    )
    assert cr.solve_cvxpy(problem).certificate.ok
    assert problem.value == pytest.approx(v.n - ((v.t @ X) ** 2).sum() / 2)


def test_solve_cvxpy_variable_product_suggests_sum_squares():
    w = cp.Variable(3)
    with pytest.raises(cr.InputError, match=r"constraint 0 violates.*cp\.sum_squares\(w\)"):
        cr.solve_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(w - 1)), [w.T @ w <= 2]))
    with pytest.raises(cr.InputError, match=r"constraint 0 violates them\.$"):
        cr.solve_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(w - 1)), [cp.norm(2 * w) >= 2]))
