"""The lasso in plain cvxpy: the least E_in + (λ/n)·‖w‖₁."""

import cvxpy as cp
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

X, y = load_diabetes(return_X_y=True)
X, (n, d) = scale(X), X.shape
lam = 4000

w, b = cp.Variable(d), cp.Variable()
E_in = cp.sum_squares(X @ w + b - y) / n
problem = cp.Problem(cp.Minimize(E_in + lam / n * cp.norm1(w)))
