"""Plain cvxpy problems are recognized in their usual spellings, and near misses are not."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy import Maximize, Minimize, multiply, norm, norm1, pos, sum_squares
from scipy import sparse

import convexreg as cr
from convexreg.formulations.recognition import primal
from tests.formulations.support import check_against_clarabel, create_inputs


def minimize(objective, *constraints):
    return cp.Problem(Minimize(objective), list(constraints))


def maximize(objective, *constraints):
    return cp.Problem(Maximize(objective), list(constraints))


def get_scores(v):
    return v.X @ v.w + v.b


def get_residuals(v):
    return v.y - get_scores(v)


def get_margins(v):
    return multiply(v.t, get_scores(v))


def get_ridge(v):
    return 0.5 * sum_squares(v.w)


def get_hinge(v):
    return cp.sum(pos(1 - get_margins(v)))


def get_factor_norm(v):
    return 0.5 * sum_squares(v.X.T @ multiply(v.t, v.alpha))


def get_box(v, C=2.0):
    return v.alpha >= 0, v.alpha <= C, v.t @ v.alpha == 0


def compute_rbf(v):
    return np.exp(-0.3 * ((v.X[:, None] - v.X) ** 2).sum(axis=2))


def with_variable(v, name, *shape, **attributes):
    setattr(v, name, cp.Variable(shape, **attributes))
    return v


def write_column_vectors(v):
    w, b = cp.Variable((v.d, 1)), cp.Variable()
    return minimize(cp.sum(pos(1 - multiply(v.t[:, None], v.X @ w - b))) / v.n + 0.1 * sum_squares(w))


def write_ones_column(v):
    w = cp.Variable(v.d + 1)
    return minimize(sum_squares(np.c_[np.ones(v.n), v.X] @ w - v.y) + 3 * norm1(w[1:]))


def write_slack_loop(v):
    margins = [v.t[i] * (v.X[i] @ v.w + v.b) >= 1 - v.xi[i] for i in range(v.n)]
    return minimize(get_ridge(v) + cp.sum(v.xi), *margins, *(v.xi[i] >= 0 for i in range(v.n)))


def write_slack_by_class(v):
    P, N = v.X[v.t > 0], v.X[v.t < 0]
    p, q = cp.Variable(len(P)), cp.Variable(len(N))
    constraints = P @ v.w - v.b >= 1 - p, N @ v.w - v.b <= -1 + q, p >= 0, q >= 0
    return minimize(get_ridge(v) + cp.sum(p) + 3 * cp.sum(q), *constraints)


def write_svr_slacks(v):
    above, below = cp.Variable(v.n), cp.Variable(v.n)
    constraints = get_residuals(v) <= 0.3 + above, -get_residuals(v) <= 0.3 + below, above >= 0, below >= 0
    return minimize(get_ridge(v) + 2 * cp.sum(above + below), *constraints)


def write_l1_epigraph(v):
    bound = cp.Variable(v.d)
    return minimize(sum_squares(get_residuals(v)) + 30 * cp.sum(bound), -bound <= v.w, v.w <= bound)


def write_split_weights(v):
    above, below = cp.Variable(v.d), cp.Variable(v.d)
    objective = sum_squares(get_residuals(v)) + 30 * cp.sum(above + below)
    return minimize(objective, v.w == above - below, above >= 0, below >= 0)


def write_several_outputs(v):
    W = cp.Variable((v.d, 2))
    return minimize(sum_squares(v.X @ W - np.c_[v.y, v.t]) + 5 * cp.sum(cp.abs(W)))


def write_hard_margin_dual(v):
    v.t = v.separable
    return maximize(cp.sum(v.alpha) - get_factor_norm(v), v.alpha >= 0, v.t @ v.alpha == 0)


SPELLINGS = {
    cr.Squared: {
        "least squares": lambda v: minimize(sum_squares(v.X @ v.w - v.y)),
        "ridge as a mean": lambda v: minimize(sum_squares(get_residuals(v)) / v.n + 0.3 * sum_squares(v.w)),
        "squared norms": lambda v: minimize(norm(get_residuals(v)) ** 2 + 2 * cp.pnorm(v.w, p=2) ** 2),
        "mean of squares": lambda v: minimize(cp.mean(cp.square(get_residuals(v))) + cp.sum(v.w**2) + 7),
        "negative intercept": lambda v: minimize(sum_squares(v.X @ v.w - 2 * v.b - v.y) + norm(v.w, 1)),
        "w on the left": lambda v: minimize(
            sum_squares(v.w @ v.X.T + v.b - v.y) + cp.quad_form(v.w, np.eye(v.d))
        ),
        "maximize": lambda v: maximize(
            -sum_squares(get_residuals(v)) / 2 - 9 * cp.sum(cp.abs(v.w)), v.w <= 0.2
        ),
        "row weights outside": lambda v: minimize(v.s @ get_residuals(v) ** 2 + norm1(v.w)),
        "row weights inside": lambda v: minimize(sum_squares(multiply(np.sqrt(v.s), get_residuals(v)))),
        "row weights as quad_form": lambda v: minimize(cp.quad_form(get_residuals(v), np.diag(v.s))),
        "zero row weights": lambda v: minimize(sum_squares(multiply(v.u, get_residuals(v))) + get_ridge(v)),
        "factors": lambda v: minimize(
            sum_squares(get_residuals(v)) + 9 * v.f @ cp.abs(v.w) + sum_squares(np.diag(v.f) @ v.w)
        ),
        "penalized intercept": lambda v: minimize(sum_squares(get_residuals(v)) + get_ridge(v) + v.b**2),
        "ones column": write_ones_column,
        "L2 ball": lambda v: minimize(sum_squares(get_residuals(v)) / v.n, sum_squares(v.w) <= 0.5),
        "L2 ball by radius": lambda v: minimize(sum_squares(get_residuals(v)), 2 * norm(v.w) <= 1.5),
        "inactive ball": lambda v: minimize(sum_squares(get_residuals(v)), norm(v.w) ** 2 <= 1000),
        "L1 ball": lambda v: minimize(sum_squares(get_residuals(v)), norm(v.w, 1) <= 1),
        "L1 ball and bounds": lambda v: minimize(
            sum_squares(get_residuals(v)), cp.sum(cp.abs(v.w)) <= 1, v.w <= 0.1
        ),
        "norm as the objective": lambda v: minimize(3 * norm(get_residuals(v)), norm1(v.w) <= 1, v.w >= -0.1),
        "bounds": lambda v: minimize(
            sum_squares(get_residuals(v)), v.w >= 0, 2 * v.w[:2] <= 1, v.w[3] == 0.25
        ),
        "infinity norm": lambda v: minimize(sum_squares(get_residuals(v)), norm(v.w, "inf") <= 0.3),
        "absolute bounds": lambda v: minimize(
            sum_squares(get_residuals(v)), cp.abs(v.w) <= v.f / 5, v.b <= 0
        ),
        "nonneg attribute": lambda v: minimize(
            sum_squares(get_residuals(with_variable(v, "w", v.d, nonneg=True)))
        ),
        "bounds attribute": lambda v: minimize(
            sum_squares(get_residuals(with_variable(v, "w", v.d, bounds=[-0.1, 0.2])))
        ),
        "nonnegative lasso": lambda v: minimize(sum_squares(get_residuals(v)) + 5 * cp.sum(v.w), v.w >= 0),
        "L1 by its epigraph": write_l1_epigraph,
        "Tikhonov": lambda v: minimize(sum_squares(get_residuals(v)) + 4 * sum_squares(cp.diff(v.w))),
        "sparse": lambda v: minimize(
            sum_squares(sparse.csr_matrix(v.X * (v.X > 0)) @ v.w + v.b - v.y) + norm1(v.w)
        ),
        "scalar variables": lambda v: minimize(sum_squares(cp.Variable() * v.X[:, 0] + v.b - v.y)),
        "loop": lambda v: minimize(
            sum((v.X[i] @ v.w + v.b - v.y[i]) ** 2 for i in range(v.n)) + get_ridge(v)
        ),
        "Parameters": lambda v: minimize(
            sum_squares(cp.Parameter(v.X.shape, value=v.X) @ v.w - cp.Parameter(v.n, value=v.y))
            + cp.Parameter(nonneg=True, value=4) * norm1(v.w)
        ),
        "identity": lambda v: minimize(sum_squares(v.xi - v.y) + norm1(v.xi)),
        "largest entry": lambda v: minimize(
            sum_squares(get_residuals(v)), cp.max(cp.abs(v.w)) <= 0.3, cp.min(v.w) >= -0.1
        ),
        "chained definitions": lambda v: minimize(
            norm(v.xi), 2 * v.xi == v.y - v.alpha, v.alpha == get_scores(v), norm1(v.w) <= 1
        ),
        "positive and negative parts": write_split_weights,
        "several outputs": write_several_outputs,
    },
    cr.Huber: {
        "residual variable": lambda v: minimize(cp.sum(cp.huber(v.xi, 1)), v.xi == get_residuals(v)),
        "huber": lambda v: minimize(cp.sum(cp.huber(v.X @ v.w - v.y, 1))),
        "scaled": lambda v: minimize(v.s @ cp.huber(get_residuals(v) / 2, 0.4) + norm1(v.w), v.w >= -0.1),
    },
    cr.Quantile: {
        "L1 norm": lambda v: minimize(norm(get_residuals(v), 1) + get_ridge(v)),
        "maximum": lambda v: minimize(
            cp.mean(cp.maximum(0.3 * get_residuals(v), (0.3 - 1) * get_residuals(v)))
        ),
        "tilted": lambda v: minimize(cp.sum(0.5 * cp.abs(get_residuals(v)) + (0.8 - 0.5) * get_residuals(v))),
        "pos and neg": lambda v: minimize(
            v.s @ (0.2 * pos(get_residuals(v)) + 0.8 * cp.neg(get_residuals(v))), v.w <= 0.1
        ),
        "scalene": lambda v: minimize(cp.sum(cp.scalene(get_residuals(v), 3, 1)) + norm1(v.w)),
        "linear program": lambda v: minimize(
            cp.sum(v.xi), -v.xi <= get_residuals(v), get_residuals(v) <= v.xi
        ),
    },
    cr.EpsilonInsensitive: {
        "tube": lambda v: minimize(get_ridge(v) + 2 * cp.sum(pos(cp.abs(get_residuals(v)) - 0.3))),
        "two slacks": write_svr_slacks,
        "one slack": lambda v: minimize(
            get_ridge(v) + cp.sum(v.xi), cp.abs(get_residuals(v)) <= 0.3 + v.xi, v.xi >= 0
        ),
    },
    cr.Logistic: {
        "score variable": lambda v: minimize(cp.sum(cp.logistic(v.xi)) - v.u @ v.xi, get_scores(v) == v.xi),
        "labels ±1": lambda v: minimize(cp.mean(cp.logistic(-get_margins(v))) + 0.01 * norm1(v.w)),
        "labels 0/1": lambda v: maximize(
            cp.sum(multiply(v.u, get_scores(v)) - cp.logistic(get_scores(v))) / v.n - get_ridge(v)
        ),
        "inner product": lambda v: minimize(
            cp.sum(cp.logistic(v.X @ v.w)) - v.u @ (v.X @ v.w), norm(v.w) <= 0.3
        ),
        "cross-entropy": lambda v: minimize(
            v.u @ cp.logistic(-get_scores(v)) + (1 - v.u) @ cp.logistic(get_scores(v))
        ),
        "weighted 0/1": lambda v: minimize(
            v.s @ (cp.logistic(get_scores(v)) - multiply(v.u, get_scores(v))), v.w >= 0
        ),
        "signed rows": lambda v: minimize(cp.sum(cp.logistic(-(v.t[:, None] * v.X) @ v.w)) + get_ridge(v)),
    },
    cr.SquaredHinge: {
        "squares": lambda v: minimize(get_ridge(v) + 2 * sum_squares(pos(1 - get_margins(v)))),
        "slack": lambda v: minimize(get_ridge(v) + v.s @ v.xi**2, get_margins(v) >= 2 - v.xi),
        "nonnegative slack": lambda v: minimize(
            norm1(v.w) + sum_squares(v.xi), get_margins(v) >= 1 - v.xi, v.xi >= -1
        ),
    },
    cr.Hinge: {
        "hinge": lambda v: minimize(get_ridge(v) + 2 * get_hinge(v)),
        "maximum": lambda v: minimize(v.s @ cp.maximum(0, 1 - get_margins(v)) + norm(v.w) ** 2),
        "neg": lambda v: minimize(cp.sum(cp.neg(get_margins(v) - 2)) + get_ridge(v)),
        "L1": lambda v: minimize(get_hinge(v) / v.n + 0.02 * norm1(v.w) + 0.01 * get_ridge(v)),
        "ball": lambda v: minimize(v.s @ pos(1 - get_margins(v)), sum_squares(v.w) <= 0.2),
        "column vectors": write_column_vectors,
        "signed rows": lambda v: minimize(
            cp.sum(pos(1 - (v.t[:, None] * v.X) @ v.w - v.t * v.b)) + get_ridge(v)
        ),
        "slack": lambda v: minimize(get_ridge(v) + 2 * cp.sum(v.xi), get_margins(v) >= 1 - v.xi, v.xi >= 0),
        "slack attribute": lambda v: minimize(
            get_ridge(v) + v.s @ with_variable(v, "xi", v.n, nonneg=True).xi,
            np.diag(v.t) @ get_scores(v) + v.xi - 1 >= 0,
        ),
        "slack loop": write_slack_loop,
        "slack by class": write_slack_by_class,
        "hard margin": lambda v: minimize(get_ridge(v), multiply(v.separable, get_scores(v)) >= 1),
        "hard margin by norm": lambda v: minimize(
            norm(v.w), v.X[v.separable > 0] @ v.w + v.b >= 1, v.X[v.separable < 0] @ v.w + v.b <= -1
        ),
        "dual by a factor": lambda v: maximize(cp.sum(v.alpha) - get_factor_norm(v), *get_box(v)),
        "dual with signed rows": lambda v: minimize(
            3 * sum_squares(v.alpha @ (v.t[:, None] * v.X)) - 2 * cp.sum(v.alpha),
            v.alpha >= 0,
            v.alpha <= v.s,
            cp.sum(multiply(v.alpha, 2 * v.t)) == 0,
        ),
        "dual without intercept": lambda v: maximize(cp.sum(v.alpha) - get_factor_norm(v), *get_box(v)[:2]),
        "dual by quad_form": lambda v: minimize(
            0.5 * cp.quad_form(v.alpha, np.outer(v.t, v.t) * compute_rbf(v)) - np.ones(v.n) @ v.alpha,
            *get_box(v),
        ),
        "dual by the kernel": lambda v: maximize(
            cp.sum(v.alpha) - cp.quad_form(multiply(v.t, v.alpha), cp.psd_wrap(v.X @ v.X.T)) / 2, *get_box(v)
        ),
        "signed dual": lambda v: maximize(
            v.t @ v.alpha - sum_squares(v.X.T @ v.alpha) / 2,
            multiply(v.t, v.alpha) >= 0,
            multiply(v.t, v.alpha) <= 1,
            cp.sum(v.alpha) == 0,
        ),
        "dual with w": lambda v: maximize(
            cp.sum(v.alpha) - get_ridge(v), v.w == v.X.T @ multiply(v.t, v.alpha), *get_box(v)
        ),
        "hard margin dual": write_hard_margin_dual,
    },
}

NEAR_MISSES = {
    "unsquared norm with a penalty": lambda v: minimize(norm(get_residuals(v)) + norm1(v.w)),
    "unsquared penalty": lambda v: minimize(sum_squares(get_residuals(v)) + 9 * norm(v.w)),
    "squared L1 norm": lambda v: minimize(sum_squares(get_residuals(v)) + norm1(v.w) ** 2),
    "fourth power": lambda v: minimize(cp.sum(get_residuals(v) ** 4)),
    "norm by rows": lambda v: minimize(cp.sum(norm(cp.vstack([get_residuals(v), v.s]), axis=0))),
    "shifted L1": lambda v: minimize(sum_squares(get_residuals(v)) + 9 * norm1(v.w - 1e-3)),
    "fused L1": lambda v: minimize(sum_squares(get_residuals(v)) + 9 * norm1(cp.diff(v.w))),
    "one-sided L1": lambda v: minimize(sum_squares(get_residuals(v)) + 9 * cp.sum(pos(v.w))),
    "linear term": lambda v: minimize(sum_squares(get_residuals(v)) + 1e-9 * v.w[0]),
    "linear term in b": lambda v: minimize(get_hinge(v) + get_ridge(v) + 1e-9 * v.b),
    "shifted ball": lambda v: minimize(sum_squares(get_residuals(v)), norm(v.w - 0.01) <= 0.5),
    "ellipsoid": lambda v: minimize(sum_squares(get_residuals(v)), v.f @ v.w**2 <= 0.5),
    "partial ball": lambda v: minimize(sum_squares(get_residuals(v)), norm1(v.w[1:]) <= 0.5),
    "simplex": lambda v: minimize(sum_squares(get_residuals(v)), v.w >= 0, cp.sum(v.w) == 1),
    "equal margins": lambda v: minimize(get_ridge(v), get_margins(v)[:4] == 1),
    "bounded residual variable": lambda v: minimize(sum_squares(v.xi), v.xi == get_residuals(v), v.xi <= 1),
    "monotone": lambda v: minimize(sum_squares(get_residuals(v)), cp.diff(v.w) >= 0),
    "two thresholds": lambda v: minimize(
        cp.sum(cp.huber(get_residuals(v), 1) + cp.huber(get_residuals(v), 2))
    ),
    "level by row": lambda v: minimize(
        cp.sum(cp.abs(get_residuals(v))) + (v.s / 4) @ get_residuals(v) + get_ridge(v)
    ),
    "tube by row": lambda v: minimize(cp.sum(pos(cp.abs(get_residuals(v)) - v.s / 4)) + get_ridge(v)),
    "negative tube": lambda v: minimize(cp.sum(pos(cp.abs(get_residuals(v)) + 0.1)) + get_ridge(v)),
    "soft labels": lambda v: minimize(
        cp.sum(cp.logistic(get_scores(v)) - multiply(0.999 * v.u, get_scores(v)))
    ),
    "labels on other rows": lambda v: minimize(cp.sum(cp.logistic(v.X @ v.w)) - v.u @ ((v.X + 1e-9) @ v.w)),
    "logistic with an offset": lambda v: minimize(cp.sum(cp.logistic(1 - get_margins(v)))),
    "negative margin": lambda v: minimize(cp.sum(pos(v.s - 1 - get_margins(v))) + get_ridge(v)),
    "squared maximum": lambda v: minimize(get_ridge(v) + sum_squares(cp.maximum(1 - get_margins(v), 0.1))),
    "free slack": lambda v: minimize(get_ridge(v) + cp.sum(v.xi) + v.b**2, get_margins(v) >= 1 - v.xi),
    "capped slack": lambda v: minimize(
        get_ridge(v) + cp.sum(v.xi), get_margins(v) >= 1 - v.xi, v.xi >= 0, v.xi <= 1.5
    ),
    "shared slack": lambda v: minimize(get_ridge(v) + v.xi[0], get_margins(v) >= 1 - v.xi[0], v.xi >= 0),
    "dual with a lower bound": lambda v: maximize(
        cp.sum(v.alpha) - get_factor_norm(v), v.alpha >= 0.01, *get_box(v)[1:]
    ),
    "dual off balance": lambda v: maximize(
        cp.sum(v.alpha) - get_factor_norm(v), *get_box(v)[:2], v.t @ v.alpha == 0.01
    ),
    "dual with an inequality": lambda v: maximize(
        cp.sum(v.alpha) - get_factor_norm(v), *get_box(v)[:2], v.t @ v.alpha <= 0
    ),
    "dual with two inequalities": lambda v: maximize(
        cp.sum(v.alpha) - get_factor_norm(v), *get_box(v)[:2], v.t @ v.alpha <= 0, v.t @ v.alpha >= -1
    ),
    "dual with weighted gains": lambda v: maximize(v.s @ v.alpha - get_factor_norm(v), *get_box(v)),
    "nu dual": lambda v: minimize(get_factor_norm(v), *get_box(v, 1), cp.sum(v.alpha) >= 30),
}


@pytest.mark.parametrize(
    ("loss_type", "name"), [(kind, name) for kind, problems in SPELLINGS.items() for name in problems]
)
def test_solve_cvxpy_matches_clarabel_on_spelling(loss_type, name):
    problem = SPELLINGS[loss_type][name](create_inputs(row_count=41))
    fit = check_against_clarabel(problem)
    assert type(fit.model.loss) is loss_type and fit.certificate.verdict == "optimal"


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_from_cvxpy_rejects_near_miss(name):
    problem = NEAR_MISSES[name](create_inputs())
    with pytest.raises(cr.UnsupportedError, match="not recognized") as error:
        cr.from_cvxpy(problem)
    assert "random point" not in str(error.value)  # the rules are exact without the final check
    fit = check_against_clarabel(problem, is_unique=False, tol=1e-7)
    assert fit.model is None and fit.certificate.verdict == "kkt"


def test_from_cvxpy_returns_data_as_written():
    v = create_inputs()
    model, X, y, sample_weight = cr.from_cvxpy(
        minimize(sum_squares(get_residuals(v)) / v.n + 0.25 * norm1(v.w))
    )
    assert model == cr.Model(cr.Squared(), cr.L1(0.25 * v.n)) and sample_weight is None
    assert np.array_equal(X, v.X) and np.array_equal(y, v.y)
    recognized = cr.from_cvxpy(minimize(v.s @ get_residuals(v) ** 2, sum_squares(v.w) <= 2))
    assert recognized.model == cr.Model(cr.Squared(), cr.L2Ball(2)) and np.array_equal(
        recognized.sample_weight, v.s
    )


@pytest.mark.parametrize("name", ["hinge", "slack", "dual by a factor"])
def test_from_cvxpy_finds_one_svm_in_three_forms(name):
    v = create_inputs()
    model, X, y, sample_weight = cr.from_cvxpy(SPELLINGS[cr.Hinge][name](v))
    assert model == cr.svm(C=2) and sample_weight is None
    assert np.array_equal(X, v.X) and np.array_equal(y, v.t)


def test_from_cvxpy_keeps_sparse_matrix_sparse():
    v = create_inputs(row_count=3000, column_count=200)
    v.X = sparse.csr_array(v.X * (v.X > 2))
    for name in "hinge", "slack", "dual by a factor":
        X = cr.from_cvxpy(SPELLINGS[cr.Hinge][name](v)).X
        assert sparse.issparse(X) and (X != v.X).nnz == 0


def test_from_cvxpy_leaves_variables_unchanged():
    v = create_inputs()
    v.w.value = np.ones(v.d)
    cr.from_cvxpy(SPELLINGS[cr.Hinge]["slack"](v))
    assert np.array_equal(v.w.value, np.ones(v.d)) and v.b.value is None and v.xi.value is None


@pytest.mark.parametrize(
    ("name", "replacement", "part"),
    [("L1", cr.L2, "objective"), ("L1Ball", lambda budget: cr.L1Ball(100 * budget), "constraints")],
)
def test_from_cvxpy_rejects_wrong_match_at_random_points(monkeypatch, name, replacement, part):
    v = create_inputs()
    monkeypatch.setattr(primal, name, replacement)
    with pytest.raises(cr.UnsupportedError, match=f"its {part} differ"):
        cr.from_cvxpy(minimize(sum_squares(get_residuals(v)) + norm1(v.w), norm1(v.w) <= 0.1))


def draw_problem(generator):
    """Return a random combination of spellings, in which each part is a near miss with some probability."""
    v = create_inputs(generator.integers(12, 40), generator.integers(2, 6), generator.integers(1000))

    def choose(*options):
        return options[generator.integers(len(options))]

    def draw_factor():
        return choose(1, generator.uniform(0.2, 3))

    def perturb(value, size=None):
        return value + generator.uniform(0, 0.05, size) if generator.random() < 0.12 else value

    X = choose(v.X, sparse.csc_array(v.X))
    z = choose(X @ v.w, X @ v.w + v.b, X @ v.w - draw_factor() * v.b, X @ v.w + perturb(1, v.n) * v.b)
    residuals, margins, tau = choose(v.y - z, z - v.y), multiply(v.t, z), generator.uniform(0.1, 0.9)
    rows, constraints = choose(
        (residuals**2, []),
        (cp.huber(draw_factor() * residuals, draw_factor()), []),
        (cp.maximum(multiply(perturb(tau, v.n), residuals), (tau - 1) * residuals), []),
        (tau * pos(residuals) + (1 - tau) * cp.neg(residuals + perturb(0)), []),
        (pos(cp.abs(residuals) - perturb(0.2, v.n)), []),
        (cp.logistic(perturb(0) - margins), []),
        (cp.logistic(z) - multiply(perturb(v.u), z), []),
        (pos(perturb(draw_factor(), v.n) - margins), []),
        (v.xi, [margins >= perturb(1, v.n) - draw_factor() * v.xi, v.xi >= perturb(0, v.n)]),
    )
    objective = choose(cp.sum(rows), cp.mean(rows), v.s @ rows) + draw_factor() * sum_squares(v.w) / 10
    objective += (
        choose(0, norm1(v.w - perturb(0)) / 10, v.f @ cp.abs(v.w) / 10) + perturb(0) * v.w[0] + choose(0, 5)
    )
    constraints += choose(
        [], [], [norm(v.w) <= 0.3], [norm1(v.w + perturb(0)) <= 0.4], [v.w >= -0.1, v.w <= v.f / 9]
    )
    return choose(minimize(objective, *constraints), maximize(-2 * objective, *constraints))


def test_solve_cvxpy_matches_clarabel_on_random_problems():
    generator, recognized_count = np.random.default_rng(0), 0
    for _ in range(PROBLEM_COUNT := 60):
        recognized_count += (
            check_against_clarabel(draw_problem(generator), is_unique=False, tol=1e-7).model is not None
        )
    assert PROBLEM_COUNT / 2 < recognized_count < PROBLEM_COUNT - 5
