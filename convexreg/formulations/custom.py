"""A problem's Custom terms, written from their conic form so that the certificate gets its multipliers."""

from collections.abc import Mapping

import cvxpy as cp
import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, FloatOrArray
from convexreg.conic.constraints import ConeConstraints
from convexreg.conic.form import ConicForm
from convexreg.penalties.base import CvxpyTerm
from convexreg.problem.custom import build_custom_program
from convexreg.problem.problem import Problem


class ConicTerms:
    """The Custom terms on the variables `w` and `b`, which are in the coordinates of `problem.data`.

    Terms that have no exact conic form are written as the user wrote them, and give no multipliers.

    Attributes
    ----------
    term : CvxpyTerm
        Their sum.
    helper_magnitudes : dict of cvxpy.Variable to ndarray
        The expected magnitudes of the variables that the conic form adds.
    """

    def __init__(
        self,
        problem: Problem,
        w: cp.Variable,
        b: cp.Variable | None,
        magnitudes: Mapping[cp.Variable, FloatOrArray],
    ) -> None:
        self.helper_magnitudes: dict[cp.Variable, Array] = {}
        self._form = form = problem.custom_form
        if form is None:
            intercept = np.zeros(problem.output_shape) if b is None else b
            program = build_custom_program(problem.penalty, problem.data, w, intercept)
            named = {f"{label} {index}": each for index, (label, each) in enumerate(program.constraints)}
            self.term = CvxpyTerm(program.expression, named)
            return
        variables = [w, b] if b is not None and form.reads_intercept else [w]
        if helper_count := form.A.shape[1] - form.shared_count:
            shared = np.concatenate([np.full(each.shape, magnitudes[each]).ravel() for each in variables])
            variables.append(cp.Variable(helper_count, name="helpers"))
            self.helper_magnitudes[variables[-1]] = _estimate_helper_magnitudes(form, shared)
        self._x = x = cp.hstack([cp.vec(variable, order="C") for variable in variables])
        squared, others = slice(form.square_count), slice(form.square_count, None)
        self._cones = ConeConstraints(form.A[others], form.b[others], x, form.cones)
        expression = form.cost @ x + form.constant
        if form.square_count:
            expression += cp.sum_squares(form.b[squared] - form.A[squared] @ x) / 2
        constraints = {f"custom {index}": each for index, each in enumerate(self._cones.constraints)}
        self.term = CvxpyTerm(expression, constraints)

    def read_multipliers(self) -> Array | None:
        """Return the multipliers of the conic form's rows, or None if there are none."""
        form = self._form
        if form is None or (multipliers := self._cones.read_multipliers()) is None:
            return None
        squared = slice(form.square_count)
        return np.r_[form.A[squared] @ self._x.value - form.b[squared], multipliers]


def _estimate_helper_magnitudes(form: ConicForm, shared_magnitudes: Array) -> Array:
    """Return for each helper the largest value that balances the shared variables in a row, or 0."""
    A = abs(sparse.csr_array(form.A))
    row_magnitudes = A[:, : form.shared_count] @ shared_magnitudes
    helpers = A[:, form.shared_count :].tocoo()
    helpers.eliminate_zeros()
    magnitudes = np.zeros(helpers.shape[1])
    np.maximum.at(magnitudes, helpers.col, row_magnitudes[helpers.row] / helpers.data)
    return magnitudes
