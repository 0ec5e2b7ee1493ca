"""Regularized learning on convex solvers, with a certificate of optimality for every solution.

Names are imported on first use, so `import convexreg` itself loads no numerical library.
"""

import lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the same names for editors. `attach_stub` could read it, but not from a zip archive.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["plot", "testing"],
    submod_attrs={
        "api.comparison": ["compare"],
        "api.cvxpy_problems": ["from_cvxpy", "solve_cvxpy"],
        "api.duality": ["as_constrained", "as_penalized"],
        "api.formulate": ["Formulation", "formulate"],
        "api.grading": ["certify"],
        "api.grids": ["grid"],
        "api.resampling": ["bootstrap"],
        "api.selection": ["select"],
        "api.solving": ["path", "solve"],
        "certificate.result": ["Certificate"],
        "driver.callbacks": ["CallbackState"],
        "errors": [
            "ConvexregError",
            "DeviceMemoryError",
            "InputError",
            "NoSolutionError",
            "NotCertifiedError",
            "SolverError",
            "UnsupportedError",
        ],
        "formulations.recognized": ["RecognizedProblem"],
        "losses.base": ["BoxLoss", "Loss"],
        "losses.classification": ["Hinge", "Logistic", "SquaredHinge"],
        "losses.custom": ["CustomLoss"],
        "losses.glm": ["Gamma", "Poisson", "Tweedie"],
        "losses.multinomial": ["Multinomial"],
        "losses.regression": ["EpsilonInsensitive", "Huber", "Quantile", "Squared"],
        "model_selection.result": ["Selection"],
        "model_selection.splits": ["HoldOut", "LeaveOneOut", "VFold"],
        "operators.kernel.functions": ["Polynomial", "Precomputed", "RBF"],
        "penalties.base": ["NormPenalty", "Penalty"],
        "penalties.custom": ["Custom"],
        "penalties.group": ["GroupL1"],
        "penalties.norms": ["L1", "L1Ball", "L1L2", "L2", "L2Ball"],
        "penalties.separable": ["Bounds"],
        "penalties.sparsity": ["Sparsity"],
        "preprocessing.polynomial": ["Legendre", "Monomials"],
        "preprocessing.scaling": ["Standardize"],
        "problem.model": ["Model", "one_class_svm", "svm"],
        "problem.solution": ["Solution"],
        "reductions.coordinates": ["UserProblem"],
        "reporting.pages": ["report"],
        "results.bootstrap": ["Bootstrap"],
        "results.fit": ["Fit"],
        "results.multiclass": ["MulticlassFit"],
        "results.path": ["Path"],
        "serialization.files": ["load", "save"],
        "solvers.base": ["Solver"],
        "tabular.step": ["Tabular"],
    },
)
