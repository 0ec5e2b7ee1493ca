"""A nuclear norm: tell 3 from 8 by an 8 × 8 image of weights that has low rank."""

import cvxpy as cp
from sklearn.datasets import load_digits

import convexreg as cr

X, y = load_digits(return_X_y=True)
X, y = X[(y == 3) | (y == 8)] / 16, y[(y == 3) | (y == 8)]
low_rank = cr.Model(cr.Logistic(), cr.Custom(lambda w: cp.normNuc(w.reshape((8, 8), "C")), name="nuclear"))
models = [low_rank.with_strength(lam) for lam in (30, 3, 0.3)]
cv = cr.VFold(5)
