"""The soft-margin SVM as hinge primal, with slacks and as box dual, on the breast cancer data."""

from sklearn.datasets import load_breast_cancer

import convexreg as cr

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
model = cr.svm(C=1.0, features=cr.Standardize())
