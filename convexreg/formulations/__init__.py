"""From a model to cvxpy, and from cvxpy to a model.

The forms share no code with the native solvers, so each checks the other.
"""
