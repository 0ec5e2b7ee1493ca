"""The textbook's optimization problems in cvxpy.

Each function returns an objective and its constraints by name. `z` is the scores X·w + b, `s` the sample
weights, and `penalty` the sum of the penalties. Constraints on w, such as wᵀw ≤ C, join every primal form.
"""

import cvxpy as cp

from convexreg._utils.arrays import Array, FloatOrArray, Matrix

type Program = tuple[cp.Minimize | cp.Maximize, dict[str, cp.Constraint]]


def write_primal(loss: cp.Expression, penalty: cp.Expression) -> Program:
    """minimize Σ sᵢ·loss(yᵢ, zᵢ) + penalties(w), which is n·E_aug."""
    return cp.Minimize(loss + penalty), {}


def write_hard_margin(y: Array, z: cp.Expression, penalty: cp.Expression) -> Program:
    """minimize ½·wᵀw, subject to yᵢzᵢ ≥ 1."""
    return cp.Minimize(penalty), {"margin": cp.multiply(y, z) >= 1}


def write_slack(y: Array, z: cp.Expression, s: Array, C: cp.Expression, penalty: cp.Expression) -> Program:
    """minimize ½·wᵀw + C·Σ sᵢξᵢ, subject to yᵢzᵢ ≥ 1 − ξᵢ and ξ ≥ 0."""
    xi = cp.Variable(len(y), name="xi")
    constraints = {"margin": cp.multiply(y, z) >= 1 - xi, "nonnegative slack": xi >= 0}
    return cp.Minimize(penalty + C * (s @ xi)), constraints


def write_box_dual(X: Matrix, y: Array, alpha: cp.Variable, C: cp.Expression, lam: FloatOrArray) -> Program:
    """maximize Σ αᵢ − ½·‖Σ αᵢyᵢxᵢ‖², subject to 0 ≤ α ≤ C and Σ αᵢyᵢ = 0. The ½ is 1/(4·lam)."""
    objective = cp.sum(alpha) - _conjugate_of_ridge(X.T @ cp.multiply(y, alpha), lam)
    constraints = {"alpha at least 0": alpha >= 0, "alpha at most C": alpha <= C, "balance": y @ alpha == 0}
    return cp.Maximize(objective), constraints


def write_regression_dual(
    X: Matrix, y: Array, alpha: cp.Variable, C: cp.Expression, lam: FloatOrArray, epsilon: float
) -> Program:
    """maximize yᵀα − ε·‖α‖₁ − ½·‖Σ αᵢxᵢ‖², subject to −C ≤ α ≤ C and Σ αᵢ = 0."""
    objective = y @ alpha - epsilon * cp.norm1(alpha) - _conjugate_of_ridge(X.T @ alpha, lam)
    constraints = {
        "alpha at least -C": alpha >= -C,
        "alpha at most C": alpha <= C,
        "balance": cp.sum(alpha) == 0,
    }
    return cp.Maximize(objective), constraints


def _conjugate_of_ridge(v: cp.Expression, lam: FloatOrArray) -> cp.Expression:
    """max over w of vᵀw − Σ lamⱼ·wⱼ²"""
    if isinstance(lam, float):
        return 1 / (4 * lam) * cp.sum_squares(v)
    return cp.sum_squares(cp.multiply((4 * lam) ** -0.5, v))
