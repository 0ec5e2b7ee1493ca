"""The soft-margin SVM in plain cvxpy, with a slack variable for each row."""

import cvxpy as cp
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

X, y = load_breast_cancer(return_X_y=True)
X, y, (n, d) = scale(X), 2 * y - 1, X.shape
C = 1

w, b, xi = cp.Variable(d), cp.Variable(), cp.Variable(n)
constraints = [cp.multiply(y, X @ w + b) >= 1 - xi, xi >= 0]
problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + C * cp.sum(xi)), constraints)
