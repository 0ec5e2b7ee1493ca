"""What validation estimates: the size of a hold-out set, the refit, and leave-one-out."""

import matplotlib.pyplot as plt
import numpy as np

import convexreg as cr

ROW_COUNT, COLUMN_COUNT, TRIAL_COUNT = 40, 10, 200
rng = np.random.default_rng(0)
true_coef = np.full(COLUMN_COUNT, 0.4)
ridge = cr.Model(cr.Squared(), cr.L2(5.0))


def draw_sample():
    X = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    return X, X @ true_coef + rng.normal(size=ROW_COUNT)


def compute_e_out(fit):
    """Exact, since the columns and the noise are independent standard normals."""
    return 1 + np.sum((fit.coef - true_coef) ** 2) + fit.intercept**2


samples = [draw_sample() for _ in range(TRIAL_COUNT)]


def run_hold_out(size):
    """For each sample: E_val, the E_out of the fit that it measured, and the E_out of the refit."""
    for X, y in samples:
        selection = cr.select([ridge], X, y, cv=cr.HoldOut(size / ROW_COUNT, shuffle=False))
        yield (
            selection.error,
            compute_e_out(cr.solve(ridge, X[:-size], y[:-size])),
            compute_e_out(selection.fit),
        )


# A small hold-out set gives a noisy estimate. A large one gives a steady estimate of a worse fit.
sizes = [2, 4, 8, 16, 28]
e_val, held, refitted = np.transpose([list(run_hold_out(size)) for size in sizes], (2, 1, 0))
for size, estimates, before, after in zip(sizes, e_val.T, held.T, refitted.T, strict=True):
    print(
        f"K = {size:2}   E_val {estimates.mean():.2f} ± {estimates.std():.2f}   "
        f"E_out {before.mean():.2f}, and {after.mean():.2f} after the refit"
    )

# Leave-one-out is unbiased for the expected E_out of a fit to n − 1 rows.
e_loo = np.array([cr.select([ridge], X, y, cv=cr.LeaveOneOut()).error for X, y in samples])
one_fewer = np.array([compute_e_out(cr.solve(ridge, X[1:], y[1:])) for X, y in samples])
for name, errors in ("leave-one-out", e_loo), ("E_out at n − 1", one_fewer):
    print(f"{name:15} {errors.mean():.3f} ± {errors.std() / np.sqrt(TRIAL_COUNT):.3f} (standard error)")

_, ax = plt.subplots(layout="constrained")
ax.errorbar(sizes, e_val.mean(0), e_val.std(0), fmt="o", color="#0072b2", label="E_val ± its deviation")
ax.plot(sizes, held.mean(0), color="#d55e00", label="E_out, trained on n − K rows")
ax.plot(sizes, refitted.mean(0), "--", color="black", label="E_out after the refit")
ax.set(
    xlabel=f"K, of n = {ROW_COUNT} rows", ylabel="mean squared error", title="The size of the hold-out set"
)
ax.figure.legend(loc="outside lower center", ncols=2, frameon=False)
plt.show()
