"""Ridge as a constraint: the least E_in with wᵀw ≤ C, on the diabetes data."""

from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = cr.Model(cr.Squared(), cr.L2Ball(1000.0), features=cr.Standardize())
