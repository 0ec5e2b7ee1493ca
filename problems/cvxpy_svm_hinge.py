"""The soft-margin SVM in plain cvxpy, with the hinge loss."""

import cvxpy as cp
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

X, y = load_breast_cancer(return_X_y=True)
X, y, (n, d) = scale(X), 2 * y - 1, X.shape
C = 1

w, b = cp.Variable(d), cp.Variable()
hinge = cp.pos(1 - cp.multiply(y, X @ w + b))
problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + C * cp.sum(hinge)))
