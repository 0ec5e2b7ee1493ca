"""The proximal and gradient solvers."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr


def make_problem(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1)) / 2
    return X, X[:, :4] @ [1, -1, 0.5, 2] + rng.normal(size=row_count)


@pytest.mark.parametrize("shape", [(80, 6), (40, 260)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "terms",
    [
        [cr.L2(2.0)],
        [cr.L1(9.0), cr.L2(1.0)],
        [cr.L1(3.0), cr.Bounds(-0.2, 0.7)],
        [cr.L2(1.0), cr.Bounds(0.01)],
        [cr.L1Ball(2.0)],
        [cr.L1(5.0), cr.L2Ball(1.0)],
    ],
    ids=repr,
)
def test_proximal_agrees_with_the_specialized_solvers(shape, terms):
    model, (X, y) = cr.Model(cr.Huber(2.0), *terms), make_problem(*shape)
    fit, expected = cr.solve(model, X, y, solver="proximal"), cr.solve(model, X, y)
    assert expected.solver != "proximal" and fit.objective == pytest.approx(expected.objective)
    assert fit.coef == pytest.approx(expected.coef, abs=1e-3)


def test_proximal_certifies_columns_in_very_different_units():
    X, y = make_problem(100, 9)
    model = cr.Model(cr.Squared(), cr.GroupL1(5.0, np.arange(9) // 3))
    assert cr.solve(model, X * np.geomspace(1e-2, 1e2, 9), y, solver="proximal").certificate.ok


def test_proximal_keeps_a_sparse_multinomial_problem_sparse():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 4000), density=0.002, rng=rng, format="csr")
    y, model = (X @ rng.normal(size=(4000, 5))).argmax(axis=1), cr.Model(cr.Multinomial(), cr.L2(0.5))
    cr.solve(model, X[:50], y[:50])
    tracemalloc.start()
    fit, peak = cr.solve(model, X, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.solver == "proximal" and peak < 2000 * 4000 * 8 / 5


@pytest.mark.parametrize("term", [cr.L2(3.0), cr.L2Ball(1.5), cr.L1Ball(2.0), cr.L1(9.0), cr.GroupL1(9.0)])
@pytest.mark.parametrize("loss", [cr.Squared(), cr.Logistic()])
def test_gradient_descends_to_the_optimum(loss, term):
    X, y = make_problem(60, 5)
    model, y, states = cr.Model(loss, term), y > 0 if loss.is_classification else y, []
    fit = cr.solve(model, X, y, solver="gradient", callback=states.append)
    assert fit.objective == pytest.approx(cr.solve(model, X, y).objective)
    assert fit.iteration_count == len(states) > 3
    certificates = [cr.certify(model, X, y, coef=each.coef, intercept=each.intercept) for each in states[:6]]
    assert (np.diff([each.primal for each in certificates]) < 0).all()
    assert all(
        each.kkt.get(f"primal feasibility ({type(term).__name__})", 0) < 1e-12 for each in certificates
    )


@pytest.mark.parametrize("solver", ["proximal", "gradient"])
def test_solve_refuses_a_loss_with_a_kink(solver):
    X, y = make_problem(30, 4)
    with pytest.raises(cr.UnsupportedError, match="smooth loss"):
        cr.solve(cr.svm(), X, y > 0, solver=solver)


def test_gradient_refuses_two_nonsmooth_terms():
    with pytest.raises(cr.UnsupportedError, match="only one of"):
        cr.solve(cr.Model(cr.Squared(), cr.L1(1.0), cr.L2Ball(1.0)), *make_problem(30, 4), solver="gradient")


@pytest.mark.parametrize("term", [cr.GroupL1(1e-7), cr.L1Ball(120.0), cr.L2Ball(3000.0)])
def test_proximal_certifies_nearly_separated_classes(term):
    X, y = make_problem(12, 20)[0], np.arange(12) % 3
    assert cr.solve(cr.Model(cr.Multinomial(), term), X, y, solver="proximal").objective < 1e-4
