"""The arrays of a problem, shared by all models that differ only in their penalties or in C."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg._utils.cuda import upload
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.operators.kernel.functions import Kernel, Precomputed
from convexreg.penalties.layout import CoefLayout
from convexreg.preprocessing.scaling import AffineTransformer
from convexreg.problem.columns import estimate_column_errors, find_dependencies, find_dominant_row
from convexreg.problem.moments import Moments, prefers_gram_matrix
from convexreg.problem.outliers import Outliers
from convexreg.problem.pipeline import FeaturePipeline
from convexreg.problem.sharing import NOTHING_SHARED, DeferredRows, SharedStatistics

if TYPE_CHECKING:
    from convexreg.operators.kernel.gram import KernelMatrix  # imports numba

MIN_ZERO_CHECK_COLUMNS = 1000  # from here, testing for coef = 0 costs little beside a product
MAX_DEDUPLICATED_ENTRIES = 20_000_000


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of positive weight, in coordinates where no column or target is far from zero.

    The linear scores are `design` @ coef + intercept, or `kernel_matrix` @ coef + intercept with a kernel.
    That intercept is 0 unless it is free: a penalized one is a last column of ones, or a 1 added to K.
    Every derived attribute is a function of the fields, so no method depends on what was computed before.

    Attributes
    ----------
    source : DesignOperator or DeferredRows
        What `design` is obtained from. For a precomputed kernel, its values between all input rows.
    y : ndarray of shape (rows,) or (rows, outputs)
        Targets less `y_origin`; ±1 for two classes; class indices for more, or for a multinomial loss.
    sample_weight : ndarray of shape (rows,)
    y_origin : float or ndarray of shape (outputs,)
        What was moved from y into the intercept.
    classes : ndarray or None
    row_indices : ndarray of shape (rows,)
        The indices of these rows among the `input_row_count` input rows.
    pipeline : FeaturePipeline
    kernel : Kernel or None
    intercept : {"free", "penalized", "none"}
    output_shape : tuple of int
        () or (outputs,).
    offset : ndarray of shape `score_shape` or None
        What the loss adds to the linear scores. None if it is absent or was subtracted from y.
    input_offset : ndarray of shape `score_shape` or None
        The offset as it was given, even if it was subtracted from y.
    indefiniteness : float
        How far below zero the eigenvalues of a precomputed kernel may reach.
    device : {"cpu", "cuda"}
        Where kernel values and products with X are computed.
    positive_class : object or None
        In one of the two-class problems into which more classes are decomposed, the label of y = +1.
    has_identity_link : bool
        The scores are in the units of y, which is not so for classes or under a log link.
    original_row_count : int
        If the rows are surrogates with the same moments as the real rows, the number of those; else 0.
    outliers : Outliers or None
        Set if the loss has linear tails and y has outliers.
    unclipped_y : ndarray or None
        If the outliers of `y` are clipped, the targets before that, which Custom terms read.
    has_moments : bool
        `moments` are given or will be computed in any case, so algorithms may treat them as free.
    shared : SharedStatistics
    """

    source: DesignOperator | DeferredRows
    y: Array
    sample_weight: Array
    _: KW_ONLY
    y_origin: FloatOrArray
    classes: Array | None
    row_indices: Array
    input_row_count: int
    pipeline: FeaturePipeline
    kernel: Kernel | None
    intercept: str
    output_shape: tuple[int, ...] = ()
    offset: Array | None = None
    input_offset: Array | None = None
    indefiniteness: float = 0.0
    device: str = "cpu"
    positive_class: Any = None
    has_identity_link: bool = True
    original_row_count: int = 0
    outliers: Outliers | None = None
    unclipped_y: Array | None = None
    has_moments: bool = False
    shared: SharedStatistics = NOTHING_SHARED

    # Shapes

    @property
    def row_count(self) -> int:
        """The number of real rows."""
        return self.original_row_count or len(self.y)

    @cached_property
    def coef_count(self) -> int:
        """The length of `coef`."""
        return len(self.y) if self.kernel else self.source.shape[1]

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return self.coef_count, *self.output_shape

    @property
    def score_shape(self) -> tuple[int, ...]:
        return len(self.y), *self.output_shape

    @cached_property
    def layout(self) -> CoefLayout:
        has_ones_column = self.intercept == "penalized" and not self.kernel
        return CoefLayout(len(self.pipeline.origin), has_ones_column, self.output_shape)

    @property
    def has_free_intercept(self) -> bool:
        return self.intercept == "free"

    @property
    def is_subproblem(self) -> bool:
        """Whether this is one of the two-class problems into which more classes are decomposed."""
        return self.positive_class is not None

    @property
    def is_multiclass(self) -> bool:
        """Whether the classes must be decomposed into two-class problems."""
        return self.classes is not None and len(self.classes) > 2 and not self.output_shape

    # Operators

    @cached_property
    def design(self) -> DesignOperator:
        """The design matrix X."""
        return self.source.gather() if isinstance(self.source, DeferredRows) else self.source

    @cached_property
    def kernel_matrix(self) -> KernelMatrix:
        """The kernel matrix of the rows; that of the linear kernel if `kernel` is None."""
        if self.shared.kernel_matrix is not None:
            return self.shared.kernel_matrix
        from convexreg.operators.kernel.building import build_training_operator
        from convexreg.operators.kernel.gram import KernelMatrix

        constant = 1.0 if self.intercept == "penalized" and self.kernel else 0.0
        operator = build_training_operator(self.kernel, self.design, self.row_indices, self.device)
        return KernelMatrix(operator, constant)

    def compute_scores(self, coef: Array, intercept: FloatOrArray = 0.0) -> Array:
        """Return the linear scores of one solution, shape `score_shape`. They exclude the offset."""
        if self.kernel:
            return self.kernel_matrix @ coef + intercept
        if self.coef_count > MIN_ZERO_CHECK_COLUMNS and not coef.any():
            return np.full(self.score_shape, intercept, dtype=float)
        return self.design @ coef + intercept

    def get_targets_for(self, z: Array) -> tuple[Array, Array]:
        """Return `y` and `sample_weight` on the device that holds the scores z."""
        return (self.y, self.sample_weight) if isinstance(z, np.ndarray) else self._device_targets

    @cached_property
    def _device_targets(self) -> tuple[Array, Array]:
        return upload(self.y), upload(self.sample_weight)

    # Statistics of the rows

    @cached_property
    def total_weight(self) -> float:
        return float(self.sample_weight.sum())

    @cached_property
    def centering_weights(self) -> Array:
        """Each row's weight in the means that a free intercept removes; zero without one."""
        return self.sample_weight / self.total_weight if self.has_free_intercept else np.zeros(len(self.y))

    def compute_centered_y(self) -> Array:
        """Return y less that mean, times the root of each row's weight: the targets of least squares."""
        return np.sqrt(self.sample_weight) * (self.y - self.centering_weights @ self.y)

    def compute_centered_X(self) -> Array:
        """Return the dense X, centered and weighted like `compute_centered_y`."""
        X = self.design
        return np.sqrt(self.sample_weight)[:, None] * (X.to_dense() - self.centering_weights @ X)

    @cached_property
    def score_scale(self) -> float:
        """The magnitude of a typical score: the root mean square of y, or 1 if it is in other units."""
        if not self.has_identity_link:
            return 1.0
        squares = self.y**2 if self.y.ndim == 1 else np.mean(self.y**2, axis=1)
        return float(np.sqrt(self.sample_weight @ squares / self.total_weight)) or 1.0

    @cached_property
    def null_objectives(self) -> dict[Hashable, float]:
        """The cache of `Problem.null_objective`, by loss."""
        return {}

    @cached_property
    def first_duplicate_indices(self) -> Array:
        """For each row, the index of the first row that equals it. On large data, its own index."""
        if len(self.y) * self.design.shape[1] > MAX_DEDUPLICATED_ENTRIES:
            return np.arange(len(self.y))
        X = self.design.take_rows(self.row_indices) if isinstance(self.kernel, Precomputed) else self.design
        _, first_indices, codes = np.unique(X.to_dense(), axis=0, return_index=True, return_inverse=True)
        return first_indices[codes.ravel()]

    @cached_property
    def dominant_row_index(self) -> int | None:
        """The input index of a row beside which a factorization loses the typical row's digits."""
        index = find_dominant_row(self.design.scale_columns(self.coef_scales))
        return None if index is None else int(self.row_indices[index])

    # Statistics of the columns

    @cached_property
    def prefers_gram_matrix(self) -> bool:
        """Whether the cross-products of the columns are a smaller description than the rows."""
        return self.has_moments or (not self.kernel and prefers_gram_matrix(self.design))

    @cached_property
    def moments(self) -> Moments:
        """The cross-products of [1, X, y], for one output."""
        if self.shared.moments is not None:
            return self.shared.moments
        return Moments.from_rows(self.design, self.y, self.sample_weight, self.has_free_intercept)

    @property
    def are_moments_free(self) -> bool:
        """Whether reading `moments` adds no pass over the rows."""
        return self.has_moments or "moments" in vars(self)

    @cached_property
    def row_gram(self) -> Array:
        """X·Xᵀ, shape (rows, rows), for batches that read it more than once."""
        return self.design.compute_row_gram()

    def compute_optimal_intercept(self, W: Array) -> Array:
        """Return the least-squares intercept for a vector of weights, or for each row of W."""
        if self.has_moments:
            return self.moments.compute_optimal_intercept(W)
        return self.centering_weights @ self.y - W @ (self.centering_weights @ self.design)

    @cached_property
    def column_norms(self) -> Array:
        """√(Σᵢ sᵢ·xᵢⱼ²) for each column j."""
        if self.shared.column_norms is not None:
            return self.shared.column_norms
        if self.are_moments_free:
            return np.sqrt(self.moments.sums.diagonal()[1:-1])
        return np.sqrt(self.design.compute_column_squares(self.sample_weight))

    @cached_property
    def column_rms(self) -> FloatOrArray:
        """Each column's root mean square. With a kernel, that of the rows' feature norms."""
        if self.kernel:
            return np.sqrt(self.kernel_matrix.diagonal.mean())
        return self.column_norms / np.sqrt(self.total_weight)

    @cached_property
    def coef_scales(self) -> Array:
        """The weight at which each column alone gives scores of magnitude `score_scale`."""
        return self.score_scale / np.where(self.column_rms > 0, self.column_rms, 1.0)

    @cached_property
    def column_shifts(self) -> Array:
        """How far each column was shifted. Its magnitude before the shift sets its resolution."""
        return np.pad(self.pipeline.compute_column_shifts(), (0, int(self.layout.has_penalized_intercept)))

    @cached_property
    def column_rounding_errors(self) -> Array:
        """The norm by which rounding, of the input and in a factorization, may move each column."""
        return estimate_column_errors(self.column_norms, self.column_shifts, self.sample_weight)

    @cached_property
    def null_space(self) -> Array | None:
        """An orthonormal basis of the weights that change no score but by rounding, in its columns.

        None if there are none, or if some columns are nearly dependent, which XᵀX cannot resolve.
        """
        dependencies = find_dependencies(self.design, self.sample_weight, self.moments, self.column_norms)
        if dependencies is None or not self.is_in_null_space(*dependencies):
            return None
        W, _ = dependencies
        return np.linalg.qr(W / np.linalg.norm(W, axis=0))[0]

    def is_in_null_space(self, W: Array, scores: Array) -> bool:
        """Return whether the centered `scores` of each column of weights W are within rounding of zero."""
        score_norms = np.sqrt(self.sample_weight @ scores**2)
        return bool(np.all(score_norms <= self.column_rounding_errors @ np.abs(W)))

    # Values in terms of the input rows

    def get_support_vectors(self, support: Array) -> Matrix:
        """Return a host copy of those rows, or for a precomputed kernel their input indices."""
        if isinstance(self.kernel, Precomputed):
            return self.row_indices[support]
        return self.design.take_rows(support).to_host().matrix

    def scatter_to_input_rows(self, values: Array, fill: float = 0.0) -> Array:
        """Return `values`, one per row along the first axis, with `fill` for the omitted input rows."""
        result = np.full((self.input_row_count, *np.shape(values)[1:]), fill)
        result[self.row_indices] = values
        return result

    # Derived data

    @cached_property
    def on_host(self) -> Data:
        """The same data for a solver that needs X on the host. Kernel values stay on their device."""
        if self.kernel or self.device == "cpu":
            return self
        return replace(self, source=self.design.to_host(), device="cpu")

    def with_moments(self) -> Data:
        """Return the same data with `has_moments` set, for a caller that will use them in any case."""
        return self if self.has_moments else replace(self, has_moments=True)

    def drop_caches(self) -> Data:
        """Return the same data without derived values, which may be far larger than the rows."""
        return replace(self, source=as_operator(self.design.matrix), shared=NOTHING_SHARED)

    def replace_targets(self, y: Array, **changes: Any) -> Data:
        """Return the same rows with the targets `y`. They share the kernel matrix or the column norms."""
        if self.kernel:
            shared = SharedStatistics(kernel_matrix=self.kernel_matrix)
        else:
            shared = SharedStatistics(column_norms=self.column_norms)
        return replace(self, source=self.design, y=y, has_moments=False, shared=shared, **changes)

    def take_rows(self, rows: Array, **changes: Any) -> Data:
        """Return the data of `rows`, which are distinct. They share the kernel values if those are cached."""
        is_identity = len(rows) == len(self.y) and bool((np.diff(rows) > 0).all())
        design = (
            self.design
            if is_identity or isinstance(self.kernel, Precomputed)
            else self.design.take_rows(rows)
        )
        is_cached = self.kernel is not None and self.kernel_matrix.is_cached
        shared = SharedStatistics(kernel_matrix=self.kernel_matrix.take_rows(rows) if is_cached else None)
        has_moments = self.has_moments and prefers_gram_matrix(design)
        fields = self._take_row_fields(rows) | changes
        return replace(self, source=design, has_moments=has_moments, shared=shared, **fields)

    def take_rows_with_moments(
        self, rows: Array, moments: Moments, scaling: AffineTransformer | None = None
    ) -> Data:
        """Return the data of `rows`, whose `moments` are known, without copying X until it is read.

        `scaling` is a further feature step, which `moments` already include.
        """
        pipeline = self.pipeline
        if scaling is not None:
            transformers = (*pipeline.transformers, scaling)
            pipeline = replace(pipeline, transformers=transformers, origin=np.zeros_like(pipeline.origin))
        return replace(
            self,
            source=DeferredRows(self.design, rows, scaling),
            pipeline=pipeline,
            has_moments=True,
            shared=SharedStatistics(moments=moments),
            **self._take_row_fields(rows),
        )

    def _take_row_fields(self, rows: Array) -> dict[str, Any]:
        names = "y", "sample_weight", "row_indices", "offset", "input_offset"
        return {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
