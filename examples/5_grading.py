"""`certify` grades answers from anywhere: here a student's SMO, with and without bugs, and scikit-learn."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

import convexreg as cr
from convexreg import plot

X, labels = make_blobs(40, centers=[(0, 0), (2.5, 1.5)], random_state=0)
y, C = 2.0 * labels - 1, 1.0
model = cr.svm(C)


def run_student_smo(steps=1000, cap=C):
    """Move the pair of rows that violates the KKT conditions most. Returns α and b."""
    K, alpha = X @ X.T, np.zeros(len(y))
    for _ in range(steps):
        residual = y - K @ (alpha * y)
        rise, fall = np.where(y > 0, cap - alpha, alpha), np.where(y > 0, alpha, cap - alpha)
        i = np.where(rise > 0, residual, -np.inf).argmax()
        j = np.where(fall > 0, residual, np.inf).argmin()
        if residual[i] - residual[j] < 1e-9:
            break
        step = min((residual[i] - residual[j]) / (K[i, i] + K[j, j] - 2 * K[i, j]), rise[i], fall[j])
        alpha[i] += y[i] * step
        alpha[j] -= y[j] * step
    return alpha, (residual[i] + residual[j]) / 2


alpha, b = run_student_smo()
answers = {
    "correct": (alpha, b),
    "stopped early": run_student_smo(steps=5),
    "clips α at 2C": run_student_smo(cap=2 * C),
    "b has the wrong sign": (alpha, -b),
    "α = 0": (0 * alpha, b),
}
grades = {name: cr.certify(model, X, y, dual=a, intercept=b) for name, (a, b) in answers.items()}

# Given only weights, `certify` finds a dual point itself. A library stops on a rule of its own, not on a gap.
for tol in 1e-1, 1e-9:
    svc = SVC(C=C, kernel="linear", tol=tol).fit(X, y)
    grades[f"SVC(tol={tol:g})"] = cr.certify(model, X, y, coef=svc.coef_, intercept=svc.intercept_)

for name, grade in grades.items():
    print(f"{name:21} {grade.summary()}")
print(f"\nIn full, for the SMO that clips α at 2C: {grades['clips α at 2C']}")

_, panels = plt.subplots(1, 3, figsize=(14, 4.8), layout="constrained")
for ax, name in zip(panels, ("correct", "stopped early", "clips α at 2C"), strict=True):
    plot.slackness(grades[name], ax=ax).set_title(name)
plt.show()
