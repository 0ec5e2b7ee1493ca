"""The hard margin between handwritten zeros and ones, which a plane separates."""

import math

from sklearn.datasets import load_digits

import convexreg as cr

X, y = load_digits(n_class=2, return_X_y=True)
model = cr.svm(C=math.inf)
