"""Choose an RBF SVM's C and gamma on a hold-out set from half of the breast cancer data."""

from sklearn.datasets import load_breast_cancer

import convexreg as cr

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[::2], y[::2]
models = [
    cr.svm(C, cr.RBF(gamma), cr.Standardize()) for C in (0.1, 1, 10, 100) for gamma in (0.003, 0.03, 0.3)
]
cv = cr.HoldOut(0.2)
