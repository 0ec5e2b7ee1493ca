"""A robust SVM: the hinge loss of each row, plus that of its worst perturbation of length at most 0.3."""

import cvxpy as cp
from sklearn.datasets import load_iris

import convexreg as cr

X, y = load_iris(return_X_y=True, as_frame=True)
X, y = X[y > 0], y[y > 0] == 2
worst_case = cr.Custom(
    lambda w, z, y: cp.sum(cp.pos(1 - cp.multiply(y, z) + 0.3 * cp.norm2(w))), name="robust"
)
models = [cr.Model(cr.Hinge(1), cr.L2(lam), worst_case, features=cr.Standardize()) for lam in (10, 1, 0.1)]
cv = cr.VFold(5)
