"""Problems whose outlying targets are clipped. See `outliers` for why."""

from collections.abc import Iterator

import numpy as np

from convexreg._utils.arrays import Array
from convexreg.losses.base import LinearTails
from convexreg.losses.magnitudes import select_quantile
from convexreg.problem.outliers import clip_residuals, list_weightings
from convexreg.problem.problem import Problem


def get_outlier_tails(problem: Problem) -> LinearTails | None:
    """Return the loss's linear tails if y has outliers, and otherwise None."""
    return problem.loss.get_linear_tails() if problem.data.outliers else None


def iterate_clipped_problems(problem: Problem) -> Iterator[Problem]:
    """Yield `problem` with its outliers clipped to ever wider intervals, and finally unchanged.

    A solution that leaves each clipped target in its linear tail is optimal for `problem` too.
    """
    data = problem.data
    if data.outliers and (tails := get_outlier_tails(problem)):
        for limits in data.outliers.iterate_limits(tails):
            if np.array_equal(
                y := np.clip(data.y, *map(problem.add_offset, np.array(limits)[:, None])), data.y
            ):
                break
            yield _replace_targets(problem, y)
    yield problem


def clip_targets_around(problem: Problem, z: Array) -> Problem | None:
    """Return the problem that differs from `problem` by a constant near the linear scores z.

    That constant is what the outliers add by their magnitude. None if no target is clipped.
    """
    data = problem.data
    if not (data.outliers and (tails := get_outlier_tails(problem)) and np.isfinite(z).all()):
        return None
    # Typical residuals and scores stay unclipped.
    scores = problem.add_offset(z)
    residuals = np.abs(data.y - scores)
    quartile = min(
        select_quantile(residuals, 0.25, weights) for weights in list_weightings(data.sample_weight)
    )
    score_deviation = np.median(np.abs(z - np.median(z)))
    y = clip_residuals(
        data.y, scores, max(data.outliers.get_residual_radius(tails), 3 * quartile, score_deviation)
    )
    return None if np.array_equal(y, data.y) else _replace_targets(problem, y)


def _replace_targets(problem: Problem, y: Array) -> Problem:
    data = problem.data.replace_targets(y, outliers=None, unclipped_y=problem.data.y)
    clipped = Problem(problem.model, data)
    clipped.custom_form = problem.custom_form  # a solution's multipliers refer to the rows of this form
    return clipped
