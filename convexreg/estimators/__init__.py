"""scikit-learn's estimators, by the same names and parameters, each with a `certificate_`."""

from convexreg.estimators.glm import GammaRegressor, PoissonRegressor, QuantileRegressor, TweedieRegressor
from convexreg.estimators.kernel_ridge import KernelRidge
from convexreg.estimators.lasso import ElasticNet, Lasso, MultiTaskElasticNet, MultiTaskLasso
from convexreg.estimators.lasso_cv import ElasticNetCV, LassoCV, MultiTaskElasticNetCV, MultiTaskLassoCV
from convexreg.estimators.linear_svm import LinearSVC, LinearSVR
from convexreg.estimators.logistic import LogisticRegression
from convexreg.estimators.logistic_cv import LogisticRegressionCV
from convexreg.estimators.paths import enet_path, lasso_path
from convexreg.estimators.ridge import LinearRegression, Ridge, RidgeClassifier
from convexreg.estimators.ridge_cv import RidgeClassifierCV, RidgeCV
from convexreg.estimators.svm import SVC, SVCCV, SVR
from convexreg.estimators.wrappers import Classifier, Regressor

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "Classifier",
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "KernelRidge",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MultiTaskElasticNet",
    "MultiTaskElasticNetCV",
    "MultiTaskLasso",
    "MultiTaskLassoCV",
    "PoissonRegressor",
    "QuantileRegressor",
    "Regressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "TweedieRegressor",
    "enet_path",
    "lasso_path",
]
