"""A fairness constraint: logistic scores whose covariance with sex is at most 0.01 on the training rows."""

import cvxpy as cp
from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
y, sex = y > y.median(), X.columns.get_loc("sex")
parity = cr.Custom(constraints=lambda w, z, X: [cp.abs(X[:, sex] @ z) / len(X) <= 0.01], name="parity")
models = [cr.Model(cr.Logistic(), cr.L2(lam), parity, features=cr.Standardize()) for lam in (100, 3, 0.1)]
cv = cr.VFold(5)
