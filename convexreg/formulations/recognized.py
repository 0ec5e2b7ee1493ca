"""The result of `from_cvxpy`. This module does not import cvxpy."""

from typing import NamedTuple

from convexreg._utils.arrays import Array, Matrix
from convexreg.problem.model import Model


class RecognizedProblem(NamedTuple):
    """A model and its data, with the same minimizers as a cvxpy problem.

    Attributes
    ----------
    model : Model
    X : ndarray or sparse array of shape (row_count, column_count)
        The columns are the entries of the problem's variables, without the intercept and the slacks. For a
        box dual written with `quad_form` it is the kernel matrix, of shape (row_count, row_count).
    y : ndarray of shape (row_count,)
        The targets, or the labels as ±1.
    sample_weight : ndarray of shape (row_count,) or None
        None if all rows have the same weight.
    """

    model: Model
    X: Matrix
    y: Array
    sample_weight: Array | None
