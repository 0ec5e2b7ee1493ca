"""Every compiled loop also runs in the interpreter, under NUMBA_DISABLE_JIT=1."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import sparse

import convexreg as cr
from tests.bank import MODELS, make_data

CASES = [
    ("svm, RBF", "smo"),
    ("svm, polynomial", "smo"),
    ("svm", "newton"),
    ("kernel ridge", "ridge"),
    ("lasso", "lasso"),
    ("logistic L1", "lasso"),
    ("logistic L1", "coordinate"),
]


def compute_scores():
    scores = []
    for name, solver in CASES:
        X, y = make_data(MODELS[name], n=30)
        for rows in X, sparse.csr_array(X * (np.abs(X) > 1)):
            scores.append(cr.solve(MODELS[name], rows, y, solver=solver, tol=1e-10).decision_function(rows))
    return np.array(scores)


def test_solvers_agree_without_jit(tmp_path):
    script = f"""
import numpy, convexreg.problem.preparation
from tests.utils import test_without_jit
convexreg.problem.preparation.MIN_SPARSE_ENTRIES = 0
numpy.save({str(tmp_path / "scores.npy")!r}, test_without_jit.compute_scores())
"""
    search_path = str(Path(__file__).parents[2])
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": search_path}
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", script], env=environment, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), compute_scores(), atol=1e-4)
