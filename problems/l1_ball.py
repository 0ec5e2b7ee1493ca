"""The L1 ball, ‖w‖₁ ≤ C, whose corners set weights to zero, on the diabetes data."""

from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = cr.Model(cr.Squared(), cr.L1Ball(60.0), features=cr.Standardize())
