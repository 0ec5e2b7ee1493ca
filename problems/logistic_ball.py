"""Logistic regression inside an L2 ball, on the breast cancer data."""

from sklearn.datasets import load_breast_cancer

import convexreg as cr

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
model = cr.Model(cr.Logistic(), cr.L2Ball(4.0), features=cr.Standardize())
