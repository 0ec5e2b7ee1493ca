from . import plot, testing
from .api.comparison import compare
from .api.cvxpy_problems import from_cvxpy, solve_cvxpy
from .api.duality import as_constrained, as_penalized
from .api.formulate import Formulation, formulate
from .api.grading import certify
from .api.grids import grid
from .api.resampling import bootstrap
from .api.selection import select
from .api.solving import path, solve
from .certificate.result import Certificate
from .driver.callbacks import CallbackState
from .errors import (
    ConvexregError,
    DeviceMemoryError,
    InputError,
    NoSolutionError,
    NotCertifiedError,
    SolverError,
    UnsupportedError,
)
from .formulations.recognized import RecognizedProblem
from .losses.base import BoxLoss, Loss
from .losses.classification import Hinge, Logistic, SquaredHinge
from .losses.custom import CustomLoss
from .losses.glm import Gamma, Poisson, Tweedie
from .losses.multinomial import Multinomial
from .losses.regression import EpsilonInsensitive, Huber, Quantile, Squared
from .model_selection.result import Selection
from .model_selection.splits import HoldOut, LeaveOneOut, VFold
from .operators.kernel.functions import RBF, Polynomial, Precomputed
from .penalties.base import NormPenalty, Penalty
from .penalties.custom import Custom
from .penalties.group import GroupL1
from .penalties.norms import L1, L1L2, L2, L1Ball, L2Ball
from .penalties.separable import Bounds
from .penalties.sparsity import Sparsity
from .preprocessing.polynomial import Legendre, Monomials
from .preprocessing.scaling import Standardize
from .problem.model import Model, one_class_svm, svm
from .problem.solution import Solution
from .reductions.coordinates import UserProblem
from .reporting.pages import report
from .results.bootstrap import Bootstrap
from .results.fit import Fit
from .results.multiclass import MulticlassFit
from .results.path import Path
from .serialization.files import load, save
from .solvers.base import Solver
from .tabular.step import Tabular

__version__: str
__all__ = [
    "L1",
    "L1L2",
    "L2",
    "RBF",
    "Bootstrap",
    "Bounds",
    "BoxLoss",
    "CallbackState",
    "Certificate",
    "ConvexregError",
    "Custom",
    "CustomLoss",
    "DeviceMemoryError",
    "EpsilonInsensitive",
    "Fit",
    "Formulation",
    "Gamma",
    "GroupL1",
    "Hinge",
    "HoldOut",
    "Huber",
    "InputError",
    "L1Ball",
    "L2Ball",
    "LeaveOneOut",
    "Legendre",
    "Logistic",
    "Loss",
    "Model",
    "Monomials",
    "MulticlassFit",
    "Multinomial",
    "NoSolutionError",
    "NormPenalty",
    "NotCertifiedError",
    "Path",
    "Penalty",
    "Poisson",
    "Polynomial",
    "Precomputed",
    "Quantile",
    "RecognizedProblem",
    "Selection",
    "Solution",
    "Solver",
    "SolverError",
    "Sparsity",
    "Squared",
    "SquaredHinge",
    "Standardize",
    "Tabular",
    "Tweedie",
    "UnsupportedError",
    "UserProblem",
    "VFold",
    "as_constrained",
    "as_penalized",
    "bootstrap",
    "certify",
    "compare",
    "formulate",
    "from_cvxpy",
    "grid",
    "load",
    "one_class_svm",
    "path",
    "plot",
    "report",
    "save",
    "select",
    "solve",
    "solve_cvxpy",
    "svm",
    "testing",
]
