"""Ridge as a penalty: the least E_aug = E_in + (λ/n)·wᵀw, on the diabetes data."""

from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = cr.Model(cr.Squared(), cr.L2(200.0), features=cr.Standardize())
