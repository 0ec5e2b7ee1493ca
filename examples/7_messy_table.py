"""From a made-up table with text, dates, currency signs and missing values to a saved model and a report."""

from pathlib import Path

import pandas as pd

import convexreg as cr

X = pd.read_csv(Path(__file__).with_name("rentals.csv"))
y = X.pop("rent")
lasso = cr.Model(cr.Squared(), cr.L1(1.0), features=[cr.Tabular(), cr.Standardize()])
best = cr.select(cr.grid(lasso, X, y, n=20), X, y, cv=5)  # each fold learns its own encoding
print(best.fit.to_frame())  # in the table's units
cr.save(best, "rentals.model")
cr.report(best, "rentals.html", title="Monthly rent")
