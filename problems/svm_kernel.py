"""An RBF SVM that tells handwritten threes from eights."""

from sklearn.datasets import load_digits

import convexreg as cr

pixels, digit = load_digits(return_X_y=True)
chosen = (digit == 3) | (digit == 8)
X, y = pixels[chosen] / 16, digit[chosen]
model = cr.svm(C=1.0, kernel=cr.RBF(gamma=0.1))
