"""Four ways to regularize a degree-10 polynomial that is fitted to 15 noisy points."""

import matplotlib.pyplot as plt
import numpy as np

import convexreg as cr


def target(x):
    return np.sin(np.pi * x)


rng = np.random.default_rng(0)
x = np.sort(rng.uniform(-1, 1, 15))
y = target(x) + 0.3 * rng.normal(size=15)
x_grid = np.linspace(-1, 1, 500)


def fit_polynomial(*regularizers, basis=cr.Legendre):
    return cr.solve(cr.Model(cr.Squared(), *regularizers, features=basis(10)), x, y)


# Holding the weights above degree 3 at zero is a hard constraint: it leaves the cubics.
limits = np.where(np.arange(1, 11) <= 3, np.inf, 0)
fits = {
    "unregularized": fit_polynomial(),
    "zero above degree 3": fit_polynomial(cr.Bounds(-limits, limits)),
    "at most 2 weights": fit_polynomial(cr.Sparsity(2)),
    "the ball wᵀw ≤ 2": fit_polynomial(cr.L2Ball(2)),
}

# The ball's multiplier is a λ, and the penalty with that λ has the same answer.
lam = fits["the ball wᵀw ≤ 2"].lam
fits[f"its penalty, λ = {lam:.2f}"] = fit_polynomial(cr.L2(lam))

# Both bases span the same polynomials, but wᵀw measures a different thing in each.
fits["that λ on monomials"] = fit_polynomial(cr.L2(lam), basis=cr.Monomials)

figure, panels = plt.subplots(2, 3, figsize=(11, 6.5), sharex=True, sharey=True, layout="constrained")
distances = {}
for ax, (name, fit) in zip(panels.flat, fits.items(), strict=True):
    e_in = np.mean((fit.predict(x) - y) ** 2)
    distances[name] = np.mean((fit.predict(x_grid) - target(x_grid)) ** 2)
    print(f"{name:24} E_in {e_in:.3f}   off target {distances[name]:7.3f}   {fit.certificate.summary()}")
    ax.plot(x_grid, target(x_grid), "--", color="grey", label="target")
    ax.plot(x_grid, fit.predict(x_grid), color="#0072b2", label="fit")
    ax.plot(x, y, "o", color="black", markersize=4, label="data")
    ax.set(title=name, ylim=(-2, 2))
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
plt.show()
