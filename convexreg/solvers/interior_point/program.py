"""A problem in the one form that the interior-point method solves."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexreg._utils.arrays import Array, FloatOrArray, Matrix
from convexreg.conic.form import ConicForm
from convexreg.losses.base import BoxLoss
from convexreg.operators.base import DesignOperator
from convexreg.operators.design import as_operator
from convexreg.penalties.combined import CombinedPenalty
from convexreg.problem.problem import Problem
from convexreg.reductions.design import Design
from convexreg.solvers.interior_point import _numba

INF = math.inf


class Terms(NamedTuple):
    """Term k is the maximum over lowerₖ ≤ θ ≤ upperₖ of θ·(yₖ − t) − qₖ·θ²/2, at t = (A·x)[rowₖ].

    An infinite bound with a quadratic coefficient q of zero makes it a constraint.
    """

    row: Array
    y: Array
    lower: Array
    upper: Array
    quadratic_coefficients: Array

    @classmethod
    def from_fields(
        cls,
        row: Array,
        y: FloatOrArray,
        lower: FloatOrArray,
        upper: FloatOrArray,
        q: FloatOrArray = 0.0,
        where: Any = True,
    ) -> Terms:
        """Broadcast the fields to the shape of `row`, and keep the terms at which `where` is true."""
        fields, mask = np.empty((4, len(row))), np.full(len(row), where)
        fields[0], fields[1], fields[2], fields[3] = y, lower, upper, q
        return cls(row[mask], *fields.compress(mask, axis=1))


@dataclass(frozen=True, eq=False)
class Program:
    """Minimize costᵀx plus the terms, with b − A·x in second-order cones on the last rows of A.

    x is the weights, the intercept, and the helper variables of the conic forms. The rows of A are the data,
    an identity on the weights and the intercept, the linear rows of the forms, and their cones.

    Attributes
    ----------
    entropy_count : int
        So many leading terms also have the binary entropy of θ's position between its bounds.
    custom_rows : ndarray
        The rows of A that hold those of `problem.custom_form`.
    start, scales : ndarray like x
        The first x, and the possible magnitude of each entry, which is 0 if the entry is fixed.
    objective_scale : float
        Approximately the objective at the start.
    """

    A: DesignOperator
    cost: Array
    terms: Terms
    b: Array
    cone_sizes: Array
    entropy_count: int
    data_row_count: int
    weight_count: int
    custom_rows: Array
    start: Array
    scales: Array
    objective_scale: float

    @classmethod
    def from_problem(cls, problem: Problem, design: Design) -> Program:
        """Return the program of `problem` on the rows of `design`."""
        data, penalty, (n, p), forms = (
            problem.data,
            problem.penalty,
            design.Z.shape,
            _list_conic_forms(problem, design),
        )
        terms = [*_build_loss_terms(problem, design), *_build_penalty_terms(penalty, n + np.arange(p))]
        start, weight_scales = (
            np.clip(np.zeros(p), penalty.lower, penalty.upper),
            _compute_weight_scales(problem, design),
        )
        intercept_scale = data.score_scale if data.has_free_intercept else 0.0
        scales = np.append(np.where(penalty.lower < penalty.upper, weight_scales, 0.0), intercept_scale)

        variable_count = p + 1 + sum(form.A.shape[1] - form.shared_count for form in forms)
        cost, linear_blocks, cone_blocks, next_row = np.zeros(variable_count), [], [], n + p + 1
        cost[p] = problem.intercept_cost
        for form in forms:
            columns = np.r_[
                : form.shared_count, len(scales) : len(scales) + form.A.shape[1] - form.shared_count
            ]
            block = form.A @ sparse.eye_array(variable_count, format="csr")[columns]
            linear_blocks.append(block[: form.soc_start])
            cone_blocks.append(block[form.soc_start :])
            terms.append(_build_linear_terms(form, next_row))
            next_row += form.soc_start
            cost[columns] += form.cost
            shared_scales = np.r_[weight_scales + np.abs(start), data.score_scale][: form.shared_count]
            scales = np.r_[scales, _compute_helper_scales(form, shared_scales)]
        custom_rows = np.zeros(0, int)
        if custom := problem.custom_form:
            custom_rows = np.r_[
                n + p + 1 + np.arange(custom.soc_start), next_row + np.arange(custom.soc_sizes.sum())
            ]

        z = design.Z @ start if design.offset is None else design.Z @ start + design.offset
        objective = design.sample_weight @ np.abs(
            problem.loss.compute_value(design.y, z)
        ) + penalty.compute_value(start)
        return cls(
            A=_stack_rows(design, linear_blocks + cone_blocks, variable_count),
            cost=cost,
            terms=Terms(*map(np.concatenate, zip(*terms, strict=True))),
            b=np.concatenate([np.zeros(0), *(form.b[form.soc_start :] for form in forms)]),
            cone_sizes=np.array([size for form in forms for size in form.soc_sizes], int),
            entropy_count=n if problem.loss.has_entropy_dual else 0,
            data_row_count=n,
            weight_count=p,
            custom_rows=custom_rows,
            start=np.append(start, np.zeros(variable_count - p)),
            scales=scales,
            objective_scale=float(
                objective or penalty.compute_value(weight_scales) + np.abs(cost) @ scales or 1.0
            ),
        )

    @property
    def is_linear(self) -> bool:
        """Whether it is a linear program."""
        return not (self.entropy_count or len(self.b) or self.terms.quadratic_coefficients.any())

    def sum_by_row(self, values: Array) -> Array:
        """Return the sum of the terms' `values` on each row of A before the cones."""
        return _numba.sum_by_row(values, self.terms.row, self.A.shape[0] - len(self.b))


def _list_conic_forms(problem: Problem, design: Design) -> list[ConicForm]:
    """Return those of the Custom terms, which come first, and of the balls."""
    penalty, forms = problem.penalty, [problem.custom_form] if problem.custom_form else []
    if penalty.has_l1_ball:
        forms.append(ConicForm.from_l1_ball(penalty.l1_budget, design.Z.shape[1]))
    if penalty.has_l2_ball:
        forms.append(ConicForm.from_l2_ball(penalty.l2_budget, design.Z.shape[1]))
    return forms


def _build_loss_terms(problem: Problem, design: Design) -> list[Terms]:
    loss, weights, rows = problem.loss, design.sample_weight, np.arange(len(design.y))
    lower, upper = (weights * bound for bound in loss.get_dual_bounds(design.y))
    offset = 0.0 if design.offset is None else design.offset
    if not isinstance(loss, BoxLoss):
        return [Terms.from_fields(rows, -offset, lower, upper)]
    y, q = design.y - offset, loss.quadratic_coefficient / weights
    if not loss.epsilon:
        return [Terms.from_fields(rows, y, lower, upper, q)]
    return [
        Terms.from_fields(rows, y - loss.epsilon, 0.0, upper, q, where=upper > 0),
        Terms.from_fields(rows, y + loss.epsilon, lower, 0.0, q, where=lower < 0),
    ]


def _build_penalty_terms(penalty: CombinedPenalty, rows: Array) -> list[Terms]:
    l1, l2, is_free = penalty.l1, penalty.l2, penalty.lower < penalty.upper
    return [
        Terms.from_fields(rows, 0.0, -l1, l1, where=is_free & (l1 > 0)),
        Terms.from_fields(rows, 0.0, -INF, INF, 0.5 / np.where(l2 > 0, l2, 1), where=is_free & (l2 > 0)),
        Terms.from_fields(rows, penalty.lower, 0.0, INF, where=is_free & (penalty.lower > -INF)),
        Terms.from_fields(rows, penalty.upper, -INF, 0.0, where=is_free & (penalty.upper < INF)),
    ]


def _build_linear_terms(form: ConicForm, first_row: int) -> Terms:
    """Return the terms of a form's squares, equalities and inequalities."""
    rows = np.arange(form.soc_start)
    upper, q = (
        np.where(rows < form.square_count + form.zero_count, INF, 0.0),
        np.where(rows < form.square_count, 1.0, 0.0),
    )
    return Terms.from_fields(first_row + rows, form.b[: form.soc_start], -INF, upper, q)


def _compute_weight_scales(problem: Problem, design: Design) -> Array:
    """Return the weight at which each column alone gives a typical score, limited by the balls."""
    rms = np.sqrt(design.Z.compute_column_squares(design.sample_weight) / problem.data.total_weight)
    scales = problem.data.score_scale / np.where(rms > 0, rms, rms.max() or 1.0)
    return np.minimum(scales, min(problem.penalty.l1_budget, math.sqrt(problem.penalty.l2_budget)))


def _compute_helper_scales(form: ConicForm, shared_scales: Array) -> Array:
    """Return the magnitude at which each helper variable matches the rest of a row or cone that it is in."""
    magnitudes, scales = abs(form.A), np.pad(shared_scales, (0, form.A.shape[1] - len(shared_scales)))
    group_sizes = np.r_[np.ones(form.soc_start, int), form.soc_sizes]
    reciprocals = 1 / np.maximum(magnitudes.data, 1e-100)
    inverse = sparse.csr_array((reciprocals, magnitudes.indices, magnitudes.indptr), magnitudes.shape)
    while not scales.all():
        group_scales = np.add.reduceat(
            magnitudes @ scales + np.abs(form.b), group_sizes.cumsum() - group_sizes
        )
        propagated = np.where(scales > 0, scales, np.repeat(group_scales, group_sizes) @ inverse)
        has_progressed = np.count_nonzero(propagated) > np.count_nonzero(scales)
        scales = propagated if has_progressed else np.where(propagated > 0, propagated, 1.0)
    return scales[len(shared_scales) :]


def _stack_rows(design: Design, blocks: list[Matrix], column_count: int) -> DesignOperator:
    """Return [Z, ones, 0] above [I, 0] and the sparse `blocks`. The result is sparse if Z is."""
    n, p = design.Z.shape
    if design.Z.is_sparse:
        top = sparse.hstack(
            [design.Z.to_csr(), design.ones[:, None], sparse.csr_array((n, column_count - p - 1))]
        )
        return as_operator(sparse.vstack([top, sparse.eye_array(p + 1, column_count), *blocks], format="csr"))
    bottom = np.vstack([np.eye(p + 1, column_count), *(block.toarray() for block in blocks)])
    A = np.zeros((n + len(bottom), column_count), order="F")  # long columns are faster to scale and multiply
    A[n:] = bottom
    A[:n, :p], A[:n, p] = design.Z.to_dense(), design.ones
    return as_operator(A)
