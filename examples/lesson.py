"""A live lesson on duality. Start it with `make lesson`."""

import marimo

app = marimo.App(width="medium", app_title="Duality, live")


@app.cell
def _():
    import marimo as mo
    import numpy as np
    from matplotlib.figure import Figure
    from sklearn.datasets import make_moons

    import convexreg as cr
    from convexreg import plot

    def side_by_side():
        figure = Figure(figsize=(11, 4.8), layout="constrained")
        return figure, *figure.subplots(1, 2)

    def slider(label, steps, value):
        return mo.ui.slider(steps=steps, value=value, label=label, show_value=True)

    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 2)) @ [[1, 0.4], [0, 0.8]]
    y = X @ [1.6, 0.8] + 0.5 * rng.normal(size=50)
    points, labels = make_moons(100, noise=0.25, random_state=0)
    return X, cr, labels, mo, np, plot, points, side_by_side, slider, y


@app.cell
def _(mo, slider):
    norm = mo.ui.radio(["L2", "L1"], value="L2", label="norm", inline=True)
    budget = slider("budget", [step / 4 for step in range(1, 19)], 1.0)
    mo.md(f"""
    # Duality, live

    Every picture is solved again, and certified, when a control moves.

    ## 1. A budget

    Minimize the error within a ball. At the answer −∇E<sub>in</sub> points straight out of the ball, so no
    allowed step helps. Raise the budget until the ball is slack. Then pick L1, and lower it to a corner.

    {mo.hstack([norm, budget], justify="start", gap=2)}
    """)
    return budget, norm


@app.cell
def _(cr, norm):
    Ball, Penalty = (cr.L1Ball, cr.L1) if norm.value == "L1" else (cr.L2Ball, cr.L2)
    return Ball, Penalty


@app.cell
def _(Ball, X, budget, cr, mo, plot, side_by_side, y):
    balls = cr.path([cr.Model(cr.Squared(), Ball(each)) for each in budget.steps], X, y)
    _place = budget.steps.index(budget.value)
    _fit, (_figure, _left, _right) = balls[_place], side_by_side()
    plot.ball(_fit, X, y, ax=_left)
    plot.tradeoff(balls, _place, ax=_right)
    _words = f"Budget {budget.value:g} has the multiplier λ = {_fit.lam:.4g} ({_fit.certificate.summary()})."
    mo.vstack([_figure, mo.md(_words)])
    return


@app.cell
def _(mo, slider):
    lam = slider("λ", [0.5, 1, 2, 5, 10, 20, 50, 100, 150, 200, 500], 20)
    mo.md(f"""
    ## 2. A penalty

    Drop the constraint, and charge λ for each unit of the norm. The answer lies on some ball, and is that
    ball's answer too: a larger λ is a smaller budget.

    {lam}
    """)
    return (lam,)


@app.cell
def _(Penalty, X, cr, lam, mo, np, plot, side_by_side, y):
    _fit = cr.solve(cr.Model(cr.Squared(), Penalty(lam.value)), X, y)
    _twin = cr.solve(cr.as_constrained(_fit), X, y)
    _budget = _twin.model.strength.value
    _figure, _left, _right = side_by_side()
    plot.ball(_fit, X, y, ax=_left)
    plot.budget(
        cr.path([_fit.model.with_strength(each) for each in np.geomspace(0.5, 500, 40)], X, y), ax=_right
    )
    _right.plot(lam.value, _budget, "o", color="black")
    _words = (
        f"λ = {lam.value:g} spends the budget {_budget:.4g}. That ball gives the same weights, "
        f"to {np.abs(_twin.coef - _fit.coef).max():.0e}."
    )
    mo.vstack([_figure, mo.md(_words)])
    return


@app.cell
def _(mo, slider):
    C = slider("C", [0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000], 3)
    kernel = mo.ui.radio(["linear", "cubic", "RBF"], value="RBF", label="kernel", inline=True)
    gamma = slider("gamma", [0.1, 0.3, 1, 3, 10, 30], 1)
    mo.md(f"""
    ## 3. The SVM and its dual

    Each row has a multiplier α between 0 and C. Outside the margin it is 0, inside it is C, and only on the
    margin is it free. Raise C, and watch rows leave the margin. The linear kernel has no gamma.

    {mo.hstack([C, kernel, gamma], justify="start", gap=2)}
    """)
    return C, gamma, kernel


@app.cell
def _(C, cr, gamma, kernel, labels, mo, plot, points, side_by_side):
    _kernels = {"linear": None, "cubic": cr.Polynomial(3, gamma.value), "RBF": cr.RBF(gamma.value)}
    svm = cr.solve(cr.svm(C.value, _kernels[kernel.value]), points, labels, strict=False)
    _figure, _left, _right = side_by_side()
    plot.boundary(svm, points, labels, ax=_left)
    plot.slackness(svm, ax=_right)
    mo.vstack([_figure, svm])
    return (svm,)


@app.cell
def _(labels, mo, plot, points, side_by_side, svm):
    _figure, _left, _right = side_by_side()
    plot.smo(svm.model, points, labels, ax=_left)
    plot.smo(svm.model, points, labels, gap=True, ax=_right)
    _words = """
    ## 4. The proof

    Any weights give an upper bound on the optimum, and any feasible α a lower bound. SMO raises the lower
    one, for the SVM above, until the two meet.
    """
    mo.vstack([mo.md(_words), _figure])
    return


if __name__ == "__main__":
    app.run()
