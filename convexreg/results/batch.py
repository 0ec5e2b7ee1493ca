"""The results of a batch of problems."""

import numpy as np

from convexreg._utils.arrays import Array, Matrix
from convexreg.operators.kernel.base import KernelOperator
from convexreg.problem.batch import ProblemBatch
from convexreg.reductions.coordinates import convert_coef
from convexreg.reductions.targets import Decomposition
from convexreg.results.building import build_fit, build_predictor
from convexreg.results.entries import (
    create_entries,
    find_explicit_predictors,
    gather_solutions,
    get_result,
    stack_coefs,
)
from convexreg.results.fit import Fit
from convexreg.results.multiclass import MulticlassFit
from convexreg.results.outcome import SolveResult
from convexreg.results.stack import FitStack, build_joint_predictor


class BatchResult:
    """The solutions and certificates of targets × strengths. A `Fit` is built only on request.

    Attributes
    ----------
    batch : ProblemBatch
    entries : ndarray of shape (target_count, strength_count)
        Of `results.entries.ENTRY_DTYPE`.
    """

    def __init__(self, batch: ProblemBatch) -> None:
        self.batch = batch
        self.entries = create_entries(batch.shape[:2])

    @property
    def gaps(self) -> Array:
        """The relative duality gaps, shape (target_count, strength_count)."""
        return self.entries["gap"]

    @property
    def is_certified(self) -> Array:
        """Whether each certificate is `ok`, shape (target_count, strength_count)."""
        return self.entries["is_certified"]

    def get_result(self, strength: int, target: int = 0) -> SolveResult:
        """Return the solution and the certificate of one member."""
        return get_result(self.entries.item(target, strength))

    def build_fit(self, strength: int) -> Fit:
        """Return the fit of one model, which is a `MulticlassFit` if the targets are class parts."""
        if self.batch.targets is None:
            return build_fit(self.batch.problems[strength], self.get_result(strength))
        stack = self.stack_fits(strength)
        return MulticlassFit.from_parts(stack) if self.batch.data.is_multiclass else stack.joint

    def build_fits(self) -> list[Fit]:
        """Return `build_fit` for each strength."""
        if self.batch.targets is None:
            return list(map(build_fit, self.batch.problems, map(get_result, self.entries[0].tolist())))
        return [self.build_fit(strength) for strength in range(len(self.batch.models))]

    def stack_fits(self, strength: int) -> FitStack:
        """Return the fits of one model to all targets."""
        assert isinstance(self.batch.targets, Decomposition)
        return FitStack.from_entries(
            self.batch.models[strength], self.batch.targets, self.entries[:, strength]
        )

    def compute_scores(self, X: Matrix, kernel_rows: KernelOperator | None = None) -> Array:
        """Return every model's scores, without an offset.

        Parameters
        ----------
        X : ndarray or sparse array of shape (rows, features)
            Rows that the feature pipeline has transformed.
        kernel_rows : KernelOperator, optional
            The same rows in the cached kernel matrix of which the training rows are a part.

        Returns
        -------
        ndarray of shape (strength_count, rows) or (strength_count, rows, targets or outputs)
        """
        batch, data, strengths = self.batch, self.batch.data, range(len(self.batch.models))
        if batch.targets is not None:
            return np.array([self._compute_target_scores(strength, X, kernel_rows) for strength in strengths])
        if data.output_shape or (
            data.kernel and (kernel_rows is None or find_explicit_predictors(self.entries[0]))
        ):
            predictors = map(build_predictor, batch.problems, map(self.get_result, strengths))
            return np.array([predictor(X) for predictor in predictors])
        coef, intercept = convert_coef(data, *stack_coefs(self.entries[0], data))
        if kernel_rows is None:
            scores = coef @ X.T
        else:
            support = np.flatnonzero(coef.any(axis=0))
            scores = self._multiply_kernel(kernel_rows, support, coef.T[support]).T
        scores += intercept[:, None]
        return scores

    def _compute_target_scores(self, strength: int, X: Matrix, kernel_rows: KernelOperator | None) -> Array:
        assert isinstance(self.batch.targets, Decomposition)
        entries = self.entries[:, strength]
        solution = self.batch.targets.invert(list(gather_solutions(entries)))
        predictor, support = build_joint_predictor(self.batch.data, solution, entries)
        if kernel_rows is None or support is None:
            return predictor(X)
        return self._multiply_kernel(kernel_rows, support, predictor.coef) + predictor.intercept

    def _multiply_kernel(self, kernel_rows: KernelOperator, support: Array, coef: Array) -> Array:
        return kernel_rows.multiply_block(self.batch.data.kernel_matrix.operator.take_rows(support), coef)
