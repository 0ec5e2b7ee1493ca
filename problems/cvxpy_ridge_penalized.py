"""Ridge as a penalty in plain cvxpy: the least E_aug = E_in + (λ/n)·wᵀw."""

import cvxpy as cp
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

X, y = load_diabetes(return_X_y=True)
X, (n, d) = scale(X), X.shape
lam = 200

w, b = cp.Variable(d), cp.Variable()
E_in = cp.sum_squares(X @ w + b - y) / n
problem = cp.Problem(cp.Minimize(E_in + lam / n * cp.sum_squares(w)))
