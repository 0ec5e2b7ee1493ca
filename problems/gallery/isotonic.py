"""Isotonic regression: disease progression as a nondecreasing step function of body mass index."""

import cvxpy as cp
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import KBinsDiscretizer

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X = X[["bmi"]]
monotone = cr.Custom(constraints=lambda w: [cp.diff(w) >= 0], name="monotone")
models = [
    cr.Model(cr.Squared(), monotone, features=KBinsDiscretizer(n), intercept="none") for n in (3, 10, 30)
]
cv = cr.VFold(5)
