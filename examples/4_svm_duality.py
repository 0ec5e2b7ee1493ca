"""The SVM from its primal to its dual, to SMO, to the KKT conditions, and on to the hard margin."""

import math

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

import convexreg as cr
from convexreg import plot

X, y = make_blobs(60, centers=[(-1.5, -1), (1.5, 1)], cluster_std=0.85, random_state=4)
model = cr.svm(C=0.5)
print(model)

# The primal has w, b and a slack for each row. The dual has one α for each row. Their optima are equal.
optima = {}
for form in "slack", "dual":
    formulation = cr.formulate(model, X, y, form)
    formulation.problem.solve("CLARABEL")
    optima[form] = formulation.problem.value * formulation.objective_unit
    names = list(formulation.variables), list(formulation.constraints)
    print(f"{form:5} {optima[form]:.6f}   variables {names[0]}, constraints {names[1]}")

# SMO solves the dual two α at a time. The certificate then checks every KKT condition from the data.
fit = cr.solve(model, X, y, solver="smo")
print(f"\n{fit.certificate}\n")
print(fit.certificate.table().loc[fit.support].round(3), "\n")

# As C grows, slack costs more and the margin narrows. Once C exceeds every α, nothing changes any more.
fits = cr.path([cr.svm(C) for C in (0.01, 0.1, 1, 10, 100, math.inf)], X, y)
widths = [2 / math.sqrt(each.weight_norm(2)) for each in fits]
for each, width in zip(fits, widths, strict=True):
    print(f"C = {each.model.loss.C:<5g} width {width:.3f}   {len(each.support):2} support vectors")

_, ((first, second), (third, fourth)) = plt.subplots(2, 2, figsize=(12, 9), layout="constrained")
plot.boundary(fit, X, y, ax=first).set_title("Soft margin, C = 0.5")
plot.boundary(fits[-1], X, y, ax=second).set_title("Hard margin")
plot.slackness(fit, ax=third)
plot.smo(model, X, y, gap=True, ax=fourth)
plt.show()
