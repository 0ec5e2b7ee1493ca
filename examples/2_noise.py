"""More noise calls for more regularization, whether the noise is random or is the target's own detail.

The model has degree 10. What a target has above that degree is deterministic noise: no weights can fit it.
"""

import matplotlib.pyplot as plt
import numpy as np
from numpy.polynomial.legendre import legval

import convexreg as cr

ROW_COUNT, TRIAL_COUNT = 30, 60
lams = np.geomspace(1e-3, 30, 30)
models = [cr.Model(cr.Squared(), cr.L2(lam), features=cr.Legendre(10)) for lam in lams]
x_grid = np.linspace(-1, 1, 300)


def run_experiment(sigma, degree):
    """Return for each λ the mean squared distance from the target and the mean effective dimension."""
    rng, distances, dimensions = np.random.default_rng(0), [], []
    for _ in range(TRIAL_COUNT):
        target = rng.normal(size=degree + 1)
        target /= np.sqrt(np.mean(legval(x_grid, target) ** 2))
        x = rng.uniform(-1, 1, ROW_COUNT)
        fits = cr.path(models, x, legval(x, target) + sigma * rng.normal(size=ROW_COUNT))
        weights = np.array([[fit.intercept, *fit.coef] for fit in fits]).T
        distances.append(np.mean((legval(x_grid, weights) - legval(x_grid, target)) ** 2, axis=1))
        dimensions.append(fits.to_frame()["effective_dimension"])
    return np.mean(distances, axis=0), np.mean(dimensions, axis=0)


settings = {
    "Stochastic noise": {f"σ = {sigma}": (sigma, 10) for sigma in (0.1, 0.4, 1.0)},
    "Deterministic noise": {f"target of degree {degree}": (0.0, degree) for degree in (11, 20, 100)},
}
_, panels = plt.subplots(1, 2, figsize=(11, 4.8), sharey=True, layout="constrained")
best = {title: [] for title in settings}
for ax, (title, cases) in zip(panels, settings.items(), strict=True):
    for (name, case), color in zip(cases.items(), ("#0072b2", "#009e73", "#d55e00"), strict=True):
        distance, dimension = run_experiment(*case)
        index = distance.argmin()
        best[title].append((lams[index], dimension[index]))
        print(f"{name:22} best λ {lams[index]:6.3f}   effective dimension {dimension[index]:4.1f}")
        ax.loglog(lams, distance, "o-", markevery=[index], color=color, label=name)
    ax.set(title=title, xlabel="λ", ylabel="mean squared distance from the target")
    ax.legend(loc="lower right")
plt.show()
