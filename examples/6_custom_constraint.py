"""Blend twelve forecasts with weights that are nonnegative and add up to one: validated, then certified."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import convexreg as cr
from convexreg import plot

# The forecasts share one error, and each adds its own, of growing size.
rng = np.random.default_rng(0)
demand = 100 + 20 * rng.normal(size=1040)
errors = 3 * rng.normal(size=(1040, 1)) + np.geomspace(5, 25, 12) * rng.normal(size=(1040, 12))
forecasts = pd.DataFrame(demand[:, None] + errors, columns=[f"forecast {j + 1}" for j in range(12)])
X, y, X_new, y_new = forecasts[:40], demand[:40], forecasts[40:], demand[40:]

# On the simplex, the L2 penalty pulls toward equal weights. Validation decides how hard.
simplex = cr.Custom(constraints=lambda w: [w >= 0, cp.sum(w) == 1])
models = [cr.Model(cr.Squared(), cr.L2(lam), simplex, intercept="none") for lam in np.geomspace(10, 1e6, 8)]
best = cr.select(models, X, y, cv=cr.VFold(5))
print(best)

# The multipliers of the constraints prove a lower bound, as those of a ball do.
print(f"\n{best.fit.certificate}\n")

unconstrained = cr.solve(cr.Model(cr.Squared(), intercept="none"), X, y)
blends = {
    "validated simplex": best.fit.coef,
    "least squares": unconstrained.coef,
    "equal": np.full(12, 1 / 12),
}
on_new_rows = {name: np.mean((X_new @ w - y_new) ** 2) for name, w in blends.items()}
for name, error in on_new_rows.items():
    print(f"{name:18} mean squared error on new rows {error:.1f}")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
plot.validation(best, ax=left)
plot.weights(best.fit, ax=right)
plt.show()
