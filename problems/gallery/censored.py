"""Censored regression: a target recorded at the ceiling of 200 penalizes only the scores below it."""

import cvxpy as cp
from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
y = y.clip(upper=200)
censored = cr.CustomLoss(lambda y, z: cp.pos(y - z) ** 2 + cp.multiply(y < 200, cp.pos(z - y) ** 2))
models = [cr.Model(censored, cr.L1(lam), features=cr.Standardize()) for lam in (10_000, 1000, 100)]
cv = cr.VFold(5)
