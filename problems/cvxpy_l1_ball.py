"""The L1 ball in plain cvxpy: the least E_in with ‖w‖₁ ≤ C."""

import cvxpy as cp
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

X, y = load_diabetes(return_X_y=True)
X, (n, d) = scale(X), X.shape
C = 60

w, b = cp.Variable(d), cp.Variable()
E_in = cp.sum_squares(X @ w + b - y) / n
problem = cp.Problem(cp.Minimize(E_in), [cp.norm1(w) <= C])
