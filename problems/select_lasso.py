"""Choose the lasso's λ by ten-fold validation, with all products of two columns as features."""

from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
lasso = cr.Model(cr.Squared(), cr.L1(1.0), features=[cr.Standardize(), cr.Monomials(2)])
models = cr.grid(lasso, X, y, n=20)
cv = cr.VFold(10)
