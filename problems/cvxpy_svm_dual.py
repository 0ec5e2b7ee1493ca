"""The soft-margin SVM's dual in plain cvxpy: a quadratic program over a box."""

import cvxpy as cp
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

X, y = load_breast_cancer(return_X_y=True)
X, y, (n, d) = scale(X), 2 * y - 1, X.shape
C = 1

alpha = cp.Variable(n)
w = X.T @ cp.multiply(y, alpha)
constraints = [alpha >= 0, alpha <= C, y @ alpha == 0]
problem = cp.Problem(cp.Maximize(cp.sum(alpha) - cp.sum_squares(w) / 2), constraints)
