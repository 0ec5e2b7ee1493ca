"""The selection of SMO's next working set."""

import numpy as np

from convexreg._utils.arrays import Array

MAX_WORKING_SET_SIZE = 2000


def select_working_set(
    up: Array, down: Array, previous: Array, rng: np.random.Generator, size: int, kept_fraction: float
) -> Array:
    """Return the sorted indices of up to `size` variables.

    Parameters
    ----------
    up, down : ndarray of shape (variables,)
        The KKT violations. The new variables are the largest in each direction, in equal numbers.
    previous : ndarray
        The last working set, whose free variables fill up to `kept_fraction` of the new one.
    rng : Generator
    size : int
    kept_fraction : float
    """
    free = previous[up[previous] == -down[previous]]
    free = _select_randomized(free, np.abs(up[free]), int(kept_fraction * size), rng)
    is_selected = np.zeros(len(up), dtype=bool)
    is_selected[free] = True
    for violations, opposite in (up, down), (down, up):
        candidates = np.flatnonzero((violations >= -max(opposite.max(), 0) / 2) & ~is_selected)
        is_selected[_select_randomized(candidates, violations[candidates], (size - len(free)) // 2, rng)] = (
            True
        )
    return np.flatnonzero(is_selected)


def _select_randomized(candidates: Array, violations: Array, count: int, rng: np.random.Generator) -> Array:
    """Select `count` of the `candidates` by violation times a random factor.

    The largest violations have correlated kernel rows, so a deterministic choice would be redundant.
    """
    if len(candidates) <= count:
        return candidates
    randomized_priorities = violations / np.sqrt(rng.random(len(violations)) + 1e-9)
    return candidates[np.argpartition(np.maximum(randomized_priorities, violations), -count)[-count:]]
