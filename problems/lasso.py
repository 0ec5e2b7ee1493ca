"""The lasso, the penalized form of the L1 ball, on the diabetes data."""

from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = cr.Model(cr.Squared(), cr.L1(4000.0), features=cr.Standardize())
