"""The partial order of models by complexity, and the rules that choose a winner."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from convexreg._utils.arrays import Array
from convexreg._utils.parameters import FrozenParameters
from convexreg.errors import InputError
from convexreg.model_selection.candidates import Candidate
from convexreg.preprocessing.base import FeatureStep
from convexreg.problem.model import Model

RULES = "min", "1se"
TIE_TOLERANCE = 1e-10  # relative; errors this close differ by rounding alone
KERNEL_COMPLEXITY_PARAMETERS = "degree", "gamma"


class ParameterKey(NamedTuple):
    """Identifies a parameter across models. `occurrence` numbers the parts of one type within a model."""

    part_type: type
    name: str
    occurrence: int


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"rule must be one of {RULES}, not {rule!r}.")


def _get_part_complexity(part: Any) -> dict[str, float]:
    """Return the complexity parameters of a feature step or a kernel."""
    if isinstance(part, FeatureStep):
        return part.get_complexity_parameters()
    names = KERNEL_COMPLEXITY_PARAMETERS if isinstance(part, FrozenParameters) else ()
    return {name: getattr(part, name) for name in names if hasattr(part, name)}


def _get_complexity_parameters(candidate: Candidate) -> dict[ParameterKey, float]:
    """Return the ordered parameters, the strength first, signed so that a larger value is more flexible."""
    if not isinstance(candidate, Model):
        return {}
    first = candidate.strength
    terms = [
        term for term in (candidate.loss, *candidate.regularizers) if not first or term is not first.term
    ]
    strengths = filter(None, [first, *(term.strength for term in terms)])
    entries = [(type(each.term), each.name, -each.regularization_rank) for each in strengths]
    for part in *candidate.features, candidate.kernel:
        entries += [(type(part), name, value) for name, value in _get_part_complexity(part).items()]
    parameters, occurrences = {}, Counter[tuple[type, str]]()
    for part_type, name, value in entries:
        parameters[ParameterKey(part_type, name, occurrences[part_type, name])] = value
        occurrences[part_type, name] += 1
    return parameters


def _find_comparable(
    candidates: Sequence[Candidate], indices: Iterable[int], reference: Candidate
) -> dict[int, list[float]]:
    """Return by index the complexity parameters of the candidates that have the same ones as `reference`."""
    keys = list(_get_complexity_parameters(reference))
    parameters = {index: _get_complexity_parameters(candidates[index]) for index in indices}
    return {index: list(each.values()) for index, each in parameters.items() if list(each) == keys}


def _get_unranked_parameters(candidate: Candidate, include_opaque: bool) -> list[Any]:
    """Return what the candidate declares apart from its complexity parameters.

    Terms that hold functions and scikit-learn steps are opaque: unequal ones may be equivalent.
    """
    if not isinstance(candidate, Model):
        return [id(candidate)]
    terms = candidate.loss, *candidate.regularizers
    parameters: list[Any] = [
        candidate.intercept,
        *(each.path_key for each in terms if include_opaque or not each.is_opaque),
    ]
    for part in candidate.kernel, *candidate.features:
        if isinstance(part, FrozenParameters):
            ranked = _get_part_complexity(part)
            parameters.append((type(part), {k: v for k, v in vars(part).items() if k not in ranked}))
        elif include_opaque:
            parameters.append(repr(part))
    return parameters


def _find_rankable(candidates: Sequence[Candidate], best: int) -> dict[int, list[float]]:
    """Return by index the complexity parameters of the candidates that otherwise equal the best."""

    def filter_equal(indices: Iterable[int], include_opaque: bool) -> dict[int, list[float]]:
        expected = _get_unranked_parameters(candidates[best], include_opaque)
        return {
            index: comparable[index]
            for index in indices
            if _get_unranked_parameters(candidates[index], include_opaque) == expected
        }

    comparable = _find_comparable(candidates, range(len(candidates)), candidates[best])
    rankable = filter_equal(comparable, include_opaque=False)
    identical = filter_equal(rankable, include_opaque=True)
    # The list varies an opaque part on purpose if it repeats parameters, or reuses that part at other ones.
    has_repeats = len({*map(tuple, rankable.values())}) < len(rankable)
    return identical if has_repeats or len(identical) > 1 else rankable


def _find_within_std_error(errors: Array, std_errors: Array, best: int) -> list[int]:
    if not np.isfinite(std_errors[best]):
        raise InputError("rule='1se' needs a standard error, and these folds are too small to give one.")
    limit = errors[best] + TIE_TOLERANCE * abs(errors[best]) + std_errors[best]
    return np.flatnonzero(np.isfinite(errors) & (errors <= limit)).tolist()


def choose_index(candidates: Sequence[Candidate], errors: Array, std_errors: Array, rule: str) -> int:
    """Return the winner's index. The winner does not depend on the order of `candidates`.

    At least one error must be finite. A tie goes to a Model before an estimator, then to the simplest.
    """
    errors = np.where(np.isfinite(errors), errors, np.inf)
    tied = np.flatnonzero(errors <= errors.min() + TIE_TOLERANCE * abs(errors.min())).tolist()
    tied.sort(key=lambda index: (not isinstance(candidates[index], Model), repr(candidates[index])))
    complexity = _find_comparable(candidates, tied, candidates[tied[0]])
    best = min(complexity, key=complexity.__getitem__)
    if rule == "min":
        return best
    rankable = _find_rankable(candidates, best)
    simpler = [
        index
        for index in _find_within_std_error(errors, std_errors, best)
        if index in rankable and np.less_equal(rankable[index], complexity[best]).all()
    ]
    return min(simpler, key=lambda index: (rankable[index], errors[index]))


def check_ranking(candidates: Sequence[Candidate], errors: Array, std_errors: Array) -> None:
    """Raise InputError if rule='1se' has variants of the best model to choose from, and no order on them."""
    best = choose_index(candidates, errors, std_errors, "min")
    rankable = _find_rankable(candidates, best)
    if any(complexity != rankable[best] for complexity in rankable.values()):
        return
    close = _find_within_std_error(errors, std_errors, best)
    for index in _find_comparable(candidates, close, candidates[best]):
        if candidates[index] != candidates[best]:
            raise InputError(
                f"rule='1se' cannot tell whether models[{index}] or models[{best}] is more regularized. It "
                "ranks models that differ only in lam, budget, C, k, degree or gamma. Use rule='min', and "
                "apply your own order to the table's error and std_error."
            )


def list_edge_notes(candidates: Sequence[Candidate], winner: int, skip_strength: bool = False) -> list[str]:
    """Return a note for each parameter of which the winner has the first or last of three or more values."""
    parameters = _get_complexity_parameters(candidates[winner])
    comparable = _find_comparable(candidates, range(len(candidates)), candidates[winner])
    notes = []
    for position, (key, value) in enumerate(parameters.items()):
        tried = {values[position] for values in comparable.values()}
        is_domain_limit = value == 0 or np.isinf(value) or (key.name == "degree" and value == 1)
        is_edge = len(tried) > 2 and value in (min(tried), max(tried))
        if not is_edge or is_domain_limit or (skip_strength and position == 0):
            continue
        end = "largest" if abs(value) == max(map(abs, tried)) else "smallest"
        is_ambiguous = sum(other.name == key.name for other in parameters) > 1
        name = f"{key.part_type.__name__}'s {key.name}" if is_ambiguous else key.name
        notes.append(f"The winner is at the edge of the grid: {name} = {abs(value):g} is the {end} tried.")
    return notes
