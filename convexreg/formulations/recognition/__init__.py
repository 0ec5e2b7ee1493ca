"""From a plain cvxpy problem to the model that it states.

`affine` and `terms` read the expression tree into known functions of affine maps, `program` adds the
constraints, and `elimination` removes residual and slack variables. `primal` and `dual` match the result with
a model, and `verification` checks the match.
"""
