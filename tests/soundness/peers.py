"""scikit-learn's solution to a case that it can express, with its default solver and tolerance."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn import kernel_ridge, linear_model, svm

import convexreg as cr
from tests.soundness.textbook import Point, Textbook, get_variance_power

MAX_SMO_STEPS = 1_000_000  # LIBSVM's default has no limit; reaching this counts as a warning


def build_estimator(textbook: Textbook) -> Any:
    """Return None if scikit-learn has no estimator for the model."""
    model, total = textbook.model, textbook.sample_weight.sum()
    is_elastic_net = all(
        isinstance(term, cr.L1 | cr.L2) and term.factors is None for term in model.regularizers
    )
    if (
        textbook.ones_count
        or not is_elastic_net
        or model.has_hard_margin
        or textbook.output_shape
        or textbook.offset.any()
    ):
        return None
    l1, l2 = (sum(t.lam for t in model.regularizers if isinstance(t, kind)) for kind in (cr.L1, cr.L2))
    intercept, ratio = {"fit_intercept": textbook.has_free_intercept}, l1 / (l1 + 2 * l2 or 1)
    svm_options = {"kernel": "precomputed" if model.kernel else "linear", "max_iter": MAX_SMO_STEPS}
    match model.loss:
        case cr.Hinge(C=C) if textbook.has_free_intercept and l2 and not l1:
            return svm.SVC(C=C / (2 * l2), **svm_options)
        case cr.EpsilonInsensitive(epsilon=epsilon, C=C) if textbook.has_free_intercept and l2 and not l1:
            return svm.SVR(C=C / (2 * l2), epsilon=epsilon, **svm_options)
        case cr.Squared() if model.kernel:
            return None if textbook.has_free_intercept else kernel_ridge.KernelRidge(l2, kernel="precomputed")
        case cr.Squared() if l1:
            return linear_model.ElasticNet((l1 + 2 * l2) / (2 * total), l1_ratio=ratio, **intercept)
        case cr.Squared():
            return linear_model.Ridge(l2, **intercept) if l2 else linear_model.LinearRegression(**intercept)
        case cr.Logistic() if not model.kernel:
            C, solver = 1 / (l1 + 2 * l2) if l1 or l2 else math.inf, "saga" if l1 else "lbfgs"
            return linear_model.LogisticRegression(
                C=C, l1_ratio=ratio, solver=solver, random_state=0, **intercept
            )
        case cr.Poisson() | cr.Gamma() | cr.Tweedie() if not l1:
            power = get_variance_power(model.loss)
            return linear_model.TweedieRegressor(power=power, alpha=2 * l2 / total, link="log", **intercept)
        case cr.Quantile(tau=tau) if not (l2 or model.kernel):
            return linear_model.QuantileRegressor(quantile=tau, alpha=l1 / total, **intercept)
    return None


def fit_estimator(estimator: Any, textbook: Textbook) -> tuple[Point | None, bool]:
    """Return its solution, and whether it came without a warning."""
    with warnings.catch_warnings(record=True, action="always") as raised:
        try:
            estimator.fit(textbook.Z.astype(float), textbook.y, sample_weight=textbook.sample_weight)
        except ValueError, TypeError:
            return None, False
    if textbook.model.kernel:
        w = np.zeros(len(textbook.y))
        w[getattr(estimator, "support_", slice(None))] = np.ravel(estimator.dual_coef_)
    else:
        w = np.ravel(estimator.coef_)
    return (w, float(np.ravel(getattr(estimator, "intercept_", 0.0))[0])), not raised
